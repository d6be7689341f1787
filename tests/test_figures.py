"""The figures, the advice and the searches, on the tour's recording and on the emulator."""

import itertools
import json
import re
from dataclasses import replace
from statistics import geometric_mean
from xml.etree import ElementTree

import pytest

import workbench as wb
from workbench.analysis.result import Result
from workbench.analysis.series import Series
from workbench.data.evidence import Evidence, Variant
from workbench.views import card, side_by_side
from workbench.views.figures import KINDS, energy_plots, picture, searches
from workbench.views.figures.paper import Figure
from workbench.views.rendering import duration, percent
from workbench.views.summaries import Measured, Tuning

import lab
from sources import SOFTMAX_CELL, module, softmax_cell_with

TIMED = ["thread-per-row", "block-per-row", "row-in-registers"]


@pytest.fixture
def recorded(open_study):
    return open_study(sizes={}).recorded()


def trace(figure, name):
    return next(each for each in figure.data if name in (each.customdata or ()))


def test_a_version_has_one_labelled_mark_at_the_counted_work_and_its_own_traffic(recorded):
    run, figure = recorded[TIMED[0]], recorded.roofline(TIMED[0])
    [marks] = (each for each in figure.data if each.customdata)
    assert (marks.x[0], marks.y[0]) == pytest.approx(
        (run.flops / run.profile.dram_bytes, run.flops / run.time_us / 1e6)
    )
    assert {re.sub("</?b>", "", each.text) for each in figure.layout.annotations} == set(marks.customdata)
    assert 10 ** figure.layout.xaxis.range[1] < 3 * max(marks.x)


def test_a_stall_bar_is_as_long_as_the_time(recorded):
    for row, name in enumerate(TIMED):
        assert sum(bar.x[row] for bar in recorded.stalls().data) == pytest.approx(recorded[name].time_us, abs=0.01)
    assert sum(bar.x[1] for bar in recorded.stalls(shares=True).data) == pytest.approx(100, abs=0.01)
    assert recorded.stalls(TIMED[0]).layout.yaxis.ticktext == ("softmax_rows",)


def test_the_pareto_plot_pairs_energy_with_the_time_of_its_own_loop(recorded):
    marks, energy = trace(recorded.energy(pareto=True), TIMED[1]), recorded[TIMED[1]].energy
    assert (marks.x[1], marks.y[1]) == (energy.call_us, energy.energy_mj) != (recorded[TIMED[1]].time_us, marks.y[1])


@pytest.mark.parametrize("kind", ["timeline", "roofline", "limits", "stalls", "energy"])
def test_a_figure_takes_a_list_names_its_problem_and_drops_nothing_in_silence(recorded, kind):
    draw = getattr(recorded, kind)
    whole, part = draw().to_json(), draw(versions=TIMED[1:]).to_json()
    assert all(run.name in whole for run in recorded) and "softmax(rows=16384, cols=4096) fp32" in whole
    assert [name in part for name in (*TIMED, "PyTorch")] == [False, True, True, True]
    with pytest.raises(KeyError, match="no version 'other'"):
        draw(versions=["other"])
    with pytest.raises(TypeError, match=r"versions=|positional"):
        draw(TIMED)


def test_sixteen_long_names_stay_apart(recorded):
    series = recorded._history.series()
    twins = [replace(series.named(TIMED[1]), name=f"{'a-very-long-name-' * 3}{number}") for number in range(16)]
    series = replace(series, versions=tuple(twins))
    assert len(set(KINDS["stalls"](series, [])["layout"]["yaxis"]["ticktext"])) == 17
    labels = [each for each in KINDS["roofline"](series, [])["layout"]["annotations"] if each["text"] != "PyTorch"]
    offsets = sorted(each["ay"] for each in labels)
    assert len(labels) == 16 and min(b - a for a, b in itertools.pairwise(offsets)) >= 14


def test_a_label_keeps_off_the_front_and_beside_its_mark(recorded):
    series = recorded._history.series()
    one = series.named(TIMED[1])
    points = {"cheap": (20, 5), "hot": (60, 40), "slow": (280, 39)}
    energies = {name: replace(one.energy, call_us=us, energy_mj=mj) for name, (us, mj) in points.items()}
    versions = tuple(replace(one, name=name, evidence=Evidence(energy=each)) for name, each in energies.items())
    series = replace(series, versions=versions, reference=replace(series.reference, evidence=Evidence()))
    layout = energy_plots.pareto(series, [])["layout"]
    labels = {each["text"]: each for each in layout["annotations"]}
    assert (
        abs(labels["cheap"]["ay"]) >= 8 and 10 ** labels["hot"]["ax"] < 80 and 10 ** layout["xaxis"]["range"][1] < 560
    )


