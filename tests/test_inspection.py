"""Occupancy, the instruction mix and listings, none of which needs a GPU."""

import itertools
import json
import shutil
import subprocess
from pathlib import Path

import pytest

from workbench.build import cache, disassembly, occupancy, toolchain
from workbench.cli import main
from workbench.data.records import Kernel

from sources import ROOT

KERNELS = """\
#include <mma.h>
__global__ void __launch_bounds__(128) wide(const float4* x, float4* y) {
  __shared__ float4 tile[2560];
  tile[threadIdx.x] = x[threadIdx.x];  // <script>
  __syncthreads();
  y[threadIdx.x] = tile[127 - threadIdx.x];
}
__global__ void tensor(const half* x, float* y) {
  using namespace nvcuda::wmma;
  fragment<matrix_a, 16, 16, 16, half, row_major> a;
  fragment<matrix_b, 16, 16, 16, half, col_major> b;
  fragment<accumulator, 16, 16, 16, float> c;
  load_matrix_sync(a, x, 16), load_matrix_sync(b, x, 16), fill_fragment(c, 0);
  mma_sync(c, a, b, c);
  store_matrix_sync(y, c, 16, mem_row_major);
}
"""
CELL = "%%cuda --flags -arch=sm_90\n" + KERNELS
FILE = f'''from torch.utils.cpp_extension import load_inline; source = """
{KERNELS}"""
load_inline("inspected", "", source, functions=[], extra_cuda_cflags=["-arch=sm_90"])
'''


@pytest.mark.parametrize("source", [CELL, FILE], ids=["cell", "file"])
def test_a_run_shows_its_machine_code_beside_the_users_lines(study, source):
    run = study.run(source)
    tensor, wide = run.inspect().kernels
    assert (wide.block, wide.blocks_per_sm, wide.limited_by) == (128, 5, ("shared memory",))
    assert wide.instructions["global load, 128-bit"] == 1 and tensor.instructions["tensor core"] == 2
    for listing, load, product in ((run.sass, "LDG.E.128", "HMMA"), (run.ptx, "ld.global", "wmma.mma")):
        assert [row.line for row in listing("wide").rows if load in "".join(row.instructions)] == [5]
        assert {row.line for row in listing("tensor").rows if product in "".join(row.instructions)} == {15}
        assert "&lt;script&gt;" in listing()._repr_html_()


def test_hoppers_products_and_polls_stand_on_their_own_lines(tmp_path):
    source = """#include "hopper.cuh"
    __global__ void product(float* y, int steps) {
      __shared__ Barrier full[4];
      extern __shared__ bf16 tiles[];
      float sums[64] = {};
      for (int step = 0; step < steps; step++) {
        unsigned slot = step % 4, lap = step / 4;
        full[slot].wait(lap % 2);
        const bf16* tile = tiles + 8192 * slot;
        begin_products();
        wgmma<ALONG_K>(sums, describe(tile), describe(tile + 1024));
        wgmma<ALONG_K>(sums, describe(tile + 16), describe(tile + 1040));
        commit_products(), wait_for_products<0>(), pin(sums);
      }
      for (int i = 0; i < 64; i++) y[64 * threadIdx.x + i] = sums[i];
    }"""
    (tmp_path / "own.cu").write_text(source)
    command = [*toolchain.find().nvcc, "-arch=sm_90a", "-cubin", "-lineinfo", "--keep", f"-I{ROOT / 'notebooks'}"]
    subprocess.run([*command, "own.cu"], cwd=tmp_path, check=True)
    [code] = disassembly.sass(tmp_path, "sm_90a").values()
    lines = {kind: [each.places[-1][1] for each in code if kind in each.text] for kind in ("HGMMA", "PHASECHK")}
    assert lines["HGMMA"] == [11, 12] * (len(lines["HGMMA"]) // 2) != [] and set(lines["PHASECHK"]) == {8}


def test_a_cell_is_compiled_again_when_its_build_has_left_the_cache(study):
    run = study.run(CELL)
    before = run.sass()
    shutil.rmtree(cache.find(run.record.builds[0].product))
    assert run.sass() == before


def test_wrong_requests_say_what_there_is(study):
    run = study.run(CELL)
    with pytest.raises(ValueError, match="tensor, wide"):
        run.sass("narrow")
    with pytest.raises(ValueError, match="1 to 1024"):
        run.inspect(block=2048)
    assert run.inspect(block=256).kernels[1].limited_by == ("launch bounds",)


def test_the_command_line_gives_the_same(tmp_path, capfd):
    (tmp_path / "cell.cu").write_text(CELL)
    assert main(["build", str(tmp_path / "cell.cu"), "--shared-bytes", "100000", "--sass", "--json"]) == 0
    built = json.loads(capfd.readouterr().out)
    assert [kernel["blocks_per_sm"] for kernel in built["kernels"]] == [2, 1] and "HMMA" in built["sass"]


@pytest.mark.parametrize(
    "arch",
    [pytest.param(each, marks=[] if each in (75, 90) else pytest.mark.slow) for each in occupancy.MULTIPROCESSORS],
)
def test_occupancy_equals_nvidias_calculator(tmp_path, arch):
    try:
        toolchain.find().check_target(f"sm_{arch}")
    except toolchain.ToolchainError:
        pytest.skip("this toolkit is older than the chip")
    includes = [f"-I{folder}" for folder in toolchain.find().folders("include")]
    subprocess.run(
        ["g++", *includes, Path(__file__).with_name("occupancy_peer.cpp"), "-o", tmp_path / "peer"], check=True
    )
    chip = occupancy.MULTIPROCESSORS[arch]
    cases = list(itertools.product((16, 33, 72, 168, 255), (0, 4100, 20000, 49152), (1, 3, 16), (32, 96, 200, 1024)))
    lines = (
        " ".join(map(str, (arch, chip.warps * 32, chip.shared_kib * 1024, chip.reserved_bytes, *case)))
        for case in cases
    )
    theirs = subprocess.check_output(tmp_path / "peer", input="\n".join(lines), text=True).split()
    for (registers, shared_bytes, barriers, threads), blocks in zip(cases, theirs, strict=True):
        kernel = Kernel("k", "k", registers, shared_bytes, 0, 0, 0, barriers=barriers)
        assert occupancy.of(kernel, f"sm_{arch}", threads).blocks == int(blocks), (kernel, threads)


@pytest.mark.gpu
def test_the_table_describes_this_gpu():
    import torch

    found = torch.cuda.get_device_properties(0)
    chip = occupancy.MULTIPROCESSORS[10 * found.major + found.minor]
    assert chip.warps * 32 == found.max_threads_per_multi_processor
    assert chip.shared_kib * 1024 == found.shared_memory_per_multiprocessor
