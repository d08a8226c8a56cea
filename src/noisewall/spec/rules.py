"""The rules that tie one section of a spec to another."""

import re
from collections.abc import Iterable, Sequence

from noisewall.errors import InputError, check_among, listing
from noisewall.spec.figure_rules import check_figures, microdata_columns
from noisewall.spec.household_rules import check_section
from noisewall.spec.model import Spec
from noisewall.spec.spelling import column_key

ROOT = "all"
TOTAL, DETAILED = "total", "detailed"

_OUTPUT_COLUMNS = ("count", "low", "high")
_LONGEST_FILE_NAME = 255 - len(".parquet.unfinished")
_UNSAFE_FILE_NAME = re.compile(r'[\x00-\x1f<>:"/\\|?*]|^[. ]|[. ]$|^$|.{81}')


def check_rules(spec: Spec) -> None:
    """Refuse a spec whose sections do not fit together."""
    _check_columns(spec)
    for name, grouping in spec.groupings.items():
        problem = f'[groupings] {name}: "{grouping.of}" is not in [attributes]'
        check_among(grouping.of, spec.attributes, problem)
    _check_file_names("[tables]", spec.tables)
    if spec.households:
        check_section(spec, spec.households)
        _check_file_names("[households]", [*spec.tables, *spec.households.table_names])
    if spec.data.max_rows and not spec.data.id:
        raise InputError("[data] max_rows: it limits the rows of a person.\nName their key as id.")
    if spec.data.coordinates and not (
        spec.geography and (spec.geography.shapes or spec.geography.grid)
    ):
        raise InputError(
            "[data] coordinates: nothing says where the units lie.\n"
            "Add shapes or a grid under [geography]."
        )
    _check_file_names("[geography]", spec.level_columns + spec.areas)
    for name, attributes in spec.tables.items():
        check_attributes(spec, f"[tables] {name}", attributes)
        if level := spec.table_sections[name].down_to:
            _check_level(spec, f"[tables] {name} down_to", level)
    for number, bound in enumerate(spec.bounds, 1):
        check_attributes(spec, f"[[bounds]] number {number} where", bound.where)
    for number, where in enumerate(spec.impossible, 1):
        check_attributes(spec, f"[[impossible]] number {number}", where)
    check_figures(spec)
    _check_invariants(spec)
    _check_budget(spec)
    _check_workload(spec)
    for number, target in enumerate(spec.targets, 1):
        place = f"[[targets]] number {number}"
        check_attributes(spec, place, invariant_attributes(spec, target.table))
        _check_level(spec, place, target.level, spec.areas)
    if spec.number_columns and not spec.geography:
        raise InputError(
            f'[geography]: the section is missing, so there is no column "{spec.number_columns[0]}"'
            ".\nAdd a geography, or remove the bound or size_hint that names the column."
        )


def check_confirmed(spec: Spec) -> None:
    """Refuse lists that were drafted from the records and not yet confirmed as public."""
    unconfirmed = [f"[attributes] {name}" for name, d in spec.attributes.items() if not d.confirmed]
    for name, domain in spec.households.attributes.items() if spec.households else ():
        unconfirmed += [f"[households.attributes] {name}"] * (not domain.confirmed)
    unconfirmed += [f"[amounts] {name}" for name, own in spec.amounts.items() if not own.confirmed]
    of_queries = [("[query.columns]", spec.query.columns)]
    of_queries += [(f"[query.private] {n}", own.columns) for n, own in spec.query.private.items()]
    for place, columns in of_queries:
        unconfirmed += [f"{place} {name}" for name, own in columns.items() if not own.confirmed]
    unconfirmed += ["[weights]"] * bool(spec.weights and not spec.weights.confirmed)
    if spec.geography and not spec.geography.confirmed:
        unconfirmed.insert(0, "[geography]")
    if unconfirmed:
        raise InputError(
            f"{listing(unconfirmed)}: read from the records, and still unconfirmed. A value that "
            "is listed only because someone has it would disclose that person.\n"
            "Make each list one that you could have written without the records, then set "
            "confirmed = true."
        )


def check_attributes(spec: Spec, place: str, names: Iterable[str]) -> None:
    for name in names:
        check_among(name, spec.dimensions, f'{place}: "{name}" is not in [attributes]')


def query_attributes(spec: Spec, query: str) -> list[str]:
    if query in (TOTAL, DETAILED):
        return list(spec.attributes) if query == DETAILED else []
    return [name.strip() for name in query.split("*")]


def query_name(spec: Spec, attributes: Sequence[str]) -> str:
    """Return the name of the query that counts by these attributes."""
    is_all = attributes and set(spec.attributes) <= set(attributes)
    return DETAILED if is_all else "*".join(attributes) or TOTAL


def invariant_attributes(spec: Spec, table: list[str]) -> list[str]:
    """Return the attributes of an invariant or a target, which may name a published table."""
    if len(table) == 1 and table[0] not in spec.dimensions and table[0] in spec.tables:
        return spec.tables[table[0]]
    return table


