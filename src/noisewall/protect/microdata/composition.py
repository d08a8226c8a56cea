"""What two releases of the same people reveal together, to someone who knows who is in them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, reduce
from typing import Any

import numpy as np
import polars as pl
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components, maximum_flow

from noisewall.compute.arrays import Array, Histogram, Ints, Mask, classify, running_starts
from noisewall.errors import InputError
from noisewall.io.values import as_text
from noisewall.protect.microdata.diversity import Sensitive, folded
from noisewall.protect.microdata.hierarchies import Hierarchies, Hierarchy, find_hierarchies
from noisewall.protect.microdata.labels import covered
from noisewall.protect.microdata.records import Coded, Microdata

_MAX_PAIRS = 2_000_000_000  # of a person and a class
_MAX_OPTIONS = 10_000_000  # of a person, a class and a value
_MAX_PEOPLE_TO_COUNT = 200
_MAX_GUESSES = 300
_MAX_LISTED = 1000


@dataclass(frozen=True)
class _Seats:
    """A release's records as seats, one kind for each class and value, and who fits which."""

    capacity: Ints  # of each kind
    person: Ints  # of each option
    kind: Ints
    claim: Ints  # the person and the value, as one number


def together(
    releases: Sequence[Microdata],
    people: Microdata,
    quasi: Sequence[str],
    sensitive: str,
    hierarchies: Hierarchies,
    missing: str,
) -> dict[str, Any]:
    """Whose sensitive value follows from each release, from both, and from a one-to-one match."""
    sources = [*releases, people] if people.find(sensitive) else releases
    columns = [Sensitive.read(source, source.column(sensitive)) for source in sources]
    texts = pl.concat([column.values for column in columns])
    shared = Coded.of(folded(texts)).codes
    parts = np.split(shared, running_starts(np.array([len(c.values) for c in columns]))[1:-1])
    values = [part[column.codes] for part, column in zip(parts, columns, strict=True)]
    names, width = dict(zip(shared.tolist(), texts, strict=True)), len(texts)

    def disclosed(claims: Ints) -> dict[str, Any]:
        person, value = np.divmod(claims, width)
        alone = (np.bincount(person)[person] == 1) & (value > 0)
        person, value = person[alone], value[alone]
        listed = zip(person[:_MAX_LISTED].tolist(), value.tolist(), strict=False)
        return {
            "disclosed": len(person),
            "correct": int((values[-1][person] == value).sum()) if people is sources[-1] else None,
            "people": [{"record": row + 1, "value": names[code]} for row, code in listed],
        }

    known = _Known(people, quasi, hierarchies, missing)
    seats = [_seats(r, known, codes, width) for r, codes in zip(releases, values, strict=False)]
    claims = [np.unique(release.claim) for release in seats]
    common = reduce(np.intersect1d, claims)
    in_all = reduce(np.intersect1d, [release.person for release in seats])
    matched = _narrow(seats, common, in_all)
    solutions = None
    if matched is not None and 0 < len(in_all) <= _MAX_PEOPLE_TO_COUNT:
        solutions = _solutions(seats, matched, in_all, width)
        if solutions is not None:
            matched = np.unique(solutions) if solutions else None
    return {
        "sensitive": sensitive,
        "people": len(people),
        "people_in_both": len(in_all),
        "alone": [disclosed(own) for own in claims],
        "intersection": disclosed(common),
        "one_to_one": None if matched is None else disclosed(matched),
        "assignments": None if solutions is None else len(solutions),
    }


class _Known:
    """The exact quasi-identifiers of the people."""

    def __init__(
        self, people: Microdata, quasi: Sequence[str], hierarchies: Hierarchies, missing: str
    ) -> None:
        self.people, self.quasi, self._missing = people, people.columns(quasi), missing
        sources = find_hierarchies(people, self.quasi, hierarchies)
        self._columns = {}
        for name in self.quasi:
            column = people.coded(name)
            numbers = np.full(len(column.values), np.nan)
            numbers[column.codes] = people.parse(name)[0]
            above = (
                Hierarchy.read(people, name, sources[name]).levels[1:] if name in sources else []
            )
            self._columns[name] = column.codes, as_text(column.values), numbers, above

    def fitting(self, name: str, label: str | None) -> Array:
        """A bit for each person whom a published value could describe."""
        codes, texts, numbers, above = self._columns[name]
        by_level = [level.eq_missing(label).to_numpy() for level in above if label is not None]
        if np.any(by_level):  # the hierarchy knows best what its labels mean
            fits = np.any(by_level, axis=0) | texts.eq_missing(label).to_numpy()
        else:
            fits = covered(label, texts, numbers)
        if self._missing == "wildcard":
            fits = fits | texts.is_null().to_numpy() | (label is None)
        return np.packbits(fits[codes])


