"""Renders what the dashboard shows: which version is best, why one is faster than another, and what to try next."""

import copy
import math
from dataclasses import dataclass

from markupsafe import Markup

from ..analysis import speedup
from ..analysis.change import NOISE_FLOOR
from ..analysis.series import Series, Version
from . import annotated_source, card, figures, quoting, side_by_side
from .figures import factor_bars, picture
from .figures.style import Spec
from .machine_code import Listing
from .rendering import duration, macro, page, percent

# These are the tabs under the three answers. Each lists its figures. A tab without figures shows the view that has the
# tab's name.
TABS = {
    "Stalls": ("stalls",),
    "Warps": ("warps",),
    "Roofline and limits": ("roofline", "limits"),
    "Energy": ("energy", "pareto"),
    "Timeline": ("timeline",),
    "Cases": ("speedups",),
    "Source": (),
    "Changes": (),
    "Card": (),
}
FACTORS = "factors"

# A plot of this height fits under the answers on a screen of 1366 x 768, with its heading and its legend.
_PLOT_PIXELS = 170

_SMALL_PICTURE, _HALF_PICTURE = 270, 440
_NO_VERSIONS = "There are no versions yet. Run a %%cuda cell."


@dataclass(frozen=True)
class Overview:
    """Everything that is shown for one choice of versions. `views` holds HTML, and `figures` plotly's dicts."""

    views: dict[str, str]
    figures: dict[str, Spec]

    def saved(self, key: str, tab: str) -> str:
        """Return one page with no scripts, in which each figure is a picture. `key` is a class that marks the page."""
        widths = {kind: _HALF_PICTURE for kinds in TABS.values() if len(kinds) > 1 for kind in kinds}
        widths[FACTORS] = _SMALL_PICTURE
        pictures = {
            kind: Markup(picture.image(spec, widths.get(kind, picture.WIDTH)))
            for kind, spec in self.figures.items()
            if spec["data"]
        }
        views = {name: Markup(view) for name, view in self.views.items()}
        return page("overview.html", is_saved=True, key=key, tab=tab, tabs=TABS, views=views, pictures=pictures)


def frame(has_cases: bool) -> str:
    """Return the empty page that the live dashboard fills."""
    tabs = {name: kinds for name, kinds in TABS.items() if has_cases or name != "Cases"}
    return page("overview.html", is_saved=False, tabs=tabs, views={}, pictures={})


def of(
    series: Series, version: Version | None, other: Version | None, listing: Listing | None, shares: bool
) -> Overview:
    """Gather the views of `version` against `other`. With `shares`, the stalls are drawn as shares of the time."""
    other = None if other is version else other
    chosen = [each.name for each in (version, other) if each]
    options: dict[str, Spec] = {"stalls": {"shares": shares, "is_wide": True}}
    options |= {kind: {"plot_pixels": _PLOT_PIXELS} for kind in ("roofline", "pareto", "timeline")}
    drawn = {kind: draw(series, chosen, **options.get(kind, {})) for kind, draw in figures.KINDS.items()}
    pair = [each for name in chosen if (each := series.detailed.named(name))]
    found = speedup.of(series.detailed, *pair) if len(pair) == 2 else None
    where = f"At {series.problem.case.name}, " if series.cases and series.problem.case else ""
    if found and found.factors and not found.change.is_noise:
        drawn[FACTORS] = factor_bars.draw(series.detailed, chosen, titled=False)
    problem = card.describe_series(series)
    has_run = bool(version and version.run)
    views = {
        "context": str(Markup.escape(", ".join(filter(None, [problem, series.source])))),
        "best": _best(series, chosen),
        "why": _part("why", where + found.sentence if found else _why_not(series, version, other), found),
        "next": _next(series, version),
        "Source": annotated_source.html(series, version, listing) if version and has_run else "",
        "Changes": side_by_side.html(other, version) if version and other else "",
        "Card": _card(version, other) if version and has_run else "",
    }
    lacks = {
        "Source": "Choose one of your versions.",
        "Changes": "Choose two versions.",
        "Card": "Choose one of your versions.",
    }
    return Overview(views | {name: words for name, words in lacks.items() if not views[name]}, drawn)


