"""Cell suppression: the rules, the further cells that protect those they hide, and the proof."""

import logging
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import polars as pl

from noisewall.compute.arrays import Floats, Mask
from noisewall.errors import InputError, quoted, suggestion
from noisewall.protect.tables.cells import Cells
from noisewall.protect.tables.layout import Tables, parse_tables
from noisewall.protect.tables.moves import Demand
from noisewall.protect.tables.outputs import Place, check_outputs, write
from noisewall.protect.tables.ranges import feasible_ranges
from noisewall.protect.tables.reading import number_column, source_of
from noisewall.protect.tables.records import Contributions, Roles, read_records
from noisewall.protect.tables.rules import NOBODY, Judge, Rules, Verdict
from noisewall.protect.tables.secondary import TOLERANCE, Pattern

_log = logging.getLogger("noisewall")

_MANY = 10_000
_COSTS = ("value", "cells")
_REPORTED = ("status", "rule", "contributors", "needed_low", "needed_high", "low", "high")


@dataclass(frozen=True)
class SuppressedTable:
    table: pl.DataFrame  # may be published
    report: pl.DataFrame  # CONFIDENTIAL


def suppress_table(
    data: Any,
    tables: Tables,
    *,
    out: Place | None = None,
    report: Place | None = None,
    threshold: int | None = None,
    dominance: Sequence[tuple[int, float]] = (),
    p_percent: float | None = None,
    hide_zeros: bool = False,
    range_percent: float = 10,
    cost: str = "value",
    ranges: bool = True,
    value: str | None = None,
    weight: str | None = None,
    count: str | None = None,
    contributor: str | None = None,
    hierarchies: Sequence[Any] = (),
    encoding: str | None = None,
    decimal: str | None = None,
) -> SuppressedTable:
    """Tabulate records, and hide the sensitive cells and enough others. No formal guarantee.

    For each sensitive cell, some table that agrees with all that is published puts the cell at
    either end of its protection range.
    """
    shapes, roles = parse_tables(tables), Roles(value, weight, count, contributor)
    rules = Rules(threshold, dominance, p_percent, hide_zeros, range_percent)
    rules.check(roles)
    if cost not in _COSTS:
        raise InputError(f"the cost {quoted(cost)} is unknown.\n{suggestion(cost, _COSTS)}")
    check_outputs(shapes, (roles.heading, *_REPORTED), out, report)
    source = source_of(encoding, decimal)
    records = read_records(data, shapes, roles, hierarchies, source, with_empty_cells=hide_zeros)

    problem = _Problem(records, rules)
    pattern = problem.solve(cost)
    reach = problem.verify(pattern) if ranges else np.full((2, len(records.cells)), np.nan)
    result = problem.result(pattern.hidden, reach)
    # The rules' parameters would help to narrow the hidden cells, so only the report has them.
    write(result.report, report, "cell suppression", shapes, asdict(rules), confidential=True)
    write(result.table, out, "cell suppression", shapes, {})
    return result


