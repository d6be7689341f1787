"""Inputs and outputs are tensors and plain values, nested in tuples, lists and dicts."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch

# A sample of an output holds about this many of its elements.
SAMPLE_SIZE = 16384


def transform(function: Callable[[torch.Tensor], torch.Tensor], value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return function(value)
    if isinstance(value, Mapping):
        return {key: transform(function, item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        items = [transform(function, item) for item in value]
        return items if isinstance(value, list) else getattr(type(value), "_make", tuple)(items)
    return value


def transform_floats(function: Callable[[torch.Tensor], torch.Tensor], value: Any) -> Any:
    """Labels and masks stay as they are."""
    return transform(lambda tensor: function(tensor) if tensor.is_floating_point() else tensor, value)


def leaves(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    """Each value that holds no others, with its place, as `output[1]`."""
    if isinstance(value, Mapping | tuple | list):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from leaves(item, f"{path}[{key!r}]")
    else:
        yield path, value


def copy(tensor: torch.Tensor, dtype: torch.dtype | None = None) -> torch.Tensor:
    """Unlike `clone`, it keeps the gaps of a slice."""
    if tensor.layout != torch.strided or 0 in tensor.stride():
        return tensor.to(dtype or tensor.dtype, copy=True)
    return tensor.new_empty_strided(tensor.shape, tensor.stride(), dtype=dtype).copy_(tensor)


def refill(given: Any, values: Any) -> bool:
    """Put new values into the same tensors, unseen by their version counters. False if they would not fit."""
    old, new = dict(leaves(given, "")), dict(leaves(values, ""))
    if old.keys() != new.keys() or not all(_is_alike(old[path], new[path]) for path in old):
        return False
    for path, tensor in old.items():
        if isinstance(tensor, torch.Tensor):
            tensor.data.copy_(new[path])
    return True


def sampled(outputs: dict[str, Any], offset: int = 0) -> dict[str, torch.Tensor]:
    """Evenly spaced elements of each tensor. The odd step keeps them from falling in one column."""
    samples = {}
    for path, output in outputs.items():
        if isinstance(output, torch.Tensor):
            step = output.numel() // SAMPLE_SIZE | 1
            samples[path] = output.detach().reshape(-1)[offset % step :: step][:SAMPLE_SIZE].clone()
    return samples


def is_view(tensor: torch.Tensor, inputs: Any) -> bool:
    memory = {leaf.untyped_storage().data_ptr() for _, leaf in leaves(inputs, "") if _is_dense(leaf)}
    return _is_dense(tensor) and bool(tensor.numel()) and tensor.untyped_storage().data_ptr() in memory


def size_bytes(value: Any) -> int:
    return sum(leaf.nbytes for _, leaf in leaves(value, "") if isinstance(leaf, torch.Tensor))


def did_not_fit(error: BaseException) -> bool:
    """Each allocator and library says so in its own words."""
    says_so = re.search("out of memory|allocate memory|ALLOC_FAILED|ALLOCATION_FAILED", str(error))
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or bool(says_so)


def changed(before: Any, after: Any) -> set[str]:
    """The places of the inputs whose contents differ."""
    pairs = zip(leaves(before, "input"), leaves(after, "input"), strict=False)
    return {path for (path, old), (_, new) in pairs if isinstance(old, torch.Tensor) and not _same(old, new)}


def _is_dense(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.layout == torch.strided


def _is_alike(old: Any, new: Any) -> bool:
    if isinstance(old, torch.Tensor) and isinstance(new, torch.Tensor):
        return (old.shape, old.dtype) == (new.shape, new.dtype) and _is_dense(old) and 0 not in old.stride()
    return isinstance(old, int | float | str | None) and type(old) is type(new) and old == new


def _same(old: torch.Tensor, new: torch.Tensor) -> bool:
    return old.shape == new.shape and (torch.equal(old, new) or bool(((old == new) | (old != old)).all()))
