"""Releases of a range of dates, and what they cost together."""

import calendar
import itertools
from datetime import date, datetime
from fractions import Fraction

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import noisewall
from amount_world import with_incomes
from noisewall.privacy.accounts import worst_case
from noisewall.privacy.guarantee import Period
from support import accounts


@pytest.fixture
def study(study):
    with_incomes(study).spec |= {"amounts": {}, "tables": {"total": []}, "bounds": []}
    study.spec["privacy"] = {"rho": 0.5, "neighbors": "add-remove"}
    return study


def months(first, last=None, column="day"):
    days = calendar.monthrange(2019, last := last or first)[1]
    return {"column": column, "from": date(2019, first, 1), "to": date(2019, last, days)}


def spent_after(study, *periods, **options):
    for period in periods:
        study.spec["data"] = {
            k: v for k, v in (study.spec["data"] | {"period": period}).items() if v
        }
        study.measure(**options)
    return accounts(study.ledger)["study"]["spent"]


@pytest.mark.parametrize(
    "privacy", [{"rho": 0.5}, {"epsilon": 0.5}, {"epsilon": 0.5, "delta": 1e-6}]
)
def test_twelve_months_cost_what_one_does_and_an_overlap_costs_more(study, privacy):
    study.spec["privacy"] = privacy | {"neighbors": "add-remove", "limit": 0.5}
    assert spent_after(study, *map(months, range(1, 13))) == pytest.approx(0.5, rel=1e-2)
    study.spec["data"]["period"] = months(12) | {
        "from": date(2019, 12, 31),
        "to": date(2020, 1, 31),
    }
    assert "left of its limit" in study.refusal(noisewall.BudgetError)
    del study.spec["data"]["period"]
    study.refusal(noisewall.BudgetError)


def test_overlaps_revisions_and_all_time_add_up(study, command):
    assert spent_after(study, months(1), months(2), months(3)) == 0.5
    assert spent_after(study, months(2)) == 1
    assert spent_after(study, months(3, 4)) == 1
    assert spent_after(study, months(1, 12)) == 1.5
    assert spent_after(study, None) == 2
    said = command("ledger", "--ledger", study.ledger)[1]
    assert "day from 2019-03-01 to 2019-04-30" in said
    assert "A record pays only for those that hold its date" in said


def test_under_replace_a_record_can_leave_one_period_and_enter_another(study):
    study.spec["privacy"]["neighbors"] = "replace"
    assert spent_after(study, months(1)) == 0.5
    assert spent_after(study, *map(months, range(2, 6))) == 1
    assert spent_after(study, months(1, 12)) == 1.5


def test_periods_of_people_or_of_other_columns_spellings_and_formats_add_up(study):
    study.records = study.records.with_columns(key=pl.int_range(pl.len()), reported="day")
    assert spent_after(study, months(1), months(2, column="reported")) == 1
    assert spent_after(study, months(3, column="DAY")) == 1.5
    assert spent_after(study, months(4) | {"format": "%Y-%d-%m"}) == 2
    study.spec["data"]["id"] = "key"
    assert spent_after(study, months(5), months(6)) == 4  # each may replace a record


def test_an_allowance_is_shared_among_periods_too(study, command):
    spent_after(study, months(1))
    command("ledger", "allow", "study", "ann", 0.5, "--ledger", study.ledger)
    assert spent_after(study, months(1), months(2), analyst="ann") == 1
    assert '"ann" has' in study.refusal(noisewall.BudgetError, analyst="ann")


RANGES = st.tuples(st.sampled_from("ab"), st.integers(0, 5), st.integers(0, 3))


@given(st.lists(st.tuples(st.none() | RANGES, st.integers(0, 9)), max_size=8), st.booleans())
def test_the_worst_case_is_that_of_every_record_and_replacement(charges, replaces):
    costs = [
        (own and Period(own[0], None, str(own[1]), str(own[1] + own[2])), Fraction(cost))
        for own, cost in charges
    ]
    records = [dict(zip("ab", days, strict=True)) for days in itertools.product("012345", repeat=2)]
    losses = (
        sum(c for p, c in costs if not p or any(p.first <= r[p.column] <= p.last for r in both))
        for both in itertools.combinations_with_replacement(records, 1 + replaces)
    )
    assert worst_case(costs, "replace" if replaces else "add-remove") == max(losses)


