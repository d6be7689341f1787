"""Unmodified `load_inline` files, and cells with C++ launchers."""

import re
import subprocess
import sys
import time

import psutil
import pytest
import torch
from torch.utils import cpp_extension

import workbench as wb
from workbench.build import cache, extension, process, request, toolchain
from workbench.cli import main

from sources import problem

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
        assert (run.verdict, run.kernels[0].name) == ("correct", "twice_kernel")


def test_an_error_stands_on_its_line_within_the_string(study):
    run = study.run(FILE.replace("2 * x", "two * x"))
    assert (run.verdict, run.diagnostics[0].line) == ("compile_error", 5)


def test_a_kernel_edit_compiles_and_links_no_host_code(monkeypatch):
    prototype, commands, run = "torch::Tensor twice(torch::Tensor);", [], process.run
    wb.load_inline("edited", prototype, KERNEL, functions="twice")
    monkeypatch.setattr(process, "run", lambda command, *rest: commands.append(command) or run(command, *rest))
    wb.load_inline("edited", prototype, KERNEL.replace("= 2", f"=\n\n{time.time()}"), functions="twice")
    assert [{"-E", "-fatbin", "-c", "-shared"}.intersection(command) for command in commands] == [{"-E"}, {"-fatbin"}]


@pytest.mark.parametrize(
    ("old", "new", "cause", "line", "words"),
    [
        ('"torch::Tensor twice(torch::Tensor);"', '""', "undeclared_function", 14, "twice(torch::Tensor x);"),
        ("y;\n}\n", "y;\n}\nPYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {}", "two_modules", 14, "Remove one"),
        (', functions=["twice"]', "", "no_module", 14, "functions=[...]"),
        ("twice(torch::Tensor);", "twice(torch::Tensor&);", "link", 7, "never defined"),
        ("return y;", "return z;", "compiler", 11, "'z'"),
        ("x.numel(), 1", "x.numel(), 1, 0, at::cuda::getCurrentCUDAStream()", "missing_include", 9, "CUDAContext.h"),
        ("y[blockIdx.x] =", "nvcuda::wmma::fill_fragment(0); y[0] =", "missing_include", 5, "<mma.h>"),
        ("__global__", '#include "absent.h"\n__global__', "missing_include", 4, "absent.h"),
        ('["twice"]', '["twice"], extra_cuda_cflags=["-arch=sm_35"]', "wrong_architecture", None, "Remove your own"),
        ('["twice"]', '["twice"], extra_cuda_cflags=["--fastest"]', "compiler", None, "--fastest"),
        ("y.data_ptr<float>()", "y.data_ptr<int>()", "compiler", 10, "cannot convert"),
        ("twice_kernel<<<x.numel(), 1\n>>>", "twice_kernel\n", "compiler", 9, "so launch it"),
        ("torch::Tensor twice(torch::Tensor x) {", "__device__ void d() {}\nvoid f() { d(); }\n"
         "torch::Tensor twice(torch::Tensor x) {", "compiler", 8, "cannot be called from host"),
        ("__global__ void twice_kernel(const float* x, float* y) {", "int h() { return 1; }\n"
         "__global__ void twice_kernel(const float* x, float* y) { h();", "compiler", 5, "__host__ function"),
    ],
)  # fmt: skip
def test_a_mistake_is_named_on_its_line_without_a_stock_build(study, old, new, cause, line, words):
    run = study.run(FILE.replace(old, new))
    assert (run.verdict, run.cause, run.diagnostics[0].line) == ("compile_error", cause, line), run.reason
    assert words in run.reason and "stock" not in run.record.stages_s


def test_a_host_compiler_that_nvcc_refuses_gets_its_remedy(tmp_path, monkeypatch):
    (tmp_path / "gcc").write_text('#!/bin/sh\nexec gcc -U__GNUC__ -D__GNUC__=99 "$@"\n')
    (tmp_path / "gcc").chmod(0o755)
    monkeypatch.setenv("CC", str(tmp_path / "gcc"))
    with pytest.raises(wb.BuildError, match="of that version beside yours"):
        wb.cuda("__global__ void k() {}")


def test_a_condition_on_a_headers_macro_goes_as_in_stock(study):
    guarded = "#if defined(TORCH_CHECK) && CUDART_VERSION > 11000\n__global__ void seen() {}\n#else\n#error\n#endif\n"
    run = study.run(FILE.replace("__global__", guarded + "__global__"))
    assert (run.route, [kernel.name for kernel in run.kernels]) == ("split", ["seen", "twice_kernel"])


