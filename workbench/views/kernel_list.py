"""Lists the kernels that one call launches, for the card."""

from dataclasses import dataclass

from ..analysis.result import Result
from ..data.records import Activity, Launch
from .rendering import duration, size

MAX_ROWS = 20
_NAMED_IN_TEXT, _NAME_LENGTH_IN_TEXT = 3, 40


@dataclass(frozen=True)
class Row:
    name: str
    origin: str
    count: int
    time: str
    share: str


@dataclass(frozen=True)
class KernelList:
    title: str
    summary: str
    rows: list[Row]


def of(run: Result) -> list[KernelList]:
    sides = ("This version", run.record.activity), ("The reference", run.record.reference_activity)
    return [_list(title, activity) for title, activity in sides if activity]


def sentence(found: KernelList) -> str:
    longest = (
        f"{row.name.partition('<')[0][:_NAME_LENGTH_IN_TEXT]} {row.share}" for row in found.rows[:_NAMED_IN_TEXT]
    )
    return f"Launches: {found.summary} ({', '.join(longest)})"


def _list(title: str, activity: Activity) -> KernelList:
    launches = sorted(activity.launches, key=lambda launch: -launch.time_us)
    total_us, count = sum(launch.time_us for launch in launches), activity.launch_count
    if rest := launches[MAX_ROWS:]:
        others = Launch(f"{len(rest)} more", sum(e.count for e in rest), sum(e.time_us for e in rest), False)
        launches[MAX_ROWS:] = [others]
    rows = [
        Row(
            e.name,
            "yours" if e.is_own else "a library",
            e.count,
            duration(e.time_us),
            f"{e.time_us / (total_us or 1):.0%}",
        )
        for e in launches
    ]
    return KernelList(title, f"{count} by {title.lower()}, at a peak of {size(activity.peak_bytes)}", rows)
