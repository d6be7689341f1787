"""SASS instructions counted by what they do. Each counts once, however often a loop runs it."""

import collections
import re
from collections.abc import Iterable

_ACCESSES = {
    "LDG": "global load",
    "STG": "global store",
    "LDGSTS": "asynchronous copy",
    "LDS": "shared load",
    "STS": "shared store",
    "LDL": "local load",
    "STL": "local store",
    "LD": "generic load",
    "ST": "generic store",
}
_OTHERS = {
    "tensor core": r"\w+MMA",
    "matrix load or store": r"(LD|ST)[ST]M",
    "bulk copy": r"UTMA(LDG|STG|REDG)|UBLK(CP|RED)",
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


def count(instructions: Iterable[str]) -> dict[str, int]:
    """Memory accesses come first, by width, as `global load, 128-bit`."""
    counted = collections.Counter(map(_kind, instructions))
    return {
        f"{kind}, {bits}-bit" if bits else kind: counted[kind, bits]
        for kind, bits in sorted(counted, key=lambda key: (_ORDER.index(key[0]), -key[1]))
    }


def _kind(instruction: str) -> tuple[str, int]:
    opcode, *modifiers = re.sub(r"^@\S+\s+", "", instruction).partition(" ")[0].split(".")
    if opcode in _ACCESSES:
        widths = (re.fullmatch(r"[US]?(8|16|64|128|256)", modifier) for modifier in modifiers)
        return _ACCESSES[opcode], next((int(width[1]) for width in widths if width), 32)
    # The compiler moves values with a multiply-add of zeros, on whichever unit is free.
    if opcode == "HFMA2" and "-RZ, RZ" in instruction:
        return "other", 0
    return next(kind for kind, pattern in _OTHERS.items() if re.fullmatch(pattern, opcode)), 0
