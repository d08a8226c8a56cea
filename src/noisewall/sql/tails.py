"""How far noise can reach."""

import math
from statistics import NormalDist

import numpy as np

from noisewall.privacy.distributions import DiscreteGaussian, Distribution, beyond

_WIDEST_SUMMED = 200


def margin(noise: Distribution, miss: float) -> int:
    """The least size that the noise exceeds with at most the chance `miss`."""
    if not isinstance(noise, DiscreteGaussian):
        return beyond(noise, miss / 2) - 1
    if (sigma := math.sqrt(noise.sigma_squared)) > _WIDEST_SUMMED:
        return math.ceil(-sigma * NormalDist().inv_cdf(miss / 2) - 0.5)
    masses = np.exp(-np.square(np.arange(10 * sigma + 2) / sigma) / 2)
    within = 2 * np.cumsum(masses) - 1
    return int(np.searchsorted(within, (1 - miss) * within[-1]))


def deviations(noise: Distribution, miss: float) -> float:
    """How many standard deviations hold a weighted sum of such draws, but for the chance `miss`."""
    normal = -NormalDist().inv_cdf(miss / 2)
    if isinstance(noise, DiscreteGaussian):
        return normal
    return max(normal, -math.log(miss) / math.sqrt(2))


def reach(noise: Distribution, miss: float) -> float:
    """A margin that also holds for a weighted sum of draws, when margins are added as squares."""
    return max(margin(noise, miss), deviations(noise, miss) * math.sqrt(noise.variance))
