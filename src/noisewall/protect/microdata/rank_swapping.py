"""Rank swapping: each number changes places with one of nearly the same rank."""

from pathlib import Path
from typing import Any

import numpy as np

from noisewall.compute.arrays import Ints
from noisewall.errors import InputError
from noisewall.protect.arguments import Names
from noisewall.protect.microdata.output import Protected, Protection
from noisewall.protect.microdata.randomness import RandomChoices
from noisewall.protect.microdata.records import as_floats
from noisewall.spec.options import number_within


def rank_swap(
    data: Any,
    out: str | Path | None = None,
    *,
    columns: Names,
    window: float,
    seed: int | None = None,
) -> Protected:
    """Exchange each number or date with one of nearly the same rank.

    Each column keeps exactly its values. Missing ones stay where they are, and ties have their
    ranks in random order.

    Args:
        data: The records, as a path, a data frame, or the result of another method.
        out: A new file for the result, such as a .csv or a .parquet. A note goes with it.
        columns: The columns of numbers or dates. Each is swapped on its own.
        window: How far apart two ranks may be, as a share of the column's values.
        seed: A number that makes the result repeatable, and NOT PRIVATE.

    Returns:
        A `Protected`, whose summary has the `values_changed` by column.

    Raises:
        InputError: The data or an option is wrong, the window is less than one rank, or `out`
            exists.
        StorageError: A file cannot be written.

    Example:
        >>> import polars as pl
        >>> from noisewall import protect
        >>> people = pl.DataFrame({"age": [21, 23, 60, 64], "job": ["vet", "vet", "vet", "cook"]})
        >>> protect.rank_swap(people, columns="age", window=0.25).records["age"].to_list()
        [23, 21, 64, 60]
    """
    number_within("--window", window, 0, 1)
    records, randomness = Protection(data, out, columns), RandomChoices(seed)
    columns, new, changed = records.columns(columns, "--columns"), {}, {}
    for name in columns:
        dates = records.dates_if_any(name)
        numbers = records.numbers(name) if dates is None else as_floats(dates)
        ranked = randomness.order(numbers)[: np.isfinite(numbers).sum()]
        if (reach := int(round(window * len(ranked), 6))) < 1:
            raise InputError(
                f'--window {window:g} is less than one rank among the {len(ranked):,} numbers of "'
                f'{name}", so nothing would be swapped.\nWiden it.'
            )
        source = np.arange(len(records))
        source[ranked] = ranked[_partners(randomness.words(len(ranked)), reach)]
        new[name] = records[name].gather(source)
        changed[name] = int((numbers[source] != numbers)[ranked].sum())
    summary = {"values_changed": changed}
    return records.finish(records.frame(new), "rank_swap", {"columns": columns}, summary, seed)


def _partners(draws: Ints, reach: int) -> list[int]:
    """Return each rank's partner. From the lowest up, each takes a free one within `reach`."""
    size = len(draws)
    partner, slot = list(range(size)), list(range(size))
    free = list(range(min(reach, size)))  # in no order; `slot` says where each one is

    def take(rank: int) -> None:
        if (last := free.pop()) != rank:
            free[slot[rank]], slot[last] = last, slot[rank]

    for rank, draw in enumerate(draws.tolist()):
        if rank + reach < size:
            slot[rank + reach] = len(free)
            free.append(rank + reach)
        if partner[rank] == rank:
            take(rank)
            if free:
                take(other := free[draw % len(free)])
                partner[rank], partner[other] = other, rank
    return partner
