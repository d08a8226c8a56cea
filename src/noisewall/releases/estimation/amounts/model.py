"""One amount's histogram and sum in every published cell, from the root down."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from noisewall.compute.arrays import Array, Floats, Histogram, Ints, Mask, add_by, rank
from noisewall.releases.estimation.amounts import cells, tuning
from noisewall.releases.estimation.amounts.evidence import UNMEASURED, Evidence, Noisy
from noisewall.releases.estimation.amounts.shape import Shape, fine_masses, shape_of
from noisewall.releases.estimation.amounts.support import first_guess, smooth_factors
from noisewall.releases.strategy.amounts import ranks_shown, tables_of_amount
from noisewall.releases.strategy.lattice import TOTAL, Node, finest

Key = tuple[int, Node]  # a table at a depth

_VALUES_IN_A_SAMPLE, _FEWEST_IN_A_SAMPLE = 10_000, 8
_LEAST_FREE = 0.25
_FLOOR = 1e-3  # of the share that a knot has of all records
_AT_THE_ROOT = (3.0, 1.0, 0.01, 0.01, 0.01, 0.01)  # a prior that says little
_GRIDS = (2.5 ** np.arange(-2.0, 3), 1.6 ** np.arange(-2.0, 3))
_ROUNDS = 30
_WARPS = 13  # that atoms take in turn


@dataclass(frozen=True)
class Atoms:
    """The published records, in classes that none of an amount's tables tells apart."""

    of_entry: Ints
    leaf: Ints  # of one of its records
    cell: Ints
    kind: Ints  # which is equal for atoms that differ only in their place
    records: Floats
    size: Floats  # its records, or their weight over the cap


@dataclass(frozen=True)
class Cells:
    """The cells of one table at one level that have records, in the order of their keys.

    Attributes:
        keys: Each one's unit times the table's rows, plus its row.
        shapes: The share of each knot, and last of the missing values.
        total: The sum that the microdata aims at. These add up across levels and tables.
        summary: As `cells.posterior` gives it, but with the sum and the mean's sum less `total`.
        dispersion: The variance of a knot's mass over its mean.
    """

    keys: Ints
    of_atom: Ints
    size: Floats
    shapes: Array
    total: Floats
    summary: Floats
    dispersion: float

    @property
    def known(self) -> Floats:
        return self.size * (1 - self.shapes[:, -1].astype(float))

    def within(self, coarser: "Cells") -> Ints:
        """Return the cell of a coarser table or level that each one is part of."""
        found = np.empty(len(self.keys), np.int64)
        found[self.of_atom] = coarser.of_atom
        return found


