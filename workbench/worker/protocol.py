"""What passes between a notebook and its worker.

The notebook sends a Setup, and later one Job. The worker answers with any number of Stages, Notes and parts
of a record, then one Verdict, and exits.
"""

import os
import sys
from dataclasses import dataclass
from typing import Literal

from ..build.device import Image
from ..candidate import Candidate
from ..problem import Problem

DEFAULT_TIMEOUT_S = 60.0

StageName = Literal["start", "prepare", "wait", "build", "headers", "stock", "emulate", "load", "check", "time"]
BUILD_STAGES = ("build", "headers", "stock", "emulate")


@dataclass(frozen=True)
class Setup:
    """What a spare prepares. It sees the notebook's folder, packages and environment."""

    problem: Problem | None
    compiled_baseline: bool
    folder: str
    python_path: tuple[str, ...]
    environment: dict[str, str]

    @classmethod
    def here(cls, problem: Problem | None, compiled_baseline: bool = False, emulate: bool = False) -> "Setup":
        environment = dict(os.environ) | ({"CUDA_VISIBLE_DEVICES": ""} if emulate else {})
        return cls(problem, compiled_baseline, os.path.abspath(os.curdir), tuple(sys.path), environment)  # noqa: PTH100


@dataclass(frozen=True)
class Job:
    """Without a problem, the candidate is only built. `baseline` is "eager", "compile" or a stored version."""

    problem: Problem | None
    candidate: Candidate
    baseline: str | Candidate = "eager"
    timeout_s: float = DEFAULT_TIMEOUT_S
    arch: str | None = None
    path: str | None = None
    notes: tuple[str, ...] = ()
    emulate: bool = False


@dataclass(frozen=True)
class Assignment:
    """A job, with the device code that was compiled while the worker was getting ready."""

    job: Job
    arch: str
    image: Image | None


@dataclass(frozen=True)
class Stage:
    name: StageName


@dataclass(frozen=True)
class Note:
    text: str
