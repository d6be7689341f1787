"""Lists the metrics to request from Nsight Compute, and converts its report into profiles."""

import collections
import math
import re
from collections.abc import Iterator, Sequence
from typing import Any

from ..analysis import inspection
from ..build.disassembly import FENCE, INSTRUCTION_BYTES, PRODUCT
from ..data.evidence import Accesses, KernelProfile, LineProfile, Profile, summed
from ..data.records import Record
from ..data.symbols import is_among, kernel_name
from . import stall_attribution
from .stall_attribution import Charge

_TIME, _DRAM, _L2, _ISSUED = "gpu__time_duration.sum", "dram__bytes.sum", "lts__t_bytes.sum", "smsp__inst_issued.sum"
_PERCENTAGES = {
    "occupancy": "sm__warps_active.avg.pct_of_peak_sustained_active",
    "theoretical_occupancy": "sm__maximum_warps_per_active_cycle_pct",
    "l1_hit_rate": "l1tex__t_sector_hit_rate.pct",
    "l2_hit_rate": "lts__t_sector_hit_rate.pct",
}
_HIT_RATES = ("l1_hit_rate", "l2_hit_rate")
_WAVES, _EXECUTED = "launch__waves_per_multiprocessor", "inst_executed"

# The names of these metrics differ between chips, so they are requested by pattern.
_SCALAR = r"smsp__sass_thread_inst_executed_op_([fhd])(add|mul|fma)(2?)_pred_on\.sum$"
_TENSOR = r"sm__ops_path_tensor_src_(.*)\.sum$"
_STALL = r"smsp__average_warps_issue_stalled_(.*)_per_issue_active\.ratio"
_SAMPLED = r"smsp__pcsamp_warps_issue_stalled_(\w+)(?<!_not_issued)$"

# The compiler loads constants through the idle fp16 pipe. Those instructions must not count as arithmetic.
_CONSTANT = re.compile(r"HFMA2\S*\s+R\d+,\s*-RZ,\s*RZ")

_ACCESSES = [
    f"memory_{name}{ideal}"
    for name in ("l2_theoretical_sectors_global", "l1_wavefronts_shared")
    for ideal in ("", "_ideal")
]

# Blackwell counts these formats together, and multiplies them all at the rate of the widest.
_MIXED_FORMATS = {"fp4_fp6_fp8": "fp8", "fp4_fp6": "fp6"}

# Asking for a metric that the chip lacks is an error. A GPU that shares the host's memory has no DRAM counter, and the
# GTX 16 has no tensor cores, so those metrics are requested through a regular expression that also matches metrics
# which every chip has.
NAMES = (_TIME, _L2, _ISSUED, _WAVES, *_PERCENTAGES.values())
PATTERNS = (f"({_SCALAR}|{_TENSOR}|^{re.escape(_DRAM)}$)", _STALL)
OPTIONS = ("--section", "SourceCounters", "--metrics", ",".join([*NAMES, *(f"regex:{each}" for each in PATTERNS)]))

# A kernel of a few blocks may be sampled only once or twice. With fewer samples than this, no line gets a share.
LEAST_SAMPLES = 30

_MOST_SASS_A_LINE = 200

Place = tuple[str | None, int | None]
Listing = list[tuple[Place, str]]
Code = dict[str, Listing]  # This holds each kernel's instructions, by its symbol.


def profiles(report: Any, records: Sequence[Record | None], codes: Sequence[Code]) -> dict[int, Profile]:
    """Return a profile for each job, by the number of its NVTX range. The reference's entry in `records` is None."""
    launches = collections.defaultdict[int, dict[str, list[Any]]](lambda: collections.defaultdict(list))
    for group in map(report.range_by_idx, range(report.num_ranges())):
        for action in map(group.action_by_idx, range(group.num_actions())):
            state = action.nvtx_state()
            domains = map(state.domain_by_id, state.domains()) if state else ()
            ranges = (name for domain in domains for name in domain.start_end_ranges())
            if number := next(
                (found[1] for name in ranges if (found := re.fullmatch(r"workbench (\d+).*", name))), None
            ):
                launches[int(number)][action.name(action.NameBase_MANGLED)].append(action)
    return {number: _profile(by_symbol, records[number], codes[number]) for number, by_symbol in launches.items()}


