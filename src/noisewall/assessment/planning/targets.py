"""The smallest budget, and its split, that meets the spec's targets in nearly every release.

Each target gets a budget of its own, for the queries that answer it best. A tenth more goes by the
default split, so that every table is measured. Simulated releases then move each target's budget
until its errors just fit.

A plan of tables has no queries in the spec, so there the levels' shares and the tables' weights
steer the budget towards the targets.
"""

import math
from collections import defaultdict
from statistics import NormalDist
from typing import Any

import numpy as np
from scipy.special import betaincinv

from noisewall.assessment.planning.simulation import Scenario, Simulator
from noisewall.assessment.targets import Target
from noisewall.compute.arrays import Floats, scatter_key
from noisewall.errors import InputError
from noisewall.releases.estimation.methods import DEFAULT_METHOD
from noisewall.releases.strategy.forecast import area_cuts
from noisewall.spec.facts import Facts
from noisewall.spec.model import BudgetSection, WorkloadSection
from noisewall.spec.rules import TOTAL, query_name

_ASSURANCE = 0.96  # the probability that a release meets all targets
_DEFAULT_SPLIT_SHARE = 0.1
_ROUGH_ROUNDS, _FINE_ROUNDS = 3, 6
_MAX_STEP = 30.0
_LEAST_TABLE_SHARE = 0.01
_FITTING_LOSS = 1.05  # Fitting records, which quick trials skip, adds this to a table's errors.
_MIN_BUDGET, _MAX_BUDGET = 1e-6, 1e6

_Split = dict[tuple[str, str], float]  # shares, by place and query


class _Goal(Target):
    """A target with what the search for its budget needs."""

    def check(self, facts: Facts) -> None:
        """Refuse a target that no budget could be found for."""
        place, level = f"[[targets]] number {self.number + 1}", self.place.name
        if self.withheld:
            raise InputError(
                f'{place}: the table {self.withheld} is not published at "{level}".\n'
                "Lower its down_to, or set the target at a higher level."
            )
        if self.source is None and facts.schema.is_wide:
            raise InputError(
                f"{place}: no table counts by {' and '.join(self.attributes)}, so that is not "
                "measured.\nAdd it to [tables]."
            )
        if len(self.units) == 0:
            raise InputError(
                f'{place}: no "{level}" of the stand-in has over {self.over:,} records.\n'
                "Lower over."
            )

    @property
    def tolerance(self) -> float:
        """Return the largest unrounded error that passes, such as 10.5 for a count within 10."""
        within = self.section.within
        return math.floor(within) + 0.5 if self.section.measure == "count" else within

    def unrounded(self, errors: Floats, seed: int) -> Floats:
        """Spread whole errors evenly over the range that rounds to them, for smooth quantiles."""
        if self.section.measure != "count":
            return errors
        return np.abs(errors + scatter_key(np.arange(len(errors)) + (seed << 32)) / 2.0**64 - 0.5)

    def needed_rate(self, assurance: float) -> float:
        """Return how often a unit must pass for enough units to do so with this probability."""
        count = len(self.units)
        needed = max(math.ceil(self.section.share * count - 1e-9), 1)
        return float(betaincinv(needed, count - needed + 1, assurance))  # the binomial tail

    def split(self, scenario: Scenario, power: int) -> _Split:
        """Return the shares of the queries that answer the target best.

        An area's table is pieced together from the levels that its border cuts.
        """
        facts = scenario.facts
        query = query_name(facts.spec, self.attributes)
        if self.place.depth is not None or (query == TOTAL and scenario.method == DEFAULT_METHOD):
            return {(self.place.name, query): 1.0}
        is_free = [not facts.is_invariant(self.table, depth) for depth in facts.geography.depths]
        weights = (area_cuts(facts, self.place.name)[1] * is_free) ** (1 / (1 + power)) + 1e-9
        by_level = zip(facts.geography.levels, weights / weights.sum(), strict=True)
        return {(level, query): weight for level, weight in by_level if weight > 0.02}


