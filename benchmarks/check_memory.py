"""The GPU memory that a whole run takes on a 2 GiB input, beside the float64 reference alone. Needs an idle GPU."""

import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable

import pynvml

INPUT_BYTES = 2 << 30
BODIES = ("x.relu()", "x.softmax(1)", "x.sum(1)")

PROBLEM = """\
import torch
class Model(torch.nn.Module):
    def forward(self, x):
        return {}
def get_inputs():
    return [torch.rand(32768, 16384)]
def get_init_inputs():
    return []
"""
ALONE = "x = torch.rand(32768, 16384, dtype=torch.float64, device='cuda'); Model()(x); import time; time.sleep(0.2)"


def peak_bytes(work: Callable[[], object]) -> int:
    """As the driver counts it, so with the CUDA context and with what torch has cached."""
    gpu, is_done = pynvml.nvmlDeviceGetHandleByIndex(0), threading.Event()
    readings = [pynvml.nvmlDeviceGetMemoryInfo(gpu).used]

    def watch() -> None:
        while not is_done.wait(0.001):
            readings.append(pynvml.nvmlDeviceGetMemoryInfo(gpu).used)

    threading.Thread(target=watch, daemon=True).start()
    work()
    is_done.set()
    return max(readings) - readings[0]


def python(code: str) -> None:
    subprocess.run([sys.executable, "-c", code], check=True)
    time.sleep(0.5)  # for the driver to free it all


def main() -> None:
    pynvml.nvmlInit()
    for body in BODIES:
        source = PROBLEM.format(body)
        with tempfile.TemporaryDirectory() as results:
            run = f"workbench.Study({source!r}, results={results!r}).run({source + 'ModelNew = Model'!r})"
            ours = peak_bytes(lambda run=run: python(f"import workbench; assert {run}.time_us"))
        alone = peak_bytes(lambda source=source: python(source + ALONE))
        print(
            f"{body:<14} a run {ours / 2**30:.2f} GiB; float64 alone {alone / 2**30:.2f} GiB; "
            f"the difference is {(ours - alone) / INPUT_BYTES:.2f} times the input"
        )


if __name__ == "__main__":
    main()
