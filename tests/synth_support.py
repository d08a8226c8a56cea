"""A small survey to synthesise."""

import itertools

import numpy as np
import polars as pl
import pytest
import tomlkit

import noisewall
from support import charges


def survey_records(people=600, seed=0):
    """A pension depends on age and work together, and children have no job and no income."""
    random = np.random.default_rng(seed)
    age = random.integers(0, 90, people)
    job = np.where(age < 16, "none", random.choice(["none", "farm", "shop"], people))
    income = random.lognormal(9, 1, people).clip(1, 400_000).astype(int) * (job != "none")
    return pl.DataFrame(
        {
            "age": age,
            "job": job,
            "income": pl.Series(income).scatter(np.flatnonzero(age < 16), None),
            "height": random.uniform(np.where(age < 16, 0.5, 1.5), np.where(age < 16, 1.5, 2.0)),
            "pension": (age >= 60) & (job == "none"),
        }
    )


class Survey:
    """Records and a spec, which a test changes before it synthesises them."""

    def __init__(self, folder):
        self.folder, self.ledger = folder, folder / "ledger" / "ledger.sqlite"
        self.records, self._outs = survey_records(), itertools.count()
        self.spec = {
            "name": "survey",
            "data": {"path": "records.csv"},
            "attributes": {
                "age": {"from": 0, "to": 99},
                "job": ["none", "farm", "shop", "pilot"],
                "income": {"from": 0, "to": 1_000_000, "missing": True},
                "height": {"bins": [0, 1.5, 2, 2.5]},
                "pension": [False, True],
            },
            "groupings": {
                "stage": {
                    "of": "age",
                    "groups": {"child": {"from": 0, "to": 15}, "adult": {"from": 16, "to": 99}},
                }
            },
            "impossible": [
                {"stage": "child", "job": ["farm", "shop", "pilot"]},
                {"income": 0, "job": ["farm", "shop"]},
            ],
            "privacy": {"rho": 0.5},
        }

    def keep(self, *names):
        """Only these columns, and no rules."""
        attributes = {name: self.spec["attributes"][name] for name in names}
        self.spec |= {"attributes": attributes, "groupings": {}, "impossible": []}
        self.records = self.records.select(names)

    def write(self):
        self.records.write_csv(self.folder / "records.csv")
        (self.folder / "spec.toml").write_text(tomlkit.dumps(self.spec), "utf-8")
        return self.folder / "spec.toml"

    def new_out(self):
        return self.folder / f"out-{next(self._outs)}"

    def synth(self, out=None, **options):
        return noisewall.synth(self.write(), out or self.new_out(), ledger=self.ledger, **options)

    def charges(self):
        return charges(self.ledger)

    def refusal(self, error=noisewall.InputError, **options):
        out, before = self.new_out(), self.charges()
        with pytest.raises(error, match="No budget was spent") as refused:
            self.synth(out, **options)
        assert self.charges() == before and not out.exists()
        return str(refused.value)
