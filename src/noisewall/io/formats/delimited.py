"""CSV, with any common separator and in any encoding."""

import csv
import io
import re
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv

from noisewall.errors import InputError, counted, log
from noisewall.io.formats import grid
from noisewall.io.formats.request import Request, how_to_set
from noisewall.io.table import Table

UNICODE = "unicode"  # as an encoding: UTF-8 or UTF-16, and no guess among the others

_SEPARATORS = "\t;|,"  # The comma is last, since it also stands inside numbers.
_SAMPLE_BYTES = 1 << 24
_CHUNK_LENGTH = 1 << 21  # characters
_LONGEST_ROW = 4_000_000


def read(file: IO[bytes], request: Request) -> Iterator[Table]:
    encoding = _encoding(file, request)
    fix = "Save it as CSV in UTF-8, or " + how_to_set("encoding", '"cp1252"') + "."
    with request.parsing(f"{encoding} text", fix):
        text = io.TextIOWrapper(file, encoding)
        stop = grid.HEADER_WITHIN + (request.source.header or 0)
        lines = [text.readline(_LONGEST_ROW) for _ in range(stop)]
        lines[0] = lines[0].lstrip("\ufeff")  # A record must read the same on whatever line it is.
        separator, rows = _split(lines, request)
        index = grid.find_header(rows, request, "line")
        body = _Body(request.name, separator, rows[index], grid.places(rows[index], request))
        batches = body.batches(_chunks(request.name, "".join(lines[index + 1 :]), text), index + 2)
        decimal = request.source.decimal or ("." if separator == "," else None)
        yield from grid.tables(body.places, batches, request, row_word="line", decimal=decimal)


