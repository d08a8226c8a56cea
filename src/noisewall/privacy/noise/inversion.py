"""Exact sampling by inversion, revealing a uniform number only as far as is needed.

A draw is a sign and a uniform number U in [0, 1). Its magnitude is the first m with
U < P(|X| ≤ m). The first 15 bits of U nearly always settle that, by one look-up. Otherwise 62
bits are compared with the thresholds, and then as many more as it takes. No step approximates
and no tail is cut off.
"""

from bisect import bisect_right
from dataclasses import dataclass
from functools import lru_cache
from itertools import count

import numpy as np

from noisewall.compute.arrays import Array, Ints
from noisewall.compute.compiled import kernel
from noisewall.privacy.distributions import Distribution
from noisewall.privacy.noise.stream import Stream
from noisewall.privacy.noise.thresholds import thresholds

WIDEST_VARIANCE = 2.0**26  # keeps a table under 300,000 thresholds

_GUIDE_BITS = 15
_TABLE_BITS = 62
_EXTRA_BITS = _TABLE_BITS - _GUIDE_BITS
_UNSETTLED = -(2**31)
_CHUNK = 1 << 16  # the random bytes of a chunk stay in the processor's cache


@dataclass(frozen=True)
class _Table:
    lower: Ints
    upper: Ints

    def magnitudes(self, first: Ints, width: int) -> Ints:
        """The magnitude that all of [first, first + width) / 2^62 shares, or else -1."""
        passed = np.searchsorted(self.upper, first, "right")
        next_threshold = self.lower[np.minimum(passed, len(self.lower) - 1)]
        return np.where(first + width <= next_threshold, passed, -1)


@lru_cache(maxsize=64)
def _tables(noise: Distribution) -> tuple[_Table, Array]:
    """The thresholds, and the draw that each 16-bit word settles. Its lowest bit is the sign."""
    table = _Table(*(np.array(bounds, np.int64) for bounds in thresholds(noise, _TABLE_BITS)))
    prefixes = np.arange(1 << _GUIDE_BITS, dtype=np.int64)
    magnitudes = table.magnitudes(prefixes << _EXTRA_BITS, 1 << _EXTRA_BITS)[:, None]
    guide = np.where(magnitudes < 0, _UNSETTLED, magnitudes * [1, -1])
    return table, guide.astype(np.int32).ravel()


def draw(noise: Distribution, size: int, stream: Stream) -> Ints:
    table, guide = _tables(noise)
    draws = np.empty(size, np.int64)
    scratch = np.empty(_CHUNK, np.int64)
    for start in range(0, size, _CHUNK):
        chunk = draws[start : start + _CHUNK]
        words = np.frombuffer(stream.next_bytes(2 * len(chunk)), "<u2")
        unsettled = scratch[: _look_up(guide, words, chunk, scratch)]
        if len(unsettled):
            chunk[unsettled] = _settle(noise, table, words[unsettled], start + unsettled, stream)
    return draws


def draw_at(noise: Distribution, positions: Ints, stream: Stream) -> Ints:
    """One draw for each position, which depends on no other. The stream serves no `draw`."""
    table, guide = _tables(noise)
    words = (stream.words_at(0, positions) >> 48).astype("<u2")
    draws = guide[words].astype(np.int64)
    unsettled = np.flatnonzero(draws == _UNSETTLED)
    draws[unsettled] = _settle(noise, table, words[unsettled], positions[unsettled], stream)
    return draws


@kernel
def _look_up(guide: Array, words: Array, draws: Ints, unsettled: Ints) -> int:
    found = 0
    for position in range(len(words)):
        value = guide[words[position]]
        draws[position] = value
        if value == _UNSETTLED:
            unsettled[found] = position
            found += 1
    return found


def _settle(
    noise: Distribution, table: _Table, words: Array, positions: Ints, stream: Stream
) -> Ints:
    extra = (stream.words_at(1, positions) >> (64 - _EXTRA_BITS)).astype(np.int64)
    prefixes = (words.astype(np.int64) >> 1) << _EXTRA_BITS | extra
    magnitudes = table.magnitudes(prefixes, 1)
    for index in np.flatnonzero(magnitudes < 0):
        magnitudes[index] = _refine(noise, int(prefixes[index]), positions[[index]], stream)
    return np.where(words & 1, -magnitudes, magnitudes)


def _refine(noise: Distribution, prefix: int, position: Ints, stream: Stream) -> int:
    """Reveal 64 more bits at a time, against ever finer thresholds."""
    lanes, bits = count(2), _TABLE_BITS
    while True:
        prefix, bits = prefix << 64 | int(stream.words_at(next(lanes), position)[0]), bits + 64
        lower, upper = thresholds(noise, bits)
        passed = bisect_right(upper, prefix)
        if passed < len(lower) and prefix < lower[passed]:
            return passed
