"""The one source of noise.

`inversion` is imported where it is used: it loads Numba, which a respondent's device may lack.
"""

import hmac
import secrets
from dataclasses import dataclass, field
from fractions import Fraction

import numpy as np

from noisewall.compute.arrays import Ints
from noisewall.privacy.distributions import Distribution
from noisewall.privacy.noise import rejection, selection
from noisewall.privacy.noise.stream import Stream


@dataclass(frozen=True)
class NoiseSource:
    """Noise that a secret and a label fix. A label must never serve two different inputs, because
    equal noise would reveal their difference."""

    secret: bytes = field(repr=False)

    @classmethod
    def from_seed(cls, seed: int) -> "NoiseSource":
        """Return noise that anyone can repeat, and that therefore protects nothing."""
        return cls(f"seed {seed}".encode())

    @classmethod
    def fresh(cls) -> "NoiseSource":
        return cls(secrets.token_bytes(32))

    def bound_to(self, facts: bytes) -> "NoiseSource":
        """Return a source that is the same for the same facts, and independent for any others."""
        return NoiseSource(hmac.digest(self.secret, b"\xff" + facts, "sha256"))  # 0xff: no label

    def noisy(self, exact: Ints, noise: Distribution, label: str) -> Ints:
        from noisewall.privacy.noise import inversion

        fits_a_table = noise.nominal_variance <= inversion.WIDEST_VARIANCE
        sample = inversion.draw if fits_a_table else rejection.draw
        noisy = sample(noise, exact.size, Stream(self.secret, label)).reshape(exact.shape)
        noisy += exact.astype(np.int64, casting="safe", copy=False)
        return noisy

    def noisy_at(self, exact: Ints, places: Ints, noise: Distribution, label: str) -> Ints:
        """Return the same for some counts of a table that is too large to draw whole.

        The noise of a count is fixed by its place in the table. So whichever places are chosen,
        and however often, no more is revealed than by noise on all of them.
        """
        from noisewall.privacy.noise import inversion

        if noise.nominal_variance <= inversion.WIDEST_VARIANCE:
            return exact + inversion.draw_at(noise, places, Stream(self.secret, label))
        streams = (Stream(self.secret, f"{label}/{place}") for place in places)
        return exact + np.array([rejection.draw(noise, 1, s)[0] for s in streams], np.int64)

    def choose(self, scores: Ints, rate: Fraction, label: str) -> int:
        """Return an index, with a probability proportional to exp(rate * score)."""
        whole = scores.astype(np.int64, casting="safe")
        return selection.draw(whole, rate, Stream(self.secret, label))

    def below(self, limit: int, size: int, label: str) -> Ints:
        """Return whole numbers from 0 to `limit` - 1, all exactly as likely."""
        return Stream(self.secret, label).below(limit, size)
