"""Shuffling, and the other random choices that protect. All come from the one noise source."""

import itertools
from pathlib import Path
from typing import Any

import numpy as np

from noisewall.compute.arrays import Array, Floats, Ints
from noisewall.privacy.noise import NoiseSource
from noisewall.protect.microdata.output import Protected, Protection


class RandomChoices:
    """Random draws, each under a label of its own. With a seed, anyone can repeat them."""

    def __init__(self, seed: int | None = None) -> None:
        self._source = NoiseSource.fresh() if seed is None else NoiseSource.from_seed(seed)
        self._labels = map(str, itertools.count())

    def words(self, size: int) -> Ints:
        """Return whole numbers below 2^62."""
        return self._source.below(2**62, size, next(self._labels))

    def below(self, limits: Array) -> Ints:
        """Return a whole number below each limit. The bias is under the limit over 2^62."""
        return self.words(len(limits)) % limits

    def shares(self, size: int) -> Floats:
        """Return numbers from 0 up to, but never, 1."""
        return (self.words(size) >> 9) / 2**53

    def order(self, keys: Array) -> Ints:
        """Return the order that sorts the keys, with equal ones shuffled."""
        shuffled = np.argsort(self.words(len(keys)))
        return shuffled[np.argsort(keys[shuffled], kind="stable")]


def shuffle(data: Any, out: str | Path | None = None, *, seed: int | None = None) -> Protected:
    """Put the records in random order, since their order can give away what a method has hidden.

    Args:
        data: The records, as a path, a data frame, or the result of another method.
        out: A new file for the result, such as a .csv or a .parquet. A note goes with it.
        seed: A number that makes the result repeatable, and NOT PRIVATE.

    Returns:
        A `Protected`, whose summary has the number of `records`.

    Raises:
        InputError: The data or an option is wrong, or `out` exists.
        StorageError: A file cannot be written.

    Example:
        >>> import polars as pl
        >>> from noisewall import protect
        >>> sorted(protect.shuffle(pl.DataFrame({"age": [21, 23, 60]})).records["age"])
        [21, 23, 60]
    """
    records = Protection(data, out)
    order = RandomChoices(seed).order(np.zeros(len(records), bool))
    return records.finish(records.frame({})[order], "shuffle", {}, {}, seed)
