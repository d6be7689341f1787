"""Softmax along each row."""

import torch
import torch.nn as nn


class Model(nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.softmax(x, dim=1)


rows = 16384
cols = 4096
SMALL_SIZES = {"rows": 32, "cols": 2048}


def get_inputs() -> list[torch.Tensor]:
    return [torch.rand(rows, cols)]


def get_init_inputs() -> list[int]:
    return []
