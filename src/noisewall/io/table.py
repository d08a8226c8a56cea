"""A table that was read, with enough about its origin to cite a value's place."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import polars as pl

from noisewall.compute.arrays import Mask
from noisewall.errors import InputError, quoted

ROW = "\0row"  # the column of line or row numbers; no user's column has this name
ROWS_IN_A_BATCH = 1 << 17


@dataclass(frozen=True)
class Table:
    """A table has its columns under the names that were asked for, and the column `ROW`."""

    name: str
    frame: pl.DataFrame
    row_word: str = "row"
    decimal: str | None = "."  # None: it could be either mark
    is_text: bool = False  # the format has no column types, so all values are trimmed text
    label_codes: Mapping[str, Mapping[str, str]] = field(default_factory=dict)  # by column

    def __getitem__(self, column: str) -> pl.Series:
        """Return a column without its name, since Polars takes a name like "^a$" for a pattern."""
        return self.frame[column].alias("")

    def codes(self, column: str) -> pl.Series:
        """Return a column with the file's codes in place of its value labels."""
        codes = self.label_codes.get(column)
        return self[column].replace(codes) if codes else self[column]

    def place(self, row: int) -> str:
        return f"{self.row_word} {row:,}"

    def rows(self, selection: Any) -> "Table":
        """Return the table of some rows, given as a slice or as positions."""
        return replace(self, frame=self.frame[selection])

    def slices(self, size: int | None = None) -> Iterator["Table"]:
        """Yield runs of rows. There is at least one, even if the table is empty."""
        size = size or ROWS_IN_A_BATCH
        for start in range(0, max(self.frame.height, 1), size):
            yield self.rows(slice(start, start + size))

    def first(self, rows: Mask | pl.Series) -> dict[str, Any]:
        """Return the first of the rows that a mask selects."""
        return self.frame.filter(pl.Series(rows)).sort(ROW).row(0, named=True)

    def fault(self, column: str, rows: Mask | pl.Series, problem: str) -> InputError:
        """Cite the first of `rows`. `problem` ends a sentence about it, and then gives the fix."""
        first = self.first(rows)
        found = "the empty value" if first[column] is None else quoted(first[column])
        return InputError(
            f'{self.name}, column "{column}": {found} on {self.place(first[ROW])} {problem}'
        )

    def require(self, column: str, good: Mask, problem: str) -> None:
        """Raise the `fault` of the first row that is not `good`."""
        if not good.all():
            raise self.fault(column, ~good, problem)


def uncoded(frame: pl.DataFrame) -> pl.DataFrame:
    """Return a frame with plain text in place of categories."""
    return pl.DataFrame([c.cast(str) if c.dtype in (pl.Categorical, pl.Enum) else c for c in frame])


def joined(batches: Iterable[Table]) -> Table:
    """Return batches as one table. If they come from several files, rows are numbered afresh."""
    first, *others = tables = list(batches)
    for table in others:
        if set(table.frame.columns) != set(first.frame.columns):
            raise InputError(
                f"{table.name} has other columns than {first.name}.\nGive all files the same ones."
            )
    frames = (uncoded(table.frame) for table in tables)
    frame = pl.concat(frames, how="diagonal_relaxed", rechunk=True)
    if any(table.name != first.name for table in others):
        frame = frame.drop(ROW).with_row_index(ROW, 1)
        first = replace(first, name=f"{first.name} with the other files", row_word="row")
    return replace(first, frame=frame)
