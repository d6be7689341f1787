"""Inspections and listings, as HTML for a notebook and as text for a terminal."""

import itertools
import textwrap
from typing import TYPE_CHECKING

from .rendering import page, printable

if TYPE_CHECKING:
    from ..inspection import Inspection, KernelReport, Listing, Row


def inspection_html(inspection: "Inspection") -> str:
    return page("inspection.html", kernels=inspection.kernels, limit=_limit)


def inspection_text(inspection: "Inspection") -> str:
    lines = []
    for kernel in inspection.kernels:
        spills = f"{kernel.spill_store_bytes} B spilled"
        lines.append(f"{kernel.name}: {kernel.registers} registers, {kernel.shared_bytes} B shared, {spills}")
        if kernel.occupancy is not None:
            by_size = ", ".join(f"{size}: {share:.0%}" for size, share in kernel.occupancy_by_block.items())
            lines.append(f"  Occupancy: {kernel.occupancy:.0%} at {kernel.block} threads; {_limit(kernel)} ({by_size})")
        mix = "; ".join(f"{count} {kind}".replace(" ", "\0") for kind, count in kernel.instructions.items())
        wrapped = textwrap.fill(f"Instructions: {mix}", 110, initial_indent="  ", subsequent_indent="    ")
        lines.append(wrapped.replace("\0", " "))
    return printable("\n".join(lines))


def listing_html(listing: "Listing") -> str:
    kernels = [(name, list(rows)) for name, rows in itertools.groupby(listing.rows, lambda row: row.kernel)]
    return page("listing.html", kernels=kernels, place=_place)


def listing_text(listing: "Listing") -> str:
    lines = []
    for name, rows in itertools.groupby(listing.rows, lambda row: row.kernel):
        lines.append(f"{name}:")
        for row in rows:
            lines += [f"{_place(row):>6}  {row.source}"] * bool(row.source)
            lines += [f"{'':12}{instruction}" for instruction in row.instructions]
    return printable("\n".join(lines))


def _limit(kernel: "KernelReport") -> str:
    if not kernel.limited_by:
        return "nothing limits it"
    return f"{'limited by' if kernel.occupancy else 'no block fits its'} {' and '.join(kernel.limited_by)}"


def _place(row: "Row") -> str:
    return ":".join(str(part) for part in (row.file, row.line) if part)
