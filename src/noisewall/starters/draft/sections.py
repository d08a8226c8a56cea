"""The sections of a draft, as lines of text."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import starmap
from typing import Any

from noisewall.errors import quoted
from noisewall.spec.spelling import column_key
from noisewall.starters.draft.attribute import Attribute, LeftOut
from noisewall.starters.draft.places import Places
from noisewall.starters.draft.tables import Proposal
from noisewall.starters.draft.text import comment, commented, line

RESERVED = ("count", "low", "high", "total", "detailed")
_LONGEST_STEM = 50  # of a file's name, in letters of up to four bytes

_ON_TABLES = (
    "Keep the tables that you need, since each one takes budget from the others. A relation that "
    "no table shows is not measured. This choice used only the lists above and a rough size of "
    "{records:,} records, and gives away no more than they do. If that size is a secret, choose "
    "the tables yourself."
)
_ON_LEVELS = " down_to stops a table above the levels at which noise would drown it."


class Names:
    """This hands out names that differ from each other, however loosely they are compared."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken = set(map(column_key, taken))

    def new(self, *wishes: str) -> str:
        """Return the first wish that is free, or else the last with a number."""
        numbered = (f"{wishes[-1]}_{number}" for number in range(2, len(self._taken) + 3))
        name = next(own for own in (*wishes, *numbered) if column_key(own) not in self._taken)
        self._taken.add(column_key(name))
        return name


def file_stem(name: str) -> str:
    return "".join(letter if letter.isalnum() else "_" for letter in name)[:_LONGEST_STEM]


def named(columns: Mapping[str, Attribute], taken: Iterable[str]) -> dict[str, Attribute]:
    """Give the attributes and their groupings names that a spec allows beside those `taken`."""
    names, found = Names([*taken, *RESERVED, ""]), {}
    for column, attribute in columns.items():
        name = names.new(column.replace("*", "_"), f"{file_stem(column)}_value")
        stored_as = {"column": column} if name != column else {}
        found[name] = replace(attribute, domain=stored_as | attribute.domain)
    dates = sum(any("by" in (g.rule or ()) for g in own.groupings) for own in found.values())
    for name, attribute in found.items():
        groupings, of_list = [], {}
        for grouping in attribute.groupings:
            if grouping.rule is None:
                is_clear = attribute.codes is None and grouping.name.isalpha()
            else:
                is_clear = "by" in grouping.rule and dates == 1
            wishes = [grouping.name] * is_clear + [f"{name}_{file_stem(grouping.name)}"]
            groupings.append(replace(grouping, name=names.new(*wishes)))
            if grouping.rule is None:
                of_list[groupings[-1].name] = grouping.name
        domain = attribute.domain | ({"groupings": of_list} if of_list else {})
        found[name] = replace(attribute, domain=domain, groupings=tuple(groupings))
    return found


def data_lines(
    source: Mapping[str, Any],
    count: str | None,
    warning: str | None,
    drops: bool,
    period: list[str],
) -> list[str]:
    lines = ["[data]", *starmap(line, source.items())]
    lines += [] if source else ["# There is no path, so give the records as data=frame."]
    lines += [comment(f"WARNING: {warning}")] if warning else []
    lines += [line("count", count)] if count else []
    lines += ['unknown = "drop"  # Remove this once the rows noted below are corrected.'] * drops
    return [
        *lines,
        *period,
        '# id = "..."  # the column that identifies a person, if there is one',
        "",
    ]


def geography_lines(source: Mapping[str, Any], places: Places) -> list[str]:
    lines = ["[geography]", *starmap(line, source.items()), line("levels", places.leaves.columns)]
    lines += [comment(places.note)] if places.note else []
    if places.note or places.public is None:
        lines += [
            "confirmed = false" + "  # add the places where nobody lives" * (not places.public)
        ]
    return [*lines, ""]


def attribute_lines(attributes: Mapping[str, Attribute], left: Mapping[str, LeftOut]) -> list[str]:
    lines = ["[attributes]", *_entries(attributes)]
    lines += [""] if left else []
    for column, own in left.items():
        reason = f"{quoted(column)} is left out, because {own.reason}."
        if own.otherwise:
            lines += [comment(f"{reason} If it is not one, add:")]
            lines += [commented(line(column, _entry(own.otherwise)))]
        else:
            lines += [comment(reason)]
    return [*lines, ""]


def query_lines(columns: Mapping[str, Attribute]) -> list[str]:
    advice = "A value beyond a bound counts as the bound. The noise of a sum grows with the bounds."
    return ["[query.columns]", comment(advice), *_entries(columns), ""] if columns else []


def grouping_lines(attributes: Mapping[str, Attribute]) -> list[str]:
    lines = [
        line(grouping.name, {"of": name, **grouping.rule})
        for name, attribute in attributes.items()
        for grouping in attribute.groupings
        if grouping.rule
    ]
    return ["[groupings]", *lines, ""] if lines else []


def table_lines(
    tables: list[Proposal], records: int, others: list[tuple[str, dict[str, Any]]]
) -> list[str]:
    names, kept, offered = Names(), list[str](), list[str]()
    for table in tables:
        name = names.new("by_" + file_stem("_".join(table.by)) if table.by else "total")
        by = list(table.by)
        entry = line(name, {"by": by, "down_to": table.down_to} if table.down_to else by)
        (offered if table.is_too_sparse else kept).append(entry)
    kept += [line(names.new(file_stem(name)), entry) for name, entry in others]
    advice = _ON_TABLES.format(records=records) + _ON_LEVELS * any(own.down_to for own in tables)
    heading = [comment("These would be mostly noise at any level:")] if offered else []
    return [comment(advice), "[tables]", *kept, *heading, *map(commented, offered), ""]


def estimate_lines(size_hint: str | None, records: int) -> list[str]:
    lines = ["[estimate]", *([line("size_hint", size_hint)] if size_hint else [])]
    advice = "Once you give a round figure that is public, release can tell which tables are noise."
    return [*lines, comment(advice), commented(line("records", records)), ""]


def _entries(attributes: Mapping[str, Attribute]) -> Iterator[str]:
    for name, attribute in attributes.items():
        if attribute.note:
            yield comment(f"{name}: {attribute.note}")
        yield line(name, _entry(attribute))


def _entry(attribute: Attribute) -> dict[str, Any]:
    return attribute.domain | ({} if attribute.is_public else {"confirmed": False})
