"""What crosses the noise wall."""

from dataclasses import dataclass, field

import polars as pl

from noisewall.compute.arrays import Ints
from noisewall.privacy.statistics import Grid
from noisewall.sql.plan import Measurement
from noisewall.sql.ranges import Range
from noisewall.sql.terms import Term


@dataclass
class Noisy:
    keys: pl.DataFrame = field(default_factory=pl.DataFrame)  # a row for each group
    values: dict[Measurement, Ints] = field(default_factory=dict)  # the same
    grids: dict[Measurement, Grid] = field(default_factory=dict)
    bounds: dict[Term, Range | None] = field(default_factory=dict)  # estimated; None: too few rows
