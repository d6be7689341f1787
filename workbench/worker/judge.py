"""One job, from the candidate's text to its verdict."""

import contextlib
from dataclasses import replace
from typing import Any

from ..candidate import Candidate
from ..records import Stop, Verdict
from . import failures, lazy, loading, measuring, verdicts
from .bench import Bench
from .checking import Checker
from .contender import Contender
from .emulation import Emulator
from .link import Link
from .protocol import Assignment


def verdict(assignment: Assignment, bench: Bench | None, link: Link) -> Verdict:
    emulator = contender = None
    try:
        link.enter("load")
        link.builds += [assignment.image.build] if assignment.image else []
        if bench:
            emulator = None if bench.gpu else Emulator(assignment, bench, link, loading.FILENAME)
            contender = Contender(assignment.job.candidate, bench, emulator)
        try:
            outcome = _judge(assignment, contender, bench, link)
        finally:
            if contender:  # a patch comes before whatever it has led to
                contender.seal.verify()
    except Stop as stop:
        outcome = stop.verdict
    except BaseException as error:
        outcome = failures.during(link.stage, error)
        outcome = replace(outcome, reason=" ".join([outcome.reason, *getattr(error, "__notes__", ())]))
        if emulator and outcome.name == "runtime_error":
            outcome = emulator.judged(outcome) or outcome
    if link.failed_builds and outcome.name != "compile_error":
        fallback = "" if link.builds else ", so no custom kernel ran"
        link.note(f"A build failed and the candidate carried on without it{fallback}. {link.failed_builds[0]}")
    return outcome


def _judge(assignment: Assignment, contender: Contender | None, bench: Bench | None, link: Link) -> Verdict:
    job, candidate = assignment.job, assignment.job.candidate
    emulator = contender.emulator if contender else None
    with emulator.pretence if emulator else contextlib.nullcontext():
        reference = bench.reference if bench else None
        names = loading.run_source(
            candidate, assignment.image, assignment.arch, link, reference, job.path, emulator=emulator
        )
    if not (bench and contender):
        return _built(candidate, names, link)
    if not candidate.python.strip():
        return verdicts.NO_FORWARD
    contender.construct(names)

    link.take_turn()
    link.enter("check")
    contender.place()
    if job.task == "energy":
        return measuring.measure_energy(contender, job, bench, link)
    checker = Checker(contender, bench, link)
    outcome = checker.verdict()
    if bench.gpu and job.task == "judge":
        if outcome.name == "correct":
            outcome = measuring.time(contender, assignment, bench, link) or outcome
        elif job.times_disputed and checker.passes_kernelbench:
            with contextlib.suppress(Stop):  # the first fault is the one to report
                measuring.time(contender, assignment, bench, link)
        measuring.list_kernels(contender, bench, link)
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
