"""Rank swapping: each number changes places with one of nearly the same rank."""

from pathlib import Path
from typing import Any

import numpy as np

from noisewall.compute.arrays import Ints
from noisewall.errors import InputError
from noisewall.protect.microdata.output import Protected, Protection
from noisewall.protect.microdata.randomness import RandomChoices
from noisewall.protect.microdata.records import Names, check_share


def rank_swap(
    data: Any,
    out: str | Path | None = None,
    *,
    columns: Names,
    window: float,
    seed: int | None = None,
) -> Protected:
    """In each of the `columns`, exchange values whose ranks differ by at most the share `window`.

    Each column keeps exactly its values. Missing ones stay where they are, and ties have their
    ranks in random order.
    """
    check_share("--window", window)
    job, randomness = Protection.start(data, out), RandomChoices(seed)
    records, frame = job.records, job.records.frame
    columns, changed = records.columns(columns, "--columns"), {}
    for name in columns:
        numbers = records.numbers(name)
        ranked = randomness.order(numbers)[: np.isfinite(numbers).sum()]
        if (reach := int(round(window * len(ranked), 6))) < 1:
            raise InputError(
                f'--window {window:g} is less than one rank among the {len(ranked):,} numbers of "'
                f'{name}", so nothing would be swapped.\nWiden it.'
            )
        source = np.arange(len(records))
        source[ranked] = ranked[_partners(randomness.words(len(ranked)), reach)]
        frame = frame.with_columns(frame[name].gather(source))
        changed[name] = int((numbers[source] != numbers)[ranked].sum())
    return job.finish(frame, "rank_swap", {"columns": columns}, {"values_changed": changed}, seed)


def _partners(draws: Ints, reach: int) -> list[int]:
    """From the lowest rank up, each free one takes a free partner among the next `reach`."""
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
