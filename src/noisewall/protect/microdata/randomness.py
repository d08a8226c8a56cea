"""Random choices that protect, all from the one noise source."""

import itertools

import numpy as np

from noisewall.compute.arrays import Array, Floats, Ints
from noisewall.privacy.noise import NoiseSource


class RandomChoices:
    """Gives every draw a label of its own. With a seed, anyone can repeat the draws."""

    def __init__(self, seed: int | None = None) -> None:
        self._source = NoiseSource.fresh() if seed is None else NoiseSource.from_seed(seed)
        self._labels = map(str, itertools.count())

    def words(self, size: int) -> Ints:
        return self._source.below(2**62, size, next(self._labels))

    def below(self, limits: Array) -> Ints:
        """A whole number below each limit. The bias is under the limit over 2^62."""
        return self.words(len(limits)) % limits

    def shares(self, size: int) -> Floats:
        """Numbers from 0 up to, but never, 1."""
        return (self.words(size) >> 9) / 2**53

    def order(self, keys: Array) -> Ints:
        """The order that sorts the keys, with equal ones shuffled."""
        shuffled = np.argsort(self.words(len(keys)))
        return shuffled[np.argsort(keys[shuffled], kind="stable")]
