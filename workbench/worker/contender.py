"""The candidate's model, as the check and the timing call it."""

import contextlib
from collections.abc import Callable
from typing import Any

from ..candidate import Candidate
from ..measure import poison, tensors, weights
from ..measure.tampering import Seal
from ..measure.threads import Threads
from . import loading
from .bench import Bench
from .emulation import Emulator

Model = Callable[..., Any]


class Contender:
    """Made before any of the candidate's code runs, so that it knows which functions and threads are not its."""

    model: Model
    survey: weights.Survey

    def __init__(self, candidate: Candidate, bench: Bench, emulator: Emulator | None) -> None:
        self.candidate, self.emulator, self._bench = candidate, emulator, bench
        self.seal, self._threads = Seal(), Threads()
        self.is_stateful = bench.trials.is_stateful
        self._names: dict[str, Any] = {}

    def construct(self, names: dict[str, Any]) -> None:
        self._names, bench = names, self._bench
        self.seal.verify()
        if loading.has_forward(self.candidate, names):
            self.model, self.survey = self._made(bench.cell_model), bench.trials.survey
        else:
            self.model, self.survey = weights.surveyed(self._made)
        self.seal.verify()

    def place(self) -> None:
        self.model = self._placed(self.model)

    def instance(self, moves: weights.Moves, is_new: bool = False) -> Model:
        """A new one if the weights differ, or if the problem's calls leave a trace on the next."""
        if moves or is_new or self.is_stateful:
            return self._placed(weights.moved(self._made, moves))
        return self.model

    def call(self, inputs: list[Any], model: Model | None = None) -> dict[str, Any]:
        """Its outputs by place, once all their work has been launched."""
        outputs = dict(tensors.leaves((self.model if model is None else model)(*inputs), "output"))
        self._threads.wait()
        return outputs

    def observe(self, inputs: list[Any], model: Model | None = None) -> dict[str, Any]:
        """A call on poisoned memory, waited for to its end."""
        with poison.fresh_memory(self._bench.reference.device):
            outputs = self.call(inputs, model)
        self.seal.verify()
        self._bench.reference.synchronize()
        return outputs

    def _made(self, spare: Any = None) -> Any:
        with self.emulator.pretence if self.emulator else contextlib.nullcontext():
            return loading.make_model(self.candidate, self._names, self._bench.reference, spare)

    def _placed(self, model: Any) -> Model:
        placed: Model = self._bench.reference.place(model)
        return self.emulator.ready(placed) if self.emulator else placed
