"""Charges each sampled stall to the instruction that the warp was waiting for.

The sampler reports the instruction that cannot issue, such as the first use of a loaded value or the one after a
barrier. That instruction is often on a different source line from the cause. Its reason names a mechanism, which may
mislead too: a warp that waits for a `wgmma` is said to stand at a barrier.
"""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from ..build.disassembly import INSTRUCTION_BYTES
from ..build.instruction_mix import unguarded

# For each stall reason that an earlier instruction causes, this matches the possible causes.
_CAUSES = {
    "barrier": re.compile(r"(BAR|WARPGROUP\.DEPBAR)\b"),
    "long_scoreboard": re.compile(r"(LDG|LDL|LD|ATOMG?|TEX|TLD|LDGSTS|LDGDEPBAR|STG|STL|SYNCS\.PHASECHK)\b"),
    "short_scoreboard": re.compile(r"(LDS|LDSM|STS|ATOMS|SHFL|MUFU|S2U?R|LDC|I2F|F2I|F2F|D[A-Z]{3})\b"),
}

# A stall for one of these reasons that is charged to such an instruction is given a reason that says what is awaited.
_RENAMED = (
    (("barrier",), re.compile(r"WARPGROUP\.DEPBAR"), "tensor"),
    (("wait", "math_pipe_throttle", "mio_throttle"), re.compile(r"\w+MMA"), "tensor"),
    (("long_scoreboard",), re.compile(r"SYNCS"), "barrier"),
)

# Without one of these, a kernel's waits on the path to shared memory are for the global accesses that take it too.
_SHARED = re.compile(r"\b(LDSM?|STSM?|ATOMS|LD|ST|SHFL|REDUX|MUFU|I2F|F2I|F2F|D(ADD|MUL|FMA))\b")
_SHARED_REASONS = ("short_scoreboard", "mio_throttle")

_REGISTER = re.compile(r"\bR(\d+)(\.64)?")
_FLAG = re.compile(r"\bP\d\b")
_WIDTH = re.compile(r"\S*\.(?:(64|128)|MT?88\.(\d))\b")
_BRANCH = re.compile(r"\bBRA\b.*\b0x([0-9a-f]+)\s*;?\s*$")

# The search for a cause goes back this many instructions. A tile's unrolled product can lie between a load and its use.
_REACH = 2000


class Charge(NamedTuple):
    """Some samples, the reason that the sampler gave for them, and the instruction and reason that they go to."""

    samples: int
    given: str
    at: int
    reason: str


def charges(sass: Sequence[str], samples: Iterable[tuple[int, str, int]]) -> Iterator[Charge]:
    """Charge each entry of `samples`, which has an instruction's index, a reason and a count."""
    uses_shared = any(map(_SHARED.search, sass))
    for index, given, count in samples:
        at = cause(sass, min(index, len(sass) - 1), given)  # Draining warps are sampled past the last instruction.
        names = (name for reasons, kind, name in _RENAMED if given in reasons and kind.match(unguarded(sass[at])))
        yield Charge(count, given, at, next(names, "queue" if given in _SHARED_REASONS and not uses_shared else given))


def cause(sass: Sequence[str], index: int, reason: str) -> int:
    """Return the index of the instruction that caused the stall at `index`. Branches name their targets by offset.

    Among the instructions that ran earlier and can cause this kind of stall, choose the latest one that writes a
    register which the stalled instruction uses. If none does, choose the latest one.
    """
    if reason not in _CAUSES or (reason == "barrier" and "WARPGROUP.DEPBAR" in sass[index]):
        return index
    used = set(_FLAG.findall(sass[index]))
    for number, pair in _REGISTER.findall(sass[index]):
        used |= _registers(int(number), 2 if pair else 1)
    nearest = None
    for at in itertools.islice(_run_before(sass, index), _REACH):
        if _CAUSES[reason].match(text := unguarded(sass[at])):
            if reason == "barrier" or used & _written(text):
                return at
            nearest = at if nearest is None else nearest
    return index if nearest is None else nearest


def _run_before(sass: Sequence[str], index: int) -> Iterator[int]:
    """Yield the instructions that ran before the one at `index`, the latest first.

    Most iterations of a loop follow another iteration, so the end of the loop is yielded before the code that leads
    into the loop.
    """
    branches = ((at, _BRANCH.search(sass[at])) for at in range(index, len(sass)) if "BRA" in sass[at])
    ends = {int(target[1], 16) // INSTRUCTION_BYTES: at for at, target in branches if target}
    seen_to = index
    for at in range(index, -1, -1):
        if at < index:
            yield at
        if at in ends:
            yield from range(ends[at], seen_to, -1)
            seen_to = max(seen_to, ends[at])


def _written(instruction: str) -> set[str]:
    if instruction.startswith("SYNCS"):  # A poll of an mbarrier gives a flag.
        return set(_FLAG.findall(instruction))
    if instruction.startswith(("ST", "BAR", "LDGSTS")) or not (first := _REGISTER.search(instruction)):
        return set()
    bits, matrices = width.groups() if (width := _WIDTH.match(instruction)) else (32, None)
    return _registers(int(first[1]), int(matrices) if matrices else int(bits) // 32)


def _registers(first: int, count: int) -> set[str]:
    return {f"R{number}" for number in range(first, first + count)}
