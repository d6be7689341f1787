"""The kernels in an agent's log, in order: pasted tool calls, chat messages, or a PopcornBench trajectory."""

import itertools
import json
import re
from dataclasses import dataclass, field
from typing import Any

from . import paste

MOST_BYTES = 64 << 20
MOST_KERNELS = 1000

# Each failed attempt to read JSON costs time in proportion to the log's size.
_MOST_FAILURES = 2000

_OBJECT = re.compile(r'\{\s*"')
_CALL = re.compile(r'"kernel_code\\?"\s*:\s*\\?"')

# PopcornBench keeps only the start of a call's code under `args`.
_SHORTENED = re.compile(r"(?s)(.*)\.\.\. \[truncated, full len=(\d+)\]")

# What others said to the agent may quote examples, or its own code. `messages_in` repeats a trajectory's past.
_OTHERS = ("system", "developer", "user", "tool", "function", "function_call_output", "tool_result")
_REPEATS = ("messages_in",)


@dataclass
class Log:
    """`fenced` are modules that the agent wrote out in its answers. `lost` counts calls whose code cannot be read."""

    called: list[str] = field(default_factory=list)
    fenced: list[str] = field(default_factory=list)
    lost: int = 0
    _call_ids: set[tuple[str, str]] = field(default_factory=set)
    _failures: int = 0

    @property
    def kernels(self) -> list[str]:
        """Code that goes to several tools in a row is one kernel."""
        codes = (code.encode(errors="replace").decode() for code in self.called or self.fenced if code.strip())
        return [next(same) for _, same in itertools.groupby(codes, str.strip)]

    def scan(self, text: str, call_id: str = "") -> None:
        """Whole objects are still found inside one that is cut off."""
        decoder, read_to, position = json.JSONDecoder(strict=False), 0, 0
        while start := _OBJECT.search(text, position):
            try:
                value, position = decoder.raw_decode(text, start.start())
            except ValueError:
                self._failures, position = self._failures + 1, start.end()
                if self._failures > _MOST_FAILURES:
                    raise ValueError("Too much of this log is broken JSON. Give the agent's own file.") from None
                continue
            self.lost += len(_CALL.findall(text, read_to, start.start()))
            self._visit(value, call_id)
            read_to = position
        self.lost += len(_CALL.findall(text, read_to))

    def _visit(self, value: Any, call_id: str, is_answer: bool = False) -> None:
        if isinstance(value, list):
            for each in value:
                self._visit(each, call_id, is_answer)
        elif isinstance(value, str):
            if "kernel_code" in value:  # some APIs give a call's arguments as JSON within a string
                self.scan(value, call_id)
            elif is_answer and "class ModelNew" in value:
                self.fenced.append(paste.unwrap(value).text)
        elif isinstance(value, dict) and value.get("role") not in _OTHERS and not _is_result(value):
            self._visit_object(value, str(value.get("call_id") or value.get("id") or call_id), is_answer)

    def _visit_object(self, value: dict[str, Any], call_id: str, is_answer: bool) -> None:
        if isinstance(code := value.get("kernel_code"), str):
            self._take(code, call_id)
        elif _is_turn(value):
            self._visit_turn(value)
        else:
            for name, each in value.items():
                if name not in _REPEATS:
                    self._visit(each, call_id, is_answer or value.get("role") in ("assistant", "model"))

    def _visit_turn(self, turn: dict[str, Any]) -> None:
        listed, said = Log(), Log()
        listed._visit(turn.get("tool_calls"), "")
        said._visit(turn.get("response"), "", is_answer=True)
        submitted = [code] if isinstance(code := turn.get("submitted_kernel"), str) else []
        whole = [*said.called, *submitted]
        for code in listed.called:
            if short := _SHORTENED.fullmatch(code):
                code = next((w for w in whole if w.startswith(short[1]) and str(len(w)) == short[2]), "")
                if code:
                    whole.append(whole.pop(whole.index(code)))  # another of the same start and length may follow
            self.called.append(code)
            self.lost += not code
        self.called += submitted
        self.fenced += said.fenced

    def _take(self, code: str, call_id: str) -> None:
        """A log of requests repeats each call in every later one."""
        if not (call_id and (call_id, code) in self._call_ids):
            self.called.append(code)
            self._call_ids.add((call_id, code))


def read(text: str) -> Log:
    try:
        (log := Log()).scan(text)
    except RecursionError:
        raise ValueError("This log's JSON is nested too deeply to be an agent's.") from None
    return log


def _is_result(value: dict[str, Any]) -> bool:
    return value.get("type") in _OTHERS and value.get("type") != "function"  # which is also the type of OpenAI's calls


def _is_turn(value: dict[str, Any]) -> bool:
    calls = value.get("tool_calls")
    has_calls = isinstance(calls, list) and any(isinstance(call, dict) and "tool_name" in call for call in calls)
    return has_calls or "submitted_kernel" in value
