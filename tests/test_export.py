import ast
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch.utils import cpp_extension

from workbench.export import python_parts
from workbench.source import headers

from sources import ROOT, SOFTMAX_CELL, module, problem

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


@pytest.mark.slow
@pytest.mark.parametrize("route", ["split", "stock"])
def test_an_export_builds_by_either_route_and_gets_the_cells_verdict(rich_study, tmp_path, route):
    cell = rich_study.run(RICH_CELL)
    path = cell.export(tmp_path / "new" / "exported.py")
    exported = rich_study.run(path, stock=route == "stock")
    assert "workbench" not in path.read_text()
    assert (exported.route, exported.verdict, exported.error) == (route, "correct", cell.error)
    assert {(k.name, k.registers) for k in exported.kernels} == {(k.name, k.registers) for k in cell.kernels}


@pytest.mark.slow
def test_an_export_that_uses_wgmma_builds_with_nothing_but_torch(study, tmp_path):
    """A new Python is told of an H100, and of no toolkit. Its environment is not activated, so PATH lacks ninja."""
    source = Path(__file__).with_name("wgmma.cuh").read_text() + "def forward(self, x):\n    times_sixteen\n"
    path = study.run(source, emulate=True).export(tmp_path / "exported.py", force=True)
    program = (
        "import torch; torch.cuda.device_count = lambda: 1; torch.cuda.get_device_capability = lambda _: (9, 0)\n"
        "import exported; assert exported._extension.launch"
    )
    settings = {"PATH": "/usr/local/bin:/usr/bin:/bin", "TORCH_EXTENSIONS_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-c", program], cwd=path.parent, env=settings, check=True)


BOX_CELL = """\
#include "hopper.cuh"
__global__ void last_rows(const __grid_constant__ CUtensorMap x, bf16* y) {
  __shared__ __align__(1024) bf16 box[8][64];
  __shared__ Barrier landed;
  if (threadIdx.x == 0) landed.init(1), landed.arrive_and_expect(sizeof box), load_box(box, x, 8, 64, landed);
  __syncthreads();
  landed.wait(0);
  int row = threadIdx.x / 64, col = threadIdx.x % 64;
  y[threadIdx.x] = box[row][swizzled(row, col)];
}

def forward(x):
    y = x.new_empty(8, 64)
    last_rows[1, 512](tensor_map(x.t().contiguous(), (8, 64), swizzle=128), y)
    return y
"""


@pytest.mark.slow
def test_a_tensor_map_works_in_a_cell_when_loaded_and_when_exported(open_study, tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT / "notebooks")
    study = open_study(
        "import torch\ndef reference(x): return x.t()[8:, 64:].clone()\n"
        "def get_inputs(): return [torch.randn(128, 16, dtype=torch.bfloat16)]\n",
        {},
    )
    cell, x = (
        study.run(BOX_CELL),
        torch.randn(128, 16, device="cuda" if torch.cuda.is_available() else "cpu").bfloat16(),
    )
    assert cell.verdict == study.run(cell.export(tmp_path / "exported.py")).verdict == "correct"
    assert torch.equal(cell.load()(x), x.t()[8:, 64:])
    assert list(cell.expect(bank_conflicts=0, traffic=9).ungraded) == ["traffic"]  # Only its stores could be counted.


def test_a_name_that_the_problem_has_too_is_changed_only_where_it_is_the_cells_global():
    cell = """\
eps = 1
def shifted(x, eps): return x + eps
class Layer:
    def helper(self): return eps
def helper():
    global eps
    eps += 1
    return shifted(10, eps=eps), Layer().helper()
"""
    python, renamed = python_parts.without_clashes(cell, problem := "eps = helper = 100", set())
    exec(f"{problem}\n{python}", names := {})
    assert names[renamed["helper"]]() == (12, 2) and names["eps"] == names["helper"] == 100


OWN_BACKWARD = """\
import torch
class Twice(torch.autograd.Function):
    def forward(context, x):
        return 2 * x
    def backward(context, gradient):
        return 2 * gradient
def forward(self, x):
    return Twice.apply(x)
"""


@pytest.mark.parametrize(
    ("source", "is_refused"),
    [
        ("__global__ void k() {}\ndef forward(self, x):\n    return x + x.detach()\n", True),
        (f"__global__ void k() {{}}\n{OWN_BACKWARD}", False),
        ("%%cuda\ndef forward(self, x):\n    return 2 * x\n", False),
    ],
    ids=["kernel", "own backward", "no kernel"],
)
def test_a_gradient_through_a_cell_is_right_or_an_error(open_study, tmp_path, monkeypatch, source, is_refused):
    path = open_study(problem("return 2 * x")).run(source).export(tmp_path / "exported.py")
    monkeypatch.setattr(cpp_extension, "load_inline", lambda **_: None)
    x = torch.rand(4, requires_grad=True)
    result = runpy.run_path(str(path))["ModelNew"]()(x=x)
    assert torch.equal(result, 2 * x)
    if is_refused:
        with pytest.raises(RuntimeError, match="has no backward"):
            result.sum().backward()
    else:
        assert torch.autograd.grad(result.sum(), x)[0].tolist() == [2] * 4


def test_an_export_leaves_the_problems_names_alone(study, tmp_path):
    text = study.run(
        "#define cols 7\n" + SOFTMAX_CELL.replace("int cols", "int c_").replace("cols", "c_") + "    cols\n"
    )
    tree = ast.parse(text.export(tmp_path / "exported.py").read_text())
    assigned = {ast.unparse(node.targets[0]) for node in tree.body if isinstance(node, ast.Assign)}
    assert assigned == {"_extension", "softmax_rows", "BLOCK", "cols_cell", "ModelNew.forward"}


def test_a_module_exports_as_its_clean_text(study, tmp_path):
    assert study.run(f"Title\n```\n{module()}```").export(tmp_path / "out.py").read_text() == module()


def test_a_wrong_version_is_exported_only_by_force(study, tmp_path):
    run = study.run(module("return x * 0"))
    with pytest.raises(ValueError, match="force=True"):
        run.export(tmp_path / "out.py")
    assert run.export(tmp_path / "out.py", force=True).read_text() == run.source


@pytest.mark.parametrize("source", ["__global__ void k() {}\n", "oops;\n" + SOFTMAX_CELL])
def test_what_cannot_run_is_not_exported(study, tmp_path, source):
    with pytest.raises(ValueError, match="export"):
        study.run(source).export(tmp_path / "out.py")
    assert not (tmp_path / "out.py").exists()
