"""What one level's priors say about the cells of a family."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from noisewall.compute.arrays import Array, Floats, Ints, Mask
from noisewall.compute.compiled import kernel
from noisewall.releases.estimation import least_squares, tuning
from noisewall.releases.estimation.family import Family, Weighted, shares
from noisewall.releases.estimation.hints import Hints
from noisewall.releases.estimation.least_squares import CLOSED, Problem
from noisewall.releases.estimation.limits import TOTAL
from noisewall.releases.estimation.posterior import Noisy, Posterior
from noisewall.releases.estimation.prior import Counts, Prior
from noisewall.releases.estimation.resemblance import OWN_FEATURES, features, like_the_parent
from noisewall.releases.estimation.totals import UNKNOWN

_LEAST_VARIANCE = 1e-5
_TINY = 1e-100


class Table(NamedTuple):
    """A family's measurements and what is expected of them, by child and cell."""

    cells: Ints
    noisy: Noisy
    mean: Floats
    apart: Mask | None


@dataclass(frozen=True)
class CellModel:
    """Two priors for a level's cells.

    The plain one expects each child to have its parent's mix. The rich one adds features that come
    from the plain posterior.

    Attributes:
        own: The precisions of a unit's own measurements of its total and of a cell.
        is_pure: Whether their noise is Laplace's.
    """

    related: Array
    own: tuple[float, float] = 0.0, 0.0
    is_pure: bool = False
    plain: Prior = field(default_factory=lambda: Prior.around(np.zeros(0)))
    rich: Prior = field(default_factory=lambda: Prior.around(np.zeros(0)))
    is_for_draws: bool = False

    def plain_counts(self, family: Family) -> Counts:
        """Return a family's counts, to learn the plain prior from."""
        noisy = self._noisy(family)
        base = like_the_parent(family, _rough_totals(family, *self._total(family, noisy)[:2]))
        return _counts(family, noisy, base, np.zeros((0, *base.shape)))

    def with_plain_prior_from(self, sample: list[Counts]) -> "CellModel":
        return replace(self, plain=self._quick(self.plain.learned_from(sample)))

    def rich_counts(self, family: Family, totals: Floats, hints: Hints) -> Counts:
        """Return a family's counts with their features, to learn the rich prior from."""
        noisy, base = self._noisy(family), like_the_parent(family, totals[family.units])
        return _counts(family, noisy, base, self._features(family, noisy, base, hints))

    def with_rich_prior_from(self, sample: list[Counts], trust: Floats) -> "CellModel":
        """Learn it, with `trust` as a start for the effects of `[estimate] prior`."""
        effects = np.append(np.zeros(len(self.related) + OWN_FEATURES), trust)
        rich = Prior.around(effects, self.plain.usual).learned_from(sample)
        return replace(self, rich=self._quick(rich))

    def _quick(self, prior: Prior) -> Prior:
        return replace(prior, whole=(self.own[1], float(self.is_pure)))

    @property
    def trust(self) -> Floats:
        return self.rich.effects[len(self.related) + OWN_FEATURES :]

    def without_related(self) -> "CellModel":
        """Return a start for a model whose features come only from outside each unit."""
        rich = Prior.around(self.rich.effects[len(self.related) :], self.plain.usual)
        return replace(self, related=self.related[:0], is_for_draws=True, rich=rich)

    def total_evidence(self, family: Family) -> Noisy:
        """Return what all of each unit's measurements say of its total."""
        return self._total(family, None if family.is_trivial else self._noisy(family))

    def _total(self, family: Family, cells: Noisy | None) -> Noisy:
        total, whole, own = family.totals, family.total_precision, family.total_precision
        tails = np.zeros(len(total))
        for _ in range(2):
            if cells is None:
                break
            found = self._sum(cells, like_the_parent(family, _rough_totals(family, total, whole)))
            whole, tails = own + found.precision, found.kurtosis * found.precision**2
            total = (family.totals * own + found.values * found.precision) / (whole + 1 / UNKNOWN)
            if 2 * own.sum() > whole.sum():  # A second round would start from much the same.
                break
        return Noisy(
            total,
            whole,
            (np.minimum(self.own[0] * self.is_pure, own) ** 2 + tails) / (whole**2 + _TINY),
        )

    def _sum(self, cells: Noisy, mean: Floats) -> Noisy:
        """Return what each unit's cells say of its total.

        Their plain sum is far noisier than need be, as most are surely near zero. So each counts
        by its gain, and the sum is scaled up for what that leaves out. Where the gains are high,
        the posterior means are summed instead.
        """
        found, variance, kurtosis, gain = _weighted_sums(*cells, mean, self.plain.variance(mean))
        if (clear := gain > 0.5).any():
            own = self.plain.posterior(cells, mean * clear[:, None])
            found[clear], variance[clear] = (each.sum(axis=1)[clear] for each in own[:2])
        return Noisy(found, (gain > 0) / (variance + _LEAST_VARIANCE), kurtosis)

    def table(self, family: Family, totals: Floats, hints: Hints) -> Table:
        """Return the cells' measurements, and their means under the rich prior."""
        noisy, totals = self._noisy(family), np.maximum(totals, 0.5)
        base = like_the_parent(family, totals)
        mean = self.rich.mean(base, self._features(family, noisy, base, hints))
        mean *= (totals / np.maximum(mean.sum(axis=1), 1e-12))[:, None]
        return Table(family.cells, noisy, mean, _is_apart(family, noisy, mean))

    def posterior(self, table: Table, lots: Floats | None = None) -> Posterior:
        """Return each cell's posterior, taken alone. With `lots`, its point is a draw."""
        return self.rich.posterior(table.noisy, table.mean, table.apart, lots)

    def _noisy(self, family: Family) -> Noisy:
        values, precision = family.cell_measurements()
        if not self.is_pure:
            return Noisy(values, precision, np.zeros(values.shape))
        return Noisy(values, precision, np.minimum(self.own[1] / (precision + _TINY), 1) ** 2)

    def _features(self, family: Family, noisy: Noisy, base: Floats, hints: Hints) -> Floats:
        if self.is_for_draws:  # Only the neighbours need it, and a linear estimate serves them.
            gain = 1 - 1 / (1 + self.plain.variance(base) * noisy.precision)
            found = base + gain * (noisy.values - base)
        else:
            found = self.plain.posterior(noisy, base, _is_apart(family, noisy, base)).mean
        own = features(family, self.related, hints.nearest(family.units), base, found)
        earlier = hints.of_cells(family.units, family.cells, base)
        return np.concatenate((own, earlier)) if len(earlier) else own


