"""Warnings of tables that are mostly noise. They rest on public facts and noisy counts alone.

A table is mostly noise in a unit where the noise of a count exceeds the count that a typical record
lies in. Records never spread evenly, so they are taken to fill a power of a table's rows. That
gives each table, at each level, the fewest records that a unit needs.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from noisewall.compute.arrays import Floats
from noisewall.errors import counted, listing
from noisewall.releases.strategy.choice import ON_CELLS
from noisewall.releases.strategy.plan import Plan
from noisewall.spec.facts import Facts

# The power for a plan of tables, and for a census-like histogram, whose records crowd more.
_FILLED_ROWS, _FILLED_CELLS = 2 / 3, 1 / 2
# A size hint may count homes, so a unit may have several records for each. A large one may be a
# population at risk, of whom any small part has a record.
_MOST_RECORDS_A_HINT, _LARGEST_CREDIBLE_HINT = 4, 200
# Where nothing public gives the number of records, a table that suits so few passes in silence.
_FEW_IN_A_LEAF, _FEW_IN_ALL = 25, 2000
_MOST_CELLS_A_COUNT = 2000
# A large histogram is nearly empty, and the noise of its empty cells does more harm.
_LARGE_HISTOGRAM, _MOST_IN_A_LARGE_ONE = 5000, 300
_MOST_RECORDS = 2e9  # in any release
_EXACT = 1e18  # the precision of an invariant
_MOST_LEVELS, _MOST_NAMES = 3, 5  # in a message


@dataclass(frozen=True)
class _Sizes:
    """The number of records to reckon with in a level's average unit, by depth.

    Attributes:
        least: What it probably has at least. A table that needs fewer passes in silence.
        most: What it has at most. A table that needs more is surely noise.
        source: What `most` rests on.
    """

    least: Floats
    most: Floats
    source: str

    @classmethod
    def of(cls, facts: Facts) -> "_Sizes":
        estimate, depths = facts.spec.estimate, facts.geography.depths
        units = np.array([max(np.count_nonzero(facts.size_hints(depth)), 1) for depth in depths])
        if estimate.records:
            sizes = estimate.records / units
            return cls(sizes, sizes, f"With about {estimate.records:,} records")
        few = max(_FEW_IN_A_LEAF * units[-1], _FEW_IN_ALL) / units
        # A hint of less than one for each leaf is only a proportion.
        if not estimate.size_hint or (hints := facts.size_hints(0)[0] / units)[0] < units[-1]:
            return cls(few, _MOST_RECORDS / units, "Whatever the records")
        most = _MOST_RECORDS_A_HINT * hints
        least = most if hints[-1] <= _LARGEST_CREDIBLE_HINT else np.minimum(few, most)
        return cls(least, most, f"Going by the size hint {estimate.size_hint}")


def fitness_warnings(facts: Facts, plan: Plan) -> list[str]:
    """Return what a steward should know before the charge. Where all is well, that is nothing."""
    return [text for text in (_of_histogram(facts, plan), _of_tables(facts, plan)) if text]


def unsure_records(table: pl.DataFrame) -> float:
    """Return how many of a table's records lie in counts that may be four times too large."""
    return float(table["count"].filter(4 * table["low"] <= table["count"]).sum())


def outcome_warning(
    facts: Facts, plan: Plan, unsure: Mapping[tuple[str, str], float]
) -> str | None:
    """Name the tables that came out as mostly noise, unless that was foretold as sure.

    `unsure` has the share of each file's records that are `unsure_records`, by place and table.
    """
    noisy = [key for key, share in unsure.items() if share > 0.5]
    if not noisy:
        return None
    levels, needs, most = facts.geography.levels, _thresholds(facts, plan), _Sizes.of(facts).most
    foretold = {
        (levels[depth], name)
        for name, own in needs.items()
        for depth in np.flatnonzero(own > most[: len(own)])
    }
    by_place = {
        place: names
        for place in [*levels, *facts.spec.areas]
        if (names := [name for at, name in noisy if at == place and (at, name) not in foretold])
    }
    if not by_place:
        return None
    named = (f"{listing(names, _MOST_NAMES)} at {place}" for place, names in by_place.items())
    return (
        f"Some tables came out as mostly noise: {_joined(named)}. Most of their records lie in "
        "counts whose true value may be zero, or a small part of what is published.\n"
        "Rely on their larger counts and on higher levels, and tell users to read low and high."
    )


