"""Every mechanism agrees on which records are one person's, or one household's."""

import numpy as np
import polars as pl
import pytest

import noisewall
from account_world import COUNT, Steward, of_households, spec
from noisewall import InputError, models
from support import accounts

HUGE = 1e9  # a rho whose noise is next to nothing

# The spellings in each list are one key, and no two lists share one.
WHOLE_NUMBERS = [["7", "+7", "007", "+007"], ["-7", "-07"], ["0", "-0", "+0", "000"], ["70"]]
NUMBERS = [
    ["7", "+7", "07", "7.0", "7.00", " 7 ", "７"],
    ["-7", "-7.0"],
    ["0", "-0.0"],
    ["70", "70.0"],
    ["7.5"],
    ["9007199254740993"],  # which a float cannot tell from the next
    ["9007199254740992"],
    ["123456789012345678901234567890", "+0123456789012345678901234567890.0"],
]
FORMS = [["caf\u00e9", "cafe\u0301"], ["cafe"], ["\ufb01n", "fin"], ["a7"], ["a07"]]
CASES = [["ab12", "AB12", "Ab12"], ["Stra\u00dfe", "STRASSE"], ["\u00c9", "e\u0301"], ["x", "X"]]
ASCII_CASES = [CASES[0], CASES[-1]]
MARKS = ["NA", "na", "N/A", "#N/A", "NaN", "NULL", "ＮＡ"]


def records_of(keys):
    return pl.DataFrame({"person": keys}).with_columns(
        home="person", sex=pl.lit("F"), sick=1, town=pl.lit("Ayr"), paid=5
    )


def by_person(rule):
    return spec({"id": "person", "max_rows": 1, "keys": rule}, rho=HUGE)


def in_a_release(steward, rule):
    return steward.release(by_person(rule), seed=0).microdata().height


def in_households(steward, rule):
    content = of_households(spec({"keys": rule}, rho=HUGE))
    return steward.release(content, seed=0).households().height


def in_a_query(steward, rule):
    return steward.query(by_person(rule), seed=0).table["n"].item()


def in_a_synthesis(steward, rule):
    return steward.synth(by_person(rule), seed=0).microdata().height


def in_a_model(steward, rule):
    ids, ones = steward.records["person"].to_list(), np.ones(steward.records.height)
    asking = models.SparseVector(ones, cutoff=99, ids=ids, spec=by_person(rule), seed=0)
    return sum(asking.above(lambda rows: rows, people + 0.5) for people in range(len(ids)))


COUNTERS = [in_a_release, in_households, in_a_query, in_a_synthesis, in_a_model]


@pytest.fixture
def steward(tmp_path):
    return Steward(tmp_path)


@pytest.mark.parametrize("count", COUNTERS)
@pytest.mark.parametrize(
    "people",
    [WHOLE_NUMBERS, ASCII_CASES, NUMBERS + FORMS + CASES],
    ids=["whole numbers", "ASCII", "all kinds"],
)
def test_spellings_of_one_key_are_one_unit(steward, count, people):
    """A column of whole numbers alone, or of ASCII alone, takes a shorter way."""
    steward.records = records_of([key for spellings in people for key in spellings])
    assert count(steward, "loose") == len(people)


@pytest.mark.parametrize("count", COUNTERS)
def test_exact_keys_tell_letter_cases_apart_and_take_na_for_a_name(steward, count):
    steward.records = records_of(["ab", "AB", "Ab", "ab", "NA", "na", "NA"])
    assert count(steward, "exact") == 5


@pytest.mark.parametrize("count", COUNTERS)
def test_a_mark_for_a_missing_value_is_no_key(steward, count):
    for mark in (*MARKS, "", None):
        steward.records = records_of(["a", mark, mark, "b"])
        with pytest.raises(InputError, match=r"such as NA|or NA"):
            count(steward, "loose")


@pytest.mark.parametrize("count", [in_a_release, in_a_query, in_a_synthesis])
def test_files_that_store_keys_in_different_types_share_their_people(steward, tmp_path, count):
    for name, keys in {"a": [7, 8], "b": [7.0, 9.0], "c": ["+8", "x", "09"]}.items():
        records_of(keys).write_parquet(tmp_path / f"part-{name}.parquet")
    steward.records = str(tmp_path / "part-*.parquet")
    assert count(steward, "loose") == 4


def test_a_second_private_table_is_bounded_under_the_same_rule(steward):
    content = by_person("loose")
    content["query"]["private"] = {"calls": {"id": "caller", "columns": {"line": "text"}}}
    calls = pl.DataFrame({"caller": ["+7", "7.0", "AB", "ab", "9"], "line": ["a"] * 5})
    session = noisewall.Session(
        content, data=records_of(["07", "Ab", "c"]), tables={"calls": calls}
    )
    joined = "SELECT COUNT(*) AS n FROM data JOIN calls ON data.person = calls.caller"
    assert session.query(COUNT.replace("data", "calls"), seed=0).table["n"].item() == 3
    assert session.query(joined, seed=0).table["n"].item() == 2


def test_a_file_of_households_is_matched_under_the_same_rule(steward, tmp_path):
    content = of_households(spec(rho=HUGE), "person")
    content["households"]["path"] = str(tmp_path / "homes.csv")
    pl.DataFrame({"home": ["H1", "+7"]}).write_csv(tmp_path / "homes.csv")
    steward.records = records_of(["h1", "H1", "7.0"])
    assert sorted(steward.release(content, seed=0).households()["size"]) == [1, 2]
    pl.DataFrame({"home": ["H1", "+7", "h1"]}).write_csv(tmp_path / "homes.csv")
    with pytest.raises(InputError, match=r"homes\.csv"):
        steward.release(content, seed=0)


@pytest.mark.parametrize("key", ["caller", "person"])
def test_a_private_table_of_a_protected_household_cannot_be_keyed_by_its_members(steward, key):
    content = of_households(spec(rho=0.1))
    content["query"]["private"] = {"calls": {"id": key, "columns": {"line": "text"}}}
    calls = steward.records.select("home", pl.col("person").alias(key), line=pl.lit("a"))
    with pytest.raises(InputError, match="household"):
        noisewall.query(
            content,
            "SELECT COUNT(*) FROM calls",
            data=steward.records,
            tables={"calls": calls},
            ledger=steward.ledger,
        )
    assert not steward.ledger.exists()


@pytest.mark.parametrize("key", [{}, {"id": "home"}, {"id": "Home"}])
def test_a_private_table_with_the_households_key_is_bounded_by_household(steward, key):
    content = of_households(spec(rho=HUGE))
    content["query"]["private"] = {"calls": {"columns": {"line": "text"}, **key}}
    calls = pl.DataFrame({"home": ["h0"] * 80 + ["h1"], "line": ["a"] * 81})
    answer = noisewall.query(
        content, COUNT.replace("data", "calls"), data=steward.records, tables={"calls": calls}
    )
    assert answer.table["n"].item() == 3 + 1
    assert accounts()["project"]["protects"] == "household"
