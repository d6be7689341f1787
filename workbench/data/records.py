"""The record of a run, and its parts. The outcome of each stage has its own frozen dataclass."""

import datetime
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from typing import Any, Literal

from .candidate import Candidate
from .dependency import Dependency
from .problem import Problem
from .symbols import plain_name

FORMAT = 1

# Raise this whenever the check may give a stored candidate another verdict. Batches then judge their records again.
CHECK_VERSION = 2

HEAT_LEVELS = 9

VerdictName = Literal["correct", "incorrect", "compile_error", "runtime_error", "timeout", "untested", "built"]
Fallback = Literal["too_slow", "too_large", "unsupported"]

# The ways in which a call is timed. They differ by a few microseconds, so their times are never compared.
Method = Literal["cupti", "net_events", "events"]
METHODS: dict[Method, str] = {
    "cupti": "from the first kernel's start to the last one's end",
    "net_events": "by CUDA events, less their overhead",
    "events": "by CUDA events, which add 2 to 3 µs",
}


@dataclass(frozen=True)
class Diagnostic:
    """An error or a warning about one line of the user's source.

    Attributes:
        line: The line's number, counted from 1, or None if the message belongs to no line.
        message: What is wrong.
        severity: "error" or "warning".
        file: The header that holds the line, or None for the user's cell or file.
    """

    line: int | None
    message: str
    severity: Literal["error", "warning"] = "error"
    file: str | None = None


@dataclass(frozen=True)
class Verdict:
    """The outcome of a run, and the reason for it.

    Attributes:
        name: The outcome, such as "correct", "incorrect" or "compile_error".
        cause: A short, fixed code for what went wrong, such as "race", for programs to test.
        reason: The explanation for people.
        diagnostics: The errors and warnings, on the user's lines.
        log: The raw output behind the verdict, such as the compiler's.
    """

    name: VerdictName
    cause: str
    reason: str
    diagnostics: tuple[Diagnostic, ...] = ()
    log: str = ""


class Stop(BaseException):
    """Ends a job with a verdict. A candidate's own `except Exception` cannot swallow it."""

    def __init__(self, verdict: Verdict) -> None:
        super().__init__(verdict.reason)
        self.verdict = verdict


@dataclass(frozen=True)
class Parameter:
    """One parameter of a kernel.

    Attributes:
        type: Its C++ type.
        name: Its name in the source, or "" if that is not known.
        size_bytes: The size of its value.
    """

    type: str
    name: str
    size_bytes: int


@dataclass(frozen=True)
class Kernel:
    """One compiled kernel, and the resources that the compiler gave it.

    Attributes:
        name: Its name, with any template arguments or Triton constants.
        symbol: Its mangled name in the machine code.
        registers: The number of registers per thread.
        shared_bytes: The shared memory per block that the compiler fixed. What a CUDA launch adds is not included.
        stack_bytes: The size of each thread's stack frame, which lies in local memory.
        spill_store_bytes: The bytes that its code stores to local memory because registers ran out.
        spill_load_bytes: The bytes that its code loads back from there.
        parameters: Its parameters, in order. They are known only for device code that was compiled alone.
        instances: The template spellings that produced it, such as `tile<float, 64>`.
        barriers: The number of hardware barriers that a block uses.
    """

    name: str
    symbol: str
    registers: int
    shared_bytes: int
    stack_bytes: int
    spill_store_bytes: int
    spill_load_bytes: int
    parameters: tuple[Parameter, ...] = ()
    instances: tuple[str, ...] = ()
    barriers: int = 0