@pytest.mark.slow
def test_what_cannot_be_split_takes_the_stock_route_and_says_why(study):
    run = study.run(FILE.replace("__global__", "__managed__ int shared_with_host;\n__global__"))
    assert (run.route, run.kernels[0].name) == ("stock", "twice_kernel") and "__managed__" in run.notes[0]
    assert [row.line for row in run.sass().rows if "STG" in "".join(row.instructions)] == [6]


def test_a_build_inside_a_method_is_reached_without_a_model(tmp_path, capfd):
    head, call = FILE.partition("class")[0].split("ext = ")
    (tmp_path / "lazy.py").write_text(f"{head}class ModelNew:\n    def __init__(self, n):\n        self.ext = {call}")
    assert main(["build", str(tmp_path / "lazy.py")]) == 0
    assert "twice_kernel" in capfd.readouterr().out


def test_the_drop_in_takes_a_module_of_ones_own_and_keeps_edits_apart():
    source = """
    std::vector<torch::Tensor> scaled(const torch::Tensor& x, double by) { return {x * by + OFFSET, torch::ones({1})}; }
    PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("scaled", &scaled, "Scales."); }
    """
    first, second = (wb.load_inline("mine", source.replace("OFFSET", offset)) for offset in "12")
    assert [each.scaled(torch.ones(1), 3)[0].item() for each in (first, second)] == [4, 5]
    with pytest.raises(RuntimeError, match=r"Line \d+: .*'OFFSET'"):
        wb.load_inline("mine", source)


def test_a_request_holds_the_files_that_stock_writes(tmp_path, monkeypatch):
    monkeypatch.setattr(cpp_extension, "_jit_compile", lambda *_, **__: None)
    arguments = {"name": "n", "cpp_sources": ["a", "b"], "cuda_sources": "c", "functions": {"f": "doc"}}
    ours = request.of(arguments, [])
    cpp_extension.load_inline(**arguments, build_directory=str(tmp_path))
    assert (ours.cpp, ours.cuda) == ((tmp_path / "main.cpp").read_text(), (tmp_path / "cuda.cu").read_text())


def test_opening_a_study_in_a_notebook_precompiles_in_the_background(monkeypatch, tmp_path):
    monkeypatch.setenv("WORKBENCH_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("WORKBENCH_PREBUILD")
    code = "import IPython; IPython.InteractiveShell.instance(); import workbench; workbench.Study('softmax'); input()"
    with subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE) as notebook:
        while notebook.poll() is None and not any(tmp_path.glob("cache/header-*.partial")):
            time.sleep(0.1)
        compilers = psutil.Process(notebook.pid).children(recursive=True)
        notebook.kill()
    psutil.wait_procs(compilers, 20)
    assert compilers and not [each for each in compilers if each.is_running() and each.status() != "zombie"]


@pytest.mark.parametrize("flags", [[], pytest.param(["-O3"], marks=pytest.mark.slow)])
@pytest.mark.parametrize("linkage", ["", "static"])
def test_templates_are_instantiated_in_the_order_that_nvcc_alone_would_use(tmp_path, flags, linkage):
    source = f"""
    template <int N> {linkage} __global__ void k() {{}}
    template <int N> void inner() {{ k<N><<<1, 1>>>(); }}
    template <int N> void outer() {{ k<N + 1><<<1, 1>>>(); k<N><<<1, 1>>>(); }}
    void first() {{ k<9><<<1, 1>>>(); outer<5>(); inner<2>(); k<7><<<1, 1>>>(); }}
    void second() {{ [] {{ k<8><<<1, 1>>>(); }}(); outer<3>(); k<1><<<1, 1>>>(); }}
    """
    (tmp_path / "whole.cu").write_text(source)
    subprocess.run([*toolchain.find().nvcc, "-ptx", "whole.cu"], cwd=tmp_path, check=True)
    arguments = {"name": "n", "cpp_sources": "", "cuda_sources": source, "functions": [], "extra_cuda_cflags": flags}
    product = cache.find(extension.load(arguments, "sm_90", "", lambda *_: None)[1].product)
    ours, theirs = (
        re.findall(r"\.entry \w+ILi(\d)E", path.read_text())
        for path in (product / "device.ptx", tmp_path / "whole.ptx")
    )
    assert ours == theirs and len(ours) == 9
