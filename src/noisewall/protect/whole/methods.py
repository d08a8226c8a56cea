"""The four ways of protecting all of a spec's tables at once."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from noisewall.compute.arrays import Array, Floats, Histogram, classify, owners, ranks, sum_by
from noisewall.protect.microdata.swapping import swap
from noisewall.protect.tables.cell_key import CellKeys
from noisewall.protect.whole.cells import HIDDEN, CellIndex
from noisewall.protect.whole.knowledge import ProtectedTables
from noisewall.protect.whole.merging import merge_units
from noisewall.protect.whole.sums import tighten
from noisewall.publication.classical.groups import group_of_unit
from noisewall.publication.classical.protection import Protection
from noisewall.spec.facts import Facts


@dataclass(frozen=True)
class Secrets:
    """The settings of the cell-key method that are not published."""

    keys: CellKeys
    swap_rate: float = 0
    seed: int | None = None


def protected(
    facts: Facts,
    records: Histogram,
    protection: Protection,
    degrees: Floats | None = None,
    secrets: Secrets | None = None,
) -> ProtectedTables:
    """Protect the tables of records that go by leaf. `degrees` has the leaves' coordinates."""
    if protection.by == "coarsening":
        facts, merged = merge_units(facts, records, protection.threshold, degrees)
        protection = protection.model_copy(update={"merged": merged})
    index = CellIndex.of(facts, protection)
    counts = index.count(records)
    tables = ProtectedTables(index, protection, records, counts, counts.copy())
    if protection.hides:
        _suppress(tables)
    elif secrets is None:
        _round(tables)
    else:
        _perturb(tables, secrets)
    for view in index.tables:
        if view.is_invariant:
            view.of(tables.shown)[:] = view.of(counts)
    return tables


def _suppress(tables: ProtectedTables) -> None:
    """Hide the counts under the threshold, those of merged units, and then what the proof needs."""
    index, shown, threshold = tables.index, tables.shown, tables.protection.threshold
    members = {
        level: group_of_unit(index.facts, area, level) >= 0
        for area, level in tables.protection.merged.items()
    }
    for view in index.views:
        own = view.of(shown)
        if view.is_published and not view.is_invariant:
            own[own < threshold] = HIDDEN
            own[members.get(view.place.name, [])] = HIDDEN
    # Hiding zeros leaves room for moves. Those that the rest implies anyway are then shown.
    shown[tables.prover.hide(*tables.limits())] = HIDDEN
    low, high = tables.limits()
    tighten(tables.sums, low, high)
    shown[high == 0] = 0


def _round(tables: ProtectedTables) -> None:
    """Round each table from the top down, so that it adds up across the levels.

    Among the children of a unit, those with the largest remainders go up.
    """
    base, geography = tables.protection.base, tables.index.facts.geography
    above: dict[str, Array] = {}
    for view in tables.index.tables:
        counts, shown = view.of(tables.counts), view.of(tables.shown)
        if not view.place.depth:
            shown[:] = tables.protection.rounded(counts)
        else:
            unit, row = np.nonzero(remainders := counts % base)
            shown -= remainders
            parents = geography.ancestors(view.place.depth - 1, view.place.depth)[unit]
            lacking = above[view.name] - geography.add_up(
                shown, view.place.depth - 1, view.place.depth
            )
            family = classify([parents, row], len(unit))[0] if len(unit) else unit
            order = np.lexsort((-remainders[unit, row], family))
            chosen = order[ranks(np.bincount(family)) < lacking[parents, row][order] // base]
            shown[unit[chosen], row[chosen]] += base
        above[view.name] = shown


def _perturb(tables: ProtectedTables, secrets: Secrets) -> None:
    index, records = tables.index, tables.records
    if secrets.swap_rate:
        match = tables.protection.swapped or []
        records = swapped(index.facts, records, secrets.swap_rate, match, secrets.seed)
    by_entry = secrets.keys.of_records(_names(index.facts, records))
    for view in index.tables:
        inside = (cells := index.cells_of(view, records)) >= 0
        filled, at = np.unique(cells[inside], return_inverse=True)
        sums = np.zeros(len(filled), np.uint64)
        np.add.at(sums, at, by_entry[inside])
        counts, shown = sum_by(at, records.count[inside], len(filled)), view.of(tables.shown)
        shown[:] = 0
        shown.flat[filled] = counts + secrets.keys.noise(counts, sums)


def _names(facts: Facts, records: Histogram) -> pl.Series:
    """Name each group of equal records by its leaf, its categories and its size.

    The names stay when units or categories are added to the spec, and so does the noise.
    """
    schema, geography = facts.schema, facts.geography
    columns = [own[records.unit] for own in geography.paths(geography.lowest)]
    for name in sorted(schema.names):
        own = schema.index(name)
        columns.append(schema.attributes[own].column()[schema.codes(own, records.cell)])
    texts = [own.cast(pl.String).fill_null("") for own in (*columns, pl.Series(records.count))]
    return pl.select(pl.concat_str(texts, separator="\x1f")).to_series()


def swapped(
    facts: Facts, records: Histogram, rate: float, match: list[str], seed: int | None
) -> Histogram:
    """Return the counts after the rarest records of each leaf changed places with others."""
    cells, kinds = np.unique(records.cell, axis=0, return_inverse=True)
    alike = facts.schema.marginal(match).row_of_cell[records.cell]
    frame = pl.DataFrame({"leaf": records.unit, "kind": kinds.ravel(), "alike": alike})
    options: dict[str, Any] = {"places": "leaf", "match": "alike", "risk": "kind"}
    moved = swap(frame[owners(records.count)], swap_rate=rate, seed=seed, **options).records
    leaves, kinds = (moved[name].to_numpy() for name in ("leaf", "kind"))
    return Histogram.tally(leaves, cells[kinds], np.ones(len(moved)))
