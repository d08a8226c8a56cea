"""What an answer says about its own privacy and noise."""

import math
from collections.abc import Iterator
from typing import Any

from noisewall.accounting.statement import above
from noisewall.errors import counted
from noisewall.privacy.guarantee import Guarantee
from noisewall.sql.grids import declared_bounds, for_sums, is_bounded
from noisewall.sql.measurements import NoisyResult
from noisewall.sql.people import person_key
from noisewall.sql.plan import ON_A_GRID, QueryMeasurement, QueryPlan
from noisewall.sql.postprocessing import MISS
from noisewall.sql.tails import margin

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
    plan: QueryPlan, noisy: NoisyResult, guarantee: Guarantee, private: bool
) -> dict[str, Any]:
    """For a dry run, `noisy` is empty and the guarantee is the price."""
    spec, loss, caps = plan.query.source.catalog.spec, guarantee.loss, plan.caps
    return {
        "name": spec.name,
        "query": plan.query.text,
        **({"rho": above(loss.rho)} if loss.epsilon is None else {"epsilon": above(loss.epsilon)}),
        "delta": above(loss.delta),
        "neighbors": guarantee.neighbors,
        "private": private,
        "protects": person_key(spec)[0] or "record",
        "max_rows": caps.rows,
        "max_groups": caps.groups,
        "max_rows_per_group": caps.rows_per_group,
        "groups": None if plan.keys is None else plan.keys.height,
        "threshold": plan.threshold if plan.keys is None else None,
        "confidence": 1 - MISS,
        "measurements": [_described(measurement, plan, noisy) for measurement in plan.measurements],
    }


def notes(plan: QueryPlan, noisy: NoisyResult) -> Iterator[str]:
    """Where the answer may differ from plain SQL's by more than its intervals say."""
    spec, caps = plan.query.source.catalog.spec, plan.caps
    if (key := person_key(spec)[0]) is not None:
        kept = counted(caps.rows, "row")
        if plan.query.keys and caps.rows > 1:
            kept += f", in {counted(caps.groups, 'group')}, and {caps.rows_per_group:,} in each"
        is_default = person_key(spec)[1] == 1 and spec.data.max_rows is None
        default = " That is the default; [data] max_rows sets it." * is_default
        yield f'Each "{key}" counts with at most {kept}; intervals ignore the rest.{default}'
    if plan.keys is None:
        yield f"Groups are selected privately: one needs about {plan.threshold:,} people to show."
    for measurement in plan.measurements:
        if measurement.statistic != "bounds" or (term := measurement.argument) is None:
            continue
        if term not in noisy.bounds:
            yield f"{term.text} has no bounds, so a share of the budget goes to estimating them."
        elif (bounds := noisy.bounds[term]) is None:
            yield f"Too few people have {term.text} to find bounds. Declare them, or spend more."
        else:
            yield f"{term.text} was clipped to estimated bounds, {bounds.low:g} to {bounds.high:g}."


def _described(
    measurement: QueryMeasurement, plan: QueryPlan, noisy: NoisyResult
) -> dict[str, Any]:
    statistic, term = measurement.statistic, measurement.argument
    entry: dict[str, Any] = {
        "of": _NAMES[statistic].format(term.text if term else "rows", float(measurement.rank or 0)),
        plan.budget.unit: float(plan.share.amount),
        "noise": "exponential mechanism" if statistic == "quantile" else plan.budget.noise.name,
    } | dict.fromkeys(("deviation", "margin", "bounds"))
    grid, unit = None, 1.0
    if term is not None and statistic in (*ON_A_GRID, "quantile"):
        bounds = noisy.bounds.get(term) or declared_bounds(term)
        if not is_bounded(bounds):
            return entry
        entry["bounds"], grid = list(bounds), for_sums(bounds, term.whole)
        half = grid.step / 2
        unit = {"sum": grid.step, "centred": half}.get(statistic, half**2 * grid.square_step / 2)
    if statistic == "quantile":
        return entry
    noise = plan.noise(measurement, grid)
    return entry | {
        "deviation": unit * math.sqrt(noise.variance),
        "margin": unit * margin(noise, MISS),
    }
