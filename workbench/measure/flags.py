"""torch's global precision switches. The reference and the candidate each run under their own."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

import torch


@dataclass(frozen=True)
class Flags:
    matmul_tf32: bool
    cudnn_tf32: bool
    cudnn_benchmark: bool
    default_dtype: torch.dtype

    @classmethod
    def current(cls) -> "Flags":
        # torch has two families of switches. Only the new one can be read once both have been set.
        matmul, convolution = torch.backends.cuda.matmul, torch.backends.cudnn.conv  # type: ignore[attr-defined]
        tf32 = matmul.fp32_precision == "tf32", convolution.fp32_precision == "tf32"
        return cls(*tf32, torch.backends.cudnn.benchmark, torch.get_default_dtype())

    def apply(self) -> None:
        torch.backends.cuda.matmul.allow_tf32 = self.matmul_tf32
        torch.backends.cudnn.allow_tf32 = self.cudnn_tf32
        torch.backends.cudnn.benchmark = self.cudnn_benchmark
        torch.set_default_dtype(self.default_dtype)

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        before = Flags.current()
        self.apply()
        try:
            yield
        finally:
            before.apply()
