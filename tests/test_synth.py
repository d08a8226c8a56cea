"""Synthetic microdata: its guarantee, its rows and its refusals."""

import json
import math
import shlex
import tomllib
from fractions import Fraction
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import neighbours
import noisewall
from noisewall.io.specs import load_spec
from noisewall.privacy.mechanisms.marginals import PrivateMarginals
from noisewall.privacy.noise import NoiseSource
from noisewall.spec.loading import parse_spec
from noisewall.synthesis.aim import candidates_for
from noisewall.synthesis.columns import BinnedColumn, values_of
from noisewall.synthesis.layout import SynthesisSchema
from noisewall.synthesis.roundness import Roundness
from support import files, tally
from synth_support import Survey, survey_records
from test_docs import blocks

METHODS = ["aim", "mst"]


@pytest.fixture
def survey(tmp_path):
    return Survey(tmp_path)


def marginals_of(made):
    return json.loads((made.path / "marginals.json").read_text())["marginals"]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("unit", "rows"), [("rho", 3), ("epsilon", None)])
def test_an_outlier_loses_most_of_what_is_charged(method, unit, rows):
    used = neighbours.synthesis(method, {unit: 2.1, "neighbors": "add-remove"}, rows)
    assert min(used["add-remove"], used["replace"]) > 0.5


def test_one_charge_comes_before_any_draw(survey, monkeypatch, command):
    survey.keep("job", "pension")
    survey.spec["privacy"] = {"epsilon": 1.0, "delta": 1e-6, "limit": 1.5}
    draw, charges_seen = NoiseSource.noisy, set()
    monkeypatch.setattr(
        NoiseSource, "noisy", lambda *given: charges_seen.add(len(survey.charges())) or draw(*given)
    )
    first = survey.synth()
    assert charges_seen == {1}
    privacy, (charge,) = first.privacy, survey.charges()
    assert privacy["rho"] == float(charge.cost) and privacy["private"]
    assert (privacy["epsilon"], privacy["delta"], privacy["neighbors"]) == (1, 1e-6, "replace")
    assert privacy["selection"] + sum(privacy["queries"].values()) == pytest.approx(1)
    for marginal in marginals_of(first):
        rho = charge.cost * Fraction(marginal["share"])
        assert marginal["variance"] == pytest.approx(float(1 / rho))
    assert marginals_of(survey.synth()) != marginals_of(first)
    survey.records = survey.records.drop("job")  # the limit is checked before anything is read
    assert (
        command("synth", survey.write(), "--out", survey.new_out(), "--ledger", survey.ledger)[0]
        == 3
    )


def test_an_analyst_spends_an_allowance(survey, command):
    survey.keep("job")
    survey.synth()
    assert "ada" in survey.refusal(noisewall.BudgetError, analyst="ada")
    assert command("ledger", "allow", "survey", "ada", "0.5", "--ledger", survey.ledger)[0] == 0
    survey.synth(analyst="ada")
    assert survey.charges()[-1].analyst == "ada"


def test_a_seed_is_free_marked_and_blind_to_the_order_of_records(survey):
    first = survey.synth(seed=3, method="mst")
    assert all(b"NOT PRIVATE" in content for content in files(first.path).values())
    assert not survey.charges() and not first.privacy["private"]
    survey.records = survey.records.reverse().with_columns(note=pl.lit("canary"))
    assert files(survey.synth(seed=3, method="mst").path) == files(first.path)


@pytest.mark.parametrize(("method", "rho"), [("aim", 0.5), ("mst", 0.5), ("aim", 1e-3)])
def test_rows_are_sorted_declared_and_possible(survey, method, rho):
    survey.spec["synth"] = {"rows": 3000}
    rows = survey.synth(method=method, rho=rho, seed=0).microdata()
    assert dict(rows.schema) == dict(survey.records.schema) and rows.height == 3000
    assert rows.equals(rows.sort(rows.columns))
    assert rows["age"].is_between(0, 99).all() and rows["income"].is_between(0, 10**6).all()
    assert rows["height"].is_between(0, 2.5, "left").all()
    assert [name for name in rows.columns if rows[name].has_nulls()] == ["income"]
    assert set(rows.filter(pl.col("age") < 16)["job"]) == {"none"}
    assert set(rows.filter(income=0)["job"]) <= {"none", "pilot"}


