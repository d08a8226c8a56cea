"""The accountant: what any composition of mechanisms costs.

A loss is bounded in up to four ways: pure, zCDP, Rényi, and its privacy-loss distribution. Each
bound is sound by itself, so the least of them is too. Pure and zCDP amounts are exact fractions;
whatever passes through floats is rounded up. All parts must hold for one neighbour relation.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from functools import reduce
from typing import Any

import numpy as np

from noisewall.accounting.statement import above
from noisewall.compute.arrays import Array, Floats
from noisewall.errors import InputError
from noisewall.privacy import sampling
from noisewall.privacy.budget import Budget, Neighbors
from noisewall.privacy.conversion import epsilon_for

ORDERS: Floats = np.concatenate(
    (1 + np.arange(1, 100) / 10, np.arange(11, 64), np.round(2 ** (np.arange(12, 23) / 2)))
)

_UP = 1 + 1e-12  # beyond the error of a few operations on floats
_FOURIER_ERROR = 1e-14  # of the deltas of a composed distribution
_FINEST_GRID = 1e-5


class MechanismLoss:
    """Each method gives None, or infinities, where it knows no bound."""

    def pure(self) -> Fraction | None:
        return None

    def rho(self) -> Fraction | None:
        return None if (epsilon := self.pure()) is None else epsilon**2 / 2

    def renyi(self) -> Floats:
        """The divergence at each of `ORDERS`."""
        pure, rho = (math.inf if x is None else float(x) * _UP for x in (self.pure(), self.rho()))
        return np.minimum(pure, rho * ORDERS)

    def distribution(self, grid: float) -> Any:
        if (epsilon := self.pure()) is None:
            return None
        library = _library()
        worst = library.pld.common.DifferentialPrivacyParameters(float(epsilon) * _UP, 0)
        return library.pld.privacy_loss_distribution.from_privacy_parameters(worst, grid)

    def epsilon(self, delta: Fraction, distributions: bool = False) -> float:
        """The least epsilon that is known to hold with `delta`. Distributions give the tightest,
        take longer, and need the extra `accounting`."""
        bounds = [math.inf if (pure := self.pure()) is None else above(pure)]
        if delta > 0:
            if (rho := self.rho()) is not None:
                bounds.append(above(epsilon_for(rho, delta)))
            slack = np.log1p(-1 / ORDERS) - np.log(ORDERS * float(delta)) / (ORDERS - 1)
            bounds.append(max(float((self.renyi() * _UP + slack).min()), 0) * _UP)
        if distributions and delta > 100 * _FOURIER_ERROR and 0 < min(bounds) < 500:
            found = self.distribution(max(min(bounds), 1) * _FINEST_GRID)
            if found is not None:
                bounds.append(found.get_epsilon_for_delta(float(delta) - _FOURIER_ERROR) * _UP)
        return min(bounds)


@dataclass(frozen=True)
class Pure(MechanismLoss):
    amount: Fraction

    def pure(self) -> Fraction:
        return self.amount


@dataclass(frozen=True)
class Concentrated(MechanismLoss):
    amount: Fraction

    def rho(self) -> Fraction:
        return self.amount


@dataclass(frozen=True)
class Renyi(MechanismLoss):
    by_order: Mapping[float, float]

    def renyi(self) -> Floats:
        """A bound at one order holds at all lower ones."""
        bounds = [
            np.where(order >= ORDERS, bound, np.inf) for order, bound in self.by_order.items()
        ]
        return np.min(bounds, axis=0)


@dataclass(frozen=True)
class Laplace(Pure):
    """Continuous Laplace noise that gives this epsilon."""

    def distribution(self, grid: float, rate: float = 1) -> Any:
        make = _library().pld.privacy_loss_distribution.from_laplace_mechanism
        return make(1 / above(self.amount), value_discretization_interval=grid, sampling_prob=rate)


@dataclass(frozen=True)
class Gaussian(MechanismLoss):
    """Continuous Gaussian noise."""

    multiplier: Fraction  # its standard deviation over the L2 sensitivity

    def rho(self) -> Fraction:
        return 1 / (2 * self.multiplier**2)

    def distribution(self, grid: float, rate: float = 1) -> Any:
        make = _library().pld.privacy_loss_distribution.from_gaussian_mechanism
        deviation = float(self.multiplier) / _UP
        return make(deviation, value_discretization_interval=grid, sampling_prob=rate)


@dataclass(frozen=True)
class IntegerGaussian(Concentrated):
    """Discrete Gaussian noise that gives this rho, on a sum of vectors of whole numbers."""

    def sampled_renyi(self, rate: Fraction) -> Floats:
        return _between(
            ORDERS, sampling.ORDERS[1:], sampling.log_moments(rate, self.amount)[1:]
        ) / (ORDERS - 1)


@dataclass(frozen=True)
class NoisyCounts(MechanismLoss):
    """A table with the noise that `NoiseSource` draws for this budget."""

    budget: Budget

    def pure(self) -> Fraction | None:
        return self.budget.amount if self.budget.unit == "epsilon" else None

    def rho(self) -> Fraction:
        amount = self.budget.amount
        return amount if self.budget.unit == "rho" else amount**2 / 2 / self.budget.changed_counts

    def distribution(self, grid: float) -> Any:
        changed = self.budget.changed_counts
        if self.budget.unit == "epsilon":
            one = Pure(self.budget.amount / changed).distribution(grid)
        else:
            make = _library().pld.privacy_loss_distribution.from_discrete_gaussian_mechanism
            deviation = math.sqrt(self.budget.noise.nominal_variance)
            one = make(deviation, value_discretization_interval=grid)
        return one if changed == 1 else one.compose(one)


@dataclass(frozen=True)
class InSequence(MechanismLoss):
    """Mechanisms on the same records, all of them `times` times. Each may use earlier results."""

    parts: tuple[MechanismLoss, ...]
    times: int = 1

    def pure(self) -> Fraction | None:
        return _largest_sum([part.pure() for part in self.parts], len(self.parts), self.times)

    def rho(self) -> Fraction | None:
        return _largest_sum([part.rho() for part in self.parts], len(self.parts), self.times)

    def renyi(self) -> Floats:
        return sum((part.renyi() for part in self.parts), 0 * ORDERS) * self.times * _UP

    def distribution(self, grid: float) -> Any:
        found = [part.distribution(grid) for part in self.parts]
        if not found or any(part is None for part in found):
            return None
        once = reduce(lambda first, second: first.compose(second), found)
        return once if self.times == 1 else once.self_compose(self.times)


@dataclass(frozen=True)
class InParallel(MechanismLoss):
    """Mechanisms on disjoint sets of records, each priced for adding or removing a record.

    A record that is replaced may leave one set and enter another, or do both in the same.
    """

    parts: tuple[MechanismLoss, ...]
    neighbors: Neighbors

    def pure(self) -> Fraction | None:
        return _largest_sum([part.pure() for part in self.parts], 1, self._steps)

    def rho(self) -> Fraction | None:
        return _largest_sum([part.rho() for part in self.parts], 1, self._steps**2)

    def renyi(self) -> Floats:
        if self.neighbors == "replace":
            return super().renyi()
        return np.max([0 * ORDERS, *(part.renyi() for part in self.parts)], axis=0)

    def distribution(self, grid: float) -> Any:
        alike = self.parts and all(part == self.parts[0] for part in self.parts)
        if alike and self.neighbors == "add-remove":
            return self.parts[0].distribution(grid)
        return super().distribution(grid)

    @property
    def _steps(self) -> int:
        return 2 if self.neighbors == "replace" else 1


@dataclass(frozen=True)
class Sampled(MechanismLoss):
    """A mechanism on a secret sample that takes each record by itself, with chance `rate`.

    This holds for add-remove neighbours and Poisson sampling alone: not for shuffled batches.
    """

    part: MechanismLoss
    rate: Fraction

    def __post_init__(self) -> None:
        if not 0 < self.rate <= 1:
            raise InputError(f"the sampling rate is {self.rate}.\nGive one above 0, and up to 1.")

    def pure(self) -> Fraction | None:
        if (whole := self.part.pure()) is None or whole > 700:
            return whole
        return min(whole, Fraction(math.log1p(self.rate * math.expm1(whole)) * _UP))

    def rho(self) -> Fraction | None:
        return min(filter(None, (super().rho(), self.part.rho())), default=None)

    def renyi(self) -> Floats:
        bound = np.minimum(super().renyi(), self.part.renyi())
        if isinstance(self.part, IntegerGaussian) and above(self.rate) < 1:
            return np.minimum(bound, self.part.sampled_renyi(self.rate))
        if not isinstance(self.part, Gaussian):
            return bound
        library = _library()
        noise = library.GaussianDpEvent(float(self.part.multiplier) / _UP)
        accountant = library.rdp.RdpAccountant(ORDERS)
        accountant.compose(library.PoissonSampledDpEvent(above(self.rate), noise))
        return np.minimum(bound, accountant.rdp)

    def distribution(self, grid: float) -> Any:
        if isinstance(self.part, Gaussian | Laplace):
            return self.part.distribution(grid, above(self.rate))
        return super().distribution(grid) or self.part.distribution(grid)


@dataclass(frozen=True)
class Replacing(MechanismLoss):
    """A mechanism that is priced for adding or removing a record, when one is replaced instead."""

    part: MechanismLoss

    def pure(self) -> Fraction | None:
        return _largest_sum([self.part.pure()], 1, 2)

    def rho(self) -> Fraction | None:
        return _largest_sum([self.part.rho()], 1, 4)

    def renyi(self) -> Floats:
        """Cauchy-Schwarz, by way of the data set that has neither record."""
        moments = self.part.renyi() * (ORDERS - 1)
        both = [_between(2 * ORDERS - less, ORDERS, moments) for less in (0, 1)]
        return np.minimum(super().renyi(), np.mean(both, axis=0) / (ORDERS - 1) * _UP)


def _between(wanted: Floats, orders: Array, moments: Floats) -> Floats:
    """Bounds on (order - 1) times the divergence, which is convex in the order and zero at 1."""
    known = np.isfinite(moments)
    return np.interp(wanted, np.r_[1, orders[known]], np.r_[0, moments[known]], right=np.inf) * _UP


def _largest_sum(amounts: list[Fraction | None], most: int, times: int) -> Fraction | None:
    known = [amount for amount in amounts if amount is not None]
    if len(known) < len(amounts):
        return None
    return times * sum(sorted(known, reverse=True)[:most], Fraction(0))


def _library() -> Any:
    try:
        import dp_accounting
    except ImportError:
        raise InputError(
            "this accounting needs the package dp-accounting.\n"
            'Install it with: pip install "noisewall[accounting]"'
        ) from None
    return dp_accounting
