"""The emulator's modelled sectors and bank conflicts beside Nsight Compute's. Needs a GPU and its counters."""

import csv
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import workbench as wb

SOURCE = Path(__file__).with_name("transposes.cu")
ROWS, COLS = 256, 128
KERNELS = ("naive", "tiled", "padded", "strided")

# The hardware's own conflict counters also count replays that have other causes, so they are shown for reference.
METRICS = {
    "load sectors": ("l1tex__t_sectors_pipe_lsu_mem_global_op_ld.sum", "sectors", {"load"}),
    "store sectors": ("l1tex__t_sectors_pipe_lsu_mem_global_op_st.sum", "sectors", {"store"}),
    "bank conflicts": ("derived__memory_l1_wavefronts_shared_excessive", "bank_conflicts", {"load", "store"}),
    "hardware's conflicts": ("l1tex__data_bank_conflicts_pipe_lsu_mem_shared.sum", "bank_conflicts", {"load", "store"}),
}


def measured() -> dict[str, dict[str, str]]:
    launch = f"import torch, workbench; forward = workbench.cuda({SOURCE.read_text()!r}).forward\n"
    launch += f"forward(None, torch.rand({ROWS}, {COLS}).cuda()); torch.cuda.synchronize()"
    counters = ",".join(metric for metric, *_ in METRICS.values() if metric.startswith("l1tex"))
    command = ["ncu", "--clock-control", "none", "--cache-control", "all", "-k", f"regex:^({'|'.join(KERNELS)})$"]
    command += ["--section", "SourceCounters", "--metrics", counters, "--csv", "--page", "raw", "--print-units", "base"]
    output = subprocess.run(
        [*command, sys.executable, "-c", launch], env=os.environ | {"LC_ALL": "C"}, capture_output=True, text=True
    ).stdout
    rows = csv.DictReader(line for line in output.splitlines() if line.startswith('"'))
    found = {row["Kernel Name"].partition("(")[0]: row for row in rows}
    return found if found.keys() >= set(KERNELS) else sys.exit(f"ncu measured nothing:\n{output}")


def main() -> None:
    with tempfile.TemporaryDirectory() as results:
        run = wb.Study("transpose", {"rows": ROWS, "cols": COLS}, results=results, emulate=True).run(SOURCE)
    print(run)
    counted = measured()
    print(f"{'':<32}{'modelled':>10}{'ncu':>10}")
    for kernel in KERNELS:
        for label, (metric, field, accesses) in METRICS.items():
            rows = (row for row in run.modelled if row.kernel == kernel and row.access in accesses)
            modelled = sum(getattr(row, field) or 0 for row in rows)
            print(f"{kernel:<10}{label:<22}{modelled:>10,}{counted[kernel].get(metric, 'none'):>10}")


if __name__ == "__main__":
    main()
