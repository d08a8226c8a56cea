"""What CSV files and spreadsheets share: a title, a header, blank rows and a closing total."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa

from noisewall.compute.arrays import Ints, Mask
from noisewall.errors import InputError, quoted
from noisewall.io.formats.request import Request, how_to_set
from noisewall.io.table import ROW, Table
from noisewall.spec.base import PublicTable
from noisewall.spec.spelling import column_key

HEADER_WITHIN = 60  # rows

_NUMBER_OR_DATE = re.compile(r"[-+]?[.,]?\d[-\d.,:/ TZ+eE%]*")
_TOTAL = re.compile(r"((grand|overall) )?(totals?|sum|summe|gesamt|insgesamt|totaa?le?)\W*", re.I)

Rows = Sequence[Sequence[str]]


class Batch(NamedTuple):
    """Rows of text. Each column is named by its place."""

    cells: pa.Table  # at least the columns that are asked for
    rows: Ints  # their numbers
    all_columns: Callable[[], pa.Table]


def names_found(rows: Rows, request: Request) -> list[int]:
    """Return how many of the known columns each row names. No row names more than the header."""
    known, keys = request.known_names, [{*map(column_key, row)} for row in rows]
    return [sum(not own.isdisjoint(names) for names in known) for own in keys]


def find_header(rows: Rows, request: Request, row_word: str) -> int:
    """Return the header's place among the first rows. A row that could be a record is refused."""
    filled = [sum(map(bool, row)) for row in rows]
    if not any(filled):
        raise InputError(f"{request.name} is empty.\nExport it again, with a header line.")
    if (given := request.source.header) is not None:
        if not any(filled[given - 1 : given]):
            raise InputError(f"{request.name}: {row_word} {given} is empty.\nCorrect header.")
        return given - 1
    found = names_found(rows, request)
    if request.columns and any(found):  # No record may have a say in this.
        return found.index(max(found))
    if request.columns and request.known_names:
        raise InputError(
            f'{request.name} has no header line with the column "{_first_name(request)}".\nName '
            "the columns in its first line, separated by commas, semicolons, tabs or bars."
        )
    # A title fills at most half of the columns, or stands apart.
    width, below = max(filled), [*filled[1:], 1]
    is_full = [n == width or (2 * n > width and m > 0) for n, m in zip(filled, below, strict=True)]
    index = max(range(len(rows)), key=lambda place: (found[place], is_full[place], -place))
    is_safe = any(found) or isinstance(request.source, PublicTable)
    for place, name in enumerate(() if is_safe else rows[index]):
        # The column that marks a seeded output repeats its own name.
        recurs = any(name in row[place : place + 1] for row in rows[index + 1 :])
        if name not in ("", "NOT PRIVATE") and (recurs or _NUMBER_OR_DATE.fullmatch(name)):
            raise InputError(
                f"{request.name}: {row_word} {index + 1} looks like a record, not a header, since "
                f"it has {quoted(name)}.\nAdd a header that names every column. If this is the "
                f"header, {how_to_set('header', str(index + 1))}."
            )
    return index


def places(header: Sequence[str], request: Request) -> dict[str, int]:
    """Return the place of each column that is asked for."""
    names = [name or f"column {place}" for place, name in enumerate(header, 1)]
    return {column: names.index(name) for column, name in request.match(names).items()}


def tables(
    wanted: dict[str, int], batches: Iterable[Batch], request: Request, **traits: Any
) -> Iterator[Table]:
    """Yield the rows that are not blank, from at least one batch."""
    held = None  # The last batch with any rows waits, since it may end with a total.
    for batch in batches:
        columns = {name: _trimmed(batch.cells[str(place)]) for name, place in wanted.items()}
        table = request.table(columns, batch.rows, is_text=True, **traits)
        is_kept = np.ones(len(batch.rows), bool)
        if all(column.has_nulls() for column in columns.values()):
            is_kept = _is_filled(columns.values(), ~is_kept)
            if not is_kept.all():
                is_kept = _is_filled(batch.all_columns().columns, is_kept)
            table = table.rows(np.flatnonzero(is_kept))
        if held is None or is_kept.any():
            yield from held[0].slices() if held else ()
            held = table, batch, is_kept
    if held is not None:
        table, batch, is_kept = held
        cells = batch.all_columns().filter(pl.Series(is_kept).to_arrow())  # NumPy's loads pandas.
        yield from _without_total(table, cells, request).slices()


def _is_filled(columns: Iterable[Any], known: Mask) -> Mask:
    """Return which rows are `known` to have a value, or have one in these columns."""
    for column in columns:
        known[~known] = _trimmed(column.filter(~known)).is_not_null().to_numpy()
    return known


def _first_name(request: Request) -> str:
    return next(iter((request.columns or {}).values()))[0]


def _trimmed(column: pa.ChunkedArray | pl.Series) -> pl.Series:
    """Return text without padding, and null where that leaves nothing."""
    text = pl.Series(column)
    if isinstance(column, pl.Series) or _is_plain(column):
        return text
    bare = text.str.strip_chars().str.strip_chars_end("\x1a")  # how DOS ends a file
    # After a space, the parser does not see a quote as one.
    if (is_quoted := text.str.contains(r'(?s)^ +".*" *$')).any():
        inner = bare.str.slice(1).str.head(-1).str.replace_all('""', '"', literal=True)
        bare = inner.str.strip_chars().zip_with(is_quoted, bare)
    return bare.replace("", None)


def _is_plain(column: pa.ChunkedArray) -> bool:
    """Return whether all text is visible ASCII, which is far quicker than to trim it."""
    buffers = (np.frombuffer(chunk.buffers()[2] or b"", np.int8) for chunk in column.chunks)
    return all(buffer.min(initial=127) > ord(" ") for buffer in buffers)


def _without_total(table: Table, cells: pa.Table, request: Request) -> Table:
    """Refuse or drop a last row that has the word "Total", and otherwise only numbers."""
    last = [_trimmed(column[-1:]).first() for column in cells.columns]
    filled = [(place, str(value)) for place, value in enumerate(last) if value]
    rule = request.source.total_row or ("keep" if isinstance(request.source, PublicTable) else None)
    if rule == "keep" or not filled:
        return table
    (place, word), *others = filled
    is_total = _TOTAL.fullmatch(word) and not any(value[0].isalpha() for _, value in others)
    where = f"{table.name}: {table.place(table[ROW][-1])}"
    if rule == "skip":
        if not is_total:
            raise InputError(f"{where} is the last, and no row of totals.\nRemove total_row.")
        return table.rows(slice(-1))
    if is_total and (_trimmed(cells.column(place)) == word).sum() == 1:
        how = how_to_set("total_row", '"skip"')
        raise InputError(
            f"{where} begins with {quoted(word)}, so it seems to be a row of totals.\n"
            f'Remove it, or {how}. If it is a record, use "keep".'
        )
    return table
