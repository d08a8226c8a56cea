"""The one way in which a unit's contribution is bounded.

What is kept depends on the unit's own rows alone, and not on their order. Its groups are taken in
the order of a hash until a bound is reached. A group that keeps k of the unit's n rows takes them
at even steps through their sorted values, from a start that the hash gives, so each is as likely.
"""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from noisewall.compute.arrays import Array, Ints, classify, rank
from noisewall.compute.compiled import kernel
from noisewall.errors import counted, log
from noisewall.io.reading import Section
from noisewall.io.records import repeated_key
from noisewall.privacy.records.keys import hashes, unit_keys
from noisewall.spec.fields import ContributionBounds
from noisewall.spec.model import DataSection

_ROWS_AT_ONCE = 1 << 15  # they stay in the processor's cache


def kept_counts(
    owners: Ints, columns: Sequence[Any], keys: int, counts: Array, bounds: ContributionBounds
) -> Array:
    """Return how many are kept of the records that each row stands for.

    The columns are a hash of the owner and the group, the group's `keys`, and all other values.
    """

    def keep(start: int, stop: int) -> None:
        own = order[start:stop]
        table = [owners[start:stop], *(column.take(own) for column in numbers)]
        by_all = [(str(place), "ascending") for place in range(len(table))]
        rows = pc.sort_indices(pa.record_batch(table, [*dict(by_all)]), by_all).to_numpy()
        _keep(np.column_stack(table[: 2 + keys]), rows, kept := counts.take(own), *bounds)
        counts[own] = kept

    with ThreadPoolExecutor(pl.thread_pool_size()) as pool:
        sorting, counts = pool.submit(_by_owner, owners), counts.copy()
        numbers, (owners, order) = [_comparable(pl.Series(c)) for c in columns], sorting.result()
        starts = np.unique(np.searchsorted(owners, owners[::_ROWS_AT_ONCE])).tolist()
        list(pool.map(keep, starts, [*starts[1:], len(owners)]))
    return counts


def kept_of_each(one: Ints, two: Ints, values: Sequence[Array], counts: Ints, most: int) -> Ints:
    """Return the same without groups, for units that the two halves of a hash stand for."""
    kept, bounds = counts.copy(), ContributionBounds(most, 1, most)
    if len(rows := np.flatnonzero(pl.Series(one).is_duplicated().to_numpy() | (counts > most))):
        halves = [rank(half[rows].view(np.uint64))[0] for half in (one, two)]
        columns = [column[rows] for column in (one, *values)]
        kept[rows] = kept_counts(classify(halves, len(rows))[0], columns, 0, counts[rows], bounds)
    return kept


def report_cut(found: Sequence[Section], rules: DataSection, cut: Ints, records: float) -> None:
    """Tell the steward of the units that lost records, by hash. Without max_rows, none may."""
    if len(cut) and rules.max_rows:
        lost = counted(int(records), "record")
        log.warning("%s left out, as over max_rows.", lost)
    elif len(cut):

        def own_keys(values: pl.Series) -> pl.Series:
            keys = unit_keys(values, rules.keys == "exact").cast(pl.String)
            return keys.scatter(np.flatnonzero(~np.isin(hashes(keys)[0], cut)), None)

        raise repeated_key(found, rules, own_keys, len(np.unique(cut)))


def _comparable(column: pl.Series) -> Ints:
    """Return whole numbers that tell values apart, in an order that no other value affects."""
    if column.dtype == pl.String:
        column = column.cast(pl.Enum(column.drop_nulls().unique().sort()))
    if column.dtype == pl.Float64:
        return column.to_numpy().view(np.int64)
    return column.to_physical().cast(pl.Int64).fill_null(-1).to_numpy()


def _by_owner(people: Ints) -> tuple[Ints, Ints]:
    """Return the owners in order, and their rows."""
    bits = len(people).bit_length()
    if people.min(initial=0) < 0 or people.max(initial=0) >> (63 - bits):
        order = np.argsort(people)
        return people[order], order
    order = people << bits  # sorting numbers that hold their own row is four times as fast
    order |= np.arange(len(people))
    order.sort()
    people = order >> bits
    order &= (1 << bits) - 1
    return people, order


@kernel
def _keep(table: Ints, order: Array, weights: Array, rows: int, groups: int, each: int) -> None:
    """Cut the weights. The columns are the owner, the hash and the keys, and `order` sorts them."""
    start, rows_left, groups_left = 0, rows, groups
    while start < len(order):
        first = order[start]
        if start and table[first, 0] != table[order[start - 1], 0]:
            rows_left, groups_left = rows, groups
        end, size = start + 1, weights[first]
        while end < len(order) and _are_equal(table, first, order[end]):
            size += weights[order[end]]
            end += 1
        kept = min(size, each, rows_left) if groups_left > 0 else 0
        if kept < size:
            carry = np.int64(np.uint64(table[first, 1]) % np.uint64(size))
            for place in range(start, end):
                row = order[place]
                weights[row], carry = divmod(carry + weights[row] * kept, size)
        start, rows_left, groups_left = end, rows_left - kept, groups_left - 1


@kernel
def _are_equal(table: Ints, one: int, other: int) -> bool:
    column = 0
    while column < table.shape[1] and table[one, column] == table[other, column]:
        column += 1
    return column == table.shape[1]
