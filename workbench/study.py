"""`Study`: one problem, and every version that was tried on it."""

import contextlib
import copy
import os
import sys
import warnings
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from . import sites
from .analysis import speedup, superseded
from .analysis.history import History
from .analysis.series import known_dtypes
from .data import cases as case_lists
from .data.candidate import checked_name
from .data.evidence import Evidence
from .data.jobs import DEFAULT_TIMEOUT_S, ENERGY_S, REFERENCE, Job, Progress, checked_timeout
from .data.problem import Problem
from .instruments import energy_meter, prober, profiler, resizing, torch_compile, tuning
from .instruments.testbed import Instrument, Testbed
from .run import Run
from .source import constants, files, problem_files, submission
from .store.disk import TENSORS, default_results
from .tools import Tools
from .views.card import describe_all
from .views.live import LiveCard

if TYPE_CHECKING:
    import pandas

    from .dashboard import Dashboard
    from .views.figures.paper import Figure
    from .views.summaries import Explanation, Measured, Sweep, Tuning


# This maps each problem's name to its newest study, in the order of opening. The magics read it.
opened: dict[str, "Study"] = {}


class Study:
    """A study is one PyTorch problem, at one size or several, with every kernel version that you have tried on it.

    Add a version with `study.run()` or a %%cuda cell. The study checks it against the problem's reference, times it and
    stores the run on disk, so opening the same study later brings its versions back. `study["name"]` returns a
    version's newest run, `study["name", 2]` its second revision, and `for run in study` visits the newest of each.

    Args:
        problem: The PyTorch code that versions must match, which is called the reference. Pass a function or a module
            together with `inputs`, or the name of a bundled problem or a %%problem cell, or the path of a problem's
            file or of a GPU MODE task, or the text of a problem's file.
        sizes: New values for the problem's sizes, such as `{"rows": 1024}`. The sizes are the parameters of `inputs`,
            or the top-level assignments of a problem's file.
        dtype: "fp32", "fp16" or "bf16" converts the floating-point weights and inputs. Without it, tensors keep the
            problem's own dtypes, except that float64 becomes fp32 for a file's `Model`. "own" prevents even that.
        precision: Accept the rounding error of a looser class than the dtype's: "tf32", "fp16" or "bf16".
        baseline: What versions are timed against: "eager" PyTorch, "compile" for torch.compile, or a version's name.
        results: The folder that stores runs, in a subfolder for each problem. The default is `./results`.
        cluster: A Dask client or a scheduler's address, to run the versions there. The default is the environment
            variable WORKBENCH_CLUSTER, or else this machine.
        emulate: Run kernels on the CPU emulator even if there is a GPU.
        keep: The names of inputs that the check's trials may draw again, but must not alter.
        backward: Judge and time the gradients too. A version supplies them through a `torch.autograd.Function`.
        cases: A list of sizes, such as `[{"rows": 1}, {"rows": 8192}]`, in place of the problem's CASES. A version is
            correct only if it passes at every case. A case that holds `"timed": False` is only checked.
        inputs: The arguments with which to call a function or a module, or a function that returns them. That
            function's parameters are the problem's sizes. To pass arguments by keyword, put them in a dict.
        compare: A function of `(output, expected, inputs)` that judges answers in place of the check's own rule. It
            refuses an answer by raising AssertionError or returning False.
    """

    def __init__(
        self,
        problem: files.Source | Callable[..., Any],
        sizes: Mapping[str, Any] | None = None,
        dtype: object = None,
        precision: str | None = None,
        baseline: str | None = "eager",
        results: str | os.PathLike[str] | None = None,
        cluster: Any = None,
        *,
        emulate: bool = False,
        keep: Sequence[str] = (),
        backward: bool = False,
        cases: Sequence[Mapping[str, Any]] | None = None,
        inputs: object = None,
        compare: Callable[..., Any] | None = None,
    ) -> None:
        folder = Path(results) if results else default_results()
        loaded = problem_files.load(
            problem,
            sizes,
            dtype,
            precision,
            keep,
            backward,
            inputs=inputs,
            compare=compare,
            cases=cases,
            tensors=folder / TENSORS,
        )
        history = History.of(loaded, folder)
        self._testbed = Testbed(history, sites.of(cluster), emulate, getattr(problem, "__self__", problem))
        self._watchers: weakref.WeakSet[Dashboard] = weakref.WeakSet()
        self.baseline: str = "eager" if baseline is None else checked_name(baseline)
        opened.pop(self.name, None)
        opened[self.name] = self
        if _in_notebook():
            self._testbed.warm(Job(self._problem, REFERENCE, self.baseline, emulate=emulate))
            if not history.records() and (earlier := history.on_earlier()):
                print(earlier)

    @property
    def name(self) -> str:
        """The problem's name."""
        return self._problem.name

    @property
    def sizes(self) -> dict[str, Any]:
        """The problem's sizes by name, after any `sizes=`. With cases, they are those of the largest timed case."""
        return dict(self._problem.sizes)

    def run(
        self,
        source: files.Source | Callable[..., Any],
        name: str | None = None,
        timeout: float = DEFAULT_TIMEOUT_S,
        stock: bool = False,
        emulate: bool = False,
        *,
        include: submission.Folders = (),
    ) -> Run:
        """Build, check and time a version, store the result, and return it as a `Run`.

        A bad kernel does not raise an exception. The run's `verdict` and `reason` say what went wrong.

        Args:
            source: A function, or the path or the text of a module that defines `ModelNew`, of a CUDA file, or of a
                %%cuda cell.
            name: The version's name. By default it comes from the source, or else is v1, v2 and so on. Using a name
                again adds a revision of that version.
            timeout: The seconds allowed for each of loading, one trial and timing. Builds do not count.
            stock: Build extensions with PyTorch's own `load_inline`, which is slower.
            emulate: Run this version on the CPU emulator even if there is a GPU.
            include: Folders that hold a CUDA source's headers, besides its own.
        """
        given = submission.read(source, name, "" if name else self._history.unused_name(), stock, include)
        with superseded.attempt(self.name, given.candidate.name), LiveCard(given.candidate.name) as card:
            run = self._judge(given, timeout, card, emulate)
            run._follow_up(card)
            return run

    def tools(self, timeout: float = DEFAULT_TIMEOUT_S) -> Tools:
        """Return tools that an LLM agent can call. Each call that passes code adds a version to this study.

        Args:
            timeout: The seconds allowed for each of loading, one trial and timing. Builds do not count.
        """
        self._testbed.refuse_if_recording()
        return Tools(self._testbed, self._judge, checked_timeout(timeout))

    def import_transcript(
        self, path: str | os.PathLike[str], name: str | None = None, timeout: float = DEFAULT_TIMEOUT_S
    ) -> list[Run]:
        """Judge each kernel in an agent's log, in order, and return the runs.

        Args:
            path: The log file.
            name: The versions are named NAME-1, NAME-2 and so on. The default is the file's name.
            timeout: The seconds allowed for each of loading, one trial and timing. Builds do not count.
        """
        runs = []
        for given in submission.of_log(Path(path).expanduser(), name):
            with LiveCard(given.candidate.name) as card:
                runs.append(self._judge(given, timeout, card))
                runs[-1]._follow_up(card)
        return runs

    def table(self, revisions: bool = False, cases: bool = False) -> "pandas.DataFrame":
        """Return a DataFrame with one row for the newest revision of each version on each device.

        Args:
            revisions: Give every revision a row, not only the newest.
            cases: Give each case of a run its own row, with that case's verdict and times.
        """
        from .views.table import table

        return table(self._history.results() if revisions else self._history.newest(), cases)

    def profile(self, *names: str, again: bool = False) -> "Measured":
        """Collect Nsight Compute's counters for the reference and each correct version that has none yet.

        This needs a GPU. The result has a `table()` of the counters, and `notes` on what could not be measured. If
        Nsight Compute is missing, or has no permission to read the counters, this calls `probe()` instead.

        Args:
            *names: The versions to profile. The default is every correct version.
            again: Also profile those that have counters already.
        """
        from .views import summaries

        notes = self._measure(profiler.INSTRUMENT, names, again)
        return summaries.of_profiles(self._history.series().detailed, notes)

    def probe(self, *names: str, again: bool = False) -> "Measured":
        """Find what the warps of each correct version wait for, by putting clock reads into its kernels.

        This needs a GPU, but neither Nsight Compute nor the permission to read hardware counters. The result has a
        `table()` with a row for each kernel.

        Args:
            *names: The versions to probe. The default is every correct version.
            again: Also probe those that have been probed already.
        """
        from .views import summaries

        notes = self._measure(prober.INSTRUMENT, names, again)
        return summaries.of_probes(self._history.series().detailed, notes)

    def measure_energy(self, *names: str, again: bool = False, seconds: float = ENERGY_S) -> "Measured":
        """Measure the energy per call of the reference and each correct version that has none yet.

        This needs a GPU. The result has a `table()` of the energies, and `notes` on what could not be measured.

        Args:
            *names: The versions to measure. The default is every correct version.
            again: Also measure those that have an energy already.
            seconds: How long each version is called in a loop, at most 60. An unsteady measurement is repeated.
        """
        from .views import summaries

        notes = self._measure(energy_meter.instrument(seconds), names, again)
        return summaries.of_energies(self._history.series().detailed, notes)

    def tune(self, name: str, /, **defines: Any) -> "Tuning":
        """Check and time a version with every combination of values for some of its constants.

        The fastest variant that is correct at every case is stored as the version NAME-tuned. Without a GPU, the
        variants are only checked, and none is stored. The result has `best`, `winners`, `table()` and `figure()`.

        Args:
            name: The version to tune.
            **defines: A list of values for each `#define`, `constexpr`, template parameter or Python constant, as in
                `BLOCK=[128, 256]`; 256 combinations at most.
        """
        from .views.summaries import Tuning

        job = self._testbed.job(self[name].record)
        with LiveCard(name) as card:
            variants = tuning.tune(job, tuning.combinations(defines), self._testbed.site, card.report)
            # The winner is timed again, because the minimum of many noisy times is biased low.
            winner = tuning.fastest(job, variants, self._history.only)
            best = self._judge(winner, job.timeout_s, card) if winner else None
            if best:
                best._follow_up(card)
        return Tuning(self._history.series(), name, variants, best, list(constants.repeated(job.candidate, defines)))

    def sweep(self, *names: str, **sizes: Any) -> "Sweep":
        """Run versions at every combination of some sizes, and return a result with a `table()` and a `figure()`.

        The runs at each size are stored as a separate study of the same problem. Without a GPU, the sizes that you do
        not sweep are the problem's small ones, and the table's `checked_at` gives them.

        Args:
            *names: The versions to run. The default is every correct version.
            **sizes: A list of values for each size, as in `rows=[1024, 4096]`; 256 combinations at most.
        """
        from .views.summaries import Sweep

        latest = {result.name: result for result in self._history.results()}.values()
        runs = [self._history.named(name) for name in names] or [run for run in latest if run.verdict == "correct"]
        if not runs:
            raise ValueError("There is no correct version to sweep yet. Run one, or name one.")
        baseline = "compile" if self.baseline == "compile" else "eager"
        with LiveCard(self.name) as card:
            results = resizing.sweep(self._testbed, runs, tuning.combinations(sizes), baseline, card.report)
        return Sweep(self._history.series(), results)

    def roofline(self, version: str | None = None, *, versions: Sequence[str] | None = None) -> "Figure":
        """Return a roofline figure, which plots each version under the GPU's memory and arithmetic ceilings.

        Args:
            version: A version to highlight.
            versions: Draw only these versions, and PyTorch.
        """
        return self._figure("roofline", version, versions)

    def speedups(self, *, versions: Sequence[str] | None = None) -> "Figure":
        """Return a figure of each version's speed-up at each of the study's cases, and of their geometric mean.

        Args:
            versions: Draw only these versions.
        """
        return self._figure("speedups", None, versions)

    def limits(self, *, versions: Sequence[str] | None = None) -> "Figure":
        """Return a figure that shows the share of each hardware limit that each version reaches.

        The limits are DRAM, L2, shared memory, issue slots and each pipe.

        Args:
            versions: Draw only these versions, and PyTorch.
        """
        return self._figure("limits", None, versions)

    def stalls(
        self, version: str | None = None, shares: bool = False, *, versions: Sequence[str] | None = None
    ) -> "Figure":
        """Return a bar chart of each version's time, split by what its warps wait for.

        Call `profile()` or `probe()` first. Otherwise the chart shows only the wasted accesses that the emulator found.

        Args:
            version: Draw a bar for each kernel of this version, instead of a bar for each version.
            shares: Show percentages of the time, instead of microseconds.
            versions: Draw only these versions, and PyTorch.
        """
        return self._figure("stalls", version, versions, shares=shares, by_kernel=version is not None)

    def warps(self, version: str | None = None, kernel: str | None = None) -> "Figure":
        """Return a timeline of one launch: its blocks on the multiprocessors, and what each warp of one block does.

        Call `probe()` first.

        Args:
            version: The version to draw. The default is the fastest that has been probed.
            kernel: The name of one of its kernels. The default is the longest.
        """
        return self._figure("warps", version, None, kernel=kernel)

    def energy(self, pareto: bool = False, *, versions: Sequence[str] | None = None) -> "Figure":
        """Return a bar chart of each version's energy per call, as `measure_energy()` found it.

        Args:
            pareto: Plot energy against time instead, with the Pareto front.
            versions: Draw only these versions, and PyTorch.
        """
        _refuse_list(pareto)
        return self._figure("pareto" if pareto else "energy", None, versions)

    def timeline(self, compile: bool = False, *, versions: Sequence[str] | None = None) -> "Figure":
        """Return a figure of each version's time, beside the reference's time and the hardware floor.

        Args:
            compile: First time the reference under torch.compile, if that has not been done, and show that too.
            versions: Draw only these versions, and PyTorch.
        """
        _refuse_list(compile)
        if compile and (series := self._history.series()).device and not series.compiled_us:
            for note in self._measure(torch_compile.INSTRUMENT):
                warnings.warn(note, stacklevel=2)
        return self._figure("timeline", None, versions)

    def explain(self, version: str, against: str = REFERENCE.name) -> "Explanation":
        """Say why one of two versions is faster, in a sentence and a small figure.

        The speed-up is split into three factors: instructions, cycles per instruction and warps in flight. They come
        from the counters of both versions, so call `profile()` first.

        Args:
            version: One version's name, or "PyTorch".
            against: The name of the version to compare it with. The default is PyTorch.
        """
        from .views.figures.choice import named
        from .views.summaries import Explanation

        series = self._history.series().detailed
        one, other = named(self._history, series, version), named(self._history, series, against)
        if not (found := speedup.of(series, one, other)):
            untimed = against if one.time_us else version
            if one.is_timed_otherwise or other.is_timed_otherwise:
                raise ValueError(f"{untimed} was timed in another way than the newest version. Run it again.")
            raise ValueError(f"{untimed} has no time to compare. Only correct versions are timed, and only on a GPU.")
        return Explanation(series, found)

    def dashboard(self) -> "Dashboard":
        """Return a widget that says which version is best, why, and what to try next, with every view of the study."""
        from .dashboard import Dashboard

        self._watchers.add(board := Dashboard(self._testbed))
        return board

    def report(self, path: str | os.PathLike[str]) -> Path:
        """Write a report of this study, and return its path.

        Args:
            path: A name that ends in .html gives one page that needs no network. One that ends in .csv gives the table.
        """
        from .views import reports

        return reports.write_studies({"": [self._history]}, Path(path))

    def case(self, **sizes: Any) -> "Study":
        """Return this study as seen at one of its cases. Its tables, figures, instruments and reports are that case's.

        A version is still run at every case, and is correct only if it passes at all of them.

        Args:
            **sizes: Enough sizes to tell the case from the others, as in `rows=37`.
        """
        return self._with(self._history.at(case_lists.chosen(self._problem, sizes)))

    def recorded(self) -> "Study":
        """Return a read-only study of the runs that were recorded on a GPU for this problem at these sizes."""
        if not self._history.recordings():
            raise ValueError(
                f"Nothing was recorded for {self.name} with these sizes and options. See results/recorded."
            )
        return self._with(History(self._problem, self._history.store, is_recording=True))

    def earlier(self, changes: int = 1) -> "Study":
        """Return the study as it was before its problem, or a file that the problem reads, was changed.

        Args:
            changes: Which earlier form of the problem to open. 1 is the most recently used, and 2 the one before it.
        """
        if not (histories := self._history.earlier()):
            raise ValueError(f"{self.name} has no runs at these sizes from before a change of the problem.")
        if changes not in range(1, len(histories) + 1):
            raise ValueError(
                f"changes must be from 1 to {len(histories)}, the number of earlier series, not {changes!r}."
            )
        return self._with(histories[changes - 1])

    def hide(self, name: str, hidden: bool = True) -> None:
        """Leave a version out of the table, the figures and reports. `study[name]` still returns it.

        Args:
            name: The version to hide. Running it again shows it again.
            hidden: Pass False to show the version again.
        """
        with self._changing() as history:
            history.label(name, Evidence(is_hidden=bool(hidden)))

    def rename(self, old: str, new: str) -> None:
        """Give all revisions of a version another name. Renaming it back undoes this.

        Args:
            old: The version's present name.
            new: A name that no other version has.
        """
        with self._changing() as history:
            history.rename(old, new)
        if self.baseline == old:
            self.baseline = new

    def __getitem__(self, key: str | tuple[str, int]) -> Run:
        name, revision = key if isinstance(key, tuple) else (key, None)
        return Run(self._history.named(name, revision), self._testbed)

    def __contains__(self, name: object) -> bool:
        return any(record.candidate.name == name for record in self._history.records())

    def __iter__(self) -> Iterator[Run]:
        return iter([Run(result, self._testbed) for result in self._history.newest()])

    def __repr__(self) -> str:
        return f"<Study {'. '.join(filter(None, [self._summary(), self._history.on_earlier()]))}>"

    def _summary(self) -> str:
        newest = self._history.newest()
        dtypes = known_dtypes(self._problem, (run.record for run in newest))
        return f"{describe_all(self._problem, not self._history.only, dtypes)}; versions: {len(newest)}"

    @property
    def _history(self) -> History:
        return self._testbed.settled

    @property
    def _problem(self) -> Problem:
        return self._testbed.history.problem

    def _with(self, history: History) -> "Study":
        """Return a study with the same settings as this one, on another history."""
        other = copy.copy(self)
        other._testbed = replace(self._testbed, history=history)
        return other

    def _judge(
        self,
        given: submission.Submission,
        timeout: float,
        progress: Progress,
        emulate: bool = False,
        only_builds: bool = False,
    ) -> Run:
        with self._changing():
            job = self._testbed.new_job(given, self.baseline, checked_timeout(timeout), emulate)
            return Run(resizing.judge(self._testbed, job, progress, given.refusal, only_builds), self._testbed)

    @contextlib.contextmanager
    def _changing(self) -> Iterator[History]:
        """Yield the history for a change, and then redraw the dashboards."""
        self._testbed.refuse_if_recording()
        try:
            yield self._testbed.history
        finally:
            for watcher in list(self._watchers):
                watcher.refresh()

    def _measure(self, instrument: Instrument, names: Sequence[str] = (), again: bool = False) -> list[str]:
        with LiveCard(self.name) as card:
            return self._testbed.measure(instrument, card.report, names, again)

    def _figure(self, kind: str, version: str | None, versions: Sequence[str] | None, **options: object) -> "Figure":
        from .views.figures import choice

        _refuse_list(version)
        return choice.figure(self._history, kind, version, versions, **options)


def _in_notebook() -> bool:
    """Return whether IPython is running.

    In a notebook a kernel cell usually follows, so the study starts a worker at once. A script may only read results.
    """
    return "IPython" in sys.modules and sys.modules["IPython"].get_ipython() is not None


def _refuse_list(first: object) -> None:
    if isinstance(first, list | tuple):
        raise TypeError(f"Pass a list of versions by its keyword, as in versions={list(first)!r}.")
