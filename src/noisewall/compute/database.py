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
    """A connection that holds no tables itself, so that threads may share it."""

    def __init__(self) -> None:
        self._connection = duckdb.connect(":memory:", config=dict(_SETTINGS))

    def run(self, sql: str, frames: Mapping[str, pl.DataFrame]) -> pl.DataFrame:
        """Return the result of a statement, in which the frames are tables."""
        with self._connection.cursor() as cursor:
            for name, frame in frames.items():
                cursor.register(name, frame.to_arrow())
            return cursor.sql(sql).pl()


def named_in(sql: str, frames: Mapping[str, pl.DataFrame]) -> dict[str, pl.DataFrame]:
    """Return only the tables and columns that a statement names, which are quicker to hand over."""
    words = {*re.findall(r"\w+", sql)}
    return {
        name: frame.select([own for own in frame.columns if own in words] or frame.columns[:1])
        for name, frame in frames.items()
        if name in words
    }


@cache
def database_of(owner: str) -> Database:
    """Return an owner's database, which is kept because opening one takes as long as a query.

    Owners are kept apart, since SQL that defines a macro would change the meaning of another's.
    """
    return Database()
