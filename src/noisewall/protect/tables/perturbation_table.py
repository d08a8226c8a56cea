"""The chances of each amount of noise for the cell-key method, by the true count.

Each row has the greatest entropy among those with no bias and at most the given variance, as in
the R package ptable.
"""

import numpy as np
from scipy.optimize import brentq

from noisewall.compute.arrays import Floats
from noisewall.errors import InputError

_MAX_NOISE = 100
_STEEPEST = 50  # at this weight on the squared noise, the variance is as small as it can be


def perturbation_table(max_noise: int, variance: float, threshold: int) -> Floats:
    """[count, noise + max_noise]. The last row serves all greater counts too.

    No count becomes negative, or lies above zero and under the threshold. Zero stays zero.
    """
    _check(max_noise, variance, threshold)
    noise = np.arange(-max_noise, max_noise + 1)
    table = np.zeros((max_noise + threshold + 1, len(noise)))
    table[0, max_noise] = 1
    for count in range(1, len(table)):
        allowed = (count + noise == 0) | (count + noise >= threshold)
        table[count, allowed] = _most_even(noise[allowed].astype(float), variance)
    return table


def _check(max_noise: int, variance: float, threshold: int) -> None:
    if not (1 <= max_noise <= _MAX_NOISE and max_noise % 1 == 0):
        raise InputError(
            f"the largest noise is {max_noise}.\nGive a whole number from 1 to {_MAX_NOISE}."
        )
    if not (1 <= threshold <= max_noise and threshold % 1 == 0):
        raise InputError(
            f"the threshold is {threshold}, and the largest noise is {max_noise}.\n"
            "Give a threshold from 1 up to the largest noise, so that every count can go both ways."
        )
    # A small count must go to zero or to the threshold; even noise has the greatest variance.
    least, most = max(threshold**2 // 4, 0.1), max_noise * (max_noise + 1) / 3
    if not least <= variance <= most:
        raise InputError(
            f"a variance of {variance:g} is impossible with this largest noise and threshold.\n"
            f"Give one from {least:g} to {np.floor(most * 100) / 100:g}."
        )


def _most_even(noise: Floats, variance: float) -> Floats:
    """The answer is proportional to exp(tilt * noise - weight * noise**2)."""

    def unbiased(weight: float) -> Floats:
        def probabilities(tilt: float) -> Floats:
            logs = tilt * noise - weight * noise**2
            odds = np.exp(logs - logs.max())
            return odds / odds.sum()

        widest = 4 * _STEEPEST * _MAX_NOISE
        return probabilities(
            brentq(lambda t: float(probabilities(t) @ noise), -widest, widest, xtol=1e-14)
        )

    def excess(weight: float) -> float:
        return float(unbiased(weight) @ noise**2) - variance

    if excess(0) <= 1e-9:
        return unbiased(0)
    if excess(_STEEPEST) >= 0:
        return unbiased(_STEEPEST)
    return unbiased(brentq(excess, 0, _STEEPEST, xtol=1e-14))
