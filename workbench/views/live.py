"""Shows progress under a cell, in the place where the card will stand."""

import collections
import sys
import threading
import time
from typing import Any, Self

from ..followups import sanitizer
from ..run import Run
from ..worker.protocol import Queued, StageName
from . import card

ACTIVITIES: dict[StageName, str] = {
    "start": "Starting the worker",
    "prepare": "Preparing the reference",
    "wait": "Waiting for another run to leave the GPU",
    "build": "Compiling",
    "headers": "Precompiling PyTorch's headers (done once)",
    "stock": "Compiling by PyTorch's own route (a minute or more)",
    "emulate": "Compiling for the emulator",
    "load": "Loading",
    "check": "Checking",
    "time": "Timing",
    "sanitize": "Running compute-sanitizer",
    "shapes": "Trying other shapes",
}

_SHORTEST_GAP_S = 0.1
_LOG_GAP_S = 10.0


def activity(stage: StageName | Queued) -> str:
    if not isinstance(stage, Queued):
        return ACTIVITIES[stage]
    return f"Number {stage.place} in the cluster's queue" if stage.place else "Waiting for a worker to join the cluster"


def status_line(text: str) -> None:
    """In a terminal, in the place of the last."""
    if sys.stderr.isatty():
        print(f"\r\x1b[K{text}", end="", file=sys.stderr, flush=True)


class LiveCard:
    """A progress callback. Outside Jupyter it shows only the finished card."""

    def __init__(self, name: str) -> None:
        self._name, self._started = name, time.perf_counter()
        self._shown, self._shown_at = ("", 0), -_SHORTEST_GAP_S
        self._display: Any = None
        self._shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None

    def __enter__(self) -> Self:
        return self

    def __call__(self, stage: StageName | Queued) -> None:
        if time.perf_counter() - self._started - self._shown_at >= _SHORTEST_GAP_S:
            self.report(activity(stage), 0.0)

    def report(self, activity: str, _share_done: float) -> None:
        elapsed_s = time.perf_counter() - self._started
        if hasattr(self._shell, "kernel") and (state := (activity, int(elapsed_s))) != self._shown:
            self._shown, self._shown_at = state, elapsed_s
            self._put({"text/html": card.progress(self._name, *state), "text/plain": f"{self._name}: {state[0]}"})

    def finish(self, run: Run) -> None:
        """After a fault, the card gets memcheck's lines when they come. The cell does not wait for them."""
        if sanitizer.is_due(run._record):
            self._put(_bundle(run, ACTIVITIES["sanitize"]))
            threading.Thread(target=_follow_fault, args=(run, self._display), daemon=True).start()
        else:
            self._put(_bundle(run))
        self._display = None

    def __exit__(self, *_: object) -> None:
        if self._display:
            self._put({"text/html": "", "text/plain": ""})

    def _put(self, bundle: dict[str, str]) -> None:
        from IPython.display import display

        if self._display:
            self._display.update(bundle, raw=True)
        else:
            self._display = display(bundle, raw=True, display_id=True)


class Tally:
    """A batch's progress: in a notebook a card, in a terminal one line, and in a log a line now and then."""

    def __init__(self, total: int) -> None:
        self._total, self._verdicts = total, collections.Counter[str]()
        self._card, self._logged = LiveCard("Batch"), time.perf_counter()

    def __enter__(self) -> Self:
        return self

    def count(self, verdict: str) -> None:
        self._verdicts[verdict] += 1

    def show(self) -> None:
        done, counts = self._verdicts.total(), (f"{n:,} {verdict}" for verdict, n in self._verdicts.most_common())
        text = f"{done:,} of {self._total:,} done{': ' * bool(done)}{', '.join(counts)}"
        if hasattr(self._card._shell, "kernel"):
            self._card.report(text, done / self._total)
        elif sys.stderr.isatty():
            status_line(text)
        elif time.perf_counter() - self._logged > _LOG_GAP_S or done == self._total:
            self._logged = time.perf_counter()
            print(text, file=sys.stderr, flush=True)

    def __exit__(self, *_: object) -> None:
        self._card.__exit__()
        status_line("")


def _bundle(run: Run, awaited: str = "") -> dict[str, str]:
    return {"text/html": card.html(run, awaited), "text/plain": card.text(run)}


def _follow_fault(run: Run, display: Any) -> None:
    try:
        run._follow_fault(lambda _: None)
    finally:
        display.update(_bundle(run), raw=True)
