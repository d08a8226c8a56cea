"""The answer's table. HAVING, ORDER BY and LIMIT see noisy values alone, so they cost nothing."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from noisewall.compute.arrays import Array
from noisewall.compute.database import Database
from noisewall.sql.estimates import estimate
from noisewall.sql.measurements import NoisyResult
from noisewall.sql.plan import QueryPlan
from noisewall.sql.query import Query
from noisewall.sql.ranges import Range, settled
from noisewall.sql.terms import Term

MISS = 0.1  # the chance that an interval misses


def finish(plan: QueryPlan, noisy: NoisyResult, database: Database) -> pl.DataFrame:
    """The query's own columns, and then the ends of each estimate's interval."""
    query = plan.query
    values = [
        pl.Series(column.stored, estimate(aggregate, plan, noisy, MISS).value, nan_to_null=True)
        for aggregate, column in query.aggregates.items()
    ]
    groups = noisy.keys.hstack(values)
    places, table = _bare(query, groups) or select(query, groups, query.ending, database)
    for name in query.estimates:
        term = query.outputs[name]
        for side, ends in zip(("low", "high"), _interval(term, plan, noisy), strict=True):
            ends = np.broadcast_to(ends, noisy.keys.height)[places]
            column = pl.Series(f"{name}_{side}", np.where(np.isfinite(ends), ends, np.nan))
            table = table.hstack([column.fill_nan(None).cast(table[name].dtype, strict=False)])
    return table


def empty_table(query: Query, database: Database) -> pl.DataFrame:
    """The columns that the answer will have."""
    columns = [*(key.column for key in query.keys), *query.aggregates.values()]
    groups = pl.DataFrame(schema={column.stored: pl.String for column in columns})
    table = select(query, groups, query.ending, database)[1]
    ends = [table[n].alias(f"{n}_{side}") for n in query.estimates for side in ("low", "high")]
    return table.hstack(ends)


def select(
    query: Query, groups: pl.DataFrame, ending: str, database: Database
) -> tuple[Array, pl.DataFrame]:
    """The places of the groups that are shown, and their outputs."""
    outputs = [f"{_typed(term)} AS o{n}" for n, term in enumerate(query.outputs.values())]
    frames: Mapping[str, pl.DataFrame] = {"found": groups.with_row_index("place")}
    table = database.run(f"SELECT place, {', '.join(outputs)} FROM found {ending}", frames)
    places = table.drop_in_place("place").to_numpy()
    table.columns = list(query.outputs)
    return places, table


def _bare(query: Query, groups: pl.DataFrame) -> tuple[Array, pl.DataFrame] | None:
    """The same, where every group is shown and each output is a bare key or aggregate."""
    if not query.shows_every_group:
        return None
    outputs = {}
    for name, term in query.outputs.items():
        if (value := term.finite_column()) is None:
            return None
        is_whole = term.whole and term.kind == "number"
        outputs[name] = value.round().cast(pl.Int64, strict=False) if is_whole else value
    return np.arange(groups.height), groups.select(**outputs)


def _typed(term: Term) -> str:
    sql = f"TRY({term.finite().sql})"
    return f"TRY_CAST({sql} AS BIGINT)" if term.whole and term.kind == "number" else sql


def _interval(term: Term, plan: QueryPlan, noisy: NoisyResult) -> Range:
    """An expression of several aggregates is right if all of them are, so they share the risk."""
    query = plan.query
    used = {a: column for a, column in query.aggregates.items() if column in term.columns}
    known = {
        column: settled(Range(*estimate(aggregate, plan, noisy, MISS / len(used))[1:]))
        for aggregate, column in used.items()
    }
    for key in query.keys:
        if key.column.kind == "number":
            values = noisy.keys[key.column.stored].to_numpy()
            known[key.column] = settled(Range(values, values))
    return term.range(known)
