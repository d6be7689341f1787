"""Gathers what is heard about one job into its record."""

import datetime
import re
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from .. import gpu
from ..build import cache
from ..build.diagnostics import name_stray_character
from ..records import Build, Check, Conditions, Diagnostic, Emulation, Record, Timing, Verdict
from .protocol import Job, Note, Stage, StageName

# Called often while a job runs, with its stage.
Progress = Callable[[StageName], None]

_ABSOLUTE_FOLDER = re.compile(r"(?<![\w/.:)\]>*])(-[IL])?/(?:[\w.+@-]+/+)+(?=[\w.+-])")


class Transcript:
    def __init__(self, job: Job, progress: Progress) -> None:
        self._job, self._progress = job, progress
        self._parts: list[object] = []
        self._stages_s: dict[str, float] = {}
        self.stage: StageName = "build"
        self._since = time.perf_counter()

    @property
    def stage_s(self) -> float:
        return time.perf_counter() - self._since

    def hear(self, message: object | None) -> None:
        if isinstance(message, Stage):
            self._close_stage()
            self.stage = message.name
        elif message is not None:
            self._parts.append(message)
        self._progress(self.stage)

    def record(self, verdict: Verdict, output: str = "") -> Record:
        self._close_stage()
        last = {type(part): part for part in self._parts}
        conditions, check, timing = last.get(Conditions), last.get(Check), last.get(Timing)
        emulation = last.get(Emulation)
        assert isinstance(conditions, Conditions | None) and isinstance(emulation, Emulation | None)
        assert isinstance(check, Check | None) and isinstance(timing, Timing | None)
        notes = [
            *self._job.notes,
            *(_without_folders(part.text) for part in self._parts if isinstance(part, Note)),
        ]
        if timing and output and "printf" in self._job.candidate.source:
            notes.append("If a kernel calls printf, its time includes that.")
        verdict, found = name_stray_character(verdict, self._job.candidate.line), gpu.find()
        builds = [part for part in self._parts if isinstance(part, Build)]
        return Record(
            created=datetime.datetime.now(datetime.UTC).isoformat(timespec="microseconds"),
            problem=self._job.problem,
            candidate=self._job.candidate,
            verdict=replace(
                verdict,
                reason=_without_folders(verdict.reason),
                diagnostics=_cleaned(verdict.diagnostics),
                log=_without_folders(verdict.log),
            ),
            device=conditions.device if conditions else found.name if found and not self._job.emulate else "cpu",
            conditions=conditions,
            builds=tuple(
                replace(build, warnings=_cleaned(build.warnings), why_stock=_without_folders(build.why_stock))
                for build in builds
            ),
            check=check,
            timing=timing,
            output=_without_folders(output),
            notes=tuple(notes),
            stages_s=self._stages_s,
            emulation=emulation,
        )

    def _close_stage(self) -> None:
        self._stages_s[self.stage] = round(self._stages_s.get(self.stage, 0.0) + self.stage_s, 4)
        self._since = time.perf_counter()


def _cleaned(diagnostics: tuple[Diagnostic, ...]) -> tuple[Diagnostic, ...]:
    return tuple(replace(diagnostic, message=_without_folders(diagnostic.message)) for diagnostic in diagnostics)


def _without_folders(text: str) -> str:
    """Records get shared, and absolute paths name users and machines."""
    for folder in (cache.root(), Path.cwd(), Path.home()):  # these may hold spaces
        text = text.replace(f"{folder}/", "/folder/") if folder.name else text
    return _ABSOLUTE_FOLDER.sub(lambda match: match[1] or "", text.encode(errors="replace").decode())
