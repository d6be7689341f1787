"""Reads the SASS and the PTX that a build left in the cache, and the source lines of each instruction."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from . import gpu, process, toolchain

# A file's name as the compiler saw it, and a line in it.
Place = tuple[str, int]

_PLACE = re.compile(r'\s*//## File "(.*?)", line (\d+)')
_INSTRUCTION = re.compile(r"\s*/\*[0-9a-f]{4,}\*/\s+(.*?)\s*;")
_LOC = re.compile(r"\s*\.loc\s+(\d+) (\d+) (\d+)(?:.*inlined_at (\d+ \d+ \d+))?")

INSTRUCTION_BYTES = 16

# These are `wgmma`, its fence, and a poll of an mbarrier.
PRODUCT, FENCE, _POLL = "GMMA.", "WARPGROUP.ARRIVE", "SYNCS.PHASECHK"
_PTX_PRODUCT, _PTX_POLL = re.compile(r"wgmma\.mma_async"), re.compile(r"mbarrier\.(try|test)_wait")


@dataclass(frozen=True)
class Instruction:
    """One instruction, or a label if `text` ends in a colon.

    `places` starts with the instruction's own line, and continues with the calls through which it was inlined.
    """

    text: str
    places: tuple[Place, ...] = ()


def sass(folder: Path, arch: str) -> dict[str, list[Instruction]]:
    """Return the SASS instructions of each kernel in a build's folder, by the kernel's symbol."""
    for cubin in sorted(folder.glob("*.cubin")):
        succeeded, text = process.run([toolchain.program("nvdisasm"), "--print-code", "-gi", cubin], folder)
        if not succeeded:
            raise toolchain.ToolchainError(f"nvdisasm failed ({text.strip()[-200:]}). Upgrade nvidia-cuda-nvdisasm.")
        # CUDA 12's cubins give only the chip's number, in their header flags.
        if re.search(rf"\.target\s+{arch}\b|\.headerflags\b.* EF_CUDA_SM{gpu.capability(arch)}\b", text):
            sections = re.split(r"^\.text\.(\S+):$", text, flags=re.MULTILINE)
            found, origins = zip(sections[1::2], map(_sass_of, sections[2::2]), strict=True), ptx(folder, arch)
            return {symbol: list(_on_their_own_lines(code, origins.get(symbol, []))) for symbol, code in found}
    return {}


def ptx(folder: Path, arch: str) -> dict[str, list[Instruction]]:
    """Return the PTX instructions of each kernel in a build's folder, by the kernel's symbol."""
    text = ptx_text(folder, arch)
    files = dict(re.findall(r'^\s*\.file\s+(\d+) "(.*?)"', text, re.MULTILINE))
    return {symbol: _ptx_of(body, files) for symbol, _, body in _entries(text)}


def launch_bounds(folder: Path, arch: str) -> dict[str, int]:
    """Return the most threads that a block may have, by symbol, for the kernels that declare a limit."""
    heads = (
        (symbol, re.search(r"\.(?:max|req)ntid (\d+)", head)) for symbol, head, _ in _entries(ptx_text(folder, arch))
    )
    return {symbol: int(bound[1]) for symbol, bound in heads if bound}


def _sass_of(section: str) -> list[Instruction]:
    found: list[Instruction] = []
    places: list[Place] = []
    is_used, targets = False, set(re.findall(r"`\((\S+)\)", section))
    for line in section.split("\n"):
        if place := _PLACE.match(line):
            places, is_used = [*([] if is_used else places), (place[1], int(place[2]))], False
        elif instruction := _INSTRUCTION.match(line):
            found.append(Instruction(" ".join(instruction[1].split()), tuple(places)))
            is_used = True
        elif line.endswith(":") and line[:-1] in targets:
            found.append(Instruction(line))
    while found and found[-1].text == "NOP":
        found.pop()
    if len(found) > 2 and found[-1].text == f"BRA `({found[-2].text[:-1]})":  # padding too: it is never reached
        del found[-2:]
    return found


def _on_their_own_lines(code: list[Instruction], origins: list[Instruction]) -> Iterator[Instruction]:
    """Give Hopper's products and polls the lines that they have in the PTX, which is in `origins`.

    ptxas leaves a product on the line of whichever instruction it follows, and a loop's first poll on a line before the
    loop. The fence that opens a group of products does keep its line.
    """
    products = iter(list[Instruction]())
    for each in code:
        origin = None
        if FENCE in each.text:
            products = iter(_following(each, origins, _PTX_PRODUCT))
        elif PRODUCT in each.text:
            origin = next(products, None)
        elif _POLL in each.text:
            origin = next(iter(_following(each, origins, _PTX_POLL)), None)
        yield replace(each, places=origin.places) if origin else each


def _following(instruction: Instruction, origins: list[Instruction], kind: re.Pattern[str]) -> list[Instruction]:
    """Return the PTX instructions of a kind, from the one that comes soonest after the line of a SASS instruction."""
    latest, distances = None, {}
    for at, each in enumerate(origins):
        latest = at if each.places == instruction.places else latest
        if latest is not None and kind.search(each.text):
            distances[at] = at - latest
    first = min(distances, key=distances.__getitem__, default=0)
    return [origins[at] for at in distances if at >= first]


def ptx_text(folder: Path, arch: str) -> str:
    """Return the PTX in a build's folder. If it has several, the one for `arch` is preferred."""
    texts = [path.read_text("utf-8", errors="replace") for path in sorted(folder.glob("*.ptx"))]
    return max(texts, key=lambda text: bool(re.search(rf"^\.target {arch}\b", text, re.MULTILINE)), default="")


def _entries(text: str) -> list[tuple[str, str, str]]:
    """Return each kernel's symbol, head and body. Inline assembly can put braces of its own at the start of a line."""
    parts = re.split(r"(?m)^(?=(?:\.visible |\.weak )?\.(?:entry|func) |\s*\.(?:file|section)\s)", text)
    entries = (re.match(r"(?s)[.\w ]*?\.entry ([\w$]+)(.*?)\n\{\n(.*)\n\}", part) for part in parts)
    return [(entry[1], entry[2], entry[3]) for entry in entries if entry]


def _ptx_of(body: str, files: dict[str, str]) -> list[Instruction]:
    found, chains = [], dict[str, tuple[Place, ...]]()
    places: tuple[Place, ...] = ()
    for line in body.split("\n"):
        text = " ".join(line.partition("//")[0].split())
        if loc := _LOC.match(line):
            places = ((files.get(loc[1], ""), int(loc[2])), *chains.get(loc[4], ()))
            chains[" ".join(loc.groups()[:3])] = places
        elif text and not text.startswith((".reg", "$L__tmp", "$L__func")):
            found.append(Instruction(text, places))
    return found
