"""The ledger's arithmetic, limits, allowances and file."""

import errno
import json
import logging
import os
import sqlite3
import stat
import subprocess
import sys
from fractions import Fraction

import mpmath
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import noisewall
from account_world import BY_TOWN, COUNT, NAME, Steward, spec
from noisewall import models, streams
from noisewall.io.specs import load_spec
from noisewall.privacy.accounts import Charge
from noisewall.privacy.budget import exact
from noisewall.privacy.conversion import epsilon_for, rho_for
from noisewall.privacy.guarantee import Guarantee
from noisewall.privacy.ledger import Ledger
from noisewall.privacy.local.key_file import key_from
from noisewall.privacy.vault import new_run_id
from support import SHARED, accounts, files, needs_shared


@pytest.fixture
def ledger(tmp_path):
    return Ledger(tmp_path / "ledger.sqlite")


@pytest.fixture
def steward(tmp_path, command):
    return Steward(tmp_path, command)


def spend(ledger, amount, unit="rho", neighbors="replace", limit=None):
    """Charge the worst that a budget can cost, and return the account."""
    privacy = {unit: amount, "neighbors": neighbors, "limit": limit}
    request = load_spec(spec(name="a", **privacy)).request
    price = Guarantee.of(request.terms.protects, request.budget)
    ledger.charge(request, Charge(new_run_id(), price, "", measured=True))
    return accounts(ledger.path)["a"]


def spent(account):
    return Fraction(account["spent_exactly"])


def test_ten_tenths_use_up_one_and_the_eleventh_reads_nothing(study):
    study.spec["privacy"] |= {"rho": 0.1, "limit": 1}
    for _ in range(10):
        study.measure()
    assert sum(charge.cost for charge in study.charges()) == 1
    study.spec["data"]["path"] = study.spec["geography"]["path"] = "absent.csv"
    message = study.refusal(noisewall.BudgetError)
    assert "rho = 0 left of its limit of 1, and this costs 0.1" in message


@pytest.mark.parametrize(
    ("account", "charge", "cost"),
    [
        (("rho", "replace"), ("epsilon", "replace"), "9/200"),
        (("rho", "replace"), ("rho", "add-remove"), "6/5"),
        (("rho", "replace"), ("epsilon", "add-remove"), "9/50"),
        (("epsilon", "replace"), ("epsilon", "add-remove"), "3/5"),
        (("rho", "add-remove"), ("rho", "add-remove"), "3/10"),
    ],
)
def test_charges_are_converted_to_the_terms_of_the_account(ledger, account, charge, cost):
    spend(ledger, 1, *account)
    assert spent(spend(ledger, 0.3, *charge)) == 1 + Fraction(cost)


@pytest.mark.parametrize(
    ("account", "charge"),
    [(("epsilon", "replace"), ("rho", "replace")), (("rho", "add-remove"), ("rho", "replace"))],
)
def test_charges_that_cannot_be_converted_are_refused(ledger, account, charge):
    spend(ledger, 1, *account)
    with pytest.raises(noisewall.BudgetError, match="refuses the charge"):
        spend(ledger, 0.1, *charge)
    assert spent(accounts(ledger.path)["a"]) == 1


def test_a_spec_can_lower_the_limit_but_only_a_command_raises_it(ledger, command):
    spend(ledger, 1, limit=3)
    assert spend(ledger, 1, limit=2)["limit"] == 2
    for limit in (3, 100, None):
        with pytest.raises(noisewall.BudgetError):
            spend(ledger, 1, limit=limit)
    options = ("--reason", "board decision", "--ledger", ledger.path)
    assert command("ledger", "set-limit", "a", 4, *options)[0] == 0
    assert spend(ledger, 1, limit=2)["left"] == 1
    assert "limit rho = 4, set by command  board decision" in command("ledger", *options[2:])[1]
    (account,) = json.loads(command("ledger", "--json", *options[2:])[1])["accounts"]
    assert (account["spent"], account["limit"], len(account["charges"])) == (3, 4, 3)


def test_an_override_does_not_change_the_unit_of_the_limit(study):
    study.spec["privacy"] |= {"limit": 1}
    study.measure(epsilon=1)
    account = accounts(study.ledger)["study"]
    assert (account["unit"], account["limit"]) == ("rho", 1)
    assert 0 < account["spent"] <= 0.5
    assert "of its limit of 1, and this costs 1." in study.refusal(noisewall.BudgetError)


