"""Recoding: coarser categories, bands of numbers, and caps on the extremes."""

import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from noisewall.compute.arrays import Floats
from noisewall.errors import InputError, quoted
from noisewall.io.values import as_text
from noisewall.protect.microdata.hierarchies import find_rows, lookup_columns
from noisewall.protect.microdata.output import Protected, Protection
from noisewall.protect.microdata.records import Microdata, Names, check_apart, spelt


def recode(
    data: Any,
    out: str | Path | None = None,
    *,
    maps: Mapping[str, Any] | None = None,
    bins: Mapping[str, Sequence[float | str]] | None = None,
    top: Mapping[str, float | str] | None = None,
    bottom: Mapping[str, float | str] | None = None,
    drop: Names = (),
) -> Protected:
    """Make columns coarser. Each argument is keyed by column.

    `maps` gives new values for old ones, as a dictionary or a table of two columns; others stay.
    `bins` gives the edges of bands. `top` and `bottom` give the limit that replaces all values
    beyond it, as a number or as a percentile such as "99%". The columns `drop` are removed.
    """
    job = Protection.start(data, out)
    records = job.records
    maps, bins = records.by_column(maps), records.by_column(bins)
    top, bottom = records.by_column(top), records.by_column(bottom)
    drop = records.columns(drop)
    if not (maps or bins or top or bottom or drop):
        raise InputError("there is nothing to do.\nGive --map, --bins, --top, --bottom or --drop.")
    check_apart(map=list(maps), bins=list(bins), top=list(top), drop=drop)
    check_apart(map=list(maps), bins=list(bins), bottom=list(bottom), drop=drop)
    if len(drop) == records.frame.width:
        raise InputError("--drop names every column.\nKeep one at least.")

    new = {name: _mapped(records, name, lookup) for name, lookup in maps.items()}
    new |= {name: _binned(records, name, edges) for name, edges in bins.items()}
    limits: dict[str, dict[str, float]] = {"top": {}, "bottom": {}}
    for name in {**top, **bottom}:
        numbers = records.numbers(name)
        for side, rules in (("top", top), ("bottom", bottom)):
            if name in rules:
                limits[side][name] = _limit(f"--{side} {name}", rules[name], numbers)
        low, high = limits["bottom"].get(name, -np.inf), limits["top"].get(name, np.inf)
        new[name] = _capped(records, name, numbers, low, high)
    kept = (new.get(old.name, old).alias(old.name) for old in records.frame if old.name not in drop)
    settings = {"mapped": list(maps), "binned": list(bins), **limits, "dropped": drop}
    summary = {"values_changed": records.changes(new)}
    return job.finish(pl.DataFrame(list(kept)), "recode", settings, summary)


def _mapped(records: Microdata, name: str, lookup: Any) -> pl.Series:
    if isinstance(lookup, Mapping):
        pairs = [[None if side is None else str(side) for side in pair] for pair in lookup.items()]
        lookup = pl.DataFrame(pairs, {"old": pl.String, "new": pl.String}, orient="row")
    column, lookup = records.coded(name), Microdata.read(lookup)
    old, new, *_ = lookup_columns(lookup, column.values)
    if ((rows := find_rows(column.values, old)) < 0).all():
        raise InputError(
            f'{lookup.name} lists no value of the column "{name}".\n'
            "Put the old values in its first column, and the new ones in its second."
        )
    return new.gather(rows).zip_with(pl.Series(rows >= 0), as_text(column.values))[column.codes]


def _binned(records: Microdata, name: str, written: Sequence[float | str]) -> pl.Series:
    edges = np.array([_number(f"--bins {name}", edge) for edge in written])
    if not len(edges) or (np.diff(edges) <= 0).any():
        raise InputError(f"--bins {name} needs edges that rise.\nList them as in 0,18,65.")
    ends, numbers = spelt(edges).to_list(), records.numbers(name)
    between = [f"[{low}, {high})" for low, high in itertools.pairwise(ends)]
    labels = pl.Series([f"<{ends[0]}", *between, f">={ends[-1]}", None])
    return labels.gather(np.where(np.isnan(numbers), -1, np.searchsorted(edges, numbers, "right")))


def _limit(option: str, written: float | str, numbers: Floats) -> float:
    if not str(written).endswith("%"):
        return _number(option, written)
    share = _number(option, str(written)[:-1]) / 100
    if not 0 <= share <= 1 or np.isnan(numbers).all():
        raise InputError(f"{option} has no percentile {written}.\nGive a number as the limit.")
    return float(np.nanquantile(numbers, share, method="inverted_cdf"))


def _capped(records: Microdata, name: str, numbers: Floats, low: float, high: float) -> pl.Series:
    """Values inside the limits keep their spelling, and whole numbers their type."""
    if low > high:
        raise InputError(f"--bottom {name} is above --top {name}.\nExchange the two.")
    # Those at a limit too, or "90.0" beside "90" would show who was not capped.
    outside = np.flatnonzero((numbers <= low) | (numbers >= high))
    column, limits = records.frame[name], records.written(name, numbers[outside].clip(low, high))
    fitted = limits.cast(column.dtype, strict=False)
    if not fitted.cast(limits.dtype).equals(limits):
        column, fitted = column.cast(limits.dtype), limits
    return column.clone().scatter(outside, fitted)


def _number(option: str, written: float | str) -> float:
    try:
        if np.isfinite(number := float(written)):
            return number
    except ValueError:
        pass
    raise InputError(f"{option}: {quoted(written)} is not a number.\nWrite it as in 1500.5.")
