"""The ledger: a SQLite file of accounts, charges and limits. Amounts are exact fractions."""

import difflib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import astuple, dataclass, replace
from datetime import UTC, datetime
from fractions import Fraction
from itertools import chain
from pathlib import Path
from sqlite3 import Connection

import platformdirs

from noisewall.errors import BudgetError, InputError, log, suggestion
from noisewall.io.storage import transaction
from noisewall.privacy.accounts import Account, Amount, Change, Charge, Cost, Request, Terms
from noisewall.privacy.guarantee import Guarantee, Period, PrivacyUnit, smallest
from noisewall.privacy.ledger_format import bring_up_to_date


@dataclass(frozen=True)
class Ledger:
    path: Path

    @classmethod
    def at(cls, path: str | Path | None) -> "Ledger":
        default = platformdirs.user_data_path("noisewall", appauthor=False) / "ledger.sqlite"
        return cls(Path(path or default).expanduser().resolve())

    def create(self) -> None:
        with self._transaction(write=True):
            pass

    def accounts(self, only: str | None = None) -> list[tuple[Account, list[Charge]]]:
        with self._transaction() as database:
            found = (_find(database, name) for name in ([only] if only else _names(database)))
            return [(own, _charges(database, "account = ?", own.name)) for own in found if own]

    def find_account(self, name: str) -> Account | None:
        with self._transaction() as database:
            return _find(database, name)

    def find_charge(self, run: str) -> Charge | None:
        with self._transaction() as database:
            return next(iter(_charges(database, "run = ?", run)), None)

    def resumable(self, name: str) -> list[Charge]:
        """Return the unfinished charges of a name, or the charge of a run."""
        with self._transaction() as database:
            unfinished = _charges(database, "measured = 0 AND name = ?", name)
            return unfinished or _charges(database, "run = ?", name)

    def standing(self, request: Request) -> Account:
        """Return the account as a charge of nothing would leave it, and change nothing."""
        nothing = Guarantee.nothing(request.terms.protects, request.terms.neighbors)
        with self._transaction() as database:
            return next(_candidates(database, request, nothing))

    def check(self, request: Request, price: Guarantee) -> None:
        """Refuse now what `charge` would refuse, and change nothing."""
        with self._transaction() as database:
            _admitted(database, request, price)

    def charge(self, request: Request, charge: Charge, name: str = "") -> None:
        """Check the limit and record the charge, as one step that is on the disk on return.
        An unfinished run is found again by its `name`."""
        with self._transaction(write=True) as database:
            account = _admitted(database, request, charge.guarantee)
            _announce(database, account, request)
            _save(database, account.spending(request.analyst, charge.guarantee), source="spec")
            row = account.name, name, charge.run, charge.guarantee.dumps(), *charge[2:5], _now()
            database.execute(
                f"INSERT INTO charges VALUES (NULL{', ?' * 9})", (*row, request.analyst)
            )

    def finish(self, run: str, drawn: Guarantee | None = None) -> None:
        """Mark a run as done, and give back whatever part of its charge was not `drawn`."""
        with self._transaction(write=True) as database:
            for charge in _charges(database, "measured = 0 AND run = ?", run):
                (name,) = next(database.execute("SELECT account FROM charges WHERE run = ?", [run]))
                account, drawn = self._account(database, name), drawn or charge.guarantee
                update = "UPDATE charges SET measured = 1, guarantee = ? WHERE run = ?"
                database.execute(update, (drawn.dumps(), run))
                account = account.spending(charge.analyst, charge.guarantee, -1)
                _save(database, account.spending(charge.analyst, drawn))

    def set_limit(self, name: str, amount: Amount, reason: str) -> None:
        with self._transaction(write=self.path.exists()) as database:
            account = self._account(database, name)
            terms = replace(account.terms, limit=amount, limited=True)
            if amount.unit == "delta":
                terms = replace(account.terms, delta_limit=amount.value)
            elif amount.is_pure and not all(own.is_pure for own in account.analysts.values()):
                raise InputError(f'"{name}" has allowances of another unit.\nKeep that unit.')
            _log_change(database, account, Change(_now(), amount, "command", reason, None))
            _save(database, _under(database, account, account.covering(terms)))

    def open(self, request: Request) -> None:
        """Give an account the terms of a spec, as its first charge would."""
        nothing = Guarantee.nothing(request.terms.protects, request.terms.neighbors)
        with self._transaction(write=True) as database:
            _save(database, next(_candidates(database, request, nothing)), source="spec")

    def allow(self, name: str, analyst: str, amount: Amount, reason: str) -> None:
        """Set what an analyst may spend in all. The account's own limit holds as well."""
        with self._transaction(write=self.path.exists()) as database:
            account = self._account(database, name)
            if account.terms.limit.is_pure and amount.unit != "delta" and not amount.is_pure:
                raise InputError(f'"{account.name}" is kept in pure epsilon.\nGive that unit.')
            _log_change(database, account, Change(_now(), amount, "command", reason, analyst))

    def _account(self, database: Connection, name: str) -> Account:
        if (account := _find(database, name)) is None:
            hint = suggestion(name, _names(database))
            raise InputError(f'{self.path} has no account "{name}".\n{hint}')
        return account

    @contextmanager
    def _transaction(self, write: bool = False) -> Iterator[Connection]:
        """Hold the write lock throughout, so that two processes cannot spend the same budget."""
        keys, answers = (Path(f"{self.path}.{ending}") for ending in ("keys", "answers"))
        was_used = (keys / "digest.key").exists() or any(answers.glob("*.json"))
        was_used |= (keys / "streams.sqlite").exists() and self.path.exists()
        with transaction(self.path, "ledger", write) as database:
            if was_used and not database.execute("SELECT 1 FROM sqlite_master").fetchone():
                raise InputError(
                    f"the ledger {self.path} is missing or empty, but the folders beside it show "
                    "that it was used, so all that was spent would be forgotten.\nRestore it from "
                    "a backup. To start afresh on purpose, move its .keys and .answers away too."
                )
            for account in bring_up_to_date(database, self.path):
                _save(database, _under(database, account, account.terms))
            yield database


