"""The roofline. A version stands at the counted work, and with counters also at the traffic that it really caused."""

import math
from collections.abc import Iterator

from ...records import Ceilings
from ..rendering import duration, size
from ..series import Series, Version
from . import style
from .style import Chosen, Spec

_TERA = 1e12


def draw(series: Series, chosen: Chosen) -> Spec:
    work, ceilings, timed = series.work, series.ceilings, [each for each in series.everyone if each.time_us]
    if not (work and ceilings and work.compulsory_bytes and timed):
        return style.missing("Roofline", f"There are no times yet. {series.remedy('a correct version')}")
    # A copy or a transpose has no FLOPs. Its work is the bytes that it must move.
    amount, unit, rate_unit = (
        (work.flops, "FLOP", "TFLOP/s") if work.flops else (work.compulsory_bytes, "useful bytes", "useful TB/s")
    )

    def rate(version: Version) -> float:
        return amount / (version.time_us or math.inf) * 1e6 / _TERA

    def intensity(version: Version) -> float:
        return amount / ((version.profile and version.profile.dram_bytes) or work.compulsory_bytes)

    counted_x, profiled = (
        amount / work.compulsory_bytes,
        [each for each in timed if each.profile and each.profile.dram_bytes],
    )
    hover = [f"{duration(each.time_us or 0)}, {rate(each):.3g} {rate_unit}" for each in timed]
    counted = style.points(timed, [counted_x] * len(timed), list(map(rate, timed)), hover, chosen)
    traffic = [f"{size(each.profile.dram_bytes)} through DRAM" for each in profiled if each.profile]
    measured = style.points(profiled, list(map(intensity, profiled)), list(map(rate, profiled)), traffic, chosen)
    measured["marker"] |= {"symbol": "diamond-open", "line": {"width": 2}}
    own = [each for each in timed if each.run]
    trail = style.line(
        list(map(intensity, own)), list(map(rate, own)), opacity=0.5 if len(own) <= style.MOST_IN_LEGEND else 0.15
    )
    kernels = list(_kernels(series.named(chosen[0]) if chosen and work.flops else None))

    xs, ys = ([value for trace in (counted, measured, *kernels) for value in trace[name]] for name in "xy")
    roofs = _roofs(ceilings) if work.flops else {}
    right = max(3 * max(xs), 8 * max(roofs.values(), default=0) * _TERA / ceilings.dram_bytes_per_s)
    left = min(min(xs) / 3, right / 30)
    top = 2.5 * max([*ys, *(roofs.values() or [max(xs) * ceilings.l2_bytes_per_s / _TERA])])
    bottom = min(min(ys), left * ceilings.dram_bytes_per_s / _TERA) / 1.6
    legend = [*style.keys(timed, chosen), style.key("at compulsory bytes", style.INK)]
    legend += [style.key("at measured bytes", style.INK, "diamond-open")] * bool(profiled)
    return style.figure(
        f"Roofline, {style.text(series.source, 60)}",
        [*_ceilings(ceilings, roofs, left, right), trail, counted, measured, *kernels, *legend],
        style.axis(f"{unit} per byte of DRAM traffic", log=True, range=[math.log10(left), math.log10(right)], dtick=1),
        style.axis(rate_unit, log=True, range=[math.log10(bottom), math.log10(top)], dtick=1),
        420,
    )


def _roofs(ceilings: Ceilings) -> dict[str, float]:
    rates = {name: rate / _TERA for name, rate in ceilings.flops_per_s.items() if name != "fp64"}
    if "bf16" in rates:  # they share the tensor cores, and their lines would lie on each other
        rates["fp16, bf16"] = max(rates.pop("fp16"), rates.pop("bf16"))
    return rates


def _ceilings(ceilings: Ceilings, roofs: dict[str, float], left: float, right: float) -> Iterator[Spec]:
    slopes = {"DRAM": ceilings.dram_bytes_per_s / _TERA, "L2": ceilings.l2_bytes_per_s / _TERA}
    for (name, slope), dash in zip(slopes.items(), ("solid", "dot"), strict=True):
        end = min(right, max(roofs.values(), default=math.inf) / slope)
        yield style.line([left, end], [left * slope, end * slope], dash, f"{name}, {slope:.2g} TB/s")
    for name, rate in roofs.items():
        place = "bottom left" if name == "tf32" else "top left"
        words: Spec = {"mode": "lines+text", "text": ["", f"{name} {rate:.0f}"], "textposition": place}
        yield style.line([max(left, rate / slopes["L2"]), right], [rate, rate], **words)


def _kernels(version: Version | None) -> Iterator[Spec]:
    """At their own measured FLOPs and bytes, sized by their share of the time."""
    if not (version and version.profile):
        return
    kernels = [(each, sum(each.flops.values())) for each in version.profile.kernels if each.flops and each.dram_bytes]
    yield {
        "type": "scatter",
        "mode": "markers",
        "name": "its kernels, at measured FLOPs",
        "x": [flops / each.dram_bytes for each, flops in kernels],
        "y": [flops / each.time_us * 1e6 / _TERA for each, flops in kernels],
        "marker": {
            "color": version.colour,
            "symbol": "square-open",
            "line": {"width": 2},
            "size": [6 + 10 * math.sqrt(each.time_us / version.profile.time_us) for each, _ in kernels],
        },
        "hovertext": [f"{style.text(each.name, 60)}<br>{duration(each.time_us)}" for each, _ in kernels],
        "hoverinfo": "text",
    }
