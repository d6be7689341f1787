"""Puts into words where the wrong elements of an output lie, and what they have in common."""

import math
from dataclasses import dataclass, field

import numpy

# Wrong values can be right by chance, so a region counts as wrong if this share of it is.
NEARLY_ALL = 0.9

_UNCOVERED = "Does the grid or a loop stop short?"
_ONE_THREAD = "If a block reduces a value, does every thread get the result, or only thread 0?"


@dataclass
class Values:
    """Counts among the wrong elements. `ratios` hold the least and the greatest of value over expected."""

    unwritten: int = 0
    not_a_number: int = 0
    zero: int = 0
    ratios: list[float] = field(default_factory=list)

    def words(self, count: int) -> list[str]:
        if self.unwritten:
            return [
                "They were never written." if self.unwritten == count else f"{self.unwritten:,} were never written."
            ]
        if self.not_a_number == count:
            return [
                "They are NaN, which comes of an overflow, of 0 / 0, or of reading memory that nothing has written."
            ]
        if self.zero == count:
            return ["They are all zero."]
        factor = self.ratios[0]
        if count > 4 and all(abs(ratio - factor) < 0.02 * min(abs(factor), abs(factor - 1)) for ratio in self.ratios):
            return [f"Each is {factor:.5g} times the right value."]
        return []


def where(shape: tuple[int, ...], count: int, span: tuple[int, int], by_axis: dict[int, numpy.ndarray]) -> list[str]:
    """`span` holds the first and the last wrong flat index; `by_axis`, how many are wrong at each index of an axis."""
    total, (first, last) = math.prod(shape), span
    if count == total:
        return ["Every value is wrong."] * (total > 1)
    if count == 1 and last < total - 1:
        return []
    is_ragged = first % shape[-1] or len(shape) == 1
    if first and is_ragged and total - first < total / 2 and count >= NEARLY_ALL * (total - first):
        return [f"The last {_some(total - first, 'value')} wrong. {_UNCOVERED}"]
    found = [words for axis, counts in by_axis.items() if (words := _along(counts, shape, axis))]
    if found:
        hints = dict.fromkeys(hint for _, hint in found if hint)
        return [" ".join([f"The wrong values lie {', and '.join(place for place, _ in found)}.", *hints])]
    return ["Nearly every value is wrong."] if count >= NEARLY_ALL * total else []


def _along(counts: numpy.ndarray, shape: tuple[int, ...], axis: int) -> tuple[str, str] | None:
    """The place, and what usually lies behind it."""
    unit = {1: "column", 2: "row"}.get(len(shape) - axis, f"dimension-{axis} slice") if shape[1:] else "value"
    for qualifier, is_wrong in (("", counts > 0), ("mostly ", _standing_out(counts))):
        is_telling = is_wrong.any() and not is_wrong.all() and (counts.sum() > 2 * is_wrong.sum() or shape[1:] == ())
        if (is_telling or is_wrong.sum() == 1) and (found := _periodic(is_wrong, unit) or _range(is_wrong, unit)):
            is_batch = axis == 0 and len(shape) > 2  # which the threads of one block hardly ever span
            return f"{qualifier}{found[0]}", "" if is_batch and found[1] == _ONE_THREAD else found[1]
    return None


def _standing_out(counts: numpy.ndarray) -> numpy.ndarray:
    """The indices with far more than the others, if the counts fall into two groups that chance cannot explain."""
    is_high: numpy.ndarray = counts > (counts.min() + counts.max()) / 2
    if not is_high.any():
        return is_high
    low, high = counts[~is_high].max(), counts[is_high].min()
    return is_high if high > 2 * low and high - low > 4 * math.sqrt(high) else numpy.zeros_like(is_high)


def _range(is_wrong: numpy.ndarray, unit: str) -> tuple[str, str] | None:
    wrong, size = numpy.flatnonzero(is_wrong), len(is_wrong)
    first, last, count = int(wrong[0]), int(wrong[-1]), len(wrong)
    if count != last - first + 1:
        is_rim = size > 4 and wrong.tolist() == [*range(count // 2), *range(size - count // 2, size)]
        return (f"in the first and the last {_counted(count // 2, unit)}", "Check the edges.") if is_rim else None
    if last == size - 1 and first == 1 and size > 2:
        return "in all but the first of each row" if unit == "column" else f"in all but the first {unit}", _ONE_THREAD
    if last == size - 1:
        place = f"the last {_counted(count, unit)}" if count <= first else f"all but the first {_counted(first, unit)}"
        return f"in {place}", _UNCOVERED
    if first == 0:
        return f"in the first {_counted(count, unit)}", ""
    return (f"in {unit} {first:,}" if count == 1 else f"in {unit}s {first:,} to {last:,}"), ""


def _periodic(is_wrong: numpy.ndarray, unit: str) -> tuple[str, str] | None:
    changes = numpy.flatnonzero(numpy.diff(is_wrong))
    period = int(changes[2] - changes[0]) if len(changes) > 2 else 0
    if not period or len(is_wrong) < 2 * period or (is_wrong[period:] != is_wrong[:-period]).any():
        return None
    residues = numpy.flatnonzero(is_wrong[:period]).tolist()
    if period == 2:
        return f"in the {'odd' if residues == [1] else 'even'} {unit}s", ""
    if residues == list(range(1, period)):
        return f"in all but the first {unit} of every {period}", _ONE_THREAD
    borders = {(0,): "first", (period - 1,): "last", (0, period - 1): "first and last"}
    if border := borders.get(tuple(residues)):
        return f"on tile borders, in the {border} {unit} of every {period}", "Check the bounds within a tile."
    found = _range(is_wrong[:period], unit)
    return found and (f"{found[0]} of every {period}", "")


def _counted(count: int, unit: str) -> str:
    return unit if count == 1 else f"{count:,} {unit}s"


def _some(count: int, unit: str) -> str:
    return f"{_counted(count, unit)} {'is' if count == 1 else 'are'}"
