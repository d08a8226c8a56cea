"""The same records give the same release from every format, and a bad file a clear message."""

import sys
import zipfile
from datetime import datetime
from decimal import Decimal
from urllib.parse import quote

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import formats
from formats import PASSWORD, WRITERS
from noisewall import InputError
from noisewall.io.reading import PLAIN, read_table, sections
from noisewall.io.table import ROW, joined
from noisewall.io.writing import FORMATS, write_table
from support import Study


def seeded(study):
    release = study.release(seed=5, intervals=False)
    return release.microdata().rows(), release.table("ward", "full").rows()


def varied(folder):
    """A study with accents, leading zeros and missing values."""
    study = Study(folder)
    group = pl.when(pl.int_range(pl.len()) % 7 > 0).then("group")
    study.records = study.records.with_columns(group, pl.col("home").replace("house", "château"))
    study.spec["attributes"] |= {
        "home": ["château", "hostel"],
        "group": {"from": 1, "to": 4, "missing": True},
    }
    study.spec["bounds"][0]["where"]["home"] = "château"
    return study


@pytest.fixture(scope="module")
def from_csv(tmp_path_factory):
    return seeded(varied(tmp_path_factory.mktemp("csv")))


@pytest.fixture(scope="module")
def postgresql():
    with formats.postgresql_server() as url:
        yield url


@pytest.mark.parametrize("kind", WRITERS)
def test_every_format_gives_the_release_that_csv_gives(tmp_path, from_csv, kind):
    study = varied(tmp_path)
    study.spec["data"], study.records = WRITERS[kind](tmp_path, study.records), None
    assert seeded(study) == from_csv


@pytest.mark.parametrize("how", [dict, formats.by_query])
def test_postgresql_gives_the_release_that_csv_gives(tmp_path, from_csv, postgresql, how):
    study = varied(tmp_path)
    study.spec["data"], study.records = how(formats.in_postgresql(postgresql, study.records)), None
    assert seeded(study) == from_csv


def test_a_password_reaches_no_output(study, postgresql, command, monkeypatch):
    monkeypatch.chdir(study.folder)
    formats.in_postgresql(postgresql, study.records)
    as_option = postgresql.replace(f":{PASSWORD}", "") + "?password=" + quote(PASSWORD)
    wrong = [postgresql + "x", postgresql.replace("ss word", "%zz"), postgresql + "#table=nobody"]
    wrong += [as_option + "&sslmode=x", as_option + "#query=SELECT nothing"]
    said, spec = [], study.folder.parent / f"{study.folder.name}.toml"
    study.spec["geography"]["path"] = str(study.folder / "blocks.csv")
    for number, url in enumerate([postgresql, as_option, *wrong]):
        study.spec["data"] = {"path": url}
        study.write().rename(spec)
        results = [
            command("release", spec, "--out", f"out-{number}", "--ledger", study.ledger),
            command("query", spec, "SELECT COUNT(*) FROM data", "--rho", 1, "--fresh"),
            command("init", url, "--out", f"draft-{number}.toml"),
            command("protect", "shuffle", url, "--out", f"shuffled-{number}.csv"),
        ]
        assert {code for code, *_ in results} == {2 if url in wrong else 0}, results
        said += results
    files = b"".join(path.read_bytes() for path in study.folder.rglob("*") if path.is_file())
    for piece in ("s3cr3t", "pa:ss", "pa%3Ass"):
        assert piece not in str(said)
        assert piece.encode() not in files


@pytest.mark.parametrize("kind", ["SQLite", "DuckDB", "PostgreSQL"])
def test_a_query_cannot_change_the_database(study, kind, request):
    if kind == "PostgreSQL":
        source = formats.in_postgresql(request.getfixturevalue("postgresql"), study.records)
    else:
        source = {"path": study.folder / WRITERS[kind](study.folder, study.records)["path"]}
    with pytest.raises(InputError, match=f"as {kind}"):
        read_table(f"{source['path']}#query=DELETE FROM people RETURNING *")
    assert read_table(f"{source['path']}#table=people").frame.height == study.records.height


@pytest.mark.parametrize("kind", WRITERS)
def test_a_damaged_file_is_refused(study, kind):
    study.spec["data"] = WRITERS[kind](study.folder, study.records)
    path = study.folder / study.spec["data"]["path"]
    path = path if path.is_file() else next(path.rglob("part*.parquet"))
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2 + 3])
    assert path.name in study.refusal()


@pytest.mark.parametrize(
    ("kind", "module", "extra"),
    [("Excel", "python_calamine", "excel"), ("SPSS", "pyreadstat", "stats")],
)
def test_a_missing_reader_is_named_with_its_extra(study, monkeypatch, kind, module, extra):
    study.spec["data"] = WRITERS[kind](study.folder, study.records)
    monkeypatch.setitem(sys.modules, module, None)
    assert f'pip install "noisewall[{extra}]"' in study.refusal()


