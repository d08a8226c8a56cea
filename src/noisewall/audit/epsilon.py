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
_SHARE_FOR_CHOOSING = 0.25
_THRESHOLDS_PER_TAIL = 100


@dataclass(frozen=True)
class EpsilonBound:
    """The bound, and how often its event happened in the runs that were counted."""

    epsilon: float
    delta: float
    confidence: float
    event: str
    rate_on_first: float
    rate_on_second: float


def epsilon_lower_bound(
    first: ArrayLike, second: ArrayLike, *, delta: float = 0.0, confidence: float = 0.95
) -> EpsilonBound:
    """A bound that exceeds the mechanism's true epsilon with chance 1 - `confidence` at most.

    `first` and `second` hold one score for each independent run on two neighbouring inputs. Any
    score is valid, and the likelihood ratio is the sharpest. A quarter of the runs chooses a
    threshold. The others are counted against it, with exact (Clopper-Pearson) binomial bounds.
    """
    if not 0 <= delta < 1:
        raise InputError(f"delta must be at least 0 and below 1, not {delta}.")
    if not 0 < confidence < 1:
        raise InputError(f"The confidence must lie between 0 and 1, not {confidence}.")
    shuffler = np.random.default_rng(0)
    choosing, counting = zip(_split(first, shuffler), _split(second, shuffler), strict=True)
    thresholds = _thresholds(np.concatenate(choosing))
    risk = 1 - confidence

    # Choosing by a stricter bound keeps a lucky threshold far out in a tail from winning.
    promise, _ = _bounds(choosing, thresholds, delta, risk / len(thresholds))
    likelier, side, place = np.unravel_index(np.argmax(promise), promise.shape)
    bounds, rates = _bounds(counting, thresholds[[place]], delta, risk)
    return EpsilonBound(
        epsilon=max(0.0, float(bounds[likelier, side, 0])),
        delta=delta,
        confidence=confidence,
        event=f"score {('<', '>=')[side]} {thresholds[place]:g}",
        rate_on_first=float(rates[0, side, 0]),
        rate_on_second=float(rates[1, side, 0]),
    )


def binomial_limits(hits: Ints, runs: Ints | int, risk: float) -> tuple[Floats, Floats]:
    """Exact limits on a chance. Each of the two fails with chance `risk` / 2 at most."""
    misses = runs - hits
    low = np.where(hits > 0, betaincinv(np.maximum(hits, 1), misses + 1, risk / 2), 0.0)
    high = np.where(misses > 0, betaincinv(hits + 1, np.maximum(misses, 1), 1 - risk / 2), 1.0)
    return low, high


def _split(scores: ArrayLike, shuffler: np.random.Generator) -> tuple[Floats, Floats]:
    """The runs for choosing and for counting. Shuffled, in case the scores come sorted."""
    values = np.asarray(scores, np.float64)
    if values.ndim != 1 or len(values) < MIN_RUNS:
        raise InputError(f"Give one score for each run, and at least {MIN_RUNS} runs of each.")
    if np.isnan(values).any():
        raise InputError("A score is NaN. Give such runs a number of their own, such as infinity.")
    choosing, counting = np.split(
        shuffler.permutation(values), [int(len(values) * _SHARE_FOR_CHOOSING)]
    )
    return np.sort(choosing), np.sort(counting)


def _thresholds(scores: Floats) -> Floats:
    """Scores at ranks that lie closer together towards both ends."""
    ranks = np.geomspace(1, len(scores), _THRESHOLDS_PER_TAIL).astype(np.int64) - 1
    ordered = np.sort(scores)
    return np.unique([ordered[ranks], ordered[-1 - ranks]])


def _bounds(
    runs: tuple[Floats, ...], thresholds: Floats, delta: float, risk: float
) -> tuple[Floats, Floats]:
    """Bounds and rates, by the neighbour, the side of the threshold, and the threshold."""
    sizes = np.array([len(scores) for scores in runs]).reshape(2, 1, 1)
    below = np.array([np.searchsorted(scores, thresholds) for scores in runs])[:, None]
    hits = np.concatenate([below, sizes - below], axis=1)
    low, high = binomial_limits(hits, sizes, risk)
    with np.errstate(divide="ignore"):
        return np.log(np.maximum(low - delta, 0) / high[::-1]), hits / sizes
