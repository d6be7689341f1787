"""Cards and tables. Views read records; they never measure."""
