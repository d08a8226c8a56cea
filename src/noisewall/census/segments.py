"""The tables of the P.L. 94-171 segments. Arrays here are [field, unit]."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from noisewall.census.attributes import SHAPE
from noisewall.census.pl94_files import RACE_FIELDS, RACE_SUBTOTALS
from noisewall.census.source import PersonBatch
from noisewall.compute.arrays import Array, Ints
from noisewall.spec.geography import Geography

# The segments' fields, one after another: P1 and P2; P3, P4 and H1; P5.
SEGMENTS = {1: slice(0, 144), 2: slice(144, 291), 3: slice(291, 301)}
POPULATION, HOUSING_UNITS = 0, 288

_INSTITUTIONAL_TYPES = 4

_log = logging.getLogger("noisewall")


@dataclass(frozen=True)
class HousingCounts:
    """Each block's housing units, as far as the public geography gives them."""

    total: Array | None
    occupied: Array | None

    @classmethod
    def of(cls, geography: Geography) -> "HousingCounts":
        def counts(name: str) -> Array | None:
            column = geography.leaves.get_column(name, default=None)
            return column.to_numpy() if column is not None and column.dtype.is_integer() else None

        total, occupied = counts("housing_units"), counts("occupied_units")
        if total is None:
            _log.info("H1 is 0, because the release's geography does not count housing_units.")
            return cls(None, None)
        if occupied is None or (occupied > total).any():
            _log.info(
                "H1 has 0 occupied and 0 vacant, because the release's geography does not count "
                "the occupied_units among its housing_units."
            )
            return cls(total, None)
        return cls(total, occupied)

    def table(self, leaves: range) -> Ints:
        table = np.zeros((3, len(leaves)), np.int64)
        if self.total is not None:
            table[0] = self.total[leaves.start : leaves.stop]
        if self.occupied is not None:
            table[1] = self.occupied[leaves.start : leaves.stop]
            table[2] = table[0] - table[1]
        return table


def block_fields(leaves: range, people: Iterable[PersonBatch], homes: HousingCounts) -> Ints:
    """All fields of the segments for a run of blocks, from the people who live in them."""
    by_hhgq = np.zeros((SHAPE[0], len(leaves)), np.int64)
    by_group = np.zeros((*SHAPE[1:], len(leaves)), np.int64)
    for runs in people:
        block = runs.leaf - leaves.start
        hhgq, group = np.divmod(runs.cell, np.prod(SHAPE[1:]))
        np.add.at(by_hhgq.reshape(-1), hhgq * len(leaves) + block, runs.count)
        np.add.at(by_group.reshape(-1), group * len(leaves) + block, runs.count)
    children, adults = by_group
    return np.vstack(
        (
            *_race_tables(children + adults),
            *_race_tables(adults),
            homes.table(leaves),
            _group_quarters_table(by_hhgq[1:]),
        )
    )


def _race_tables(counts: Ints) -> tuple[Ints, ...]:
    """P1 and P2, or P3 and P4, from [Hispanic, race, unit]."""
    everyone, not_hispanic = _with_subtotals(counts[0] + counts[1]), _with_subtotals(counts[0])
    return everyone, everyone[0], everyone[0] - not_hispanic[0], not_hispanic


def _with_subtotals(by_race: Ints) -> Ints:
    table = np.zeros((len(RACE_FIELDS) + len(RACE_SUBTOTALS), by_race.shape[1]), np.int64)
    table[RACE_FIELDS] = by_race
    for subtotal, following in pairwise([*RACE_SUBTOTALS, len(table)]):
        table[subtotal] = table[subtotal + 1 : following].sum(axis=0)
    total, one_race, several_races, *by_number = RACE_SUBTOTALS
    table[several_races] = table[by_number].sum(axis=0)
    table[total] = table[one_race] + table[several_races]
    return table


def _group_quarters_table(by_type: Ints) -> Ints:
    institutional, other = np.split(by_type, [_INSTITUTIONAL_TYPES])
    return np.vstack(
        (by_type.sum(axis=0), institutional.sum(axis=0), institutional, other.sum(axis=0), other)
    )
