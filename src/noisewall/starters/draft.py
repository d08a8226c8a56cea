"""Drafting a spec from a steward's file. Whatever comes from the records is marked unconfirmed."""

import math
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl
import tomlkit

from noisewall.errors import InputError, without_passwords
from noisewall.io.formats.databases import POSTGRESQL
from noisewall.io.formats.request import find_column
from noisewall.io.names import place_names
from noisewall.io.reading import PLAIN, is_path, read_rows, split_keys
from noisewall.io.storage import refuse_to_overwrite, write_text
from noisewall.io.table import ROW, Table
from noisewall.io.values import is_missing, read_numbers
from noisewall.spec.spelling import column_key, plain

_MAX_CATEGORIES = 70
_MAX_CELLS = 20_000  # beyond this, noise drowns the cells of most data sets
_RESERVED = {"count", "low", "high", "total", "detailed"}

_PREFACE = """\
# A draft. Lists marked confirmed = false were read from the confidential records, so keep this
# file private until you have checked them. Make each one a list that you could have written
# without the records (add what could occur; drop what only one person explains), then set
# confirmed = true.
"""


def init(
    data: str | Path,
    out: str | Path | None = None,
    *,
    levels: Sequence[str] = (),
    geography: str | Path | None = None,
    count: str | None = None,
) -> str:
    """Draft a spec for a table of records.

    The draft's categories come from the records, so each is marked unconfirmed. A release refuses
    the spec until you have checked them.

    Args:
        data: The path of the records, in any format that noisewall reads.
        out: A new file for the draft.
        levels: The columns that name places, from the top down.
        geography: The public list of those places. Without it, the places in the records are
            written beside `out`, unconfirmed like the categories.
        count: The column that says how many records a row stands for.

    Returns:
        The text of the draft.

    Raises:
        InputError: If the records cannot be read, lack a column, or `out` exists.

    Example:
        >>> _ = Path("staff.csv").write_text("grade\\nA\\nB\\n")
        >>> 'grade = {values = ["A", "B"], confirmed = false}' in init("staff.csv")
        True
    """
    if not is_path(data):
        raise InputError("a spec names a file of records.\nSave the data frame, and give its path.")
    folder = Path(out).parent if out else Path()
    refuse_to_overwrite(out or None)
    if geography and not levels:
        raise InputError("--geography needs --levels.\nName its columns, from the top down.")
    if levels and not (geography or out):
        raise InputError(
            "--levels needs a list of places.\nAdd --geography, or --out to draft one."
        )
    table = read_rows(data, None, PLAIN, [*levels, *filter(None, [count])])
    table = replace(table, label_codes={})  # A spec reads better with labels than with codes.
    columns = [column for column in table.frame.columns if column != ROW]
    levels = [find_column(table.name, level, columns) for level in levels]
    count = count or next((column for column in columns if column_key(column) == "count"), None)
    count = count and find_column(table.name, count, columns)

    lines = [_PREFACE, _line("name", _name(data)), "", "[data]", *_source_lines(data, folder)]
    lines += [_line("count", count)] if count else []
    lines += ['# id = "..."  # the column that identifies a person, if there is one', ""]
    if levels:
        places = Path(geography) if geography else folder / f"{Path(out or '').stem}-geography.csv"
        lines += ["[geography]", *_source_lines(places, folder), _line("levels", levels)]
        if not geography:
            refuse_to_overwrite(places)
            found = pl.DataFrame([place_names(table, level) for level in levels])
            write_text(places, found.drop_nulls().unique().sort(levels).write_csv())
            lines += ["confirmed = false  # add the places where nobody lives"]
        lines += [""]

    others = [column for column in columns if column not in (*levels, count)]
    attributes, chosen = _attributes(table, others)
    lines += ["[attributes]", *attributes, "", "[tables]", "total = []"]
    lines += [_line(f"by_{_file_name(column)}", [column]) for column in chosen]
    lines += ["", "[privacy]", "rho = 0.5  # smaller is more private", 'neighbors = "replace"']
    text = "\n".join([*lines, "# limit = 2.0  # for all releases of this data set together", ""])
    if out:
        write_text(Path(out), text)
    return text


