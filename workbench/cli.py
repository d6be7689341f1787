"""The `workbench` command. Exit status: 0 all correct or built, 1 another verdict, 2 wrong use."""

import argparse
import dataclasses
import json
import re
import shlex
import shutil
import sys
import warnings
from pathlib import Path

from . import __version__, bundled, cell_options, doctor, submission
from .build.toolchain import ToolchainError
from .precision import DTYPES, FLOORS
from .run import Run
from .study import Study
from .views import card
from .views.live import ACTIVITIES
from .worker.protocol import DEFAULT_TIMEOUT_S, Job, StageName


def main(argv: list[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    warnings.formatwarning = lambda message, *_, **__: f"workbench: {message}\n"
    try:
        return int(arguments.command(arguments))
    except (ValueError, OSError, ToolchainError) as error:
        print(f"workbench: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="workbench", description="Check and time CUDA kernels against PyTorch.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    run = commands.add_parser("run", help="build, check and time candidates")
    run.add_argument("problem", help=f"a file in KernelBench's format, or one of: {', '.join(bundled.problems())}")
    run.add_argument("files", nargs="+", type=Path, metavar="file", help="a ModelNew module or a saved cell")
    run.add_argument("--size", action="append", default=[], metavar="NAME=N", help="override a size; repeatable")
    run.add_argument("--dtype", choices=list(DTYPES), default="fp32")
    run.add_argument("--precision", choices=list(FLOORS), help="a looser class than the dtype's")
    run.add_argument("--baseline", default="eager", help="eager, compile or a stored version's name")
    run.add_argument("--timeout", type=float, default=DEFAULT_TIMEOUT_S, metavar="S", help="default: %(default)g")
    run.add_argument("--results", type=Path, metavar="DIR", help="default: ./results")
    run.add_argument("--emulate", action="store_true", help="run kernels on the CPU even if there is a GPU")
    run.set_defaults(command=_run)

    build = commands.add_parser("build", help="compile and inspect a candidate; needs no GPU")
    build.add_argument("file", type=Path)
    build.add_argument("--arch", type=_arch, help="default: this GPU's, or sm_90")
    build.add_argument(
        "--block", type=int, metavar="N", help="threads, for occupancy; default: the launch bound, or 256"
    )
    build.add_argument("--shared-bytes", type=int, default=0, metavar="N", help="dynamic shared memory, for occupancy")
    build.add_argument("--sass", action="store_true", help="list the machine code beside its source lines")
    build.add_argument("--ptx", action="store_true", help="list the PTX beside its source lines")
    build.set_defaults(command=_build)

    for command in (run, build):
        command.add_argument("--stock", action="store_true", help="build extensions by PyTorch's own, slow route")
        command.add_argument("--json", action="store_true", help="print one JSON object a line")

    report = commands.add_parser("report", help="write studies or a notebook as one HTML file, or their table as CSV")
    report.add_argument(
        "sources", nargs="+", type=Path, metavar="source", help="a notebook, a study or results folders"
    )
    report.add_argument("--output", "-o", type=Path, required=True, metavar="FILE", help="ends in .html or .csv")
    report.add_argument("--execute", action="store_true", help="run the notebook first")
    report.set_defaults(command=_report)

    commands.add_parser("doctor", help="say what works here, and how to get the rest").set_defaults(command=_doctor)

    init = commands.add_parser("init", help="copy the notebooks into a folder")
    init.add_argument("folder", nargs="?", type=Path, default=Path())
    init.set_defaults(command=_init)
    return parser


def _arch(text: str) -> str:
    if not re.fullmatch(r"sm_\d{2,3}[af]?", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form sm_90 or sm_90a")
    return text


def _run(arguments: argparse.Namespace) -> int:
    sizes = dict(map(cell_options.size, arguments.size))
    study = Study(arguments.problem, sizes, arguments.dtype, arguments.precision, arguments.baseline, arguments.results)
    # A wrong path stops it before any work.
    given = [submission.read(path, None, "", arguments.stock) for path in arguments.files]
    status = 0
    for each in given:
        run = study._judge(each, arguments.timeout, _progress, arguments.emulate)
        run._follow_fault(_progress)
        _status_line("")
        print(json.dumps(run.to_dict()) if arguments.json else run, flush=True)
        status |= run.verdict != "correct"
    return status


def _build(arguments: argparse.Namespace) -> int:
    given = submission.read(arguments.file, None, "", arguments.stock)
    job = Job(None, given.candidate, arch=arguments.arch, path=given.path, notes=given.notes)
    run = Run(submission.judge(given, job, _progress))
    _status_line("")
    fields, sections = run.to_dict(), [card.text(run, with_kernels=False)]
    if run.kernels:
        inspection = run.inspect(arguments.block, arguments.shared_bytes)
        listings = {kind: repr(getattr(run, kind)()) for kind in ("sass", "ptx") if getattr(arguments, kind)}
        fields |= {"kernels": list(map(dataclasses.asdict, inspection.kernels)), **listings}
        sections += [repr(inspection), *listings.values()]
    print(json.dumps(fields) if arguments.json else "\n\n".join(sections))
    return int(run.verdict != "built")


def _report(arguments: argparse.Namespace) -> int:
    from . import reports

    print(f"Wrote {reports.write(arguments.sources, arguments.output, arguments.execute)}")
    return 0


def _progress(stage: StageName) -> None:
    _status_line(f"{ACTIVITIES[stage]}...")


def _status_line(text: str) -> None:
    if sys.stderr.isatty():
        print(f"\r\x1b[K{text}", end="", file=sys.stderr, flush=True)


def _doctor(_: argparse.Namespace) -> int:
    findings = doctor.examine()
    print(*findings, sep="\n")
    return int(any(finding.state == "broken" for finding in findings))


def _init(arguments: argparse.Namespace) -> int:
    notebooks = arguments.folder / "notebooks"
    (arguments.folder / "results").mkdir(parents=True, exist_ok=True)
    ours = bundled.folder("notebooks")
    for source in sorted(path for pattern in ("*.ipynb", "*.cuh", "solutions/*.cu") for path in ours.glob(pattern)):
        if (copy := notebooks / source.relative_to(ours)).exists():
            print(f"Kept your {copy}")
        else:
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, copy)
            print(f"Wrote {copy}")
    print(f"Next: jupyter lab {shlex.quote(str(notebooks / '00_tour.ipynb'))}")
    return 0
