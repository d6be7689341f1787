"""What passes between a notebook and its worker.

The notebook sends a Setup, and later one Job. The worker answers with any number of Stages, Notes and parts
of a record, then one Verdict, and exits.
"""

import math
import os
import sys
from dataclasses import dataclass
from typing import Literal

from ..build.device import Image
from ..candidate import Candidate
from ..problem import Problem
from ..records import Activity

DEFAULT_TIMEOUT_S = 60.0
ENERGY_S = 1.5

BASELINE_NAMES = {"eager": "eager PyTorch", "compile": "torch.compile"}

# The problem's own model, for when it is measured like a version.
REFERENCE = Candidate("PyTorch", "cell", "def forward(self, *inputs):\n    return type(self).forward(self, *inputs)\n")

# How a process that runs under one of NVIDIA's tools is told what to do, and answers.
REQUEST_FILE, OUTCOME_FILE = "request.pickle", "outcome"

StageName = Literal[
    "start", "prepare", "wait", "build", "headers", "stock", "emulate", "load", "check", "time", "sanitize", "shapes"
]
BUILD_STAGES = ("build", "headers", "stock", "emulate")
CANDIDATES_STAGES = ("load", "check", "time")  # each is held to the job's timeout


@dataclass(frozen=True)
class Setup:
    """What a spare prepares. It sees the notebook's folder, packages and environment.

    Where many jobs run at once, `room` says whether this one may share the GPU's memory with others that are small,
    and a build gives way to the jobs that are being timed.
    """

    problem: Problem | None
    compiled_baseline: bool
    folder: str
    python_path: tuple[str, ...]
    environment: dict[str, str]
    strided: bool
    room: Literal["shared", "whole"] | None = None
    gives_way: bool = False

    @classmethod
    def of(cls, job: "Job", selector: str | None = None) -> "Setup":
        """`selector` chooses a GPU other than the first."""
        visible = "" if job.emulate else selector
        environment = dict(os.environ) | ({} if visible is None else {"CUDA_VISIBLE_DEVICES": visible})
        folder = os.path.abspath(os.curdir)  # noqa: PTH100
        return cls(job.problem, job.baseline == "compile", folder, tuple(sys.path), environment, job.strided)

    def adopt(self) -> None:
        """In a process that has its environment already."""
        os.chdir(self.folder)
        sys.path[:] = self.python_path
        os.environ.pop("TORCH_CUDA_ARCH_LIST", None)  # often stale; a candidate may still set its own


@dataclass(frozen=True)
class Job:
    """Without a problem, the candidate is only built. `baseline` is "eager", "compile" or a stored version.

    The task "check" leaves out the timing. "energy" measures that alone, for `energy_s`, and the idle power too
    unless it is given. With `strided`, the inputs are not contiguous. With `times_disputed`, a candidate that only
    KernelBench's rule accepts is timed too.
    """

    problem: Problem | None
    candidate: Candidate
    baseline: str | Candidate = "eager"
    timeout_s: float = DEFAULT_TIMEOUT_S
    arch: str | None = None
    path: str | None = None
    notes: tuple[str, ...] = ()
    emulate: bool = False
    task: Literal["judge", "check", "energy"] = "judge"
    strided: bool = False
    energy_s: float = ENERGY_S
    idle_w: float | None = None
    times_disputed: bool = False


def checked_timeout(timeout: float) -> float:
    if not isinstance(timeout, int | float) or not 0 < timeout < math.inf:
        raise ValueError(f"timeout must be a positive number of seconds, not {timeout!r}.")
    return timeout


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
class Queued:
    """A cluster has not begun the job. `place` counts from 1, and is None while there is no worker to wait for."""

    place: int | None


@dataclass(frozen=True)
class Listed:
    own: Activity | None
    baseline: Activity | None


@dataclass(frozen=True)
class Note:
    text: str
