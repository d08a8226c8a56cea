"""The ledger's tables, and the way to them from formats 1 to 3. docs/output.md describes them."""

import re
import sqlite3
from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction
from pathlib import Path
from typing import Any

from noisewall.errors import InputError
from noisewall.privacy.accounts import Account, Amount, Terms
from noisewall.privacy.budget import Budget
from noisewall.privacy.guarantee import Guarantee, Loss, PrivacyUnit

FORMAT_VERSION = 4

_APPLICATION_ID = int.from_bytes(b"nwal")
_SCHEMA = f"""
    CREATE TABLE accounts (name TEXT PRIMARY KEY COLLATE NOCASE, terms TEXT, spent TEXT);
    CREATE TABLE charges (id INTEGER PRIMARY KEY, account TEXT, name TEXT, run TEXT UNIQUE,
        guarantee TEXT, purpose TEXT, digest TEXT, measured INTEGER, time TEXT, analyst TEXT);
    CREATE INDEX unfinished ON charges (name) WHERE measured = 0;
    CREATE TABLE changes (id INTEGER PRIMARY KEY, account TEXT, time TEXT, unit TEXT, amount TEXT,
        delta TEXT, source TEXT, reason TEXT, analyst TEXT);
    PRAGMA application_id = {_APPLICATION_ID};
    PRAGMA user_version = {FORMAT_VERSION}"""
_OF_DELTA = " (delta)"  # ended the name of a second account, for selecting groups
_WINDOW = PrivacyUnit("window", windows=1_000_000)  # the stream's length was not recorded


def bring_up_to_date(database: sqlite3.Connection, path: Path) -> list[Account]:
    """Return the accounts that were migrated, which are still to be added up and saved."""
    (version,), (kind,) = (
        database.execute(f"PRAGMA {name}").fetchone() for name in ("user_version", "application_id")
    )
    if (version, kind) == (FORMAT_VERSION, _APPLICATION_ID):
        return []
    tables = [n for (n,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
    if tables and kind != _APPLICATION_ID:
        raise sqlite3.DatabaseError
    if version > FORMAT_VERSION:
        raise InputError(
            f"the ledger {path} has format {version}, from a later noisewall.\nUpgrade noisewall."
        )
    old = {}
    for table in {"accounts", "charges", "limits", "allowances"} & {*tables}:
        rows = database.execute(f"SELECT * FROM {table} ORDER BY rowid")
        old[table] = [dict(zip([c[0] for c in rows.description], row, strict=True)) for row in rows]
        database.execute(f"DROP TABLE {table}")
    for statement in _SCHEMA.split(";"):
        database.execute(statement)
    return [*_migrated(database, **old)] if old else []


def _migrated(
    database: sqlite3.Connection, accounts: Any, charges: Any, limits: Any, allowances: Any = ()
) -> Iterator[Account]:
    for own in (row for row in accounts if row["unit"] != "delta"):
        name, deltas = own["name"], {}
        second = (row["name"] for row in accounts if row["unit"] == "delta")
        of_delta = [n for n in second if n.encode().lower() == (name + _OF_DELTA).encode().lower()]
        protects = unit = PrivacyUnit("household" if own.get("for_households") else "unrecorded")
        for row in charges:
            if row["account"] in of_delta:  # for the query that follows, if that was admitted
                deltas[row["purpose"]] = Loss(delta=Fraction(row["amount"]))
            elif row["account"] == name:
                is_window = re.fullmatch(r"stream .*periods in a row\.", row["purpose"])
                budget = Budget(row["unit"], Fraction(row["amount"]), row["neighbors"])
                paid = Guarantee.of(_WINDOW if is_window else unit, budget)
                delta = deltas.pop(row["purpose"], Loss())
                paid = replace(paid, losses={n: loss + delta for n, loss in paid.losses.items()})
                rest = map(row.get, ("purpose", "digest", "measured", "time", "analyst"))
                values = name, row["run"], row["run"], paid.dumps(), *rest
                database.execute(f"INSERT INTO charges VALUES (NULL{', ?' * 9})", values)
                protects = protects.meet(_WINDOW) if is_window else protects
        last = {}
        for row in (row for row in (*limits, *allowances) if row["account"] in (name, *of_delta)):
            kind, analyst = own["unit"] if row["account"] == name else "delta", row.get("analyst")
            last[kind, analyst], source = Fraction(row["amount"]), row.get("source", "command")
            change = name, row["time"], kind, row["amount"], 0, source, row["reason"], analyst
            database.execute(f"INSERT INTO changes VALUES (NULL{', ?' * 8})", change)
        limit, delta_limit = (last.get((kind, None)) for kind in (own["unit"], "delta"))
        amount, limited = Amount(own["unit"], limit or Fraction(0)), limit is not None
        terms = Terms(amount, own["neighbors"], protects, limited, delta_limit or Fraction(0))
        yield Account(name, terms)