def _seats(release: Microdata, known: _Known, values: Ints, width: int) -> _Seats:
    shown = {name: column for name in known.quasi if (column := release.find(name))}
    if not shown:
        raise InputError(f"{release.name} has none of the columns of --quasi.\nCheck its header.")
    classes, firsts = classify((release.coded(c).codes for c in shown.values()), len(release))
    too_large = InputError(
        f"{known.people.name} has too many people to match with {release.name}.\n"
        "Audit a sample of the people, or one region at a time."
    )
    if len(firsts) * len(known.people) > _MAX_PAIRS:
        raise too_large
    kinds = Histogram.tally(classes, values, np.ones_like(values))
    starts, fitting = running_starts(np.bincount(kinds.unit)), cache(known.fitting)
    labels = zip(*(as_text(release.frame[c].gather(firsts)) for c in shown.values()), strict=True)
    options, count = [], 0
    for index, row in enumerate(labels):
        bits = reduce(np.bitwise_and, map(fitting, shown, row))
        people, own = np.flatnonzero(np.unpackbits(bits)), np.arange(*starts[index : index + 2])
        if (count := count + len(people) * len(own)) > _MAX_OPTIONS:
            raise too_large
        options.append((np.repeat(people, len(own)), np.tile(own, len(people))))
    person, kind = map(np.concatenate, zip(*options, strict=True))
    if not len(person):
        raise InputError(
            f"nobody in {known.people.name} fits a record of {release.name}.\n"
            "If its values are groups from hierarchies, name their folder with --hierarchies."
        )
    return _Seats(kinds.count, person, kind, person * width + kinds.cell[kind])


def _narrow(releases: list[_Seats], claims: Ints, people: Ints) -> Ints | None:
    """The claims that some seating of all the people allows in each release, if there is one."""
    while len(people):
        before = len(claims)
        for seats in releases:
            is_open = np.isin(seats.claim, claims)
            person = np.searchsorted(people, seats.person[is_open])
            usable = _usable(person, seats.kind[is_open], len(people), seats.capacity)
            if usable is None:
                return None
            claims = np.unique(seats.claim[is_open][usable])
        if len(claims) == before:
            break
    return claims


def _usable(person: Ints, kind: Ints, people: int, capacity: Ints) -> Mask | None:
    """An option is usable if one full seating has it, or if a cycle of changes leads to it."""
    seat, seats = people + kind, people + np.arange(len(capacity))
    source = people + len(capacity)
    sink = source + 1
    tails = np.concatenate((np.full(people, source), person, seats))
    heads = np.concatenate((np.arange(people), seat, np.full(len(seats), sink)))
    # A person passes on one unit at most, so an option of 2 stays open even when it is taken.
    limits = np.concatenate((np.ones(people), np.full(len(person), 2), capacity))
    network = csr_array((limits.astype(np.int32), (tails, heads)), shape=(sink + 1, sink + 1))
    best = maximum_flow(network, source, sink)
    if best.flow_value < people:
        return None
    _, component = connected_components(network - best.flow > 0, connection="strong")
    return component[person] == component[seat]


def _solutions(releases: list[_Seats], claims: Ints, people: Ints, width: int) -> list[Ints] | None:
    """Every way to give each person a value, unless there are too many to list."""
    found, waiting, guesses = [], [claims], 0
    while waiting:
        claims = waiting.pop()
        person = claims // width
        if len(claims) == len(people):
            found.append(claims)
            continue
        is_theirs = person == person[np.argmax(np.diff(person) == 0)]
        for guess in claims[is_theirs]:
            if (guesses := guesses + 1) > _MAX_GUESSES:
                return None
            left = _narrow(releases, claims[~is_theirs | (claims == guess)], people)
            waiting += [] if left is None else [left]
    return found
