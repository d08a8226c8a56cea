"""Planar Laplace noise on the globe, reported as a cell of a public grid.

The ideal mechanism draws planar Laplace noise around the true place and lays the plane on the
sphere by Lambert's equal-area map, in which a radius becomes a chord. Its density is then
proportional to exp(-chord / scale) from every place alike, poles included. A chord is a metric and
no longer than its arc, so places d apart differ by a factor of exp(d / scale) at most.

Floating point cannot break that:

1. Except with chance 2^-126, the computed point lies within a micrometre of the ideal one that
   the same random bits give. Its uniform numbers have 192 bits, so this holds far into the tail.
2. A cell is about scale / 10 across and at least a metre, and the density varies by under a
   quarter within it. So the rim of one micrometre changes its chance by under 1e-5 of itself.
3. With chance 2^-32 the report is any cell at all. That gives each cell more than 2^-83, beside
   which the exception in step 1 is nothing.

So the loss exceeds the ideal one by less than 3e-5. The noise is wider by 0.2%, which pays for
that between any two places that are scale / 10 or more apart.
"""

import math
from dataclasses import dataclass

import numpy as np

from noisewall.compute.arrays import Floats, Ints, Mask
from noisewall.privacy.local.protocols import Protocol

EARTH_RADIUS = 6_371_008.8
SCALES = (10, 50_000)  # in metres; steps 2 and 1 need these limits
WIDENING = 1.002


@dataclass(frozen=True)
class Places(Protocol):
    """Rings of latitude from the south, each cut into cells that are about square."""

    scale: float
    rings: int

    @classmethod
    def at(cls, scale: float) -> "Places":
        return cls(scale, math.floor(10 * math.pi * EARTH_RADIUS / scale))

    @property
    def outcomes(self) -> int:
        return 2 * self.rings**2

    def cells_in(self, ring: Ints) -> Ints:
        return np.rint(2 * self.rings * np.sin(np.pi * (ring + 0.5) / self.rings)).astype(np.int64)

    def cell(self, ring: Ints, column: Ints) -> Ints:
        return ring * 2 * self.rings + column % self.cells_in(ring)

    def cell_at(self, latitude: Floats, longitude: Floats) -> Ints:
        """Of places in radians."""
        ring = np.minimum((latitude / np.pi + 0.5) * self.rings, self.rings - 1).astype(np.int64)
        column = (longitude / (2 * np.pi) + 0.5) * self.cells_in(ring)
        return self.cell(ring, column.astype(np.int64))

    def is_cell(self, cells: Ints) -> Mask:
        ring, column = np.divmod(cells, 2 * self.rings)
        return column < self.cells_in(ring)

    def centres(self, cells: Ints) -> tuple[Floats, Floats]:
        """In degrees."""
        ring, column = np.divmod(cells, 2 * self.rings)
        latitude, longitude = (ring + 0.5) / self.rings, (column + 0.5) / self.cells_in(ring)
        return 180 * latitude - 90, 360 * longitude - 180


def moved(
    latitude: Floats, longitude: Floats, chord: Floats, bearing: Floats
) -> tuple[Floats, Floats]:
    """The places at a chord's length from others. Angles are in radians, and a chord in metres.

    It works on vectors, which are as precise at the poles and the date line as anywhere.
    """
    angle = 2 * np.arcsin(chord / (2 * EARTH_RADIUS))
    up, north, east = np.cos(angle), *(np.sin(angle) * f(bearing) for f in (np.cos, np.sin))
    outward = up * np.cos(latitude) - north * np.sin(latitude)
    x = outward * np.cos(longitude) - east * np.sin(longitude)
    y = outward * np.sin(longitude) + east * np.cos(longitude)
    z = up * np.sin(latitude) + north * np.cos(latitude)
    return np.arctan2(z, np.hypot(x, y)), np.arctan2(y, x)
