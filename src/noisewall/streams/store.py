"""The state of all streams: one confidential SQLite file among the keys beside the ledger."""

import json
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass, field
from fractions import Fraction

import numpy as np

from noisewall.arrays import Ints
from noisewall.errors import InputError, StorageError, quoted, suggestion
from noisewall.privacy.ledger import Ledger
from noisewall.privacy.noise import NoiseSource
from noisewall.privacy.vault import Vault, new_run_id
from noisewall.storage import writing_to
from noisewall.streams.terms import Measurement, Terms

FORMAT_VERSION = 1
_PATIENCE_SECONDS = 600
_TABLES = (
    """CREATE TABLE streams (
        name TEXT PRIMARY KEY, terms TEXT NOT NULL, run TEXT NOT NULL, secret BLOB NOT NULL)""",
    """CREATE TABLE periods (
        run TEXT NOT NULL, number INTEGER NOT NULL, exact BLOB NOT NULL, noisy BLOB NOT NULL,
        share TEXT NOT NULL, PRIMARY KEY (run, number))""",
    f"PRAGMA user_version = {FORMAT_VERSION}",
)


@dataclass(frozen=True)
class Stream:
    name: str
    terms: Terms
    run: str  # of its charge
    source: NoiseSource = field(repr=False)


@dataclass(frozen=True)
class Store:
    _database: sqlite3.Connection

    def find(self, name: str) -> Stream | None:
        query = "SELECT terms, run, secret FROM streams WHERE name = ?"
        if (row := self._database.execute(query, (name,)).fetchone()) is None:
            return None
        return Stream(name, Terms(**json.loads(row[0])), row[1], NoiseSource(row[2]))

    def stream(self, name: str) -> Stream:
        if (found := self.find(name)) is None:
            names = [row[0] for row in self._database.execute("SELECT name FROM streams")]
            raise InputError(
                f"there is no stream {quoted(name)} beside this ledger.\n"
                f"Check --ledger, or begin with `noisewall stream start`. {suggestion(name, names)}"
            )
        return found

    def create(self, name: str, terms: Terms) -> None:
        source = NoiseSource.fresh() if terms.seed is None else NoiseSource.from_seed(terms.seed)
        row = name, json.dumps(asdict(terms)), new_run_id(), source.secret
        self._database.execute("INSERT INTO streams VALUES (?, ?, ?, ?)", row)

    def counts(self, stream: Stream) -> Ints:
        return _array(b"".join(exact for (exact,) in self._periods(stream, "exact")), stream)

    def measurements(self, stream: Stream) -> list[Measurement]:
        rows = self._periods(stream, "noisy, share")
        return [Measurement(_array(noisy, stream), Fraction(share)) for noisy, share in rows]

    def append(self, stream: Stream, done: int, counts: Ints, found: Iterable[Measurement]) -> None:
        rows = (
            (stream.run, number, _blob(exact), _blob(period.noisy), str(period.share))
            for number, (exact, period) in enumerate(zip(counts, found, strict=True), done + 1)
        )
        self._database.executemany("INSERT INTO periods VALUES (?, ?, ?, ?, ?)", rows)

    def _periods(self, stream: Stream, columns: str) -> sqlite3.Cursor:
        query = f"SELECT {columns} FROM periods WHERE run = ? ORDER BY number"
        return self._database.execute(query, (stream.run,))


@contextmanager
def opened(ledger: Ledger, create: bool = False) -> Iterator[Store]:
    """One process at a time. Its changes are all on the disk on leaving, or else none is."""
    path = Vault.beside(ledger.path).folder / "streams.sqlite"
    with writing_to(path):
        if create and not path.exists():
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            path.touch(mode=0o600)
        place = path if path.exists() else ":memory:"
    try:
        with closing(sqlite3.connect(place, _PATIENCE_SECONDS, isolation_level=None)) as database:
            database.execute("PRAGMA synchronous = EXTRA")
            database.execute("BEGIN IMMEDIATE")
            (version,) = database.execute("PRAGMA user_version").fetchone()
            if version > FORMAT_VERSION:
                raise InputError(f"{path} is from a later noisewall.\nUpgrade noisewall to use it.")
            for statement in () if version else _TABLES:
                database.execute(statement)
            yield Store(database)
            database.execute("COMMIT")
    except sqlite3.DatabaseError as error:
        raise StorageError(
            f"cannot use the state of streams, {path}: {error}.\n"
            "Check that you can write to it, that its disk is not full, and that it is not damaged."
        ) from error


def _blob(numbers: Ints) -> bytes:
    return numbers.astype("<i8").tobytes()


def _array(blob: bytes, stream: Stream) -> Ints:
    return np.frombuffer(blob, "<i8").reshape(-1, stream.terms.width)
