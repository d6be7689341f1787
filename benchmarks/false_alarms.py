"""Our verdicts on candidates that ought to be right: others' solutions, or else the problems as their own candidates.

It prints each one that is not `correct`, for a person to read, and KernelBench's verdict beside it.
"""

import argparse
import json
import tempfile
from pathlib import Path

import workbench as wb


def as_candidates(problems: Path, folder: Path) -> Path:
    folder.mkdir()
    listed = []
    for number, path in enumerate(sorted(problems.rglob("*.py"))):
        (folder / f"{number}.py").write_text(path.read_text() + "\nModelNew = Model\n")
        listed.append({"file": f"{number}.py", "problem": str(path.absolute())})
    (folder / "manifest.json").write_text(json.dumps(listed))
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", type=Path)
    parser.add_argument("folders", nargs="*", type=Path, metavar="FOLDER", help="of solutions")
    parser.add_argument("--results", type=Path, help="a folder in which to keep the records")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folders = arguments.folders or as_candidates(arguments.problems, Path(scratch, "itself"))
        table = wb.batch(folders, arguments.problems, results=arguments.results or scratch).table()
    table = table[table.verdict != "missing"]
    for row in table[table.verdict != "correct"].itertuples():
        print(f"{row.label}, {row.problem}: {row.verdict} ({row.cause}); KernelBench: {row.kernelbench}. {row.reason}")
    print(table.groupby(["verdict", "cause", "kernelbench"], dropna=False).size().to_string())


if __name__ == "__main__":
    main()
