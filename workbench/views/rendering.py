"""Fills the templates beside this file, and keeps users' text inert in a page or a terminal."""

import functools
import re
from pathlib import Path
from typing import Any


def page(template: str, **values: Any) -> str:
    return str(_environment().get_template(template).render(values))


def printable(text: str) -> str:
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "?", text)


@functools.cache
def _environment() -> Any:
    import jinja2

    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    return jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True, auto_reload=False)
