"""The posterior of a count, given its noisy measurement and a mixture of negative binomial priors.

All components have the count's expected value m as their mean. Their variances are m times
1 + d (1 + m)^GROWTH, for each d of `DISPERSIONS`. The widest lets a clear measurement overrule m,
so an enclave or a dormitory is not shrunk away.

Small counts are summed exactly from a table of the priors. Others go component by component.
"""

import math
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from noisewall.compute.arrays import Floats, Ints, Mask
from noisewall.compute.compiled import inner_kernel, kernel
from noisewall.releases.estimation import tuning

DISPERSIONS = np.array([0, 1 / 16, 1 / 4, 1, 4, 16, 128, 2048])
# Classes of means, each 4 times the last from 1/16 on. As many again are for counts apart.
SIZES = 9

_COMPONENTS = len(DISPERSIONS)
_LOG_MEANS, _STEPS = (-9.0, 5.0), 32  # of the table, and its steps from one to the next
_COUNTS = 97  # in the table; with a power of two its rows would push each other out of the cache
_MEANS = np.exp(np.arange(*_LOG_MEANS, 1 / _STEPS))
_KNOWN_VALUES = -12, 20
_NO_MASK, _NO_LOTS, _NOTHING_KNOWN = np.zeros(0, bool), np.zeros(0), np.zeros((0, 0, 4))
_SHARPEST = 0.02  # a smaller noise variance pins a whole number no better
_LAPLACE = 0.999  # the kurtosis of a single draw, whose exact likelihood the table can use
_FAR_FROM_ZERO = 30.0
_NEGLIGIBLE = 1e-4


class Noisy(NamedTuple):
    """Measurements of counts.

    `kurtosis` is the noise's excess kurtosis over that of Laplace noise: 0 if it is Gaussian, 1 for
    one draw under a pure budget, and between for an average of such draws.
    """

    values: Floats
    precision: Floats  # 0 where there is no measurement
    kurtosis: Floats


class Posterior(NamedTuple):
    mean: Floats
    variance: Floats
    point: Floats  # the median, or else a draw
    density: Floats  # at the median; with a draw, the log Bayes factor against a count of zero


def ratios(mean: Floats, dispersion: float) -> Floats:
    """Return a component's variance over its mean."""
    return 1 + dispersion * (1 + mean) ** tuning.GROWTH


@dataclass(frozen=True)
class Mixture:
    """The weights of the components by class, and the tables that follow from them.

    Attributes:
        whole: A precision and a kurtosis with which very many counts were measured, in whole
            numbers. Their posteriors are worked out once for each mean and value.
    """

    weights: Floats
    whole: tuple[float, float] = 0.0, 0.0

    def posterior(
        self, noisy: Noisy, mean: Floats, apart: Mask | None = None, lots: Floats | None = None
    ) -> Posterior:
        """Return each count's posterior. With `lots`, from 0 to 1, each point is a draw."""
        flat = noisy.values.ravel(), noisy.precision.ravel(), noisy.kurtosis.ravel(), mean.ravel()
        is_apart = _NO_MASK if apart is None else apart.ravel()
        known = self._known if lots is None and self.whole[0] else _NOTHING_KNOWN
        lots = _NO_LOTS if lots is None else lots.ravel()
        tables = self.weights, self._mixed, known
        found = _posteriors(*flat, is_apart, lots, *tables, *self.whole, tuning.GROWTH)
        return Posterior(*found.reshape(4, *mean.shape))

    @cached_property
    def _mixed(self) -> Floats:
        """The prior probabilities by mean and count, and then again for counts apart."""
        sizes = classes(_MEANS, np.zeros(len(_MEANS), bool))
        by_mean = np.stack((self.weights[sizes], self.weights[sizes + SIZES]), axis=2)
        return np.ascontiguousarray(np.moveaxis(_table() @ by_mean, 2, 0))

    @cached_property
    def _known(self) -> Floats:
        """The posteriors by mean and value."""
        mean, values = np.meshgrid(_MEANS, np.arange(*_KNOWN_VALUES, dtype=float), indexing="ij")
        noisy = Noisy(values, *(np.full(mean.shape, own) for own in self.whole))
        return np.stack(Mixture(self.weights).posterior(noisy, mean), axis=2)

    def __reduce__(self) -> tuple[type, tuple[Floats, tuple[float, float]]]:
        return Mixture, (self.weights, self.whole)  # Its tables are quicker to make than to send.


