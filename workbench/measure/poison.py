"""Makes unwritten memory read as NaN. Otherwise `torch.empty` may hold the reference's own answer."""

import contextlib
import ctypes
from collections.abc import Iterator

import torch
from cuda.bindings import driver

from ..launch.driver import call

# All bits set is NaN in every float type, and -1 in every signed integer type.
BYTE = 0xFF

_M_PERTURB = -6  # glibc fills each new allocation with the complement of this setting's low byte


@contextlib.contextmanager
def fresh_memory(device: torch.device) -> Iterator[None]:
    if device.type == "cuda":
        _poison_free_blocks()
        yield
        return
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(_M_PERTURB, 0x100 | (BYTE ^ 0xFF))
    try:
        yield
    finally:
        mallopt(_M_PERTURB, 0)


def is_untouched(values: torch.Tensor) -> torch.Tensor:
    """For each of a row of values. Arithmetic gives other NaNs than the one with every bit set."""
    return (values.view(torch.uint8).view(len(values), -1) == BYTE).all(dim=1)


def _poison_free_blocks() -> None:
    """torch hands out freed blocks before it asks the driver for more."""
    torch.cuda.synchronize()
    for segment in torch.cuda.memory_snapshot():
        address = segment["address"]
        for block in segment["blocks"]:
            if block["state"] == "inactive":
                call(driver.cuMemsetD8, address, BYTE, block["size"])
            address += block["size"]
    torch.cuda.synchronize()
