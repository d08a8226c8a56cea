"""The totals of all levels without priors, and the pull of the measured areas on them."""

from functools import partial

import numpy as np

from noisewall.compute.arrays import Floats
from noisewall.compute.job import Job
from noisewall.compute.storage import Bundle
from noisewall.compute.tiles import Tile
from noisewall.releases.estimation.ascent import Floor
from noisewall.releases.estimation.totals import AreaTotals, Tree


def linear_tree(floors: list[Floor]) -> tuple[Tree, list[Floats]]:
    """The tree of these levels, and each one's totals."""
    geography = floors[0].measurements.facts.geography
    parents = [geography.ancestors(depth - 1, depth) for depth in range(1, len(floors))]
    means, variances = [], []
    for floor in floors:
        by_tile = zip(*(floor.linear_totals(tile.units) for tile in floor.tiles), strict=True)
        mean, variance = map(np.concatenate, by_tile)
        means.append(mean)
        variances.append(variance)
    return Tree(parents, variances), means


def area_tilts(job: Job, floors: list[Floor], areas: AreaTotals) -> list[Floats]:
    """By depth, above the lowest: the pull on each unit's total."""
    *above, lowest = floors
    if len(areas.values) == 0 or not above:
        return [np.zeros(floor.tiles[-1].units.stop) for floor in above]
    merged = job.stage("areas", "Pooling areas", partial(_merged, lowest, areas), lowest.tiles)
    areas, parents, mean, variance = areas.over_merged(merged)
    upper, means = linear_tree(above)
    tree = Tree([*upper.parents, parents], [*upper.variance, variance])
    return tree.tilts(areas.by_leaf(areas.pulls(tree, tree.consistent([*means, mean]))))[:-1]


def _merged(floor: Floor, areas: AreaTotals, tile: Tile) -> Bundle:
    geography = floor.measurements.facts.geography
    parents = tile.parent_of_unit(geography) + tile.parents.start
    return areas.over(geography, tile.units).merged(parents, *floor.linear_totals(tile.units))
