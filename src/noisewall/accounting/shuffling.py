"""What shuffling adds to local privacy (Feldman, McMillan and Talwar, arXiv 2012.12803).

Take one person's two possible answers. Her report is a draw from one of two fixed distributions,
at odds of exp(epsilon) for the one that her answer favours. Anyone else's report is, with chance
exp(-epsilon), a draw from one of the same two at even odds: a clone. So shuffled reports reveal no
more than how many draws came from each of the two, and more clones only reveal less.
"""

import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
from scipy.special import betainc, betaincc, logsumexp

from noisewall.accounting.accountant import ORDERS, MechanismLoss
from noisewall.compute.arrays import Array, Floats

_SLACK = 1e-9  # beyond the relative error of a binomial tail
_LEAST_MASS = 1e-300  # stands in for a mass that underflows


@dataclass(frozen=True)
class Shuffled(MechanismLoss):
    """One report each from `reports` honest people, by one randomiser that is `local`-DP, in a
    random order. Neighbours replace one person's answer."""

    local: Fraction
    reports: int

    def pure(self) -> Fraction:
        return self.local

    def epsilon(self, delta: Fraction, distributions: bool = False) -> float:
        low, high = 0.0, MechanismLoss.epsilon(self, Fraction(0))
        if delta == 0:
            return high
        clones, masses = self._clones()
        for _ in range(40):
            middle = (low + high) / 2
            is_enough = float(masses @ self._deltas(clones, middle)) <= delta
            low, high = (low, middle) if is_enough else (middle, high)
        return high

    def renyi(self) -> Floats:
        """The number of draws from the commoner distribution is rounded up to a grid."""
        clones, masses = self._clones()
        draws, scores = clones[:, None] + 1, np.append(np.linspace(0, 6, 121), np.arange(7, 38))
        tops = np.minimum(np.ceil((draws + scores * np.sqrt(draws)) / 2), draws)
        beyond = np.minimum(2 * _at_least(tops + 1, draws), 1)
        weights = masses[:, None] * -np.diff(beyond, prepend=1, append=0) + _LEAST_MASS
        share, rare = np.hstack([tops, draws]) / draws, math.exp(-self.local)
        first = np.log(2 * (share + rare * (1 - share)) / (1 + rare))
        second = np.log(2 * (1 - share + rare * share) / (1 + rare))
        logs, loss = np.log(weights / 2), first - second
        moments = [
            logsumexp([logs + second + order * loss, logs + first - order * loss])
            for order in ORDERS
        ]
        return np.minimum(super().renyi(), (np.array(moments) + _SLACK) / (ORDERS - 1))

    def _clones(self) -> tuple[Floats, Floats]:
        """The number of clones, rounded down to a grid, and the chance of each."""
        others, probability = self.reports - 1, math.exp(-self.local) * (1 - _SLACK)
        scores = np.append(np.arange(-36, -8), np.linspace(-8, 4, 49))
        usual = others * probability + math.sqrt(others * probability) * scores
        clones = np.unique(np.append(np.clip(np.floor(usual), 0, others), 0))
        fewer = betaincc(clones[1:], others - clones[1:] + 1, probability)
        return clones, np.diff(fewer, prepend=0, append=1) + _LEAST_MASS

    def _deltas(self, clones: Floats, epsilon: float) -> Floats:
        """The delta at each number of clones: the excess of all outcomes past a threshold."""
        lead = math.tanh(epsilon / 2) / math.tanh(self.local / 2)
        threshold = np.minimum(np.floor((clones + 1) * (1 + lead) / 2), clones) + 1
        with_her, without = (_at_least(threshold - own, clones) for own in (1, 0))
        rare = math.exp(-self.local)
        first, second = with_her + rare * without, rare * with_her + without
        return np.maximum(first * (1 + _SLACK) - math.exp(epsilon) * second, 0) / (1 + rare)


def _at_least(heads: Array, tosses: Array) -> Floats:
    """The chance of so many heads from a fair coin."""
    tail = betainc(np.maximum(heads, 1), np.maximum(tosses - heads + 1, 1), 0.5)
    return np.where(heads <= 0, 1, np.where(heads > tosses, 0, tail))
