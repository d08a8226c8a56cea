"""Each state's P.L. 94-171 redistricting files, in the 2020 layout."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np
import polars as pl

from noisewall.census.header import ALL_PEOPLE, FILE_ID, GeographyHeader
from noisewall.census.output import MARK, new_files, write_rows
from noisewall.census.pl94_files import LEVELS
from noisewall.census.segments import SEGMENTS, HousingCounts
from noisewall.census.source import CensusRelease
from noisewall.census.states import abbreviation
from noisewall.census.summaries import Summariser, Summary
from noisewall.census.units import Units
from noisewall.compute.arrays import Ints
from noisewall.io.storage import whole_file, writing_to

_KINDS = ["geo", *(f"{number:05}" for number in SEGMENTS)]


def export_pl94(release: str | Path, out: str | Path, *, progress: bool = False) -> list[Path]:
    """Write four files for each state of a finished release into `out`, and return their paths.

    The release needs the five levels and four attributes that `import_pl94` sets up.
    """
    source, out = CensusRelease.open(Path(release)), Path(out)
    units = source.units
    states = [abbreviation(code) for code in units.code("state", units.first_leaves("state")[:-1])]
    files = [[out / f"{state.lower()}{kind}2020.pl" for kind in _KINDS] for state in states]
    paths = [path for of_state in files for path in of_state]
    with new_files(paths, out / MARK, source.private), closing(source.people(progress)) as batches:
        homes = HousingCounts.of(units.geography)
        header = GeographyHeader.of(units, has_homes=homes.total is not None)
        summariser = Summariser(units, homes, batches)
        for index, state in enumerate(states):
            records = _records(header, state, _offsets(units, index), summariser.summaries(index))
            _write_by_level(files[index], records)
    return paths


def _offsets(units: Units, state: int) -> dict[str, int]:
    """By level, what turns a unit's number into its LOGRECNO, which counts from 1 in a state."""
    offsets, record = {}, 1
    for level in LEVELS:
        own = units.geography.descendants(
            units.depth("state"), units.depth(level), range(state, state + 1)
        )
        offsets[level] = record - own.start
        record += len(own)
    return offsets


def _records(
    header: GeographyHeader, state: str, offsets: dict[str, int], summaries: Iterator[Summary]
) -> Iterator[tuple[str, list[pl.DataFrame]]]:
    """A level, and some of its records for each of the four files."""
    for summary in summaries:
        level, units, fields = summary.level, summary.units, summary.fields
        numbers = np.arange(units.start, units.stop) + offsets[level]
        segments = [_segment(state, number, numbers, fields) for number in SEGMENTS]
        yield level, [header.records(state, level, units, numbers, fields), *segments]


def _segment(state: str, segment: int, numbers: Ints, fields: Ints) -> pl.DataFrame:
    leading = pl.repeat(f"{FILE_ID}|{state}|{ALL_PEOPLE}|{segment:02}", len(numbers), eager=True)
    columns = (leading, numbers, *fields[SEGMENTS[segment]])
    return pl.DataFrame({str(place): column for place, column in enumerate(columns)})


def _write_by_level(paths: list[Path], records: Iterator[tuple[str, list[pl.DataFrame]]]) -> None:
    """The files list larger units first, but those are summed last, so levels wait on disk."""
    folder = paths[0].parent
    with writing_to(folder), ExitStack() as stack:
        folder.mkdir(parents=True, exist_ok=True)
        waiting = {
            (path, level): stack.enter_context(tempfile.TemporaryFile(dir=folder))
            for path in paths
            for level in LEVELS
        }
        for level, frames in records:
            for path, frame in zip(paths, frames, strict=True):
                write_rows(waiting[path, level], frame, "|")
        for path in paths:
            with whole_file(path) as file:
                for level in LEVELS:
                    with waiting[path, level] as part:
                        part.seek(0)
                        shutil.copyfileobj(part, file)
