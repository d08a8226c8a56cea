"""What goes to another process, and what comes back."""

import io
import logging
import pickle
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import IO, Any

from noisewall.errors import NoisewallError

_log = logging.getLogger("noisewall")


class Packer(pickle.Pickler):
    """Pickles shared objects as their number, so that each is sent to a worker only once."""

    def __init__(self, file: IO[bytes], shared: Sequence[object]) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self._numbers = {id(item): number for number, item in enumerate(shared)}

    def persistent_id(self, item: object) -> int | None:
        return self._numbers.get(id(item))

    @classmethod
    def pack(cls, item: object, shared: Sequence[object]) -> bytes:
        buffer = io.BytesIO()
        cls(buffer, shared).dump(item)
        return buffer.getvalue()


class Unpacker(pickle.Unpickler):
    def __init__(self, file: IO[bytes], shared: Sequence[object]) -> None:
        super().__init__(file)
        self._shared = shared

    def persistent_load(self, number: int) -> object:
        return self._shared[number]


@dataclass
class Outcome:
    """Messages may cite records, so they travel as values and stay out of a worker's logs."""

    result: Any = None
    error: Exception | None = None
    notes: list[tuple[int, str]] = field(default_factory=list)

    @classmethod
    def of(cls, work: Callable[[Any], Any], task: Any) -> "Outcome":
        outcome = cls()

        def divert(record: logging.LogRecord) -> bool:
            outcome.notes.append((record.levelno, record.getMessage()))
            return False

        _log.addFilter(divert)
        try:
            outcome.result = work(task)
        except NoisewallError as error:
            outcome.error = error
        finally:
            _log.removeFilter(divert)
        return outcome

    def unwrap(self) -> Any:
        for level, note in self.notes:
            _log.log(level, "%s", note)
        if self.error is not None:
            raise self.error
        return self.result
