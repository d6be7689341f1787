"""Small problems and candidates that several test files use."""

import textwrap
from pathlib import Path

ROOT = Path(__file__).parents[1]

SOFTMAX_CELL = """\
#define BLOCK 32
__global__ void softmax_rows(const float* x, float* y, int cols) {
  x += (size_t)blockIdx.x * cols;
  y += (size_t)blockIdx.x * cols;
  float top = -INFINITY, sum = 0;
  for (int c = threadIdx.x; c < cols; c += BLOCK) top = fmaxf(top, x[c]);
  for (int m = 16; m; m /= 2) top = fmaxf(top, __shfl_xor_sync(~0u, top, m));
  for (int c = threadIdx.x; c < cols; c += BLOCK) sum += expf(x[c] - top);
  for (int m = 16; m; m /= 2) sum += __shfl_xor_sync(~0u, sum, m);
  for (int c = threadIdx.x; c < cols; c += BLOCK) y[c] = expf(x[c] - top) / sum;
}

def forward(self, x):
    y = torch.empty_like(x)
    softmax_rows[len(x), BLOCK](x, y, x.shape[1])
    return y
"""


def softmax_cell_with(statement):
    """The statement runs first in the kernel, on line 3."""
    return SOFTMAX_CELL.replace("  x += ", f"  {statement}\n  x += ")


def _model(name, body, arguments, init):
    return (
        f"import torch\nclass {name}(torch.nn.Module):\n"
        f"    def forward(self, {arguments}):\n{textwrap.indent(body, ' ' * 8)}\n"
        f"    def __init__(self):\n        super().__init__()\n{textwrap.indent(init, ' ' * 8)}\n"
    )


def module(body="return x.softmax(1)", arguments="x", init=""):
    """A ModelNew whose body starts on line 4."""
    return _model("ModelNew", body, arguments, init)


def problem(body, inputs="torch.rand(n, n)", arguments="x", init=""):
    functions = f"def get_inputs():\n    return [{inputs}]\ndef get_init_inputs():\n    return []\n"
    return _model("Model", body, arguments, init) + "n = 64\n" + functions
