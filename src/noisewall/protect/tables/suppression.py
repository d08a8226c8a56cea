"""Cell suppression: the rules, the further cells that protect those they hide, and the proof."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import polars as pl

from noisewall.compute.arrays import Floats, Mask
from noisewall.errors import InputError, log
from noisewall.protect.arguments import check_choice
from noisewall.protect.notes import Place, check_outputs, write_result
from noisewall.protect.tables.cells import Cells
from noisewall.protect.tables.layout import Tables
from noisewall.protect.tables.moves import Demand
from noisewall.protect.tables.ranges import feasible_ranges
from noisewall.protect.tables.reading import number_column, source_of
from noisewall.protect.tables.records import Contributions, Roles
from noisewall.protect.tables.rules import NOBODY, Assessment, RuleChecker, Rules
from noisewall.protect.tables.secondary import TOLERANCE, Pattern

_MANY = 10_000


@dataclass(frozen=True)
class SuppressedTable:
    """What `suppress_table` returns. Both frames have a row for each cell and margin.

    A column whose name a dimension has taken gets `cell_` before it, as in `cell_status`.

    Attributes:
        table: The values, null where hidden, and a `status` of "published" or "suppressed". It
            may be published.
        report: The true values, with each cell's `status`, `rule` and `contributors`. It gives
            the range that a cell needs as `needed_low` and `needed_high`, and the one that it has
            as `low` and `high`. It is CONFIDENTIAL.

    Example:
        >>> import polars as pl
        >>> from noisewall import protect
        >>> shops = pl.DataFrame({"town": ["Ash", "Elm", "Elm", "Elm"]})
        >>> protect.suppress_table(shops, "town", threshold=3).report["status"].to_list()
        ['published', 'primary', 'secondary']
    """

    table: pl.DataFrame
    report: pl.DataFrame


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

    Args:
        data: The records, as a path or a data frame.
        tables: A table such as "region/town,sector", or a list of linked ones. A comma parts the
            dimensions, and a slash the levels of one, from the top down.
        out: A new file for the result, such as a .csv or a .parquet. A note goes with it.
        report: A new file for the CONFIDENTIAL report.
        threshold: The fewest contributors that a safe cell has.
        dominance: Pairs (n, k). In a safe cell, the n largest contributions make at most k%.
        p_percent: In a safe cell, the second largest contributor cannot tell the largest within
            this percentage.
        hide_zeros: Whether zero and empty cells are sensitive too.
        range_percent: The protection range of an amount that is under the threshold.
        cost: What to hide least of: "value" or "cells".
        ranges: Whether to compute and verify the range of every hidden cell.
        value: The column of amounts to sum. By default records are counted.
        weight: The column of survey weights.
        count: The column that says how many records a row stands for.
        contributor: The column that says whose record it is, such as a firm's key. By default each
            record is a contributor.
        hierarchies: Paths or data frames with further levels. The first column of each is one of
            the records', and the others have its groups.
        encoding: The encoding of a text file, if it cannot be told.
        decimal: The decimal mark, "." or ",", if it cannot be told.

    Returns:
        A `SuppressedTable`, with the `table` to publish and the CONFIDENTIAL `report`.

    Raises:
        InputError: The data or a rule is wrong, the tables are too large, or an output exists.
        StorageError: A file cannot be written.

    Example:
        >>> import polars as pl
        >>> from noisewall import protect
        >>> shops = pl.DataFrame({"id": range(11), "town": ["Ash"] + ["Elm"] * 4 + ["Oak"] * 6})
        >>> protect.suppress_table(shops, "town", threshold=3).table["count"].to_list()
        [11, None, None, 6]
    """
    roles, source = Roles(value, weight, count, contributor), source_of(encoding, decimal)
    rules = Rules(threshold, dominance, p_percent, hide_zeros, range_percent)
    rules.check(roles)
    check_choice("--cost", cost, ("value", "cells"))
    check_outputs(out, report)
    records = Contributions(data, tables, roles, hierarchies, source, zeros=hide_zeros)

    problem = _Problem(records, rules)
    pattern = problem.solve(cost)
    reach = problem.verify(pattern) if ranges else np.full((2, len(records.cells)), np.nan)
    result = problem.result(pattern.hidden, reach)
    # The rules' parameters would help to narrow the hidden cells, so only the report has them.
    method, settings = "cell suppression", records.layout.settings
    write_result(result.report, report, True, method=method, settings=settings | asdict(rules))
    write_result(result.table, out, method=method, settings=settings)
    return result


