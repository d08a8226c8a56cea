"""Writing files so that a kill or a full disk leaves either the whole file or none."""

import errno
import os
import sqlite3
import sys
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from sqlite3 import Connection
from typing import IO, BinaryIO

from noisewall.errors import InputError, StorageError
from noisewall.io.locations import Location, Remote

UNFINISHED_SUFFIX = ".unfinished"
TRIAL_PREFIX = ".noisewall-trial-"  # of a folder that only a kill leaves behind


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
                    sync_file(file)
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


def sync_file(file: IO[bytes]) -> None:
    file.flush()
    os.fsync(file.fileno())
    if sys.platform == "darwin":  # where fsync leaves the data in the drive's cache
        import fcntl

        with suppress(OSError):  # network file systems have no such call
            fcntl.fcntl(file, fcntl.F_FULLFSYNC)


def sync_folder(folder: Location) -> None:
    """Make a rename survive a power cut, where the system can."""
    if os.name == "posix" and isinstance(folder, Path):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # as on SMB and exFAT
                raise
        finally:
            os.close(descriptor)


@contextmanager
def transaction(path: Path, kind: str, write: bool, patience: int = 60) -> Iterator[Connection]:
    """Lock a SQLite file. On leaving, all that it was to `write` is on the disk, or none is."""
    with writing_to(path):
        if write:
            path.parent.mkdir(parents=True, exist_ok=True)
        place = path if write or path.exists() else ":memory:"
    try:
        with closing(sqlite3.connect(place, timeout=patience, isolation_level=None)) as database:
            database.executescript("PRAGMA synchronous = EXTRA; PRAGMA fullfsync = ON")
            database.execute("BEGIN IMMEDIATE")
            yield database
            database.execute("COMMIT" if write else "ROLLBACK")
    except sqlite3.OperationalError as error:
        raise StorageError(
            f"cannot use the {kind} {path}: {error}.\n"
            "Check that it is a file that you can write to, and that its disk is not full."
        ) from error
    except sqlite3.DatabaseError as error:
        raise InputError(
            f"{path} is not a noisewall {kind}, or is damaged.\n"
            "Check --ledger, or restore the file from a backup."
        ) from error


def check_writable(path: Location) -> None:
    """Refuse now a file that could not be written later, and leave nothing behind."""
    if isinstance(path, Path):
        with writing_to(path):
            folder = next(above for above in path.absolute().parents if os.path.lexists(above))
            with tempfile.TemporaryDirectory(prefix=TRIAL_PREFIX, dir=folder) as trial:
                write_text(Path(trial, path.absolute().relative_to(folder)), "trial")


def refuse_to_overwrite(*paths: Path) -> None:
    for path in paths:
        if os.path.lexists(path):
            raise InputError(f"{path} exists already.\nMove it away, or choose another place.")
