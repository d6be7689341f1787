"""Judges what a candidate returned while it was being timed. A sample of every such output was kept."""

import math
from collections.abc import Callable

import torch

from ..records import Error, Verdict
from . import comparison, tensors
from .answers import Case
from .correctness import TIE_SHARE
from .timing import Pair

# A sample's error scatters about the whole output's.
SAMPLE_MARGIN = 2.0


def verdict(pairs: list[Pair], case_for: Callable[[int], Case], precision: str) -> Verdict | None:
    """The pair in which the candidate strayed furthest from its baseline is held against the oracle."""
    suspect = max(pairs, key=_disagreement)
    case, ours = case_for(suspect.seed), suspect.samples[0]
    wanted = tensors.sampled({path: each.oracle for path, each in case.tensors.items()}, suspect.seed)
    for path, expected in case.tensors.items():
        # The suspect may be a sum that happens to cancel, so the scale is that of all the draws.
        rms = comparison.scale(torch.cat([pair.samples[1].get(path, wanted[path][:0]) for pair in pairs]))
        if case.unusable or _is_right(ours.get(path), wanted[path], rms, expected.allowance(precision)):
            continue
        earlier = (pair.samples[0] for pair in pairs if pair is not suspect)
        is_repeated = path in ours and any(path in each and torch.equal(each[path], ours[path]) for each in earlier)
        is_stale = is_repeated and bool((ours[path] != ours[path][:1]).any())  # a constant is no earlier result
        reason = (
            f"It passed the check, but while it was timed its {path} was wrong in call {pairs.index(suspect) + 1} of "
            f"{len(pairs)}. The inputs have new values in each call, at the same addresses. Look for a cached result, "
            "for work that is skipped or launched after forward has returned, or for a race: try run.sanitize()."
        )
        return Verdict("incorrect", "cached" if is_stale else "wrong_when_timed", reason)
    return None


def rehearse(device: torch.device, dtype: torch.dtype) -> None:
    """CUDA loads each of the kernels used here at its first launch. A spare can pay for that while the user types."""
    values = torch.ones(tensors.SAMPLE_SIZE, device=device, dtype=dtype)
    _disagreement(Pair(0, {}, {0: {"": values}, 1: {"": -values}}))
    _is_right(values, values.double(), comparison.scale(torch.cat([values, values])), Error(0, 0))


def _disagreement(pair: Pair) -> float:
    ours, theirs = pair.samples[0], pair.samples[1]
    if {path: each.shape for path, each in ours.items()} != {path: each.shape for path, each in theirs.items()}:
        return math.inf
    equal = all(torch.equal(ours[path], theirs[path]) for path in ours)
    return 0.0 if equal else comparison.gap(ours, theirs)


def _is_right(actual: torch.Tensor | None, oracle: torch.Tensor, rms: float, allowed: Error) -> bool:
    """The few worst elements are left out, since they may be near ties; but a NaN is never one."""
    if actual is None or (actual.shape, actual.device) != (oracle.shape, oracle.device):
        return False
    if not oracle.numel():
        return True
    [got], [wanted] = comparison.chunks(actual), comparison.chunks(oracle)
    errors = comparison.element_errors(got, wanted, rms).sort().values
    kept = errors[: len(errors) - int(TIE_SHARE * len(errors))]
    return bool(errors[-1] < math.inf) and float(kept.square().mean().sqrt()) <= SAMPLE_MARGIN * allowed.l2
