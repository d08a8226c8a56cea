"""Rows of noisy or public values, and the steps that filter, order and summarise them.

These are post-processing, so they cost nothing. Each step also carries the intervals along.
"""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import polars as pl

from noisewall.compute.arrays import Floats
from noisewall.sql.estimates import critical_value
from noisewall.sql.joins import call_sql
from noisewall.sql.ranges import Range, settled
from noisewall.sql.terms import SHEET, SqlColumn, Term, run_sql

Ends = Callable[[float], Range]  # from the probability of a miss to each row's interval

_EVERY_ROW = f"FROM {SHEET} WHERE TRY(TRUE) ORDER BY place"


class Keep(NamedTuple):
    """Filter, order or join the rows, by the clauses from FROM on. Their order is `place`."""

    sql: str
    table: str = SHEET


class Reduction(NamedTuple):
    """A column that an aggregate or a window function makes."""

    column: SqlColumn
    function: str
    argument: Term | None = None
    further: tuple[str, ...] = ()  # SQL for constant arguments
    over: str = ""

    def sql(self, value: str = "") -> str:
        first = value or (f"TRY({self.argument.sql})" if self.argument else "")
        return call_sql(self.function, ", ".join(filter(None, (first, *self.further)))) + self.over


class Reduce(NamedTuple):
    """Add the columns of windows, or with `keys`, group the rows."""

    reductions: tuple[Reduction, ...]
    keys: Mapping[SqlColumn, Term] | None = None


Step = Keep | Reduce


@dataclass(frozen=True)
class Sheet:
    """A frame, with what is known of its noise.

    Attributes:
        public: The tables that a step may join.
        ends: The intervals of the noisy columns.
        variances: The noise of each column that is unbiased, and independent from row to row.
    """

    frame: pl.DataFrame
    public: Mapping[str, pl.DataFrame]
    ends: Mapping[SqlColumn, Ends] = field(default_factory=dict)
    variances: Mapping[SqlColumn, Floats] = field(default_factory=dict)

    def after(self, steps: Iterable[Step]) -> "Sheet":
        sheet = self
        for step in steps:
            sheet = sheet._kept(step) if isinstance(step, Keep) else sheet._reduced(step)
        return sheet

    def values(self, terms: Sequence[Term]) -> pl.DataFrame:
        """Return the terms' values, as the columns c0, c1 and so on."""
        bare = {f"c{n}": term.finite_column() for n, term in enumerate(terms)}
        if all(value is not None for value in bare.values()):
            return self.frame.select(**bare)
        items = (
            f"TRY(CAST({t.finite().sql} AS {t.scalar.type})) AS c{n}" for n, t in enumerate(terms)
        )
        return self._run(f"SELECT {', '.join(items)} FROM {SHEET} ORDER BY place")

    def interval(self, term: Term, alpha: float) -> Range:
        """Return a term's intervals. Its noisy columns share alpha, by Bonferroni's inequality."""
        noisy = [column for column in term.columns if column in self.ends]
        known = {column: self.ends[column](alpha / len(noisy)) for column in noisy}
        for column in term.columns - {*noisy}:
            if Term.of(column).is_numeric:
                values = self.frame[column.stored].cast(pl.Float64).to_numpy()
                known[column] = Range(values, values)
        found = term.range({column: settled(ends) for column, ends in known.items()})
        return Range(*(np.broadcast_to(end, self.frame.height) for end in found))

    def _kept(self, step: Keep) -> "Sheet":
        if step.sql == _EVERY_ROW:
            return self
        frame = self._run(f"SELECT * {step.sql}", step.table)
        places = frame.drop_in_place("place").to_numpy()

        def of_kept(ends: Ends, alpha: float) -> Range:
            return Range(*(end[places] for end in ends(alpha)))

        ends = {column: partial(of_kept, own) for column, own in self.ends.items()}
        variances = {column: own[places] for column, own in self.variances.items()}
        return Sheet(frame, self.public, ends, variances)

    def _reduced(self, step: Reduce) -> "Sheet":
        made = self.summary(step, {own.column.stored: own.sql() for own in step.reductions})
        noisy = (own for own in step.reductions if own.column.is_noisy)
        ends = {own.column: cache(partial(self._ends, step, own)) for own in noisy}
        if step.keys is None:
            return replace(self, frame=self.frame.hstack(made), ends={**self.ends, **ends})
        return Sheet(made, self.public, ends)

    def _ends(self, step: Reduce, reduction: Reduction, alpha: float) -> Range:
        """The deviation of a sum is at most the sum of the deviations, so margins may be added.
        The largest of many noisy values is likely too large, so all of them must hold at once."""
        term = reduction.argument or Term.constant(None)
        if reduction.function in ("min", "max"):
            alpha /= max(self.frame.height, 1)
        value = f"TRY({term.sql})"
        if reduction.function == "sum" and (column := term.column) and column in self.variances:
            extra = {"variance": self.variances[column]}
            total = reduction.sql(f"{value} * 0 + variance")
            margin = f"{critical_value(None, alpha)!r} * sqrt({total})"
            items = {
                side: f"{reduction.sql()} {sign} {margin}"
                for side, sign in (("low", "-"), ("high", "+"))
            }
        else:
            extra = dict(zip(("low", "high"), self.interval(term, alpha), strict=True))
            items = {
                side: reduction.sql(f"CASE WHEN {value} IS NOT NULL THEN {side} END")
                for side in extra
            }
        wider = replace(
            self, frame=self.frame.hstack([pl.Series(n, own) for n, own in extra.items()])
        )
        found = wider.summary(step, {f"of_{side}": sql for side, sql in items.items()})
        return Range(*(found[f"of_{side}"].cast(pl.Float64).to_numpy() for side in items))

    def summary(self, step: Reduce, items: Mapping[str, str]) -> pl.DataFrame:
        keys = {key.stored: f"TRY({term.finite().sql})" for key, term in (step.keys or {}).items()}
        selected = ", ".join(f"{sql} AS {name}" for name, sql in (keys | {**items}).items())
        order = "ORDER BY place" if step.keys is None else ""
        if keys:
            order = f"GROUP BY {', '.join(keys)} ORDER BY {', '.join(keys)}"
        return self._run(f"SELECT {selected} FROM {SHEET} {order}")

    def _run(self, sql: str, table: str = SHEET) -> pl.DataFrame:
        public = {name: own for name, own in self.public.items() if re.search(rf"\b{name}\b", sql)}
        return run_sql(sql, {**public, table: self.frame.with_row_index("place")})
