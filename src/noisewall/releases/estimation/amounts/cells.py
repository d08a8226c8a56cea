"""The posterior of one cell's histogram, taken alone.

The cell is expected to have its parent's shape, tilted by a few smooth factors. Each knot then has
a prior of its own around that, which may be empty or hold a cluster. Last, the histogram is
conditioned on the cell's published count and on its noisy sum. The last column is the missing one.
"""

import math
from typing import NamedTuple

import numpy as np

from noisewall.compute.arrays import Array, Floats, Ints
from noisewall.compute.compiled import inner_kernel, kernel

FACTORS = 5
# The columns of a cell's summary. The variance of each quantile's rank follows them.
SUM, MEAN, SUM_VARIANCE, MEAN_VARIANCE, QUANTILES = range(5)

_TINY = 1e-30
_NEWTON_STEPS, _LONGEST_STEP = 6, 1.5
_MISCOUNT = 4.0  # deviations, beyond which the histogram is believed against the count
_SURPRISE = 6.0  # deviations, beyond which a noisy sum is believed against the histogram


class Expected(NamedTuple):
    """A cell's prior shape is a row of `above`, times one of `margin`, over one of `corner`."""

    above: Array
    margin: Array
    corner: Array
    rows: Ints  # by cell: its row in each of the three
    floor: Floats  # a share that each knot keeps, whatever those say


class Observed(NamedTuple):
    """These are by cell. Masses are in records, or with weights in caps."""

    histogram: Array
    noise: Floats  # the variance of each knot
    total: Floats  # the noisy sum of distances from the centre
    total_noise: Floats
    size: Floats
    size_noise: Floats


class Terms(NamedTuple):
    knots: Floats  # with 0 for the missing column
    factors: Floats  # by knot and factor
    bounds: Floats  # the low one, the centre of the noisy sums, and the high one
    is_heavy: bool  # whether the noise is geometric, and so has heavier tails than a Gaussian
    trusts_sums: bool  # as where a few records may hold most of the total
    ranks: Floats


@inner_kernel
def _expect(expected: Expected, cell: int, size: float, masses: Floats) -> None:
    above, margin, corner = expected.rows[cell, 0], expected.rows[cell, 1], expected.rows[cell, 2]
    whole = 0.0
    for k in range(len(masses)):
        least = expected.floor[k]
        ratio = (expected.margin[margin, k] + least + _TINY) / (
            expected.corner[corner, k] + least + _TINY
        )
        masses[k] = (expected.above[above, k] + least) * ratio
        whole += masses[k]
    for k in range(len(masses)):
        masses[k] *= size / whole


@inner_kernel
def _factorise(matrix: Floats) -> float:
    """Replace the lower triangle by its Cholesky factor, and return the log determinant."""
    product = 1.0
    for i in range(FACTORS):
        for j in range(i + 1):
            rest = matrix[i, j]
            for k in range(j):
                rest -= matrix[i, k] * matrix[j, k]
            matrix[i, j] = math.sqrt(max(rest, 1e-9)) if i == j else rest / matrix[j, j]
        product *= matrix[i, i]
    return 2 * math.log(product)


@inner_kernel
def _forward(lower: Floats, vector: Floats) -> None:
    for i in range(FACTORS):
        for j in range(i):
            vector[i] -= lower[i, j] * vector[j]
        vector[i] /= lower[i, i]


@inner_kernel
def _backward(lower: Floats, vector: Floats) -> None:
    for i in range(FACTORS - 1, -1, -1):
        for j in range(i + 1, FACTORS):
            vector[i] -= lower[j, i] * vector[j]
        vector[i] /= lower[i, i]


