"""The steward's log of requests: a line of JSON for each, with no answer and no token."""

import json
import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, Any
from uuid import uuid4

from filelock import FileLock

from noisewall.errors import InputError
from noisewall.io.storage import sync_file, writing_to
from noisewall.sql.server.tokens import without_tokens

FORMAT_VERSION = 1

_START = re.compile(rb'\{"format": \d+, "time": ')
_LONGEST_TEXT = 20_000  # twice the longest query


@dataclass
class LoggedRequest:
    """What the log says of a request. The routes fill it in as they learn more."""

    client: str | None
    method: str
    path: str
    request: str = field(default_factory=lambda: uuid4().hex)
    analyst: str | None = None
    asked: dict[str, Any] | None = None
    status: int | None = None  # None in the line that is written before a charge
    error: str | None = None
    answer: int | None = None
    charged: dict[str, float] | None = None


class RequestLog:
    """A file that only its owner can read. Threads and servers may share it.

    It is opened anew for each line, so it can be rotated by moving it away.
    """

    def __init__(self, path: Path, account: str) -> None:
        self.path, self._account = path, account

    def create(self) -> None:
        """Refuse now a log that cannot be written, or another file that would be spoiled."""
        with writing_to(self.path):
            if self.path.exists() and not self._is_log():
                raise InputError(
                    f"{self.path} is not a log of requests.\nName a new file with --request-log."
                )
            self.path.parent.mkdir(parents=True, exist_ok=True)
        with self._opened():
            pass

    def add(self, entry: LoggedRequest) -> None:
        """Put a whole line on the disk, or else none, and raise a StorageError."""
        time = datetime.now(UTC).isoformat(timespec="milliseconds")
        line = {"format": FORMAT_VERSION, "time": time, "account": self._account} | asdict(entry)
        # All but printable ASCII is escaped, so no text can start a line or steer a terminal.
        content = f"{json.dumps(_cleaned(line))}\n".encode()
        with self._opened() as file:
            if size := file.seek(0, os.SEEK_END):
                file.seek(size - 1)
                content = b"\n" * (file.read(1) != b"\n") + content  # after a power cut
            try:
                while content:
                    content = content[file.write(content) :]
                if entry.status is None:  # It must outlast a power cut, as its charge will.
                    sync_file(file)
            except OSError:
                with suppress(OSError):
                    file.truncate(size)
                raise

    def _is_log(self) -> bool:
        if not self.path.is_file():
            return False
        with self.path.open("rb") as file:
            return not (start := file.read(100)) or bool(_START.match(start))

    @contextmanager
    def _opened(self) -> Iterator[IO[bytes]]:
        with (
            writing_to(self.path),
            FileLock(f"{self.path}.lock"),
            open(self.path, "a+b", 0, opener=lambda n, flags: os.open(n, flags, 0o600)) as file,
        ):
            if not stat.S_ISREG(mode := os.fstat(file.fileno()).st_mode):
                raise OSError("it is not a plain file")
            if mode & 0o077:
                self.path.chmod(0o600)
            yield file


def _cleaned(value: object) -> object:
    if isinstance(value, dict):
        return {key: _cleaned(inner) for key, inner in value.items()}
    return without_tokens(value)[:_LONGEST_TEXT] if isinstance(value, str) else value