@dataclass(frozen=True)
class Build:
    """The outcome of one compilation.

    Attributes:
        route: "nvcc" for device code alone, "split" for an extension by our fast build, "stock" for PyTorch's
            build, or "triton" for one specialisation of a Triton kernel.
        arch: The target architecture, such as "sm_90a".
        nvcc: The version of the compiler, which is nvcc on every route but Triton's.
        build_s: The wall time of the build, in seconds.
        kernels: The kernels that were compiled.
        defines: The value of each integer `#define` in a cell.
        warnings: The compiler's warnings on the user's lines.
        why_stock: Why PyTorch's own build was used, if it was.
        product: The name of the entry in the build cache that holds the machine code.
    """

    route: Literal["nvcc", "split", "stock", "triton"]
    arch: str
    nvcc: str
    build_s: float
    kernels: tuple[Kernel, ...] = ()
    defines: dict[str, int] = field(default_factory=dict)
    warnings: tuple[Diagnostic, ...] = ()
    why_stock: str = ""
    product: str = ""

    @property
    def compiler(self) -> str:
        """The compiler's name and version."""
        return f"{'Triton' if self.route == 'triton' else 'nvcc'} {self.nvcc}"


@dataclass(frozen=True)
class Conditions:
    """The machine, software and sizes with which a run was made.

    Attributes:
        device: The GPU's name, or "cpu".
        sizes: The sizes that were used. They differ from the problem's when a CPU used its small sizes.
        torch: The version of PyTorch.
        cuda: The version of CUDA, or None if there is none.
        dtypes: The floating-point dtypes in which the problem makes its inputs and weights, before `dtype=` converts
            them. It is empty if those are all fp32.
    """

    device: str
    sizes: dict[str, Any]
    torch: str
    cuda: str | None
    dtypes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Error:
    """How far an output is from the oracle (the reference's most precise result), relative to the output's scale.

    Attributes:
        l2: The error in the L2 norm, over the whole output.
        element: The error at the worst element.
    """

    l2: float
    element: float


@dataclass(frozen=True)
class Trial:
    """The comparison of a version with the reference on one set of inputs.

    The errors are None if the outputs could not be compared.

    Attributes:
        name: The name of the set of inputs.
        status: "passed", "failed" or "skipped".
        error: The version's error.
        reference_error: The reference's own error, against the same oracle.
        allowed: The largest error that passes.
        detail: A further explanation, such as why the trial was skipped.
    """

    name: str
    status: Literal["passed", "failed", "skipped"]
    error: Error | None = None
    reference_error: Error | None = None
    allowed: Error | None = None
    detail: str = ""


@dataclass(frozen=True)
class Check:
    """The trials that decided whether a version is correct.

    Attributes:
        oracle: How the values were computed that both the version and the reference are compared with.
        trials: The outcome of each set of inputs.
        kernelbench: How many trials passed by KernelBench's rule and how many were made, or None if it was not
            applied.
        fallback: Why the oracle was not float64, if it was not.
    """

    oracle: str
    trials: tuple[Trial, ...]
    kernelbench: tuple[int, int] | None = None
    fallback: Fallback | None = None

    @property
    def passes_kernelbench(self) -> bool:
        """Whether KernelBench's rule was applied and all of its trials passed."""
        return self.kernelbench is not None and self.kernelbench[0] == self.kernelbench[1]

    @property
    def decisive(self) -> Trial | None:
        """The trial that failed, or else the one on the problem's own inputs."""
        return max(self.trials, key=lambda trial: trial.status == "failed", default=None)


@dataclass(frozen=True)
class Element:
    """One wrong element of a tensor. The values are text, because JSON has no NaN.

    Attributes:
        index: The element's position.
        value: The version's value.
        expected: The right value.
    """

    index: tuple[int, ...]
    value: str
    expected: str

    def describe(self, output: str) -> str:
        """Return a phrase such as "output[3, 0] is 1, not 2", where `output` is the tensor's name."""
        place = f"{output}[{', '.join(map(str, self.index))}]" if self.index else output
        return f"{place} is {self.value}, not {self.expected}"