def _profile(by_symbol: dict[str, list[Any]], record: Record | None, code: Code) -> Profile:
    return Profile(tuple(_kernel(symbol, actions, code.get(symbol), record) for symbol, actions in by_symbol.items()))


def _kernel(symbol: str, actions: list[Any], code: Listing | None, record: Record | None) -> KernelProfile:
    def total(metric: str) -> int:
        return round(sum(_value(action, metric) for action in actions))

    def total_if_counted(metric: str) -> int | None:
        return None if any(_reading(action, metric) is None for action in actions) else total(metric)

    def mean(metric: str) -> float:
        return sum(_value(action, metric) * _value(action, _TIME) for action in actions) / (total(_TIME) or 1)

    name = kernel_name(symbol)
    is_own = code is not None or bool(record and is_among(name, record.own_kernels))
    flops = {pipe: round(count) for pipe, count in summed((_flops(each), 1) for each in actions).items() if count}
    # A library's code is read only where the reasons for its stalls would otherwise mislead.
    misleads = any("tensor" in pipe for pipe in flops) and all(any(_by_instruction(a, _EXECUTED)) for a in actions)
    groups = _with_code(actions, code, record) if is_own or misleads else []
    charged = [(listing, each) for listing, alike in groups for action in alike for each in _charges(listing, action)]
    weighted = ((_wholes(each, _STALL), _value(each, _ISSUED) / (total(_ISSUED) or 1)) for each in actions)
    stalls = _renamed(summed(weighted), [each for _, each in charged])
    rates: dict[str, Any] = {field: round(mean(metric) / 100, 4) for field, metric in _PERCENTAGES.items()}
    rates |= {field: None for field in _HIT_RATES if total_if_counted(_PERCENTAGES[field]) is None}
    return KernelProfile(
        name=name,
        is_own=is_own,
        launches=len(actions),
        time_us=total(_TIME) / 1e3,
        dram_bytes=total_if_counted(_DRAM),
        l2_bytes=total_if_counted(_L2),
        flops=flops,
        instructions=total(_ISSUED),
        waves=round(mean(_WAVES), 3),
        accesses=Accesses(*map(total, _ACCESSES)),
        stalls={reason: round(cycles, 4) for reason, cycles in stalls.items() if cycles > 1e-4},
        lines=_lines(groups, charged) if is_own else (),
        **rates,
    )


def _reading(action: Any, metric: str) -> float | None:
    """Return a metric's value, or None if the report lacks it. Nsight Compute gives NaN for 0/0."""
    value = found.value() if (found := action.metric_by_name(metric)) else None
    return None if value is None or math.isnan(value) else float(value)


def _value(action: Any, metric: str) -> float:
    return _reading(action, metric) or 0.0


def _matching(action: Any, pattern: str) -> Iterator[tuple[Any, float]]:
    for metric in action.metric_names():
        if found := re.match(pattern, metric):
            yield found.groups() if found.re.groups > 1 else found[1], _value(action, metric)


def _wholes(action: Any, pattern: str) -> dict[str, float]:
    """Return the matching metrics, without any whose name extends another's.

    Such a metric is a part of the other, as `mio_throttle_pipe_mio` is of `mio_throttle`, and would count twice.
    """
    found = dict(_matching(action, pattern))
    return {name: value for name, value in found.items() if not any(name.startswith(f"{other}_") for other in found)}


def _flops(action: Any) -> dict[str, float]:
    flops = collections.defaultdict[str, float](float)
    # An FMA is two FLOPs, and fp16 instructions work on a pair of values, as Blackwell's FFMA2 and its kin do.
    for (width, operation, is_paired), count in _matching(action, _SCALAR):
        pipe, values = {"f": "fp32", "d": "fp64", "h": "fp16"}[width], 2 if width == "h" or is_paired else 1
        flops[pipe] += count * values * (2 if operation == "fma" else 1)
    if flops["fp16"]:
        executed = _by_instruction(action, "thread_inst_executed_true")
        texts = ((action.sass_by_pc(_start(action) + at * INSTRUCTION_BYTES), count) for at, count in executed)
        flops["fp16"] = max(flops["fp16"] - 4 * sum(count for text, count in texts if _CONSTANT.search(text)), 0)
    for name, count in _wholes(action, _TENSOR).items():
        formats = name.partition("_dst_")[0]
        flops[f"{_MIXED_FORMATS.get(formats, formats.partition('_')[0])} tensor"] += count
    return flops


