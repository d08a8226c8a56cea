"""Work that was begun under commit 96430e6 goes on. That code made the samples, which never change.

Only the public interface is used here, so that these tests outlast any rearrangement of the code.
"""

import json
import pickle
import shutil
import tomllib
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import noisewall
from noisewall import BudgetError, InputError, models, streams

STORED = Path(__file__).parent / "stored"


@pytest.fixture
def charges(command):
    """List the charges of one account in a sample's ledger."""

    def of(folder, name):
        code, output, _ = command("ledger", "--json", "--ledger", folder / "ledger.sqlite")
        assert code == 0
        (account,) = [found for found in json.loads(output)["accounts"] if found["name"] == name]
        return account["charges"]

    return of


def parts(folder):
    return {path.name: path.read_bytes() for path in folder.glob("*.npy")}


@pytest.fixture(params=["households-person", "households-household", "max-rows"])
def killed(request, tmp_path):
    """A release that was killed after its charge and its first part.

    Many keys, such as "H12", have more records than the cap. Which of them are kept follows from
    the key's hash, so the run resumes only while keys are spelt and hashed as they were.
    """
    return shutil.copytree(STORED / f"killed-{request.param}-3", tmp_path / "stored")


def resume(folder):
    return noisewall.release(
        folder / "spec.toml", folder / "killed", ledger=folder / "ledger.sqlite"
    )


@pytest.mark.skipif(
    pl.Series(["H12"]).hash(1)[0] != 4700434189559303976,
    reason="this Polars hashes keys otherwise than the one that made the samples",
)
def test_a_killed_release_resumes_with_its_own_noise_and_one_charge(killed, charges):
    written, missing = parts(killed / "killed" / "measurements"), parts(killed / "missing-parts")
    assert written and missing and written.keys().isdisjoint(missing)
    assert [charge["finished"] for charge in charges(killed, "study")] == [False]

    release = resume(killed)

    assert parts(killed / "killed" / "measurements") == written | missing
    assert [charge["finished"] for charge in charges(killed, "study")] == [True]
    assert release.privacy["private"] and release.microdata().height > 0


def test_a_killed_release_does_not_resume_on_other_records(killed, charges):
    written, records = parts(killed / "killed" / "measurements"), killed / "records.csv"
    records.write_text(records.read_text().replace("senior", "adult").replace("garage", "bakery"))
    with pytest.raises(InputError, match="changed"):
        resume(killed)
    assert parts(killed / "killed" / "measurements") == written
    assert len(charges(killed, "study")) == 1


# The last two rows have values beyond the bounds, and a missing one.
ROWS = np.array([[20, 5], [45, 38], [88, 59], [200, -10], [np.nan, 20]])


def assert_same(found, expected):
    if np.asarray(expected).dtype.kind == "f":  # The last digits depend on the processor.
        np.testing.assert_allclose(found, expected, rtol=1e-8)
    else:
        assert np.asarray(found).tolist() == expected


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize(
    "name", ["LinearRegression", "LogisticRegression", "PCA", "SGDClassifier", "SGDRegressor"]
)
def test_a_pickled_model_loads_and_predicts_the_same(name, tmp_path):
    folder = shutil.copytree(STORED / "pickled-models-1", tmp_path / "stored")
    model = pickle.loads((folder / f"{name}.pickle").read_bytes())
    expected = json.loads((folder / f"{name}.json").read_text())

    assert type(model) is getattr(models, name)
    assert model.privacy_ == expected["privacy_"]
    assert model.get_params()["account"] == "staff"
    for attribute, values in expected["attributes"].items():
        assert_same(getattr(model, attribute), values)
    for method, values in expected["predictions"].items():
        assert_same(getattr(model, method)(ROWS), values)
    if name == "LinearRegression":
        assert_same(model.confidence_intervals(0.95), expected["confidence_intervals"])


