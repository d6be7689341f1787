"""The inputs that a candidate is tried on, with the answers expected for them."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch

from ..precision import FLOORS
from ..records import Error, Stop, Verdict
from . import comparison, tensors
from .reference import Reference

# exp(128) overflows fp32, as real logits can make it. A power of two changes no mantissa.
LARGE_SCALE = 128

# Further inputs are not used where they multiply the reference's own error by more than this.
ILL_CONDITIONED_MULTIPLE = 16


def _signed(tensor: torch.Tensor) -> torch.Tensor:
    return tensor * torch.empty_like(tensor).bernoulli_(0.5).mul_(2).sub_(1)


@dataclass(frozen=True)
class Plan:
    name: str
    description: str
    change: Callable[[torch.Tensor], torch.Tensor]


# Never offset: a large mean makes honest variances and differences cancel.
PLANS = (
    Plan("own", "the problem's own inputs", lambda tensor: tensor),
    Plan("signed", "inputs of both signs", _signed),
    Plan("scaled", f"signed inputs times {LARGE_SCALE}", lambda tensor: _signed(tensor).mul_(LARGE_SCALE)),
)


@dataclass(frozen=True)
class Expected:
    """One tensor of the output. `dtype` and `reference_error` are those of the reference's result."""

    oracle: torch.Tensor
    dtype: torch.dtype
    rms: float
    reference_error: Error


@dataclass(frozen=True)
class Case:
    """`outputs` holds an Expected for each tensor, and other values as they are, by place."""

    inputs: list[Any]
    outputs: dict[str, Any]
    changes_inputs: set[str]
    unusable: str = ""

    @property
    def reference_l2(self) -> float:
        return max((o.reference_error.l2 for o in self.outputs.values() if isinstance(o, Expected)), default=0.0)

    @property
    def size_bytes(self) -> int:
        return tensors.size_bytes([self.inputs, [o.oracle for o in self.outputs.values() if isinstance(o, Expected)]])


class Trials:
    """`oracle` is a second model, cast up from the study's dtype: built in float64 it would draw other weights."""

    def __init__(self, reference: Reference, model: Any, oracle: Any) -> None:
        self._reference, self._model, self._oracle = reference, reference.licensed(model), oracle
        self._ready: dict[str, Case] = {}
        self.fallback = ""  # why the oracle is the reference itself, if it is
        self.own = self._make(PLANS[0])
        if self.own.unusable:
            reason = f"On the problem's own inputs {self.own.unusable}. Mend the problem, or change dtype=."
            raise Stop(Verdict("untested", "problem_failed", reason))

    def prepare_all(self) -> None:
        self._ready = {plan.name: self.case(plan) for plan in PLANS}

    def is_ready(self, plan: Plan) -> bool:
        return plan is PLANS[0] or plan.name in self._ready

    def case(self, plan: Plan) -> Case:
        if plan is PLANS[0]:
            return self.own
        if plan.name in self._ready:
            return self._ready[plan.name]
        # On a GPU this loss checks its range with an assert, which would end the CUDA context.
        if re.search(r"binary_cross_entropy\(|BCELoss", self._reference.problem.source):
            return Case([], {}, set(), "the reference needs probabilities")
        try:
            case = self._make(plan)
        except (RuntimeError, ValueError, AssertionError) as error:
            return Case([], {}, set(), f"the reference fails on them ({type(error).__name__})")
        limit = max(FLOORS[self._reference.problem.precision], ILL_CONDITIONED_MULTIPLE * self.own.reference_l2)
        if case.reference_l2 > limit:
            return Case([], {}, set(), "the reference is ill-conditioned on them")
        return case

    def _make(self, plan: Plan) -> Case:
        reference = self._reference
        inputs = tensors.transform_floats(plan.change, reference.draw(PLANS.index(plan) + 1))
        given, state = tensors.transform(torch.clone, inputs), reference.random_state()
        with reference.flags.applied():
            results = dict(tensors.leaves(self._model(*given), "output"))
        if reference.random_state() != state:
            reason = (
                "The problem is random: its reference draws numbers in forward, as active dropout does, "
                "so it has no single right answer. Set the dropout to 0, with sizes= if it is a top-level name."
            )
            raise Stop(Verdict("untested", "random_problem", reason))
        changes_inputs = tensors.changed(inputs, given)
        del given
        exact, outputs, unusable = self._exact(inputs, results, plan), {}, ""
        for path, result in results.items():
            outputs[path] = exact[path]
            if isinstance(result, torch.Tensor):
                rms = comparison.scale(exact[path])
                own = comparison.distance(result, exact[path], rms)
                outputs[path] = Expected(exact[path], result.dtype, rms, own.error)
                if own.unmatched:
                    unusable = f"the reference overflows {reference.problem.dtype}"
                elif result.numel() and (result.isnan().all() if plan is PLANS[0] else result.isnan().any()):
                    unusable = "the reference gives NaN"
        return Case(inputs, outputs, changes_inputs, unusable)

    def _exact(self, inputs: list[Any], results: dict[str, Any], plan: Plan) -> dict[str, Any]:
        if not self.fallback:
            wide = replace(self._reference.flags, default_dtype=torch.float64)  # for tensors made in forward
            try:
                with wide.applied():
                    copies = tensors.transform(lambda t: t.double() if t.is_floating_point() else t.clone(), inputs)
                    return dict(tensors.leaves(self._oracle(*copies), "output"))
            except RuntimeError as error:
                if plan is not PLANS[0]:
                    raise
                self.fallback = "does not fit in memory" if isinstance(error, torch.OutOfMemoryError) else "cannot run"
        return dict(tensors.transform(torch.clone, results))  # a model may reuse its output's memory