def _encoding(file: IO[bytes], request: Request) -> str:
    given = request.source.encoding
    if given not in (None, UNICODE, "utf-16"):
        return given
    sample = file.read(_SAMPLE_BYTES if given is None else 1000)
    file.seek(0)
    if sample.isascii() and b"\0" not in sample and b"\x1b" not in sample:
        return "utf-8"
    import chardet

    guess = chardet.detect(sample, max_bytes=_SAMPLE_BYTES)["encoding"]
    if guess is None and b"\0" in sample:
        raise InputError(
            f"{request.name} is in no format that noisewall reads.\nSave its table as CSV or "
            "Parquet, or as Feather, JSON Lines, Excel, SPSS, Stata, SAS, SQLite or DuckDB."
        )
    if guess and guess.lower().startswith("utf-") and guess.lower() != "utf-7":
        return guess
    if given or guess in (None, "ascii"):
        return "utf-8"
    log.warning(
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


def _chunks(name: str, start: str, rest: IO[str]) -> Iterator[str]:
    """Yield at least one run of whole lines."""
    while True:
        chunk, end = rest.read(_CHUNK_LENGTH), rest.readline(_LONGEST_ROW)
        if len(end) == _LONGEST_ROW:
            raise InputError(
                f"{name} has a line of over {_LONGEST_ROW:,} characters.\nCheck that it is CSV."
            )
        text, start = start + chunk + end, ""
        yield text if text[-1:] in "\n" else text + "\n"
        if not end:
            return


class _Parsed(NamedTuple):
    text: str
    cells: pa.Table  # the rows that have as many fields as the header
    odd: list[tuple[int, str]]  # the places and the text of all others
    rest: str  # a last row whose quotes are still open, which is no part of `text`


@dataclass(frozen=True)
class _Body:
    """The lines below the header.

    Arrow is given one chunk at a time, in its own memory. Were it to read ahead from a Python
    file, its threads could abort the process as Python exits.
    """

    name: str
    separator: str
    header: list[str]
    places: dict[str, int]  # of the columns that are asked for

    def batches(self, chunks: Iterator[str], line: int) -> Iterator[grid.Batch]:
        """Yield each chunk's rows, which are numbered from `line`."""
        wanted = sorted({*self.places.values()})
        with ThreadPoolExecutor(2) as pool:
            jobs = (pool.submit(self._parse, chunk, wanted) for chunk in chunks)
            waiting, rest = deque(islice(jobs, 2)), ""
            while waiting:
                waiting.extend(islice(jobs, 1))
                parsed = waiting.popleft().result()
                if rest:
                    parsed = self._parse(rest + parsed.text + parsed.rest, wanted)
                rest, rows = parsed.rest, len(parsed.cells) + len(parsed.odd)
                if '"' in parsed.text and parsed.text.count("\n") > rows:
                    self._check_quotes(parsed.text, line)
                if rest and (len(rest) > _LONGEST_ROW or not waiting):
                    raise self._fault(line + rows, "a quote is never closed")
                whole = partial(self._all_columns, parsed.text, line)
                yield grid.Batch(self._mended(parsed, line), np.arange(line, line + rows), whole)
                line += rows

    def _parse(self, text: str, places: list[int]) -> _Parsed:
        """An added line with too many fields closes any open quote, and so reveals its row."""
        names, odd = [str(place) for place in range(len(self.header))], []
        end = '"'.join([self.separator * len(names)] * 2)

        def note(row: Any) -> str:
            odd.append((row.number - 2, row.text))
            return "skip"

        content = pa.BufferOutputStream()
        content.writelines([b"\n", text.encode(), end.encode()])  # Arrow would drop a first U+FEFF.
        size = content.tell() + 1
        cells = pyarrow.csv.read_csv(
            content.getvalue(),
            pyarrow.csv.ReadOptions(use_threads=False, block_size=size, column_names=names),
            pyarrow.csv.ParseOptions(
                delimiter=self.separator,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=note,
            ),
            pyarrow.csv.ConvertOptions(
                check_utf8=False,
                column_types=dict.fromkeys(names, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
                include_columns=[names[place] for place in places],
            ),
        ).slice(1)
        rest = odd.pop()[1].removesuffix(end)
        return _Parsed(text[: len(text) - len(rest)], cells, odd, rest)

    def _all_columns(self, text: str, line: int) -> pa.Table:
        return self._mended(self._parse(text, []), line)

    def _mended(self, parsed: _Parsed, line: int) -> pa.Table:
        """Put the odd rows back. Only blanks or padded quotes may be what makes them odd."""
        if not parsed.odd:
            return parsed.cells
        width, rows = len(self.header), []
        named = max(place for place, name in enumerate(self.header, 1) if name)
        for place, text in parsed.odd:
            fields = _fields(text.strip("\x1a").removeprefix("```"), self.separator)
            if any(fields) and (len(fields) < named or any(fields[width:])):
                problem = f"it has {counted(len(fields), 'field')}, and the header has {width}"
                raise self._fault(line + place, problem)
            rows.append({str(at): value or None for at, value in enumerate(fields)})
        cells = pa.concat_tables([parsed.cells, pa.Table.from_pylist(rows, parsed.cells.schema)])
        places = [place for place, _ in parsed.odd]
        return cells.take(np.append(np.setdiff1d(np.arange(len(cells)), places), places).argsort())

    def _check_quotes(self, text: str, line: int) -> None:
        """Refuse a quote that is never closed. Arrow would let it swallow the rows after it."""
        lines = io.StringIO(re.sub(f'(?m)" +(?={re.escape(self.separator)}|$)', '"', text))
        rows = csv.reader(lines, delimiter=self.separator, skipinitialspace=True, strict=True)
        try:
            for _ in rows:
                line += 1
        except csv.Error as error:
            raise self._fault(line, str(error)) from None

    def _fault(self, line: int, problem: str) -> InputError:
        return InputError(
            f"{self.name}, line {line:,}: {problem}.\nLook for a separator inside a value that has "
            "no quotes, a quote that is never closed, a note below the table, or a column without "
            f"a name. If the header or the separator was mistaken, {how_to_set('header', '3')}, "
            "and likewise separator."
        )
