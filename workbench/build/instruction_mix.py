"""Counts SASS instructions by what they do. Each counts once, however often a loop runs it."""

import collections
import re
from collections.abc import Iterable
from typing import NamedTuple

GLOBAL_LOAD, ASYNCHRONOUS_COPY, TENSOR_CORE = "global load", "asynchronous copy", "tensor core"
BULK_COPY = "bulk copy"

_ACCESSES = {
    "LDG": GLOBAL_LOAD,
    "STG": "global store",
    "LDGSTS": ASYNCHRONOUS_COPY,
    "LDS": "shared load",
    "STS": "shared store",
    "LDL": "local load",
    "STL": "local store",
    "LD": "generic load",
    "ST": "generic store",
}
_OTHERS = {
    TENSOR_CORE: r"\w+MMA",
    "matrix load or store": r"(LD|ST)[ST]M",
    BULK_COPY: r"UTMA(LDG|STG|REDG)|UBLK(CP|RED)",
    "atomic": r"ATOM[GS]?|REDG?",
    "conversion": r"[FI]2[FI]P?|FRND",
    "fp32": r"F(ADD|MUL|FMA|MNMX|SETP?|SEL|CHK)\w*",
    "fp64": r"D(ADD|MUL|FMA|MNMX|SETP)",
    "fp16 or bf16": r"H(ADD|MUL|FMA|MNMX|SETP?)2\w*",
    "special function": r"MUFU",
    "integer": r"U?(I(ADD|MAD|MUL|MNMX|SETP|ABS|DP)\w*|VI\w+|LEA|LOP\w*|SH[FLR]|POPC|FLO|BREV|PRMT|SEL)",
    "warp exchange": r"SHFL|VOTEU?|MATCH|REDUX",
    "barrier": r"BAR|MEMBAR|SYNCS|WARPSYNC",
    "branch": r"BR[AX]|JM[PX]|CALL|RET|EXIT|BSSY|BSYNC",
    "other": r".*",
}
_ORDER = [*_ACCESSES.values(), *_OTHERS]


class Count(NamedTuple):
    """The number of instructions of one kind. `bits` is the width of a memory access, and 0 for other kinds."""

    kind: str
    bits: int
    number: int


def count(instructions: Iterable[str]) -> tuple[Count, ...]:
    """Return the count of each kind and width of instruction.

    Memory accesses come first, the widest of a kind first.
    """
    counted = collections.Counter(map(_kind, instructions))
    return tuple(
        Count(kind, bits, counted[kind, bits])
        for kind, bits in sorted(counted, key=lambda key: (_ORDER.index(key[0]), -key[1]))
    )


def unguarded(instruction: str) -> str:
    """Return an instruction without the predicate that it may start with."""
    return re.sub(r"^\s*@\S+\s+", "", instruction).strip()


def _kind(instruction: str) -> tuple[str, int]:
    opcode, *modifiers = unguarded(instruction).partition(" ")[0].split(".")
    if opcode in _ACCESSES:
        widths = (re.fullmatch(r"[US]?(8|16|64|128|256)", modifier) for modifier in modifiers)
        return _ACCESSES[opcode], next((int(width[1]) for width in widths if width), 32)
    # The compiler moves values with a multiply-add of zeros, on whichever unit is free.
    if opcode == "HFMA2" and "-RZ, RZ" in instruction:
        return "other", 0
    return next(kind for kind, pattern in _OTHERS.items() if re.fullmatch(pattern, opcode)), 0
