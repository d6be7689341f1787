"""One version over values of its #defines, and versions over sizes."""

import contextlib
import itertools
import math
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

from .. import gpu
from ..build import cell as cell_build
from ..build.device import cell_outline
from ..candidate import Candidate
from ..evidence import Variant
from ..worker.protocol import Job
from .instruments import Report

MOST_COMBINATIONS = 256

# Each builder of extensions imports torch.
_MOST_BUILDERS = 4


def combinations(values: Mapping[str, Any]) -> list[dict[str, Any]]:
    if not values:
        raise ValueError("Name what to vary, with a list of its values, as in BLOCK=[128, 256].")
    lists = {}
    for name, given in values.items():
        is_list = isinstance(given, Iterable) and not isinstance(given, str)
        items = list(itertools.islice(given, MOST_COMBINATIONS + 1)) if is_list else []
        if not items:
            raise ValueError(f"{name} needs a list of values, not {given!r}.")
        lists[name] = [item.tolist() if hasattr(item, "tolist") else item for item in items]  # NumPy's numbers
    if math.prod(map(len, lists.values())) > MOST_COMBINATIONS:
        raise ValueError(f"That is more than {MOST_COMBINATIONS} combinations. Give fewer values.")
    return [dict(zip(lists, each, strict=True)) for each in itertools.product(*lists.values())]


def with_defines(candidate: Candidate, defines: Mapping[str, Any]) -> Candidate:
    """The text itself is changed, so that the best variant reads, and exports, like any other version."""
    texts = {"": candidate.source, **candidate.headers}
    for name, value in defines.items():
        if type(value) is not int:
            raise ValueError(f"The values of {name} must be whole numbers, not {value!r}.")
        pattern = re.compile(
            rf"(?m)^([ \t]*#[ \t]*define[ \t]+{re.escape(name)}[ \t]+)(?:(?!//|/\*).)*?(?=[ \t]*(//|/\*|$))"
        )
        if not any(map(pattern.search, texts.values())):
            known = re.findall(r"#[ \t]*define[ \t]+(\w+)[ \t]+\S", "\n".join(texts.values()))
            raise ValueError(f"{candidate.name} has no `#define {name}`. It defines: {', '.join(known) or 'nothing'}.")
        texts = {file: pattern.sub(rf"\g<1>{value}", text) for file, text in texts.items()}
    return replace(candidate, source=texts.pop(""), headers=texts)


def tune(job: Job, tried: Sequence[dict[str, int]], report: Report) -> tuple[Variant, ...]:
    from ..worker.runner import local

    jobs = [replace(job, candidate=with_defines(job.candidate, defines)) for defines in tried]
    report(f"Building {len(jobs)} variants", 0.0)
    _build_all(jobs)
    variants = []
    for number, (defines, each) in enumerate(zip(tried, jobs, strict=True)):
        report(f"Trying variant {number + 1} of {len(jobs)}", number / len(jobs))
        record = local.run(each)
        time_us = record.timing.time_us if record.timing else None
        variants.append(Variant(defines, record.verdict.name, record.verdict.reason, time_us))
    return tuple(variants)


def _build_all(jobs: list[Job]) -> None:
    """Only to fill the cache. A build that fails does so again in its run, which reports it."""
    from ..worker.runner import Runner

    candidate, cores = jobs[0].candidate, len(os.sched_getaffinity(0))
    is_plain_cell = candidate.kind == "cell" and not cell_outline(candidate).launchers
    runners = [] if is_plain_cell else [Runner() for _ in range(min(_MOST_BUILDERS, max(cores // 2, 1)))]

    def build(number: int) -> None:
        with contextlib.suppress(Exception):
            if runners:
                runners[number % len(runners)].run(replace(jobs[number], problem=None))
            else:
                cell_build.build(jobs[number].candidate, gpu.arch())

    pool = ThreadPoolExecutor(len(runners) or cores)
    try:
        list(pool.map(build, range(len(jobs))))
    finally:
        pool.shutdown(cancel_futures=True)
        for runner in runners:
            runner.close()
