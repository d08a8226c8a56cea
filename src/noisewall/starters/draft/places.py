"""The geography of a draft: the steward's public list of places, or those in the records."""

from dataclasses import dataclass
from pathlib import Path

import polars as pl

from noisewall.errors import counted, log
from noisewall.io.formats.request import find_column
from noisewall.io.names import place_names
from noisewall.io.reading import as_public, read_rows
from noisewall.io.table import ROW, Table
from noisewall.io.values import as_text, is_missing, read_numbers
from noisewall.spec.rules import ROOT
from noisewall.spec.spelling import column_key, value_key
from noisewall.starters.draft.codes import not_among

_SIZE_HINTS = ("population", "pop", "residents", "housingunits", "households", "dwellings")


@dataclass(frozen=True)
class Places:
    leaves: pl.DataFrame  # with a column for each level
    public: Table | None = None  # the list, unless the leaves come from the records
    note: str = ""  # on the rows that are in none of the leaves

    @classmethod
    def of(cls, records: Table, levels: list[str], geography: str | Path | None) -> "Places":
        if not levels:
            return cls(pl.DataFrame())
        named = pl.DataFrame([place_names(records, level) for level in levels])
        public, leaves = None, named.drop_nulls().unique().sort(levels)
        if geography:
            public = read_rows(geography, None, as_public(), levels)
            own = (find_column(public.name, level, public.frame.columns) for level in levels)
            leaves = pl.DataFrame(
                dict(zip(levels, (place_names(public, n) for n in own), strict=True))
            )
        known = set(map(_path, leaves.drop_nulls().rows()))
        uses = named.group_by(levels).len(ROW).rows()
        if not (strays := sum(rows for *path, rows in uses if _path(path) not in known)):
            return cls(leaves, public)
        where = f" that {public.name} lists" if public else ""
        note = f"The draft drops {counted(strays, 'row')} with no place{where}."
        log.warning("%s", note)
        return cls(leaves, public, note)

    @property
    def units(self) -> dict[str, int]:
        """Return the number of units at each level, from the root down."""
        levels = self.leaves.columns
        sizes = {own: self.leaves[levels[:depth]].n_unique() for depth, own in enumerate(levels, 1)}
        return sizes if 1 in sizes.values() else {ROOT: 1} | sizes

    @property
    def size_hint(self) -> str | None:
        """Return the public list's column of population or homes, if it has one."""
        for column in self.public.frame.columns if self.public else ():
            is_hint = column_key(column) in _SIZE_HINTS and column not in self.leaves.columns
            if (
                self.public
                and is_hint
                and (read_numbers(self.public, column) >= 0).sum() == len(self.leaves)
            ):
                return column
        return None

    def are_named_in(self, values: pl.Series) -> bool:
        """Return whether a column names the smallest units too, as a place of work does."""
        if self.public is None:
            return False
        names = self.leaves.to_series(-1).cast(pl.String).drop_nulls()
        present = as_text(values).filter(~is_missing(values))
        return bool(
            names.n_unique() == len(self.leaves) <= 2 * present.n_unique() <= 2 * len(names)
            and (names.str.len_chars() > 3).all()  # Short numbers match by chance.
            and not_among(present, names).is_empty()
        )


def _path(names: tuple[str | None, ...] | list[str | None]) -> tuple[str | None, ...]:
    return tuple(name and value_key(name) for name in names)
