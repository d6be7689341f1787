"""PyTorch's own `load_inline`, given our toolchain and our cache."""

import contextlib
import copy
import importlib.util
import os
import shlex
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import ninja
import torch
from torch.utils import cpp_extension

from ..records import Build, Diagnostic
from . import cache, diagnostics, headers, resources, source_map, toolchain

_load_inline: Callable[..., Any] = cpp_extension.load_inline

# These change where and how loudly torch builds, not what.
_INCIDENTAL = ("build_directory", "verbose", "keep_intermediates", "use_pch")


def load(arguments: dict[str, Any], arch: str, python: str) -> tuple[Any, Build]:
    """`arguments` are load_inline's, by name. Errors are placed in `python`, the text that holds the sources."""
    started, tools = time.perf_counter(), toolchain.find()
    arguments = {name: copy.copy(value) for name, value in arguments.items() if name not in _INCIDENTAL}
    loaded = []

    def locator(folder: Path) -> diagnostics.Locate:
        def locate(file: str, line: int) -> tuple[None, int] | None:
            name = Path(file).name
            if name in ("cuda.cu", "main.cpp") and (folder / name).exists():
                found = source_map.find_line((folder / name).read_text("utf-8"), line, python)
                return (None, found) if found else None
            return None

        return locate

    def fill(folder: Path) -> None:
        try:
            with _environment(tools, arch), _output_to(folder / "log"):
                loaded.append(_load_inline(**_completed(arguments, tools, folder)))
        except RuntimeError as error:
            log = (folder / "log").read_text("utf-8", errors="replace") or str(error)
            raise diagnostics.failure(log, locator(folder)) from None
        except (ImportError, OSError) as error:
            raise diagnostics.BuildError((Diagnostic(None, str(error)),), cause="link") from None
        for intermediate in folder.glob("*.o"):
            intermediate.unlink()

    key = (arguments, _outside_headers(arguments), arch, torch.__version__, sys.version, tools.identity)
    folder = cache.entry("stock", key, fill)
    library = next(path for path in folder.glob("*.so"))
    if not arguments.get("is_python_module", True):
        if not loaded:
            torch.ops.load_library(str(library))
        loaded = [str(library)]
    module = loaded[0] if loaded else import_library(library)
    log = (folder / "log").read_text("utf-8", errors="replace")
    elapsed_s, warnings = time.perf_counter() - started, diagnostics.warnings(log, locator(folder))
    target = resources.target(log) or arch
    return module, Build("stock", target, tools.version, elapsed_s, resources.kernels(log), warnings=warnings)


def import_library(path: Path) -> Any:
    # pybind11 remembers modules by their full name, and would hand back an earlier edit of the same name.
    spec = importlib.util.spec_from_file_location(f"{path.parent.name}.{path.stem}", path)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _outside_headers(arguments: dict[str, Any]) -> list[tuple[str, int, int]]:
    sources = [arguments.get("cpp_sources") or [], arguments.get("cuda_sources") or []]
    flags = shlex.split(" ".join([*(arguments.get("extra_cflags") or []), *(arguments.get("extra_cuda_cflags") or [])]))
    folders = [*map(Path, arguments.get("extra_include_paths") or []), *headers.search_folders(flags)]
    return list(headers.fingerprint((text if isinstance(text, str) else "\n".join(text) for text in sources), folders))


def _completed(arguments: dict[str, Any], tools: toolchain.Toolchain, folder: Path) -> dict[str, Any]:
    # NVIDIA's wheels have libcudart.so.13 but no libcudart.so, which is the name that the linker looks for.
    links = folder / "links"
    links.mkdir()
    for library in (path for place in tools.folders("lib") for path in sorted(place.glob("lib*.so.*"))):
        with contextlib.suppress(FileExistsError):
            (links / f"{library.name.partition('.so')[0]}.so").symlink_to(library)
    search = [shlex.quote(f"-Wl,-rpath,{place}") for place in tools.folders("lib")]
    return copy.deepcopy(arguments) | {
        "build_directory": str(folder),
        "verbose": True,
        "extra_cuda_cflags": [*(arguments.get("extra_cuda_cflags") or []), resources.REPORT_FLAG],
        "extra_ldflags": [*(arguments.get("extra_ldflags") or []), "-Llinks", *search],
    }


@contextlib.contextmanager
def _environment(tools: toolchain.Toolchain, arch: str) -> Iterator[None]:
    number = arch.removeprefix("sm_").rstrip("af")
    includes = [os.environ.get("CPLUS_INCLUDE_PATH", ""), *map(str, tools.folders("include"))]
    before, home = dict(os.environ), cpp_extension.CUDA_HOME
    os.environ.update(
        TORCH_CUDA_ARCH_LIST=f"{number[:-1]}.{arch.removeprefix('sm_')[len(number) - 1 :]}",
        PATH=os.pathsep.join([ninja.BIN_DIR, os.environ.get("PATH", "")]),
        CPLUS_INCLUDE_PATH=os.pathsep.join(filter(None, includes)),
        LC_ALL="C",
    )
    cpp_extension.CUDA_HOME = str(tools.home)
    try:
        yield
    finally:
        cpp_extension.CUDA_HOME = home
        os.environ.clear()
        os.environ.update(before)


@contextlib.contextmanager
def _output_to(path: Path) -> Iterator[None]:
    """torch gives ninja's output on success only by letting it write to this process's own."""
    sys.stdout.flush()
    saved = os.dup(1)
    with path.open("wb") as log:
        os.dup2(log.fileno(), 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)
