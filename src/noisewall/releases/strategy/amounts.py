"""What is measured of each amount, and with which share of the budget, from public facts alone.

Each measured table gets a histogram, which wins wherever the bounds are loose, and a sum, which
wins where values fill them. Their levels share the budget as tables of counts do.
"""

import math
from bisect import bisect_left
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import Any, Literal, NamedTuple

from noisewall.errors import InputError
from noisewall.privacy.amount_sums import ONE, gain, sensitivities
from noisewall.privacy.budget import Budget, exact
from noisewall.privacy.distributions import DiscreteGaussian
from noisewall.releases.strategy.knots import LADDERS, OF_THE_SHAPE, has_a_sparse_top, knots_of
from noisewall.releases.strategy.lattice import Lattice
from noisewall.releases.strategy.plan import plan_of_tables
from noisewall.spec.amounts import WEIGHT, AmountColumn, amounts_of
from noisewall.spec.facts import Facts
from noisewall.spec.figures import TableSection, rank_of
from noisewall.spec.model import Spec
from noisewall.spec.questions import AmountQuery

MAX_VALUES = 100_000_000  # of one amount

_ON_COUNTS = Fraction(3, 20)  # of the share of a table that has an amount
_ON_WEIGHTED_COUNTS = Fraction(1, 4)  # of that, and of this again on the counts of records
_ON_MARGINS = (Fraction(1, 2), Fraction(1, 2))  # of their usual share, at the root and below it
_ON_THE_UNION, _CELLS_OF_A_UNION = Fraction(1, 6), 10_000
_ON_THE_SHAPE = Fraction(1, 30)
# The most noise on a count, at the lowest level, for which each finer ladder is used.
_DEVIATIONS = (20.0, 0.3, 0.03, 0.003)
_VALUES_OF_A_FINE_LADDER = 12_000_000
_NARROWEST, _WIDEST = 512, 4096  # the noise, in the whole numbers that are drawn
_STEPS_A_RECORD, _FEWEST_STEPS_A_RECORD = 256, 16

Kind = Literal["histogram", "sum", "shape"]
_Share = tuple[int, tuple[str, ...], Fraction]  # of a table at a depth


class Asked(NamedTuple):
    """One query of an amount. The shape is a finer histogram of all records."""

    kind: Kind
    depth: int
    by: tuple[str, ...]
    share: Fraction  # of the amount's budget
    divisor: int


@dataclass(frozen=True)
class AmountPlan:
    amount: AmountColumn
    budget: Budget
    knots: tuple[int, ...]
    fine_knots: tuple[int, ...]  # of the shape; they include the others
    asked: tuple[Asked, ...]

    @cached_property
    def queries(self) -> list[AmountQuery]:
        """Return what the kernel is asked, in the order of `asked`."""
        budget, found = self.budget, []
        for kind, depth, by, share, divisor in self.asked:
            knots = {"histogram": self.knots, "shape": self.fine_knots, "sum": ()}[kind]
            change = sensitivities(self.amount, not knots, divisor, budget.records)
            noise = budget.share(share).noise_for(change[budget.neighbors])
            found.append(AmountQuery(self.amount.name, depth, by, knots, divisor, noise))
        return found

    def unit(self, query: AmountQuery) -> float:
        """Return what one of a query's whole numbers stands for: a mass, or steps of the amount."""
        return query.divisor / (ONE if query.knots else gain(self.amount))

    def variance(self, query: AmountQuery) -> float:
        """Return that of a noisy value in its unit, with its rounding."""
        return (query.noise.nominal_variance + 1 / 12) * self.unit(query) ** 2

    def as_json(self) -> dict[str, Any]:
        return {
            "amount": str(self.budget.amount),
            "knots": " ".join(map(str, self.knots)),
            "fine_knots": " ".join(map(str, self.fine_knots)),
            "queries": [
                own._asdict()
                | {"by": [*own.by], "share": str(own.share), "noise": query.noise.name}
                | {"variance": query.noise.variance}
                for own, query in zip(self.asked, self.queries, strict=True)
            ],
        }

    @classmethod
    def from_json(cls, amount: AmountColumn, terms: Budget, stored: dict[str, Any]) -> "AmountPlan":
        knots, fine = (tuple(map(int, stored[key].split())) for key in ("knots", "fine_knots"))
        asked = tuple(
            Asked(
                own["kind"], own["depth"], tuple(own["by"]), Fraction(own["share"]), own["divisor"]
            )
            for own in stored["queries"]
        )
        return cls(amount, replace(terms, amount=Fraction(stored["amount"])), knots, fine, asked)


