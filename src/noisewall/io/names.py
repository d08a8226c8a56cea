"""The names of places in a column. Work is done on the distinct names, and rows hold codes."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from noisewall.compute.arrays import Array, Mask
from noisewall.errors import InputError, log, quoted
from noisewall.io.table import ROW, Table
from noisewall.io.values import as_text, unclear_mark
from noisewall.spec.spelling import EXPONENT, plain, value_key

_MAX_SHARED_NAMES = 300_000
_FOLDED = "\0folded"


@dataclass(frozen=True)
class CodedTable(Table):
    """In this table, a column holds each name's place in `names` instead of the name."""

    names: dict[str, pl.Series] = field(default_factory=dict)

    def first(self, rows: Mask | pl.Series) -> dict[str, Any]:
        row = super().first(rows)
        return row | {column: names[row[column]] for column, names in self.names.items()}


class NameCoder:
    """A coder numbers the names of one column as its batches arrive.

    Once there are very many, as when no two rows share one, every row gets a code of its own.
    """

    def __init__(self) -> None:
        # Polars forgets the categories when no series has them.
        self._keeper = pl.Series(dtype=pl.Categorical(pl.Categories.random()))
        self.names = pl.Series([None], dtype=pl.String)

    def codes(self, text: pl.Series) -> Array:
        """Return each value's place in `names`, in the narrowest type."""
        known = len(self.names)
        if known > _MAX_SHARED_NAMES:
            self.names.append(text)
            return np.arange(known, len(self.names), dtype=np.uint32)
        coded = text.cast(self._keeper.dtype)
        places = coded.to_physical() + 1
        codes = (places.fill_null(0) if text.has_nulls() else places).to_numpy()
        count = int(codes.max(initial=0)) + 1
        if count > known:
            rows = np.zeros(count, np.uint32)
            rows[codes] = np.arange(len(codes))
            self.names.append(coded.gather(rows[known:]).cast(pl.String))
        return codes.astype(np.min_scalar_type(count - 1))


def distinct_names(table: Table, column: str) -> tuple[pl.Series, Array]:
    """Return a column's names, and each row's place among them.

    Null stands for an empty value. A few names may be listed twice.
    """
    values = table[column]
    if isinstance(table, CodedTable):
        return table.names[column], values.to_numpy()
    kind = values.dtype
    if kind.is_integer() or isinstance(kind, pl.Categorical | pl.Enum):
        rows, codes = _classes(values.to_physical())
        return as_text(values.gather(rows)), codes
    coder = NameCoder()
    codes = coder.codes(values if kind == pl.String else as_text(values))
    return as_text(coder.names), codes


def place_names(table: Table, column: str) -> pl.Series:
    """Return a column's names, undoing what a spreadsheet does to whole numbers.

    They come as an Enum of those that occur, in order.
    """
    written, codes = distinct_names(table, column)
    names = _with_whole_numbers(table, column, written, _usual_spellings(written, codes), codes)
    order = names.arg_sort(nulls_last=True)[: names.count()].to_numpy()
    ordered = names.gather(order)
    is_new = ordered.ne_missing(ordered.shift())
    places = pl.repeat(None, len(names), dtype=pl.UInt32, eager=True)
    places.scatter(order, is_new.cum_sum() - 1)
    return places.cat.to(pl.Enum(ordered.filter(is_new))).gather(codes).alias(column)


def check_letter_case(table: Table, leaves: pl.DataFrame, above: list[str], column: str) -> None:
    """Refuse two spellings of one place, which would silently split it in two.

    The columns of `leaves` come from `place_names`.
    """
    folded = leaves[column].unique().cast(pl.String).to_frame().with_columns(_folded(column))
    alike = folded.filter(pl.col(_FOLDED).is_duplicated())[column]
    if alike.is_empty():
        return
    suspect = leaves[column].is_in(alike.implode()).fill_null(False)
    spelt = leaves[[*above, column]].filter(suspect).with_columns(_folded(column))
    usual = spelt.select(pl.col(column).first().over(*above, _FOLDED)).to_series()
    if (differs := usual != spelt[column]).any():
        first = table.first(suspect.scatter(suspect.arg_true(), differs))
        raise InputError(
            f'{table.name}, column "{column}": {quoted(first[column])} on '
            f"{table.place(first[ROW])} differs from {quoted(usual.filter(differs)[0])} only by "
            "letter case or a full stop.\nSpell one place in one way, or name two places apart."
        )


