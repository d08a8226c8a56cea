"""The composition attack: what two releases of the same people reveal together."""

from functools import cache, reduce
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components, maximum_flow

from noisewall.compute.arrays import Array, Histogram, Ints, Mask, classify, running_starts
from noisewall.errors import InputError
from noisewall.io.formats.request import alike
from noisewall.protect.microdata.diversity import Sensitive, folded
from noisewall.protect.microdata.hierarchies import Hierarchies, Hierarchy, read_hierarchies
from noisewall.protect.microdata.labels import covered
from noisewall.protect.microdata.records import Microdata, as_floats
from noisewall.protect.values import Coded

_MAX_PAIRS = 2_000_000_000  # of a person and a class
_MAX_OPTIONS = 10_000_000  # of a person, a class and a value
_MAX_PEOPLE_TO_COUNT = 200
_MAX_GUESSES = 300
_MAX_LISTED = 1000


class _Candidates(NamedTuple):
    """Who could be which record of a release. Records of one class and value are of one kind."""

    capacity: Ints  # how many records each kind has
    person: Ints  # of each pair of a person and a kind
    kind: Ints
    claim: Ints  # the person and the value, as one number


class Attacker:
    """Someone who knows the exact quasi-identifiers of the people in the releases."""

    def __init__(self, people: Microdata, quasi: list[str], given: Hierarchies, missing: str):
        self._people, self._missing, self._columns = people, missing, {}
        hierarchies = read_hierarchies(people, quasi, given)
        for name in quasi:
            column, dates = people.coded(name), people.dates_if_any(name)
            tree = hierarchies.get(name) or Hierarchy(column.codes, [column.values])
            numbers = np.full(len(tree.levels[0]), np.nan)
            numbers[tree.codes] = people.parse(name)[0] if dates is None else as_floats(dates)
            self._columns[name] = tree, numbers

    def attack(self, releases: list[Microdata], sensitive: str) -> dict[str, Any]:
        """Return whose value follows from each release, from both, and from a one-to-one match."""
        has_truth = bool(alike(sensitive, self._people.header))
        sources = releases + [self._people] * has_truth
        columns = [Sensitive.read(source, source.column(sensitive)) for source in sources]
        texts = pl.concat([column.values for column in columns])
        shared = Coded.of(folded(texts)).codes
        parts = np.split(shared, np.cumsum([len(column.values) for column in columns[:-1]]))
        values = [part[column.codes] for part, column in zip(parts, columns, strict=True)]
        names, width = dict(zip(shared.tolist(), texts, strict=True)), len(texts)

        def disclosed(claims: Ints) -> dict[str, Any]:
            person, value = np.divmod(claims, width)
            alone = (np.bincount(person)[person] == 1) & (value > 0)
            person, value = person[alone], value[alone]
            listed = zip(person[:_MAX_LISTED].tolist(), value.tolist(), strict=False)
            return {
                "disclosed": len(person),
                "correct": int((values[-1][person] == value).sum()) if has_truth else None,
                "people": [{"record": row + 1, "value": names[code]} for row, code in listed],
            }

        found = [self._candidates(own, values[index], width) for index, own in enumerate(releases)]
        claims = [np.unique(release.claim) for release in found]
        common = reduce(np.intersect1d, claims)
        in_all = reduce(np.intersect1d, [release.person for release in found])
        matched, solutions = _feasible_claims(found, common, in_all), None
        if matched is not None and 0 < len(in_all) <= _MAX_PEOPLE_TO_COUNT:
            solutions = _solutions(found, matched, in_all, width)
            if solutions is not None:
                matched = np.unique(solutions) if solutions else None
        return {
            "sensitive": sensitive,
            "people": len(self._people),
            "people_in_both": len(in_all),
            "alone": [disclosed(own) for own in claims],
            "intersection": disclosed(common),
            "one_to_one": None if matched is None else disclosed(matched),
            "assignments": None if solutions is None else len(solutions),
        }

    def _fitting(self, name: str, label: str | None) -> Array:
        """Return a bit for each person, which is set if a published value could describe them."""
        tree, numbers = self._columns[name]
        texts, *above = tree.levels
        by_level = [level.eq_missing(label).to_numpy() for level in above if label is not None]
        if np.any(by_level):  # The hierarchy knows best what its labels mean.
            fits = np.any(by_level, axis=0) | texts.eq_missing(label).to_numpy()
        else:
            fits = covered(label, texts, numbers)
        if self._missing == "wildcard":
            fits = fits | texts.is_null().to_numpy() | (label is None)
        return np.packbits(fits[tree.codes])

    def _candidates(self, release: Microdata, values: Ints, width: int) -> _Candidates:
        """Return who fits which of a release's records, whose sensitive `values` are coded."""
        shown = {}
        for name, (tree, _) in self._columns.items():
            if alike(name, release.header):  # A group may well be named NA.
                declared = pl.concat(tree.levels).drop_nulls().unique().to_list()
                shown[name] = release.coded(release.column(name), declared)
        if not shown:
            raise InputError(f"{release.name} has no column of --quasi.\nCheck its header.")
        classes, firsts = classify((column.codes for column in shown.values()), len(release))
        too_large = InputError(
            f"{self._people.name} has too many people to match with {release.name}.\n"
            "Audit a sample of the people, or one region at a time."
        )
        if len(firsts) * len(self._people) > _MAX_PAIRS:
            raise too_large
        kinds = Histogram.tally(classes, values, np.ones_like(values))
        starts, fitting = running_starts(np.bincount(kinds.unit)), cache(self._fitting)
        labels = zip(*(c.values.gather(c.codes[firsts]) for c in shown.values()), strict=True)
        options, count = [], 0
        for at, row in enumerate(labels):
            bits = reduce(np.bitwise_and, map(fitting, shown, row))
            people, own = np.flatnonzero(np.unpackbits(bits)), np.arange(*starts[at : at + 2])
            if (count := count + len(people) * len(own)) > _MAX_OPTIONS:
                raise too_large
            options.append((np.repeat(people, len(own)), np.tile(own, len(people))))
        person, kind = map(np.concatenate, zip(*options, strict=True))
        if not len(person):
            raise InputError(
                f"nobody in {self._people.name} fits a record of {release.name}.\n"
                "If its values are groups from hierarchies, name their folder with --hierarchies."
            )
        return _Candidates(kinds.count, person, kind, person * width + kinds.cell[kind])


