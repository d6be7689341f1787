"""Probes. The emulator runs the probed PTX, but its clocks only count reads, so the times here are set by hand."""

import ctypes
import json
from dataclasses import asdict, replace
from xml.etree import ElementTree

import numpy
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from test_gpu_instruments import CASES, FORWARD, KERNELS

from workbench.analysis import stalls
from workbench.build import ptx, toolchain
from workbench.data.evidence import Accesses, Evidence, Probes, Profile
from workbench.data.records import CHECK_VERSION, Verdict
from workbench.instruments import nvidia_tools, prober
from workbench.instruments.testbed import Subject
from workbench.probes import census, findings, plan, rewriting, timelines
from workbench.probes.swapping import Launch
from workbench.probes.traces import Buffers, Log
from workbench.store.disk import decode
from workbench.views import annotated_source
from workbench.views.figures import picture
from workbench.worker.protocol import Note

from ptx_devices import TARGET, Emulated, launch, nvcc
from sources import ROOT, module, problem
from test_gpu_verdicts import TRITON

SOURCE = f'extern "C" {{ {KERNELS}{(ROOT / "tests/probe_cases.cu").read_text()} }}'
BLOCKS = 17
ARGUMENTS = {"on_memory": 256 * BLOCKS, "on_banks": 0, "pipeline": 8, "tangled": 1}
RESOURCES = findings.Resources(32, 8)


def line_of(remark):
    return SOURCE[: SOURCE.index(f"// {remark}")].count("\n") + 1


def emulate(device, text):
    """Run each form of each kernel, and return the arguments of `findings.of` by the kernel's name."""
    functions, found = ptx.parse(text).functions, {}
    for name, argument in ARGUMENTS.items():
        planned, shape, runs = plan.of(functions[name]), Launch(0, name, BLOCKS, 256, 0), []
        for kind, longest_cycles in (("light", 0), ("light", 1), ("dense", 1), ("census", 1)):
            code = device.load(rewriting.probed(text, planned, kind, 32))
            buffers = Buffers(shape, longest_cycles, 1 << 20, len(planned.accesses) * (kind == "census"), "cpu")
            ctypes.memmove(code.variables.address("wb_settings"), buffers.settings, len(buffers.settings))
            x, y = torch.rand(256 * BLOCKS), torch.zeros(256 * BLOCKS)
            launch(code, name, (BLOCKS,), 256, x, y, argument)
            assert torch.equal(x, y), (name, kind)
            runs.append(findings.Run(buffers.log(), buffers.trace(), 10.0, RESOURCES))
        places = [(None, getattr(each, "location", None) and each.location.line) for each in planned.kernel.body]
        runs = [replace(each, log=runs[0].log) for each in runs[:3]]
        found[name] = findings.Observed(shape, planned, places, [10.0], RESOURCES, 132, 64), buffers.tables(), *runs
    return found


@pytest.fixture(scope="module")
def text():
    return nvcc(SOURCE, "cu", "ptx").decode()


@pytest.fixture(scope="module")
def emulated(text):
    return Emulated.run(emulate, text)


def slowed(arguments, is_slow):
    """Return a kernel's findings if a warp takes 1,000 cycles after the probes whose code `is_slow`, and else 10."""
    real, tables, untouched, light, dense = arguments
    slow = [rewriting.FIRST + at for at in real.plan.dense if is_slow(real.plan, real.plan.stretch(at))]
    cycles = numpy.where(numpy.isin(dense.trace.numbers, slow), 1000, 10) * (dense.trace.cycles > 0)
    passed = numpy.isin(dense.trace.numbers, light.trace.numbers)
    trace = replace(dense.trace, cycles=cycles)
    summed = {name: getattr(trace, name)[passed] for name in ("warps", "numbers", "clocks")}
    coarse = replace(trace, **summed, cycles=numpy.add.reduceat(cycles, passed.nonzero()[0]))
    return findings.of(real, tables, untouched, replace(light, trace=coarse), replace(dense, trace=trace))


def awaits(planned, code):
    return any(at in planned.awaited for at, _ in code)


def test_each_form_assembles_and_each_traced_warp_is_followed_to_its_end(text, emulated):
    for name in ("pipeline", "tangled"):
        real, _, untouched, light, dense = emulated[name]
        for kind in ("dense", "census"):
            probed = rewriting.probed(text, real.plan, kind, 32)
            assert rewriting.assembled(probed, name, TARGET, toolchain.program("ptxas")).startswith(b"\x7fELF")
        assert not len(untouched.trace.numbers) and untouched.log.cycles.all()
        for trace in (light.trace, dense.trace):
            assert list(trace.blocks) == [5, 15] and not trace.is_cut_short
            assert [list(trace.numbers[trace.warps == warp][[0, -1]]) for warp in range(16)] == [[1, 3]] * 16