@pytest.fixture
def busy(tmp_path):
    """A ledger whose account "visits" has paid for a release, three queries, a synthesis and a
    model. Two queries selected their groups, and Ann asked one of those. The streams "totals" and
    "window" have accounts of their own, and seven periods each."""
    return shutil.copytree(STORED / "busy-ledger-2", tmp_path / "stored")


@pytest.fixture
def ask(busy, monkeypatch):
    """Ask as the sample's queries were asked.

    A stored answer is found by its spec's folder, which for a dictionary is the working directory.
    The root is the one folder that is the same everywhere, and nothing is written to it.
    """
    monkeypatch.chdir("/")
    spec = tomllib.loads((busy / "spec.toml").read_text())
    records = pl.read_csv(busy / "records.csv")
    return noisewall.Session(spec, data=records, ledger=busy / "ledger.sqlite").query


SELECTING = "SELECT town, COUNT(*) AS n FROM data WHERE paid < 45 GROUP BY town"


def test_a_busy_ledger_keeps_its_history(busy, charges, command):
    analysts = [charge["analyst"] for charge in charges(busy, "visits")]
    assert analysts == [None, None, None, "ann", None, None]
    code, output, _ = command("ledger", "history", "--json", "--ledger", busy / "ledger.sqlite")
    assert code == 0
    notes = {event["note"] for event in json.loads(output) if event["account"] == "visits"}
    assert {"/data/study/release", "A study of shops.", "model LinearRegression"} <= notes


def test_repeated_queries_get_their_stored_answers_for_free(busy, ask, charges):
    asked = json.loads((busy / "asked.json").read_text())
    answers = [ask(query["sql"], analyst=query["analyst"]) for query in asked]
    assert [answer.privacy["repeat"] for answer in answers] == [True] * 3
    assert [answer.table.to_dicts() for answer in answers] == [query["rows"] for query in asked]
    assert len(charges(busy, "visits")) == 6


@pytest.mark.parametrize(
    ("name", "terms"),
    [("totals", {"epsilon": 1, "periods": 100}), ("window", {"rho": 0.5, "window": 4})],
)
def test_a_stream_goes_on_with_its_old_rows_and_one_charge(busy, charges, name, terms):
    ledger, published = busy / "ledger.sqlite", pl.read_csv(busy / f"{name}.csv").write_csv()
    assert streams.show(name, ledger=ledger).write_csv() == published

    streams.start(name, values=["north", "south"], ledger=ledger, **terms)
    longer = streams.add(name, busy / "counts.csv", through=12, ledger=ledger)

    assert longer.height == 2 * 12
    assert longer.head(2 * 7).write_csv() == published
    assert len(charges(busy, name)) == 1


def test_a_busy_ledger_accepts_a_further_release(busy, charges):
    release = noisewall.release(busy / "spec.toml", busy / "later", ledger=busy / "ledger.sqlite")
    assert release.privacy["private"]
    assert [charge["finished"] for charge in charges(busy, "visits")] == [True] * 7


def test_an_analyst_may_select_groups_again(busy, ask, charges):
    answer = ask(SELECTING, analyst="ann")
    # Both towns have hundreds of people, which is many standard deviations above the threshold.
    assert {"Ayr", "Bath"} <= set(answer.table["town"]) and not answer.privacy["repeat"]
    assert [charge["analyst"] for charge in charges(busy, "visits")[6:]] == ["ann"]


@pytest.mark.parametrize(
    ("analyst", "too_much", "enough"), [(None, 0.33, 0.28), ("ann", 0.09, 0.06)]
)
def test_what_was_spent_still_counts(busy, ask, charges, analyst, too_much, enough):
    """In rho, 0.317 is left of the limit of 0.463, and 0.076 of Ann's allowance of 0.1."""
    with pytest.raises(BudgetError):
        ask("SELECT COUNT(*) FROM data", rho=too_much, analyst=analyst)
    ask("SELECT COUNT(*) FROM data", rho=enough, analyst=analyst)
    assert len(charges(busy, "visits")) == 7
