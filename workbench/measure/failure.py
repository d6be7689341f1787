"""Where a wrong output is wrong: a map, its worst elements, and the counts in which `patterns` looks."""

import math
from collections.abc import Iterator

import numpy
import torch

from ..records import HEAT_LEVELS, Element, Error, Failure
from . import comparison, patterns, poison
from .answers import Expected

MAP_ROWS, MAP_COLUMNS = 32, 128
WORST_COUNT = 5

# An axis longer than this gets no count for each index.
_LONGEST_AXIS = 1 << 22


def wrong_elements(actual: torch.Tensor, expected: Expected, limit: float) -> Iterator[tuple[torch.Tensor, ...]]:
    """For each chunk that has any, the flat indices of the elements whose error is over `limit`, and those errors."""
    for number, (got, wanted) in enumerate(zip(*map(comparison.chunks, (actual, expected.oracle)), strict=True)):
        errors = comparison.element_errors(got, wanted, expected.rms)
        if len(indices := (errors > limit).nonzero()[:, 0]):
            yield indices + number * comparison.CHUNK_ELEMENTS, errors[indices]


def element(actual: torch.Tensor, oracle: torch.Tensor, flat_index: int) -> Element:
    actual, oracle = comparison.real(actual), comparison.real(oracle)
    index = tuple(map(int, numpy.unravel_index(flat_index, oracle.shape)))
    return Element(index, _spelled(actual[index].item()), _spelled(oracle[index].item()))


def picture(path: str, actual: torch.Tensor, expected: Expected, allowed: Error) -> Failure | None:
    """An error that is spread thin has no element over the elements' limit. Then those over the norm's are shown."""
    for limit in (allowed.element, allowed.l2):
        tally = _Tally(comparison.real(actual), comparison.real(expected.oracle))
        for indices, errors in wrong_elements(actual, expected, limit):
            tally.add(indices, errors)
        if tally.count:
            worst = tuple(element(actual, expected.oracle, index) for _, index in sorted(tally.worst)[:WORST_COUNT])
            return Failure(path, tally.shape, tally.count, tally.words(), worst, tally.heat())
    return None


class _Tally:
    """The map has the last axis across, and all others down."""

    def __init__(self, actual: torch.Tensor, oracle: torch.Tensor) -> None:
        self._actual, self._oracle, self.shape = actual.reshape(-1), oracle.reshape(-1), tuple(actual.shape)
        self._columns = next((size for size in reversed(self.shape) if size > 1), 1)
        self._rows = actual.numel() // self._columns
        self._map_shape = min(self._rows, MAP_ROWS), min(self._columns, MAP_COLUMNS)
        self._cells = numpy.zeros(math.prod(self._map_shape), int)
        self._by_axis = {axis: numpy.zeros(n, int) for axis, n in enumerate(self.shape) if 1 < n <= _LONGEST_AXIS}
        self._values, self._span = patterns.Values(), (actual.numel(), 0)
        self.count = 0
        self.worst: list[tuple[float, int]] = []

    def add(self, indices: torch.Tensor, errors: torch.Tensor) -> None:
        self.count += len(indices)
        self._span = min(self._span[0], int(indices[0])), int(indices[-1])
        top = errors.topk(min(WORST_COUNT, len(errors))).indices if errors.min() < errors.max() else slice(WORST_COUNT)
        self.worst += zip((-errors[top]).tolist(), indices[top].tolist(), strict=True)
        height, width = self._map_shape
        cells = (
            indices // self._columns * height // self._rows * width + indices % self._columns * width // self._columns
        )
        self._cells += _counted(cells, len(self._cells))
        for axis, counts in self._by_axis.items():
            counts += _counted(indices // math.prod(self.shape[axis + 1 :]) % len(counts), len(counts))
        got = self._actual[indices]
        self._values.unwritten += int(poison.is_untouched(got).sum())
        self._values.not_a_number += int(got.isnan().sum())
        self._values.zero += int((got == 0).sum())
        ratios = got.double() / self._oracle[indices]
        self._values.ratios += [float(ratios.min()), float(ratios.max())]

    def words(self) -> tuple[str, ...]:
        return (*patterns.where(self.shape, self.count, self._span, self._by_axis), *self._values.words(self.count))

    def heat(self) -> tuple[str, ...]:
        height, width = self._map_shape
        sizes = numpy.outer(_bin_sizes(self._rows, height), _bin_sizes(self._columns, width))
        levels = numpy.ceil(HEAT_LEVELS * self._cells.reshape(height, width) / sizes).astype(int)
        return tuple("".join(map(str, row)) for row in levels)


def _counted(values: torch.Tensor, length: int) -> numpy.ndarray:
    return values.bincount(minlength=length).cpu().numpy()


def _bin_sizes(size: int, bins: int) -> numpy.ndarray:
    return numpy.diff(-(-numpy.arange(bins + 1) * size // bins))


def _spelled(value: float) -> str:
    return f"{value:.6g}" if isinstance(value, float) else str(value)
