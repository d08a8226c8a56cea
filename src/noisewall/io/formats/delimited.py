"""CSV, with any common separator and in any encoding."""

import csv
import io
import logging
import re
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from noisewall.compute.arrays import Ints
from noisewall.errors import InputError, counted
from noisewall.io.formats import grid
from noisewall.io.formats.request import Request, how_to_set
from noisewall.io.table import Table

UNICODE = "unicode"  # as an encoding: UTF-8 or UTF-16, and no guess among the others

_SEPARATORS = "\t;|,"  # The comma is last, since it also stands inside numbers.
_SAMPLE_BYTES = 1 << 24
_BLOCK_BYTES = 1 << 21  # and so the longest row; larger blocks are slower


def read(file: IO[bytes], request: Request) -> Iterator[Table]:
    encoding = _encoding(file, request)
    fix = "Save it as CSV in UTF-8, or " + how_to_set("encoding", '"cp1252"') + "."
    with request.parsing(f"{encoding} text", fix):
        text = io.TextIOWrapper(file, encoding)
        stop = grid.HEADER_WITHIN + (request.source.header or 0)
        lines = [text.readline(_BLOCK_BYTES).lstrip("\ufeff") for _ in range(stop)]
        separator, rows = _split(lines, request)
        index = grid.find_header(rows, request, "line")
        header = rows[index]
        body = _Body(request.name, "".join(lines[index + 1 :]), text, separator, header)
        decimal = request.source.decimal or ("." if separator == "," else None)
        batches = body.batches(index + 1)
        yield from grid.tables(header, batches, request, row_word="line", decimal=decimal)
        if body.may_hide_rows:
            text.seek(0)
            body.check_quotes(index + 1)


def _encoding(file: IO[bytes], request: Request) -> str:
    import chardet

    given = request.source.encoding
    if given not in (None, UNICODE, "utf-16"):
        return given
    sample = file.read(_SAMPLE_BYTES if given is None else 1000)
    file.seek(0)
    guess = chardet.detect(sample, max_bytes=_SAMPLE_BYTES)["encoding"]
    if guess is None and b"\0" in sample:
        raise InputError(
            f"{request.name} is in no format that noisewall reads.\nSave its table as CSV or "
            "Parquet, or as Feather, JSON Lines, Excel, SPSS, Stata, SAS, SQLite or DuckDB."
        )
    if guess and guess.lower().startswith("utf-") and guess.lower() != "utf-7":
        return guess
    if given or guess in (None, "ascii") or (sample.isascii() and b"\x1b" not in sample):
        return "utf-8"
    logging.getLogger("noisewall").warning(
        "%s was read as %s. If that is wrong, save it as UTF-8 or set encoding in a spec.",
        request.name,
        guess,
    )
    return str(guess)


def _split(lines: list[str], request: Request) -> tuple[str, list[list[str]]]:
    """Return the separator that shows the known names, or else parts most lines, and the rows."""
    splits = {
        separator: [_fields(line[:100_000], separator) for line in lines]
        for separator in request.source.separator or _SEPARATORS
    }

    def fit(separator: str) -> tuple[int, ...]:
        rows = splits[separator]
        if any(found := grid.names_found(rows, request)):  # The header alone decides.
            index = found.index(max(found))
            return found[index], -index, len(rows[index]), separator == ","
        parted = sum(len(row) > 1 for row in rows)
        return 0, parted, not parted and separator == ","

    return (best := max(splits, key=fit)), splits[best]


def _fields(line: str, separator: str) -> list[str]:
    rows = csv.reader([line], delimiter=separator, skipinitialspace=True)
    return [field.strip() for field in next(rows, [])]


