"""What one level's priors say about the cells of a family."""

from dataclasses import dataclass, field, replace

import numpy as np

from noisewall.compute.arrays import Array, Floats
from noisewall.releases.estimation import least_squares, tuning
from noisewall.releases.estimation.family import Family, shares
from noisewall.releases.estimation.least_squares import CLOSED
from noisewall.releases.estimation.limits import TOTAL
from noisewall.releases.estimation.posterior import Posterior, posterior
from noisewall.releases.estimation.prior import Counts, Prior
from noisewall.releases.estimation.resemblance import OWN_FEATURES, features, like_the_parent
from noisewall.releases.estimation.totals import UNKNOWN

_LEAST_VARIANCE = 1e-5


@dataclass(frozen=True)
class CellModel:
    """Two priors for a level's cells.

    The plain one expects each child to have its parent's mix. The rich one adds features that come
    from the plain posterior.
    """

    related: Array
    heavy_tails: bool
    threads: int = 1  # for learning the priors
    plain: Prior = field(default_factory=lambda: Prior.vague(0))
    rich: Prior = field(default_factory=lambda: Prior.vague(0))

    def handed_down(self) -> "CellModel":
        """Return a start for learning the priors of the level below."""
        return replace(self, plain=self.plain.handed_down())

    def plain_counts(self, family: Family) -> Counts:
        """Return a family's counts, to learn the plain prior from."""
        base = like_the_parent(family, _rough_totals(family, *self.total_evidence(family)))
        return _counts(family, base, np.zeros((0, *base.shape)))

    def with_plain_prior_from(self, sample: list[Counts]) -> "CellModel":
        return replace(self, plain=self.plain.learned_from(sample, self.heavy_tails, self.threads))

    def rich_counts(self, family: Family, totals: Floats) -> Counts:
        """Return a family's counts with their features, to learn the rich prior from."""
        cells = family.cell_measurements()
        return _counts(family, *self._predictors(family, totals[family.units], *cells))

    def with_rich_prior_from(self, sample: list[Counts]) -> "CellModel":
        start = Prior(np.zeros(len(self.related) + OWN_FEATURES), self.plain.dispersion)
        return replace(self, rich=start.learned_from(sample, self.heavy_tails, self.threads))

    def total_evidence(self, family: Family) -> tuple[Floats, Floats]:
        """Return what all of each unit's measurements say of its total, and the precision.

        The sum of a unit's noisy cells is far noisier than need be, as most cells are surely
        near zero. So the cells' posterior is summed, and their prior is divided out again.
        """
        total, whole = family.totals, family.total_precision
        if family.is_trivial:
            return total, whole
        measured, precision = family.cell_measurements()
        for _ in range(1 if whole.min() > precision.max() / tuning.TOTAL_SUFFICES else 3):
            mean = like_the_parent(family, _rough_totals(family, total, whole))
            excess = self.plain.excess(mean)
            variance = mean * (1 + excess)
            left = 1 / (1 + variance * precision)
            before = variance.sum(axis=1) + _LEAST_VARIANCE
            after = (variance * left).sum(axis=1) + _LEAST_VARIANCE
            # Dividing magnifies numerical error, so unclear measurements take the linear posterior.
            found = (measured + (mean - measured) * left).sum(axis=1)
            if (sharp := after < tuning.SHARP * before).any():
                cells = mean[sharp], excess[sharp], measured[sharp], precision[sharp]
                found[sharp] = posterior(*cells, self.heavy_tails).mean.sum(axis=1)
            # A faint message leans on the prior's shape, and is trusted a little less.
            trust = np.where(after > tuning.FAINT * before, tuning.FAINT_TRUST, 1)
            gained = trust * (1 / after - 1 / before)
            pull = gained * found + trust * (found - mean.sum(axis=1)) / before
            whole = family.total_precision + gained
            total = (family.totals * family.total_precision + pull) / np.maximum(whole, 1 / UNKNOWN)
        return total, whole

    def fit(self, family: Family, low: Floats, high: Floats) -> tuple[Floats, Posterior]:
        """Return the fitted table under fixed totals, and each cell's posterior taken alone."""
        problem = family.problem(low, high)
        measured, precision = family.cell_measurements(problem)
        totals = np.maximum(low[:, TOTAL], 0.5)
        mean = self.rich.mean(*self._predictors(family, totals, measured, precision))
        mean *= (totals / np.maximum(mean.sum(axis=1), 1e-12))[:, None]
        # Best guesses vary less than the truth, which would flatten differences between
        # neighbours. So where unit and measurement can bear it, the prior is widened, and the
        # guess leans further from the mean than the median does.
        size = (totals / (totals + tuning.HALF_SIZE))[:, None]
        widening = tuning.WIDENING * size * precision / (precision + tuning.HALF_PRECISION)
        excess = self.rich.excess(mean) * (1 + widening)
        found = posterior(mean, excess, measured, precision, self.heavy_tails)
        guess = found.best + size * (found.best - found.mean)
        # The least absolute error moves all cells to one quantile: in proportion to their
        # deviations, not their variances.
        deviation = np.sqrt(np.maximum(found.variance, _LEAST_VARIANCE))
        mean, precision = np.where(family.is_open, guess, CLOSED), 1 / deviation / deviation.max()
        return least_squares.solve(problem._replace(mean=mean, precision=precision), guess), found

    def _predictors(
        self, family: Family, totals: Floats, measured: Floats, precision: Floats
    ) -> tuple[Floats, Floats]:
        base = like_the_parent(family, totals)
        found = posterior(base, self.plain.excess(base), measured, precision, self.heavy_tails)
        return base, features(family, self.related, base, found.mean)


def _rough_totals(family: Family, measured: Floats, precision: Floats) -> Floats:
    """Return the measured totals, helped by hints that may be off by as much as their size."""
    hinted = shares(family.hints) * family.mix.sum() + 1
    at_least = measured - 2 / np.sqrt(np.maximum(precision, 1 / UNKNOWN))
    weight = 1 / np.maximum(hinted, at_least) ** 2
    totals = (measured * precision + hinted * weight) / (precision + weight)
    return totals.clip(np.maximum(family.low[:, TOTAL], 0.5), family.high[:, TOTAL])


def _counts(family: Family, base: Floats, predictors: Floats) -> Counts:
    measured, precision = family.cell_measurements()
    totals = np.maximum(base.sum(axis=1, keepdims=True), 1e-12)
    # A count cannot stray far from a row or a column sum that it makes up most of.
    of_row, of_column = base / totals, totals / totals.sum() * (len(totals) > 1)
    return Counts(
        base=(base * (base < tuning.DOMINANT_SHARE * totals)).ravel(),
        features=predictors.reshape(len(predictors), base.size),
        apart=np.zeros(base.size),
        damping=((tuning.DAMPING_LIMIT - of_row) * (tuning.DAMPING_LIMIT - of_column)).ravel(),
        measured=measured.ravel(),
        precision=precision.ravel(),
    )
