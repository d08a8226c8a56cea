"""Text tables: finding the encoding, the separator and the header."""

import csv
import io
import logging
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

import polars as pl

from noisewall.errors import InputError, counted
from noisewall.spec.spelling import column_key

_log = logging.getLogger("noisewall")

UNICODE = "unicode"  # as an encoding: UTF-16 after its byte-order mark, and otherwise UTF-8

_SEPARATORS = ",;\t|"
_HEADER_WITHIN = 60  # lines


def read_delimited(
    path: Path, wanted: Sequence[str], encoding: str | None, row_column: str
) -> tuple[pl.DataFrame, str]:
    """The rows that are not blank, with their line numbers, and the separator."""
    text = _decode(path, encoding).replace("\r\n", "\n").replace("\r", "\n")
    text = text.lstrip("\ufeff").rstrip("\n\x1a").removesuffix("\n```")
    if not text.strip():
        raise InputError(f"{path} is empty.\nExport it again, with a header line.")
    lines = text[:1_000_000].split("\n", _HEADER_WITHIN)[:_HEADER_WITHIN]
    header_index, separator = _find_header(lines, wanted)
    header = _fields(lines[header_index], separator)
    if wanted and not {*map(column_key, wanted)} & {*map(column_key, header)}:
        raise InputError(
            f'{path} has no header line with the column "{wanted[0]}".\nName the columns in its '
            "first line, separated by commas, semicolons, tabs or bars."
        )
    for name in wanted or filter(None, header):
        if header.count(name) > 1:
            raise InputError(f'{path} has two columns named "{name}".\nRename one of them.')
    first_line = header_index + 2
    body = text[sum(len(line) + 1 for line in lines[: header_index + 1]) :]
    names = [
        name if name and name not in header[:index] else f"column {index + 1}"
        for index, name in enumerate(header)
    ]
    frame = _parse_regular(body, separator, len(names), first_line)
    if frame is None:
        frame = _parse_irregular(path, body, separator, len(names), first_line)
    line, *fields = (pl.col(name) for name in frame.columns)
    frame = frame.select(line, *(field.str.strip_chars().replace("", None) for field in fields))
    frame = frame.filter(pl.any_horizontal(field.is_not_null() for field in fields))
    return frame.rename(dict(zip(frame.columns, [row_column, *names], strict=True))), separator


def _decode(path: Path, encoding: str | None) -> str:
    raw = path.read_bytes()
    if encoding == UNICODE:
        encoding = "utf-16" if raw.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8"
    if encoding is None and (not raw.isascii() or b"\0" in raw[:100]):
        import chardet

        encoding = chardet.detect(raw, max_bytes=len(raw))["encoding"] or "utf-8"
        if not encoding.lower().startswith("utf"):
            _log.warning(
                '%s was read as %s. If that is wrong, set encoding = "..." beside its path.',
                path,
                encoding,
            )
    try:
        return raw.decode(encoding or "ascii")
    except (UnicodeDecodeError, LookupError) as error:
        raise InputError(
            f"cannot read {path} as {encoding} text: {error}.\n"
            'Save it as CSV in UTF-8, or set encoding = "..." beside its path.'
        ) from None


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
                fit = len(keys.intersection(map(column_key, row)))
            else:
                fit = usual * (len(row) == usual and 2 * sum(map(bool, row)) > usual)
            scores[index, separator] = (fit, -index, len(row))
    return max(scores, key=scores.__getitem__)


def _parse_regular(body: str, separator: str, width: int, first_line: int) -> pl.DataFrame | None:
    """Parse quickly where lines are rows and every separator separates."""
    if '"' in body:
        return None
    lines = pl.Series("text", [body]).str.split("\n").explode().to_frame()
    lines = lines.with_row_index("line", first_line).filter(pl.col("text") != "")
    if (lines["text"].str.count_matches(separator, literal=True) != width - 1).any():
        return None
    return lines.with_columns(pl.col("text").str.split_exact(separator, width - 1)).unnest("text")


def _parse_irregular(
    path: Path, body: str, separator: str, width: int, first_line: int
) -> pl.DataFrame:
    # Strict, since a quote that is never closed would swallow the rows after it.
    body = re.sub(f'" +(?={re.escape(separator)}|$)', '"', body, flags=re.MULTILINE)
    reader = csv.reader(io.StringIO(body), delimiter=separator, skipinitialspace=True, strict=True)
    schema = {"line": pl.UInt32} | {f"field_{index}": pl.String for index in range(width)}

    def rows() -> Iterator[list[int | str]]:
        line = first_line
        try:
            for row in reader:
                if len(row) != width and any(map(str.strip, row)):
                    row = _fitted(row, width)
                if len(row) == width:
                    yield [line, *row]
                line = first_line + reader.line_num
        except csv.Error as error:
            raise InputError(
                f"{path}, line {line:,}: {error}.\nLook for a separator inside a value that has "
                "no quotes, a quote that is never closed, or a note below the table."
            ) from None

    frames, remaining = [pl.DataFrame(schema=schema)], rows()
    while batch := list(islice(remaining, 100_000)):
        frames.append(pl.DataFrame(batch, schema, orient="row"))
    return pl.concat(frames)


def _fitted(row: list[str], width: int) -> list[str]:
    if len(row) < width or any(map(str.strip, row[width:])):
        raise csv.Error(f"it has {counted(len(row), 'field')}, and the header has {width}")
    return row[:width]