@inner_kernel
def _tilt(
    masses: Floats,
    seen: Array,
    noise: float,
    factors: Floats,
    prior: Floats,
    slopes: Floats,
    work: Floats,
) -> float:
    """Fit the factors by Gauss-Newton, and tilt the `masses`. Return the deviance of the fit.

    `slopes` becomes each mass's derivative by each factor, and the first rows of `work` the
    Cholesky factor of the factors' precision.
    """
    step, effects, size = work[FACTORS], work[FACTORS + 1], masses.sum()
    effects[:] = 0
    for attempt in range(_NEWTON_STEPS):
        for i in range(FACTORS):
            middle = 0.0
            for k in range(len(masses)):
                middle += masses[k] * factors[k, i]
            for k in range(len(masses)):
                slopes[k, i] = masses[k] * (factors[k, i] - middle / size)
            precision = prior[min(2 + i, 5)] ** -2
            work[i, :] = 0
            work[i, i], step[i] = precision, -effects[i] * precision
        deviance = 0.0
        for k in range(len(masses)):
            weight = 1 / (noise + masses[k] * (prior[0] + prior[1] ** 2 * masses[k]))
            deviance += weight * (seen[k] - masses[k]) ** 2
            for i in range(FACTORS):
                step[i] += weight * slopes[k, i] * (seen[k] - masses[k])
                for j in range(i + 1):
                    work[i, j] += weight * slopes[k, i] * slopes[k, j]
        deviance += _factorise(work)
        _forward(work, step)
        for i in range(FACTORS):
            deviation = prior[min(2 + i, 5)]
            deviance += (effects[i] / deviation) ** 2 + 2 * math.log(deviation) - step[i] ** 2
        _backward(work, step)
        longest, whole = 0.0, 0.0
        for i in range(FACTORS):
            longest = max(longest, abs(step[i]))
        for i in range(FACTORS):
            step[i] *= min(1.0, _LONGEST_STEP / (longest + _TINY))
            effects[i] += step[i]
        for k in range(len(masses)):
            change = 0.0
            for i in range(FACTORS):
                change += step[i] * factors[k, i]
            masses[k] *= math.exp(change)
            whole += masses[k]
        for k in range(len(masses)):
            masses[k] *= size / whole
        if longest < 0.15 * (attempt + 1):
            break
    return deviance


@kernel
def deviance(
    expected: Expected,
    observed: Observed,
    factors: Floats,
    prior: Floats,
    cells: Ints,
    free: Floats,
) -> float:
    """Return minus twice the log of the Gaussian marginal likelihood of some cells.

    A cell is part of what it is compared with, so only the share `free` of its variance shows.
    """
    width, whole, own = len(factors), 0.0, prior.copy()
    masses, slopes, work = (
        np.empty(width),
        np.empty((width, FACTORS)),
        np.empty((FACTORS + 2, FACTORS)),
    )
    for place, cell in enumerate(cells):
        own[0] = prior[0] * free[place]
        for i in range(1, len(prior)):
            own[i] = prior[i] * math.sqrt(free[place])
        _expect(expected, cell, observed.size[cell], masses)
        whole += _tilt(
            masses, observed.histogram[cell], observed.noise[cell], factors, own, slopes, work
        )
        for k in range(width):
            whole += math.log1p(
                masses[k] * (own[0] + own[1] ** 2 * masses[k]) / observed.noise[cell]
            )
    return whole


@inner_kernel
def knot_posterior(mass: float, variance: float, seen: float, noise: float) -> tuple[float, float]:
    """Return the mean and variance of a mass with that prior, given its noisy value.

    A prior that is wider than its mean is empty with some probability, and otherwise exponential.
    Any other is a gamma distribution.
    """
    if mass < _TINY:
        return 0.0, 0.0
    shape, deviation = mass * mass / variance, math.sqrt(noise)
    filled = min(2 * shape / (1 + shape), 1.0)
    scale = mass / filled if shape < 1 else variance / mass
    if (
        deviation > 6 * scale
        and (shape < 1 or noise > 36 * variance)
        and seen < 4 * deviation + mass
    ):
        weight = variance / (variance + noise)
        return max(mass + weight * (seen - mass), mass / 4), weight * noise
    z = seen / deviation - deviation / scale
    if shape >= 1:
        pull = shape - 0.4
        root = math.sqrt(z * z + 4 * pull)
        mean = (z + root) / 2 if z > 0 else 2 * pull / (root - z)
        mean *= 1 + 0.4 / (pull + mean * mean) * (z < 0) * min(-z / root, 1.0)
        return deviation * mean, noise / (1 + shape / mean**2)
    if z > 12:
        return deviation * z, noise
    if z < -8:  # The Mills ratio has its asymptotic form.
        mills, mean = -z - 1 / z, -1 / z + 2 / z**3
        square = 2 * mean * mean
    else:
        mills = math.exp(-z * z / 2) / (math.sqrt(math.pi / 2) * math.erfc(-z / math.sqrt(2)))
        mean = z + mills
        square = 1 + z * mean
    odds = filled / (1 - filled + _TINY) * deviation / scale / mills
    filled = odds / (1 + odds)
    return deviation * filled * mean, noise * filled * (square - filled * mean * mean)


