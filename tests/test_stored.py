"""What users stored in each released format still opens, whole. The samples never change."""

import shutil
from fractions import Fraction
from pathlib import Path

import pytest

import noisewall
from noisewall.privacy.ledger import Ledger

STORED = Path(__file__).parent / "stored"


@pytest.fixture
def format_1(tmp_path):
    """A small study: finished at rho = 1e6, and killed before its last part at rho = 0.5."""
    return shutil.copytree(STORED / "format-1", tmp_path / "stored")


def test_a_ledger_opens(format_1):
    (account,) = Ledger(format_1 / "ledger" / "ledger.sqlite").accounts()
    assert (account.name, account.spent, account.limit) == (
        "study",
        Fraction("1000000.5"),
        2 * 10**6,
    )
    assert [charge.measured for charge in account.charges] == [True, False]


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
    assert len(Ledger(ledger).accounts()[0].charges) == 2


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
    assert len(Ledger(ledger).accounts()[0].charges) == 3


def test_an_allowance_upgrades_a_ledger_and_keeps_all_of_it(format_1):
    ledger = Ledger(format_1 / "ledger" / "ledger.sqlite")
    (before,) = ledger.accounts()
    ledger.allow("study", "lab", Fraction(1), "")
    (after,) = ledger.accounts()
    assert (after.charges, after.limits, after.analysts) == (
        before.charges,
        before.limits,
        {"lab": 1},
    )


def test_a_ledger_with_analysts_opens(format_2):
    (account,) = Ledger(format_2 / "analysts.sqlite").accounts()
    assert (account.spent, account.spent_by("lab"), account.analysts) == (
        Fraction(5, 4),
        Fraction(1, 4),
        {"lab": Fraction(1, 2)},
    )
