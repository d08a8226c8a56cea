"""What crosses the noise wall."""

from dataclasses import dataclass, field

import polars as pl

from noisewall.arrays import Ints
from noisewall.privacy.statistics import Grid
from noisewall.querying.plan import Measurement
from noisewall.querying.ranges import Range
from noisewall.querying.terms import Term


@dataclass
class Noisy:
    keys: pl.DataFrame = field(default_factory=pl.DataFrame)  # a row for each group
    values: dict[Measurement, Ints] = field(default_factory=dict)  # the same
    grids: dict[Measurement, Grid] = field(default_factory=dict)
    bounds: dict[Term, Range | None] = field(default_factory=dict)  # estimated; None: too few rows
