"""The inputs and weights that a candidate is tried on, with the answers expected for them."""

import os
import time
from dataclasses import dataclass
from typing import Any

import torch

from ..build import cache
from ..precision import FLOAT64_DOES_NOT_FIT, FLOORS
from ..records import Stop, Verdict
from . import comparison, tensors, weights
from .answers import Case, Solver
from .audit import Audit
from .reference import Reference

# exp(128) overflows fp32, as real logits can make it. A power of two changes no mantissa.
LARGE_SCALE = 128

# Further inputs are not used where they multiply the reference's own error by more than this.
ILL_CONDITIONED_MULTIPLE = 16

# Two calls that differ, and are this far from float64, have drawn numbers from a generator of their own.
RANDOM_ERROR = 0.01

DEFAULT_FLOAT64_S = 3.0


@dataclass(frozen=True)
class Plan:
    """Signs are given only if the reference can take them. `refills` reuses the tensors of the trial before."""

    name: str
    description: str
    advice: str = ""
    is_signed: bool = False
    scale: int = 1
    refills: bool = False


# Never offset: a large mean makes honest variances and differences cancel.
OWN = Plan("own", "the problem's own inputs")
SIGNED = Plan(
    "signed",
    "inputs of both signs",
    "It is right on the problem's own inputs, so look for a step that assumes positive values.",
    is_signed=True,
    refills=True,
)
REDRAWN = Plan("redrawn", "a second draw of the problem's inputs", "It was right on the first.", refills=True)
SCALED = Plan(
    "scaled",
    f"inputs times {LARGE_SCALE}",
    "It is right on smaller values, so look for an overflow, such as exp() of a large number.",
    is_signed=True,
    scale=LARGE_SCALE,
)
WEIGHTS = Plan("weights", "weights moved off their initial values", is_signed=True)
PLANS = (OWN, SIGNED, REDRAWN, SCALED, WEIGHTS)


def float64_limit_s() -> float:
    setting = os.environ.get("WORKBENCH_FLOAT64_S") or DEFAULT_FLOAT64_S
    try:
        return float(setting)
    except ValueError:
        raise Stop(Verdict("untested", "wrong_setting", "WORKBENCH_FLOAT64_S must be a number of seconds.")) from None


