"""The queries that answer a weighted workload of tables and ranges with the least squared error.

Candidates are all marginals, with each attribute whole, grouped or left out, as in HDMM.
With shares s, the least-squares error is trace(W (Σ s Q)⁻¹), where W and each Q are
Gram matrices and Kronecker products over the attributes. Where an attribute's matrices commute,
they are diagonal together, and the attribute shrinks to a few numbers, as in ResidualPlanner.
The others stay matrices. Impossible cells and bounds are not modelled.
"""

import math
from dataclasses import dataclass
from functools import reduce
from itertools import combinations, product

import numpy as np

from noisewall.compute.arrays import Array, Floats, add_by
from noisewall.errors import InputError
from noisewall.spec.rules import DETAILED, TOTAL
from noisewall.spec.schema import Schema

MAX_ORDERED_CATEGORIES = 1024

_MAX_CANDIDATES = 1024
_LARGEST_MATRIX = 128  # beyond it, an attribute is treated as if its matrices commuted
_RIDGE = 1e-9  # makes what nobody measures very wrong, but finite
_EXACT = 1e5  # the precision of an invariant
_LEAST_SHARE = 1e-4

_View = tuple[str | None, bool]  # of an attribute: its dimension or none, and whether by ranges


@dataclass(frozen=True)
class WorkloadTable:
    """A table whose mean squared error counts `weight` times.

    For the attributes in `ranges`, it has every run of categories in place of each single one.
    """

    attributes: tuple[str, ...]
    weight: float
    ranges: tuple[str, ...] = ()


@dataclass(frozen=True)
class _Factor:
    """One attribute: a matrix [block, size, size] for each view of it."""

    dimensions: list[str | None]  # that a query can count by
    grams: dict[_View, Floats]
    repeats: Floats  # of each block


