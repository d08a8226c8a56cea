"""Accuracy against privacy loss: the frontier, its rivals, and the best point on it."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from noisewall.assessment.planning.prediction import predict
from noisewall.assessment.planning.simulation import Scenario, Simulator
from noisewall.errors import InputError, check_among
from noisewall.releases.strategy.choice import BLOCK_BY_BLOCK
from noisewall.spec.model import BudgetSection, InvariantSection
from noisewall.spec.rules import query_name

AS_PLANNED = "as planned"

_COMPARISONS = ("methods", "invariants")
_PARTS = (0.1, 0.5, 0.9)  # of the budget, for the first set of tables

Curve = list[dict[str, Any]]
_Rival = tuple[Scenario, dict[str, list[str] | None]]  # with its curves, and the tables of each


def rivals(
    scenario: Scenario, compare: Sequence[str], first_tables: Sequence[str]
) -> tuple[list[_Rival], dict[str, str]]:
    """Return the scenario and those that it is compared with, or refuse an unknown name.

    The second result names the rivals that this spec cannot have, each with the reason.
    """
    for name in compare:
        check_among(name, _COMPARISONS, f'--compare: there is no "{name}"')
    found: list[_Rival] = []
    if "methods" in compare:
        on_cells = scenario.facts.spec.budget.model_copy(update={"measure": None})
        found.append((scenario.changed(budget=on_cells).by("topdown"), {"top-down": None}))
        leaves_only = scenario.changed(budget=BudgetSection()).by(BLOCK_BY_BLOCK)
        found.append((leaves_only, {"block by block": None}))
    if "invariants" in compare:
        found += _invariant_levels(scenario)
    if first_tables:
        found += _shared_budget(scenario, first_tables)
    possible: list[_Rival] = [(scenario, {AS_PLANNED: None})]
    left_out: dict[str, str] = {}
    for rival, names in found:
        try:
            rival.check()
            possible.append((rival, names))
        except InputError as error:
            reason = re.sub(r"^\[.*?: ", "", str(error).partition("\n")[0])  # without its place
            left_out |= dict.fromkeys(names, reason)
    return possible, left_out


def frontier(
    simulator: Simulator, found: list[_Rival], budgets: Sequence[float]
) -> dict[str, Curve]:
    """Return the named curves of accuracy and error against the budget."""
    curves: dict[str, Curve] = {name: [] for _, names in found for name in names}
    for scenario, names in found:
        for budget in budgets:
            prediction = predict(simulator, scenario.at(budget), quick=True)
            for name, tables in names.items():
                point = {"budget": budget, "accuracy": prediction.accuracy(tables)}
                curves[name].append(point | {"mae": prediction.mae, "plain_mae": prediction.plain})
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
    for level in facts.geography.levels[: None if facts.schema.combinations > 1 else -1]:
        invariant = InvariantSection(table=[], level=level)
        yield scenario.changed(invariants=[invariant]), {f"total exact by {level}": None}


def _shared_budget(scenario: Scenario, first: Sequence[str]) -> Iterator[_Rival]:
    """Yield splits of the budget between the `first` tables and the others.

    Each table is measured directly, with an even share of its set's part.
    """
    facts, spec = scenario.facts, scenario.facts.spec
    for name in first:
        check_among(name, spec.tables, f'--first-tables: "{name}" is not in [tables]')
    sets = [*dict.fromkeys(first)], [name for name in spec.tables if name not in first]
    if not sets[1]:
        raise InputError("--first-tables: no table is left to share the budget with.\nName fewer.")
    for part in _PARTS:
        shares = {
            name: round(share / len(tables), 6)
            for tables, share in zip(sets, (part, 1 - part), strict=True)
            for name in tables
        }
        if scenario.plan.by_tables:
            rival = replace(scenario, table_shares=shares)
        else:
            queries: dict[str, dict[str, float]] = {}
            for depth, level in enumerate(facts.geography.levels):
                for name, attributes in facts.tables_at(depth).items():
                    own, query = queries.setdefault(level, {}), query_name(spec, attributes)
                    own[query] = own.get(query, 0) + shares[name]
            rival = scenario.changed(budget=spec.budget.model_copy(update={"queries": queries}))
        names = (f"{', '.join(sets[0])} with {part:.0%}", f"the other tables with {1 - part:.0%}")
        yield rival, dict(zip(names, sets, strict=True))
