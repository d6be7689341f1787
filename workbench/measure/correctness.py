"""Says whether, and how, a candidate's outputs differ from those expected."""

import numbers
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy
import torch

from ..precision import FLOORS
from ..records import Error
from . import comparison, failure, tensors
from .answers import Case, Expected

# No more than this share of an output may be put down to near ties.
TIE_SHARE = 0.01


@dataclass(frozen=True)
class Finding:
    """An empty `cause` is a pass. `path` names the tensor whose values are wrong; `meets`, a looser class it meets."""

    cause: str = ""
    detail: str = ""
    error: Error | None = None
    reference_error: Error | None = None
    allowed: Error | None = None
    path: str = ""
    meets: str = ""


def judge(outputs: dict[str, Any], case: Case, precision: str) -> Finding:
    """On the first output that fails, or else on the one with the most error."""
    if outputs.keys() != case.outputs.keys():
        theirs, ours = (", ".join(list(paths)[:6]) or "nothing" for paths in (outputs, case.outputs))
        return Finding("wrong_structure", f"it returns {theirs}, where the reference returns {ours}.")
    findings = [_judge_output(path, outputs[path], expected, precision) for path, expected in case.outputs.items()]
    return max(findings, key=lambda f: (bool(f.cause), not f.meets, f.error.l2 if f.error else 0.0), default=Finding())


def is_plain(value: Any) -> bool:
    """A subclass can put off its work until it is read, and so can a pending negation."""
    return type(value) in (torch.Tensor, torch.nn.Parameter) and not value.is_neg()


def layout_fault(outputs: dict[str, Any], given: list[Any], case: Case, may_be_channels_last: bool) -> str:
    """Of outputs that are right in value, yet leave some of the reference's work undone."""
    for path, expected in case.tensors.items():
        actual = outputs[path]
        if tensors.is_view(actual, given) and not (expected.is_view or case.changes_inputs):
            return f"Its {path} is a mere view of an input, where the reference makes a new tensor. Write the copy."
        formats = [torch.channels_last, torch.channels_last_3d] if may_be_channels_last else []
        is_dense = any(actual.is_contiguous(memory_format=each) for each in (torch.contiguous_format, *formats))
        if expected.is_contiguous and not is_dense:
            return (
                f"Its {path} is a mere view with the strides {actual.stride()}, where the reference makes a contiguous "
                "tensor. Write the values in that order, or end with .contiguous()."
            )
    return ""


def without_ties(actual: torch.Tensor, path: str, expected: Expected, allowed: Error, nearby: Iterable[Any]) -> Any:
    """The output with the oracle's values where its own are right for inputs a rounding away; None if others are wrong.

    An argmax or a threshold can go either way when its operands are that close, whoever computes it.
    """
    limit, found = max(1, int(TIE_SHARE * actual.numel())), list[torch.Tensor]()
    for indices, _ in failure.wrong_elements(actual, expected, allowed.element):
        found.append(indices)
        if sum(map(len, found)) > limit:
            return None
    if not found or actual.is_complex():
        return None
    unexplained = wrong = torch.cat(found)
    for answers in nearby:
        got, other = actual.take(unexplained).double(), answers[path].take(unexplained).double()
        unexplained = unexplained[comparison.element_errors(got, other, expected.rms) > allowed.element]
        if not len(unexplained):
            return actual.clone().put_(wrong, expected.oracle.take(wrong).to(actual.dtype))
    return None


def _judge_output(path: str, actual: Any, expected: Any, precision: str) -> Finding:
    if not isinstance(expected, Expected):
        if isinstance(expected, float) and isinstance(actual, numbers.Real):
            is_equal = abs(float(actual) - expected) <= FLOORS[precision] * abs(expected)
        else:
            is_equal = not isinstance(actual, torch.Tensor) and numpy.array_equal(actual, expected)
        return Finding() if is_equal else Finding("mismatch", f"{path} is {actual!r:.80}, not {expected!r:.80}.")
    if not isinstance(actual, torch.Tensor):
        advice = " Does forward end with a return?" if actual is None else ""
        kind = "None" if advice else type(actual).__name__
        return Finding("wrong_structure", f"{path} is {kind}, not a tensor.{advice}")
    if not is_plain(actual):
        return Finding("lazy_output", lazy_detail(path, actual))
    for what, got, wanted in (
        ("shape", tuple(actual.shape), tuple(expected.oracle.shape)),
        ("dtype", actual.dtype, expected.dtype),
        ("device", actual.device, expected.oracle.device),
        ("layout", actual.layout, expected.oracle.layout),
    ):
        if got != wanted:
            return Finding(f"wrong_{what}", f"{path} has the {what} {got}, where the reference's is {wanted}.")
    return _judge_values(path, actual, expected, precision)


def lazy_detail(path: str, actual: Any) -> str:
    kind = "tensor with a pending negation" if type(actual) is torch.Tensor else type(actual).__name__
    return f"{path} is a {kind}, which can put off its work until after the timing. Return a plain tensor."


def _judge_values(path: str, actual: torch.Tensor, expected: Expected, precision: str) -> Finding:
    found, allowed = comparison.distance(actual, expected.oracle, expected.rms), expected.allowance(precision)
    error, own = found.error, expected.reference_error
    if found.unmatched:
        example = failure.element(actual, expected.oracle, found.first_unmatched_index).describe(path)
        detail = f"{found.unmatched:,} of {actual.numel():,} values differ by NaN or infinity; first, {example}."
        return Finding("not_finite", detail, None, own, allowed, path)
    if comparison.is_within(error, allowed):
        return Finding("", "", error, own, allowed)
    example = failure.element(actual, expected.oracle, found.worst_index).describe(path)
    limit = precision if actual.is_floating_point() or actual.is_complex() else "an integer output"
    if error.l2 > allowed.l2:
        detail = f"the relative error is {error.l2:.1e}, and {limit} allows {allowed.l2:.1e}. At worst, {example}."
    else:
        detail = f"most values are right, but {example}."
    meets = next((name for name in FLOORS if comparison.is_within(error, expected.allowance(name))), "")
    return Finding("precision" if meets else "mismatch", detail, error, own, allowed, path, meets)
