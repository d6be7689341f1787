"""Writes the course's fastest versions, from the recordings, into the table in docs/benchmarks.md."""

import sys
import tempfile
from pathlib import Path

import workbench as wb
from workbench.views.rendering import duration

PAGE = Path(__file__).parents[1] / "docs/benchmarks.md"
MARK = "<!-- course.py writes from here to the end. -->\n"

FASTEST = {
    "transpose": "wide",
    "softmax": "one-read",
    "layer_norm": "one-read",
    "matmul": "fetch-ahead",
    "linear_leaky_relu": "split",
    "transformer_block": "split",
}
HEADS = (
    "Problem",
    "Version",
    "Time",
    "Error",
    "Of the copy bandwidth",
    "Against eager",
    "`torch.compile` against eager",
)


def cells(problem: str, name: str, results: str) -> tuple[str, list[str]]:
    """The GPU's name, and a row."""
    study = wb.Study(problem, results=results).recorded()
    run, compiled_us = study[name], study._history.series().compiled_us
    if run.verdict != "correct" or not compiled_us:
        raise ValueError(f"{name} of {problem} is {run.verdict}, or torch.compile was not timed.")
    share = f"{run.share_of_floor:.0%}" if run.bound == "memory" else ""
    error = f"{run.error:.1e}" if run.error else "0"
    speedups = (f"{run.speedup:.2f}×", f"{run.reference_us / compiled_us:.2f}×")
    return run.device, [f"`{problem}`", f"`{name}`", duration(run.time_us), error, share, *speedups]


def main() -> None:
    try:
        with tempfile.TemporaryDirectory() as results:
            devices, rows = zip(*(cells(problem, name, results) for problem, name in FASTEST.items()), strict=True)
    except (KeyError, ValueError) as error:
        sys.exit(f"{error} Run benchmarks/record.py on a GPU first.")
    lines = [f"| {' | '.join(row)} |" for row in (HEADS, ["---"] * len(HEADS), *rows)]
    caption = f"`course`, from the recordings on {', '.join(dict.fromkeys(devices))}. All are `correct` at fp32."
    PAGE.write_text(PAGE.read_text().partition(MARK)[0] + "\n".join([MARK, caption, "", *lines, ""]))


if __name__ == "__main__":
    main()
