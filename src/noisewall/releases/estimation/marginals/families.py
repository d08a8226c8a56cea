"""Making the posteriors of siblings add up to their parent's.

A child takes its share of the family's variance as its share of the gap. It then keeps the rest of
its own variance, and takes that share squared of its parent's.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from noisewall.compute.arrays import Floats, Ints
from noisewall.compute.job import Job
from noisewall.compute.storage import Bundle
from noisewall.compute.tiles import Tile
from noisewall.releases.estimation.marginals.levels import TINY, Level, add_rows, children_of
from noisewall.releases.estimation.marginals.margins import Margin, agreeing, tilted
from noisewall.releases.strategy.lattice import Lattice, Node


def reconciled(level: Level, above: Level, lattice: Lattice, job: Job) -> Level:
    """Return a level whose units agree with their parents, and each table with its margins."""
    title = f"Reconciling {level.geography.levels[level.depth]}"
    families = job.stage("families", title, partial(_gaps, level, above), above.alone.tiles)
    level = replace(level, families=families)
    means = job.stage("means", title, partial(_means, level, lattice), level.alone.tiles)
    return replace(level, means=means)


def _gaps(level: Level, above: Level, tile: Tile) -> Bundle:
    wanted, error = (
        np.hstack([own[:, above.columns[node]] for node in level.columns])
        for own in above.read(tile.units)
    )

    def summed(width: int, work: Callable[[Floats, Floats, Ints], Floats]) -> Floats:
        sums = np.full((len(tile.units), width * level.columns.width), TINY)
        for run, parents in children_of(level.geography, tile, level.columns.width):
            add_rows(sums, parents, work(*level.read_alone(run.units), parents))
        return sums

    mean, variance = np.hsplit(summed(2, lambda *own: np.hstack(own[:2])), 2)
    pull = (wanted - mean) / variance
    scale = wanted / summed(1, lambda mean, variance, owner: tilted(mean, variance, pull[owner]))
    return {"pull": pull, "scale": scale, "inherited": (error - variance) / variance**2}


def _means(level: Level, lattice: Lattice, tile: Tile) -> Bundle:
    mean, variance = level.read_alone(tile.units)
    pull, scale = (level.of_parents(key, tile.units) for key in ("pull", "scale"))
    mean = tilted(mean, variance, np.broadcast_to(pull, mean.shape)) * scale
    found: dict[Node, Floats] = {}
    for node, columns in level.columns.items():
        margins = [Margin(lattice.rows(node, own), found[own]) for own in lattice.margins[node]]
        found[node] = agreeing(mean[:, columns], variance[:, columns], margins)
    return {"mean": np.hstack([*found.values()], dtype=level.alone[tile]["mean"].dtype)}
