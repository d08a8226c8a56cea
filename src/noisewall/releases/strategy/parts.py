"""How a release with households shares its budget. The kernel says why its noise suffices."""

from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from noisewall.compute.arrays import Ints
from noisewall.io.locations import Location
from noisewall.privacy.budget import Budget, exact
from noisewall.privacy.distributions import Distribution
from noisewall.releases.measurements.values import read_values, write_values
from noisewall.releases.strategy.plan import Plan, Query, make_plan
from noisewall.spec.geography import Geography
from noisewall.spec.households import Households
from noisewall.spec.loading import blaming
from noisewall.spec.model import BudgetSection
from noisewall.spec.questions import HOUSEHOLDS, JOINED, PEOPLE, SIZES

# Parts of the measurements' format.
_MAX_CUMULATIVE = 24
_RANKS_IN_A_LEVEL, _MIN_RANKS, _MAX_RANKS = 1 << 20, 32, 1 << 14


def plan_parts(households: Households, budget: Budget) -> dict[str, Plan]:
    """A plan for each part that the release has. Their amounts add up to that of `budget`."""
    section, geography = households.section, households.people.geography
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

    plans = {PEOPLE: make_plan(households.people, budgets[PEOPLE])}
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


@dataclass(frozen=True)
class SizeCounts:
    """For each unit: how many households have at least 1, 2, ... members, and then the members
    beyond that in its largest, second largest, ... household."""

    plan: Plan
    folder: Location
    geography: Geography
    cumulative: int  # the number of counts of the first kind

    @classmethod
    def of(cls, plan: Plan, folder: Location, households: Households) -> "SizeCounts":
        cumulative = min(households.section.max_size or 1, _MAX_CUMULATIVE)
        return cls(plan, folder, households.people.geography, cumulative)

    @property
    def queries(self) -> dict[int, Query]:
        return {depth: level[0] for depth, level in enumerate(self.plan.queries) if level}

    def shape(self, depth: int) -> tuple[int, int]:
        units = self.geography.size(depth)
        ranks = min(max(_RANKS_IN_A_LEVEL // units, _MIN_RANKS), _MAX_RANKS)
        return units, self.cumulative + ranks

    @property
    def questions(self) -> dict[int, tuple[int, Distribution]]:
        noises = {depth: self.plan.budget_of(query).noise for depth, query in self.queries.items()}
        return {depth: (self.shape(depth)[1], noise) for depth, noise in noises.items()}

    def write(self, depth: int, values: Ints) -> None:
        write_values(self._path(depth), values)

    def read(self, depth: int) -> Ints:
        return np.array(read_values(self._path(depth), self.shape(depth)), np.int64)

    def _path(self, depth: int) -> Location:
        return self.folder / f"{SIZES}-{depth}.npy"