def fitted(family: Family, problem: Problem, found: Posterior) -> Floats | Weighted:
    """Return the table with about the least expected absolute error, among those that add up.

    That error rises from the median as a parabola, whose curvature is the density there. Medians
    vary less than the truth, which would flatten differences between neighbours, so the guess
    leans further from the mean.
    """
    guess = found.point + tuning.LEAN * (found.point - found.mean)
    if problem.terms.softness.any():
        return nearest_table(family, problem, guess, found.variance)
    density = np.where(found.density > 0, found.density, 1)
    problem = problem._replace(mean=np.where(family.is_open, guess, CLOSED), precision=density)
    return Weighted(least_squares.solve(problem, guess, -np.inf), density / density.max())


def nearest_table(family: Family, problem: Problem, table: Floats, variance: Floats) -> Floats:
    """Return the least-squares fit to a table with these variances, and to measured groups."""
    mean, precision = np.where(family.is_open, table, CLOSED), 1 / (variance + _LEAST_VARIANCE)
    return least_squares.solve(problem._replace(mean=mean, precision=precision), table)


@kernel
def _weighted_sums(
    values: Floats, precision: Floats, kurtosis: Floats, mean: Floats, prior: Floats
) -> Floats:
    """Return each row's sum by gains, its variance and its kurtosis, and the mean gain."""
    found = np.zeros((4, len(mean)))
    for row in range(len(mean)):
        weighted = whole = gained = tails = noise = 0.0
        for at in range(mean.shape[1]):
            gain = 1 - 1 / (1 + prior[row, at] * precision[row, at])
            own = gain * prior[row, at] * (1 - gain)
            weighted, noise = weighted + gain * values[row, at], noise + own
            whole, gained = whole + mean[row, at], gained + gain * mean[row, at]
            tails += kurtosis[row, at] * own * own
        if gained > 0:
            usual, variance = gained / whole, noise
            for at in range(mean.shape[1]):
                gain = 1 - 1 / (1 + prior[row, at] * precision[row, at])
                variance += (gain - usual) ** 2 * prior[row, at]
            found[0, row], found[1, row] = weighted / usual, variance / (usual * usual + _TINY)
            found[2, row], found[3, row] = tails / (noise * noise + _TINY), usual
    return found


def _rough_totals(family: Family, measured: Floats, precision: Floats) -> Floats:
    """Return the measured totals, helped by hints that may be off by as much as their size."""
    hinted = shares(family.hints) * family.mix.sum() + 1
    at_least = measured - tuning.CLEAR / np.sqrt(np.maximum(precision, 1 / UNKNOWN))
    weight = 1 / np.maximum(hinted, at_least) ** 2
    totals = (measured * precision + hinted * weight) / (precision + weight)
    least = np.maximum(family.low[:, TOTAL], 0.5)
    return np.minimum(np.maximum(totals, least), family.high[:, TOTAL])


def _is_apart(family: Family, noisy: Noisy, base: Floats) -> Mask | None:
    """The root's first guess comes from its margins, and where it is faint it is their noise."""
    return None if len(family.column_sums) else base**2 * noisy.precision < tuning.CLEAR**2


def _counts(family: Family, noisy: Noisy, base: Floats, predictors: Floats) -> Counts:
    """A cell does not teach if it mostly repeats its unit's total, nor if the parent has too few
    of its records to show how they cluster."""
    totals = np.maximum(base.sum(axis=1, keepdims=True), 1e-12)
    free = (1 - base / totals) * (2 * base < totals)
    if len(family.column_sums):
        free *= (1 - totals / totals.sum()) * (family.column_sums >= tuning.CLEAR**2)
    return Counts.of(noisy, base, predictors, free, _is_apart(family, noisy, base))
