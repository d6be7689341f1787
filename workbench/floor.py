"""The least time in which a GPU could do a problem's counted work."""

from .records import Ceilings, Work

# A ceiling is itself a measurement, and reads alone are a little faster than a copy.
CEILING_MARGIN = 1.15


def beyond_the_hardware(work: Work, ceilings: Ceilings, time_us: float) -> str:
    """A warning if the counted work cannot have been done in this time, by any of the GPU's means."""
    # What is written may still lie in L2 when the clock stops.
    dram_bytes = work.read_bytes + max(0, work.written_bytes - ceilings.l2_bytes)
    for rate, ceiling, unit in (
        (dram_bytes / time_us * 1e6, ceilings.dram_bytes_per_s, "TB/s"),
        (work.flops / time_us * 1e6, max(ceilings.flops_per_s.values()), "TFLOP/s"),
    ):
        if rate > CEILING_MARGIN * ceiling:
            return (
                f"Doing the reference's work in this time would take {rate / 1e12:,.1f} {unit}, above this GPU's "
                f"ceiling of {ceiling / 1e12:,.1f}. So it does less: by a shortcut in the algebra, or by skipping some."
            )
    return ""
