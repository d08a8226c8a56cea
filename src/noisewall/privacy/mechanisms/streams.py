"""Counts over time, under one charge. The state is a confidential SQLite file in the vault.

Running totals noise each node of a tree once, and an event lies in one node of each level. Under a
window, an event moves one count of a period by one and loses that period's share of the budget;
whatever the caller wants, the shares of any `window` periods in a row add up to 1 at most.
"""

import json
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from fractions import Fraction
from sqlite3 import Connection

import numpy as np

from noisewall.compute.arrays import Ints
from noisewall.errors import InputError, quoted, suggestion
from noisewall.io.periods import read_periods
from noisewall.io.storage import transaction, writing_to
from noisewall.privacy.accounts import Charge
from noisewall.privacy.budget import count_sensitivities
from noisewall.privacy.guarantee import Guarantee, PrivacyUnit
from noisewall.privacy.ledger import Ledger
from noisewall.privacy.noise import NoiseSource
from noisewall.privacy.vault import Vault, new_run_id
from noisewall.spec.streams import Periods, StreamMeasurement, StreamSettings

FORMAT_VERSION = 1

_SCHEMA = f"""
    CREATE TABLE streams (name TEXT PRIMARY KEY, terms TEXT, run TEXT, secret BLOB);
    CREATE TABLE periods (run TEXT, number INTEGER, exact BLOB, noisy BLOB, share TEXT,
        PRIMARY KEY (run, number));
    PRAGMA user_version = {FORMAT_VERSION}"""

Schedule = Callable[
    [StreamMeasurement | None], Fraction
]  # from the last period to the next one's share


def start(ledger: Ledger, name: str, terms: StreamSettings) -> None:
    """A stream is stored before its charge, so a kill between the two costs nothing twice."""
    source = NoiseSource.fresh() if terms.seed is None else NoiseSource.from_seed(terms.seed)
    if terms.seed is None:
        ledger.create()
    with _opened(ledger, write=True, create=True) as database:
        if not database.execute("SELECT 1 FROM streams WHERE name = ?", (name,)).fetchone():
            if terms.seed is None:
                ledger.check(terms.request, _price(terms))
            row = name, json.dumps(asdict(terms)), new_run_id(), source.secret
            database.execute("INSERT INTO streams VALUES (?, ?, ?, ?)", row)
    with _opened(ledger) as database:
        if (stream := _Stream(database, name)).terms != terms:
            raise InputError(f"the stream {quoted(name)} has other terms.\nChoose another name.")
        stream.charge_once(ledger)


def add(
    ledger: Ledger, name: str, given: Periods, schedule: Callable[[StreamSettings], Schedule]
) -> None:
    """Close the given periods. Nothing can be shown before it is on the disk."""
    with _opened(ledger, write=True) as database:
        terms = (stream := _Stream(database, name)).terms
        counts = read_periods(given, terms, stream.closed)
        stream.charge_once(ledger)
        found = (
            stream.in_window(counts, schedule(terms)) if terms.window else stream.in_tree(counts)
        )
        try:
            for index, period in enumerate(found, len(stream.periods)):
                blobs = (own.astype("<i8").tobytes() for own in (counts[index], period.noisy))
                row = stream.run, index + 1, *blobs, str(period.share)
                database.execute("INSERT INTO periods VALUES (?, ?, ?, ?, ?)", row)
        except Exception:
            database.commit()  # A schedule that fails has seen these periods.
            raise


def published(ledger: Ledger, name: str) -> tuple[StreamSettings, list[StreamMeasurement]]:
    with _opened(ledger) as database:
        return (stream := _Stream(database, name)).terms, stream.periods


def _price(terms: StreamSettings) -> Guarantee:
    windows = -(-terms.periods // (terms.window or 1))
    unit = PrivacyUnit("window", windows=windows) if terms.window else PrivacyUnit()
    change = count_sensitivities(1, counts=len(terms.spans))
    return Guarantee.of_noise(unit, terms.budget.noise_for(change["add-remove"]), change)


class _Stream:
    def __init__(self, database: Connection, name: str) -> None:
        row = database.execute("SELECT * FROM streams WHERE name = ?", (name,)).fetchone()
        if row is None:
            names = [own for (own,) in database.execute("SELECT name FROM streams")]
            raise InputError(
                f"there is no stream {quoted(name)} beside this ledger.\n"
                f"Check --ledger, or begin with `noisewall stream start`. {suggestion(name, names)}"
            )
        self.name, self.terms = name, StreamSettings(**json.loads(row[1]))
        self.run, self._source = row[2], NoiseSource(row[3])
        rows = [*database.execute("SELECT * FROM periods WHERE run = ? ORDER BY number", row[2:3])]
        self.closed = self._array(b"".join(row[2] for row in rows))
        self.periods = [StreamMeasurement(self._array(row[3]), Fraction(row[4])) for row in rows]

    def charge_once(self, ledger: Ledger) -> None:
        if (terms := self.terms).seed is None and ledger.find_charge(self.run) is None:
            purpose, digest = f"stream {self.name}: {terms.guarantee}", Vault(ledger).digest(())
            ledger.charge(terms.request, Charge(self.run, _price(terms), purpose, digest, True))

    def in_tree(self, counts: Ints) -> Iterator[StreamMeasurement]:
        for period in range(len(self.periods) + 1, len(counts) + 1):
            spans = (span for span in self.terms.spans if period % span == 0)
            sums = np.array([counts[period - span : period].sum(axis=0) for span in spans])
            yield StreamMeasurement(self._noisy(sums, Fraction(1), period))

    def in_window(self, counts: Ints, schedule: Schedule) -> Iterator[StreamMeasurement]:
        shares, left, found = deque([Fraction(0)] * (self.terms.window or 1)), Fraction(1), None
        for index, row in enumerate(counts):
            left, share = left + shares.popleft(), schedule(found)
            if index < len(self.periods):
                found = self.periods[index]
            elif 0 < share <= left:
                yield (found := StreamMeasurement(self._noisy(row[None], share, index + 1), share))
            else:
                yield (found := StreamMeasurement(counts[:0].copy()))
            shares.append(found.share)
            left -= found.share

    def _noisy(self, exact: Ints, share: Fraction, period: int) -> Ints:
        """A retry draws the same again. Other counts never meet the same noise, even if the state
        is restored from a backup, since that would reveal their exact difference."""
        budget = self.terms.budget.share(share)
        noise = budget.noise_for(count_sensitivities(1, len(self.terms.spans))["add-remove"])
        bound = self._source.bound_to(f"{budget.amount}/".encode() + exact.astype("<i8").tobytes())
        return bound.noisy(exact, noise, f"period {period}")

    def _array(self, blob: bytes) -> Ints:
        return np.frombuffer(blob, "<i8").reshape(-1, self.terms.width)


@contextmanager
def _opened(ledger: Ledger, write: bool = False, create: bool = False) -> Iterator[Connection]:
    path = Vault(ledger).folder / "streams.sqlite"
    with writing_to(path):
        if create and not path.exists():
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            path.touch(mode=0o600)
    with transaction(path, "state of streams", write and path.exists(), patience=600) as database:
        (version,) = database.execute("PRAGMA user_version").fetchone()
        if version > FORMAT_VERSION:
            raise InputError(f"{path} is from a later noisewall.\nUpgrade noisewall to use it.")
        for statement in () if version else _SCHEMA.split(";"):
            database.execute(statement)
        yield database
