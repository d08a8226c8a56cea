"""The noisy sums that models are fitted to; `vector_sums` bounds each row's part of them.

Whatever is worked out for a row uses whole numbers or elementwise arithmetic, because the rounding
of a matrix product can depend on the rows around it.
"""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import numpy as np

from noisewall.compute.arrays import Array, Floats, Ints, is_missing
from noisewall.errors import ArgumentError, KernelError, quoted
from noisewall.privacy.accounts import Request
from noisewall.privacy.budget import Budget, Sensitivities, Sensitivity
from noisewall.privacy.guarantee import Guarantee, Loss, PrivacyUnit
from noisewall.privacy.noise import NoiseSource
from noisewall.privacy.records.arrays import owners_of
from noisewall.privacy.sampling import SampledStep
from noisewall.privacy.session import MeteredMechanism, MeteredSession
from noisewall.privacy.vector_sums import LONGEST_ROW, Rows, VectorSums
from noisewall.spec.model import Spec

LARGEST_WEIGHT = 2**10
FINE = 2**12  # grid steps from 0 to 1, for a value

_WEIGHT = 2**14  # the same for what a row is multiplied by


@dataclass(frozen=True)
class Noisy:
    values: Floats
    deviation: Floats  # the standard deviation of each one's noise


class PrivateVectors(MeteredMechanism):
    """Making one checks the limit. Then `read`, `charge`, ask and `finish`, within `with`.

    Its rows have a constant first. Scaling one down gives it less weight.
    """

    def __init__(
        self, spec: Spec, request: Request, price: Guarantee, name: object, run: str = ""
    ) -> None:
        price = replace(price, unit=spec.row_unit)
        self._session = MeteredSession(request, price, (name, spec.data.max_rows), run)
        self._rules, self._unit = spec.data, request.budget.unit
        self._sums = VectorSums(2 if self._unit == "rho" else 1, spec.data.max_rows or 1)

    def read(
        self, values: Floats, low: Floats, high: Floats, y: Array, domain: Any, ids: Any
    ) -> None:
        """`domain` is the targets' (low, high), or an array of classes. NaN leaves a row out."""
        owners = owners_of(len(values), ids, self._rules)
        if isinstance(domain, tuple):
            targets = np.where(np.isnan(y), np.nan, scaled(y, *domain))
        else:
            places = {label: place for place, label in enumerate(domain.tolist())}
            targets = np.array([places.get(label, np.nan) for label in y.tolist()], float)
            for label in y[np.isnan(targets)]:
                if self._rules.unknown != "drop" and not is_missing(label):
                    raise ArgumentError(
                        f"y has the label {quoted(label)}, which is not in classes.\n"
                        'Declare it, or set unknown = "drop" under [data] in a spec.'
                    )
        kept, self._units = (owners >= 0) & ~np.isnan(targets), len(owners)
        self._values = scaled(values[kept], low, high)
        self._targets, self._owners = targets[kept], owners[kept]
        self._kept, self._sample_weights = kept, np.ones((len(self._values), 1))

    def weigh(self, sample_weights: Floats) -> None:
        """After `read`, give each row a weight from 0 to 1. Its part of a sum stays bounded."""
        self._sample_weights = np.nan_to_num(sample_weights[self._kept, None]).clip(0, 1)

    def charge(self, purpose: str) -> None:
        self._session.charge(purpose, self._record_bytes())

    def _record_bytes(self) -> Iterator[bytes]:
        records = [self._values, self._targets, self._owners]
        records += [self._sample_weights] * bool((self._sample_weights < 1).any())
        return (own.tobytes() for own in records)

    def _norms(self, centre: Floats, spread: Floats) -> Ints:
        return self._sums.rounded(_with_constant((self._values - centre) / spread) * FINE).norms

    def total(self, of_targets: bool, budget: Budget) -> float:
        """Return the number of rows, or the sum of their targets."""
        rows = self._sums.rounded(np.full((len(self._values), 1), float(FINE)))
        weights = (self._targets if of_targets else np.ones(len(self._values)))[:, None] * _WEIGHT
        found = self._sums.weighted(rows, weights * self._sample_weights, FINE * _WEIGHT)
        label = "target" if of_targets else "count"
        return self._noisy(label, *found, budget, FINE * _WEIGHT).values.item()

    def column_sums(self, budget: Budget) -> Noisy:
        """Sum 1, the values and their squares, with each row divided by the norm of all these."""
        rows = self._sums.rounded(_with_constant(self._values, self._values**2) * FINE)
        weights, longest = self._sample_weights * _WEIGHT * 16, FINE * _WEIGHT * 16
        return self._noisy("columns", *self._sums.weighted(rows, weights, longest), budget, longest)

    def choose_norm(
        self, centre: Floats, spread: Floats, candidates: Ints, above: int, budget: Budget
    ) -> int:
        """Return the first of the rising candidates that about `above` standardised rows exceed."""
        norms = self._norms(centre, spread)
        counts = len(norms) - np.searchsorted(np.sort(norms), candidates, "right")
        scores = -np.maximum(np.maximum(counts - above, np.r_[0, above - counts[:-1]]), 0)
        change = dict.fromkeys(self._sums.sensitivities(1), Sensitivity.of_one(self._sums.max_rows))
        return int(candidates[self._session.choose("norm", [scores], change, budget)[0]])

    def standardise(
        self, centre: Floats | float, spread: Floats | float, one: int, shorten: bool
    ) -> None:
        """Put the rows on a grid of `one` steps from 0 to 1, for all the sums that follow."""
        values = _with_constant((self._values - centre) / spread) * one
        self._rows, self._one = self._sums.rounded(values, LONGEST_ROW if shorten else None), one
        if not shorten and (one > FINE or np.any(centre) or np.any(spread != 1)):
            raise KernelError("scores of such rows would not be exact")

    def products(self, budget: Budget) -> Noisy:
        return self._products("products", np.sqrt(self._sample_weights), 1, budget)

    def curvature(self, weights: Floats, miss: float, of_scores: bool, budget: Budget) -> Noisy:
        """Return the variance of `balanced_gradient`, or else its slope, which is understated for
        shortened rows. With more than two classes, each column is taken with each class."""
        shares = class_probabilities(_scores(self._rows, weights))
        factors, gain = _errors(self._targets, shares), 1
        if weights.shape[1] == 1 and not of_scores:
            factors, gain = 2 * np.sqrt(shares[:, :1] * shares[:, 1:]), 2
        pull = self._balance(shares, miss) * self._sample_weights
        factors *= pull if of_scores else np.sqrt(pull)
        return self._products(f"curvature {of_scores:d}", factors, gain, budget)

    def target_products(
        self, centre: float, extent: float, budgets: tuple[Budget, Budget]
    ) -> tuple[Noisy, Noisy]:
        """Sum the products of (target - centre) / extent with the rows, and with itself."""
        standardised = ((self._targets - centre) / extent)[:, None]
        targets = standardised * self._rows.values[:, :1] / self._one * _WEIGHT
        alone = self._sums.rounded(targets * np.sqrt(self._sample_weights))
        squares = self._noisy(
            "squares", *self._sums.weighted(alone, alone.values, _WEIGHT**2), budgets[1], _WEIGHT**2
        )
        targets *= self._sample_weights
        found = self._sums.weighted(self._rows, targets, LONGEST_ROW * _WEIGHT)
        return self._noisy("target products", *found, budgets[0], self._one * _WEIGHT), squares

    def balanced_gradient(self, weights: Floats, miss: float, budget: Budget, step: int) -> Noisy:
        """Of the log likelihood. A row counts less if the least likely class would be missed by
        more than `miss`. That depends on no label, so the true model still zeroes the mean."""
        shares = class_probabilities(_scores(self._rows, weights))
        errors = _errors(self._targets, shares) * self._balance(shares, miss) * self._sample_weights
        of_errors = 1 if weights.shape[1] == 1 else 2 ** (1 / self._sums.power)
        longest = LONGEST_ROW * _WEIGHT * miss * of_errors
        found = self._sums.weighted(self._rows, errors * _WEIGHT, round(longest))
        return self._noisy(f"gradient {step}", *found, budget, self._one * _WEIGHT)

    def sampled_gradient(
        self,
        weights: Floats,
        classifies: bool,
        clip: float,
        rate: Fraction,
        budget: Budget,
        step: int,
    ) -> Floats:
        """On a Poisson sample of the units. `budget` is what it would cost on all of them."""
        longest, label = round(clip * self._one * _WEIGHT), f"gradient {step}"
        noise = self._noise(self._sums.sensitivities(longest), budget)

        def draw(source: NoiseSource) -> Ints:
            lots = source.below(rate.denominator, self._units, f"sample {step}")
            taken = np.flatnonzero(lots[self._owners] < rate.numerator) if rate < 1 else slice(None)
            rows = Rows(self._rows.values[taken], self._rows.norms[taken])
            targets, scores = self._targets[taken], _scores(rows, weights)
            if classifies:
                errors = _errors(targets, class_probabilities(scores))
            else:
                errors = (targets[:, None] - scores).clip(-64, 64)
            errors *= self._sample_weights[taken]
            sums, _ = self._sums.weighted(rows, errors * _WEIGHT, longest)
            return source.noisy(sums, noise, label)

        cost = sampled_cost(self._session.unit, budget, rate)
        return self._session.answer(label, cost, draw) / (self._one * _WEIGHT)

    def _balance(self, shares: Floats, miss: float) -> Floats:
        worst = (1 - shares.min(axis=1)) * np.maximum(self._rows.norms, 1) / LONGEST_ROW
        return np.minimum(miss / worst, 1)[:, None]

    def _products(self, label: str, factors: Floats, gain: int, budget: Budget) -> Noisy:
        """Of each row times each of its factors, which are `gain` times their true size."""
        size = self._rows.values.shape[1] * factors.shape[1]
        values = (self._rows.values[:, :, None] * factors[:, None]).reshape(-1, size)
        sums, change, weights = self._sums.products(self._sums.rounded(values, LONGEST_ROW))
        noisy = self._noisy(label, sums, change, budget, (self._one * gain) ** 2)
        matrix = np.zeros(weights.shape)
        matrix[np.triu_indices(len(matrix))] = matrix.T[np.triu_indices(len(matrix))] = noisy.values
        return Noisy(matrix / weights, noisy.deviation[0] / weights)

    def _noise(self, change: Sensitivities, budget: Budget) -> Any:
        if budget.unit != self._unit:
            raise KernelError("the rows were bounded in the norm of another unit")
        return budget.noise_for(change[budget.neighbors])

    def _noisy(
        self, label: str, sums: Ints, change: Sensitivities, budget: Budget, unit: int
    ) -> Noisy:
        deviation = np.full(sums.shape, self._noise(change, budget).nominal_variance ** 0.5)
        return Noisy(self._session.noisy(label, sums, change, budget) / unit, deviation / unit)


