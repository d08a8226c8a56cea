"""The answer's table. It is made from noisy values alone, so no step costs anything."""

from functools import cache, partial

import numpy as np
import polars as pl

from noisewall.sql.aggregates import Aggregate
from noisewall.sql.estimates import ALPHA, Estimate, total
from noisewall.sql.measurements import NoisyResult
from noisewall.sql.query import Query
from noisewall.sql.ranges import Range
from noisewall.sql.sharing import with_totals
from noisewall.sql.sheets import Sheet
from noisewall.sql.terms import DAY, Term

_DAYS = -719_162, 2_932_896  # from 1970 to the years 1 and 9999
_TYPES = {"VARCHAR": pl.String, "BOOLEAN": pl.Boolean, "DOUBLE": pl.Float64}


def answer_table(query: Query, noisy: NoisyResult) -> pl.DataFrame:
    """Return the query's own columns, and then the ends of each estimate's interval."""
    noisy = with_totals(query, noisy) if query.groups.has_totals else noisy
    sheet = _groups(query, noisy).after(query.steps)
    table = outputs(query, sheet)
    for name in query.estimates:
        term = query.outputs[name]
        for side, ends in zip(("low", "high"), sheet.interval(term, ALPHA), strict=True):
            column = pl.Series(np.where(np.isfinite(ends), ends, np.nan), nan_to_null=True)
            table = table.hstack([_typed(column, term).alias(f"{name}_{side}")])
    return table


def empty_table(query: Query) -> pl.DataFrame:
    """Return the answer's columns without a row. It takes every step that a real answer does."""
    types = {key.column.stored: _TYPES[key.term.scalar.type] for key in query.keys}
    return answer_table(
        query, NoisyResult(pl.DataFrame(schema=types or {"k0": pl.Boolean}), {}, {})
    ).clear()


def outputs(query: Query, sheet: Sheet) -> pl.DataFrame:
    values = zip(sheet.values([*query.outputs.values()]), query.outputs.items(), strict=True)
    return pl.DataFrame([_typed(column, term).alias(name) for column, (name, term) in values])


def _typed(values: pl.Series, term: Term) -> pl.Series:
    """Return dates and whole numbers as such. An interval is shown as its seconds."""
    if term.kind in ("date", "datetime"):
        seconds = values.round() * (DAY if term.kind == "date" else 1)
        seconds = seconds.scatter((~(seconds // DAY).is_between(*_DAYS)).arg_true(), None)
        moments = (seconds.cast(pl.Int64) * 10**6).cast(pl.Datetime("us"))
        return moments.dt.date() if term.kind == "date" else moments
    return values.round().cast(pl.Int64, strict=False) if term.is_numeric and term.whole else values


def _groups(query: Query, noisy: NoisyResult) -> Sheet:
    def interval(aggregate: Aggregate, alpha: float) -> Range:
        return Range(*estimate(aggregate, alpha)[1:])

    estimate, ends, variances = cache(partial(_estimate, noisy)), {}, {}
    for aggregate, column in query.aggregates.items():
        ends[column] = partial(interval, aggregate)
        own = noisy.statistics.get(aggregate.measurements[0])
        is_plain = own is not None and (own.excess is None or not own.excess.any())
        if (
            own
            and is_plain
            and aggregate.function.estimate is total
            and not query.groups.has_totals
        ):
            variances[column] = own.variances * own.grid.step**2
    frame = noisy.keys.hstack(
        [
            pl.Series(column.stored, estimate(aggregate, ALPHA).value, nan_to_null=True)
            for aggregate, column in query.aggregates.items()
        ]
    )
    return Sheet(frame, query.context.public_frames, ends, variances)


def _estimate(noisy: NoisyResult, aggregate: Aggregate, alpha: float) -> Estimate:
    """Return an aggregate's estimate. It is NULL in a dry run, or if no bounds could be found."""
    statistics = [noisy.statistics.get(measurement) for measurement in aggregate.measurements]
    if not all(statistics):
        return Estimate(*np.full((3, noisy.keys.height), np.nan))
    return aggregate.function.estimate(alpha, *statistics)
