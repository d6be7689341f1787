"""What the libraries' headers define and mention, asked of the real preprocessor once and then kept."""

import functools
import os
import re
import shlex
from pathlib import Path

from .. import cache, process, toolchain, torch_files
from . import Declined

_WORD = re.compile(r'"(?:\\.|[^"\\\n])*"|\b([A-Za-z_]\w*)')


def compiler() -> list[str]:
    return shlex.split(os.environ.get("CXX", "g++"))


def identity() -> tuple[object, ...]:
    return toolchain.find().identity, torch_files.identity()


def macros(header: str, flags: tuple[str, ...] = ()) -> dict[str, str]:
    """The text after each macro's name, once nvcc's device pass has read a header; none for a missing header."""
    return dict(re.findall(r"^#define (\w+)(.*)", _output(header, "-dM", flags, identity()), re.MULTILINE))


def words(header: str) -> set[str]:
    """Every name that a header, or one that it includes, declares, uses, defines or tests."""
    return set(_output(header, "-dU", (), identity()).split()) | macros(header).keys()


@functools.lru_cache(maxsize=32)
def _output(header: str, dump: str, flags: tuple[str, ...], identity: object) -> str:
    def fill(folder: Path) -> None:
        (folder / "survey.cu").write_text(f"#if __has_include(<{header}>)\n#include <{header}>\n#endif\n" * bool(header))
        options = [*(flags or [f"-std={torch_files.standard()}"]), *torch_files.nvcc_options(), f"-Xcompiler={dump},-P"]
        succeeded, log = process.run([*toolchain.find().nvcc, "-E", *options, "survey.cu", "-o", "output"], folder)
        if not succeeded:
            raise Declined(f"its conditions cannot be settled once for all targets ({log.strip()[-200:]})")
        if dump == "-dU":
            found = set(_WORD.findall((folder / "output").read_text("utf-8", errors="replace")))
            (folder / "output").write_text("\n".join(found))

    folder = cache.entry("survey", (header, dump, flags, identity), fill)
    return (folder / "output").read_text("utf-8", errors="replace")
