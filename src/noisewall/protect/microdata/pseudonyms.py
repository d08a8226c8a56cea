"""Keyed pseudonyms. A plain hash is undone by trying every identifier; these need the key."""

import hmac
from pathlib import Path
from typing import Any

import polars as pl

from noisewall.errors import InputError
from noisewall.io.values import as_text, is_missing
from noisewall.privacy.local.key_file import key_from
from noisewall.protect.arguments import Names
from noisewall.protect.microdata.output import Protected, Protection
from noisewall.protect.values import Coded
from noisewall.spec.options import either

_BYTES = 16
_WHOLE = r"^(-?(?:0|[1-9]\d*))\.0$"


def pseudonymise(
    data: Any,
    out: str | Path | None = None,
    *,
    columns: Names,
    key_file: str | Path | None = None,
    key: str | Path | None = None,
) -> Protected:
    """Replace identifiers by their HMAC-SHA-256 under a secret key.

    One key gives one value the same pseudonym in every column and file, so links survive. 7 and 7.0
    are one value, and 007 is another. Missing values stay as they are.

    Args:
        data: The records, as a path, a data frame, or the result of another method.
        out: A new file for the result, such as a .csv or a .parquet. A note goes with it.
        columns: The columns of identifiers.
        key_file: The key's file. It is created if it is missing.
        key: Another name for `key_file`.

    Returns:
        A `Protected`, whose summary has the number of `pseudonyms` by column.

    Raises:
        InputError: The data or an option is wrong, the key would lie in the folder of `out`, or
            `out` exists.
        StorageError: A file cannot be written.

    Example:
        >>> import polars as pl
        >>> from noisewall import protect
        >>> people = pl.DataFrame({"id": [7, 8], "mother": [None, 7]})
        >>> safe = protect.pseudonymise(people, columns=["id", "mother"], key="survey.key").records
        >>> safe["id"][0] == safe["mother"][1]
        True
    """
    key = Path(either(key_file=key_file, key=key, required=True))
    records = Protection(data, out, columns)
    columns = records.columns(columns, "--columns")
    # A folder is often handed over whole, with whatever its links lead to.
    places = key.resolve(), key.parent.resolve()
    if out is not None and any(own.is_relative_to(Path(out).parent.resolve()) for own in places):
        raise InputError(
            f"the key {key} would lie in the folder of {out}, and could be published with it.\n"
            "Write the output to a folder of its own, or keep the key elsewhere."
        )
    secret, new, counts = key_from(key, "pseudonyms"), {}, {}
    for name in columns:
        # Programs write a whole number as 7.0 once its column has a missing value.
        column = Coded.of(as_text(records[name]).str.normalize("NFC").str.replace(_WHOLE, "$1"))
        stays = is_missing(column.values)
        pseudonyms = [
            text if stay else hmac.digest(secret, text.encode(), "sha256")[:_BYTES].hex()
            for text, stay in zip(column.values, stays.tolist(), strict=True)
        ]
        new[name] = pl.Series(pseudonyms, dtype=pl.String).gather(column.codes)
        counts[name] = int((~stays).sum())
    # The id shows whether two files can be linked, and nothing about the key.
    settings = {"columns": columns, "key_id": key_from(key, "name of the key")[:8].hex()}
    return records.finish(records.frame(new), "pseudonymise", settings, {"pseudonyms": counts})
