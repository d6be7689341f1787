"""The target of a build is the GPU's whole instruction set, unless the candidate chooses its own."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import workbench as wb
from workbench.build import disassembly, extension, gpu, process
from workbench.cli import main

from sources import module, problem

WGMMA = Path(__file__).with_name("wgmma.cuh").read_text()
LAUNCHER = """\
torch::Tensor scaled(torch::Tensor x) {
  auto y = torch::empty_like(x);
  times_sixteen<<<x.numel() / 128, 128>>>(x.data_ptr<float>(), y.data_ptr<float>());
  return y;
}
"""
CELL = f"""{WGMMA}
def forward(self, x):
    y = torch.empty_like(x)
    times_sixteen[x.numel() // 128, 128](x, y)
    return y
"""
LAUNCHER_CELL = f"{WGMMA}{LAUNCHER}def forward(self, x):\n    return scaled(x)\n"
FILE = f"""\
from torch.utils.cpp_extension import load_inline
ext = load_inline("hopper", "torch::Tensor scaled(torch::Tensor);", {WGMMA + LAUNCHER!r}, functions=["scaled"])
{module("return ext.scaled(x)")}"""

each_kind = pytest.mark.parametrize("source", [CELL, LAUNCHER_CELL, FILE], ids=["cell", "launcher", "file"])


@pytest.fixture
def study(open_study):
    return open_study(problem("return 16 * x"))


def has_wgmma(run):
    return any("HGMMA" in instruction for row in run.sass().rows for instruction in row.instructions)


@each_kind
def test_wgmma_needs_no_flag(study, no_gpu, source):
    run = study.run(source)
    assert run.verdict == "correct" and has_wgmma(run), run.reason


@pytest.mark.gpu
@pytest.mark.skipif(gpu.arch() != "sm_90a", reason="needs a Hopper GPU")
@each_kind
def test_wgmma_runs_on_hopper_and_so_does_its_export(study, tmp_path, source):
    run = study.run(source)
    assert run.verdict == "correct" and has_wgmma(run), run.reason
    assert study.run(run.export(tmp_path / "exported.py")).verdict == "correct"


@pytest.mark.slow
def test_the_stock_route_has_the_same_target(study, no_gpu):
    run = study.run(FILE, stock=True)
    assert run.route == "stock" and has_wgmma(run), run.reason


def test_so_have_wb_cuda_and_the_command_line(no_gpu, tmp_path, capfd):
    assert wb.cuda(WGMMA).times_sixteen and wb.cuda(WGMMA + LAUNCHER).scaled
    (tmp_path / "cell.cu").write_text(WGMMA)
    assert main(["build", str(tmp_path / "cell.cu"), "--json"]) == 0
    [kernel] = json.loads(capfd.readouterr().out)["kernels"]
    assert (kernel["arch"], kernel["instructions"]["tensor core"]) == ("sm_90a", 1) and kernel["occupancy"]


@pytest.mark.parametrize("flags", ["-arch=sm_90a", "--gpu-architecture sm_90a"])
def test_a_cell_with_a_launcher_may_still_name_the_target(flags):
    assert wb.cuda(WGMMA + LAUNCHER, flags).scaled


@pytest.mark.parametrize("source", [WGMMA, WGMMA + LAUNCHER], ids=["cell", "launcher"])
def test_a_narrower_target_is_respected_and_named_as_the_cause(source):
    with pytest.raises(wb.BuildError, match="Remove your own choice of target"):
        wb.cuda(source, "-arch=sm_90")


def test_a_flag_that_merely_holds_the_letters_arch_chooses_no_target(monkeypatch):
    monkeypatch.delenv("TORCH_CUDA_ARCH_LIST", raising=False)
    arguments = {"name": "n", "cpp_sources": "", "extra_cuda_cflags": ["-Xcompiler=-march=native", "-I/research"]}
    assert "-gencode=arch=compute_100a,code=sm_100a" in extension.request_for(arguments, "sm_100a").cuda_flags


@pytest.mark.slow
def test_the_shells_list_is_ignored_unless_the_file_sets_it_too(no_gpu, tmp_path):
    (tmp_path / "problem.py").write_text(problem("return 16 * x"))
    plain = FILE.replace(repr(WGMMA + LAUNCHER), repr("__global__ void times_sixteen(float*, float*) {}\n" + LAUNCHER))
    setting = "import os\nos.environ['TORCH_CUDA_ARCH_LIST'] = '8.0'\n"
    code = f"""if True:
        import workbench as wb
        wb.cuda({WGMMA + LAUNCHER!r})
        study = wb.Study("problem.py")
        print([study.run(text).record.builds[0].arch for text in {(plain, setting + plain)!r}])
    """
    environment = os.environ | {"TORCH_CUDA_ARCH_LIST": "8.0"}
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, env=environment, text=True)
    assert printed == "['sm_90a', 'sm_80']\n"


@pytest.mark.parametrize(("flags", "factor"), [("", 16), ("--flags -arch=sm_90", 2)])
def test_the_emulator_takes_the_branch_that_the_target_would(open_study, no_gpu, flags, factor):
    source = f"""%%cuda {flags}
#if defined(__CUDA_ARCH_FEAT_SM90_ALL)
#if __CUDACC_VER_MAJOR__ >= 13  // CUDA 12.8 lacks these macros.
static_assert(__CUDA_ARCH_SPECIFIC__ == 900 && __CUDA_ARCH_FAMILY_SPECIFIC__ == 900);
#endif
__device__ float sixteen() {{ return 16; }}
#else
__device__ float sixteen() {{ return 2; }}
#endif
{CELL[CELL.index("__global__") :]}"""
    assert open_study(problem(f"return {factor} * x")).run(source).verdict == "correct"


def test_machine_code_is_found_in_a_cubin_of_cuda_12(tmp_path, monkeypatch):
    listing = '\t.headerflags\t@"EF_CUDA_ACCELERATORS EF_CUDA_SM90 EF_CUDA_VIRTUAL_SM(EF_CUDA_SM90)"\n'
    (tmp_path / "cell.cubin").touch()
    monkeypatch.setattr(process, "run", lambda *_: (True, f"{listing}.text.k:\n  /*0000*/  EXIT ;\n"))
    assert disassembly.sass(tmp_path, "sm_90a") == {"k": [disassembly.Instruction("EXIT")]}
    assert disassembly.sass(tmp_path, "sm_80") == {}
