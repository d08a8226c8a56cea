"""An answer as a file."""

import io
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import xlsxwriter

from noisewall.errors import listing, quoted
from noisewall.io.storage import json_text
from noisewall.io.writing import write_table
from noisewall.sql.answers import Answer, as_record
from noisewall.sql.terms import QueryError

MEDIA_TYPES = {
    "csv": "text/csv",
    "json": "application/json",
    "parquet": "application/vnd.apache.parquet",
    "xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
}

_ROWS_IN_A_SHEET = 1_048_576 - 1  # below its header
_NO_NUMBER = 2**53  # from here on, a spreadsheet would change a whole number


def as_file(answer: Answer, kind: str) -> bytes:
    """Return an answer in one of the formats of `MEDIA_TYPES`, or raise a QueryError."""
    if kind not in MEDIA_TYPES:
        raise QueryError(f"format is {quoted(kind)}.\nGive one of: {listing(MEDIA_TYPES)}.")
    if kind == "json":
        return json_text(as_record(answer)).encode()
    if kind == "xlsx":
        return _workbook(answer)
    with tempfile.TemporaryDirectory() as folder:
        write_table(path := Path(folder, f"answer.{kind}"), answer.table, for_excel=True)
        return path.read_bytes()


def _workbook(answer: Answer) -> bytes:
    """A workbook keeps a code such as 007, which a spreadsheet reads from CSV as a number."""
    if answer.table.height > _ROWS_IN_A_SHEET:
        raise QueryError("the answer has more rows than a sheet can hold.\nDownload it as CSV.")
    record, file = as_record(answer), io.BytesIO()
    facts = [pair for pair in answer.privacy.items() if pair[0] not in ("measurements", "repeat")]
    with xlsxwriter.Workbook(file, {"constant_memory": True}) as book:
        rows = (list(row.values()) for row in record["rows"])
        _fill(book, "Answer", record["columns"], rows)
        _fill(book, "Notes", ["about", "value"], [*facts, *(("note", n) for n in answer.notes)])
    return file.getvalue()


def _fill(book: Any, name: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    sheet, bold = book.add_worksheet(name), book.add_format({"bold": True})
    sheet.freeze_panes(1, 0)
    sheet.set_column(0, len(header) - 1, 18)
    for column, title in enumerate(header):
        sheet.write_string(0, column, title, bold)
    for number, row in enumerate(rows, 1):
        for column, value in enumerate(row):
            if isinstance(value, str) or (isinstance(value, int) and abs(value) >= _NO_NUMBER):
                sheet.write_string(number, column, str(value))
            else:
                sheet.write(number, column, value)