def refuse_paths(table: Table, rows: Mask | pl.Series, columns: list[str], problem: str) -> None:
    """Refuse any of `rows`, and cite the first by its values. `problem` ends with the fix."""
    if rows.any():
        first = table.first(rows)
        path = describe_path(first, columns) or "the total"
        raise InputError(f"{table.name}, {table.place(first[ROW])}: {path} {problem}")


def describe_path(row: dict[str, object], levels: list[str]) -> str:
    return ", ".join(
        f"{level} {quoted('' if row[level] is None else row[level])}" for level in levels
    )


def _folded(column: str) -> pl.Expr:
    return pl.col(column).cast(pl.String).str.to_lowercase().str.strip_suffix(".").alias(_FOLDED)


def _classes(numbers: pl.Series) -> tuple[Array, Array]:
    """Return one row for each distinct integer or null, and each row's place among those."""
    labels = numbers.cast(pl.Int64, strict=False).fill_null(-1).to_numpy()
    if labels.min(initial=0) < 0 or labels.max(initial=0) > 4 * len(labels) + 100_000:
        labels = numbers.rank("dense").fill_null(0).cast(pl.Int64).to_numpy()
    slots = np.full(labels.max(initial=0) + 1, -1)
    slots[labels] = np.arange(len(labels))
    used = np.flatnonzero(slots >= 0)
    rows = slots[used]
    slots[used] = np.arange(len(used))
    return rows, slots[labels]


def _usual_spellings(names: pl.Series, codes: Array) -> pl.Series:
    """Replace names that look the same by the commonest of them, or else the first in order."""
    if not names.str.contains(r"[^!-~]").any():
        return names
    uses = pl.DataFrame({"name": names, "rows": np.bincount(codes, minlength=len(names))})
    uses = uses.drop_nulls().group_by("name").sum()
    spellings = uses.sort("rows", "name", descending=[False, True])["name"].to_list()
    keys = list(map(plain, spellings))
    usual = dict(zip(keys, spellings, strict=True))
    return names.replace(spellings, [usual[key] for key in keys])


def _with_whole_numbers(
    table: Table, column: str, written: pl.Series, names: pl.Series, codes: Array
) -> pl.Series:
    if written.str.contains(r"^\d+$").all():
        return names
    marks = r", \u00a0\u202f" + ("." if table.decimal != "." else "")
    if written.str.contains(r"^(\d+|[1-9]\d*\.0|0\.0)$").all():
        restored = names.str.strip_suffix(".0")
    elif written.str.contains(rf"^(\d+|{EXPONENT})$").all():
        exponents = written.filter(written.str.contains("+", literal=True))
        restored = names.replace({name: value_key(name) for name in exponents})
    elif written.str.contains(rf"^(\d{{1,3}}|0\d+|[1-9]\d{{0,2}}([{marks}]\d{{3}})+)$").all():
        if table.decimal is None and (pointed := names.str.contains(".", literal=True)).any():
            raise unclear_mark(table, column, pointed.gather(codes))
        restored = names.str.replace_all(r"\D", "")
    else:
        return names
    if restored.n_unique() < names.n_unique() or restored.equals(names):
        return names
    changed = int(codes[(names != restored).fill_null(False).to_numpy()[codes].argmax()])
    example = f"{quoted(names[changed])} as {quoted(restored[changed])}"
    log.warning('%s, column "%s": read as whole numbers, %s.', table.name, column, example)
    return restored
