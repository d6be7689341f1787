"""Reads a run's machine code from the build cache, without running it. This needs no GPU."""

import functools
import itertools
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from ..build import cache, disassembly, instruction_mix, occupancy, source_map, stored_files, wrappers
from ..build.device import compile_cell, locator
from ..build.disassembly import Instruction, Place
from ..build.request import CUDA_FILE
from ..data.candidate import PYTHON_FILE, Candidate
from ..data.records import Build, Kernel, Record
from ..data.symbols import plain_name
from ..source import inlining

USUAL_BLOCK = 256
BLOCKS = (64, 128, 256, 512, 1024)

# This is an instruction's header and line, and its text.
Placed = tuple[tuple[str | None, int | None], str]


@dataclass(frozen=True)
class KernelReport:
    """One kernel's resources, theoretical occupancy and instruction mix.

    Attributes:
        name, arch: The kernel's name, and the architecture that it was compiled for.
        registers, stack_bytes, spill_store_bytes, spill_load_bytes: What each thread uses.
        shared_bytes: The shared memory of a block, without what a CUDA launch adds.
        block: The threads per block that the occupancy assumes.
        occupancy, blocks_per_sm: The share of a multiprocessor's warps that can be resident, from 0 to 1, and the
            number of blocks. Both are None for an unknown chip.
        limited_by: The resources that limit the occupancy.
        occupancy_by_block: The occupancy at other block sizes.
        instructions: The number of instructions of each kind. Each counts once, however often it runs.
        instruction_counts: The same numbers as typed values.
    """

    name: str
    arch: str
    registers: int
    shared_bytes: int
    stack_bytes: int
    spill_store_bytes: int
    spill_load_bytes: int
    block: int
    occupancy: float | None
    blocks_per_sm: int | None
    limited_by: tuple[str, ...]
    occupancy_by_block: dict[int, float]
    instructions: dict[str, int]
    instruction_counts: tuple[instruction_mix.Count, ...] = field(repr=False)


@dataclass(frozen=True)
class Row:
    """Consecutive instructions that came from one line of the cell or file, or of the header that `file` names."""

    kernel: str
    file: str | None
    line: int | None
    source: str
    instructions: tuple[str, ...]


def inspect(record: Record, block: int | None, shared_bytes: int) -> tuple[KernelReport, ...]:
    if block is not None and not (isinstance(block, int) and 0 < block <= BLOCKS[-1]):
        raise ValueError(f"block must be a number of threads from 1 to {BLOCKS[-1]}, not {block!r}.")
    if not isinstance(shared_bytes, int) or shared_bytes < 0:
        raise ValueError(f"shared_bytes must be a whole number of bytes, not {shared_bytes!r}.")
    reports = []
    for build, folder, kernels in _products(record, None):
        code, bounds = disassembly.sass(folder, build.arch), disassembly.launch_bounds(folder, build.arch)
        for kernel in kernels:
            texts = (each.text for each in code.get(kernel.symbol, ()) if not each.text.endswith(":"))
            bound = bounds.get(kernel.symbol)
            reports.append(_report(kernel, build.arch, block, bound, shared_bytes, instruction_mix.count(texts)))
    return tuple(reports)


def listing(record: Record, kind: Literal["sass", "ptx"], name: str | None) -> tuple[Row, ...]:
    rows: list[Row] = []
    for build, folder, kernels in _products(record, name):
        code = {"sass": disassembly.sass, "ptx": disassembly.ptx}[kind](folder, build.arch)
        find = finder(record.candidate, folder)
        for kernel in kernels:
            rows += _rows(kernel.name, code.get(kernel.symbol, []), find)
    return tuple(rows)


def instructions(record: Record) -> dict[str, list[Placed]]:
    """Return each kernel's SASS in address order, by kernel symbol. Each instruction has its header and line.

    Triton's kernels are left out, because all specialisations of one share a symbol.
    """
    found, record = {}, replace(record, builds=tuple(build for build in record.builds if build.route != "triton"))
    for build, folder, kernels in _products(record, None) if any(build.kernels for build in record.builds) else ():
        code, find = disassembly.sass(folder, build.arch), finder(record.candidate, folder)
        for kernel in kernels:
            rows = _rows(kernel.name, code.get(kernel.symbol, []), find)
            found[kernel.symbol] = _without_labels([((r.file, r.line), text) for r in rows for text in r.instructions])
    return found


def _without_labels(code: list[Placed]) -> list[Placed]:
    """Drop the labels, and let each branch name its target by its offset."""
    kept, offsets = list[Placed](), {}
    for place, text in code:
        if text.endswith(":"):
            offsets[f"`({text[:-1]})"] = hex(disassembly.INSTRUCTION_BYTES * len(kept))
        else:
            kept.append((place, text))
    return [(place, re.sub(r"`\(\S+\)", lambda label: offsets.get(label[0], label[0]), text)) for place, text in kept]


