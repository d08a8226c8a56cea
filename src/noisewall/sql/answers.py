"""Answers, and the folder beside the ledger that keeps each one that was paid for."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl
from filelock import FileLock

from noisewall.errors import InputError
from noisewall.io.storage import write_text, writing_to
from noisewall.releases.measurements.marking import write_parquet
from noisewall.releases.publishing.tables import as_csv

FORMAT_VERSION = 1

_TYPES = {"whole": pl.Int64, "number": pl.Float64, "text": pl.String, "truth": pl.Boolean}


@dataclass(frozen=True)
class Answer:
    """A table, what it cost and how it was measured, and what its intervals leave out."""

    table: pl.DataFrame
    privacy: dict[str, Any]
    notes: tuple[str, ...]


def as_record(answer: Answer) -> dict[str, Any]:
    rows, notes = answer.table.to_dicts(), list(answer.notes)
    return {
        "columns": answer.table.columns,
        "rows": rows,
        "privacy": answer.privacy,
        "notes": notes,
    }


def write_answer(answer: Answer, path: Path) -> None:
    private = answer.privacy["private"]
    if path.suffix.lower() == ".parquet":
        write_parquet(path, answer.table, private)
    elif path.suffix.lower() == ".json":
        write_text(path, json.dumps(as_record(answer), indent=2) + "\n")
    else:
        write_text(path, as_csv(answer.table, private))


@dataclass(frozen=True)
class AnswerStore:
    """One file for each answer, named by a digest of public things alone."""

    folder: Path

    @classmethod
    def beside(cls, ledger: Path) -> "AnswerStore":
        return cls(ledger.with_name(ledger.name + ".answers"))

    @contextmanager
    def locked(self, name: str) -> Iterator[None]:
        """Other threads and processes wait for the same name."""
        with writing_to(self.folder):
            (self.folder / "locks").mkdir(parents=True, exist_ok=True)
            held = FileLock(self.folder / "locks" / name).acquire()
        with held:
            yield

    def get(self, digest: str) -> Answer | None:
        path = self.folder / f"{digest}.json"
        try:
            stored = json.loads(path.read_bytes())
            if stored["format"] > FORMAT_VERSION:
                raise InputError(
                    f"{path} is from a later noisewall.\nUpgrade noisewall to read it."
                )
            columns = [
                pl.Series(c["name"], c["values"], _TYPES[c["type"]]) for c in stored["columns"]
            ]
            return Answer(pl.DataFrame(columns), stored["privacy"], tuple(stored["notes"]))
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (OSError, ValueError, KeyError, TypeError):
            raise InputError(
                f"the stored answer {path} cannot be read.\n"
                "Restore it from a backup, or pay for a new answer with --fresh."
            ) from None

    def put(self, digest: str, answer: Answer) -> None:
        names = {kind: name for name, kind in _TYPES.items()}
        columns = [
            {
                "name": column.name,
                "type": names[column.dtype.base_type()],
                "values": column.to_list(),
            }
            for column in answer.table
        ]
        stored = {"columns": columns, "privacy": answer.privacy, "notes": answer.notes}
        write_text(self.folder / f"{digest}.json", json.dumps({"format": FORMAT_VERSION} | stored))