def test_a_huge_budget_keeps_what_each_method_can_see(survey):
    bits = np.random.default_rng(0).integers(2, size=(2, 800))
    columns = {"a": bits[0], "b": bits[1], "either": bits[0] ^ bits[1], "copy": bits[0]}
    survey.records = pl.DataFrame(columns)
    survey.spec |= {"attributes": {name: [0, 1] for name in columns}, "groupings": {}}
    survey.spec |= {"impossible": [], "privacy": {"rho": 1e15}}

    def moved(rows, names):
        return (tally(rows, names) - tally(survey.records, names)).total()

    by_aim, by_mst = (survey.synth(method=method, seed=0).microdata() for method in METHODS)
    assert by_aim.height == by_mst.height == 800
    assert moved(by_aim, list(columns)) <= 4
    assert moved(by_mst, ["a", "copy"]) <= 2 and moved(by_mst, ["a", "b", "either"]) > 300


def test_tables_can_be_the_workload(survey):
    survey.spec |= {"tables": {"work": ["stage", "pension"], "all": []}}
    survey.spec |= {"synth": {"workload": "tables"}, "workload": {"work": 2}}
    measured = survey.synth(seed=0).privacy["queries"]
    assert [{*query.split("*")} for query in measured if "*" in query] == [{"age", "pension"}]
    weights = candidates_for(3, {(0, 1): 1, (1, 2): 3})
    assert weights == {(0,): 20, (1,): 60, (2,): 60, (0, 1): 20, (1, 2): 60}


@pytest.mark.parametrize("method", METHODS)
def test_a_model_without_room_still_spends_on_single_columns(survey, method):
    survey.keep("job", "pension")
    survey.spec["synth"] = {"max_cells": 1}
    privacy = survey.synth(method=method, seed=0).privacy
    assert set(privacy["queries"]) == {"job", "pension"}
    assert sum(privacy["queries"].values()) > 0.9


def test_nan_among_binned_numbers_has_a_declared_place(survey):
    survey.keep("height")
    data = pl.DataFrame({"height": [1.0, math.nan, None, 1.7] * 50})
    assert "Declare missing = true" in survey.refusal(data=data)
    survey.spec["attributes"]["height"] = {"bins": [-math.inf, 1.5, math.inf], "missing": "n/a"}
    exact = survey.synth(data=data, rho=1e6).microdata()["height"]
    assert (exact.null_count(), (exact < 1.5).sum(), exact.is_finite().all()) == (100, 50, True)
    survey.spec["synth"] = {"bins": "labels"}
    noisy = survey.synth(data=data, rho=1e-3, seed=0)
    assert set(noisy.microdata()["height"]) == {"[-inf, 1.5)", "[1.5, inf)", "n/a"}
    assert marginals_of(noisy)[0]["counts"][2] != 100 and len(survey.charges()) == 1


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("privacy", [{"epsilon": 3.0}, {"epsilon": 0.01, "delta": 1e-5}])
def test_four_rows_of_three_binary_columns(tmp_path, method, privacy):
    data = pl.DataFrame({"a": [0, 1, 1, 0], "b": [1, 1, 0, 0], "c": [0, 0, 0, 1]})
    spec = {"name": "tiny", "attributes": {name: [0, 1] for name in "abc"}, "privacy": privacy}
    rows = noisewall.synth(spec, tmp_path / "out", data=data, method=method, seed=1).microdata()
    assert rows.height >= 1 and set(rows.to_numpy().ravel()) <= {0, 1}


@settings(max_examples=25)
@given(st.integers(-(10**7), 10**7), st.integers(128, 10**14), st.integers(0, 128))
def test_a_wide_range_has_few_cells_that_cover_it(first, span, named):
    domain = {"from": first, "to": first + span, "missing": first + 7}
    spec = {"name": "a", "attributes": {"x": domain}, "impossible": [{"x": first + named}]}
    column = BinnedColumn.declared("x", parse_spec(spec))
    edges, cells = column.attribute.edges, np.arange(len(column)).repeat(3)
    assert (edges[0], edges[-1]) == (first, first + span + 1) and 16 < len(column) < 100
    assert {first + named, first + named + 1} <= set(edges)
    random = np.random.default_rng(0)
    ticks = Roundness.even().ticks(np.array(edges), cells, random)
    values = values_of(column.attribute, cells, ticks, False, random).to_numpy()
    assert (np.searchsorted(edges, values, "right") - 1 == cells).all()
    assert set(values[cells == column.attribute.missing]) == {first + 7}


def read(spec, data):
    """Return the counts that are kept, under next to no noise."""
    loaded = load_spec(spec, rho=1e9, needs_tables=False).paid_by(None, seed=0)
    with PrivateMarginals(loaded, "") as kernel:
        kernel.read([SynthesisSchema.declared(loaded.spec).columns[0].attribute], [], data)
        kernel.charge("")
        return kernel.measure((0,), loaded.request.budget)


