"""How tasks go to another process, and how their outcomes come back."""

import io
import logging
import pickle
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from noisewall.errors import NoisewallError, log

Work = Callable[[Any], Any]  # turns a task into its result
Outcome = tuple[Any, list[tuple[int, str]]]  # a result or an error, and the messages logged


def dumps(item: object, shared: Sequence[object]) -> bytes:
    """Pickle an item, with only a number for each `shared` object, which the worker has already."""
    numbers = {id(own): number for number, own in enumerate(shared)}

    class Pickler(pickle.Pickler):
        def persistent_id(self, own: object) -> int | None:
            return numbers.get(id(own))

        def reducer_override(self, own: object) -> Any:
            # A worker may run in another folder.
            return (Path, (str(own.absolute()),)) if isinstance(own, Path) else NotImplemented

    Pickler(buffer := io.BytesIO(), pickle.HIGHEST_PROTOCOL).dump(item)
    return buffer.getvalue()


def loads(pickled: bytes, shared: Sequence[object]) -> Any:
    """Return the item that `dumps` pickled, given this process's copies of the shared objects."""

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, number: int) -> object:
            return shared[number]

    return Unpickler(io.BytesIO(pickled)).load()


def outcome_of(work: Work, task: Any) -> Outcome:
    """Run a task in a worker.

    Messages may cite records, so they travel as values and stay out of the worker's own log.
    """
    notes = []

    def divert(record: logging.LogRecord) -> bool:
        notes.append((record.levelno, record.getMessage()))
        return False

    log.addFilter(divert)
    try:
        return work(task), notes
    except NoisewallError as error:
        return error, notes
    finally:
        log.removeFilter(divert)


def unwrap(outcome: Outcome) -> Any:
    """Log a task's messages in this process, and return its result or raise its error."""
    result, notes = outcome
    for level, note in notes:
        log.log(level, "%s", note)
    if isinstance(result, NoisewallError):
        raise result
    return result