def _attributes(table: Table, columns: list[str]) -> tuple[list[str], list[str]]:
    """The lines of [attributes], and the columns in use: the first that fit together."""
    domains = {
        column: domain
        for column in columns
        if column.casefold() not in _RESERVED and "*" not in column
        if (domain := _domain(table, column))
    }
    chosen, cells = set(), 1
    for column, domain in domains.items():
        if cells * _size(domain) <= _MAX_CELLS:
            chosen.add(column)
            cells *= _size(domain)
    lines = []
    for column in columns:
        if column not in domains:
            lines.append(f"# Left out, for its name or its many values: {plain(column)!r}")
            continue
        entry = tomlkit.inline_table()
        entry.update(domains[column] | {"confirmed": False})
        line = _line(column, entry)
        lines.append(line if column in chosen else f"# {line}  # would make too many cells")
    return lines, [column for column in columns if column in chosen]


def _domain(table: Table, column: str) -> dict[str, Any] | None:
    texts = table[column].cast(pl.String)
    absent = pl.Series(is_missing(texts))
    missing = {"missing": True} if absent.any() else {}
    if absent.all():
        return None
    if table[column].dtype == pl.Boolean:
        return {"values": [False, True], **missing}
    numbers = read_numbers(table, column).filter(~absent).unique().sort()
    are_codes = texts.str.contains(r"^0\d").any()  # leading zeros
    if numbers.has_nulls() or are_codes or not numbers.is_finite().all():
        values = sorted({plain(text) for text in texts.filter(~absent).unique()})
        return {"values": values, **missing} if len(values) <= _MAX_CATEGORIES else None

    low, high = numbers[0], numbers[-1]
    whole = bool((numbers == numbers.floor()).all())
    if whole and len(numbers) == len(texts) > 20 and high - low < 2 * len(texts):
        return None  # a row number or a key
    if whole and 2 < len(numbers) == high - low + 1 <= _MAX_CATEGORIES:
        return {"from": int(low), "to": int(high), **missing}
    if len(numbers) <= 20:
        return {"values": [int(n) if whole else n for n in numbers], **missing}
    return {"bins": _round_edges(low, high), **missing}


def _round_edges(low: float, high: float) -> list[float]:
    exponent = math.floor(math.log10((high - low) / 10))
    step = next(m * 10**exponent for m in (1, 2, 5, 10) if (high - low) / (m * 10**exponent) <= 10)
    places = range(math.floor(low / step), math.floor(high / step + 1e-9) + 2)
    return [round(place * step, max(-exponent, 0)) for place in places]


def _size(domain: dict[str, Any]) -> int:
    listed = domain.get("values") or domain.get("bins", ())[1:]
    return (len(listed) or int(domain["to"] - domain["from"]) + 1) + ("missing" in domain)


def _file_name(column: str) -> str:
    return "".join(letter if letter.isalnum() else "_" for letter in column)[:70]


def _line(key: str, value: Any) -> str:
    return tomlkit.dumps({key: value}).strip()


def _name(data: str | Path) -> str:
    path, source = split_keys(data)
    return source.table or Path(re.sub(r"\?\w+=.*", "", without_passwords(str(path)))).stem


def _source_lines(data: str | Path, folder: Path) -> list[str]:
    """A database's password is left out, since the variable PGPASSWORD can give it."""
    path, source = split_keys(data)
    if not re.match(r"\w[\w+]+:/", path := str(path)):
        path = Path(os.path.relpath(Path(path).expanduser().resolve(), folder.resolve())).as_posix()
    path = POSTGRESQL.sub("postgresql://", without_passwords(path)).rstrip("?&")
    keys = {"path": path} | source.model_dump(exclude_defaults=True)
    return [_line(key, value) for key, value in keys.items()]
