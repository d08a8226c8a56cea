"""Records from tables, unit by unit. It sees only what was published.

Propagation settles most counts. Units that are left with the same subproblem share one call of the
solver, and those whose tables contradict each other get the nearest fit.
"""

from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise

import numpy as np
from scipy import sparse
from scipy.special import gammainc

from noisewall.audit.fitting import least_absolute_errors
from noisewall.audit.published import PublishedLevel
from noisewall.audit.subproblems import Subproblem, SubproblemSolution, subproblems
from noisewall.audit.system import System, systems
from noisewall.compute.arrays import (
    Array,
    Floats,
    Histogram,
    Ints,
    Mask,
    running_starts,
    split_runs,
)
from noisewall.compute.workers import Workers, workers
from noisewall.errors import InputError
from noisewall.spec.schema import Marginal, Schema

MAX_RECORDS = 50_000_000
SOLUTIONS_LISTED = 20  # for each unit, by default

_UNKNOWNS_IN_A_FIT = 3000
_HIGHEST_GUESS = 0.99  # a confidence of 1 is kept for what is proved


@dataclass(frozen=True)
class Claims:
    """Each says that a unit has `count` more records of a kind, which makes `reached` in all."""

    unit: Ints
    kind: Ints
    count: Ints
    reached: Ints
    confidence: Floats


@dataclass(frozen=True)
class Rebuilt:
    shown: Marginal  # whose rows are the kinds
    claims: Claims
    solutions: Ints  # by unit: how many were found
    complete: Mask  # by unit: whether there are no others

    @property
    def records(self) -> Histogram:
        """Each kind stands as the first of its cells."""
        claims = self.claims
        return Histogram.tally(claims.unit, self.shown.first_cell[claims.kind], claims.count)


def rebuild(
    publication: PublishedLevel,
    schema: Schema,
    most: int = SOLUTIONS_LISTED,
    progress: bool = False,
) -> Rebuilt:
    for name, table in publication.tables.items():
        hidden = len(table.hidden.unit) * publication.hidden_at_least
        if table.counts.count.clip(0).sum() + hidden > MAX_RECORDS:
            raise InputError(
                f'the table "{name}" counts more than {MAX_RECORDS:,} records, which is the '
                "limit.\nAudit one region at a time."
            )
    shown, units = publication.shown(schema), publication.place.units
    with workers(progress) as pool:
        work = _Work(pool, most, publication.noisy, np.ones(units, np.int64), np.ones(units, bool))
        pieces = [piece for each in systems(publication, shown) for piece in work.claims(*each)]
    claims = Claims(*map(np.concatenate, zip(*pieces, strict=True)))
    return Rebuilt(shown, claims, work.solutions, work.complete)


@dataclass(frozen=True)
class _Work:
    pool: Workers
    most: int
    noisy: bool
    solutions: Ints
    complete: Mask
    answers: dict[Subproblem, SubproblemSolution] = field(default_factory=dict)

    def claims(self, whole: System, allowed: Mask) -> list[tuple[Array, ...]]:
        system = whole.only(allowed)
        least, most, broken = system.propagate()
        self.solutions[broken] = 0
        kept = self.solutions[system.unit] > 0
        system, least, most = system.only(kept), least[kept], most[kept]
        extra = system.expected_extra(least, most)
        guess, common, listed = least.copy(), least.copy(), []
        left = [*subproblems(system, least, most, extra)]
        self._solve([subproblem for _, subproblem in left])
        for own, subproblem in left:
            answer, unit = self.answers[subproblem], system.unit[own[0]]
            values, self.complete[unit] = answer.solutions.values, answer.solutions.complete
            self.solutions[unit] = len(values)
            if len(values):
                guess[own] += values[0]
                common[own] += answer.common
                listed += [(own, least[own] + values)] * answer.solutions.complete
        solved = self.solutions[system.unit] > 0
        unsolved = whole.only(self.solutions[whole.unit] == 0)
        fitted = _rough(unsolved, _nearest(unsolved))
        if self.noisy:
            return [fitted, _rough(system, guess * solved)]

        guess, common = guess * solved, common * solved
        unknown, reached, starts = _one_by_one(common, guess)
        confidence = _chance_of(reached - least[unknown], extra[unknown])
        for own, values in listed:
            for index, column in zip(own, values.T, strict=True):
                copies = slice(starts[index], starts[index + 1])
                confidence[copies] = (column[:, None] >= reached[copies]).mean(axis=0)
        sure = np.flatnonzero(common)
        return [
            fitted,
            (system.unit[sure], system.kind[sure], common[sure], common[sure], np.ones(len(sure))),
            (
                system.unit[unknown],
                system.kind[unknown],
                np.ones_like(unknown),
                reached,
                confidence,
            ),
        ]

    def _solve(self, wanted: list[Subproblem]) -> None:
        new = [subproblem for subproblem in dict.fromkeys(wanted) if subproblem not in self.answers]
        found = self.pool.map("Solving", partial(Subproblem.solve, most=self.most), new)
        self.answers.update(zip(new, found, strict=True))


def _one_by_one(first: Ints, last: Ints) -> tuple[Ints, Ints, Ints]:
    """For each record after `first` up to `last`: its unknown and its number. And the starts."""
    starts = running_starts(last - first)
    unknown = np.repeat(np.arange(len(first)), last - first)
    return unknown, np.arange(len(unknown)) - starts[unknown] + first[unknown] + 1, starts


def _chance_of(number: Ints, expected: Array) -> Floats:
    """That a Poisson count reaches the number."""
    return np.minimum(gammainc(number, expected), _HIGHEST_GUESS)


def _rough(system: System, guess: Ints) -> tuple[Array, ...]:
    """Claims from noisy counts, which prove nothing."""
    unknown, reached, _ = _one_by_one(np.zeros_like(guess), guess)
    confidence = _chance_of(reached, guess[unknown])
    return system.unit[unknown], system.kind[unknown], np.ones_like(unknown), reached, confidence


def _nearest(system: System) -> Ints:
    """The counts that miss the published ones by the least in all, rounded."""
    fitted = np.zeros(len(system.unit), np.int64)
    sizes = np.unique(system.unit, return_counts=True)[1]
    for first, stop in pairwise(running_starts(sizes)[split_runs(sizes, _UNKNOWNS_IN_A_FIT)]):
        rows = system.rows[:, first:stop]
        is_published = system.low[rows] == system.high[rows]
        used, numbers = np.unique(rows[is_published], return_inverse=True)
        if len(used):
            entries = np.ones(len(numbers)), (numbers, is_published.nonzero()[1])
            matrix = sparse.csr_array(entries, shape=(len(used), stop - first))
            fitted[first:stop] = np.rint(least_absolute_errors(matrix, system.low[used]))
    return fitted
