"""The names that a cell's CUDA part gives to Python, and `wb.cuda`, which gives them to the caller."""

import functools
import shlex
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

from . import candidate, files, gpu
from .build import cell as cell_build
from .build.device import Image, cell_outline, compile_cell, launcher_arguments
from .build.split import Progress
from .build.symbols import plain_name
from .candidate import Candidate
from .inline import announcer
from .launch.handle import Code, KernelHandle
from .records import Build

# Runs a compilation and returns its product. The worker passes one that also reports on it.
Builder = Callable[[Callable[[Progress], tuple[Any, Build]]], Any]


def cuda(source: str, flags: str | Sequence[str] = ()) -> SimpleNamespace:
    """Compile CUDA text. Its kernels, launchers and integer `#define`s are the result's attributes.

    Kernels run in this process, so a bad pointer ends its use of the GPU. Raises `BuildError`.
    """
    words = tuple(shlex.split(flags) if isinstance(flags, str) else flags)
    cell, arch = candidate.cell("wb.cuda", files.normalised(source), flags=words), gpu.arch()
    found = names(cell, cell_build.build(cell, arch), arch, lambda work: work(announcer())[0])
    if cell.python.strip():
        import torch

        found["torch"] = torch
        exec(compile(cell.python, "<wb.cuda>", "exec"), found)
    return SimpleNamespace(**{name: value for name, value in found.items() if name != "__builtins__"})


def names(cell: Candidate, image: Image | None, arch: str, builder: Builder) -> dict[str, Any]:
    declared = cell_outline(cell)
    if declared.launchers:
        from .build import extension

        loaded = builder(lambda told: extension.load(launcher_arguments(cell), arch, cell.cuda, told, cell.stock))
        return {name: getattr(loaded, name) for name in declared.launchers}
    if image is None:
        return {}
    code = Code(image)

    def compile_instance(spelling: str) -> tuple[Code, Build]:
        extra = compile_cell(cell, arch, [(spelling, None)])
        return Code(extra), extra.build

    @functools.cache
    def instance(template: str, arguments: str) -> KernelHandle:
        spelling = f"{template}<{arguments}>"
        is_built = any(spelling in kernel.instances for kernel in code.image.build.kernels)
        home = code if is_built else builder(lambda _: compile_instance(spelling))
        return KernelHandle(spelling, home, [k for k in home.image.build.kernels if spelling in k.instances])

    plain = [kernel for kernel in image.build.kernels if "<" not in kernel.name]
    found: dict[str, Any] = dict(image.build.defines)
    for name in {*(plain_name(kernel.name) for kernel in plain), *declared.templates}:
        instantiate = functools.partial(instance, declared.templates[name]) if name in declared.templates else None
        found[name] = KernelHandle(name, code, [k for k in plain if plain_name(k.name) == name], instantiate)
    return found
