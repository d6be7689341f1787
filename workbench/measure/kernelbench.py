"""KernelBench's rule, which is reported beside ours: `allclose` to the reference itself, on five draws."""

from typing import Any

import torch

from . import comparison

TRIALS = 5

# Both absolute and relative.
TOLERANCES = {"fp32": 1e-4, "fp16": 1e-2, "bf16": 1e-2}


def accepts(outputs: dict[str, Any], results: dict[str, Any], dtype: str) -> bool:
    """Its evaluator takes one tensor only. Here the rule holds for each tensor of the output."""
    tensors = {path: result for path, result in results.items() if isinstance(result, torch.Tensor)}
    return all(_is_close(outputs.get(path), result, TOLERANCES[dtype]) for path, result in tensors.items())


def _is_close(actual: Any, result: torch.Tensor, tolerance: float) -> bool:
    if not isinstance(actual, torch.Tensor):
        return False
    if (actual.shape, actual.dtype, actual.device) != (result.shape, result.dtype, result.device):
        return False
    pieces = (tensor.reshape(-1).split(4 * comparison.CHUNK_ELEMENTS) for tensor in (result, actual))
    return all(torch.allclose(theirs, ours, tolerance, tolerance) for theirs, ours in zip(*pieces, strict=True))
