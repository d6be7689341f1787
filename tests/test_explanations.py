"""The factors of a speed-up, the shares of the limits, the advice and the floor, on the recorded studies."""

import itertools
import math
from dataclasses import replace

import pytest

import workbench as wb
from workbench.analysis import limits, speedup
from workbench.analysis.result import Result
from workbench.data.evidence import Evidence, Profile
from workbench.views import annotated_source, overview, side_by_side

# Each step of a ladder: the slower version, a faster one, and words of the first advice that name what it changes.
STEPS = [
    ("softmax", "thread-per-row", "block-per-row", "neighbouring threads touch neighbouring addresses"),
    ("softmax", "block-per-row", "row-in-registers", "keep it in registers"),
    ("softmax", "tree", "one-read", "Read each value once"),
    ("softmax", "shuffles", "one-read", "Read each value once"),
    ("matmul", "naive", "shared-tiles", "once into shared memory"),
    ("matmul", "shared-tiles", "thread-tiles", "each thread several outputs"),
    ("matmul", "thread-tiles", "warp-tiles", "neighbouring lanes use neighbouring words"),
    ("matmul", "warp-tiles", "fetch-ahead", "Fetch the next tile"),
    ("transpose", "naive", "tiled", "stage the tile in shared memory"),
    ("transpose", "tiled", "padded", "pad each row"),
    ("transpose", "padded", "wide", "16 bytes at a time"),
    ("matmul_bf16", "ldmatrix", "swizzle", "swizzle the columns"),
    ("matmul_bf16", "swizzle", "pipeline", "Fetch the next tile"),
    ("matmul_bf16", "bulk-copies", "producer", "get the next product ready before waiting"),
    ("attention", "three-kernels", "online", "Fuse the kernels"),
    ("attention", "online", "fused", "Fuse the kernels"),
]


@pytest.fixture
def recorded(tmp_path):
    return lambda name: wb.Study(name, results=tmp_path).recorded()


@pytest.mark.parametrize("name", ["softmax", "matmul"])
def test_the_factors_multiply_to_the_measured_speed_up(recorded, name):
    study = recorded(name)
    for one, other in itertools.combinations([run.name for run in study if run.profile], 2):
        found = study.explain(one, other)
        assert found.speedup == pytest.approx(study[found.slower].time_us / study[found.faster].time_us, rel=0.02)
        assert len(found.factors) == 3 and math.prod(found.factors.values()) == pytest.approx(found.speedup, rel=0.05)


def test_the_sentence_names_the_limit_and_the_largest_factor(recorded):
    study = recorded("softmax")
    assert study.explain("thread-per-row", "row-in-registers").sentence.startswith(
        "row-in-registers, at 94% of the limit of DRAM, is 13.32×"
    )
    assert "because it keeps 15.22× more warps" in study.explain("block-per-row", "thread-per-row").sentence
    assert study.explain("tree", "shuffles").sentence == "tree and shuffles take the same time, within the noise."
    with pytest.raises(ValueError, match="skip-the-max has no time"):
        study.explain("tree", "skip-the-max")


def test_waits_are_no_reason_when_both_versions_fill_the_issue_slots(recorded):
    sentence = recorded("matmul").explain("fetch-ahead").sentence
    assert sentence.endswith("PyTorch uses 90% of them against 87%, and runs 1.01× as many instructions.")


def test_pytorch_can_be_either_version_and_what_is_unexplained_is_said(recorded):
    study = recorded("softmax")
    found = study.explain("one-read")
    assert found.sentence == study.explain("PyTorch", "one-read").sentence and found.slower == "PyTorch"
    assert "that the counters do not explain" in found.sentence
    *parts, whole = found.figure().data[0].x
    assert sum(parts) == pytest.approx(whole) == math.log10(study["one-read"].speedup)
    assert recorded("matmul").explain("naive").faster == "PyTorch"
    assert "needs the counters of exercise" in recorded("transpose").explain("exercise").sentence


def test_the_headline_gives_pytorchs_time_where_its_row_has_another(recorded):
    series = recorded("transpose")._history.series()
    wide = series.named("wide")
    for share, is_said in ((1, False), (0.97, True)):
        reference = replace(series.reference, time_us=share * wide.timing.reference_us)
        assert ("µs beside it" in overview._best(replace(series, reference=reference), [])) == is_said


