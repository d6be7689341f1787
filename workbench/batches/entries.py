"""Which file answers which problem, and which answers are missing."""

import collections
import csv
import io
import json
import os
import re
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from .. import bundled, candidate, files, problem, sizes
from ..precision import class_name, dtype_name
from ..problem import Problem

MOST_ENTRIES = 200_000
MOST_MANIFEST_BYTES = 64 << 20
MOST_LABEL_LENGTH = 100

MANIFESTS = ("manifest.csv", "manifest.json", "manifest.jsonl")

_KERNEL = re.compile(r"level_(\d+)_problem_(\d+)_sample_(\d+)_kernel\.py")
_LEVEL_FOLDER = re.compile(r"level_?(\d+)", re.IGNORECASE)
_PROBLEM_FILE = re.compile(r"(?:l(?:evel)?_?(\d+)_p(?:roblem)?_?)?(\d+)(?:_.*)?")
_NAMING = "Name each level_L_problem_P_sample_S_kernel.py, or list them in a manifest.csv of `file,problem`."


@dataclass(frozen=True, slots=True)
class Task:
    """A problem's file. If it cannot be used, `problem` is None and `trouble` says why."""

    name: str
    level: int | None
    number: int | None
    path: Path | None
    problem: Problem | None = None
    trouble: str = ""


@dataclass(frozen=True, slots=True)
class Entry:
    """Without a file, it is an answer that the label lacks."""

    label: str
    task: Task
    sample: int | None = None
    file: str | None = None


class Problems:
    """Those of a folder and of its level folders, or else the bundled ones. Each is read when it is first wanted."""

    def __init__(self, folder: Path | None, chosen: Mapping[str, Any], dtype: object, precision: str | None) -> None:
        if folder and not folder.is_dir():
            raise FileNotFoundError(f"There is no folder {folder}. Name the one that holds the problems.")
        self._folder, self._sizes, self._dtype = folder, chosen, dtype_name(dtype)
        self._precision = class_name(precision, self._dtype)
        paths = [*folder.glob("*.py"), *folder.glob("*/*.py")] if folder else bundled.problems().values()
        paths = [path for path in paths if path.name[0] not in "._" and not _KERNEL.fullmatch(path.name)]
        self._tasks = sorted((_task(_whole(path)) for path in paths), key=_order)
        self._read: dict[Path | None, Task] = {}

    def numbered(self, level: int | None, number: int) -> Task:
        matches = [task for task in self._tasks if task.number == number and level in (None, task.level)]
        matches = matches or [task for task in self._tasks if task.number == number and task.level is None]
        return self._one_of(matches, f"problem {number}", level, number)

    def named(self, level: int | None, name: str) -> Task:
        if name.isdecimal():
            return self.numbered(level, int(name))
        if self._folder and (path := self._folder / name).is_file():
            return self._one_of([_task(_whole(path))], name, level, None)
        matches = [task for task in self._tasks if task.name == name.removesuffix(".py")]
        return self._one_of([task for task in matches if task.level == level] or matches, name, level, None)

    def beside(self, attempted: list[Task]) -> Iterator[Task]:
        """The problems that everyone is held to: those of each folder and level of which anyone tried one."""
        groups = {(task.path.parent, _task(task.path).level) for task in attempted if task.path and self._folder}
        paths = {task.path for task in attempted}
        for task in self._tasks:
            if task.path and task.path not in paths and (task.path.parent, task.level) in groups:
                yield from filter(lambda each: each.problem, [self._loaded(task)])

    def check_sizes(self) -> None:
        known = {name for task in self._read.values() if task.problem for name in task.problem.overrides}
        if unknown := set(self._sizes) - known:
            raise ValueError(f"None of these problems has the size {min(unknown)}, or takes that value for it.")

    def _one_of(self, matches: list[Task], name: str, level: int | None, number: int | None) -> Task:
        if len(matches) == 1:
            task = self._loaded(matches[0])
            return task if task.level is not None else replace(task, level=level)
        wanted = name if level is None else f"{name} of level {level}"
        where = self._folder or "the bundled problems"
        trouble = f"Several files in {where} could be {wanted}." if matches else f"There is no {wanted} in {where}."
        return Task(name, level, number, None, trouble=trouble)

    def _loaded(self, task: Task) -> Task:
        if task.path and task.path not in self._read:
            try:
                whole = problem.load(task.path, None, self._dtype, self._precision)
                has = sizes.resolve(whole.source, {})
                chosen = {name: value for name, value in self._sizes.items() if name in has}
                self._read[task.path] = replace(task, problem=whole.resized(chosen))
            except (ValueError, OSError) as error:
                self._read[task.path] = replace(task, trouble=str(error))
        return self._read[task.path]


def labelled(given: Any) -> dict[str, Path]:
    """A folder that has no label is known by its name."""
    if not isinstance(given, Mapping):
        paths = [Path(each) for each in ([given] if isinstance(given, str | os.PathLike) else given)]
        given = {label_of(path): path for path in paths}
        if len(given) < len(paths):
            raise ValueError("Two of these folders have the same name. Give each a label.")
    if not given:
        raise ValueError('Name at least one folder of candidates, as {"label": folder}.')
    for label in given:
        if len(candidate.checked_name(label)) > MOST_LABEL_LENGTH:
            raise ValueError(f"A label may have {MOST_LABEL_LENGTH} characters.")
    return {label: Path(path).expanduser().absolute() for label, path in given.items()}


