"""Columns that are worked out from synthetic rows, and the guarantee for ranges."""

import json
from datetime import date, datetime, timedelta

import numpy as np
import polars as pl
import pytest

import noisewall
from neighbours import around
from replay import ledger_in, replay
from support import files
from synth_support import Survey, made_from

ATTRIBUTES = {
    "fare": {"from": 0, "to": 200, "step": 0.01},
    "tip": {"from": 0, "to": 50, "step": 0.1, "missing": -1},
    "minutes": {"from": 0, "to": 90},
    "start": {"from": datetime(2021, 1, 1), "to": datetime(2021, 12, 31, 23, 59, 59)},
    "booked": {"from": date(2020, 12, 1), "to": date(2020, 12, 31), "missing": True},
    "car": ["van", "cab", "bus"],
}
GROUPINGS = {
    "size": {"of": "car", "groups": {"small": ["cab"], "large": ["van", "bus"]}},
    "band": {"of": "minutes", "width": 30},
} | {by: {"of": "start", "by": by} for by in ("hour", "weekday", "month")}


def trips(size=400):
    random = np.random.default_rng(0)
    days = [date(2020, 12, 1) + timedelta(int(day)) for day in random.integers(31, size=size)]
    seconds = random.integers(360 * 86_400, size=size).tolist()
    return {
        "fare": random.uniform(3, 40, size),
        "tip": random.choice([-1, 0, 1.5, 2.2], size),
        "minutes": random.integers(90, size=size),
        "start": [datetime(2021, 1, 1) + timedelta(seconds=own) for own in seconds],
        "booked": [None] * 40 + days[40:],
        "car": random.choice(["van", "cab", "bus"], size),
    }


def test_each_row_has_its_sums_and_groups(tmp_path):
    derived = {
        "total": {"add": ["fare", "tip"]},
        "net": {"add": "fare", "subtract": "minutes"},
        "end": {"add": ["start", "minutes"], "unit": "minute"},
        "due": {"add": ["booked", "minutes"], "unit": "day"},
        "wait": {"add": "start", "subtract": "booked", "unit": "hour"},
    }
    section = {"derived": derived, "groupings": [*GROUPINGS], "method": "mst"}
    rows, _ = made_from(
        tmp_path, ATTRIBUTES, trips(), {"rho": 9}, groupings=GROUPINGS, synth=section
    )
    assert rows.columns == [*ATTRIBUTES, *GROUPINGS, *derived]
    assert rows["total"].has_nulls() and rows["due"].has_nulls()
    for fare, tip, minutes, start, booked, car, *rest in rows.iter_rows():
        assert rest == [
            "small" if car == "cab" else "large",
            ["0-29", "30-59", "60-89", "90"][minutes // 30],
            start.hour,
            f"{start:%A}",
            f"{start:%Y-%m}",
            None if tip == -1 else round(fare + tip, 2),
            round(fare - minutes, 2),
            start + timedelta(minutes=minutes),
            booked and booked + timedelta(minutes),
            booked
            and pytest.approx((start - datetime(*booked.timetuple()[:3])) / timedelta(hours=1)),
        ]


@pytest.mark.parametrize(
    ("section", "expected"),
    [
        ({"groupings": ["sise"]}, 'Did you mean "size"?'),
        ({"derived": {"tip": {"add": "minutes"}}}, "leave it out of [attributes]"),
        ({"derived": {"x": {"add": "__import__('os')"}}}, "is not in [attributes]"),
        ({"derived": {"x": "tip + minutes"}}, "derived"),
        ({"derived": {"*": {"add": "tip"}}}, "cannot name a column"),
        ({"derived": {"x": {"add": "car"}}}, "cannot be added"),
        ({"derived": {"x": {"add": ["start", "minutes"]}}}, "Give unit"),
        ({"derived": {"x": {"add": "tip", "unit": "day"}}}, "unit goes with times"),
        ({"derived": {"x": {"add": ["start", "booked"], "unit": "day"}}}, "neither a time nor"),
        ({"derived": {"x": {"add": ["start", "far"], "unit": "day"}}}, "1,000 years"),
    ],
)
def test_a_column_that_cannot_be_derived_is_refused_before_the_charge(tmp_path, section, expected):
    survey = Survey(tmp_path)
    attributes = ATTRIBUTES | {"far": {"from": 0, "to": 10**9}}
    survey.spec |= {"attributes": attributes, "groupings": GROUPINGS, "impossible": []}
    survey.spec["synth"] = section
    assert expected in survey.refusal()


@pytest.mark.parametrize("method", ["aim", "mst"])
def test_ranges_cycles_and_differences_lose_no_more_than_is_charged(method):
    random = np.random.default_rng(0)
    start, place = random.integers(20 * 1440, size=400), random.normal(5000, 50, 400).astype(int)
    time = {"from": datetime(1970, 1, 1), "to": datetime(1970, 1, 31), "step": "minute"}
    attributes = {"start": time, "end": time | {"missing": True}}
    attributes |= {name: {"from": 0, "to": 10**10} for name in "ab"}
    spec = {"name": "x", "attributes": attributes, "privacy": {"rho": 50}}

    def frame(start, end, a, b):
        times = (
            (pl.Series(own, dtype=int) * 60_000).cast(pl.Datetime("ms")) for own in (start, end)
        )
        return pl.DataFrame(dict(zip(attributes, [*times, a, b], strict=True)))

    def run(data, folder):
        made = noisewall.synth(
            spec, folder / "out", data=data, method=method, ledger=ledger_in(folder)
        )
        assert {"end - start", "b - a", "hour(start)", "roundness(a)"} < {*made.privacy["queries"]}
        return files(made.path), made.privacy

    others = frame(start, start + 9, place, place + random.integers(-20, 20, 400))
    outlier, usual = frame([43_200], [None], [10**10], [0]), frame([70], [79], [5001], [5003])
    assert min(replay(run, *around(others, outlier, usual), "record").values()) > 0.1


def test_a_frame_needs_no_spec_and_no_folder(tmp_path):
    records, ledger = pl.DataFrame({"pet": ["cat", "dog"] * 200}), tmp_path / "ledger.sqlite"
    options = {"account": "pets", "columns": {"pet": ["cat", "dog"]}, "ledger": ledger, "rho": 1}
    made = noisewall.synth(records, **options, limit=1)
    assert made.path.parent == tmp_path / "ledger.sqlite.synthetic"
    assert made.microdata().height == pytest.approx(400, abs=15)
    assert json.loads((made.path / "marginals.json").read_text())["format"] == 2
    with pytest.raises(noisewall.BudgetError):
        noisewall.synth(records, **options, limit=1)
