"""A holder's message: a line of JSON, masked 64-bit numbers, and the SHA-256 of both."""

import hashlib
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from noisewall.compute.arrays import Ints
from noisewall.errors import InputError
from noisewall.io.storage import whole_file

FORMAT_VERSION = 1

_LONGEST_HEADER = 10_000
_HASH_BYTES = 32
_WRONG = {
    "agreement": "belongs to another spec or another run",
    "keys": "was masked with other keys than the folder now has",
    "holder": "repeats the message of another holder",
    "model": "is of a model with other arguments or columns",
    "sum": "is part of another sum",
}

Header = dict[str, str]  # with the keys of _WRONG that apply


@contextmanager
def new_message(path: Path, header: Header) -> Iterator[Callable[[Ints], None]]:
    """Yield a function that appends numbers. The file appears only once it is whole."""
    with whole_file(path) as file:
        digest = hashlib.sha256()

        def write(content: bytes | memoryview) -> None:
            digest.update(content)
            file.write(content)

        write(json.dumps({"format": FORMAT_VERSION} | header).encode() + b"\n")
        yield lambda values: write(np.ascontiguousarray(values, "<i8").data)
        file.write(digest.digest())


def read_message(path: Path, header: Header, size: int, advice: str) -> Ints:
    """Return so many numbers, mapped into memory, if the file is whole and has this header."""
    try:
        content = np.memmap(path, np.uint8, "r")
        if hashlib.sha256(content[:-_HASH_BYTES].data).digest() != content[-_HASH_BYTES:].tobytes():
            raise ValueError("its checksum differs")
        line = content[:_LONGEST_HEADER].tobytes().partition(b"\n")[0]
        if (found := json.loads(line))["format"] > FORMAT_VERSION:
            raise InputError(
                f"{path} was made by a later noisewall.\nUpgrade noisewall to read it."
            )
        for key, value in header.items():
            if found.get(key) != value:
                raise InputError(f"{path} {_WRONG[key]}.\n{advice}")
        return np.asarray(content[len(line) + 1 : -_HASH_BYTES]).view("<i8").reshape(size)
    except (OSError, ValueError, LookupError, TypeError):
        raise InputError(f"{path} is damaged, or is still being copied.\n{advice}") from None


def sent_header(path: Path) -> Header:
    """Return the header of a message, unchecked, or an empty one if there is none to read."""
    try:
        with path.open("rb") as file:
            return dict(json.loads(file.readline(_LONGEST_HEADER)))
    except (OSError, ValueError, TypeError):
        return {}


def added(parts: list[Ints]) -> Ints:
    """Return the sum modulo 2^64, in which the masks cancel."""
    total = np.zeros(len(parts[0]), np.int64)
    for part in parts:
        total += part
    return total


def check_cancelled(words: list[Ints]) -> None:
    """Each message starts with a masked zero."""
    if added(words).any():
        raise InputError("the holders' masks do not cancel.\nStart a new joint run.")