class Strategy:
    """The candidate queries for a workload, and the error of any shares of them.

    A query's Gram matrix in a block is its scale there times one of a few matrices.

    Attributes:
        names: Those of the queries.
        scales: By query and block.
        workload: Its Gram matrix in each block.
        known: The same for what is known without measuring.
        power: A query's precision is its share to this power.
    """

    def __init__(
        self, schema: Schema, wanted: list[WorkloadTable], unit: str, total_is_known: bool
    ):
        factors = _factors(schema, wanted)
        candidates = list(product(*(factor.dimensions for factor in factors.values())))
        is_dense = [factor.grams[None, False].shape[1] > 1 for factor in factors.values()]

        def gram(views: list[_View], dense: bool | None = None) -> Floats:
            chosen = zip(factors.values(), views, is_dense, strict=True)
            parts = (f.grams[view] for f, view, kind in chosen if dense in (None, kind))
            return _kronecker(np.ones((1, 1, 1)), *parts)

        views = [[(name, False) for name in candidate] for candidate in candidates]
        keys = [tuple(n for n, dense in zip(c, is_dense, strict=True) if dense) for c in candidates]
        examples = dict(zip(keys, views, strict=True))
        repeats = _kronecker(np.ones(1), *(f.repeats for f in factors.values()))[:, None, None]
        workload: Floats = np.zeros(1)
        for table in wanted:
            own = {schema.source_of(name): name for name in table.attributes}
            asked = [(own.get(source), own.get(source) in table.ranges) for source in factors]
            sizes = ((len(schema.dimensions[schema.index(n)]), r) for n, r in asked if n)
            answers = math.prod(math.comb(size + 1, 2) if runs else size for size, runs in sizes)
            workload = workload + table.weight / answers * gram(asked) * repeats
        self.names = [_name(schema, candidate) for candidate in candidates]
        self.scales = np.array([gram(view, dense=False).ravel() for view in views])
        self.matrix_of_query = [list(examples).index(key) for key in keys]
        self.matrices = np.array([gram(view, dense=True)[0] for view in examples.values()])
        self.workload, self.power = workload, 1 if unit == "rho" else 2
        self.known = gram(views[0]) * _EXACT * total_is_known + _RIDGE * np.eye(workload.shape[1])

    def error(self, shares: Floats) -> float:
        """Return the weighted mean squared error, if the whole budget gave a count variance 1."""
        return self._error_and_gains(shares)[0]

    def shares_of(self, tables: list[tuple[str, ...]], weights: Floats) -> Floats:
        """Return the shares that measure these tables themselves, by their weights."""
        keys = [frozenset(name.split("*")) for name in self.names]
        shares = np.zeros(len(keys))
        for table, weight in zip(tables, weights, strict=True):
            key = frozenset(table or (TOTAL,))
            shares[keys.index(key) if key in keys else -1] += weight
        return shares / shares.sum()

    def best(self, wanted: list[WorkloadTable]) -> dict[str, float]:
        """Return the shares of the queries with the least error.

        Under zCDP the problem is convex. Under pure privacy it has a local optimum for many sets of
        queries, so the search starts from several, and then tries adding and dropping one.
        """
        count, weights = len(self.names), np.array([table.weight for table in wanted])
        tables = self.shares_of([table.attributes for table in wanted], weights)
        found = [tables, np.eye(count)[-1], self._descend(np.full(count, 1 / count))]
        if self.power == 2:
            found += [self._descend(tables), self._descend(np.sqrt(found[-1]) + tables)]
            if count <= 8 and self.matrices.shape[1] <= 16:
                sets = (c for size in range(1, count + 1) for c in combinations(range(count), size))
                starts = (np.isin(np.arange(count), chosen).astype(float) for chosen in sets)
                rough = sorted((self._descend(start, 15) for start in starts), key=self.error)
                found += map(self._descend, rough[:4])
            else:
                found.append(self._improve(min(found, key=self.error)))
        shares = min(found, key=self.error)
        return {name: float(share) for name, share in zip(self.names, shares, strict=True) if share}

    def _improve(self, shares: Floats) -> Floats:
        """Add or drop one query at a time, while that lowers the error."""
        tries = 4000 // (len(self.workload) * self.matrices.shape[1])
        while tries > 0:
            gains, single = self._error_and_gains(shares)[1], np.eye(len(shares))
            added = [shares + single[q] / 4 for q in np.argsort(-gains * (shares == 0))[:6]]
            dropped = [shares * (1 - single[q]) for q in np.flatnonzero(shares) if shares[q] < 1]
            rough = (self._descend(start, 30) for start in (added + dropped)[:tries])
            best = self._descend(min(rough, key=self.error))
            if self.error(best) > 0.999 * self.error(shares):
                break
            shares, tries = best, tries - len(added + dropped)
        return shares

    def _descend(self, shares: Floats, max_steps: int = 3000) -> Floats:
        """Return a local optimum, where more budget gains the same on every query that has some."""
        for steps in (max_steps if self.matrices.shape[1] <= 16 else min(max_steps, 120), 10):
            shares = shares / shares.sum()
            for _ in range(steps):
                gains = self._error_and_gains(shares)[1] * shares ** (self.power - 1)
                moved = shares * np.maximum(gains, 1e-300) ** (1 / (1 + self.power))
                shares, before = moved / moved.sum(), shares
                if np.abs(shares - before).max() < 1e-7:
                    break
            # A sliver is dropped, unless it is all that answers some table.
            pruned = shares * (shares >= _LEAST_SHARE)
            if self.error(pruned / pruned.sum()) < 1.01 * self.error(shares):
                shares = pruned / pruned.sum()
        return shares

    def _error_and_gains(self, shares: Floats) -> tuple[float, Floats]:
        """Return the error, and how fast it falls with each query's precision."""
        by_matrix = np.zeros((len(self.matrices), len(self.workload)))
        np.add.at(by_matrix, self.matrix_of_query, shares[:, None] ** self.power * self.scales)
        covariance = np.linalg.inv(np.tensordot(by_matrix.T, self.matrices, 1) + self.known)
        weighted = covariance @ self.workload
        slopes = np.tensordot(self.matrices, weighted @ covariance, ((1, 2), (1, 2)))
        gains = (slopes[self.matrix_of_query] * self.scales).sum(axis=1)
        return float(np.abs(np.trace(weighted, axis1=1, axis2=2)).sum()), gains


