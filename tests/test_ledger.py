import json
import sqlite3
import subprocess
import sys
from fractions import Fraction

import mpmath
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import noisewall
from noisewall.privacy.accounts import Request
from noisewall.privacy.budget import Budget, exact
from noisewall.privacy.conversion import epsilon_for, rho_for
from noisewall.privacy.ledger import Ledger
from noisewall.privacy.vault import new_run_id
from support import SHARED, needs_shared


@pytest.fixture
def ledger(tmp_path):
    return Ledger(tmp_path / "ledger.sqlite")


def spend(ledger, amount, unit="rho", neighbors="replace", limit=None):
    limit = limit and Budget(unit, exact(limit), neighbors)
    ledger.charge(Request("a", Budget(unit, exact(amount), neighbors), limit), new_run_id(), "", "")
    return ledger.accounts()[0]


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
    assert spend(ledger, 0.3, *charge).spent == 1 + Fraction(cost)


@pytest.mark.parametrize(
    ("account", "charge"),
    [(("epsilon", "replace"), ("rho", "replace")), (("rho", "add-remove"), ("rho", "replace"))],
)
def test_charges_that_cannot_be_converted_are_refused(ledger, account, charge):
    spend(ledger, 1, *account)
    with pytest.raises(noisewall.BudgetError, match="refuses the charge"):
        spend(ledger, 0.1, *charge)
    assert ledger.accounts()[0].spent == 1


def test_a_spec_can_lower_the_limit_but_only_a_command_raises_it(ledger, command):
    spend(ledger, 1, limit=3)
    assert spend(ledger, 1, limit=2).limit == 2
    for limit in (3, 100, None):
        with pytest.raises(noisewall.BudgetError):
            spend(ledger, 1, limit=limit)
    options = ("--reason", "board decision", "--ledger", ledger.path)
    assert command("ledger", "set-limit", "a", 4, *options)[0] == 0
    assert spend(ledger, 1, limit=2).left == 1
    assert "limit 4, set by command  board decision" in command("ledger", *options[2:])[1]
    (account,) = json.loads(command("ledger", "--json", *options[2:])[1])["accounts"]
    assert (account["spent"], account["limit"], len(account["charges"])) == (3, 4, 3)


def test_an_override_does_not_change_the_unit_of_the_limit(study):
    study.spec["privacy"] |= {"limit": 1}
    study.measure(epsilon=1)
    study.measure(epsilon=1)
    assert "costs 0.5" in study.refusal(noisewall.BudgetError, epsilon=1)


def test_a_limit_in_other_terms_is_not_silently_ignored(ledger):
    spend(ledger, 1)
    with pytest.raises(noisewall.InputError, match="set-limit"):
        spend(ledger, 1, "epsilon", limit=1)


def test_concurrent_processes_cannot_overspend(ledger):
    script = """
import sys
from fractions import Fraction
from noisewall.errors import BudgetError
from noisewall.privacy.ledger import Budget, Ledger, Request
request = Request("a", *(Budget("rho", Fraction(n), "replace") for n in ("1/50", "1")))
for attempt in range(20):
    try:
        Ledger.at(sys.argv[1]).charge(request, f"{sys.argv[2]}-{attempt}", "", "")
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
    assert ledger.accounts()[0].spent == 1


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
        ledger.accounts()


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
