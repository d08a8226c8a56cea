"""The private tables of SQL, with every declared column checked, whatever the query."""

import re

import numpy as np
import polars as pl

from noisewall.compute.arrays import Ints
from noisewall.errors import InputError, KernelError, counted, log, quoted
from noisewall.io.leaves import LeafFinder
from noisewall.io.records import RECORDS, counted_batches, sections_at
from noisewall.io.values import as_text
from noisewall.privacy.records.coding import Coder
from noisewall.spec.fields import Field, Parent, PrivateRelation, Relations, times_as_numbers

COLUMN = re.compile(r"t\d+_[a-z]\d+(_bin)?")  # no column of the kernel's own has such a name


def read_tables(declared: Relations, quiet: bool) -> dict[str, pl.DataFrame]:
    """A table NAME of people's rows gets NAME_person, a number that is the same in every table,
    and NAME_own, which depends on the key alone. One with a count gets `weight`."""
    rules, (first, *others) = declared.spec.data, declared.private
    are_keyed = all(bool(own.key) != bool(own.parent) and not own.count_column for own in others)
    if (first.key, first.count_column, first.parent) != (rules.id, rules.count, None):
        raise KernelError("the records are read by the spec's own key and count")
    if others and not (are_keyed and rules.id):
        raise KernelError("every row of another table needs one owner")
    frames = {own.stored: read_table(declared, own, quiet) for own in declared.private}
    if rules.id is None:
        return frames
    keyed = [own.stored for own in declared.private if own.key]
    keys = pl.concat((frames[name].select("key") for name in keyed), how="vertical_relaxed")
    people = own = keys.to_series()
    if people.dtype == pl.String:
        own = _numbered(people)
        people = people.cast(pl.Categorical(pl.Categories.random())).to_physical().cast(pl.Int64)
    start = 0
    for name in keyed:
        part, start = slice(start, start + frames[name].height), start + frames[name].height
        frames[name] = frames[name].drop("key").with_columns(person=people[part], own=own[part])
    for relation in others:
        if relation.parent:
            frames[relation.stored] = _with_owners(
                declared, relation, relation.parent, frames, quiet
            )
    for relation in declared.private:
        name, frame = relation.stored, frames[relation.stored]
        links = (frame[own.stored] for own in relation.fields if own.kind == "key")
        frame = frame.with_columns((_numbered(own).hash() // 2**11).cast(float) for own in links)
        frames[name] = frame.rename({own: f"{name}_{own}" for own in ("person", "own")})
    return frames


def _numbered(keys: pl.Series) -> pl.Series:
    """Return a number for each key, which no other key has a part in."""
    if keys.dtype != pl.String:
        return keys
    return keys.cast(pl.Int64, strict=False).fill_null(keys.hash().reinterpret(signed=True))


def _with_owners(
    declared: Relations,
    relation: PrivateRelation,
    parent: Parent,
    frames: dict[str, pl.DataFrame],
    quiet: bool,
) -> pl.DataFrame:
    rows, owners = frames[relation.stored], frames[parent.table].select(parent.key, "person", "own")
    fields = {own.stored: own.column.name for table in declared.private for own in table.fields}
    name, key = quoted(fields[parent.own_key]), quoted(fields[parent.key])
    if rows[parent.own_key].dtype != owners[parent.key].dtype:
        rows, owners = rows.cast({parent.own_key: pl.String}), owners.cast({parent.key: pl.String})
    found = rows.join(
        owners.rename({parent.key: parent.own_key}), parent.own_key, "left", maintain_order="left"
    )
    if not len(lost := found[parent.own_key].filter(found["person"].is_null())):
        return found
    problem = f"{name} is no {key} in {counted(len(lost), 'row')}, as with {quoted(lost[0])}"
    if declared.spec.data.unknown != "drop" and not declared.spec.data.period:
        raise InputError(f'{problem}.\nCorrect the keys, or set unknown = "drop" under [data].')
    if not quiet:
        log.warning("%s. Those rows will be dropped.", problem)
    return found.drop_nulls("person")


def read_table(declared: Relations, relation: PrivateRelation, quiet: bool) -> pl.DataFrame:
    _, source, key, count, fields, given, parent = relation
    rules, finder, parts = declared.spec.data, LeafFinder(declared.geography), []
    rules = rules.model_copy(update={"period": getattr(source, "period", None)})
    has_places = any(field.kind == "place" for field in fields)
    names = [field.column for field in fields if field.kind != "place"]
    places = declared.geography.columns if has_places else ()
    any_text = rules.keeps_some or bool(key or parent) or any(own.takes_others for own in names)
    named = [*places, *names, count, key]
    found = sections_at(declared.folder, source, named, given, any_text, declared.spec)
    targets = {own.parent.key for own in declared.private if own.parent}
    referred = {own: list[pl.DataFrame]() for own in fields if own.stored in targets}
    for table in counted_batches(found, count, whole=True):
        coder = Coder(table, rules, quiet)
        columns = [coder.keys(key).alias("key")] if key else []
        leaves = coder.leaves(finder) if has_places else np.zeros(0, int)
        columns += (_values(coder, field, leaves).alias(field.stored) for field in fields)
        if count or not columns:
            columns.append(table[RECORDS].alias("weight"))
        frame = with_one_zero(pl.DataFrame(columns))
        parts.append(frame if coder.fits.all() else frame.filter(coder.fits))
        for own, keys in referred.items():
            keys.append(frame.select(own.stored).drop_nulls())
    for own, keys in referred.items():
        _check_unique(table.name, own, pl.concat(keys, how="vertical_relaxed").to_series(), count)
    return pl.concat(parts, how="vertical_relaxed")


def with_one_zero(frame: pl.DataFrame) -> pl.DataFrame:
    """Return it without -0. DuckDB runs a subquery once for 0 and -0, with whichever came first."""
    numbers = (own for own in frame if own.dtype == pl.Float64)
    odd = [own for own in numbers if np.signbit(own.filter(own == 0).to_numpy()).any()]
    return frame.with_columns(own.clone().set(own == 0, 0.0) for own in odd) if odd else frame


def _check_unique(file: str, field: Field, keys: pl.Series, count: str | None) -> None:
    """Rows that will be dropped count too, or their children would go to another owner."""
    place = f"{file}, column {quoted(field.column.name)}: another table refers to it, and"
    if count:
        raise InputError(f"{place} a row stands for several records.\nRemove [data] count.")
    if keys.n_unique() < len(keys):
        example = quoted(keys.filter(keys.is_duplicated())[0])
        raise InputError(f"{place} {example} stands in several rows.\nGive each row its own key.")


def _values(coder: Coder, field: Field, leaves: Ints) -> pl.Series:
    """The code -1 gives the last value, in a row that is dropped."""
    if not COLUMN.fullmatch(field.stored):
        raise KernelError(f"{field.stored} is no name for a column")
    if field.kind == "text":
        return as_text(coder.table[field.column.name]).str.normalize("NFC")
    if field.kind == "place":
        return field.values.gather(leaves)
    if field.kind == "category":
        return field.values.gather(coder.categories(field.column))
    if field.kind == "key":
        return coder.keys(field.column.name)
    if field.kind in ("date", "datetime"):
        values = coder.times(field.column)
        return times_as_numbers(values.dt.date() if field.kind == "date" else values).clip(
            *field.clipped
        )
    values = coder.values(field.column, field.kind == "whole")
    if field.column.is_time:
        return times_as_numbers(values)
    return values.cast(pl.Float64).clip(*field.clipped)
