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

# A dashboard's output also holds its figures, under this type, for reports of the notebook.
DASHBOARD_TYPE = "application/vnd.kernel-workbench.dashboard+json"


def library() -> bytes:
    """plotly.js, as the installed plotly has it."""
    return (resources.files("plotly") / "package_data/plotly.min.js").read_bytes()
