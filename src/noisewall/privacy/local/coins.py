"""Random bits by the million, and words that a lasting secret fixes for each key."""

import hashlib
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from noisewall.compute.arrays import Array
from noisewall.privacy.noise import NoiseSource
from noisewall.privacy.noise.stream import Stream

_COIN_WORDS = 1 << 14  # stay in the processor's cache


def coins(source: NoiseSource, probability: Fraction, size: int, label: str) -> Array:
    """Return `size` bytes, whose bits are each 1 with exactly this probability, below 1."""
    stream, heads = Stream(source.secret, label), np.empty(-(-size // 8), "<u8")
    for start in range(0, len(heads), _COIN_WORDS):
        words = heads[start : start + _COIN_WORDS]
        unsettled = np.full(len(words), 2**64 - 1, "<u8")
        words[:] = _toss(stream, unsettled, *probability.as_integer_ratio())
    return heads.view(np.uint8)[:size]


def words_for(source: NoiseSource, keys: Sequence[str], size: int, label: str) -> Array:
    """Return a row of uniform 32-bit words for each key, which depends on no other key."""
    secret = Stream(source.secret, label).next_bytes(32)
    rows = (hashlib.shake_256(secret + key.encode()).digest(4 * size) for key in keys)
    return np.frombuffer(b"".join(rows), "<u4").reshape(len(keys), size)


def _toss(stream: Stream, unsettled: Array, numerator: int, denominator: int) -> Array:
    """A coin takes the fraction's i-th binary digit with probability 2^-i, so that is its mean.

    Each round settles half of the coins, 64 to a word. Settled words are then left behind.
    """
    heads = np.zeros_like(unsettled)
    for _ in range(8):
        digit, numerator = divmod(2 * numerator, denominator)
        settled = unsettled & np.frombuffer(stream.next_bytes(unsettled.nbytes), "<u8")
        unsettled ^= settled
        if digit:
            heads |= settled
    if numerator and len(left := np.flatnonzero(unsettled != 0)):
        heads[left] |= _toss(stream, unsettled[left], numerator, denominator)
    return heads