class _Body:
    """The lines below the header, which Arrow reads from this object as UTF-8 and parses."""

    closed = False

    def __init__(
        self, name: str, start: str, rest: IO[str], separator: str, header: list[str]
    ) -> None:
        self._name, self._separator, self._width = name, separator, len(header)
        self._named = max(place for place, own in enumerate(header, 1) if own)  # Rows may end here.
        self._held = f"\n{start}".encode()  # Arrow refuses an empty file, so a line comes first.
        self._rest, self._is_done = rest, False
        self._odd: deque[tuple[int, list[str]]] = deque()  # rows that Arrow leaves to us
        self._refusal: InputError | None = None
        self.may_hide_rows = False

    def read(self, size: int) -> bytes:
        if len(self._held) < size:
            self._held += self._rest.read(size - len(self._held)).encode()
        block, self._held = self._held[:size], self._held[size:]
        return b"" if self._is_done else block

    def batches(self, line: int) -> Iterator[tuple[pa.Table, Ints]]:
        """Yield all columns with their line numbers, which start from the header's `line`."""
        self._offset = line - 1
        for batch in self._parsed():
            mended: list[tuple[int, list[str]]] = []
            while self._odd and self._odd[0][0] <= line + len(batch) + len(mended):
                mended.append(self._odd.popleft())
            table, lines = pa.table(batch), np.arange(line, line := line + len(batch) + len(mended))
            if mended:
                numbers, rows = zip(*mended, strict=True)
                cells = [[value or None for value in column] for column in zip(*rows, strict=True)]
                order = np.append(np.setdiff1d(lines, numbers), numbers).argsort()
                table = pa.concat_tables([table, pa.table(cells, schema=table.schema)]).take(order)
            self.may_hide_rows = self.may_hide_rows or any(map(self._holds_rows, table.columns))
            yield table, lines

    def check_quotes(self, header: int) -> None:
        """Refuse a quote that is never closed. Arrow would let it swallow the rows after it."""
        padding = re.compile(f'" +(?={re.escape(self._separator)}|$)')
        lines = (padding.sub('"', text) for n, text in enumerate(self._rest) if n >= header)
        rows = csv.reader(lines, delimiter=self._separator, skipinitialspace=True, strict=True)
        done = 0
        try:
            for _ in rows:
                done = rows.line_num
        except csv.Error as error:
            raise self._fault(header + done + 1, str(error)) from None

    def _parsed(self) -> Iterator[pa.RecordBatch]:
        """Yield Arrow's batches and then an empty one. Each is parsed while the last is used."""
        schema = pa.schema([(str(place), pa.string()) for place in range(self._width)])
        reader: Iterable[Any] = ()
        try:
            reader = pyarrow.csv.open_csv(
                self,
                pyarrow.csv.ReadOptions(
                    use_threads=False, block_size=_BLOCK_BYTES, column_names=schema.names
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=self._separator,
                    newlines_in_values=True,
                    ignore_empty_lines=False,
                    invalid_row_handler=self._mend,
                ),
                pyarrow.csv.ConvertOptions(
                    check_utf8=False,
                    column_types=schema,
                    null_values=[""],
                    strings_can_be_null=True,
                ),
            )
            with ThreadPoolExecutor(1) as pool:
                coming = pool.submit(next, batches := iter(reader), None)
                while (batch := coming.result()) is not None:
                    coming = pool.submit(next, batches, None)
                    yield batch
            yield pa.RecordBatch.from_pylist([], schema)
        except pa.ArrowInvalid:
            long = f"a row has more than {_BLOCK_BYTES:,} characters"
            raise self._refusal or self._fault(None, long) from None
        finally:  # Arrow reads ahead on a thread, which must end before Python does.
            self._is_done = True
            with suppress(pa.ArrowException, ValueError, OSError):
                deque(reader, 0)

    def _mend(self, row: Any) -> str:
        """Take a row with too few or too many fields, if only blanks or padding are the cause."""
        line, fields = row.number + self._offset, [row.text]
        with suppress(csv.Error):
            fields = _fields(row.text.strip("\x1a").removeprefix("```"), self._separator)
        if any(fields) and (len(fields) < self._named or any(fields[self._width :])):
            problem = f"it has {counted(len(fields), 'field')}, and the header has {self._width}"
            self._refusal = self._refusal or self._fault(line, problem)
            return "error"
        self._odd.append((line, (fields + [""] * self._width)[: self._width]))
        return "skip"

    def _holds_rows(self, column: pa.ChunkedArray) -> bool:
        has_controls = not grid.is_plain(column, " ")
        return has_controls and bool(pc.any(pc.match_substring(column, "\n")).as_py())

    def _fault(self, line: int | None, problem: str) -> InputError:
        return InputError(
            f"{self._name}{f', line {line:,}' if line else ''}: {problem}.\nLook for a separator "
            "inside a value that has no quotes, a quote that is never closed, a note below the "
            "table, or a column without a name. If the header or the separator was mistaken, "
            f"{how_to_set('header', '3')}, and likewise separator."
        )
