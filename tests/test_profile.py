"""Nsight Compute's counters, read into profiles.

`profile_report.json` holds four launches under the real metrics' names. Its figures are made up, so that each
expected value can be worked out by hand.
"""

import json
import re
import subprocess
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from workbench.analysis import stalls
from workbench.data.candidate import Candidate
from workbench.data.evidence import Accesses
from workbench.instruments import counters, nvidia_tools, profiler

LAUNCHES = json.loads(Path(__file__).with_name("profile_report.json").read_text())
START = 0x7F00_0000_1000


class Action:
    """One launch, with the methods of `ncu_report.IAction` that are used."""

    NameBase_MANGLED = object()

    def __init__(self, launch):
        self._launch = launch
        self._sass = {launch.get("start", START) + 16 * index: text for index, text in enumerate(launch["sass"])}

    def name(self, base):
        assert base is self.NameBase_MANGLED
        return self._launch["symbol"]

    def nvtx_state(self):
        domain = SimpleNamespace(start_end_ranges=lambda: [self._launch["range"]])
        return SimpleNamespace(domains=lambda: [0], domain_by_id=lambda _: domain)

    def metric_names(self):
        return [*self._launch["totals"], *self._launch["by_instruction"]]

    def metric_by_name(self, name):
        if name not in self.metric_names():
            return None
        counts = self._launch["by_instruction"].get(name, [])
        return SimpleNamespace(
            value=lambda: self._launch["totals"].get(name, sum(counts)),
            has_correlation_ids=lambda: bool(counts),
            correlation_ids=lambda: SimpleNamespace(as_uint64=list(self._sass).__getitem__),
            num_instances=counts.__len__,
            as_uint64=counts.__getitem__,
        )

    def sass_by_pc(self, address):
        return self._sass.get(address, "")

    def source_info(self, address):
        return SimpleNamespace(file_name=lambda: "/folder/<candidate>", line=lambda: 20 + (address - START) // 16)


def profiles(code, launches=LAUNCHES):
    actions = list(map(Action, launches))
    group = SimpleNamespace(num_actions=actions.__len__, action_by_idx=actions.__getitem__)
    report = SimpleNamespace(num_ranges=lambda: 1, range_by_idx=lambda _: group)
    record = SimpleNamespace(own_kernels={"scale"}, candidate=Candidate("scale", "module", ""))
    return counters.profiles(report, [record, None], [code, {}])


@pytest.fixture
def found():
    lines = [(None, line) for line in (3, 4, 5, 5, 6)]
    return profiles({"_Z5scalePf": list(zip(lines, LAUNCHES[0]["sass"], strict=True))})


def test_each_version_gets_the_launches_of_its_own_range(found):
    listed = {number: [(k.name, k.is_own, k.launches) for k in each.kernels] for number, each in found.items()}
    assert listed == {0: [("scale", True, 2)], 1: [("nvjet_gemm", False, 1)]}


def test_counts_are_summed_and_rates_are_weighted(found):
    [kernel] = found[0].kernels
    assert (kernel.time_us, kernel.dram_bytes, kernel.l2_bytes, kernel.instructions) == (4, 8192, 16384, 400)
    assert (kernel.occupancy, kernel.theoretical_occupancy, kernel.waves) == (0.5, 1, 2)
    assert (kernel.l1_hit_rate, kernel.l2_hit_rate, kernel.stalls) == (None, 0.5, {"long_scoreboard": 5})


def test_an_fma_counts_twice_a_tensor_operation_once_and_a_loaded_constant_not_at_all(found):
    assert [each.kernels[0].flops for each in found.values()] == [{"fp32": 4200}, {"fp16 tensor": 65536}]


def test_stalls_and_accesses_stand_on_the_lines_that_caused_them(found):
    assert {each.line: (each.stalls, each.accesses) for each in found[0].kernels[0].lines} == {
        3: ({}, Accesses()),
        4: ({"long_scoreboard": 60}, Accesses(sectors=2048, ideal_sectors=256)),
        5: ({"wait": 4}, Accesses(wavefronts=128, ideal_wavefronts=64)),
        6: ({}, Accesses()),
    }
    assert found[0].kernels[0].accesses == Accesses(2048, 256, 128, 64) and not found[1].kernels[0].lines


def test_a_wait_for_wgmma_is_not_a_barrier_in_a_library_either(found):
    assert found[1].kernels[0].stalls == {"barrier": 2, "tensor": 6}


def test_a_library_whose_code_the_report_lacks_keeps_its_reasons():
    assert profiles({}, [LAUNCHES[-1] | {"by_instruction": {}}])[1].kernels[0].stalls == {"barrier": 8}


def test_a_kernel_that_we_did_not_compile_takes_its_lines_from_the_report():
    lines = profiles({})[0].kernels[0].lines
    assert [(each.line, each.sass) for each in lines if "long_scoreboard" in each.stalls] == [
        (21, ("LDG.E R4, [R2.64]",))
    ]


def test_each_specialisation_of_a_triton_kernel_takes_its_lines_from_its_own_code():
    moved = LAUNCHES[0] | {"start": START + 0x1000}
    lines = profiles({}, [LAUNCHES[0], moved])[0].kernels[0].lines
    assert [each.line for each in lines if "long_scoreboard" in each.stalls] == [21, 21 + 0x100]


def test_a_triton_product_stands_on_the_line_of_its_fence():
    sass = ["WARPGROUP.ARRIVE", "UMOV UR4, 1", "HGMMA.64x64x16.F32 R24, gdesc[UR4], R24", "EXIT", "NOP"]
    lines = profiles({}, [LAUNCHES[0] | {"sass": sass}])[0].kernels[0].lines
    assert [each.line for each in lines if sass[2] in each.sass] == [20]


def test_a_handful_of_samples_is_put_on_no_line():
    sampled = {"smsp__pcsamp_warps_issue_stalled_wait": [0, 0, counters.LEAST_SAMPLES - 1], "inst_executed": [1]}
    lines = profiles({}, [LAUNCHES[0] | {"by_instruction": sampled}])[0].kernels[0].lines
    assert lines and not any(each.stalls for each in lines)


def test_an_extension_that_has_left_the_cache_has_no_code_and_raises_nothing(open_study):
    record = open_study("linear_leaky_relu").recorded()["fused"].record
    [build] = record.builds
    assert build.route == "split" and build.kernels
    assert profiler._code(replace(record, builds=(replace(build, product="gone"),))) == {}


def kernel_with(totals):
    """Return the profile of one launch that has only these metrics, beside its time and its instructions."""
    totals = {"gpu__time_duration.sum": 1000, "smsp__inst_issued.sum": 100} | totals
    return profiles({}, [LAUNCHES[0] | {"totals": totals, "by_instruction": {"inst_executed": [1]}}])[0]


def stall(reason):
    return f"smsp__average_warps_issue_stalled_{reason}_per_issue_active.ratio"


def test_a_part_of_a_stall_reason_is_not_counted_again():
    reasons = {"long_scoreboard": 9, "long_scoreboard_pipe_l1tex": 9, "mio_throttle": 2, "mio_throttle_pipe_mio": 2}
    found = kernel_with({stall(reason): cycles for reason, cycles in reasons.items()})
    assert found.stalls == {"long_scoreboard": 9, "mio_throttle": 2}


def test_blackwells_paired_instructions_and_each_accumulators_products_are_counted():
    scalar = {"ffma": 1, "ffma2": 10, "fadd2": 100, "fmul2": 1000}
    tensor = {"fp16_dst_fp16": 1, "fp16_dst_fp32": 2, "fp16_dst_fp32_sparsity_off": 2, "fp4_fp6_fp8_dst_fp32": 8}
    totals = {f"smsp__sass_thread_inst_executed_op_{name}_pred_on.sum": count for name, count in scalar.items()}
    totals |= {f"sm__ops_path_tensor_src_{name}.sum": count for name, count in tensor.items()}
    assert kernel_with(totals).flops == {"fp32": 2 + 40 + 200 + 2000, "fp16 tensor": 3, "fp8 tensor": 8}


def test_a_missing_metric_is_missing_and_a_zero_is_zero():
    found = kernel_with({"lts__t_bytes.sum": 0, "lts__t_sector_hit_rate.pct": 0})
    assert (found.dram_bytes, found.mean("l1_hit_rate"), found.l2_bytes, found.mean("l2_hit_rate")) == (
        None,
        None,
        0,
        0,
    )


@pytest.fixture
def ncu():
    return nvidia_tools.find("ncu") or pytest.skip("needs Nsight Compute")


@pytest.mark.slow
def test_every_chip_has_the_metrics_that_are_asked_for(ncu):
    def said(*options):
        return subprocess.check_output([ncu, *options], text=True)

    # Nsight Compute works these two out from the launch, and lists them for no chip.
    named = set(counters.NAMES) - {"launch__waves_per_multiprocessor", "sm__maximum_warps_per_active_cycle_pct"}
    chips = [chip for chip in re.findall(r"\w+", said("--list-chips")) if not chip.startswith("gv")]
    assert {"tu104", "ga102", "ad104", "gh100"} <= set(chips)
    for chip in chips:
        kinds = dict(re.findall(r"(?m)^(\w+) +(Counter|Ratio)\b", said("--query-metrics", "--chip", chip)))
        assert {name.partition(".")[0] for name in named} <= set(kinds), chip
        offered = [f"{name}.{'sum' if kind == 'Counter' else 'ratio'}" for name, kind in kinds.items()]
        matched = [[name for name in offered if re.search(pattern, name)] for pattern in counters.PATTERNS]
        assert all(matched), chip
        found = kernel_with({name: 1 for names in matched for name in names})
        assert (found.dram_bytes is not None) == ("dram__bytes" in kinds), chip
        assert found.flops["fp32"] == (12 if "smsp__sass_thread_inst_executed_op_ffma2_pred_on" in kinds else 4), chip
        others = set(found.stalls) - {reason for kind in stalls.KINDS for reason in kind.reasons}
        assert others <= {"branch_resolving", "imc_miss", "misc", "no_instruction", "sleeping"}, chip


def test_nvidias_sample_reports_from_another_gpu_show_what_they_were_made_to_show(ncu):
    reader = profiler._reader(ncu)
    paths = {path.name.partition(".")[0]: path for path in Path(reader.__file__).parents[1].glob("samples/*/*.ncu-rep")}
    if not paths:
        pytest.skip("this Nsight Compute has no sample reports")

    def kernel(name):
        report = reader.load_report(str(paths[name]))
        action = report.range_by_idx(0).action_by_idx(0)
        found = counters._kernel(action.name(action.NameBase_MANGLED), [action], None, None)
        latency = action.metric_by_name("smsp__average_warp_latency_per_inst_issued.ratio").value()
        assert sum(found.stalls.values()) == pytest.approx(latency, rel=0.05), name
        return found

    assert kernel("addConstDouble").accesses.coalescing == 1 and kernel("addConstDouble3").accesses.coalescing < 0.5
    assert (
        kernel("transposeCoalesced").accesses.bank_conflicts
        > 0
        == kernel("transposeNoBankConflicts").accesses.bank_conflicts
    )
    assert stalls.dominant(kernel("addConstDouble").stalls) is stalls.GLOBAL
    assert kernel("sobelFloat").dram_bytes is None  # The samples were made without that metric.
