"""Writers for every format that tables are read from, and a real PostgreSQL server."""

import bz2
import glob
import gzip
import lzma
import os
import shutil
import socket
import sqlite3
import subprocess
import tempfile
import zipfile
from contextlib import closing, contextmanager
from pathlib import Path

import duckdb
import polars as pl
import pyarrow.dataset
import pytest

PASSWORD = "s3cr3t/@pa:ss word"


def excel(path, sheets):
    with pytest.importorskip("xlsxwriter").Workbook(path) as book:
        for name, frame in sheets.items():
            frame.write_excel(book, name, position="B3").get_worksheet_by_name(name).write(
                0, 0, name
            )
    return {"path": path.name}


def labelled(kind, path, frame, **options):
    write = getattr(pytest.importorskip("pyreadstat"), f"write_{kind}")
    write(
        frame.to_pandas(date_as_object=True) if isinstance(frame, pl.DataFrame) else frame,
        str(path),
        **options,
    )
    return {"path": path.name}


def sas(folder, frame):
    """Only ReadStat's own program writes sas7bdat."""
    if not shutil.which("readstat"):
        pytest.skip("needs readstat")
    labelled("sav", folder / "a.sav", frame)
    subprocess.run(["readstat", "a.sav", "a.sas7bdat"], cwd=folder, check=True, capture_output=True)
    return {"path": "a.sas7bdat"}


def packed(module, folder, frame):
    (folder / "a.csv.packed").write_bytes(module.compress(frame.write_csv().encode()))
    return {"path": "a.csv.packed"}


def zipped(folder, frame):
    with zipfile.ZipFile(folder / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("export/a.csv", frame.write_csv())
        archive.writestr("__MACOSX/export/._a.csv", "\0")
    return {"path": "a.zip"}


def partitioned(folder, frame):
    options = {"partitioning": frame.columns[:2], "partitioning_flavor": "hive"}
    pyarrow.dataset.write_dataset(frame.to_arrow(), folder / "a", format="parquet", **options)
    (folder / "a" / "_SUCCESS").touch()
    (folder / "a" / ".part-0.parquet.crc").write_text("x")
    return {"path": "a"}


def by_polars(method, name):
    return lambda folder, frame: getattr(frame, method)(folder / name) or {"path": name}


def in_sqlite(folder, frame):
    rows = frame.with_columns(pl.selectors.temporal().cast(pl.String)).rows()
    with closing(sqlite3.connect(folder / "a.db")) as database, database:
        database.execute("CREATE TABLE other (x)")
        database.execute(f"CREATE TABLE people ({', '.join(map(repr, frame.columns))})")
        database.executemany(f"INSERT INTO people VALUES ({','.join('?' * frame.width)})", rows)
    return {"path": "a.db", "table": "People"}


def in_duckdb(folder, frame):
    with duckdb.connect(folder / "a.duckdb") as database:
        database.from_arrow(frame.to_arrow()).create("people")
    return {"path": "a.duckdb"}


def in_postgresql(url, frame):
    import psycopg

    types = {pl.String: "text", pl.Int64: "bigint", pl.Date: "date", pl.Datetime: "timestamp"}
    kinds = {name: types.get(kind.base_type(), "numeric") for name, kind in frame.schema.items()}
    with psycopg.connect(url.replace(f":{PASSWORD}", ""), password=PASSWORD) as database:
        database.execute("DROP TABLE IF EXISTS people")
        columns = ", ".join(f'"{name}" {kind}' for name, kind in kinds.items())
        database.execute(f"CREATE TABLE people ({columns})")
        with database.cursor().copy("COPY people FROM STDIN (FORMAT csv, HEADER)") as copy:
            copy.write(frame.write_csv())
    return {"path": url, "table": "people"}


def by_query(source):
    return {"path": source["path"], "query": "SELECT * FROM people WHERE 'a' LIKE '%' ORDER BY 3;"}


WRITERS = {
    "gzip": lambda *given: packed(gzip, *given),
    "bzip2": lambda *given: packed(bz2, *given),
    "xz": lambda *given: packed(lzma, *given),
    "zip": zipped,
    "Parquet": by_polars("write_parquet", "a.parquet"),
    "partitions": partitioned,
    "Feather": by_polars("write_ipc", "a.feather"),
    "JSON Lines": by_polars("write_ndjson", "a.jsonl"),
    "JSON": by_polars("write_json", "a.json"),
    "Excel": lambda folder, frame: excel(folder / "a.xlsx", {"Notes": frame[:, :1], "B": frame}),
    "SPSS": lambda folder, frame: labelled("sav", folder / "a.sav", frame),
    "Stata": lambda folder, frame: labelled("dta", folder / "a.dta", frame),
    "old Stata": lambda folder, frame: (
        labelled("dta", folder / "a.dta", frame, version=11) | {"encoding": "utf-8"}
    ),
    "SAS transport": lambda folder, frame: labelled("xport", folder / "a.xpt", frame),
    "SAS": sas,
    "SQLite": in_sqlite,
    "SQLite query": lambda *given: by_query(in_sqlite(*given)),
    "DuckDB": in_duckdb,
    "DuckDB query": lambda *given: by_query(in_duckdb(*given)),
}


@contextmanager
def postgresql_server():
    """Yield the URL of a new server on this machine, which asks for a password."""
    pytest.importorskip("psycopg")
    found = [shutil.which("initdb"), *glob.glob("/usr/lib/postgresql/*/bin/initdb")]  # noqa: PTH207
    if not any(found):
        pytest.skip("needs PostgreSQL")
    programs, user = Path(next(filter(None, found))).parent, "nobody" if os.getuid() == 0 else None
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:

        def run(program, *arguments):
            command = [programs / program, "-D", "data", *arguments]
            subprocess.run(command, cwd=folder, user=user, check=True, stdout=subprocess.DEVNULL)

        Path(folder).chmod(0o777)
        Path(folder, "password").write_text(PASSWORD)
        run("initdb", "-U", "steward", "-A", "scram-sha-256", "--pwfile=password", "-N", "-EUTF8")
        run("pg_ctl", "-l", "log", "-o", f"-p {port} -h 127.0.0.1 -k '' -F", "start")
        try:
            yield f"postgresql://steward:{PASSWORD}@127.0.0.1:{port}/postgres"
        finally:
            run("pg_ctl", "-m", "immediate", "stop")
