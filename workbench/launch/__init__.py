"""`kernel[grid, block](...)`: arguments checked against the signature, launched through the driver."""
