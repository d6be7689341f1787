"""From CUDA text to machine code. Importing these modules does not import torch."""
