"""Estimates from randomised reports. Nothing here sees a true answer."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from noisewall.compute.arrays import Array, Floats, Ints
from noisewall.compute.compiled import kernel
from noisewall.privacy.local.protocols import (
    Counting,
    Hashing,
    Mean,
    Protocol,
    Rappor,
    Reports,
    Sketch,
    Unary,
)


@dataclass(frozen=True)
class Tally:
    """For each outcome, how many reports have it, and how many of them have each bit set."""

    reports: Ints
    ones: Ints

    @classmethod
    def of(cls, protocol: Protocol, batches: Iterable[Reports]) -> "Tally":
        """Count the reports of all batches."""
        reports = np.zeros(protocol.outcomes, np.int64)
        ones = np.zeros((protocol.outcomes, 8, -(-protocol.bits // 8)), np.int64)
        for batch in batches:
            np.add.at(reports, batch.numbers, 1)
            if protocol.bits:
                _add_bits(ones, batch.numbers, np.array(batch.bits, order="C"))
        return cls(reports, ones.transpose(0, 2, 1).reshape(len(ones), -1)[:, : protocol.bits])

    @property
    def size(self) -> int:
        """Return the number of reports."""
        return int(self.reports.sum())


@kernel
def _add_bits(ones: Ints, outcomes: Ints, bits: Array) -> None:
    for report in range(len(outcomes)):
        row = bits[report]
        for bit in range(8):
            sums = ones[outcomes[report], bit]
            for byte in range(len(row)):
                sums[byte] += (row[byte] >> (7 - bit)) & 1


def counts(protocol: Protocol, tally: Tally, values: Sequence[str]) -> tuple[Floats, Floats]:
    """Estimate how many respondents gave each value.

    Args:
        protocol: The protocol that randomised the answers.
        tally: The tally of their reports.
        values: The values to count. Only the sketch and RAPPOR can count others than the survey's.

    Returns:
        The unbiased counts, which may be negative, and estimates of their variances.

    Raises:
        NotImplementedError: If the protocol is not one for categories.
    """
    if isinstance(protocol, Rappor):
        return _decode(protocol, tally, values)
    if not isinstance(protocol, Counting):
        raise NotImplementedError(protocol)
    own, other = protocol.support
    estimate = (_supports(protocol, tally, values) - float(tally.size * other)) / float(own - other)
    likely = np.clip(estimate, 0, tally.size)
    variance = tally.size * np.asarray(protocol.variance(likely / tally.size))
    if isinstance(protocol, Sketch):  # all who give one answer collide in the same rows
        squares = likely @ likely - likely**2 + _unlisted(likely, tally) ** 2
        variance += squares / (protocol.outcomes * (protocol.bits - 1))
    return estimate, variance


def mean(protocol: Mean, tally: Tally) -> tuple[float, float]:
    """Estimate the mean of the respondents' numbers.

    Args:
        protocol: The protocol that randomised the numbers.
        tally: The tally of their reports.

    Returns:
        The unbiased mean, and an estimate of its variance that errs on the high side.
    """
    keep, levels = float(protocol.keep), np.linspace(-1, 1, protocol.levels)
    shares = tally.reports / tally.size
    estimate, square = shares @ levels / keep, shares @ levels**2
    # The variance is less by the answers' mean square, of which two lower bounds are known.
    of_noise = (1 - keep) * np.mean(levels**2)
    rounded_square = (square - of_noise) / keep
    least_square = min(max(estimate**2, rounded_square - (protocol.levels - 1.0) ** -2), 1)
    variance = max(square / keep**2 - least_square, of_noise / keep**2) / tally.size
    half = (protocol.high - protocol.low) / 2
    return float(protocol.low + half * (1 + estimate)), float(half**2 * variance)


def consistent(estimate: Floats, total: int, is_whole_list: bool) -> Ints:
    """Project estimates onto the whole counts that are not negative and add up to `total`.

    Args:
        estimate: The unbiased counts.
        total: The number of reports.
        is_whole_list: Whether every answer is listed. If not, the counts may add up to less.

    Returns:
        The nearest such counts by least squares, rounded by largest remainders.

    Example:
        >>> consistent(np.array([7.5, 4.5, -2.0]), 10, is_whole_list=True).tolist()
        [7, 3, 0]
    """
    falling = np.sort(estimate)[::-1]
    shift = ((np.cumsum(falling) - total) / np.arange(1, len(falling) + 1)).max()
    nearest = np.maximum(estimate - (shift if is_whole_list else max(shift, 0)), 0)
    whole = np.floor(nearest).astype(np.int64)
    whole[np.argsort(whole - nearest, kind="stable")[: round(nearest.sum()) - whole.sum()]] += 1
    return whole


def _supports(protocol: Counting, tally: Tally, values: Sequence[str]) -> Ints:
    """Return, for each value, how many reports support it."""
    match protocol:
        case Unary():
            return tally.ones[0]
        case Hashing():
            return _hashed_supports(protocol, tally.reports)
        case Sketch():
            rows = np.arange(protocol.outcomes)
            return np.array([tally.ones[rows, protocol.places(text)].sum() for text in values])
    return tally.reports


def _hashed_supports(protocol: Hashing, reports: Ints) -> Ints:
    """Count for each value the reports whose bucket is its hash, however many they are.

    Each step trades the highest digit of the key for that digit of the value, and takes their
    product off the bucket. In the end, what supports a value lies in bucket 0.
    """
    base, table = protocol.buckets, reports
    key = np.arange(base)[:, None]
    for place in reversed(range(protocol.digits)):
        table, buckets = table.reshape(base, base, -1), np.arange(base if place else 1)
        digits = range(min(base, -(-protocol.size // base**place)))
        table = np.stack([table[(buckets + key * d) % base, key].sum(axis=0) for d in digits], -1)
    return table.ravel()[: protocol.size]


def _decode(protocol: Rappor, tally: Tally, values: Sequence[str]) -> tuple[Floats, Floats]:
    """Decode RAPPOR by least squares on the Bloom filters, with a constant for unlisted answers."""
    cohorts, (own, other) = protocol.outcomes, map(float, protocol.ones)
    places = np.stack([protocol.places(text) for text in values], axis=-1)
    places += protocol.bits * np.arange(cohorts)[:, None, None]  # by cohort, hash and value
    filters = np.zeros((cohorts * protocol.bits, len(values)))
    filters[places, np.arange(len(values))] = 1
    filters -= filters.mean(axis=0)
    weights = filters @ (cohorts * np.linalg.inv(filters.T @ filters))
    estimate = (tally.ones - other * tally.reports[:, None]).ravel() @ weights / (own - other)

    likely, squares = np.clip(estimate, 0, tally.size), np.square(weights).sum(axis=0) / cohorts
    noise, cohort_variance = tally.size * other * (1 - other) * squares, -likely
    for first, second in places:
        one, two = weights[first], weights[second]
        noise += (own * (1 - own) - other * (1 - other)) * likely @ (one**2 + two**2) / cohorts
        cohort_variance += likely @ (one + two) ** 2 / cohorts
    collisions = 2 * _unlisted(likely, tally) ** 2 * squares / len(filters)
    return estimate, np.maximum(noise, 0) / (own - other) ** 2 + cohort_variance + collisions


def _unlisted(likely: Floats, tally: Tally) -> float:
    """Return how many gave answers that are not listed. At worst, they all gave the same."""
    return max(tally.size - float(likely.sum()), 0)
