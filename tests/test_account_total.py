"""An account's total is true, names its unit, and stays within its limit."""

import json
import logging
import math
import re
import tempfile
from fractions import Fraction
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import noisewall
from account_world import BY_PERSON, BY_TOWN, COUNT, NAME, Steward, of_households, spec
from noisewall import BudgetError, InputError, NoisewallError, models
from noisewall.accounting.totals import given_amount
from noisewall.io.specs import load_spec
from noisewall.privacy.accounts import Amount, Charge
from noisewall.privacy.budget import exact
from noisewall.privacy.guarantee import Guarantee, Loss
from noisewall.privacy.ledger import Ledger
from noisewall.privacy.vault import new_run_id
from support import accounts, charges

RHO_OF_ONE = 0.024356  # which gives epsilon = 1 at delta = 1e-6
ONE = {"epsilon": 1, "delta": 1e-6}
SELECTING = {"delta_limit": 1e-6}


@pytest.fixture
def steward(tmp_path, command):
    return Steward(tmp_path, command)


def pick(total, *keys):
    return tuple(total[key] for key in keys)


# The unit of privacy.

BY_RECORD = {
    "release": lambda steward: steward.measure(spec(rho=0.5)),
    "query": lambda steward: steward.query(spec(rho=0.5)),
    "synthesis": lambda steward: steward.synth(spec(rho=0.5)),
    "model": lambda steward: steward.fit(models.LinearRegression, rho=0.5),
    "stream": lambda steward: steward.stream(rho=0.25),
    "another key": lambda steward: steward.query(spec({"id": "home", "max_rows": 2}, rho=0.5)),
}


@pytest.mark.parametrize("weaker", BY_RECORD)
def test_a_limit_for_people_refuses_a_charge_for_a_weaker_unit(steward, weaker):
    steward.query(spec(BY_PERSON, rho=0.5, limit=100))
    with pytest.raises(BudgetError, match='counts the loss of people by "person"'):
        BY_RECORD[weaker](steward)
    assert pick(steward.total, "protects", "key", "spent") == ("person", "person", 0.5)


@pytest.mark.parametrize("weaker", BY_RECORD)
def test_without_a_limit_the_total_names_the_weaker_unit(steward, weaker):
    steward.query(spec(BY_PERSON, rho=0.5))
    BY_RECORD[weaker](steward)
    steward.query(spec(BY_PERSON, rho=0.5))
    assert pick(steward.total, "protects", "key") == ("record", None)
    assert steward.total["spent"] >= 1.5
    assert "Someone with several loses more" in steward.says("ledger")


def test_the_charge_that_lowers_the_unit_says_so(steward, caplog):
    steward.query(spec(BY_PERSON, rho=0.5))
    with caplog.at_level(logging.WARNING, "noisewall"):
        steward.query(spec(rho=0.5))
    assert "holds for one record only" in caplog.text


def test_every_mechanism_keeps_an_account_for_people(steward):
    content, ids = spec(BY_PERSON, rho=0.25, limit=1.25), steward.records["person"]
    steward.measure(content)
    steward.query(spec({"id": "Person", "max_rows": 30}, rho=0.25))
    steward.synth(content)
    steward.fit(models.LinearRegression, ids, spec=content)
    models.SparseVector(steward.records, ids=ids, spec=content, ledger=steward.ledger)
    assert pick(steward.total, "protects", "spent", "left") == ("person", 1.25, 0)


def test_a_later_limit_for_people_does_not_hide_the_charges_by_record(steward, caplog):
    steward.query(spec(rho=0.25))
    with caplog.at_level(logging.WARNING, "noisewall"):
        steward.query(spec(BY_PERSON, rho=0.25, limit=10))
    assert pick(steward.total, "protects", "limit") == ("record", 10)
    assert "holds for one record only" in caplog.text


def test_a_total_by_record_says_that_a_record_keeps_its_owner(steward):
    """Otherwise one person keeps another row, and the other may too."""
    content = spec({"id": "person", "max_rows": 1}, rho=1)

    def women(*rows):
        records = pl.DataFrame(rows, ["person", "sex"], orient="row").with_columns(sick=0)
        made = steward.synth(content, data=records, seed=0, rho=1e9).microdata()
        return (made["sex"] == "F").sum()

    moved = max(
        abs(women((a, "F"), (a, "M"), (b, "F")) - women((a, "M"), (b, "F"), (b, "M")))
        for a, b in ("ab", "ba", "cd", "db", "ef", "fe")
    )
    assert moved == 2  # where the noise is for one, so the loss is four times rho
    steward.synth(content)
    assert not steward.total["same_owner"]
    steward.query(spec(rho=1e-6))
    assert steward.total["same_owner"] and "of the same person" in steward.says("ledger")


