"""Probes beside Nsight Compute. Needs a GPU and its counters.

`probes.py agreement [RESULTS]` compares them on every CUDA kernel of the recordings, or of another results folder.
`probes.py speed` times both on five versions.
"""

import collections
import statistics
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import workbench as wb
from workbench.build import gpu
from workbench.data.evidence import Evidence, Profile
from workbench.data.jobs import Job
from workbench.instruments import counters, prober, profiler
from workbench.instruments.testbed import Instrument, Subject
from workbench.sites import HERE
from workbench.store.disk import Store

import notebook

RECORDED = Path(__file__).parents[1] / "results/recorded"

# Only the samples are needed, and each further counter would replay every kernel again.
SAMPLES_ONLY = ("--section", "SourceCounters", "--metrics", "gpu__time_duration.sum")


def versions(folder: Path) -> list[Subject]:
    """The correct CUDA versions of one problem, each in its longest case, with any counters recorded on this GPU."""
    store, here = Store(folder), gpu.find()
    known, found = store.evidence(), {}
    for each in sorted(store.records(), key=lambda each: each.timing.time_us if each.timing else 0):
        if each.verdict.name == "correct" and each.timing and {build.route for build in each.builds} - {"triton"}:
            evidence = known.get(each.created, Evidence()) if here and each.device == here.name else Evidence()
            subject = Subject(each.created, Job(each.problem, each.candidate), each, evidence)
            found[each.candidate.source] = subject
    return sorted(found.values(), key=lambda each: each.key)


def measured(instrument: Instrument, subjects: list[Subject]) -> dict[str, Evidence]:
    found = {}
    for reading in instrument.measure(HERE, subjects, lambda *_: None):
        if isinstance(reading, str):
            print(reading)
        else:
            found[reading[0].key] = reading[1]
    return found


def line_shares(profile: Profile, name: str) -> collections.Counter:
    """Each line's share of the time of the kernels that have this name."""
    shares, kernels = collections.Counter(), [each for each in profile.kernels if each.name == name]
    for kernel in kernels:
        total = sum(sum(each.stalls.values()) for each in kernel.lines) * sum(each.time_us for each in kernels)
        for each in kernel.lines if total else ():
            shares[each.file, each.line] += kernel.time_us * sum(each.stalls.values()) / total
    return shares


def agreement(results: Path = RECORDED) -> None:
    subjects = [each for folder in sorted(Path(results).iterdir()) for each in versions(folder)]
    with mock.patch.object(counters, "OPTIONS", SAMPLES_ONLY):
        counted = measured(profiler.INSTRUMENT, [each for each in subjects if not each.evidence.profile])
    rows = []
    for problem in dict.fromkeys(repr(each.job.problem) for each in subjects):
        alike = [each for each in subjects if repr(each.job.problem) == problem]
        probed = measured(prober.INSTRUMENT, alike)
        for subject in (each for each in alike if each.key in probed):
            sampled, probes = counted.get(subject.key, subject.evidence).profile, probed[subject.key].probes
            for name, kernel in {each.name: each for each in reversed(probes.kernels)}.items():
                same = (line_shares(sampled, name) & line_shares(probes.profile, name)).total()
                rows.append((same, kernel))
                label = f"{subject.job.problem.name}, {subject.name}, {name}"
                print(
                    f"{label:<60}{same:>5.0%}  slowdown {kernel.slowdown:.2f}  stretch {kernel.stretch:.2f}", flush=True
                )
    told = [same for same, kernel in rows if not kernel.doubt]
    print(f"{len(rows)} kernels, of which {len(rows) - len(told)} are flagged.")
    print(
        f"On the same lines: a median of {statistics.median(same for same, _ in rows):.0%}; at least {min(told):.0%}."
    )
    for name in ("slowdown", "stretch"):
        values = [getattr(kernel, name) for _, kernel in rows]
        print(f"The {name}: a median of {statistics.median(values):.2f}; at most {max(values):.2f}.")


def speed() -> None:
    with tempfile.TemporaryDirectory() as results:
        study = wb.Study("softmax", results=results)
        for _ in range(5):  # Each is new to the build cache.
            study.run(notebook.edited_cell(f"if (cols == -{time.time_ns() % 10**9}) return;"))
        for instrument in (study.probe, study.profile):
            time.sleep(notebook.TYPING_S)
            started = time.perf_counter()
            count = len(instrument().table())
            print(f"{instrument.__name__}: {count} rows in {time.perf_counter() - started:.1f} s", flush=True)


if __name__ == "__main__":
    {"agreement": agreement, "speed": speed}[sys.argv[1]](*sys.argv[2:])
