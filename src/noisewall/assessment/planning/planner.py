"""Predicting the errors of a release, and choosing its budget."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from noisewall.assessment.plain_noise import beside_plain_noise
from noisewall.assessment.planning import frontier as frontiers
from noisewall.assessment.planning.figures import make_up_values, predict_figures
from noisewall.assessment.planning.page import render_page
from noisewall.assessment.planning.prediction import predict
from noisewall.assessment.planning.simulation import Scenario, Simulator, check_one_table
from noisewall.assessment.planning.stand_in import (
    make_up_records,
    read_stand_in,
    read_valued_stand_in,
    warn_if_the_prior,
    within_bounds,
)
from noisewall.assessment.planning.targets import meet_targets
from noisewall.compute.arrays import Histogram
from noisewall.compute.workers import Workers, workers
from noisewall.errors import InputError
from noisewall.io.display import Summary
from noisewall.io.places import read_coordinates, read_facts
from noisewall.io.specs import SpecSource, load_spec
from noisewall.io.storage import refuse_to_overwrite, write_text
from noisewall.releases.estimation.methods import check_method
from noisewall.releases.measuring.prior import read_prior
from noisewall.releases.strategy.amounts import shares_of_parts
from noisewall.releases.strategy.fitness import fitness_warnings
from noisewall.spec.loading import LoadedSpec, blaming
from noisewall.spec.options import either

FORMAT_VERSION = 1

_MAX_BUDGETS = 50


def plan(
    spec: SpecSource,
    stand_in: Any = None,
    *,
    rho: float | None = None,
    epsilon: float | None = None,
    method: str | None = None,
    budgets: Sequence[float] | None = None,
    frontier: Sequence[float] = (),
    compare: Sequence[str] = (),
    first_tables: Sequence[str] = (),
    willingness: float | None = None,
    html: str | Path | None = None,
    progress: bool = False,
) -> Summary:
    """Predict a release's errors by simulating it. It never reads the spec's records, and is free.

    If the spec has `[[targets]]`, and neither `rho` nor `epsilon` is given, the budget and its
    split are the smallest that meet them.

    Args:
        spec: The path of a spec, or a dict with the same content.
        stand_in: A file or a table of records that are not confidential, such as an earlier
            census. Without it, records are made up from the spec and all errors are rough.
        rho: A budget in place of the spec's.
        epsilon: A budget in place of the spec's, as an epsilon.
        method: An estimator in place of the spec's.
        budgets: Further budgets to try, in the spec's unit. They make the frontier.
        frontier: Another name for `budgets`.
        compare: Rivals to add to the frontier: "methods", "invariants" or both.
        first_tables: Tables that get 10%, 50% and 90% of the budget, as further rivals.
        willingness: The accuracy that one unit of privacy loss is worth. It picks the best point
            of the frontier.
        html: The path of an interactive page to write.
        progress: Whether to show progress bars.

    Returns:
        A dict with the `budget` and its `unit`, the `shares` and `queries` of each level and area,
        the mean absolute error `mae` by place and table, and the `accuracy` by place. `plain_mae`
        is the error of plain noise on each table, `plain_noise` has the ratios to it, and
        `warnings` are those that a release would give. Where they apply, it also has `frontier`,
        the rivals that were `left_out`, `optimum`, `targets` and the sections of the `spec` that
        meet those, and `figures`, with the errors of amounts, weighted counts, rates and shares.

    Raises:
        InputError: The spec or an option is wrong, the stand-in is the spec's own records, or no
            budget meets the targets.
        StorageError: The page cannot be written.

    Example:
        >>> import noisewall
        >>> spec = {
        ...     "name": "staff",
        ...     "attributes": {"job": ["farm", "shop"], "age": ["young", "old"]},
        ...     "tables": {"jobs": ["job"]},
        ...     "privacy": {"rho": 0.5},
        ... }
        >>> low, high = (noisewall.plan(spec, rho=rho, method="bottomup") for rho in (0.01, 10))
        >>> low["mae"]["all"]["jobs"] > high["mae"]["all"]["jobs"]
        True
    """
    given = either(budgets=budgets, frontier=frontier if len(frontier) else None)
    frontier = () if given is None else given
    budgets = _checked_budgets(frontier, willingness)
    refuse_to_overwrite(html)
    loaded = load_spec(spec, rho, epsilon, planning=True)
    check_method(method, "--method")
    check_method(loaded.spec.estimate.method, f"{loaded.name}, [estimate] method")
    if loaded.spec.consistent_with:
        raise InputError(
            f"{loaded.name}, [consistent_with]: a stand-in cannot simulate an earlier release.\n"
            "Plan without that section."
        )
    with blaming(loaded.name):
        check_one_table(loaded.spec)
    facts = read_facts(loaded)
    compare = [compare] if isinstance(compare, str) else compare
    first_tables = [first_tables] if isinstance(first_tables, str) else first_tables
    scenario = Scenario(facts) if method is None else Scenario(facts).by(method)
    with blaming(loaded.name):
        scenario.check()
    frontiers.rivals(scenario, compare, first_tables)  # This refuses bad names early.
    coordinates = read_coordinates(loaded, facts.geography)
    prior = read_prior(loaded, facts, None, private=True)
    with workers(progress) as pool:
        if stand_in is None:
            records = make_up_records(facts, scenario.plan.by_tables)
        else:
            records = read_stand_in(loaded, facts, stand_in, pool)
            if prior:
                warn_if_the_prior(facts, records, prior)
        facts, records = within_bounds(scenario.facts, records, quietly=stand_in is None)
        simulator = Simulator(facts, records, pool, coordinates, prior)
        scenario, size = Scenario(facts), int(records.count.sum())
        found: dict[str, Any] = {"format": FORMAT_VERSION, "name": facts.spec.name}
        found |= {"stand_in": None if stand_in is None else {"records": size}, "records": size}
        with blaming(loaded.name):
            if facts.spec.targets and rho is None and epsilon is None:
                scenario, found["targets"] = meet_targets(simulator, scenario)
                sections = {"privacy", "budget"} | (
                    {"workload"} if scenario.plan.by_tables else set()
                )
                found["spec"] = scenario.facts.spec.model_dump(
                    include=sections, exclude_defaults=True
                )
            # Made-up records are too rough to be worth the fitting of records.
            found |= _prediction(simulator, scenario, quick=stand_in is None)
            if any(own.columns for own in facts.spec.table_sections.values()) or facts.spec.weights:
                found |= _figures(loaded, scenario, records, stand_in, pool)
            if budgets or compare or first_tables or html is not None or willingness is not None:
                around = np.geomspace(scenario.amount / 16, scenario.amount * 4, 7)
                budgets = budgets or [float(f"{budget:.3g}") for budget in around]
                rivals, found["left_out"] = frontiers.rivals(scenario, compare, first_tables)
                found["frontier"] = frontiers.frontier(simulator, rivals, budgets)
    if willingness is not None:
        best = frontiers.optimum(found["frontier"][frontiers.AS_PLANNED], willingness)
        found |= {"willingness": willingness, "optimum": best}
    if html is not None:
        write_text(Path(html), render_page(found, scenario))
    return Summary(found, "Predicted errors", "mae")


def _prediction(simulator: Simulator, scenario: Scenario, quick: bool) -> dict[str, Any]:
    """Return a scenario's split of the budget and its predicted errors."""
    prediction, plan = predict(simulator, scenario, quick), scenario.plan
    levels = scenario.facts.geography.levels
    queries = dict.fromkeys(levels, ()) | plan.by_place(levels)
    return {
        "unit": scenario.unit,
        "budget": scenario.amount,
        "method": scenario.method,
        "shares": {place: float(sum(q.share for q in own)) for place, own in queries.items()},
        "queries": {place: {q.name: float(q.share) for q in own} for place, own in queries.items()},
        "mae": prediction.mae,
        "accuracy": prediction.accuracy(),
        "plain_mae": prediction.plain,
        "plain_noise": beside_plain_noise(scenario.facts, prediction.mae, prediction.plain),
        "warnings": fitness_warnings(scenario.facts, plan),
    }


def _figures(
    loaded: LoadedSpec, scenario: Scenario, records: Histogram, stand_in: Any, pool: Workers
) -> dict[str, Any]:
    """Return the predicted errors of amounts, weighted counts, rates and shares."""
    facts = scenario.facts
    valued = (
        make_up_values(facts, records)
        if stand_in is None
        else read_valued_stand_in(loaded, facts, stand_in)
    )
    figures = predict_figures(loaded, facts, valued, pool)
    return {"counts_share": float(shares_of_parts(facts)[None]), "figures": figures}


def _checked_budgets(frontier: Sequence[float], willingness: float | None) -> list[float]:
    budgets = sorted(set(map(float, frontier)))
    if len(budgets) > _MAX_BUDGETS or not all(1e-15 <= budget <= 1e15 for budget in budgets):
        raise InputError(f"--budgets: give up to {_MAX_BUDGETS} budgets above 0, such as 0.5,1,2.")
    if willingness is not None and not (0 < willingness < math.inf and len(budgets) not in (1, 2)):
        raise InputError("--willingness: give a number above 0, and at least 3 --budgets.")
    return budgets
