"""Turns a candidate's text into a model, inside the worker."""

import sys
import types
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
    return import_source(candidate.python, filename, names)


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
