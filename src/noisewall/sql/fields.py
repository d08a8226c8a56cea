"""What the kernel is to read for each private table of a catalog."""

import math
from collections.abc import Iterator
from typing import Any

import polars as pl

from noisewall.errors import InputError
from noisewall.spec.asking import QueryColumn
from noisewall.spec.base import Source
from noisewall.spec.column import Column
from noisewall.spec.fields import Field, PrivateRelation
from noisewall.spec.model import ColumnSection
from noisewall.sql.catalog import Catalog, Relation, grouping, listed_attribute, stored_values
from noisewall.sql.terms import SqlColumn


def private_relation(catalog: Catalog, relation: Relation, given: Any) -> PrivateRelation:
    """`given` is a data frame or a path, to use in place of the spec's."""
    spec, is_data = catalog.spec, relation is catalog.data
    source: Source = spec.query.private.get(relation.name, spec.data)
    fields = tuple(_fields(catalog, relation))
    count = spec.data.count if is_data else None
    return PrivateRelation(relation.stored, source, relation.key, count, fields, given)


def check_paths(catalog: Catalog, given: dict[str, Any]) -> None:
    for name, table in catalog.spec.query.private.items():
        if table.path is None and given.get(name) is None:
            raise InputError(f'[query.private] {name} has no path.\nAdd path = "...".')


def _fields(catalog: Catalog, relation: Relation) -> Iterator[Field]:
    spec, columns = catalog.spec, {column.name: column for column in relation.columns}
    for name, declared in spec.query.private.get(relation.name, spec.query).columns.items():
        yield _declared(columns[name], declared)
    if relation is not catalog.data:
        return
    for name in spec.level_columns + spec.areas:
        by_leaf = catalog.geography.column(name)
        yield Field(columns[name].stored, tuple(spec.level_columns), "place", by_leaf)
    for name, domain in spec.attributes.items():
        yield from _attribute(columns[name], domain)
    for name in spec.groupings:
        fine, coarser = grouping(spec, name)
        labels = stored_values(coarser.coarse.column()).gather(coarser.group_of_category)
        yield Field(columns[name].stored, (fine.name,), "category", labels, fine)


def _attribute(column: SqlColumn, domain: ColumnSection) -> Iterator[Field]:
    stored, sources = column.stored, (column.name,)
    if domain.first is not None and domain.last is not None:
        # The range may be too long to list. What is no number is matched as in a release.
        low, high = domain.first, domain.last
        truths = [value for value in (0, 1) if low <= value <= high] or [low]
        listed = ColumnSection.model_validate({"values": truths, "missing": domain.missing})
        others = Column.declared(column.name, listed)
        meant = [v if type(v) is int and low <= v <= high else None for v in others.categories]
        values = pl.Series(meant, dtype=pl.Float64)
        yield Field(stored, sources, "number", values, others, (low, high), whole=True)
        return
    attribute = Column.declared(column.name, domain)
    if column.bins is None:
        yield Field(stored, sources, "category", stored_values(attribute.column()), attribute)
        return
    # A bin's label, as in published microdata, stands for its lower edge.
    edges = pl.Series([*attribute.edges[:-1], None], dtype=pl.Float64)
    accepted = attribute.edges[0], math.nextafter(attribute.edges[-1], -math.inf)
    yield Field(stored, sources, "number", edges, attribute, accepted)
    yield Field(
        column.bins.stored, sources, "category", pl.Series(range(len(attribute))), attribute
    )


def _declared(column: SqlColumn, declared: QueryColumn) -> Field:
    stored, sources = column.stored, (column.name,)
    if declared.values:
        attribute = listed_attribute(column.name, declared)
        values = stored_values(attribute.column())
        return Field(
            stored, sources, "category" if declared.other is None else "other", values, attribute
        )
    if declared.type == "text":
        return Field(stored, sources, "text")
    empty, null = Column(column.name, (None,), missing=0), pl.Series([None], dtype=pl.Float64)
    ends, whole = (declared.low, declared.high), declared.type == "whole"
    return Field(stored, sources, "number", null, empty, clipped=ends, whole=whole)
