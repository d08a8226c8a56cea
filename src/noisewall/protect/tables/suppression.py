"""Cell suppression: the rules, the further cells that protect those they hide, and the proof."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from noisewall.compute.arrays import Floats, Mask
from noisewall.errors import InputError, counted, log
from noisewall.io.display import Displayed, View, as_pandas
from noisewall.io.names import describe_path
from noisewall.protect.arguments import Names, check_choice
from noisewall.protect.notes import NOTICE, Place, check_confidential, check_outputs, write_result
from noisewall.protect.tables import jj as jj_format
from noisewall.protect.tables.cells import EMPTY, Cells
from noisewall.protect.tables.layout import Tables
from noisewall.protect.tables.marks import Marks, read_marks
from noisewall.protect.tables.moves import Demand, Windows, demands_of
from noisewall.protect.tables.ranges import feasible_ranges
from noisewall.protect.tables.reading import number_column, source_of
from noisewall.protect.tables.records import Contributions
from noisewall.protect.tables.roles import Roles
from noisewall.protect.tables.rules import NOBODY, Assessment, RuleChecker, Rules
from noisewall.protect.tables.secondary import TOLERANCE, Pattern, UnprotectableError
from noisewall.spec.options import either

_MANY = 10_000


@dataclass(frozen=True, repr=False)
class SuppressedTable(Displayed):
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

    def to_pandas(self) -> Any:
        """Return `table` as a pandas frame."""
        return as_pandas(self.table)

    def _view(self) -> View:
        note = "Its attribute report is CONFIDENTIAL, and is not shown."
        return View("Suppressed table", [NOTICE], self.table, notes=[note])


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
    id: str | None = None,
    contributor: str | None = None,
    hierarchies: Sequence[Any] = (),
    encoding: str | None = None,
    decimal: str | None = None,
    shadow: str | None = None,
    frequency: str | None = None,
    largest: Names = (),
    marks: Any = None,
    jj: Place | None = None,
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
        id: The column that says whose record it is, such as a firm's key. By default each record
            is a contributor.
        contributor: Another name for `id`.
        hierarchies: Paths or data frames with further levels. The first column of each is one of
            the records', and the others have its groups. Or "COLUMN=FILE.hrc", as for τ-Argus.
        encoding: The encoding of a text file, if it cannot be told.
        decimal: The decimal mark, "." or ",", if it cannot be told.
        shadow: The column of another amount, to which the dominance and p% rules are applied.
        frequency: If `data` is a finished table, its column of each cell's number of contributors.
        largest: That table's columns of each cell's largest contributions, from the largest down.
        marks: A path or a data frame with the dimensions and a `status`: the cells that are
            "published" already, and those that are always "suppressed".
        jj: A new JJ file for the CONFIDENTIAL problem with its solution. The report then has each
            row's number there, as `jj_cell`.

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
    contributor = either(id=id, contributor=contributor)
    tops = (largest,) if isinstance(largest, str) else tuple(largest)
    roles = Roles(value, weight, count, contributor, None, shadow, frequency, tops)
    source = source_of(encoding, decimal)
    rules = Rules(threshold, dominance, p_percent, hide_zeros, range_percent)
    rules.check(roles)
    check_choice("--cost", cost, ("value", "cells"))
    check_outputs(out, report, other=jj)
    check_confidential(report, jj)
    records = Contributions(data, tables, roles, hierarchies, source, zeros=hide_zeros)

    marked = read_marks(marks, records, source)
    problem, pattern, reach = _solved(records, rules, marked, cost, ranges)
    result = problem.result(pattern.hidden, reach, numbered=jj is not None)
    if jj is not None:
        problem.as_jj(pattern.hidden).write(Path(jj))
    # The rules' parameters would help to narrow the hidden cells, so only the report has them.
    method, settings = "cell suppression", records.layout.settings
    write_result(result.report, report, True, method=method, settings=settings | asdict(rules))
    write_result(result.table, out, method=method, settings=settings)
    return result


def _solved(
    records: Contributions, rules: Rules, marks: Marks, cost: str, ranges: bool, widen: bool = True
) -> tuple["_Problem", Pattern, Floats]:
    """Return a problem, its pattern, and how far each hidden cell can fall and rise."""
    problem = _Problem(records, rules, marks, cost, widen)
    if problem.exposed and widen:  # The second try has the same cells.
        log.warning(
            "%s marked as published, and not protected.",
            counted(problem.exposed, "sensitive cell is", "sensitive cells are"),
        )
    try:
        pattern = problem.solve()
        reach = problem.verify(pattern) if ranges else np.full((2, len(records.cells)), np.nan)
    except UnprotectableError as error:
        if not (widen and marks.hidden.any()):
            raise problem.refusal(error.cell) from None
        # The secondary cells of an earlier output never had a range of their own.
        found = _solved(records, rules, marks, cost, ranges, widen=False)
        log.warning(
            "The cells that are marked as published leave no room for the range of some that are "
            "marked as suppressed. So marked cells are hidden, but only sensitive ones get a range."
        )
        return found
    return problem, pattern, reach


class _Problem:
    """How far each sensitive cell must be able to move, and the search for a pattern.

    With `widen`, a cell that is marked as hidden counts as sensitive.
    """

    def __init__(
        self, records: Contributions, rules: Rules, marks: Marks, cost: str, widen: bool
    ) -> None:
        self._records, self._cells = records, records.cells
        self._published, self._always_hidden = marks
        self._assess = RuleChecker(records, rules)
        found = self._assess(records.cells.members)
        self.exposed = int(np.count_nonzero(found.level[marks.published]))
        is_wished = marks.hidden & (found.level == 0) & widen
        level = np.where(is_wished, self._assess.marked_levels(found.value), found.level)
        rule = np.where(is_wished, "marked", found.rule)
        self._found = found = replace(found, level=level * ~marks.published, rule=rule)
        # A table of losses alone is the mirror image of one of gains.
        self._value = records.totals(amount := records.rows.amount)
        self._sign = -1 if (amount <= 0).all() and amount.any() else 1
        self._costs = np.where(marks.published, np.inf, _costs(self._cells, found, cost))
        self._listed = records.cells.listings > 0
        # What linked tables cut out between them is protected like a cell, unless it is empty.
        self._rise = np.where(self._listed | (found.contributors > 0), found.level, 0)
        # Where zeros are published, everyone knows that a hidden count is at least 1.
        least = self._listed & records.roles.is_count & (not rules.hide_zeros)
        self._slack = found.value - least
        self._fall = np.minimum(self._rise, self._slack) * (not records.roles.is_count)

    def solve(self) -> Pattern:
        """Return a pattern of hidden cells that meets every demand at little cost."""
        fixed = (self._rise > 0) | ~self._listed | self._always_hidden
        if (sensitive := np.count_nonzero(self._rise)) > _MANY:
            log.info("protecting %s sensitive cells may take many minutes.", f"{sensitive:,}")
        # Named by their first cells, so that the order of the records cannot change the pattern.
        sole = self._found.sole
        _, firsts, insider = np.unique(sole, return_index=True, return_inverse=True)
        insiders = np.where(sole == NOBODY, NOBODY, firsts[insider])
        pattern = Pattern(
            Windows(self._cells, self._slack), fixed, self._costs, self._slack, insiders
        )
        # No insider can be kept from a cell's lower end, or from the empty cells around its own.
        is_filled = self._found.contributors > 0
        filled = demands_of(self._rise * is_filled, against_insiders=True)
        pattern.meet(filled + demands_of(self._rise * ~is_filled) + demands_of(-self._fall))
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
            for demand in demands_of(self._rise * short):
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

    def refusal(self, cell: int) -> InputError:
        """Return the error for a cell that those marked as published give away."""
        rows = self._records.layout.frame(rows=self._cells.of_row == cell).to_dicts()
        name = describe_path(rows[0], [*rows[0]]) if rows else "a combination of the linked tables"
        return InputError(
            f"no way was found to protect {name}, beside the cells that are marked as published.\n"
            "Mark fewer, or mark this one as published too if it can be worked out already."
        )

    def as_jj(self, hidden: Mask) -> jj_format.Problem:
        """Return the problem with its solution. A JJ file needs a bound where we have none."""
        status = np.select(
            [self._rise > 0, hidden, self._published],
            [jj_format.PRIMARY, jj_format.SECONDARY, jj_format.PUBLISHED],
            jj_format.SAFE,
        )
        room = np.full(len(status), 2 * max(self._found.value.max(), self._rise.max()))
        low, high = self._ends(-self._slack, room)
        falls, rises = (self._fall, self._rise)[:: self._sign]
        cost = np.where(self._published, 0, np.round(self._costs)) * self._listed
        return jj_format.Problem(
            self._value, cost, status, low, high, falls, rises, 0 * room, self._cells.equations
        )

    def _ends(self, down: Floats, up: Floats) -> list[Floats]:
        """Return the least and the greatest values, given changes to the amounts' sizes."""
        return [self._value + self._sign * change for change in (down, up)[:: self._sign]]

    def result(self, hidden: Mask, reach: Floats, numbered: bool) -> SuppressedTable:
        records, by_row, value = self._records, self._cells.by_row, self._value
        heading, whole = records.roles.heading, records.whole
        table = records.layout.frame(
            number_column(heading, by_row(np.where(hidden, np.nan, value)), whole),
            pl.Series("status", ["published", "suppressed"]).gather(by_row(hidden.astype(int))),
        )

        def ends(prefix: str, down: Floats, up: Floats, shown: Mask) -> Iterator[pl.Series]:
            for name, numbers in zip(("low", "high"), self._ends(down, up), strict=True):
                numbers = np.where(shown, np.round(numbers, 9) + 0.0, np.nan)
                yield number_column(prefix + name, by_row(numbers, np.nan), False)

        is_primary = self._rise > 0
        statuses = pl.Series("status", ["published", "secondary", "primary"])
        report = records.layout.frame(
            number_column(heading, by_row(value), whole),
            statuses.gather(by_row(hidden.astype(np.int64) + is_primary)),
            pl.Series("rule", by_row(self._found.rule, None).tolist(), pl.String),
            number_column("contributors", by_row(self._found.contributors), True),
            *ends("needed_", -self._fall, self._rise, is_primary),
            *ends("", reach[0], reach[1], hidden),
            *[pl.Series("jj_cell", self._cells.of_row).replace(EMPTY, None)] * numbered,
        )
        return SuppressedTable(table, report)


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
