"""True answers to reports: the only code of the local model that draws noise."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from noisewall.compute.arrays import Array, Floats, Ints, Mask, rank
from noisewall.privacy.local.coins import coins, words_for
from noisewall.privacy.local.places import WIDENING, Places, moved
from noisewall.privacy.local.protocols import (
    GRAIN,
    Hashing,
    Mean,
    Protocol,
    Rappor,
    Reports,
    Response,
    Sketch,
    Unary,
)
from noisewall.privacy.noise import NoiseSource

_HALF = Fraction(1, 2)
_BYTES_AT_ONCE = 1 << 19


@dataclass(frozen=True)
class Answers:
    given: Array  # codes of `texts`, numbers, or rows of latitude and longitude
    texts: Sequence[str] = ()
    people: Sequence[str] = ()  # whose answers they are, for RAPPOR


def reports_of(
    protocol: Protocol, answers: Answers, source: NoiseSource, memory: NoiseSource
) -> Iterator[tuple[Ints, Reports]]:
    """Random ids and reports, in batches. `source` serves one call, and `memory` lasts."""
    step = _BYTES_AT_ONCE // (16 + protocol.bits // 8)
    for start in range(0, len(answers.given), step):
        rows, noise = slice(start, start + step), source.bound_to(start.to_bytes(8))
        batch = replace(answers, given=answers.given[rows], people=answers.people[rows])
        yield noise.below(2**64, len(batch.given), "id"), _reports(protocol, batch, noise, memory)


def _reports(
    protocol: Protocol, answers: Answers, source: NoiseSource, memory: NoiseSource
) -> Reports:
    match protocol:
        case Response():
            return Reports.of(_respond(answers.given, protocol.size, protocol.keep, source))
        case Hashing():
            return Reports.of(_hash(protocol, answers.given, source))
        case Mean():
            return Reports.of(_round(protocol, answers.given, source))
        case Places():
            return Reports.of(_move(protocol, answers.given, source))
        case Unary():
            return _unary(protocol, answers.given, source)
        case Sketch():
            return _sketch(protocol, answers, source)
        case Rappor():
            return _rappor(protocol, answers, source, memory)
    raise NotImplementedError(protocol)


def _respond(codes: Array, size: int, keep: Fraction, source: NoiseSource) -> Ints:
    kept = _coins(keep, len(codes), source, "keep")
    return np.where(kept, codes, source.below(size, len(codes), "other"))


def _hash(protocol: Hashing, codes: Ints, source: NoiseSource) -> Ints:
    base, keys = protocol.buckets, protocol.buckets**protocol.digits
    key = source.below(keys, len(codes), "key")
    product, rests = np.zeros(len(codes), np.int32), np.array([key, codes], np.int32)
    for _ in range(protocol.digits):
        higher = rests // base
        digits, rests = rests - higher * base, higher
        product += digits[0] * digits[1]
    return _respond(product % base, base, protocol.keep, source) * keys + key


def _round(protocol: Mean, numbers: Floats, source: NoiseSource) -> Ints:
    low, high = protocol.low, protocol.high
    share = (np.clip(numbers, low, high) - low) / (high - low)
    fine = np.rint(share * (protocol.levels - 1) * GRAIN).astype(np.int64)
    levels = (fine + source.below(GRAIN, len(numbers), "round")) // GRAIN
    return _respond(levels, protocol.levels, protocol.keep, source)


def _move(protocol: Places, degrees: Floats, source: NoiseSource) -> Ints:
    """See `places` for the argument."""
    size = len(degrees)
    words = source.below(2**48, 12 * size, "move").reshape(3, size, 4)
    uniform = np.maximum(words @ 2.0 ** (-48 * np.arange(1, 5)), 2.0**-128)
    chord = -np.log(uniform[0] * uniform[1]) * protocol.scale * WIDENING
    latitude, longitude = np.radians(degrees).T
    near = protocol.cell_at(*moved(latitude, longitude, chord, 2 * np.pi * uniform[2]))
    ring, column = source.below(protocol.rings, size, "ring"), source.below(2**62, size, "column")
    strays = _coins(Fraction(1, GRAIN), size, source, "stray")
    return np.where(strays, protocol.cell(ring, column), near)


def _unary(protocol: Unary, codes: Ints, source: NoiseSource) -> Reports:
    bits = _bits(protocol.flip, len(codes), protocol.bits, source, "flip")
    # Flipping any bit by a fair coin makes it a fair coin.
    rows = np.flatnonzero(_coins(_HALF, len(codes), source, "own"))
    _flip(bits, rows, codes[rows])
    return Reports(np.zeros(len(codes), np.int64), bits)


def _sketch(protocol: Sketch, answers: Answers, source: NoiseSource) -> Reports:
    size = len(answers.given)
    rows = source.below(protocol.outcomes, size, "row")
    bits = _bits(protocol.flip, size, protocol.bits, source, "flip")
    _flip(bits, np.arange(size), _places(protocol, answers, rows))
    return Reports(rows, bits)


def _rappor(
    protocol: Rappor, answers: Answers, source: NoiseSource, memory: NoiseSource
) -> Reports:
    """The permanent step is remembered by drawing it from the lasting secret again."""
    size, people = len(answers.given), answers.people
    # The same flips under other settings would give away the bits that differ.
    label = f"{protocol.flip}/{protocol.salt}"
    cohorts = words_for(memory, people, 1, f"cohort/{label}")[:, 0] % protocol.outcomes
    keys = [
        f"{who}\0{answers.texts[code]}" for who, code in zip(people, answers.given, strict=True)
    ]
    words = words_for(memory, keys, protocol.bits, f"permanent/{label}")
    permanent = np.packbits(words < int(protocol.flip * GRAIN), axis=1)
    for places in _places(protocol, answers, cohorts).T:
        _flip(permanent, np.arange(size), places)
    one, other = (_bits(_HALF, size, protocol.bits, source, name) for name in ("one", "other"))
    return Reports(cohorts.astype(np.int64), one | (permanent & other))


def _places(protocol: Sketch | Rappor, answers: Answers, rows: Array) -> Array:
    codes, used = rank(answers.given)
    return np.array([protocol.places(answers.texts[code]) for code in used])[codes, rows]


def _coins(probability: Fraction, size: int, source: NoiseSource, label: str) -> Mask:
    return np.unpackbits(coins(source, probability, -(-size // 8), label), count=size).view(
        np.bool_
    )


def _bits(probability: Fraction, rows: int, width: int, source: NoiseSource, label: str) -> Array:
    bits = coins(source, probability, rows * -(-width // 8), label).reshape(rows, -1)
    bits[:, -1] &= 0xFF << (-width % 8) & 0xFF
    return bits


def _flip(bits: Array, rows: Ints, places: Array) -> None:
    bits[rows, places >> 3] ^= (128 >> (places & 7)).astype(np.uint8)