@pytest.mark.parametrize("limit", [None, 10])
@pytest.mark.parametrize("first", ["household", "person"])
def test_households_and_people_do_not_share_an_account(steward, first, limit):
    second = {"household": "person", "person": "household"}[first]
    steward.measure(of_households(spec(rho=0.5, limit=limit), first))
    with pytest.raises(BudgetError, match="households"):
        steward.measure(of_households(spec(rho=0.5, limit=limit), second))
    assert pick(steward.total, "for_households", "spent") == (first == "household", 0.5)


def test_queries_and_syntheses_keep_an_account_for_households(steward):
    content = of_households(spec(rho=0.25, limit=1))
    for charge in (steward.query, steward.measure, steward.synth):
        charge(content)
    steward.fit(models.LinearRegression, steward.records["home"], spec=content)
    assert pick(steward.total, "protects", "key", "spent") == ("household", "home", 1)


@pytest.mark.parametrize(("periods", "window", "windows"), [(365, 1, 365), (365, 7, 53), (7, 7, 1)])
@pytest.mark.parametrize("data", [None, BY_PERSON])
def test_under_a_limit_a_window_stream_pays_for_all_its_windows(
    steward, data, periods, window, windows
):
    steward.query(spec(data, epsilon=1, limit=200, neighbors="add-remove"))
    steward.stream(epsilon=0.5, periods=periods, window=window)
    assert steward.total["epsilon"] == 1 + windows / 2
    assert steward.total["protects"] == ("person" if data else "record")
    with pytest.raises(BudgetError, match="this costs 200"):
        steward.stream(epsilon=0.5, periods=400, window=1)


@pytest.mark.parametrize("stream_is_first", [True, False])
def test_without_a_limit_the_total_names_the_window(steward, stream_is_first):
    steps = [
        lambda: steward.stream(epsilon=0.5, periods=365, window=1),
        lambda: steward.query(spec(epsilon=1, neighbors="add-remove")),
    ]
    for step in steps if stream_is_first else steps[::-1]:
        step()
    assert pick(steward.total, "protects", "epsilon") == ("window", 1.5)
    assert "again in every window" in " ".join(steward.says("explain", "--account", NAME).split())


def test_the_invariants_of_every_release_are_shown_with_the_total(study, command):
    study.spec["privacy"]["rho"], study.spec["bounds"] = 0.001, []
    published = [{"table": [name], "level": "block"} for name in ("adult", "group")]
    for invariant in (*published, published[0]):
        study.spec["invariants"] = [invariant]
        study.measure()
    account = accounts(study.ledger)["study"]
    assert pick(account, "spent", "invariants") == (0.003, published)
    assert [own["invariants"] for own in account["charges"][:2]] == [[own] for own in published]
    for arguments in (["ledger"], ["explain", "--account", "study"]):
        text = " ".join(command(*arguments, "--ledger", study.ledger)[1].split())
        assert 'by adult of records at level "block"' in text and "by group of" in text
        assert "Together, invariants can reveal more" in text


# The steward's own unit.


def test_a_limit_in_epsilon_and_delta_is_shown_and_changed_in_that_unit(steward):
    content = spec(query=SELECTING, limit=5, **ONE)
    steward.query(content, BY_TOWN)
    assert list(accounts(steward.ledger)) == [NAME]
    assert pick(steward.total, "unit", "unit_delta", "limit", "delta") == ("epsilon", 1e-6, 5, 1e-6)
    assert 1 <= steward.total["epsilon"] < 1.001
    assert re.search(r"spent epsilon = 1\S* at delta = 1e-06, limit 5,", steward.says("ledger"))
    assert "epsilon = 4 at delta = 1e-06" in steward.says("ledger", "set-limit", NAME, 4)
    with pytest.raises(BudgetError, match=r"epsilon = 3\.\d+ left of its limit of 4"):
        steward.query(content, epsilon=4)
    assert "epsilon = 2 at delta = 1e-06" in steward.says("ledger", "allow", NAME, "ann", 2)
    with pytest.raises(BudgetError, match='"ann" has epsilon = 2 left'):
        steward.query(content, epsilon=2.01, analyst="ann")
    steward.query(content, epsilon=2, analyst="ann")
    history = json.loads(steward.says("ledger", "history", "--json"))
    assert {event["unit"] for event in history} == {"epsilon", "delta"}


def test_a_command_moves_an_account_between_units_and_loses_nothing(steward):
    steward.query(spec(epsilon=1, limit=2))
    steward.says("ledger", "set-limit", NAME, 3, "--unit", "rho")
    steward.query(spec(rho=0.25))
    assert pick(steward.total, "unit", "spent", "left") == ("rho", 0.75, 2.25)
    steward.says("ledger", "set-limit", NAME, 8, "--delta", 1e-6)
    assert pick(steward.total, "unit", "limit", "delta") == ("epsilon", 8, 1e-6)
    assert steward.total["epsilon"] == pytest.approx(simple_epsilon(0.75, 1e-6), rel=1e-5)


