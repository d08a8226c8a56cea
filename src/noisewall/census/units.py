"""A release's geography under the Bureau's levels and codes."""

import numpy as np
import polars as pl

from noisewall.census.pl94_files import LEVELS, WIDTHS
from noisewall.compute.arrays import Ints
from noisewall.errors import InputError, listing, quoted
from noisewall.spec.geography import Geography, codes


class Units:
    """Gives the code of any unit, or refuses a geography whose names are no such codes."""

    def __init__(self, geography: Geography) -> None:
        if len(geography.columns) != len(LEVELS):
            raise InputError(
                "the Census Bureau's layouts need five levels, and the release has: "
                f"{listing(geography.columns)}.\nExport a release whose [geography] levels are "
                "state, county, tract, block group and block, under any names."
            )
        self.geography, self._columns = geography, dict(zip(LEVELS, geography.columns, strict=True))
        self._codes = {k: _padded(geography.area_names(c), k) for k, c in self._columns.items()}
        for level in LEVELS:
            self._check_distinct(level)

    def depth(self, level: str) -> int:
        """Return the geography's depth for one of the Bureau's levels."""
        return self.geography.depth_of(self._columns[level])

    def first_leaves(self, level: str, units: range | None = None) -> Ints:
        """Return each unit's first block, and then the end of the last unit's."""
        return self.geography.starts(self.depth(level), self.geography.lowest, units)

    def code(self, level: str, leaves: Ints) -> pl.Series:
        """Return the code of the unit at `level` that each block lies in."""
        return self._codes[level].gather(self._names(level, leaves))

    def _names(self, level: str, leaves: Ints) -> Ints:
        return codes(self.geography.leaves[self._columns[level]])[leaves]

    def _check_distinct(self, level: str) -> None:
        leaves = self.first_leaves(level)[:-1]
        geocodes = np.zeros(len(leaves), np.int64)
        for part in geocode_parts(level):
            geocodes *= 10 ** WIDTHS[part]
            geocodes += self._codes[part].cast(pl.Int32).to_numpy()[self._names(part, leaves)]
        ordered = np.sort(geocodes)
        if len(repeated := ordered[1:][ordered[1:] == ordered[:-1]]):
            one, other = map(self.geography.describe, leaves[geocodes == repeated[0]][:2])
            raise InputError(
                f"two units at the {level} level would get the same GEOID: see {one} and {other}.\n"
                "Release with codes that differ by more than leading zeros, and with block codes "
                "that are unique in their tract."
            )


def geocode_parts(level: str) -> list[str]:
    """Return the levels whose codes make up a GEOCODE. A block's code holds its block group's."""
    parts = LEVELS[: LEVELS.index(level) + 1]
    return [part for part in parts if (level, part) != ("block", "block_group")]


def pad(names: pl.Series, width: int) -> pl.Series:
    """Return names with just enough leading zeros to fill a width."""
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
