"""Confidence intervals for least squares on noisy sums, in the manner of Fieller.

At the true weights w, `target - products @ w` is sampling error plus noise, and the noise grows
with w. An interval holds what that allows. To judge the noise at the estimate alone would give
intervals that are too short just where the estimate is poor.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri, stdtrit

from noisewall.compute.arrays import Array, Floats
from noisewall.privacy.mechanisms.vectors import Noisy


@dataclass(frozen=True)
class Evidence:
    """The noisy sums of a linear regression. Pickled models name this class and its fields."""

    products: Noisy  # of the columns, of which the first is the constant
    target: Noisy  # its products with the columns
    squares: Noisy  # of the target
    most_rows: int  # The contribution bound. Pickles store it under this name.
    heavy_tails: bool

    def intervals(self, contrasts: Floats, level: float) -> Floats:
        """Return a row of low and high for each of `contrasts @ w`."""
        products, size = self.products.values, len(self.products.values)
        unbounded = np.tile([-np.inf, np.inf], (len(contrasts), 1))
        freedom = products[0, 0] / self.most_rows - size
        if freedom < 1 or not _is_positive_definite(products):
            return unbounded
        weights: Array = np.linalg.solve(products, self.target.values[:, 0])

        # Each variance is weighted by the square of its own kind's quantile.
        sampling = (
            stdtrit(freedom, (1 + level) / 2) ** 2 * self._residual_squares(weights) / freedom
        )
        noise = max(ndtri((1 + level) / 2), -math.log1p(-level) / 2**0.5 * self.heavy_tails) ** 2
        allowed = sampling * products + noise * self._noise_covariance(weights)
        growth = noise * self.products.deviation.min() ** 2 / np.linalg.eigvalsh(allowed)[0]

        # The steps s from the estimate with |products @ s|² / allowed at most
        # 1 + growth (|weights + s|² - |weights|²) fill an ellipsoid, or have no end.
        shape = products @ np.linalg.solve(allowed, products) - growth * np.eye(size)
        if not _is_positive_definite(shape):
            return unbounded
        shift = np.linalg.solve(shape, growth * weights)
        widths = np.einsum("ij,ji->i", contrasts, np.linalg.solve(shape, contrasts.T))
        half_widths = np.sqrt((1 + shift @ shape @ shift) * widths)
        return (contrasts @ (weights + shift))[:, None] + np.outer(half_widths, [-1, 1])

    def _residual_squares(self, weights: Floats) -> float:
        """Return the residual sum of squares, raised by the standard deviation of its noise."""
        found = self.squares.values.item() - weights @ self.target.values[:, 0]
        variance = self.squares.deviation.item() ** 2
        variance += 3 * float(self.target.deviation[:, 0] ** 2 @ weights**2)
        variance += float(weights @ self._noise_covariance(weights) @ weights)
        return max(found, 0) + variance**0.5

    def _noise_covariance(self, weights: Floats) -> Floats:
        """Return the covariance of the noise in `target - products @ weights`.

        By symmetry, the noise of each product occurs twice.
        """
        variances = self.products.deviation**2
        covariance = variances * np.outer(weights, weights)
        np.fill_diagonal(covariance, variances @ weights**2 + self.target.deviation[:, 0] ** 2)
        return covariance


def _is_positive_definite(matrix: Floats) -> bool:
    eigenvalues = np.linalg.eigvalsh(matrix)
    return bool(eigenvalues[0] > 1e-13 * abs(eigenvalues[-1]))
