"""The public settings of each protocol, and why they give the epsilon that was asked for.

Every chance is a whole number over 2^32, rounded towards more privacy. All of this is part of
the format of reports, so none of it can change without a new version.
"""

import hashlib
import math
from dataclasses import dataclass
from decimal import ROUND_FLOOR, Context
from fractions import Fraction
from functools import lru_cache

import numpy as np

from noisewall.compute.arrays import Array, Ints

GRAIN = 2**32

_MAX_HASHED_OUTCOMES = 2**23  # the collector keeps a count of each
_MAX_LEVELS = 256


@dataclass(frozen=True)
class Reports:
    numbers: Ints
    bits: Array  # a row of bytes for each report

    @classmethod
    def of(cls, numbers: Ints) -> "Reports":
        return cls(numbers, np.empty((len(numbers), 0), np.uint8))


class Protocol:
    """A report is a whole number below `outcomes`, and then so many `bits`."""

    @property
    def outcomes(self) -> int:
        return 1

    @property
    def bits(self) -> int:
        return 0


class Counting(Protocol):
    """A protocol in which a report supports some of the values."""

    @property
    def support(self) -> tuple[Fraction, Fraction]:
        """The chance that a report supports its own value, and that it supports another."""
        raise NotImplementedError

    def variance(self, share: float | Array) -> float | Array:
        """Of the estimated count of a value with this share of the answers, for each report."""
        own, other = map(float, self.support)
        return (share * own * (1 - own) + (1 - share) * other * (1 - other)) / (own - other) ** 2


