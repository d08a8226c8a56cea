"""The one rule for when two keys name the same person or household."""

import numpy as np
import polars as pl

from noisewall.compute.arrays import Ints
from noisewall.io.values import MISSING_MARKS, as_text

_WHOLE_NUMBER = r"^(?:[+-]?0*(0)|(?:\+|(-))?0*([0-9]+))(?:\.0+)?$"


def unit_keys(values: pl.Series, exact: bool) -> pl.Series:
    """Return one spelling of each key, or null for none. It depends on that key alone.

    7, "+007" and "7.0" are one key, and so are texts that differ in their Unicode form. Unless the
    keys are `exact`, letter case does not count either, and a mark such as NA is no key. If all
    are whole numbers they come as such, which is faster, and cast to the same text.
    """
    text = values if values.dtype.is_integer() else as_text(values)
    if (numbers := text.cast(pl.Int64, strict=False)).null_count() == text.null_count():
        return numbers
    text = text.cast(pl.String)
    if text.str.len_bytes().sum() != text.str.len_chars().sum():
        text = text.str.normalize("NFKC").str.strip_chars()
        if not exact:  # This joins ẞ, ß and SS.
            text = text.str.to_lowercase().str.to_uppercase().str.normalize("NFKC")
    if not exact:
        text = text.str.to_lowercase()
        text = text.scatter(text.is_in(MISSING_MARKS).arg_true(), None)
    rows = (text < ":").arg_true()  # signs and digits sort before the colon
    return text.scatter(rows, text.gather(rows).str.replace(_WHOLE_NUMBER, "$1$2$3"))


def hashes(keys: pl.Series) -> tuple[Ints, Ints]:
    """Return the two halves of a 128-bit hash of each key, which stands for it in spills."""
    one, two = (keys.cast(pl.String).hash(seed).to_numpy().view(np.int64) for seed in (1, 2))
    return one, two
