"""One call of a candidate in a fresh process, for a tool such as compute-sanitizer to watch.

Run as `python -m workbench.worker.alone FOLDER`. It reads a Setup and a Job there, and writes what went wrong, if
anything did.
"""

import os
import pickle
import sys
from pathlib import Path

import torch

from .. import gpu
from ..build import cell as cell_build
from ..measure.reference import Reference
from ..measure.threads import Threads
from . import failures, loading, printing
from .link import Link
from .protocol import OUTCOME_FILE, REQUEST_FILE, Job, Setup


def main(folder: Path) -> None:
    setup: Setup
    job: Job
    setup, job = pickle.loads((folder / REQUEST_FILE).read_bytes())
    setup.adopt()
    printing.silence(1)
    torch.set_grad_enabled(False)
    link, outcome, arch = Link(None), "", job.arch or gpu.arch()
    try:
        assert job.problem
        link.enter("prepare")
        reference = Reference(job.problem, torch.device("cuda", 0))
        link.use_gpu(str(torch.cuda.get_device_properties(0).uuid))
        link.enter("load")
        threads = Threads()
        names = loading.run_source(job.candidate, cell_build.build(job.candidate, arch), arch, link, job.path)
        model = reference.place(loading.make_model(job.candidate, names, reference))
        link.take_turn()
        model(*reference.draw(1))
        threads.wait()
        torch.cuda.synchronize()
    except BaseException as error:
        outcome = (failures.of_problem if link.stage == "prepare" else failures.of_candidate)(error).reason
    link.end_turn()
    (folder / OUTCOME_FILE).write_text(outcome, encoding="utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
    os._exit(0)  # whatever threads the candidate has left
