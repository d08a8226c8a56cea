"""Every household's size, from the noisy counts of counts, so that all levels agree.

Each unit ranks its households by the sizes that its own evidence suggests. A family's households,
in that order, then take the sizes of the parent's, as in Kuo et al. (2018).
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import isotonic_regression

from noisewall.compute.arrays import (
    Array,
    Floats,
    Ints,
    add_by,
    owners,
    ranks,
    scatter_key,
)
from noisewall.releases.estimation.totals import UNKNOWN
from noisewall.releases.measurements.store import Measurements
from noisewall.spec.questions import SIZES

_CLEARLY_LARGE = 4.0  # deviations of the noise, and more in a level of many units


@dataclass(frozen=True)
class _RankedHouseholds:
    """A level's households, unit by unit, from the largest down."""

    unit: Ints
    size: Floats
    variance: Floats  # of the members beyond the cumulative counts

    def at_least(self, units: int, sizes: int) -> Floats:
        keys = self.unit * sizes + self.size.round().clip(1, sizes).astype(np.int64) - 1
        counts = add_by(keys, np.ones(len(keys)), units * sizes).reshape(units, sizes)
        return np.cumsum(counts[:, ::-1], axis=1)[:, ::-1]


def estimate_sizes(measured: Measurements, homes: Ints, residents: Ints) -> Ints:
    """Return the sizes leaf by leaf, given each leaf's occupied households and residents."""
    geography, parents = measured.facts.geography, None
    if homes.sum() == 0:
        return np.zeros(0, np.int64)
    for depth, (counts, noise) in enumerate(_pooled(measured)):
        own, people = (geography.add_up(n, depth, geography.lowest) for n in (homes, residents))
        parents = _level(measured, depth, counts, noise, own, people, parents)
    return parents.size.round().astype(np.int64) if parents else homes


def likely_homes(measured: Measurements, residents: Ints) -> Array:
    """Return a rough number of occupied households in each leaf, to serve as a size hint.

    It is the leaf's first noisy count, shrunk towards what its residents suggest as far as they are
    seen to predict it. If sizes were not measured, the residents stand in for it.
    """
    if not measured.size_queries:
        return residents
    pooled = _pooled(measured)
    root, (counts, noise) = pooled[0][0], pooled[-1]
    guess = residents * max(root[0, 0], 1) / max(residents.sum(), 1)
    gap, noise = counts[:, 0] - guess, noise[:, 0]
    prior = max(np.mean((gap**2 - noise) / (guess + 1) ** 2), 0.02) * (guess + 1) ** 2
    return (guess + gap * prior / (prior + noise)).clip(1, residents.clip(1)) * (residents > 0)


def _noise(measured: Measurements, depth: int) -> float:
    query = measured.size_queries.get(depth)
    return measured.plans[SIZES].variance(query) if query else UNKNOWN


def _pooled(measured: Measurements) -> list[tuple[Floats, Floats]]:
    """Return by depth the cumulative counts, from each unit and all below, and their variance."""
    geography = measured.facts.geography
    pooled: list[tuple[Floats, Floats]] = []
    for depth in reversed(geography.depths):
        counts = np.zeros((geography.size(depth), measured.cumulative_sizes))
        variance = np.full((len(counts), 1), _noise(measured, depth))
        if depth in measured.size_queries:
            counts += measured.read_sizes(depth)[:, : measured.cumulative_sizes]
        for below in pooled[-1:]:
            sums, spread = (geography.add_up(values, depth, depth + 1) for values in below)
            counts += (sums - counts) * variance / (variance + spread)
            variance = variance * spread / (variance + spread)
        pooled.append((counts, variance))
    return pooled[::-1]


