"""A file of published statements about one small group. docs/audit.md describes it."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from typing import Any

from noisewall.errors import InputError, quoted, suggestion
from noisewall.io.specs import read_toml
from noisewall.spec.loading import blaming

FORMAT_VERSION = 1
MAX_RECORDS = 200
_MAX_VALUE, _MAX_COMBINATIONS, _MAX_DECIMALS = 10**9, 10**15, 6

Condition = dict[str, list[tuple[int, int]]]  # the ranges that match, by attribute


@dataclass(frozen=True)
class Domain:
    """The whole numbers from `first` to `last`. With `labels`, each stands for one of those."""

    first: int
    last: int
    labels: tuple[Any, ...] = ()

    def shown(self, number: int) -> Any:
        return self.labels[number] if self.labels else number


@dataclass(frozen=True)
class Span:
    """The range in which a mean or a median lies."""

    low: Fraction
    high: Fraction
    excludes_high: bool = False


@dataclass(frozen=True)
class Statement:
    """What is published about the records that match a condition."""

    name: str
    where: Condition
    count: tuple[int, int]
    is_suppressed: bool  # whether its count is given as a range
    means: dict[str, Span]  # by attribute
    medians: dict[str, Span]


@dataclass(frozen=True)
class Case:
    """All that is known about one group of records."""

    records: int
    domains: dict[str, Domain]
    impossible: list[Condition]
    statements: list[Statement]


def read_case(source: str | Path | Mapping[str, Any]) -> Case:
    """Read and check a file of statements, or a dict with the same content."""
    name = "the statements" if isinstance(source, Mapping) else str(source)
    if not isinstance(source, Mapping):  # As a Decimal, 38.0 keeps its precision.
        source = read_toml(Path(source), parse_float=Decimal)
    with blaming(name):
        return _case(source)


def _case(content: Mapping[str, Any]) -> Case:
    _table(content, "top level", ("format", "records", "attributes", "impossible", "statements"))
    if content.get("format", FORMAT_VERSION) != FORMAT_VERSION:
        raise InputError(f"format: this version reads only format = {FORMAT_VERSION}.")
    records = content.get("records")
    if type(records) is not int or not 1 <= records <= MAX_RECORDS:
        raise InputError(
            f"records: this must be the size of the group, from 1 to {MAX_RECORDS}.\n"
            "For larger groups, use `noisewall audit reconstruct`."
        )
    declared = _table(content.get("attributes"), "[attributes]")
    domains = {name: _domain(given, f"[attributes] {name}") for name, given in declared.items()}
    if not domains or math.prod(d.last - d.first + 1 for d in domains.values()) > _MAX_COMBINATIONS:
        raise InputError(
            f"[attributes]: give at least one, and at most {_MAX_COMBINATIONS:,} combinations."
        )
    impossible = [_condition(*each, domains) for each in _sections(content, "impossible")]
    statements = [_statement(*each, domains, records) for each in _sections(content, "statements")]
    return Case(records, domains, impossible, statements)


def _sections(content: Mapping[str, Any], key: str) -> list[tuple[Any, str]]:
    """Return each section of a repeated kind, with its place for messages."""
    if not isinstance(sections := content.get(key, []), list):
        raise InputError(f"[{key}]: this section can be repeated.\nWrite it as [[{key}]].")
    return [(section, f"[[{key}]] number {n}") for n, section in enumerate(sections, 1)]


def _domain(given: Any, place: str) -> Domain:
    if isinstance(given, Mapping) and {"from", "to"} <= set(given):
        return Domain(*_whole_range(given, place, -_MAX_VALUE, _MAX_VALUE))
    if not (given and isinstance(given, list) and all(isinstance(v, str | int) for v in given)):
        raise InputError(f"{place}: give a list of names or whole numbers, or both from and to.")
    if len(set(given)) < len(given):
        raise InputError(f"{place}: a value is listed twice.\nList each value once.")
    return Domain(0, len(given) - 1, tuple(given))


def _statement(section: Any, place: str, domains: dict[str, Domain], records: int) -> Statement:
    _table(section, place, ("name", "where", "count", "mean", "median"))

    def spans(key: str) -> dict[str, Span]:
        found = {}
        for name, value in _table(section.get(key, {}), f"{place}, {key}", domains).items():
            if domains[name].labels:
                raise InputError(f'{place}: "{name}" has no {key}.\nDeclare it with from and to.')
            found[name] = _span(value, f"{place}, {key} {name}", domains[name], key == "mean")
        return found

    return Statement(
        str(section.get("name", place)),
        _condition(section.get("where", {}), f"{place}, where", domains),
        _whole_range(section.get("count", {}), f"{place}, count", 0, records),
        isinstance(section.get("count"), Mapping),
        spans("mean"),
        spans("median"),
    )


def _condition(where: Any, place: str, domains: dict[str, Domain]) -> Condition:
    def range_of(value: Any, name: str) -> tuple[int, int]:
        domain = domains[name]
        if not domain.labels:
            return _whole_range(value, f"{place} {name}", domain.first, domain.last)
        if value not in domain.labels:
            advice = suggestion(str(value), map(str, domain.labels))
            raise InputError(f'{place}: {quoted(value)} is no value of "{name}".\n{advice}')
        return (code := domain.labels.index(value)), code

    return {
        name: [range_of(value, name) for value in (given if isinstance(given, list) else [given])]
        for name, given in _table(where, place, domains).items()
    }


def _table(given: Any, place: str, keys: Collection[str] | None = None) -> Mapping[str, Any]:
    """Return a table of keys, or refuse anything else and any unknown key."""
    if not isinstance(given, Mapping):
        raise InputError(f"{place}: this must be a table of keys, such as {{ age = 30 }}.")
    for key in given:
        if keys is not None and key not in keys:
            raise InputError(f"{place}: there is no key {quoted(key)}.\n{suggestion(key, keys)}")
    return given


def _ends(given: Any, place: str, low: int, high: int) -> tuple[Any, Any]:
    """Return the ends of a range, or a single value twice."""
    if not isinstance(given, Mapping):
        return given, given
    _table(given, place, ("from", "to"))
    return given.get("from", low), given.get("to", high)


def _whole_range(given: Any, place: str, low: int, high: int) -> tuple[int, int]:
    first, last = _ends(given, place, low, high)
    if type(first) is not int or type(last) is not int or not low <= first <= last <= high:
        raise InputError(
            f"{place}: give a whole number from {low:,} to {high:,}, or a rising range of them "
            "such as { from = 0, to = 2 }."
        )
    return first, last


def _span(given: Any, place: str, domain: Domain, rounded: bool) -> Span:
    """Return a figure's range. A `rounded` one covers all that rounds half up to its digits."""
    ends = _ends(given, place, domain.first, domain.last)
    low, high = (Decimal(str(end) if type(end) in (int, float, Decimal) else "nan") for end in ends)
    decimals = [-int(end.as_tuple().exponent) for end in (low, high) if end.is_finite()]
    if len(decimals) < 2 or not domain.first <= low <= high <= domain.last:
        raise InputError(
            f"{place}: give a number from {domain.first:,} to "
            f"{domain.last:,}, or a rising range of them such as {{ from = 30, to = 40 }}."
        )
    if max(decimals) > _MAX_DECIMALS:
        raise InputError(f"{place}: round it to {_MAX_DECIMALS} decimals.")
    if isinstance(given, Mapping) or not rounded:
        return Span(Fraction(low), Fraction(high))
    half = Fraction(10) ** -decimals[0] / 2
    return Span(Fraction(low) - half, Fraction(low) + half, excludes_high=True)
