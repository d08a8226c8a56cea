"""The categories of a column of codes or names: from a public list, or else as they occur."""

import re
from collections import Counter
from dataclasses import replace
from typing import Any

import polars as pl

from noisewall.errors import InputError, counted, listing, log
from noisewall.io.table import ROW, Table
from noisewall.io.values import as_text, is_missing
from noisewall.spec.spelling import column_key, plain, value_key
from noisewall.starters.draft.attribute import Attribute, Coarser, LeftOut

SHORT_LIST = 70  # A longer one goes into a file of its own.

_LONGEST_LIST = 10_000
_MOST_OF_A_SHAPE = 3000
_LETTERS_AND_DIGITS = re.compile(r"([A-Z]+)(\d+)")


def listed(column: str, texts: pl.Series) -> Attribute | LeftOut:
    """Draft a list of the values that occur. Of those that differ in case, the commonest stays."""
    if texts.n_unique() > _LONGEST_LIST:
        return LeftOut("it has too many values to list. If they are codes, give their --list")
    uses = Counter(dict(texts.alias("text").value_counts().sort("text").rows()))
    usual = {plain(text).casefold(): plain(text) for text, _ in reversed(uses.most_common())}
    values = sorted(filter(None, usual.values()), key=_in_natural_order)
    if not values:
        return LeftOut("it is empty")
    missing = {"missing": True} if "" in usual else {}
    if len(values) <= SHORT_LIST:
        return Attribute({"values": values, **missing}, len(values))
    note = "These are the codes that occur, and a rare one gives a person away."
    if complete := _of_the_same_shape(values):
        values, note = complete, "These are all the codes that are shaped like those that occur."
    note += f" Prefer the official list: draft again with --list {column}=FILE."
    codes = pl.DataFrame({"code": values}).with_columns(initial=pl.col("code").str.head(1))
    initials = codes["initial"].n_unique()
    if initials == 1 or not codes["code"].str.contains(r"^[A-Z]\d").all():
        return Attribute(
            {"values": values, **missing}, len(values), (), note, codes=codes[["code"]]
        )
    groupings = (Coarser("initial", initials),)
    return Attribute({"values": values, **missing}, len(values), groupings, note, codes=codes)


def from_list(records: Table, column: str, public: Table, source: Any) -> Attribute:
    """Draft an attribute from a public list, which the spec will know as `source`.

    Its codes are in the column that has the most of the records' values. Its labels are the longest
    texts that seldom repeat, and each column that puts the codes into groups is a grouping.
    """
    absent = is_missing(records[column])
    values = as_text(records[column]).filter(~absent)
    texts = {name: as_text(public[name]) for name in public.frame.columns if name != ROW}
    full = {name: own for name, own in texts.items() if not own.has_nulls()}
    strays = {name: not_among(values, own) for name, own in full.items() if own.is_unique().all()}
    code = min(
        strays,
        key=lambda name: (len(strays[name]), column_key(name) != column_key(column)),
        default=None,
    )
    if code is None or len(strays[code]) == len(values) > 0:
        raise InputError(
            f'{public.name} has no column that lists the values of "{column}", each of them once.\n'
            "Give a table that has one row for every code, and no empty code."
        )
    domain = {"list": source, "code": code}
    if label := _label({name: own for name, own in texts.items() if name != code}):
        domain["label"] = label
        strays[code] = not_among(strays[code], texts[label].drop_nulls())
    found = Attribute(domain, public.frame.height, _hierarchy(full), is_public=True)
    if absent.any():
        found = replace(found, domain=domain | {"missing": True}, is_public=False)
    if len(strays[code]):
        note = (
            f"{public.name} lacks the {column} of {counted(len(strays[code]), 'row')}: "
            f"{listing(strays[code].unique().sort(), most=5)}. The draft drops those rows."
        )
        log.warning("%s", note)
        found = replace(found, note=note, is_public=False, has_strays=True)
    return found


def not_among(values: pl.Series, known: pl.Series) -> pl.Series:
    """Return the values that match none of the known ones, in any spelling."""
    keys = set(map(value_key, known.unique()))
    return values.filter(values.is_in([v for v in values.unique() if value_key(v) not in keys]))


def _label(columns: dict[str, pl.Series]) -> str | None:
    lengths = {
        name: own.str.len_chars().sum()
        for name, own in columns.items()
        if own.n_unique() > len(own) / 2 < own.str.contains(r"\p{L}\p{L}").sum()
    }
    return max(lengths, key=lengths.__getitem__, default=None)


def _hierarchy(columns: dict[str, pl.Series]) -> tuple[Coarser, ...]:
    """Return the columns that group the codes, from the coarsest. Of two alike, the first stays."""
    found: dict[bytes, Coarser] = {}
    for name, own in columns.items():
        groups = own.unique(maintain_order=True)
        if 1 < len(groups) <= len(own) / 2 and not groups.str.contains(r"^-?\d+\.\d+$").all():
            partition = own.cast(pl.Enum(groups)).to_physical().to_numpy().tobytes()
            found.setdefault(partition, Coarser(name, len(groups)))
    return tuple(sorted(found.values(), key=lambda grouping: grouping.size))


def _of_the_same_shape(values: list[str]) -> list[str]:
    """Return all of I00 to I99 if I21 occurs, since that list says little about any record."""
    parts = [found for value in values if (found := _LETTERS_AND_DIGITS.fullmatch(value))]
    if len(parts) < len(values) or len(lengths := {len(found[2]) for found in parts}) > 1:
        return []
    digits, prefixes = lengths.pop(), sorted({found[1] for found in parts})
    if len(prefixes) * 10**digits > _MOST_OF_A_SHAPE:
        return []
    return [f"{prefix}{number:0{digits}}" for prefix in prefixes for number in range(10**digits)]


def _in_natural_order(text: str) -> tuple[str, str]:
    """Return a key by which "5-9" comes before "10-14"."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), text), text
