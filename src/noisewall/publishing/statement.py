"""The privacy statement: what was promised, from the measurements that were really made."""

from fractions import Fraction
from typing import Any

from noisewall.measurements.marking import NOT_PRIVATE
from noisewall.measurements.plan import Plan, Query
from noisewall.measurements.store import Measurements
from noisewall.privacy.conversion import epsilon_for

FORMAT_VERSION = 1

_QUOTED_DELTA = Fraction(1, 10**10)


def privacy_statement(measurements: Measurements) -> dict[str, Any]:
    facts, plan = measurements.facts, measurements.plan
    spec, levels = facts.spec, facts.geography.levels
    statement: dict[str, Any] = {
        "format": FORMAT_VERSION,
        "name": spec.name,
        "private": measurements.private,
        **({} if measurements.private else {"warning": NOT_PRIVATE}),
        **_loss(measurements),
        "neighbors": plan.budget.neighbors,
        "protected_unit": "record",
        "noise": plan.budget.noise.name,
        "invariants": [
            {"table": list(invariant.attributes), "level": levels[invariant.depth]}
            for invariant in facts.invariants
        ],
        "public_columns": {
            "bounds": spec.bound_columns,
            "size_hint": spec.estimate.size_hint,
        },
        "levels": {
            place: _spending(plan, queries)
            for place, queries in measurements.queries_by_place().items()
        },
    }
    if measurements.sparse_edges:
        statement["sparse_from"] = levels[min(measurements.sparse_edges)]
    if earlier := facts.earlier:
        statement["consistent_with"] = earlier.statement | {"attributes": list(earlier.attributes)}
    return statement


def _spending(plan: Plan, queries: tuple[Query, ...]) -> dict[str, Any]:
    share = sum(query.share for query in queries)
    return {
        "share": float(share),
        "queries": {query.name: float(query.share / share) for query in queries},
        "variances": {query.name: plan.budget_of(query).noise.variance for query in queries},
    }


def _loss(measurements: Measurements) -> dict[str, Any]:
    budget, declared = measurements.plan.budget, measurements.facts.spec.privacy
    loss: dict[str, Any] = {budget.unit: float(budget.amount)}
    if declared.delta is not None:
        loss |= {"epsilon": declared.epsilon, "delta": declared.delta}
    elif budget.unit == "rho":
        epsilon = epsilon_for(budget.amount, _QUOTED_DELTA)
        loss["implies"] = {"epsilon": float(epsilon), "delta": float(_QUOTED_DELTA)}
    return loss
