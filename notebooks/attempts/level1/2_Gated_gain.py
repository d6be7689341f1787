import torch

rows, cols = 8192, 4096
SMALL_SIZES = {"rows": 16, "cols": 512}


class Model(torch.nn.Module):
    def __init__(self, cols):
        super().__init__()
        self.gain = torch.nn.Parameter(torch.ones(cols))

    def forward(self, x):
        return x * torch.sigmoid(x) * self.gain


def get_inputs():
    return [torch.rand(rows, cols)]


def get_init_inputs():
    return [cols]
