"""Where jobs run: on this machine, or on a cluster. The job and its worker are the same in both."""

import abc
import contextvars
import itertools
import os
import sys
import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent import futures
from typing import Any, TypeVar

from . import gpu
from .build import process
from .records import Record, Verdict
from .worker.protocol import Job, Setup
from .worker.transcript import Progress, Transcript

Key = TypeVar("Key")
Result = TypeVar("Result")

_TICK_S = 0.25
_MOST_IN_FLIGHT = 512

_NOT_LINUX = Verdict(
    "untested", "no_compiler", "Kernels need Linux, or WSL2. A study can use a cluster: set WORKBENCH_CLUSTER."
)


class Site(abc.ABC):
    @abc.abstractmethod
    def gpus(self) -> Sequence[gpu.Gpu]:
        """Empty where kernels are emulated."""

    def first_gpu(self, emulate: bool) -> gpu.Gpu | None:
        """The one that a study's runs are held to be from. None if they are emulated, by choice or for want of one."""
        return None if emulate else next(iter(self.gpus()), None)

    @abc.abstractmethod
    def run(self, job: Job, progress: Progress = lambda _: None, heard: list[object] | None = None) -> Record:
        """For someone who is waiting. `heard` is given all that the worker sends."""

    def call(self, function: Callable[..., Result], *arguments: Any, built: Sequence[Record] = ()) -> Result:
        """One of this package's functions, beside the GPU, the tools and the machine code of `built`."""
        return function(*arguments)

    @abc.abstractmethod
    def warm(self, job: Job) -> None:
        """Told that a job like this one may follow."""

    def preferring(self, devices: Callable[[], Sequence[str]]) -> "Site":
        """Narrowed to the first of these kinds of GPU that it has."""
        return self

    def run_all(
        self, jobs: Iterable[tuple[Key, Job]], keep: Callable[[Key, Record], None], tick: Callable[[], None]
    ) -> None:
        """Jobs are drawn only as there is room for them. `keep` and `tick` are called on this thread."""
        stopping, waiting, flying = threading.Event(), iter(jobs), dict[futures.Future[Record], Key]()

        def pulse(*_: object) -> None:
            if stopping.is_set():
                raise futures.CancelledError

        def attend(job: Job) -> Record:
            process.pulse.set(pulse)
            return self._run_among_others(job, pulse)

        with futures.ThreadPoolExecutor(_MOST_IN_FLIGHT) as threads:
            try:
                while True:
                    for key, job in itertools.islice(waiting, max(self._width() - len(flying), 0)):
                        flying[threads.submit(contextvars.copy_context().run, attend, job)] = key
                    tick()
                    if not flying:
                        return
                    for finished in futures.wait(flying, _TICK_S, futures.FIRST_COMPLETED).done:
                        keep(flying.pop(finished), finished.result())
            finally:
                stopping.set()

    @abc.abstractmethod
    def _width(self) -> int:
        """How many jobs keep it busy."""

    @abc.abstractmethod
    def _run_among_others(self, job: Job, pulse: Callable[..., None]) -> Record: ...


class _Linux(Site):
    def gpus(self) -> Sequence[gpu.Gpu]:
        return gpu.visible()

    def run(self, job: Job, progress: Progress = lambda _: None, heard: list[object] | None = None) -> Record:
        from .worker.runner import local

        return local.run(job, Setup.of(job), progress, heard)

    def warm(self, job: Job) -> None:
        from .build.split import ahead
        from .worker.runner import local

        local.warm(Setup.of(job))
        if "IPython" in sys.modules:
            ahead.start(with_emulator=job.emulate or not gpu.find())

    def _width(self) -> int:
        from .worker import pool

        return pool.width()

    def _run_among_others(self, job: Job, pulse: Callable[..., None]) -> Record:
        from .worker import pool
        from .worker.runner import local

        local.dismiss()
        return pool.run(job, pulse)


class _Elsewhere(Site):
    """A Mac or Windows, which can read stored studies."""

    def gpus(self) -> Sequence[gpu.Gpu]:
        return ()

    def run(self, job: Job, progress: Progress = lambda _: None, heard: list[object] | None = None) -> Record:
        return Transcript(job, progress).record(_NOT_LINUX)

    def warm(self, job: Job) -> None:
        """Nothing runs here."""

    def _width(self) -> int:
        return 1

    def _run_among_others(self, job: Job, pulse: Callable[..., None]) -> Record:
        return self.run(job)


HERE: Site = _Linux() if sys.platform == "linux" else _Elsewhere()


def of(cluster: Any) -> Site:
    """`cluster` is a Dask client or a scheduler's address. By default it is WORKBENCH_CLUSTER, if that is set."""
    if isinstance(cluster, Site):
        return cluster
    if not (cluster := cluster or os.environ.get("WORKBENCH_CLUSTER")):
        return HERE
    from .cluster import needing_dask

    with needing_dask():
        from .cluster.site import Cluster

    return Cluster.of(cluster)