def label_of(path: Path) -> str:
    whole = path.expanduser().resolve()
    return whole.parent.name if whole.name in MANIFESTS else whole.stem if whole.is_file() else whole.name


def find(folders: Mapping[str, Path], problems: Problems) -> list[Entry]:
    """By problem, so that labels advance together."""
    found: list[Entry] = []
    for label, path in folders.items():
        for entry in _of_label(label, path, problems):
            if len(found) == MOST_ENTRIES:
                raise ValueError(f"A batch may have {MOST_ENTRIES:,} candidates. Split it by label or by level.")
            found.append(entry)
    if not found:
        raise ValueError(f"There is no candidate in {', '.join(map(str, folders.values()))}. {_NAMING}")
    if not any(entry.task.problem for entry in found):
        raise ValueError(
            f"{found[0].task.trouble} No other candidate has a problem either. Check the problems' folder."
        )
    tasks = {_order(entry.task): entry.task for entry in found if entry.task.problem}
    tasks |= {_order(task): task for task in problems.beside(list(tasks.values()))}
    problems.check_sizes()
    answered = {(entry.label, _order(entry.task)) for entry in found}
    found += [Entry(label, task) for label in folders for key, task in tasks.items() if (label, key) not in answered]
    places = {label: place for place, label in enumerate(folders)}
    return sorted(found, key=lambda entry: (_order(entry.task), places[entry.label], entry.sample or 0))


def _of_label(label: str, path: Path, problems: Problems) -> Iterator[Entry]:
    if not path.exists():
        raise FileNotFoundError(f"There is no folder {path}, for the label {label}. Check the path.")
    if manifest := next(filter(Path.is_file, [path, *(path / name for name in MANIFESTS)]), None):
        yield from _listed(label, manifest, problems)
        return
    tasks, strays = dict[tuple[int, int], Task](), []
    for file in sorted(path.glob("*.py")):
        if named := _KERNEL.fullmatch(file.name):
            level, number, sample = map(int, named.groups())
            task = tasks[level, number] = tasks.get((level, number)) or problems.numbered(level, number)
            yield Entry(label, task, sample, str(file))
        elif file.name[0] not in "._":
            strays.append(file.name)
    if strays:
        warnings.warn(f"Left out of {label}: {strays[0]}, of {len(strays)} such. {_NAMING}", stacklevel=5)


def _listed(label: str, manifest: Path, problems: Problems) -> Iterator[Entry]:
    tasks, counts = dict[tuple[int | None, str], Task](), collections.Counter[tuple[int | None, str]]()
    for number, given in enumerate(_manifest_rows(manifest), 1):
        row = {
            str(name).strip().lower(): str(value).strip() for name, value in given.items() if value not in (None, "")
        }
        if not (row.get("file") and row.get("problem")):
            raise ValueError(f"Entry {number} of {manifest} needs a `file` and a `problem`.")
        if not all(row.get(name, "0").isdecimal() and len(row.get(name, "")) < 10 for name in ("level", "sample")):
            raise ValueError(f"In entry {number} of {manifest}, `level` and `sample` must be whole numbers.")
        key = int(row["level"]) if "level" in row else None, row["problem"]
        task = tasks[key] = tasks.get(key) or problems.named(*key)
        yield Entry(label, task, int(row.get("sample", counts[key])), str(manifest.parent / row["file"]))
        counts[key] += 1


def _manifest_rows(manifest: Path) -> list[dict[Any, Any]]:
    text = files.read(manifest, MOST_MANIFEST_BYTES)
    try:
        if manifest.suffix == ".csv":
            separator = max(",;\t", key=text.partition("\n")[0].count)  # spreadsheets differ by country
            rows: Any = [row for row in csv.DictReader(io.StringIO(text), delimiter=separator) if any(row.values())]
        elif manifest.suffix == ".jsonl":
            rows = [json.loads(line) for line in text.split("\n") if line.strip()]
        else:
            rows = json.loads(text)
        if not (isinstance(rows, list) and all(isinstance(row, dict) for row in rows)):
            raise ValueError("it is not a list of objects")
    except (ValueError, csv.Error, RecursionError) as error:
        raise ValueError(f"{manifest} is no manifest: {error}. Give a folder, or a CSV of `file,problem`.") from None
    return rows


def _whole(path: Path) -> Path:
    """A link keeps its own name, which tells its number."""
    return path.parent.resolve() / path.name


def _task(path: Path) -> Task:
    named, folder = _PROBLEM_FILE.fullmatch(path.stem), _LEVEL_FOLDER.fullmatch(path.parent.name)
    level = (named and named[1]) or (folder and folder[1])
    return Task(path.stem, int(level) if level else None, int(named[2]) if named else None, path)


def _order(task: Task) -> tuple[int, int, str, str]:
    return task.level or 0, task.number or 0, task.name, str(task.path)
