"""A first, cheap look at the columns, so that loose bounds and sparse rows cost little noise.

All of this works on noisy answers. It decides how accurate a model is, never how private.
"""

from dataclasses import dataclass
from fractions import Fraction

import numpy as np
from scipy.linalg import eigh

from noisewall.compute.arrays import Floats
from noisewall.models.declared import Bounds
from noisewall.privacy.budget import Budget, Sensitivity
from noisewall.privacy.mechanisms.vectors import FINE, Noisy, PrivateVectors
from noisewall.privacy.vector_sums import LONGEST_ROW, VectorSums

_COUNT, _COLUMNS, _NORM = Fraction(1, 100), Fraction(10, 100), Fraction(3, 100)
REST = 1 - _COUNT - _COLUMNS - _NORM

_MIN_SPREAD = 1 / 64
_CANDIDATES = 48  # for the bound on norms, six to each halving


@dataclass(frozen=True)
class TrainingData:
    """The kernel that holds a model's rows, and the terms that predict the noise of its answers."""

    kernel: PrivateVectors
    budget: Budget
    max_rows: int  # of one person
    is_weighted: bool

    @property
    def power(self) -> int:
        """Return the p of the Lp norm in which rows are bounded."""
        return 2 if self.budget.unit == "rho" else 1

    def deviation(self, share: Fraction) -> float:
        """Return the standard deviation of the noise on a sum of rows whose norm is at most 1."""
        change = VectorSums(self.power, self.max_rows).sensitivities(1)[self.budget.neighbors]
        return self.budget.share(share).noise_for(change).nominal_variance ** 0.5


@dataclass(frozen=True)
class Frame:
    """The standardisation (value - centre) / spread of each column. Pickles name this class."""

    centre: Floats
    spread: Floats

    @property
    def to_given_units(self) -> Floats:
        """Return the matrix that turns an intercept and slopes back into the caller's units."""
        matrix = np.diag(np.r_[1, 1 / self.spread])
        matrix[0, 1:] = -self.centre / self.spread
        return matrix


@dataclass(frozen=True)
class ColumnSummary:
    """What the noisy survey found out about the columns."""

    records: TrainingData
    bound: float  # on the norm of a shortened row
    frame: Frame
    rows: float
    guess: Floats  # of the design's sums of products, were the columns unrelated
    noisiness: float  # from 0, where sampling error is all, to 1, where noise is

    def products(self, share: Fraction) -> Noisy:
        """Measure the design's sums of products with this share of the budget."""
        return self.records.kernel.products(self.records.budget.share(share))

    def blend(self, products: Noisy) -> Floats:
        """Return the guess, moved towards the measurement wherever that stands out of its noise.

        Noise alone has eigenvalues of up to twice `level`. The result is positive definite.
        """
        level = products.deviation.min() * len(self.guess) ** 0.5
        sizes, directions = np.linalg.eigh(products.values - self.guess)
        trust = min(np.abs(sizes).max() / (3 * level), 1) ** 4
        sizes *= trust * sizes**2 / (sizes**2 + 2 * level**2)
        ratios, axes = eigh(self.guess + directions * sizes @ directions.T, self.guess)
        min_ratio = np.clip(level / np.diag(self.guess).mean(), 1e-9, 1)
        axes = self.guess @ axes
        return axes * np.maximum(ratios, min_ratio) @ axes.T


def survey(records: TrainingData, bounds: Bounds, max_shortened: float) -> ColumnSummary:
    """Standardise the columns and bound the rows' norms, with all of the budget but `REST`.

    Where noise prevails, up to the share `max_shortened` of the rows is scaled down.
    """
    kernel, budget, size = records.kernel, records.budget, len(bounds.low) + 1
    rows = max(kernel.total(False, budget.share(_COUNT)), 1)
    low, high = bounds.scaled_ends
    min_weight = rows / (2 * size - 1) ** (1 / records.power)
    sums = kernel.column_sums(budget.share(_COLUMNS))
    mean, variance, error = _moments(sums, min_weight, low, high)

    # Of the mean and the two bounds, the centre is the one that values lie nearest to.
    distances = np.array([variance**0.5, mean - low, high - mean])
    distances[1:] += error * np.where([low, high], 2, 0)
    centre = np.choose(distances.argmin(axis=0), [mean, low, high])
    distance = np.maximum(distances.min(axis=0), error) + 1e-9
    # The cube root gives slopes the least noise for a given norm. Rare values must not stick out.
    typical = (variance + (mean - centre) ** 2) / distance
    spread = np.clip(np.maximum(np.cbrt(distance * variance), typical / 1.5), _MIN_SPREAD, 2)

    noise = records.deviation(Fraction(1)) ** 2 * size ** (2 / records.power)
    noisiness = noise / (noise + rows / 40)
    hard_to_miss = 6 / float(budget.share(_NORM).rate_for(Sensitivity.of_one(records.max_rows)))
    shortened = min(max(noisiness * max_shortened * rows, hard_to_miss), max_shortened * rows)
    bound = _shorten(records, centre, spread, round(shortened))

    means = np.r_[1, (mean - centre) / spread]
    guess = rows * (np.outer(means, means) + np.diag(np.r_[0, variance / spread**2]))
    frame = Frame(bounds.origin + bounds.extent * centre, bounds.extent * spread)
    return ColumnSummary(records, bound, frame, rows, guess, noisiness)


def means_and_covariance(products: Floats) -> tuple[Floats, Floats]:
    """Return the means and the covariance, in which the first column is the constant."""
    means = products[0] / products[0, 0]
    return means, products / products[0, 0] - np.outer(means, means)


def _shorten(records: TrainingData, centre: Floats, spread: Floats, rows: int) -> float:
    """Standardise the rows, scale down about so many of the longest, and return the bound."""
    farthest = np.r_[1, (1 + np.abs(centre)) / spread]
    longest = min(float(np.linalg.norm(farthest, records.power)), LONGEST_ROW / 16)
    candidates = np.maximum(longest * 2 ** (np.arange(1 - _CANDIDATES, 1) / 6), 1)
    candidates = np.unique(np.ceil(candidates * FINE).astype(np.int64))
    norm = records.kernel.choose_norm(centre, spread, candidates, rows, records.budget.share(_NORM))
    records.kernel.standardise(centre, spread, one := LONGEST_ROW * FINE // norm, shorten=True)
    return LONGEST_ROW / one


def _moments(
    sums: Noisy, min_weight: float, low: Floats, high: Floats
) -> tuple[Floats, Floats, float]:
    """Return the means, variances that err on the high side, and the noise in both."""
    weight = max(sums.values[0, 0], min_weight)
    mean, square = sums.values[1:].reshape(2, -1) / weight
    error = sums.deviation[0, 0] / weight
    mean = np.clip(mean * (1 - error**2 / max(np.mean(mean**2), error**2)), low, high)
    square -= (square - square.mean()) * error**2 / max(square.var(), error**2)
    variance = np.clip(square - mean**2, 0, (mean - low) * (high - mean))
    return mean, variance + min(error, 1) * (high - low) ** 2 / 2 + 1e-6, error
