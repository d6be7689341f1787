"""Finds the studies under some folders, and whose they are."""

import collections
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from .. import recordings
from ..history import History
from ..store import Store, default_results, slug

# Enough for CLASS/GROUP/PERSON/results/PROBLEM.
MOST_DEPTH = 4

_RECORD = re.compile(r"\d{14}-.*\.json")


def find(sources: Sequence[Path]) -> dict[str, list[History]]:
    """A source is a study's folder, one that holds such folders at some depth, or a problem's name."""
    by_results = collections.defaultdict[Path, list[History]](list)
    for source in sources:
        named = default_results() / slug(str(source))
        if not (folder := source.expanduser() if source.expanduser().exists() else named).is_dir():
            raise FileNotFoundError(f"{source} is no notebook, no folder, and no study in {default_results()}.")
        for each in _study_folders(folder.resolve(), MOST_DEPTH):
            if all(history.store.folder != each for history in by_results[each.parent]):
                by_results[each.parent] += _histories(each)
    if not (found := {results: histories for results, histories in by_results.items() if histories}):
        raise ValueError(f"There is no stored run in {', '.join(map(str, sources))}. Name a results folder.")
    common = os.path.commonpath(list(found))
    return {_owner(results.relative_to(common), list(found)): histories for results, histories in found.items()}


def _study_folders(folder: Path, depth: int) -> Iterator[Path]:
    entries = sorted(folder.iterdir()) if os.access(folder, os.R_OK) else []
    if any(_RECORD.fullmatch(entry.name) for entry in entries):
        yield folder
    elif depth:
        for entry in entries:
            if entry.is_dir() and not entry.name.startswith(".") and entry.name != recordings.FOLDER:
                yield from _study_folders(entry, depth - 1)


def _histories(folder: Path) -> list[History]:
    """One for each size, and for each text that the problem has had."""
    store = Store(folder)
    problems = {record.problem.series: record.problem for record in store.records() if record.problem}
    return [History(problem, store) for problem in problems.values()]


def _owner(relative: Path, everyone: list[Path]) -> str:
    """Without a last part that all of them share, as `results`."""
    is_shared = len({each.name for each in everyone}) == 1
    return (relative.parent if is_shared else relative).as_posix()
