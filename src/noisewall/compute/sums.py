"""A histogram of the smallest units, added up to every level."""

from functools import partial

from noisewall.compute.job import Job
from noisewall.compute.pieces import StoredCounts, stored_counts
from noisewall.compute.storage import Bundle
from noisewall.compute.tiles import UNIT_COST, Tile, cut_into_tiles, family_costs
from noisewall.spec.geography import Geography

_MAX_OCCUPIED = 1024  # cells of a unit above the leaves, as a rule


def sum_upwards(
    job: Job, geography: Geography, cells: int, leaves: StoredCounts
) -> list[StoredCounts]:
    """Return the counts of every level, by depth."""
    by_depth = [leaves]
    for depth in reversed(geography.depths[1:]):
        tiles = tiles_for_sums(geography, depth, cells)
        work = partial(_sum_tile, geography, by_depth[-1])
        sums = job.stage("sums", f"Adding up {geography.levels[depth]}", work, tiles)
        by_depth.append(StoredCounts(sums.by_parent))
    return by_depth[::-1]


def tiles_for_sums(geography: Geography, depth: int, cells: int) -> tuple[Tile, ...]:
    """Return a level's tiles, cut by how many cells its units are likely to occupy."""
    each = UNIT_COST if depth == geography.lowest else min(cells, _MAX_OCCUPIED)
    return cut_into_tiles(geography, depth, family_costs(geography, depth, each))


def _sum_tile(geography: Geography, counts: StoredCounts, tile: Tile) -> Bundle:
    sums = counts.read(tile.units).regroup(tile.parent_of_unit(geography))
    return stored_counts(sums, len(tile.parents))
