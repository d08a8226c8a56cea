"""Logistic regression without privacy, for the steward's comparisons."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from noisewall.compute.arrays import Floats, Mask

_MAX_STEPS = 50
_ROWS_AT_ONCE = 8192


@dataclass(frozen=True)
class Logistic:
    coefficients: Floats
    errors: Floats  # standard errors

    @classmethod
    def fitted(cls, design: Mask, outcome: Mask, ridge: float) -> "Logistic":
        """By Newton's method. The ridge keeps it finite where a feature settles the outcome."""

        def loss_at(point: Floats) -> float:
            odds = log_odds(design, point)
            return float((np.logaddexp(0, odds) - odds * outcome).sum() + ridge * point @ point / 2)

        loss = loss_at(point := np.zeros(design.shape[1]))
        for _ in range(_MAX_STEPS):
            probabilities = expit(log_odds(design, point))
            slope = np.einsum("ij,i->j", design, probabilities - outcome) + ridge * point
            curvature = gram(design, probabilities * (1 - probabilities)) + ridge * np.eye(
                len(point)
            )
            step = np.linalg.solve(curvature, slope)
            if step @ slope < 1e-4:
                break
            while (lower := loss_at(point - step)) > loss:
                step /= 2
            point, loss = point - step, lower
        return cls(point, np.sqrt(np.diag(np.linalg.inv(curvature))))


def log_odds(design: Mask, coefficients: Floats) -> Floats:
    return np.einsum("ij,j->i", design, coefficients)  # with no copy of the design as floats


def gram(design: Mask, weights: Floats) -> Floats:
    total = np.zeros((design.shape[1], design.shape[1]))
    for first in range(0, len(design), _ROWS_AT_ONCE):
        rows = slice(first, first + _ROWS_AT_ONCE)
        scaled = design[rows] * np.sqrt(weights[rows, None])
        total += scaled.T @ scaled
    return total
