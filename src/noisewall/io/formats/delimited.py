"""Text tables: finding the separator and the header, and parsing the rows chunk by chunk."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
import polars as pl

from noisewall.errors import InputError, counted
from noisewall.spec.spelling import column_key

_SEPARATORS = ",;\t|"
_HEADER_WITHIN = 60  # lines
_HEAD_LENGTH = 1_000_000  # characters
_LONGEST_ROW = 4_000_000  # characters
_VALUES_AT_ONCE = 200_000  # as Python objects
_LINE = "line"
_WHITE_SPACE = (  # what Polars strips
    " \t\n\v\f\r\x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000"
    + "".join(map(chr, range(0x2000, 0x200B)))
)


@dataclass(frozen=True)
class Header:
    names: list[str]  # distinct, with a stand-in for any that is missing or repeated
    separator: str
    line: int


def read_header(
    name: str, text: Iterator[str], wanted: Sequence[str]
) -> tuple[Header, Iterator[str]]:
    """The header, and the text below it in chunks of whole lines."""
    chunks, head = _whole_lines(text), ""
    for chunk in chunks:
        head = (head + chunk).lstrip("\ufeff")
        if len(head) >= _HEAD_LENGTH:
            break
    if not head.strip():
        raise InputError(f"{name} is empty.\nExport it again, with a header line.")
    lines = head[:_HEAD_LENGTH].rstrip("\n").split("\n", _HEADER_WITHIN)[:_HEADER_WITHIN]
    header_index, separator = _find_header(lines, wanted)
    header = _fields(lines[header_index], separator)
    if wanted and not {*map(column_key, wanted)} & {*map(column_key, header)}:
        raise InputError(
            f'{name} has no header line with the column "{wanted[0]}".\nName the columns in its '
            "first line, separated by commas, semicolons, tabs or bars."
        )
    for column in wanted or filter(None, header):
        if header.count(column) > 1:
            raise InputError(f'{name} has two columns named "{column}".\nRename one of them.')
    names = [
        column if column and column not in header[:index] else f"column {index + 1}"
        for index, column in enumerate(header)
    ]
    body = head[sum(len(line) + 1 for line in lines[: header_index + 1]) :]
    return Header(names, separator, header_index + 1), chain(iter([body]), chunks)


def read_rows(
    name: str, header: Header, body: Iterator[str], columns: Sequence[str], row_column: str
) -> Iterator[pl.DataFrame]:
    """The rows that are not blank, with their line numbers: a frame for each chunk."""
    kept = [header.names.index(column) for column in columns]
    line, chunk = header.line + 1, next(body, None)
    while chunk is not None:
        rest = ""
        if parsed := _parse_regular(chunk, header, kept, line):
            frame, line = parsed
        else:
            frame, line, rest = _parse_irregular(name, chunk, body, header, kept, line)
        yield frame.rename(dict(zip(frame.columns, [row_column, *columns], strict=True)))
        chunk = rest or next(body, None)


def _whole_lines(text: Iterator[str]) -> Iterator[str]:
    """Chunks that end with a line feed, less the junk that may follow a table.

    A line that is too long to wait for ends them, without its line feed.
    """
    held, is_first_line = "", True
    for chunk in text:
        held += chunk
        # The last line with any content waits, since it may be the file's last.
        end = held.rfind("\n") + 1
        if not held[end:].strip("\x1a"):
            end = held.rfind("\n", 0, len(held.rstrip("\n\x1a"))) + 1
        if len(held) - end > _LONGEST_ROW:
            end = held.rfind("\n") + 1
        if end:
            lines, held, is_first_line = held[:end], held[end:], False
            yield lines
        if len(held) > _LONGEST_ROW:
            yield held
            return
    last = held.rstrip("\n\x1a")
    if last and (is_first_line or last != "```"):
        yield last + "\n"


def _fields(line: str, separator: str) -> list[str]:
    fields = next(csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True), [])
    return [field.strip() for field in fields]


def _find_header(lines: list[str], wanted: Sequence[str]) -> tuple[int, str]:
    """The line with most of the wanted names, or else the first that is as wide as the rest."""
    keys = {column_key(name) for name in wanted}
    scores = {}
    for separator in _SEPARATORS:
        rows = [_fields(line, separator) for line in lines]
        widths = Counter(len(row) for row in rows if any(row))
        usual = max(widths, key=lambda width: (widths[width], width), default=0)
        for index, row in enumerate(rows):
            if keys:
                fit = len(keys.intersection(map(column_key, row))), 0
            elif len(row) == usual and 2 * sum(map(bool, row)) > usual:
                # Decimal commas cut the records more finely, but not the header.
                fit = widths[usual] * (usual > 1), usual
            else:
                fit = 0, 0
            scores[index, separator] = (fit, -index, len(row))
    return max(scores, key=scores.__getitem__)


def _parse_regular(
    chunk: str, header: Header, kept: list[int], first_line: int
) -> tuple[pl.DataFrame, int] | None:
    """The rows and the next line's number, if Polars is sure to read them as `csv` would.

    That takes lines that are empty or full rows, and quotes only around whole values.
    """
    separator, width = header.separator, len(header.names)
    if not (kept and chunk.endswith("\n")) or "\0" in chunk:
        return None
    has_quote_pair = False
    if '"' in chunk:
        text = pl.Series([chunk])
        has_quote_pair = text.str.contains('""', literal=True)[0]
        if not _is_plainly_quoted(text, separator, has_quote_pair):
            return None
    data = chunk.encode()
    marks = data.translate(None, bytes(set(range(256)) - set(f'{separator}"\n'.encode())))
    if b'"' in marks:
        marks = re.sub(b'"[^"]*"', b"", marks.replace(b'""', b""))
    line_count = marks.count(b"\n")
    lines = np.arange(first_line, first_line + line_count, dtype=np.uint32)
    full_row = (separator * (width - 1) + "\n").encode()
    if width == 1 or marks != full_row * len(lines):
        ends = np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n"))
        lines = lines[np.diff(ends, prepend=-1) > 1]
        data, marks = (re.sub(b"\n\n+", b"\n", part).lstrip(b"\n") for part in (data, marks))
        if marks != (full_row * len(lines) if width > 1 else b""):
            return None

    # With a header first, no value can be taken for the mark of a compressed file.
    data = f"{separator.join(map(str, range(width)))}\n".encode() + data
    spaces = " \t\v\f".replace(separator, "")
    is_padded = not chunk.isascii() or any(space in chunk for space in spaces)

    def parse(indices: Sequence[int]) -> pl.DataFrame:
        names = list(map(str, indices))
        frame = pl.read_csv(data, columns=names, separator=separator, infer_schema=False)
        return _trimmed(frame[names], is_padded) if is_padded or has_quote_pair else frame[names]

    frame = parse(kept)
    may_have_blanks = all(column.has_nulls() for column in frame) and not _filled(frame).all()
    frame.insert_column(0, pl.Series(_LINE, lines))
    if may_have_blanks:
        frame = frame.filter(_filled(parse(range(width))))
    return frame, first_line + line_count


def _is_plainly_quoted(text: pl.Series, separator: str, has_quote_pair: bool) -> bool:
    mark = re.escape(separator)
    value = rf'(?:"(?:[^"\n]|"")*"|[^"\n{mark}]*)'
    if has_quote_pair and text.str.contains(f'"" +{mark}')[0]:  # the other parser drops the spaces
        return False
    return text.str.contains(rf"^(?:{value}[\n{mark}])*$")[0]


def _parse_irregular(
    name: str, chunk: str, later: Iterator[str], header: Header, kept: list[int], first_line: int
) -> tuple[pl.DataFrame, int, str]:
    """The rows that start in the chunk, the next line's number, and what is left of a later one."""
    separator, width = header.separator, len(header.names)
    padding = re.compile(f'" +(?={re.escape(separator)}|$)')
    start = row_length = 0

    def lines() -> Iterator[str]:
        nonlocal chunk, start, row_length
        while True:
            if start == len(chunk):
                chunk, start = next(later, ""), 0
                if not chunk:
                    return
            end = chunk.find("\n", start) + 1 or len(chunk)
            if (row_length := row_length + end - start) > _LONGEST_ROW:
                raise csv.Error(f"it has more than {_LONGEST_ROW:,} characters")
            text, start = chunk[start:end], end
            yield padding.sub('"', text) if '" ' in text else text

    # Strict, since a quote that is never closed would swallow the rows after it.
    reader = csv.reader(lines(), delimiter=separator, skipinitialspace=True, strict=True)
    schema = {_LINE: pl.UInt32} | {str(index): pl.String for index in kept}
    frames, rows = [], []
    line, stop = first_line, first_line + chunk.count("\n", 0, -1) + bool(chunk)
    try:
        while line < stop:
            row, row_length = next(reader), 0
            if len(row) != width and any(map(str.strip, row)):
                row = _fitted(row, width)
            if len(row) == width and "".join(row).strip(_WHITE_SPACE):
                rows.append([line, *(row[index] for index in kept)])
            if len(rows) * len(schema) >= _VALUES_AT_ONCE:
                frames.append(pl.DataFrame(rows, schema, orient="row"))
                rows = []
            line = first_line + reader.line_num
    except csv.Error as error:
        raise InputError(
            f"{name}, line {line:,}: {error}.\nLook for a separator inside a value that has "
            "no quotes, a quote that is never closed, or a note below the table."
        ) from None
    frames.append(pl.DataFrame(rows, schema, orient="row"))
    return _trimmed(pl.concat(frames, rechunk=True), is_padded=True), line, chunk[start:]


def _trimmed(frame: pl.DataFrame, is_padded: bool) -> pl.DataFrame:
    text = pl.col(pl.String).str.strip_chars() if is_padded else pl.col(pl.String)
    return frame.with_columns(pl.when(text != "").then(text))


def _filled(frame: pl.DataFrame) -> pl.Series:
    return frame.select(pl.any_horizontal(pl.all().is_not_null())).to_series()


def _fitted(row: list[str], width: int) -> list[str]:
    if len(row) < width or any(map(str.strip, row[width:])):
        raise csv.Error(f"it has {counted(len(row), 'field')}, and the header has {width}")
    return row[:width]