@dataclass(frozen=True)
class Response(Counting):
    """The true value with chance `keep`, or else any value. An outcome's chance differs between
    answers by a factor of 1 + size keep / (1 - keep) at most."""

    size: int
    keep: Fraction

    @classmethod
    def at(cls, epsilon: Fraction, size: int) -> "Response":
        gain = _odds(epsilon) - 1
        return cls(size, Fraction(gain * GRAIN // (gain + size), GRAIN))

    @property
    def outcomes(self) -> int:
        return self.size

    @property
    def support(self) -> tuple[Fraction, Fraction]:
        other = (1 - self.keep) / self.size
        return self.keep + other, other


@dataclass(frozen=True)
class Unary(Counting):
    """A bit for each value: a fair coin for the true one, and 1 with chance `flip` for the rest.
    Two answers differ in two bits, by a factor of (1 - flip) / flip together."""

    size: int
    flip: Fraction

    @classmethod
    def at(cls, epsilon: Fraction, size: int) -> "Unary":
        return cls(size, _flip(epsilon))

    @property
    def bits(self) -> int:
        return self.size

    @property
    def support(self) -> tuple[Fraction, Fraction]:
        return Fraction(1, 2), self.flip


@dataclass(frozen=True)
class Hashing(Counting):
    """A random key, and `Response` on the bucket that it hashes the value to.

    The hash is the dot product of the digits of key and value, in the prime base `buckets`. So
    two values collide with a chance of exactly 1 / buckets, and the keys are few enough to count.
    """

    size: int
    buckets: int
    keep: Fraction

    @classmethod
    def at(cls, epsilon: Fraction, size: int) -> "Hashing":
        bases = range(2, min(math.ceil(2 * _odds(epsilon)), math.isqrt(_MAX_HASHED_OUTCOMES)) + 1)
        primes = (n for n in bases if all(n % d for d in range(2, math.isqrt(n) + 1)))
        choices = (cls(size, prime, Response.at(epsilon, prime).keep) for prime in primes)
        feasible = (choice for choice in choices if choice.outcomes <= _MAX_HASHED_OUTCOMES)
        return min(feasible, key=lambda choice: float(choice.variance(0)))

    @property
    def digits(self) -> int:
        return next(digits for digits in range(1, 64) if self.buckets**digits >= self.size)

    @property
    def outcomes(self) -> int:
        return self.buckets ** (self.digits + 1)

    @property
    def support(self) -> tuple[Fraction, Fraction]:
        return Response(self.buckets, self.keep).support[0], Fraction(1, self.buckets)


@dataclass(frozen=True)
class Sketch(Counting):
    """The count-mean sketch: a random row, and its bits with the text's own one set, each then
    flipped with chance `flip`. Two answers differ in two bits, which get half of epsilon each."""

    salt: str
    flip: Fraction

    outcomes = 4096
    bits = 256

    @classmethod
    def at(cls, epsilon: Fraction, salt: str) -> "Sketch":
        return cls(salt, _flip(epsilon / 2))

    @property
    def support(self) -> tuple[Fraction, Fraction]:
        return 1 - self.flip, self.flip + (1 - 2 * self.flip) / self.bits

    def places(self, text: str) -> Array:
        """The text's bit in each row."""
        return _hashed(self.salt, text, self.outcomes)


@dataclass(frozen=True)
class Rappor(Protocol):
    """A lasting cohort, and a Bloom filter with two bits set. The permanent step flips each bit
    with chance `flip`, once for each person and text. Two answers differ in four bits, which get a
    quarter of epsilon each. Every report then sends a 1 as 1 with chance 3/4, and a 0 with 1/2."""

    salt: str
    flip: Fraction

    outcomes = 64
    bits = 128

    @classmethod
    def at(cls, epsilon: Fraction, salt: str) -> "Rappor":
        return cls(salt, _flip(epsilon / 4))

    @property
    def ones(self) -> tuple[Fraction, Fraction]:
        """The chance that a bit is reported as 1, if the text sets it and if it does not."""
        return (3 - self.flip) / 4, (2 + self.flip) / 4

    @property
    def one_time_epsilon(self) -> float:
        own, other = self.ones
        return math.ceil(2e6 * math.log(own * (1 - other) / (other * (1 - own)))) / 1e6

    def places(self, text: str) -> Array:
        """The text's two different bits in each cohort."""
        first, step = _hashed(self.salt, text, 2 * self.outcomes).reshape(2, -1).astype(np.int64)
        return np.stack([first, first + 1 + step % (self.bits - 1)], axis=1) % self.bits


@dataclass(frozen=True)
class Mean(Protocol):
    """A number is rounded up or down at random to one of some even levels, without bias, and the
    level goes through `Response`."""

    low: float
    high: float
    levels: int
    keep: Fraction

    @classmethod
    def at(cls, epsilon: Fraction, low: float, high: float) -> "Mean":
        def error(response: Response) -> Fraction:
            """The mean square of an estimate, for numbers spread evenly from -1 to 1."""
            steps, keep = response.size - 1, response.keep
            return (1 + Fraction(2, steps**2)) / keep + (1 - keep) * (steps + 2) / steps / keep**2

        best = min((Response.at(epsilon, size) for size in range(2, _MAX_LEVELS + 1)), key=error)
        return cls(low, high, best.size, best.keep)

    @property
    def outcomes(self) -> int:
        return self.levels


def best_for(epsilon: Fraction, size: int) -> Counting:
    """The least variance. Long unary reports must be 5% better to be worth their length."""

    def cost(protocol: Counting) -> float:
        return float(protocol.variance(1 / size)) * (1.05 if protocol.bits > 64 else 1)

    return min((kind.at(epsilon, size) for kind in (Response, Unary, Hashing)), key=cost)


@lru_cache(maxsize=16)
def _odds(epsilon: Fraction) -> Fraction:
    """Just below exp(epsilon): Decimal's exp is correctly rounded."""
    down = Context(60, ROUND_FLOOR)
    return Fraction(down.next_minus(down.exp(down.divide(*epsilon.as_integer_ratio()))))


def _flip(epsilon: Fraction) -> Fraction:
    return Fraction(math.ceil(GRAIN / (_odds(epsilon) + 1)), GRAIN)


@lru_cache(maxsize=4096)
def _hashed(salt: str, text: str, size: int) -> Array:
    return np.frombuffer(hashlib.shake_256(f"{salt}\0{text}".encode()).digest(size), np.uint8)
