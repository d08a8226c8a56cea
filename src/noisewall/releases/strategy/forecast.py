"""A rough forecast of a release's errors from public facts alone. It steers the default split.

Nothing is known of the records, so the forecast assumes a typical population: cell sizes follow
Zipf's law, units are as large as their size hints, and a count varies about what its parent
suggests by its own 3/4 power. Each level is taken to be as even as its average unit.
"""

import numpy as np

from noisewall.compute.arrays import Floats, Ints, add_by, rank
from noisewall.privacy.budget import Budget
from noisewall.spec.facts import Facts

_MAX_CELLS = 500  # those further down the ranking are empty in all but the largest units
UNHINTED_LEAF = 100.0  # records
_UNMEASURED = 1e12
_EXACT = 0.05  # an error that counts as none


class Forecast:
    """The errors that any split of a budget would give a typical population.

    Args:
        most_noise: A budget that would give one query more variance is taken to give this.

    Attributes:
        units: How many each level has, and then each area column.
        cell_priors: The prior variances, by level and cell.
        total_priors: The prior variance of a unit's total, by level.
        exact_totals: Whether each level's totals are invariant.
        tables: For each table, the matrix that sums cells into its rows.
        cuts: By area column and level, how many units' variances add up in one of its areas.
    """

    def __init__(self, facts: Facts, budget: Budget, most_noise: float = np.inf) -> None:
        geography, schema, spec = facts.geography, facts.schema, facts.spec
        leaves = geography.size(geography.lowest)
        hinted = spec.estimate.size_hint is not None and facts.size_hints(0)[0] >= leaves
        records = facts.size_hints(0)[0] if hinted else UNHINTED_LEAF * leaves
        units = np.array([geography.size(depth) for depth in geography.depths], float)
        ranks = np.arange(min(len(schema), _MAX_CELLS))
        means = np.outer(records / units, (ranks + 1.0) ** -2 / ((ranks + 1.0) ** -2).sum())
        self.cell_priors, sizes = means + 3 * means**1.5, records / units
        self.cell_priors[0] = means[0] + means[0] ** 2  # the root has no parent to resemble
        self.total_priors = sizes + sizes**1.5 if hinted else sizes**2
        self.total_priors[0] = _UNMEASURED
        rows = {min(len(schema.marginal(table)), len(ranks)) for table in spec.tables.values()}
        self.tables = [np.eye(size)[ranks % size] for size in sorted(rows - {1}) or [1]]
        exact = [facts.is_invariant(schema.marginal(()), depth) for depth in geography.depths]
        self.budget, self.exact_totals, self.is_hinted = budget, np.array(exact), hinted
        self._noise = min(budget.noise.nominal_variance, most_noise)
        areas = [area_cuts(facts, area) for area in spec.areas]
        self.units = np.append(units, [count for count, _ in areas])
        self.cuts = np.array([cuts for _, cuts in areas]).reshape(-1, len(units))

    def errors(self, totals: Floats, cells: Floats, areas: Floats) -> tuple[Floats, Floats]:
        """Return the mean errors of totals [split, place] and of tables [table, split, place].

        The arguments are the shares of each level's total and detailed histogram, and of each
        area's total, with a row for each split that is tried.
        """
        levels = len(self.total_priors)
        fans = self.units[1:levels] / self.units[: levels - 1]
        cell_noise = _pooled(self._variance(cells), fans)[..., None]
        by_cell = 1 / (1 / cell_noise + 1 / self.cell_priors)
        from_cells = 1 / by_cell.sum(axis=2) - 1 / self.cell_priors.sum(axis=1)
        noise = _pooled(self._variance(totals), fans)
        by_total = ~self.exact_totals / (1 / noise + from_cells + 1 / self.total_priors)

        of_totals = _given_parents(by_total, fans)
        of_areas = 1 / (1 / (by_total @ self.cuts.T + 1e-9) + 1 / self._variance(areas))
        of_tables = []
        for table in self.tables:
            rows = by_cell @ table
            part = rows / rows.sum(axis=2, keepdims=True)
            rows = rows * (1 - part) + part**2 * by_total[..., None]
            variances = np.concatenate((_given_parents(rows, fans), self.cuts @ rows), axis=1)
            of_tables.append(mean_error(variances).sum(axis=2))
        return mean_error(np.hstack((of_totals, of_areas))) + _EXACT, np.array(of_tables) + _EXACT

    def _variance(self, shares: Floats) -> Floats:
        power = 1 if self.budget.unit == "rho" else 2
        return self._noise / np.maximum(shares, 1e-12) ** power


def _pooled(variance: Floats, fans: Floats) -> Floats:
    for level in reversed(range(len(fans))):
        from_below = fans[level] * variance[:, level + 1]
        variance[:, level] = 1 / (1 / variance[:, level] + 1 / from_below)
    return variance


def _given_parents(alone: Floats, fans: Floats) -> Floats:
    variance = alone.copy()
    for level, fan in enumerate(fans, 1):
        variance[:, level] = alone[:, level] * (1 - 1 / fan) + variance[:, level - 1] / fan**2
    return variance


def mean_error(variance: Floats) -> Floats:
    """Return the mean absolute error for a variance.

    It is that of a normal error if the variance is large, and of a rare single record if it is
    small.
    """
    return variance / np.sqrt(variance * np.pi / 2 + 0.25)


def area_cuts(facts: Facts, area: str) -> tuple[int, Floats]:
    """Return the number of areas, and what each level adds to the variance of one.

    Every unit is taken to have variance 1 before it must sum to its parent.
    """
    geography = facts.geography
    count = max(len(geography.area_names(area)), 1)
    cuts = np.zeros(len(geography.levels))

    def summed(keys: Ints, inside: Floats) -> tuple[Ints, Floats]:
        merged, distinct = rank(keys)
        return distinct, add_by(merged, inside)

    if geography.lowest == 0:
        return count, cuts + 1
    pieces = []  # a key is unit * count + area, and `inside` is the unit's share in the area
    for run in geography.runs_of_leaves():
        areas = geography.area(area, run)[1]
        keys = geography.ancestors(geography.lowest - 1, geography.lowest, run) * count + areas
        pieces.append(summed(keys[areas >= 0], np.ones((areas >= 0).sum())))
    keys, inside = map(np.concatenate, zip(*pieces, strict=True))
    cuts[-1] = inside.sum()
    for depth in reversed(geography.depths[1:]):
        if depth < geography.lowest:
            cuts[depth] += inside @ inside
            keys = geography.ancestors(depth - 1, depth)[keys // count] * count + keys % count
        keys, inside = summed(keys, inside)
        children = np.diff(geography.starts(depth - 1, depth))[keys // count]
        inside = inside / children
        cuts[depth] -= children @ inside**2
    cuts[0] = inside @ inside
    return count, np.maximum(cuts, 0) / count