@pytest.mark.parametrize("name", ["softmax", "matmul", "matmul_bf16", "transpose"])
def test_the_roofs_lie_inside_the_plot(name, tmp_path):
    figure = wb.Study(name, results=tmp_path).recorded().roofline()
    low, high = (10**end for end in figure.layout.yaxis.range)
    heights = [y for each in figure.data if each.mode == "lines" for y in each.y]
    assert heights and all(0.999 * low < y < high for y in heights)


def test_the_legend_has_each_stall_that_can_be_seen(tmp_path):
    bars = wb.Study("matmul", results=tmp_path).recorded().stalls(shares=True, versions=["thread-tiles"]).data
    assert all(bar.showlegend for bar in bars if max(bar.x) > 0.2) and not all(bar.showlegend for bar in bars)


def test_the_timeline_says_if_the_versions_floors_differ(recorded, tmp_path):
    mixed = wb.Study("linear_leaky_relu", results=tmp_path).recorded()
    assert f"floor, {duration(recorded[TIMED[0]].floor_us)}" in [each.name for each in recorded.timeline().data]
    lowest = f"lowest of the versions' floors, {duration(mixed['split'].floor_us)}"
    assert lowest in [each.name for each in mixed.timeline().data]


def test_the_warps_figure_says_if_it_shows_only_the_start_of_a_block(tmp_path):
    whole, part = (
        wb.Study(problem, results=tmp_path).recorded().warps(name).layout.xaxis2.title.text
        for problem, name in (("transpose", "tiled"), ("matmul_bf16", "persistent"))
    )
    assert "Only" not in whole and re.search(r"Only the first [\d.]+ µs of its [\d.]+ µs are shown", part)


def test_a_tuning_claims_no_gain_within_the_noise(recorded):
    times_us = {64: {"tiny": 1.569, "small": 5.0, "large": 190.0}, 256: {"tiny": 1.632, "small": 6.0, "large": 95.0}}
    variants = [Variant({"B": b}, "correct", "", geometric_mean(each.values()), each) for b, each in times_us.items()]
    found = Tuning(recorded._history.series(), "v", variants, None)
    assert found.winners == {"tiny": {"B": 256}, "small": {"B": 64}, "large": {"B": 256}}
    table = found._winning[0].table()
    assert list(table.fastest) == ["B=256, tied with 1 other within the noise", "B=64", "B=256"]
    assert list(table["gain over B=256"]) == ["none", "1.20×", "none"]


def test_small_shares_and_narrow_intervals_keep_their_digits(recorded):
    assert list(map(percent, (0.0004, 0.0036, 0.0096, 0.56))) == ["under 0.1%", "0.4%", "1%", "56%"]
    low, high = re.search(r"speed-up (0\.\d{4,}) to (0\.\d{4,})", repr(recorded[TIMED[0]])).groups()
    assert low < high


def test_one_note_names_all_the_versions_that_share_it():
    notes = ["a: It was hot.", "b: It was cold.", "Run it: again.", "c: It was hot.", "PyTorch: It was hot."]
    found = Measured("Energy", "", [{"name": name} for name in ("a", "b", "c", "PyTorch")], notes * 2)
    assert found.notes == ("a, c and PyTorch: It was hot.", "b: It was cold.", "Run it: again.")


def test_the_card_calls_tritons_shared_memory_dynamic(recorded):
    run = recorded[TIMED[1]]
    triton = Result(replace(run.record, builds=tuple(replace(each, route="triton") for each in run.record.builds)))
    assert "B static shared" in card.text(run) and "B dynamic shared" in card.text(triton)
    assert "B static" in card.html(run) and "B dynamic" in card.html(triton)


def test_a_picture_holds_the_figures_words_and_is_left_out_for_unknown_parts(recorded):
    figure = recorded.stalls()
    words = [each.text for each in ElementTree.fromstring(picture.svg(json.loads(figure.to_json()))).iter()]
    assert {*TIMED, "PyTorch", duration(recorded[TIMED[0]].time_us)} <= set(words)
    assert not picture.can_draw(json.loads(figure.add_pie(values=[1, 2]).to_json()))


def test_energy_bars_end_at_the_energy(recorded):
    assert sum(bar.x[0] for bar in recorded.energy().data) == pytest.approx(recorded[TIMED[0]].energy.energy_mj)
    assert energy_plots.front([3, 1, 2, 4, 1], [1, 5, 6, 1, 7]) == [(1, 5), (3, 1)]


def test_a_version_keeps_its_colour_and_a_failed_one_is_marked(recorded):
    traces = [trace(each, TIMED[1]) for each in (recorded.roofline(), recorded.energy(), recorded.timeline())]
    assert len({each.marker.color[each.customdata.index(TIMED[1])] for each in traces}) == 1
    assert trace(recorded.timeline(), "skip-the-max").marker.symbol == "x"