def sampled_cost(unit: PrivacyUnit, step: Budget, rate: Fraction) -> Guarantee:
    """Return the cost of one step. Under "replace", its noise is for twice the clipping norm."""
    added = step.amount / (1 if step.neighbors == "add-remove" else 4 if step.unit == "rho" else 2)
    if step.unit == "rho" and rate < 1:
        steps = {n: SampledStep(rate, added, n == "replace") for n in (step.neighbors, "replace")}
        return Guarantee(unit, {n: Loss(None, sampled=Counter([own])) for n, own in steps.items()})
    if rate < 1 and added < 700:  # Balle, Barthe and Gaboardi 2018
        added = min(added, Fraction(math.log1p(rate * math.expm1(added)) * (1 + 1e-12)))
    losses = Guarantee.of(unit, Budget(step.unit, added, "add-remove")).losses
    return Guarantee(unit, {name: losses[name] for name in (step.neighbors, "replace")})


def scaled(values: Floats, low: Floats, high: Floats) -> Floats:
    """Return values within -1 and 1. Zero stays zero, and a missing one counts as the middle."""
    origin = np.clip(0, low, high)
    confined = np.where(np.isnan(values), (low + high) / 2, np.clip(values, low, high))
    return (confined - origin) / np.maximum(high - origin, origin - low)


def class_probabilities(scores: Floats) -> Floats:
    """With two classes there is one score, and that of the first class is zero."""
    if scores.shape[1] == 1:
        scores = np.column_stack((np.zeros(len(scores)), scores))
    odds = np.ceil(np.exp(np.maximum(scores - scores.max(axis=1, keepdims=True), -99)) * 2**40)
    return odds / odds.sum(axis=1, keepdims=True)


def _scores(rows: Rows, weights: Floats) -> Floats:
    """Of the rows as they were before any was scaled down. The products stay below 2^53."""
    whole = np.rint(np.clip(weights, -LARGEST_WEIGHT, LARGEST_WEIGHT) * 2**20)
    return rows.values @ whole / (np.maximum(rows.values[:, :1], 1) * 2**20)


def _errors(targets: Floats, shares: Floats) -> Floats:
    errors = (targets[:, None] == np.arange(shares.shape[1])) - shares
    return errors[:, 1:] if shares.shape[1] == 2 else errors


def _with_constant(*columns: Floats) -> Floats:
    return np.column_stack((np.ones(len(columns[0])), *columns))
