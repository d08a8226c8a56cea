"""Households for the made-up state."""

import numpy as np
import polars as pl

from noisewall.compute.arrays import running_starts

HOUSEHOLDS_SPEC = """
[households]
key = "household"
max_size = 8
size_bands = [1, 2, 3, 5]

[households.attributes]
tenure = ["owned", "rented"]

[households.tables]
households = []
sizes = ["size"]
tenure = ["tenure", "size_band"]

[households.joined]
people_by_tenure = ["tenure"]
age_by_tenure = ["age", "tenure"]

[households.averages]
average_size = []

[[households.rules]]
where = { age = ["18-34", "35-64", "65+"] }
at_least = 1
"""


def in_households(records: pl.DataFrame, levels: list[str], draws: list[pl.Series]) -> pl.DataFrame:
    """Return the people who live at home, each with a household and its tenure.

    `draws` are three columns of uniform numbers. Children of a block with no adult are left out.
    """
    is_adult = pl.col("age") != "0-17"
    people = records.with_columns(founds=draws[0], joins=draws[1], rents=draws[2])
    people = people.filter(pl.col("residence") == "household").filter(is_adult.any().over(levels))
    is_head = is_adult & ((pl.col("founds") < 0.55) | (is_adult.cum_sum().over(levels) == 1))
    people = people.with_columns(head=is_head).sort([*levels, "head"], maintain_order=True)

    block = people.select(pl.struct(levels).rle_id()).to_series().to_numpy()
    head = people["head"].to_numpy()
    heads = np.bincount(block, head).astype(np.int64)
    household = running_starts(heads)[block] + people["joins"].to_numpy() * heads[block]
    household = np.where(head, np.cumsum(head) - 1, household.astype(np.int64))
    rents = people.select(pl.col("rents") < 0.25 + 0.4 * (pl.col("age") == "18-34")).to_series()
    tenure = pl.Series(["owned", "rented"]).gather(rents.filter(head).cast(pl.Int8))
    return people[records.columns].with_columns(household=household, tenure=tenure[household])
