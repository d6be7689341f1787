"""Profiles versions with Nsight Compute.

All versions share one process, because starting Python under the profiler takes longer than profiling a kernel.
"""

import hashlib
import importlib
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..analysis import inspection
from ..build import cache, gpu, process
from ..data.evidence import Evidence, Profile
from ..data.jobs import Job
from ..data.records import Record
from ..sites.interface import Site
from ..sites.transcript import without_folders
from . import counters, nvidia_tools, prober
from .testbed import Instrument, Readings, Report, Subject, Unavailable

LIMIT_S = 900.0

# Nsight Compute replays each launch about 18 times.
MOST_LAUNCHES = 300

# By default Nsight Compute would lock the clocks. Each replay starts from a cold cache, as each timed call does.
_OPTIONS = ("--clock-control=none", "--cache-control=all", "--profile-from-start=off", "--nvtx", "--import-source=yes")

_REPORT = "report.ncu-rep"

_NO_PERMISSION = "You lack permission to read the GPU's counters (ERR_NVGPUCTRPERM)."
_LINUX_REMEDY = (
    "Run as root, in Docker with --cap-add=SYS_ADMIN, or have the driver loaded with "
    "NVreg_RestrictProfilingToAdminUsers=0."
)
_WINDOWS_REMEDY = (
    "Under WSL2, Windows grants it. In the NVIDIA Control Panel, choose Desktop > Enable Developer Settings, and under "
    "Manage GPU Performance Counters allow access to all users."
)


class SavableProfile(Profile):
    """A profile as `run.profile` gives it."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Profile) and vars(self) == vars(other)

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write the `.ncu-rep` that Nsight Compute's own window opens, and return its path.

        The report holds every version that was profiled with this one, and names the machine and its folders.
        """
        if not (folder := cache.find(self.report)):
            raise FileNotFoundError(
                "Nsight Compute's report is not in this machine's cache. On a GPU, run study.profile(again=True)."
            )
        target = Path(path).expanduser()
        return shutil.copyfile(folder / _REPORT, target if target.suffix else target.with_suffix(".ncu-rep"))


def _write(folder: Path, report: bytes) -> None:
    (folder / _REPORT).write_bytes(report)


def _measure(site: Site, subjects: list[Subject], report: Report) -> Readings:
    for subject in [each for each in subjects if _launches(each, subjects) > MOST_LAUNCHES]:
        yield f"{subject.name} was left out: a profile may have {MOST_LAUNCHES} launches at most."
        subjects.remove(subject)
    if not subjects:
        return
    report(f"Profiling {', '.join(each.name for each in subjects)}", 0.0)
    jobs, records = [each.job for each in subjects], [each.record for each in subjects]
    with site.vacated():
        found, whole = site.call(profile, jobs, records, built=list(filter(None, records)))
    kept = (
        cache.entry("report", hashlib.sha256(whole).digest(), lambda folder: _write(folder, whole)).name
        if whole
        else ""
    )
    for subject, result in zip(subjects, found, strict=True):
        if isinstance(result, Profile):
            yield subject, Evidence(profile=replace(result, report=kept))
            if not result.kernels:
                yield f"{subject.name} launches no kernel; plain copies have no counters."
        else:
            yield f"{subject.name} was not profiled. {result}"


INSTRUMENT = Instrument("Counters", lambda evidence: evidence.profile, _measure, fallback=prober.INSTRUMENT)


def _launches(subject: Subject, subjects: list[Subject]) -> int:
    """Count the launches of one call. The reference has no record, but each version's record lists its kernels."""
    lists = [subject.record.activity] if subject.record else [e.record.reference_activity for e in subjects if e.record]
    return max((each.launch_count for each in lists if each), default=0)


def profile(jobs: Sequence[Job], records: Sequence[Record | None]) -> tuple[list[Profile | str], bytes]:
    """Return each job's profile or the reason why it has none, and the whole report. The reference's record is None.

    Raise Unavailable if Nsight Compute cannot be used at all.
    """
    if not (program := nvidia_tools.find("ncu")):
        raise Unavailable(f"Counters need Nsight Compute, and ncu was not found. {nvidia_tools.INSTALL_HINTS['ncu']}")
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(1) as meanwhile:
        codes = meanwhile.map(_code, records)
        folder, report = Path(scratch, "calls"), Path(scratch, _REPORT)
        tool = [str(program), *_OPTIONS, "--target-processes=application-only", *counters.OPTIONS, f"--export={report}"]
        command = nvidia_tools.command(tool, jobs, records, folder, warm_up=True)
        try:
            said = process.finished(command, Path(scratch), LIMIT_S)[1]
        except subprocess.TimeoutExpired:
            raise Unavailable(
                f"Profiling took over {LIMIT_S:g} s. Name fewer versions, or use smaller sizes."
            ) from None
        errors = [line.removeprefix("==ERROR== ") for line in said.split("\n") if line.startswith("==ERROR==")]
        if "ERR_NVGPUCTRPERM" in said:
            raise Unavailable(f"{_NO_PERMISSION} {_WINDOWS_REMEDY if gpu.is_under_wsl() else _LINUX_REMEDY}")
        if errors and not report.exists():
            raise Unavailable(f"Nsight Compute failed: {without_folders(' '.join(errors[:2]))}")
        loaded = _reader(program).load_report(str(report)) if report.exists() else None
        # The profiled process has built again any extension that had left the cache.
        known = [code or _code(record) for code, record in zip(codes, records, strict=True)]
        found = counters.profiles(loaded, records, known) if loaded else {}
        whole = report.read_bytes() if loaded else b""
        troubles = [nvidia_tools.outcome(folder, number) for number in range(len(jobs))]
    ended = without_folders(errors[0]) if errors else "The process ended before it was profiled."
    return [
        ended if trouble is None else without_folders(trouble) or found.get(number, Profile(()))
        for number, trouble in enumerate(troubles)
    ], whole


def _code(record: Record | None) -> counters.Code:
    try:
        return inspection.instructions(record) if record else {}
    except ValueError:  # Its build is not in the cache.
        return {}


def _reader(program: Path) -> Any:
    """Import `ncu_report`, which comes with Nsight Compute.

    Several folders are searched, because the `ncu` on the PATH is often a script that starts the real program.
    """
    home = program.resolve().parent
    places = [home, *home.parent.glob("nsight-compute*"), *home.parent.glob("nsight-compute/*")]
    places += Path("/opt/nvidia/nsight-compute").glob("*")
    found = sorted((place for place in places if (place / "extras/python").is_dir()), key=lambda place: place.name)
    before = sys.path[:]
    sys.path[:0] = [str(place / "extras/python") for place in found[-1:]]
    try:
        return importlib.import_module("ncu_report")
    except ImportError:
        raise Unavailable("Nsight Compute's Python module was not found. Run `pip install ncu-report`.") from None
    finally:
        sys.path[:] = before
