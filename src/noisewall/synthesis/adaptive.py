"""What both methods share: the variables, their levels, and the model of the noisy marginals."""

from collections.abc import Iterable
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from noisewall.compute.arrays import Floats, Ints
from noisewall.synthesis.columns import edges_of
from noisewall.synthesis.dependencies import Dependency, find_dependency
from noisewall.synthesis.fitting import Fit
from noisewall.synthesis.layout import SynthesisSchema
from noisewall.synthesis.marginals import Clique
from noisewall.synthesis.meter import Meter, place_of
from noisewall.synthesis.variables import Variables

_MEAN_DEVIATION = 0.8  # of noise, in standard deviations
_LEFT_AT_ZERO = 0.4  # of the noise in an empty cell, since no fitted count is negative


class Guess(NamedTuple):
    clique: Clique
    counts: Floats  # that the model expects
    allowance: float  # the absolute error up to which measuring is not worth it
    weight: int = 1


class AdaptiveModel:
    """Selects and measures marginals of the variables' levels, and adds them to `fit`."""

    def __init__(
        self,
        meter: Meter,
        layout: SynthesisSchema,
        share: Fraction,
        later_share: Fraction,
        max_cells: int,
    ) -> None:
        """Spend `share` on the columns one by one, and merge cells to suit the later marginals."""
        share = share if len(layout.columns) > 1 else meter.left
        self.meter, self.variables = meter, Variables.measured(meter, layout, share)
        self.levels = levels = self.variables.levels(meter.deviation(later_share), max_cells)
        each, sizes = self.variables.each, [len(own) for own in levels]
        ranges = [place for place, own in enumerate(each) if own.shape]
        self.fit = fit = Fit(sizes, self.variables.rules(levels), held=ranges)
        self._total, self._places = self.variables.total, []
        self._shares = [own.sums(own.counts) / own.counts.sum() for own in levels]
        for place, (variable, own) in enumerate(zip(each, levels, strict=True)):
            merged = meter.cut(variable.quantity, edges_of(variable.cells), own.of_cell)
            self._places.append(place_of(merged))
            variances = np.maximum(own.sums(variable.variances), variable.variances.max())
            fit.add((place,), own.sums(variable.observed), variances, own.sums(own.counts))
        for place, (time, cycle) in self.variables.cycles.items():
            fit.fix((time, place), cycle.factor(each[time].cells, levels[time], levels[place]))

    def select(self, guesses: Iterable[Guess], share: Fraction) -> Clique:
        """Return a clique with a high score: its weight times its error less its allowance."""
        cliques = []

        def for_kernel(own: Guess) -> tuple[Clique, Ints, int, int]:
            cliques.append(own.clique)
            counts = np.rint(own.counts).astype(np.int64)
            return self._in_kernel(own.clique), counts, round(own.allowance), own.weight

        place = self.meter.select(map(for_kernel, guesses), share)
        return cliques[place]

    def if_independent(self, clique: Clique) -> Floats:
        """Return a flat marginal as it would be if its variables were independent."""
        counts = np.array(self._total)
        for place in clique:
            counts = np.multiply.outer(counts, self._shares[place])
        return counts.ravel()

    def measure(self, clique: Clique, share: Fraction) -> Dependency | None:
        """Measure a marginal, and add it to what the model is fitted to.

        If it shows that one variable determines another, the model keeps to that.
        """
        names = tuple(self.variables.names[place] for place in clique)
        marginal = self.meter.measure(self._in_kernel(clique), names, share)
        self.fit.add(clique, marginal.counts.ravel().astype(float), marginal.variance)
        if len(clique) != 2 or self.variables.is_time_with_cycle(clique):
            return None
        sizes = (self.if_independent((place,)) for place in clique)
        dependency = find_dependency(*self.fit.measured(clique), *sizes)
        self.fit.fix(clique, dependency.possible.ravel().astype(float) if dependency else None)
        return dependency

    def surprise(self, clique: Clique, expected: Floats) -> float:
        """Return how far a clique's measurements lie from these counts, beyond their noise."""
        table, variance = self.fit.measured(clique)
        error = float(np.abs(table.ravel().clip(0) - expected).sum())
        return error - expected_error(expected, variance**0.5) / 2

    def _in_kernel(self, clique: Clique) -> Clique:
        return tuple(self._places[place] for place in clique)


def expected_error(counts: Floats, deviation: Floats | float) -> int:
    """Return the absolute error that a marginal would still have after it was measured."""
    errors = np.minimum(deviation, _LEFT_AT_ZERO * deviation + counts)
    return round(_MEAN_DEVIATION * float(errors.sum()))
