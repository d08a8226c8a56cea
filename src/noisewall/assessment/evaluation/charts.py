"""Coordinates for the page's plots, which its template draws as SVG."""

import math
from dataclasses import dataclass

import numpy as np

from noisewall.compute.arrays import Array, Floats, Ints, scatter

WIDTH, HEIGHT = 860, 340
_LEFT, _RIGHT, _TOP, _BOTTOM = 60, 40, 15, 45
_MAX_POINTS = 1500
_MAP_SQUARES = 70  # along the longer side


@dataclass(frozen=True)
class Scatter:
    """Absolute error against size, with both axes on the scale of log(1 + value)."""

    series: dict[str, list[tuple[float, float]]]
    x_ticks: dict[int, float]
    y_ticks: dict[int, float]

    @classmethod
    def of(cls, series: dict[str, tuple[Ints, Ints]]) -> "Scatter":
        most_x, most_y = (
            max(int(np.abs(pair[axis]).max(initial=10)) for pair in series.values())
            for axis in (0, 1)
        )

        def across(values: Array) -> Floats:
            return _LEFT + np.log1p(values) / math.log1p(most_x) * (WIDTH - _LEFT - _RIGHT)

        def up(values: Array) -> Floats:
            span = HEIGHT - _TOP - _BOTTOM
            return HEIGHT - _BOTTOM - np.log1p(np.abs(values)) / math.log1p(most_y) * span

        points = {}
        for name, (sizes, errors) in series.items():
            shown = scatter(np.arange(len(sizes)))[:_MAX_POINTS]
            pairs = zip(across(sizes[shown]).round(1), up(errors[shown]).round(1), strict=True)
            points[name] = sorted(set(pairs))
        x_ticks, y_ticks = (np.array([0, *10 ** np.arange(len(str(m)))]) for m in (most_x, most_y))
        return cls(
            points,
            dict(zip(x_ticks.tolist(), across(x_ticks).round(1), strict=True)),
            dict(zip(y_ticks.tolist(), up(y_ticks).round(1), strict=True)),
        )


@dataclass(frozen=True)
class Map:
    """The net error of the total in each square of a grid."""

    squares: list[tuple[int, int, float]]  # across, down, and the error from -1 to 1
    width: int
    height: int
    scale: float  # the error that gets the full colour

    @classmethod
    def of(cls, latitude: Floats, longitude: Floats, sizes: Ints, errors: Ints) -> "Map | None":
        shown = (
            (np.abs(latitude) <= 90) & (np.abs(longitude) <= 360) & ((sizes > 0) | (errors != 0))
        )
        if not shown.any():
            return None
        down, across = -latitude[shown], longitude[shown]
        if np.ptp(across % 360) < np.ptp(across) - 1:  # the region spans the date line
            across = across % 360
        across = across * math.cos(math.radians(float(down.mean())))
        side = max(np.ptp(across), np.ptp(down), 1e-9) / min(_MAP_SQUARES, len(down) ** 0.5 / 1.5)
        grid = np.stack([(axis - axis.min()) // side for axis in (across, down)]).astype(int)
        squares, index = np.unique(grid, axis=1, return_inverse=True)
        net = np.bincount(index.ravel(), errors[shown])
        scale = max(math.ceil(np.percentile(np.abs(net), 95)), 1)
        colours = (net / scale).clip(-1, 1).round(2)
        width, height = (squares.max(axis=1) + 1).tolist()
        return cls(
            list(zip(*squares.tolist(), colours.tolist(), strict=True)), width, height, scale
        )
