"""Generated queries with dates, subqueries, foreign keys, totals and windows: their answers against
DuckDB, and their guarantee by record and replay.

NOISEWALL_QUERY_SEEDS=FIRST:STOP chooses other queries, in place of the few that run by default.
"""

import copy
import os
import random
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import noisewall
from noisewall.privacy.ledger import Ledger
from noisewall.privacy.records import row_bounds, rows
from noisewall.sql.answers import AnswerStore
from order_world import generated, plain, records, session, spec
from query_world import HUGE
from replay import BrokenGuaranteeError, ledger_in, replay

SELECTING = {"delta_limit": 0.01, "delta": 1e-7}


def batches(default):
    first, stop = map(int, os.environ.get("NOISEWALL_QUERY_SEEDS", f"0:{default}").split(":"))
    return [range(start, min(start + 25, stop)) for start in range(first, stop, 25)]


@cache
def side_by_side():
    return session(spec(**SELECTING)), plain()


def by_keys(names, rows):
    keys = sum(name.startswith("k") for name in names)
    return {row[:keys]: np.array(row[keys : len(names)], float) for row in rows}


@pytest.mark.parametrize("seeds", batches(100), ids=str)
def test_generated_queries_agree_with_duckdb(seeds):
    (asking, database), compared = side_by_side(), 0
    for sql in map(generated, seeds):
        theirs, answer = database.sql(sql), asking.query(sql, epsilon=HUGE, seed=0)
        expected, found = (
            by_keys(theirs.columns, own) for own in (theirs.fetchall(), answer.table.rows())
        )
        if "DISTINCT" in sql and not answer.privacy["measurements"]:
            assert expected.keys() <= found.keys(), sql
        elif answer.privacy["threshold"] is not None:  # A group of one person is left out.
            assert found.keys() <= expected.keys(), sql
        else:
            assert found.keys() == expected.keys(), sql
            compared += "MEDIAN" not in sql  # DuckDB interpolates it.
            for key in found if "MEDIAN" not in sql else ():
                np.testing.assert_allclose(found[key], expected[key], 1e-4, 2e-3, err_msg=sql)
    assert compared > len(seeds) / 3


def with_one_more(is_high):
    """Add a buyer with many orders of many lines, at one end of every bound, who has a note that
    nobody else has. Their keys are text, and they come first."""
    own = (
        records(1, 30, 240, seed=1 + is_high, start=1000) if is_high else records(1, 4, 8, 2, 1000)
    )
    ends = {"age": 119.0, "units": 9, "price": 100.0, "amount": 50.0, "note": "rare"}
    ends = ends if is_high else {"age": 0.0, "units": 1, "price": 0.0, "amount": 0.0, "note": "odd"}
    tables = {}
    for name, usual in records().items():
        frame = own[name].with_columns(
            pl.lit(v, usual[c].dtype).alias(c) for c, v in ends.items() if c in usual
        )
        keys = [c for c in ("person", "buyer", "order_id", "of_order", "line_id") if c in usual]
        frame = frame.with_columns(pl.format("x{}", key).alias(key) for key in keys)
        tables[name] = pl.concat([frame, usual], how="vertical_relaxed")
    return tables


@cache
def runner_of(data, neighbors):
    tables = records() if data == "without" else with_one_more(data == "high")
    return session(spec(4, neighbors, **SELECTING), tables)._runner


def replayed(sql, seed):
    """The records are read once for all queries, and each run has a ledger of its own."""
    draw = random.Random(seed)
    neighbors = draw.choice(["add-remove", "replace"])
    budget = draw.choice([(2.0, None), (None, 5.0), (1e4, None)])
    bounds = {
        name: draw.choice([None, 1, 3, 7])
        for name in ("max_rows", "max_groups", "max_rows_per_group")
    }

    def run(data, folder):
        runner, path = copy.copy(runner_of(data, neighbors)), ledger_in(folder)
        runner.loaded, runner.ledger = runner.loaded.paid_by(path), Ledger.at(path)
        runner._store = AnswerStore(Path(f"{path}.answers"))
        answer = runner.run(runner.plan(sql, *budget, **bounds), None, None, False, False)
        privacy = answer.privacy | {"answered": None}
        return (answer.table.schema, answer.table.rows(), answer.notes), privacy

    if not runner_of("high", neighbors).plan(sql, *budget, **bounds).measurements:
        return {}  # It lists public groups, and reads no record.
    return replay(run, "high", {"add-remove": "without", "replace": "low"}, "person")


@pytest.mark.parametrize("seeds", batches(50), ids=str)
def test_generated_queries_keep_their_guarantee(seeds, monkeypatch):
    monkeypatch.setattr(row_bounds, "_MAX_JOINED", 2500)
    shares = []
    for seed in seeds:
        try:
            shares += replayed(generated(seed), seed).values()
        except (BrokenGuaranteeError, noisewall.InputError) as error:
            pytest.fail(f"{seed}: {generated(seed)}: {error}")
    assert max(shares) > 0.3


def test_the_replay_catches_a_subquery_that_sees_other_people(monkeypatch):
    """Both the compiler and the kernel must fail for it, so the tie is cut after them."""
    sql = (
        "SELECT COUNT(*) FROM buyers WHERE EXISTS "
        "(SELECT 1 FROM orders WHERE buyer = person AND note = 'rare')"
    )
    assert replayed(sql, 0)
    real = rows.RowWriter.__init__

    def untied(writer, *given):
        real(writer, *given)
        writer.sql = writer.sql.replace("t0_person = t2_person", "TRUE")

    monkeypatch.setattr(rows.RowWriter, "__init__", untied)
    with pytest.raises(BrokenGuaranteeError, match="is lost"):
        replayed(sql, 0)
