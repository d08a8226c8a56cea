"""DuckDB, with no way to reach a file or the network, and no way to be given one."""

import re
from collections.abc import Mapping
from functools import cache

import duckdb
import polars as pl

_SETTINGS: dict[str, str | bool | int | float | list[str]] = {
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    "temp_directory": "",  # records never spill to the disk
    "lock_configuration": True,
}


class Database:
    """A connection that threads may share. It holds copies of the `kept` frames as its own tables,
    which DuckDB filters and joins several times as fast."""

    def __init__(self, kept: Mapping[str, pl.DataFrame] | None = None) -> None:
        self._connection, self._kept = (
            duckdb.connect(":memory:", config=dict(_SETTINGS)),
            kept or {},
        )
        for name, frame in self._kept.items():
            self._connection.from_arrow(frame.to_arrow()).create(name)

    def run(self, sql: str, frames: Mapping[str, pl.DataFrame]) -> pl.DataFrame:
        """Return the result of a statement, in which the frames are tables."""
        with self._connection.cursor() as cursor:
            for name, frame in frames.items():
                if not self._kept:
                    cursor.register(name, frame.to_arrow())
                elif frame is not self._kept.get(name):  # It must be filtered in the same way.
                    cursor.register("given", frame.to_arrow())
                    cursor.execute(f"CREATE TEMP TABLE {name} AS FROM given")
            return cursor.sql(sql).pl()

    def named_in(self, sql: str, frames: Mapping[str, pl.DataFrame]) -> dict[str, pl.DataFrame]:
        """Return only the tables and columns that a statement names, to hand over less."""
        words, found = {*re.findall(r"\w+", sql)}, {}
        for name in words & frames.keys():
            columns = [own for own in frames[name].columns if own in words] or frames[name].columns[
                :1
            ]
            found[name] = (
                frames[name] if frames[name] is self._kept.get(name) else frames[name][columns]
            )
        return found


@cache
def database_of(owner: str) -> Database:
    """Return an owner's database, which is kept because opening one takes as long as a query.

    Owners are kept apart, since SQL that defines a macro would change the meaning of another's.
    """
    return Database()