def _joined(parts: Iterable[str]) -> str:
    parts = [*parts]
    return "; ".join(parts[:_MOST_LEVELS] + ["and more"] * (len(parts) > _MOST_LEVELS))


def _thresholds(facts: Facts, plan: Plan) -> dict[str, Floats]:
    """Return the fewest records that a unit needs, for each table and each depth that has it."""
    schema = facts.schema.wide if plan.by_tables else facts.schema
    geography, found = facts.geography, {}
    # The estimator of cells sums only those that have records.
    filled, summed = (_FILLED_ROWS, 1) if plan.by_tables else (_FILLED_CELLS, _FILLED_CELLS)
    queries = [
        [
            (schema.marginal(query.attributes), max(plan.noise(query).variance, 1e-9))
            for query in own
        ]
        for own in plan.queries
    ]
    for name, by in facts.spec.tables.items():
        table, precision = schema.marginal(by), np.zeros(len(queries))
        for depth in reversed(geography.depths):
            precision[depth] = sum(
                (len(table) / len(measured)) ** summed / variance
                for measured, variance in queries[depth]
                if measured.refines(table)
            )
            if depth < geography.lowest:
                fan = geography.size(depth + 1) / geography.size(depth)
                precision[depth] += precision[depth + 1] / fan
            if _is_given(facts, by, depth):
                precision[depth] = _EXACT
        for depth in geography.depths[1:]:  # An only child has its parent's counts.
            if geography.size(depth) == geography.size(depth - 1):
                precision[depth] = precision[depth - 1]
        with np.errstate(divide="ignore"):
            found[name] = len(table) ** filled / np.sqrt(precision[: facts.deepest(name) + 1])
    return found


def _is_given(facts: Facts, by: list[str], depth: int) -> bool:
    return bool(facts.invariants or facts.earlier) and facts.is_fixed(
        facts.schema.marginal(by), depth
    )


def _of_tables(facts: Facts, plan: Plan) -> str | None:
    """Name the tables that need more records than their units have, or else may have."""
    needs = dict(sorted(_thresholds(facts, plan).items(), key=lambda pair: -pair[1][-1]))
    sizes = _Sizes.of(facts)
    excess = {name: own / sizes.most[: len(own)] for name, own in needs.items()}
    if tables := {name: int((own > 1).argmax()) for name, own in excess.items() if (own > 1).any()}:
        budget = _enough_budget(facts, plan, max(excess[name].max() for name in tables))
        return (
            f"{sizes.source}, {counted(len(tables), 'table')} will be mostly noise: "
            f"{_where(facts, tables, needs)}.\n{_remedies(facts, plan, tables, budget)}"
        )
    tables = {n: len(own) - 1 for n, own in needs.items() if own[-1] > sizes.least[len(own) - 1]}
    if not tables:
        return None
    budget = f"more budget, since {2 ** _power(plan)} times as much halves the records needed"
    return (
        f"If the records are few, {counted(len(tables), 'table')} will be mostly noise: "
        f"{_where(facts, tables, needs)}.\n{_remedies(facts, plan, tables, budget)}\n"
        "For a firm answer, state the rough number of records as [estimate] records."
    )


