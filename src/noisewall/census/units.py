"""A release's geography under the Bureau's levels and codes."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from noisewall.census.pl94_files import LEVELS, WIDTHS
from noisewall.compute.arrays import Ints
from noisewall.errors import InputError, listing, quoted
from noisewall.spec.geography import Geography, codes


@dataclass(frozen=True)
class Units:
    geography: Geography
    padded: dict[str, pl.Series]  # by level: the code for each of its column's names

    @classmethod
    def of(cls, geography: Geography) -> "Units":
        if len(geography.columns) != len(LEVELS):
            raise InputError(
                "the Census Bureau's layouts need five levels, and the release has: "
                f"{listing(geography.columns)}.\nExport a release whose [geography] levels are "
                "state, county, tract, block group and block, under any names."
            )
        columns = dict(zip(LEVELS, geography.columns, strict=True))
        units = cls(geography, {k: _padded(names_of(geography, c), k) for k, c in columns.items()})
        for level in LEVELS:
            units._check_distinct(level)
        return units

    def depth(self, level: str) -> int:
        return self.geography.depth_of(self.geography.columns[LEVELS.index(level)])

    def first_leaves(self, level: str, units: range | None = None) -> Ints:
        """Each unit's first block, and then the end of the last unit's."""
        return self.geography.starts(self.depth(level), self.geography.lowest, units)

    def code(self, level: str, leaves: Ints) -> pl.Series:
        """The code of the unit at `level` that each block lies in."""
        return self.padded[level].gather(self._names(level, leaves))

    def _names(self, level: str, leaves: Ints) -> Ints:
        return codes(self.geography.leaves[self.geography.columns[LEVELS.index(level)]])[leaves]

    def _check_distinct(self, level: str) -> None:
        leaves = self.first_leaves(level)[:-1]
        geocodes = np.zeros(len(leaves), np.int64)
        for part in geocode_parts(level):
            geocodes *= 10 ** WIDTHS[part]
            geocodes += self.padded[part].cast(pl.Int32).to_numpy()[self._names(part, leaves)]
        ordered = np.sort(geocodes)
        if len(repeated := ordered[1:][ordered[1:] == ordered[:-1]]):
            one, other = map(self.geography.describe, leaves[geocodes == repeated[0]][:2])
            raise InputError(
                f"two units at the {level} level would get the same GEOID: see {one} and {other}.\n"
                "Release with codes that differ by more than leading zeros, and with block codes "
                "that are unique in their tract."
            )


def geocode_parts(level: str) -> list[str]:
    """The Bureau starts a block's own code with its block group, so it is not repeated."""
    parts = LEVELS[: LEVELS.index(level) + 1]
    return [part for part in parts if (level, part) != ("block", "block_group")]


def names_of(geography: Geography, column: str) -> pl.Series:
    """A column's distinct names, in the order of their codes."""
    return geography.area_names(column)


def pad(names: pl.Series, width: int) -> pl.Series:
    return names.str.strip_chars_start("0").str.pad_start(width, "0")


def _padded(names: pl.Series, level: str) -> pl.Series:
    width = WIDTHS[level]
    if len(unfit := names.filter(~names.str.contains(f"^0*[0-9]{{1,{width}}}$"))):
        raise InputError(
            f'level "{names.name}" has the unit {quoted(unfit[0])}, but the Census Bureau\'s '
            f"{level} codes are numbers from 0 to {'9' * width}.\n"
            "Release with such codes, each without the codes of the levels above it."
        )
    return pad(names, width)
