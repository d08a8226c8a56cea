"""Answers, and the folder beside the ledger that keeps each one that was paid for."""

import json
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl
from filelock import FileLock

from noisewall.accounting.words import budget_text
from noisewall.errors import StorageError
from noisewall.io.display import Displayed, View, as_pandas, privacy_warnings
from noisewall.io.storage import stored_json, write_json, write_text, writing_to
from noisewall.io.writing import write_table

FORMAT_VERSION = 2  # which adds dates and date-times

_TYPES = {"whole": pl.Int64, "number": pl.Float64, "text": pl.String, "truth": pl.Boolean}
_TYPES |= {"date": pl.Date, "datetime": pl.Datetime}


@dataclass(frozen=True, repr=False)
class Answer(Displayed):
    """The answer to a private query.

    Attributes:
        table: The query's columns, and then `NAME_low` and `NAME_high`, a 90% interval, for each
            number that has noise. After a dry run it has no rows.
        privacy: What the answer cost and how it was measured. `rho` or `epsilon`, `delta`,
            `neighbors` and `protects` state the guarantee. `max_rows`, `max_groups` and
            `max_rows_per_group` are the contribution bounds. `measurements` gives each
            statistic's share of the budget and its noise. `private` is False for a seeded
            answer, and `repeat` is True for one that was stored at the time `answered`.
        notes: Sentences about what the intervals leave out, such as dropped rows and clamping.
    """

    table: pl.DataFrame
    privacy: dict[str, Any]
    notes: tuple[str, ...]

    def to_pandas(self) -> Any:
        """Return `table` as a pandas frame."""
        return as_pandas(self.table)

    def _view(self) -> View:
        privacy, warnings = self.privacy, privacy_warnings(self.privacy)
        is_dry_run = privacy["private"] and privacy["answered"] is None
        title = f"{'Dry run' if is_dry_run else 'Answer'} for {privacy['name']}"
        if privacy["repeat"]:
            warnings.append("STORED: it is free, and of the records as they were when it was paid.")
        notes = [note for note in self.notes if note not in warnings]
        cost = budget_text({key: own for key, own in privacy.items() if own})
        return View(f"{title} at {cost}, with 90% intervals", warnings, self.table, notes=notes)


def as_record(answer: Answer) -> dict[str, Any]:
    """Return an answer as the JSON that the command and the server give."""
    table = {"columns": answer.table.columns, "rows": _with_spelt_dates(answer.table).to_dicts()}
    return table | {"privacy": answer.privacy, "notes": list(answer.notes)}


def _with_spelt_dates(table: pl.DataFrame) -> pl.DataFrame:
    forms = {pl.Date: "%F", pl.Datetime: "%F %T"}
    return pl.DataFrame(
        [
            own.alias("").dt.strftime(forms[own.dtype.base_type()]).alias(own.name)
            if own.dtype.is_temporal()
            else own
            for own in table
        ]
    )


def _plain(column: pl.Series) -> list[Any]:
    """Dates are stored as days since 1970, and date-times as microseconds."""
    return column.alias("").to_physical().to_list()


@contextmanager
def after_storing(answer: Answer) -> Iterator[None]:
    """Add to a failure to write that the answer need not be paid for again."""
    try:
        yield
    except StorageError as error:
        paid = " The answer is stored: ask without --fresh, and it costs nothing more."
        is_stored = answer.privacy["answered"] is not None  # not after a seed or a dry run
        raise StorageError(f"{error}{paid * is_stored}") from error.__cause__


def write_answer(answer: Answer, path: Path) -> None:
    if path.suffix.lower() == ".json":
        write_json(path, as_record(answer))
    else:
        write_table(path, answer.table, answer.privacy["private"])


@dataclass(frozen=True)
class AnswerStore:
    """A folder with one file for each answer, named by a digest of public facts alone."""

    folder: Path

    def lock(self, name: str) -> AbstractContextManager[object]:
        """Acquire a lock, for which other threads and processes wait if they give the same name."""
        with writing_to(self.folder):
            (self.folder / "locks").mkdir(parents=True, exist_ok=True)
            return FileLock(self.folder / "locks" / name).acquire()

    def get(self, digest: str) -> Answer | None:
        if not (path := self.folder / f"{digest}.json").exists():
            return None
        advice = "Restore it from a backup, or remove it and pay for a new answer."
        with stored_json(path, FORMAT_VERSION, advice) as stored:
            columns = stored["columns"]
            table = [pl.Series(c["name"], c["values"], _TYPES[c["type"]]) for c in columns]
            return Answer(pl.DataFrame(table), stored["privacy"], tuple(stored["notes"]))

    def put(self, digest: str, answer: Answer) -> None:
        names = {kind: name for name, kind in _TYPES.items()}
        columns = [
            {
                "name": c.name,
                "type": names[c.dtype.base_type()],
                "values": _plain(c),
            }
            for c in answer.table
        ]
        stored = {"columns": columns, "privacy": answer.privacy, "notes": answer.notes}
        write_text(self.folder / f"{digest}.json", json.dumps({"format": FORMAT_VERSION} | stored))
