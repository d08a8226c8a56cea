"""What an unfinished run has drawn: a heading, and then a line of JSON for each debit."""

import base64
import json
from pathlib import Path

import filelock
import numpy as np

from noisewall.arrays import Array
from noisewall.errors import InputError
from noisewall.privacy.guarantee import Guarantee
from noisewall.storage import sync_file, writing_to

_HEADING = b"noisewall journal 1\n"


class Journal:
    """One process at a time has it open. Any other gets `filelock.Timeout`."""

    def __init__(self, path: Path, new: bool) -> None:
        self.entries: dict[str, tuple[Guarantee, Array]] = {}  # of earlier attempts, by label
        self._path, self._lock = path, filelock.FileLock(f"{path}.lock", 0, thread_local=False)
        with writing_to(path):
            self._lock.acquire()
            if new:
                path.touch(0o600)
                path.write_bytes(_HEADING)
            heading, *lines = path.read_bytes().splitlines(keepends=True) or [b""]
        if heading != _HEADING:
            raise InputError(f"{path} is damaged, or from a later noisewall.\nRemove it.")
        lines = [line for line in lines if line.endswith(b"\n")]  # nobody saw a cut one
        self._size = len(heading) + sum(map(len, lines))
        for label, cost, kind, shape, content in map(json.loads, lines):
            answer = np.frombuffer(base64.b64decode(content), kind).reshape(shape).copy()
            self.entries[label] = Guarantee.loads(cost), answer

    def add(self, label: str, cost: Guarantee, answer: Array) -> None:
        content = base64.b64encode(answer.tobytes()).decode()
        line = json.dumps([label, cost.dumps(), answer.dtype.str, answer.shape, content]) + "\n"
        with writing_to(self._path), self._path.open("r+b") as file:
            file.truncate(file.seek(self._size))
            file.write(line.encode())
        self._size += len(line)

    def sync(self) -> None:
        with writing_to(self._path), self._path.open("r+b") as file:
            sync_file(file)

    def release(self) -> None:
        self._lock.release()
