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
from ..measure.reference import Reference, import_source
from ..records import Diagnostic
from .link import Link

FILENAME = "<candidate>"


def run_source(
    candidate: Candidate,
    image: Image | None,
    arch: str,
    link: Link,
    path: str | None = None,
    filename: str = FILENAME,
) -> dict[str, Any]:
    """The names that the candidate defines. Its `load_inline` calls, now and later, come to us."""
    built: dict[str, Any] = {}

    def load_inline(*positional: Any, **named: Any) -> Any:
        arguments = dict(extension.SIGNATURE.bind(*positional, **named).arguments)
        if (key := repr(arguments)) not in built:  # some candidates call it in every forward
            built[key] = link.build(
                lambda told: extension.load(arguments, arch, candidate.python, told, candidate.stock)
            )
        return built[key]

    cpp_extension.load_inline = load_inline
    names: dict[str, Any] = {"__file__": path or str(Path.cwd() / "candidate.py")}
    if path:
        sys.path.insert(0, str(Path(path).parent))
    if candidate.kind == "cell":
        names |= {"torch": torch} | module.names(candidate, image, arch, link.build)
    return import_source(candidate.python, filename, names)


def make_model(candidate: Candidate, names: dict[str, Any], reference: Reference, spare: Any = None) -> Any:
    """A cell's `forward` goes on `spare`, or on a new Model."""
    if candidate.kind == "cell" and callable(names.get("forward")):
        model = reference.construct() if spare is None else spare
        model.forward = types.MethodType(names["forward"], model)
        return model
    if not callable(names.get("ModelNew")):
        wanted = "`def forward(self, ...)`" if candidate.kind == "cell" else "a class named ModelNew"
        raise BuildError((Diagnostic(None, f"There is nothing to run. Define {wanted}."),), cause="no_model")
    return reference.construct(names["ModelNew"])
