"""Layer normalisation of each row, with a learned scale and shift."""

import torch
import torch.nn as nn


class Model(nn.Module):
    def __init__(self, cols: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(cols)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.norm(x)


rows = 16384
cols = 4096
SMALL_SIZES = {"rows": 32, "cols": 2048}


def get_inputs() -> list[torch.Tensor]:
    return [torch.rand(rows, cols)]


def get_init_inputs() -> list[int]:
    return [cols]
