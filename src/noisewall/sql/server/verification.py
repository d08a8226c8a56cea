"""Whether a result from synthetic data holds on the records.

The synthetic result is public, and the real one is an ordinary private answer. So comparing them
costs nothing more.
"""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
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
from noisewall.sql.aggregates import Aggregate
from noisewall.sql.fields import private_relation
from noisewall.sql.plan import QueryPlan
from noisewall.sql.postprocessing import select
from noisewall.sql.query import Query
from noisewall.sql.runner import QueryRunner
from noisewall.sql.terms import QueryError

_PLAIN = {"count": "count", "people": "count", "sum": "sum", "mean": "avg"}
_ZERO_WHEN_EMPTY = ("count", "people", "distinct", "sum")


@dataclass(frozen=True)
class SyntheticData:
    """Microdata with some of the spec's columns. Analysts see exact results from it."""

    runner: QueryRunner
    rows: pl.DataFrame

    @classmethod
    def read(cls, path: Path, runner: QueryRunner) -> "SyntheticData":
        spec, header = runner.loaded.spec, {*map(column_key, column_names(path))}
        if _is_seeded(path, header):
            raise InputError(
                f"{path} was made with a seed, so it does not protect the records, and analysts "
                "would see exact results from it.\nName a file that was made without one."
            )
        whole = private_relation(runner.catalog, runner.catalog.data, path)
        fields = tuple(f for f in whole.fields if header >= {*map(column_key, f.sources)})
        if not fields:
            declared = [*spec.level_columns, *spec.attributes, *spec.query.columns]
            raise InputError(
                f"{path} has none of the spec's columns.\nThey are: {listing(declared)}."
            )
        count = whole.count_column if column_key(whole.count_column or "") in header else None
        rows = runner.tables.read_published(
            PrivateRelation("", Source(), None, count, fields, path.absolute())
        )
        if count:
            rows = rows[np.repeat(np.arange(rows.height), rows["weight"].to_numpy())]
        return cls(runner, rows)

    def result(self, plan: QueryPlan) -> pl.DataFrame:
        """The query's outputs for every group, without noise, caps, HAVING or LIMIT."""
        query, names = plan.query, plan.query.key_names
        _shown_keys(query)
        columns = [f"{sql} AS {name}" for name, sql in zip(names, query.key_sql, strict=True)]
        columns += [f"{_plain(a)} AS {column.stored}" for a, column in query.aggregates.items()]
        sql = f"SELECT {', '.join(columns)} {query.rows_sql} GROUP BY {', '.join(names)}"
        try:
            groups = self.runner.database.run(sql, self._frames(query))
        except duckdb.BinderException:
            present = [c.name for c in self.runner.catalog.data.columns if c.stored in self.rows]
            raise QueryError(
                "the synthetic data lacks a column that the query uses.\n"
                f"It has: {listing(present, len(present))}."
            ) from None
        except duckdb.OutOfRangeException:
            raise QueryError("the synthetic result overflows.\nScale the values down.") from None
        if plan.keys is not None:
            groups = plan.keys.join(groups, names, "left", nulls_equal=True)
        zeros = [c.stored for a, c in query.aggregates.items() if a.function in _ZERO_WHEN_EMPTY]
        groups = groups.with_columns(pl.col(zeros).fill_null(0))
        return select(query, groups, "", self.runner.database)[1]

    def _frames(self, query: Query) -> dict[str, pl.DataFrame]:
        frames = {}
        for relation in query.source.tables.values():
            if relation.public is None and relation is not self.runner.catalog.data:
                raise QueryError(
                    f'there is no synthetic copy of "{relation.name}".\nUse data and public tables.'
                )
            frames[relation.stored] = self.rows if relation.public is None else relation.public
        return frames


def _is_seeded(path: Path, header: set[str]) -> bool:
    """A seeded file says so in a column or in its metadata, and a seeded folder beside it."""
    with suppress(OSError, pl.exceptions.PolarsError):
        if NOT_PRIVATE in pl.read_parquet_metadata(path).values():
            return True
    with suppress(OSError, ValueError, AttributeError):
        if json.loads((path.parent / STATEMENT).read_bytes()).get("private") is False:
            return True
    return any(name.startswith(column_key("NOT PRIVATE")) for name in header)


def verdicts(
    query: Query,
    real: pl.DataFrame,
    synthetic: pl.DataFrame,
    relative: float,
    absolute: float,
) -> Iterator[dict[str, Any]]:
    """For each estimate in each row of the real answer."""
    keys = _shown_keys(query)
    by_key = {tuple(row[key] for key in keys): row for row in synthetic.iter_rows(named=True)}
    for number, row in enumerate(real.iter_rows(named=True)):
        for name in query.estimates:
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
    names = {term: name for name, term in query.outputs.items()}
    for key in query.keys:
        if key.shown not in names:
            raise QueryError(
                f"rows cannot be matched without {quoted(key.column.name)}.\nAdd it to SELECT."
            )
    return [names[key.shown] for key in query.keys]


def _plain(aggregate: Aggregate) -> str:
    function, value = aggregate.function, aggregate.argument.sql if aggregate.argument else "1"
    if function == "distinct":
        return f"count(DISTINCT {value})"
    if aggregate.rank is not None:
        return f"quantile_disc({value}, {float(aggregate.rank)})"
    if function in _PLAIN:
        return f"{_PLAIN[function]}({value})"
    spread = "var" if function == "variance" else "stddev"
    return f"{spread}_{'samp' if aggregate.of_sample else 'pop'}({value})"