def _feasible_claims(releases: list[_Candidates], claims: Ints, people: Ints) -> Ints | None:
    """Return the claims that a matching of all people allows in each release, if there is one."""
    while len(people):
        before = len(claims)
        for capacity, person, kind, claim in releases:
            is_open = np.isin(claim, claims)
            places = np.searchsorted(people, person[is_open])
            if (usable := _in_some_matching(places, kind[is_open], len(people), capacity)) is None:
                return None
            claims = np.unique(claim[is_open][usable])
        if len(claims) == before:
            break
    return claims


def _in_some_matching(person: Ints, kind: Ints, people: int, capacity: Ints) -> Mask | None:
    """Return which pairs are in some matching of all the people, or None if there is none.

    A pair is so if a maximum flow has it, or if it lies on a cycle of that flow's residual graph.
    """
    target, kinds = people + kind, people + np.arange(len(capacity))
    source, sink = people + len(capacity), people + len(capacity) + 1
    tails = np.concatenate((np.full(people, source), person, kinds))
    heads = np.concatenate((np.arange(people), target, np.full(len(kinds), sink)))
    # A person passes on one unit at most, so an option of 2 stays open even when it is taken.
    limits = np.concatenate((np.ones(people), np.full(len(person), 2), capacity))
    network = csr_array((limits.astype(np.int32), (tails, heads)), shape=(sink + 1, sink + 1))
    best = maximum_flow(network, source, sink)
    if best.flow_value < people:
        return None
    _, component = connected_components(network - best.flow > 0, connection="strong")
    return component[person] == component[target]


def _solutions(
    releases: list[_Candidates], claims: Ints, people: Ints, width: int
) -> list[Ints] | None:
    """Return every way to give each person a value, or None if there are too many to list."""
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
            left = _feasible_claims(releases, claims[~is_theirs | (claims == guess)], people)
            waiting += [] if left is None else [left]
    return found
