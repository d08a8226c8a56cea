"""Heaping: people report round amounts, so a multiple of 1,000 is likelier than its neighbours."""

from dataclasses import dataclass
from fractions import Fraction

import numpy as np
import scipy.optimize

from noisewall.compute.arrays import Floats, Ints, Mask
from noisewall.spec.column import Column
from noisewall.synthesis.columns import edges_of
from noisewall.synthesis.meter import Meter, Quantity

_UNITS = np.array([factor * 10**power for power in range(7) for factor in (1, 5)][:-1])
_STRAYING = 0.4  # of the logarithm of a weight from the one before it, though the prior is robust


@dataclass(frozen=True)
class Roundness:
    """A tick's class is the last of the `units` that divides it, and gives it its weight."""

    units: Ints
    weights: Floats

    @classmethod
    def even(cls) -> "Roundness":
        return cls(_UNITS[:1], np.ones(1))

    @classmethod
    def measured(
        cls,
        meter: Meter,
        quantity: Quantity,
        cells: Column,
        counts: Floats,
        apart: Mask,
        largest: float,
        share: Fraction,
    ) -> "Roundness":
        """Count the records by class, for units up to `largest`, and return the weights that
        explain this, given the cells' `counts`. The cells that stand `apart` are left out."""
        if len(units := _UNITS[largest >= _UNITS]) < 2:
            return cls.even()
        edges, remainders = edges_of(cells), np.arange(units[-1])
        classes = sum(remainders % unit == 0 for unit in units[1:]) + 0 * remainders
        class_of = meter.cycled(quantity, len(remainders), remainders, classes)
        class_of = class_of.plus(meter.cut(quantity, edges, apart), len(units))
        labels = Column(f"roundness({cells.name})", (*units.tolist(), None))
        found = meter.count(class_of, labels, share)
        members, counts = cls(units, np.ones(len(units))).by_class(edges)[~apart], counts[~apart]
        # The noisy total of the cells must not pass for heaping.
        counts = counts * max(found.counts[:-1].sum(), 1) / counts.sum()

        def weights(steps: Floats) -> Floats:
            return np.exp(np.cumsum(np.append(0, steps)).clip(-30, 30))

        def residuals(steps: Floats) -> Floats:
            drawn = members * weights(steps)
            expected = counts @ (drawn / drawn.sum(axis=1, keepdims=True))
            deviation = np.sqrt(found.variance + found.counts[:-1].clip(1))
            prior = np.sign(steps) * np.sqrt(4 * np.log1p((steps / _STRAYING) ** 2 / 4))
            return np.append((expected - found.counts[:-1]) / deviation, prior)

        steps = scipy.optimize.least_squares(residuals, np.zeros(len(units) - 1), ftol=1e-4).x
        return cls(units, weights(steps))

    def exposure(self, edges: Ints) -> Floats:
        """Return the mean weight of each cell's ticks, on a scale where that of all ticks is 1."""
        usual = self.by_class(np.array([0, self.units[-1]])).sum() / self.units[-1]
        return self.by_class(edges).sum(axis=1) / np.diff(edges) / usual

    def ticks(self, edges: Ints, cells: Ints, random: np.random.Generator) -> Ints:
        """Return a tick within each of the `cells`."""
        drawn, classes = np.cumsum(self.by_class(edges), axis=1), np.zeros(len(cells), np.int8)
        chosen = random.random(len(cells)) * drawn[cells, -1]
        for below in drawn.T[:-1]:
            classes += below[cells] <= chosen
        unit, period = self.units[classes], np.append(self.units[1:] // self.units[:-1], 1)[classes]
        lows, highs = -(-edges[cells] // unit), -(-edges[cells + 1] // unit)
        return unit * in_phase(lows, highs, period, np.minimum(period - 1, 1), period, random)

    def by_class(self, edges: Ints) -> Floats:
        """Return the weight of each class's ticks in each cell."""
        multiples = np.diff(-(-edges[:, None] // self.units), axis=0)
        return -np.diff(multiples, append=0) * self.weights


def number_in_phase(ticks: Ints, period: Ints | int, start: Ints | int, stop: Ints | int) -> Ints:
    """Return how many numbers from zero to each tick have a remainder from `start` to `stop`.
    Neither range includes its end."""
    return ticks // period * (stop - start) + np.clip(ticks % period - start, 0, stop - start)


def in_phase(
    lows: Ints,
    highs: Ints,
    period: Ints | int,
    start: Ints,
    stop: Ints,
    random: np.random.Generator,
) -> Ints:
    """Draw evenly from each range the numbers that have such a remainder, or any if none has."""
    first, last = (number_in_phase(ends, period, start, stop) for ends in (lows, highs))
    chosen = random.integers(
        np.where(last > first, first, lows), np.where(last > first, last, highs)
    )
    cycles, rest = np.divmod(chosen, np.maximum(stop - start, 1))
    return np.where(last > first, cycles * period + start + rest, chosen)
