"""Accuracy against privacy loss: the frontier, its rivals, and the best point on it."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from noisewall.assessment.planning.prediction import predict
from noisewall.assessment.planning.simulation import Scenario, Simulator
from noisewall.errors import InputError, check_among
from noisewall.releases.strategy.choice import BLOCK_BY_BLOCK
from noisewall.spec.model import BudgetSection, InvariantSection
from noisewall.spec.rules import DETAILED, TOTAL

AS_PLANNED = "as planned"

_COMPARISONS = ("methods", "invariants")
_PARTS = (0.1, 0.5, 0.9)  # of the budget, for the first set of tables

Curve = list[dict[str, Any]]
_Rival = tuple[Scenario, dict[str, list[str] | None]]  # with its curves, and the tables of each


def rivals(scenario: Scenario, compare: Sequence[str], first_tables: Sequence[str]) -> list[_Rival]:
    """Return the scenario and those that it is compared with, or refuse an unknown name."""
    for name in compare:
        check_among(name, _COMPARISONS, f'--compare: there is no "{name}"')
    found: list[_Rival] = [(scenario, {AS_PLANNED: None})]
    if "methods" in compare:
        found.append((scenario.by("topdown"), {"top-down": None}))
        leaves_only = scenario.changed(budget=BudgetSection()).by(BLOCK_BY_BLOCK)
        found.append((leaves_only, {"block by block": None}))
    if "invariants" in compare:
        found += _invariant_levels(scenario)
    if first_tables:
        found += _shared_budget(scenario, first_tables)
    return found


def frontier(
    simulator: Simulator, found: list[_Rival], budgets: Sequence[float]
) -> dict[str, Curve]:
    """Return the named curves of accuracy and error against the budget."""
    curves: dict[str, Curve] = {name: [] for _, names in found for name in names}
    for scenario, names in found:
        for budget in budgets:
            prediction = predict(simulator, scenario.at(budget))
            for name, tables in names.items():
                accuracy = prediction.accuracy(tables)
                curves[name].append({"budget": budget, "accuracy": accuracy, "mae": prediction.mae})
    return curves


def optimum(curve: Curve, willingness: float) -> dict[str, dict[str, Any]]:
    """Return, for each place, the point at which the smoothed curve's slope is `willingness`.

    That is the accuracy which one unit of privacy loss is worth. The curve needs three points.
    """
    known = np.log([point["budget"] for point in curve])
    budgets, found = np.exp(np.linspace(known[0], known[-1], 400)), {}
    degree = 3 if len(curve) > 5 else 2
    for place in curve[0]["accuracy"]:
        errors = np.log([max(1 - point["accuracy"][place], 1e-9) for point in curve])
        smooth = np.polynomial.Polynomial.fit(known, errors, degree)
        accuracy = 1 - np.exp(smooth(np.log(budgets)))
        best = int(np.argmax(accuracy - willingness * budgets))
        found[place] = {
            "budget": float(budgets[best]),
            "accuracy": float(accuracy[best]),
            "at_edge": best in (0, len(budgets) - 1),
        }
    return found


def _invariant_levels(scenario: Scenario) -> Iterator[_Rival]:
    """Yield the scenario with no invariant, and with the total exact at each level."""
    facts = scenario.facts
    if facts.spec.privacy.neighbors != "replace":
        raise InputError(
            '--compare invariants: they need neighbors = "replace".\nSet that under [privacy].'
        )
    yield scenario.changed(invariants=[]), {"no invariant": None}
    for level in facts.geography.levels[: None if len(facts.schema) > 1 else -1]:
        invariant = InvariantSection(table=[], level=level)
        yield scenario.changed(invariants=[invariant]), {f"total exact by {level}": None}


def _shared_budget(scenario: Scenario, first: Sequence[str]) -> Iterator[_Rival]:
    """Yield splits of the budget between the `first` tables and the others.

    Each table is measured directly, with an even share of its set's part.
    """
    spec, levels = scenario.facts.spec, scenario.facts.geography.levels
    for name in first:
        check_among(name, spec.tables, f'--first-tables: "{name}" is not in [tables]')
    sets = [*dict.fromkeys(first)], [name for name in spec.tables if name not in first]
    if not sets[1]:
        raise InputError("--first-tables: no table is left to share the budget with.\nName fewer.")
    for part in _PARTS:
        queries: dict[str, float] = {}
        for tables, share in zip(sets, (part, 1 - part), strict=True):
            for attributes in (spec.tables[name] for name in tables):
                is_all = set(spec.attributes) <= set(attributes)
                query = DETAILED if is_all else "*".join(attributes) or TOTAL
                queries[query] = queries.get(query, 0) + round(share / len(tables), 6)
        budget = spec.budget.model_copy(update={"queries": dict.fromkeys(levels, queries)})
        names = (f"{', '.join(sets[0])} with {part:.0%}", f"the other tables with {1 - part:.0%}")
        yield scenario.changed(budget=budget), dict(zip(names, sets, strict=True))
