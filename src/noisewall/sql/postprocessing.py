"""The answer's table. HAVING, ORDER BY and LIMIT see noisy values alone, so they cost nothing."""

import numpy as np
import polars as pl

from noisewall.compute.arrays import Array
from noisewall.sql.aggregates import Aggregate
from noisewall.sql.estimates import ALPHA, Estimate
from noisewall.sql.measurements import NoisyResult
from noisewall.sql.query import Query
from noisewall.sql.ranges import Range, settled
from noisewall.sql.terms import Term, run_sql


def answer_table(query: Query, noisy: NoisyResult) -> pl.DataFrame:
    """Return the query's own columns, and then the ends of each estimate's interval."""
    groups = noisy.keys.with_columns(
        pl.Series(column.stored, _estimate(aggregate, noisy, ALPHA).value, nan_to_null=True)
        for aggregate, column in query.aggregates.items()
    )
    places, table = _bare_outputs(query, groups) or outputs(query, groups, query.ending)
    for name in query.estimates:
        interval = _interval(query.outputs[name], query, noisy)
        for side, ends in zip(("low", "high"), interval, strict=True):
            ends = np.broadcast_to(ends, noisy.keys.height)[places]
            column = pl.Series(np.where(np.isfinite(ends), ends, np.nan), nan_to_null=True)
            column = column.cast(table[name].dtype, strict=False).alias(f"{name}_{side}")
            table = table.hstack([column])
    return table


def outputs(query: Query, groups: pl.DataFrame, ending: str) -> tuple[Array, pl.DataFrame]:
    """Return the row numbers of the groups that `ending` keeps, and their outputs."""
    items = ["place"]
    for term in query.outputs.values():
        sql = f"TRY({term.finite().sql})"
        items.append(f"TRY_CAST({sql} AS BIGINT)" if term.is_integer else sql)
    sql = f"SELECT {', '.join(items)} FROM found {ending}"
    table = run_sql(sql, {"found": groups.with_row_index("place")})
    places = table.drop_in_place("place").to_numpy()
    table.columns = list(query.outputs)
    return places, table


def _bare_outputs(query: Query, groups: pl.DataFrame) -> tuple[Array, pl.DataFrame] | None:
    """Return the same without DuckDB, if all groups are shown and each output is a bare column."""
    columns = {}
    for name, term in query.outputs.items():
        if not query.shows_every_group or (value := term.finite_column()) is None:
            return None
        columns[name] = value.round().cast(pl.Int64, strict=False) if term.is_integer else value
    return np.arange(groups.height), groups.select(**columns)


def _estimate(aggregate: Aggregate, noisy: NoisyResult, alpha: float) -> Estimate:
    """Return an aggregate's estimate. It is NULL in a dry run, or if no bounds could be found."""
    statistics = [noisy.statistics.get(measurement) for measurement in aggregate.measurements]
    if not all(statistics):
        return Estimate(*np.full((3, noisy.keys.height), np.nan))
    return aggregate.function.estimate(alpha, *statistics)


def _interval(term: Term, query: Query, noisy: NoisyResult) -> Range:
    """Return an expression's interval. Its aggregates share alpha, by Bonferroni's inequality."""
    used = {a: column for a, column in query.aggregates.items() if column in term.columns}
    known = {c: Range(*_estimate(a, noisy, ALPHA / len(used))[1:]) for a, c in used.items()}
    for key in query.keys:
        if key.column.kind == "number":
            values = noisy.keys[key.column.stored].to_numpy()
            known[key.column] = Range(values, values)
    return term.range({column: settled(ends) for column, ends in known.items()})
