"""Private tables whose rows reach their owner through the key of another table."""

from dataclasses import replace

from noisewall.errors import InputError, check_among
from noisewall.spec.asking import ForeignKey
from noisewall.spec.fields import Parent
from noisewall.spec.spelling import column_key
from noisewall.sql.relations import Relation
from noisewall.sql.terms import SqlColumn


def with_links(
    relations: dict[str, Relation], references: dict[str, ForeignKey], own_name: str
) -> tuple[list[Relation], dict[str, Parent]]:
    """Return the tables with the keys that join them, each after the one that it refers to, and
    by stored name how the kernel finds their owners. `own_name` is another name for the first."""
    first = next(iter(relations))
    done = {name: own for name, own in relations.items() if name not in references}
    waiting, parents = dict(references), {}
    while waiting:
        for name, reference in waiting.items():
            column, table, key = reference.column, reference.table, reference.key
            place = f"[query.private.{name}] foreign_key"
            check_among(table, {own_name, *relations}, f'{place}: "{table}" is no private table')
            if (table := first if table == own_name else table) in done:
                break
        else:
            raise InputError(
                f"{place}: the tables refer to each other in a circle.\nGive one an id."
            )
        parent, key = done[table], key or column
        del waiting[name]
        done[table], target = _with_link(parent, key, f"{table}.{key}")
        child, link = _with_link(relations[name], column, str(target.identifies))
        names_people = column_key(key) == column_key(parent.key or "")
        done[name] = replace(child, key=column if names_people else None, unit_key=parent.unit_key)
        parents[child.stored] = Parent(parent.stored, target.stored, link.stored)
    return [*done.values()], parents


def _with_link(relation: Relation, name: str, identifies: str) -> tuple[Relation, SqlColumn]:
    """Return a table in which a column is a key, and that key as the kernel reads it."""
    for link in relation.links:
        if column_key(link.name) == column_key(name):
            return relation, link
    stored = f"{relation.stored}_k{len(relation.links)}"
    link = SqlColumn(name, stored, "number", nullable=False, identifies=identifies, is_opaque=True)
    columns = tuple(
        replace(own, identifies=identifies, link=link, nullable=False)
        if column_key(own.name) == column_key(name)
        else own
        for own in relation.columns
    )
    return replace(relation, columns=columns, links=(*relation.links, link)), link
