"""A release's amounts, weighted counts, rates and shares beside the true ones."""

from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from noisewall.assessment.tabulated import places_with_tables
from noisewall.compute.arrays import Floats, Histogram, Ints, Mask, add_by
from noisewall.errors import InputError
from noisewall.releases.estimation.amounts.estimate import Valued
from noisewall.releases.estimation.uncertainty import SparseValues
from noisewall.releases.measurements.store import Measurements
from noisewall.releases.publishing.rates import Denominators
from noisewall.releases.publishing.tables import Place, table_frame
from noisewall.spec.amounts import WEIGHT
from noisewall.spec.figure_rules import strata_of
from noisewall.spec.figures import TableSection, rank_of

FEWEST = 30  # records of a cell whose relative error counts, if any cell has so many

_PLAIN_RUNS, _PLAIN_VALUES = 200, 1_000_000
_ONE = "\0one"  # a key for the grand total, which has no other


def figure_scores(release: Path, measurements: Measurements, truth: Valued) -> list[dict[str, Any]]:
    """Return a row for each figure of each table at each level or area.

    `truth` has the records before clamping. The `error` is the median relative one, and so includes
    what clamping cut off. Intervals do not claim to, so `covered` is of the clamped figure.
    """
    facts, rows = measurements.facts, list[dict[str, Any]]()
    values = {
        name: truth.values[name].clip(own.low, own.high) for name, own in truth.amounts.items()
    }
    clamped = Valued(truth.people, truth.amounts, values)
    for place in places_with_tables(facts):
        for name in facts.tables_at(place.depth):
            section = facts.spec.table_sections[name]
            if not (figures := ["count"] * bool(facts.spec.weights) + section.columns):
                continue
            whole, cut = (_TrueTable(measurements, name, place, own) for own in (truth, clamped))
            published = whole.published(release / "tables" / place.name / f"{name}.parquet")
            for figure in figures:
                true, bounded = whole.figure(figure), cut.figure(figure)
                judged = (whole.records >= FEWEST) | (whole.records.max(initial=0) < FEWEST)
                # A cell that was published as empty has no row, and so a sum or a rate of zero.
                given = published[figure].cast(pl.Float64).to_numpy()
                given = (
                    given if figure in section.figures and figure != "sum" else np.nan_to_num(given)
                )
                row: dict[str, Any] = {"level": place.name, "table": name, "figure": figure}
                row |= {
                    "error": _median_error(given, true, judged),
                    "plain_error": None,
                    "covered": None,
                    "cells": 0,
                }
                if figure in ("count", "sum", "mean"):
                    row["plain_error"] = _median_error(cut.plain(figure), true, judged)
                if "low" in published:
                    ends = (
                        end if figure == "count" else f"{figure}_{end}" for end in ("low", "high")
                    )
                    low, high = (published[end].to_numpy() for end in ends)
                    holds = ((low <= bounded) & (bounded <= high))[~np.isnan(low + bounded)]
                    row |= {
                        "covered": float(holds.mean()) if len(holds) else None,
                        "cells": len(holds),
                    }
                rows.append(row)
    return rows


def score_cells(row: dict[str, Any]) -> list[str]:
    """Return a row of `figure_scores` as text."""
    shares = (row[key] for key in ("error", "plain_error", "covered"))
    return [
        row["table"],
        row["level"],
        row["figure"],
        *("-" if own is None else f"{own:,.1%}" for own in shares),
    ]


