"""Times a candidate and its baseline alternately, from a cold L2, with the GPU never waiting for the host."""

import math
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch

from ..records import Timing
from . import ratio
from .flags import Flags

# L2 does not evict in strict order, so one pass of its own size leaves some lines behind.
FLUSH_L2_MULTIPLE = 4

WARM_UP_S = 0.01
BATCH_S = 0.015  # of samples queued between two looks at the interval

# Sampling stops at the first of: a tight interval, the budget, or, for slow kernels, the limit.
TIGHT_WIDTH, TIGHT_PAIRS = 0.007, 12
BUDGET_S, BUDGET_PAIRS = 0.1, 8
LIMIT_S, LIMIT_PAIRS = 2.0, 3

# The host's own work around a call: switching flags, the flush's launch and two events.
_OVERHEAD_US = 80.0
_MAX_DELAY_US = 20_000.0

Events = tuple[torch.cuda.Event, torch.cuda.Event]


@dataclass
class Subject:
    call: Callable[[], Any]
    flags: Flags
    host_us: list[float] = field(default_factory=list)


class Stopwatch:
    def __init__(self) -> None:
        l2_bytes = torch.cuda.get_device_properties(torch.cuda.current_device()).L2_cache_size
        self._junk = torch.empty(FLUSH_L2_MULTIPLE * l2_bytes // 4, dtype=torch.int32, device="cuda")
        cycles = 1_000_000
        self._flush_us = min(_elapsed_us(_bracket(self._junk.zero_)) for _ in range(3))
        self._cycles_per_us = cycles / min(_elapsed_us(_bracket(lambda: torch.cuda._sleep(cycles))) for _ in range(2))
        ratio.speedup([1.0], [1.0])  # NumPy imports part of itself at first use

    def compare(self, candidate: Subject, baseline: Subject, baseline_name: str) -> Timing:
        pair_s = self._warm_up(candidate, baseline)
        batch = 2 * math.ceil(min(BATCH_S / pair_s, 64) / 2) if pair_s < BUDGET_S else 1
        samples_us: list[float] = []
        reference_us: list[float] = []
        started = time.perf_counter()
        while True:
            queued = [self._queue_pair(candidate, baseline, len(samples_us) + i) for i in range(batch)]
            samples_us += [_elapsed_us(events) for events, _ in queued]
            reference_us += [_elapsed_us(events) for _, events in queued]
            speedup, (low, high) = ratio.speedup(samples_us, reference_us)
            pairs, elapsed_s = len(samples_us), time.perf_counter() - started
            if (
                (pairs >= TIGHT_PAIRS and high - low <= TIGHT_WIDTH * speedup)
                or (pairs >= BUDGET_PAIRS and elapsed_s > BUDGET_S)
                or (pairs >= LIMIT_PAIRS and elapsed_s > LIMIT_S)
            ):
                break
        return Timing(
            baseline=baseline_name,
            time_us=statistics.median(samples_us),
            reference_us=statistics.median(reference_us),
            speedup=speedup,
            speedup_interval=(low, high),
            launch_us=statistics.median(candidate.host_us),
            samples_us=tuple(samples_us),
            reference_samples_us=tuple(reference_us),
        )

    def _warm_up(self, candidate: Subject, baseline: Subject) -> float:
        """Returns how long a pair takes."""
        started, pairs_s = time.perf_counter(), [math.inf]
        while (now := time.perf_counter()) - started < (WARM_UP_S if len(pairs_s) > 2 else BUDGET_S):
            self._queue_pair(candidate, baseline, 0)
            torch.cuda.synchronize()
            pairs_s.append(time.perf_counter() - now)
        return min(pairs_s)

    def _queue_pair(self, candidate: Subject, baseline: Subject, number: int) -> tuple[Events, Events]:
        """They take turns to go first, so that neither always inherits the other's heat."""
        if number % 2:
            second = self._queue(baseline)
            return self._queue(candidate), second
        return self._queue(candidate), self._queue(baseline)

    def _queue(self, subject: Subject) -> Events:
        # The first event must not fire before the host has queued the whole call, or the time would be the
        # host's. Where the flush is too short to hide that, the GPU spins for the rest.
        recent_us = statistics.median(subject.host_us[-5:] or [0.0])
        delay_us = min(1.5 * recent_us + _OVERHEAD_US - self._flush_us, _MAX_DELAY_US)
        subject.flags.apply()
        if delay_us > 0:
            torch.cuda._sleep(int(delay_us * self._cycles_per_us))
        self._junk.zero_()
        return _bracket(subject.call, subject.host_us)


def _bracket(call: Callable[[], Any], host_us: list[float] | None = None) -> Events:
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    stream = torch.cuda.current_stream()
    start.record(stream)
    before = time.perf_counter()
    call()
    after = time.perf_counter()
    end.record(stream)
    if host_us is not None:
        host_us.append((after - before) * 1e6)
    return start, end


def _elapsed_us(events: Events) -> float:
    start, end = events
    end.synchronize()
    return round(float(start.elapsed_time(end)) * 1e3, 3)
