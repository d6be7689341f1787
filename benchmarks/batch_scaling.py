"""The time and the memory of a batch of trivial jobs, beside those of one ten times as long."""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

CANDIDATE = "def forward(self, x):\n    return x.softmax(1)  # {}\n"


def measure(count: int) -> tuple[float, int, int]:
    """Seconds, with the start-up, and the most memory of the command and of its workers' parent."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for number in range(count):
            (folder / f"{number}.cu").write_text(CANDIDATE.format(number))
        (folder / "manifest.csv").write_text("file,problem\n" + "".join(f"{n}.cu,softmax\n" for n in range(count)))
        options = ["bundled", folder, "--size=rows=4", "--size=cols=4", f"--results={folder / 'results'}"]
        started, own_bytes, parent_bytes = time.time(), 0, 0
        with subprocess.Popen([sys.executable, "-m", "workbench", "batch", *options], stderr=subprocess.DEVNULL) as run:
            process = psutil.Process(run.pid)
            while run.poll() is None:
                try:
                    own_bytes = max(own_bytes, process.memory_info().rss)
                    parent_bytes = max([parent_bytes, *(each.memory_info().rss for each in process.children())])
                except psutil.Error:
                    pass
                time.sleep(0.5)
        return time.time() - started, own_bytes, parent_bytes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=200)
    jobs = parser.parse_args().jobs
    found = {count: measure(count) for count in (jobs, 10 * jobs)}
    for count, (elapsed_s, own_bytes, parent_bytes) in found.items():
        print(f"{count:>6} jobs: {elapsed_s:.1f} s, {own_bytes >> 20} MiB, and {parent_bytes >> 20} MiB in the parent")
    print(f"The longer takes {found[10 * jobs][0] / found[jobs][0]:.2f} times as long.")


if __name__ == "__main__":
    main()
