"""Where tasks leave arrays for later tasks: in memory, or in Arrow files that outlast a kill."""

import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa

from noisewall.compute.arrays import Array
from noisewall.errors import InputError
from noisewall.io.locations import Location, remove_folder
from noisewall.io.storage import whole_file, writing_to

Bundle = Mapping[str, Array]


@dataclass(frozen=True)
class ArrayStore:
    """Keeps bundles of named arrays. A bundle's name is a path, whose folders are its groups."""

    folder: Location | None = None  # None for memory
    durable: bool = True
    _held: dict[str, Bundle] = field(default_factory=dict)

    def has(self, name: str) -> bool:
        """Return whether a bundle of this name is stored."""
        return (self.folder / f"{name}.arrow").exists() if self.folder else name in self._held

    def put(self, name: str, bundle: Bundle) -> None:
        """Store a bundle, whole or not at all."""
        if self.folder is None:
            self._held[name] = bundle
            return
        arrays = {key: np.asarray(array, order="C") for key, array in bundle.items()}
        index = {key: (n, a.dtype.str, a.shape) for n, (key, a) in enumerate(arrays.items())}
        schema = pa.schema([("bytes", pa.uint8())], {"arrays": json.dumps(index)})
        with (
            whole_file(self.folder / f"{name}.arrow", durable=self.durable) as file,
            pa.ipc.new_file(file, schema) as writer,
        ):
            for array in arrays.values():
                buffers = [None, pa.py_buffer(array.ravel().view(np.uint8))]
                column = pa.Array.from_buffers(pa.uint8(), array.nbytes, buffers)
                writer.write_batch(pa.record_batch([column], schema=schema))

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
    """Reads an Arrow file with a record batch for each array, and only those asked for."""

    def __init__(self, folder: Location, name: str) -> None:
        path = folder / f"{name}.arrow"
        try:
            file = pa.memory_map(str(path)).read_buffer() if isinstance(path, Path) else path.open()
            self._reader = pa.ipc.open_file(file, options=pa.ipc.IpcReadOptions(use_threads=False))
        except (OSError, pa.ArrowException) as error:
            raise InputError(
                f"cannot read the working file {path}: {error}.\nRemove {folder}, and run the "
                "same command again. On Spark, every executor must reach that folder."
            ) from None
        self._index = json.loads(self._reader.schema.metadata[b"arrays"])

    def __getitem__(self, key: str) -> Array:
        number, kind, shape = self._index[key]
        content = self._reader.get_batch(number).column(0).buffers()[1] or b""
        return np.frombuffer(content, kind, math.prod(shape)).reshape(shape)

    def __iter__(self) -> Iterator[str]:
        return iter(self._index)

    def __len__(self) -> int:
        return len(self._index)
