"""Unmodified `load_inline` files, and cells with C++ launchers."""

import pytest

from workbench import gpu

from sources import problem

pytestmark = pytest.mark.slow

KERNEL = """\
__global__ void twice_kernel(const float* x, float* y) {
  y[blockIdx.x] = 2 * x[blockIdx.x];
}
torch::Tensor twice(torch::Tensor x) {
  auto y = torch::empty_like(x);
  twice_kernel<<<x.numel(), 1
>>>(x.data_ptr<float>(), y.data_ptr<float>());
  return y;
}
"""
FILE = f'''\
import torch
from torch.utils.cpp_extension import load_inline
source = """
{KERNEL}"""
ext = load_inline("same_name", "torch::Tensor twice(torch::Tensor);", source, functions=["twice"])
class ModelNew(torch.nn.Module):
    def forward(self, x):
        return ext.twice(x)
'''


@pytest.fixture
def study(open_study):
    return open_study(problem("return 2 * x"))


@pytest.mark.parametrize(
    "source", [FILE, KERNEL + "def forward(self, x):\n    return twice(x)\n"], ids=["file", "cell"]
)
def test_it_builds_and_shows_its_kernels_from_the_cache_too(study, source):
    for run in (study.run(source), study.run(source)):
        assert (run.verdict, run.kernels[0].name) == ("correct" if gpu.find() else "untested", "twice_kernel")


def test_an_error_stands_on_its_line_within_the_string(study):
    run = study.run(FILE.replace("2 * x", "two * x"))
    assert (run.verdict, run.diagnostics[0].line) == ("compile_error", 5)
