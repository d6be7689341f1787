"""Runs jobs on this machine: one process a candidate, with the next one warm."""

import atexit
import subprocess
import threading

from .. import gpu
from ..build import cell as cell_build
from ..build import process
from ..build.device import Image
from ..build.diagnostics import BuildError
from ..build.toolchain import ToolchainError
from ..records import Record, Verdict
from . import verdicts
from .processes import Parent, Worker
from .protocol import Assignment, Job, Setup, Stage
from .transcript import Progress, Transcript

_TICK_S = 0.1

# Long enough for the driver to stop a kernel that never ends.
_KILL_WAIT_S = 5.0


class Runner:
    def __init__(self) -> None:
        self._parent: Parent | None = None
        self._spare: Worker | None = None
        self._one_at_a_time = threading.RLock()

    def warm(self, setup: Setup) -> None:
        """Have a spare prepare this setup, unless one is doing so. Returns at once."""
        with self._one_at_a_time:
            if self._parent and not self._parent.is_alive:
                self.close()
            if self._spare and (self._spare.setup != setup or self._spare.has_left()):
                self._spare.kill()
                self._spare = None
            self._parent = self._parent or Parent()
            self._spare = self._spare or Worker(self._parent, setup)

    def run(self, job: Job, progress: Progress = lambda stage: None, heard: list[object] | None = None) -> Record:
        """`heard` is given all that the worker sends, with what a record has no place for."""
        with self._one_at_a_time:
            setup = Setup.here(job.problem, job.baseline == "compile", job.emulate, job.strided)
            transcript = Transcript(job, progress, heard)
            transcript.hear(None)
            if job.problem:
                self.warm(setup)  # it prepares while nvcc runs
            arch = job.arch or gpu.arch()
            try:
                image = cell_build.build(job.candidate, arch)
            except BuildError as error:
                return transcript.record(error.verdict)
            except ToolchainError as error:
                return transcript.record(verdicts.no_compiler(error))
            except subprocess.TimeoutExpired:
                return transcript.record(verdicts.timed_out("build", process.LIMIT_S))
            transcript.hear(image.build if image else None)
            if verdict := _without_running(job, image):
                return transcript.record(verdict)
            return self._dispatch(Assignment(job, arch, image), setup, transcript)

    def close(self) -> None:
        """End every process. The next job starts new ones."""
        with self._one_at_a_time:
            if self._spare:
                self._spare.kill()
            if self._parent:
                self._parent.close()
            self._parent = self._spare = None

    def _take_spare(self, setup: Setup) -> Worker:
        self.warm(setup)
        worker, self._spare = self._spare, None
        assert worker
        return worker

    def _dispatch(self, assignment: Assignment, setup: Setup, transcript: Transcript) -> Record:
        for attempts_left in (1, 0):
            worker, verdict = self._take_spare(setup), None
            try:
                transcript.hear(Stage("start"))
                worker.send(assignment)
                verdict = _follow(worker, transcript, assignment.job.timeout_s)
                output = worker.output()
            finally:
                is_running = transcript.stage != "start" and (verdict is None or verdict.name == "timeout")
                worker.kill(_KILL_WAIT_S if is_running else 0)
                if worker.has_ended and worker.status is None:  # a dying parent may still look alive
                    self.close()
                if setup.problem:
                    self.warm(setup)
            is_blameless = worker.status is None or transcript.stage in ("start", "prepare", "wait")
            if verdict or not (attempts_left and is_blameless):
                break
        return transcript.record(verdict or self._post_mortem(worker, transcript, output), output)

    def _post_mortem(self, worker: Worker, transcript: Transcript, output: str) -> Verdict:
        if worker.status is not None:
            return verdicts.died(transcript.stage, worker.status, output)
        said = worker.parent.last_words() if transcript.stage == "start" else ""
        return Verdict(
            "untested",
            "no_worker",
            f"The worker's parent process ended. Run `workbench doctor`. {said}".strip(),
        )


def _without_running(job: Job, image: Image | None) -> Verdict | None:
    if image is None:
        return None
    if job.problem is None:
        return verdicts.BUILT
    return None if job.candidate.python.strip() else verdicts.NO_FORWARD


def _follow(worker: Worker, transcript: Transcript, timeout_s: float) -> Verdict | None:
    """None if the worker ends without a verdict."""
    while not worker.has_ended:
        message = worker.receive(_TICK_S)
        if isinstance(message, Verdict):
            return message
        transcript.hear(message)
        limit_s = timeout_s if transcript.stage in ("load", "check", "time") else process.LIMIT_S
        if transcript.stage != "wait" and transcript.stage_s > limit_s:
            return verdicts.timed_out(transcript.stage, limit_s)
    return None


# One for the whole notebook, so that it has one parent and one spare however many studies it opens.
local = Runner()
atexit.register(local.close)
