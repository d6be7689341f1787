import ast

import pytest

from workbench.build import headers

from sources import SOFTMAX_CELL, module, problem

RICH_CELL = """\
#include "twice.cuh"
#include "twice.cuh"
#define n 32
template <class T, int STEP> __global__ void scale(const T* x, T* y, float by) {
  int i = blockIdx.x * STEP + threadIdx.x;
  half two = half(1) + half(1);
  y[i] = twice(x[i]) * by / (float)two;
}
__global__ void shift(float4* y, const float* bias) { y[threadIdx.x].x += 0 * bias[0]; }
__global__ void shift(int* y) {}

def forward(self, x):
    y = torch.empty_like(x)
    scale.of("float", n)[x.numel() // n, (n, 1)](x, y, 3)
    shift[1, n, 16](y, self.layer.bias)
    return self.layer(y)
"""


@pytest.fixture
def rich_study(open_study, monkeypatch):
    monkeypatch.setitem(headers.defined, "twice.cuh", "#pragma once\n__device__ float twice(float x) { return 2 * x; }")
    return open_study(problem("return self.layer(3 * x)", init="self.layer = torch.nn.Linear(n, n)"), {"n": 96})


def test_an_export_builds_with_stock_torch_and_gets_the_cells_verdict(rich_study, tmp_path):
    cell = rich_study.run(RICH_CELL)
    path = cell.export(tmp_path / "new" / "exported.py")
    exported = rich_study.run(path)
    assert "workbench" not in path.read_text()
    assert (exported.verdict, exported.error) == ("correct", cell.error)
    assert {(k.name, k.registers) for k in exported.kernels} == {(k.name, k.registers) for k in cell.kernels}


def test_an_export_leaves_the_problems_names_alone(study, tmp_path):
    text = study.run(
        "#define cols 7\n" + SOFTMAX_CELL.replace("int cols", "int c_").replace("cols", "c_") + "    cols\n"
    )
    tree = ast.parse(text.export(tmp_path / "exported.py").read_text())
    assigned = {node.targets[0].id for node in tree.body if isinstance(node, ast.Assign)}
    assert assigned == {"_extension", "softmax_rows", "BLOCK", "cols_cell"}


def test_a_module_exports_as_its_clean_text(study, tmp_path):
    assert study.run(f"Title\n```\n{module()}```").export(tmp_path / "out.py").read_text() == module()


@pytest.mark.parametrize("source", ["__global__ void k() {}\n", "oops;\n" + SOFTMAX_CELL])
def test_what_cannot_run_is_not_exported(study, tmp_path, source):
    with pytest.raises(ValueError, match="export"):
        study.run(source).export(tmp_path / "out.py")
    assert not (tmp_path / "out.py").exists()
