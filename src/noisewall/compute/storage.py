"""Where tasks leave arrays for later tasks: in memory, or in files that outlast a kill."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa

from noisewall.compute.arrays import Array
from noisewall.errors import InputError
from noisewall.io.locations import Location, remove_folder
from noisewall.io.storage import whole_file, writing_to

Bundle = Mapping[str, Array]

_SUFFIX = ".arrays"
_WORD = 8  # bytes; every array starts at a multiple
_LARGEST_COPY = 1 << 18  # in bytes; mapping a smaller array into memory takes longer


@dataclass(frozen=True)
class ArrayStore:
    """Keeps bundles of named arrays. A bundle's name is a path, whose folders are its groups."""

    folder: Location | None = None  # None for memory
    durable: bool = True
    _held: dict[str, Bundle] = field(default_factory=dict)

    def has(self, name: str) -> bool:
        """Return whether a bundle of this name is stored."""
        return (self.folder / f"{name}{_SUFFIX}").exists() if self.folder else name in self._held

    def put(self, name: str, bundle: Bundle) -> None:
        """Store a bundle, whole or not at all."""
        if self.folder is None:
            self._held[name] = bundle
            return
        arrays = {key: np.asarray(array, order="C") for key, array in bundle.items()}
        with whole_file(self.folder / f"{name}{_SUFFIX}", durable=self.durable) as file:
            index, start = {}, 0
            for key, array in arrays.items():
                # One text for each, since a reader parses the whole index but wants few arrays.
                fields = (array.dtype.str, start, array.nbytes, *array.shape)
                index[key] = " ".join(map(str, fields))
                padding = bytes(-array.nbytes % _WORD)
                file.writelines([array.ravel().view(np.uint8).data, padding])
                start += array.nbytes + len(padding)
            text = json.dumps(index).encode()
            file.write(text + len(text).to_bytes(_WORD))

    def get(self, name: str) -> Bundle:
        """Return a stored bundle, whose arrays must not be changed."""
        return _StoredBundle(self.folder, name) if self.folder else self._held[name]

    def clear(self, group: str | None = None) -> None:
        """Remove the bundles of a group, or else all."""
        for name in [name for name in self._held if not group or name.startswith(f"{group}/")]:
            del self._held[name]
        if self.folder is not None:
            with writing_to(self.folder):
                remove_folder(self.folder / group if group else self.folder)


class _StoredBundle(Bundle):
    """Reads only the arrays that are asked for, and keeps no file open.

    A file holds the arrays' bytes, then an index in JSON, and then the length of that.
    """

    def __init__(self, folder: Location, name: str) -> None:
        self._folder, self._path = folder, folder / f"{name}{_SUFFIX}"
        with self._opened() as file:
            end = file.size() - _WORD
            length = int.from_bytes(file.read_at(_WORD, end))
            self._index = json.loads(file.read_at(min(length, end), end - length))

    def __getitem__(self, key: str) -> Array:
        kind, *numbers = self._index[key].split()
        start, size, *shape = map(int, numbers)
        with self._opened(mapped=size > _LARGEST_COPY) as file:
            file.seek(start)
            return np.frombuffer(file.read_buffer(size), kind).reshape(shape)

    @contextmanager
    def _opened(self, mapped: bool = False) -> Iterator[pa.NativeFile]:
        path, open_local = self._path, pa.memory_map if mapped else pa.OSFile
        try:
            with open_local(str(path)) if isinstance(path, Path) else path.open() as file:
                yield file
        except (OSError, ValueError, OverflowError, pa.ArrowException) as error:
            raise InputError(
                f"cannot read the working file {path}: {error}.\nRemove {self._folder}, and run "
                "the same command again. On Spark, every executor must reach that folder."
            ) from None

    def __iter__(self) -> Iterator[str]:
        return iter(self._index)

    def __len__(self) -> int:
        return len(self._index)
