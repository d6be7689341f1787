"""Shows a version's source, with each line shaded by its share of the stalls and its SASS beside it."""

import collections
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from ..analysis import stalls
from ..analysis.series import Series, Version
from ..data.evidence import Accesses, Evidence
from . import traffic
from .figures.stall_bars import COLOURS
from .machine_code import Listing
from .rendering import page

MOST_LINES = 2000
_LEAST_SHARE = 0.0051  # A smaller share would read as 0%.

Place = tuple[str | None, int]


@dataclass
class Line:
    samples: collections.Counter[str] = field(default_factory=collections.Counter)
    accesses: Accesses = field(default_factory=Accesses)
    sass: list[str] = field(default_factory=list)
    modelled: list[str] = field(default_factory=list)

    @property
    def stalled(self) -> dict[stalls.Kind, float]:
        """The samples by kind of stall, the largest first. A warp that is ready to issue is not stalled."""
        amounts = [(kind, count) for kind, count in stalls.by_kind(self.samples).items() if kind is not stalls.READY]
        return dict(sorted(amounts, key=lambda pair: -pair[1]))


@dataclass(frozen=True)
class Row:
    file: str | None
    number: int
    text: str
    share: float
    colour: str
    remark: str
    sass: list[str]

    @property
    def headline(self) -> str:
        """The instruction that stands for this line: the first memory, barrier or other costly one, if it has any."""
        return max(
            self.sass, key=lambda text: bool(re.search(r"\b(LD[GS]|ST[GS]|BAR|[HIQ]G?MMA|ATOM|SHFL|MUFU)", text))
        )


def html(series: Series, version: Version, listing: Listing | None, with_sass: bool = True) -> str:
    """Render the annotated source. `listing` supplies the SASS if the version has no profile."""
    assert version.run
    candidate, lines = version.run.record.candidate, _lines(version, listing)
    total = sum(line.samples.total() for line in lines.values())
    texts = [
        (None, candidate.source, candidate.first_line),
        *((name, text, 1) for name, text in candidate.headers.items()),
    ]
    files = [(file or version.name, list(_rows(file, text, first, lines, total))) for file, text, first in texts]
    is_actionable = with_sass and not version.has_failed  # The reader of a report cannot run a measurement.
    if not version.profile:
        caption = f"There are no counters for this version. {series.remedy('study.profile()') if is_actionable else ''}"
    elif total:
        origin = f"from {version.profile.instrument}, {series.source}"
        caption = f"Each line shows the share of the time that warps wait because of it, {origin}."
    else:
        caption = _why_no_shares(version.evidence)
    caption += f" Only the first {MOST_LINES:,} lines are shown." if candidate.source.count("\n") > MOST_LINES else ""
    most = max((row.share for _, rows in files for row in rows), default=0)
    return page("annotated_source.html", files=files, caption=caption, hottest=most, with_sass=with_sass)


def _why_no_shares(evidence: Evidence) -> str:
    if evidence.profile or not evidence.probes:
        return (
            "The counters cannot tell which lines warps wait for. They need a kernel of your own that keeps the GPU "
            "busy, so try larger sizes."
        )
    doubts = (each.doubt for each in evidence.probes.kernels if each.doubt)
    reason = next(doubts, "this version has no kernel that they can follow")
    return f"Probes cannot tell which lines warps wait for, because {reason}."


def hottest(version: Version) -> tuple[Place, str] | None:
    """Return the line that warps wait for most and the remark on it, or None if the version has no counters by line."""
    lines = _lines(version, None) if version.profile else {}
    total = sum(line.samples.total() for line in lines.values())
    place = max(lines, key=lambda place: sum(lines[place].stalled.values()), default=None)
    return (place, remarks[0]) if place and (remarks := _remarks(lines[place], total)) else None


def _lines(version: Version, listing: Listing | None) -> dict[Place, Line]:
    lines = collections.defaultdict[Place, Line](Line)
    for kernel in version.profile.kernels if version.profile else ():
        # The sampler's rate differs from kernel to kernel, so each one's samples are scaled to its time.
        weight = 1e3 * kernel.time_us / (sum(sum(each.stalls.values()) for each in kernel.lines) or 1)
        for each in kernel.lines:
            line = lines[each.file, each.line]
            line.samples.update({reason: round(weight * count) for reason, count in each.stalls.items()})
            line.accesses += each.accesses
            line.sass += each.sass
    for row in listing.rows if listing and not any(line.sass for line in lines.values()) else ():
        lines[row.file, row.line or 0].sass += row.instructions
    if version.run and not version.profile:
        for counts in version.run.modelled:
            if (modelled := traffic.row(version.run, counts)).is_wasteful:
                lines[counts.file, counts.line].modelled.append(f"modelled: {modelled.cost}")
    return lines


def _rows(file: str | None, text: str, first: int, lines: dict[Place, Line], total: int) -> Iterator[Row]:
    for number, source in enumerate(text.rstrip().split("\n")[:MOST_LINES], first):
        line = lines.get((file, number), Line())
        share, colour = sum(line.stalled.values()) / (total or 1), COLOURS[next(iter(line.stalled))]
        yield Row(file, number, source, share, colour, ", ".join(_remarks(line, total) + line.modelled), line.sass)


def _remarks(line: Line, total: int) -> list[str]:
    """Return the line's two largest stalls, each with its own share of the time, and what its accesses waste."""
    shares = [(kind, count / (total or 1)) for kind, count in line.stalled.items()][:2]
    remarks, used = [f"{share:.0%} {kind.name}" for kind, share in shares if share >= _LEAST_SHARE], line.accesses
    if used.sectors > used.ideal_sectors > 0:
        remarks.append(f"{used.sectors / used.ideal_sectors:.2g}× sectors")
    if used.wavefronts > used.ideal_wavefronts > 0:
        remarks.append(f"{used.wavefronts / used.ideal_wavefronts:.2g}-way conflicts")
    return remarks
