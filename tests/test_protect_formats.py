"""A value, a key and a missing mark mean the same to every protection and audit, in any format."""

import json
import shlex
from datetime import date, timedelta
from decimal import Decimal, InvalidOperation
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import formats
from noisewall import InputError, audit, protect

FILES = ("a.csv", "a.parquet", "a.xlsx#sheet=2", "a.sav")
SPEC = """
name = "staff"
data = {{ path = "{}", id = "id" }}
attributes = {{ area = ["007", "010", "100"], ill = ["no", "yes"] }}
tables = {{ both = ["area", "ill"] }}
privacy = {{ rho = 0.5 }}
"""


def staff(size=48):
    random = np.random.default_rng(3)

    def among(*values):
        return [values[index] for index in random.integers(len(values), size=size)]

    return pl.DataFrame(
        {
            "id": np.arange(size) + 5.0,
            "home": among(*map(float, range(1, 15)), None, None),
            "area": among("007", "010", "100"),
            "age": among(9.0, 20.0, 21.0, 35.0, 100.0, None),
            "job": among("cook", "vet", "nurse", None),
            "ill": among("no", "yes"),
            "pay": [Decimal(int(tenths)) / 10 for tenths in random.integers(1, 300, size)],
            "born": [
                date(1970, 1, 1) + timedelta(int(n)) for n in random.integers(9000, size=size)
            ],
        }
    ).cast({"pay": pl.Decimal(10, 2)})


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Return a folder with the same records in each format, as its own programs write them."""
    folder, frame = tmp_path_factory.mktemp("formats"), staff()
    is_odd = pl.int_range(pl.len()) % 2 == 1
    marked = frame.cast(pl.String).with_columns(
        pl.all().fill_null(pl.when(is_odd).then(pl.lit("NA")))
    )
    marked.with_columns(
        age=pl.when(is_odd).then("age").otherwise(pl.col("age").str.strip_suffix(".0"))
    ).write_csv(folder / "a.csv")
    frame.write_parquet(folder / "a.parquet")
    for kind in ("Excel", "SPSS"):
        formats.WRITERS[kind](folder, frame.cast({"pay": pl.Float64}))
    (folder / "levels").mkdir()
    (folder / "levels/age.csv").write_text(
        "9;young;*\n20;young;*\n21;young;*\n35;old;*\n100;old;*\n"
    )
    (folder / "areas.csv").write_text("area,part\n007,Total cover\n010,NA\n100,NA\n")
    (folder / "matrix.csv").write_text("from,007,010,100\n007,.5,.5,0\n010,0,.5,.5\n100,.5,0,.5\n")
    return folder


def meaning(value):
    if value is None or value == "NA":
        return None
    try:
        return value if str(value).startswith(("00", "01")) else Decimal(str(value))
    except InvalidOperation:
        return str(value)


@pytest.mark.parametrize(
    "line",
    [
        "recode --bins home=3,9 --top pay=20.1 --bottom age=20",
        "recode --map age=levels/age.csv --map area=areas.csv --drop id",
        "generalise --quasi area,age,job --k 2 --hierarchies levels --suppress 0.2",
        "generalise --quasi age,job --k 1",
        "generalise --quasi born,pay --k 3 --sensitive job --l 2",
        "generalise --quasi area,age,job,born --k 3 --method mondrian --sensitive pay --t 0.4",
        "generalise --quasi age --k 3 --method mondrian --hierarchies levels",
        "blank --quasi area,age,job --k 3",
        "blank --quasi area,age,job --k 3 --missing wildcard",
        "microaggregate --k 3 --method mdav",
        "microaggregate --k 2 --columns pay --by job --method mdav",
        "rank-swap --columns age,pay,born --window 0.2 --seed 1",
        "swap --places age --household home --rate 0.5 --seed 1",
        "pram --columns age,job --keep 0.5 --by ill --matrix area=matrix.csv --seed 1",
        "pseudonymise --columns id,home,area,job --key key",
        "shuffle --seed 1",
        "suppress-table --table age,job --threshold 3",
        "suppress-table --table part/area --hierarchy areas.csv --value pay --contributor id "
        "--p-percent 20",
        "round-table --table age,area --value pay --base 5",
        "perturb-table --table job,born --id id --key-file key",
    ],
)
def test_every_protection_gives_the_same_result(line, folder, tmp_path, monkeypatch, command):
    monkeypatch.chdir(folder)
    results = []
    for number, file in enumerate(FILES):
        name, *options = shlex.split(line)
        out = tmp_path / f"{number}.parquet"
        code, printed, error = command("protect", name, file, *options, "--out", out)
        assert code == 0, error
        rows = [list(map(meaning, row)) for row in pl.read_parquet(out).rows()]
        results.append((printed.replace(str(out), ""), rows))
    assert results[1:] == results[:-1]


@pytest.mark.parametrize(
    "line",
    [
        "anonymity FILE --quasi area,age,job --sensitive pay,born,ill",
        "anonymity FILE --quasi age,job --missing wildcard",
        "anonymity FILE --quasi age,job --sensitive ill --second FILE --people a.parquet",
        "uniques FILE --quasi area,age,job --population 1000",
        "reconstruct spec.toml",
        "link spec.toml FILE --outside a.csv",
        "link spec.toml --outside FILE",
        "epsilon spec.toml --runs 1000",
    ],
)
def test_every_audit_finds_the_same(line, folder, monkeypatch, command):
    monkeypatch.chdir(folder)
    found = []
    for file in FILES:
        Path("spec.toml").write_text(SPEC.format(file))
        code, printed, error = command("audit", *line.replace("FILE", file).split(), "--json")
        assert code == 0, error
        found.append(json.loads(printed.replace('.0"', '"')))
    assert found[1:] == found[:-1]


@pytest.mark.parametrize("kind", ["gzip", "Parquet", "Excel", "SPSS"])
def test_audits_of_tables_sums_and_hashes_read_every_format(kind, tmp_path):
    def saved(**columns):
        return tmp_path / formats.WRITERS[kind](tmp_path, pl.DataFrame(columns))["path"]

    table = saved(area=["007", "NA", "Total"], count=["4.0", "NA", "9"])
    assert protect.audit_table(table, "area").rows() == [("NA", 5, 5, True)]
    secrets = audit.solve_sums(saved(a=[1.0, 0], b=[1, 1], answer=[0.9, 0.1]))["secrets"]
    assert {row["person"]: row["secret"] for row in secrets} == {"a": 1, "b": 0}
    hashed = saved(n=[1, 2], hash=["c4ca4238a0b923820dcc509a6f75849b", "NA"])  # the MD5 of 1
    assert audit.reverse_hashes(hashed, "hash", "[0-9]")["recovered"] == 1


def test_uniques_and_anonymity_count_what_the_typed_records_hold(folder):
    quasi = ["area", "age", "job"]
    expected = staff().select(quasi).is_unique().sum()
    assert audit.count_uniques(folder / "a.csv", quasi)["sample_uniques"] == expected
    assert audit.anonymity(folder / "a.csv", quasi=quasi)["uniques"] == expected


def test_values_that_count_as_one_are_published_in_one_spelling():
    frame = pl.DataFrame({"age": ["20", "20.0", "NA", None], "zip": ["07", "7", "07", "7"]})
    for method in (protect.blank, protect.generalise):
        assert method(frame, quasi="age", k=2).records["age"].to_list() == ["20", "20", None, None]
    assert audit.anonymity(frame, quasi="zip")["classes"] == 2


@pytest.mark.parametrize("names", [["DE", "NA"], ["Nan", "Phrae"], ["1.1", "1.10"]])
def test_categories_that_only_look_missing_or_equal_stay(names):
    frame = pl.DataFrame({"place": [*names, None] * 2})
    assert protect.blank(frame, quasi="place", k=2).records.equals(frame)
    table = protect.round_table(frame, "place", base=1)
    assert table["place"].to_list() == ["Total", *names, "(missing)"]


DAYS = [date(1990, 1, 5), date(1990, 1, 20), date(2001, 3, 2), date(2001, 3, 30)]


@pytest.mark.parametrize("form", [None, "%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y"])
def test_dates_get_ranges_and_have_an_order(form):
    frame = pl.DataFrame({"born": [day.strftime(form) if form else day for day in DAYS]})
    frame = frame.with_columns(ill=pl.Series(["a", "a", "b", "b"]))
    ranges = protect.generalise(frame, quasi="born", k=2, method="mondrian")
    assert ranges.records["born"][1:3].to_list() == [
        "[1990-01-05, 1990-01-20]",
        "[2001-03-02, 2001-03-30]",
    ]
    months = protect.generalise(frame, quasi="born", k=2)
    assert months.records["born"][0] == "[1990-01-01, 1990-02-01)"
    both = audit.anonymity(ranges, quasi="born", sensitive="ill", second=months, people=frame)
    assert [alone["correct"] for alone in both["together"][0]["alone"]] == [4, 4]
    found = audit.anonymity(frame, quasi="ill", sensitive="born")["sensitive"]["born"]
    assert found["t_ordered"] == pytest.approx((0.25 + 0.5 + 0.25) / 3)


@pytest.mark.parametrize("start", ["", "\n", "age;band;all\n", "Age bands\n\n0;1;2\n"])
def test_a_hierarchy_needs_no_header(start, tmp_path):
    (tmp_path / "age.csv").write_text(f"{start}41;forties;*\n42;forties;*\n57;fifties;*\n")
    frame = pl.DataFrame({"age": ["41.0", "42.0", "57.0", "57.0"]})
    result = protect.generalise(frame, quasi="age", k=2, hierarchies=tmp_path)
    assert result.records["age"].to_list() == ["forties"] * 2 + ["fifties"] * 2


def test_a_mark_that_a_hierarchy_lists_is_a_value():
    frame = pl.DataFrame({"car": ["N/A", None, "van"]})
    result = protect.recode(frame, maps={"car": {"N/A": "none", None: "unknown"}})
    assert result.records["car"].to_list() == ["none", "unknown", "van"]


@pytest.mark.parametrize("name", ["^x$", "*", "status", "count", "low"])
def test_a_column_may_have_any_name(name, tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    Path("in.csv").write_text(f"{name},x,id\n" + "".join(f"{n // 3},1,{n}\n" for n in range(7)))
    Path("map.csv").write_text(f"{name},group\n0,a\n1,a\n2,b\n")
    lines = [
        f"recode --map {name}=map.csv",
        f"recode --top {name}=1",
        f"generalise --quasi {name} --k 2",
        f"generalise --quasi {name} --k 2 --method mondrian",
        f"blank --quasi {name} --k 2",
        "microaggregate --k 2 --method mdav",
        f"swap --places {name} --rate 1",
        f"rank-swap --columns {name} --window 1",
        f"pram --columns {name} --keep 0",
        f"pseudonymise --columns {name} --key key",
        f"round-table --table x,{name}/group --base 2 --hierarchy map.csv",
        f"suppress-table --table {name},x --threshold 2 --hide-zeros",
    ]
    for number, line in enumerate(lines):
        code, printed, error = command(
            "protect", *line.split(), "in.csv", "--out", f"o/{number}.csv"
        )
        assert code == 0, error
        assert {name, "x"} <= {*pl.read_csv(f"o/{number}.csv").columns}
    assert "Hid 2 sensitive cells, and 2 more" in printed
    table = pl.read_csv(f"o/{number}.csv")
    assert table.columns[2:] == ["cell_" * (own == name) + own for own in ("count", "status")]
    assert protect.audit_table(table, f"{name},x", value=table.columns[2]).shape == (4, 5)


def test_a_decimal_mark_that_is_given_is_respected(tmp_path):
    (tmp_path / "a.csv").write_text('pay\n"1,500"\n"2,500"\n')
    for mark, mean in ((",", "2"), (".", "2000")):
        result = protect.microaggregate(f"{tmp_path}/a.csv#decimal={mark}", k=2, method="mdav")
        assert result.records["pay"].to_list() == [mean] * 2
    (tmp_path / "b.csv").write_text("pay\n1.5\n2.5\n")
    with pytest.raises(InputError, match="is not a number"):
        protect.recode(f"{tmp_path}/b.csv#decimal=,", top={"pay": 2})


def test_the_options_find_the_header_and_a_total_is_no_record(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text("Pay,by town\ntown,2019\nAsh,1\nElm,2\nTotal,3\n")
    with pytest.raises(InputError, match="row of totals"):
        protect.recode(path, top={"2019": 1})
    protect.recode(f"{path}#total_row=skip", tmp_path / "b.csv", top={"2019": 1})
    again = protect.shuffle(f"{tmp_path}/b.csv#header=1")
    assert sorted(again.records.rows()) == [("Ash", "1"), ("Elm", "1")]
    assert again.note["earlier"][0]["method"] == "recode"


def test_value_labels_are_not_taken_for_amounts(tmp_path):
    frame = pl.DataFrame({"sex": [1.0, 2.0], "pay": [1.0, 3.0]})
    labels = {"sex": {1: "man", 2: "woman"}}
    formats.labelled("sav", tmp_path / "a.sav", frame, variable_value_labels=labels)
    result = protect.microaggregate(tmp_path / "a.sav", k=2, method="mdav")
    assert result.records.rows() == [("man", "2"), ("woman", "2")]


def test_a_password_reaches_no_note_or_output(tmp_path, command):
    with formats.postgresql_server() as url:
        formats.in_postgresql(url, pl.DataFrame({"town": list("aabb"), "age": [1, 2, 3, 4]}))
        source, said = f"{url}#table=people", []
        for line, out, expected in (
            ("protect blank --quasi town --k 2", "a.csv", 0),
            ("protect blank --quasi city --k 2", "b.csv", 2),
            ("protect round-table --table town --base 2", "c.csv", 0),
            ("audit anonymity --quasi town", "", 0),
            ("audit uniques --quasi town", "", 0),
        ):
            code, *printed = command(*line.split(), source, "--out", tmp_path / out)
            assert code == expected, printed
            said += printed
    written = [path.read_text() for path in tmp_path.iterdir() if path.is_file()]
    assert len(written) >= 8 and not any("s3cr3t" in text for text in said + written)
