"""Which GPU is here, asked in a child process: starting CUDA would make this one unsafe to fork."""

import ctypes
import functools
import json
import os
import re
import subprocess
import sys
from dataclasses import dataclass

# What cells are compiled for where no GPU is present.
DEFAULT_ARCH = "sm_90"


@dataclass(frozen=True)
class Gpu:
    name: str
    arch: str
    driver_cuda: str


def find() -> Gpu | None:
    """The first visible GPU."""
    return _find(os.environ.get("CUDA_VISIBLE_DEVICES"))


def arch() -> str:
    gpu = find()
    return gpu.arch if gpu else DEFAULT_ARCH


def capability(arch: str) -> int:
    """90 for `sm_90` and for `sm_90a`."""
    return int(re.sub(r"\D", "", arch))


@functools.cache
def _find(_visible: str | None) -> Gpu | None:
    try:
        ctypes.CDLL("libcuda.so.1")
        child = subprocess.run([sys.executable, "-P", __file__], capture_output=True, text=True, timeout=60)
    except (OSError, subprocess.TimeoutExpired):
        return None
    return Gpu(**json.loads(child.stdout.splitlines()[-1])) if child.returncode == 0 else None


def _describe() -> Gpu:
    from cuda.bindings import driver

    if driver.cuInit(0)[0]:
        sys.exit(1)
    device, attribute = driver.cuDeviceGet(0)[1], driver.CUdevice_attribute
    major = driver.cuDeviceGetAttribute(attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device)[1]
    minor = driver.cuDeviceGetAttribute(attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device)[1]
    name = driver.cuDeviceGetName(256, device)[1].split(b"\0")[0].decode()
    version = driver.cuDriverGetVersion()[1]
    return Gpu(name, f"sm_{major}{minor}", f"{version // 1000}.{version % 1000 // 10}")


if __name__ == "__main__":
    print(json.dumps(vars(_describe())))
