"""Arrays of whole numbers as NumPy files, each followed by its checksum."""

import io
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from noisewall.compute.arrays import Array, narrow
from noisewall.errors import InputError
from noisewall.io.locations import Location
from noisewall.io.storage import whole_file

_DIGITS = 8  # of a checksum


@dataclass(frozen=True)
class ValueFiles:
    """The arrays in one folder, by their names without the extension."""

    folder: Location
    has_checksums: bool

    def path(self, name: str) -> Location:
        return self.folder / f"{name}.npy"

    def write(self, name: str, values: Array) -> None:
        buffer = io.BytesIO()  # NumPy's own writing hides why a write failed
        np.save(buffer, narrow(values))
        with whole_file(path := self.path(name)) as file:
            file.write(buffer.getbuffer())
            if self.has_checksums:
                file.write(checksum(buffer.getbuffer(), path.name).encode())

    def read(self, name: str, shape: tuple[int | None, ...]) -> Array:
        """Return an array, which is mapped into memory if it is local, and must have this shape.

        None in `shape` allows any length. The checksum is left to `verify`, since a file is read
        many times, and often only in part.
        """
        path = self.path(name)
        try:
            if isinstance(path, Path):
                values: Array = np.load(path, mmap_mode="r")
            else:
                values = np.load(io.BytesIO(path.read_bytes()))
        except (OSError, ValueError, EOFError):
            raise damaged(path, "it is missing or cut short") from None
        fits = values.ndim == len(shape) and all(
            wanted in (None, found) for wanted, found in zip(shape, values.shape, strict=True)
        )
        if not fits or values.dtype.kind != "i":
            raise damaged(path, "it does not match the manifest")
        return np.asarray(values)

    def verify(self, paths: Sequence[Location]) -> None:
        """Raise an InputError for the first file that does not end in its checksum."""
        for path in paths:
            content = memoryview(read_stored(path))
            if content[-_DIGITS:] != checksum(content[:-_DIGITS], path.name).encode():
                raise damaged(path)


def checksum(content: bytes | memoryview, name: str = "") -> str:
    """Return the CRC-32 of a file's name and content, as eight hexadecimal digits."""
    return f"{zlib.crc32(content, zlib.crc32(name.encode())):08x}"


def read_stored(path: Location) -> bytes:
    """Return a file's content, or raise an InputError that names it."""
    try:
        return path.read_bytes()
    except OSError as error:
        raise damaged(path, f"it cannot be read ({error.strerror or 'it is missing'})") from None


def damaged(path: Location, reason: str = "it does not match its checksum") -> InputError:
    return InputError(f"{path} is damaged: {reason}.\nRestore it from a copy.")
