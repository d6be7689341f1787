"""How far one tensor is from the oracle's, relative to the output's own scale.

An absolute tolerance passes zeros wherever the right values are tiny, and a purely relative one fails honest
rounding wherever they cross zero. So the norm of the difference is divided by the norm of the oracle, and each
element's difference by that element's size plus the oracle's RMS.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch

from ..precision import ELEMENT_FLOOR_MULTIPLE, FLOORS, REFERENCE_MULTIPLE
from ..records import Error

# Bounds the float64 temporaries to a few hundred MiB, whatever the output's size.
CHUNK_ELEMENTS = 1 << 24

# Differences beyond this count as infinite, since a sum of their squares could overflow.
_HUGE = 1e140


@dataclass(frozen=True)
class Distance:
    """`unmatched` counts NaNs and infinities that only one side has. The error leaves them out."""

    error: Error
    worst_index: int = 0
    unmatched: int = 0
    first_unmatched_index: int = 0


def real(tensor: torch.Tensor) -> torch.Tensor:
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def scale(oracle: torch.Tensor) -> float:
    """The RMS of the finite elements; 1 where they are all zero, which makes the error absolute."""
    norms = [torch.linalg.vector_norm(chunk.nan_to_num(0.0, 0.0, 0.0)) for chunk in chunks(oracle)]
    norm = math.hypot(*torch.stack(norms).tolist()) if norms else 0.0
    return norm / math.sqrt(real(oracle).numel()) if norm else 1.0


def distance(actual: torch.Tensor, oracle: torch.Tensor, rms: float) -> Distance:
    rows = []
    for got, wanted in zip(chunks(actual), chunks(oracle), strict=True):
        difference = got - wanted
        worst = (difference.abs() / wanted.abs().add_(rms)).max(dim=0)
        rows.append(torch.stack([torch.linalg.vector_norm(difference), worst.values, worst.indices.double()]))
    if not rows:
        return Distance(Error(0.0, 0.0))
    norms, elements, indices = torch.stack(rows).T.tolist()  # the only wait for the GPU
    if not all(value < _HUGE for value in norms + elements):
        return _distance_of_finite(actual, oracle, rms)
    chunk = elements.index(max(elements))
    l2 = math.hypot(*norms) / (rms * math.sqrt(real(oracle).numel()))
    return Distance(Error(l2, elements[chunk]), chunk * CHUNK_ELEMENTS + int(indices[chunk]))


def allowance(reference_error: Error, precision: str | None) -> Error:
    """The most error that meets a precision class. Integers have no class, and no floor."""
    floor = FLOORS[precision] if precision else 0.0
    return Error(
        max(floor, REFERENCE_MULTIPLE * reference_error.l2),
        max(ELEMENT_FLOOR_MULTIPLE * floor, REFERENCE_MULTIPLE * reference_error.element),
    )


def is_within(error: Error, allowed: Error) -> bool:
    return error.l2 <= allowed.l2 and error.element <= allowed.element


def gap(ours: dict[str, torch.Tensor], theirs: dict[str, torch.Tensor]) -> float:
    """The largest relative difference between two small sets of outputs; infinite if they cannot be compared."""
    if ours.keys() != theirs.keys() or any(ours[path].shape != theirs[path].shape for path in ours):
        return math.inf
    found = [distance(ours[path], theirs[path], scale(theirs[path])) for path in ours]
    return max((math.inf if each.unmatched else each.error.l2 for each in found), default=0.0)


def element_errors(got: torch.Tensor, wanted: torch.Tensor, rms: float) -> torch.Tensor:
    """Of two float64 chunks. It is infinite where only one side is NaN or infinite."""
    errors = ((got - wanted).abs_() / wanted.abs().add_(rms)).nan_to_num_(math.inf, math.inf)
    return errors.masked_fill_((got == wanted) | (got.isnan() & wanted.isnan()), 0.0)


def _distance_of_finite(actual: torch.Tensor, oracle: torch.Tensor, rms: float) -> Distance:
    """The slower path, for outputs that hold NaN or infinity."""
    norm, element, worst_index, unmatched, first_unmatched_index = 0.0, 0.0, 0, 0, 0
    for number, (got, wanted) in enumerate(zip(chunks(actual), chunks(oracle), strict=True)):
        offset, difference = number * CHUNK_ELEMENTS, got - wanted
        comparable = difference.abs() < _HUGE  # false for NaN too
        bad = ~(comparable | (got == wanted) | (got.isnan() & wanted.isnan()))
        if (count := int(bad.sum())) and not unmatched:
            first_unmatched_index = offset + int(bad.byte().argmax())
        unmatched += count
        difference = difference.where(comparable, 0.0)
        norm = math.hypot(norm, float(torch.linalg.vector_norm(difference)))
        worst = (difference.abs() / (wanted.abs() + rms)).nan_to_num(0.0).max(dim=0)
        if float(worst.values) > element:
            element, worst_index = float(worst.values), offset + int(worst.indices)
    l2 = norm / (rms * math.sqrt(real(oracle).numel()))
    return Distance(Error(l2, element), worst_index, unmatched, first_unmatched_index)


def chunks(tensor: torch.Tensor) -> Iterator[torch.Tensor]:
    flat = real(tensor).reshape(-1)
    for start in range(0, flat.numel(), CHUNK_ELEMENTS):
        yield flat[start : start + CHUNK_ELEMENTS].double()
