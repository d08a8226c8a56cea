"""Sparse levels, whose cells are chosen from the noisy estimate of the level above."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from noisewall.compute.tiles import Tile
from noisewall.releases.estimation.result import LevelEstimate
from noisewall.releases.measurements.store import Measurements
from noisewall.spec.questions import Sparse

MeasureCells = Callable[[str, Sequence[Tile], Sparse], None]


def between_levels(
    measurements: Measurements, estimates: Iterator[LevelEstimate], measure: MeasureCells
) -> Iterator[LevelEstimate]:
    """Pass an estimator's levels on, and have each sparse level measured before it gets there."""
    for depth, parents in enumerate(estimates, 1):
        if level := measurements.sparse_levels.get(depth):
            title = f"Measuring {level.geography.levels[depth]}"
            choose = partial(level.choose, parents.counts)
            measure(title, level.missing_parts(), Sparse(choose, level.write_values))
        yield parents
