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
    """Bundles of named arrays. A bundle's name is a path, whose folders group it with others."""

    folder: Location | None = None  # None for memory
    durable: bool = True
    _held: dict[str, Bundle] = field(default_factory=dict)

    def has(self, name: str) -> bool:
        return name in self._held if self.folder is None else self._path(self.folder, name).exists()

    def put(self, name: str, bundle: Bundle) -> None:
        if self.folder is None:
            self._held[name] = bundle
            return
        arrays = {key: np.asarray(array, order="C") for key, array in bundle.items()}
        index = {key: (n, a.dtype.str, a.shape) for n, (key, a) in enumerate(arrays.items())}
        schema = pa.schema([("bytes", pa.uint8())], {"arrays": json.dumps(index)})
        with (
            whole_file(self._path(self.folder, name), durable=self.durable) as file,
            pa.ipc.new_file(file, schema) as writer,
        ):
            for array in arrays.values():
                buffers = [None, pa.py_buffer(array.ravel().view(np.uint8))]
                column = pa.Array.from_buffers(pa.uint8(), array.nbytes, buffers)
                writer.write_batch(pa.record_batch([column], schema=schema))

    def get(self, name: str) -> Bundle:
        """The arrays must not be changed."""
        if self.folder is None:
            return self._held[name]
        return _StoredBundle(self._path(self.folder, name), self.folder)

    def clear(self, group: str | None = None) -> None:
        for name in [name for name in self._held if not group or name.startswith(f"{group}/")]:
            del self._held[name]
        if self.folder is not None:
            with writing_to(self.folder):
                remove_folder(self.folder / group if group else self.folder)

    @staticmethod
    def _path(folder: Location, name: str) -> Location:
        return folder / f"{name}.arrow"


class _StoredBundle(Bundle):
    """A record batch for each array, so that only those asked for are read."""

    def __init__(self, path: Location, array_store: Location) -> None:
        try:
            file = pa.memory_map(str(path)).read_buffer() if isinstance(path, Path) else path.open()
            self._reader = pa.ipc.open_file(file, options=pa.ipc.IpcReadOptions(use_threads=False))
        except (OSError, pa.ArrowException) as error:
            raise InputError(
                f"cannot read the working file {path}: {error}.\nRemove {array_store}, and "
                "run the same "
                "command again. On Spark, every executor must reach that folder."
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
