"""Drawing charts with Matplotlib, as SVG that can stand alone or inside a page."""

import html
import io
import warnings
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes

_COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#444444"]
_STYLE: dict[str, Any] = {
    "svg.fonttype": "none",  # Text stays text, which can be searched and read aloud.
    "text.parse_math": False,  # A user's dollar signs are no formula.
    "font.sans-serif": ["DejaVu Sans"],
    "axes.prop_cycle": f"cycler(linestyle=['-', '--', ':']) * cycler(color={_COLOURS})",
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "grid.color": "#e3e7ee",
    "legend.frameon": False,
}
_NO_METADATA = dict.fromkeys(("Creator", "Date", "Format", "Type"))


def svg_chart(
    description: str, plot: Callable[..., None], panels: int = 1, height: float = 3.6
) -> str:
    """Return the chart that `plot` draws, which is called with the axes of each panel.

    The same drawing always gives the same text, whatever the user's own Matplotlib settings are.
    The `description` is for screen readers. It also keeps apart the ids of clip paths and markers,
    so each chart of a page needs its own.
    """
    from matplotlib import style
    from matplotlib.figure import Figure

    # Matplotlib warns of letters that its own font lacks, but it is the browser that draws them.
    quietly = warnings.catch_warnings(action="ignore", category=UserWarning)
    with quietly, style.context(["default", _STYLE | {"svg.hashsalt": description}]):
        figure, drawn = Figure(figsize=(9, height)), io.StringIO()
        plot(*figure.subplots(1, panels, squeeze=False).flat)
        figure.savefig(drawn, format="svg", metadata=_NO_METADATA, bbox_inches="tight")
    after_prologue = drawn.getvalue().partition("<svg")[2]
    return f'<svg role="img" aria-label="{html.escape(description)}"{after_prologue}'


def add_legend(axes: "Axes", entries: Mapping[str, "Artist"]) -> None:
    """Put a legend to the right of the axes, where it covers nothing."""
    axes.legend(entries.values(), entries.keys(), loc="upper left", bbox_to_anchor=(1, 1))


def percent_tick(share: float, _position: float) -> str:
    """Return the label of a tick on an axis of shares."""
    return f"{round(100 * share, 6):g}%"
