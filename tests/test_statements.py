"""`privacy.json`, `explain` and the report state all that a release gives away."""

import re

import polars as pl
import pytest
import tomlkit

import noisewall
from account_world import Steward, spec
from households import link, protect_households
from noisewall.sql.server.starting import prepared
from support import accounts

BLOCK_TOTALS = {"table": [], "level": "block"}
ALL_ATTRIBUTES = {"home": ["house", "hostel"], "adult": [0, 1], "group": {"from": 1, "to": 4}}


def publish(study, attributes, privacy, invariants=(), earlier=None, data=None):
    """Each release has one more attribute than the one before."""
    names = [*ALL_ATTRIBUTES][:attributes]
    study.records = study.records.with_columns(person=pl.int_range(pl.len()) // 2)
    study.spec |= {
        "data": {"path": "records.csv", **(data or {})},
        "attributes": {name: ALL_ATTRIBUTES[name] for name in names},
        "tables": {"all": names},
        "privacy": privacy,
        "invariants": [*invariants],
        "bounds": [],
        "impossible": [],
    } | ({"consistent_with": {"release": earlier.path.name}} if earlier else {})
    return study.release()


def report_of(release):
    text = (release.path / "report.html").read_text("utf-8")
    return " ".join(re.sub(r"<[^>]*>", "", text).split())


def test_a_consistent_release_states_the_sum_and_the_invariants_that_it_inherits(study, command):
    first = publish(study, 1, {"rho": 5}, [BLOCK_TOTALS])
    later = publish(study, 2, {"rho": 0.001}, earlier=first)
    statement = later.privacy
    assert (first.privacy["format"], statement["format"]) == (1, 2)
    assert (statement["rho"], statement["charged"]["rho"]) == (5.001, 0.001)
    assert statement["implies"]["epsilon"] > first.privacy["implies"]["epsilon"]
    assert statement["invariants"] == [BLOCK_TOTALS]
    for source in (later.path, study.write()):
        explained = noisewall.explain(source)
        assert (explained["rho"], explained["charged"]["rho"]) == (5.001, 0.001)
        assert explained["invariants"] == [BLOCK_TOTALS]
        assert explained["by_level"] == explained["by_attribute"] == {}
        text = " ".join(command("explain", source)[1].split())
        assert "rho = 5.001" in text and 'the total of records at level "block"' in text
        assert "no count is published exactly" not in text
    report = report_of(later)
    assert "ρ = 5.001" in report and "published exactly, with no noise" in report
    assert accounts(study.ledger)["study"]["spent"] == 5.001

    last = publish(study, 3, {"rho": 0.25}, earlier=later)
    again = noisewall.estimate(last.path, study.new_out())
    for found in (last.privacy, again.privacy, noisewall.explain(last.path)):
        assert (found["rho"], found["invariants"]) == (5.251, [BLOCK_TOTALS])


@pytest.mark.parametrize(
    ("first", "later", "expected"),
    [
        ({"epsilon": 2}, {"epsilon": 0.5}, {"epsilon": 2.5, "neighbors": "replace"}),
        ({"epsilon": 2}, {"rho": 0.5}, {"rho": 2.5}),
        ({"rho": 1}, {"epsilon": 0.5}, {"rho": 1.125}),
        (
            {"rho": 1},
            {"rho": 0.5, "neighbors": "add-remove"},
            {"rho": pytest.approx(2.5, abs=0.501), "neighbors": "replace"},
        ),
        (
            {"epsilon": 1, "delta": 1e-6},
            {"epsilon": 1, "delta": 1e-6},
            {"rho": pytest.approx(2 * 0.024356, rel=1e-5), "delta": 1e-6},
        ),
    ],
)
def test_releases_in_different_terms_are_added_in_terms_that_hold_for_both(
    study, first, later, expected
):
    earlier = publish(study, 1, first)
    study.spec["name"] = "later"  # Another account does not hide the earlier loss.
    release = publish(study, 2, later, earlier=earlier)
    assert {key: release.privacy[key] for key in expected} == expected
    explained = noisewall.explain(release.path)
    assert {key: explained[key] for key in expected} == expected
    assert "the sum of that one's" in report_of(release)


@pytest.mark.parametrize("person_is_first", [True, False])
def test_a_release_by_person_that_repeats_one_by_record_protects_records(study, person_is_first):
    units = [{"id": "person", "max_rows": 2}, {}][:: 1 if person_is_first else -1]
    earlier = publish(study, 1, {"rho": 1}, data=units[0])
    release = publish(study, 2, {"rho": 1}, earlier=earlier, data=units[1])
    assert release.privacy["protected_unit"] == "record" and "max_rows" not in release.privacy
    assert noisewall.explain(release.path)["protected_unit"] == "record"
    assert "with all their records" not in report_of(release)


@pytest.mark.parametrize("unit", ["person", "household"])
def test_explain_gives_no_smaller_loss_for_one_secret_where_rows_are_left_out(study, command, unit):
    """Which rows are kept can follow from any attribute, and so shows in every count."""
    study.spec["invariants"] = []
    assert noisewall.explain(study.write())["by_level"]["block"]["rho"] < 1
    if unit == "person":
        study.spec["data"] |= {"id": "person", "max_rows": 3}
    else:
        protect_households(link(study))
    explained = noisewall.explain(study.write())
    assert (explained["rho"], explained["protected_unit"]) == (1, unit)
    parts = [*explained["by_level"].values(), *explained["by_attribute"].values()]
    assert not [part for part in parts if part["rho"] < 1]
    assert "its block" not in command("explain", study.write())[1]


@pytest.mark.parametrize("max_rows", [1, 10])
def test_measuring_and_then_estimating_still_names_the_person(tmp_path, max_rows):
    steward = Steward(tmp_path)
    content = spec({"id": "person", "max_rows": max_rows}, rho=1)
    estimated, released = noisewall.estimate(steward.measure(content)), steward.release(content)
    assert estimated.privacy["protected_unit"] == "person"
    assert estimated.privacy["max_rows"] == max_rows
    assert estimated.privacy["levels"] == released.privacy["levels"]
    assert noisewall.explain(estimated.path)["protected_unit"] == "person"
    assert "one person, with all their records" in report_of(estimated)


@pytest.mark.parametrize("seed", [1, None])
@pytest.mark.parametrize("made_by", ["synth", "synth, copied away", "release", "CSV table"])
def test_the_server_takes_no_synthetic_file_that_was_made_with_a_seed(tmp_path, made_by, seed):
    pytest.importorskip("uvicorn")
    steward, content = Steward(tmp_path), spec({"path": "people.csv"}, rho=1)
    steward.records.write_csv(tmp_path / "people.csv")
    (tmp_path / "spec.toml").write_text(tomlkit.dumps(content))
    if made_by.startswith("synth"):
        path = steward.synth(content, seed=seed).path / "microdata.parquet"
    else:
        folder = steward.release(content, seed=seed, csv=True).path
        path = folder / ("tables/all/both.csv" if "CSV" in made_by else "microdata.parquet")
    if made_by != "synth":  # The file must speak for itself.
        path = path.rename(tmp_path / f"published{path.suffix}")

    def start():
        with prepared(tmp_path / "spec.toml", path, "127.0.0.1", 0, steward.ledger) as (_, socket):
            return socket.getsockname()[0]

    if seed is None:
        assert start() == "127.0.0.1"
    else:
        with pytest.raises(noisewall.InputError, match="made with a seed"):
            start()
