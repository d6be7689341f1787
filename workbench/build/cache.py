"""Build products, kept by the content that made them."""

import hashlib
import os
import shutil
from collections.abc import Callable
from pathlib import Path


def root() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "kernel-workbench"
    return Path(os.environ.get("WORKBENCH_CACHE") or default).expanduser().absolute()


def entry(kind: str, key: object, fill: Callable[[Path], None]) -> Path:
    """The folder for `key`, made by `fill` if it is not there. Nothing is kept of a `fill` that raises.

    The lock is the operating system's, so it ends with a killed holder, and the rename publishes the folder
    whole.
    """
    import fcntl  # absent on Windows, which can still read stored studies

    folder = root() / f"{kind}-{hashlib.sha256(repr(key).encode()).hexdigest()[:32]}"
    if folder.is_dir():
        return folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    with folder.with_suffix(".lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.is_dir():
            partial = folder.with_suffix(".partial")
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir()
            try:
                fill(partial)
                partial.rename(folder)
            finally:
                shutil.rmtree(partial, ignore_errors=True)
    return folder
