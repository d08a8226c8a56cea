"""What crosses the noise wall."""

from dataclasses import dataclass, field

import polars as pl

from noisewall.compute.arrays import Ints
from noisewall.privacy.statistics import Grid
from noisewall.sql.plan import QueryMeasurement
from noisewall.sql.ranges import Range
from noisewall.sql.terms import Term


@dataclass
class NoisyResult:
    keys: pl.DataFrame = field(default_factory=pl.DataFrame)  # a row for each group
    values: dict[QueryMeasurement, Ints] = field(default_factory=dict)  # the same
    grids: dict[QueryMeasurement, Grid] = field(default_factory=dict)
    bounds: dict[Term, Range | None] = field(default_factory=dict)  # estimated; None: too few rows
