"""Where the records are, in sections that can be read side by side."""

import glob
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from noisewall.errors import InputError
from noisewall.files.table import Table, frame_table, read_batches, sections_of
from noisewall.files.text import UNICODE
from noisewall.locations import Location, Remote, is_uri, locate, size_of
from noisewall.spec.base import Source
from noisewall.spec.facts import Facts
from noisewall.spec.model import DataSection

_ROWS_IN_A_SECTION = 2_000_000
_BYTES_A_ROW = 20  # of a text file, roughly


@dataclass(frozen=True)
class FileSection:
    path: Location
    row_groups: range | None
    columns: list[str]
    source: Source
    rows: int  # roughly

    def batches(self) -> Iterator[Table]:
        return read_batches(self.path, self.columns, self.source, self.row_groups)


@dataclass(frozen=True)
class FrameSection:
    table: Table
    rows: int

    def batches(self) -> Iterator[Table]:
        return self.table.slices()


Section = FileSection | FrameSection


def find_sections(facts: Facts, folder: Path, data: Any = None) -> list[Section]:
    """Of the spec's own records, or of `data`: a table, or a path."""
    spec, source = facts.spec, facts.spec.data
    columns = [*spec.level_columns, *facts.schema.names, *filter(None, (source.count, source.id))]
    return sections_at(folder, careful(source), columns, data)


def careful(data: DataSection) -> Source:
    """One record could tip the guess of an encoding, and so decide which others are kept."""
    return unguessed(data) if data.unknown == "drop" or data.max_rows else data


def unguessed(source: Source) -> Source:
    return source.model_copy(update={"encoding": source.encoding or UNICODE})


def sections_at(
    folder: Path, source: Source, columns: list[str], data: Any = None
) -> list[Section]:
    columns = list(dict.fromkeys(columns))
    if data is not None and not isinstance(data, str | Path | Remote):
        table = frame_table(data, columns, source)
        firsts = range(0, max(table.frame.height, 1), _ROWS_IN_A_SECTION)
        frames = (table.frame.slice(first, _ROWS_IN_A_SECTION) for first in firsts)
        return [FrameSection(replace(table, frame=frame), frame.height) for frame in frames]
    if isinstance(data, Remote):
        paths: list[Location] = [data]
    else:
        start, pattern = (folder, source.path) if data is None else (Path(), str(data))
        paths = record_paths(start, pattern)
    sections: list[Section] = []
    for path in paths:
        runs = sections_of(path, _ROWS_IN_A_SECTION)
        rows = size_of(path) // _BYTES_A_ROW if len(runs) == 1 else _ROWS_IN_A_SECTION
        sections += [FileSection(path, run, columns, source, rows) for run in runs]
    return sections


def record_paths(folder: Path, pattern: str | None) -> list[Location]:
    if pattern is None:
        raise InputError('[data] has no path.\nAdd path = "..." for the records.')
    if is_uri(pattern):
        return _remote_paths(pattern)
    pattern = str(Path(pattern).expanduser())
    if (folder / pattern).exists() or not glob.has_magic(pattern):
        return [folder / pattern]
    matches = sorted(glob.glob(pattern, root_dir=folder, recursive=True))  # noqa: PTH207
    # A file that is reached twice would count its people twice.
    paths = {(folder / match).resolve(): folder / match for match in matches}
    return _files([*paths.values()], folder / pattern)


def _remote_paths(uri: str) -> list[Location]:
    whole = folder = locate(uri)
    steps: list[str] = []
    while "*" in str(folder):
        folder, steps = folder.parent, [folder.name, *steps]
    if not steps:
        return [whole]
    try:
        return _files(sorted(folder.glob("/".join(steps)), key=str), whole)
    except OSError as error:
        raise InputError(f"cannot read {folder}: {error}.\nCheck its path.") from None


def _files(matches: list[Location], pattern: Location) -> list[Location]:
    if not (files := [path for path in matches if path.is_file()]):
        raise InputError(f"no file matches {pattern}.\nCorrect the path in the spec.")
    return files
