"""Suggests what to try next: at most three findings with their evidence, the most important first."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from ..data.evidence import Accesses, KernelProfile, LineProfile, Profile
from ..data.records import Record
from . import limits, stalls

MOST_FINDINGS = 3

# After the first, a finding is shown only if it concerns at least this share of the time.
LEAST_WEIGHT = 0.1

# Sectors, wavefronts and bytes count as wasteful above this multiple of the fewest possible.
WASTE_MULTIPLE = 1.3

# Between these shares of the floor, tuning has little left to gain. Above the upper one, the version takes a shortcut,
# so the floor says nothing about it.
NEAR_FLOOR = (0.9, 1.05)

# Extra bytes are named only if they may cost more than this share of the time.
_MUCH = 0.25

_SECTOR_BYTES = 32

_COALESCE = "Let neighbouring threads touch neighbouring addresses, or stage the tile in shared memory."
_SPREAD = (
    "Let neighbouring lanes use neighbouring words of the shared array. If they must walk down a column, pad each row "
    "by one element, or swizzle the columns."
)
_TILE = "Load each tile of the operands once into shared memory, and reuse it from there."
_LARGER_TILES = "Use larger tiles, or order them so that the blocks that run together share their operands."
_READ_ONCE = "Read each value once and keep it in registers or shared memory. Fuse steps that pass data through memory."
_MORE_LOADS = "Keep more loads in flight: load 16 bytes at a time, and issue several before using the first."
_FETCH_AHEAD = "Fetch the next tile before computing on this one, into a second buffer, so that the two overlap."
_FEWER_REQUESTS = "Move 16 bytes a lane or whole tiles at a time, and spread the requests between the arithmetic."
_USE_TENSOR_CORES = " If the precision allows it, use tensor cores."
_USE_WGMMA = " On this GPU, only wgmma reaches the floor, and mma.sync does not."

# This is the suggestion for each kind of stall that has no more specific finding.
_REMEDIES = {
    stalls.SHARED: (
        "shared memory",
        "Give each thread several outputs, so that it reuses values from registers, and read 16 bytes at a time.",
    ),
    stalls.BARRIER: (
        "barriers",
        "Share the work before it evenly among the warps, or use fewer barriers: a warp's shuffles need none.",
    ),
    stalls.COPY: ("asynchronous copies", "Start each copy earlier, with more stages, or reuse each tile more."),
    stalls.TENSOR: (
        "tensor cores",
        "Keep them fed: get the next product ready before waiting for this one, or let two groups of warps take turns.",
    ),
    stalls.PIPES: ("arithmetic", "Look for double-precision constants, divisions and index arithmetic in loops."),
    stalls.LATENCY: ("dependencies", "Give each thread several independent sums, or run more warps."),
}


@dataclass(frozen=True)
class Advice:
    """One finding about a version's speed, with the evidence for it and a suggested change.

    `line` is a line of the cell or file, or of the header that `file` names. It is None if no single line is the cause.
    """

    topic: str
    evidence: str
    suggestion: str
    line: int | None = None
    file: str | None = None


Weighted = tuple[float, Advice]


def of(record: Record, profile: Profile | None, share_of_floor: float | None) -> tuple[Advice, ...]:
    """Return the most important findings for a correct run, with at most one on each topic.

    A run that is timed below 90% of its floor always has one.
    """
    if record.verdict.name != "correct":
        return ()
    if share_of_floor and NEAR_FLOOR[0] <= share_of_floor <= NEAR_FLOOR[1]:
        suggestion = "Tuning can gain little more. Fuse this operation with its neighbours, or use a smaller dtype."
        return (Advice("near the floor", f"It reaches {share_of_floor:.0%} of the floor.", suggestion),)
    found = [*_of_the_whole(record), *_temporaries(record), *_modelled(record)]
    if profile and profile.time_us:
        traffic = list(_extra_traffic(record, profile))
        found += traffic
        for kernel in (kernel for kernel in profile.kernels if kernel.is_own and kernel.is_seen and kernel.stalls):
            findings = [*_of_accesses(kernel, record, bool(traffic)), *_of_execution(kernel, record)]
            found += [(kernel.time_us / profile.time_us * weight, advice) for weight, advice in findings]
    by_topic: dict[str, Advice] = {}
    for weight, advice in sorted(found, key=lambda pair: -pair[0]):
        if weight >= LEAST_WEIGHT or (weight and not by_topic):
            by_topic.setdefault(advice.topic, advice)
    if not by_topic and share_of_floor and share_of_floor < NEAR_FLOOR[0]:
        return (_unexplained(record, profile, share_of_floor),)
    return tuple(by_topic.values())[:MOST_FINDINGS]


def _unexplained(record: Record, profile: Profile | None, share_of_floor: float) -> Advice:
    reached = f"It reaches {100 * share_of_floor:.2g}% of the floor"
    if record.activity and not any(launch.is_own for launch in record.activity.launches):
        return Advice("libraries", f"{reached}, with no kernel of its own.", "Write one kernel that fuses the steps.")
    evidence = f"{reached}, and {f'its {profile.instrument} name no cause' if profile else 'it has no counters yet'}."
    suggestion = "Try other block sizes." if profile else "Profile it, to see what its warps wait for."
    return Advice("cause unknown", evidence, suggestion)


def _of_the_whole(record: Record) -> Iterator[Weighted]:
    launches = record.activity.launches if record.activity else ()
    library_share = sum(e.time_us for e in launches if not e.is_own) / (sum(e.time_us for e in launches) or 1)
    if library_share > 0.5 and any(launch.is_own for launch in launches):
        evidence = f"Libraries' kernels take {library_share:.0%} of the time."
        suggestion = "Tuning your own kernels can only shorten the rest. Fuse or replace the library calls."
        yield library_share, Advice("libraries", evidence, suggestion)
    for build in record.builds:
        other_remedy = "raise num_warps" if build.route == "triton" else "loosen __launch_bounds__"
        for kernel in (kernel for kernel in build.kernels if kernel.spill_store_bytes):
            evidence = f"{kernel.name} spills {kernel.spill_store_bytes} bytes a thread to local memory."
            yield 0.2, Advice("spills", evidence, f"Give each thread a smaller tile, or {other_remedy}.")


def _temporaries(record: Record) -> Iterator[Weighted]:
    """Find large tensors between the kernels of a call. Their weight is the time to write them and read them once."""
    activity, work, ceilings, timing = record.activity, record.work, record.ceilings, record.timing
    if activity and work and ceilings and timing and activity.launch_count > 1:
        extra_bytes = activity.peak_bytes - work.compulsory_bytes
        share = 2e6 * extra_bytes / ceilings.dram_bytes_per_s / timing.time_us
        if extra_bytes > work.compulsory_bytes > 0 and share > _MUCH:
            multiple = activity.peak_bytes / work.compulsory_bytes
            evidence = f"At its peak, it has allocated {multiple:,.0f} times the bytes that the problem needs."
            yield min(share, 1), Advice("temporary tensors", evidence, "Fuse the kernels that write and read them.")


def _extra_traffic(record: Record, profile: Profile) -> Iterator[Weighted]:
    """Find bytes that are moved more than once. They cost time even if a cache serves them."""
    if not (record.work and record.work.compulsory_bytes):
        return
    moved_bytes = max(_SECTOR_BYTES * profile.accesses.ideal_sectors, profile.dram_bytes or 0)
    multiple = moved_bytes / record.work.compulsory_bytes
    waiting = _on_global(stalls.shares(profile.stalls))
    reached = limits.of(profile, record.ceilings, None)
    pressure, suggestion = max(waiting, reached[limits.DRAM] or 0), _TILE if _is_product(record) else _READ_ONCE
    if _is_product(record) and profile.accesses.wavefronts:  # Rereading tiles is harmless below a limit.
        busiest = max(reached[limits.DRAM] or 0, reached[limits.L2] or 0)
        pressure, suggestion = busiest if busiest >= limits.SATURATED else 0, _LARGER_TILES
    if multiple > WASTE_MULTIPLE and pressure > _MUCH:
        amount = f"{multiple:.1f}" if multiple < 100 else f"{multiple:,.0f}"
        evidence = f"It loads and stores {amount} times the bytes that the problem needs."
        lines = (line for kernel in profile.kernels for line in kernel.lines)
        line = max(lines, key=lambda line: _on_global(stalls.by_kind(line.stalls)), default=None)
        yield pressure * (1 - 1 / multiple), _at(line, "extra traffic", evidence, suggestion)


def _of_accesses(kernel: KernelProfile, record: Record, has_extra_traffic: bool) -> Iterator[Weighted]:
    waiting = _on_global(stalls.shares(kernel.stalls))
    waits = _waits(kernel, waiting, stalls.GLOBAL)
    busy = limits.of(Profile((kernel,)), record.ceilings, None)[limits.DRAM]
    line = _worst(kernel, lambda line: line.accesses.sectors - line.accesses.ideal_sectors)
    if line and kernel.accesses.sectors > WASTE_MULTIPLE * kernel.accesses.ideal_sectors:
        multiple = line.accesses.sectors / line.accesses.ideal_sectors
        evidence = f"{waits} This line touches {multiple:.3g} times the sectors it needs."
        yield max(waiting, 0.5), _at(line, "uncoalesced access", evidence, _COALESCE)
    elif not has_extra_traffic:  # Extra traffic explains the same waits, and removing it comes first.
        evidence = f"{waits} Yet DRAM runs at {busy:.0%} of its ceiling." if busy else waits
        suggestion = _FETCH_AHEAD if _is_product(record) and kernel.accesses.wavefronts else _MORE_LOADS
        line = _worst(kernel, lambda line: _on_global(stalls.by_kind(line.stalls)))
        if line and (stalls.dominant(line.stalls) is stalls.QUEUES or _has(line, "LDGSTS")):  # No result is awaited.
            suggestion = _FEWER_REQUESTS
        yield min(waiting, 1 - (busy or 0)), _at(line, "memory latency", evidence, suggestion)


def _of_execution(kernel: KernelProfile, record: Record) -> Iterator[Weighted]:
    shares = stalls.shares(kernel.stalls)
    conflicted = _worst(kernel, lambda line: line.accesses.bank_conflicts)
    has_conflicts = kernel.accesses.wavefronts > WASTE_MULTIPLE * kernel.accesses.ideal_wavefronts
    uses_tensor_cores = shares[stalls.TENSOR] or any("tensor" in pipe for pipe in kernel.flops)
    tensor = _USE_TENSOR_CORES if _is_product(record) and not uses_tensor_cores else ""
    is_hopper = any(each.arch.startswith("sm_90") for each in record.builds)
    lacks_wgmma = is_hopper and any(_has(line, "HMMA") for line in kernel.lines)
    further = {stalls.PIPES: tensor, stalls.TENSOR: _USE_WGMMA if lacks_wgmma else ""}
    for kind, (topic, suggestion) in _REMEDIES.items():
        waits = _waits(kernel, shares[kind], kind)
        if kind is stalls.SHARED and conflicted and has_conflicts:
            ways = conflicted.accesses.wavefronts / conflicted.accesses.ideal_wavefronts
            evidence = f"{waits} This line takes {ways:.3g} times the passes it needs."
            yield shares[kind], _at(conflicted, "bank conflicts", evidence, _SPREAD)
        else:
            # A lesser stall is partly an effect of the main one: warps wait at a barrier for those that await a load.
            weight = shares[kind] if kind is stalls.dominant(kernel.stalls) else shares[kind] / 2
            yield weight, _at(_most_stalled_line(kernel, kind), topic, waits, suggestion + further.get(kind, ""))
    issuing = limits.of(Profile((kernel,)), record.ceilings, limits.warp_slots([record]))[limits.ISSUE]
    if issuing and issuing >= limits.SATURATED:
        evidence = f"{kernel.name} uses {issuing:.0%} of the issue slots, so hiding stalls can gain little."
        suggestion = f"Run fewer instructions: take index arithmetic out of the loops, and use wider accesses.{tensor}"
        yield shares[stalls.READY], Advice("instructions", evidence, suggestion)
    if kernel.waves < 0.5:
        evidence = (
            f"The grid of {kernel.name} fills {kernel.waves:.0%} of the GPU; its occupancy is {kernel.occupancy:.0%}."
        )
        yield 0.5 * (1 - kernel.waves), Advice("too few threads", evidence, "Split the work among more blocks.")


def _is_product(record: Record) -> bool:
    return bool(record.work and record.work.matrix_flops + record.work.convolution_flops > record.work.other_flops)


def _has(line: LineProfile, opcode: str) -> bool:
    return any(opcode in text for text in line.sass)


def _on_global(amounts: dict[stalls.Kind, float]) -> float:
    return amounts[stalls.GLOBAL] + amounts[stalls.QUEUES]


def _waits(kernel: KernelProfile, share: float, kind: stalls.Kind) -> str:
    return f"In {kernel.name}, warps spend {share:.0%} of their cycles waiting for {kind.awaited}."


def _modelled(record: Record) -> Iterator[Weighted]:
    for counts in record.emulation.traffic if record.emulation else ():
        if (used := Accesses.modelled(counts)).ideal_sectors:
            multiple = used.sectors / used.ideal_sectors
            topic, unit, suggestion = "uncoalesced access", "sectors", _COALESCE
        else:
            multiple = used.wavefronts / (used.ideal_wavefronts or 1)
            topic, unit, suggestion = "bank conflicts", "passes", _SPREAD
        if multiple > WASTE_MULTIPLE:
            evidence = f"Modelled, not measured: this {counts.access} takes {multiple:.3g} times the {unit} it needs."
            yield 1 - 1 / multiple, Advice(topic, evidence, suggestion, counts.line, counts.file)


def _worst(kernel: KernelProfile, amount: Callable[[LineProfile], float]) -> LineProfile | None:
    return max((line for line in kernel.lines if amount(line) > 0), key=amount, default=None)


def _most_stalled_line(kernel: KernelProfile, kind: stalls.Kind) -> LineProfile | None:
    return _worst(kernel, lambda line: stalls.by_kind(line.stalls)[kind])


def _at(line: LineProfile | None, topic: str, evidence: str, suggestion: str) -> Advice:
    return Advice(topic, evidence, suggestion, *((line.line, line.file) if line else ()))