def test_a_limit_in_other_terms_is_not_silently_ignored(ledger):
    spend(ledger, 1)
    with pytest.raises(noisewall.InputError, match="set-limit"):
        spend(ledger, 1, "epsilon", limit=1)


def test_concurrent_processes_cannot_overspend(ledger):
    script = """
import sys
from fractions import Fraction
from noisewall.errors import BudgetError
from noisewall.privacy.accounts import Amount, Charge, Request, Terms
from noisewall.privacy.budget import Budget
from noisewall.privacy.guarantee import Guarantee, PrivacyUnit
from noisewall.privacy.ledger import Ledger
terms = Terms(Amount("rho", Fraction(1)), "replace", PrivacyUnit(), limited=True, declared=True)
request = Request("a", Budget("rho", Fraction(1, 50), "replace"), terms)
price = Guarantee.of(PrivacyUnit(), request.budget)
for attempt in range(20):
    try:
        Ledger.at(sys.argv[1]).charge(request, Charge(f"{sys.argv[2]}-{attempt}", price, ""))
        print("charged")
    except BudgetError:
        pass
"""
    processes = [
        subprocess.Popen(
            [sys.executable, "-c", script, ledger.path, str(n)], stdout=subprocess.PIPE
        )
        for n in range(6)
    ]
    assert sum(process.communicate()[0].count(b"charged") for process in processes) == 50
    assert [process.returncode for process in processes] == [0] * 6
    assert spent(accounts(ledger.path)["a"]) == 1


def test_other_files_are_not_taken_for_a_ledger(ledger):
    ledger.path.write_text("name,amount\n" * 100)
    with pytest.raises(noisewall.InputError, match="not a noisewall ledger"):
        spend(ledger, 1)
    ledger.path.unlink()
    sqlite3.connect(ledger.path).execute("CREATE TABLE other (x)")
    with pytest.raises(noisewall.InputError, match="not a noisewall ledger"):
        spend(ledger, 1)


def test_a_later_format_is_refused(ledger):
    spend(ledger, 1)
    sqlite3.connect(ledger.path).execute("PRAGMA user_version = 99")
    with pytest.raises(noisewall.InputError, match="Upgrade"):
        noisewall.ledger(ledger.path)


def delta_of(rho, epsilon):
    """Canonne, Kamath and Steinke's bound in its other form: delta for a given epsilon."""
    rho, epsilon = (mpmath.mpf(x.numerator) / x.denominator for x in (rho, epsilon))

    def slope(a):
        return (2 * a - 1) * rho - epsilon + mpmath.log(1 - 1 / a)

    a = mpmath.findroot(
        slope, (1 + mpmath.mpf("1e-30"), 1e12), "bisect", maxsteps=400, verify=False
    )
    return mpmath.exp((a - 1) * (a * rho - epsilon)) * (1 - 1 / a) ** a / (a - 1)


@settings(max_examples=25)
@given(st.integers(1, 5000), st.integers(3, 14))
def test_conversions_are_tight_and_round_towards_protection(hundredths, exponent):
    amount, delta = Fraction(hundredths, 100), Fraction(1, 10**exponent)
    with mpmath.workdps(50):
        for pair in ((rho_for(amount, delta), amount), (amount, epsilon_for(amount, delta))):
            assert 1 - 1e-8 < delta_of(*pair) * 10**exponent <= 1


@needs_shared
def test_conversion_agrees_with_opendp():
    cases = json.loads((SHARED / "reference" / "accounting.json").read_text())
    cases = [c for c in cases if (c["name"], c["library"]) == ("zcdp_to_epsilon", "opendp")]
    assert cases
    for case in cases:
        ours = epsilon_for(exact(case["inputs"]["rho"]), exact(case["inputs"]["delta"]))
        assert float(ours) == pytest.approx(case["value"], rel=1e-9)


