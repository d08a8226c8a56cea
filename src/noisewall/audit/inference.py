"""Guessing a person's secret from their unit and from what else is known of them."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from noisewall.compute.arrays import Floats, Ints, Mask

_SCORES_AT_ONCE = 1 << 20
_WEIGHT_OF_WIDER = 2.0  # in records: how much a wider group's mix counts in a narrower one
_TIE_BREAK = 1e-3


@dataclass(frozen=True)
class KnownPeople:
    """Rows of `count` people who are alike. Values are codes from zero up, or -1 for none."""

    unit: Ints
    known: Ints
    secret: Ints
    count: Ints


def linked_guesses(asked: KnownPeople, released: KnownPeople, parents: Ints) -> tuple[Ints, Mask]:
    """The commonest secret among the released records that match, and whether any does."""
    return _guesses(asked, released, parents, None, _TIE_BREAK)


def baseline_guesses(
    asked: KnownPeople, own: KnownPeople, records: KnownPeople, parents: Ints
) -> Ints:
    """The likeliest secret, judged by everyone's record but the person's `own`."""
    return _guesses(asked, records, parents, own, _WEIGHT_OF_WIDER)[0]


def _guesses(
    asked: KnownPeople,
    source: KnownPeople,
    parents: Ints,
    left_out: KnownPeople | None,
    last_weight: float,
) -> tuple[Ints, Mask]:
    """The mix of secrets among people with the same known values is refined from everyone to the
    parent to the unit. At each step it is first tilted as the mix among all people shifts."""
    width = int(max(source.secret.max(initial=0), asked.secret.max(initial=0))) + 1
    stride = int(max(source.known.max(initial=0), asked.known.max(initial=0))) + 1

    def groups(people: KnownPeople) -> Ints:
        unit, known = people.unit, people.known
        places = np.array([unit * 0, parents[unit], unit])
        return np.vstack([places, places * stride + known])

    own_groups = groups(asked)
    tallies = [_Tally.of(keys, source, width) for keys in groups(source)]
    guesses, matches = np.zeros(len(asked.unit), np.int64), np.zeros(len(asked.unit), bool)
    is_inside = np.zeros(own_groups.shape, bool)
    if left_out is not None:
        is_inside = (groups(left_out) == own_groups) & (left_out.secret >= 0)
    step = _SCORES_AT_ONCE // width + 1
    for rows in (slice(first, first + step) for first in range(0, len(guesses), step)):
        counts = [tally.at(keys[rows]) for tally, keys in zip(tallies, own_groups, strict=True)]
        for table, inside in zip(counts, is_inside, strict=True):
            table[np.arange(len(table)), asked.secret[rows]] -= inside[rows]
        mix = _refined(np.full(width, 1 / width), counts[0])
        mix_of_alike = _refined(mix, counts[3])
        for anyone, alike in zip(counts[1:3], counts[4:], strict=True):
            wider, mix = mix, _refined(mix, anyone)
            expected = mix_of_alike * mix / wider
            expected /= expected.sum(axis=1, keepdims=True)
            mix_of_alike = _refined(expected, alike)
        scores = alike + last_weight * expected
        guesses[rows], matches[rows] = scores.argmax(axis=1), alike.any(axis=1)
    return guesses, matches


def _refined(mix: Floats, counts: Floats) -> Floats:
    weights = counts + _WEIGHT_OF_WIDER * mix
    return weights / weights.sum(axis=1, keepdims=True)


@dataclass(frozen=True)
class _Tally:
    keys: Ints  # of the groups, in order, and then one for all that do not occur
    counts: sparse.csr_array  # [group, secret]

    @classmethod
    def of(cls, keys: Ints, people: KnownPeople, width: int) -> "_Tally":
        distinct, group = np.unique(keys, return_inverse=True)
        entries = people.count.astype(float), (group, people.secret)
        counts = sparse.csr_array(entries, shape=(len(distinct) + 1, width))
        return cls(np.append(distinct, 1 << 62), counts)

    def at(self, keys: Ints) -> Floats:
        places = np.searchsorted(self.keys, keys)
        places[self.keys[places] != keys] = len(self.keys) - 1
        return self.counts[places].toarray()
