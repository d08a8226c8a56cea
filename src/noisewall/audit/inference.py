"""Guessing a person's secret from their unit and from what else is known of them."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from noisewall.compute.arrays import Floats, Histogram, Ints, Mask, rank
from noisewall.errors import InputError

_SCORES_AT_ONCE = 1 << 20
_MANY_SECRETS = 1000
_MAX_SCORES = 10**9  # one for each secret and each kind of person
_PRIOR_WEIGHT = 2.0  # A wider group's mix counts for this many records of a narrower one.
_TIE_BREAK = 1e-3


@dataclass(frozen=True)
class KnownPeople:
    """Rows of `count` people who are alike. Values are codes from zero up, or -1 for none."""

    unit: Ints
    known: Ints
    secret: Ints
    count: Ints


def guess_secrets(
    asked: KnownPeople, source: KnownPeople, parents: Ints, left_out: KnownPeople | None = None
) -> tuple[Ints, Mask]:
    """Return each asked person's likeliest secret, and whether any record of `source` matches.

    The mix of secrets among people with the same known values is refined from everyone to the
    parent to the unit. At each step it is first tilted as the mix among all people shifts.

    The commonest secret of the matches wins, and that mix only breaks ties. For a baseline, each
    person's own record is `left_out`, and the mix then counts as it does at the other steps.
    """
    last_weight = _TIE_BREAK if left_out is None else _PRIOR_WEIGHT
    width = int(max(source.secret.max(initial=0), asked.secret.max(initial=0))) + 1
    if width > _MANY_SECRETS:
        values = np.union1d(source.secret, asked.secret[asked.secret >= 0])
        if len(values) < width:  # Most amounts of a wide range are nobody's.
            asked, source = (
                replace(own, secret=np.searchsorted(values, own.secret)) for own in (asked, source)
            )
            guesses, matches = guess_secrets(asked, source, parents, left_out)
            return values[guesses], matches
        if width * len(asked.unit) > _MAX_SCORES:
            raise InputError(
                f"--sensitive: it has {width:,} different values, too many to guess for so many "
                "people.\nName a grouping of it, such as bands of one width."
            )
    stride = int(max(source.known.max(initial=0), asked.known.max(initial=0))) + 1

    def groups(people: KnownPeople) -> Ints:
        unit, known = people.unit, people.known
        places = np.array([unit * 0, parents[unit], unit])
        return np.vstack([places, places * stride + known])

    own_groups = groups(asked)
    tallies = []  # a sparse table of groups by secrets, and the group of each asked person
    for keys in np.hstack([own_groups, groups(source)]):
        of_asked, of_source = np.split(rank(keys)[0], [len(asked.unit)])
        entries = source.count.astype(float), (of_source, source.secret)
        tallies.append((sparse.csr_array(entries, shape=(len(keys), width)), of_asked))
    guesses, matches = np.zeros(len(asked.unit), np.int64), np.zeros(len(asked.unit), bool)
    is_inside = np.zeros(own_groups.shape, bool)
    if left_out is not None:
        is_inside = (groups(left_out) == own_groups) & (left_out.secret >= 0)
    step = _SCORES_AT_ONCE // width + 1
    for rows in (slice(first, first + step) for first in range(0, len(guesses), step)):
        counts = [table[of_asked[rows]].toarray() for table, of_asked in tallies]
        for table, inside in zip(counts, is_inside, strict=True):
            table[np.arange(len(table)), asked.secret[rows]] -= inside[rows]
        mix = _posterior(np.full(width, 1 / width), counts[0])
        mix_of_alike = _posterior(mix, counts[3])
        for anyone, alike in zip(counts[1:3], counts[4:], strict=True):
            wider, mix = mix, _posterior(mix, anyone)
            expected = mix_of_alike * mix / wider
            expected /= expected.sum(axis=1, keepdims=True)
            mix_of_alike = _posterior(expected, alike)
        scores = alike + last_weight * expected
        guesses[rows], matches[rows] = scores.argmax(axis=1), alike.any(axis=1)
    return guesses, matches


def trusted_after_swapping(asked: KnownPeople, released: KnownPeople) -> list[KnownPeople]:
    """Return the parts of swapped records that an attacker who knows the method may rely on.

    Swapping moves the rarest records, so the others are likely in place. A swap also shows where a
    unit has more or fewer records with some known values than it has such people.
    """
    people, records = (Histogram.tally(own.unit, own.known, own.count) for own in (asked, released))
    at, is_common = (released.unit, released.known), released.count > 1
    tallies = records.at(*at) == people.at(*at)
    return [
        KnownPeople(*(own[kept] for own in (*at, released.secret, released.count)))
        for kept in (is_common, is_common | tallies)
    ]


def _posterior(mix: Floats, counts: Floats) -> Floats:
    """Return the mix of secrets in each row of counts, shrunk towards a prior mix."""
    weights = counts + _PRIOR_WEIGHT * mix
    return weights / weights.sum(axis=1, keepdims=True)
