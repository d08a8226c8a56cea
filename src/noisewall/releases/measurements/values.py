"""Arrays of whole numbers as NumPy files."""

import io
from pathlib import Path

import numpy as np

from noisewall.compute.arrays import Array, narrow
from noisewall.errors import InputError
from noisewall.io.locations import Location
from noisewall.io.storage import whole_file


def write_values(path: Location, values: Array) -> None:
    buffer = io.BytesIO()  # NumPy's own writing hides why a write failed
    np.save(buffer, narrow(values))
    with whole_file(path) as file:
        file.write(buffer.getbuffer())


def read_values(path: Location, shape: tuple[int | None, ...]) -> Array:
    """None in `shape` allows any length."""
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


def damaged(path: Location, reason: str) -> InputError:
    return InputError(f"{path} is damaged: {reason}.\nRestore it from a copy.")
