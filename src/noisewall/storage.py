"""Writing files so that a kill or a full disk leaves either the whole file or none."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from noisewall.errors import InputError, StorageError
from noisewall.locations import Location, Remote

UNFINISHED_SUFFIX = ".unfinished"


@contextmanager
def writing_to(path: Location) -> Iterator[None]:
    """Turn the system's refusal to write into advice."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            advice = "The disk is full: free some space and run the same command again."
        else:
            advice = "Choose a place that you can write to."
        raise StorageError(f"cannot write {path}: {error.strerror or error}.\n{advice}") from error


@contextmanager
def whole_file(path: Location, mode: int = 0o666, durable: bool = True) -> Iterator[BinaryIO]:
    """Open a file that takes its name only once all of it is written.

    A durable one survives a power cut too.
    """
    draft = path.parent / (path.name + UNFINISHED_SUFFIX)
    with writing_to(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with _create(draft, mode) as file:
                yield file
                if durable and isinstance(path, Path):
                    file.flush()
                    os.fsync(file.fileno())
            rename(draft, path)
        finally:
            draft.unlink(missing_ok=True)
        if durable:
            sync_folder(path.parent)


def _create(path: Location, mode: int) -> BinaryIO:
    if isinstance(path, Remote):
        return path.open("wb")
    return open(path, "wb", opener=lambda name, flags: os.open(name, flags, mode))


def rename(old: Location, new: Location) -> None:
    if isinstance(old, Remote):
        old.replace(new)
    else:
        old.replace(str(new))


def write_text(path: Location, text: str) -> None:
    with whole_file(path) as file:
        file.write(text.encode())


def sync_folder(folder: Location) -> None:
    """Make a rename survive a power cut, where the system can."""
    if os.name == "posix" and isinstance(folder, Path):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def refuse_to_overwrite(*paths: Path) -> None:
    for path in paths:
        if os.path.lexists(path):
            raise InputError(f"{path} exists already.\nMove it away, or choose another place.")
