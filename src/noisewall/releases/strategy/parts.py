"""How a release shares its budget among its parts. The kernel says why their noise suffices.

Every release has the part `people`. One with households adds `households`, and may add `joined`,
which counts people by their household's attributes, and `sizes`.
"""

from dataclasses import replace
from fractions import Fraction

from noisewall.privacy.budget import Budget, exact
from noisewall.releases.strategy.amounts import counts_budget
from noisewall.releases.strategy.plan import Plan, Query, make_plan
from noisewall.spec.facts import Facts
from noisewall.spec.households import Households
from noisewall.spec.loading import blaming
from noisewall.spec.model import BudgetSection
from noisewall.spec.questions import HOUSEHOLDS, JOINED, PEOPLE, SIZES


def plan_parts(people: Facts, budget: Budget) -> dict[str, Plan]:
    """Return a plan for each part of the release. With those of amounts, they spend `budget`."""
    if (households := Households.of(people)) is None:
        return {PEOPLE: make_plan(people, counts_budget(people, budget))}
    section, geography = households.section, people.geography
    cap, touched = section.max_size or 1, budget.changed_counts
    terms = {
        PEOPLE: budget,
        HOUSEHOLDS: replace(budget, neighbors="replace", records=touched),
        SIZES: budget,
        JOINED: replace(budget, neighbors="replace", records=touched * cap),
    }
    if section.protect == "household":
        members = replace(budget, records=cap)
        terms = {PEOPLE: members, HOUSEHOLDS: budget, JOINED: members}
    sized = households.sized
    is_exact = sized.is_invariant(sized.schema.marginal(sized.spec.attributes), geography.lowest)
    # By default, households and sizes have 3 together. Without attributes, sizes matter more.
    on_sizes = (SIZES in terms and households.linked) * (1 if section.attributes else 2)
    shares = section.shares
    weights = {
        PEOPLE: exact(shares.people),
        HOUSEHOLDS: exact(shares.households or 3 - on_sizes) * (not is_exact),
        SIZES: exact(shares.sizes or on_sizes) * bool(on_sizes),
        JOINED: exact(shares.joined) * bool(households.joined),
    }
    budgets = {
        name: own.share(weights[name] / sum(weights.values())) for name, own in terms.items()
    }

    plans = {PEOPLE: make_plan(people, budgets[PEOPLE])}
    with blaming("[households]"):
        unmeasured = Plan(budgets[HOUSEHOLDS], ((),) * len(geography.levels), {})
        plans[HOUSEHOLDS] = unmeasured if is_exact else make_plan(sized, budgets[HOUSEHOLDS])
        if households.joined:
            plans[JOINED] = make_plan(households.joined, budgets[JOINED])
    if on_sizes:
        by_level = [sum((q.share for q in own), Fraction(0)) for own in plans[HOUSEHOLDS].queries]
        if households.split == BudgetSection():  # a distance of sizes matters alike at every level
            by_level = [Fraction(1)] * len(by_level)
        queries = [
            (Query("counts", (), share / sum(by_level)),) * (share > 0) for share in by_level
        ]
        plans[SIZES] = Plan(budgets[SIZES], tuple(queries), {})
    return plans