def likelihoods(noisy: Noisy, mean: Floats) -> tuple[Floats, Floats]:
    """Return each measurement's likelihood by component, and the logarithm of a common factor.

    Their product is relative to the likelihood of a count of zero.
    """
    return _likelihoods(*noisy, mean, _table(), tuning.GROWTH)


@kernel
def classes(means: Floats, apart: Mask) -> Ints:
    """Return the row of a mixture's weights that each count takes."""
    found = np.zeros(len(means), np.int64)
    for at, mean in enumerate(means):
        found[at] = _size(math.log(max(mean, 1e-300))) + SIZES * apart[at]
    return found


@inner_kernel
def _size(log_mean: float) -> int:
    return int(min(max(log_mean * (1 / math.log(4)) + 3, 0.0), SIZES - 1.0))


@cache
def _table() -> Floats:
    """Return the prior probabilities by mean, count and component."""
    means = _MEANS[:, None, None]
    odds, counts = (
        np.maximum(DISPERSIONS * (1 + means) ** tuning.GROWTH, 1e-9),
        np.arange(_COUNTS)[:, None],
    )
    factors = (means + (counts - 1) * odds) / ((1 + odds) * np.maximum(counts, 1))
    factors[:, :1] = np.exp(-means / odds * np.log1p(odds))
    return factors.cumprod(axis=1)


@kernel
def _posteriors(
    values: Floats,
    precision: Floats,
    kurtosis: Floats,
    means: Floats,
    apart: Mask,
    lots: Floats,
    weights: Floats,
    mixed: Floats,
    known: Floats,
    known_precision: float,
    known_kurtosis: float,
    growth: float,
) -> Floats:
    found, terms = np.zeros((4, len(means))), np.zeros(_COUNTS)
    parts = np.zeros((2 * _COMPONENTS, 3))
    for at, mean in enumerate(means):
        if mean <= 0:
            continue
        log_mean, lot = math.log(mean), lots[at] if len(lots) else 0.5
        is_apart, value = np.uint64(len(apart) > 0 and apart[at]), round(values[at])
        row, column = _row(log_mean), np.uint64(value - _KNOWN_VALUES[0])
        if (
            (row < len(known))
            & (column < known.shape[1])
            & (is_apart == 0)
            & (abs(values[at] - value) < 1e-9)
            & (abs(precision[at] - known_precision) < 1e-9 * known_precision)
            & (abs(kurtosis[at] - known_kurtosis) < 1e-9)
        ):
            for field in range(4):
                found[field, at] = known[row, column, field]
            continue
        noise = max(1 / max(precision[at], 1e-100), _SHARPEST)
        row, first, stop = _window(values[at], noise, kurtosis[at], log_mean, terms)
        if stop:
            mass = moment = square = 0.0
            for count in range(first, stop):
                prior = mixed[is_apart, row, np.uint64(count)]
                terms[np.uint64(count)] = term = terms[np.uint64(count)] * prior
                mass, moment, square = mass + term, moment + term * count, square + term * count**2
            count, missing = first, lot * mass
            while terms[count] < missing and count + 1 < stop:
                count, missing = count + 1, missing - terms[count]
            found[0, at] = moment / mass
            found[1, at] = max(square / mass - (moment / mass) ** 2, 0.0)
            # A median spreads each count's probability over the numbers that round to it.
            found[2, at] = count if len(lots) else count + missing / terms[count] - 0.5
            found[3, at] = terms[count] / mass
            if len(lots):
                found[3, at] = math.log(mass) - _log_at_zero(values[at], noise, kurtosis[at], True)
            continue
        used, log = _parts(values[at], noise, kurtosis[at], mean, growth, parts)
        own, mass, centre, variance = _size(log_mean) + SIZES * int(is_apart), 0.0, 0.0, 0.0
        for index in range(used):
            parts[index, 0] *= weights[own, index % _COMPONENTS]
            mass, centre = mass + parts[index, 0], centre + parts[index, 0] * parts[index, 1]
        for index in range(used):
            variance += parts[index, 0] * (parts[index, 2] + (parts[index, 1] - centre / mass) ** 2)
        found[0, at], found[1, at] = centre / mass, variance / mass
        if len(lots):
            found[2, at] = _draw(parts, used, lot * mass)
            found[3, at] = (
                log + math.log(mass) - _log_at_zero(values[at], noise, kurtosis[at], False)
            )
        else:
            found[2, at], density = _median(parts, used)
            found[3, at] = density / mass
    return found