class _Problem:
    """How far each sensitive cell must be able to move, and the search for a pattern."""

    def __init__(self, records: Contributions, rules: Rules) -> None:
        self._records, self._cells = records, records.cells
        self._assess = RuleChecker(records, rules)
        self._found = found = self._assess(records.cells.members)
        self._listed = records.cells.listings > 0
        # What linked tables cut out between them is protected like a cell, unless it is empty.
        self._rise = np.where(self._listed | (found.contributors > 0), found.level, 0)
        # Where zeros are published, everyone knows that a hidden count is at least 1.
        least = self._listed & records.roles.is_count & (not rules.hide_zeros)
        self._slack = found.value - least
        self._fall = np.minimum(self._rise, self._slack) * (not records.roles.is_count)

    def solve(self, cost: str) -> Pattern:
        """Return a pattern of hidden cells that meets every demand at little `cost`."""
        fixed = (self._rise > 0) | ~self._listed
        if (sensitive := np.count_nonzero(self._rise)) > _MANY:
            log.info("protecting %s sensitive cells may take many minutes.", f"{sensitive:,}")
        costs = _costs(self._cells, self._found, cost)
        # Named by their first cells, so that the order of the records cannot change the pattern.
        sole = self._found.sole
        _, firsts, insider = np.unique(sole, return_index=True, return_inverse=True)
        insiders = np.where(sole == NOBODY, NOBODY, firsts[insider])
        pattern = Pattern(self._cells, fixed, costs, self._slack, insiders)
        # No insider can be kept from a cell's lower end, or from the empty cells around its own.
        is_filled = self._found.contributors > 0
        filled = _demands(self._rise * is_filled, against_insiders=True)
        pattern.meet(filled + _demands(self._rise * ~is_filled) + _demands(-self._fall))
        self._protect_unions(pattern)
        pattern.improve()
        self._protect_unions(pattern)
        return pattern

    def verify(self, pattern: Pattern) -> Floats:
        """Return how far each hidden cell can fall and rise. Hide more if that is too little."""
        while True:
            hidden = pattern.hidden
            bounds = np.where(hidden, -self._slack, 0), np.where(hidden, np.inf, 0)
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
        """Protect the hidden parts of each sum as one cell, since their total is known."""
        if self._assess.counts_people:  # If a count may reach the threshold, so may its unions.
            return
        parts = self._cells.parts[np.flatnonzero(self._cells.parts @ self._rise)]
        while True:
            unions = parts.multiply(pattern.hidden).tocsr()
            unions.eliminate_zeros()
            sizes = np.diff(unions.indptr)
            unions = unions[np.flatnonzero((sizes > 1) & (sizes < np.diff(parts.indptr)))]
            if unions.shape[0] == 0:
                return
            levels = self._assess(unions @ self._cells.members).level
            cells = np.split(unions.indices, unions.indptr[1:-1])
            sensitive = np.flatnonzero(levels)
            demands = (Demand(tuple(sorted(cells[at].tolist())), levels[at]) for at in sensitive)
            if not pattern.meet(demands):
                return

    def result(self, hidden: Mask, reach: Floats) -> SuppressedTable:
        records, by_row, value = self._records, self._cells.by_row, self._found.value
        heading, whole = records.roles.heading, records.whole
        table = records.layout.frame(
            number_column(heading, by_row(np.where(hidden, np.nan, value)), whole),
            pl.Series("status", ["published", "suppressed"]).gather(by_row(hidden.astype(int))),
        )

        def ends(name: str, changes: Floats, shown: Mask) -> pl.Series:
            numbers = np.where(shown, np.round(value + changes, 9), np.nan)
            return number_column(name, by_row(numbers, np.nan), False)

        is_primary = self._rise > 0
        statuses = pl.Series("status", ["published", "secondary", "primary"])
        report = records.layout.frame(
            number_column(heading, by_row(value), whole),
            statuses.gather(by_row(hidden.astype(np.int64) + is_primary)),
            pl.Series("rule", by_row(self._found.rule, None).tolist(), pl.String),
            number_column("contributors", by_row(self._found.contributors), True),
            ends("needed_low", -self._fall, is_primary),
            ends("needed_high", self._rise, is_primary),
            ends("low", reach[0], hidden),
            ends("high", reach[1], hidden),
        )
        return SuppressedTable(table, report)


def _demands(changes: Floats, against_insiders: bool = False) -> list[Demand]:
    cells = np.flatnonzero(changes).tolist()
    return [Demand((cell,), changes[cell], against_insiders) for cell in cells]


def _costs(cells: Cells, found: Assessment, cost: str) -> Floats:
    """Return the cost of hiding each cell, from 1 up. The measure not chosen breaks ties."""
    value = found.value
    if not value.any():
        return np.maximum(cells.listings, 1.0)
    if cost == "cells":
        each = 1 + 0.01 * np.log1p(value) / np.log1p(value.max())
    else:
        each = 1 + value / max(np.median(value[value > 0]) / 100, value.max() / 1e7)
    return each * np.maximum(cells.listings, 1)
