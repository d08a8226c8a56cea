"""Drafting amounts, survey weights, a period and rates."""

import math
from collections.abc import Iterable, Mapping, Sequence
from datetime import date
from typing import Any

import polars as pl

from noisewall.errors import InputError, quoted
from noisewall.io.dates import read_dates
from noisewall.io.formats.request import alike
from noisewall.io.table import ROW, Table
from noisewall.io.values import as_text, is_missing, read_numbers
from noisewall.spec.amounts import WEIGHT
from noisewall.spec.figure_rules import OMITTED, RECORDS, WITH_VALUE
from noisewall.spec.spelling import words
from noisewall.starters.draft.attribute import Attribute
from noisewall.starters.draft.numbers import round_numbers, sentinel
from noisewall.starters.draft.tables import Proposal
from noisewall.starters.draft.text import comment, line

_CAPPED = 0.01  # the share of the weights above the cap
_DOMINANT, _FEW_RECORDS = 0.05, 20_000  # the share of the total that the largest 1% hold
_TABLES_OF_AN_AMOUNT, _PER = 3, 100_000
_DENOMINATORS = {"population", "pop", "people", "persons", "residents", "denominator", "exposure"}


def columns_taken(amounts: Sequence[str], weight: str | None, per: object) -> list[str]:
    """Return the names that a release would give columns of its own."""
    figures = ["sum", "mean", "median"] * bool(amounts) + ["rate"] * bool(per)
    ends = [f"{name}{end}" for name in figures for end in ("", "_low", "_high")]
    return ends + [WITH_VALUE, OMITTED] * bool(amounts) + [WEIGHT, RECORDS, OMITTED] * bool(weight)


def amount_entry(table: Table, column: str) -> dict[str, Any]:
    """Return an amount's keys. Its bounds are round and loose, so as to give away no value."""
    numbers = read_numbers(table, column)
    is_text = numbers.is_null() & ~pl.Series(is_missing(table[column]))
    marks, numbers = as_text(table[column]).filter(is_text).unique(), numbers.drop_nulls()
    if len(marks) > 1 or (numbers := numbers.filter(numbers.abs() < 1e13)).is_empty():
        raise InputError(
            f'{table.name}, column "{column}": it has no numbers, or several kinds of text.\n'
            "Keep numbers, and one mark such as NA for a missing one."
        )
    if (mark := marks[0] if len(marks) else sentinel(numbers)) is not None and not len(marks):
        numbers = numbers.filter(numbers != mark)
    least, most = numbers.to_numpy().min(), numbers.to_numpy().max()
    entry = {
        "low": -_above(-2 * least) if least < 0 else 0,
        "high": _above(2 * most) if most > 0 or not least else 0,
    }
    entry |= {"step": 1} if (numbers % 1 == 0).all() else {}
    return entry | ({} if mark is None else {"missing": mark}) | {"confirmed": False}


def amount_lines(
    table: Table, amounts: Mapping[str, str], others: Mapping[str, Attribute]
) -> list[str]:
    """Return the section of the `amounts`, which has each name's column, or else a hint at it."""
    if not amounts:
        binned = [name for name, own in others.items() if "bins" in own.domain]
        hint = "For sums, means and medians of {}, draft again with --amount."
        return [comment(hint.format(" or ".join(map(quoted, binned)))), ""] if binned else []
    lines = ["[amounts]", comment("Values are clamped to these bounds. Loose ones cost little.")]
    for name, column in amounts.items():
        entry = {"column": column} if name != column else {}
        lines.append(line(name, entry | amount_entry(table, column)))
        sizes = read_numbers(table, column).drop_nulls().abs().sort().to_numpy()
        if (
            len(sizes) < _FEW_RECORDS
            and sizes[int(0.99 * len(sizes)) :].sum() > _DOMINANT * sizes.sum() > 0
        ):
            piece = _above(sizes[int(0.75 * len(sizes))] or sizes.mean())
            lines.append(
                comment(
                    f"A few records hold much of {name}. If they are businesses, split = "
                    f"{piece} makes its sums far more accurate, but a larger contributor then "
                    "loses more privacy."
                )
            )
    return [*lines, ""]


def weight_lines(table: Table, column: str | None) -> list[str]:
    if column is None:
        return []
    weights = read_numbers(table, column)
    table.require(column, (weights >= 0).fill_null(False).to_numpy(), "is no weight.\nCorrect it.")
    cap = min(max(math.ceil(_above(weights.quantile(1 - _CAPPED) or 1)), 2), 10_000_000)
    advice = "Larger weights are cut to the cap, and the noise grows with it. It must be public."
    return [
        "[weights]",
        comment(advice),
        line("column", column),
        line("cap", cap),
        "confirmed = false",
        "",
    ]


def period_lines(table: Table, column: str | None, drafted: Attribute | None) -> list[str]:
    """Return the key of [data] for the last calendar year that the records have."""
    if column is None:
        return []
    spelling = drafted.domain.get("format") if drafted else None
    if (year := read_dates(table, column, spelling).dt.year().max()) is None:
        raise InputError(f'{table.name}, column "{column}": it has no dates.\nName another column.')
    ends = {"from": date(int(str(year)), 1, 1), "to": date(int(str(year)), 12, 31)}
    advice = "Only these days are released. Periods that do not overlap share one budget."
    return [
        comment(advice),
        line("period", {"column": column} | ends | ({"format": spelling} if spelling else {})),
    ]


def figure_tables(
    proposals: Sequence[Proposal], amounts: Iterable[str], per: dict[str, Any] | None
) -> list[tuple[str, dict[str, Any]]]:
    """Return a name to wish for and the keys of each amount's first tables, and of the rates."""
    tables = []
    simple = (own for own in proposals if not own.is_too_sparse and len(own.by) <= 1)
    kept = [([*own.by], own.down_to) for own in simple]
    for name in amounts:
        for by, level in kept[:_TABLES_OF_AN_AMOUNT] or [([], None)]:
            entry = {"by": by, "of": name, "show": ["sum", "mean", "median"]}
            tables.append(("_by_".join([name, *by]), entry | ({"down_to": level} if level else {})))
    return tables + ([("rate", {"by": [], "per": per})] if per else [])


def rate_entry(public: Table, source: Mapping[str, Any], taken: Sequence[str]) -> dict[str, Any]:
    """Return the keys of `per`, with the column of a public table that holds the denominators."""
    others = [own for own in public.frame.columns if own != ROW and not alike(own, taken)]
    named = [own for own in others if words(own) & _DENOMINATORS] or others
    if len(named) != 1:
        raise InputError(
            f"--per: cannot tell which column of {public.name} holds the denominators.\n"
            'Name it "population".'
        )
    return {**source, "column": named[0], "scale": _PER}


def _above(number: float) -> float:
    return round_numbers(max(number, 1e-9), max(10 * number, 1))[0]
