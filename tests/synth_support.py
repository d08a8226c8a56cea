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


def made_from(folder, attributes, records, privacy, seed=0, **sections):
    """Return the rows and the statement of a seeded run."""
    spec = {"name": "x", "attributes": attributes, "privacy": privacy} | sections
    out = folder / f"made-{len([*folder.iterdir()])}"
    made = noisewall.synth(spec, out, data=pl.DataFrame(records), seed=seed)
    return made.microdata(), made.privacy


def odd_case(seed):
    """Return a spec and records with ranges of every kind, in pairs that may be alike."""
    random = np.random.default_rng(seed)
    size, attributes, records = int(random.choice([1, 5, 300, 3000])), {}, {}
    sections = {"groupings": {}, "impossible": [], "synth": {"groupings": []}}
    for number in range(random.integers(1, 3)):
        kind = random.choice(["whole", "decimal", "date", "time"])
        span = int(10 ** random.uniform(0.5, {"whole": 14, "date": 4}.get(kind, 8)))
        step = int(random.choice([1, 7, 60, 900, 3600, 21_600])) if kind == "time" else 1
        span = min(span, 2 * 10**9 // step) if kind == "time" else span
        first = int(random.choice([0, -span // 2, 1000]))
        ends = _values(kind, np.array([first, first + span]), step).to_list()
        domain = dict(zip(("from", "to"), ends, strict=True))
        domain |= {"decimal": {"step": 0.01}, "time": {"step": f"{step} seconds"}}.get(kind, {})
        centre, width = random.choice([0, 0.4, 1]), 10 ** random.uniform(-4, 0)
        ticks = span * (centre + width * random.standard_t(3, size))
        for name in [f"a{number}", f"b{number}"][: random.integers(1, 3)]:
            values = _values(kind, first + ticks.clip(0, span).astype(np.int64), step)
            attributes[name], records[name] = dict(domain), values
            if random.random() < 0.4:
                attributes[name]["missing"] = [True, "n/a", ends[0]][random.integers(3)]
                empty = random.random(size) < random.choice([0, 0.2, 1])
                records[name] = values.scatter(np.flatnonzero(empty), None)
            ticks = ticks + span * width * random.choice([0.01, 0.5]) * random.normal(size=size)
        if kind in ("date", "time") and random.random() < 0.5:
            by = str(random.choice(["hour", "weekday", "month", "year"]))
            sections["groupings"][f"g{number}"] = {"of": f"a{number}", "by": by}
            sections["synth"]["groupings"].append(f"g{number}")
    if random.random() < 0.6:
        attributes["side"] = ["low", "high", "never"]
        records["side"] = np.where(ticks > np.median(ticks), "high", "low")
        if random.random() < 0.4:
            sections["impossible"] = [{"side": "never", "a0": attributes["a0"]["to"]}]
    sections["synth"]["method"] = str(random.choice(["aim", "mst"]))
    privacy = {str(random.choice(["rho", "epsilon"])): float(10 ** random.uniform(-3, 7))}
    return {"name": "odd", "attributes": attributes, "privacy": privacy} | sections, records


def _values(kind, ticks, step):
    if kind in ("whole", "decimal"):
        return pl.Series(ticks if kind == "whole" else ticks / 100)
    if kind == "date":
        return pl.Series(ticks).cast(pl.Date)
    return pl.Series(ticks * step * 1_000_000).cast(pl.Datetime("us"))