def _candidates(database: Connection, request: Request, price: Guarantee) -> Iterator[Account]:
    unlimited = replace(request.terms, protects=price.unit, limited=False, splits=())
    unlimited = replace(unlimited, delta_limit=Fraction(0))
    account = _find(database, request.account) or Account(request.account, unlimited)
    for terms in account.terms_for(request.terms, price):
        yield account if terms == account.terms else _under(database, account, terms)


def _admitted(database: Connection, request: Request, price: Guarantee) -> Account:
    refusals = []
    for account in _candidates(database, request, price):
        try:
            account.admit(price, request.analyst)
            return account
        except BudgetError as error:
            refusals.append(error)
    raise refusals[-1]


def _under(database: Connection, account: Account, terms: Terms) -> Account:
    """Add every charge up again. Only a change of terms needs that, so checks take flat time."""
    account = replace(account, terms=terms, spent={})
    for charge in _charges(database, "account = ?", account.name):
        account = account.spending(charge.analyst, charge.guarantee)
    return account


def _announce(database: Connection, account: Account, request: Request) -> None:
    unit = account.terms.protects
    if (before := _find(database, account.name)) is None:
        names = {name.casefold(): name for name in _names(database)}
        for near in difflib.get_close_matches(account.name.casefold(), names, 1, 0.75):
            log.warning('Opened a new account "%s". Did you mean "%s"?', account.name, names[near])
    elif not (unit.covers(request.terms.protects) and unit.covers(before.terms.protects)):
        log.warning('The total of account "%s" holds for one %s only.', account.name, unit.kind)


def _save(database: Connection, account: Account, source: str = "") -> None:
    """With a `source`, a limit that is new is logged."""
    before, terms = _find(database, account.name), account.terms
    for amount in set(terms.limits) - set(before.terms.limits if before else ()) if source else ():
        _log_change(database, account, Change(_now(), amount, source, "", None))
    spent = [(who, cost, *(period or ())) for (who, period), cost in account.spent.items()]
    texts = (json.dumps(part, default=str) for part in (astuple(terms), spent))
    database.execute("REPLACE INTO accounts VALUES (?, ?, ?)", (account.name, *texts))


def _log_change(database: Connection, account: Account, change: Change) -> None:
    row = (account.name, change.time, *map(str, change.amount), *change[2:])
    database.execute("INSERT INTO changes VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)", row)


def _names(database: Connection) -> list[str]:
    return [name for (name,) in database.execute("SELECT name FROM accounts ORDER BY name")]


def _find(database: Connection, name: str) -> Account | None:
    if not (row := database.execute("SELECT * FROM accounts WHERE name = ?", (name,)).fetchone()):
        return None
    (unit, *limit), neighbors, protects, limited, delta, declared, *splits = json.loads(row[1])
    amount = Amount(unit, *map(Fraction, limit))
    terms = Terms(amount, neighbors, PrivacyUnit(*protects), limited, Fraction(delta), declared)
    terms = replace(terms, splits=smallest(chain(*splits)))
    rows = database.execute("SELECT * FROM changes WHERE account = ? ORDER BY id", row[:1])
    changes = (Change(r[2], Amount(r[3], Fraction(r[4]), Fraction(r[5])), *r[6:]) for r in rows)
    spent = {
        (who, Period(*period) if period else None): Cost(*map(Fraction, cost))
        for who, cost, *period in json.loads(row[2])
    }
    return Account(row[0], terms, tuple(changes), spent)


def _charges(database: Connection, condition: str, value: str) -> list[Charge]:
    rows = database.execute(f"SELECT * FROM charges WHERE {condition} ORDER BY id", (value,))
    return [Charge(r[3], Guarantee.loads(r[4]), r[5], r[6], bool(r[7]), *r[8:]) for r in rows]


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")
