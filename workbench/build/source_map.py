"""Finds where a line of a generated file stands in the Python source whose strings made it."""

import difflib

# Lines on either side that settle which of several equal lines is meant.
_CONTEXT = 8


def find_line(generated: str, number: int, python: str) -> int | None:
    """By text, not by position, so that joined, formatted and replaced strings are followed too."""
    lines = [line.strip() for line in generated.split("\n")]
    own = [line.strip() for line in python.split("\n")]
    if not 0 < number <= len(lines) or not (wanted := lines[number - 1]):
        return None

    def matches(line: str, row: int) -> bool:
        return 0 <= row < len(own) and (line in own[row] or line in own[row].replace("{{", "{").replace("}}", "}"))

    def agreement(row: int) -> tuple[int, bool]:
        around = range(max(0, number - 1 - _CONTEXT), min(len(lines), number + _CONTEXT))
        return sum(matches(lines[i], row + i - number + 1) for i in around if lines[i]), own[row] == wanted

    rows = [row for row in range(len(own)) if matches(wanted, row)]
    if not rows:  # a value was formatted into it
        alike = difflib.get_close_matches(wanted[:300], [line[:300] for line in own], cutoff=0.8)
        rows = [row for row, line in enumerate(own) if line[:300] in alike]
    return max(rows, key=agreement) + 1 if rows else None