@settings(max_examples=10)
@given(
    st.lists(st.tuples(st.integers(0, 2), st.integers(0, 4), st.integers(1, 4)), min_size=1),
    st.integers(1, 6),
)
def test_what_is_kept_of_a_person_depends_on_their_own_rows_alone(rows, most):
    data = pl.DataFrame(rows, ["person", "x", "n"], orient="row")
    source = {"id": "person", "count": "n", "max_rows": most, "unknown": "drop"}
    spec = {"name": "x", "attributes": {"x": [0, 1, 2, 3]}, "data": source}
    total = np.zeros(4)
    for own in data.partition_by("person"):
        kept, had = read(spec, own.reverse()), np.bincount(own["x"], own["n"], 5)[:4]
        assert (kept <= had).all() and kept.sum() == min(most, had.sum())
        total += kept
    assert (read(spec, data) == total).all()


def test_the_cap_favours_no_value():
    data = pl.DataFrame({"person": np.arange(4000) // 4, "x": [0, 3, 3, 3] * 1000})
    spec = {"name": "x", "attributes": {"x": [0, 1, 2, 3]}, "data": {"id": "person", "max_rows": 1}}
    assert read(spec, data) == pytest.approx([250, 0, 0, 750], abs=55)


HOUSEHOLDS = {"path": "homes.csv", "key": "home", "protect": "household", "max_size": 4}
WIDE = {f"c{number}": {"from": 0, "to": 99} for number in range(101)}


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"data": {"path": "records.csv", "id": "home"}}, 'line 3: home "0" has more than one'),
        ({"households": HOUSEHOLDS | {"key": ["home", "flat"]}}, "a key of one column"),
        ({"data": {"path": "records.csv", "count": "many"}}, "Set rows under [synth]"),
        ({"data": {"path": "records.csv", "count": "nil"}}, "has no records"),
        ({"data": {"path": "gone.csv"}}, "cannot read"),
        ({"attributes": {"job": ["none"]}}, 'column "job": '),
        ({"attributes": {"height": {"from": 0, "to": 999}}}, "outside 0..999"),
        ({"attributes": {"job": {"values": ["none"], "confirmed": False}}}, "unconfirmed"),
        ({"attributes": {"age": {"from": 0, "to": 2**53}}}, "Use larger units"),
        ({"attributes": WIDE}, "from 1 to 100"),
        ({"impossible": [{"pension": True, "job": "none"}]}, "rules out (first on line"),
        ({"impossible": [{"pension": True}, {"pension": False}]}, "every combination"),
        ({"impossible": [{"job": "clown"}]}, '"clown" is no category'),
        (
            {
                "attributes": dict([*WIDE.items()][:4]),
                "impossible": [dict.fromkeys([*WIDE][:4], 1)],
            },
            "tie columns",
        ),
        ({"synth": {"workload": "tables"}}, "no table has an attribute"),
        ({"synth": {"metod": "mst"}}, 'Did you mean "method"?'),
        ({"privacy": {"epsilon": 1e-15}}, "Raise the budget"),
    ],
)
def test_bad_input_is_refused_before_the_charge(survey, change, expected):
    survey.keep("job", "height", "pension")
    survey.records = survey.records.with_columns(home=pl.int_range(600) // 2, many=10**5, nil=0)
    survey.spec |= change
    assert expected in survey.refusal()


def test_nothing_is_overwritten_and_the_ledger_is_not_published(survey):
    survey.keep("job")
    assert 'Did you mean "mst"?' in survey.refusal(method="mts")
    made = survey.synth()
    before = files(made.path)
    for out, message in ((made.path, "never overwritten"), (survey.ledger.parent, "the ledger")):
        with pytest.raises(noisewall.InputError, match=message):
            survey.synth(out)
    with pytest.raises(noisewall.InputError, match="is not empty"):
        noisewall.synth(survey.write(), survey.folder, ledger=survey.folder.parent / "other")
    assert files(made.path) == before and len(survey.charges()) == 1


def test_the_examples_in_the_docs(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    survey_records().write_csv("people.csv")
    Path("people.toml").write_text(blocks("docs/synth.md", "toml")[0])
    printed = [
        command(*shlex.split(line)[1:]) for line in blocks("docs/synth.md", "sh")[0].splitlines()
    ]
    assert [code for code, _, _ in printed] == [0, 0]
    assert "synthetic rows at rho" in printed[0][1] and "3-way marginal error" in printed[1][1]
    exec(blocks("docs/synth.md", "python")[0])
    assert json.loads(Path("quick/privacy.json").read_text())["method"] == "mst"
    derived = SynthesisSchema.declared(
        parse_spec(tomllib.loads(blocks("docs/synth.md", "toml")[1]))
    )
    assert [own.meta.output_name() for own in derived.sums] == ["total", "dropoff"]