@dataclass(frozen=True)
class Failure:
    """A description of where one tensor is wrong.

    Attributes:
        output: The tensor's name.
        shape: The tensor's shape.
        wrong_count: How many of its elements are wrong.
        patterns: Descriptions of any patterns in the wrong elements.
        worst: The elements with the largest errors.
        heat: A map of the tensor, with one string for each row and one digit for each cell. The digit is the share
            of the cell that is wrong, rounded up on a scale from 0 to HEAT_LEVELS.
    """

    output: str
    shape: tuple[int, ...]
    wrong_count: int
    patterns: tuple[str, ...]
    worst: tuple[Element, ...]
    heat: tuple[str, ...]


@dataclass(frozen=True)
class Timing:
    """The times of a version and its baseline, from paired samples. All times are in microseconds.

    Attributes:
        baseline: The name of what the version was timed against.
        time_us: The median time of one call of the version.
        reference_us: The median time of one call of the baseline.
        speedup: How many times faster the version is than the baseline.
        speedup_interval: The lower and upper ends of the confidence interval of `speedup`.
        launch_us: The time that the host spends in one call of a loop. The other times leave this out.
        samples_us: The version's samples.
        reference_samples_us: The baseline's samples.
        passes: In a study with a backward, the timing of the forward alone and that of the backward alone.
        method: How the calls were timed.
        clocks_mhz: The multiprocessors' clock rate in each pair of samples, where it is known.
        throttled_pairs: How many further pairs were dropped because the clock was low.
        warm_us: For a short call, its time in a run of calls on the same inputs, with the gap between two calls.
        reference_warm_us: The same for the baseline.
    """

    baseline: str
    time_us: float
    reference_us: float
    speedup: float
    speedup_interval: tuple[float, float]
    launch_us: float
    samples_us: tuple[float, ...]
    reference_samples_us: tuple[float, ...]
    passes: tuple["Timing", ...] = ()
    method: Method = "events"
    clocks_mhz: tuple[float, ...] = ()
    throttled_pairs: int = 0
    warm_us: float | None = None
    reference_warm_us: float | None = None

    def __post_init__(self) -> None:
        if not all(value > 0 for value in (self.time_us, self.reference_us, self.speedup, *self.speedup_interval)):
            raise ValueError("Every time and ratio in a timing must be positive")


@dataclass(frozen=True)
class Launch:
    """All the launches of one kernel during one call.

    Attributes:
        name: The kernel's name.
        count: How often it was launched.
        time_us: The total time of those launches, in microseconds.
        is_own: True for the version's own kernel, and False for a library's.
    """

    name: str
    count: int
    time_us: float
    is_own: bool


@dataclass(frozen=True)
class Activity:
    """What one call did on the GPU.

    Attributes:
        launches: The kernels that it launched.
        peak_bytes: The most memory that it had allocated at once, including its output.
    """

    launches: tuple[Launch, ...]
    peak_bytes: int

    @property
    def launch_count(self) -> int:
        """The number of launches, with each repeat of a kernel counted."""
        return sum(each.count for each in self.launches)


@dataclass(frozen=True)
class Saved:
    """The memory that a forward keeps alive until its backward. It includes any inputs kept, but no weights.

    Attributes:
        own_bytes: What the version keeps.
        reference_bytes: What the eager reference keeps.
        is_overwritten: Whether the version's backward overwrites an input, an output or the upstream gradient.
    """

    own_bytes: int
    reference_bytes: int
    is_overwritten: bool = False


@dataclass(frozen=True)
class Work:
    """The arithmetic and the memory traffic that one call of the reference needs.

    Attributes:
        matrix_flops: The floating-point operations in matrix products.
        convolution_flops: The floating-point operations in convolutions.
        other_flops: All other floating-point operations.
        read_bytes: The bytes of the inputs and weights, each read once.
        written_bytes: The bytes of the outputs, each written once.
        passes: In a study with a backward, the work of the forward and that of the backward, of which this is the sum.
    """

    matrix_flops: int
    convolution_flops: int
    other_flops: int
    read_bytes: int
    written_bytes: int
    passes: tuple["Work", ...] = ()

    @property
    def flops(self) -> int:
        """The total number of floating-point operations."""
        return self.matrix_flops + self.convolution_flops + self.other_flops

    @property
    def compulsory_bytes(self) -> int:
        """The bytes that any version must read and write."""
        return self.read_bytes + self.written_bytes


