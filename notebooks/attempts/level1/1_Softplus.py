import torch

rows, cols = 8192, 4096
SMALL_SIZES = {"rows": 16, "cols": 512}


class Model(torch.nn.Module):
    def forward(self, x):
        return torch.nn.functional.softplus(x)


def get_inputs():
    return [torch.rand(rows, cols)]


def get_init_inputs():
    return []
