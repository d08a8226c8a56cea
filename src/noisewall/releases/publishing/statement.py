"""The privacy statement: what was promised, from the measurements that were really made."""

from itertools import pairwise
from typing import Any

from noisewall.accounting.statement import dated, listed, stated, stated_loss
from noisewall.accounting.words import FIXED_WEIGHTS
from noisewall.privacy.budget import Budget
from noisewall.privacy.guarantee import NOT_PRIVATE
from noisewall.releases.measurements.folder import STATEMENT_VERSION
from noisewall.releases.measurements.store import Measurements
from noisewall.spec.questions import PEOPLE
from noisewall.spec.rules import query_name


def privacy_statement(measurements: Measurements) -> dict[str, Any]:
    """Return the content of `privacy.json`, except for what concerns the estimate."""
    facts, plan = measurements.facts, measurements.plan
    spec, levels = facts.spec, facts.geography.levels
    guarantee, own_guarantee = measurements.guarantee, measurements.own_guarantee
    of_households = [own for own in own_guarantee.invariants if own.of == "households"]
    statement: dict[str, Any] = {
        "format": STATEMENT_VERSION if facts.earlier or spec.splits else 1,
        "name": spec.name,
        "private": measurements.private,
        **({} if measurements.private else {"warning": NOT_PRIVATE}),
        **stated(guarantee, spec.privacy.delta),
        "noise": plan.budget.noise.name,
        "invariants": listed(own for own in guarantee.invariants if own not in of_households),
        "public_columns": {"bounds": spec.bound_columns, "size_hint": spec.estimate.size_hint},
        "levels": _spending(measurements),
    }
    statement |= dated(spec.period) | figure_terms(measurements)
    if plan.sharing:
        statement |= {"noise": "sum of discrete Gaussians", "joint": plan.sharing._asdict()}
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


def figure_terms(measurements: Measurements) -> dict[str, Any]:
    """Return what a statement says of amounts, weights and denominators."""
    spec, terms = measurements.facts.spec, dict[str, Any]()
    for name, plan in measurements.amounts.items():
        amount, share = plan.amount, float(plan.budget.amount / measurements.budget.amount)
        if amount.is_weight:
            terms["weights"] = {"cap": amount.high, "share": share, "note": FIXED_WEIGHTS}
            continue
        gaps = [(last - first - 1) / max(-first, last) for first, last in pairwise(plan.knots)]
        terms.setdefault("amounts", {})[name] = {
            **spec.amounts[name].model_dump(include={"low", "high", "split"}, exclude_none=True),
            "step": float(amount.step),
            "resolution": round(max(gaps), 4),
            "share": share,
        }
    for name, section in spec.table_sections.items():
        if section.per:
            terms.setdefault("public_denominators", {})[name] = section.per.model_dump(
                include={"column", "scale", "by", "level", "standardise", "standard"},
                exclude_defaults=True,
            )
    return terms


def _spending(measurements: Measurements) -> dict[str, Any]:
    """Return the shares by level and area. Queries of households are named after their part."""
    facts = measurements.facts
    found = {place: dict[str, Budget]() for place in (*facts.geography.levels, *facts.spec.areas)}
    variances = {place: dict[str, float]() for place in found}
    for part, plan in measurements.plans.items():
        for place, queries in plan.by_place(facts.geography.levels).items():
            for query in queries:
                name = query.name if part == PEOPLE else f"{part}: {query.name}"
                found[place][name] = plan.budget_of(query)
                variances[place][name] = plan.noise(query).variance
    for name, of_amount in measurements.amounts.items():
        for asked, noised in zip(of_amount.asked, of_amount.queries, strict=True):
            place = facts.geography.levels[asked.depth]
            title = f"{name}, {asked.kind}: {query_name(facts.spec, asked.by)}"
            found[place][title] = of_amount.budget.share(asked.share)
            unit = float(of_amount.amount.step) if asked.kind == "sum" else 1
            unit *= (
                facts.spec.weights.cap
                if facts.spec.weights and not of_amount.amount.is_weight
                else 1
            )
            variances[place][title] = of_amount.variance(noised) * unit**2
    amounts = {place: sum(b.amount for b in budgets.values()) for place, budgets in found.items()}
    return {
        place: {
            "share": float(amounts[place] / measurements.budget.amount),
            "queries": {name: float(b.amount / amounts[place]) for name, b in budgets.items()},
            "variances": variances[place],
        }
        for place, budgets in found.items()
        if budgets
    }