def meet_targets(simulator: Simulator, scenario: Scenario) -> tuple[Scenario, list[dict[str, Any]]]:
    """Return the cheapest scenario that meets the targets, and how well it meets each."""
    facts = scenario.facts
    numbers = range(len(facts.spec.targets))
    targets = [_Goal(number, facts, simulator.places, simulator.truth) for number in numbers]
    for target in targets:
        target.check(facts)
    depths = [facts.geography.lowest if t.place.depth is None else t.place.depth for t in targets]
    if all(facts.is_invariant(t.table, depth) for t, depth in zip(targets, depths, strict=True)):
        raise InputError(
            "[[targets]]: the invariants meet them at any budget.\nAdd another target."
        )
    power = 1 if scenario.plan.budget.unit == "rho" else 2  # Variance falls as this power.
    rates = [target.needed_rate(_ASSURANCE ** (1 / len(targets))) for target in targets]
    own = facts.spec.budget
    default = scenario.changed(
        budget=BudgetSection(sparse_from=own.sparse_from, measure=own.measure)
    )
    if default.plan.by_tables and not all(target.source for target in targets):
        default = scenario.changed(budget=BudgetSection(measure="histogram"))
    amounts = np.array([_first_guess(t, rates[i], scenario, power) for i, t in enumerate(targets)])
    losses = [_FITTING_LOSS if default.plan.by_tables and t.attributes else 1 for t in targets]
    pool: list[tuple[Floats, list[Floats]]] = []

    def pooled(index: int, at: Floats) -> Floats:
        """Return a target's errors in the pooled rounds, as they would be at these budgets."""
        return np.concatenate(
            [errors[index] * (then[index] / at[index]) ** (power / 2) for then, errors in pool]
        )

    for seed in range(_ROUGH_ROUNDS + _FINE_ROUNDS):
        trial = simulator.trial(
            _scenario_for(default, targets, amounts, power), seed, max(depths) + 1, quick=True
        )
        errors = [t.unrounded(t.errors(trial.table(t.place, t.table)), seed) for t in targets]
        errors = [own * loss for own, loss in zip(errors, losses, strict=True)]
        if seed <= _ROUGH_ROUNDS:  # Rough rounds are too far from the answer to be pooled.
            pool.clear()
        pool.append((amounts, errors))
        quantiles = [_quantile(pooled(i, amounts), rates[i], t) for i, t in enumerate(targets)]
        excess = np.array(quantiles) / [target.tolerance for target in targets]
        amounts = amounts * (excess ** (2 / power)).clip(1 / _MAX_STEP, _MAX_STEP)
        amounts = amounts.clip(max(_MIN_BUDGET, amounts.max() / 1e4), _MAX_BUDGET)
    if excess.max() > 1.5:
        raise InputError(
            f"[[targets]] number {excess.argmax() + 1}: no budget up to {amounts.sum():.3g} meets "
            "it.\nAllow a larger error, or leave out small units with over."
        )
    return _scenario_for(default, targets, amounts, power), [
        {
            "target": target.describe(),
            "units": len(target.units),
            "share": target.section.share,
            "expected_share": float(np.mean(pooled(index, amounts) <= target.tolerance)),
        }
        for index, target in enumerate(targets)
    ]


def _first_guess(target: _Goal, rate: float, scenario: Scenario, power: int) -> float:
    """Return the budget at which a single noisy count would meet the target."""
    records = target.tolerance
    if target.section.measure != "count":
        records *= float(np.quantile(target.sizes[target.units], 0.1)) / 200
    variance = (records / _normal_quantile(rate)) ** 2
    excess = scenario.plan.budget.noise.nominal_variance / variance
    amount = scenario.amount * excess ** (1 / power)
    return min(max(amount, _MIN_BUDGET), _MAX_BUDGET)


def _quantile(errors: Floats, rate: float, target: _Goal) -> float:
    """Return a quantile of the errors, leaning on a normal tail where few lie beyond it."""
    rounding = 1 / 12 if target.section.measure == "count" and target.tolerance < 2 else 0
    normal = _normal_quantile(rate) * math.sqrt(max(np.mean(errors**2) - rounding, 0))
    beyond = len(errors) * (1 - rate)
    return float((beyond * np.quantile(errors, rate) + 5 * normal) / (beyond + 5))


def _normal_quantile(rate: float) -> float:
    """Return how many standard deviations either way hold this share of a normal variable."""
    return max(NormalDist().inv_cdf((1 + rate) / 2), 0.01)


def _scenario_for(default: Scenario, targets: list[_Goal], amounts: Floats, power: int) -> Scenario:
    """Return the scenario that gives each target its amount, and the default split the rest."""
    amount = float(f"{amounts.sum() / (1 - _DEFAULT_SPLIT_SHARE):.3g}")
    plan = default.at(amount).plan
    queries: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    for place, measured in plan.by_place(default.facts.geography.levels).items():
        for query in measured:
            queries[place][query.name] += _DEFAULT_SPLIT_SHARE * float(query.share)
    parts = (1 - _DEFAULT_SPLIT_SHARE) * amounts / amounts.sum()
    for target, part in zip(targets, parts, strict=True):
        for (place, name), share in target.split(default, power).items():
            queries[place][name] += part * share

    def short(share: float) -> float:
        return float(f"{100 * share:.3g}")

    levels = {place: short(sum(own.values())) for place, own in queries.items()}
    if plan.by_tables:
        budget = BudgetSection(levels=levels, measure="tables")
        return default.changed(budget=budget, workload=_weights(default, targets, parts)).at(amount)
    rounded = {place: {name: short(s) for name, s in own.items()} for place, own in queries.items()}
    budget = default.facts.spec.budget.model_copy(update={"levels": levels, "queries": rounded})
    return default.changed(budget=budget).at(amount)


def _weights(default: Scenario, targets: list[_Goal], parts: Floats) -> dict[str, WorkloadSection]:
    """Weigh each target's table by how many times its default share the target asks for."""
    spec, schema, factors = default.facts.spec, default.facts.schema, dict[str, float]()
    if any(len({*map(schema.source_of, by)}) < len(by) for by in spec.tables.values()):
        return {}  # A spec with such a table may have no [workload].
    for target, part in zip(targets, parts, strict=True):
        name, depth = str(target.source), target.place.depth
        table = schema.marginal(spec.tables[name])
        share = _LEAST_TABLE_SHARE + sum(
            float(query.share) * len(table) / len(measured)
            for query in default.plan.queries[-1 if depth is None else depth]
            if (measured := schema.marginal(query.attributes)).refines(table)
        )
        factors[name] = max(factors.get(name, 1), part / (_DEFAULT_SPLIT_SHARE * share))
    given = {name: spec.workload.get(name, WorkloadSection()).weight for name in factors}
    weights = {name: float(f"{given[name] * factor:.3g}") for name, factor in factors.items()}
    return spec.workload | {name: WorkloadSection(weight=own) for name, own in weights.items()}
