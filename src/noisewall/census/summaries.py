"""Adding the stream of people up into the units of every level, a run of blocks at a time."""

from collections.abc import Iterator

import numpy as np

from noisewall.census.pl94_files import LEVELS
from noisewall.census.segments import block_fields
from noisewall.census.units import Units
from noisewall.compute.arrays import Array, Ints

_BLOCKS_AT_ONCE = 1 << 13


class Summariser:
    """Reads batches of people, each with a block and a cell, once and in order."""

    def __init__(self, units: Units, homes: list[Array], batches: Iterator[tuple[Ints, Ints]]):
        self._units, self._homes, self._batches = units, homes, batches
        self._waiting = next(batches, None)

    def summaries(self, state: int) -> Iterator[tuple[str, range, Ints]]:
        """Yield a level, some of its units and their fields, until a state is covered.

        Each level's units come in order. States must be taken in order too.
        """
        geography = self._units.geography
        first, stop = self._units.first_leaves("state", range(state, state + 1))
        unfinished: dict[str, Ints] = {}  # the sums so far of a unit that goes on in the next run
        for start in range(first, stop, _BLOCKS_AT_ONCE):
            leaves = range(start, min(start + _BLOCKS_AT_ONCE, stop))
            fields = block_fields(leaves, self._people_before(leaves.stop), self._homes)
            yield "block", leaves, fields
            for level in LEVELS[:-1]:
                owners = geography.ancestors(self._units.depth(level), geography.lowest, leaves)
                units = range(owners[0], owners[-1] + 1)
                edges = self._units.first_leaves(level, units)
                sums = np.add.reduceat(fields, edges[:-1].clip(start) - start, axis=1)
                sums[:, 0] += unfinished.pop(level, 0)
                if edges[-1] > leaves.stop:
                    unfinished[level], sums, units = sums[:, -1], sums[:, :-1], units[:-1]
                if units:
                    yield level, units, sums

    def _people_before(self, leaf: int) -> Iterator[tuple[Ints, Ints]]:
        while self._waiting is not None:
            leaves, cells = self._waiting
            cut = int(np.searchsorted(leaves, leaf))
            yield leaves[:cut], cells[:cut]
            if cut < len(leaves):
                self._waiting = leaves[cut:], cells[cut:]
                return
            self._waiting = next(self._batches, None)
