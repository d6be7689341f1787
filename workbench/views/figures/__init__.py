"""The figures, as plain dicts. Each takes a series and the chosen versions."""

from collections.abc import Callable
from importlib import resources

from . import energy_plots, roofline, stall_bars, timeline
from .style import Spec

KINDS: dict[str, Callable[..., Spec]] = {
    "timeline": timeline.draw,
    "roofline": roofline.draw,
    "stalls": stall_bars.draw,
    "energy": energy_plots.bars,
    "pareto": energy_plots.pareto,
}


def library() -> bytes:
    """plotly.js, as the installed plotly has it."""
    return (resources.files("plotly") / "package_data/plotly.min.js").read_bytes()
