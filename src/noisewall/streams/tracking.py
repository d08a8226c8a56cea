"""Counts under a sliding window: when to measure, and what to say in between.

As in RescueDP, a Kalman filter follows the counts, and calm ones are measured seldom and well.
Everything here follows from noisy counts alone.
"""

from fractions import Fraction

import numpy as np

from noisewall.compute.arrays import Floats
from noisewall.privacy.budget import Budget
from noisewall.spec.streams import StreamMeasurement

_DRIFTS = np.logspace(-3, 13, 33)[:, None]  # the variances of a period's step that are weighed
_TO_NEIGHBOURS = 0.1  # the probability that the drift moves one place between two measurements
_TO_ANY = 1e-3  # and that it jumps


class Tracker:
    """A Kalman filter that treats each count as a random walk, and learns the size of its steps."""

    def __init__(self, window: int, budget: Budget, width: int) -> None:
        self._budget, self._idle = budget, 0
        # The schedules: periods from one measurement to the next, and the share that each gets.
        intervals = sorted({-(-window // 2**n) for n in range(window.bit_length() + 1)})
        self._intervals = np.array(intervals)
        self._shares = [Fraction(1, -(-window // interval)) for interval in intervals]
        self._noises = np.array([self._noise(share) for share in self._shares])
        self._weights = np.full((len(_DRIFTS), width), 1 / len(_DRIFTS))
        self._choice = 0
        self._drift = self._settled = np.zeros(width)
        self.counts, self.variances = np.zeros(width), np.full(width, np.inf)

    def schedule(self, last: StreamMeasurement | None) -> Fraction:
        """Take in the last period, if there was one, and return the next one's budget share."""
        if last is not None:
            self.take(last)
        return self.wanted()

    def wanted(self) -> Fraction:
        """Return the share of the window's budget to spend on the coming period. It may be 0."""
        is_due = self._idle + 1 >= self._interval
        return self._shares[self._choice] if is_due else Fraction(0)

    def take(self, period: StreamMeasurement) -> None:
        """Update the counts and their variances with one period, measured or not."""
        if not period.share:
            # Counts are rougher than a random walk: a whole interval's change may come at once.
            self._idle += 1
            self.variances = self._settled + self._drift * (self._idle + self._interval)
            return
        (noisy,), noise = period.noisy, self._noise(period.share)
        if np.isinf(self.variances[0]):
            self.counts, self.variances = noisy.astype(np.float64), np.full(len(noisy), noise)
        else:
            self._update(noisy - self.counts, noise)
        self._idle, self._settled = 0, self.variances
        self._drift = np.exp(np.log(_DRIFTS[:, 0]) @ self._weights)
        self._choice = int(np.argmin(self._errors()))

    @property
    def _interval(self) -> int:
        return self._intervals[self._choice]

    def _update(self, residual: Floats, noise: float) -> None:
        """Take one Kalman step under each drift, and average them by their posterior weights."""
        before = self._settled + (self._idle + 1) * _DRIFTS
        padded = np.vstack([self._weights[:1], self._weights, self._weights[-1:]])
        prior = self._weights + _TO_NEIGHBOURS * np.diff(padded, 2, axis=0) + _TO_ANY / len(_DRIFTS)
        logs = np.log(prior) - (np.log(before + noise) + residual**2 / (before + noise)) / 2
        weights = np.exp(logs - logs.max(axis=0))
        self._weights = weights / weights.sum(axis=0)
        gains = before / (before + noise)
        gain = (self._weights * gains).sum(axis=0)
        self.counts = self.counts + gain * residual
        self.variances = gain * noise + (self._weights * (gains - gain) ** 2).sum(0) * residual**2

    def _errors(self) -> Floats:
        """Return the mean square error at which each schedule would settle."""
        drift = self._drift.mean()
        step = drift * self._intervals
        measured = 2 * self._noises / (1 + np.sqrt(1 + 4 * self._noises / step))
        return measured + (step - drift) / 2

    def _noise(self, share: Fraction) -> float:
        return self._budget.share(share).noise.variance