def _kronecker(*factors: Array) -> Floats:
    return reduce(np.kron, factors)


def _name(schema: Schema, candidate: tuple[str | None, ...]) -> str:
    names = [name for name in candidate if name]
    return DETAILED if names == schema.names else "*".join(names) or TOTAL


def _factors(schema: Schema, wanted: list[WorkloadTable]) -> dict[str, _Factor]:
    """Return the factor of each attribute that the workload uses."""
    used = {name for table in wanted for name in table.attributes}
    ranged = {name for table in wanted for name in table.ranges}
    factors, room = {}, _LARGEST_MATRIX
    for attribute in schema.names:
        kin = [d.name for d in schema.dimensions if schema.source_of(d.name) == attribute]
        if used.isdisjoint(kin):
            continue
        coarser = [name for name in kin[1:] if name in used or attribute in ranged]
        views = [(name, False) for name in (None, *coarser, attribute)]
        factors[attribute] = _factor(schema, attribute, views, sorted(ranged & set(kin)), room)
        room //= factors[attribute].grams[None, False].shape[1]
    if math.prod(len(factor.dimensions) for factor in factors.values()) > _MAX_CANDIDATES:
        raise InputError(
            f"[workload]: there are more than {_MAX_CANDIDATES:,} queries to choose from.\n"
            "Use fewer attributes or ranges, or list the queries under [budget.queries]."
        )
    return factors


def _factor(
    schema: Schema, attribute: str, views: list[_View], ranged: list[str], room: int
) -> _Factor:
    size, dimensions = len(schema.dimensions[schema.index(attribute)]), [name for name, _ in views]
    if len(views) == 2 and not ranged:  # the two blocks: the sum, and all contrasts
        plain = np.array([[size, 0], [1, 1]], float).reshape(2, 2, 1, 1)
        return _Factor(dimensions, dict(zip(views, plain, strict=True)), np.array([1.0, size - 1]))
    if size > MAX_ORDERED_CATEGORIES:
        raise InputError(
            f'[workload]: "{attribute}" has ranges or groupings, and more than '
            f"{MAX_ORDERED_CATEGORIES:,} categories.\nPut its values into bins."
        )
    grams = {view: _gram(schema, size, *view) for view in (*views, *((n, True) for n in ranged))}
    queries = [grams[view] for view in views]
    basis = np.linalg.eigh(sum(gram * math.pi ** (n / 7) for n, gram in enumerate(queries)))[1]
    turned = {view: basis.T @ gram @ basis for view, gram in grams.items()}
    commute = all(np.allclose(turned[v], np.diag(np.diag(turned[v])), atol=1e-7) for v in views)
    if not commute and size <= room:
        return _Factor(dimensions, {view: gram[None] for view, gram in grams.items()}, np.ones(1))
    # Directions that every query treats alike form one block.
    alike = np.array([np.diag(turned[view]) for view in views]).round(6 if commute else 0)
    _, block, repeats = np.unique(alike.T + 0.0, axis=0, return_inverse=True, return_counts=True)
    means = {view: add_by(block.ravel(), np.diag(gram)) / repeats for view, gram in turned.items()}
    grams = {view: (mean * (mean > 1e-9))[:, None, None] for view, mean in means.items()}
    return _Factor(dimensions, grams, repeats.astype(float))


def _gram(schema: Schema, size: int, name: str | None, by_ranges: bool) -> Floats:
    """Return, for each two categories, how many of a view's answers count both."""
    group = np.zeros(size, np.int64) if name is None else schema.group_of_category(name)
    if not by_ranges:
        return np.equal.outer(group, group) * 1.0
    first, last = np.minimum.outer(group, group), np.maximum.outer(group, group)
    return (first + 1.0) * (group.max() + 1 - last)
