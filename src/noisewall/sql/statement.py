"""What an answer says about its own privacy and noise."""

import math
from collections.abc import Iterator
from typing import Any

from noisewall.accounting.statement import above
from noisewall.errors import counted
from noisewall.privacy.guarantee import Guarantee
from noisewall.sql.estimates import ALPHA, margin
from noisewall.sql.measurements import EstimatedBounds, QueryMeasurement
from noisewall.sql.plan import QueryPlan
from noisewall.sql.sheets import Reduce

_NAMES = {
    "keys": "people, to select groups",
    "bounds": "people, to find bounds of {}",
    "count": "count of {}",
    "people": "count of people",
    "distinct": "distinct count of {}",
    "sum": "sum of {}",
    "centred": "centred sum of {}",
    "squares": "centred sum of squares of {}",
    "quantile": "quantile {1} of {0}",
    "ranks": "counts around quantile {1} of {0}",
}


def statement(
    plan: QueryPlan, bounds: EstimatedBounds, guarantee: Guarantee, private: bool
) -> dict[str, Any]:
    """Return the facts of `Answer.privacy`. A dry run has no bounds, and its price as guarantee."""
    spec, loss, caps = plan.spec, guarantee.loss, plan.caps
    return {
        "name": spec.name,
        "query": plan.query.text,
        **({"rho": above(loss.rho)} if loss.epsilon is None else {"epsilon": above(loss.epsilon)}),
        "delta": above(loss.delta),
        "neighbors": guarantee.neighbors,
        "private": private,
        "protects": spec.data.id or "record",
        "max_rows": caps.rows,
        "max_groups": caps.groups,
        "max_rows_per_group": caps.rows_per_group,
        "groups": None if plan.keys is None else plan.keys.height,
        "threshold": plan.threshold if plan.keys is None else None,
        "confidence": 1 - ALPHA,
        "measurements": [_described(m, plan, bounds) for m in plan.measurements],
    }


def notes(plan: QueryPlan, estimated: EstimatedBounds) -> Iterator[str]:
    """Yield the ways in which the answer may differ from plain SQL's beyond its intervals."""
    data, caps = plan.spec.data, plan.caps
    yield from plan.query.context.notes
    if plan.query.keys and any(isinstance(step, Reduce) for step in plan.query.steps):
        groups = "the groups that show, and lack the others"
        if plan.keys is not None:
            groups = f"all {counted(plan.keys.height, 'public group')}, empty ones and any NULL too"
        yield f"Windows and outer aggregates start from {groups}."
    if not plan.measurements:
        yield "These are the public groups, whether or not anyone is in them, so they cost nothing."
        return
    private = (item.relation for item in plan.query.source.items if item.relation.is_private)
    if data.id is not None and not all(relation.has_one_row_each for relation in private):
        kept = counted(caps.rows, "row")
        if plan.query.keys and caps.rows > 1:
            kept += f", in {counted(caps.groups, 'group')}, and {caps.rows_per_group:,} in each"
        default = " That is the default; [data] max_rows sets it." * (
            plan.query.context.max_rows is None and caps.rows == 1
        )
        yield f'Each "{data.id}" counts with at most {kept}; intervals ignore the rest.{default}'
    if plan.keys is None:
        yield f"Groups are selected privately: one needs about {plan.threshold:,} people to show."
        if plan.query.groups.has_totals:
            yield "A total adds up the groups that show, and lacks the others."
    for term in plan.unbounded:
        if term not in estimated:
            yield f"{term.text} has no bounds, so a share of the budget goes to estimating them."
        elif (bounds := estimated[term]) is None:
            yield f"Too few people have {term.text} to find bounds. Declare them, or spend more."
        else:
            yield f"{term.text} was clipped to estimated bounds, {bounds.low:g} to {bounds.high:g}."


def _described(measured: QueryMeasurement, plan: QueryPlan, estimated: EstimatedBounds) -> object:
    """Return a measurement's entry, with its noise in the units of the values that it adds up."""
    (statistic, term, rank), bounds = measured, measured.bounds(estimated)
    entry = {
        "of": _NAMES[statistic].format(term.text if term else "rows", float(rank or 0)),
        plan.budget.unit: float(plan.share.amount),
        "noise": "exponential mechanism" if statistic == "quantile" else plan.budget.noise.name,
        "deviation": None,
        "margin": None,
        "bounds": bounds and list(bounds),
    }
    if statistic == "quantile" or (measured.needs_bounds and bounds is None):
        return entry
    grid = measured.grid(estimated)
    noise, half = plan.noise(measured, grid), grid.step / 2
    unit = {"centred": half, "squares": half**2 * grid.square_step / 2}.get(statistic, grid.step)
    deviation = unit * math.sqrt(noise.variance)
    return entry | {"deviation": deviation, "margin": unit * margin(noise, ALPHA)}