@kernel
def _likelihoods(
    values: Floats, precision: Floats, kurtosis: Floats, means: Floats, table: Floats, growth: float
) -> tuple[Floats, Floats]:
    found, logs = np.zeros((len(means), _COMPONENTS)), np.zeros(len(means))
    terms, parts = np.zeros(_COUNTS), np.zeros((2 * _COMPONENTS, 3))
    for at, mean in enumerate(means):
        if mean <= 0:
            found[at] = 1
            continue
        noise = max(1 / max(precision[at], 1e-100), _SHARPEST)
        row, first, stop = _window(values[at], noise, kurtosis[at], math.log(mean), terms)
        for count in range(first, stop):
            for index in range(_COMPONENTS):
                found[at, index] += terms[np.uint64(count)] * table[row, np.uint64(count), index]
        if not stop:
            used, logs[at] = _parts(values[at], noise, kurtosis[at], mean, growth, parts)
            for index in range(used):
                found[at, index % _COMPONENTS] += parts[index, 0]
        logs[at] -= _log_at_zero(values[at], noise, kurtosis[at], stop > 0)
    return found, logs


@inner_kernel
def _gaussian(kurtosis: float, which: int) -> tuple[float, float]:
    """Return the weight and the relative variance of one of two Gaussians that stand for a noise.

    Laplace noise is Gaussian with an exponential variance, and a sum of it has a gamma variance.
    These are the two points of Gauss's quadrature for that. The wider comes first.
    """
    if kurtosis <= 0:
        return 1.0, 1.0
    root = math.sqrt(1 / kurtosis + 1) * (-1 if which else 1)
    return (1 - 1 / root) / 2, (root * root + root) * kurtosis


@inner_kernel
def _log_at_zero(value: float, noise: float, kurtosis: float, in_table: bool) -> float:
    """Return the log likelihood of a count of zero."""
    weight, scale = _gaussian(kurtosis, 0)
    value = max(value, -12 * math.sqrt(noise * scale)) if in_table else value
    if in_table and kurtosis > _LAPLACE:
        return -math.sqrt(2 / noise) * abs(value)
    log = -0.5 * value * value / noise
    if kurtosis <= 0:
        return log
    other, narrow = _gaussian(kurtosis, 1)
    rest = other / math.sqrt(narrow) * math.exp(log / narrow - log / scale)
    return log / scale + math.log(weight / math.sqrt(scale) + rest)


@inner_kernel
def _row(log_mean: float) -> np.uint64:
    return np.uint64(max((log_mean - _LOG_MEANS[0]) * _STEPS + 0.5, 0.0))