@dataclass(frozen=True)
class Ceilings:
    """The highest rates that were measured on one GPU.

    Attributes:
        dram_bytes_per_s: The bandwidth of its main memory.
        l2_bytes_per_s: The bandwidth of its L2 cache.
        l2_bytes: The size of its L2 cache.
        flops_per_s: The rate of each kind of arithmetic that the chip has.
        one_way_bytes_per_s: The bandwidth of its main memory when that is only read or only written, if it is known.
    """

    dram_bytes_per_s: float
    l2_bytes_per_s: float
    l2_bytes: int
    flops_per_s: dict[str, float]
    one_way_bytes_per_s: float | None = None


@dataclass(frozen=True)
class Access:
    """One line's memory accesses of one kind.

    Attributes:
        kernel: The kernel's name.
        file: The header that holds the line, or None for the user's cell or file.
        line: The line's number.
        space: "global" or "shared".
        access: "load" or "store".
        width_bytes: The bytes that one thread moves in one access.
    """

    kernel: str
    file: str | None
    line: int
    space: Literal["global", "shared"]
    access: Literal["load", "store"]
    width_bytes: int

    def is_like(self, other: "Access") -> bool:
        return all(getattr(self, each.name) == getattr(other, each.name) for each in fields(Access))


@dataclass(frozen=True)
class Traffic(Access):
    """The emulator's model of an `Access`. The counts are totals for one call.

    Attributes:
        requests: How often a warp made the access.
        sectors: How many 32-byte sectors the requests touched. It is None for shared memory.
        ideal_sectors: How many they would touch if they were perfectly coalesced. It is None for shared memory.
        bank_conflicts: How many extra passes bank conflicts caused. It is None for global memory.
    """

    requests: int
    sectors: int | None = None
    ideal_sectors: int | None = None
    bank_conflicts: int | None = None


@dataclass(frozen=True)
class Emulation:
    """What the emulator observed in a run.

    Attributes:
        traffic: The modelled memory accesses of each line.
        warnings: Findings that do not decide the verdict, such as a read of shared memory that was never written.
    """

    traffic: tuple[Traffic, ...] = ()
    warnings: tuple[Diagnostic, ...] = ()


@dataclass(frozen=True)
class Rehearsal:
    """What the emulator found in the first and the last block of each launch at the full size, on made-up data.

    Attributes:
        launches: How many launches it reached.
        limit: Why it did not do all of those blocks' work, or "" if it did.
        fault: The verdict on a fault that it found.
        overruns: Whether that fault is an access just outside a tensor or an array, which a GPU seldom notices.
    """

    launches: int
    limit: str = ""
    fault: Verdict | None = None
    overruns: bool = False


@dataclass(frozen=True)
class NextCase:
    """The verdict on one call at another case's `sizes`, made in the process of a case that had passed."""

    sizes: dict[str, Any]
    verdict: Verdict