@inner_kernel
def _lot(seed: int, place: int) -> float:
    """Return a number between 0 and 1 that looks random, by SplitMix64."""
    bits = (np.uint64(seed) + np.uint64(place)) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return float((bits >> np.uint64(12)) + 0.5) / 2.0**52


@inner_kernel
def _bell(lot: float) -> float:
    """Return a nearly normal number, by Tukey's lambda distribution."""
    return float(4.91 * (lot**0.14 - (1 - lot) ** 0.14))


@inner_kernel
def _drawn(mean: float, variance: float, lot: float) -> float:
    if 2 * variance <= mean * mean:
        return max(mean + math.sqrt(variance) * _bell(lot), 0.0)
    filled = min(2 * mean * mean / (mean * mean + variance), 1.0)
    return -math.log(lot / filled) * mean / filled if lot < filled else 0.0


@inner_kernel
def _covariance(weights: Floats, variances: Floats, shared: Floats, into: Floats) -> float:
    """Return the variance of a weighted sum of the masses, and put its covariances `into`.

    The masses have their own `variances`, and each row of `shared` is an error that they share.
    The last two rows are errors that the count and the sum have removed.
    """
    whole = 0.0
    for k in range(len(weights)):
        into[k] = weights[k] * variances[k]
    for i in range(len(shared)):
        part = 0.0
        for k in range(len(weights)):
            part += weights[k] * shared[i, k]
        part *= -1 if i > FACTORS else 1
        for k in range(len(weights)):
            into[k] += part * shared[i, k]
    for k in range(len(weights)):
        whole += weights[k] * into[k]
    return max(whole, 0.0)