class _Problem:
    def __init__(self, records: Contributions, rules: Rules) -> None:
        self._records, self._cells = records, records.cells
        self._judge = Judge(records, rules)
        self._verdict = verdict = self._judge(records.cells.members)
        self._listed = records.cells.listings > 0
        # What linked tables cut out between them is protected like a cell, unless it is empty.
        self._rise = np.where(self._listed | (verdict.contributors > 0), verdict.level, 0)
        # Where zeros are published, everyone knows that a hidden count is at least 1.
        self._room = verdict.value - (
            self._listed & records.roles.is_count & (not rules.hide_zeros)
        )
        self._fall = np.minimum(self._rise, self._room) * (not records.roles.is_count)

    def solve(self, cost: str) -> Pattern:
        fixed = (self._rise > 0) | ~self._listed
        if (sensitive := np.count_nonzero(self._rise)) > _MANY:
            _log.info("protecting %s sensitive cells may take many minutes.", f"{sensitive:,}")
        costs = _costs(self._cells, self._verdict, cost)
        # Named by their first cells, so that the order of the records cannot change the pattern.
        sole = self._verdict.sole
        _, firsts, insider = np.unique(sole, return_index=True, return_inverse=True)
        insiders = np.where(sole == NOBODY, NOBODY, firsts[insider])
        pattern = Pattern(self._cells, fixed, costs, self._room, insiders)
        # No insider can be kept from a cell's lower end, or from the empty cells around its own.
        is_filled = self._verdict.contributors > 0
        pattern.meet(
            _demands(self._rise * is_filled, against_insiders=True)
            + _demands(self._rise * ~is_filled)
            + _demands(-self._fall)
        )
        self._protect_unions(pattern)
        pattern.improve()
        self._protect_unions(pattern)
        return pattern

    def verify(self, pattern: Pattern) -> Floats:
        """[side, cell]: how far each hidden cell can move, after any repair that this calls for."""
        while True:
            hidden = pattern.hidden
            bounds = np.where(hidden, -self._room, 0), np.where(hidden, np.inf, 0)
            wanted = hidden & (self._listed | (self._rise > 0))
            low, high = feasible_ranges(self._cells.equations, *bounds, wanted)
            enough = 1 - TOLERANCE
            short = (high < self._rise * enough) | (-low < self._fall * enough)
            if not short.any():
                return np.array([low, high])
            before = hidden.sum()
            for demand in _demands(self._rise * short):
                pattern.surround(demand)
            if pattern.hidden.sum() == before:
                raise InputError(
                    "the amounts differ too much in size for their ranges to be verified.\n"
                    "Round them, so that the smallest become zero."
                )
            self._protect_unions(pattern)

    def _protect_unions(self, pattern: Pattern) -> None:
        """The hidden parts of a sum are known together, so together they must pass the rules."""
        if self._judge.counts_people:  # a count that may reach the threshold takes its unions along
            return
        parts = self._cells.parts[np.flatnonzero(self._cells.parts @ self._rise)]
        while True:
            unions = parts.multiply(pattern.hidden).tocsr()
            unions.eliminate_zeros()
            sizes = np.diff(unions.indptr)
            unions = unions[np.flatnonzero((sizes > 1) & (sizes < np.diff(parts.indptr)))]
            if unions.shape[0] == 0:
                return
            levels = self._judge(unions @ self._cells.members).level
            cells = np.split(unions.indices, unions.indptr[1:-1])
            demands = (
                Demand(tuple(sorted(cells[union].tolist())), levels[union])
                for union in np.flatnonzero(levels)
            )
            if not pattern.meet(demands):
                return

    def result(self, hidden: Mask, reach: Floats) -> SuppressedTable:
        records, by_row, value = self._records, self._cells.by_row, self._verdict.value
        labels, heading, whole = records.layout.labels(), records.roles.heading, records.whole
        is_hidden = pl.Series(by_row(hidden))
        values = number_column(heading, by_row(value), whole)
        table = labels.with_columns(
            pl.when(~is_hidden).then(values).alias(heading),
            status=pl.when(is_hidden).then(pl.lit("suppressed")).otherwise(pl.lit("published")),
        )

        def ends(name: str, changes: Floats, shown: Mask) -> pl.Series:
            numbers = np.where(shown, np.round(value + changes, 9), np.nan)
            return number_column(name, by_row(numbers, np.nan), False)

        is_primary = self._rise > 0
        statuses = pl.Series("status", ["published", "secondary", "primary"])
        report = labels.with_columns(
            values,
            statuses.gather(by_row(hidden.astype(np.int64) + is_primary)),
            pl.Series("rule", by_row(self._verdict.rule, None).tolist(), pl.String),
            number_column("contributors", by_row(self._verdict.contributors), True),
            ends("needed_low", -self._fall, is_primary),
            ends("needed_high", self._rise, is_primary),
            ends("low", reach[0], hidden),
            ends("high", reach[1], hidden),
        )
        return SuppressedTable(table, report)


def _demands(changes: Floats, against_insiders: bool = False) -> list[Demand]:
    cells = np.flatnonzero(changes).tolist()
    return [Demand((cell,), changes[cell], against_insiders) for cell in cells]


def _costs(cells: Cells, verdict: Verdict, cost: str) -> Floats:
    """Of hiding each cell, from 1 up. The measure that was not chosen breaks ties."""
    value = verdict.value
    if not value.any():
        return np.maximum(cells.listings, 1.0)
    if cost == "cells":
        each = 1 + 0.01 * np.log1p(value) / np.log1p(value.max())
    else:
        each = 1 + value / max(np.median(value[value > 0]) / 100, value.max() / 1e7)
    return each * np.maximum(cells.listings, 1)
