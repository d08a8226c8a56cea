"""What users stored in each released format still opens, whole. The samples never change."""

import base64
import json
import shutil
import sqlite3
import tomllib
from contextlib import closing
from fractions import Fraction
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import noisewall
from account_world import BY_PERSON, BY_TOWN, NAME, Steward, of_households, spec
from noisewall import BudgetError, models
from support import accounts, charges, files

STORED = Path(__file__).parent / "stored"


@pytest.fixture
def format_1(tmp_path):
    """A small study: finished at rho = 1e6, and killed before its last part at rho = 0.5."""
    return shutil.copytree(STORED / "format-1", tmp_path / "stored")


def test_a_ledger_opens(format_1):
    (account,) = accounts(format_1 / "ledger" / "ledger.sqlite").values()
    assert (account["name"], Fraction(account["spent_exactly"]), account["limit"]) == (
        "study",
        Fraction("1000000.5"),
        2 * 10**6,
    )
    assert [charge["finished"] for charge in account["charges"]] == [True, False]


@pytest.mark.parametrize("method", ["shrinkage", "topdown"])
def test_measurements_give_their_release_again(format_1, tmp_path, method):
    stored = noisewall.Release(format_1 / "finished")
    again = noisewall.estimate(stored.path, tmp_path / "again", method=method)
    assert again.microdata().equals(stored.microdata())
    assert again.privacy["levels"] == stored.privacy["levels"]


def test_a_release_can_be_tabulated(format_1):
    stored = noisewall.Release(format_1 / "finished")
    wards = noisewall.tabulate(stored.path, format_1 / "blocks.csv", column="ward")
    assert wards["count"].equals(stored.table("ward", "age")["count"])


def test_an_unfinished_run_resumes_with_its_own_noise(format_1):
    ledger = format_1 / "ledger" / "ledger.sqlite"
    out = noisewall.measure(format_1 / "spec.toml", format_1 / "killed", ledger=ledger)
    drawn = (out / "measurements" / "level-3-from-0.npy").read_bytes()
    assert drawn == (format_1 / "last-part.npy").read_bytes()
    assert len(charges(ledger)) == 2


@pytest.fixture
def format_2(tmp_path):
    """The same by single years, with a grouping, sparse blocks and an earlier release."""
    return shutil.copytree(STORED / "format-2", tmp_path / "stored")


@pytest.mark.parametrize("method", ["shrinkage", "topdown"])
def test_sparse_measurements_give_their_release_again(format_2, tmp_path, method):
    stored = noisewall.Release(format_2 / "finished")
    shutil.rmtree(format_2 / "earlier")
    again = noisewall.estimate(stored.path, tmp_path / "again", method=method)
    assert again.microdata().equals(stored.microdata())
    assert again.privacy["consistent_with"] == stored.privacy["consistent_with"]


def test_an_unfinished_sparse_run_resumes_with_its_own_cells_and_noise(format_2):
    ledger = format_2 / "ledger" / "ledger.sqlite"
    out = noisewall.measure(format_2 / "spec.toml", format_2 / "killed", ledger=ledger)
    drawn = (out / "measurements" / "cells-3-from-0.npy").read_bytes()
    assert drawn == (format_2 / "last-part.npy").read_bytes()
    assert len(charges(ledger)) == 3


def test_an_old_consistent_release_is_explained_with_the_loss_of_the_earlier_one(format_2):
    own = noisewall.Release(format_2 / "finished").privacy
    assert (own["rho"], own["consistent_with"]["rho"]) == (1e6, 1e6)
    assert noisewall.explain(format_2 / "finished")["rho"] == 2e6


def test_a_ledger_with_analysts_opens(format_2):
    (account,) = accounts(format_2 / "analysts.sqlite").values()
    lab = account["analysts"]["lab"]
    assert (account["spent"], lab["spent"], lab["allowance"]) == (1.25, 0.25, 0.5)


# What `ledger --json` of commit 96430e6 said of each ledger in formats 1 to 3, less the purposes.
FIRST_READ = json.loads((STORED / "varied-ledger-3" / "as-first-read.json").read_text())


def steward_of(sample, tmp_path, command):
    shutil.copy(STORED / sample, tmp_path / "ledger.sqlite")
    return Steward(tmp_path, command)


def rows_of(ledger, sql):
    with closing(sqlite3.connect(ledger)) as database:
        return database.execute(sql).fetchall()


def has_all_of(new, old):
    """Later versions may add keys."""
    if isinstance(old, dict):
        return all(key in new and has_all_of(new[key], own) for key, own in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(has_all_of, new, old))
    return new == old


