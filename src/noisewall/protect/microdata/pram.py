"""PRAM, or post-randomisation: each category becomes another with a known chance."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from noisewall.compute.arrays import Ints, running_starts
from noisewall.errors import InputError
from noisewall.io.values import as_text, is_missing
from noisewall.protect.microdata.hierarchies import find_rows
from noisewall.protect.microdata.output import Protected, Protection
from noisewall.protect.microdata.randomness import RandomChoices
from noisewall.protect.microdata.records import Microdata, Names, check_apart, check_share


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
    """Change categories at random.

    In the `columns`, a value stays with the chance `keep`. Otherwise it is drawn anew from the
    records that agree on `by`, so their counts stay the same on average. `matrices` gives other
    columns a table of chances, with a row for each old value and a column for each new one.
    Missing values stay, unless such a table has a row for them.
    """
    job, randomness = Protection.start(data, out), RandomChoices(seed)
    records = job.records
    columns, by = records.columns(columns), records.columns(by)
    matrices = records.by_column(matrices)
    if bool(columns) != (keep is not None) or not (columns or matrices) or (by and not columns):
        raise InputError("PRAM needs its chances.\nGive --columns with --keep, or --matrix.")
    check_apart(columns=columns, by=by, matrix=list(matrices))

    new, published = {}, {}
    if keep is not None:
        check_share("--keep", keep)
        strata = records.classes(by)
        new = {name: _redrawn(records.frame[name], strata, keep, randomness) for name in columns}
    for name, table in matrices.items():
        new[name], published[name] = _by_matrix(records, name, Microdata.read(table), randomness)
    # Analysts need the chances to correct their estimates.
    settings = {"columns": columns, "keep": keep, "by": by, "matrices": published}
    frame = records.frame.with_columns(column.alias(name) for name, column in new.items())
    return job.finish(frame, "pram", settings, {"values_changed": records.changes(new)}, seed)


def _redrawn(column: pl.Series, strata: Ints, keep: float, randomness: RandomChoices) -> pl.Series:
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
    first, *targets = matrix.frame.columns
    old = as_text(matrix.frame[first])
    probabilities = (
        np.nan_to_num([matrix.numbers(target) for target in targets]).reshape(-1, len(old)).T
    )
    if (
        is_wrong := (probabilities < 0).any(axis=1) | (np.abs(probabilities.sum(axis=1) - 1) > 1e-3)
    ).any():
        problem = "has chances that are negative or do not add up to 1"
        raise matrix.fault(first, is_wrong, problem, "Correct its row.")
    if (is_repeated := old.is_duplicated().to_numpy()).any():
        raise matrix.fault(first, is_repeated, "has two rows", "Remove one.")
    probabilities = probabilities / probabilities.sum(axis=1, keepdims=True)

    column, values = records.coded(name), records.frame[name]
    rows = find_rows(column.values, old)[column.codes]
    if (is_lacking := (rows < 0) & ~is_missing(values)).any():
        raise records.fault(name, is_lacking, f"has no row in {matrix.name}", "Add one.")
    # A changed value is spelt like the others of its kind, or it would stand out.
    labels = pl.Series(targets)
    known = find_rows(labels, as_text(column.values))
    labels = column.values.cast(pl.String).gather(known).zip_with(pl.Series(known >= 0), labels)

    shares, drawn = randomness.shares(len(rows)), np.zeros_like(rows)
    for edges in probabilities.cumsum(axis=1).T[:-1]:
        drawn += shares >= edges[rows]
    new = labels.gather(drawn).zip_with(pl.Series(rows >= 0), values.cast(pl.String))
    if values.dtype == pl.Boolean:
        typed = new.replace_strict({"true": True, "false": False}, default=None)
    else:
        typed = new.cast(values.dtype, strict=False)
    published = {"from": old.to_list(), "to": targets, "chances": probabilities.tolist()}
    return (typed if typed.null_count() == new.null_count() else new), published
