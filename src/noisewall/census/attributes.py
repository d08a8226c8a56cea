"""The four attributes of the Bureau's layouts, and where a release keeps them."""

import numpy as np
import polars as pl

from noisewall.compute.arrays import Ints
from noisewall.errors import InputError, listing
from noisewall.spec.schema import Schema
from noisewall.spec.spelling import as_text

VALUES = {"hhgq": range(8), "voting_age": range(2), "hispanic": range(2), "race": range(1, 64)}
SHAPE = tuple(map(len, VALUES.values()))  # a cell is a place in an array of this shape

_YES_OR_NO = {"false": 0, "true": 1}


def recoding(schema: Schema, name: str) -> tuple[pl.Series, Ints]:
    """Return the categories of the column that gives an attribute, and each one's place in it."""
    allowed = VALUES[name]
    declaration = f"{name} = {{ from = {allowed[0]}, to = {allowed[-1]} }} under [attributes]"
    advice = f"Export a release whose spec has {declaration}, or such a grouping."
    if name not in (names := [dimension.name for dimension in schema.dimensions]):
        raise InputError(
            f'the release has no attribute "{name}", which the Census Bureau\'s layouts need. '
            f"It has: {listing(names)}.\n{advice}"
        )
    attribute = schema.dimensions[schema.index(name)]
    spellings = {f"{value:0{width}}": value for value in allowed for width in (1, 2)}
    spellings |= _YES_OR_NO if len(allowed) == 2 else {}
    texts = ["empty" if value is None else as_text(value) for value in attribute.categories]
    if strange := [text for text in texts if text not in spellings]:
        raise InputError(
            f'attribute "{name}" has categories with no code in the Census Bureau\'s layouts: '
            f"{listing(strange)}.\n{advice}"
        )
    values = np.array([spellings[text] for text in texts])
    source = schema.attributes[schema.index(schema.source_of(name))]
    return source.column(), values[schema.group_of_category(name)] - allowed.start