def _where(facts: Facts, tables: dict[str, int], needs: dict[str, Floats]) -> str:
    """Say where some tables are noise. Each comes with its highest such level."""
    parts = []
    for depth in sorted(set(tables.values())):
        own = {name: needs[name][depth] for name in tables if tables[name] == depth}
        names = sorted(own, key=own.__getitem__, reverse=True)
        below = " and below" * any(len(needs[name]) > depth + 1 for name in names)
        place = f"{listing(names, _MOST_NAMES)} at {facts.geography.levels[depth]}{below}"
        if math.isinf(own[names[0]]):
            parts.append(f"{place}, where {names[0]} is not measured")
            continue
        span = " to ".join(dict.fromkeys(_roughly(own[name]) for name in (names[-1], names[0])))
        subject = "in any unit with" if depth else "with"
        parts.append(f"{place}, {subject} fewer than about {span} records")
    return _joined(parts)


def _remedies(facts: Facts, plan: Plan, tables: dict[str, int], budget: str) -> str:
    """Return the advice for some tables, each with the highest level at which it is noise."""
    spec, found = facts.spec, []
    if depth := min((own for own in tables.values() if own), default=0):
        names = listing((name for name, own in tables.items() if own == depth), _MOST_NAMES)
        found.append(f'down_to = "{facts.geography.levels[depth - 1]}" for {names}')
    dimensions = dict.fromkeys(name for table in tables for name in spec.tables[table])
    if swaps := [
        f"{own} in place of {name}" for name in dimensions if (own := _coarser(facts, name))
    ]:
        found.append(listing(swaps, 2))
    if len(spec.tables) > 1 and plan.by_tables:
        found.append("fewer tables")
    return f"What would help: {'; '.join([*found, 'or ' * bool(found) + budget])}."


def _coarser(facts: Facts, name: str) -> str | None:
    """Return the finest of the spec's groupings that is coarser than a dimension."""
    fine = facts.schema.wide.marginal([name])
    tables = {own: facts.schema.wide.marginal([own]) for own in facts.spec.groupings}
    sizes = {own: len(table) for own, table in tables.items() if fine.refines(table)}
    return max(
        (own for own in sizes if 1 < sizes[own] < len(fine)), key=sizes.__getitem__, default=None
    )


def _enough_budget(facts: Facts, plan: Plan, excess: float) -> str:
    """Return the advice that makes the noise so many times smaller."""
    if math.isinf(excess):
        return "a share for each level and table under [budget]"
    factor = max(excess ** _power(plan), 1.1)
    times, amount = (float(f"{own:.2g}") for own in (factor, factor * float(plan.budget.amount)))
    whole = "" if facts.spec.households else f", {plan.budget.unit} = {amount:g}"  # not a share
    return f"about {times:,g} times the budget{whole}"


def _power(plan: Plan) -> int:
    """Return the root of the budget by which the noise falls."""
    return 2 if plan.budget.unit == "rho" else 1


def _roughly(number: float) -> str:
    return f"{math.ceil(float(f'{number:.2g}')):,}"


def _of_histogram(facts: Facts, plan: Plan) -> str | None:
    """Warn of tables that are nowhere measured but as sums of very many cells."""
    if plan.by_tables:
        return None
    spec, schema, summed = facts.spec, facts.schema, {}
    measured = [schema.marginal(query.attributes) for own in plan.queries for query in own]
    most = _MOST_IN_A_LARGE_ONE if len(schema) > _LARGE_HISTOGRAM else _MOST_CELLS_A_COUNT
    for name, by in spec.tables.items():
        table = schema.marginal(by)
        cells = min((len(own) for own in measured if own.refines(table)), default=0) // len(table)
        if cells >= most and not _is_given(facts, by, facts.deepest(name)):
            summed[name] = cells
    if not summed:
        return None
    advice = "use fewer or coarser attributes"
    if spec.budget.measure == "histogram":
        advice = f'remove measure = "histogram" under [budget], or {advice}'
    if spec.estimate.method in ON_CELLS:
        advice = f'use the default method in place of "{spec.estimate.method}", or {advice}'
    span = " to ".join(dict.fromkeys(f"{own(summed.values()):,}" for own in (min, max)))
    return (
        f"This release measures the histogram of all attributes, so each count of "
        f"{listing(summed, _MOST_NAMES)} is a sum of {span} noisy cells, and may be far worse than "
        f"with plain noise.\nWhat would help: {advice}."
    )
