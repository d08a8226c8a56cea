"""The privacy statement: what was promised, from the measurements that were really made."""

from typing import Any

from noisewall.accounting.statement import listed, stated, stated_loss
from noisewall.privacy.budget import Budget
from noisewall.privacy.guarantee import NOT_PRIVATE
from noisewall.releases.measurements.folder import STATEMENT_VERSION
from noisewall.releases.measurements.store import Measurements
from noisewall.spec.questions import PEOPLE


def privacy_statement(measurements: Measurements) -> dict[str, Any]:
    """Return the content of `privacy.json`, except for what concerns the estimate."""
    facts, plan = measurements.facts, measurements.plan
    spec, levels = facts.spec, facts.geography.levels
    guarantee, own_guarantee = measurements.guarantee, measurements.own_guarantee
    of_households = [own for own in own_guarantee.invariants if own.of == "households"]
    statement: dict[str, Any] = {
        "format": STATEMENT_VERSION if facts.earlier else 1,
        "name": spec.name,
        "private": measurements.private,
        **({} if measurements.private else {"warning": NOT_PRIVATE}),
        **stated(guarantee, spec.privacy.delta),
        "noise": plan.budget.noise.name,
        "invariants": listed(own for own in guarantee.invariants if own not in of_households),
        "public_columns": {"bounds": spec.bound_columns, "size_hint": spec.estimate.size_hint},
        "levels": _spending(measurements),
    }
    if measurements.has_coordinates:
        statement["public_columns"]["coordinates"] = ["lat", "lon"]
    if prior := measurements.prior:
        names = [facts.schema.names[index] for index in prior.attributes]
        statement["public_prior"] = {"attributes": names, "level": levels[prior.depth]}
    if spec.data.max_rows and guarantee.unit.kind == "person":
        statement["max_rows"] = plan.budget.records
    if section := spec.households:
        statement["households"] = {
            "linked": bool(section.key),
            "max_size": section.max_size,
            "invariants": listed(own._replace(of="records") for own in of_households),
            "shares": {
                name: float(own.budget.amount / measurements.budget.amount)
                for name, own in measurements.plans.items()
            },
        }
    if measurements.sparse_edges:
        statement["sparse_from"] = levels[min(measurements.sparse_edges)]
    if earlier := facts.earlier:
        statement["charged"] = stated_loss(own_guarantee.loss, spec.privacy.delta)
        statement["charged"]["neighbors"] = own_guarantee.neighbors
        statement["consistent_with"] = earlier.statement | {"attributes": list(earlier.attributes)}
    return statement


def _spending(measurements: Measurements) -> dict[str, Any]:
    """Return the shares by level and area. Queries of households are named after their part."""
    facts = measurements.facts
    found = {place: dict[str, Budget]() for place in (*facts.geography.levels, *facts.spec.areas)}
    for part, plan in measurements.plans.items():
        for place, queries in plan.by_place(facts.geography.levels).items():
            for query in queries:
                name = query.name if part == PEOPLE else f"{part}: {query.name}"
                found[place][name] = plan.budget_of(query)
    amounts = {place: sum(b.amount for b in budgets.values()) for place, budgets in found.items()}
    return {
        place: {
            "share": float(amounts[place] / measurements.budget.amount),
            "queries": {name: float(b.amount / amounts[place]) for name, b in budgets.items()},
            "variances": {name: budget.noise.variance for name, budget in budgets.items()},
        }
        for place, budgets in found.items()
        if budgets
    }