@kernel
def posterior(
    expected: Expected,
    observed: Observed,
    terms: Terms,
    prior: Floats,
    seed: int,
    shapes: Array,
    summary: Floats,
) -> None:
    """Fill in each cell's shares of the knots and its summary. With a `seed`, they are a draw."""
    knots, width, last = terms.knots, len(terms.knots), len(terms.knots) - 1
    low, centre, high = terms.bounds[0], terms.bounds[1], terms.bounds[2]
    masses, variances, weights, moved = np.empty((4, width))
    slopes, work = np.empty((width, FACTORS)), np.empty((FACTORS + 2, FACTORS))
    shared, surprise = np.empty((FACTORS + 3, width)), _SURPRISE * (1 + 1.4 * terms.is_heavy)
    for cell in range(len(shapes)):
        seen, noise, size = observed.histogram[cell], observed.noise[cell], observed.size[cell]
        size_noise, lots = observed.size_noise[cell], cell * (width + FACTORS + 3)
        _expect(expected, cell, size, masses)
        _tilt(masses, seen, noise, terms.factors, prior, slopes, work)
        shared[:], spread = 0, 2 * size_noise
        for k in range(width):
            variance = masses[k] * (prior[0] + prior[1] ** 2 * masses[k])
            spread, unseen = spread + variance, noise / (noise + variance)
            _forward(work, slopes[k])
            for i in range(FACTORS):
                shared[i, k] = unseen * slopes[k, i]
            shared[FACTORS, k] = unseen * masses[k] / size * math.sqrt(2 * size_noise)
            # Geometric noise is a Gaussian whose variance grows with the distance.
            wider = abs(seen[k] - masses[k]) / math.sqrt(4 * (noise + variance)) * terms.is_heavy
            masses[k], variances[k] = knot_posterior(
                masses[k], variance, seen[k], noise * max(wider, 1)
            )
            if seed:
                masses[k] = _drawn(masses[k], variances[k], _lot(seed, lots + k))
        for i in range(FACTORS + 1 if seed else 0):
            error = _bell(_lot(seed, lots + width + i))
            for k in range(width):
                masses[k] += error * shared[i, k]

        # The prior has used the count too, so this noise leaves the count its own variance in all.
        surplus = surplus_variance = 0.0
        for row in (FACTORS + 1, FACTORS + 2):
            is_sum = row == FACTORS + 2
            gap = observed.total[cell] if is_sum else size
            own = observed.total_noise[cell] if is_sum else size_noise / (1 - size_noise / spread)
            for k in range(width):
                weights[k] = (knots[k] - centre) * (k < last) if is_sum else 1.0
                gap -= weights[k] * masses[k]
            gap += math.sqrt(own) * _bell(_lot(seed, lots + width + row)) if seed else 0.0
            whole = _covariance(weights, variances, shared, moved) + own + _TINY
            if not is_sum and gap * gap > _MISCOUNT**2 * whole:  # as where a bound moved the count
                size_noise, whole = size_noise + gap * gap, 100 * gap * gap
            if is_sum and (terms.trusts_sums or gap * gap > surprise**2 * whole):
                whole += gap * gap
                surplus, surplus_variance = gap**3 / whole, gap * gap * own / whole
            for k in range(width):
                masses[k] += moved[k] * gap / whole
                shared[row, k] = moved[k] / math.sqrt(whole)

        total, known, present = surplus, 0.0, 0.0
        for k in range(width):
            total, known = total + knots[k] * masses[k], known + masses[k] * (k < last)
            masses[k] = max(masses[k], 0.0) + _TINY * (k < last)
            present += masses[k] * (k < last)
        mean = total / known if known > present / 2 else (knots * masses).sum() / present
        mean = min(max(mean, low), high)
        summary[cell, SUM], summary[cell, MEAN] = total, mean
        for column in range(SUM_VARIANCE, summary.shape[1]):
            below = 0.0
            for k in range(last):
                if column < QUANTILES:
                    weights[k] = knots[k] - mean * (column == MEAN_VARIANCE)
                else:
                    rank = terms.ranks[column - QUANTILES]
                    weights[k] = min(max((rank * present - below) / masses[k], 0.0), 1.0) - rank
                    below += masses[k]
            weights[last] = 0
            summary[cell, column] = _covariance(weights, variances, shared, moved)
        if surplus_variance:  # The sum then rests on its own measurement, and on the count.
            direct = observed.total_noise[cell] + centre**2 * size_noise
            summary[cell, SUM_VARIANCE] = min(
                summary[cell, SUM_VARIANCE] + surplus_variance, direct
            )
            direct = observed.total_noise[cell] + (mean - centre) ** 2 * size_noise
            summary[cell, MEAN_VARIANCE] = min(
                summary[cell, MEAN_VARIANCE] + surplus_variance, direct
            )
        for k in range(width):
            shapes[cell, k] = masses[k] / (present + masses[last])


@kernel
def knot_posteriors(masses: Floats, variances: Floats, seen: Floats, noise: float) -> Floats:
    """Return the posterior mean of each of several masses."""
    found = np.empty(len(masses))
    for k in range(len(masses)):
        found[k] = knot_posterior(masses[k], variances[k], seen[k], noise)[0]
    return found


@kernel
def rake(shapes: Array, sizes: Floats, parents: Ints, above: Array) -> None:
    """Scale the shapes so that each family's masses come near its parent's shape."""
    sums = np.zeros(above.shape)
    for cell in range(len(shapes)):
        for k in range(shapes.shape[1]):
            sums[parents[cell], k] += sizes[cell] * shapes[cell, k]
    for cell in range(len(shapes)):
        whole = 0.0
        for k in range(shapes.shape[1]):
            ratio = (above[parents[cell], k] + _TINY) / (
                sums[parents[cell], k] / sizes[cell] + _TINY
            )
            shapes[cell, k] *= ratio
            whole += shapes[cell, k]
        for k in range(shapes.shape[1]):
            shapes[cell, k] /= whole
