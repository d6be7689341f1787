"""The check, checked: would it pass an answer that is plainly wrong?"""

import torch

from ..precision import FLOORS
from . import comparison, tensors
from .answers import Case, Expected

# The share of an output that a grid which rounds down might leave out.
TAIL_SHARE = 1 / 256

# How many of bf16's 7 bits a copy must lose to lie well outside each class.
_BITS_CUT = {"fp32": 0, "tf32": 1, "fp16": 1, "bf16": 4}

_ZEROS, _CONSTANT, _TAIL, _ = _ANSWERS = "zeros", "a constant", "a dropped tail", "a rounded copy"


class Audit:
    """An answer is accepted if it passes every trial that is heard of."""

    def __init__(self, precision: str) -> None:
        self._precision = precision
        self._constants: dict[str, torch.Tensor] = {}
        self._refused: set[tuple[str, str]] = set()
        self._passed: set[tuple[str, str]] = set()

    def hear(self, case: Case) -> None:
        for path, expected in case.tensors.items():
            for answer in _ANSWERS if expected.oracle.numel() else ():
                if (path, answer) not in self._refused:
                    self._try(path, answer, expected)

    def warnings(self) -> list[str]:
        found = []
        for path in self._constants:
            if accepted := [answer for answer in _ANSWERS if (path, answer) in self._passed - self._refused]:
                found.append(
                    f"This problem is a weak test: it would accept {' or '.join(accepted[:2])} as its {path}. "
                    "Choose inputs or sizes that the output depends on more clearly."
                )
        return found

    def _try(self, path: str, answer: str, expected: Expected) -> None:
        oracle = expected.oracle
        constant = self._constants.setdefault(path, _middle(oracle).to(expected.dtype))
        wrong: torch.Tensor | None
        if answer in (_ZEROS, _CONSTANT):
            wrong = (constant * 0 if answer == _ZEROS else constant).expand(oracle.shape)
        else:
            result = oracle.to(expected.dtype, copy=True, memory_format=torch.contiguous_format)
            wrong = _without_tail(result) if answer == _TAIL else _rounded(result, self._precision)
        if wrong is not None:
            found = comparison.distance(wrong, oracle, expected.rms)
            passes = not found.unmatched and comparison.is_within(found.error, expected.allowance(self._precision))
            (self._passed if passes else self._refused).add((path, answer))


def _middle(oracle: torch.Tensor) -> torch.Tensor:
    some = oracle.reshape(-1)[: comparison.CHUNK_ELEMENTS]
    return some.nanmean().nan_to_num(0.0, 0.0, 0.0) if some.is_floating_point() else some[0]


def _without_tail(result: torch.Tensor) -> torch.Tensor | None:
    """None where that would be no mistake."""
    tail = result.view(-1)[-max(1, int(TAIL_SHARE * result.numel())) :]
    if result.numel() == 1 or not tail.any():
        return None
    tail.zero_()
    return result


def _rounded(result: torch.Tensor, precision: str) -> torch.Tensor | None:
    """None where the values are round already."""
    if not result.is_floating_point():
        return None
    rounded = result.to(torch.bfloat16, copy=True)
    rounded.view(torch.int16).bitwise_and_(-1 << _BITS_CUT[precision])
    lost = comparison.gap(tensors.sampled({"": rounded}), tensors.sampled({"": result}))
    return rounded if lost > FLOORS[precision] else None