def test_a_limit_in_pure_epsilon_on_gaussian_charges_asks_for_a_delta(steward):
    steward.query(spec(rho=0.1, limit=1))
    code, _, error = steward.command("ledger", "set-limit", NAME, 4, "--unit", "epsilon")
    assert code and pick(steward.total, "unit", "limit") == ("rho", 1)
    assert "--delta" in error


def test_an_allowance_that_is_called_an_epsilon_is_not_spent_as_a_rho(steward):
    content = spec(rho=0.1)
    steward.query(content)
    steward.command("ledger", "allow", NAME, "ann", 1, "--unit", "epsilon")
    with pytest.raises(BudgetError):
        steward.query(content, rho=0.5, analyst="ann")  # which is epsilon = 5.2 at delta = 1e-6


def test_a_flag_does_not_turn_a_limit_with_a_delta_into_a_rho(steward):
    with pytest.raises(NoisewallError):  # A rho of 3 is epsilon = 15 at that delta.
        noisewall.query(
            spec(delta=1e-6, limit=5), COUNT, rho=3, data=steward.records, ledger=steward.ledger
        )


@pytest.mark.parametrize("budget", [1, 0.3, 2.5, 1.7])
def test_printed_figures_round_towards_protection(steward, budget):
    content = spec(limit=5, **ONE)
    steward.query(content, epsilon=budget)
    steward.query(content, epsilon=0.7)
    text = steward.says("ledger")
    for pattern in (r"spent epsilon = ([\d.]+)", r"In all, epsilon = ([\d.]+)"):
        assert float(re.search(pattern, text)[1]) >= steward.total["epsilon"]
    steward.query(content, epsilon=float(re.search(r"left ([\d.]+)", text)[1]))


def test_a_limit_of_zero_stops_everything_and_reads_sensibly(steward):
    steward.query(content := spec(**ONE))
    steward.says("ledger", "set-limit", NAME, 0)
    with pytest.raises(BudgetError):
        steward.query(content, epsilon=0.001)
    assert pick(steward.total, "epsilon", "left") == (1, 0)
    assert not re.search(r"\d{5}%", steward.says("ledger"))


@pytest.mark.parametrize("privacy", [{"rho": 0.1}, {"epsilon": 0.5}, ONE])
@pytest.mark.parametrize("limit", [None, 5])
def test_every_way_of_asking_gives_the_same_total(steward, privacy, limit):
    content = spec(query=SELECTING, limit=limit, **privacy)
    steward.query(content, BY_TOWN)
    steward.fit(spec=content, steps=5, **privacy)
    shown = json.loads(steward.says("explain", "--account", NAME.upper(), "--json"))
    assert shown == noisewall.explain(account=NAME, ledger=steward.ledger)
    remaining = steward.session(content).remaining()
    assert {"epsilon", "delta", "protects", "invariants", "left"} <= remaining.keys()
    assert remaining == {key: shown[key] for key in remaining}
    assert remaining == {key: steward.total[key] for key in remaining}
    assert json.loads(steward.says("ledger", "--json")) == noisewall.ledger(steward.ledger)
    assert remaining["delta"] >= remaining["selection"]["spent"] > 0


# Specs and limits.


def test_a_lower_limit_for_other_neighbours_is_applied_or_refused(steward):
    steward.query(spec(rho=1, limit=10))
    steward.query(spec(rho=0.1, limit=2, neighbors="add-remove"))
    assert pick(steward.total, "neighbors", "limit") == ("replace", 2)
    steward.query(spec(name="other", rho=1, limit=10, neighbors="add-remove"))
    with pytest.raises(BudgetError, match="add-remove"):
        steward.query(spec(name="other", rho=0.1, limit=2))


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"rho": 0.01, "limit": 10}, ONE | {"limit": 2}),
        (ONE | {"limit": 9}, {"rho": 0.04, "limit": 0.1}),
        (ONE | {"limit": 9}, {"epsilon": 1, "delta": 1e-9, "limit": 2}),
        ({"epsilon": 1, "limit": 9}, {"rho": 0.04, "limit": 0.1}),
        ({"rho": 0.01, "limit": 10}, {"epsilon": 1, "limit": 2}),
        ({"rho": 0.01, "limit": 2}, {"epsilon": 1, "limit": 2}),
    ],
)
def test_a_limit_in_another_unit_is_never_passed_in_silence(steward, first, second):
    steward.query(spec(**first))
    times = 3 if "delta" not in second else 5  # The second spec alone would refuse the last.
    with pytest.raises(NoisewallError, match="limit"):
        for _ in range(times):
            steward.query(spec(**second))


