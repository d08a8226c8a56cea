"""Each mistake gets a message that names its place, before anything is spent."""

import subprocess
import sys

import polars as pl
import pytest

import noisewall

BAD_SPECS = [
    ({"privacy": {"roh": 1}}, '[privacy]: there is no key "roh".\nDid you mean "rho"?'),
    ({"invariant": []}, 'Did you mean "invariants"?'),
    ({"bounds": [{"atleast": "homes"}]}, '[[bounds]] number 1: there is no key "atleast"'),
    ({"attributes": {"group": {"form": 1, "to": 4}}}, 'Did you mean "from"?'),
    ({"bounds": {"at_most": "homes"}}, "Write it as [[bounds]]"),
    ({"privacy": {}}, "there is no budget"),
    ({"privacy": {"rho": 0}}, "[privacy] rho: this must be at least"),
    ({"privacy": {"rho": float("nan")}}, "[privacy] rho"),
    ({"privacy": {"rho": float("inf")}}, "[privacy] rho"),
    ({"privacy": {"rho": True}}, "[privacy] rho"),
    ({"privacy": {"rho": 1, "epsilon": 1}}, "not both"),
    ({"privacy": {"rho": 1, "delta": 1e-6}}, "delta goes with epsilon"),
    ({"privacy": {"epsilon": 1, "delta": 1}}, "[privacy] delta"),
    ({"privacy": {"rho": 1, "neighbors": "swap"}}, "'replace' or 'add-remove'"),
    ({"privacy": {"rho": 1, "neighbors": "add-remove"}}, 'Set neighbors = "replace"'),
    ({"privacy": {"rho": 1e-15}}, "is so small"),
    ({"data": {"path": "records.csv", "unknown": "drop"}}, "how many records were dropped"),
    ({"data": {"path": "absent.csv"}}, "absent.csv: No such file"),
    ({"data": {"path": "absent/*.csv"}}, "no file matches"),
    ({"data": {"path": "records.csv", "count": "people"}}, 'has no column "people"'),
    ({"data": {"path": "records.csv", "encoding": "klingon"}}, "unknown encoding"),
    ({"data": {"path": "records.csv", "id": "group"}}, "Give each column one role"),
    ({"tables": {"age": ["adlt"]}}, '[tables] age: "adlt" is not in [attributes]'),
    ({"tables": {"age": ["adult", "adult"]}}, "listed twice"),
    ({"tables": {"../age": []}}, "cannot be the name of a file"),
    ({"tables": {"age": [], "Age": []}}, "cannot be the name of a file"),
    ({"invariants": [{"table": [], "level": "ward"}]}, '"ward" is an area, not a level'),
    ({"invariants": [{"table": "full", "level": "block"}]}, "nothing to protect"),
    ({"impossible": [{"group": 9}]}, '"9" is no category of "group", which covers 1..4'),
    ({"impossible": [{"adult": [0, 1]}]}, "every combination is ruled out"),
    ({"impossible": [{"home": "hostel"}]}, "but [[impossible]] allows at most 0"),
    ({"impossible": [{"group": 2}]}, "records have a combination that [[impossible]] rules out"),
    (
        {"bounds": [{"at_least": "homes", "at_most": "hostels"}]},
        "contradict each other in 20 units",
    ),
    ({"bounds": [{"where": {"adult": 1}, "at_least": 9}, {"at_most": 8}]}, "number 2 allows"),
    ({"bounds": [{"at_most": "homes"}]}, "the records break this bound"),
    ({"bounds": [{"at_most": "houses"}]}, 'blocks.csv has no column "houses"'),
    ({"budget": {"levels": {"twon": 1}}}, 'Did you mean "town"?'),
    ({"budget": {"levels": {"town": 0}}}, "no level has a share"),
    ({"budget": {"levels": {"town": -1}}}, "[budget] levels town"),
    ({"budget": {"queries": {"town": {"adult*grop": 1}}}}, 'Did you mean "group"?'),
    ({"estimate": {"method": "top-down"}}, 'Did you mean "topdown"?'),
]


@pytest.mark.parametrize(("change", "message"), BAD_SPECS)
def test_a_bad_spec(study, change, message):
    study.spec |= change
    assert message in study.refusal()