def shares_of_parts(facts: Facts) -> dict[str | None, Fraction]:
    """Return the share of each amount by its name, and under None that of the records' counts.

    Each table weighs by its levels, and gives most of that to its amount.
    """
    spec, amounts = facts.spec, amounts_of(facts.spec)
    shares: dict[str | None, Fraction] = dict.fromkeys((None, *amounts), Fraction(0))
    for name, section in spec.table_sections.items():
        left = Fraction(facts.deepest(name) + 1)
        for part in filter(None, (section.of, WEIGHT if spec.weights else None)):
            on_counts = _ON_WEIGHTED_COUNTS if spec.weights else _on_counts(amounts[part])
            shares[part], left = shares[part] + left * (1 - on_counts), left * on_counts
        shares[None] += left
    if spec.budget.amounts and len(shares) > 1:
        shares[None] = (sum(shares.values()) - shares[None]) * (1 / exact(spec.budget.amounts) - 1)
    return {name: share / (sum(shares.values()) or 1) for name, share in shares.items()}


def _on_counts(amount: AmountColumn) -> Fraction:
    """Return more where values probably lie far from zero, as a sum then rests on its count."""
    is_level = amount.low >= 0 and not amount.piece and not has_a_sparse_top(amount, 0)
    return _ON_COUNTS * (2 if is_level else 1)


def counts_budget(facts: Facts, budget: Budget) -> Budget:
    """Return what the amounts leave of a release's budget."""
    return budget.share(shares_of_parts(facts)[None]) if amounts_of(facts.spec) else budget


def plan_amounts(facts: Facts, budget: Budget) -> dict[str, AmountPlan]:
    """Return the plan of the weight, if there is one, and of each amount."""
    budget = replace(budget, records=facts.spec.data.max_rows or 1)
    return {
        name: _plan(facts, amount, budget.share(shares_of_parts(facts)[name]))
        for name, amount in amounts_of(facts.spec).items()
    }


def tables_of_amount(spec: Spec, amount: AmountColumn) -> dict[str, TableSection]:
    """Return the tables that need an amount. All need the weight."""
    sections = spec.table_sections.items()
    return {name: own for name, own in sections if amount.is_weight or own.of == amount.name}


def ranks_shown(spec: Spec, amount: AmountColumn) -> list[float]:
    """Return the quantiles of an amount that any table shows."""
    tables = () if amount.is_weight else tables_of_amount(spec, amount).values()
    return sorted({rank for own in tables for rank in map(rank_of, own.figures) if rank})


def _plan(facts: Facts, amount: AmountColumn, budget: Budget) -> AmountPlan:
    own = _of_its_tables(facts, amount)
    tables = _best_shares(own, budget)
    lowest = max(share for depth, _, share in tables if depth == tables[-1][0])
    deviation = budget.share(lowest).noise.nominal_variance ** 0.5
    ladder = sum(deviation <= most for most in _DEVIATIONS)
    if ladder > 1:
        tables = _with_their_union(own, tables)
    cells = sum(facts.geography.size(d) * len(facts.schema.marginal(by)) for d, by, _ in tables)
    while ladder and cells * len(knots_of(amount, ladder)) > _VALUES_OF_A_FINE_LADDER:
        ladder -= 1
    knots = knots_of(amount, ladder)
    if cells * len(knots) > MAX_VALUES:
        raise InputError(
            f'"{amount.name}" would need {cells * len(knots):,} noisy values, and the limit is '
            f"{MAX_VALUES:,}.\nGive its tables down_to a higher level, or fewer rows."
        )
    fine = tuple(sorted({*knots, *knots_of(amount, max(ladder, OF_THE_SHAPE))}))
    on_shape = _ON_THE_SHAPE / (1 if ranks_shown(facts.spec, amount) else 4) * (fine != knots)
    on_sums = _share_of_sums(amount, budget, ladder)
    shares: list[tuple[Kind, int, tuple[str, ...], Fraction]] = [
        *(
            ("histogram", *own[:2], own[2] * (1 - on_sums - on_shape))
            for own in _leaning(facts, tables)
        ),
        *(("sum", depth, by, share * on_sums) for depth, by, share in tables),
    ]
    shares += [("shape", 0, (), on_shape)] * bool(on_shape)
    asked = [_in_steps(amount, budget, *own) for own in shares]
    # The first query takes what the others have left by rounding.
    asked[0] = asked[0]._replace(share=Fraction(1) - sum(own.share for own in asked[1:]))
    return AmountPlan(amount, budget, knots, fine, tuple(asked))


def _best_shares(facts: Facts, budget: Budget) -> list[_Share]:
    levels = plan_of_tables(facts, budget).queries
    return [(depth, q.attributes, q.share) for depth, level in enumerate(levels) for q in level]