def test_selection_cannot_pass_a_specs_delta_on_an_account_with_a_larger_one(steward):
    steward.query(spec(epsilon=0.1, delta=1e-4, limit=1))
    selecting = {"delta_limit": 1e-4, "delta": 1e-5}
    steward.query(content := spec(query=selecting, epsilon=0.5, delta=1e-8, limit=2))
    with pytest.raises(InputError, match="another unit"):
        steward.query(content, BY_TOWN)


def test_on_an_account_in_rho_the_delta_of_selection_comes_on_top_and_is_shown(steward):
    steward.query(spec(rho=0.001, limit=1))
    selecting = {"delta_limit": 1e-4, "delta": 1e-5}
    steward.query(spec(query=selecting, epsilon=0.5, delta=1e-8, limit=2), BY_TOWN)
    assert steward.total["unit"] == "rho" and steward.total["delta"] > 1e-5


def test_sampling_cannot_pass_a_limit_in_rho_on_an_account_at_a_delta(steward):
    steward.query(spec(limit=5, **ONE))
    steward.query(in_rho := spec(rho=0.1, limit=1))
    with pytest.raises(InputError, match="another unit"):
        steward.fit(spec=in_rho, steps=20, **ONE)


def test_an_earlier_window_stream_does_not_turn_a_limit_into_one_for_each_window(steward):
    steward.stream(epsilon=1e-4, window=1)
    steward.query(spec(epsilon=0.1, limit=1, neighbors="add-remove"))
    with pytest.raises(BudgetError, match="for all time"):
        steward.stream(epsilon=0.8, window=1)


def test_households_by_another_key_are_refused_and_leave_the_account_usable(steward):
    content = of_households(spec(rho=0.1))
    steward.query(content)
    with pytest.raises(BudgetError, match='households by "person"'):
        steward.query(content | {"households": content["households"] | {"key": "person"}})
    steward.query(content)
    assert pick(steward.total, "protects", "spent") == ("household", 0.2)


def spend_what_is_left(steward, content):
    if left := steward.session(content).remaining()["left"]:
        steward.query(content, epsilon=left)


@pytest.mark.parametrize("by", ["spec", "command"])
def test_lowering_the_limit_on_selection_does_not_free_delta_that_is_spent(steward, by):
    content = spec(query={"delta_limit": 5e-7, "delta": 5e-7}, limit=5, **ONE)
    steward.query(content, BY_TOWN)
    if by == "spec":
        content = spec(query={"delta_limit": 1e-12}, limit=5, **ONE)
    else:
        steward.says("ledger", "set-limit", NAME, 0, "--unit", "delta")
    spend_what_is_left(steward, content)
    assert 4.9 < steward.total["epsilon"] <= 5 and steward.total["delta"] <= 1e-6


def test_delta_that_was_spent_before_the_limit_counts_against_it(steward):
    selecting = {"delta_limit": 1e-4, "delta": 1e-5}
    steward.query(spec(query=selecting, **ONE), BY_TOWN)
    with pytest.raises(NoisewallError, match="delta"):
        steward.query(spec(query=selecting, limit=5, **ONE))


def test_a_spec_cannot_raise_a_limit_of_zero_on_selection(steward):
    steward.query(spec(query=SELECTING, rho=0.1), BY_TOWN)
    steward.says("ledger", "set-limit", NAME, 0, "--unit", "delta")
    with pytest.raises(BudgetError, match="for selecting groups"):
        steward.query(spec(query={"delta_limit": 0.01}, rho=0.1), BY_TOWN)


def test_a_spec_in_rho_cannot_raise_the_delta_of_a_limit(steward):
    steward.query(spec(query={"delta_limit": 1e-3}, limit=5, **ONE))
    with pytest.raises(NoisewallError):
        steward.query(
            spec(query={"delta_limit": 1e-3, "delta": 1e-4}, rho=0.4, limit=0.46), BY_TOWN
        )


def test_a_limit_on_selection_that_cannot_take_effect_is_not_announced_as_if_it_had(steward):
    steward.query(spec(query=SELECTING, limit=5, **ONE))
    code, output, error = steward.command("ledger", "set-limit", NAME, 1e-3, "--unit", "delta")
    assert steward.total["selection"]["limit"] == 5e-7
    assert code or "5e-07" in output + error


def test_a_release_may_take_a_whole_limit_although_the_spec_allows_selection(steward):
    content = spec(query=SELECTING, limit=1, **ONE)
    steward.measure(content)
    assert pick(steward.total, "epsilon", "delta") == (1, 1e-6)
    with pytest.raises(BudgetError):
        steward.query(content, BY_TOWN, epsilon=0.01)


