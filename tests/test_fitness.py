"""The warnings of tables that are mostly noise."""

import re

import pytest

import noisewall
from noisewall.io.places import read_facts
from noisewall.io.specs import load_spec
from noisewall.releases.strategy.fitness import fitness_warnings
from noisewall.releases.strategy.plan import make_plan
from support import SHARED, charges, needs_shared
from wide_world import wide_records, wide_spec


@pytest.fixture
def spec(tmp_path):
    """It publishes 400 causes in towns of about 75 records."""
    spec = wide_spec(tmp_path)
    spec["tables"]["cause"] = ["cause"]
    spec["groupings"]["chapter"] = {"of": "cause", "width": 50}
    return spec


def warned(spec, **sections):
    loaded = load_spec(spec | sections if sections else spec)
    facts = read_facts(loaded)
    return "\n".join(fitness_warnings(facts, make_plan(facts, loaded.request.budget)))


@pytest.mark.parametrize("privacy", [{"rho": 0.5}, {"epsilon": 4.0}])
def test_each_piece_of_advice_helps(spec, privacy):
    spec |= {"estimate": {"records": 3000}, "privacy": privacy}
    text = warned(spec)
    assert text.startswith("With about 3,000 records, 1 table will be mostly noise: cause at town")
    assert 'down_to = "all" for cause' in text and "chapter in place of cause" in text
    for table in ({"by": ["cause"], "down_to": "all"}, ["chapter"]):
        assert warned(spec, tables=spec["tables"] | {"cause": table}) == ""
    unit, enough = re.search(r"budget, (\w+) = ([\d.]+)\.", text).groups()
    assert warned(spec, privacy={unit: 1.1 * float(enough)}) == ""
    assert warned(spec, privacy={unit: 0.8 * float(enough)}) != ""


@pytest.mark.parametrize(
    ("estimate", "opening"),
    [
        ({}, "If the records are few"),
        ({"size_hint": "population"}, "If the records are few"),  # It may be a population at risk.
        ({"size_hint": "homes"}, "Going by the size hint homes"),
        ({"size_hint": "homes", "records": 100_000}, ""),
    ],
)
def test_the_wording_is_only_as_firm_as_the_public_facts(spec, estimate, opening):
    text = warned(spec, estimate=estimate)
    assert text.partition(",")[0] == opening
    assert ("[estimate] records" in text) == opening.startswith("If")


def test_the_records_needed_follow_the_noise(tmp_path):
    spec = wide_spec(tmp_path) | {"tables": {"total": []}, "budget": {"levels": {"town": 1}}}
    spec["privacy"] = {"rho": 0.00005, "neighbors": "add-remove"}  # a deviation of 100
    assert "total at town, in any unit with fewer than about 100 records" in warned(spec)
    assert "about 300 records" in warned(spec, data={"id": "person", "max_rows": 3})
    exact = {"invariants": [{"table": [], "level": "town"}], "privacy": {"rho": 0.00005}}
    text = warned(spec, tables={"total": [], "job": ["job"]}, **exact)
    assert "job" in text and "total" not in text


def test_a_level_without_a_share_is_named(spec):
    assert "is not measured" in warned(spec, budget={"levels": {"all": 1}})


def test_many_tables_take_few_lines(spec):
    tables = {f"by {name}": ["cause", name] for name in ("sex", "age", "age10", "job", "month")}
    tables |= {f"{name} 2": ["chapter", *by[1:]] for name, by in tables.items()}
    text = warned(spec, tables=tables, privacy={"rho": 0.001})
    assert "10 tables" in text and text.count("\n") <= 2 and len(text) < 700


def test_the_warning_comes_before_the_charge_and_ignores_the_records(spec, tmp_path, caplog):
    ledger = tmp_path / "ledger.sqlite"
    with pytest.raises(noisewall.InputError):
        noisewall.measure(spec, tmp_path / "none", data=tmp_path / "missing.csv", ledger=ledger)
    assert not charges(ledger)
    for size in (10, 10_000):
        noisewall.measure(spec, tmp_path / str(size), data=wide_records(0, size), ledger=ledger)
    assert caplog.messages == [warned(spec)] * 3 and "mostly noise" in caplog.text
    assert noisewall.plan(spec)["warnings"] == [warned(spec)]


@pytest.mark.parametrize(("stated", "is_foretold"), [(3000, True), (1_000_000, False)])
def test_what_was_not_foretold_is_said_afterwards(spec, tmp_path, caplog, stated, is_foretold):
    spec["estimate"], spec["geography"]["areas"] = {"records": stated}, []
    records = wide_records(0)
    release = noisewall.release(spec, tmp_path / "out", data=records, seed=0)
    (message,) = caplog.messages
    assert ("will be" if is_foretold else "came out as") + " mostly noise: cause at town" in message
    # The warning is right: most of that table's records are in the wrong count, unlike the others'.
    errors = noisewall.evaluate(spec, release.path, data=records)["levels"]["town"]["tables"]
    wrong = {name: own["l1_per_unit"] / 2 / 75 for name, own in errors.items()}
    assert wrong.pop("cause") > 0.5 > 2 * max(wrong.values())


@pytest.mark.parametrize(
    ("forcing", "advice"),
    [
        ({"budget": {"measure": "histogram"}}, 'remove measure = "histogram"'),
        ({"estimate": {"method": "topdown"}}, 'in place of "topdown"'),
    ],
)
def test_a_forced_histogram_whose_counts_sum_thousands_of_cells(forcing, advice):
    spec = {
        "name": "forced",
        "attributes": {
            "sex": ["f", "m"],
            "cause": {"from": 1, "to": 400},
            "age": {"from": 0, "to": 99},
        },
        "tables": {"sex": ["sex"], "cause": ["cause"]},
        "privacy": {"rho": 1.0},
    }
    assert warned(spec) == ""
    text = warned(spec, **forcing)
    assert "each count of sex is a sum of 40,000 noisy cells" in text and advice in text


def test_the_demo_passes_in_silence(tmp_path, caplog):
    noisewall.demo(tmp_path / "demo", seed=0)
    assert caplog.messages == []


@needs_shared
def test_rhode_island_passes_in_silence():
    assert warned(SHARED / "specs" / "rhode-island.toml") == ""


def test_the_number_of_records_must_be_a_positive_whole_number(spec):
    with pytest.raises(noisewall.InputError, match=r"\[estimate\] records"):
        warned(spec, estimate={"records": 0})
