"""Records on disk: one JSON file a run, never rewritten, so writers need no lock."""

import dataclasses
import json
import os
import re
import secrets
import warnings
from pathlib import Path

from .decoding import decode
from .records import FORMAT, Record


def default_results() -> Path:
    """`./results`, or the one beside `notebooks/` when a notebook in that folder asks."""
    here = Path.cwd()
    beside = here.parent / "results"
    return beside if here.name == "notebooks" and beside.is_dir() else here / "results"


def slug(name: str) -> str:
    """A name made safe as one part of a path."""
    return re.sub(r"[^A-Za-z0-9_-]+", "-", name)[:80].strip("-") or "unnamed"


class Store:
    def __init__(self, results: Path, problem_name: str) -> None:
        self.folder = results.expanduser().absolute() / slug(problem_name)
        self._read: dict[str, tuple[int, Record | None]] = {}

    def save(self, record: Record) -> None:
        """A reader sees the whole file or none of it, wherever the writer is killed."""
        stamp = re.sub(r"\D", "", record.created)[:14]
        path = self.folder / f"{stamp}-{slug(record.candidate.name)}-{secrets.token_hex(4)}.json"
        partial = path.with_suffix(".partial")
        self.folder.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("x", encoding="utf-8") as file:
                file.write(json.dumps(dataclasses.asdict(record), indent=1, allow_nan=False))
                file.flush()
                os.fsync(file.fileno())
            partial.rename(path)
        finally:
            partial.unlink(missing_ok=True)

    def records(self) -> list[Record]:
        """Every readable record, oldest first, with those that other processes have added."""
        known, self._read = self._read, {}
        for path in self.folder.glob("*.json"):
            try:
                modified = path.lstat().st_mtime_ns
            except FileNotFoundError:
                continue
            unchanged = path.name in known and known[path.name][0] == modified
            self._read[path.name] = known[path.name] if unchanged else (modified, _load(path))
        return sorted((record for _, record in self._read.values() if record), key=lambda r: r.created)


def _load(path: Path) -> Record | None:
    try:
        data = json.loads(path.read_bytes())
        version = data.get("format") if isinstance(data, dict) else None
        if not isinstance(version, int):
            raise ValueError("it has no format number")
        if version <= FORMAT:
            return decode(Record, data)
        message = f"Skipped {path}: it is in the newer format {version}. Upgrade kernel-workbench to read it."
    except (OSError, ValueError, RecursionError) as error:
        message = f"Skipped the damaged record {path}: {error}. Restore or delete the file."
    warnings.warn(message, stacklevel=2)
    return None