FIRST_CHARGES = {
    "query in epsilon": lambda steward, content: steward.query(content, epsilon=0.3),
    "stream in epsilon": lambda steward, _: steward.stream(epsilon=0.1),
    "stream in rho": lambda steward, _: steward.stream(rho=0.01),
    "window stream": lambda steward, _: steward.stream(epsilon=0.1, window=2),
    "model in epsilon": lambda steward, _: steward.fit(models.LinearRegression, epsilon=0.3),
    "DP-SGD": lambda steward, content: steward.fit(spec=content, steps=20, **ONE),
}


@pytest.mark.parametrize(
    ("privacy", "form"),
    [({"rho": 0.1, "limit": 1}, ("rho", 0, 1)), (ONE | {"limit": 5}, ("epsilon", 1e-6, 5))],
)
@pytest.mark.parametrize("first", FIRST_CHARGES)
def test_the_spec_decides_the_form_whatever_was_charged_first(steward, first, privacy, form):
    content = spec(**privacy)
    FIRST_CHARGES[first](steward, content)
    steward.measure(content)
    steward.measure(content)
    assert pick(steward.total, "unit", "unit_delta", "limit", "neighbors") == (*form, "replace")
    assert len(steward.total["charges"]) == 3


def test_sampled_steps_are_dear_in_rho_and_cheap_in_epsilon_and_delta(steward):
    steward.fit(steps=20, **ONE)
    with pytest.raises(BudgetError):
        steward.measure(spec(rho=0.1, limit=0.4))
    steward.measure(spec(limit=5, **ONE))
    assert steward.total["used"] < 0.11


def test_a_spec_without_a_budget_decides_nothing(steward):
    noisewall.query(spec(), COUNT, epsilon=0.3, data=steward.records, ledger=steward.ledger)
    steward.measure(spec(), rho=1)
    assert steward.total["unit"] == "rho"


def test_an_allowance_does_not_keep_the_first_spec_out(steward):
    steward.stream(rho=0.01)
    steward.says("ledger", "allow", NAME, "ann", 1)
    steward.measure(spec(rho=1))
    assert steward.total["analysts"]["ann"]["allowance"] == 1


def test_after_a_stream_a_spec_for_households_is_always_admitted_or_never(steward):
    steward.stream(epsilon=0.1)
    admitted = []
    for _ in range(2):
        try:
            admitted.append(bool(steward.measure(of_households(spec(rho=0.1, limit=1)))))
        except BudgetError:
            admitted.append(False)
    assert admitted[0] == admitted[1]


# What was drawn.


@pytest.mark.parametrize(
    ("sql", "parts"), [("VARIANCE(paid)", 3), ("STDDEV(paid)", 3), ("SUM(paid)", 1)]
)
def test_the_parts_of_a_pure_query_are_squared_one_by_one(steward, sql, parts):
    content = spec(rho=1, neighbors="add-remove")
    steward.query(content, f"SELECT {sql} FROM data", epsilon=1)
    assert Fraction(steward.total["spent_exactly"]) == Fraction(1, 2 * parts)


@pytest.mark.parametrize("by", ["release", "query", "stream"])
def test_counts_for_adding_or_removing_cost_twice_as_much_for_replacing(steward, by):
    steward.query(spec(rho=1, limit=1.2))
    content = spec(rho=0.1, neighbors="add-remove")
    if by == "release":
        steward.measure(content)
    elif by == "query":
        steward.query(content, "SELECT sex, COUNT(*) FROM data GROUP BY sex")
    else:
        steward.stream(rho=0.1)
    assert pick(steward.total, "spent", "left") == (1.2, 0)


@pytest.mark.parametrize("neighbors", ["replace", "add-remove"])
def test_in_rho_sgd_takes_full_batches_and_costs_what_its_epsilon_does(steward, neighbors):
    steward.query(spec(rho=0.1, limit=0.125, neighbors=neighbors))
    model = steward.fit(neighbors=neighbors, steps=20, **ONE)
    assert model.privacy_["sampling_rate"] == 1
    assert steward.total["spent"] - 0.1 == pytest.approx(RHO_OF_ONE, rel=1e-4)


SCHEDULES = [(0.05, 400), (0.001, 50), (0.2, 3), (0.5, 10), (1, 20)]


@pytest.mark.parametrize("neighbors", ["replace", "add-remove"])
@pytest.mark.parametrize(("rate", "steps"), SCHEDULES)
def test_sgd_uses_at_most_a_tenth_of_the_account_and_no_less_than_it_loses(
    steward, neighbors, rate, steps
):
    content = spec(query=SELECTING, limit=5, neighbors=neighbors, **ONE)
    model = steward.fit(spec=content, sampling_rate=rate, steps=steps, **ONE)
    assert model.privacy_["sampling_rate"] == rate
    assert 0 < steward.total["used"] <= 0.1
    assert steward.total["left"] > 4.5
    exactly = distribution_of_sgd(charges(steward.ledger)[0], neighbors).get_epsilon_for_delta(1e-6)
    assert 0 < exactly <= model.privacy_["accountant"]["epsilon"] <= 1
    assert exactly <= steward.total["epsilon"]


