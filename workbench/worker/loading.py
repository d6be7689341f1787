"""Turns a candidate's text into a model, inside the worker."""

import builtins
import symtable
import sys
import types
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch.utils import cpp_extension

from .. import module
from ..build import extension
from ..build.device import Image
from ..build.diagnostics import BuildError
from ..candidate import Candidate
from ..launch.handle import Code
from ..measure.reference import Reference, import_source
from ..records import Diagnostic
from .emulation import Emulator
from .link import Link

FILENAME = "<candidate>"


def run_source(
    candidate: Candidate,
    image: Image | None,
    arch: str,
    link: Link,
    reference: Reference | None,
    path: str | None = None,
    filename: str = FILENAME,
    emulator: Emulator | None = None,
) -> dict[str, Any]:
    """The names that the candidate defines. Its `load_inline` calls, now and later, come to us."""
    built: dict[str, Any] = {}

    def load_extension(arguments: dict[str, Any], text: str) -> Any:
        real = link.build(lambda told: extension.load(arguments, arch, text, told, candidate.stock))
        return emulator.extension(arguments, real, text) if emulator else real

    def load_inline(*positional: Any, **named: Any) -> Any:
        arguments = dict(extension.SIGNATURE.bind(*positional, **named).arguments)
        if (key := repr(arguments)) not in built:  # some candidates call it in every forward
            built[key] = load_extension(arguments, candidate.python)
        return built[key]

    cpp_extension.load_inline = load_inline
    names: dict[str, Any] = {"__file__": path or str(Path.cwd() / "candidate.py")}
    if path:
        sys.path.insert(0, str(Path(path).parent))
    if candidate.kind == "cell":
        code = (lambda image: Code(image, emulator.cell(image))) if emulator else Code
        names |= {"torch": torch} | module.names(
            candidate, image, arch, module.Loader(link.build, load_extension, code)
        )
    elif reference and (borrowed := sorted(_undefined(candidate.python) & reference.names.keys())):
        names |= {name: reference.names[name] for name in borrowed}
        link.note(
            f"It takes {', '.join(borrowed)} from the problem's file, as KernelBench allows. Alone it would fail."
        )
    return import_source(candidate.python, filename, names)


def _undefined(python: str) -> set[str]:
    """The global names that a module reads, and neither binds nor finds among Python's own."""

    def scopes(table: symtable.SymbolTable) -> Iterator[symtable.SymbolTable]:
        yield table
        for child in table.get_children():
            yield from scopes(child)

    with warnings.catch_warnings(action="ignore"):  # they are shown when it is compiled
        top = symtable.symtable(python, FILENAME, "exec")
    symbols = [symbol for scope in scopes(top) for symbol in scope.get_symbols() if symbol.is_global()]
    bound = {symbol.get_name() for symbol in symbols if symbol.is_assigned() or symbol.is_imported()}
    return {symbol.get_name() for symbol in symbols} - bound - vars(builtins).keys()


def has_forward(candidate: Candidate, names: dict[str, Any]) -> bool:
    return candidate.kind == "cell" and callable(names.get("forward"))


def make_model(candidate: Candidate, names: dict[str, Any], reference: Reference, spare: Any = None) -> Any:
    """A cell's `forward` goes on `spare`, or on a new Model."""
    if has_forward(candidate, names):
        model = reference.construct() if spare is None else spare
        model.forward = types.MethodType(names["forward"], model)
        return model
    if not callable(names.get("ModelNew")):
        wanted = "`def forward(self, ...)`" if candidate.kind == "cell" else "a class named ModelNew"
        raise BuildError((Diagnostic(None, f"There is nothing to run. Define {wanted}."),), cause="no_model")
    return reference.construct(names["ModelNew"])