def test_one_of_several_sheets_tables_or_members_must_be_named(study):
    one, two = study.records[:5], study.records[5:12]
    formats.excel(study.folder / "a.xlsx", {"2020": one, "Last year": two})
    formats.in_sqlite(study.folder, two)
    with zipfile.ZipFile(study.folder / "a.zip", "w") as archive:
        archive.writestr("one.csv", one.write_csv())
        archive.writestr("two.csv", two.write_csv())
    choices = [
        "a.xlsx#sheet=last year",
        "a.xlsx#sheet=2",
        "a.db#table=people",
        "a.zip#member=two.csv",
    ]
    for path in choices:
        assert read_table(study.folder / path).frame.drop(ROW).equals(two.cast(pl.String))
        with pytest.raises(InputError, match=path.partition("#")[2].partition("=")[0] + " = "):
            read_table(study.folder / path.partition("#")[0])
        with pytest.raises(InputError, match=r"has no|has these"):
            read_table(study.folder / f"{path}x")
    assert read_table(study.folder / "a.xlsx#sheet=2020").frame[ROW].to_list() == [4, 5, 6, 7, 8]


def test_partitions_keep_their_values_and_other_files_are_refused(tmp_path):
    frame = pl.DataFrame({"a": ["x/y", None, "é z"], "b": ["01", "02", "02"], "c": [1, 2, 3]})
    formats.partitioned(top := tmp_path / "year=2020", frame)
    for path in (top / "a", top / "a" / "**" / "*"):
        assert read_table(path).frame.drop(ROW).sort("c").select("a", "b", "c").equals(frame)
        assert "year" not in read_table(path).frame.columns
    frame.write_csv(top / "a" / "copy.csv")
    with pytest.raises(InputError, match="several kinds of file"):
        read_table(top / "a")
    (top / "a" / "_delta_log").mkdir()
    with pytest.raises(InputError, match="Delta"):
        read_table(top / "a")


def test_sections_of_a_parquet_file_make_up_the_whole(tmp_path, monkeypatch):
    monkeypatch.setattr("noisewall.io.reading._ROWS_IN_A_SECTION", 40)
    pq.write_table(pa.table({"x": range(1, 96)}), tmp_path / "a", row_group_size=10)
    parts = [section.whole() for section in sections(tmp_path / "a", ["x"], PLAIN, tmp_path)]
    assert [part.frame.height for part in parts] == [40, 40, 15]
    assert joined(parts).frame.rows() == [(row, row) for row in range(1, 96)]


def test_types_that_polars_lacks_come_as_text(tmp_path):
    table = pa.table(
        {
            "list": [[1, 2], None],
            "wide": pa.array([Decimal("1.50"), None], pa.decimal256(50, 2)),
            "zoned": pa.array([datetime(2020, 1, 1, 20), None], pa.timestamp("s", "+05:30")),
            "bytes": [b"caf\xc3\xa9", None],
        }
    )
    pq.write_table(table, tmp_path / "a")
    for data in (table, tmp_path / "a"):
        assert read_table(data, ["wide", "zoned", "bytes"]).frame.rows() == [
            (1, "1.50", "2020-01-02 01:30:00+05:30", "café"),
            (2, None, None, None),
        ]
        assert read_table(data).frame["list"].null_count() == 1


def test_the_types_of_pandas_come_as_their_labels(tmp_path):
    months = pd.period_range("2020-01", periods=2, freq="M")
    frame = pd.DataFrame({"month": months, "band": pd.cut([1, 99], [0, 5]), 7: [1, "a"]})
    assert read_table(frame).frame.rows() == [
        (1, "2020-01", "(0, 5]", "1"),
        (2, "2020-02", None, "a"),
    ]
    frame[["month"]].to_parquet(tmp_path / "a")
    with pytest.raises(InputError, match=r'column "month".*\n.*astype'):
        read_table(tmp_path / "a")


@pytest.mark.parametrize("suffix", FORMATS)
@pytest.mark.parametrize("private", [True, False])
def test_what_is_written_reads_back_and_says_if_it_is_not_private(tmp_path, suffix, private):
    frame = pl.DataFrame({"^a$": ["x", None, 'é,"'], "*": ["1", "2", None]})
    write_table(path := tmp_path / f"a{suffix}", frame.iter_slices(2), private)
    assert read_table(path, frame.columns).frame.drop(ROW).equals(frame)
    assert (b"NOT PRIVATE" in path.read_bytes()) != private
