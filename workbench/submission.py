"""From what a user hands in to a record: read it, mend it, and send it to the runner."""

import sys
from dataclasses import dataclass, replace
from pathlib import Path

from . import candidate, files, indentation, paste
from .build.diagnostics import BuildError
from .candidate import Candidate
from .records import Diagnostic, Record, Verdict
from .worker.protocol import Job
from .worker.transcript import Progress, Transcript


@dataclass(frozen=True)
class Submission:
    """`refusal` is the verdict on text that was damaged beyond mending."""

    candidate: Candidate
    notes: tuple[str, ...] = ()
    path: str | None = None
    refusal: Verdict | None = None


def read(source: files.Source, name: str | None, default_name: str, stock: bool = False) -> Submission:
    """A file's version is named after the file, unless it is a saved cell that names itself."""
    path = files.as_path(source)
    text = files.read(path) if path else files.normalised(str(source))
    code = paste.unwrap(text)
    if not code.text.strip():
        raise ValueError(f"{path or 'The source'} is empty. Give a CUDA cell, or a module that defines ModelNew.")
    path = path.absolute() if path else None
    found = candidate.from_code(code, name, _stem(path) if path else default_name, path.parent if path else None)
    found = replace(found, stock=found.stock or stock)
    return replace(mended(found, code.notes), path=str(path) if path else None)


def mended(found: Candidate, notes: tuple[str, ...] = ()) -> Submission:
    try:
        python, more_notes = indentation.mend(found.python)
    except indentation.IndentationLost as error:
        refusal = BuildError((Diagnostic(error.line, str(error)),), cause="indentation_lost").verdict
        return Submission(found, notes, refusal=refusal)
    return Submission(found.with_python(python), notes + more_notes)


def judge(given: Submission, job: Job, progress: Progress) -> Record:
    if given.refusal:
        return Transcript(job, progress).record(given.refusal)
    if sys.platform != "linux":
        reason = "Kernels run on Linux only; on Windows, use WSL2. Stored studies can be read here."
        return Transcript(job, progress).record(Verdict("untested", "no_compiler", reason))
    from .worker.runner import local

    return local.run(job, progress)


def _stem(path: Path) -> str:
    return "".join(char if char.isprintable() else "?" for char in path.stem)[: candidate.MAX_NAME_LENGTH]