@inner_kernel
def _window(
    value: float, noise: float, kurtosis: float, log_mean: float, terms: Floats
) -> tuple[np.uint64, int, int]:
    """Return a row of the table and the counts that matter, and put their likelihoods in `terms`.

    There are no counts if they or the mean lie beyond the table.
    """
    deviation = math.sqrt(noise * _gaussian(kurtosis, 0)[1])
    # A prior can draw the count up from the value, by its slope times the noise variance.
    last = max(value, 0.0) + (3.5 if log_mean < 0 else 6) * deviation + 1
    if last >= _COUNTS or _row(log_mean) >= (_LOG_MEANS[1] - _LOG_MEANS[0]) * _STEPS:
        return np.uint64(0), 0, 0
    first, stop = 0 if value < 8 * deviation else int(value - 6 * deviation), int(last) + 1
    gap = max(value, -12 * deviation) - first
    if kurtosis > _LAPLACE:
        for count in range(first, stop):
            terms[np.uint64(count)] = math.exp(-math.sqrt(2 / noise) * abs(gap + first - count))
        return _row(log_mean), first, stop
    for which in range(2 if kurtosis > 0 else 1):
        weight, scale = _gaussian(kurtosis, which)
        precision = 1 / (noise * scale)
        term = weight / math.sqrt(scale) * math.exp(-0.5 * gap * gap * precision)
        rise, bend = math.exp((gap - 0.5) * precision), math.exp(-precision)
        for count in range(first, stop):
            terms[np.uint64(count)] = term + (terms[np.uint64(count)] if which else 0.0)
            term, rise = term * rise, rise * bend
    return _row(log_mean), first, stop


@inner_kernel
def _parts(
    value: float, noise: float, kurtosis: float, mean: float, growth: float, parts: Floats
) -> tuple[int, float]:
    """Note a likelihood, a mean and a variance for each Gaussian of the noise and each component.

    Returns how many there are, and the logarithm of the factor that the likelihoods lack.
    """
    size, best, used = (1 + mean) ** growth, -np.inf, 0
    for which in range(2 if kurtosis > 0 else 1):
        weight, scale = _gaussian(kurtosis, which)
        offset = math.log(weight / math.sqrt(scale))
        for index in range(_COMPONENTS):
            ratio = 1 + DISPERSIONS[index] * size
            log, centre, variance = component(value, noise * scale, mean, ratio)
            parts[used, 0], parts[used, 1], parts[used, 2] = log + offset, centre, variance
            best, used = max(best, log + offset), used + 1
    for index in range(used):
        parts[index, 0] = math.exp(parts[index, 0] - best)
    return used, best


@inner_kernel
def _median(parts: Floats, used: int) -> tuple[float, float]:
    """Return a mixture's median and density, roughly: each part's median counts by its density."""
    total = density = 0.0
    for index in range(used):
        own = parts[index, 0] / math.sqrt(1 + 2 * math.pi * parts[index, 2])
        total += own * _gamma_quantile(parts[index, 1], parts[index, 2], 0.0)
        density += own
    return total / density, density


@inner_kernel
def _draw(parts: Floats, used: int, missing: float) -> float:
    """Choose a part, and draw from a negative binomial with its mean and variance."""
    index = 0
    while parts[index, 0] < missing and index + 1 < used:
        index, missing = index + 1, missing - parts[index, 0]
    lot = min(missing / (parts[index, 0] + 1e-300), 1 - 1e-9)
    mean, variance = parts[index, 1], parts[index, 2]
    if mean * mean >= 4 * variance:
        deviations = 4.91 * (lot**0.14 - (1 - lot) ** 0.14)  # Tukey's normal quantile
        return np.floor(_gamma_quantile(mean, variance, deviations) + 0.5)
    odds = max(variance / (mean + 1e-300) - 1, 1e-9)
    count, term = 0, math.exp(-mean / odds * math.log1p(odds))
    while term < lot and term > 0:
        lot, term = lot - term, term * (mean + count * odds) / ((1 + odds) * (count + 1))
        count += 1
    return count


@inner_kernel
def _gamma_quantile(mean: float, variance: float, deviations: float) -> float:
    """The cube root of a gamma variable is nearly normal (Wilson and Hilferty 1931)."""
    spread = min(variance / (9 * mean * mean + 1e-300), 0.5)
    return mean * max(1 - spread + deviations * math.sqrt(spread), 0.0) ** 3


