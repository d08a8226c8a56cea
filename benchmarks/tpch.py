"""The TPC-H queries with the customer protected: which are answered, how rightly, and how fast.

python -m benchmarks.tpch TABLES QUERIES

TABLES has a Parquet file for each table, as `tpchgen-cli parquet` writes them, and QUERIES has the
standard's queries as 1.sql to 22.sql. Every side has read the files before it is timed. DuckDB
runs once on those tables in memory, and once on its own copies of them, whose statistics let it
skip most rows. Our time includes planning, charging the ledger and storing the answer.
"""

import argparse
import re
import tempfile
import time
import timeit
import tomllib
from functools import partial
from pathlib import Path

import duckdb
import pyarrow.parquet as pq
import sqlglot
from sqlglot import exp

import noisewall

HUGE = 1e15
OWNERS = {"customer": "c_custkey", "orders": "o_custkey"}


def bounded(sql, max_rows):
    """Return a query for DuckDB that keeps so many rows of each customer, group by group."""
    tree = sqlglot.parse_one(sql, read="duckdb")
    inner = tree.args["from_"].this
    rows = inner.this if isinstance(inner, exp.Subquery) else tree
    if rows is not tree and rows.args.get("group"):  # Each customer has one row already.
        return sql
    tables = [rows.args["from_"].this.name, *(own.this.name for own in rows.args.get("joins", ()))]
    owner = next((key for table, key in OWNERS.items() if table in tables), None)
    if owner is None:
        owner = OWNERS["orders"]
        rows.join("orders", copy=False).where("l_orderkey = o_orderkey", copy=False)
    aliases = {item.alias_or_name: item.unalias() for item in rows.expressions}
    keys = tree.args["group"].expressions if tree.args.get("group") else []
    hashed = ", ".join([owner, *(aliases.get(key.name, key).sql("duckdb") for key in keys)])
    test = f"row_number() OVER (PARTITION BY {owner} ORDER BY hash({hashed})) <= {max_rows}"
    if rows is not tree:
        rows.qualify(test, copy=False)
        return tree.sql("duckdb")
    kept = exp.select(*{exp.column(own.name) for own in outer_columns(tree)}).qualify(test)
    for clause in ("from_", "joins", "where"):
        kept.set(clause, tree.args.pop(clause, None))
    return tree.from_(kept.subquery()).sql("duckdb")


def outer_columns(tree):
    parts = [*tree.expressions, *filter(None, [tree.args.get("group")])]
    return [column for part in parts for column in part.find_all(exp.Column)]


def largest_error(ours, theirs):
    """Return the largest relative error, and the number of our rows that are empty groups.

    The error is infinite if the groups or their order differ.
    """
    names = [name for name in ours.columns if not re.search("_(low|high)$", name)]
    keys = [n for n, name in enumerate(names) if f"{name}_low" not in ours.columns]
    expected = {tuple(row[n] for n in keys): row for row in theirs}
    found = {tuple(row[n] for n in keys): row for row in ours.select(names).rows()}
    others = (found[key] for key in found.keys() - expected.keys())
    has_more = any(value for row in others for n, value in enumerate(row) if n not in keys)
    if has_more or [key for key in found if key in expected] != [*expected]:
        return float("inf"), 0
    errors = [
        abs(found[key][n] - float(value)) / (abs(float(value)) or 1)
        for key, row in expected.items()
        for n, value in enumerate(row)
        if n not in keys
    ]
    return max(errors), len(found) - len(expected)


def fetched(connection, sql):
    return connection.sql(sql).fetchall()


def least_seconds(runs, repeats):
    """Return each one's least time. They take turns."""
    times = [[timeit.timeit(run, number=1) for run in runs] for _ in range(repeats)]
    return [min(own) for own in zip(*times, strict=True)]


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("tables", type=Path)
    parser.add_argument("queries", type=Path)
    parser.add_argument("--only", type=int, nargs="+", default=range(1, 23))
    parser.add_argument("--max-rows", type=int, default=20, help="for the timed runs")
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    files = {path.stem: path for path in options.tables.glob("*.parquet")}
    spec = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))
    with tempfile.TemporaryDirectory() as folder, duckdb.connect() as plain:
        on_frames = duckdb.connect()
        for name, path in files.items():
            on_frames.register(name, pq.read_table(path))
        start = time.perf_counter()
        for name, path in files.items():
            plain.execute(f"CREATE TABLE {name} AS FROM read_parquet(?)", [str(path)])
        middle, data = time.perf_counter(), files.pop("customer")
        session = noisewall.Session(spec, data=data, tables=files, ledger=Path(folder, "ledger"))
        session.query("SELECT COUNT(*) FROM customer")
        print(f"Loading: {time.perf_counter() - middle:.1f} s, DuckDB {middle - start:.1f} s.")
        print(
            "| query | error | empty groups | seconds | DuckDB, frames | ratio | copies | ratio |"
        )
        for number in options.only:
            sql = (options.queries / f"{number}.sql").read_text("utf-8")
            try:
                exact = session.query(sql, epsilon=HUGE, seed=0).table
            except noisewall.InputError as error:
                print(f"| {number} | refused: {str(error).splitlines()[0]} |")
                continue
            theirs = re.sub(r"(?i)day \(3\)", "day", sql)  # DuckDB does not take the precision.
            error, empty = largest_error(exact, plain.sql(theirs).fetchall())
            ours = partial(session.query, sql, fresh=True, max_rows=options.max_rows)
            baseline = bounded(theirs, options.max_rows)
            runs = [ours, *(partial(fetched, own, baseline) for own in (on_frames, plain))]
            wall, *others = least_seconds(runs, options.repeats)
            figures = " | ".join(
                [f"{wall:.3f}", *(f"{own:.3f} | {wall / own:.2f}" for own in others)]
            )
            print(f"| {number} | {error:.0e} | {empty} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