def _check_columns(spec: Spec) -> None:
    published = [("[geography]", name) for name in spec.level_columns + spec.areas]
    for place, name in published:
        if name.startswith("^") and name.endswith("$"):  # Polars takes it for a pattern.
            raise InputError(f'{place}: "{name}" cannot name places.\nRename the column.')
        if name.casefold() == ROOT:
            raise InputError(f'{place}: "{ROOT}" is the name of the root.\nRename the column.')
    for place, names in (("[attributes]", spec.attributes), ("[groupings]", spec.groupings)):
        for name in names:
            if name in (TOTAL, DETAILED) or "*" in name or not name.strip():
                raise InputError(f'{place}: "{name}" would read as a query.\nRename the column.')
            published.append((place, name))
    for place, name in microdata_columns(spec):
        if not name.strip() or (name.startswith("^") and name.endswith("$")):
            raise InputError(f'{place}: "{name}" cannot name an amount.\nRename it, with column.')
        published.append((place, name))
    for place, name in published:
        if name.casefold() in _OUTPUT_COLUMNS:
            raise InputError(f'{place}: tables have a column "{name}" already.\nRename yours.')
    own = [(f"[data] {key}", name) for key in ("count", "id") if (name := getattr(spec.data, key))]
    first_use: dict[str, str] = {}
    for place, name in published + own:
        if column_key(name) in first_use:
            raise InputError(
                f'{place}: the column "{name}" is in {first_use[column_key(name)]} already.\n'
                "Give each column one role."
            )
        first_use[column_key(name)] = place
    for name in set(spec.number_columns) & set(spec.level_columns + spec.areas):
        raise InputError(
            f'[geography]: "{name}" names places, so it cannot serve as a bound or size_hint.\n'
            "Use a column of counts."
        )


def _check_file_names(place: str, names: Iterable[str]) -> None:
    seen = set()
    for name in names:
        if _UNSAFE_FILE_NAME.search(name) or name.casefold() in seen:
            raise InputError(
                f'{place}: "{name}" cannot be the name of a file of its own.\nUse up to 80 '
                "letters, digits, - and _, and names that differ by more than letter case."
            )
        if len(name.encode(errors="replace")) > _LONGEST_FILE_NAME:
            raise InputError(
                f'{place}: "{name}" is too long for the name of a file.\nShorten it to '
                f"{_LONGEST_FILE_NAME} bytes; a letter outside ASCII takes two to four."
            )
        seen.add(name.casefold())


def _check_level(spec: Spec, place: str, level: str, areas: Iterable[str] = ()) -> None:
    """Refuse a name that is neither a level nor one of the `areas` that may stand for one."""
    kind = "an area, not a level" if level in spec.areas else "not a level"
    check_among(level, [ROOT, *spec.level_columns, *areas], f'{place}: "{level}" is {kind}')


def _check_invariants(spec: Spec) -> None:
    for number, invariant in enumerate(spec.invariants, 1):
        place = f"[[invariants]] number {number}"
        check_attributes(spec, place, invariant_attributes(spec, invariant.table))
        _check_level(spec, place, invariant.level)
    if spec.invariants and spec.privacy.neighbors != "replace":
        raise InputError(
            "[[invariants]]: an exact count reveals that a record was added or removed.\nSet "
            'neighbors = "replace" under [privacy], or remove the invariants.'
        )
    if spec.invariants and spec.data.unknown == "drop":
        raise InputError(
            '[[invariants]]: with unknown = "drop", an exact count reveals how many records were '
            'dropped.\nSet unknown = "error" under [data], or remove the invariants.'
        )
    if spec.invariants and spec.data.max_rows:
        raise InputError(
            "[[invariants]]: with max_rows, an exact count reveals how many rows a person has.\n"
            "Remove max_rows under [data], or the invariants."
        )


def _check_workload(spec: Spec) -> None:
    for table, section in spec.workload.items():
        check_among(table, spec.tables, f'[workload]: "{table}" is not in [tables]')
        for name in section.ranges:
            problem = f'[workload] {table}: the table has no "{name}" to take ranges of'
            check_among(name, spec.tables[table], problem)
    for table, names in spec.tables.items() if spec.workload else ():
        sources = [spec.groupings[name].of if name in spec.groupings else name for name in names]
        if len(set(sources)) < len(sources):
            raise InputError(
                f"[workload]: the table {table} counts by one attribute in two ways.\n"
                "Keep the finer of them."
            )


def _check_budget(spec: Spec) -> None:
    budget = spec.budget
    for section in ("levels", "queries", "priorities", "caps"):
        for name in getattr(budget, section) or ():
            _check_level(spec, f"[budget.{section}]", name, spec.areas)
    if isinstance(budget.sparse_from, str):
        _check_level(spec, "[budget] sparse_from", budget.sparse_from)
    if budget.levels is not None:
        if not any(share for name, share in budget.levels.items() if name not in spec.areas):
            raise InputError("[budget.levels]: no level has a share.\nGive one a share above 0.")
        if budget.priorities or budget.caps:
            raise InputError(
                "[budget]: priorities and caps steer the default split, which [budget.levels] "
                "replaces.\nRemove one or the other."
            )
    for level, queries in budget.queries.items():
        place = f"[budget.queries.{level}]"
        for query in queries:
            names = query_attributes(spec, query)  # bands are checked once they are known
            check_attributes(spec, place, (n for n in names if not (spec.workload and "/" in n)))
        if level in spec.areas and set(queries) != {TOTAL}:
            raise InputError(f"{place}: an area is measured by its total alone.\nList only total.")
        if not any(queries.values()):
            raise InputError(
                f"{place}: no query has a share.\n"
                "Give one a share above 0, or leave the level out of [budget.levels]."
            )
