"""One job, from the candidate's text to its verdict."""

import contextlib
import re
from collections.abc import Callable
from typing import Any

import torch

from ..build import cell as cell_build
from ..candidate import Candidate
from ..measure import correctness, tensors
from ..measure.flags import Flags
from ..measure.timing import Subject
from ..measure.trials import PLANS
from ..precision import WARNING_MULTIPLE
from ..records import Check, Stop, Trial, Verdict
from . import failures, lazy, loading, printing, verdicts
from .bench import Bench
from .emulation import Emulator
from .link import Link
from .protocol import Assignment

_BASELINE_NAMES = {"eager": "eager PyTorch", "compile": "torch.compile"}


def verdict(assignment: Assignment, bench: Bench | None, link: Link) -> Verdict:
    emulator = None
    try:
        link.enter("load")
        if bench and not bench.stopwatch:
            emulator = Emulator(assignment, bench, link, loading.FILENAME)
        outcome = _judge(assignment, bench, emulator, link)
    except Stop as stop:
        outcome = stop.verdict
    except BaseException as error:
        blame = failures.of_problem if link.stage == "prepare" else failures.of_candidate
        outcome = blame(error)
        if emulator and outcome.name == "runtime_error":
            outcome = emulator.judged(outcome) or outcome
    if link.failed_builds and outcome.name != "compile_error":
        fallback = "" if link.builds else ", so no custom kernel ran"
        link.note(f"A build failed and the candidate carried on without it{fallback}. {link.failed_builds[0]}")
    return outcome


def _judge(assignment: Assignment, bench: Bench | None, emulator: Emulator | None, link: Link) -> Verdict:
    job, candidate = assignment.job, assignment.job.candidate
    with emulator.pretence if emulator else contextlib.nullcontext():
        names = loading.run_source(candidate, assignment.image, assignment.arch, link, job.path, emulator=emulator)
        if bench is None:
            return _built(candidate, names, link)
        if not candidate.python.strip():
            return verdicts.NO_FORWARD
        model = loading.make_model(candidate, names, bench.reference, bench.cell_model)

    link.take_turn()
    link.enter("check")
    model = bench.reference.place(model)
    outcome = _check(emulator.ready(model) if emulator else model, bench, emulator, link)
    if outcome.name == "correct" and bench.stopwatch:
        _time(model, assignment, bench, link)
    return outcome


def _built(candidate: Candidate, names: dict[str, Any], link: Link) -> Verdict:
    if not (link.builds or link.failed_builds):
        for call in lazy.calls(candidate.python, loading.FILENAME, names):
            with contextlib.suppress(Exception):  # the link keeps a failed build
                call()
    if link.failed_builds:
        return link.failed_builds[0].verdict
    if link.builds:
        return verdicts.BUILT
    if "load_inline(" in candidate.source:
        return Verdict(
            "untested", "lazy_build", "What it builds depends on its model's arguments. Use `workbench run`."
        )
    return Verdict("built", "nothing_to_compile", "It imports, and holds no CUDA to compile.")


def _check(model: Callable[..., Any], bench: Bench, emulator: Emulator | None, link: Link) -> Verdict:
    problem, trials = bench.reference.problem, bench.trials
    done: list[Trial] = []
    for plan in PLANS:
        if trials.is_ready(plan):
            case = trials.case(plan)
        else:
            with link.during("prepare"):
                case = trials.case(plan)
        trial, failure = correctness.attempt(model, plan, case, problem.precision, bench.reference.device)
        del case
        done.append(trial)
        printing.silence(1)  # one call's printf is enough
        failure = emulator.judged(failure) if emulator else failure
        if failure:
            break
    check = Check(problem.dtype if trials.fallback else "float64", tuple(done))
    if not failure or failure.name == "incorrect":  # else the output means nothing
        link.send(check)
    if trials.fallback:
        link.note(
            f"The reference {trials.fallback} in float64, so the check is against its own {problem.dtype} result."
        )
    if failure:
        return failure
    _note_weaknesses(done[0], bench, link)
    passed = sum(trial.status == "passed" for trial in done)
    sets = f"{passed} sets of inputs" if passed > 1 else "the problem's own inputs"
    return Verdict(
        "correct",
        "passed",
        f"It matches the {check.oracle} reference at {problem.precision} precision on {sets}.",
    )


def _note_weaknesses(trial: Trial, bench: Bench, link: Link) -> None:
    if trial.error and trial.reference_error and 0 < WARNING_MULTIPLE * trial.reference_error.l2 < trial.error.l2:
        multiple = trial.error.l2 / trial.reference_error.l2
        link.note(f"The error is {multiple:,.0f} times the reference's own. Does one step use lower precision?")
    if trial.allowed and trial.allowed.l2 > 0.1:
        link.note(f"The reference is so inexact here that an error of {trial.allowed.l2:.0%} passes. Try other sizes.")
    is_fp32 = bench.reference.problem.precision == "fp32"
    if is_fp32 and bench.stopwatch and re.search(r"\b[Cc]onv(_?[Tt]ranspose)?[123]d\b", bench.reference.problem.source):
        link.note("The reference keeps PyTorch's defaults, which allow TF32 in convolutions.")


def _time(model: Callable[..., Any], assignment: Assignment, bench: Bench, link: Link) -> None:
    assert bench.stopwatch
    baseline, reference = assignment.job.baseline, bench.reference
    inputs, own_flags = tensors.transform(torch.clone, bench.trials.own.inputs), Flags.current()
    rival, rival_flags = bench.baseline, reference.flags
    if isinstance(baseline, Candidate):
        rival, rival_flags = _stored_version(baseline, inputs, assignment.arch, bench, link)
    link.enter("time")
    name = baseline.name if isinstance(baseline, Candidate) else _BASELINE_NAMES[baseline]
    subjects = Subject(lambda: model(*inputs), own_flags), Subject(lambda: rival(*inputs), rival_flags)
    link.send(bench.stopwatch.compare(*subjects, name))


def _stored_version(
    version: Candidate, inputs: list[Any], arch: str, bench: Bench, link: Link
) -> tuple[Callable[..., Any], Flags]:
    reference = bench.reference
    try:
        with link.during("prepare"), link.unreported(), reference.flags.applied():
            image = cell_build.build(version, arch)
            names = loading.run_source(version, image, arch, link, filename="<baseline>")
            model = reference.place(loading.make_model(version, names, reference))
            model(*inputs)
            torch.cuda.synchronize()
            return model, Flags.current()
    except Exception as error:
        reason = f"It is correct, but the baseline {version.name} fails here, so it was not timed: {error}"
        raise Stop(Verdict("correct", "baseline_failed", reason)) from None
