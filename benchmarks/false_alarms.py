"""Our verdicts on candidates that ought to be right: problems as their own candidates, and others' solutions.

It prints each one that is not `correct`, for a person to read, and KernelBench's verdict beside it.
"""

import argparse
import collections
import functools
import multiprocessing
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import workbench as wb


def outcome(item: str, results: Path) -> str:
    source, _, problem = item.rpartition("=")
    itself = Path(problem).read_text() + "\nModelNew = Model\n"
    run = wb.Study(problem, results=results).run(source or itself, Path(source or problem).stem)
    if run.verdict != "correct":
        print(f"{run.name}: {run.verdict} ({run.cause}); KernelBench: {run.kernelbench}. {run.reason}", flush=True)
    return f"{'solution' if source else 'problem'}: {run.verdict} ({run.cause}); KernelBench: {run.kernelbench}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("items", nargs="+", metavar="[FILE=]PROBLEM")
    parser.add_argument("--results", type=Path, help="a folder in which to keep the records")
    parser.add_argument("--jobs", type=int, default=2)
    arguments = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as scratch,
        ProcessPoolExecutor(arguments.jobs, multiprocessing.get_context("spawn")) as pool,
    ):
        judge = functools.partial(outcome, results=arguments.results or Path(scratch))
        outcomes = collections.Counter(pool.map(judge, arguments.items))
    print(*(f"{count:>4}  {name}" for name, count in sorted(outcomes.items())), sep="\n")


if __name__ == "__main__":
    main()