def test_an_analyst_spends_within_an_allowance_and_the_limit(study, command):
    study.spec["privacy"]["limit"] = 2
    study.measure()
    assert "has no allowance" in study.refusal(noisewall.BudgetError, analyst="lab", rho=0.1)
    for analyst, amount in (("lab", 0.3), ("=office", 5)):
        assert (
            command("ledger", "allow", "study", analyst, amount, "--ledger", study.ledger)[0] == 0
        )
    for _ in range(3):
        study.measure(analyst="lab", rho=0.1)
    assert '"lab" has rho = 0 left' in study.refusal(noisewall.BudgetError, analyst="lab", rho=1e-9)
    assert "limit of 2" in study.refusal(noisewall.BudgetError, analyst="=office", rho=0.8)
    assert [charge.analyst for charge in study.charges()] == [None, "lab", "lab", "lab"]
    assert "analyst lab: spent 0.3 of 0.3" in command("ledger", "--ledger", study.ledger)[1]
    assert command("ledger", "allow", "nobody", "lab", 1, "--ledger", study.ledger)[0] == 2

    history = study.folder / "history.csv"
    assert command("ledger", "history", "--ledger", study.ledger, "--out", history)[0] == 0
    rows = pl.read_csv(history, infer_schema=False)
    assert sorted(rows["event"]) == ["allowance"] * 2 + ["charge"] * 4 + ["limit by spec"]
    assert sum(map(Fraction, rows.filter(event="charge")["exactly"])) == Fraction(13, 10)
    assert "'=office" in rows["analyst"]
    assert len(json.loads(command("ledger", "history", "--ledger", study.ledger, "--json")[1])) == 7


SELECTING = {"delta_limit": 1e-6}


def selections_until_refused(steward, content, analyst):
    for number in range(200):
        try:
            steward.query(content, BY_TOWN, analyst=analyst, rho=1e-6)
        except noisewall.BudgetError as refusal:
            assert f'"{analyst}" has delta = ' in str(refusal)
            return number
    return None


@pytest.mark.parametrize(
    ("allowance", "limit", "queries"), [(0.3, 1, 3), (0.001, 1, 1), (100, None, 1)]
)
def test_tiny_queries_use_up_only_the_analysts_own_share_of_the_delta(
    steward, allowance, limit, queries
):
    content = spec(query=SELECTING | {"delta": 1e-7}, rho=0.01, limit=limit)
    steward.query(content)
    steward.says("ledger", "allow", NAME, "eve", allowance)
    steward.says("ledger", "allow", NAME, "ann", 0.1)
    assert selections_until_refused(steward, content, "eve") == queries
    steward.query(content, BY_TOWN, analyst="ann")
    steward.query(content, COUNT, analyst="eve", rho=1e-6)
    assert steward.total["analysts"]["eve"]["delta_spent"] == pytest.approx(queries * 1e-7)
    assert steward.total["selection"]["spent"] == pytest.approx((queries + 1) * 1e-7)


def test_an_analyst_may_select_once_however_large_the_delta_of_a_query(steward):
    content = spec(query=SELECTING | {"delta": 4e-7}, rho=0.01, limit=1)
    steward.query(content)
    steward.says("ledger", "allow", NAME, "eve", 0.01)
    assert selections_until_refused(steward, content, "eve") == 1


def test_an_allowance_of_delta_takes_the_place_of_the_share_but_not_of_the_limit(steward):
    content = spec(query={"delta_limit": 3e-7, "delta": 1e-7}, rho=0.01)
    steward.query(content)
    steward.says("ledger", "allow", NAME, "eve", 1)
    for delta, queries in ((0, 0), (2e-7, 2)):
        steward.says("ledger", "allow", NAME, "eve", delta, "--unit", "delta")
        assert selections_until_refused(steward, content, "eve") == queries
    steward.says("ledger", "allow", NAME, "eve", 1e-3, "--unit", "delta")
    steward.query(content, BY_TOWN, analyst="eve")
    with pytest.raises(noisewall.BudgetError, match=f'account "{NAME}" has delta = 0 left'):
        steward.query(content, BY_TOWN, analyst="eve")
    assert steward.total["analysts"]["eve"]["allowance"] == 1


@pytest.mark.parametrize("naming", [(NAME, "--unit", "delta"), (f"{NAME} (delta)",)])
def test_the_limit_on_selecting_groups_is_raised_under_either_name(steward, naming):
    content = spec(query={"delta_limit": 1e-7, "delta": 1e-7}, rho=0.01, limit=1)
    steward.query(content, BY_TOWN)
    with pytest.raises(noisewall.BudgetError, match="for selecting groups"):
        steward.query(content, BY_TOWN)
    assert "delta = 2e-07" in steward.says("ledger", "set-limit", naming[0], 2e-7, *naming[1:])
    steward.query(content, BY_TOWN)
    assert list(accounts(steward.ledger)) == [NAME]
    assert (steward.total["selection"], steward.total["limit"]) == (
        {"spent": 2e-7, "limit": 2e-7},
        1,
    )


