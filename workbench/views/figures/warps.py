"""Draws one launch over time: its blocks on the multiprocessors, and below them a lane for each warp of one block."""

from collections.abc import Iterator, Sequence
from typing import Any

from ...analysis import stalls
from ...analysis.series import Series
from ...data.timelines import Doing, Lane, Timeline
from ..rendering import duration
from . import style
from .stall_bars import COLOURS
from .style import Chosen, Spec

_BLOCKS_PIXELS, _LANES_PIXELS, _AXIS_PIXELS = 170, 190, 62

# A gap of this share of the kernel's time shows where one block gives way to the next.
_SEAM = 0.003


def draw(series: Series, chosen: Chosen, kernel: str | None = None) -> Spec:
    """Draw the chosen version, or else the fastest that has probes. Without `kernel`, draw its longest kernel."""
    probed = [each for each in series.versions if each.evidence.probes and each.evidence.probes.kernels]
    version = series.named(chosen[0]) if chosen else min(probed, key=lambda each: each.time_us or 0, default=None)
    if not (version and (probes := version.evidence.probes) and probes.kernels):
        is_futile = version and (version.evidence.probes or not version.run)
        words = "Probes see only your own kernels." if is_futile else series.remedy("study.probe()")
        return style.missing("Warps", f"There is no timeline yet. {words}")
    if not (found := next((each for each in probes.kernels if kernel in (None, each.name)), None)):
        known = ", ".join(dict.fromkeys(each.name for each in probes.kernels))
        raise ValueError(f"{version.name} has no probed kernel {kernel!r}. Its probed kernels are: {known}.")
    timeline = found.timeline
    remarks = [
        f"{found.name} of {version.name}, from probes."
        + (f" It is one of {len(probes.kernels)} kernels." if probes.kernels[1:] else ""),
        *([f"Do not rely on it: {found.doubt}."] if found.doubt else []),
    ]
    most = max(max(lane.values, default=0) for lane in timeline.multiprocessors)
    if most > 1:
        mean = " on average" if timeline.is_averaged else ""
        remarks.append(f"In full colour, a multiprocessor holds {most:.2g} blocks{mean}.")
    else:
        remarks.append("A multiprocessor holds one block at a time.")
    below = f"µs from the start of block {timeline.block:,}"
    if (shown_ns := _end_ns(timeline.warps)) < timeline.block_ns:
        below += f"<br>Only the first {duration(shown_ns / 1e3)} of its {duration(timeline.block_ns / 1e3)} are shown"
    lanes = list(_lanes(timeline))
    height = 32 + _BLOCKS_PIXELS + _LANES_PIXELS + 2 * _AXIS_PIXELS + 20 * len(lanes[::3])
    spec = style.figure(
        style.heading("Warps", series, *remarks),
        [_blocks(timeline, most, version.colour), *lanes],
        _time("µs from the launch", timeline.multiprocessors),
        _rows("multiprocessor", timeline.multiprocessors, 32) | {"domain": [0.55, 1]},
        height,
        xaxis2=_time(below, timeline.warps) | {"anchor": "y2"},
        yaxis2=_rows("warp", timeline.warps, 4) | {"domain": [0, 0.42], "anchor": "x2"},
        barmode="overlay",
    )
    spec["layout"]["legend"]["traceorder"] = "normal"
    return spec


def _end_ns(lanes: Sequence[Lane]) -> int:
    return max(max(lane.times_ns, default=0) for lane in lanes)


def _time(title: str, lanes: Sequence[Lane]) -> Spec:
    return style.axis(
        title, range=[0, _end_ns(lanes) / 1e3], showgrid=False, exponentformat="none", separatethousands=True
    )


def _rows(title: str, lanes: Sequence[Lane], step: int) -> Spec:
    ticks = list(range(0, len(lanes), step if len(lanes) > 2 * step else max(step // 4, 1)))
    return style.axis(title, range=[len(lanes) - 0.5, -0.5], showgrid=False, tickvals=ticks)


def _pieces(lanes: Sequence[Lane]) -> Iterator[tuple[int, int, int, float]]:
    """Yield the row, the start, the end and the value of each piece of some lanes."""
    for row, lane in enumerate(lanes):
        for at, value in enumerate(lane.values):
            yield row, lane.times_ns[at], lane.times_ns[at + 1], value


def _bars(pieces: Sequence[tuple[int, int, int, float]], seam_ns: float = 0, **more: Any) -> Spec:
    return {
        "type": "bar",
        "orientation": "h",
        "y": [row for row, *_ in pieces],
        "base": [start / 1e3 for _, start, *_ in pieces],
        "x": [round(max(end - start - seam_ns, (end - start) / 2)) / 1e3 for _, start, end, _ in pieces],
        "hoverinfo": "text",
    } | more


def _blocks(timeline: Timeline, most: float, colour: str) -> Spec:
    pieces = [piece for piece in _pieces(timeline.multiprocessors) if piece[3]]
    return _bars(
        pieces,
        0 if timeline.is_averaged else _SEAM * _end_ns(timeline.multiprocessors),
        width=1,
        marker={"color": colour, "opacity": [round(count / most, 2) for *_, count in pieces], "line": {"width": 0}},
        hovertext=[f"blocks on {row}: {count:g}" for row, *_, count in pieces],
        showlegend=False,
    )


def _lanes(timeline: Timeline) -> Iterator[Spec]:
    for kind in stalls.KINDS:
        own = {at: each for at, each in enumerate(timeline.doings) if stalls.of(each.reason) is kind}
        if pieces := [piece for piece in _pieces(timeline.warps) if piece[3] in own]:
            yield _bars(
                pieces,
                name=kind.name,
                width=0.8,
                marker={"color": COLOURS[kind], "line": {"width": 0}},
                hovertext=[f"{kind.name}{_place(own[int(at)])}, {end - start:,} ns" for _, start, end, at in pieces],
                xaxis="x2",
                yaxis="y2",
            )


def _place(doing: Doing) -> str:
    return f", {style.text(doing.file) + ' ' if doing.file else ''}line {doing.line}" if doing.line else ""
