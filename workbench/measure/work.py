"""Counts what the reference must do: its FLOPs, and the bytes that no implementation can avoid moving."""

import collections
import math
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import flop_registry

from ..records import Work
from . import tensors

# FLOPs for each element of the first argument. A comparison, an exp and a division each count as one.
_BY_INPUT = {
    **dict.fromkeys(("sum", "mean", "prod", "amax", "amin", "max", "min", "argmax", "argmin"), 1),
    **dict.fromkeys(("cumsum", "cumprod", "max_pool2d_with_indices", "max_pool3d_with_indices"), 1),
    **dict.fromkeys(("avg_pool2d", "avg_pool3d", "_adaptive_avg_pool2d", "_adaptive_avg_pool3d"), 1),
    **dict.fromkeys(("linalg_vector_norm", "norm", "dot"), 2),
    **dict.fromkeys(("var", "std", "var_mean", "logsumexp", "mse_loss", "smooth_l1_loss"), 4),
    **dict.fromkeys(("_softmax", "_log_softmax", "_safe_softmax"), 5),
    **dict.fromkeys(("native_layer_norm", "native_group_norm", "native_batch_norm", "cudnn_batch_norm"), 7),
    "_fused_rms_norm": 4,
}
_MATRIX_VECTOR = {"mv": 0, "addmv": 1}  # where the matrix stands
_MOVES = ("clone", "copy_", "_to_copy", "masked_fill", "masked_fill_", "where", "fill_", "zero_")

# These read no more of their first argument than they give.
_GATHERS = ("embedding", "index", "index_select", "gather", "take", "nll_loss_forward")


class _Counter(TorchDispatchMode):
    def __init__(self, resident: list[torch.Tensor]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._sizes = {_memory(each): each.untyped_storage().nbytes() for each in resident if _memory(each)}
        self._views = collections.defaultdict[int, dict[object, int]](dict)
        self.flops = collections.Counter[str]()

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # else its first use imports torch.compile

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **kwargs or {})
        name = function.overloadpacket.__name__
        if not (function.is_view or name.endswith("_like") or name.startswith("new_")):
            self._count_reads(name, args, result)
            self._count_flops(function, name, args, kwargs or {}, result)
        return result

    @property
    def read_bytes(self) -> int:
        return sum(min(sum(views.values()), self._sizes[memory]) for memory, views in self._views.items())

    def _count_reads(self, name: str, args: Any, result: Any) -> None:
        for _, tensor in tensors.leaves(args, ""):
            if isinstance(tensor, torch.Tensor) and _memory(tensor) in self._sizes:
                extent = sorted((step, size) for step, size in zip(tensor.stride(), tensor.shape, strict=True) if step)
                size_bytes = math.prod(size for _, size in extent) * tensor.element_size()
                if name in _GATHERS and tensor is args[0]:
                    size_bytes = min(size_bytes, tensors.size_bytes(result))
                self._views[_memory(tensor)][tensor.storage_offset(), *extent] = size_bytes

    def _count_flops(self, function: Any, name: str, args: Any, kwargs: Any, result: Any) -> None:
        if formula := flop_registry.get(function.overloadpacket):
            self.flops["convolution" if "conv" in name else "matrix"] += formula(*args, **kwargs, out_val=result)
        elif name in _MATRIX_VECTOR:
            self.flops["other"] += 2 * args[_MATRIX_VECTOR[name]].numel()
        elif name in _BY_INPUT:
            self.flops["other"] += _BY_INPUT[name] * args[0].numel()
        elif torch.Tag.pointwise in function.tags and name not in _MOVES and isinstance(result, torch.Tensor):
            self.flops["other"] += result.numel()


def count(call: Callable[[list[Any]], dict[str, Any]], inputs: list[Any], model: Any) -> Work | None:
    """An operator that is not known here adds no FLOPs, so the count is never too high on its account.

    None if the reference cannot be followed, or fails: the check will tell which.
    """
    weights = [*model.parameters(), *model.buffers()] if isinstance(model, torch.nn.Module) else []
    given = [leaf for _, leaf in tensors.leaves(inputs, "") if isinstance(leaf, torch.Tensor)]
    try:
        with _Counter([*given, *weights]) as counter:
            outputs = [each for each in call(inputs).values() if isinstance(each, torch.Tensor)]
    except Exception:
        return None
    written_bytes = sum(each.nbytes for each in outputs if each._base is None or not tensors.is_view(each, inputs))
    flops = counter.flops
    return Work(flops["matrix"], flops["convolution"], flops["other"], counter.read_bytes, written_bytes)


def _memory(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage().data_ptr() if tensor.layout == torch.strided else 0