@dataclass(frozen=True)
class Record:
    """Everything that is stored about one run. A part is None or empty if the run did not reach its stage.

    Attributes:
        created: When the run was made, in UTC and in ISO format.
        problem: The problem, or None if the candidate was only built.
        candidate: The source that was judged.
        verdict: The outcome.
        device: The GPU's name, or "cpu".
        conditions: The sizes and software that were used.
        builds: The outcome of each compilation.
        check: The trials of correctness.
        timing: The times of the version and its baseline.
        output: What the candidate printed.
        notes: Remarks for the user, such as how the source was mended.
        stages_s: The wall time that the user waited for each stage, in seconds.
        emulation: What the emulator observed, if it ran the kernels.
        failures: Where the output is wrong. A second entry describes the earliest layer that was already wrong.
        activity: The version's launches and peak memory.
        reference_activity: The reference's launches and peak memory.
        work: The arithmetic and the bytes that the problem needs.
        ceilings: The GPU's highest measured rates.
        disputed_speedup: The speedup of an incorrect candidate that was timed for scoring by KernelBench's rule.
        check_version: The CHECK_VERSION that gave the verdict.
        format: The version of the file format.
        revision: Its number among the revisions of its version. Without one, it follows the revision before it.
        commit: The git commit of the working folder, if that is in a repository.
        folder: The working folder, as seen from the store. The paths of the `files` are relative to it.
        saved: The memory that is kept for the backward, if the study has one.
        run: If the problem has cases, each has a record, and those of one run share this value.
        rehearsal: The rehearsal at the problem's full size, which `verdict` already takes account of.
        next_case: The same model's call at another case. It counts only once the cases are joined.
    """

    created: str
    problem: Problem | None
    candidate: Candidate
    verdict: Verdict
    device: str
    conditions: Conditions | None = None
    builds: tuple[Build, ...] = ()
    check: Check | None = None
    timing: Timing | None = None
    output: str = ""
    notes: tuple[str, ...] = ()
    stages_s: dict[str, float] = field(default_factory=dict)
    emulation: Emulation | None = None
    failures: tuple[Failure, ...] = ()
    activity: Activity | None = None
    reference_activity: Activity | None = None
    work: Work | None = None
    ceilings: Ceilings | None = None
    disputed_speedup: float | None = None
    check_version: int = 1
    format: int = FORMAT
    revision: int | None = None
    commit: str | None = None
    folder: str = ""
    saved: Saved | None = None
    run: str | None = None
    rehearsal: Rehearsal | None = None
    next_case: NextCase | None = None

    @property
    def files(self) -> tuple[Dependency, ...]:
        """The user's files that the candidate and the problem read."""
        return self.candidate.files + (self.problem.files if self.problem else ())

    def answers(self, problem: Problem) -> bool:
        """Return whether this is a run of `problem`, whatever the problem's files held at the time.

        Naming `dtype="fp32"` makes it another problem only if the problem's own tensors are not all fp32.
        """
        if self.problem is None or self.problem.series != problem.series:
            return False
        return self.problem.converts == problem.converts or not (self.conditions and self.conditions.dtypes)

    @property
    def kept_dtypes(self) -> tuple[str, ...]:
        """The problem's own dtypes, if it ran in those. It is empty if all of its tensors had the study's dtype."""
        return self.conditions.dtypes if self.conditions and self.problem and not self.problem.converts else ()

    @property
    def arithmetic(self) -> str:
        """The class of arithmetic that the reference's matrix products use."""
        halves = (name for name in self.kept_dtypes if name in ("bf16", "fp16"))
        return next(halves, self.problem.precision if self.problem else "fp32")

    @property
    def kernelbench(self) -> VerdictName | None:
        """The verdict by KernelBench's rule, or None if it is unknown.

        Only a version that does not build is known to fail that rule without being tried.
        """
        if self.check:
            return self.check.kernelbench and ("correct" if self.check.passes_kernelbench else "incorrect")
        return self.verdict.name if self.verdict.name == "compile_error" and self.problem else None

    @property
    def own_kernels(self) -> set[str]:
        """The plain names of the kernels that count as the candidate's own."""
        return own_kernels(self.candidate, self.builds)


def own_kernels(candidate: Candidate, builds: Iterable[Build]) -> set[str]:
    """Return the plain names of a candidate's own kernels.

    The names of its Python functions are included, for Triton kernels that `torch.compile` builds without us.
    """
    built = {plain_name(kernel.name) for build in builds for kernel in build.kernels}
    return built | set(re.findall(r"(?m)^\s*def\s+(\w+)", candidate.source))


def now() -> str:
    return datetime.datetime.now(datetime.UTC).isoformat(timespec="microseconds")
