"""A table or a query in SQLite, DuckDB or PostgreSQL. Each is opened for reading only."""

import re
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from itertools import chain
from pathlib import Path
from typing import IO, Any
from urllib.parse import unquote

from noisewall.errors import PASSWORD, InputError, from_extra, listing, quoted, suggestion
from noisewall.io.formats.arrow import typed_tables
from noisewall.io.formats.request import Request, alike, how_to_set
from noisewall.io.table import ROWS_IN_A_BATCH, Table

# `Path` turns the two slashes into one, and SQLAlchemy's URLs name a driver.
POSTGRESQL = re.compile(r"postgres(?:ql)?(?:\+\w+)?://?", re.IGNORECASE)

_FIX = "Check the database, and table or query beside its path."
_TABLES = (
    "SELECT table_schema, table_name FROM information_schema.tables "
    "WHERE table_schema NOT IN ('pg_catalog', 'information_schema') ORDER BY 1, 2"
)
_SQLITE_TABLES = (
    "SELECT 'main', name FROM sqlite_master "
    "WHERE type IN ('table', 'view') AND name NOT GLOB 'sqlite_*' ORDER BY 2"
)


def read_sqlite(file: IO[bytes], request: Request) -> Iterator[Table]:
    uri = _local(request).resolve().as_uri() + "?mode=ro"
    with request.parsing("SQLite", _FIX), closing(sqlite3.connect(uri, uri=True)) as database:
        rows = database.execute(_select(database.execute, _SQLITE_TABLES, request))
        yield from request.text_tables([column[0] for column in rows.description], rows)


def read_duckdb(file: IO[bytes], request: Request) -> Iterator[Table]:
    import duckdb

    path, config = str(_local(request)), {"autoinstall_known_extensions": False}
    with request.parsing("DuckDB", _FIX), duckdb.connect(path, True, {**config}) as database:
        database.execute("SET TimeZone = 'UTC'")
        sql = _select(database.execute, _TABLES, request)
        batches: Any = database.sql(sql).to_arrow_reader(ROWS_IN_A_BATCH)
        yield from typed_tables(chain(batches, [batches.schema.empty_table()]), request)


def read_postgresql(url: str, request: Request) -> Iterator[Table]:
    psycopg = from_extra("psycopg", "postgresql", request.name)
    # The password is passed apart, since the driver's messages quote parts of the URL.
    url, login = POSTGRESQL.sub("postgresql://", url, count=1), {}
    for found in PASSWORD.finditer(url):
        login[found["key"] or "password"] = unquote(found["secret"] or found["value"] or "")
    url = re.sub(r"(?<=[?&])&+|[?&]+$", "", PASSWORD.sub(r"\g<login>", url))
    fix = "Check the URL, the password and that the server is up, and table or query."
    with request.parsing("PostgreSQL", fix), closing(psycopg.connect(url, **login)) as database:
        database.read_only = True
        database.execute("SET TIME ZONE 'UTC'")
        with database.cursor("noisewall") as rows:  # with a name, it streams
            rows.itersize = ROWS_IN_A_BATCH
            rows.execute(_select(database.execute, _TABLES, request))
            yield from request.text_tables([column[0] for column in rows.description], rows)


def _local(request: Request) -> Path:
    if request.path is None:
        raise InputError(
            f"{request.name} is a database that is remote or compressed.\n"
            "Put the database itself on this machine."
        )
    return request.path


def _select(execute: Callable[[str], Any], list_tables: str, request: Request) -> str:
    """Return the query, or SQL for the columns that are needed of the table."""
    if request.source.query is not None:
        return request.source.query.strip().rstrip(";")
    table = ".".join(map(_identifier, _chosen_table(execute(list_tables).fetchall(), request)))
    present = [column[0] for column in execute(f"SELECT * FROM {table} LIMIT 0").description]
    names = dict.fromkeys(request.match(present).values())
    return f"SELECT {', '.join(map(_identifier, names))} FROM {table}"


def _chosen_table(tables: Sequence[tuple[str, str]], request: Request) -> tuple[str, str]:
    """Return the schema and the name of the table that is named, or else of the only one."""
    names, chosen = [name for _, name in tables], request.source.table
    found = list(tables)
    if chosen is not None:
        found = [own for own in tables if own[1] in alike(chosen, names) or chosen == ".".join(own)]
        if not found:
            advice = suggestion(chosen, names)
            raise InputError(f"{request.name} has no table {quoted(chosen)}.\n{advice}")
    if len(found) != 1:
        choices = [".".join(own) if names.count(own[1]) > 1 else own[1] for own in found]
        how = how_to_set("table", f'"{(choices or ["persons"])[0]}"')
        raise InputError(
            f"{request.name} has these tables: {listing(choices)}.\nTo name one, {how}. "
            "A query may be given in the same way."
        )
    return found[0]


def _identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