def test_a_time_that_is_not_shown_is_not_compared(recorded):
    timed, twin = recorded[TIMED[0]], recorded[TIMED[1]]
    conditions = replace(twin.record.conditions, device="cpu")
    emulated = Result(replace(twin.record, conditions=conditions, timing=None), recorded=twin)
    old, new = Series.of(recorded._problem, [timed, emulated], {}).versions
    assert old.time_us and new.time_us is None and "faster" not in side_by_side.html(old, new)
    assert "faster" in side_by_side.html(*Series.of(recorded._problem, [timed, twin], {}).versions)


def test_advice_names_the_line_and_leaves_a_fast_kernel_alone(recorded):
    slow, fast = recorded[TIMED[0]], recorded[TIMED[2]]
    assert [each.topic for each in slow.advice] == ["uncoalesced access", "too few threads", "extra traffic"]
    assert "x[col]" in slow.source.split("\n")[slow.advice[0].line - 2]
    assert [each.topic for each in fast.advice] == ["near the floor"] and not recorded["skip-the-max"].advice
    assert json.loads(json.dumps(slow.to_dict()))["advice"][0]["line"] == slow.advice[0].line


def test_an_unchanged_revision_keeps_its_counters(open_study, recorded):
    study, first = open_study(sizes={}), recorded[TIMED[0]]
    edited = replace(first.record.candidate, source=first.source + "\n# edited")
    study._history.store.save(first.record)
    study._history.keep(first.record.created, first.name, Evidence(profile=first.profile))
    study._history.store.save(replace(first.record, created="2998"))
    assert study[first.name].revision == 2 and study[first.name].profile == first.profile
    study._history.store.save(replace(first.record, created="2999", candidate=edited))
    assert study[first.name].profile is None


@pytest.mark.slow
@pytest.mark.skipif(not lab.CHROMIUM, reason="needs Chromium on PATH")
def test_a_figure_is_saved_at_a_columns_width(recorded, tmp_path):
    assert re.search(r'<svg[^>]* width="326"', recorded.stalls().save(tmp_path / "a.svg").read_text())
    assert recorded.roofline().save(tmp_path / "new/a.pdf").read_bytes().startswith(b"%PDF")
    with pytest.raises(ValueError, match=r"\.svg, \.pdf or \.png"):
        recorded.roofline().save(tmp_path / "a.eps")


def test_without_a_gpu_each_view_says_what_is_missing(open_study):
    study = open_study(emulate=True)
    assert "no versions yet" in study.timeline().to_json()
    run = study.run(softmax_cell_with("y[blockIdx.x * cols + 8 * threadIdx.x] = 0; __syncwarp();"), "<b>$x$")
    assert (run.floor_us, run.profile, run.advice[0].line) == (None, None, 3) and "Modelled" in run.advice[0].evidence
    assert study.stalls().layout.yaxis.ticktext == ("&lt;b&gt;&#36;x&#36;",) and "modelled" in study.stalls().to_json()
    assert all("On a GPU" in each.to_json() for each in (study.roofline(), study.energy(), study.energy(pareto=True)))
    assert all("need a GPU" in each.notes[0] for each in (study.profile(), study.measure_energy()))
    with pytest.raises(KeyError, match="no version 'other'"):
        study.profile("other")


def test_searches_give_verdicts_without_a_gpu(open_study):
    study = open_study(emulate=True)
    found = study.tune(study.run(SOFTMAX_CELL).name, BLOCK=[32, 64])
    assert list(found.table().verdict) == ["correct", "incorrect"] and found.best is None
    study.run(module(), "plain")
    assert list(study.sweep("plain", rows=[2, 3]).table().rows) == [2, 3]
    assert len(study.sweep("plain", rows=[64]).table()) == study["plain"].revision == 1
    assert len(list(wb.Study("softmax", {"rows": 3, "cols": 256}, results=study._history.store.folder.parent))) == 1


@pytest.mark.parametrize(
    ("defines", "words"),
    [
        ({}, "Name what to vary"),
        ({"TILE": [1]}, "It defines: BLOCK"),
        ({"BLOCK": 32}, "needs a list"),
        ({"BLOCK": [1.5]}, "whole numbers"),
        ({"BLOCK": range(10**9)}, "more than 256"),
    ],
)
def test_a_wrong_search_is_refused(study, defines, words):
    with pytest.raises(ValueError, match=words):
        study.tune(study.run(SOFTMAX_CELL).name, **defines)


def test_the_heat_map_has_a_cell_for_each_variant(recorded):
    variants = [Variant({"A": a, "B": b}, "correct", "", float(a * b)) for a in (1, 2) for b in (3, 4)]
    variants[-1] = replace(variants[-1], verdict="compile_error", time_us=None)
    words = [
        each.text for each in Figure(searches.tuning(recorded._history.series(), "v", variants)).layout.annotations
    ]
    assert words == ["<b>3.00 µs</b>", "6.00 µs", "4.00 µs", "compile error"]
