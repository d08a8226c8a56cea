"""Made-up visits to shops, and sessions on them."""

from fractions import Fraction

import numpy as np
import polars as pl

import noisewall
from support import accounts

HUGE = 1e15  # a budget whose noise is next to nothing
SHOPS = ["bakery", "garage", "pharmacy"]
SHOP_FACTS = pl.DataFrame({"shop": SHOPS[:2], "sector": ["food", "cars"], "tax": [0.05, 0.2]})


def visits(rows=240, people=60, seed=0):
    random = np.random.default_rng(seed)
    frame = pl.DataFrame(
        {
            "person": random.integers(people, size=rows),
            "shop": random.choice(SHOPS, rows),
            "age": random.integers(10, 90, rows),
            "items": random.integers(-2, 10, rows),
            "paid": random.integers(-40, 400, rows) / 4,
            "tip": random.integers(0, 40, rows) / 4,
            "town": random.choice(["Ayr", "Bath", "Cork", "12"], rows),
        }
    )
    sometimes = pl.Series(random.random(rows) > 0.1)
    return frame.with_columns(pl.when(sometimes).then("paid"))


def spec(neighbors="replace", max_rows=None, **query):
    """With `max_rows`, people have a key."""
    return {
        "name": "shops",
        "data": {} if max_rows is None else {"id": "person", "max_rows": max_rows},
        "attributes": {
            "shop": SHOPS,
            "age": {"bins": [0, 18, 65, 120]},
            "items": {"from": -2, "to": 9},
        },
        "privacy": {"rho": 1.0, "neighbors": neighbors},
        "query": {
            "columns": {"paid": {"low": -10, "high": 100}, "tip": "number", "town": "text"},
            "public": {"shops": {}},
            **query,
        },
    }


def session(content=None, data=None, ledger=None, **tables):
    data = visits() if data is None else data
    tables = {"shops": SHOP_FACTS} | tables
    return noisewall.Session(content or spec(), data=data, tables=tables, ledger=ledger)


def nearly_exact(asking, sql):
    """The rows of an answer, without intervals."""
    table = asking.query(sql, epsilon=HUGE, seed=0).table
    return table.select(pl.exclude("^.*_(low|high)$")).rows()


def spent(ledger):
    return {name: Fraction(own["spent_exactly"]) for name, own in accounts(ledger).items()}
