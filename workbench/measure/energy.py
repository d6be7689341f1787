"""Measures the energy of one call with NVML's energy counter.

The counter moves in ticks, about 100 ms apart on an H200, so reading it around a few calls gives mostly error. The GPU
is kept busy instead, and both the energy and the calls are counted from one tick's edge to another's. On some GPUs
the counter is wrong, so it is compared with NVML's power readings.
"""

import collections
import math
import statistics
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy
import pynvml
import torch

from ..data.evidence import Energy
from ..data.jobs import ENERGY_ROUNDS
from ..data.records import Stop, Verdict
from . import graph_replay, interference, spill
from .threads import Observer

# The first ticks hold energy from before the work began.
SKIPPED_TICKS = 2
LEAST_TICKS = 4
IDLE_S = 0.8

# A counter that has not moved in this long never will.
_SILENCE_S = 5.0

# NVML fails now and then when it is asked quickly, even with "not supported". The first reading is tried this often.
_TRIES, _RETRY_S = 5, 0.05

# A power reading is the mean of the last second, and comes a little late. After this long it covers only our work.
SETTLED_S = 1.2

# A chip leaks more as it warms, which no one measurement can see. The interval allows this share for that.
DRIFT = 0.01

# A GPU that has just reached its power limit is still finding its clock, which widens the interval. If the interval is
# wider than this, either way, the measurement counts as a warm-up and is taken again.
STEADY_MARGIN = 0.025

# Two sound sensors agree to a few percent, and a faulty counter has been seen 43% low.
MOST_DISAGREEMENT = 0.25

# Calls are queued in batches of about this long, a few ahead, so that the GPU never runs dry.
_BATCH_S, _BATCHES_AHEAD = 0.004, 3

# If a batch holds more calls than this, they are too short for Python to keep the GPU busy. Without a CUDA graph, the
# energy would then be mostly that of waiting.
_MOST_PLAIN_CALLS = 8


@dataclass(frozen=True)
class Edge:
    """A moment at which the counter moved, which lies within `doubt_s` of `at_s`.

    `reading_w` is NVML's own figure for the power, once that has settled.
    """

    at_s: float
    doubt_s: float
    total_mj: int
    reading_w: float | None


class Meter:
    """Notes each moment at which the counter moves. It reads from a thread, since one reading takes milliseconds."""

    def __init__(self) -> None:
        self._gpu, self._is_done, self._edges = interference.handle(), threading.Event(), list[Edge]()
        self._last_mj = self._first_reading_mj()
        self._thread, self._started = Observer(target=self._watch, daemon=True), time.perf_counter()

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._is_done.set()
        self._thread.join()

    @property
    def edges(self) -> list[Edge]:
        return self._edges[SKIPPED_TICKS:]

    @property
    def has_settled(self) -> bool:
        """Whether the latest tick came late enough to have a power reading that covers only this measurement."""
        return bool(self._edges) and self._edges[-1].at_s >= self._started + SETTLED_S

    def has_enough(self, budget_s: float) -> bool:
        """Return whether the next tick would fall outside the budget, going by the ticks seen so far."""
        edges, now = self.edges, time.perf_counter()
        if now - (self._edges[-1].at_s if self._edges else self._started) > _SILENCE_S:
            raise _unreliable("The GPU's energy counter stopped answering.") if self._edges else _no_counter()
        if len(edges) <= LEAST_TICKS:
            return False
        period_s = (edges[-1].at_s - edges[0].at_s) / (len(edges) - 1)
        return edges[-1].at_s + 1.2 * period_s > self._started + budget_s

    def _first_reading_mj(self) -> int:
        for _ in range(_TRIES if self._gpu else 0):
            if (total_mj := self._read(pynvml.nvmlDeviceGetTotalEnergyConsumption)) is not None:
                return total_mj
            time.sleep(_RETRY_S)
        raise _no_counter()

    def _read(self, query: Callable[[object], int]) -> int | None:
        try:
            return query(self._gpu)
        except pynvml.NVMLError:
            return None

    def _watch(self) -> None:
        earliest = time.perf_counter()
        while not self._is_done.wait(0.001):
            asked = time.perf_counter()
            total_mj, now = self._read(pynvml.nvmlDeviceGetTotalEnergyConsumption), time.perf_counter()
            if total_mj is None or total_mj < self._last_mj:  # A reading that fails may also give zero.
                continue
            if total_mj > self._last_mj:
                at_s = (earliest + now) / 2
                reading_mw = self._read(pynvml.nvmlDeviceGetPowerUsage) if at_s >= self._started + SETTLED_S else None
                self._edges.append(Edge(at_s, now - at_s, total_mj, reading_mw / 1e3 if reading_mw else None))
            self._last_mj, earliest = total_mj, asked


