"""Runs a candidate on each trial and says whether, and how, it is wrong."""

import numbers
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy
import torch

from ..precision import FLOORS
from ..records import Error, Trial, Verdict
from . import comparison, poison, tensors
from .trials import PLANS, Case, Expected, Plan

_ADVICE = {
    "signed": "It is right on the problem's own inputs, so look for a step that assumes positive values.",
    "scaled": "It is right on smaller values, so look for an overflow, such as exp() of a large number.",
}


@dataclass(frozen=True)
class _Finding:
    """On one output. An empty `cause` is a pass."""

    cause: str = ""
    detail: str = ""
    error: Error | None = None
    reference_error: Error | None = None
    allowed: Error | None = None


def attempt(
    model: Callable[..., Any], plan: Plan, case: Case, precision: str, device: torch.device
) -> tuple[Trial, Verdict | None]:
    """The verdict is None unless the trial fails."""
    if case.unusable:
        return Trial(plan.name, "skipped", detail=f"Not used: {case.unusable}."), None
    given = tensors.transform(torch.clone, case.inputs)
    with poison.fresh_memory(device):
        outputs = dict(tensors.leaves(model(*given), "output"))
    if device.type == "cuda":
        torch.cuda.synchronize()
    found = _judge(outputs, case, precision)
    if not found.cause and (changed := tensors.changed(case.inputs, given) - case.changes_inputs):
        detail = f"it changes {min(changed)}, which the reference leaves alone. Write to a new tensor."
        found = _Finding("input_changed", detail, found.error, found.reference_error, found.allowed)
    trial = Trial(plan.name, "failed" if found.cause else "passed", found.error, found.reference_error, found.allowed)
    if not found.cause:
        return trial, None
    advice = _ADVICE[plan.name] if plan is not PLANS[0] and found.cause in ("mismatch", "not_finite") else ""
    return trial, Verdict("incorrect", found.cause, f"On {plan.description}, {found.detail} {advice}".strip())


def _judge(outputs: dict[str, Any], case: Case, precision: str) -> _Finding:
    """The first output that fails, or else the one with the most error."""
    if outputs.keys() != case.outputs.keys():
        theirs, ours = (", ".join(list(paths)[:6]) or "nothing" for paths in (outputs, case.outputs))
        return _Finding("wrong_structure", f"it returns {theirs}, where the reference returns {ours}.")
    findings = [_judge_output(path, outputs[path], expected, precision) for path, expected in case.outputs.items()]
    return max(findings, key=lambda f: (bool(f.cause), f.error.l2 if f.error else 0.0), default=_Finding())


def _judge_output(path: str, actual: Any, expected: Any, precision: str) -> _Finding:
    if not isinstance(expected, Expected):
        if isinstance(expected, float) and isinstance(actual, numbers.Real):
            is_equal = abs(float(actual) - expected) <= FLOORS[precision] * abs(expected)
        else:
            is_equal = not isinstance(actual, torch.Tensor) and numpy.array_equal(actual, expected)
        return _Finding() if is_equal else _Finding("mismatch", f"{path} is {actual!r:.80}, not {expected!r:.80}.")
    if not isinstance(actual, torch.Tensor):
        advice = " Does forward end with a return?" if actual is None else ""
        return _Finding(
            "wrong_structure",
            f"{path} is {'None' if advice else type(actual).__name__}, not a tensor.{advice}",
        )
    for what, got, wanted in (
        ("shape", tuple(actual.shape), tuple(expected.oracle.shape)),
        ("dtype", actual.dtype, expected.dtype),
        ("device", actual.device, expected.oracle.device),
    ):
        if got != wanted:
            return _Finding(f"wrong_{what}", f"{path} has the {what} {got}, where the reference's is {wanted}.")
    return _judge_values(path, actual, expected, precision)


def _judge_values(path: str, actual: torch.Tensor, expected: Expected, precision: str) -> _Finding:
    found = comparison.distance(actual, expected.oracle, expected.rms)
    is_rounded = actual.is_floating_point() or actual.is_complex()
    error, own = found.error, expected.reference_error
    allowed = comparison.allowance(own, precision if is_rounded else None)
    if found.unmatched:
        example = _element(path, actual, expected.oracle, found.first_unmatched_index)
        detail = f"{found.unmatched:,} of {actual.numel():,} values differ by NaN or infinity; first, {example}."
        if not comparison.is_within(error, allowed):
            detail += f" The others are wrong too: {_element(path, actual, expected.oracle, found.worst_index)}."
        elif _is_poison(actual, found.first_unmatched_index):
            detail += " That value was never written."
        return _Finding("not_finite", detail, None, own, allowed)
    if comparison.is_within(error, allowed):
        return _Finding("", "", error, own, allowed)
    example = _element(path, actual, expected.oracle, found.worst_index)
    limit = precision if is_rounded else "an integer output"
    if error.l2 > allowed.l2:
        detail = f"the relative error is {error.l2:.1e}, and {limit} allows {allowed.l2:.1e}. At worst, {example}."
    else:
        detail = f"most values are right, but {example}."
    looser = [name for name in FLOORS if is_rounded and comparison.is_within(error, comparison.allowance(own, name))]
    if looser:
        detail += f' It meets {looser[0]} precision: if that arithmetic is meant, pass precision="{looser[0]}".'
    return _Finding("precision" if looser else "mismatch", detail, error, own, allowed)


def _is_poison(actual: torch.Tensor, flat_index: int) -> bool:
    """Arithmetic gives other NaNs than the one with every bit set."""
    value = comparison.real(actual).reshape(-1)[flat_index : flat_index + 1]
    return bool((value.view(torch.uint8) == poison.BYTE).all())


def _element(path: str, actual: torch.Tensor, oracle: torch.Tensor, flat_index: int) -> str:
    actual, oracle = comparison.real(actual), comparison.real(oracle)
    index = tuple(map(int, numpy.unravel_index(flat_index, oracle.shape)))
    place = f"{path}[{', '.join(map(str, index))}]" if index else path
    return f"{place} is {actual[index].item():.6g}, not {oracle[index].item():.6g}"
