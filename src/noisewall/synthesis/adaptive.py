"""What both methods share: the budget that is left, the noisy marginals, and their model."""

import math
from collections.abc import Callable
from fractions import Fraction

import numpy as np

from noisewall.compute.arrays import Floats, Ints
from noisewall.privacy.budget import Budget
from noisewall.privacy.mechanisms.marginals import PrivateMarginals
from noisewall.synthesis.fitting import Fit
from noisewall.synthesis.layout import SynthesisSchema
from noisewall.synthesis.levels import Levels
from noisewall.synthesis.marginals import Clique, NoisyMarginal

# The counts that the model expects, and the standard deviation of their gap to a measurement.
Prediction = tuple[Floats, Floats | float]

_MEAN_DEVIATION = 0.8  # of noise, in standard deviations
_LEFT_AT_ZERO = 0.4  # of the noise in an empty cell, since no fitted count is negative


class AdaptiveModel:
    """Spends shares of one budget on selecting and measuring marginals, and adds them to `fit`.

    `budget.records` is the contribution bound, from which it foresees the noise.
    """

    def __init__(self, kernel: PrivateMarginals, budget: Budget, layout: SynthesisSchema) -> None:
        self._kernel, self._budget, self.layout = kernel, budget, layout
        self.left, self.pure = Fraction(1), budget.unit == "epsilon"
        self.later: list[NoisyMarginal] = []  # by levels, whereas `one_way` is by cells

    def start(self, share: Fraction, later_share: Fraction) -> None:
        """Spend `share` on the columns one by one, and merge cells to suit the later marginals."""
        layout, share = self.layout, share if len(self.layout.columns) > 1 else self.left
        # These parts give the least sum of absolute errors.
        parts = [round(4 * size ** (1 / 2 if self.pure else 2 / 3)) for size in layout.sizes]
        shares = [share * Fraction(part, sum(parts)) for part in parts]
        self.one_way = [self._noisy((place,), own) for place, own in enumerate(shares)]
        weights = [1 / (max(own.variance, 1e-9) * own.counts.size) for own in self.one_way]
        total = max(np.average([own.counts.sum() for own in self.one_way], weights=weights), 1)
        noise = self.deviation(later_share)
        self.levels = levels = [Levels.of(layout, own, total, noise) for own in self.one_way]
        self._kernel.merge([own.of_cell for own in levels])
        rules = [{c: levels[c].sums(rule[c] * 1) > 0 for c in rule} for rule in layout.rules]
        self.fit = fit = Fit([len(own) for own in levels], rules)
        for own, marginal in zip(levels, self.one_way, strict=True):
            variance = marginal.variance * own.sums(np.ones(len(own.of_cell)))
            fit.add(marginal.clique, own.sums(marginal.counts), variance, own.sums(own.counts))

    def deviation(self, share: Fraction) -> float:
        """Return the standard deviation of a count that is measured with this share."""
        return math.sqrt(self._budget.share(share).noise.variance)

    def select(
        self, weights: dict[Clique, int], predict: Callable[[Clique], Prediction], share: Fraction
    ) -> Clique:
        """Return a clique with a high score: its weight times the error that measuring removes."""

        def guess(clique: Clique) -> tuple[Clique, Ints, int, int]:
            counts, deviation = predict(clique)
            allowance = expected_error(counts, deviation)
            return clique, np.rint(counts).astype(np.int64), allowance, weights[clique]

        self.left -= share
        return [*weights][self._kernel.select(map(guess, weights), self._budget.share(share))]

    def measure(self, clique: Clique, share: Fraction) -> None:
        """Measure a marginal by levels, and add it to what the model is fitted to."""
        self.later.append(marginal := self._noisy(clique, share))
        self.fit.add(clique, marginal.counts.ravel().astype(float), marginal.variance)

    def _noisy(self, clique: Clique, share: Fraction) -> NoisyMarginal:
        self.left -= share
        counts = self._kernel.measure(clique, budget := self._budget.share(share))
        return NoisyMarginal(clique, counts, budget.noise.variance, share)


def expected_error(counts: Floats, deviation: Floats | float) -> int:
    """Return the absolute error that a marginal would still have after it was measured."""
    errors = np.minimum(deviation, _LEFT_AT_ZERO * deviation + counts)
    return round(_MEAN_DEVIATION * float(errors.sum()))
