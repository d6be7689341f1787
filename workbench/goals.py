"""Holds a run to goals: on its time, and on the mechanism, which needs no GPU."""

import difflib
import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from .build.symbols import plain_name
from .evidence import Accesses, Goal

if TYPE_CHECKING:
    from .run import Run

SECTOR_BYTES = 32

# What was found, and where it comes from; or None, and how to get it.
Reading = tuple[float | None, str]

# This misses a goal on the mechanism, or handing the work back to PyTorch would escape every one.
_NO_KERNEL = "no kernel of its own ran"

# From these values on, a share was surely meant as a percentage.
_PERCENTAGES = {"coalescing": 1.01, "occupancy": 1.01, "share_of_floor": 20}


@dataclass(frozen=True)
class Measure:
    is_upper_limit: bool
    read: Callable[["Run"], Reading]


def check(wanted: Mapping[str, object]) -> None:
    for name, value in wanted.items():
        if name not in MEASURES:
            close = difflib.get_close_matches(name, MEASURES, 1)
            raise ValueError(f"There is no goal {name!r}. Try {close[0] if close else ', '.join(MEASURES)}.")
        if not isinstance(value, int | float) or not 0 <= value < math.inf:
            raise ValueError(f"The goal {name} needs a number that is not negative, not {value!r}.")
        if value >= _PERCENTAGES.get(name, math.inf):
            raise ValueError(f"The goal {name} is a share, where 1 is the whole. For {value:g}%, pass {value / 100:g}.")


def needs_counts(run: "Run", wanted: Mapping[str, object]) -> bool:
    """Then the emulator can give what Nsight Compute has not."""
    has_counts = run.profile or run.emulated or run._evidence.emulation
    return run.verdict == "correct" and not has_counts and not _COUNTED.keys().isdisjoint(wanted)


def grade(run: "Run", wanted: Mapping[str, float]) -> tuple[Goal, ...]:
    """Being correct is always the first. Until then no other counts: a wrong kernel can meet any."""
    judged = run.recorded if run.verdict == "untested" and run.recorded else run
    if judged.verdict != "correct":
        first = Goal("correct", "ungraded" if judged.verdict == "untested" else "missed", detail=judged.reason)
        return first, *(
            Goal(name, "ungraded", limit, None, "it must be correct first") for name, limit in wanted.items()
        )
    graded = [Goal("correct", "met", detail="emulated" if judged.emulated else f"on {judged.device}")]
    for name, limit in wanted.items():
        found, detail = MEASURES[name].read(run)
        if found is None and run.recorded and (recorded := MEASURES[name].read(run.recorded)[0]) is not None:
            found, detail = recorded, f"recorded on {run.recorded.device}"
        is_met = found is not None and (found <= limit if MEASURES[name].is_upper_limit else found >= limit)
        is_unknown = found is None and detail != _NO_KERNEL
        graded.append(Goal(name, "ungraded" if is_unknown else "met" if is_met else "missed", limit, found, detail))
    return tuple(graded)


def _measured(value: Callable[["Run"], float | None], remedy: str = "it needs a GPU") -> Callable[["Run"], Reading]:
    return lambda run: (None, remedy) if (found := value(run)) is None else (found, "measured")


def _compiled(value: Callable[["Run"], float]) -> Callable[["Run"], Reading]:
    def read(run: "Run") -> Reading:
        if _launched(run) == set():
            return None, _NO_KERNEL
        try:
            return (value(run), "compiled") if run.kernels else (None, "its kernels were not compiled by nvcc")
        except ValueError as error:  # its build is not on this machine
            return None, str(error)

    return read


def _occupancy(run: "Run") -> float | None:
    return run.profile.mean("occupancy") if run.profile else None


def _energy_mj(run: "Run") -> float | None:
    return run.energy.energy_mj if run.energy else None


def _instructions(run: "Run") -> list[str]:
    launched = _launched(run)
    kernels = (each for each in run.inspect().kernels if launched is None or plain_name(each.name) in launched)
    return [kind for kernel in kernels for kind in kernel.instructions]


def _launched(run: "Run") -> set[str] | None:
    """The names of its own kernels that ran; None if that is not known."""
    if run.launches is not None:
        return {plain_name(launch.name) for launch in run.launches if launch.is_own}
    if run.device == "cpu" and run.verdict == "correct":
        return {plain_name(counts.kernel) for counts in run.modelled}
    return None


def _load_bytes(run: "Run") -> int:
    widths = (re.fullmatch(r"(?:global load|asynchronous copy), (\d+)-bit", kind) for kind in _instructions(run))
    return max((int(width[1]) // 8 for width in widths if width), default=0)


def _counted(value: Callable[[Accesses, int], float]) -> Callable[["Run"], Reading]:
    """Of the version's own kernels. `value` also gets the compulsory bytes, at the sizes that were counted."""

    def read(run: "Run") -> Reading:
        emulation = run._record.emulation or run._evidence.emulation
        if _launched(run) == set():
            return None, _NO_KERNEL
        if run.profile:
            used = sum((kernel.accesses for kernel in run.profile.kernels if kernel.is_own), Accesses())
            compulsory_bytes, source = run.compulsory_bytes, "counters"
        elif emulation and emulation.traffic:
            used = sum(map(Accesses.modelled, emulation.traffic), Accesses())
            compulsory_bytes, source = run._evidence.emulated_bytes or run.compulsory_bytes, "modelled"
        else:
            return None, "it needs a kernel that the emulator can run, or study.profile() on a GPU"
        if not (used.sectors and compulsory_bytes):
            return None, "the problem's bytes, or its own, could not be counted"
        return value(used, compulsory_bytes), source

    return read


_COUNTED = {
    "bank_conflicts": Measure(True, _counted(lambda used, _: used.bank_conflicts / (used.ideal_wavefronts or 1))),
    "coalescing": Measure(False, _counted(lambda used, _: used.ideal_sectors / used.sectors)),
    "traffic": Measure(True, _counted(lambda used, compulsory: SECTOR_BYTES * used.sectors / compulsory)),
}

MEASURES = {
    **_COUNTED,
    "registers": Measure(True, _compiled(lambda run: max(kernel.registers for kernel in run.kernels))),
    "shared_bytes": Measure(True, _compiled(lambda run: max(kernel.shared_bytes for kernel in run.kernels))),
    "spill_bytes": Measure(True, _compiled(lambda run: max(kernel.spill_store_bytes for kernel in run.kernels))),
    "load_bytes": Measure(False, _compiled(_load_bytes)),
    "tensor_cores": Measure(False, _compiled(lambda run: int("tensor core" in _instructions(run)))),
    "error": Measure(True, _measured(lambda run: run.error)),
    "time_us": Measure(True, _measured(lambda run: run.time_us)),
    "speedup": Measure(False, _measured(lambda run: run.speedup)),
    "share_of_floor": Measure(False, _measured(lambda run: run.share_of_floor)),
    "launches": Measure(
        True, _measured(lambda run: sum(each.count for each in run.launches) if run.launches else None)
    ),
    "occupancy": Measure(False, _measured(_occupancy, "it needs study.profile() on a GPU")),
    "energy_mj": Measure(True, _measured(_energy_mj, "it needs study.measure_energy() on a GPU")),
}