class _TrueTable:
    """The cells of one table in one place that have any records."""

    def __init__(self, measurements: Measurements, name: str, place: Place, truth: Valued) -> None:
        self._measurements, self._name, self._place, self._truth = measurements, name, place, truth
        self._section: TableSection = measurements.facts.spec.table_sections[name]
        self._inside, self._cell, self._keys = self._cells(self._section.by)
        self.records = add_by(self._cell, truth.people.count[self._inside])

    def published(self, path: Path) -> pl.DataFrame:
        """Return the published row of each cell, which is null where there is none."""
        schema = self._measurements.facts.schema
        table = schema.marginal(self._section.by)
        cells = Histogram(*np.divmod(self._keys, len(table)), self._keys)
        own = table_frame(self._place.columns, schema.labels(table), cells, {_ONE: 0 * self._keys})
        try:
            rows = pl.read_parquet(path.read_bytes()).with_columns(pl.lit(0, pl.Int64).alias(_ONE))
            # Polars would take a name such as "^x$" for a pattern, so the keys go by number.
            keys = [
                pl.DataFrame([frame[name].alias(f"{n}") for n, name in enumerate(own.columns)])
                for frame in (own, rows)
            ]
            found = keys[0].join(
                keys[1].with_row_index(),
                keys[0].columns,
                "left",
                nulls_equal=True,
                maintain_order="left",
            )
            return rows[found["index"]]
        except (OSError, pl.exceptions.PolarsError) as error:
            raise InputError(
                f"{path} does not fit the spec: {error}.\nUse the release's spec."
            ) from None

    def figure(self, figure: str) -> Floats:
        section, counts = self._section, self._counts(self._section.by).values
        if figure in section.figures:
            return self._truth.amounts[str(section.of)].numbers(self._of_amount(figure))
        if figure == "count":
            return counts
        if figure == "share":
            inside, wholes, _ = self._cells(section.share_within or [])
            whole_of_cell = np.zeros(len(counts), np.int64)
            whole_of_cell[self._cell] = wholes
            return _divided(
                counts, add_by(wholes, self._truth.weighted.count[inside])[whole_of_cell]
            )
        denominators = Denominators.of(self._measurements, self._name, self._place)
        if figure == "rate":
            return counts * denominators.inverse(self._keys)
        return denominators.standardised(self._counts(strata_of(section)), 1).at(self._keys)

    def plain(self, figure: str) -> Floats:
        """Return simulated figures, if each table and level had an equal share of the budget,
        and gave half of that to a noisy count and half to a noisy sum of the clamped values."""
        facts, budget = self._measurements.facts, self._measurements.budget
        spec, of = facts.spec, self._section.of
        tables = sum(len(facts.tables_at(place.depth)) for place in places_with_tables(facts))
        noise = budget.share(Fraction(1, tables * (2 if of else 1))).noise.nominal_variance ** 0.5
        noise *= (spec.data.max_rows or 1) * (spec.weights.cap if spec.weights else 1)
        shape = 2, min(_PLAIN_RUNS, _PLAIN_VALUES // (len(self._keys) + 1) + 1), len(self._keys)
        random = np.random.default_rng(0)
        errors = noise * (
            random.normal(size=shape)
            if budget.unit == "rho"
            else random.laplace(0, 0.5**0.5, shape)
        )
        if figure == "count":
            return (self.figure(figure) + errors[0]).clip(0)
        amount, (known, sums) = self._truth.amounts[str(of)], self._totals()
        sums = sums + errors[0] * max(-amount.low, amount.high)
        means = (sums / np.maximum(known + errors[1], 1)).clip(amount.low, amount.high)
        return amount.numbers(sums if figure == "sum" else means)

    def _cells(self, by: list[str]) -> tuple[Ints, Ints, Ints]:
        return self._place.cells_of(
            self._truth.people, self._measurements.facts.schema.marginal(by)
        )

    def _counts(self, by: list[str]) -> SparseValues:
        inside, cells, keys = self._cells(by)
        return SparseValues(keys, add_by(cells, self._truth.weighted.count[inside]))

    def _totals(self) -> list[Floats]:
        return [
            add_by(self._cell, own[self._inside])
            for own in self._truth.totals(str(self._section.of))
        ]

    def _of_amount(self, figure: str) -> Floats:
        if (share := rank_of(figure)) is None:
            known, sums = self._totals()
            return sums if figure == "sum" else _divided(sums, known)
        truth, cell_of_entry = self._truth, np.full(len(self._truth.people.count), -1)
        cell_of_entry[self._inside] = self._cell
        columns = {
            "cell": cell_of_entry.repeat(truth.people.count),
            "x": truth.values[str(self._section.of)],
        }
        quantile = pl.col("x").quantile(share, "linear")
        if truth.weighted is not truth.people:
            columns["w"], weights = truth.values[WEIGHT], pl.col("w").sort_by("x")
            quantile = pl.col("x").sort().filter(weights.cum_sum() >= share * weights.sum()).first()
        rows = pl.DataFrame(columns).filter(pl.col("x").is_not_nan(), pl.col("cell") >= 0)
        cells, quantiles = rows.group_by("cell").agg(quantile)
        found = np.full(len(self._keys), np.nan)
        found[cells.to_numpy()] = quantiles.to_numpy()
        return found


def _divided(top: Floats, bottom: Floats) -> Floats:
    return top / np.where(bottom != 0, bottom, np.nan)


def _median_error(given: Floats, true: Floats, judged: Mask) -> float | None:
    errors = np.abs(_divided(given - true, true))[..., judged]
    return float(np.nanmedian(errors)) if not np.isnan(errors).all() else None
