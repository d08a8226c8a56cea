"""Each mechanism, through its public interface, on neighbours that differ as much as they can.

Every function returns what `replay` does. `privacy` is the [privacy] section of a spec.
"""

import math
import pickle
import re
import unicodedata
from datetime import date
from itertools import cycle, islice

import numpy as np
import polars as pl

import noisewall
from households import link, protect_households, unlink
from noisewall import models, streams
from query_world import SHOP_FACTS, SHOPS, visits
from query_world import spec as query_spec
from replay import ledger_in, replay
from support import CODES, Study, files

NORTH = {"region": "North", "town": "01", "block": "001"}
SOUTH = {"region": "South", "town": "01", "block": "001"}

# The spellings in each list name one unit, and none of the others in any data set here.
NUMBER = ["7777", "+7777", "007777", "7777.0", " 7777"]
NAME = ["Zoë-ß", "ZOË-SS", "zoë-ss", unicodedata.normalize("NFD", "Zoë-ß")]
ONE_SPELLING = ["7777"]


def keys(spellings, rows):
    return pl.Series([*islice(cycle(spellings), rows)], dtype=pl.String)


def around(others, one, other):
    """Return the data with one unit, and its neighbours: without it, and with the other one."""

    def joined(*parts):
        return pl.concat(parts, how="diagonal_relaxed")

    return joined(one, others), {"add-remove": others, "replace": joined(others, other).reverse()}


def _released(study, verb):
    """An earlier release that the spec names is made in the same run, without the groups."""

    def run(tables, folder):
        own = Study(folder)
        own.blocks, (own.records, own.homes) = study.blocks, tables
        if own.homes is not None and "path" not in study.spec["households"]:
            key = pl.coalesce("^listed_as$", "key")
            own.records = own.records.with_columns(
                tenure=key.replace_strict(*own.homes["key", "tenure"], default=None)
            )
        if "consistent_with" in study.spec:
            own.spec = {
                name: part for name, part in study.spec.items() if name != "consistent_with"
            }
            own.spec |= {"attributes": {"home": ["house", "hostel"], "adult": [0, 1]}}
            own.spec |= {"tables": {"age": ["adult"]}}
            own.release(folder / study.spec["consistent_with"]["release"], intervals=False)
        own.spec = study.spec
        getattr(own, verb)(out := own.new_out())
        return files(out), noisewall.Release(out).privacy if verb == "release" else None

    return run


