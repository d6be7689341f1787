"""Inputs and outputs are tensors and plain values, nested in tuples, lists and dicts."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch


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


def size_bytes(value: Any) -> int:
    return sum(leaf.nbytes for _, leaf in leaves(value, "") if isinstance(leaf, torch.Tensor))


def changed(before: Any, after: Any) -> set[str]:
    """The places of the inputs whose contents differ."""
    pairs = zip(leaves(before, "input"), leaves(after, "input"), strict=False)
    return {path for (path, old), (_, new) in pairs if isinstance(old, torch.Tensor) and not _same(old, new)}


def _same(old: torch.Tensor, new: torch.Tensor) -> bool:
    return old.shape == new.shape and (torch.equal(old, new) or bool(((old == new) | (old != old)).all()))
