"""Keyed pseudonyms. A plain hash is undone by trying every identifier; these need the key."""

import hmac
from pathlib import Path
from typing import Any

import polars as pl

from noisewall.errors import InputError
from noisewall.io.values import as_text, is_missing
from noisewall.privacy.local.key_file import key_from
from noisewall.protect.microdata.output import Protected, Protection
from noisewall.protect.microdata.records import Coded, Names

_BYTES = 16


def pseudonymise(
    data: Any, out: str | Path | None = None, *, columns: Names, key: str | Path
) -> Protected:
    """Replace the values of the `columns` by their HMAC-SHA-256 under the file `key`.

    The file is created if it is missing. One key gives one value the same pseudonym in every
    column and file, so links survive. Missing values stay as they are.
    """
    job, key = Protection.start(data, out), Path(key)
    columns = job.records.columns(columns, "--columns")
    if job.out is not None:
        _check_far_apart(key, job.out)
    secret, frame, counts = key_from(key, "pseudonyms"), job.records.frame, {}
    for name in columns:
        column = Coded.of(as_text(frame[name]).str.normalize("NFC"))
        stays = is_missing(column.values)
        pseudonyms = [
            text if stay else hmac.digest(secret, text.encode(), "sha256")[:_BYTES].hex()
            for text, stay in zip(column.values, stays.tolist(), strict=True)
        ]
        frame = frame.with_columns(pl.Series(name, pseudonyms, pl.String).gather(column.codes))
        counts[name] = int((~stays).sum())
    # Shows whether two files can be linked, and nothing about the key.
    settings = {"columns": columns, "key_id": key_from(key, "name of the key")[:8].hex()}
    return job.finish(frame, "pseudonymise", settings, {"pseudonyms": counts})


def _check_far_apart(key: Path, out: Path) -> None:
    """A folder is often handed over whole, with whatever its links lead to."""
    folder = out.parent.resolve()
    if key.resolve().is_relative_to(folder) or key.parent.resolve().is_relative_to(folder):
        raise InputError(
            f"the key {key} would lie in the folder of {out}, and could be published with it.\n"
            "Write the output to a folder of its own, or keep the key elsewhere."
        )