@pytest.mark.parametrize("sample", FIRST_READ)
def test_an_old_ledger_is_read_untouched_and_then_upgraded_whole(sample, tmp_path, command):
    steward, old = steward_of(sample, tmp_path, command), {a["name"]: a for a in FIRST_READ[sample]}
    purposes = rows_of(steward.ledger, "SELECT purpose FROM charges WHERE unit != 'delta'")
    stored, found = files(tmp_path), accounts(steward.ledger)
    for name, account in found.items():
        deltas = old.pop(f"{name} (delta)", {"spent": 0, "limit": 0, "limit_changes": []})
        changes = account["limit_changes"]
        own_changes = [change for change in changes if change["unit"] != "delta"]
        assert has_all_of(account | {"limit_changes": own_changes}, old.pop(name))
        assert has_all_of([c for c in changes if c not in own_changes], deltas["limit_changes"])
        assert account["selection"] == {"spent": deltas["spent"], "limit": deltas["limit"]}
        steward.says("explain", "--account", name)
        steward.session(spec(name="new", rho=1)).query("SELECT COUNT(*) FROM data", dry_run=True)
    assert not old
    assert sorted(own.purpose for own in charges(steward.ledger)) == sorted(p for (p,) in purposes)
    history = steward.says("ledger", "history")
    assert files(tmp_path) == stored

    steward.says("ledger", "allow", name, "newcomer", 1)
    assert rows_of(steward.ledger, "PRAGMA user_version") == [(4,)]
    upgraded = accounts(steward.ledger)
    assert upgraded[name]["analysts"].pop("newcomer")["allowance"] == 1
    assert upgraded == found
    assert {*history.splitlines()} < {*steward.says("ledger", "history").splitlines()}


@pytest.fixture
def varied(tmp_path, command):
    """Its accounts were made with `account_world.spec`, and the tests below say how."""
    return steward_of("varied-ledger-3/ledger.sqlite", tmp_path, command)


def test_an_old_account_keeps_its_raised_limits_and_its_analysts_deltas(varied):
    """The specs gave limits of 10 and then 5, and 1e-6 for delta. Commands raised both."""
    varied.query(spec(name="mixed", query={"delta_limit": 1e-6}, rho=0.25, limit=5), BY_TOWN)
    account = accounts(varied.ledger)["Mixed"]
    assert (account["spent"], account["limit"]) == (2, 7)
    assert account["selection"] == {"spent": 4e-8, "limit": 2e-6}
    assert [own["delta_spent"] for own in account["analysts"].values()] == [1e-8, 1e-8]
    with pytest.raises(BudgetError, match=r'"bob" has rho = 0\.05 left'):
        varied.query(spec(name="mixed", rho=0.06), analyst="bob")


def test_an_old_window_stream_is_named_in_the_total_and_costs_nothing_more(varied):
    varied.query(spec(name="daily", epsilon=1, limit=3, neighbors="add-remove"))
    account = accounts(varied.ledger)["daily"]
    assert (account["protects"], account["epsilon"], account["left"]) == ("window", 2.5, 0.5)


def test_an_old_total_does_not_claim_a_unit_that_was_never_recorded(varied):
    varied.query(spec(BY_PERSON, name="people", rho=0.5, limit=2))
    account = accounts(varied.ledger)["people"]
    assert (account["protects"], account["unrecorded_charges"], account["left"]) == ("record", 1, 1)
    assert "without recording the unit" in varied.says("ledger")


def test_an_old_account_for_households_stays_one(varied):
    with pytest.raises(BudgetError, match="households"):
        varied.query(spec(name="homes", rho=0.5))
    varied.query(of_households(spec(name="homes", rho=0.5)))
    account = accounts(varied.ledger)["homes"]
    assert (account["protects"], account["spent"]) == ("household", 1)


def test_an_old_account_that_selected_beyond_its_specs_delta_goes_on_truthfully(varied):
    """Its limit was a rho, beside a second one for selecting groups, and neither is used up."""
    selecting = {"delta_limit": 1e-4, "delta": 1e-5}
    content = spec(name="generous", query=selecting, epsilon=1, delta=1e-6, limit=5)
    varied.query(content)
    varied.query(content, BY_TOWN)
    account = accounts(varied.ledger)["generous"]
    assert account["delta"] > account["selection"]["spent"] == 3e-5
    assert not account["unit_delta"] or account["delta"] <= account["unit_delta"]


def test_an_old_limit_from_a_spec_in_epsilon_returns_to_that_unit(tmp_path, command):
    steward = steward_of("busy-ledger-2/ledger.sqlite", tmp_path, command)
    steward.query(spec(name="visits", query={"delta_limit": 1e-5}, epsilon=1, delta=1e-6, limit=5))
    account = accounts(steward.ledger)["visits"]
    assert (account["unit"], account["limit"], account["delta"]) == ("epsilon", 5, 1e-6)
    assert account["rho"] == pytest.approx(7 * 0.024356, rel=1e-5)


