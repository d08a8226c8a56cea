"""The verification service: whether a result from synthetic data holds on the records.

The synthetic result is public, and the real one is an ordinary private answer. So comparing them
costs nothing more.
"""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import polars as pl

from noisewall.errors import InputError, listing, quoted
from noisewall.io.public import column_names
from noisewall.privacy.guarantee import NOT_PRIVATE
from noisewall.releases.measurements.folder import STATEMENT
from noisewall.spec.base import Source
from noisewall.spec.fields import PrivateRelation
from noisewall.spec.spelling import column_key
from noisewall.sql.fields import private_relation
from noisewall.sql.joins import plain_sql
from noisewall.sql.plan import QueryPlan
from noisewall.sql.postprocessing import outputs
from noisewall.sql.query import Query
from noisewall.sql.runner import QueryRunner
from noisewall.sql.sheets import Sheet
from noisewall.sql.terms import QueryError, run_sql

_ADDITIVE = ("count", "sum")  # results that are 0 in an empty group


class SyntheticData:
    """Published microdata with some of the spec's columns. Analysts see exact results from it."""

    def __init__(self, path: Path, runner: QueryRunner) -> None:
        spec, header = runner.loaded.spec, {*map(column_key, column_names(path))}
        if _is_seeded(path, header):
            raise InputError(
                f"{path} was made with a seed, so it does not protect the records, and analysts "
                "would see exact results from it.\nName a file that was made without one."
            )
        whole = private_relation(runner.catalog, runner.catalog.data, path)
        has_places = header >= {*map(column_key, spec.level_columns)}
        fields = tuple(
            field
            for field in whole.fields
            if (has_places if field.kind == "place" else column_key(field.column.name) in header)
            and field.kind != "key"
        )
        if not fields:
            declared = [*spec.level_columns, *spec.attributes, *spec.query.columns]
            raise InputError(
                f"{path} has none of the spec's columns.\nThey are: {listing(declared)}."
            )
        count = whole.count_column if column_key(whole.count_column or "") in header else None
        relation = PrivateRelation("", Source(), None, count, fields, path.absolute())
        rows = runner.tables.read_published(relation)
        if count:
            rows = rows[np.repeat(np.arange(rows.height), rows["weight"].to_numpy())]
        self._rows, self._data = rows, runner.catalog.data

    def result(self, plan: QueryPlan) -> pl.DataFrame:
        """Return the query's outputs for every group, without noise, caps, HAVING or LIMIT."""
        query, names = plan.query, list(plan.query.groups.key_sql)
        _shown_keys(query)
        for relation in query.context.used:
            if relation.public is None and relation is not self._data:
                raise QueryError(
                    f'there is no synthetic copy of "{relation.name}".\nUse data and public tables.'
                )
        if (
            query.context.stages
            or query.context.copies
            or len(query.steps) > 1
            or query.groups.has_totals
        ):
            raise QueryError(
                "a check takes one SELECT of aggregates, without windows, totals or subqueries of "
                "people.\nCheck the figures that those are made of."
            )
        columns = [f"TRY({sql}) AS {name}" for name, sql in query.groups.key_sql.items()]
        for (function, term, rank, paired), column in query.aggregates.items():
            first, *others = (f"TRY({own.sql})" if own else "1" for own in (term, *paired))
            exact = function.exact_sql.format(first, float(rank or 0), *others)
            columns.append(f"{exact} AS {column.stored}")
        sql = f"SELECT {', '.join(columns)} {plain_sql(query.rows)} GROUP BY {', '.join(names)}"
        try:
            groups = run_sql(sql, {self._data.stored: self._rows, **query.context.public_frames})
        except duckdb.BinderException:
            present = [c.name for c in self._data.columns if c.stored in self._rows]
            raise QueryError(
                "the synthetic data lacks a column that the query uses.\n"
                f"It has: {listing(present, len(present))}."
            ) from None
        except duckdb.OutOfRangeException:
            raise QueryError("the synthetic result overflows.\nScale the values down.") from None
        if plan.keys is not None:
            groups = plan.keys.join(groups, names, "left", nulls_equal=True)
        zeros = [c.stored for a, c in query.aggregates.items() if a.function.result in _ADDITIVE]
        return outputs(query, Sheet(groups.with_columns(pl.col(zeros).fill_null(0)), {}))


def _is_seeded(path: Path, header: set[str]) -> bool:
    """Return whether a column, the metadata or the statement beside the file tells of a seed."""
    with suppress(OSError, pl.exceptions.PolarsError):
        if NOT_PRIVATE in pl.read_parquet_metadata(path).values():
            return True
    with suppress(OSError, ValueError, AttributeError):
        if json.loads((path.parent / STATEMENT).read_bytes()).get("private") is False:
            return True
    return any(name.startswith(column_key("NOT PRIVATE")) for name in header)


def verdicts(
    query: Query, real: pl.DataFrame, synthetic: pl.DataFrame, relative: float, absolute: float
) -> Iterator[dict[str, Any]]:
    """Yield a verdict on each estimate in each row of the real answer.

    A synthetic value "holds" if the whole real interval lies within the tolerance of it, and
    "fails" if none of it does. The tolerance is the larger of `absolute` and `relative` times it.
    """
    keys = _shown_keys(query)
    by_key = {tuple(row[key] for key in keys): row for row in synthetic.iter_rows(named=True)}
    for number, row in enumerate(real.iter_rows(named=True)):
        for name in (own for own in query.estimates if real[own].dtype.is_numeric()):
            value = by_key.get(tuple(row[key] for key in keys), {}).get(name)
            low, high, verdict = row[f"{name}_low"], row[f"{name}_high"], "unclear"
            if value is not None and low is not None and high is not None:
                within = max(relative * abs(value), absolute)
                if value - within <= low and high <= value + within:
                    verdict = "holds"
                elif high < value - within or value + within < low:
                    verdict = "fails"
            yield {"row": number, "column": name, "synthetic": value, "verdict": verdict}


def _shown_keys(query: Query) -> list[str]:
    """Return the names of the outputs that show the keys, by which rows are matched."""
    names = {term: name for name, term in query.outputs.items()}
    for key in query.keys:
        if key.shown not in names:
            raise QueryError(
                f"rows cannot be matched without {quoted(key.column.name)}.\nAdd it to SELECT."
            )
    return [names[key.shown] for key in query.keys]