def _part(name: str, *arguments: object) -> str:
    return str(macro("answers.html", name, *arguments))


def _best(series: Series, chosen: list[str]) -> str:
    """Rank the versions. Each bar is as long as the version's time."""
    ranked = sorted(series.with_reference, key=lambda each: (not each.time_us, each.has_failed, each.time_us or 0))
    longest_us = max(each.time_us or 0 for each in ranked)
    rows = [
        (each, duration(each.time_us), each.time_us / longest_us)
        if each.time_us
        else (each, _in_place_of_time(each), 0)
        for each in ranked
        if each.run or each.time_us
    ]
    timed = [each for each in ranked if each.run and each.time_us]
    if not timed:
        words = f"No version has a time. {series.remedy('a correct version')}" if series.versions else _NO_VERSIONS
        return _part("best", None, words, rows, chosen)
    best = timed[0]
    level = [each.name for each in timed[1:] if (change := speedup.measured(best, each)) and change.is_noise]
    facts = [
        f"is your fastest version, at {duration(best.time_us or 0)}{' in the geometric mean' if series.cases else ''}"
    ]
    if change := speedup.measured(best, series.reference):
        facts.append("level with PyTorch" if change.is_noise else f"{change} than PyTorch")
        # PyTorch is timed anew beside each version, and its row shows only one of those times.
        paired_us = change.ratio * (best.time_us or 0)
        if not math.isclose(paired_us, series.reference.time_us or 0, rel_tol=NOISE_FLOOR):
            facts[-1] += f" (which took {duration(paired_us)} beside it)"
    if best.measured and best.measured.share_of_floor:
        facts.append(f"{percent(best.measured.share_of_floor)} of the floor (the least time that the GPU allows)")
    others = f"{level[0]} is" if len(level) == 1 else f"{len(level)} others are"
    tied = f" {others} as fast, within the noise." if level else ""
    tied += series.caveat
    return _part("best", best.name, f"{facts[0]}{': ' if facts[1:] else ''}{', '.join(facts[1:])}.{tied}", rows, chosen)


def _in_place_of_time(version: Version) -> str:
    if version.run and version.has_failed:
        return version.run.verdict.replace("_", " ")
    return "timed another way" if version.is_timed_otherwise else "not timed"


def _why_not(series: Series, version: Version | None, other: Version | None) -> str:
    if not (version and other):
        return "Choose two different versions to compare." if version else _NO_VERSIONS
    untimed = next(each for each in (version, other) if not each.time_us)
    if untimed.has_failed:
        return f"{untimed.name} failed, so it has no time to compare."
    if untimed.is_timed_otherwise:
        return f"{untimed.name} was timed in another way, so its time cannot be compared. {series.remedy('it again')}"
    return f"{untimed.name} has no time to compare. {series.remedy('it')}"


def _next(series: Series, version: Version | None) -> str:
    if not (version and version.run and version.measured):
        return _part("next", version, "Choose one of your versions." if series.versions else _NO_VERSIONS, [], None)
    run = version.run
    if version.has_failed:
        return _part("next", version, f"Make it correct first. {run.reason}", [], None)
    advice = quoting.advised(run.record.candidate, version.measured.advice or run.advice)
    words = "" if advice else f"There is no advice without counters. {series.remedy('study.profile()')}"
    where = f"At {run.case.name}:" if advice and run.case and run.is_summary else ""
    return _part(
        "next", version, where or ("" if version.profile else words), advice, annotated_source.hottest(version)
    )


def _card(version: Version, other: Version | None) -> str:
    """Return the version's card, which compares it with `other` and not with the run before it."""
    assert version.run
    run = copy.copy(version.run)
    run.previous = other.measured.record if other and other.measured and other.time_us else None
    return card.html(run, advises=True)
