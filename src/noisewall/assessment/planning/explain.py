"""A budget's guarantee, in figures that a steward can put into words."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from fractions import Fraction
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from noisewall.accounting.accountant import tightest_epsilon
from noisewall.accounting.attacker import (
    log_odds_shift,
    rates_at_epsilon,
    simple_epsilon,
    true_positive_rates,
)
from noisewall.accounting.sizes import loss_by_size
from noisewall.accounting.statement import above, dated, listed, own_unit
from noisewall.accounting.totals import named_account, total
from noisewall.accounting.words import joint_terms
from noisewall.compute.arrays import Floats
from noisewall.errors import InputError
from noisewall.io.display import Summary
from noisewall.io.places import read_facts
from noisewall.io.specs import SpecSource, load_spec
from noisewall.privacy.accounts import QUOTED_DELTA
from noisewall.privacy.budget import Budget, exact
from noisewall.privacy.conversion import epsilon_for
from noisewall.privacy.ledger import Ledger
from noisewall.releases.measurements.store import Measurements
from noisewall.releases.measuring.earlier import EarlierRelease
from noisewall.releases.publishing.statement import figure_terms
from noisewall.releases.strategy.plan import Plan, Query
from noisewall.spec.facts import Facts
from noisewall.spec.loading import blaming, overridden
from noisewall.spec.model import PrivacySection
from noisewall.spec.options import either

FORMAT_VERSION = 1

_FALSE_RATES = np.array([1e-4, 0.001, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.7, 0.9])
_PROBABILITIES = (0.05, 0.001)
_TITLE = "What the guarantee promises"


def explain(
    source: SpecSource | None = None,
    *,
    spec: SpecSource | None = None,
    release: str | Path | None = None,
    rho: float | None = None,
    epsilon: float | None = None,
    delta: float | None = None,
    groups: Sequence[int] = (2, 4),
    tightest: bool = False,
    account: str | None = None,
    ledger: str | Path | None = None,
) -> Summary:
    """Work out what a budget promises. It reads no record and costs no budget.

    Args:
        source: A spec, as a path or a dict, or the folder of a release. It adds the loss by level
            and by attribute, and what the invariants expose.
        spec, release: Either of those by its usual name, in place of `source`.
        rho: A budget to explain, by itself or in place of the spec's.
        epsilon: The same, as an epsilon.
        delta: The delta at which a rho is quoted as an epsilon. By default it is the spec's, or
            else 1e-10. With `epsilon` and no `source`, it is part of the budget.
        groups: Numbers of records whose joint loss to work out.
        tightest: Whether also to price the very noise of `source`. It needs the extra
            `accounting`.
        account: An account whose whole spending to explain, in place of one budget.
        ledger: The ledger's file that has `account`. By default it is the one in your data
            directory.

    Returns:
        A dict with `epsilon`, `delta` and any `rho`, the best `attacker`'s true positive rates,
        limits on the change of their `odds`, and the loss of `groups`. A source adds `by_level`,
        `by_attribute`, `invariants` and, with a prior, `has_prior`. If an amount is split,
        all these hold only up to the sizes in `holds_up_to`, and `loss_by_size` has the rest.
        `tightest` adds `epsilon_tightest`. For an account it has `attacker`, and the totals
        that `noisewall.ledger` gives.

    Raises:
        InputError: The options do not go together, the source is wrong or was made with a seed,
            or the ledger has no such account.

    Example:
        >>> import noisewall
        >>> round(noisewall.explain(rho=2.56, delta=1e-10)["epsilon"], 2)
        17.16
    """
    source = either(spec=spec, release=release, source=source)
    if delta is not None and not 0 < delta < 1:
        raise InputError(f"--delta is {delta}.\nGive a number between 0 and 1, such as 1e-10.")
    if not all(isinstance(size, int) and 0 < size <= 10**9 for size in groups):
        raise InputError("--group: give a whole number of records, from 1 to a billion.")
    if account is not None:
        if source is not None or rho is not None or epsilon is not None or tightest:
            raise InputError("--account explains what was spent.\nLeave out the spec and budget.")
        spent = total(*named_account(Ledger.at(ledger), account.strip()), delta)
        return Summary(_of_account(spent), _TITLE)
    if ledger is not None:
        raise InputError("--ledger goes with --account.\nName the account to explain.")
    if source is None:
        if rho is None and epsilon is None:
            raise InputError(
                "there is nothing to explain.\nName a spec or release, or give --rho or --epsilon."
            )
        if tightest:
            raise InputError("--tightest prices the noise of a release.\nName a spec or a release.")
        budget = overridden(PrivacySection(delta=delta), rho, epsilon).budget
        return Summary(guarantee(budget, delta, groups), _TITLE)

    measurements = _measurements(source, rho, epsilon)
    facts, plan, whole = measurements.facts, measurements.plan, measurements.guarantee
    delta = delta or facts.spec.privacy.delta or float(QUOTED_DELTA)
    budget = Budget(*own_unit(whole.loss), whole.neighbors)
    found = guarantee(budget, delta, groups) | _breakdown(facts, plan, delta)
    found |= {"neighbors": whole.neighbors, "protected_unit": whole.unit.kind}
    found["invariants"] = listed(whole.invariants)
    found |= loss_by_size(
        [whole], whole.neighbors, lambda own: _loss(Budget(*own_unit(own), whole.neighbors), delta)
    )
    found |= dated(facts.spec.period) | figure_terms(measurements)
    has_parts = whole.unit.kind != "record" or facts.earlier or measurements.amounts
    if has_parts or facts.spec.data.max_rows or facts.spec.period:
        # One secret can decide which rows are kept, and shows in every part and in an earlier
        # release. So none is known to lose less than the whole.
        found |= {"by_level": {}, "by_attribute": {}}
    if measurements.prior or facts.spec.estimate.prior:
        found["has_prior"] = True
    if facts.earlier:
        found["charged"] = _loss(measurements.budget, delta)
    if plan.sharing:
        found["joint"] = plan.sharing._asdict()
        if tightest:
            raise InputError("--tightest cannot price noise that holders share.\nLeave it out.")
    elif joint := facts.earlier and joint_terms(facts.earlier.statement):
        found["joint"] = joint
    if tightest and has_parts:
        raise InputError("--tightest prices one release's counts of single records.\nLeave it out.")
    if tightest:
        budgets = [plan.budget_of(query) for query in chain(*plan.queries, plan.areas.values())]
        found["epsilon_tightest"] = tightest_epsilon(budgets, exact(delta))
    return Summary(found, _TITLE)


def guarantee(budget: Budget, delta: float | None, groups: Sequence[int] = ()) -> dict[str, Any]:
    """Return what any mechanism with this budget promises."""
    delta = delta or float(QUOTED_DELTA)
    found, is_pure = {"format": FORMAT_VERSION, **_loss(budget, delta)}, budget.unit == "epsilon"
    if not is_pure:
        found["epsilon_simple"] = simple_epsilon(float(budget.amount), delta)
    return found | {
        "delta": 0 if is_pure else delta,
        "attacker": _attacker(true_positive_rates(budget, _FALSE_RATES)),
        "odds": [
            {"except_with_chance": probability, **_factor(log_odds_shift(budget, probability))}
            for probability in ((0,) if is_pure else (*_PROBABILITIES, delta))
        ],
        "semantic": _factor(2 * found["epsilon"]),
        "groups": [
            {"records": size, **_loss(budget.share(Fraction(size if is_pure else size**2)), delta)}
            for size in groups
        ],
    }


def _breakdown(facts: Facts, plan: Plan, delta: float) -> dict[str, Any]:
    """Return the loss if only a record's place, or only one attribute, were to change.

    That is the loss of the queries which would notice the change.
    """
    geography, spec = facts.geography, facts.spec
    changed = replace(plan.budget, amount=plan.budget.amount * 2 / plan.budget.changed_counts)

    def loss_of(queries: Iterable[Query]) -> dict[str, float]:
        return _loss(changed.share(sum((query.share for query in queries), Fraction(0))), delta)

    def counts_by(attribute: str, names: Iterable[str]) -> bool:
        return any(facts.schema.source_of(name) == attribute for name in names)

    by_level, by_attribute = {}, {}
    exact_from = max((invariant.depth for invariant in facts.invariants), default=0)
    for depth in geography.depths[1:]:
        loss = loss_of(chain(*plan.queries[depth:], plan.areas.values()))
        by_level[geography.levels[depth]] = loss | {"exposed": depth <= exact_from}
    for name in spec.attributes:
        loss = loss_of(query for query in chain(*plan.queries) if counts_by(name, query.attributes))
        is_exposed = any(counts_by(name, invariant.attributes) for invariant in facts.invariants)
        by_attribute[name] = loss | {"exposed": is_exposed}
    return {
        "name": spec.name,
        "by_level": by_level,
        "by_attribute": by_attribute,
        "public_columns": spec.number_columns,
    }


def _of_account(spent: dict[str, Any]) -> dict[str, Any]:
    """Return an account's total with the best attacker that either form of its loss allows."""
    rates = rates_at_epsilon(spent["epsilon"], spent["delta"], _FALSE_RATES)
    if spent.get("rho") and not spent["selection"]["spent"]:
        budget = Budget("rho", exact(spent["rho"]), "replace")
        rates = np.minimum(rates, true_positive_rates(budget, _FALSE_RATES))
    return {"format": FORMAT_VERSION, **spent, "attacker": _attacker(rates)}