def on_the_beat(seen: list[Edge]) -> list[Edge]:
    """Move each edge towards a steady beat, as far as its doubt allows. Drop those that could be either of two ticks.

    The counter ticks steadily, but a reading takes 3 to 30 ms, so each tick is seen with an error of its own, and some
    are missed. The beat is fitted mostly to the edges that were seen sharply.
    """
    period_s = numpy.median(numpy.diff([edge.at_s for edge in seen]))
    if len(edges := [edge for edge in seen if edge.doubt_s < period_s / 4]) <= LEAST_TICKS:
        return seen
    seen_s = numpy.array([edge.at_s for edge in edges])
    ticks = numpy.cumsum([0, *numpy.maximum(numpy.round(numpy.diff(seen_s) / period_s), 1)])
    steady_s = numpy.polyval(numpy.polyfit(ticks, seen_s, 1, w=[1 / edge.doubt_s for edge in edges]), ticks)
    return [
        replace(edge, at_s=min(max(float(at_s), edge.at_s - edge.doubt_s), edge.at_s + edge.doubt_s))
        for edge, at_s in zip(edges, steady_s, strict=True)
    ]


def idle_power_w() -> float:
    """Measure the idle power with the CUDA context open, as it is around any real call."""
    torch.cuda.synchronize()
    with Meter() as meter:
        while not meter.has_enough(IDLE_S):
            time.sleep(0.01)
    return _power_w(on_the_beat(meter.edges))


def measure(call: Callable[[], object], budget_s: float, idle_w: float, may_replay: bool) -> Energy:
    """Repeat `call` for `budget_s` seconds, and again if the power was unsteady.

    With `may_replay`, short calls are replayed as a CUDA graph.
    """
    batch = _batch_size(call)
    replayed = graph_replay.of(call, batch) if may_replay and batch > _MOST_PLAIN_CALLS else None
    for _ in range(ENERGY_ROUNDS):
        found = _round([replayed] if replayed else [call] * batch, batch, budget_s, idle_w)
        if found.interval_mj[1] <= found.energy_mj * (1 + STEADY_MARGIN):
            break
    return found


def _round(works: list[Callable[[], object]], batch: int, budget_s: float, idle_w: float) -> Energy:
    """Take one measurement. The `works` together make `batch` calls."""
    queued, moments, counts = collections.deque[torch.cuda.Event](), [time.perf_counter()], [0]

    def await_one() -> None:
        queued.popleft().synchronize()
        moments.append(time.perf_counter())
        counts.append(counts[-1] + batch)

    with Meter() as meter:
        while not (meter.has_enough(budget_s) and meter.has_settled and len(counts) > 1):
            for work in works:
                work()
            queued.append(torch.cuda.current_stream().record_event())
            while queued and (len(queued) > _BATCHES_AHEAD or queued[0].query()):
                await_one()
        edges = meter.edges
        while queued:
            await_one()
    edges = on_the_beat(edges)
    torch.cuda.synchronize()
    spill.refuse()
    done = numpy.interp([edge.at_s for edge in edges], moments, counts)
    calls, measured_s = float(done[-1] - done[0]), edges[-1].at_s - edges[0].at_s
    energy_mj = (edges[-1].total_mj - edges[0].total_mj) / calls
    # A tick's energy follows its calls, since both fall with the clock. What is left is the scatter.
    left_mj = numpy.diff([edge.total_mj for edge in edges]) - energy_mj * numpy.diff(done)
    scatter = _student(len(left_mj)) * float(left_mj.std(ddof=1)) * math.sqrt(len(left_mj)) / (energy_mj * calls)
    margin = math.hypot(scatter, DRIFT)
    _cross_check(edges, margin)
    interval_mj = energy_mj * (1 - margin), energy_mj * (1 + margin)
    return Energy(energy_mj, interval_mj, _power_w(edges), idle_w, 1e6 * measured_s / calls, measured_s)


def _cross_check(edges: list[Edge], margin: float) -> None:
    """Refuse a counter whose whole interval lies far from every power reading. A GPU with no such readings passes."""
    power_w, readings_w = _power_w(edges), [edge.reading_w for edge in edges if edge.reading_w]
    if readings_w and (
        power_w * (1 + margin) < min(readings_w) * (1 - MOST_DISAGREEMENT)
        or power_w * (1 - margin) > max(readings_w) * (1 + MOST_DISAGREEMENT)
    ):
        raise _unreliable(
            f"The GPU's energy counter gives {power_w:.0f} W, but its power readings give "
            f"{statistics.median(readings_w):.0f} W, so one of them is wrong."
        )


def _batch_size(call: Callable[[], object]) -> int:
    def once_s() -> float:
        started = time.perf_counter()
        call()
        torch.cuda.synchronize()
        return time.perf_counter() - started

    return math.ceil(_BATCH_S / min(once_s() for _ in range(3)))  # the first call loads its kernels


def _power_w(edges: list[Edge]) -> float:
    return (edges[-1].total_mj - edges[0].total_mj) / (edges[-1].at_s - edges[0].at_s) / 1e3


def _student(count: int) -> float:
    """Return the 97.5% point of Student's t, which is good to about 1% from four samples up."""
    return 1.96 + 2.4 / (count - 2)


def _unreliable(finding: str) -> Stop:
    advice = "Measure again with more `seconds`, and with no other program polling NVML, as nvidia-smi does."
    return Stop(Verdict("untested", "unreliable_energy", f"{finding} {advice}"))


def _no_counter() -> Stop:
    reason = "This GPU gives no energy counter. NVML has one from Volta on, but not for a MIG slice or in some VMs."
    return Stop(Verdict("untested", "no_energy_counter", reason))
