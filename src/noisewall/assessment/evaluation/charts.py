"""The charts of the errors of units' totals."""

import math
from typing import TYPE_CHECKING

import numpy as np

from noisewall.compute.arrays import Floats, Ints, scatter
from noisewall.io.charts import add_legend, svg_chart

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_POINTS = 1500  # of one level or area
_MAX_SQUARES = 70  # along the longer side of the map


def error_against_size(description: str, totals: dict[str, tuple[Ints, Ints]]) -> str:
    """Return the SVG of a scatter plot, given the true totals and their errors by level or area."""

    def plot(axes: "Axes") -> None:
        legend = {}
        for name, (sizes, errors) in totals.items():
            sample = scatter(np.arange(len(sizes)))[:_MAX_POINTS]
            points = np.unique([sizes[sample], np.abs(errors[sample])], axis=1)
            (legend[name],) = axes.plot(*points, "o", markersize=4, markeredgewidth=0, alpha=0.7)
        axes.update_datalim([(0, 0), (10, 10)])
        axes.set(xlabel="true total", ylabel="absolute error")
        axes.set_xscale("symlog", linthresh=1, linscale=0.3)
        axes.set_yscale("symlog", linthresh=1, linscale=0.3)
        axes.xaxis.set_major_formatter("{x:,.0f}")
        axes.yaxis.set_major_formatter("{x:,.0f}")
        axes.minorticks_off()
        add_legend(axes, legend)

    return svg_chart(description, plot)


def error_map(latitude: Floats, longitude: Floats, sizes: Ints, errors: Ints) -> str | None:
    """Return the SVG of the net error in each square of a grid, or None if no unit has a place."""
    shown = (np.abs(latitude) <= 90) & (np.abs(longitude) <= 360) & ((sizes > 0) | (errors != 0))
    if not shown.any():
        return None
    north, east = latitude[shown], longitude[shown]
    if np.ptp(east % 360) < np.ptp(east) - 1:  # The region spans the date line.
        east = east % 360
    east = east * math.cos(math.radians(north.mean()))
    side = max(np.ptp(east), np.ptp(north), 1e-9) / min(_MAX_SQUARES, len(north) ** 0.5 / 1.5)
    edges = [axis.min() + side * np.arange(np.ptp(axis) // side + 2) for axis in (north, east)]
    is_empty = np.histogram2d(north, east, edges)[0] == 0
    net = np.ma.masked_where(is_empty, np.histogram2d(north, east, edges, weights=errors[shown])[0])
    limit = max(math.ceil(np.percentile(np.abs(net.compressed()), 95)), 1)

    def plot(axes: "Axes") -> None:
        image = axes.imshow(net, "coolwarm", origin="lower", interpolation="none")
        image.set_clim(-limit, limit)
        axes.set_axis_off()
        axes.figure.colorbar(image, label="net error", format="{x:,g}", extend="both", shrink=0.7)

    return svg_chart("Map of errors", plot, height=6)
