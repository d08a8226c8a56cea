"""What shuffling adds to local privacy (Feldman, McMillan and Talwar, arXiv 2012.12803).

Take one person's two possible answers. Her report is a draw from one of two fixed distributions,
at odds of exp(epsilon) for the one that her answer favours. Anyone else's report is, with
probability exp(-epsilon), a draw from one of the same two at even odds: a clone. So shuffled
reports reveal no more than how many draws came from each of the two, and more clones only reveal
less.
"""

import math
from fractions import Fraction

import numpy as np
from scipy.special import betainc, betaincc

from noisewall.accounting.accountant import smallest_passing
from noisewall.accounting.statement import above
from noisewall.compute.arrays import Array, Floats

_SLACK = 1e-9  # exceeds the relative error of a binomial tail
_MIN_MASS = 1e-300  # stands in for a mass that underflows


def central_epsilon(local: Fraction, reports: int, delta: Fraction) -> float:
    """Return the epsilon of one report each from `reports` honest people, in a random order.

    All use one randomiser whose own epsilon is `local`. Neighbours replace one person's answer.
    """
    clones, masses = _clones(local, reports - 1)

    def holds(epsilon: float) -> bool:
        return float(masses @ _deltas(local, clones, epsilon)) <= delta

    return smallest_passing(holds, above(local), 40)


def _clones(local: Fraction, others: int) -> tuple[Floats, Floats]:
    """Return the numbers of clones, rounded down to a grid, and the probability of each."""
    probability = math.exp(-local) * (1 - _SLACK)
    scores = np.append(np.arange(-36, -8), np.linspace(-8, 4, 49))
    usual = others * probability + math.sqrt(others * probability) * scores
    clones = np.unique(np.append(np.clip(np.floor(usual), 0, others), 0))
    fewer = betaincc(clones[1:], others - clones[1:] + 1, probability)
    return clones, np.diff(fewer, prepend=0, append=1) + _MIN_MASS


def _deltas(local: Fraction, clones: Floats, epsilon: float) -> Floats:
    """Return the delta at each number of clones: the excess of all outcomes past a threshold."""
    lead = math.tanh(epsilon / 2) / math.tanh(local / 2)
    threshold = np.minimum(np.floor((clones + 1) * (1 + lead) / 2), clones) + 1
    with_her, without = (_at_least(threshold - own, clones) for own in (1, 0))
    rare = math.exp(-local)
    first, second = with_her + rare * without, rare * with_her + without
    return np.maximum(first * (1 + _SLACK) - math.exp(epsilon) * second, 0) / (1 + rare)


def _at_least(heads: Array, tosses: Array) -> Floats:
    """Return the probability of at least so many heads from a fair coin."""
    tail = betainc(np.maximum(heads, 1), np.maximum(tosses - heads + 1, 1), 0.5)
    return np.where(heads <= 0, 1, np.where(heads > tosses, 0, tail))
