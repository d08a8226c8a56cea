"""What the functions that protect tables share at their two ends."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import polars as pl

from noisewall.errors import InputError
from noisewall.protect.notes import check_destination, note_beside, write_unguaranteed
from noisewall.protect.tables.layout import Shape, columns_of, describe

Place = str | os.PathLike[str]


def check_outputs(
    shapes: list[Shape],
    headings: Iterable[str],
    *places: Place | None,
    key_file: Place | None = None,
) -> None:
    """Refuse, before any work, what could not be written."""
    taken = columns_of(shapes)
    for heading in headings:
        if heading in taken:
            raise InputError(
                f'the result would have two columns named "{heading}".\nRename yours in the file.'
            )
        taken.append(heading)
    paths = [Path(place) for place in places if place is not None]
    files = [*paths, *map(note_beside, paths), *([Path(key_file)] if key_file else [])]
    if len({file.resolve() for file in files}) < len(files):
        raise InputError(
            "two of the files to write have the same name.\nGive each output its own name."
        )
    for path in paths:
        check_destination(path)


def write(
    frame: pl.DataFrame,
    out: Place | None,
    method: str,
    shapes: list[Shape],
    settings: Mapping[str, Any],
    confidential: bool = False,
) -> None:
    if out is not None:
        settings = {"tables": list(map(describe, shapes)), **settings}
        write_unguaranteed(frame, Path(out), method, settings, confidential=confidential)