def _report(
    kernel: Kernel,
    arch: str,
    block: int | None,
    bound: int | None,
    shared_bytes: int,
    counts: tuple[instruction_mix.Count, ...],
) -> KernelReport:
    threads = block or bound or USUAL_BLOCK
    sizes = sorted({threads, *(size for size in BLOCKS if size <= (bound or size))})
    by_size = {size: occupancy.of(kernel, arch, size, shared_bytes) for size in sizes}
    if bound and threads > bound:
        by_size[threads] = occupancy.Occupancy(0, 0.0, ("launch bounds",))
    found = by_size[threads]
    return KernelReport(
        name=kernel.name,
        arch=arch,
        registers=kernel.registers,
        shared_bytes=kernel.shared_bytes,
        stack_bytes=kernel.stack_bytes,
        spill_store_bytes=kernel.spill_store_bytes,
        spill_load_bytes=kernel.spill_load_bytes,
        block=threads,
        occupancy=found.share if found else None,
        blocks_per_sm=found.blocks if found else None,
        limited_by=found.limited_by if found else (),
        occupancy_by_block={size: each.share for size, each in by_size.items() if each},
        instructions={f"{kind}, {bits}-bit" if bits else kind: number for kind, bits, number in counts},
        instruction_counts=counts,
    )


def _products(record: Record, name: str | None) -> Iterator[tuple[Build, Path, list[Kernel]]]:
    """Yield each build with its cache folder and its kernels that match `name`. No kernel is yielded twice."""
    left = {(kernel.name, kernel.symbol): kernel for build in record.builds for kernel in build.kernels}
    if not left:
        raise ValueError(f"{record.candidate.name} has no compiled kernels. Its verdict: {record.verdict.reason}")
    known = ", ".join(kernel.name for kernel in left.values())
    left = {key: k for key, k in left.items() if name in (None, k.name, plain_name(k.name), *k.instances)}
    if not left:
        raise ValueError(f"There is no kernel {name!r}. The kernels are: {known}.")
    for build in record.builds:
        if kernels := [
            left.pop((each.name, each.symbol)) for each in build.kernels if (each.name, each.symbol) in left
        ]:
            yield build, _folder(record.candidate, build), kernels


def _folder(candidate: Candidate, build: Build) -> Path:
    if folder := cache.find(build.product):
        return folder
    if build.route == "nvcc":  # Only cells are rebuilt here. Rebuilding an extension would run stored Python unasked.
        instances = [(spelling, None) for kernel in build.kernels for spelling in kernel.instances]
        rebuilt = compile_cell(stored_files.for_compiler(candidate), build.arch, instances).build
        if rebuilt.nvcc == build.nvcc:
            return cache.root() / rebuilt.product
    raise ValueError(f"The build of {candidate.name} is not in this machine's cache. Run that version again.")


Found = tuple[str | None, int | None, str]


def python_place(candidate: Candidate, path: str, number: int) -> tuple[str | None, int] | None:
    """Return a line of a Triton kernel as the user's module (None for the version itself) and the line's number."""
    name = Path(path).name
    if number and name == PYTHON_FILE:
        return None, number
    is_users = name.endswith(".py") and any(each.text and Path(each.path).name == name for each in candidate.files)
    return (name, number) if number and is_users else None


def finder(candidate: Candidate, folder: Path) -> Callable[[Place], Found | None]:
    """Return a function that maps a location in the compiler's output to the user's header, line number and text.

    That function returns None for a line in a library, or in a mere wrapper of inline PTX.
    """
    generated = (folder / CUDA_FILE).read_text("utf-8") if (folder / CUDA_FILE).exists() else ""
    text = candidate.cuda if candidate.kind == "cell" else candidate.python

    def find(path: str, number: int) -> Found | None:
        if number and (own := locator(candidate)(path, number)):
            file = own[0]
            return file, number, candidate.line(number, file).strip()
        if number and Path(path).name == CUDA_FILE:
            source = "".join(generated.split("\n")[number - 1 : number]).strip()
            return None, source_map.find_line(generated, number, text), source
        found = python_place(candidate, path, number)
        return found and (*found, candidate.line(number, found[0]).strip())

    outside_wrappers = wrappers.skipping(find, generated or inlining.numbered(candidate.cuda, candidate.headers))
    return functools.cache(lambda place: outside_wrappers(*place))


def _rows(kernel: str, instructions: list[Instruction], find: Callable[[Place], Found | None]) -> Iterator[Row]:
    origins: list[Found] = [(None, None, "")]
    for instruction in instructions:  # An instruction without a line joins the one before it.
        origins.append(next(filter(None, map(find, instruction.places)), origins[-1]))
    for index in reversed(range(1, len(instructions))):  # A label joins the instruction after it.
        if instructions[index - 1].text.endswith(":"):
            origins[index] = origins[index + 1]
    placed = zip(origins[1:], instructions, strict=True)
    for (file, line, source), pairs in itertools.groupby(placed, key=lambda pair: pair[0]):
        yield Row(kernel, file, line, source, tuple(instruction.text for _, instruction in pairs))
