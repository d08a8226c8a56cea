"""Spreadsheets: xlsx, xlsb, xls and ods."""

from collections.abc import Iterator
from typing import IO, Any

import numpy as np
import pyarrow as pa

from noisewall.errors import InputError, from_extra, listing, quoted, suggestion
from noisewall.io.formats import grid
from noisewall.io.formats.request import Request, alike, how_to_set
from noisewall.io.table import Table


def read(file: IO[bytes], request: Request) -> Iterator[Table]:
    calamine = from_extra("python_calamine", "excel", f"{request.name}, a spreadsheet,")
    with request.parsing("a spreadsheet", "Save it again as xlsx, without a password."):
        sheet = _chosen_sheet(calamine.CalamineWorkbook.from_filelike(file), request)
        cells = sheet.to_python(skip_empty_area=False)
    head = _head(sheet, request)
    index, columns, header = grid.find_header(head, request, "row"), [], []
    for place, name in enumerate(head[index]):
        values = request.texts(row[place] for row in cells[index + 1 :])
        if name or values.count():  # A table need not start in column A.
            header.append(name)
            columns.append(values.to_arrow())
    table = pa.table(columns, [str(place) for place in range(len(header))])
    batch = grid.Batch(table, np.arange(index + 1, len(cells)) + 1, lambda: table)
    yield from grid.tables(grid.places(header, request), [batch], request)


def _head(sheet: Any, request: Request) -> list[list[str]]:
    stop = grid.HEADER_WITHIN + (request.source.header or 0)
    rows = sheet.to_python(skip_empty_area=False, nrows=stop)
    return [request.texts(row).fill_null("").to_list() for row in rows]


def _chosen_sheet(book: Any, request: Request) -> Any:
    """Return the sheet that is named, or else the only one that could hold the table."""
    names, chosen = book.sheet_names, request.source.sheet
    if chosen is not None:
        numbered = [name for number, name in enumerate(names, 1) if str(number) == str(chosen)]
        if not (found := (isinstance(chosen, str) and alike(chosen, names)) or numbered):
            advice = suggestion(str(chosen), names)
            raise InputError(f"{request.name} has no sheet {quoted(chosen)}.\n{advice}")
        return book.get_sheet_by_name(found[0])
    sheets = [sheet for sheet in map(book.get_sheet_by_name, names) if sheet.height]
    found = [max(grid.names_found(_head(sheet, request), request)) for sheet in sheets]
    best = [sheet for sheet, number in zip(sheets, found, strict=True) if number == max(found)]
    if len(best) > 1:
        how = how_to_set("sheet", f'"{best[0].name}"')
        raise InputError(
            f"{request.name} has several sheets: {listing(own.name for own in best)}.\n"
            f"To name one, {how}."
        )
    return best[0] if best else book.get_sheet_by_index(0)