def _by_instruction(action: Any, metric: str) -> Iterator[tuple[int, int]]:
    if (found := action.metric_by_name(metric)) and found.has_correlation_ids():
        start, addresses = _start(action), found.correlation_ids()
        for instance in range(found.num_instances()):
            if count := found.as_uint64(instance):
                yield (addresses.as_uint64(instance) - start) // INSTRUCTION_BYTES, count


def _start(action: Any) -> int:
    return int(action.metric_by_name(_EXECUTED).correlation_ids().as_uint64(0))


def _with_code(actions: list[Any], code: Listing | None, record: Record | None) -> list[tuple[Listing, list[Any]]]:
    """Pair a symbol's launches with their code. A Triton kernel's specialisations lie at different addresses."""
    if code:
        return [(code, actions)]
    by_start = collections.defaultdict[int, list[Any]](list)
    for action in actions:
        by_start[_start(action)].append(action)
    return [(_reported_code(alike[0], record), alike) for alike in by_start.values()]


def _reported_code(action: Any, record: Record | None) -> Listing:
    """Read the SASS from the report, which gives only the innermost source line of each instruction.

    ptxas gives a `wgmma` no line of its own. Triton's fence before it has the line of the `tl.dot`.
    """
    code, start = Listing(), _start(action)
    place: Place = None, None
    fence = place
    while text := action.sass_by_pc(address := start + len(code) * INSTRUCTION_BYTES):
        if record and (source := action.source_info(address)):
            place = inspection.python_place(record.candidate, source.file_name(), source.line()) or place
        text = re.sub(r"0x[0-9a-f]{10,}", lambda target: hex(int(target[0], 16) - start), text)
        fence = place if FENCE in text else fence
        code.append((fence if PRODUCT in text else place, " ".join(text.split())))
    return code


def _charges(code: Listing, action: Any) -> Iterator[Charge]:
    sampled = filter(None, (re.match(_SAMPLED, metric) for metric in action.metric_names() if code))
    samples = ((index, each[1], count) for each in sampled for index, count in _by_instruction(action, each[0]))
    return stall_attribution.charges([text for _, text in code], samples)


def _renamed(cycles: dict[str, float], charges: list[Charge]) -> dict[str, float]:
    """Divide each reason's cycles among the reasons that its samples were charged to."""
    parts = collections.defaultdict[str, collections.Counter[str]](collections.Counter)
    for each in charges:
        parts[each.given][each.reason] += each.samples
    return summed((parts[given] or {given: 1}, total / (parts[given].total() or 1)) for given, total in cycles.items())


def _lines(groups: list[tuple[Listing, list[Any]]], charged: list[tuple[Listing, Charge]]) -> tuple[LineProfile, ...]:
    samples = collections.defaultdict[Place, collections.Counter[str]](collections.Counter)
    if sum(each.samples for _, each in charged) >= LEAST_SAMPLES:
        for code, each in charged:
            samples[code[each.at][0]][each.reason] += each.samples
    accesses = collections.defaultdict[Place, list[int]](lambda: [0] * len(_ACCESSES))
    for code, action in ((code, action) for code, actions in groups for action in actions):
        for position, metric in enumerate(_ACCESSES):
            for index, count in _by_instruction(action, metric):
                accesses[code[min(index, len(code) - 1)][0]][position] += count
    listed = collections.defaultdict[Place, list[str]](list)
    for place, text in (each for code, _ in groups for each in code):
        listed[place].append(text)
    return tuple(
        LineProfile(
            file, line, dict(samples[file, line]), Accesses(*accesses[file, line]), tuple(texts[:_MOST_SASS_A_LINE])
        )
        for (file, line), texts in listed.items()
        if line
    )