class AmountModel:
    """The posterior of one amount, given the published counts.

    Args:
        sizes: By entry of `people`, its records, or their weight over the cap.
        weights: The model of the weights, if the amount is weighted.
        seed: If not zero, it makes a draw from the posterior in place of its mean.
    """

    def __init__(
        self,
        evidence: Evidence,
        people: Histogram,
        sizes: Floats,
        weights: "AmountModel | None",
        seed: int,
    ) -> None:
        facts = evidence.measurements.facts
        self.evidence, self.amount = evidence, evidence.plan.amount
        self.lattice, self.geography = evidence.lattice, facts.geography
        self._weights, self._seed = weights, seed
        self.ranks = np.array(ranks_shown(facts.spec, self.amount), float)
        tables = tables_of_amount(facts.spec, self.amount).values()
        shows_means = any("mean" in own.figures for own in tables)
        # Whether a sum is its mean times the published count, or else the best estimate of itself.
        self.keeps_means = shows_means and not (self.amount.piece or self.amount.is_weight)
        # Where a cell's records came out too few, their weights must make up for it.
        self.high = self.amount.high * (2 if self.amount.is_weight else 1)
        self.atoms, self.levels = self._atoms(people, sizes), dict[Key, Cells]()
        self._histograms, self._sums = evidence.pooled("histogram"), evidence.pooled("sum")
        self._begin()
        self._priors = dict[Node, Floats]()
        for key in self.keys():
            self.levels[key] = self._estimated(*key)
            total = self.reconciled(
                key, self.levels[key].total, self.levels[key].known, self._totals
            )
            self.levels[key] = replace(self.levels[key], total=total)
        del self._histograms, self._sums

    def keys(self) -> Iterator[Key]:
        """Yield each table at each of its levels, after all that it adds up to."""
        for depth in self.geography.depths:
            yield from (
                (depth, node) for node, last in self.evidence.deepest.items() if depth <= last
            )

    def margins(self, depth: int, node: Node) -> list[Node]:
        return finest(
            [own for own, last in self.evidence.deepest.items() if own < node and depth <= last]
        )

    def reconciled(
        self,
        key: Key,
        wanted: Floats,
        known: Floats,
        fixed: dict[Key, Floats],
        held: Mask | bool = False,
    ) -> Floats:
        """Return sums within the bounds that add up to those of the parents and the margins.

        Each takes a part of what is lacking in proportion to its variance, unless it is `held`.
        """
        (depth, node), own = key, self.levels[key]
        coarser = [(depth - 1, node)] * bool(depth) + [(depth, n) for n in self.margins(*key)]
        goals = [(own.within(self.levels[other]), fixed[other]) for other in coarser]
        low, high = known * self.amount.low, known * self.high
        variance, sums = (
            self.variance_of_total(own) * np.where(held, 1e-9, 1),
            wanted.clip(low, high),
        )
        for _ in range(_ROUNDS):
            before = sums
            for groups, goal in goals:
                gap = (goal - add_by(groups, sums, len(goal)))[groups]
                free = variance * np.where(gap > 0, sums < high, sums > low)
                sums = (sums + gap * free / (add_by(groups, free)[groups] + UNMEASURED)).clip(
                    low, high
                )
            if ((sums - before) ** 2 <= 1e-4 * variance).all():
                break
        return sums

    def variance_of_total(self, own: Cells) -> Floats:
        return (
            own.summary[:, cells.MEAN_VARIANCE if self.keeps_means else cells.SUM_VARIANCE] + 1e-12
        )

    @property
    def _totals(self) -> dict[Key, Floats]:
        return {key: own.total for key, own in self.levels.items()}

    @cached_property
    def shape(self) -> Shape:
        plan, knots = self.evidence.plan, self._terms.knots[:-1]
        root = self.levels[0, TOTAL]
        masses = root.shapes[0, :-1].astype(float) * root.size[0] + UNMEASURED
        if (noisy := self.evidence.pooled("shape").get((0, TOTAL))) is None:
            return shape_of(knots, knots, masses)
        fine = np.array(plan.fine_knots, float)
        inside = np.flatnonzero((knots[0] <= fine) & (fine <= knots[-1]))
        seen, noise = noisy.values[0, 0, inside].astype(float), 1 / noisy.precision.item()
        return shape_of(knots, fine[inside], fine_masses(knots, masses, fine[inside], seen, noise))

    @property
    def drawn_shape(self) -> Shape:
        """Return the shape for dealing out values. A draw doubts where they lie between knots."""
        if not self._seed:
            return self.shape
        random, count = np.random.default_rng(self._seed), len(self.shape.knots)
        warps = random.normal(size=count) + 2 * random.normal(size=(_WARPS, count))
        return self.shape._replace(warps=(tuning.MISFIT * warps).clip(-0.24, 0.24))

    def _atoms(self, people: Histogram, sizes: Floats) -> Atoms:
        schema, deepest = self.evidence.measurements.facts.schema, self.evidence.deepest
        kind = np.zeros(len(sizes), np.int64)
        for node in finest([*deepest]):
            table = schema.marginal(self.lattice.names(node))
            kind = rank(kind * len(table) + table.row_of_cell[people.cell])[0]
        units = self.geography.ancestors(deepest[TOTAL], self.geography.lowest)[people.unit]
        of_entry, distinct = rank(units * (kind.max() + 1) + kind)
        firsts = np.empty(len(distinct), np.int64)
        firsts[of_entry] = np.arange(len(of_entry))
        totals = add_by(of_entry, people.count), add_by(of_entry, sizes)
        return Atoms(of_entry, people.unit[firsts], people.cell[firsts], kind[firsts], *totals)

    def _begin(self) -> None:
        """Find the knots in use, and what is expected of all records."""
        knots = np.array(self.evidence.plan.knots, float)
        values, precision = self.evidence.of_table(self._histograms, 0, TOTAL) or _nothing(
            1, 1, len(knots) + 1
        )
        is_heavy = self.evidence.plan.budget.unit == "epsilon"
        size = max(self.atoms.size.sum(), 1e-9)
        self._columns, masses = first_guess(
            knots, values[0, 0].astype(float), 1 / precision.item(), size, is_heavy
        )
        knots, self._first = (
            knots[self._columns[:-1]],
            (masses / masses.sum())[None].astype(np.float32),
        )
        factors, is_split = smooth_factors(knots, masses), bool(self.amount.piece)
        self._terms = cells.Terms(
            np.append(knots, 0),
            factors,
            np.array([self.amount.low, self.amount.centre, self.amount.high], float),
            is_heavy,
            is_split,
            self.ranks,
        )

    def _estimated(self, depth: int, node: Node) -> Cells:
        table = self.evidence.measurements.facts.schema.marginal(self.lattice.names(node))
        units = self.geography.ancestors(depth, self.geography.lowest)[self.atoms.leaf]
        of_atom, keys = rank(units * len(table) + table.row_of_cell[self.atoms.cell])
        size = add_by(of_atom, self.atoms.size) + 1e-9
        shapes = np.empty((len(keys), len(self._columns)), np.float32)
        summary = np.empty((len(keys), cells.QUANTILES + len(self.ranks)))
        own = Cells(keys, of_atom, size, shapes, size, summary, 0)
        observed, (expected, free) = (
            self._observed(depth, node, own),
            self._expected(depth, node, own),
        )
        prior = (
            self._learned(node, expected, observed, free)
            if depth or node
            else self._scaled(_AT_THE_ROOT)
        )
        seed = self._seed and self._seed + (len(self.levels) << 40)
        cells.posterior(expected, observed, self._terms, prior, seed, shapes, summary)
        if depth or node:
            for _ in range(2):
                cells.rake(shapes, size, expected.rows[:, 0].copy(), expected.above)
        summary[:, cells.MEAN] *= own.known
        total = summary[:, cells.MEAN if self.keeps_means else cells.SUM].copy()
        summary[:, [cells.SUM, cells.MEAN]] -= total[:, None]
        return replace(own, total=total, dispersion=prior[0])

    def _observed(self, depth: int, node: Node, own: Cells) -> cells.Observed:
        shape = self.geography.size(depth), len(self.lattice.tables[node])
        found: list[Floats] = []
        for pooled, columns in ((self._histograms, self._columns), (self._sums, np.zeros(1, int))):
            noisy = self.evidence.of_table(pooled, depth, node) or _nothing(*shape, columns[-1] + 1)
            values = (
                noisy.values.reshape(-1, noisy.values.shape[2]).take(own.keys, 0).take(columns, 1)
            )
            found += values.astype(float, copy=False), 1 / noisy.precision.ravel()[own.keys]
        if self._weights is None:
            size_noise = self.evidence.count_variance(depth, node, own.size)
        else:
            size_noise = self._weights.sum_variances(depth, self.lattice.names(node), own.size)
        return cells.Observed(
            found[0], found[1], found[2].ravel(), found[3], own.size, size_noise + 1e-12
        )

    def sum_variances(self, depth: int, by: tuple[str, ...], sizes: Floats) -> Floats:
        """Return those of the weighted counts in caps, for the cells of another amount's table."""
        node, cap = self.lattice.node(by), self.amount.high
        if (own := self.levels.get((depth, node))) is None:  # Only the other amount measures it.
            return self.evidence.count_variance(depth, node, sizes)
        return own.summary[:, cells.SUM_VARIANCE] / cap**2

    def _expected(self, depth: int, node: Node, own: Cells) -> tuple[cells.Expected, Floats]:
        """Return the prior shapes, and the share of each cell's variance that they leave free."""
        rows, floor = np.zeros((len(own.keys), 3), np.int64), _FLOOR * self._first[0].astype(float)
        margins = sorted(self.margins(depth, node), key=lambda n: len(self.lattice.tables[n]))[-1:]
        sources = [(depth - 1, node)] * bool(depth) + [(depth, n) for n in margins]
        sources += [(depth - 1, n) for n in margins if depth]
        shapes, free = [self._first] * 3, np.ones(len(own.keys))
        for place, key in enumerate(sources):
            shapes[place], rows[:, place] = self.levels[key].shapes, own.within(self.levels[key])
            if place < 2:
                free *= 1 - own.size / self.levels[key].size[rows[:, place]]
        return cells.Expected(*shapes, rows, floor), free  # type: ignore[call-arg]

    def _scaled(self, prior: tuple[float, ...]) -> Floats:
        """Return a prior whose dispersion is in the mass of an average record."""
        return np.array(
            [prior[0] * self.atoms.size.sum() / self.atoms.records.sum() + 1e-9, *prior[1:]]
        )

    def _learned(
        self, node: Node, expected: cells.Expected, observed: cells.Observed, free: Floats
    ) -> Floats:
        """Return the prior whose variances are their posterior means, one after another."""
        usual, least = self._scaled(tuning.USUAL), self._scaled(tuning.LEAST)
        centre = self._priors.get(node, usual) ** 0.5 * usual**0.5
        sample = np.flatnonzero(free >= _LEAST_FREE)
        most = max(_VALUES_IN_A_SAMPLE // len(self._columns), _FEWEST_IN_A_SAMPLE)
        sample = sample[np.linspace(0, len(sample) - 1, min(most, len(sample))).astype(int)]

        def loss(prior: Floats) -> float:
            fit = cells.deviance(
                expected, observed, self._terms.factors, prior, sample, free[sample]
            )
            return fit + float((np.log(prior / centre) ** 2).sum()) / tuning.DOUBT**2

        best = centre.copy()
        for steps in _GRIDS if len(sample) else ():
            for axis in range(len(best)):
                trials = np.repeat(best[None], len(steps), axis=0)
                trials[:, axis] = np.maximum(best[axis], least[axis] / steps[0]) * steps
                losses = np.array([*map(loss, trials)])
                weights, power = np.exp((losses.min() - losses) / 2), 2 if axis else 1
                best[axis] = np.average(trials[:, axis] ** power, weights=weights) ** (1 / power)
        self._priors[node] = best
        return best


def _nothing(units: int, rows: int, columns: int) -> Noisy:
    return Noisy(np.zeros((units, rows, columns), np.float32), np.full((units, rows), UNMEASURED))
