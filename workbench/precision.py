"""Precision classes: how much error each kind of arithmetic is allowed."""

# Relative L2 error that always passes, tightest class first. The fp32 floor lies between the worst honest
# fp32 result (a serial sum of 4 million values, 2.9e-5) and the best TF32 one (a GEMM of positive operands,
# 6.2e-5). The others are a few times their GEMM's error: 2.8e-4, 3.5e-4 and 2.8e-3. Merely rounding to bf16
# gives 1.7e-3, which fp16 must not admit.
FLOORS = {"fp32": 4e-5, "tf32": 8e-4, "fp16": 1e-3, "bf16": 1e-2}

# The worst of 1e9 normally distributed errors is about six times their RMS.
ELEMENT_FLOOR_MULTIPLE = 10

# Above the floor, a result passes while its error is within this multiple of the reference's own.
REFERENCE_MULTIPLE = 4

# A result that passes with more than this multiple of the reference's error gets a warning.
WARNING_MULTIPLE = 50

DTYPES = {"fp32": "float32", "fp16": "float16", "bf16": "bfloat16"}

# Why the oracle was given up, in a note. Among other jobs, it is also the sign to try again alone.
FLOAT64_DOES_NOT_FIT = "does not fit in memory"


def dtype_name(dtype: object) -> str:
    """`fp16` for any of "fp16", "float16" and torch.float16."""
    spelled = str(dtype).removeprefix("torch.")
    for name, torch_name in DTYPES.items():
        if spelled in (name, torch_name):
            return name
    raise ValueError(f"dtype must be one of {', '.join(DTYPES)}, not {dtype!r}.")


def class_name(precision: str | None, dtype: str) -> str:
    """The study's class: its dtype's, unless `precision` loosens it."""
    allowed = [name for name, floor in FLOORS.items() if floor >= FLOORS[dtype]]
    if precision is not None and precision not in allowed:
        raise ValueError(f"For {dtype} data, precision must be one of {', '.join(allowed)}, not {precision!r}.")
    return precision or dtype
