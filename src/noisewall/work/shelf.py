"""Where tasks leave arrays for later tasks: in memory, or in Arrow files that outlast a kill."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from noisewall.arrays import Array
from noisewall.errors import InputError
from noisewall.locations import Location, remove_folder
from noisewall.storage import whole_file, writing_to

Bundle = Mapping[str, Array]


@dataclass(frozen=True)
class Shelf:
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
        arrays = {key: np.asarray(array) for key, array in bundle.items()}
        columns = [
            pa.LargeListArray.from_arrays([0, array.size], pa.array(array.ravel()))
            for array in arrays.values()
        ]
        shapes = {"shapes": json.dumps([array.shape for array in arrays.values()])}
        batch = pa.record_batch(columns, list(arrays), metadata=shapes)
        with (
            whole_file(self._path(self.folder, name), durable=self.durable) as file,
            pa.ipc.new_file(file, batch.schema) as writer,
        ):
            writer.write_batch(batch)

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
    """A batch of one row, with a list for each array. Only the arrays asked for are read."""

    def __init__(self, path: Location, shelf: Location) -> None:
        try:
            self._file: Any = pa.memory_map(str(path)) if isinstance(path, Path) else path.open()
            reader = pa.ipc.open_file(self._file, options=_options())
            self._mapped = reader.get_batch(0) if isinstance(path, Path) else None
        except (OSError, pa.ArrowException) as error:
            raise InputError(
                f"cannot read the working file {path}: {error}.\nRemove {shelf}, and run the same "
                "command again. On Spark, every executor must reach that folder."
            ) from None
        self._places = {key: place for place, key in enumerate(reader.schema.names)}
        self._shapes = json.loads(reader.schema.metadata[b"shapes"])

    def __getitem__(self, key: str) -> Array:
        place = self._places[key]
        if self._mapped is not None:
            column = self._mapped.column(place)
        else:
            column = pa.ipc.open_file(self._file, options=_options([place])).get_batch(0).column(0)
        return column.values.to_numpy(zero_copy_only=False).reshape(self._shapes[place])

    def __iter__(self) -> Iterator[str]:
        return iter(self._places)

    def __len__(self) -> int:
        return len(self._places)


def _options(columns: list[int] | None = None) -> Any:
    return pa.ipc.IpcReadOptions(included_fields=columns, use_threads=False)