class Trials:
    """Cases are asked for in the order of PLANS. `fallback` says why float64 is not used, if it is not."""

    def __init__(self, reference: Reference, model: Any, oracle: Any, survey: weights.Survey, float64_s: float) -> None:
        """`float64_s` is how long a call of the oracle is expected to take."""
        self._reference, self.survey, self.audit = reference, survey, Audit(reference.problem.precision)
        self.fallback = "would be too slow" if float64_s >= float64_limit_s() else ""
        self.solver = Solver(reference, model, None)
        try:
            self.solver = self.solver if self.fallback else Solver(reference, model, reference.widened(oracle))
        except torch.OutOfMemoryError:
            self.fallback = FLOAT64_DOES_NOT_FIT
        self._takes_signs, self.is_ahead = True, False
        self._own_l2 = 0.0
        self.is_stateful = not self._repeats()
        own = self._make(OWN, {})
        if self.is_stateful and own.reference_l2 > RANDOM_ERROR:
            raise _random()
        if own.unusable:
            reason = f"On the problem's own inputs {own.unusable}. Mend the problem, or change dtype=."
            raise Stop(Verdict("untested", "problem_failed", reason))
        self._ready = {OWN: own}
        self._own_l2, self.case_bytes, self.input_bytes = (
            own.reference_l2,
            own.size_bytes,
            tensors.size_bytes(own.inputs),
        )
        self._all_moves = weights.moves(weights.paired(survey, survey))[0]

    def is_wanted(self, plan: Plan) -> bool:
        return {REDRAWN: not self._takes_signs, WEIGHTS: bool(self.survey.weights)}.get(plan, True)

    def prepare_all(self) -> None:
        self.is_ahead = True
        for plan in PLANS[1:]:
            if self.is_wanted(plan):
                self._ready[plan] = self.take(plan, self._all_moves if plan is WEIGHTS else {})

    def take(self, plan: Plan, moves: weights.Moves) -> Case:
        """A case that was made ahead is handed over, not kept: it may fill much of the GPU."""
        ready = self._ready.pop(plan, None)
        if ready and (plan is not WEIGHTS or moves == self._all_moves):
            return ready
        del ready
        case = self._make(plan, moves) if plan is OWN else self._make_further(plan, moves)
        self._takes_signs &= not (plan is SIGNED and case.unusable)
        return case

    def for_seed(self, seed: int) -> Case:
        inputs = self._reference.draw(seed)
        solver, exact = self._exact(self.solver, inputs, is_first=False)
        return solver.case(inputs, exact, allows_nan=True)

    def solver_for(self, moves: weights.Moves) -> Solver:
        """New models, where the weights differ or where a call leaves a trace on the next."""
        if not (moves or self.is_stateful):
            return self.solver
        reference = self._reference

        def made() -> Any:
            with reference.flags.applied():
                return reference.place(weights.moved(reference.construct, moves))

        return Solver(reference, made(), None if self.fallback else reference.widened(made()))

    def _repeats(self) -> bool:
        samples = []
        for _ in range(2):
            inputs = self._reference.draw(1)
            state = self._reference.random_state()
            samples.append(tensors.sampled(self.solver.result(inputs)))
            if self._reference.random_state() != state:
                raise _random()
        return comparison.gap(*samples) <= FLOORS[self._reference.problem.precision]

    def _make_further(self, plan: Plan, moves: weights.Moves) -> Case:
        problem = self._reference.problem
        fatal = "fatal", (problem.series, plan.name, self._reference.device.type)
        if cache.use(cache.path(*fatal)):
            return Case([], {}, set(), "the reference fails an assert on them")
        try:
            return self._make(plan, moves)
        except (RuntimeError, ValueError, AssertionError, IndexError) as error:
            if "device-side assert" in str(error):  # it has ended the CUDA context; the next worker will know
                for each in [plan, SCALED] if plan is SIGNED else [plan]:
                    cache.entry(fatal[0], (problem.series, each.name, "cuda"), lambda _: None)
                os._exit(1)
            return Case([], {}, set(), f"the reference fails on them ({type(error).__name__})")

    def _make(self, plan: Plan, moves: weights.Moves) -> Case:
        inputs = self._reference.draw(PLANS.index(plan) + 1)
        if plan.is_signed and self._takes_signs:
            inputs = tensors.transform_floats(_signed, inputs)
        if plan.scale != 1:
            inputs = tensors.transform_floats(lambda tensor: self._scaled(tensor, plan.scale), inputs)
        solver, exact = self._exact(self.solver_for(moves), inputs, plan is OWN, moves)
        case = solver.case(inputs, exact, allows_nan=plan is OWN)
        limit = max(FLOORS[self._reference.problem.precision], ILL_CONDITIONED_MULTIPLE * self._own_l2)
        if plan is not OWN and (case.unusable or case.reference_l2 > limit):
            return Case([], {}, set(), case.unusable or "the reference is ill-conditioned on them")
        if not case.unusable:
            self.audit.hear(case)
        return case

    def _scaled(self, tensor: torch.Tensor, scale: int) -> torch.Tensor:
        """Where `precision=` allows rounding the inputs, these lose nothing by it: exp() would magnify the loss."""
        problem = self._reference.problem
        return (
            tensors.copy(tensor).copy_(tensor if problem.precision == problem.dtype else tensor.bfloat16()).mul_(scale)
        )

    def _exact(
        self, solver: Solver, inputs: list[Any], is_first: bool, moves: weights.Moves | None = None
    ) -> tuple[Solver, dict[str, Any]]:
        """With the solver that gave it, which is another if float64 had to be given up."""
        started, has_float64 = time.perf_counter(), not self.fallback
        try:
            exact = solver.exact(inputs)
            self._reference.synchronize()
        except RuntimeError as error:
            is_large = tensors.did_not_fit(error)
            if not (has_float64 and (is_first or is_large)):
                raise
            self._give_up_float64(FLOAT64_DOES_NOT_FIT if is_large else "cannot run")
        else:
            if has_float64 and not is_first and time.perf_counter() - started > float64_limit_s():  # the first warms up
                self._give_up_float64("is too slow")
            return solver, exact
        solver = self.solver_for(moves or {})
        return solver, solver.exact(inputs)

    def _give_up_float64(self, reason: str) -> None:
        self.fallback, self.solver = reason, Solver(self._reference, self.solver.model, None)


def _signed(tensor: torch.Tensor) -> torch.Tensor:
    return tensors.copy(tensor).bernoulli_(0.5).mul_(2).sub_(1).mul_(tensor)


def _random() -> Stop:
    reason = (
        "The problem is random: its reference draws numbers in forward, as active dropout does, "
        "so it has no single right answer. Set the dropout to 0, with sizes= if it is a top-level name."
    )
    return Stop(Verdict("untested", "random_problem", reason))
