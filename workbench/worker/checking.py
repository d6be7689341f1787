"""Takes a candidate through the trials, and then through KernelBench's rule."""

import re
from dataclasses import dataclass, replace
from typing import Any

from ..measure import comparison, correctness, kernelbench, tensors, weights
from ..measure.answers import Case
from ..measure.correctness import Finding
from ..measure.trials import OWN, PLANS, WEIGHTS, Plan
from ..precision import FLOORS, WARNING_MULTIPLE
from ..records import Check, Trial, Verdict
from . import diagnosis, printing
from .bench import Bench
from .contender import Contender, Model
from .link import Link

_CONVOLUTION = re.compile(r"\b[Cc]onv(_?[Tt]ranspose)?[123]d\b")
_FURTHER = Plan("further", "a further draw of the problem's inputs", "It was right on the first: is there a race?")


@dataclass(frozen=True)
class _Fault:
    verdict: Verdict
    meets: str = ""


class Checker:
    def __init__(self, contender: Contender, bench: Bench, link: Link) -> None:
        self._contender, self._link, self._trials, self._reference = contender, link, bench.trials, bench.reference
        self._precision, self._emulator = bench.reference.problem.precision, contender.emulator
        self._convolves = bool(_CONVOLUTION.search(bench.reference.problem.source))
        self._done: list[Trial] = []
        self._given: list[Any] = []
        self._last_sample: dict[str, Any] = {}
        self._layout_fault, self._changes_inputs = "", False
        self.passes_kernelbench = False

    def verdict(self) -> Verdict:
        fault = self._first_fault()
        if fault and fault.verdict.name != "incorrect":  # its output means nothing
            return fault.verdict
        self._given = []
        self._link.send(self._check(None))
        tally, late_fault = self._kernelbench(seeks_fault=fault is None)
        self._link.send(check := self._check(tally))
        self.passes_kernelbench = check.passes_kernelbench
        self._note_the_problem(is_audited=fault is None)
        if fault := fault or late_fault:
            return fault.verdict
        if self._layout_fault:
            return Verdict("incorrect", "view", self._layout_fault)
        self._note_the_error(self._done[0])
        passed = sum(trial.status == "passed" for trial in self._done)
        trials = f"in {passed} trials" if passed > 1 else "on the problem's own inputs"
        return Verdict(
            "correct", "passed", f"It matches the {check.oracle} reference at {self._precision} precision {trials}."
        )

    def _check(self, tally: tuple[int, int] | None) -> Check:
        return Check(self._reference.problem.dtype if self._trials.fallback else "float64", tuple(self._done), tally)

    def _first_fault(self) -> _Fault | None:
        """Past a mere lack of precision the trials go on, to find a class that admits it on all of them."""
        first: _Fault | None = None
        classes: list[str] = []
        for plan in filter(self._trials.is_wanted, PLANS):
            try:
                fault = self._weights_trial(first is None) if plan is WEIGHTS else self._trial(plan, first is None)
            except Exception as error:
                if plan is not OWN and self._link.stage == "check":
                    error.add_note(f"This was on {plan.description}.")
                raise
            printing.silence(1)  # one call's printf is enough
            if self._emulator and not first and (seen := self._emulator.judged(fault.verdict if fault else None)):
                fault = fault if fault and seen == fault.verdict else _Fault(seen)
            first = first or fault
            classes += [fault.meets] if fault and fault.meets else []
            if first and not first.meets:
                return first
        if first is None:
            return None
        loosest = max(classes, key=FLOORS.__getitem__)
        advice = f'It meets {loosest} precision: if that arithmetic is meant, pass precision="{loosest}".'
        return replace(first, verdict=replace(first.verdict, reason=f"{first.verdict.reason} {advice}"))

    def _case(self, plan: Plan, moves: weights.Moves) -> Case:
        with self._link.during("prepare"):
            case = self._trials.take(plan, moves)
        if case.unusable:
            self._done.append(Trial(plan.name, "skipped", detail=f"Not used: {case.unusable}."))
        return case

    def _trial(self, plan: Plan, explains: bool) -> _Fault | None:
        if (case := self._case(plan, {})).unusable:
            return None
        model = self._contender.model if plan is OWN else self._contender.instance({})
        # The same addresses with new values defeat a cache; new addresses, a pointer that was kept.
        if not (plan.refills and tensors.refill(self._given, case.inputs)):
            self._given = tensors.transform(tensors.copy, case.inputs)
        outputs, found = self._attempt(model, case, self._given)
        if found.cause != "lazy_output":
            sample, last = tensors.sampled(outputs), self._last_sample
            if found.cause == "mismatch" and explains and last and comparison.gap(sample, last) == 0:
                detail = "it returns exactly what it returned for the inputs before: a cached result. Compute it anew."
                found = replace(found, cause="cached", detail=detail, path="")
            self._last_sample = sample
        if not (found.cause or self._layout_fault):
            self._layout_fault = correctness.layout_fault(outputs, self._given, case, self._convolves)
        self._given = self._given if plan is OWN or plan.refills else []
        return self._concluded(plan, found, diagnosis.Scene(model, case, outputs) if explains else None)

    def _weights_trial(self, explains: bool) -> _Fault | None:
        self._given = []
        pairings = weights.paired(self._trials.survey, self._contender.survey)
        paired = {weight for pairing in pairings for weight in pairing.reference}
        if left := [weight.name for weight in self._trials.survey.weights if weight not in paired]:
            self._link.note(f"It has no parameter like {left[0]}, so whether it uses that weight was not checked.")
        reference_moves, moves = weights.moves(pairings)
        if not pairings or (case := self._case(WEIGHTS, reference_moves)).unusable:
            return None
        model = self._contender.instance(moves)
        outputs, found = self._attempt(model, case, tensors.transform(tensors.copy, case.inputs))
        fault = self._concluded(WEIGHTS, found, diagnosis.Scene(model, case, outputs, True) if explains else None)
        del model, case, outputs
        if fault and explains and found.cause in ("mismatch", "not_finite", "precision"):
            cause, blame = diagnosis.weights_at_fault(pairings, self._probe)
            if cause == "ignored_weight" or not fault.meets:
                return _Fault(replace(fault.verdict, cause=cause, reason=f"{blame} {fault.verdict.reason}"))
        return fault

    def _probe(self, pairings: list[weights.Pairing]) -> diagnosis.Probe:
        """With only these weights moved."""
        reference_moves, moves = weights.moves(pairings)
        with self._link.during("prepare"):
            case = self._trials.take(WEIGHTS, reference_moves)
        if case.unusable:
            return "right"

        def attempt(model: Model) -> tuple[dict[str, Any], Finding]:
            outputs, found = self._attempt(model, case, tensors.transform(tensors.copy, case.inputs))
            return tensors.sampled(outputs), found

        sample, found = attempt(self._contender.instance(moves, is_new=True))
        if not found.cause:
            return "right"
        unmoved = attempt(self._contender.instance({}))[0]
        return "ignored" if comparison.gap(sample, unmoved) < FLOORS[self._precision] else "wrong"

    def _attempt(self, model: Model, case: Case, given: list[Any]) -> tuple[dict[str, Any], Finding]:
        outputs = self._contender.observe(given, model)
        found = self._judged(outputs, case)
        self._changes_inputs |= bool(case.changes_inputs)
        if not found.cause and (changed := tensors.changed(case.inputs, given) - case.changes_inputs):
            detail = f"it changes {min(changed)}, which the reference leaves alone. Write to a new tensor."
            found = replace(found, cause="input_changed", detail=detail)
        return outputs, found

    def _judged(self, outputs: dict[str, Any], case: Case) -> Finding:
        found = correctness.judge(outputs, case, self._precision)
        if found.cause not in ("mismatch", "precision") or not (found.path and found.allowed):
            return found
        path, nearby = found.path, case.nearby()
        settled = correctness.without_ties(outputs[path], path, case.outputs[path], found.allowed, nearby)
        if settled is None:
            return found
        self._link.note("A few values differ where the reference is all but tied, as rounding may decide. They pass.")
        return self._judged(outputs | {path: settled}, case)

    def _concluded(self, plan: Plan, found: Finding, scene: diagnosis.Scene | None) -> _Fault | None:
        errors = found.error, found.reference_error, found.allowed
        self._done.append(Trial(plan.name, "failed" if found.cause else "passed", *errors))
        if not found.cause:
            return None
        advice = plan.advice if found.cause in ("mismatch", "not_finite") else ""
        verdict = Verdict("incorrect", found.cause, f"On {plan.description}, {found.detail}")
        if scene and found.path:
            verdict = diagnosis.explained(verdict, found, scene, self._contender, self._link)
        return _Fault(replace(verdict, reason=f"{verdict.reason} {advice}".strip()), found.meets)

    def _kernelbench(self, seeks_fault: bool) -> tuple[tuple[int, int], _Fault | None]:
        """An output that its rule refuses is judged by ours as well: it may be a fault that strikes rarely."""
        count = 1 if self._emulator and self._emulator.has_kernels else kernelbench.TRIALS
        with self._link.during("prepare"):
            solver = self._trials.solver_for({})
        model = self._contender.instance({})
        for number in range(count):
            seed = len(PLANS) + 1 + number
            with self._link.during("prepare"):
                inputs = self._reference.draw(seed)
                results = solver.result(inputs, is_licensed=False)
                self._reference.synchronize()
            outputs = self._contender.call(inputs, model)
            self._contender.seal.verify()
            self._reference.synchronize()
            is_accepted = kernelbench.accepts(outputs, results, self._reference.problem.dtype)
            del inputs, results
            if not is_accepted:
                is_judged = seeks_fault and not (self._changes_inputs or self._trials.is_stateful)
                return (number, number + 1), self._further_fault(model, outputs, seed) if is_judged else None
            del outputs
        return (count, count), None

    def _further_fault(self, model: Model, outputs: dict[str, Any], seed: int) -> _Fault | None:
        with self._link.during("prepare"):
            case = self._trials.for_seed(seed)
        found = Finding() if case.unusable else self._judged(outputs, case)
        return self._concluded(_FURTHER, found, diagnosis.Scene(model, case, outputs)) if found.cause else None

    def _note_the_problem(self, is_audited: bool) -> None:
        if fallback := self._trials.fallback:
            dtype = self._reference.problem.dtype
            self._link.note(f"The reference {fallback} in float64, so the check is against its own {dtype} result.")
        for warning in self._trials.audit.warnings() if is_audited or self._trials.is_ahead else ():
            self._link.note(warning)

    def _note_the_error(self, own: Trial) -> None:
        if own.error and own.reference_error and 0 < WARNING_MULTIPLE * own.reference_error.l2 < own.error.l2:
            multiple = own.error.l2 / own.reference_error.l2
            self._link.note(
                f"The error is {multiple:,.0f} times the reference's own. Does one step use lower precision?"
            )
        if self._precision == "fp32" and self._convolves and not self._emulator:
            self._link.note("The reference keeps PyTorch's defaults, which allow TF32 in convolutions.")
