"""The questions of a synthesis, put to the kernel as shares of one budget."""

import math
from collections.abc import Iterable, Sequence
from fractions import Fraction

from noisewall.compute.arrays import Ints
from noisewall.privacy.budget import Budget
from noisewall.privacy.mechanisms.marginals import PrivateMarginals
from noisewall.synthesis.marginals import Clique, Guess, NoisyMarginal


class Curator:
    """`budget.records` is the most rows of one person, from which it foresees the noise."""

    def __init__(self, kernel: PrivateMarginals, budget: Budget) -> None:
        self._kernel, self._budget = kernel, budget
        self.left, self.pure = Fraction(1), budget.unit == "epsilon"

    def deviation(self, share: Fraction) -> float:
        return math.sqrt(self._budget.share(share).noise.variance)

    def measure(self, clique: Clique, share: Fraction) -> NoisyMarginal:
        counts = self._kernel.measure(clique, budget := self._spend(share))
        return NoisyMarginal(clique, counts, budget.noise.variance, share)

    def select(self, guesses: Iterable[Guess], share: Fraction) -> Clique:
        cliques: list[Clique] = []

        def described(guess: Guess) -> tuple[Clique, Ints, int, int]:
            cliques.append(guess.clique)
            return guess.clique, guess.counts, guess.allowance, guess.weight

        place = self._kernel.select(map(described, guesses), self._spend(share))
        return cliques[place]

    def merge(self, level_of_cell: Sequence[Ints]) -> None:
        self._kernel.merge(level_of_cell)

    def _spend(self, share: Fraction) -> Budget:
        self.left -= share
        return self._budget.share(share)