def release(
    study, privacy, max_rows=None, spellings=NUMBER, verb="measure", spread=False, counted=False
):
    """An outlier moves to another unit at every level. With `max_rows` they have 10,000 rows,
    which may be `spread` over several cells. Rows that are alike may be `counted` in a column."""
    study.spec["attributes"]["group"]["to"], study.spec["privacy"] = 5, privacy
    if max_rows or privacy["neighbors"] == "add-remove":
        study.spec["invariants"] = []
    others, rows = study.records, 10_000 if max_rows else 1
    one = pl.DataFrame(NORTH | {"home": "house", "adult": 0, "group": [5] * rows})
    other = pl.DataFrame(SOUTH | {"home": "house", "adult": 1, "group": [1] * min(rows, 9)})
    if "job" in study.spec["attributes"]:
        one, other = one.with_columns(**CODES), other.with_columns(**dict.fromkeys(CODES, 1))
    if spread:
        one = one.with_columns(group=5 - pl.int_range(rows) % 7 // 2)
    if max_rows:
        study.spec["data"] |= {"id": "key", "max_rows": max_rows}
        others = others.with_columns(key=(pl.int_range(pl.len()) % 150).cast(str))
        one, other = (own.with_columns(key=keys(spellings, len(own))) for own in (one, other))
    if counted:
        study.spec["data"]["count"] = "n"
        others, one, other = (own.group_by(pl.all()).len("n") for own in (others, one, other))
    data, neighbours = around(others, one, other)
    neighbours = {relation: (records, None) for relation, records in neighbours.items()}
    unit = "person" if max_rows else "record"
    return replay(_released(study, verb), (data, None), neighbours, unit)


def with_household(tables, spellings, place, size, tenure="owned", adult=1):
    member = place | {"home": "house", "adult": adult, "group": 2, "key": keys(spellings, size)}
    member |= {"listed_as": spellings[0]}
    home = pl.DataFrame([place | {"key": spellings[0], "tenure": tenure}])
    added = pl.DataFrame(member), home
    return tuple(
        pl.concat(both, how="diagonal_relaxed") for both in zip(tables, added, strict=True)
    )


def households(
    study, privacy, form, size=10_000, cap=5, spellings=NUMBER, verb="measure", listed=True
):
    """A whole household is protected, or a person in one that is "linked" or "unlinked".

    The person leaves one household and joins another, and both change their tenure alike. Unless
    households are `listed` in a file of their own, their members have the tenure.
    """
    link(study).spec |= {"privacy": privacy, "invariants": []}
    study.spec["households"] |= {"max_size": cap, "rules": []}
    others = study.records, study.homes
    if not listed:
        del study.spec["households"]["path"], study.spec["households"]["occupied"]
    if form == "household":
        protect_households(study)
        data = with_household(others, spellings, NORTH, size)
        other = with_household(others, spellings, SOUTH, 77, "rented", adult=0)
        neighbours = {"add-remove": others, "replace": other}
        return replay(_released(study, verb), data, neighbours, "household")
    if form == "unlinked":
        unlink(study)
    data = with_household(with_household(others, spellings, NORTH, size), ["b"], NORTH, 40)
    left = with_household(others, spellings, NORTH, size - 1, "rented") if size > 1 else others
    records, homes = with_household(left, ["b"], NORTH, 40, "rented")
    child = pl.DataFrame([NORTH | {"home": "house", "adult": 0, "group": 3, "key": "b"}])
    neighbours = {
        "add-remove": with_household(left, ["b"], NORTH, 40),
        "replace": (pl.concat([records, child], how="diagonal_relaxed"), homes),
    }
    return replay(_released(study, verb), data, neighbours)


HIGH = {"age": 119, "items": 9, "paid": 1e9, "tip": 1e300}
LOW = {"age": 0, "items": -2, "paid": -math.inf, "tip": -1e300}


def shopper(values, shops, towns, rows, spellings):
    """One person at one end of every bound."""
    columns = {"person": spellings, "shop": shops, "town": towns}
    return pl.DataFrame({name: keys(own, rows) for name, own in columns.items()} | values)


def query(
    sql,
    privacy,
    caps=None,
    unit="person",
    counted=False,
    shops=(SHOPS[:2], SHOPS[2:]),
    spellings=NUMBER,
    rows=10_000,
):
    """With `caps`, a `unit` has so many `rows` of visits, and 90 calls. It has towns and topics
    that nobody else has. Rows may be `counted` in a column."""
    content = query_spec(**caps or {}, delta_limit=0.01, delta=1e-7) | {"privacy": privacy}
    rows = rows if caps else 1
    towns = [*(f"high {n}" for n in range(5)), "Ayr"], ["Bath", "low"]
    one = shopper(HIGH, shops[0], towns[0], rows, spellings)
    other = shopper(LOW, shops[1], towns[1], min(rows, 12), spellings)
    others = visits().cast({"person": pl.String})
    if counted:
        content["data"]["count"], others = "n", others.with_columns(n=1 + pl.col("age") % 3)
        one, other = (own.with_columns(n=500 if caps else 1) for own in (one, other))
    data, neighbours = around(others, one, other)
    calls = dict.fromkeys(("data", *neighbours))
    if caps:
        key = "person" if unit == "household" else "caller"
        content["query"]["private"] = {"calls": {"id": key, "columns": {"topic": "text"}}}
        usual = pl.DataFrame({key: keys(map(str, range(60)), 90), "topic": ["a", "b", None] * 30})
        one, other = (
            pl.DataFrame({key: keys(spellings[::-1], 90), "topic": keys(topics, 90)})
            for topics in (["a", "rare"], ["b", "odd"])
        )
        calls["data"], changed = around(usual, one, other)
        calls |= changed
    if caps and unit == "household":
        size = content["data"].pop("max_rows")
        content["households"] = {
            "key": content["data"].pop("id"),
            "protect": unit,
            "max_size": size,
        }

    def run(tables, folder):
        given = {"shops": SHOP_FACTS} | ({"calls": tables[1]} if caps else {})
        answer = noisewall.query(
            content, sql, data=tables[0], tables=given, ledger=ledger_in(folder)
        )
        published = answer.table.schema, answer.table.rows(), answer.notes
        return published, answer.privacy | {"answered": None}

    neighbours = {name: (records, calls[name]) for name, records in neighbours.items()}
    return replay(run, (data, calls["data"]), neighbours, unit if caps else "record")


def _spec(privacy, max_rows, unit, attributes):
    spec = {"name": "survey", "attributes": attributes, "privacy": privacy}
    if max_rows and unit == "household":
        return spec | {"households": {"key": "who", "protect": unit, "max_size": max_rows}}
    return spec | ({"data": {"id": "who", "max_rows": max_rows}} if max_rows else {})


def synthesis(method, privacy, max_rows=None, unit="person", spellings=NUMBER, columns=3):
    """A unit has values that nobody else has, or else the most usual ones."""
    attributes = {"job": ["none", "farm", "pilot"], "height": {"bins": [0, 1, 2, 3]}, "old": [0, 1]}
    spec = _spec(privacy, max_rows, unit, dict([*attributes.items()][:columns]))
    random, rows = np.random.default_rng(0), 10_000 if max_rows else 1
    old = random.integers(2, size=300)
    others = {"job": np.where(old, "none", "farm"), "height": random.uniform(0, 2, 300), "old": old}
    others = pl.DataFrame(others | {"who": keys(map(str, range(200)), 300)})
    one, other = (
        pl.DataFrame({"who": keys(spellings, rows), "job": job, "height": height, "old": old})
        for job, height, old in (("pilot", 2.5, 0), ("none", 0.5, 1))
    )

    def run(data, folder):
        options = {"data": data, "method": method, "ledger": ledger_in(folder)}
        made = noisewall.synth(spec, folder / "out", **options)
        return files(made.path), made.privacy

    return replay(run, *around(others, one, other), unit if max_rows else "record")


MODELS = {
    "LinearRegression": {"target_bounds": (0, 2)},
    "LogisticRegression": {"classes": [0, 2]},
    "LogisticRegression of three": {"classes": [0, 1, 2]},
    "PCA": {},
    "SGDClassifier": {"classes": [0, 1, 2], "steps": 4, "sampling_rate": 0.25, "clip": 0.1},
    "SGDRegressor": {"target_bounds": (0, 2), "steps": 5, "sampling_rate": 0.4, "clip": 0.1},
}
FEATURES = np.random.default_rng(0).uniform(-0.3, 0.3, (60, 2))
TARGETS = np.random.default_rng(1).choice([0.0, 2.0], 60)
EXTREMES = ([np.inf, -1e308], 2), ([-1, 1], 0)


def _in_arrays(others, one, other, max_rows, spellings):
    """Return rows and their ids, with those of the one unit last."""

    def joined(row, copies):
        ids = [*(np.arange(len(others)) // 2).tolist(), *keys(spellings, copies)]
        return np.vstack((others, np.tile(row, (copies, 1)))), ids if max_rows else None

    rows = 10_000 if max_rows else 1
    return joined(one, rows), {"add-remove": joined(one, 0), "replace": joined(other, min(rows, 9))}


def model(name, privacy, max_rows=None, unit="person", spellings=NUMBER, rows=EXTREMES, **options):
    """All that a fitted model holds must be the same, since all of it may be published."""
    given = {name: value for name, value in privacy.items() if name not in ("neighbors", "limit")}
    terms = {"spec": _spec(privacy, max_rows, unit, {"adult": [0, 1]}), "bounds": (-1, 1), **given}

    def run(data, folder):
        made = getattr(models, name.split()[0])(**MODELS[name] | terms | options)
        made.set_params(ledger=ledger_in(folder)).fit(data[0][:, :2], data[0][:, 2], data[1])
        return pickle.dumps(made), made.privacy_

    one, other = ([*row, target] for row, target in rows)
    data = _in_arrays(np.column_stack((FEATURES, TARGETS)), one, other, max_rows, spellings)
    return replay(run, *data, unit if max_rows else "record", shared=len(FEATURES))


# The unit's rows count 1 in the first of these, and 0 in the second; a replacement's the reverse.
STATISTICS = lambda x: x[:, 0], lambda x: 1 - x[:, 0], lambda x: np.where(x > 1, np.nan, x)[:, 0]


def questions(holds_out, privacy, asked, cutoff, max_rows=None, unit="person", spellings=NUMBER):
    """`asked` has pairs of a place in `STATISTICS`, and whether the answer should be yes."""
    spec = _spec(privacy, max_rows, unit, {"adult": [0, 1]})

    def run(data, folder):
        terms = {"spec": spec, "ledger": ledger_in(folder), "cutoff": cutoff, "ids": data[1]}
        if holds_out:
            made = models.ReusableHoldout(data[0], tolerance=0.2, **terms)
            ask, levels = made.mean, (0.5, 0.0)
        else:
            made = models.SparseVector(data[0], **terms)
            ask, levels = made.above, (10**4, -(10**4))
        answers = [ask(STATISTICS[place], levels[yes]) for place, yes in asked if made.left]
        return (answers, made.left), made.privacy_

    data = _in_arrays(np.linspace(0, 1, 400)[:, None], [np.inf], [-5.0], max_rows, spellings)
    return replay(run, *data, unit if max_rows else "record")


def stream(budget, periods=40, window=None, event=12, stops=(15, 40), wave=40):
    """Running totals have one more event. Under a window, so has every period."""
    waves = 50 + wave * (1 + np.sin(np.arange(stops[-1]) / 4))[:, None]
    counts = np.random.default_rng(0).poisson(waves, (stops[-1], 2))
    added, moved = np.zeros((2, *counts.shape), int)
    added[slice(None) if window else event, 0] = 1
    moved[slice(None) if window else event // 2, 1] = 1

    def run(counts, folder):
        terms = {"values": ["a", "b"], "periods": periods, "window": window, **budget}
        words = streams.start("s", ledger=ledger_in(folder), **terms)
        rows = {"period": np.arange(counts.size) // 2 + 1, "value": ["a", "b"] * len(counts)}
        rows = pl.DataFrame(rows | {"count": counts.ravel()})
        tables = [streams.add("s", rows, through=n, ledger=ledger_in(folder)).rows() for n in stops]
        name, amount = re.match(r"(\w+) = (\S+) protects", words).groups()
        return tables, {name: float(amount), "neighbors": "add-remove"}

    neighbours = {"add-remove": counts, "replace": counts + moved}
    return replay(run, counts + added, neighbours, "window" if window else "record", window)


def amounts(
    study,
    privacy,
    amount,
    values,
    weights=None,
    day=None,
    max_rows=None,
    rows=10_000,
    moves=True,
    verb="measure",
):
    """A unit with the first of the `values` and `weights` is replaced by one with the second.

    If it `moves`, that is in another place. With a `day` there are rates and a period, March, and
    the replacement has that day.
    """
    study.spec |= {"privacy": privacy, "invariants": [], "bounds": [], "amounts": {"x": amount}}
    study.spec["tables"] = {"all": {"of": "x"}, "by": {"by": ["adult"], "of": "x", "show": ["p90"]}}
    others = study.records.head(60).with_columns(
        x=pl.int_range(60) / 3, w=7.0, day=date(2019, 3, 9)
    )
    one, other = (
        pl.DataFrame(
            place
            | {
                "home": "house",
                "adult": 1,
                "group": [1] * (rows if max_rows else 1),
                "w": float(weight),
                "day": when,
            }
        ).with_columns(x=pl.lit(value, pl.Float64))
        for place, value, weight, when in zip(
            (NORTH, SOUTH if moves else NORTH),
            values,
            weights or (1, 1),
            (date(2019, 3, 1), day),
            strict=True,
        )
    )
    if weights:
        study.spec["weights"] = {"column": "w", "cap": 50}
    if day:
        study.spec["data"]["period"] = {
            "column": "day",
            "from": date(2019, 3, 1),
            "to": date(2019, 3, 31),
        }
        study.spec["tables"]["rate"] = {"per": {"path": "blocks.csv", "column": "homes"}}
    if max_rows:
        study.spec["data"] |= {"id": "key", "max_rows": max_rows}
        others = others.with_columns(key=(pl.int_range(pl.len()) % 20).cast(str))
        one, other = (own.with_columns(key=keys(NUMBER, len(own))) for own in (one, other))
    data, neighbours = around(others, one, other)
    neighbours = {relation: (records, None) for relation, records in neighbours.items()}
    return replay(
        _released(study, verb), (data, None), neighbours, "person" if max_rows else "record"
    )
