"""The errors of released counts."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from noisewall.assessment.tabulated import Tabulated, difference, published_at
from noisewall.compute.arrays import Array, Floats, Histogram, Ints, Mask, sum_by
from noisewall.releases.publishing.tables import Place
from noisewall.spec.facts import Facts
from noisewall.spec.schema import Marginal

_SIZES = (0, 1, 10, 50, 250, 1000, 10_000, 100_000, np.inf)
_SHARES = (0, 0.01, 0.05, 0.2, 0.5, 0.8, 0.95, 1)
_PERCENTILES = (50, 90, 99)


@dataclass(frozen=True)
class Comparison:
    """The true and the released counts."""

    facts: Facts
    truth: Tabulated
    released: Tabulated

    def gaps(self, place: Place, table: Marginal) -> Histogram:
        """Return a table's errors that are not zero, by unit and row."""
        return difference(self.released.table(place, table), self.truth.table(place, table))

    def errors(self, place: Place) -> dict[str, Any]:
        """Return the errors of each table, and the accuracy over all of them.

        Accuracy is one less the tables' mean total variation distance, as a share of the records.
        """
        tables, distances = {}, []
        for name, table in published_at(self.facts, place).items():
            errors = np.abs(self.gaps(place, table).count).astype(float)
            counts = max(place.units * len(table), 1)
            distances.append(errors.sum() / 2)
            tables[name] = {
                "mae": errors.sum() / counts,
                "rmse": np.sqrt(errors @ errors / counts),
                "l1_per_unit": errors.sum() / max(place.units, 1),
                "percentiles": _percentiles(errors, counts),
                "max": errors.max(initial=0),
            }
        accuracy = 1 - np.mean(distances) / max(self.totals(place)[0].sum(), 1)
        return {"units": place.units, "accuracy": accuracy, "tables": tables}

    def totals(self, place: Place) -> tuple[Ints, Ints]:
        """Return each unit's true total, and its error."""
        total = self.facts.schema.marginal(())
        true, released = (own.table(place, total) for own in (self.truth, self.released))
        sizes = sum_by(true.unit, true.count, place.units)
        return sizes, sum_by(released.unit, released.count, place.units) - sizes

    def by_size(self, place: Place) -> list[dict[str, Any]]:
        """Return the errors of the totals, by the units' true size."""
        sizes, errors = self.totals(place)
        return _bias(size_classes(sizes, _SIZES), errors, "size", "units")

    def by_share(self, place: Place) -> list[dict[str, Any]]:
        """Return the errors of groups, by their true share of their unit. A group is one category.

        Only the attributes and groupings of the place's tables count.
        Shrinkage that erased minorities or flattened enclaves would show here as a bias.
        """
        sizes, shares, errors = self.totals(place)[0], [np.zeros(0)], [np.zeros(0, np.int64)]
        tables = self.facts.tables_at(place.depth).values()
        for name in dict.fromkeys(name for by in tables for name in by):
            table = self.facts.schema.marginal([name])
            true, released = (own.table(place, table) for own in (self.truth, self.released))
            shares.append(true.count / sizes[true.unit])
            errors.append(released.at(true.unit, true.cell) - true.count)
        share = np.concatenate(shares)
        bins = ((f"{a:.0%} to {b:.0%}", (a < share) & (share <= b)) for a, b in pairwise(_SHARES))
        return _bias(bins, np.concatenate(errors), "share", "groups")


def size_classes(sizes: Array, edges: Sequence[float]) -> Iterator[tuple[str, Mask]]:
    """Yield the name and the members of each class of whole numbers that is not empty."""
    for low, high in pairwise(edges):
        if (members := (low <= sizes) & (sizes < high)).any():
            upper = " or more" if high == np.inf else f" to {high - 1:,}"
            yield f"{low:,}{upper if high > low + 1 else ''}", members


def _bias(
    bins: Iterable[tuple[str, Mask]], errors: Ints, key: str, noun: str
) -> list[dict[str, Any]]:
    """Return the bias and the mean absolute error in each bin that is not empty."""
    return [
        {key: label, noun: len(chosen), "bias": chosen.mean(), "mae": np.abs(chosen).mean()}
        for label, members in bins
        if len(chosen := errors[members])
    ]


def _percentiles(non_zero: Floats, counts: int) -> dict[str, float]:
    """Return the percentiles of `counts` errors, of which those that are not listed are zero."""
    errors, weights = np.r_[0, non_zero], np.r_[counts - len(non_zero), np.ones(len(non_zero))]
    found = np.percentile(errors, _PERCENTILES, method="inverted_cdf", weights=weights)
    return dict(zip(map(str, _PERCENTILES), found.tolist(), strict=True))
