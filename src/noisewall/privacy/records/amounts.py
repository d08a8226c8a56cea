"""From records that have amounts to their exact counts and sums, which one process holds."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, islice
from threading import Lock
from typing import Any, NamedTuple, TypeVar

import numpy as np

from noisewall.compute.arrays import Array, Floats, Histogram, Ints
from noisewall.errors import InputError, KernelError, counted, log
from noisewall.io.leaves import LeafFinder
from noisewall.io.reading import Section
from noisewall.io.records import RECORDS, check_total, counted_batches
from noisewall.io.table import joined
from noisewall.privacy.amount_sums import MAX_RECORDS, add_records, gain
from noisewall.privacy.records.bounding import kept_of_each, report_cut
from noisewall.privacy.records.coding import Coder
from noisewall.privacy.records.keys import hashes
from noisewall.spec.amounts import WEIGHT, amounts_of
from noisewall.spec.facts import Facts
from noisewall.spec.questions import AmountQuery

_BATCHES_AT_ONCE = 4  # Each name of a place is looked up once for all of them.

_Result = TypeVar("_Result")


class AmountRows(NamedTuple):
    counts: Histogram  # with an entry for each row, in any order
    values: dict[str, Floats]  # in steps, or NaN


def each_batch(
    facts: Facts, found: Sequence[Section], use: Callable[[AmountRows], _Result], cores: int = 1
) -> list[_Result]:
    """Return what `use` makes of each batch of the rows that are kept. With keys, there is one."""
    rules, amounts, finder = facts.spec.data, amounts_of(facts.spec), LeafFinder(facts.geography)
    sizes: list[int] = []

    def read(section: Section) -> Iterator[list[Array]]:
        batches = counted_batches([section], rules.count)
        for table in (joined([first, *islice(batches, _BATCHES_AT_ONCE - 1)]) for first in batches):
            coder, counts = Coder(table, rules), table[RECORDS].to_numpy()
            sizes.append(int(counts.sum()))
            if sum(sizes) > MAX_RECORDS:
                raise InputError(
                    f"{table.name}: amounts and weights take at most {MAX_RECORDS:,} records.\n"
                    "Release the file in parts, or release counts alone."
                )
            columns = [coder.leaves(finder), coder.cells(facts.schema), counts]
            columns += map(coder.amounts, amounts.values())
            columns += hashes(coder.keys(rules.id)) if rules.id else ()
            yield columns if coder.fits.all() else [column[coder.fits] for column in columns]

    def used(columns: list[Array]) -> _Result:
        return use(
            AmountRows(Histogram(*columns[:3]), dict(zip(amounts, columns[3:], strict=True)))
        )

    with ThreadPoolExecutor(cores) as pool:
        parts: list[list[Any]] = [
            *pool.map(lambda own: [*map(list if rules.id else used, read(own))], found)
        ]
    check_total(sum(sizes), found[-1].request.name)
    if not rules.id:
        return [*chain(*parts)]
    leaf, cell, count, *values, one, two = map(np.concatenate, zip(*chain(*parts), strict=True))
    columns = [leaf, *np.atleast_2d(cell.T), *values]
    kept = kept_of_each(one, two, columns, count, rules.max_rows or 1)
    report_cut(found, rules, one[kept < count], (count - kept).sum())
    return [used([leaf, cell, kept, *values])]


class AmountTotals:
    """The exact totals of some queries. Each table is summed once, at its lowest level."""

    def __init__(self, facts: Facts, queries: Sequence[AmountQuery]) -> None:
        self._facts, self._queries, self._amounts = facts, queries, amounts_of(facts.spec)
        self._sums: dict[AmountQuery, tuple[Ints, Ints, Lock]] = {}
        self._clamped: list[tuple[str, int]] = []
        for query in sorted(queries, key=lambda own: (-own.depth, -len(own.by))):
            knots, amount = np.array(query.knots, float), self._amounts[query.amount]
            spans = query.knots and knots[0] <= amount.low < amount.high <= knots[-1]
            if query.knots and not (
                spans and (np.diff(knots) > 0).all() and np.isfinite(knots).all()
            ):
                raise KernelError("the knots must rise from one bound to the other")
            if self._source(query) is None:
                geography, rows = facts.geography, len(facts.schema.marginal(query.by))
                sums = np.zeros((geography.size(query.depth) * rows, len(knots) + 1), np.int64)
                self._sums[query] = (
                    sums,
                    geography.ancestors(query.depth, geography.lowest) * rows,
                    Lock(),
                )

    def add(self, rows: AmountRows) -> Histogram:
        """Clamp and add some rows, and return their counts."""
        (leaf, cell, count), values = rows.counts, {}
        for name, own in rows.values.items():
            values[name] = own.clip(self._amounts[name].low, self._amounts[name].high)
            self._clamped.append(
                (name, int(count[(own < values[name]) | (own > values[name])].sum()))
            )
        weights = self._facts.spec.weights
        for query, (sums, firsts, lock) in self._sums.items():
            amount, table = self._amounts[query.amount], self._facts.schema.marginal(query.by)
            groups = firsts[leaf] + table.row_of_cell[cell] if query.by else firsts[leaf]
            masses = (
                values[WEIGHT] / weights.cap if weights and not amount.is_weight else np.zeros(0)
            )
            knots = np.array(query.knots or (amount.centre, gain(amount)), float)
            with lock:
                add_records(sums, groups, count, masses, values[amount.name], knots)
        return Histogram.tally(leaf, cell, count)

    def exact(self) -> list[Ints]:
        """Return each query's totals over its divisor, by unit, row and column."""
        for name in self._amounts:
            if clamped := sum(number for own, number in self._clamped if own == name):
                log.warning('"%s" is clamped in %s.', name, counted(clamped, "record"))
        found, geography, marginal = [], self._facts.geography, self._facts.schema.marginal
        for query in self._queries:
            source = self._source(query) or query
            sums, table = self._sums[source][0], marginal(query.by)
            sums = sums.reshape(geography.size(source.depth), -1, sums.shape[1])
            sums = (
                sums
                if query.depth == source.depth
                else geography.add_up(sums, query.depth, source.depth)
            )
            totals = np.full((len(sums), len(table), sums.shape[2]), query.divisor // 2)
            for fine, row in enumerate(table.row_of_cell[marginal(source.by).first_cell]):
                totals[:, row] += sums[:, fine]
            found.append(np.floor_divide(totals, query.divisor, out=totals))
        return found

    def _source(self, query: AmountQuery) -> AmountQuery | None:
        """Return a query that is summed, and of which this one is a sum."""
        alike = (
            own for own in self._sums if (own.amount, own.knots) == (query.amount, query.knots)
        )
        return next(
            (own for own in alike if own.depth >= query.depth and {*query.by} <= {*own.by}), None
        )
