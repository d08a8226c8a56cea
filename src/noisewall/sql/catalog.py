"""The tables and columns that SQL may name, from the spec and public files alone."""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, cast

import numpy as np
import polars as pl

from noisewall.errors import InputError, check_among, quoted, suggestion
from noisewall.io.copies import check_shapes_apart
from noisewall.io.places import read_geography
from noisewall.io.public import read_public
from noisewall.spec.asking import QueryColumn
from noisewall.spec.column import Column
from noisewall.spec.domains import ColumnSection
from noisewall.spec.fields import Parent, times_as_numbers
from noisewall.spec.geography import Geography
from noisewall.spec.grouping import Grouping
from noisewall.spec.loading import LoadedSpec, blaming
from noisewall.spec.model import Spec
from noisewall.spec.rules import check_confirmed
from noisewall.spec.spelling import column_key
from noisewall.sql.foreign_keys import with_links
from noisewall.sql.ranges import Range
from noisewall.sql.relations import Relation, of_domain, public_relation
from noisewall.sql.terms import Kind, QueryError, SqlColumn

DATA = "data"
MAX_GROUPS = 250_000


@dataclass(frozen=True)
class Catalog:
    spec: Spec
    geography: Geography
    relations: tuple[Relation, ...]  # the records come first
    parents: Mapping[str, Parent]  # of the tables with a foreign key, by their stored names

    @classmethod
    def declared(cls, loaded: LoadedSpec, tables: Mapping[str, Any], data: Any) -> "Catalog":
        """`tables` and `data` hold data frames or paths to use in place of the spec's."""
        spec, section = loaded.spec, loaded.spec.query
        for name in tables:
            problem = f'the table "{name}" is in neither [query.private] nor [query.public]'
            check_among(name, [*section.private, *section.public], problem)
        for given in (data, *(tables[name] for name in section.private if name in tables)):
            check_shapes_apart(loaded, given)
        geography, key = read_geography(spec, loaded.folder), spec.data.id
        with blaming(loaded.name):
            check_confirmed(spec)
            relations = [_private(DATA, "t0", list(_data_columns(spec, geography)), key)]
            for name, table in section.private.items():
                if key is None:
                    raise InputError(
                        f"[query.private] {name}: nothing ties its rows to a person.\n"
                        "Name the person's key as id under [data]."
                    )
                stored = f"t{len(relations)}"
                columns = list(_declared_columns(stored, table.columns))
                relations.append(
                    _private(name, stored, columns, None if table.foreign_key else table.id or key)
                )
            references = {
                n: own.foreign_key for n, own in section.private.items() if own.foreign_key
            }
            relations, parents = with_links(
                {own.name: own for own in relations}, references, section.table
            )
        for name, source in section.public.items():
            rows = read_public(name, source, loaded.folder, tables.get(name))
            relations.append(public_relation(name, f"t{len(relations)}", rows))
        return cls(spec, geography, tuple(relations), parents)

    @property
    def data(self) -> Relation:
        return self.relations[0]

    def find(self, name: str, others: list[str]) -> Relation:
        """Return the table that a query names. `others` are further names that it might mean."""
        known = {own.name.casefold(): own for own in self.relations}
        known[self.spec.query.table.casefold()] = self.data
        if (relation := known.get(name.casefold())) is None:
            raise QueryError(
                f"there is no table {quoted(name)}.\n{suggestion(name, [*known, *others])}"
            )
        unit, key = self.spec.row_unit, relation.unit_key
        if unit.kind == "household" and key and column_key(key) != unit.key:
            raise QueryError(
                f'households are protected, but the rows of "{relation.name}" go by '
                f"{quoted(key)}.\nThe steward must give that table the household's key, "
                f"{quoted(self.data.key)}, and remove its id under [query.private]."
            )
        return relation

    @cached_property
    def digest(self) -> str:
        """Of the public files."""
        frames = [self.geography.leaves, *(relation.public for relation in self.relations)]
        texts = (frame.write_csv() for frame in frames if frame is not None and frame.width)
        return hashlib.sha256("\0".join(texts).encode()).hexdigest()


