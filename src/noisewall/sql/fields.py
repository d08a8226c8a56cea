"""What the kernel is to read for each private table of a catalog."""

from collections.abc import Iterator
from typing import Any

import polars as pl

from noisewall.errors import InputError
from noisewall.spec.base import Source
from noisewall.spec.column import Column
from noisewall.spec.fields import Field, PrivateRelation
from noisewall.sql.catalog import Catalog, grouping, stored_values
from noisewall.sql.relations import Relation


def private_relation(catalog: Catalog, relation: Relation, given: Any) -> PrivateRelation:
    """`given` is a data frame or a path, to use in place of the spec's."""
    spec, is_data = catalog.spec, relation is catalog.data
    source: Source = spec.query.private.get(relation.name, spec.data)
    links = (Field(own.stored, Column(own.name), "key") for own in relation.links)
    fields, parent = (*_fields(catalog, relation), *links), catalog.parents.get(relation.stored)
    count = spec.data.count if is_data else None
    return PrivateRelation(
        relation.stored, source, None if parent else relation.key, count, fields, given, parent
    )


def check_paths(catalog: Catalog, given: dict[str, Any]) -> None:
    for name, table in catalog.spec.query.private.items():
        if table.path is None and given.get(name) is None:
            raise InputError(f'[query.private] {name} has no path.\nAdd path = "...".')


def _fields(catalog: Catalog, relation: Relation) -> Iterator[Field]:
    spec, columns = catalog.spec, {column.name: column for column in relation.columns}
    for name, declared in spec.query.private.get(relation.name, spec.query).columns.items():
        stored, column = columns[name].stored, Column.for_queries(name, declared)
        if declared.values:
            yield Field(stored, column, "category", stored_values(column))
        else:
            yield Field(stored, column, declared.type, clipped=(declared.low, declared.high))
    if relation is not catalog.data:
        return
    for name in spec.level_columns + spec.areas:
        yield Field(columns[name].stored, Column(name), "place", catalog.geography.column(name))
    for name, domain in spec.attributes.items():
        stored, column = columns[name].stored, Column.declared(name, domain)
        if column.ordered:
            yield Field(stored, column, "number")
        else:
            yield Field(stored, column, "category", stored_values(column))
        if bins := columns[name].bins:
            yield Field(bins.stored, column, "category", pl.Series(range(len(column))))
    for name in spec.groupings:
        fine, coarser = grouping(spec, name)
        labels = stored_values(coarser.coarse).gather(coarser.group_of_category)
        yield Field(columns[name].stored, fine, "category", labels)
