"""Confidence intervals for regressions on noisy sums, in the manner of Fieller.

At the true weights w, `target - products @ w` is sampling error plus noise, and the noise grows
with w. An interval holds what that allows. To judge the noise at the estimate alone would give
intervals that are too short just where the estimate is poor.

Logistic regression has the same form near its last step. There w is the distance to the truth, the
gradient is the target, and the gradient's slope stands for the products.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.linalg import null_space
from scipy.special import ndtri, stdtrit

from noisewall.compute.arrays import Array, Floats
from noisewall.privacy.mechanisms.vectors import Noisy
from noisewall.spec.options import number_within


@dataclass(frozen=True)
class Evidence:
    """The noisy sums of a linear regression. Pickled models name this class and its fields."""

    products: Noisy  # of the columns, of which the first is the constant
    target: Noisy  # its products with the columns
    squares: Noisy  # of the target
    most_rows: int  # The contribution bound. Pickles store it under this name.
    heavy_tails: bool
    weighted: Noisy | None = None  # the products again, with the squares of any sample weights

    def intervals(self, contrasts: Floats, level: float) -> Floats:
        """Return a row of low and high for each of `contrasts @ w`."""
        products, size = self.products.values, len(self.products.values)
        spread = products if self.weighted is None else _from_above(self.weighted)
        # With unequal weights, this is Kish's effective number of rows.
        share = 1 if self.weighted is None else min(spread[0, 0] / max(products[0, 0], 1e-9), 1)
        freedom = products[0, 0] / share / self.most_rows - size
        if freedom < 1 or not _is_positive_definite(products):
            return _unbounded(contrasts)
        weights: Array = np.linalg.solve(products, self.target.values[:, 0])
        variance = self._residual_squares(weights) / (freedom * share)
        sampling = stdtrit(freedom, (1 + level) / 2) ** 2 * variance * spread
        noise = _squared_quantile(level, self.heavy_tails)
        return _ends(self.products, self.target, sampling, noise, contrasts)

    def _residual_squares(self, weights: Floats) -> float:
        """Return the residual sum of squares, raised by the standard deviation of its noise."""
        found = self.squares.values.item() - weights @ self.target.values[:, 0]
        variance = self.squares.deviation.item() ** 2
        variance += 3 * float(self.target.deviation[:, 0] ** 2 @ weights**2)
        covariance = _noise_covariance(self.products, self.target, weights)
        return max(found, 0) + (variance + float(weights @ covariance @ weights)) ** 0.5


@dataclass(frozen=True)
class LastStep:
    """The noisy sums of a logistic regression's last step. Pickles name this class."""

    start: Floats  # the weights at which all were measured, with a column for each output
    gradient: Noisy
    slope: Noisy  # of the gradient
    variance: Noisy | None  # of the gradient. Without sample weights, it is at most the slope.
    stretch: Floats  # of a step, were the slope all the way as it is predicted at the step's end
    max_rows: int
    heavy_tails: bool

    def intervals(self, contrasts: Floats, level: float) -> Floats:
        """Return low and high for each output and each of `contrasts @ w`."""
        size, outputs = self.start.shape
        # Moving all scores together changes nothing, so those of several classes sum to zero.
        among_classes = null_space(np.ones((1, outputs))) if outputs > 1 else np.ones((1, 1))
        basis = np.kron(np.eye(size), among_classes)
        free = basis.shape[1]

        def reduced(matrix: Noisy) -> Noisy:
            return Noisy(basis.T @ matrix.values @ basis, matrix.deviation[:free, :free])

        slope = reduced(self.slope)
        gradient = Noisy(
            basis.T @ self.gradient.values.reshape(-1, 1),
            self.gradient.deviation.reshape(-1, 1)[:free],
        )
        contrasts = np.asarray(np.kron(contrasts, np.eye(outputs)), float)
        ends = _unbounded(contrasts)
        if _is_positive_definite(slope.values):
            spread = slope.values if self.variance is None else _from_above(reduced(self.variance))
            sampling = _squared_quantile(level, False) * self.max_rows * spread
            noise = _squared_quantile(level, self.heavy_tails)
            # The slope changes along the step, so an interval allows for that at either end.
            both = np.vstack((contrasts, contrasts @ self.stretch)) @ basis
            found = _ends(slope, gradient, sampling, noise, both).reshape(2, -1, 2)
            ends = np.column_stack((found[..., 0].min(axis=0), found[..., 1].max(axis=0)))
        ends = ends + (contrasts @ self.start.ravel())[:, None]
        return ends.reshape(-1, outputs, 2).transpose(1, 0, 2)


def checked_level(confidence: float | None, level: float) -> float:
    """Return the confidence level, which has two spellings."""
    name, given = ("level", level) if confidence is None else ("confidence", confidence)
    return number_within(name, given, 0.5, 0.9999)


def _ends(
    products: Noisy, target: Noisy, sampling: Floats, noise: float, contrasts: Floats
) -> Floats:
    """Return a row of low and high for each of `contrasts @ w`.

    `sampling` is a covariance times the square of its quantile, and `noise` is the square of the
    noise's own quantile.
    """
    matrix = products.values
    weights: Array = np.linalg.solve(matrix, target.values[:, 0])
    allowed = sampling + noise * _noise_covariance(products, target, weights)
    growth = noise * products.deviation.min() ** 2 / np.linalg.eigvalsh(allowed)[0]

    # The steps s from the estimate with |products @ s|² / allowed at most
    # 1 + growth (|weights + s|² - |weights|²) fill an ellipsoid, or have no end.
    shape = matrix @ np.linalg.solve(allowed, matrix) - growth * np.eye(len(matrix))
    if not _is_positive_definite(shape):
        return _unbounded(contrasts)
    shift = np.linalg.solve(shape, growth * weights)
    widths = np.einsum("ij,ji->i", contrasts, np.linalg.solve(shape, contrasts.T))
    half_widths = np.sqrt((1 + shift @ shape @ shift) * widths)
    return (contrasts @ (weights + shift))[:, None] + np.outer(half_widths, [-1, 1])


def _noise_covariance(products: Noisy, target: Noisy, weights: Floats) -> Floats:
    """Return the covariance of the noise in `target - products @ weights`.

    By symmetry, the noise of each product occurs twice.
    """
    variances = products.deviation**2
    covariance = variances * np.outer(weights, weights)
    np.fill_diagonal(covariance, variances @ weights**2 + target.deviation[:, 0] ** 2)
    return covariance


def _squared_quantile(level: float, heavy_tails: bool) -> float:
    """Return it for normal errors of variance 1, or for Laplace's if those reach further."""
    return max(ndtri((1 + level) / 2), -math.log1p(-level) / 2**0.5 * heavy_tails) ** 2


def _from_above(covariance: Noisy) -> Floats:
    """Return a noisy covariance, with no eigenvalue below what the noise could hide."""
    sizes, axes = np.linalg.eigh(covariance.values)
    return axes * np.maximum(sizes, covariance.deviation.max()) @ axes.T


def _unbounded(contrasts: Floats) -> Floats:
    return np.tile([-np.inf, np.inf], (len(contrasts), 1))


def _is_positive_definite(matrix: Floats) -> bool:
    eigenvalues = np.linalg.eigvalsh(matrix)
    return bool(eigenvalues[0] > 1e-13 * abs(eigenvalues[-1]))
