"""Membership inference: a lower bound on epsilon from a mechanism's runs on two neighbours.

An (epsilon, delta) guarantee says that P(event) <= exp(epsilon) Q(event) + delta for every event,
and with the neighbours in either order. An event that is much more common on one neighbour
therefore refutes every small epsilon.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betaincinv

from noisewall.compute.arrays import Floats, Ints
from noisewall.errors import InputError

MIN_RUNS = 20
_THRESHOLDS_PER_TAIL = 100


@dataclass(frozen=True)
class EpsilonBound:
    """A lower bound on epsilon, and the event that shows it.

    Attributes:
        epsilon: The bound. The mechanism's true epsilon at `delta` is no smaller.
        delta: The delta at which the bound holds.
        confidence: The probability that the bound is right.
        event: The test of a score that tells the two inputs apart, such as "score >= 1.5".
        rate_on_first: How often the event happened in the counted runs on the first input.
        rate_on_second: The same for the second input.
    """

    epsilon: float
    delta: float
    confidence: float
    event: str
    rate_on_first: float
    rate_on_second: float


def epsilon_lower_bound(
    first: ArrayLike, second: ArrayLike, *, delta: float = 0.0, confidence: float = 0.95
) -> EpsilonBound:
    """Bound any mechanism's epsilon from below, from its runs on two neighbouring inputs.

    A quarter of the runs chooses a threshold. The others are counted against it, with exact
    (Clopper-Pearson) binomial bounds.

    Args:
        first: One score for each of at least 20 independent runs on one input. Any score is valid,
            and the likelihood ratio gives the highest bound.
        second: The same for the other input.
        delta: The delta of the guarantee to test.
        confidence: The least probability that the bound does not exceed the true epsilon.

    Returns:
        The bound, with the event that shows it.

    Raises:
        InputError: There are too few runs, a score is NaN, or an argument is out of range.

    Example:
        >>> import numpy as np
        >>> from noisewall import audit
        >>> noise = np.random.default_rng(0).laplace(size=(2, 10_000))
        >>> 0.8 < audit.epsilon_lower_bound(noise[0], 1 + noise[1]).epsilon < 1
        True
    """
    if not 0 <= delta < 1:
        raise InputError(f"delta must be at least 0 and below 1, not {delta}.")
    if not 0 < confidence < 1:
        raise InputError(f"The confidence must lie between 0 and 1, not {confidence}.")
    shuffler = np.random.default_rng(0)
    choosing, counting = zip(_split(first, shuffler), _split(second, shuffler), strict=True)
    thresholds = _thresholds(np.concatenate(choosing))
    alpha = 1 - confidence

    # Choosing by a stricter bound keeps a lucky threshold far out in a tail from winning.
    strict, _ = _bounds(choosing, thresholds, delta, alpha / len(thresholds))
    likelier, side, place = np.unravel_index(np.argmax(strict), strict.shape)
    bounds, rates = _bounds(counting, thresholds[[place]], delta, alpha)
    return EpsilonBound(
        epsilon=max(0.0, float(bounds[likelier, side, 0])),
        delta=delta,
        confidence=confidence,
        event=f"score {('<', '>=')[side]} {thresholds[place]:g}",
        rate_on_first=float(rates[0, side, 0]),
        rate_on_second=float(rates[1, side, 0]),
    )


def binomial_limits(hits: Ints, runs: Ints | int, alpha: float) -> tuple[Floats, Floats]:
    """Return exact limits on a probability. Each fails with probability `alpha` / 2 at most."""
    misses = runs - hits
    low = np.where(hits > 0, betaincinv(np.maximum(hits, 1), misses + 1, alpha / 2), 0.0)
    high = np.where(misses > 0, betaincinv(hits + 1, np.maximum(misses, 1), 1 - alpha / 2), 1.0)
    return low, high


def _split(scores: ArrayLike, shuffler: np.random.Generator) -> tuple[Floats, Floats]:
    """Return a random quarter of the scores for choosing, and the rest for counting, sorted."""
    values = np.asarray(scores, np.float64)
    if values.ndim != 1 or len(values) < MIN_RUNS:
        raise InputError(f"Give one score for each run, and at least {MIN_RUNS} runs of each.")
    if np.isnan(values).any():
        raise InputError("A score is NaN. Give such runs a number of their own, such as infinity.")
    choosing, counting = np.split(shuffler.permutation(values), [len(values) // 4])
    return np.sort(choosing), np.sort(counting)


def _thresholds(scores: Floats) -> Floats:
    """Return the scores at ranks that lie closer together towards both ends."""
    ranks = np.geomspace(1, len(scores), _THRESHOLDS_PER_TAIL).astype(np.int64) - 1
    ordered = np.sort(scores)
    return np.unique([ordered[ranks], ordered[-1 - ranks]])


def _bounds(
    runs: tuple[Floats, ...], thresholds: Floats, delta: float, alpha: float
) -> tuple[Floats, Floats]:
    """Return bounds and rates, indexed by neighbour, side of the threshold, and threshold."""
    sizes = np.array([len(scores) for scores in runs]).reshape(2, 1, 1)
    below = np.array([np.searchsorted(scores, thresholds) for scores in runs])[:, None]
    hits = np.concatenate([below, sizes - below], axis=1)
    low, high = binomial_limits(hits, sizes, alpha)
    with np.errstate(divide="ignore"):
        return np.log(np.maximum(low - delta, 0) / high[::-1]), hits / sizes
