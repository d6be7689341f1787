"""All that can be done before the candidate is known. A spare does it while the user types."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import psutil
import torch

from .. import sizes
from ..measure import correctness
from ..measure.reference import Reference
from ..measure.timing import Stopwatch
from ..measure.trials import PLANS, Trials
from ..records import Conditions, Stop, Verdict
from .link import Link
from .protocol import Setup

# A float64 reference on more than this takes a CPU minutes.
MAX_CPU_INPUT_BYTES = 256 << 20

# Later trials are made ahead only if each takes less than this share of the device's memory.
AHEAD_MEMORY_SHARE = 1 / 32


@dataclass(frozen=True)
class Bench:
    """`cell_model` is a Model of its own, to be a cell's `self`."""

    reference: Reference
    cell_model: Any
    trials: Trials
    baseline: Callable[..., Any]
    stopwatch: Stopwatch | None


def prepare(setup: Setup, link: Link) -> Bench:
    assert setup.problem
    link.enter("prepare")
    on_gpu = torch.cuda.is_available()
    device = torch.device("cuda", 0) if on_gpu else torch.device("cpu")
    reference = Reference(setup.problem, device)
    properties = torch.cuda.get_device_properties(device) if on_gpu else None
    used_sizes = sizes.resolve(setup.problem.source, reference.overrides)
    link.send(
        Conditions(properties.name if properties else "cpu", used_sizes, str(torch.__version__), torch.version.cuda)
    )
    if properties:
        link.use_gpu(str(properties.uuid))
    else:
        _refuse_if_large(reference)
    models = [reference.construct() for _ in range(3)]

    link.take_turn()
    model, oracle, cell_model = map(reference.place, models)
    trials = Trials(reference, model, oracle.double())
    memory_bytes = properties.total_memory if properties else psutil.virtual_memory().total
    if trials.own.size_bytes < AHEAD_MEMORY_SHARE * memory_bytes:
        trials.prepare_all()
    baseline = reference.licensed(torch.compile(model) if setup.compiled_baseline and on_gpu else model)
    prepared = Bench(reference, cell_model, trials, baseline, Stopwatch() if on_gpu else None)
    if on_gpu:
        _rehearse(prepared)
    link.end_turn()
    return prepared


def _refuse_if_large(reference: Reference) -> None:
    if (size_bytes := reference.input_bytes() or 0) > MAX_CPU_INPUT_BYTES:
        reason = (
            f"The inputs take {size_bytes >> 20:,} MiB; a CPU checks at most "
            f"{MAX_CPU_INPUT_BYTES >> 20} MiB. Pass smaller sizes=, or declare {sizes.SMALL} in the problem."
        )
        raise Stop(Verdict("untested", "too_large", reason))


def _rehearse(bench: Bench) -> None:
    """CUDA loads each kernel at its first use, and the baseline may compile. Both are paid for now."""
    reference, own = bench.reference, bench.trials.own
    with reference.flags.applied():
        correctness.attempt(bench.baseline, PLANS[0], own, reference.problem.precision, reference.device)
    if torch.cuda.memory_reserved() > 4 * AHEAD_MEMORY_SHARE * torch.cuda.mem_get_info()[1]:
        torch.cuda.empty_cache()
    torch.cuda.synchronize()
