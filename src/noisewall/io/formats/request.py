"""What a reader is asked for, and the steps that all readers share."""

import json
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

import polars as pl

from noisewall.errors import InputError, NoisewallError, suggestion
from noisewall.io.table import ROW, ROWS_IN_A_BATCH, Table
from noisewall.spec.base import Source
from noisewall.spec.spelling import as_text, column_key


@dataclass(frozen=True)
class Request:
    """`columns` gives, for each column of the result, the names that it may have in the file.

    None asks for all columns. `named` are then names that the header is known to have.
    """

    name: str
    source: Source
    columns: Mapping[str, Sequence[str]] | None
    named: Sequence[str] = ()
    partition: Mapping[str, str | None] = field(default_factory=dict)  # from folders' names
    row_groups: range | None = None  # of a Parquet file
    path: Path | None = None  # if the file is on this machine

    @property
    def known_names(self) -> list[set[str]]:
        """For each column that the header must have, the keys of the names that it may have."""
        choices = [*(self.columns or {}).values(), *([name] for name in self.named)]
        elsewhere = {*map(column_key, self.partition)}
        return [keys for own in choices if not (keys := {*map(column_key, own)}) & elsewhere]

    def match(self, present: Sequence[str]) -> dict[str, str]:
        """Return the file's name for each column of the result that the file itself holds."""
        choices = [*present, *(name for name in self.partition if name not in present)]
        found = {}
        for column, names in (self.columns or {name: [name] for name in present}).items():
            name = next((name for name in names if alike(name, choices)), names[0])
            found[column] = find_column(self.name, name, choices)
        return {column: name for column, name in found.items() if name in present}

    def table(self, columns: Mapping[str, pl.Series], rows: Any, **traits: Any) -> Table:
        """Return the matched columns as a Table, with those that the folders' names give."""
        numbers, columns = pl.Series(rows, dtype=pl.UInt32), dict(columns)
        for column, names in (self.columns or {name: [name] for name in self.partition}).items():
            if column not in columns:
                key = next(key for name in names for key in alike(name, list(self.partition)))
                columns[column] = pl.repeat(
                    self.partition[key], len(numbers), dtype=pl.String, eager=True
                )
        frame = pl.DataFrame({ROW: numbers} | {n: columns[n] for n in self.columns or columns})
        traits.setdefault("decimal", self.source.decimal or ".")
        return Table(self.name, frame, **traits)

    def text_tables(
        self, names: Sequence[str], rows: Iterable[Sequence[Any]], start: int = 1
    ) -> Iterator[Table]:
        """Yield rows of Python values as text, so that no value decides the type of another."""
        places = {column: names.index(name) for column, name in self.match(names).items()}
        rows = iter(rows)
        while True:
            batch = list(islice(rows, ROWS_IN_A_BATCH))
            columns = {name: self.texts(row[at] for row in batch) for name, at in places.items()}
            yield self.table(columns, range(start, start := start + len(batch)), is_text=True)
            if len(batch) < ROWS_IN_A_BATCH:
                return

    def texts(self, values: Iterable[Any]) -> pl.Series:
        """Return Python values as a CSV file would have them."""
        mark = self.source.decimal or "."
        return pl.Series([_text(value, mark) for value in values], dtype=pl.String)

    @contextmanager
    def parsing(self, kind: str, fix: str = "Copy or export it again.") -> Iterator[None]:
        """Turn a library's complaint into advice. Libraries raise all sorts on damaged files."""
        try:
            yield
        except (NoisewallError, MemoryError):
            raise
        except (Exception, pl.exceptions.PanicException) as error:
            if isinstance(error, OSError) and error.errno:  # the storage failed, not the content
                raise
            reason = str(error).strip().partition("\n")[0].rstrip(".")
            raise InputError(f"cannot read {self.name} as {kind}: {reason}.\n{fix}") from None


def alike(name: str, present: Sequence[str]) -> list[str]:
    """Return the names that are spelt exactly like `name`, or else those that mean the same."""
    exact = [other for other in present if other == name]
    return exact or [other for other in present if column_key(other) == column_key(name)]


def find_column(table: str, name: str, present: Sequence[str]) -> str:
    """Return a column's name as the table spells it."""
    if not (found := alike(name, present)):
        raise InputError(f'{table} has no column "{name}".\n{suggestion(name, present)}')
    if len(found) > 1:
        spellings = " and ".join(f'"{other}"' for other in dict.fromkeys(found))
        raise InputError(f"{table} has two columns named {spellings}.\nRename one of them.")
    return found[0]


def how_to_set(key: str, example: str) -> str:
    """Return the end of a sentence that says how to give one of a source's keys."""
    bare = example.strip('"')
    return f"set {key} = {example} beside its path in a spec, or end the path with #{key}={bare}"


def _text(value: Any, decimal: str) -> str | None:
    if isinstance(value, str):
        return value.strip() or None
    if isinstance(value, float):
        return None if math.isnan(value) else repr(value).removesuffix(".0").replace(".", decimal)
    if isinstance(value, bytes):
        return _text(value.decode(errors="backslashreplace"), decimal)
    if isinstance(value, list | dict):
        return json.dumps(value, default=str, ensure_ascii=False)
    return None if value is None else as_text(value)
