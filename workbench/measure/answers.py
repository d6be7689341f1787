"""The right answer to one set of inputs, and how far the reference itself is from it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch

from ..precision import FLOORS
from ..records import Error
from . import comparison, tensors
from .reference import Reference

# Inputs past this size make torch's cache of freed blocks, which are of the wrong sizes for float64, worth emptying.
LARGE_BYTES = 512 << 20


@dataclass(frozen=True)
class Expected:
    """One tensor of the output. All but `oracle` and its `rms` describe the reference's own result."""

    oracle: torch.Tensor
    rms: float
    dtype: torch.dtype
    reference_error: Error
    is_contiguous: bool
    is_view: bool

    def allowance(self, precision: str) -> Error:
        is_rounded = self.dtype.is_floating_point or self.dtype.is_complex
        return comparison.allowance(self.reference_error, precision if is_rounded else None)


@dataclass(frozen=True)
class Case:
    """`outputs` holds an Expected for each tensor, and other values as they are, by place."""

    inputs: list[Any]
    outputs: dict[str, Any]
    changes_inputs: set[str]
    unusable: str = ""
    solver: "Solver | None" = None

    def nearby(self) -> Iterator[dict[str, Any]]:
        """The answers to inputs that differ from these by no more than rounding."""
        return self.solver.nearby(self.inputs) if self.solver else iter(())

    @property
    def tensors(self) -> dict[str, Expected]:
        return {path: each for path, each in self.outputs.items() if isinstance(each, Expected)}

    @property
    def reference_l2(self) -> float:
        return max((each.reference_error.l2 for each in self.tensors.values()), default=0.0)

    @property
    def size_bytes(self) -> int:
        return tensors.size_bytes([self.inputs, [each.oracle for each in self.tensors.values()]])


class Solver:
    """`oracle` is a second model, cast up from the study's dtype: built in float64 it would draw other weights.

    Without one, the model stands in, with TF32 turned off.
    """

    def __init__(self, reference: Reference, model: Any, oracle: Any | None) -> None:
        self._reference, self.model, self._oracle = reference, model, oracle

    def result(self, inputs: list[Any], is_licensed: bool = True) -> dict[str, Any]:
        """The reference's own, by place. It may change `inputs`. The licence is what `precision=` allows."""
        reference = self._reference
        with (reference.flags if is_licensed else reference.own_flags).applied():
            return dict(
                tensors.leaves((reference.licensed(self.model) if is_licensed else self.model)(*inputs), "output")
            )

    def exact(self, inputs: list[Any], change: Callable[[torch.Tensor], torch.Tensor] = lambda x: x) -> dict[str, Any]:
        """`change` may alter the oracle's copy of each floating-point input in place."""
        has_float64, flags = self._oracle is not None, self._reference.flags.but(matmul_tf32=False, cudnn_tf32=False)

        def copy(tensor: torch.Tensor) -> torch.Tensor:
            if not tensor.is_floating_point():
                return tensor.clone()
            return change(tensors.copy(tensor, torch.float64 if has_float64 else tensor.dtype))

        _make_room(inputs)
        with (flags.but(default_dtype=torch.float64) if has_float64 else flags).applied():  # for tensors it makes
            outputs = (self.model if self._oracle is None else self._oracle)(*tensors.transform(copy, inputs))
        _make_room(inputs)
        places = dict(tensors.leaves(outputs, "output"))
        return places if has_float64 else dict(tensors.transform(torch.clone, places))  # a model may reuse its memory

    def case(self, inputs: list[Any], exact: dict[str, Any], allows_nan: bool) -> Case:
        given, outputs, unusable = tensors.transform(tensors.copy, inputs), dict(exact), ""
        for path, result in self.result(given).items():
            if isinstance(result, torch.Tensor):
                rms = comparison.scale(exact[path])
                own = comparison.distance(result, exact[path], rms)
                layout = result.is_contiguous(), tensors.is_view(result, given)
                outputs[path] = Expected(exact[path], rms, result.dtype, own.error, *layout)
                if own.unmatched:
                    unusable = f"the reference overflows {self._reference.problem.dtype}"
                elif result.numel() and (result.isnan().all() if allows_nan else result.isnan().any()):
                    unusable = "the reference gives NaN"
        return Case(inputs, outputs, tensors.changed(inputs, given), unusable, self)

    def nearby(self, inputs: list[Any]) -> Iterator[dict[str, Any]]:
        """The nudge is a function of the value, so that equal inputs stay equal."""
        size = FLOORS[self._reference.problem.dtype] / 4
        for frequency in (1.0e8, 1.7e8, 2.9e8):
            for step in (size, -size):

                def nudged(tensor: torch.Tensor, frequency: float = frequency, step: float = step) -> torch.Tensor:
                    return tensor.addcmul_(tensor, tensor.double().mul(frequency).sin_().to(tensor.dtype), value=step)

                yield self.exact(inputs, nudged)


def _make_room(inputs: list[Any]) -> None:
    if tensors.size_bytes(inputs) > LARGE_BYTES:
        torch.cuda.empty_cache()
