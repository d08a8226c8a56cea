"""PRAM, or post-randomisation: each category becomes another with a known probability."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from noisewall.compute.arrays import Ints, running_starts
from noisewall.errors import InputError
from noisewall.io.values import as_text, is_missing
from noisewall.protect.arguments import Names, check_apart
from noisewall.protect.microdata.output import Protected, Protection
from noisewall.protect.microdata.randomness import RandomChoices
from noisewall.protect.microdata.records import Microdata, read_lookup
from noisewall.protect.values import find_rows
from noisewall.spec.options import number_within


def pram(
    data: Any,
    out: str | Path | None = None,
    *,
    columns: Names = (),
    keep: float | None = None,
    by: Names = (),
    matrices: Mapping[str, Any] | None = None,
    seed: int | None = None,
) -> Protected:
    """Change categories at random, with probabilities that the note states.

    Missing values stay, unless a matrix has a row for them.

    Args:
        data: The records, as a path, a data frame, or the result of another method.
        out: A new file for the result, such as a .csv or a .parquet. A note goes with it.
        columns: The columns whose values may be drawn anew from those of other records. Their
            counts stay the same on average.
        keep: The probability that a value of the `columns` is not drawn anew.
        by: Values are drawn from the records that agree on these columns.
        matrices: For other columns, a path or a table of probabilities, with a row for each old
            value and a column for each new one.
        seed: A number that makes the result repeatable, and NOT PRIVATE.

    Returns:
        A `Protected`, whose summary has the `values_changed` by column.

    Raises:
        InputError: The data or an option is wrong, a matrix lacks a value or does not add up, or
            `out` exists.
        StorageError: A file cannot be written.

    Example:
        >>> import polars as pl
        >>> from noisewall import protect
        >>> people = pl.DataFrame({"age": [21, 23, 60, 64], "job": ["vet", "vet", "vet", "cook"]})
        >>> matrix = pl.DataFrame({"from": ["vet", "cook"], "vet": [0.9, 0.2], "cook": [0.1, 0.8]})
        >>> protect.pram(people, matrices={"job": matrix}).note["settings"]["matrices"]["job"]["to"]
        ['vet', 'cook']
    """
    records, randomness = Protection(data, out, columns, by, matrices), RandomChoices(seed)
    columns, by = records.columns(columns), records.columns(by)
    matrices = records.by_column(matrices)
    if bool(columns) != (keep is not None) or not (columns or matrices) or (by and not columns):
        raise InputError("PRAM needs its probabilities.\nGive --columns with --keep, or --matrix.")
    check_apart(columns=columns, by=by, matrix=matrices)

    new, published = {}, {}
    if keep is not None:
        number_within("--keep", keep, 0, 1)
        strata = records.classes(by)
        new = {name: _redrawn(records[name], strata, keep, randomness) for name in columns}
    for name, table in matrices.items():
        new[name], published[name] = _by_matrix(records, name, read_lookup(table), randomness)
    # Analysts need the probabilities to correct their estimates.
    settings = {"columns": columns, "keep": keep, "by": by, "matrices": published}
    changed = {name: records.changes(name, column) for name, column in new.items()}
    return records.finish(records.frame(new), "pram", settings, {"values_changed": changed}, seed)


def _redrawn(column: pl.Series, strata: Ints, keep: float, randomness: RandomChoices) -> pl.Series:
    """Return a column in which some values are drawn anew from the records of their stratum."""
    present = np.flatnonzero(~is_missing(column))
    present = present[np.argsort(strata[present], kind="stable")]
    sizes = np.bincount(strata[present])
    redrawn = present[randomness.shares(len(present)) >= keep]
    source, own = np.arange(len(column)), strata[redrawn]
    source[redrawn] = present[running_starts(sizes)[own] + randomness.below(sizes[own])]
    return column.gather(source)


def _by_matrix(
    records: Microdata, name: str, matrix: Microdata, randomness: RandomChoices
) -> tuple[pl.Series, dict[str, Any]]:
    """Return a column drawn by a transition matrix, and that matrix as the note has it."""
    first, *targets = matrix.header
    old = as_text(matrix[first])
    probabilities = np.nan_to_num([matrix.numbers(new) for new in targets]).reshape(-1, len(old)).T
    sums = probabilities.sum(axis=1)
    problem = "has probabilities that are negative or do not add up to 1.\nCorrect its row."
    matrix.table.require(first, (probabilities >= 0).all(1) & (np.abs(sums - 1) <= 1e-3), problem)
    matrix.table.require(first, old.is_unique().to_numpy(), "has two rows.\nRemove one.")
    probabilities = probabilities / sums[:, None]

    column, values = records.coded(name, old.drop_nulls().to_list()), records[name]
    rows = find_rows(column.values, old)[column.codes]
    problem = f"has no row in {matrix.name}.\nAdd one."
    records.table.require(name, (rows >= 0) | is_missing(values), problem)
    # A changed value is spelt like the others of its kind, or it would stand out.
    known = find_rows(labels := pl.Series(targets), column.values)
    labels = column.values.gather(known).zip_with(pl.Series(known >= 0), labels)

    shares, drawn = randomness.shares(len(rows)), np.zeros_like(rows)
    for edges in probabilities.cumsum(axis=1).T[:-1]:
        drawn += shares >= edges[rows]
    new = labels.gather(drawn).zip_with(pl.Series(rows >= 0), as_text(values))
    if values.dtype == pl.Boolean:
        typed = new.replace_strict({"true": True, "false": False}, default=None)
    else:
        typed = new.cast(values.dtype, strict=False)
    published = {"from": old.to_list(), "to": targets, "chances": probabilities.tolist()}
    return (typed if typed.null_count() == new.null_count() else new), published
