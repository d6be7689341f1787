"""What more can be learnt about a wrong output by calling the candidate again."""

import itertools
import re
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal

import torch

from ..build.symbols import plain_name
from ..measure import comparison, correctness, failure, launches, tensors, upstream
from ..measure.answers import LARGE_BYTES, Case
from ..measure.correctness import Finding
from ..measure.weights import Pairing
from ..records import Diagnostic, Verdict
from . import loading
from .contender import Contender, Model
from .link import Link

REPEATS = 2

# Each probe of the weights builds three models. After this long, the search ends at the next weight that it names.
SEARCH_S = 3.0
MOST_NAMED = 4

Probe = Literal["right", "ignored", "wrong"]

_UNSTEADY = "It differs between runs on the same inputs: look for a race or for unwritten memory, with run.sanitize()."


@dataclass(frozen=True)
class Scene:
    model: Model
    case: Case
    outputs: dict[str, Any]
    has_moved_weights: bool = False


def explained(verdict: Verdict, found: Finding, scene: Scene, contender: Contender, link: Link) -> Verdict:
    """Sends the pictures, and adds their words to the reason."""
    assert found.allowed
    actual = scene.outputs[found.path]
    if not (picture := failure.picture(found.path, actual, scene.case.outputs[found.path], found.allowed)):
        return verdict
    # Further calls need room for another input and output. The emulator's never vary.
    can_repeat = not (found.meets or contender.is_stateful) and tensors.size_bytes(scene.case.inputs) <= LARGE_BYTES
    is_settled = (contender.emulator and contender.emulator.has_kernels) or "never written" in "".join(picture.patterns)
    if found.meets:
        picture = replace(picture, patterns=tuple(each for each in picture.patterns if not _is_everywhere(each)))
    elif can_repeat and not is_settled and _varies(found, scene, contender):
        picture = replace(picture, patterns=(*picture.patterns, _UNSTEADY))
    link.send(picture)
    verdict = replace(verdict, reason=" ".join([verdict.reason, *picture.patterns]))
    if can_repeat and not scene.has_moved_weights and (lead := _lead(scene, contender)):
        link.send(lead.picture)
        words = " ".join([f"It first goes wrong in {lead.picture.output}.", *lead.picture.patterns])
        return replace(verdict, reason=f"{verdict.reason} {words}", diagnostics=tuple(_lines(lead, contender, link)))
    return verdict


def weights_at_fault(pairings: list[Pairing], probe: Callable[[list[Pairing]], Probe]) -> tuple[str, str]:
    """A cause, and a sentence that names the weights."""
    if probe([]) != "right":
        return "mismatch", "A second instance of its model is wrong, even with the same weights. Is some state global?"
    deadline, found = time.perf_counter() + SEARCH_S, dict[Probe, list[str]]()
    for pairing, outcome in itertools.islice(_culprits(pairings, probe), MOST_NAMED):
        found.setdefault(outcome, []).extend(weight.name for weight in pairing.reference)
        if time.perf_counter() > deadline:
            break
    if ignored := found.get("ignored"):
        return "ignored_weight", f"It ignores {_listed(ignored)}, which is harmless only until the model is trained."
    names = found.get("wrong") or [weight.name for pairing in pairings for weight in pairing.reference]
    return (
        "mismatch",
        f"It is right only while {_listed(names)} {'keeps its' if len(names) == 1 else 'keep their'} initial value.",
    )


def _culprits(pairings: list[Pairing], probe: Callable[[list[Pairing]], Probe]) -> Iterator[tuple[Pairing, Probe]]:
    middle = len(pairings) // 2
    for half in filter(None, (pairings[:middle], pairings[middle:])):
        if (outcome := probe(half)) != "right":
            yield from [(half[0], outcome)] if len(half) == 1 else _culprits(half, probe)


def _listed(names: list[str]) -> str:
    shown = [*names[:MOST_NAMED], *["others"] * (len(names) > MOST_NAMED)]
    return " and ".join(filter(None, [", ".join(shown[:-1]), shown[-1]]))


def _is_everywhere(pattern: str) -> bool:
    return "very value" in pattern


def _varies(found: Finding, scene: Scene, contender: Contender) -> bool:
    assert found.allowed
    first, rms = scene.outputs[found.path].clone(), scene.case.outputs[found.path].rms  # it may reuse that memory
    for _ in range(REPEATS):
        again = contender.observe(tensors.transform(tensors.copy, scene.case.inputs), scene.model).get(found.path)
        if not (correctness.is_plain(again) and again is not None and again.shape == first.shape):
            return True
        apart = comparison.distance(again, first, max(rms, comparison.scale(first)))
        if apart.unmatched or apart.error.element > found.allowed.element:
            return True
    return False


def _lead(scene: Scene, contender: Contender) -> upstream.Lead | None:
    solver = scene.case.solver
    if not (solver and isinstance(solver.model, torch.nn.Module)):
        return None

    def fresh() -> list[Any]:
        return list(tensors.transform(tensors.copy, scene.case.inputs))

    calls = (lambda: contender.call(fresh(), scene.model), lambda: solver.result(fresh()))
    return upstream.first_wrong(*calls, solver.model, loading.FILENAME)


def _lines(lead: upstream.Lead, contender: Contender, link: Link) -> Iterator[Diagnostic]:
    """The last of its kernels to run before the wrong tensor is used, and the line that uses it."""
    candidate, own = contender.candidate, {plain_name(k.name) for build in link.builds for k in build.kernels}
    ran = launches.in_order(lead.until_then) if own and not contender.emulator else None
    last = next((plain_name(name) for name, _ in reversed(ran or ()) if plain_name(name) in own), None)
    if last and (defined := re.search(rf"__global__[^;{{]*?\b{re.escape(last)}\s*\(", candidate.source)):
        line = candidate.first_line + candidate.source.count("\n", 0, defined.end())
        yield Diagnostic(line, f"{last} is the last of your kernels to run before it goes wrong.")
    if lead.line:
        yield Diagnostic(lead.line, "This call's input is already wrong.")
