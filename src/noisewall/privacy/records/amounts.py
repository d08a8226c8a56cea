"""From records that have amounts to their exact counts and sums. The records are held in memory."""

from collections import ChainMap, defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import numpy as np

from noisewall.compute.arrays import Array, Floats, Histogram, Ints
from noisewall.errors import InputError, KernelError, counted, log
from noisewall.io.leaves import LeafFinder
from noisewall.io.reading import Section
from noisewall.io.records import RECORDS, check_total, counted_batches
from noisewall.privacy.amount_sums import MAX_RECORDS, add_records, gain
from noisewall.privacy.records.bounding import kept_of_each, report_cut
from noisewall.privacy.records.coding import Coder
from noisewall.privacy.records.keys import hashes
from noisewall.spec.amounts import WEIGHT, amounts_of
from noisewall.spec.facts import Facts
from noisewall.spec.questions import AmountQuery


@dataclass(frozen=True)
class AmountRows:
    facts: Facts
    leaf: Ints
    cell: Ints
    count: Ints
    values: dict[str, Floats]  # in steps and within the bounds, or NaN

    def histogram(self) -> Histogram:
        return Histogram.tally(self.leaf, self.cell, self.count)

    def totals(self, queries: Sequence[AmountQuery], cores: int) -> list[Ints]:
        """Return each query's totals by unit, row and column, over its divisor."""
        add_up = self.facts.geography.add_up

        def at_each_depth(alike: list[AmountQuery]) -> dict[AmountQuery, Ints]:
            sums, depth, found = self._exact(alike[0]), alike[0].depth, {}
            for query in alike:
                sums = sums if query.depth == depth else add_up(sums, query.depth, depth)
                found[query], depth = (sums + query.divisor // 2) // query.divisor, query.depth
            return found

        groups = defaultdict(list)
        for query in sorted(queries, key=lambda own: -own.depth):
            groups[query.amount, query.by, query.knots].append(query)
        with ThreadPoolExecutor(cores) as pool:
            found = ChainMap(*pool.map(at_each_depth, groups.values()))
        return [found[query] for query in queries]

    def _exact(self, query: AmountQuery) -> Ints:
        amount, geography = amounts_of(self.facts.spec)[query.amount], self.facts.geography
        knots, table = np.array(query.knots, float), self.facts.schema.marginal(query.by)
        spans = query.knots and knots[0] <= amount.low < amount.high <= knots[-1]
        if query.knots and not (spans and (np.diff(knots) > 0).all() and np.isfinite(knots).all()):
            raise KernelError("the knots must rise from one bound to the other")
        sums = np.zeros((geography.size(query.depth), len(table), len(knots) + 1), np.int64)
        groups = (geography.ancestors(query.depth, geography.lowest) * len(table))[self.leaf]
        groups += table.row_of_cell[self.cell] if query.by else 0
        weights = None if amount.is_weight else self.facts.spec.weights
        masses = self.values[WEIGHT] / weights.cap if weights else np.zeros(0)
        knots = knots if query.knots else np.array([amount.centre, gain(amount)])
        flat = sums.reshape(-1, sums.shape[2])
        add_records(flat, groups, self.count, masses, self.values[amount.name], knots)
        return sums


def read_amounts(facts: Facts, found: Sequence[Section], cores: int = 1) -> AmountRows:
    """Return the rows that are kept, with their amounts clamped."""
    rules, amounts = facts.spec.data, amounts_of(facts.spec).values()
    with ThreadPoolExecutor(cores) as pool:
        parts = pool.map(partial(_read, facts, LeafFinder(facts.geography)), found)
        batches = [batch for part in parts for batch in part]
    _check_size(total := sum(batch[0].item() for batch in batches), found[-1])
    check_total(total, found[-1].request.name)
    _, leaf, cell, count, *values = map(np.concatenate, zip(*batches, strict=True))
    for amount, own in zip(amounts, values, strict=False):
        np.multiply(own.clip(-1e200, 1e200, out=own), float(1 / amount.step), out=own)
        if clamped := int(count[(own < amount.low) | (own > amount.high)].sum()):
            log.warning('"%s" is clamped in %s.', amount.name, counted(clamped, "record"))
        own.clip(amount.low, amount.high, out=own)
    if rules.id:
        *values, one, two = values
        columns = [leaf, *np.atleast_2d(cell.T), *values]
        kept = kept_of_each(one, two, columns, count, rules.max_rows or 1)
        report_cut(found, rules, one[kept < count], (count - kept).sum())
        count = kept
    return AmountRows(
        facts, leaf, cell, count, dict(zip(amounts_of(facts.spec), values, strict=True))
    )


def _read(facts: Facts, finder: LeafFinder, section: Section) -> list[list[Array]]:
    """Return each batch's number of records, and then the columns of those that fit."""
    rules, batches, total = facts.spec.data, [], 0
    for table in counted_batches([section], rules.count):
        coder, counts = Coder(table, rules), table[RECORDS].to_numpy()
        _check_size(total := total + counts.sum(), section)
        columns = [coder.leaves(finder), coder.cells(facts.schema), counts]
        columns += map(coder.amounts, amounts_of(facts.spec).values())
        columns += hashes(coder.keys(rules.id)) if rules.id else ()
        fits = slice(None) if coder.fits.all() else coder.fits
        batches.append([counts.sum(keepdims=True), *(column[fits] for column in columns)])
    return batches


def _check_size(records: float, section: Section) -> None:
    if records > MAX_RECORDS:
        raise InputError(
            f"{section.request.name}: amounts and weights take at most {MAX_RECORDS:,} records.\n"
            "Release the file in parts, or release counts alone."
        )
