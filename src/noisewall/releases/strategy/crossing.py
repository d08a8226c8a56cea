"""How hard it is to meet invariants that cross, judged from public facts alone.

A table is an ear if, given one other table, it says nothing about the rest. It can then be met
last, by a transport problem with that other table. If removing ears leaves one table, the
invariants are decomposable, and can be met in polynomial time. Otherwise they form a cycle, as
x*y, y*z and x*z do, and meeting them is NP-hard (Irving and Jerrum 1994).
"""

from collections.abc import Iterable
from itertools import permutations

import numpy as np

from noisewall.compute.arrays import Ints, classify
from noisewall.errors import InputError
from noisewall.spec.facts import Facts

# A kind is a class of records that the invariants in question do not tell apart.
MAX_KINDS = 250_000
MAX_COUNTS = 50_000_000  # units times kinds

# These bound the units times the square of the kinds of a cycle, which few kinds make easy at any
# size. A cycle that spans levels ties all units together, and is the harder.
_MAX_IN_A_CYCLE, _MAX_ACROSS_LEVELS, _FEW_KINDS = 20_000_000, 2_000_000, 16


def check_crossing(facts: Facts) -> None:
    """Refuse invariants that could take too long to meet. The schema must not be wide."""
    if len(facts.invariants) < 2:
        return
    rows = [invariant.marginal.row_of_cell for invariant in facts.invariants]
    firsts = classify(rows, len(facts.schema))[1]
    tables = {number: own[firsts] for number, own in enumerate(rows, 1)}
    for depth in reversed(facts.geography.depths):
        own = {n: table for n, table in tables.items() if facts.invariants[n - 1].depth >= depth}
        if not own or (kinds := _count(own.values())) == max(_count([t]) for t in own.values()):
            continue  # One of the tables implies the others, so a flow meets them all.
        units, level = facts.geography.size(depth), facts.geography.levels[depth]
        if kinds > MAX_KINDS or units * kinds > MAX_COUNTS:
            raise InputError(
                f"{_place(own)}: together they tell {kinds:,} kinds of record apart in each "
                f'"{level}", which is too many to meet in good time.\nDrop one of them, state it '
                "for a higher level, or state it for a coarser grouping."
            )
        # Two units stand for any number: an invariant of this level counts them apart.
        second = np.repeat([0, int(units > 1)], len(firsts))
        cycle = _core({n: 2 * np.tile(t, 2) + second * (n in own) for n, t in tables.items()})
        kinds = _count(tables[number] for number in cycle)
        most = _MAX_IN_A_CYCLE if cycle <= own.keys() else _MAX_ACROSS_LEVELS
        if len(cycle) > 1 and kinds > _FEW_KINDS and units * kinds**2 > most:
            raise InputError(
                f"{_place(cycle)}: they are tied in a cycle, by their attributes, their levels or "
                f'[[impossible]]. For {kinds:,} kinds of record in each "{level}", no method is '
                "sure to meet them all in good time.\nDrop one of them, state it for a coarser "
                "grouping, or replace them with one invariant that has all their attributes."
            )


def _core(tables: dict[int, Ints]) -> set[int]:
    """Return the tables that are left once all ears are removed. Each gives every kind's row."""
    for ear, other in permutations(tables, 2):
        rest = {number: rows for number, rows in tables.items() if number != ear}
        given = tables[other]
        pairings = _by_row(given, [given, tables[ear]]) @ _by_row(given, rest.values())
        if pairings == _count(tables.values()):
            return _core(rest)
    return set(tables)


def _by_row(rows: Ints, tables: Iterable[Ints]) -> Ints:
    """Return how many combinations of the tables' rows lie in each of the given rows."""
    return np.bincount(rows[classify(tables, len(rows))[1]])


def _count(tables: Iterable[Ints]) -> int:
    """Return how many combinations of the tables' rows are possible."""
    tables = [*tables]
    return len(classify(tables, len(tables[0]))[1])


def _place(numbers: Iterable[int]) -> str:
    *others, last = map(str, sorted(numbers))
    return f"[[invariants]] numbers {', '.join(others)} and {last}"