def _attacker(true_rates: Floats) -> list[dict[str, float]]:
    pairs = zip(_FALSE_RATES.tolist(), true_rates.tolist(), strict=True)
    return [{"false_positive": false, "true_positive": true} for false, true in pairs]


def _measurements(source: SpecSource, rho: float | None, epsilon: float | None) -> Measurements:
    """Return the measurements of a release, or those that a spec plans."""
    if isinstance(source, str | Path) and Path(source).is_dir():
        if rho is not None or epsilon is not None:
            raise InputError(
                f"{source} has spent its budget already.\nLeave out --rho and --epsilon."
            )
        measurements = Measurements.completed(Path(source))
        if not measurements.private:
            raise InputError(
                f"{source} was made with a seed, and promises nothing.\nExplain its spec."
            )
        return measurements
    loaded = load_spec(source, rho, epsilon)
    facts = read_facts(loaded)
    if earlier := EarlierRelease.named_in(loaded, facts, private=True):
        facts = earlier.facts
    with blaming(loaded.name):
        return Measurements.within_budget(Path(), facts, loaded.request.budget, None)


def _loss(budget: Budget, delta: float) -> dict[str, Any]:
    if budget.unit == "epsilon":
        return {"epsilon": above(budget.amount)}
    return {"rho": float(budget.amount), "epsilon": above(epsilon_for(budget.amount, exact(delta)))}


def _factor(logarithm: float) -> dict[str, float | None]:
    """Return a factor with its logarithm. The factor is None if a float cannot hold it."""
    return {"log_factor": logarithm, "factor": math.exp(logarithm) if logarithm < 700 else None}
