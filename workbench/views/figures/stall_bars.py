"""Draws each version's time as a bar, split by what its warps wait for.

Without counters, it draws the wasted accesses that the emulator modelled.
"""

from collections.abc import Sequence

from ...analysis import stalls
from ...analysis.series import Series, Version
from ...data.evidence import Accesses, KernelProfile, summed
from ..rendering import duration
from . import style
from .style import Chosen, Spec

# These are mostly Paul Tol's muted scheme, so that no kind of stall shares a colour with a version.
_SCHEME = (
    "#5548b0",
    "#88ccee",
    "#cc6677",
    "#ddcc77",
    "#ee8866",
    "#3f8fd2",
    "#aa4499",
    "#44aa99",
    "#999999",
    "#2e8b47",
    "#cccccc",
)
COLOURS = dict(zip(stalls.KINDS, _SCHEME, strict=True))

# A reason that never reaches this share is narrower than a pixel, so the legend leaves it out.
_LEAST_IN_LEGEND = 0.001


def draw(series: Series, chosen: Chosen, shares: bool = False, by_kernel: bool = False, is_wide: bool = False) -> Spec:
    """With `is_wide`, the legend stands beside the bars and not under them."""
    profiled = [each for each in series.with_reference if each.profile and each.profile.time_us]
    if not (versions := style.around(profiled, chosen)):
        return _modelled(series, chosen)
    rows = [
        (style.label(each, chosen), each.time_us or each.profile.time_us, _shares(each.profile.kernels))
        for each in versions
        if each.profile
    ]
    marks: Spec = {"opacity": style.opacities(versions, chosen)}
    names, remarks = [each.name for each in versions], style.left_out(series, versions, "counters", profiled)
    if probed := [each.name for each in versions if each.profile and each.profile.instrument == "probes"]:
        remarks.append("From probes." if len(probed) == len(versions) else f"From probes: {', '.join(probed)}.")
    if by_kernel:
        if not (profile := next((each.profile for each in profiled if each.name == chosen[0]), None)):
            return style.missing("Warp stalls", f"This version has no counters. {series.remedy('study.profile()')}")
        kernels = sorted(profile.kernels, key=lambda kernel: -kernel.time_us)
        rows = [(style.text(each.name), each.time_us, _shares([each])) for each in kernels[: style.MOST_NAMED]]
        which = "The kernels" if len(rows) == len(kernels) else f"The longest {len(rows)} of the {len(kernels)} kernels"
        marks, names, remarks = {}, [], [f"{which} of {chosen[0]}, from {profile.instrument}."]
    lengths = [100 if shares else time_us for _, time_us, _ in rows]
    data = [
        {
            "type": "bar",
            "orientation": "h",
            "name": f"<b>{kind.name}</b>: {kind.meaning}",
            "x": [round(length * split[kind], 3) for length, (_, _, split) in zip(lengths, rows, strict=True)],
            "y": list(range(len(rows))),
            "marker": {"color": COLOURS[kind], "line": {"width": 0}} | marks,
            "customdata": names,
            "hovertext": [
                f"<b>{kind.name}</b>, {split[kind]:.0%}: {duration(us * split[kind])}" for _, us, split in rows
            ],
            "hoverinfo": "text",
            "showlegend": max(split[kind] for _, _, split in rows) >= _LEAST_IN_LEGEND,
        }
        for kind in stalls.KINDS
    ]
    times = [
        {"text": duration(time_us), "x": length, "y": at, "xanchor": "left", "showarrow": False}
        for at, (length, (_, time_us, _)) in enumerate(zip(lengths, rows, strict=True))
    ]
    unit = "share of the time, %" if shares else "time, µs, split by what warps wait for"
    x, y = (
        style.axis(unit, range=[0, 1.25 * max(lengths)], exponentformat="none", separatethousands=True),
        style.rows([label for label, _, _ in rows]),
    )
    if shares:
        x["tickvals"] = list(range(0, 101, 25))
    entries = sum(bool(trace["showlegend"]) for trace in data)
    height = max(70 + 20 * len(rows), 86 + 20 * entries) if is_wide else 85 + 24 * len(rows) + 20 * entries
    title = style.heading("Warp stalls", series, *remarks)
    spec = style.figure(title, data, x, y, height, barmode="stack", annotations=times)
    spec["layout"]["legend"] = ({} if is_wide else spec["layout"]["legend"]) | {"traceorder": "normal"}
    return spec


def _shares(kernels: Sequence[KernelProfile]) -> dict[stalls.Kind, float]:
    """Return each kind's share of the time. A kernel counts by its time, however few instructions it runs."""
    return stalls.shares(
        summed((each.stalls, each.time_us / sum(each.stalls.values())) for each in kernels if any(each.stalls.values()))
    )


def _modelled(series: Series, chosen: Chosen) -> Spec:
    remedy = series.remedy("study.profile()")
    modelled = [each for each in series.versions if each.run and each.run.modelled and not each.has_failed]
    if not (versions := style.around(modelled, chosen)):
        return style.missing("Warp stalls", f"There are no counters yet. {remedy}")
    data = [
        {
            "type": "bar",
            "orientation": "h",
            "name": name,
            "x": [_waste(each, space) for each in versions],
            "y": list(range(len(versions))),
            "marker": {"color": COLOURS[kind], "opacity": style.opacities(versions, chosen)},
            "customdata": [each.name for each in versions],
            "hovertemplate": "%{x:.3g} times<extra></extra>",
        }
        for name, space, kind in (
            ("global sectors", "global", stalls.GLOBAL),
            ("shared passes", "shared", stalls.SHARED),
        )
    ]
    x = style.axis(f"times the fewest possible<br>Stalls need counters.<br>{remedy}")
    y = style.rows([style.label(each, chosen) for each in versions])
    title = style.heading(
        "Memory accesses: modelled, not measured", series, *style.left_out(series, versions, "model", modelled)
    )
    return style.figure(title, data, x, y, 170 + 36 * len(versions))


def _waste(version: Version, space: str) -> float | None:
    rows = [Accesses.modelled(row) for row in version.run.modelled if row.space == space] if version.run else []
    used = sum(rows, Accesses())
    return (used.sectors + used.wavefronts) / (used.ideal_sectors + used.ideal_wavefronts) if rows else None
