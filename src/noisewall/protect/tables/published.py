"""What a published table gives away about its hidden cells."""

import math
from typing import Any

import numpy as np
import polars as pl

from noisewall.compute.arrays import Floats, Ints, Mask
from noisewall.errors import InputError, listing, quoted
from noisewall.io.names import describe_path
from noisewall.io.table import ROW, Table
from noisewall.io.values import read_numbers
from noisewall.protect.tables import reading
from noisewall.protect.tables.cells import EMPTY, Cells
from noisewall.protect.tables.layout import (
    TOTAL,
    LinkedTables,
    Shape,
    Tables,
    columns_of,
    find,
    parse_tables,
    stacked,
)
from noisewall.protect.tables.outputs import Place, check_outputs, write
from noisewall.protect.tables.ranges import ContradictionError, feasible_ranges

_FLOAT_ERROR = 1e-12  # the share by which published fractions may miss their sums
_NEARLY = 1e-6  # a bound this near to a whole number is that number


def audit_table(
    data: Any,
    tables: Tables,
    *,
    value: str = "count",
    out: Place | None = None,
    total: str = TOTAL,
    at_least: float | str = 0,
    at_most: float | str = math.inf,
    within: float = 0,
    encoding: str | None = None,
    decimal: str | None = None,
) -> pl.DataFrame:
    """The hidden cells of a published table, each with the least and greatest value it can have.

    `at_least` and `at_most` are what is known of hidden cells: a number, or a column's name.
    Published values lie `within` so much of the truth. The result is CONFIDENTIAL.
    """
    shapes = parse_tables(tables)
    if not 0 <= within <= reading.LARGEST:
        raise InputError(f"within is {within:g}.\nGive the largest rounding error, from 0 up.")
    check_outputs(shapes, ("low", "high", "exact"), out)
    bounds = [bound for bound in (at_least, at_most) if isinstance(bound, str)]
    source = reading.source_of(encoding, decimal)
    table = reading.load(data, [*columns_of(shapes), value, *bounds], source)
    layout, rows = _locate(table, shapes, total)
    values = _numbers(table, value)
    least, most = _bound(table, at_least, 0), _bound(table, at_most, math.inf)
    is_hidden = np.isnan(values)

    # An inner cell that has no row is zero, and a margin that has none is not published.
    low, high = np.zeros(len(layout.rows)), np.where(layout.inner_rows(), 0, np.inf)
    high[rows] = np.inf
    np.maximum.at(low, rows, np.where(is_hidden, least, values - within))
    np.minimum.at(high, rows, np.where(is_hidden, most, values + within))
    error = 0 if reading.all_whole(values[~is_hidden]) else _FLOAT_ERROR
    asked = np.unique(rows[is_hidden])
    low, high = _ranges(table.name, layout, low, high, asked, error, total)

    blur = 10 * error * np.nanmax(values, initial=0)
    if error or within:
        decimals = -math.ceil(math.log10(blur)) if blur else 9
        low, high = low.round(decimals), high.round(decimals)
    else:
        low, high = np.ceil(low - _NEARLY), np.floor(high + _NEARLY)
    found = layout.labels(total)[asked].with_columns(
        reading.number_column("low", low + 0.0, whole=False),  # the sum turns -0 into 0
        reading.number_column("high", high + 0.0, whole=False),
        pl.Series("exact", high - low <= 20 * blur),
    )
    write(found, out, "audit of hidden cells", shapes, {}, confidential=True)
    return found


def _locate(table: Table, shapes: list[Shape], total: str) -> tuple[LinkedTables, Ints]:
    """The tables that the rows belong to, and each row's place in them."""
    columns, names, codes = columns_of(shapes), {}, {}
    for column in columns:
        text = reading.categories(table, column).fill_null("")
        is_total = text.str.to_lowercase() == total.strip().lower()
        names[column], codes[column] = reading.encoded(text.set(is_total, None))
    if all((codes[column] >= 0).all() for column in columns):
        raise InputError(
            f"{table.name} has no margins named {quoted(total)}.\nSay what its margins are called: "
            f"the first column has {listing(map(quoted, names[columns[0]]), 6)}."
        )
    layout = LinkedTables.of(shapes, names, codes)
    rows = find(stacked(codes, columns), layout.rows)
    if (rows < 0).any():
        first = table.first(pl.Series(rows < 0))
        raise InputError(
            f"{table.name}, {table.place(first[ROW])}: {describe_path(first, columns)} is in none "
            "of the tables, or has no rows below it.\nName every table in the file. A row of a "
            "hierarchy needs all the levels above it, and a total needs its parts."
        )
    return layout, rows


def _numbers(table: Table, column: str) -> Floats:
    """NaN for a mark without digits, such as an empty value or "x"."""
    numbers = read_numbers(table, column)
    has_digits = table.frame[column].cast(pl.String).str.contains(r"\d").fill_null(False)
    fix = "Mark a hidden cell with letters or leave it empty, and give its bounds apart."
    reading.refuse(table, column, numbers.is_null() & has_digits, "is not a number", fix)
    reading.check_amounts(table, column, numbers.to_numpy())
    return numbers.to_numpy()


def _bound(table: Table, bound: float | str, default: float) -> Floats:
    if isinstance(bound, str):
        numbers = _numbers(table, bound)
        return np.where(np.isnan(numbers), default, numbers)
    if not (0 <= bound <= reading.LARGEST or bound == default):
        raise InputError(f"a bound on hidden cells is {bound:g}.\nGive a number from 0 up.")
    return np.full(table.frame.height, float(bound))


def _ranges(
    name: str,
    layout: LinkedTables,
    low: Floats,
    high: Floats,
    asked: Ints,
    error: float,
    total: str,
) -> tuple[Floats, Floats]:
    """Of the rows that are asked for, given bounds on all rows."""
    cells = Cells.of(layout, layout.every_atom())
    least, most = np.zeros(len(cells) + 1), np.full(len(cells) + 1, np.inf)
    most[EMPTY] = 0
    np.maximum.at(least, cells.of_row, low)
    np.minimum.at(most, cells.of_row, high)
    wanted = np.zeros(len(least), bool)
    wanted[cells.of_row[asked]] = True

    def contradiction(rows: Mask) -> InputError:
        labels = layout.labels(total).filter(rows)
        place = (
            f" at {describe_path(labels.row(0, named=True), labels.columns)}" if rows.any() else ""
        )
        return InputError(
            f"{name} does not add up{place}, within the bounds on its hidden cells.\nCheck the "
            "bounds, and that every hidden cell has a row. If values are rounded, say within what."
        )

    if (least > most).any():
        raise contradiction((least > most)[cells.of_row])
    try:
        ends = feasible_ranges(cells.equations, least[:-1], most[:-1], wanted[:-1], error)
    except ContradictionError as broken:
        is_one = len(broken.sums) == 1
        raise contradiction((cells.of_row == cells.total[broken.sums[0]]) & is_one) from None
    return cells.by_row(ends[0])[asked], cells.by_row(ends[1])[asked]
