"""The likelihood of a logistic regression on indicators, for SciPy to maximise.

The design stays an array of booleans, which takes an eighth of the memory of floats.
"""

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from noisewall.compute.arrays import Floats, Mask

_RIDGE = 0.01  # It keeps a coefficient finite where its feature decides the outcome.
_ROWS_AT_ONCE = 8192


def fit_logistic(design: Mask, outcome: Mask) -> tuple[Floats, Floats]:
    """Return the coefficients and their standard errors."""

    def loss_and_gradient(point: Floats) -> tuple[float, Floats]:
        odds = log_odds(design, point)
        loss = (np.logaddexp(0, odds) - odds * outcome).sum() + _RIDGE * point @ point / 2
        return loss, np.einsum("ij,i->j", design, expit(odds) - outcome) + _RIDGE * point

    def hessian(point: Floats) -> Floats:
        probabilities = expit(log_odds(design, point))
        return gram(design, probabilities * (1 - probabilities)) + _RIDGE * np.eye(len(point))

    start, options = np.zeros(design.shape[1]), {"initial_trust_radius": 100, "gtol": 0.01}
    fit = minimize(loss_and_gradient, start, (), "trust-exact", True, hessian, options=options)
    return fit.x, np.sqrt(np.diag(np.linalg.inv(fit.hess)))


def log_odds(design: Mask, coefficients: Floats) -> Floats:
    """Return `design @ coefficients`."""
    return np.einsum("ij,j->i", design, coefficients)


def gram(design: Mask, weights: Floats) -> Floats:
    """Return the weighted sums of products of the design's columns."""
    total = np.zeros((design.shape[1], design.shape[1]))
    for first in range(0, len(design), _ROWS_AT_ONCE):
        rows = slice(first, first + _ROWS_AT_ONCE)
        scaled = design[rows] * np.sqrt(weights[rows, None])
        total += scaled.T @ scaled
    return total