def test_a_grid_that_leaves_multiprocessors_idle_has_fewer_warps_in_flight(recorded):
    [kernel] = recorded("softmax")["tree"].profile.kernels
    one_block = replace(kernel, occupancy=0.125, theoretical_occupancy=1, waves=0.001)
    assert limits.warp_time(one_block) == pytest.approx(limits.warp_cycles(kernel) / 0.001)


@pytest.mark.parametrize(("name", "slower", "faster", "words"), STEPS)
def test_the_advice_names_what_a_faster_version_changes(recorded, name, slower, faster, words):
    study = recorded(name)
    assert study[faster].time_us < study[slower].time_us / 1.1 and words in study[slower].advice[0].suggestion


def test_no_version_is_told_to_do_what_it_does(recorded):
    study = recorded("matmul_bf16")
    said = {run.name: " ".join(each.suggestion for each in run.advice) for run in study}
    assert not any("use tensor cores" in words or "once into shared memory" in words for words in said.values())
    assert "Fetch the next tile" not in said["pipeline"] + said["interleaved"]


@pytest.mark.parametrize(
    "name", ["softmax", "matmul", "transpose", "linear_leaky_relu", "transformer_block", "layer_norm", "attention"]
)
def test_no_version_passes_its_floor_and_each_below_it_has_advice(recorded, name):
    for run in (run for run in recorded(name) if run.time_us):
        topics = [each.topic for each in run.advice]
        assert run.share_of_floor <= 1.05 and topics and ("near the floor" in topics) == (run.share_of_floor >= 0.9)


def test_the_floor_is_that_of_the_units_that_the_version_uses(recorded):
    study = recorded("linear_leaky_relu")
    rates, flops = study["split"].record.ceilings.flops_per_s, study["split"].record.work.matrix_flops
    assert study["split"].floor_us == pytest.approx(1e6 * flops / rates["fp16"])
    assert study["fused"].floor_us == pytest.approx(1e6 * flops / rates["fp32"], rel=0.001)
    run = recorded("matmul")["naive"]
    counted = Profile((replace(run.profile.kernels[0], flops={"tf32 tensor": run.flops}),))
    on_tensor_cores = Result(run.record, evidence=Evidence(profile=counted))
    assert on_tensor_cores.floor_us == pytest.approx(1e6 * run.flops / run.record.ceilings.flops_per_s["tf32"])


def test_each_version_is_nearest_to_its_own_limit(recorded):
    series = recorded("matmul")._history.series()
    found = {name: series.limits(series.named(name)) for name in ("shared-tiles", "fetch-ahead")}
    assert [max(shares, key=shares.get) for shares in found.values()] == ["shared memory", "issue slots"]
    assert found["fetch-ahead"]["fp32"] == pytest.approx(series.named("fetch-ahead").run.share_of_floor, rel=0.01)


def test_a_missing_counter_is_missing_and_not_zero(recorded):
    series = recorded("softmax")._history.series()
    version = series.named("tree")
    lacking = Profile((replace(version.profile.kernels[0], dram_bytes=None, stalls={}, flops={"fp16": 1}),))
    shares = limits.of(lacking, series.ceilings, 64)
    assert [name for name, share in shares.items() if share is not None] == ["L2"]
    assert not speedup.of(series, replace(version, evidence=Evidence(profile=lacking)), series.reference).factors


def test_a_ready_warp_is_no_stall_in_the_source(recorded):
    series = recorded("matmul")._history.series()
    version = series.named("fetch-ahead")
    line = annotated_source.html(series, version, None).partition('data-place="warp_tiles.cuh:54"')[2]
    assert line.partition('wb-remark">')[2].startswith("4% arithmetic<")
    assert annotated_source.hottest(version)[0] == ("warp_tiles.cuh", 52)


def test_energies_whose_intervals_overlap_have_not_changed(recorded):
    series = recorded("softmax")._history.series()
    old, new = series.named("block-per-row"), series.named("row-in-registers")
    near = replace(new, evidence=Evidence(energy=replace(new.energy, energy_mj=115, interval_mj=(105, 125))))
    assert "<td>-25%</td>" in side_by_side.html(old, new) and "mJ</td><td>no change" in side_by_side.html(old, near)
