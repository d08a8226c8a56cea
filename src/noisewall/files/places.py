"""Reading the geography file, and finding each record's unit in it."""

import logging
from pathlib import Path

import numpy as np
import polars as pl

from noisewall.arrays import Floats, Ints
from noisewall.errors import InputError, quoted
from noisewall.files.numbers import read_counts, read_numbers, unclear_mark
from noisewall.files.table import ROW, Table, read_table
from noisewall.spec.facts import Facts
from noisewall.spec.geography import Geography
from noisewall.spec.loading import LoadedSpec, blaming
from noisewall.spec.model import Spec
from noisewall.spec.schema import Schema
from noisewall.spec.spelling import EXPONENT, plain, value_key

_log = logging.getLogger("noisewall")

_LEAF = "\0leaf"


def read_facts(loaded: LoadedSpec) -> Facts:
    with blaming(loaded.name):
        schema = Schema.declared(loaded.spec)
    geography = read_geography(loaded.spec, loaded.folder)
    with blaming(loaded.name):
        return Facts.of(loaded.spec, schema, geography)


def read_coordinates(loaded: LoadedSpec, geography: Geography) -> tuple[Floats, Floats] | None:
    """Each leaf's `lat` and `lon`, if the geography file has them in a form that can be read."""
    section = loaded.spec.geography
    if section is None or section.path is None:
        return None
    try:
        path = loaded.folder / Path(section.path).expanduser()
        table = read_table(path, [*geography.columns, "lat", "lon"], section)
        coordinates = [read_numbers(table, column).to_numpy() for column in ("lat", "lon")]
    except InputError:
        return None
    order = np.argsort(find_leaves(table, geography))
    return coordinates[0][order], coordinates[1][order]


def read_geography(spec: Spec, folder: Path) -> Geography:
    """The geography, with only the columns that the spec names."""
    if spec.geography is None:
        return Geography.of(pl.DataFrame(), [])
    if spec.geography.path is None:
        raise InputError('[geography] has no path.\nAdd path = "..." for the list of units.')
    levels, named = spec.level_columns, spec.level_columns + spec.areas
    path = folder / Path(spec.geography.path).expanduser()
    table = read_table(path, named + spec.number_columns, spec.geography)
    if table.frame.is_empty():
        raise InputError(f"{path} has no rows.\nList every smallest unit, empty ones too.")
    leaves = pl.DataFrame([place_names(table, column) for column in named])
    _check_paths(table, leaves, levels)
    for depth, level in enumerate(levels[:-1]):
        check_letter_case(table, leaves, levels[:depth], level)
    for area in spec.areas:
        check_letter_case(table, leaves, [], area)
    numbers = [read_counts(table, column, whole=False) for column in spec.number_columns]
    return Geography.of(leaves.hstack(numbers), levels)


def place_names(table: Table, column: str) -> pl.Series:
    """Names as they are in the file, less what a spreadsheet does to whole numbers."""
    names = _as_text(table.frame[column])
    distinct = names.drop_nulls().unique(maintain_order=True)
    if distinct.str.contains(r"[^!-~]").any():
        spellings = names.drop_nulls().value_counts(sort=True, name=_LEAF)[column]
        usual = {plain(name): name for name in reversed(spellings.to_list())}
        names = names.replace({name: usual[plain(name)] for name in distinct})
    if distinct.str.contains(r"^\d+$").all():
        return names
    marks = r", \u00a0\u202f" + ("." if table.decimal != "." else "")
    if distinct.str.contains(r"^(\d+|[1-9]\d*\.0|0\.0)$").all():
        restored = names.str.strip_suffix(".0")
    elif distinct.str.contains(rf"^(\d+|{EXPONENT})$").all():
        restored = names.replace({name: value_key(name) for name in distinct if "+" in name})
    elif distinct.str.contains(rf"^(\d{{1,3}}|0\d+|[1-9]\d{{0,2}}([{marks}]\d{{3}})+)$").all():
        if table.decimal is None and (pointed := names.str.contains(".", literal=True)).any():
            raise unclear_mark(table, column, pointed)
        restored = names.str.replace_all(r"\D", "")
    else:
        return names
    if restored.n_unique() < names.n_unique():
        return names
    changed = (names != restored).arg_true()[0]
    example = f"{quoted(names[changed])} as {quoted(restored[changed])}"
    _log.warning('%s, column "%s": read as whole numbers, %s.', table.name, column, example)
    return restored