@pytest.mark.parametrize(
    ("domain", "message"),
    [
        ({"from": 1, "to": 10**15}, "too large to measure"),
        ({"from": 4, "to": 1}, "swap them"),
        ({"from": 1}, "both from and to"),
        ({"bins": [0, 5, 5]}, "must lie above"),
        ([1, 2, "2"], "listed twice"),
        ([], "too few"),
        ({"values": [1, 2, 3, 4], "confirmed": False}, "unconfirmed"),
    ],
)
def test_a_bad_domain(study, domain, message):
    study.spec["attributes"]["group"] = domain
    assert message in study.refusal()


def test_a_family_too_large_to_estimate(study):
    study.blocks = pl.DataFrame({"block": range(3000)})
    study.spec |= {"geography": {"path": "blocks.csv", "levels": ["block"]}, "bounds": []}
    study.spec["attributes"]["group"]["to"] = 20_000
    study.spec["data"]["path"] = "never read.csv"
    study.spec["budget"] = {"sparse_from": False}
    assert "too large to measure" in study.refusal()


@pytest.mark.parametrize(
    ("table", "column", "value", "message"),
    [
        (
            "records",
            "group",
            "9",
            '"group": 1 record has a value outside 1..4 (first on line 7: "9")',
        ),
        ("records", "group", "1.5", "outside 1..4"),
        ("records", "home", None, "Declare missing = true"),
        ("records", "block", "099", "missing from the geography (first on line 7: "),
        ("blocks", "homes", "-1", '"homes": "-1" on line 7 is not a number'),
        ("blocks", "homes", None, "the empty value on line 7"),
        ("blocks", "town", None, '"town": line 7 has no value'),
        ("blocks", "block", "001", "is listed again on line 7"),
        ("blocks", "region", "NORTH", '"NORTH" on line 7 differs from "North"'),
    ],
)
def test_a_bad_value(study, table, column, value, message):
    frame = getattr(study, table).cast(pl.String)
    setattr(study, table, frame.with_columns(frame[column].clone().scatter(5, value)))
    refusal = study.refusal()
    assert f"{table}.csv" in refusal
    assert message in refusal


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"HEADER", "has no records"),
        (b"North,01,001,house,1,1\n", "has no header line"),
        (b"HEADERNorth,01,001,house,1,1,1\n", "line 2: it has 7 fields"),
        (b"HEADERNorth,01,001,house,1,1\nNorth,01", "line 3: it has 2 fields"),
        (b'HEADERNorth,01,001,house,1,"1\nNorth,01,001,house,1,1\n', "line 2"),
        (b"region,town,block,home,adult,group,group\n", 'two columns named "group"'),
        (b"PK\3\4....", "not a zip file"),
        (b"PAR1 and no more", "is damaged"),
        (bytes(range(256)), "records.csv"),
    ],
)
def test_a_bad_file(study, content, message):
    study.records = None
    header = b"region,town,block,home,adult,group\n"
    (study.folder / "records.csv").write_bytes(content.replace(b"HEADER", header))
    assert message in study.refusal()


@pytest.mark.parametrize("count", [0.5, -1, 1e11])
def test_a_count_that_is_no_count(study, count):
    study.records = study.records.with_columns(n=count)
    study.spec["data"]["count"] = "n"
    assert "records.csv" in study.refusal()


def test_a_person_with_two_records(study):
    study.spec["data"]["id"] = "person"
    study.records = study.records.with_row_index("person").cast({"person": pl.String})
    study.release()
    study.records[9, "person"] = "003"
    assert 'line 11: person "3" has more than one record' in study.refusal()


def test_something_that_is_no_table(study):
    assert "Pass a pandas, Polars or Arrow table" in study.refusal(data=[1, 2])


def test_exit_codes(study, command):
    study.spec["privacy"]["limit"] = 1
    release = ("release", study.write(), "--ledger", study.ledger, "--out")
    for options, code, message in [
        (("--rho", "-1"), 2, "error: --rho"),
        (("--rho", "1", "--epsilon", "1"), 2, "not both"),
        (("--method", "magic"), 2, "error: --method"),
        (("--rho", "1.1"), 3, "No budget was spent"),
        (("--no-intervals",), 0, "100%"),
    ]:
        result = command(*release, study.new_out(), *options)
        assert (result[0], message in result[2]) == (code, True)
    (study.folder / "spec.toml").write_text("name = ")
    assert "is not valid TOML" in command(*release, study.new_out())[2]
    assert command("estimate", study.folder)[0] == 2
    assert command("ledger", "set-limit", "nobody", "1")[0] == 2


def test_help_loads_no_numerical_library():
    script = "import sys, noisewall.cli; print({'numpy', 'polars', 'pydantic'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_every_public_name_exists():
    assert all(getattr(noisewall, name) for name in noisewall.__all__)
