"""Seeded draws that invent a country. None of them is privacy noise."""

from enum import IntEnum
from statistics import NormalDist
from typing import TypeAlias

import numpy as np

from noisewall.compute.arrays import Array, Floats, Ints, running_starts

Random: TypeAlias = np.random.Generator

_RESOLUTION = 1 << 16


class Purpose(IntEnum):
    """Names a random stream. They are separate, so that drawing details changes nothing else."""

    PLAN = 0
    AREAS = 1
    PEOPLE = 2
    DETAILS = 3


def stream(seed: int, purpose: Purpose, batch: int = 0) -> Random:
    """Return the generator for one purpose and batch."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(purpose, batch)))


def uniforms(random: Random, count: int) -> Array:
    """Return the uniform 16-bit numbers that a `Sampler` takes."""
    return random.integers(_RESOLUTION, size=count, dtype=np.uint16)


class Sampler:
    """Draws a column from a row of weights in one look-up, with probabilities rounded to 2^-16."""

    def __init__(self, weights: Floats) -> None:
        rows, columns = weights.shape
        shares = apportion(np.full(rows, _RESOLUTION), weights.ravel(), np.full(rows, columns))
        self._columns = np.repeat(np.tile(np.arange(columns, dtype=np.int8), rows), shares)

    def draw(self, row: Array, uniform: Array) -> Array:
        """Return a column for each pair of a row and a uniform number."""
        return self._columns[row.astype(np.intp) * _RESOLUTION + uniform]


def skewed(random: Random, count: int, spread: float, largest: float = 0) -> Floats:
    """Return shuffled log-normal quantiles, of which the top one has at least the share `largest`.

    Unlike independent draws, they are equally skewed for every seed.
    """
    weights = np.exp([NormalDist(0, spread).inv_cdf((i + 0.5) / count) for i in range(count)])
    weights[-1] = max(weights[-1], weights[:-1].sum() * largest / (1 - largest))
    return random.permutation(weights)


def varied(random: Random, count: int, spread: float) -> Floats:
    """Return log-normal factors, cut off at three standard deviations."""
    return np.exp(spread * random.standard_normal(count).clip(-3, 3))


def running_shares(weights: Floats, sizes: Ints) -> Floats:
    """Return the share of its run's weight up to and including each item, given the runs' sizes."""
    sums = np.concatenate(([0], np.cumsum(weights)))
    edges = sums[running_starts(sizes)]
    return (sums[1:] - np.repeat(edges[:-1], sizes)) / np.repeat(np.diff(edges), sizes)


def apportion(totals: Ints, weights: Floats, sizes: Ints) -> Ints:
    """Split each total exactly over a run of items, in proportion to their weights."""
    reached = np.rint(running_shares(weights, sizes) * np.repeat(totals, sizes)).astype(np.int64)
    return np.diff(reached + np.repeat(running_starts(totals)[:-1], sizes), prepend=0)


def deal(total: int, weights: Floats, least: int = 1) -> Ints:
    """Split one total roughly in proportion to the weights, with at least `least` for each."""
    spare = total - least * len(weights)
    claims = np.maximum(weights / weights.sum() * total - least, 1e-6)
    return least + apportion(np.array([spare]), claims, np.array([len(weights)]))
