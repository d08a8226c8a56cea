"""A file of published statements about one small group. docs/audit.md describes it."""

import math
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from typing import Any

from noisewall.errors import InputError, quoted, suggestion

FORMAT_VERSION = 1
MAX_RECORDS = 200
_LARGEST_VALUE, _MAX_COMBINATIONS, _MAX_DECIMALS = 10**9, 10**15, 6

Condition = dict[int, list[tuple[int, int]]]  # by attribute: the runs of numbers that match


@dataclass(frozen=True)
class StatementAttribute:
    """Whole numbers from `first` to `last`. With `labels`, each stands for one of them."""

    name: str
    first: int
    last: int
    labels: tuple[Any, ...] = ()

    def shown(self, number: int) -> Any:
        return self.labels[number] if self.labels else number


@dataclass(frozen=True)
class Span:
    low: Fraction
    high: Fraction
    excludes_high: bool = False


@dataclass(frozen=True)
class Statement:
    name: str
    where: Condition
    count: tuple[int, int]
    is_suppressed: bool  # whether its count is given as a range
    means: dict[int, Span]  # by attribute
    medians: dict[int, Span]


@dataclass(frozen=True)
class Case:
    records: int
    attributes: list[StatementAttribute]
    impossible: list[Condition]
    statements: list[Statement]


def read_case(source: str | Path | Mapping[str, Any]) -> Case:
    name = "the statements" if isinstance(source, Mapping) else str(source)
    try:
        if not isinstance(source, Mapping):  # as a Decimal, 38.0 keeps its precision
            source = tomllib.loads(Path(source).read_text("utf-8-sig"), parse_float=Decimal)
        return _case(source)
    except OSError as error:
        raise InputError(f"cannot read {name}: {error.strerror}.\nCheck its path.") from None
    except (UnicodeDecodeError, tomllib.TOMLDecodeError) as error:
        raise InputError(f"{name} is not valid TOML: {error}.\nSave it as TOML in UTF-8.") from None
    except InputError as error:
        raise InputError(f"{name}, {error}") from None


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
    domains = _table(content.get("attributes"), "[attributes]")
    attributes = [_attribute(*entry) for entry in domains.items()]
    if not attributes or math.prod(a.last - a.first + 1 for a in attributes) > _MAX_COMBINATIONS:
        raise InputError(
            f"[attributes]: give at least one, and at most {_MAX_COMBINATIONS:,} combinations."
        )
    impossible = [_condition(*entry, attributes) for entry in _sections(content, "impossible")]
    statements = [
        _statement(*entry, attributes, records) for entry in _sections(content, "statements")
    ]
    return Case(records, attributes, impossible, statements)


def _sections(content: Mapping[str, Any], key: str) -> list[tuple[Any, str]]:
    if not isinstance(sections := content.get(key, []), list):
        raise InputError(f"[{key}]: this section can be repeated.\nWrite it as [[{key}]].")
    return [(section, f"[[{key}]] number {n}") for n, section in enumerate(sections, 1)]


def _attribute(name: str, domain: Any) -> StatementAttribute:
    place = f"[attributes] {name}"
    if isinstance(domain, Mapping) and {"from", "to"} <= set(domain):
        return StatementAttribute(
            name, *_whole_range(domain, place, -_LARGEST_VALUE, _LARGEST_VALUE)
        )
    if not (domain and isinstance(domain, list) and all(isinstance(v, str | int) for v in domain)):
        raise InputError(f"{place}: give a list of names or whole numbers, or both from and to.")
    if len(set(domain)) < len(domain):
        raise InputError(f"{place}: a value is listed twice.\nList each value once.")
    return StatementAttribute(name, 0, len(domain) - 1, tuple(domain))


def _statement(
    section: Any, place: str, attributes: list[StatementAttribute], records: int
) -> Statement:
    _table(section, place, ("name", "where", "count", "mean", "median"))

    def spans(key: str) -> dict[int, Span]:
        found = {}
        for index, value in _by_attribute(section.get(key, {}), f"{place}, {key}", attributes):
            if (attribute := attributes[index]).labels:
                raise InputError(
                    f'{place}: "{attribute.name}" has no {key}.\nDeclare it with from and to.'
                )
            found[index] = _span(value, f"{place}, {key}", attribute, rounded=key == "mean")
        return found

    return Statement(
        str(section.get("name", place)),
        _condition(section.get("where", {}), f"{place}, where", attributes),
        _whole_range(section.get("count", {}), f"{place}, count", 0, records),
        isinstance(section.get("count"), Mapping),
        spans("mean"),
        spans("median"),
    )


def _condition(where: Any, place: str, attributes: list[StatementAttribute]) -> Condition:
    def run(value: Any, attribute: StatementAttribute) -> tuple[int, int]:
        if not attribute.labels:
            return _whole_range(value, f"{place} {attribute.name}", attribute.first, attribute.last)
        if value not in attribute.labels:
            advice = suggestion(str(value), map(str, attribute.labels))
            raise InputError(
                f'{place}: {quoted(value)} is no value of "{attribute.name}".\n{advice}'
            )
        return (code := attribute.labels.index(value)), code

    return {
        index: [run(v, attributes[index]) for v in (given if isinstance(given, list) else [given])]
        for index, given in _by_attribute(where, place, attributes)
    }


def _by_attribute(
    given: Any, place: str, attributes: list[StatementAttribute]
) -> list[tuple[int, Any]]:
    names = [attribute.name for attribute in attributes]
    return [(names.index(name), value) for name, value in _table(given, place, names).items()]


def _table(given: Any, place: str, keys: Sequence[str] | None = None) -> Mapping[str, Any]:
    if not isinstance(given, Mapping):
        raise InputError(f"{place}: this must be a table of keys, such as {{ age = 30 }}.")
    for key in given:
        if keys is not None and key not in keys:
            raise InputError(f"{place}: there is no key {quoted(key)}.\n{suggestion(key, keys)}")
    return given


def _ends(given: Any, place: str, least: int, most: int) -> tuple[Any, Any]:
    if not isinstance(given, Mapping):
        return given, given
    _table(given, place, ("from", "to"))
    return given.get("from", least), given.get("to", most)


def _whole_range(given: Any, place: str, least: int, most: int) -> tuple[int, int]:
    first, last = _ends(given, place, least, most)
    if type(first) is not int or type(last) is not int or not least <= first <= last <= most:
        raise InputError(
            f"{place}: give a whole number from {least:,} to {most:,}, or a rising range of them "
            "such as { from = 0, to = 2 }."
        )
    return first, last


def _span(given: Any, place: str, attribute: StatementAttribute, rounded: bool) -> Span:
    """A rounded number stands for all that round half up to it, at the digits written."""
    ends = _ends(given, place, attribute.first, attribute.last)
    low, high = (Decimal(str(end) if type(end) in (int, float, Decimal) else "nan") for end in ends)
    decimals = [-int(end.as_tuple().exponent) for end in (low, high) if end.is_finite()]
    if len(decimals) < 2 or not attribute.first <= low <= high <= attribute.last:
        raise InputError(
            f"{place} {attribute.name}: give a number from {attribute.first:,} to "
            f"{attribute.last:,}, or a rising range of them such as {{ from = 30, to = 40 }}."
        )
    if max(decimals) > _MAX_DECIMALS:
        raise InputError(f"{place} {attribute.name}: round it to {_MAX_DECIMALS} decimals.")
    if isinstance(given, Mapping) or not rounded:
        return Span(Fraction(low), Fraction(high))
    half = Fraction(10) ** -decimals[0] / 2
    return Span(Fraction(low) - half, Fraction(low) + half, excludes_high=True)