def test_the_total_after_sgd_is_the_least_limit_that_takes_it(steward):
    steward.fit(spec=spec(limit=5, **ONE), sampling_rate=0.05, steps=400, **ONE)
    least, name = steward.total["epsilon"], steward.total["name"]
    assert least == pytest.approx(1, rel=0.01)
    for factor, has_room in ((1.001, True), (0.999, False)):
        Ledger.at(steward.ledger).set_limit(
            name, Amount("epsilon", exact(least * factor), exact(1e-6)), ""
        )
        assert (steward.total["used"] < 1) == has_room


@pytest.mark.parametrize(("rate", "steps"), SCHEDULES[1:])
def test_sgd_can_take_all_that_is_left(steward, rate, steps):
    steward.fit(spec=spec(limit=1, **ONE), sampling_rate=rate, steps=steps, **ONE)
    assert 0 < steward.total["epsilon"] <= 1


@pytest.mark.parametrize("limit", [None, 5])
def test_sgd_fits_an_allowance_of_three_times_its_epsilon(steward, limit):
    steward.query(spec(limit=limit, **ONE))
    steward.says("ledger", "allow", NAME, "ann", 3)
    steward.fit(analyst="ann", steps=20, **ONE)
    assert 0 < steward.total["analysts"]["ann"]["spent"] <= 1.1


def test_an_allowance_gets_no_credit_at_the_order_of_a_larger_limit(steward):
    content = spec(limit=20, neighbors="add-remove", **ONE)
    steward.fit(spec=content, epsilon=5, delta=1e-6, sampling_rate=0.001, steps=100)
    steward.says("ledger", "allow", NAME, "ann", 0.5)
    ((account, [charge]),) = Ledger.at(steward.ledger).accounts()
    assert account.terms.cost(charge.guarantee).amount < account.left("ann").amount
    with pytest.raises(BudgetError, match="ann"):
        account.admit(charge.guarantee, "ann")


# One account for every mechanism.

MECHANISMS = ["release", "query", "synthesis", "stream", "sgd"]
ORDERS = [MECHANISMS[n:] + MECHANISMS[:n] for n in range(5)] + [
    ["sgd", "stream", "query", "synthesis", "release"]
]
STREAM_EPSILON = 0.2


def charge_all(steward, order, neighbors, stream):
    content = spec(query=SELECTING, limit=5, neighbors=neighbors, **ONE)
    steps = {
        "release": lambda: steward.release(content),
        "query": lambda: steward.query(content, BY_TOWN),
        "synthesis": lambda: steward.synth(content),
        "stream": lambda: steward.stream(**stream),
        "sgd": lambda: steward.fit(neighbors=neighbors, steps=40, **ONE),
    }
    return {name: steps[name]() for name in order}


def distributions():
    pytest.importorskip("dp_accounting")
    from dp_accounting.pld import privacy_loss_distribution

    return privacy_loss_distribution


def distribution_of_sgd(charge, neighbors):
    make, loss = distributions().from_gaussian_mechanism, charge.guarantee.losses[neighbors]
    if not loss.sampled:
        return make((2 * loss.rho) ** -0.5)
    from dp_accounting import NeighboringRelation

    ((step, times),) = loss.sampled.items()
    relation = "REPLACE_ONE" if neighbors == "replace" else "ADD_OR_REMOVE_ONE"
    return make(
        (2 * step.rho) ** -0.5,
        sampling_prob=float(step.rate),
        value_discretization_interval=1e-4,
        neighboring_relation=NeighboringRelation[relation],
    ).self_compose(times)


def exact_epsilon(steward, results, neighbors):
    """Compose the noise that each result says it has. One record moves one count, or two."""
    made, moved = distributions(), 2 if neighbors == "replace" else 1
    synthetic = json.loads((results["synthesis"].path / "marginals.json").read_text())
    variances = [
        *results["release"].privacy["levels"]["all"]["variances"].values(),
        *(own["deviation"] ** 2 for own in results["query"].privacy["measurements"]),
        *(own["variance"] for own in synthetic["marginals"]),
    ]
    parts = [
        made.from_discrete_gaussian_mechanism(math.sqrt(own), use_connect_dots=True)
        for own in variances
    ]
    # Eight periods are summed in one level, so an event is in one noisy count.
    parts.append(made.from_discrete_laplace_mechanism(STREAM_EPSILON))
    whole = distribution_of_sgd(
        next(own for own in charges(steward.ledger) if "SGD" in own.purpose), neighbors
    )
    for part in parts * moved:
        whole = whole.compose(part)
    # A choice within a range of epsilon can be as telling as a coin with half of it.
    statement = results["synthesis"].privacy
    half = math.sqrt(8 * statement["rho"] * statement["selection"]) / 2
    whole = whole.compose(made.from_randomized_response(2 / (1 + math.exp(half)), 2, True, 1e-4))
    return whole.get_epsilon_for_delta(1e-6 - results["query"].privacy["delta"])