def grouping(spec: Spec, name: str) -> tuple[Column, Grouping]:
    """Return the attribute that a grouping groups, and the grouping."""
    section = spec.groupings[name]
    fine = Column.declared(section.of, spec.attributes[section.of])
    return fine, Grouping.declared(name, section, fine, 0)


def stored_values(column: Column) -> pl.Series:
    """Return a column's categories in the type in which they are kept."""
    return _kept(column.column().alias(""))


def _kept(values: pl.Series) -> pl.Series:
    if values.dtype.is_numeric():
        return values.cast(pl.Float64)
    if values.dtype == pl.String:
        return values.cast(pl.Enum(values.drop_nulls().unique(maintain_order=True)))
    return values


def _private(name: str, stored: str, columns: list[SqlColumn], key: str | None) -> Relation:
    seen = {column_key(key)} if key else set()
    for column in columns:
        if column_key(column.name) in seen:
            raise InputError(
                f'[query]: the table {name} has a column "{column.name}" already.\n'
                "Declare each column once."
            )
        seen.add(column_key(column.name))
    return Relation(name, stored, tuple(columns), key, unit_key=key)


def _data_columns(spec: Spec, geography: Geography) -> Iterator[SqlColumn]:
    places = {name: f"t0_p{n}" for n, name in enumerate(spec.level_columns + spec.areas)}
    leaves = geography.leaves.select(*places).rename(places)
    for name, stored in places.items():
        yield of_domain(name, stored, leaves)
    for number, (name, domain) in enumerate(spec.attributes.items()):
        yield _attribute_column(name, f"t0_a{number}", domain)
    for number, name in enumerate(spec.groupings):
        yield _of_values(name, f"t0_g{number}", grouping(spec, name)[1].coarse.column())
    yield from _declared_columns("t0", spec.query.columns)


def _attribute_column(name: str, stored: str, domain: ColumnSection) -> SqlColumn:
    attribute = Column.declared(name, domain)
    nullable = attribute.missing is not None
    if steps := attribute.steps:
        kind = cast(Kind, steps.kind if steps.is_time else "number")
        ticks = steps.ticks if len(steps) <= MAX_GROUPS else (steps.ticks[0], steps.ticks[-1])
        values = steps.series(np.array(ticks))
        values = times_as_numbers(values) if steps.is_time else values
        if len(steps) <= MAX_GROUPS:
            return _of_values(name, stored, values.extend_constant(None, int(nullable)), kind)
        return SqlColumn(
            name, stored, kind, Range(*map(float, values)), steps.kind != "decimal", nullable
        )
    if not attribute.edges:
        return _of_values(name, stored, attribute.column())
    bins = _of_whole_numbers(name, f"{stored}_bin", Range(0, len(attribute) - 1), False)
    ends, labels = Range(attribute.edges[0], attribute.edges[-1]), tuple(attribute.column())
    return SqlColumn(
        name, stored, "number", ends, nullable=nullable, bins=replace(bins, labels=labels)
    )


def _declared_columns(table: str, columns: Mapping[str, QueryColumn]) -> Iterator[SqlColumn]:
    for number, (name, declared) in enumerate(columns.items()):
        stored, ends = f"{table}_c{number}", Range(declared.low, declared.high)
        if declared.values:
            yield _of_values(name, stored, Column.for_queries(name, declared).column())
        elif declared.type in ("whole", "date", "datetime"):
            kind = cast(Kind, declared.type.replace("whole", "number"))
            yield _of_whole_numbers(name, stored, ends, declared.missing, kind)
        else:
            yield SqlColumn(
                name, stored, cast(Kind, declared.type), ends, nullable=declared.missing
            )


def _of_whole_numbers(
    name: str, stored: str, ends: Range, nullable: bool, kind: Kind = "number"
) -> SqlColumn:
    if ends.high - ends.low < MAX_GROUPS:
        values = pl.int_range(int(ends.low), int(ends.high) + 1, eager=True)
        return _of_values(name, stored, values.extend_constant(None, int(nullable)), kind)
    return SqlColumn(name, stored, kind, Range(*map(float, ends)), True, nullable)


def _of_values(name: str, stored: str, values: pl.Series, kind: Kind | None = None) -> SqlColumn:
    return of_domain(name, stored, _kept(values.alias(stored)).to_frame(), kind)
