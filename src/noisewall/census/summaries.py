"""Adding the stream of people up into the units of every level, a run of blocks at a time."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from noisewall.census.pl94_files import LEVELS
from noisewall.census.segments import HousingCounts, block_fields
from noisewall.census.source import PersonBatch
from noisewall.census.units import Units
from noisewall.compute.arrays import Ints

_BLOCKS_AT_ONCE = 1 << 13


@dataclass(frozen=True)
class Summary:
    level: str
    units: range
    fields: Ints  # [field, unit]


class Summariser:
    def __init__(self, units: Units, homes: HousingCounts, batches: Iterator[PersonBatch]) -> None:
        self._units, self._homes, self._batches = units, homes, batches
        self._waiting = next(batches, None)

    def summaries(self, state: int) -> Iterator[Summary]:
        """Each unit of a state once, and each level in order. States must be taken in order."""
        geography = self._units.geography
        first, stop = self._units.first_leaves("state", range(state, state + 1))
        unfinished: dict[str, Ints] = {}  # the sums so far of a unit that goes on in the next run
        for start in range(first, stop, _BLOCKS_AT_ONCE):
            leaves = range(start, min(start + _BLOCKS_AT_ONCE, stop))
            fields = block_fields(leaves, self._people_before(leaves.stop), self._homes)
            yield Summary("block", leaves, fields)
            for level in LEVELS[:-1]:
                owners = geography.ancestors(self._units.depth(level), geography.lowest, leaves)
                units = range(owners[0], owners[-1] + 1)
                edges = self._units.first_leaves(level, units)
                sums = np.add.reduceat(fields, edges[:-1].clip(start) - start, axis=1)
                sums[:, 0] += unfinished.pop(level, 0)
                if edges[-1] > leaves.stop:
                    unfinished[level], sums, units = sums[:, -1], sums[:, :-1], units[:-1]
                if units:
                    yield Summary(level, units, sums)

    def _people_before(self, leaf: int) -> Iterator[PersonBatch]:
        while (people := self._waiting) is not None:
            cut = int(np.searchsorted(people.leaf, leaf))
            yield people[:cut]
            if cut < len(people.leaf):
                self._waiting = people[cut:]
                return
            self._waiting = next(self._batches, None)
