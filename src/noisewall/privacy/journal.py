"""What an unfinished run has drawn: a heading, and then a line of JSON for each debit."""

import base64
import json
from contextlib import ExitStack
from pathlib import Path

import filelock
import numpy as np

from noisewall.compute.arrays import Array
from noisewall.errors import InputError
from noisewall.io.storage import sync_file, sync_folder, writing_to
from noisewall.privacy.guarantee import Guarantee

_HEADING = b"noisewall journal 1\n"


class InUseError(Exception):
    """One session at a time has a journal open."""


class Journal:
    def __init__(self, path: Path, new: bool) -> None:
        self._path, self._lock = path, filelock.FileLock(f"{path}.lock", 0, thread_local=False)
        with writing_to(path), ExitStack() as on_failure:
            try:
                on_failure.enter_context(self._lock)
            except filelock.Timeout:
                raise InUseError from None
            if new:
                path.touch(0o600)
                sync_folder(path.parent)
            content = path.read_bytes()
            self._size = content.rfind(b"\n") + 1  # Nobody saw a line that was cut.
            self.entries = _entries(path, content[: self._size] or _HEADING)
            on_failure.pop_all()

    def add(self, label: str, cost: Guarantee, answer: Array) -> None:
        content = base64.b64encode(answer.tobytes()).decode()
        line = json.dumps([label, cost.dumps(), answer.dtype.str, answer.shape, content]) + "\n"
        self._last = self._size
        self._end_with((b"" if self._size else _HEADING) + line.encode())

    def take_back(self) -> None:
        self._size = self._last
        self._end_with(b"")

    def _end_with(self, content: bytes) -> None:
        with writing_to(self._path), self._path.open("r+b") as file:
            file.truncate(file.seek(self._size))
            file.write(content)
        self._size += len(content)

    def sync(self) -> None:
        with writing_to(self._path), self._path.open("r+b") as file:
            sync_file(file)

    def release(self) -> None:
        self._lock.release()


def _entries(path: Path, content: bytes) -> dict[str, tuple[Guarantee, Array]]:
    """Return the debit and the answer of each label."""
    entries, (heading, *lines) = {}, content.splitlines(keepends=True)
    if heading != _HEADING and heading.startswith(_HEADING[:-2]):
        raise InputError(f"{path} is from a later noisewall.\nUpgrade noisewall to use it.")
    try:
        for label, cost, kind, shape, text in map(json.loads, lines):
            answer = np.frombuffer(base64.b64decode(text), kind).reshape(shape).copy()
            entries[label] = Guarantee.loads(cost), answer
        if heading == _HEADING:
            return entries
    except (ValueError, TypeError):
        pass
    raise InputError(f"{path} is damaged.\nRemove it, and the run is charged anew.")