@pytest.mark.parametrize(
    "arguments",
    [
        ("set-limit", NAME, 1, "--unit", "sigma"),
        ("set-limit", NAME, 1, "--unit", "delta"),
        ("set-limit", NAME, 1, "--unit", "rho", "--delta", 1e-6),
        ("set-limit", NAME, 1, "--delta", 0),
        ("set-limit", NAME, 1, "--delta", "nan"),
        ("set-limit", NAME, "nan"),
        ("set-limit", NAME, "inf"),
        ("set-limit", "projct", 1),
        ("allow", NAME, " ", 1),
        ("allow", NAME, "ann", "nan"),
        ("allow", NAME, "ann", 2, "--unit", "delta"),
    ],
)
def test_a_command_that_makes_no_sense_changes_nothing(steward, arguments):
    steward.query(spec(rho=0.1, limit=1))
    before = steward.total
    code, _, error = steward.command("ledger", *arguments)
    assert code == 2 and error.startswith("error: ")
    assert steward.total == before


def test_looking_at_a_ledger_that_is_not_there_makes_none(steward):
    assert noisewall.ledger(steward.ledger)["accounts"] == []
    assert steward.session(spec(rho=0.1, limit=1)).remaining()["left"] == 1
    assert steward.command("ledger", "set-limit", NAME, 1)[0] == 2
    assert steward.command("explain", "--account", NAME)[0] == 2
    assert not files(steward.folder)


CHARGES = {
    "release": lambda steward: steward.measure(spec(rho=0.1)),
    "query": lambda steward: steward.query(spec(rho=0.1)),
    "synthesis": lambda steward: steward.synth(spec(rho=0.1)),
    "stream": lambda steward: steward.stream(rho=0.1),
    "model": lambda steward: steward.fit(models.LinearRegression, rho=0.1),
    "sparse vector": lambda steward: models.SparseVector(
        steward.records, rho=0.1, account=NAME, ledger=steward.ledger
    ),
}


@pytest.mark.parametrize("loss", ["emptied", "removed"])
@pytest.mark.parametrize("first", CHARGES)
def test_a_lost_ledger_does_not_start_afresh(steward, first, loss):
    CHARGES[first](steward)
    backup = steward.ledger.read_bytes()
    steward.ledger.write_bytes(b"") if loss == "emptied" else steward.ledger.unlink()
    for attempt in (*CHARGES.values(), lambda steward: steward.total):
        with pytest.raises(noisewall.InputError, match="missing or empty"):
            attempt(steward)
    steward.ledger.write_bytes(backup)
    assert len(steward.total["charges"]) == 1


def test_stored_answers_alone_show_that_a_ledger_was_used(steward):
    steward.query(spec(rho=0.1))
    steward.ledger.write_bytes(b"")
    (steward.folder / "ledger.sqlite.keys").rename(steward.folder / "old-keys")
    with pytest.raises(noisewall.InputError, match="missing or empty"):
        steward.query(spec(rho=0.2))
    (steward.folder / "ledger.sqlite.answers").rename(steward.folder / "old-answers")
    steward.query(spec(rho=0.2))
    assert steward.total["spent"] == 0.2


def test_what_was_free_or_refused_is_no_sign_of_a_lost_ledger(steward):
    steward.stream(epsilon=1, seed=1)
    steward.measure(spec(rho=0.1), seed=1)
    steward.query(spec(rho=0.1), seed=1)
    with pytest.raises(noisewall.BudgetError):
        steward.query(spec(rho=2, limit=1))
    steward.query(spec(rho=0.1))
    assert steward.total["spent"] == 0.1


@pytest.mark.parametrize(
    ("name", "is_near"), [("projct", True), ("Project 2", True), ("census", False)]
)
@pytest.mark.parametrize("by", ["model", "stream", "spec"])
def test_a_new_account_names_its_near_match(steward, caplog, by, name, is_near):
    steward.query(spec(rho=0.1, limit=0.1))
    with caplog.at_level(logging.WARNING, "noisewall"):
        if by == "model":
            steward.fit(models.LinearRegression, rho=0.1, account=name)
        elif by == "stream":
            steward.stream(rho=0.1, account=name)
        else:
            steward.query(spec(name=name, rho=0.1))
    assert (f'Did you mean "{NAME}"?' in caplog.text) == is_near
    assert accounts(steward.ledger).keys() == {NAME, name}


