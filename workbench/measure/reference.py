"""The problem, running: its reference model, its float64 oracle, and its inputs."""

import contextlib
import linecache
import pickle
import random
import sys
import types
from collections.abc import Callable
from typing import Any

import numpy
import torch

from .. import sizes
from ..precision import DTYPES
from ..problem import Problem
from . import tensors
from .flags import Flags

FILENAME = "<problem>"
WEIGHT_SEED = 42


def seed(number: int) -> None:
    random.seed(number)
    numpy.random.seed(number)
    torch.default_generator.manual_seed(number)  # torch.manual_seed would spend time on each device that is absent
    torch.cuda.manual_seed(number)


def import_source(source: str, filename: str, names: dict[str, Any]) -> dict[str, Any]:
    """Run text as a module whose source `inspect` can read, which Triton and TorchScript need."""
    linecache.cache[filename] = (len(source), None, [line + "\n" for line in source.split("\n")], filename)
    module = types.ModuleType("workbench_" + filename.strip("<>"))
    vars(module).update(names)
    sys.modules[module.__name__] = module
    exec(compile(source, filename, "exec"), vars(module))
    return vars(module)


class Reference:
    """Made on the CPU, where weights are drawn as KernelBench draws them; `place` then moves it."""

    def __init__(self, problem: Problem, device: torch.device, strided: bool = False) -> None:
        """With `strided`, the inputs are not contiguous."""
        self.problem, self.device, self._strided = problem, device, strided
        self.dtype: torch.dtype = getattr(torch, DTYPES[problem.dtype])
        self.overrides = problem.overrides if device.type == "cuda" else problem.cpu_overrides()
        self.names = import_source(sizes.override(problem.source, self.overrides), FILENAME, {})
        self.flags = self.own_flags = Flags.current()
        if problem.precision != problem.dtype:
            self.flags = self.flags.but(matmul_tf32=True)

    def construct(self, model_class: Callable[..., Any] | None = None) -> Any:
        """Under one seed, so that layers made in the same order get the same weights, whatever their names."""
        seed(WEIGHT_SEED)
        arguments = self.names["get_init_inputs"]()
        seed(WEIGHT_SEED)
        return (model_class or self.names["Model"])(*arguments)

    def place(self, model: Any) -> Any:
        return model.to(device=self.device, dtype=self.dtype) if isinstance(model, torch.nn.Module) else model

    def widened(self, model: Any) -> Any:
        """By way of the study's dtype, so that it has the very same weights."""
        return self.place(model).double() if isinstance(model, torch.nn.Module) else model

    def synchronize(self) -> None:
        if self.device.type == "cuda":
            torch.cuda.synchronize()

    def input_bytes(self) -> int | None:
        """Found without allocating; None where the problem's inputs cannot be made that way."""
        with contextlib.suppress(Exception), torch.device("meta"):
            return tensors.size_bytes(self.names["get_inputs"]())
        return None

    def draw(self, number: int) -> list[Any]:
        """Inputs, drawn on the device where the problem lets them be: a CPU takes 0.5 s for 50 million."""
        with self.flags.applied():
            try:
                seed(number)
                with self.device:
                    inputs = self.names["get_inputs"]()
            except torch.OutOfMemoryError:
                raise
            except (RuntimeError, TypeError):
                seed(number)
                inputs = self.names["get_inputs"]()
        if not isinstance(inputs, list | tuple):
            raise TypeError("get_inputs() must return a list of the arguments of forward")
        placed = tensors.transform(lambda tensor: tensor.detach().to(self.device), list(inputs))
        cast = tensors.transform_floats(lambda tensor: tensor.to(self.dtype), placed)
        return list(tensors.transform(_with_gaps, cast) if self._strided else cast)

    def licensed(self, model: Callable[..., Any]) -> Callable[..., Any]:
        """The model with the half-precision arithmetic that `precision=` allows a candidate."""
        if self.problem.precision in (self.problem.dtype, "tf32"):
            return model

        def under_autocast(*inputs: Any) -> Any:
            with torch.autocast(self.device.type, getattr(torch, DTYPES[self.problem.precision])):
                return tensors.transform_floats(lambda tensor: tensor.to(self.dtype), model(*inputs))

        return under_autocast

    def random_state(self) -> list[object]:
        on_device = [torch.cuda.get_rng_state()] if self.device.type == "cuda" else []
        states = [state.tolist() for state in (torch.get_rng_state(), *on_device)]
        return [*states, random.getstate(), pickle.dumps(numpy.random.get_state())]


def _with_gaps(tensor: torch.Tensor) -> torch.Tensor:
    """The same values, as every second element of a wider tensor."""
    return torch.stack([tensor, tensor], dim=-1)[..., 0]
