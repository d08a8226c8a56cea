"""JSON Lines, with an object for each record, or one JSON array of such objects."""

import json
from collections.abc import Iterator
from typing import IO, Any

from noisewall.errors import InputError, listing, quoted
from noisewall.io.formats.request import Request
from noisewall.io.table import Table
from noisewall.spec.spelling import column_key


def read(file: IO[bytes], request: Request) -> Iterator[Table]:
    """A key that a record lacks is a missing value."""
    with request.parsing("JSON"):
        names = list(dict.fromkeys(key for record in _records(file, request) for key in record))
        for column, choices in (request.columns or {}).items():
            keys = {*map(column_key, choices)}  # One record's spelling must not hide the others'.
            if len(found := [n for n in (*names, *request.partition) if column_key(n) in keys]) > 1:
                raise InputError(
                    f'{request.name}: "{column}" could be {listing(map(quoted, found))}.\n'
                    "Spell its key in one way, and keep it out of the folders' names."
                )
        rows = ([*map(record.get, names)] for record in _records(file, request))
        yield from request.text_tables(names, rows)


def _records(file: IO[bytes], request: Request) -> Iterator[dict[str, Any]]:
    file.seek(0)
    is_array = file.read(64).lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"[")
    file.seek(0)
    items: Any = json.load(file) if is_array else file
    for number, item in enumerate(items, 1):
        if not is_array and item.isspace():
            continue
        try:
            yield {**(item if is_array else json.loads(item))}
        except (ValueError, TypeError):
            raise InputError(
                f"{request.name}, {'record' if is_array else 'line'} {number:,}: it is no JSON "
                'object in UTF-8.\nWrite each record on a line of its own, like {"age": 34}.'
            ) from None
