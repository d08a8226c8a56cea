"""One tiny data set, and every mechanism that can be charged to its account."""

import copy
import itertools

import numpy as np
import polars as pl

import noisewall
from noisewall import models, streams
from support import accounts

NAME = "project"
COUNT = "SELECT COUNT(*) AS n FROM data"
BY_TOWN = "SELECT town, COUNT(*) AS n FROM data GROUP BY town"  # whose groups must be selected
BY_PERSON = {"id": "person", "max_rows": 3}


def people(rows=120, seed=0):
    random = np.random.default_rng(seed)
    return pl.DataFrame(
        {
            "person": [f"p{row}" for row in range(rows)],
            "home": [f"h{row // 2}" for row in range(rows)],
            "sex": random.choice(["F", "M"], rows),
            "sick": random.integers(2, size=rows),
            "town": random.choice(["Ayr", "Bath"], rows),
            "paid": random.integers(0, 101, rows),
        }
    )


def spec(data=None, query=None, name=NAME, **privacy):
    return {
        "name": name,
        "data": copy.copy(data or {}),
        "attributes": {"sex": ["F", "M"], "sick": [0, 1]},
        "tables": {"both": ["sex", "sick"]},
        "privacy": privacy,
        "query": {"columns": {"town": "text", "paid": {"low": 0, "high": 100}}, **(query or {})},
    }


def of_households(content, protect="household"):
    section = {"key": "home", "max_size": 3, "protect": protect, "tables": {"homes": ["size"]}}
    return content | {"households": section}


class Steward:
    """Each method makes one charge, to the ledger in `folder`."""

    def __init__(self, folder, command=None):
        self.folder, self.ledger, self._command = folder, folder / "ledger.sqlite", command
        self.records, self._numbers = people(), itertools.count()

    def new_out(self):
        return self.folder / f"out-{next(self._numbers)}"

    def measure(self, content, **options):
        options = {"data": self.records, "ledger": self.ledger} | options
        return noisewall.measure(content, self.new_out(), **options)

    def release(self, content, **options):
        options = {"data": self.records, "ledger": self.ledger} | options
        return noisewall.release(content, self.new_out(), **options)

    def session(self, content):
        return noisewall.Session(content, data=self.records, ledger=self.ledger)

    def query(self, content, sql=COUNT, fresh=True, **options):
        return self.session(content).query(sql, fresh=fresh, **options)

    def synth(self, content, out=None, **options):
        options = {"data": self.records, "ledger": self.ledger, "method": "mst"} | options
        return noisewall.synth(content, out or self.new_out(), **options)

    def stream(self, **options):
        options = {"account": NAME, "ledger": self.ledger, "periods": 8} | options
        return streams.start(f"stream-{next(self._numbers)}", **options)

    def fit(self, kind=models.SGDClassifier, ids=None, **options):
        options = {"bounds": (0, 100), "ledger": self.ledger} | options
        options |= {} if "spec" in options else {"account": options.get("account", NAME)}
        regresses = kind in (models.LinearRegression, models.SGDRegressor)
        options |= {"target_bounds": (0, 1)} if regresses else {"classes": [0, 1]}
        columns = self.records.select("paid").to_numpy(), self.records["sick"].to_numpy()
        return kind(**options).fit(*columns, ids=ids)

    def command(self, *arguments):
        return self._command(*arguments, "--ledger", self.ledger)

    def says(self, *arguments):
        """The output of a command that must succeed."""
        code, output, error = self.command(*arguments)
        assert code == 0, error
        return output

    @property
    def total(self):
        return accounts(self.ledger)[NAME]
