"""Plans against real releases."""

import json

import numpy as np
import polars as pl
import pytest
import tomlkit
from scipy import stats

import noisewall
from browser import CHROMIUM, in_browser
from noisewall.assessment.planning.frontier import optimum
from noisewall.assessment.planning.stand_in import make_up_records
from noisewall.io.places import read_facts
from noisewall.io.specs import load_spec
from support import LEVELS, small_world
from wide_world import wide_records, wide_spec


@pytest.fixture(scope="module")
def state(tmp_path_factory):
    """300 blocks of 60 people, and a stand-in with other people."""
    random, folder = np.random.default_rng(0), tmp_path_factory.mktemp("state")
    blocks = pl.DataFrame(
        {"town": np.arange(300) // 20, "block": np.arange(300), "ward": np.arange(300) // 7}
    )
    blocks.write_csv(folder / "blocks.csv")
    people = [
        blocks["town", "block"][random.integers(0, 300, 18_000)].with_columns(
            group=random.choice(4, 18_000, p=[0.6, 0.25, 0.1, 0.05])
        )
        for _ in range(2)
    ]
    spec = {
        "name": "state",
        "geography": {
            "path": str(folder / "blocks.csv"),
            "levels": ["town", "block"],
            "areas": ["ward"],
        },
        "attributes": {"group": [0, 1, 2, 3]},
        "tables": {"total": [], "group": ["group"]},
        "privacy": {"rho": 0.5},
    }
    return spec, *people


@pytest.mark.parametrize("method", ["shrinkage", "topdown"])
def test_predictions_match_real_releases_and_tell_budgets_apart(state, tmp_path, method):
    spec, records, stand_in = state
    measured = []
    for seed in range(20, 26):
        release = noisewall.release(
            spec, tmp_path / str(seed), data=records, seed=seed, method=method, intervals=False
        )
        measured.append(noisewall.evaluate(spec, release.path, data=records)["levels"])
    right, wrong = (
        noisewall.plan(spec, stand_in, method=method, rho=rho)["mae"] for rho in (0.5, 1.5)
    )
    for place, table in [
        ("town", "group"),
        ("block", "total"),
        ("block", "group"),
        ("ward", "group"),
    ]:
        error = np.mean([scores[place]["tables"][table]["mae"] for scores in measured])
        assert right[place][table] == pytest.approx(error, rel=0.15)
        assert wrong[place][table] != pytest.approx(error, rel=0.15)


def test_a_plan_meets_its_target_and_less_budget_does_not(state, tmp_path):
    spec, records, stand_in = state
    targets = [{"level": "block", "within": 3, "share": 0.9}]
    found = noisewall.plan(spec | {"targets": targets, "privacy": {}}, stand_in)
    true = records.group_by("block").len().sort("block")["len"].to_numpy()

    def met(part):
        for seed in range(20, 30):
            out, rho = tmp_path / f"{part}-{seed}", part * found["budget"]
            release = noisewall.release(
                spec | found["spec"], out, data=records, seed=seed, rho=rho, intervals=False
            )
            totals = (
                release.table("block", "total")
                .cast({"block": int})
                .sort("block")["count"]
                .to_numpy()
            )
            yield np.mean(np.abs(totals - true) <= 3) >= 0.9

    assert sum(met(1)) >= 9 and sum(met(0.7)) <= 7
    assert found["queries"]["block"]["total"] > 0.85


def test_several_targets_share_the_budget(state):
    spec, _, stand_in = state
    share = {
        "level": "ward",
        "table": "group",
        "measure": "largest share",
        "within": 2,
        "over": 100,
    }
    found = noisewall.plan(
        spec | {"targets": [{"level": "town", "within": 2, "share": 0.8}, share]}, stand_in
    )
    for target in found["targets"]:
        enough = stats.binom(target["units"], target["expected_share"]).sf(
            np.ceil(target["share"] * target["units"]) - 1
        )
        assert enough > 0.8
    assert found["queries"]["town"]["total"] > 0.1 and found["queries"]["block"]["detailed"] > 0.1


def test_planning_reads_no_records_and_spends_nothing(study, command, tmp_path):
    spec = study.write()
    small_world(seed=1)[0].with_columns(home=pl.lit("house")).write_csv(
        stand_in := tmp_path / "old.csv"
    )
    code, _, error = command("plan", spec, "--stand-in", tmp_path / "." / "records.csv")
    assert code == 2 and "own records" in error
    (tmp_path / "records.csv").write_text("unreadable")
    code, text, notes = command("plan", spec, "--stand-in", stand_in, "--json")
    mae = json.loads(text)["mae"]
    assert code == 0 and "at_least of [[bounds]] number 2" in notes
    assert list(mae) == ["all", *LEVELS, "ward"] and list(mae["town"]) == ["total", "age", "full"]
    assert mae["all"]["total"] == 0 < mae["town"]["total"]
    assert "made up" in command("plan", spec, "--out", tmp_path / "plan.json")[1]
    assert json.loads((tmp_path / "plan.json").read_text())["stand_in"] is None
    assert not list(tmp_path.rglob("*.sqlite*"))


def test_rivals_lie_on_the_same_axes(study):
    study.spec["budget"] = {"sparse_from": "block"}
    options = {"frontier": [0.05, 5], "compare": ["methods", "invariants"], "first_tables": ["age"]}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("noisewall.assessment.planning.prediction._MAX_RUNS", 1)
        curves = noisewall.plan(study.write(), study.records, **options)["frontier"]
    assert len(curves) == 3 + 5 + 6
    for low, high in curves.values():
        assert low["accuracy"]["block"] < high["accuracy"]["block"] <= 1
    towns = {name: points[0]["mae"]["town"]["total"] for name, points in curves.items()}
    assert towns["total exact by town"] == 0 < towns["total exact by region"]
    first = [curves[f"age with {part}"][1]["accuracy"]["block"] for part in ("10%", "90%")]
    assert first[0] < first[1]


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    return wide_spec(tmp_path_factory.mktemp("wide")), wide_records(0), wide_records(1)


def test_a_plan_of_tables_predicts_real_errors_with_and_without_fitting_records(wide, tmp_path):
    spec, records, stand_in = wide
    measured = []
    for seed in range(2):
        release = noisewall.release(spec, tmp_path / str(seed), data=records, seed=seed)
        measured.append(noisewall.evaluate(spec, release.path, data=records)["levels"])
    found = noisewall.plan(spec, stand_in, frontier=[0.5, 8])
    quick, richer = found["frontier"]["as planned"]
    assert [*found["mae"]["all"]] == [*spec["tables"]]
    for place in ("town", "ward"):
        assert [*found["mae"][place]] == [*quick["mae"][place]] == ["total", "job", "age_sex"]
    for place, table in [
        ("all", "cause"),
        ("town", "job"),
        ("town", "age_sex"),
        ("ward", "age_sex"),
    ]:
        error, plain = (
            np.mean([scores[place]["tables"][table][key] for scores in measured])
            for key in ("mae", "plain_mae")
        )
        for own in (found, quick):
            assert own["mae"][place][table] == pytest.approx(error, rel=0.2)
            assert own["plain_mae"][place][table] == pytest.approx(plain, rel=0.05)
        assert richer["mae"][place][table] < 0.7 * error
    assert found["plain_noise"]["levels"]["town"]["ratio"] < 1


@pytest.mark.parametrize("causes", [3, 400])  # Only the larger makes the schema wide.
def test_made_up_records_are_as_many_as_stated_and_all_possible(tmp_path, causes):
    spec = wide_spec(tmp_path) | {"estimate": {"records": 400_000}}
    spec["attributes"]["cause"] = {"from": 1, "to": causes}
    spec["impossible"] += [{"sex": "f", "cause": 1}, {"cause": 2, "job": 0}]
    facts = read_facts(load_spec(spec))
    records = make_up_records(facts, by_tables=True)
    sex, age, job, cause, _ = (facts.schema.codes(index, records.cell) for index in range(5))
    assert records.count.sum() == 400_000 and facts.schema.is_wide == (causes > 3)
    assert not (
        (age < 15) & (job > 0) | (sex == 0) & (cause == 0) | (cause == 1) & (job == 0)
    ).any()
    assert len(set(job)) == 8 and len(set(cause)) == causes


def test_a_wide_plan_is_shown_beside_plain_noise_without_the_rivals_it_cannot_have(
    wide, command, tmp_path
):
    (path := tmp_path / "wide.toml").write_text(tomlkit.dumps(wide[0]))
    options = ["--frontier", 0.5, "--compare", "methods", "--first-tables", "cause"]
    code, text, _ = command("plan", path, *options, "--html", "--out", tmp_path / "plan.html")
    found = noisewall.plan(path, frontier=[0.5], compare="methods", first_tables="cause")
    assert code == 0 and [*found["left_out"]] == ["top-down", "block by block"]
    mae, plain = (found[key]["all"]["cause"] for key in ("mae", "plain_mae"))
    assert ["cause", f"{mae:.3g}", f"({plain:.3g})", "-", "-"] in map(str.split, text.splitlines())
    for shown in (text, (tmp_path / "plan.html").read_text("utf-8")):
        assert "top-down is left out" in shown and f"({plain:.3g})" in shown
    poor, rich = (found["frontier"][f"cause with {part}"][0]["accuracy"] for part in ("10%", "90%"))
    assert [*poor] == ["all"] and poor["all"] < rich["all"]
    code, _, error = command("plan", path, "--method", "topdown")
    assert code == 2 and "needs the histogram" in error


def test_a_plan_of_tables_meets_its_targets_in_real_releases(wide, tmp_path):
    spec, records, stand_in = wide
    targets = [
        {"level": "town", "table": "job", "within": 3, "share": 0.8},
        {"level": "town", "table": ["sex"], "within": 5, "share": 0.8},  # a margin of a table
    ]
    spec = spec | {"targets": targets}
    found = noisewall.plan(spec, stand_in)

    def met(part, seed):
        out, rho = tmp_path / f"{part}-{seed}", part * found["budget"]
        noisewall.release(spec | found["spec"], out, data=records, seed=seed, rho=rho)
        verdict = noisewall.evaluate(spec, out, data=records)["verdict"]
        return all(target["met"] for target in verdict["targets"])

    assert met(1, 20) and met(1, 21) and not met(0.25, 22)


@pytest.mark.parametrize(
    ("table", "message"), [("cause", "Lower its down_to"), (["job", "sex"], "Add it to")]
)
def test_a_target_needs_a_table_at_its_level(wide, table, message):
    with pytest.raises(noisewall.InputError, match=message):
        noisewall.plan(wide[0] | {"targets": [{"level": "town", "table": table, "within": 3}]})


def test_a_level_below_every_table_is_left_out(study, command, tmp_path):
    study.spec["tables"] = {"age": {"by": ["adult"], "down_to": "town"}}
    options = ["--html", "--out", tmp_path / "plan.html", "--frontier", "1", "--json"]
    assert [*json.loads(command("plan", study.write(), *options)[1])["mae"]] == ["all", *LEVELS[:2]]
    scores = noisewall.evaluate(study.write(), study.release(seed=0).path, tmp_path / "scores")
    assert [*scores["levels"]] == ["all", *LEVELS[:2]]


def test_the_optimum_is_where_the_slope_equals_the_willingness_to_pay():
    curve = [{"budget": b, "accuracy": {"block": 1 - 0.04 / b}} for b in (0.25, 0.5, 1, 2, 4, 6)]
    assert optimum(curve, 0.01)["block"]["budget"] == pytest.approx(2, rel=0.01)
    assert [optimum(curve, price)["block"]["at_edge"] for price in (1e-6, 0.01, 9)] == [
        True,
        False,
        True,
    ]


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({}, ["--frontier", "1,x"], "--budgets is"),
        ({}, ["--frontier", "1,-2"], "above 0"),
        ({}, ["--frontier", "1,2", "--willingness", 1], "at least 3"),
        ({}, ["--compare", "method"], 'Did you mean "methods"'),
        ({}, ["--first-tables", "ages"], 'Did you mean "age"'),
        ({}, ["--stand-in", "missing.csv"], "cannot read missing.csv"),
        ({"targets": [{"level": "twon", "within": 1}]}, [], 'Did you mean "town"'),
        ({"targets": [{"level": "town", "within": 1, "share": 95}]}, [], "less than 1"),
        ({"targets": [{"level": "town", "within": 1, "over": 10**6}]}, [], "Lower over"),
        ({"targets": [{"level": "all", "within": 1}]}, [], "at any budget"),
        (
            {"targets": [{"level": "town", "within": 1, "measure": "largest share"}]},
            [],
            "needs a table",
        ),
    ],
)
def test_a_bad_plan(study, command, change, options, message):
    study.spec |= change
    code, _, error = command("plan", study.write(), *options)
    assert code == 2 and message in error


@pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")
def test_moving_the_slider_trades_error_for_risk_in_a_browser(study, command, tmp_path):
    study.spec["name"] = name = "</script><script>document.write('x')</script> & co"
    page, options = (
        tmp_path / "plan.html",
        ["--frontier", "0.1,1,10", "--willingness", 0.005, "--json"],
    )
    found = json.loads(command("plan", study.write(), "--html", "--out", page, *options)[1])
    moves = """[[0, 0], [99, 3]].map(values => {
        for (const [index, id] of ['budget', 'place'].entries()) {
            document.getElementById(id).value = values[index];
            document.getElementById(id).dispatchEvent(new Event('input'));
        }
        const seen = selector => [...document.querySelectorAll(selector)].filter(
            element => element.getBoundingClientRect().height);
        return [
            seen('#amount span').map(span => span.innerText),
            seen('#errors tr').slice(3).map(row => row.cells[4].innerText),
            seen('p strong').map(strong => strong.innerText),
            seen('svg [id*=budget] path').map(path => path.getAttribute('d')),
            seen('svg').map(svg => svg.ariaLabel),
            seen('figcaption').at(-1).innerText,
        ];
    })"""
    shown = in_browser(page, tmp_path, moves)
    assert name in shown["headings"][0]
    assert (shown["scripts"], shown["loaded"]) == (2, 0) and shown["overflow"] <= 0
    ends = found["frontier"]["as planned"][::2]
    for seen, point, place in zip(shown["asked"], ends, ("all", "block"), strict=True):
        (amount,), (block_errors,), (right,), lines, charts, caption = seen
        assert f"= {point['budget']:g}, or" in amount and "picks" in caption
        assert len(lines) == 2 and charts[1:] == [f"Accuracy at {place}"]
        errors = [float(number.strip("()")) for number in block_errors.split()]
        wanted = [point[key]["block"]["full"] for key in ("mae", "plain_mae")]
        assert errors == pytest.approx(wanted, rel=0.01)
        expected = noisewall.explain(rho=point["budget"])["attacker"][3]["true_positive"]
        assert float(right.rstrip("%")) == pytest.approx(100 * expected, abs=0.11)
    assert not set(shown["asked"][0][3]) & set(shown["asked"][1][3])