def _level(
    measured: Measurements,
    depth: int,
    counts: Floats,
    noise: Floats,
    homes: Ints,
    residents: Ints,
    parents: _RankedHouseholds | None,
) -> _RankedHouseholds:
    """Return one level's households, given its pooled counts and the level above."""
    units, last = len(homes), measured.cumulative_sizes
    unit, place = owners(homes), ranks(homes)
    excess, of_excess = _largest(measured, depth, unit, place)
    # One very large household hardly shows in the cumulative counts, so it is set apart.
    clear = (_CLEARLY_LARGE + np.log(units) / 2) * np.sqrt(_noise(measured, depth))
    large = add_by(unit, excess > max(clear, 0.5), units)[:, None]
    others = homes[:, None] - large
    counts, variance = counts - large, np.repeat(noise, last, axis=1)
    if parents is not None:
        parent = measured.facts.geography.ancestors(depth - 1, depth)
        above = parents.at_least(parent[-1] + 1, last) - add_by(parent, large[:, 0])[:, None]
        shares = (above.clip(0) / above[:, :1].clip(1))[parent]
        counts, variance = _shrunk(counts, variance, others, shares)
    counts[:, 0], variance[:, 0] = others[:, 0], 0

    def at_least(size: int) -> Floats:
        """Return the probability that each household has at least this size."""
        width = np.sqrt(1 + 12 * variance[:, size - 1]) if parents else np.full(units, 1e-9)
        count = (counts[:, size - 1] + large[:, 0])[unit]
        probability = (0.5 + (count - place - 0.5) / width[unit]).clip(0, 1)
        return np.where(place < large[unit, 0], 1, probability)

    for _ in range(3):  # towards sizes that add up to the residents
        counts = _non_increasing(counts.ravel(), np.arange(counts.size) // last)[0].reshape(
            units, last
        )
        counts = counts.clip(0, others)
        beyond = at_least(last) * (place < (counts[:, -1] + large[:, 0] + 0.5)[unit] - 0.5)
        gap = residents - (counts + large).sum(axis=1) - add_by(unit, beyond * excess, units)
        free = variance * np.where(gap[:, None] < 0, counts > 0, (counts > 0) & (counts < others))
        whole = free.sum(axis=1) + add_by(unit, beyond * of_excess, units)
        counts = counts + free * (gap / (whole + 1e-9))[:, None]
    counts, in_tail = counts.clip(0, others), at_least(last)
    size = 1 + sum(map(at_least, range(2, last + 1))) + in_tail * excess
    if parents is not None:
        order = np.lexsort((scatter_key(np.arange(len(unit))), -size, parent[unit]))
        size[order], inherited = parents.size, np.zeros(len(unit))
        inherited[order] = parents.variance
        gain = inherited / (inherited + of_excess) * ((size >= last) & (in_tail > 0.5))
        size, of_excess = size + gain * (last + excess - size), inherited * (1 - gain)
    order = np.lexsort((-size, unit))
    return _RankedHouseholds(unit, size[order], of_excess[order])


def _largest(measured: Measurements, depth: int, unit: Ints, place: Ints) -> tuple[Floats, Floats]:
    """Return each household's members beyond the cumulative counts, and the variance of that."""
    excess, variance = np.zeros(len(unit)), np.full(len(unit), UNKNOWN)
    if depth in measured.size_queries:
        values = measured.read_sizes(depth)[:, measured.cumulative_sizes :]
        seen = place < values.shape[1]
        fitted, equals = _non_increasing(values[unit[seen], place[seen]].astype(float), unit[seen])
        excess[seen], variance[seen] = fitted.clip(0), _noise(measured, depth) / equals
    return excess, variance


def _non_increasing(values: Floats, runs: Ints) -> tuple[Floats, Ints]:
    """Return the nearest values that never rise within a run, and how many each is pooled with."""
    steps = runs * (np.ptp(values) + 1)
    fit = isotonic_regression(values - steps, increasing=False)
    pooled = np.diff(fit.blocks)
    return fit.x + steps, np.repeat(pooled, pooled)


def _shrunk(counts: Floats, noise: Floats, homes: Floats, shares: Floats) -> tuple[Floats, Floats]:
    """Shrink counts towards the parents' shares, as far as units are seen to resemble parents."""
    expected, binomial = homes * shares, homes * shares * (1 - shares)
    between = binomial * homes
    weights = between / (noise + binomial + between / 100 + 1e-9) ** 2
    surplus = (weights * ((counts - expected) ** 2 - noise - binomial)).sum()
    prior = binomial + between * max(surplus / ((weights * between).sum() + 1e-300), 0.001)
    gain = prior / (prior + noise)
    return expected + gain * (counts - expected), gain * noise
