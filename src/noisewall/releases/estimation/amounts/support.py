"""Which knots have any records, and what is expected of all records together."""

from statistics import NormalDist

import numpy as np

from noisewall.compute.arrays import Floats, Ints
from noisewall.releases.estimation.amounts import tuning

_TAILS, _FURTHEST = 1.5, 3.5  # normal scores


def first_guess(
    knots: Floats, seen: Floats, noise: float, size: float, is_heavy: bool
) -> tuple[Ints, Floats]:
    """Return the columns that may have records, the missing one last, and a mass for each.

    Far from the records, noise times a huge knot would swamp any sum. So only the run of knots with
    the most evidence is kept, with a short tail on either side.
    """
    deviation, count = noise**0.5, len(knots)
    scores = np.maximum(seen / deviation, 0).clip(max=1e3)
    odds = np.where(is_heavy & (scores > 1), scores * 2**0.5 - 0.9, scores**2 / 2)
    first, last = _best_run(odds[:-1] - tuning.EMPTY_KNOT)
    certain = np.flatnonzero(odds[:-1] > tuning.CERTAIN)
    first, last = int(certain.min(initial=first)), int(certain.max(initial=last))
    missing = seen[-1] * (odds[-1] > tuning.CERTAIN / 2)
    is_faint = (odds[first : last + 1] - tuning.EMPTY_KNOT).sum() < tuning.CERTAIN / 4
    if (is_faint or seen[first : last + 1].sum() + missing < size / 2) and not len(certain):
        return np.arange(count + 1), np.append(np.full(count, size / count), missing)
    places = np.arange(max(first - tuning.TAIL_KNOTS, 0), min(last + tuning.TAIL_KNOTS + 1, count))
    ends = places.clip(first, last)
    nearness = (np.abs(knots[ends]) + 1) / (np.abs(knots[places]) + 1)
    tail = np.minimum(0.6 ** np.abs(places - ends), nearness ** _powers(knots, seen, ends, places))
    smooth = np.convolve(seen[first : last + 1].clip(0), [0.25, 0.5, 0.25])[1:-1]
    inside = smooth[ends - first] * (places == ends)
    first_of_tail = tail[np.searchsorted(places, ends + np.sign(places - ends))]
    start = np.minimum(seen[ends], tuning.TAIL_MASS * deviation / first_of_tail)
    outside = tail * start * (places != ends)
    masses = np.maximum(inside + outside, deviation * tail / 4)
    return np.append(places, count), np.append(masses, missing)


def _powers(knots: Floats, seen: Floats, ends: Ints, places: Ints) -> Floats:
    """Return the power of the value with which each tail falls: the steeper, if its start is."""
    inner = (ends - 2 * np.sign(places - ends)).clip(ends.min(), ends.max())
    falls = np.log((seen[inner].clip(0) + 1) / (seen[ends].clip(0) + 1))
    rises = np.log((np.abs(knots[ends]) + 1) / (np.abs(knots[inner]) + 1)).clip(0.1)
    return (falls / rises / 1.5).clip(tuning.TAIL_POWER, 2 * tuning.TAIL_POWER)


def smooth_factors(knots: Floats, masses: Floats) -> Floats:
    """Return by column: a normal score, its size, its excess, and whether it is 0, or missing."""
    known = masses[:-1]
    ranks = (known.cumsum() - known / 2) / known.sum()
    scores = np.array([NormalDist().inv_cdf(rank) for rank in ranks.clip(1e-9, 1 - 1e-9)])
    scores = np.append(scores.clip(-_FURTHEST, _FURTHEST), 0)
    is_missing = np.arange(len(masses)) == len(known)
    squares = (np.hypot(scores, 1) - 1.35) * 2 * ~is_missing  # It grows no faster than the score.
    is_outer = np.append(np.abs(knots) > np.abs(knots[np.abs(ranks - 0.5).argmin()]), False)
    tails = (np.abs(scores) - _TAILS).clip(0) * is_outer
    return np.column_stack([scores, squares, tails, np.append(knots == 0, False), is_missing])


def _best_run(scores: Floats) -> tuple[int, int]:
    """Return the first and the last place of the run with the greatest sum."""
    before = np.cumsum(scores) - scores
    last = int(np.argmax(before + scores - np.minimum.accumulate(before)))
    return int(np.argmin(before[: last + 1])), last