@pytest.mark.parametrize(
    ("order", "neighbors"),
    [*((order, "replace") for order in ORDERS), *((order, "add-remove") for order in ORDERS[3:5])],
    ids=lambda given: given if isinstance(given, str) else "-".join(given),
)
def test_one_account_takes_every_mechanism_in_any_order(steward, order, neighbors):
    results = charge_all(steward, order, neighbors, {"epsilon": STREAM_EPSILON})
    total = steward.total
    assert pick(total, "unit", "limit", "delta", "protects") == ("epsilon", 5, 1e-6, "record")
    assert total["neighbors"] == neighbors and total["selection"]["spent"] > 0
    assert [own["finished"] for own in total["charges"]] == [True] * 5
    costs = dict(zip(order, (own.cost for own in charges(steward.ledger)), strict=True))
    assert costs["sgd"] / sum(costs.values()) * total["used"] <= 0.1
    assert 1.5 < exact_epsilon(steward, results, neighbors) <= total["epsilon"] <= 5


# Any history, beside a model that knows only how to add.

AMOUNTS = st.sampled_from([0.1, 0.3, 0.7, 1, 2])
LIMITS = st.sampled_from([0.9, 2, 5, 11])
FORMS = st.sampled_from(["rho", "rho", "pure", "pair", "pair", "pair"])
ANALYSTS = st.sampled_from([None, None, None, "ann", "bob"])
CHARGE = st.fixed_dictionaries(
    {
        "do": st.just("charge"),
        "form": st.none() | FORMS,  # None for that of the whole history
        "amount": AMOUNTS,
        "part": st.sampled_from([1, 3, 7, 30]),  # of the amount, so that floats cannot hold it
        "limit": st.none() | LIMITS,
        "delta_limit": st.sampled_from([None, 1e-8, 4e-7, 1e-5]),
        "selects": st.booleans(),
        "neighbors": st.sampled_from(["replace", "replace", "add-remove"]),
        "by_person": st.booleans(),
        "analyst": ANALYSTS,
    }
)
STEP = st.one_of(
    CHARGE,
    CHARGE,
    CHARGE,
    st.fixed_dictionaries({"do": st.just("finish"), "drawn": st.sampled_from([1, 2, 3])}),
    st.fixed_dictionaries({"do": st.just("limit"), "form": st.none() | FORMS, "limit": LIMITS}),
    st.fixed_dictionaries({"do": st.just("delta"), "limit": st.sampled_from([0, 1e-7, 1e-5])}),
    st.fixed_dictionaries({"do": st.just("allow"), "analyst": ANALYSTS, "amount": AMOUNTS}),
)


def privacy_of(form, amount):
    return {"rho": amount} if form == "rho" else {"epsilon": amount} | PAIR[form]


PAIR = {"pure": {}, "pair": {"delta": 1e-6}}


def simple_epsilon(rho, delta):
    """Canonne, Kamath and Steinke's bound, by plain search."""
    orders = 1 + np.geomspace(1e-3, 1e5, 20_000)
    slack = np.log1p(-1 / orders) - np.log(orders * delta) / (orders - 1)
    return float((orders * float(rho) + slack).min())