def test_an_old_release_that_is_still_in_place_gives_its_invariants(format_1, monkeypatch):
    ledger = format_1 / "ledger" / "ledger.sqlite"
    assert not accounts(ledger)["study"]["invariants"]
    monkeypatch.chdir(format_1)  # The sample names its folders from there.
    published = noisewall.Release(format_1 / "finished").privacy["invariants"]
    assert accounts(ledger)["study"]["invariants"] == published != []


def test_a_ledger_of_format_4_opens_and_goes_on(tmp_path, command):
    """Under a limit that a command lowered from 5 to 4, "project" has paid for a release with an
    invariant, Ann's selection of groups, DP-SGD and a stream of four windows."""
    steward = steward_of("ledger-4/ledger.sqlite", tmp_path, command)
    expected = {
        "homes": {"unit": "rho", "spent": 0.25, "protects": "household", "key": "home"},
        "people": {"epsilon": 0.5, "left": 1.5, "protects": "person", "neighbors": "add-remove"},
        NAME: {
            "unit": "epsilon",
            "limit": 4,
            "delta": 1e-6,
            "epsilon": pytest.approx(1.838, abs=1e-3),
            "left": pytest.approx(3.351, abs=1e-3),
            "protects": "record",
            "sampled": True,
            "invariants": [{"table": ["sex"], "level": "all"}],
            "selection": {"spent": 5e-9, "limit": 5e-7},
            "analysts": {"ann": {"allowance": 2, "spent": 1, "delta_left": 1.5e-8}},
            "charges": [{"protects": "record"}] * 3 + [{"protects": "window", "epsilon": 0.01}],
        },
    }
    assert has_all_of(accounts(steward.ledger), expected)
    steward.says("ledger", "set-limit", NAME, 4)  # That adds every charge up again.
    assert has_all_of(accounts(steward.ledger), expected)
    content = spec(query={"delta_limit": 1e-6}, epsilon=1, delta=1e-6, limit=5)
    with pytest.raises(BudgetError, match="limit of 4"):
        steward.query(content, epsilon=3.36)
    steward.query(content, BY_TOWN, analyst="ann")


def test_killed_runs_with_journals_of_format_1_go_on_for_free(tmp_path, monkeypatch):
    """A query, a synthesis and a model were killed, and their charges fill the limit. A query is
    known by its spec's folder, and the root is the one folder that is the same everywhere."""
    folder = shutil.copytree(STORED / "journals-1", tmp_path / "stored")
    monkeypatch.chdir("/")
    steward, content = Steward(folder), tomllib.loads((folder / "spec.toml").read_text())
    steward.records = pl.read_csv(folder / "records.csv")

    def answers_of(charge):
        lines = (folder / "ledger.sqlite.keys" / f"{charge.run}.journal").read_text().splitlines()
        entries = map(json.loads, lines[1:])
        return [np.frombuffer(base64.b64decode(own[4]), own[2]).tolist() for own in entries]

    of_query, of_synthesis, _ = map(answers_of, charges(steward.ledger))
    selected = pl.read_ipc(bytes(of_query[0]))["people"].to_list()
    sql = "SELECT town, COUNT(*) AS n, SUM(paid) AS total FROM data GROUP BY town"
    assert steward.query(content, sql, fresh=False).table["n"].to_list() == selected != []
    marginals = json.loads((steward.synth(content).path / "marginals.json").read_text())
    assert [own["counts"] for own in marginals["marginals"][:2]] == of_synthesis
    assert steward.fit(models.LinearRegression, spec=content).privacy_["rho"] == 2
    assert [(own.cost, own.measured) for own in charges(steward.ledger)] == [(2, True)] * 3


def test_a_statement_of_format_2_is_not_added_to_its_earlier_release_twice(tmp_path):
    """It was made at rho = 0.5, consistent with one at rho = 5 that had an exact total."""
    folder = shutil.copytree(STORED / "consistent-2", tmp_path / "stored")
    stored, total = noisewall.Release(folder / "later"), [{"table": [], "level": "all"}]
    again = noisewall.estimate(stored.path, tmp_path / "again")
    assert stored.privacy["format"] == 2
    assert again.table("all", "both")["count"].sum() == stored.microdata().height == 120
    for found in (stored.privacy, again.privacy, noisewall.explain(stored.path)):
        assert (found["rho"], found["charged"]["rho"], found["invariants"]) == (5.5, 0.5, total)

    content = spec(rho=0.25) | {"consistent_with": {"release": str(stored.path)}}
    content["attributes"]["town"], content["query"] = ["Ayr", "Bath"], {}
    content["tables"] = {"towns": ["sex", "town"]}
    last = Steward(tmp_path).release(content, data=folder / "records.csv").privacy
    assert (last["rho"], last["invariants"]) == (5.75, total)
