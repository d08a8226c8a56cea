"""Writing the results of the classical protections, which carry no formal guarantee."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import polars as pl

from noisewall.errors import InputError
from noisewall.io.storage import refuse_to_overwrite, whole_file
from noisewall.releases.publishing.tables import as_csv

__all__ = ["NOTICE", "check_destination", "note_beside", "write_unguaranteed"]

FORMAT_VERSION = 1
METADATA_KEY = "noisewall.protect"
NOTICE = "This output carries no formal privacy guarantee: it is not differentially private."


def note_beside(csv: Path) -> Path:
    return csv.with_name(csv.name + ".json")


def check_destination(out: Path) -> None:
    """Refuse a place for a result before any work is done for it."""
    suffix = out.suffix.lower()
    if suffix not in (".csv", ".parquet"):
        raise InputError(f"cannot tell the format of {out}.\nEnd its name with .csv or .parquet.")
    refuse_to_overwrite(out)
    if suffix == ".csv":
        refuse_to_overwrite(note_beside(out))


def write_unguaranteed(
    frame: pl.DataFrame,
    out: Path,
    method: str,
    settings: Mapping[str, Any],
    confidential: bool = False,
) -> None:
    """Write CSV with a note beside it, or Parquet with the note in its metadata.

    The note is published with the result, so `settings` must hold nothing confidential. A result
    that is `confidential` itself says so, and only its owner can read it.
    """
    check_destination(out)
    note = {"format": FORMAT_VERSION, "notice": NOTICE, "method": method, "settings": settings}
    if confidential:
        note["warning"] = "CONFIDENTIAL: do not publish this file."
    mode = 0o600 if confidential else 0o666
    text = json.dumps(note, indent=2, ensure_ascii=False, default=str) + "\n"
    if out.suffix.lower() == ".parquet":
        with whole_file(out, mode) as file:
            frame.write_parquet(file, metadata={METADATA_KEY: text})
        return
    with whole_file(out, mode) as file:
        file.write(as_csv(frame, private=True).encode())
        with whole_file(note_beside(out), mode) as beside:  # first, so that it is never missing
            beside.write(text.encode())