class History:
    def __init__(self, folder, form):
        self.ledger, self.form, self.paid = Ledger(folder / "ledger.sqlite"), form, []

    @property
    def total(self):
        return accounts(self.ledger.path).get(NAME)

    def request(self, privacy, data=None, query=None, analyst=None):
        loaded = load_spec(spec(data, query, **privacy))
        return loaded.paid_by(self.ledger.path, analyst).request

    @staticmethod
    def price(own, unit):
        """Replacing is removing and then adding, which doubles an epsilon."""
        steps = {own["neighbors"]: 1} | {"replace": 1 if own["neighbors"] == "replace" else 2}
        losses = {}
        for name, times in steps.items():
            epsilon = own["amount"] * times if own["pure"] else None
            rho = epsilon**2 / 2 if own["pure"] else own["amount"] * times**2
            losses[name] = Loss(epsilon, rho, own["delta"])
        return Guarantee(unit, losses)

    def charge(self, form, amount, part, limit, delta_limit, selects, by_person, analyst, **own):
        privacy = privacy_of(form or self.form, amount) | own | {"limit": limit}
        data, query = BY_PERSON if by_person else None, {"delta_limit": delta_limit}
        request = self.request(privacy, data, query, analyst)
        own |= {
            "run": new_run_id(),
            "pure": request.budget.unit == "epsilon",
            "amount": request.budget.amount / part,
            "delta": exact(delta_limit or 0) / 2 * selects,
            "analyst": analyst,
            "unit": request.terms.protects,
            "finished": False,
        }
        before = self.total
        self.ledger.charge(request, Charge(own["run"], self.price(own, own["unit"]), ""))
        self.paid.append(own)
        total = self.total
        if total["limit"] is not None:
            assert total["spent"] <= total["limit"]
            assert not total["unit_delta"] or total["delta"] <= total["unit_delta"]
        if own["delta"]:
            assert total["selection"]["spent"] <= total["selection"]["limit"]
        if analyst:
            share = total["analysts"][analyst]
            assert share["spent"] <= share["allowance"]
        if before and before["limit"] is not None:  # A spec cannot loosen anything.
            assert total["protects"] == before["protects"]
            if before["unit_delta"]:
                assert total["selection"]["spent"] <= before["unit_delta"]
            if pick(total, "unit", "unit_delta") == pick(before, "unit", "unit_delta"):
                assert total["limit"] <= before["limit"]

    def finish(self, drawn):
        for own in [own for own in self.paid if not own["finished"]][:1]:
            own |= {"finished": True, "amount": own["amount"] / drawn}
            for _ in range(2):  # A second call gives nothing back.
                self.ledger.finish(own["run"], self.price(own, own["unit"]))

    def _given(self, *arguments):
        return given_amount(self.ledger.find_account(NAME).terms, *arguments)

    def limit(self, form, limit):
        unit = form and ("rho" if form == "rho" else "epsilon")
        self.ledger.set_limit(NAME, self._given(limit, unit, PAIR.get(form, {}).get("delta")), "")

    def delta(self, limit):
        self.ledger.set_limit(NAME, self._given(limit, "delta", None), "")

    def allow(self, analyst, amount):
        self.ledger.allow(NAME, analyst or "ann", self._given(amount, None, None), "")

    def check_sums(self):
        total, running = self.total, self.ledger.find_account(NAME)
        is_pure = total["unit"] == "epsilon" and not total["unit_delta"]
        assert len(total["charges"]) == len(self.paid)
        assert total["protects"] == "record" or all(own["unit"].key for own in self.paid)
        for analyst in (None, *total["analysts"]):
            amount = delta = Fraction(0)
            for own in (own for own in self.paid if analyst in (None, own["analyst"])):
                is_lowered = own["unit"].key and total["protects"] == "record"
                losses = self.price(own, None).losses
                loss = losses["replace" if is_lowered else total["neighbors"]]
                amount, delta = amount + (loss.epsilon if is_pure else loss.rho), delta + loss.delta
            assert tuple(running.used(analyst)) == (amount, delta)
        amount, delta = running.used()
        assert total["delta"] >= float(delta)
        if not total["unit_delta"]:
            assert Fraction(total["spent_exactly"]) == amount
        if not all(own["pure"] for own in self.paid):
            least = simple_epsilon(amount, total["delta"] - float(delta))
            assert total["epsilon"] == pytest.approx(least, rel=1e-4)

    def check_what_is_left(self):
        total = self.total
        if total["left"] is None or total["left"] < 1e-3:
            return
        form = "pair" if total["unit_delta"] else {"rho": "rho", "epsilon": "pure"}[total["unit"]]

        def check(amount):
            privacy = privacy_of(form, amount) | {"neighbors": total["neighbors"]}
            request = self.request(privacy, BY_PERSON if total["key"] else None)
            self.ledger.check(request, Guarantee.of(request.terms.protects, request.budget))

        check(total["left"])
        with pytest.raises(BudgetError):
            check(total["left"] * (1 + 1e-5))


def plain_charge(**changes):
    own = dict.fromkeys(("form", "limit", "delta_limit", "analyst"))
    own |= {"do": "charge", "amount": 1, "part": 1, "selects": False, "by_person": False}
    return own | {"neighbors": "replace"} | changes


@settings(max_examples=120, report_multiple_bugs=False)
@given(FORMS, st.lists(STEP, min_size=4, max_size=12))
@example("rho", [plain_charge(part=3, limit=2)])
@example("pure", [plain_charge(part=7, limit=5), {"do": "finish", "drawn": 3}])
def test_any_history_adds_up_and_stays_within_its_limits(form, steps):
    with tempfile.TemporaryDirectory() as folder:
        history = History(Path(folder), form)
        for step in steps:
            before, arguments = history.total, {k: v for k, v in step.items() if k != "do"}
            if before is None and step["do"] != "charge":
                continue
            try:
                getattr(history, step["do"])(**arguments)
            except (BudgetError, InputError):
                assert history.total == before
            if history.paid:
                history.check_sums()
                history.check_what_is_left()
