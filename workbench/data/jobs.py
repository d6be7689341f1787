"""A job, which asks a worker to judge one candidate, and the stages that it passes through."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from .candidate import Candidate
from .problem import Problem

DEFAULT_TIMEOUT_S = 60.0
ENERGY_S = 1.5

# If the power is unsteady, the energy is measured again. This is the most measurements of one version.
ENERGY_ROUNDS = 3

# These name the threads that add to a card after its cell has ended.
FOLLOW_UP_THREADS = REHEARSAL_THREAD, SANITIZER_THREAD = "workbench rehearsal", "workbench sanitizer"

BASELINE_NAMES = {"eager": "eager PyTorch", "compile": "torch.compile"}

# This candidate calls the problem's own model, so that the reference can be measured like any version.
REFERENCE = Candidate(
    "PyTorch", "cell", "def forward(self, *inputs, **named):\n    return type(self).forward(self, *inputs, **named)\n"
)

StageName = Literal[
    "start",
    "prepare",
    "wait",
    "build",
    "headers",
    "stock",
    "emulate",
    "load",
    "check",
    "time",
    "sanitize",
    "shapes",
    "rehearse",
]
BUILD_STAGES = ("build", "headers", "stock", "emulate")
CANDIDATES_STAGES = ("load", "check", "time")  # the job's timeout applies to each of these separately


@dataclass(frozen=True)
class Job:
    """A request to a worker to judge one candidate.

    Attributes:
        problem: The problem to judge it against. Without one, the candidate is only built.
        baseline: What to time it against: "eager", "compile" or a stored version.
        task: "judge" checks and times it, "check" leaves out the timing, and "energy" measures only the energy.
            "accesses" is a check in which the emulator also sends examples of its warps' requests.
            "rehearse" only has the emulator run a few blocks at the full size.
            "probe" leaves the candidate aside, and probes each of the versions in `probed`.
        strided: Whether to give it inputs that are not contiguous.
        energy_s: How long to measure the energy, in seconds.
        idle_w: The GPU's idle power. If it is None, the "energy" task measures that too.
        times_disputed: Whether to time a candidate that only KernelBench's rule accepts.
        preferred: The builds of an earlier run. Triton's autotuners choose among these, in place of tuning again.
        probed: The jobs of some correct versions.
    """

    problem: Problem | None
    candidate: Candidate
    baseline: str | Candidate = "eager"
    timeout_s: float = DEFAULT_TIMEOUT_S
    arch: str | None = None
    path: str | None = None
    notes: tuple[str, ...] = ()
    emulate: bool = False
    task: Literal["judge", "check", "energy", "accesses", "rehearse", "probe"] = "judge"
    strided: bool = False
    energy_s: float = ENERGY_S
    idle_w: float | None = None
    times_disputed: bool = False
    preferred: tuple[str, ...] = ()
    probed: tuple["Job", ...] = ()


def checked_timeout(timeout: float) -> float:
    """Return `timeout`, or raise ValueError if it is not a positive number of seconds."""
    if not isinstance(timeout, int | float) or not 0 < timeout < math.inf:
        raise ValueError(f"timeout must be a positive number of seconds, not {timeout!r}.")
    return timeout


@dataclass(frozen=True)
class Queued:
    """The state of a job that a cluster has not begun. `place` counts from 1, and is None while there is no worker."""

    place: int | None


# A callback that is called often with the stage of a running job. It can stop the job by raising an exception.
Progress = Callable[[StageName | Queued], None]