def test_the_census_counts_sectors_and_conflicts_for_the_whole_grid(emulated):
    def used(name, remark):
        return next(each for each in findings.of(*emulated[name])[0].lines if each.line == line_of(remark)).accesses

    warps = 8 * BLOCKS
    assert used("on_banks", "waits: banks") == Accesses(0, 0, warps * 32 * 32, warps * 32)
    assert used("tangled", "joined") == Accesses(0, 0, warps * 4, warps * 4)
    assert used("tangled", "even").coalescing == 0.5
    assert used("on_memory", "waits: memory").coalescing < 0.6


@given(
    st.sampled_from([1, 4, 8, 16]),
    st.lists(st.integers(-1, 300), min_size=32, max_size=32).filter(lambda a: max(a) >= 0),
)
def test_one_request_costs_between_its_ideal_and_one_for_each_lane(width_bytes, indices):
    tables = numpy.zeros((1, rewriting.TABLE_ROWS, 32), numpy.uint32)
    tables[0, 0, 0], tables[0, 1] = 1, [~(at * width_bytes) % 2**32 if at >= 0 else 0 for at in indices]
    [sectors], [passes] = (
        census.of([plan.Access((0,), space, "", 0, width_bytes)], tables).totals.values()
        for space in ("global", "shared")
    )
    assert 0 < sectors.ideal_sectors <= sectors.sectors == len({at * width_bytes // 32 for at in indices if at >= 0})
    assert 0 < passes.ideal_wavefronts <= passes.wavefronts <= sum(at >= 0 for at in indices)


def test_a_wait_goes_to_the_load_and_to_what_completes_an_mbarrier(emulated):
    # A loop that is slow in every round does not wait for a load that came before it.
    assert stalls.dominant(slowed(emulated["on_banks"], awaits)[0].stalls) is stalls.SHARED
    profile, _ = slowed(emulated["tangled"], awaits)
    hottest = max(profile.lines, key=lambda each: each.stalls.get("long_scoreboard", 0))
    assert "x[i" in SOURCE.split("\n")[hottest.line - 1] and stalls.dominant(profile.stalls) is stalls.GLOBAL

    timeline = slowed(emulated["pipeline"], awaits)[1].timeline
    consumer, producer = ([timeline.doings[at].reason for at in lane.values] for lane in timeline.warps[:2])
    assert (consumer.count("copy"), producer.count("copy")) == (8, 0)
    assert producer.count("barrier") >= 8 > consumer.count("barrier")
    # A poll that seldom waits is still a wait, and no access to shared memory.
    timeline = slowed(emulated["pipeline"], lambda *_: False)[1].timeline
    assert [timeline.doings[at].reason for at in timeline.warps[0].values].count("copy") == 8


def test_probes_that_distort_a_kernel_cannot_tell(emulated):
    real, tables, untouched, light, dense = emulated["on_banks"]
    for change, words in (
        ({"time_us": 20.0}, "2.0 times slower"),
        ({"log": replace(light.log, cycles=3 * light.log.cycles)}, "3.0 times slower"),
        ({"resources": findings.Resources(40, 6)}, "6 of its blocks, and not 8"),
        ({"trace": replace(light.trace, is_cut_short=True)}, "run too long"),
    ):
        profile, kernel = findings.of(real, tables, untouched, replace(light, **change), dense)
        assert words in kernel.doubt and stalls.dominant(profile.stalls) is None
        assert profile.accesses.bank_conflicts and profile.time_us == 10


def test_blocks_are_placed_in_time_though_each_clock_has_its_own_start_and_wraps():
    starts = numpy.array([2**32 - 1000, 500, 2**32 - 1000 + 60_000, 60_500]) % 2**32
    log = Log(numpy.array([0, 1, 0, 1]), numpy.array([2**32 - 5, 95, 29_995, 30_095]), starts, numpy.full(4, 40_000))
    begins, ends, cycle_ns = timelines.spans_ns(log, 50.1)
    assert (list(begins), list(ends), cycle_ns) == ([0, 100, 30_000, 30_100], [20_000, 20_100, 50_000, 50_100], 0.5)


def test_the_source_view_says_why_no_line_has_a_share(open_study):
    series = open_study("transpose", sizes={}).recorded()._history.series()
    version = series.named("tiled")
    unplaced = replace(version.profile, kernels=(replace(version.profile.kernels[0], lines=()),))
    flagged = replace(version.evidence.probes.kernels[0], doubt="its blocks run too long")
    for evidence, words in (
        (Evidence(profile=unplaced), "so try larger sizes."),
        (Evidence(probes=Probes(unplaced, (flagged,))), "because its blocks run too long."),
    ):
        assert words in annotated_source.html(series, replace(version, evidence=evidence), None)


def test_the_views_work_from_stored_probes_and_name_the_instrument(emulated, open_study, tmp_path):
    recorded = open_study("transpose", sizes={}).recorded()
    record = replace(recorded["tiled"].record, created="2026-01-01T00:00:00+00:00")  # It has no recorded evidence.
    study = open_study("transpose", sizes={})
    study._history.store.save(replace(record, check_version=CHECK_VERSION))
    assert "study.probe()" in study.warps("tiled").layout.annotations[0].text
    profile, kernel = slowed(emulated["on_banks"], lambda _, code: any("ld.shared" in each.name for _, each in code))
    probes = prober._with_the_rest(Probes(Profile((profile,), instrument="probes"), (kernel,)), record)
    assert decode(Probes, json.loads(json.dumps(asdict(probes)))) == probes
    study._history.keep(
        record.created, "tiled", Evidence(probes=replace(probes, profile=replace(probes.profile, kernels=(profile,))))
    )

    run = study["tiled"]
    assert (run.profile.instrument, run.probes.kernels) == ("probes", (kernel,))
    assert (run.advice[0].topic, run.advice[0].line) == ("bank conflicts", line_of("waits: banks"))
    goal = run.expect(bank_conflicts=0).goals[-1]
    assert (goal.status, goal.detail) == ("missed", "probes")
    assert "From probes" in study.stalls().layout.title.text and not study.limits().data
    assert "probes" not in run.to_dict() and "from probes" in study.dashboard()._shown.views["Source"]
    figure = json.loads(study.warps().to_json())
    assert {"barrier", "shared memory"} <= {each.get("name") for each in figure["data"]}
    boxes = ElementTree.fromstring(picture.svg(figure)).findall(".//{*}rect")
    assert len(boxes) == sum(len(each["x"]) for each in figure["data"])
    assert "Warps" in study.report(tmp_path / "report.html").read_text()
    with pytest.raises(ValueError, match=r"no probed kernel 'other'\. Its probed kernels are: on_banks"):
        study.warps("tiled", "other")
    # A kernel that was not probed, as a library's is not, keeps its share of the time.
    assert stalls.shares(probes.profile.stalls)[stalls.UNKNOWN] > 0.9 and probes.profile.mean(
        "occupancy"
    ) == pytest.approx(profile.occupancy)


def test_a_version_that_fails_costs_the_others_nothing(open_study):
    recorded, jobs = open_study("transpose", sizes={}).recorded(), []

    class Site:
        def run(self, job, collected):
            jobs.append(names := [each.candidate.name for each in job.probed])
            for name in names[: names.index("tiled") if "tiled" in names else None]:
                collected += [Note(f"of {name}"), Probes(Profile(()), ())]
            return replace(recorded["tiled"].record, verdict=Verdict("runtime_error", "crash", "It crashed."))

    testbed = open_study("transpose", sizes={})._testbed
    subjects = [
        Subject(name, testbed.job(recorded[name].record), recorded[name].record, Evidence())
        for name in ("naive", "tiled", "wide")
    ]
    readings = list(prober.INSTRUMENT.measure(Site(), subjects, lambda *_: None))
    assert jobs == [["naive", "tiled", "wide"], ["tiled", "wide"], ["wide"]]
    assert [each[0].name for each in readings if not isinstance(each, str)] == ["naive", "wide"]
    assert {"naive: of naive", "tiled was not probed. It crashed.", "wide: of wide"} < set(
        filter(lambda each: isinstance(each, str), readings)
    )


@pytest.mark.gpu
def test_without_nsight_compute_each_stall_comes_first_on_its_line_with_its_advice(open_study, monkeypatch):
    monkeypatch.setattr(nvidia_tools, "find", lambda _: None)
    study = open_study(problem("return x * 1", "torch.rand(n)"), {"n": 1 << 24})
    for name, (kernel, argument, _, _) in CASES.items():
        study.run(KERNELS + FORWARD.format(kernel, argument), name)
    measured = study.profile()
    assert list(measured.table()["instrument"]) == ["probes"] * 3 and len(measured.notes) == 1
    for name, (_, _, kind, topic) in CASES.items():
        run, line = study[name], line_of(f"waits: {name}")
        hottest = max(run.profile.kernels[0].lines, key=lambda each: sum(each.stalls.values()))
        assert stalls.dominant(run.profile.stalls) == stalls.dominant(hottest.stalls) == kind
        assert (hottest.line, run.advice[0].line, run.advice[0].topic) == (line, line, topic)


WITH_A_CONSTANT = """\
#include <torch/extension.h>
__constant__ float factor;
__global__ void scale(float* x) { x[blockIdx.x * 256 + threadIdx.x] *= factor; }
torch::Tensor forward(torch::Tensor x) {
  auto y = x.softmax(1) * 0.5;
  float two = 2;
  cudaMemcpyToSymbol(factor, &two, sizeof two);
  scale<<<y.numel() / 256, 256>>>(y.data_ptr<float>());
  return y;
}
"""


@pytest.mark.gpu
def test_triton_and_a_launcher_with_a_constant_are_probed_and_a_library_is_not(study):
    for name, source in (("triton", TRITON), ("launcher", WITH_A_CONSTANT), ("library", module())):
        assert study.run(source, name).verdict == "correct"
    measured = study.probe()
    assert list(measured.table()["name"]) == ["triton", "launcher"]
    assert "library launches no kernel of its own that can be probed." in measured.notes
    assert {each.line for each in study["triton"].profile.kernels[0].lines} <= set(range(6, 12))
    assert {each.is_seen for each in study["launcher"].profile.kernels} == {True, False}
