"""What both methods share: the noisy answers so far, and the model that they are fitted to."""

from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from noisewall.compute.arrays import Floats
from noisewall.synthesis.fitting import Fit
from noisewall.synthesis.layout import SynthesisSchema
from noisewall.synthesis.levels import Levels, on_levels
from noisewall.synthesis.marginals import Clique, MarginalOracle, NoisyMarginal, estimate_total

_MEAN_DEVIATION = 0.8  # of noise, in standard deviations
_LEFT_AT_ZERO = 0.4  # of the noise in an empty cell, since no fitted count is negative


@dataclass(frozen=True)
class AdaptiveModel:
    questions: MarginalOracle
    one_way: list[NoisyMarginal]  # by cells
    levels: list[Levels]
    later: list[NoisyMarginal]  # by levels
    fit: Fit

    @classmethod
    def begun(
        cls,
        questions: MarginalOracle,
        layout: SynthesisSchema,
        share: Fraction,
        later_share: Fraction,
    ) -> "AdaptiveModel":
        """Spend `share` on the columns one by one, and merge cells to suit the later marginals."""
        if len(layout.columns) == 1:
            share = questions.left
        # These parts give the least sum of absolute errors.
        parts = [round(4 * size ** (1 / 2 if questions.pure else 2 / 3)) for size in layout.sizes]
        one_way = [
            questions.measure((place,), share * Fraction(part, sum(parts)))
            for place, part in enumerate(parts)
        ]
        total, noise = estimate_total(one_way), questions.deviation(later_share)
        levels = [Levels.of(layout, marginal, total, noise) for marginal in one_way]
        questions.merge([own.of_cell for own in levels])
        fit = Fit([len(own) for own in levels], [on_levels(rule, levels) for rule in layout.rules])
        for own, marginal in zip(levels, one_way, strict=True):
            variance = marginal.variance * own.sums(np.ones(len(own.of_cell)))
            fit.add(marginal.clique, own.sums(marginal.counts), variance, own.sums(own.counts))
        return cls(questions, one_way, levels, [], fit)

    def measure(self, clique: Clique, share: Fraction) -> None:
        self.later.append(marginal := self.questions.measure(clique, share))
        self.fit.add(clique, marginal.counts.ravel().astype(float), marginal.variance)


def expected_error(counts: Floats, deviation: Floats | float) -> int:
    """The absolute error that a marginal would still have after it was measured."""
    return round(
        _MEAN_DEVIATION * float(np.minimum(deviation, _LEFT_AT_ZERO * deviation + counts).sum())
    )