@inner_kernel
def component(value: float, noise: float, mean: float, ratio: float) -> tuple[float, float, float]:
    """Return the log likelihood, and the posterior's mean and variance, under one prior.

    The prior is negative binomial, with `ratio` times its mean as its variance. The likelihood
    lacks a factor that depends on the noise alone.
    """
    spread, deviation, gap = mean * ratio, math.sqrt(noise), value - mean
    is_faint = ratio * (abs(gap) + deviation) < 0.15 * noise
    if is_faint or (mean > _FAR_FROM_ZERO * ratio and gap * gap < 16 * (spread + noise)):
        gain = spread / (spread + noise)
        log = 0.5 * (math.log1p(-gain) if gain < 0.5 else math.log(noise / (spread + noise)))
        return log - 0.5 * gap * gap / (spread + noise), mean + gain * gap, gain * noise
    if value > _FAR_FROM_ZERO * max(deviation, 1):  # The prior is nearly flat within the noise.
        odds = max(ratio - 1, 1e-6)
        shape, log_odds = mean / odds, math.log1p(odds)
        slope = math.log((value + shape) / (value + 0.5) * odds / (1 + odds))
        log = math.lgamma(value + shape) - math.lgamma(value + 1) - math.lgamma(shape)
        log += value * (math.log(odds) - log_odds) - shape * log_odds
        if abs(slope) * deviation < 1 and spread > 16 * noise:
            log += 0.5 * (math.log(2 * math.pi * noise) + noise * slope * slope)
            return log, value + noise * slope, noise
    # Counting in steps of several records keeps the sum short under wide noise.
    step = max(min(deviation / 2, ratio), 1.0)
    odds = max(ratio / step - 1, 1e-6)
    shape, value, noise = mean / step / odds, value / step, noise / step**2
    log, centre, variance = _summed(value, noise, shape, odds)
    return log, centre * step, variance * step**2


@inner_kernel
def _summed(value: float, noise: float, shape: float, odds: float) -> tuple[float, float, float]:
    """Sum over the whole numbers around the posterior's mode, where all its mass lies."""
    probability, at_zero = odds / (1 + odds), -shape * math.log1p(odds)
    start, log = 0.0, at_zero
    if (value * value > 40 * noise and value > 0.5) or shape * odds > _FAR_FROM_ZERO:
        start = max(value, 0.0)
        for _ in range(12):  # Newton's method
            slope = math.log((start + shape) / (start + 1) * probability) - (start - value) / noise
            bend = min(1 / (start + shape) - 1 / (start + 1), 0.0) - 1 / noise
            start = max(start - slope / bend, start / 4)
            if slope * slope < -bend / 4:  # It was within half a deviation.
                break
        start = math.floor(start + 0.5)
        log += math.lgamma(start + shape) - math.lgamma(start + 1) - math.lgamma(shape)
        log += start * math.log(probability)
    log -= 0.5 * (start - value) ** 2 / noise
    narrowing, mass, first, second = math.exp(-1 / noise), 1.0, 0.0, 0.0
    for sign in (1.0, -1.0):
        term, offset = 1.0, 0.0
        factor = math.exp(min((sign * (value - start) - 0.5) / noise, 200.0))
        while start + offset + sign >= 0 and abs(offset) < 400:
            lower = start + min(offset, offset + sign)
            rise = (lower + shape) / (lower + 1) * probability
            change = factor * (rise if sign > 0 else 1 / rise)
            term, factor, offset = term * change, factor * narrowing, offset + sign
            mass, first, second = mass + term, first + term * offset, second + term * offset**2
            if factor < 1 and change < 1 and term * offset**2 <= _NEGLIGIBLE * second:
                break
    shift = first / mass
    return log + math.log(mass), start + shift, max(second / mass - shift * shift, 0.0)
