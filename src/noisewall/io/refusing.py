"""Stopping at the first value of a column that will not do."""

import polars as pl

from noisewall.compute.arrays import Mask
from noisewall.errors import InputError, quoted
from noisewall.io.table import ROW, Table


def fault(table: Table, column: str, rows: Mask | pl.Series, problem: str) -> InputError:
    """Cites the first of `rows`. `problem` ends a sentence about it, and then gives the fix."""
    first = table.first(pl.Series(rows))
    found = "the empty value" if first[column] is None else quoted(first[column])
    return InputError(
        f'{table.name}, column "{column}": {found} on {table.place(first[ROW])} {problem}'
    )


def require(table: Table, column: str, good: Mask, problem: str) -> None:
    if not good.all():
        raise fault(table, column, ~good, problem)
