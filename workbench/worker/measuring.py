"""A correct candidate's time, and any candidate's list of kernels."""

import re

import torch

from .. import floor
from ..build import cell as cell_build
from ..build.symbols import plain_name
from ..candidate import Candidate
from ..measure import launches, spot_check
from ..measure.flags import Flags
from ..measure.stopwatch import Subject
from ..measure.timing import Sampler
from ..records import Stop, Verdict
from . import loading
from .bench import Bench
from .contender import Contender, Model
from .link import Link
from .protocol import Assignment, Listed

_BASELINE_NAMES = {"eager": "eager PyTorch", "compile": "torch.compile"}


def time(contender: Contender, assignment: Assignment, bench: Bench, link: Link) -> Verdict | None:
    """A verdict, if it turns out wrong after all. Then it gets no time."""
    assert bench.gpu
    baseline, reference, gpu = assignment.job.baseline, bench.reference, bench.gpu
    own_flags, rival, rival_flags = Flags.current(), bench.baseline, reference.flags
    if isinstance(baseline, Candidate):
        rival, rival_flags = _stored_version(baseline, assignment.arch, bench, link)
    link.enter("time")
    name = baseline.name if isinstance(baseline, Candidate) else _BASELINE_NAMES[baseline]
    gpu.stopwatch.calibrate()
    sampler = Sampler(gpu.stopwatch, reference.draw, gpu.surroundings.look)
    subjects = Subject(contender.call, own_flags), Subject(lambda inputs: contender.call(inputs, rival), rival_flags)
    with own_flags.applied():
        timing = sampler.compare(*subjects, name)
    contender.seal.verify()
    warnings = gpu.surroundings.warnings()
    if not contender.is_stateful:
        with link.during("prepare"):
            wrong = spot_check.verdict(sampler.pairs, bench.trials.for_seed, reference.problem.precision)
        if wrong:
            return wrong
    link.send(timing)
    if gpu.ceilings and bench.work:
        warnings.append(floor.beyond_the_hardware(bench.work, gpu.ceilings, timing.time_us))
    if not gpu.stopwatch.joins_streams:
        warnings.append("This driver is older than CUDA 12.5, so the times include the cost of launching.")
    for warning in filter(None, warnings):
        link.note(warning)
    return None


def list_kernels(contender: Contender, bench: Bench, link: Link) -> None:
    assert bench.gpu
    built = {plain_name(kernel.name) for build in link.builds for kernel in build.kernels}
    own = built | set(re.findall(r"(?m)^\s*def\s+(\w+)", contender.candidate.source))  # Triton names them so
    inputs = bench.reference.draw(1)
    found = launches.activity(
        lambda: contender.call(inputs), bench.gpu.stopwatch.cool, lambda name: plain_name(name) in own
    )
    with link.during("prepare"), bench.reference.flags.applied():
        link.send(Listed(found, launches.activity(lambda: bench.baseline(*inputs), bench.gpu.stopwatch.cool)))
    if found and built and not any(launch.is_own for launch in found.launches):
        link.note("None of its own kernels ran: the work was done by PyTorch or another library.")


def _stored_version(version: Candidate, arch: str, bench: Bench, link: Link) -> tuple[Model, Flags]:
    reference = bench.reference
    try:
        with link.during("prepare"), link.unreported(), reference.flags.applied():
            image = cell_build.build(version, arch)
            names = loading.run_source(version, image, arch, link, filename="<baseline>")
            model: Model = reference.place(loading.make_model(version, names, reference))
            model(*reference.draw(1))
            torch.cuda.synchronize()
            return model, Flags.current()
    except Exception as error:
        reason = f"It is correct, but the baseline {version.name} fails here, so it was not timed: {error}"
        raise Stop(Verdict("correct", "baseline_failed", reason)) from None