@pytest.mark.parametrize("spelling", [None, "%F 23:59:59", "%d/%m/%Y", "%d %B %Y"])
def test_only_the_days_of_the_period_are_counted_by_every_mechanism(study, spelling):
    inside = study.records["day"].is_between(date(2019, 3, 1), date(2019, 4, 30))
    study.records = study.records.with_columns(group=pl.when(inside).then("group").otherwise(99))
    study.spec["data"]["period"] = months(3, 4)
    if spelling:
        study.records = study.records.with_columns(pl.col("day").dt.strftime(spelling))
    if spelling == "%d/%m/%Y":
        assert "could have the day or the month first" in study.refusal()
        study.spec["data"]["period"]["format"] = spelling
    release = study.release(rho=1e6, seed=1)
    assert release.table("all", "total")["count"].item() == inside.sum()
    assert release.privacy["period"] == {"column": "day", "from": "2019-03-01", "to": "2019-04-30"}
    assert noisewall.evaluate(study.write(), release)["records"] == inside.sum()
    answer = noisewall.query(study.write(), "SELECT COUNT(*) AS n FROM data", rho=1e6, seed=1)
    assert answer.table["n"].item() == inside.sum()


@pytest.mark.parametrize("kind", [date, datetime])
def test_an_attribute_of_the_same_column_has_only_those_days(study, kind):
    study.spec["attributes"]["when"] = {
        "column": "day",
        "from": kind(2019, 1, 1),
        "to": kind(2019, 12, 31),
    }
    study.spec["groupings"] = {"month": {"of": "when", "by": "month"}}
    study.spec["tables"], study.spec["data"]["period"] = {"month": ["month"]}, months(2)
    release = study.release(rho=0.01, seed=1)
    assert set(release.microdata()["when"].dt.month()) == {2}
    assert release.table("all", "month")["month"].to_list() == ["2019-02"]
    study.spec["data"]["period"] |= {"from": date(2020, 1, 1), "to": date(2020, 1, 2)}
    assert "outside the range of [attributes] when" in study.refusal()


def test_a_period_without_records_is_released_as_noise(study):
    with_incomes(study).spec["data"]["period"] = months(1) | {
        "from": date(1990, 1, 1),
        "to": date(1990, 1, 1),
    }
    assert study.release(rho=1e6).table("all", "pay").is_empty()


def test_a_file_without_records_is_refused(study):
    study.records, study.spec["data"]["period"] = study.records.clear(), months(1)
    assert "has no records" in study.refusal()


def test_last_period_can_be_the_prior_but_is_not_agreed_with(study):
    study.spec["data"]["period"] = months(1, 6)
    first = study.release()
    study.spec["data"]["period"], study.spec["estimate"] = months(7, 12), {"prior": first.path.name}
    assert study.release().privacy["public_prior"]["level"] == "block"
    assert accounts(study.ledger)["study"]["spent"] == 0.5
    study.spec["consistent_with"] = {"release": first.path.name}
    assert "is of another period" in study.refusal()


def test_a_run_resumes_only_with_its_own_period(study, monkeypatch):
    out, study.spec["data"]["period"] = study.new_out(), months(1, 12)
    with monkeypatch.context() as patch:
        patch.setattr("noisewall.privacy.measurer.Measurer.measure_dense", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            study.release(out)
    study.spec["data"]["period"]["to"] = date(2020, 1, 1)
    with pytest.raises(noisewall.InputError, match="have changed"):
        study.release(out)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"from": 2019}, "must be days"),
        ({"to": datetime(2019, 2, 1, 12)}, "must be days"),
        ({"from": date(2019, 5, 1)}, "swap them"),
        ({"column": "born"}, 'has no column "born"'),
        ({"column": "home"}, "records have no date"),
    ],
)
def test_a_mistake_is_named_and_costs_nothing(study, change, message):
    study.spec["data"]["period"] = months(1) | change
    assert message in study.refusal()
