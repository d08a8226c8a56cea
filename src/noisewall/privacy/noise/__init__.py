"""The one source of noise."""

from dataclasses import dataclass, field

from noisewall.arrays import Ints
from noisewall.privacy.budget import Budget
from noisewall.privacy.distributions import Distribution
from noisewall.privacy.noise import inversion, rejection
from noisewall.privacy.noise.stream import Stream


@dataclass(frozen=True)
class NoiseSource:
    """Noise that is fixed by a run's secret, so that a retry draws the same again."""

    secret: bytes = field(repr=False)

    @classmethod
    def from_seed(cls, seed: int) -> "NoiseSource":
        """Noise that anyone can repeat, and that therefore protects nothing."""
        return cls(f"seed {seed}".encode())

    def noisy_counts(self, counts: Ints, budget: Budget, label: str) -> Ints:
        """Counts that satisfy `budget`, provided that a record adds one to at most one of them.

        Calls on disjoint units may share a budget: neighbours differ in at most
        `budget.changed_counts` of all their counts together. A label must never be used for two
        different inputs, because equal noise would reveal their difference.
        """
        noisy = self.draw(budget.noise, len(counts), label)
        noisy += counts
        return noisy

    def draw(self, noise: Distribution, size: int, label: str) -> Ints:
        fits_a_table = noise.nominal_variance <= inversion.WIDEST_VARIANCE
        sample = inversion.draw if fits_a_table else rejection.draw
        return sample(noise, size, Stream(self.secret, label))