def find_leaves(table: Table, geography: Geography) -> Ints:
    """Each row's leaf, or -1. Paths that match no leaf exactly may match one loosely."""
    levels = list(geography.columns)
    if not levels:
        return pl.zeros(table.frame.height, pl.Int64, eager=True).to_numpy()
    paths = pl.DataFrame([_as_text(table.frame[level]) for level in levels])
    known = pl.DataFrame(geography.paths(geography.lowest)).with_row_index(_LEAF)
    leaves = _look_up(paths, known)
    lost_zeros = any(table.frame[level].dtype.is_numeric() for level in levels)
    if leaves.has_nulls() or lost_zeros:
        loose = _loosely(known[levels])
        shared = loose.is_duplicated()
        loose_paths = _loosely(paths)
        loose_leaves = _look_up(loose_paths, loose.with_row_index(_LEAF).unique(levels))
        respelt = lost_zeros or (leaves.is_null() & loose_leaves.is_not_null()).any()
        if respelt and (unclear := shared.gather(loose_leaves).fill_null(False)).any():
            first = table.first(unclear)
            raise InputError(
                f"{table.name}: {describe_path(first, levels)} on {table.place(first[ROW])} could "
                "be several units, whose names differ only by leading zeros or letter case.\n"
                "Store the names as text, spelt exactly as in the geography file."
            )
        leaves = leaves.fill_null(loose_leaves)
    return leaves.cast(pl.Int64).fill_null(-1).to_numpy()


def describe_path(row: dict[str, object], levels: list[str]) -> str:
    return ", ".join(
        f"{level} {quoted('' if row[level] is None else row[level])}" for level in levels
    )


def _as_text(values: pl.Series) -> pl.Series:
    if values.dtype.is_float():
        return values.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    return values.cast(pl.String).str.strip_chars().replace("", None)


def _loosely(paths: pl.DataFrame) -> pl.DataFrame:
    return pl.DataFrame(
        names.replace({name: value_key(name) for name in names.drop_nulls().unique()})
        for names in paths
    )


def _look_up(paths: pl.DataFrame, known: pl.DataFrame) -> pl.Series:
    return paths.join(known, on=paths.columns, how="left", maintain_order="left")[_LEAF]


def _check_paths(table: Table, leaves: pl.DataFrame, levels: list[str]) -> None:
    for level in levels:
        if (empty := leaves[level].is_null()).any():
            raise InputError(
                f'{table.name}, column "{level}": {table.place(table.first(empty)[ROW])} has no '
                "value.\nName the unit at every level, and remove any row of totals or notes."
            )
    if (repeated := ~leaves.select(pl.struct(levels).is_first_distinct()).to_series()).any():
        first = table.first(repeated)
        raise InputError(
            f"{table.name}: {describe_path(first, levels)} is listed again on "
            f"{table.place(first[ROW])}.\nList each smallest unit once, or add the level that "
            "tells these rows apart."
        )


def check_letter_case(table: Table, leaves: pl.DataFrame, above: list[str], column: str) -> None:
    """Two spellings of one place would silently split it in two."""
    folded = leaves[column].str.to_lowercase().str.strip_suffix(".")
    if folded.n_unique() == leaves[column].n_unique():
        return
    spelt = leaves[[*above, column]].with_columns(folded.alias(_LEAF))
    usual = spelt.select(pl.col(column).first().over(*above, _LEAF)).to_series()
    if (differs := usual.ne_missing(leaves[column])).any():
        first = table.first(differs)
        raise InputError(
            f'{table.name}, column "{column}": {quoted(first[column])} on '
            f"{table.place(first[ROW])} differs from {quoted(usual.filter(differs)[0])} only by "
            "letter case or a full stop.\nSpell one place in one way, or name two places apart."
        )
