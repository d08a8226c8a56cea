"""A draft keeps what it can, says why it leaves out the rest, and fits the records."""

import math
import tomllib
from collections import Counter
from datetime import date, datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import noisewall
from noisewall.io.categories import find_categories
from noisewall.io.reading import read_table
from noisewall.io.specs import load_spec
from noisewall.spec.schema import Schema
from support import SHARED, needs_shared

N = 600
random = np.random.default_rng(0)
AGES = random.integers(0, 93, N)
DAYS = [date(2019, 1, 3) + timedelta(int(day)) for day in random.integers(0, 350, N)]
CAUSES = pl.DataFrame(
    [
        (f"{letter}{n:02}", f"Disease {n} of {letter}", f"{letter}{n // 10}0-", letter, ord(letter))
        for letter in "AIJ"
        for n in range(40)
    ],
    ["icd", "title", "block", "chapter", "chapter_number"],
    orient="row",
)
CODES = CAUSES["icd"].gather(random.integers(0, 120, N)).to_list()
WEIGHTS = random.integers(20, 2000, N)


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def draft(columns, file="records.csv", **options):
    """Return a draft's text and content, after checking that every record fits what it declares."""
    frame = pl.DataFrame({"sex": ["f", "m"] * (N // 2)} | columns, strict=False)
    frame.write_csv(file) if file.endswith("csv") else frame.write_parquet(file)
    text = noisewall.init(file, "draft.toml", **options)
    spec = load_spec("draft.toml").spec
    for column in Schema.declared(spec).attributes if spec.data.unknown == "error" else ():
        table = read_table(file, {column.name: [column.stored_as or column.name]})
        assert find_categories(table, column).min() >= 0, column.name
    return text, tomllib.loads(text)


def confirmed(text, path="confirmed.toml"):

    Path(path).write_text(text.replace("confirmed = false", "confirmed = true"), "utf-8")
    return path


def marked(values, *marks):
    return [*marks, *map(str, values[len(marks) :])]


def spelt(form):
    return [day.strftime(form) for day in DAYS]


YEAR = {"from": date(2019, 1, 1), "to": date(2019, 12, 31)}
HOURS = [datetime(2016, 2, 2) + timedelta(minutes=61 * n) for n in range(N)]
FEBRUARY = {"from": datetime(2016, 2, 1), "to": datetime(2016, 2, 29, 23), "step": "hour"}
DOMAINS = {
    "ages": (AGES, {"from": 0, "to": 94}),
    "ages with a code for unknown": (marked(AGES, "999"), {"from": 0, "to": 94, "missing": 999}),
    "ages with -1": (marked(AGES, "-1"), {"from": 0, "to": 94, "missing": -1}),
    "ages with gaps": (marked(AGES, "", "NA"), {"from": 0, "to": 94, "missing": True}),
    "a scale with a mark": (marked(AGES % 6 + 1, "N"), {"from": 1, "to": 6, "missing": "N"}),
    "two marks": (marked(AGES % 2, "N", "?"), {"values": ["0", "1", "?", "N"]}),
    "leading zeros": ([f"0{age % 2}" for age in AGES], {"values": ["00", "01"]}),
    "bands": (["10-14", "5-9", "0-4"] * (N // 3), {"values": ["0-4", "5-9", "10-14"]}),
    "letter case": (["yes", "Yes", "Yes", "No"] * (N // 4), {"values": ["No", "Yes"]}),
    "halves": (AGES % 3 / 2, {"values": [0, 0.5, 1]}),
    "even amounts": (AGES + 0.5, {"bins": [*range(0, 100, 10), math.inf]}),
    "dates": (DAYS, YEAR),
    "dates as numbers": (spelt("%Y%m%d"), YEAR),
    "named months": (spelt("%d %b %Y"), YEAR),
    "day first": (spelt("%d/%m/%Y"), YEAR | {"format": "%d/%m/%Y"}),
    "month first": (spelt("%m/%d/%Y"), YEAR | {"format": "%m/%d/%Y"}),
    "short years": (spelt("%d-%b-%y"), YEAR | {"format": "%d-%b-%y"}),
    "a mark for dates": (marked(DAYS, "unknown"), YEAR | {"missing": "unknown"}),
    "a date for unknown": (marked(DAYS, "9999-12-31"), YEAR | {"missing": "9999-12-31"}),
    "date-times": (HOURS, FEBRUARY),
    "American date-times": (
        [hour.strftime("%m/%d/%y %I:%M %p") for hour in HOURS],
        FEBRUARY | {"format": "%m/%d/%y"},
    ),
}


@pytest.mark.parametrize("kind", DOMAINS)
def test_a_column_gets_a_round_domain_that_is_unconfirmed(kind):
    values, domain = DOMAINS[kind]
    assert draft({"x": values})[1]["attributes"]["x"] == domain | {"confirmed": False}


def test_numbers_get_bands_and_dates_get_periods():
    born = [day - timedelta(365 * int(age)) for day, age in zip(DAYS, AGES, strict=True)]
    _, spec = draft({"age": AGES, "died": DAYS, "born": born, "seen": HOURS}, "records.parquet")
    assert spec["groupings"] == {
        "age_band": {"of": "age", "width": 5},
        "died_month": {"of": "died", "by": "month"},
        "born_year": {"of": "born", "by": "year"},
        "seen_week": {"of": "seen", "by": "week"},
        "seen_hour": {"of": "seen", "by": "hour"},
    }


def test_dates_that_could_be_read_either_way_get_a_note():
    text, _ = draft({"x": [day.replace(day=day.day % 12 + 1).strftime("%d/%m/%Y") for day in DAYS]})
    assert "check the format" in text


def test_the_bins_of_an_amount_ignore_its_extremes():
    incomes = np.random.default_rng(1).lognormal(10, 1, N).round()
    incomes[:2] = -7_654, 98_765_432
    bins = draft({"income": incomes})[1]["attributes"]["income"]["bins"]
    assert bins[:2] == [-math.inf, 0] and bins[-2] < 500_000 and bins[-1] == math.inf
    assert {str(edge).rstrip("0") for edge in bins[2:-1]} == {"1", "2", "5"}


def test_what_cannot_be_an_attribute_is_left_out_with_a_reason():
    reasons = {
        "row": (np.arange(N), "an identifier"),
        "hh_id": (np.arange(N) // 3 * 7, "an identifier. Rows share it"),
        "card": ([f"X{n * 7919:x}" for n in range(N)], "an identifier"),
        "insured": (np.arange(N) * 104_729 + 10**8, "an identifier"),
        "First Name": ([f"Ann{age % 9}" for age in AGES], "an identifier"),
        "remark": ([f"seen on ward {n}" for n in range(N)], "free text"),
        "PWGTP": (WEIGHTS, "a survey weight"),
    }
    columns = {name: values for name, (values, _) in reasons.items()}
    text, spec = draft(columns | {"birth_weight": WEIGHTS + 2000, "nothing": [None] * N})
    assert list(spec["attributes"]) == ["sex", "birth_weight"]
    for name, (_, reason) in reasons.items():
        assert f'# "{name}" is left out, because it looks like {reason}' in text
    assert '"nothing" is left out, because it is empty' in text
    assert "Ann" not in text and "ward" not in text


def test_names_that_a_spec_refuses_are_changed_and_odd_values_fit():
    names = ["total", "Low", "a*b", "a b", "A_b", "month", "x" * 300, "^é\n$", "年齢" * 60]
    columns = {name: ['a "b"\n', "c\\\x7f"] * (N // 2) for name in names}
    columns |= {"day": DAYS, "huge": [1e300, -math.inf, 5e-324] * (N // 3), "same": [7] * N}
    columns |= {"tiny": AGES * 1e-20, "long": 2**62 + AGES % 2, "true": AGES > 9}
    text, spec = draft(columns, "records.parquet")
    assert len(spec["attributes"]) == 1 + len(columns)
    noisewall.measure(confirmed(text), "out", seed=1)


def test_a_public_list_gives_codes_labels_and_groupings(command):
    CAUSES.reverse()[:, ::-1].rename({"block": "sex"}).write_csv("causes.csv")
    pl.DataFrame({"sex": ["f", "m"] * (N // 2), "cause": CODES}).write_csv("deaths.csv")
    code, text, _ = command("init", "deaths.csv", "--list", "cause=causes.csv")
    assert code == 0
    assert tomllib.loads(text)["attributes"]["cause"] == {
        "list": "causes.csv",
        "code": "icd",
        "label": "title",
        "groupings": {"cause_chapter_number": "chapter_number", "cause_sex": "sex"},
    }


def test_rows_outside_a_public_list_are_dropped_with_a_warning(caplog):
    CAUSES.write_csv("causes.csv")
    pl.DataFrame({"town": ["A", "B"]}).write_csv("towns.csv")
    columns = {"cause": marked(CODES, "U07", "U07"), "town": [*"AB" * (N // 2 - 1), "C", None]}
    text, spec = draft(
        columns, lists={"cause": "causes.csv"}, levels=["town"], geography="towns.csv"
    )
    assert "2 rows: U07" in caplog.text and "2 rows with no place" in caplog.text
    assert spec["attributes"]["cause"]["confirmed"] is spec["geography"]["confirmed"] is False
    release = noisewall.release(confirmed(text), "out", rho=1e6, seed=1)
    assert release.table("all", "total")["count"].item() == N - 4


@pytest.mark.parametrize(
    ("option", "problem"),
    [
        ("cause", "as in --list cause=causes.csv"),
        ("case=causes.csv", 'Did you mean "cause"'),
        ("cause=nowhere.csv", "nowhere.csv"),
        ("sex=causes.csv", 'no column that lists the values of "sex"'),
        ("town=causes.csv", "--geography"),
    ],
)
def test_a_wrong_list_is_refused_and_nothing_is_written(command, tmp_path, option, problem):
    CAUSES.write_csv("causes.csv")
    pl.DataFrame({"cause": CODES}).with_columns(sex=pl.lit("f"), town=1).write_csv("deaths.csv")
    code, _, said = command(
        "init", "deaths.csv", "--list", option, "--levels", "town", "--out", "draft.toml"
    )
    assert code == 2 and problem in said
    assert not list(tmp_path.glob("draft*"))


def test_a_long_list_of_codes_goes_beside_the_draft():
    towns = np.random.default_rng(2).choice(np.arange(430_000, 432_000), 75, replace=False)
    text, spec = draft({"cause": CODES, "town": np.resize(towns, N)})
    assert spec["attributes"]["cause"]["confirmed"] is False
    assert spec["attributes"]["cause"]["groupings"] == {"cause_initial": "initial"}
    # The list does not show which of these codes occur.
    every = [f"{letter}{n:02}" for letter in "AIJ" for n in range(100)]
    assert pl.read_csv("draft-cause.csv")["code"].to_list() == every
    assert pl.read_csv("draft-town.csv")["code"].to_list() == sorted(towns)
    printed = noisewall.init("records.csv")
    assert tomllib.loads(printed)["attributes"]["cause"]["values"] == every
    assert max(map(len, (text + printed).splitlines())) <= 100


def places():
    towns = pl.DataFrame({"county": [*"AB" * 20], "town": [f"Town {n}" for n in range(40)]})
    towns.with_columns(population=100).write_csv("towns.csv")
    return towns, {"levels": ["county", "town"], "geography": "towns.csv"}


def test_a_column_of_places_takes_the_geography_as_its_list():
    towns, options = places()
    work = towns["town"].gather(AGES % 30)
    _, spec = draft(towns[AGES % 40].to_dict() | {"work": work}, **options)
    assert spec["attributes"]["work"] == {
        "list": "towns.csv",
        "code": "town",
        "groupings": {"work_county": "county"},
    }
    assert spec["estimate"] == {"size_hint": "population"}


def test_tables_follow_from_the_lists_and_a_rough_size_alone(tmp_path):
    towns, options = places()
    _, spread = draft(towns[AGES % 40].to_dict() | {"age": AGES, "grade": AGES % 4}, **options)
    assert spread["tables"]["total"] == []
    assert spread["tables"]["by_sex"] == ["sex"]
    assert spread["tables"]["by_grade"] == {"by": ["grade"], "down_to": "county"}
    assert spread["tables"]["by_age_band_sex"] == {"by": ["age_band", "sex"], "down_to": "county"}

    (tmp_path / "draft.toml").unlink()
    other = {
        "sex": [*"f" * 1500, "m"],
        "age": np.arange(1501) % 95,
        "grade": np.arange(1501) // 400,
    }
    _, crowded = draft(other | {"county": ["A"] * 1501, "town": ["Town 0"] * 1501}, **options)
    assert crowded["attributes"] == spread["attributes"]
    assert crowded["tables"] == spread["tables"]


def test_a_wide_file_keeps_every_column_and_is_released():
    answers = np.random.default_rng(3).integers(1, 6, (20, N))
    columns = {f"q{number}": own for number, own in enumerate(answers)}
    text, spec = draft(columns | {"age": AGES, "date": spelt("%d/%m/%Y")})
    assert len(spec["attributes"]) == 23
    with pytest.raises(noisewall.InputError, match="unconfirmed"):
        noisewall.measure("draft.toml", "refused")
    release = noisewall.release(confirmed(text), "out", rho=1e6, seed=1)
    months = dict(release.table("all", "by_month").select("month", "count").rows())
    assert months == Counter(spelt("%Y-%m"))


@pytest.mark.parametrize(
    ("name", "counts", "sign"),
    [
        ("PWGTP", WEIGHTS, "by its name"),
        ("factor", WEIGHTS / 7, "fractions"),
        ("factor", WEIGHTS, "hardly ever 1"),
    ],
)
def test_a_weight_as_the_count_gets_a_warning(command, name, counts, sign):
    pl.DataFrame({"age": AGES, name: counts}).write_csv("survey.csv")
    code, text, said = command("init", "survey.csv", "--count", name)
    assert code == 0 and tomllib.loads(text)["data"]["count"] == name
    for warning in (said, text.replace("\n# ", " ")):
        assert sign in warning and "the guarantee protects only one of those" in warning


def test_a_table_of_counts_gets_no_warning(caplog):
    text, spec = draft(
        {"group": np.arange(N) // 2 % 15, "year": np.arange(N) // 30, "count": WEIGHTS}
    )
    assert spec["data"]["count"] == "count"
    assert "weight" not in text + caplog.text


@needs_shared
def test_a_real_survey_loses_only_its_weights():
    path = SHARED / "data" / "acs-2019" / "national2019.csv"
    text = noisewall.init(path, "draft.toml", levels=["PUMA"])
    left_out = set(pl.read_csv(path, n_rows=0).columns) - set(tomllib.loads(text)["attributes"])
    assert left_out == {"PUMA", "PWGTP", "WGTP"}
    noisewall.measure(confirmed(text), "out", seed=1)