def _with_their_union(facts: Facts, tables: list[_Share]) -> list[_Share]:
    """Add the table of all their attributes, if tables cross and it is small.

    Under faint noise, the error of fitting records to tables that cross would be the greater one.
    """
    lattice, depth = Lattice(facts.schema, ()), tables[-1][0]
    union = lattice.node(name for _, by, _ in tables for name in by)
    rows = math.prod(len(facts.schema.dimensions[axis]) for axis in lattice.axes(union))
    is_measured = any(at == depth and lattice.node(by) == union for at, by, _ in tables)
    if is_measured or rows * facts.geography.size(depth) > _CELLS_OF_A_UNION:
        return tables
    others = [(at, by, share * (1 - _ON_THE_UNION)) for at, by, share in tables]
    return [*others, (depth, lattice.names(union), _ON_THE_UNION)]


def _leaning(facts: Facts, tables: list[_Share]) -> list[_Share]:
    """Return shares that lean to the finest tables, whose small cells need the histogram most."""
    leaning = []
    for depth, by, share in tables:
        table = facts.schema.marginal(by)
        others = (facts.schema.marginal(own) for at, own, _ in tables if at >= depth and own != by)
        is_margin = any(other.refines(table) for other in others)
        leaning.append((depth, by, share * (_ON_MARGINS[min(depth, 1)] if is_margin else 1)))
    whole = sum(own[2] for own in leaning)
    return [(depth, by, share / whole) for depth, by, share in leaning]


def _of_its_tables(facts: Facts, amount: AmountColumn) -> Facts:
    """Return the facts of a release of only the amount's tables, with no invariant and no area."""
    spec, areas = facts.spec, facts.spec.areas
    sections = {name: getattr(spec.budget, name) for name in ("levels", "priorities", "caps")}
    split = {
        name: own and {place: share for place, share in own.items() if place not in areas}
        for name, own in sections.items()
    }
    changes = {
        "table_sections": tables_of_amount(spec, amount),
        "geography": spec.geography and spec.geography.model_copy(update={"areas": []}),
        "budget": spec.budget.model_copy(update=split),
    }
    return replace(facts, spec=spec.model_copy(update=changes), invariants=(), earlier=None)


def _share_of_sums(amount: AmountColumn, budget: Budget, ladder: int) -> Fraction:
    """Return about what keeps a mean as accurate as plain noise on a count and a sum would.

    A sum from the middle of the bounds needs the less, the further that lies from zero. Close knots
    add up more noise, and leave more to the sums.
    """
    if amount.piece or amount.is_weight:
        return Fraction(3, 5)
    ratio = amount.reach / max(-amount.low, amount.high)
    ratio *= math.sqrt(2) if budget.neighbors == "replace" and amount.low >= 0 else 1
    share = 0.5 * ratio ** (2 if budget.unit == "rho" else 1)
    if has_a_sparse_top(amount, ladder):
        return exact(round(min(share * (1 if -amount.low > amount.high / 10 else 0.4), 0.5), 2))
    return exact(round(min(max(share, len(LADDERS[ladder]) / 40), 0.5), 2))


def _in_steps(
    amount: AmountColumn,
    budget: Budget,
    kind: Kind,
    depth: int,
    by: tuple[str, ...],
    share: Fraction,
) -> Asked:
    """Return a query with a divisor that makes its rounding cost next to nothing.

    Its share gives way a little, so that its noise has one of a few widths. Each width needs a
    table of the sampler, which takes longer to make than most queries take to draw.
    """
    size = float(amount.piece or amount.reach) * gain(amount) if kind == "sum" else ONE

    def width(divisor: int) -> Fraction:
        change = sensitivities(amount, kind == "sum", divisor, budget.records)
        noise = budget.share(share).noise_for(change[budget.neighbors])
        return noise.sigma_squared if isinstance(noise, DiscreteGaussian) else noise.scale

    power = 2 if budget.unit == "rho" else 1
    of_a_record = width(1) ** (1 / power) / size
    wanted = 2 ** round(math.log2(min(max(of_a_record * _STEPS_A_RECORD, _NARROWEST), _WIDEST)))
    coarsest = int(size / _FEWEST_STEPS_A_RECORD / budget.records)
    if coarsest < 1 or width(1) <= wanted**power or width(coarsest) > wanted**power:
        divisor = 1 if width(1) <= wanted**power else max(coarsest, 1)
        return Asked(kind, depth, by, share, divisor)
    divisor = bisect_left(range(coarsest), True, 1, key=lambda own: width(own) <= wanted**power)
    return Asked(kind, depth, by, share * width(divisor) / wanted**power, divisor)