@pytest.mark.parametrize("name", ["PROJECT", " project "])
@pytest.mark.parametrize("by", ["model", "stream"])
def test_letter_case_and_spaces_do_not_get_round_a_limit(steward, by, name):
    steward.query(spec(rho=0.1, limit=0.1))
    with pytest.raises(noisewall.BudgetError, match="limit"):
        if by == "model":
            steward.fit(models.LinearRegression, rho=0.1, account=name)
        else:
            streams.start("visits", rho=0.1, account=name, ledger=steward.ledger)


@pytest.mark.parametrize("privacy", [{"rho": 1e-4}, {"epsilon": 0.01, "delta": 1e-6}])
def test_a_query_does_no_more_work_in_the_ledger_after_thousands_of_charges(
    steward, monkeypatch, privacy
):
    content, connect, steps = spec(query=SELECTING, limit=5, **privacy), sqlite3.connect, []

    def counting(*arguments, **options):
        database = connect(*arguments, **options)
        database.set_progress_handler(lambda: steps.append(1), 1)
        return database

    def work_of_a_query():
        steps.clear()
        with monkeypatch.context() as patch:
            patch.setattr(sqlite3, "connect", counting)
            steward.query(content, BY_TOWN, analyst="ann")
        return len(steps)

    steward.query(content)
    steward.says("ledger", "allow", NAME, "ann", 1)
    for _ in range(9):
        steward.query(content)
    few = work_of_a_query()
    database = sqlite3.connect(steward.ledger, isolation_level=None)
    for _ in range(8):  # Copying rows is far quicker than making that many charges.
        database.execute(
            "INSERT INTO charges SELECT NULL, account, name, hex(randomblob(16)), guarantee, "
            "purpose, digest, measured, time, NULL FROM charges"
        )
    assert database.execute("SELECT count(*) FROM charges").fetchone()[0] > 2500
    database.close()
    assert 0 < work_of_a_query() < 1.1 * few


@pytest.mark.parametrize("code", [errno.EINVAL, errno.ENOTSUP, errno.EIO])
def test_a_file_system_need_not_sync_folders_but_must_not_fail(steward, monkeypatch, code):
    sync, refused = os.fsync, []

    def only_files(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            refused.append(descriptor)
            raise OSError(code, os.strerror(code))
        sync(descriptor)

    monkeypatch.setattr(os, "fsync", only_files)
    if code == errno.EIO:
        with pytest.raises(noisewall.StorageError, match="Input/output error"):
            steward.release(spec(rho=0.1))
    else:
        for charge in CHARGES.values():
            charge(steward)
        assert [own["finished"] for own in steward.total["charges"]] == [True] * len(CHARGES)
    assert refused or os.name != "posix"


def test_keys_are_made_where_there_are_no_hard_links(steward, monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(os, "link", refuse)
    steward.measure(spec(rho=0.1))
    assert steward.total["spent"] == 0.1
    path = steward.folder / "own" / "pseudonyms.key"
    assert key_from(path, "a") == key_from(path, "a") != key_from(path.with_name("other"), "a")
    assert sorted(files(path.parent)) == ["other", "pseudonyms.key"]
    assert path.stat().st_mode & 0o77 == 0


@pytest.mark.parametrize("is_supported", [True, False])
def test_macos_is_asked_to_empty_the_drives_cache(steward, monkeypatch, is_supported):
    fcntl, connect, flushed, pragmas = pytest.importorskip("fcntl"), sqlite3.connect, [], []

    def flush(file, call):
        flushed.append((os.path.splitext(file.name)[1], call))  # noqa: PTH122
        if not is_supported:
            raise OSError(errno.ENOTSUP, "Operation not supported")

    class Connection(sqlite3.Connection):
        def close(self):
            names = ("fullfsync", "synchronous")
            pragmas.append(tuple(self.execute(f"PRAGMA {n}").fetchone()[0] for n in names))
            super().close()

    monkeypatch.setattr("noisewall.io.storage.sys", type("Mac", (), {"platform": "darwin"}))
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", flush)
    monkeypatch.setattr(sqlite3, "connect", lambda *a, **k: connect(*a, factory=Connection, **k))
    steward.query(spec(rho=0.1))
    assert set(flushed) == {(".journal", 51), (".unfinished", 51)}
    assert set(pragmas) == {(1, 3)}  # 3 is EXTRA, which also syncs the folder
