"""The errors of released counts."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from noisewall.compute.arrays import Array, Floats, Histogram, Ints, sum_by
from noisewall.releases.publishing.tables import Place
from noisewall.spec.facts import Facts

_SIZES = (0, 1, 10, 50, 250, 1000, 10_000, 100_000, np.inf)
_SHARES = (0, 0.01, 0.05, 0.2, 0.5, 0.8, 0.95, 1)
_PERCENTILES = (50, 90, 99)


@dataclass(frozen=True)
class Comparison:
    """The true and the released counts, by leaf and cell."""

    facts: Facts
    truth: Histogram
    released: Histogram

    def errors(self, place: Place) -> dict[str, Any]:
        """Return the errors of each table, and the accuracy over all of them.

        Accuracy is one less the tables' mean total variation distance, as a share of the records.
        """
        true, released = (h.regroup(place.unit_of_leaf) for h in (self.truth, self.released))
        difference = Histogram.merge(
            [(released.unit, released.cell, released.count), (true.unit, true.cell, -true.count)]
        )
        tables, distances = {}, []
        for name, attributes in self.facts.spec.tables.items():
            table = self.facts.schema.marginal(attributes)
            errors = np.abs(difference.regroup(new_cell=table.row_of_cell).count).astype(float)
            counts = max(place.units * len(table), 1)
            distances.append(errors.sum() / 2)
            tables[name] = {
                "mae": errors.sum() / counts,
                "rmse": np.sqrt(errors @ errors / counts),
                "l1_per_unit": errors.sum() / max(place.units, 1),
                "percentiles": _percentiles(errors, counts),
                "max": errors.max(initial=0),
            }
        accuracy = 1 - np.mean(distances) / max(true.count.sum(), 1)
        return {"units": place.units, "accuracy": accuracy, "tables": tables}

    def totals(self, place: Place) -> tuple[Ints, Ints]:
        """Return each unit's true total, and its error."""
        true, released = (h.regroup(place.unit_of_leaf) for h in (self.truth, self.released))
        sizes = sum_by(true.unit, true.count, place.units)
        return sizes, sum_by(released.unit, released.count, place.units) - sizes

    def by_size(self, place: Place) -> list[dict[str, Any]]:
        """Return the errors of the totals, by the units' true size."""
        sizes, errors = self.totals(place)
        labels = [size_label(low, high) for low, high in pairwise(_SIZES)]
        return _binned(np.digitize(sizes, _SIZES) - 1, labels, errors, "size", "units")

    def by_share(self, place: Place) -> list[dict[str, Any]]:
        """Return the errors of groups, by their true share of their unit. A group is one category.

        Shrinkage that erased minorities or flattened enclaves would show here as a bias.
        """
        sizes, shares, errors = self.totals(place)[0], [np.zeros(0)], [np.zeros(0, np.int64)]
        for name in self.facts.schema.names:
            rows = self.facts.schema.marginal([name]).row_of_cell
            true = self.truth.regroup(place.unit_of_leaf, rows)
            released = self.released.regroup(place.unit_of_leaf, rows)
            shares.append(true.count / sizes[true.unit])
            errors.append(released.at(true.unit, true.cell) - true.count)
        labels = [f"{low:.0%} to {high:.0%}" for low, high in pairwise(_SHARES)]
        bins = np.digitize(np.concatenate(shares), _SHARES, right=True) - 1
        return _binned(bins, labels, np.concatenate(errors), "share", "groups")


def size_label(low: float, high: float) -> str:
    """Return the name of the whole numbers from `low` up to, but without, `high`."""
    if high == np.inf:
        return f"{low:,} or more"
    return f"{low:,}" if high == low + 1 else f"{low:,} to {high - 1:,}"


def _binned(
    bins: Array, labels: list[str], errors: Ints, key: str, noun: str
) -> list[dict[str, Any]]:
    """Return the bias and the mean absolute error in each bin that is not empty."""
    return [
        {key: label, noun: len(chosen), "bias": chosen.mean(), "mae": np.abs(chosen).mean()}
        for index, label in enumerate(labels)
        if len(chosen := errors[bins == index])
    ]


def _percentiles(non_zero: Floats, counts: int) -> dict[str, float]:
    """Return the percentiles of `counts` errors, of which those that are not listed are zero."""
    errors, weights = np.r_[0, non_zero], np.r_[counts - len(non_zero), np.ones(len(non_zero))]
    found = np.percentile(errors, _PERCENTILES, method="inverted_cdf", weights=weights)
    return dict(zip(map(str, _PERCENTILES), found.tolist(), strict=True))
