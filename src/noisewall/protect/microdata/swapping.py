"""Geographic swapping: pairs of like households in different places exchange their places."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from noisewall.compute.arrays import Ints, Mask, classify, running_starts
from noisewall.protect.microdata.output import Protected, Protection
from noisewall.protect.microdata.randomness import RandomChoices
from noisewall.protect.microdata.records import Coded, Microdata, Names, check_apart, check_share

_log = logging.getLogger("noisewall")

_MAX_CATEGORIES = 200  # by serial numbers or amounts, everyone would be unique


@dataclass(frozen=True)
class Swapped:
    """The records in their old order, which gives the moves away, so not for publishing."""

    frame: pl.DataFrame
    households: Ints  # of each record
    moved: Mask  # of each household
    rarest: Mask  # the households with a member who is unique in their place


def swap(
    data: Any,
    out: str | Path | None = None,
    *,
    places: Names,
    rate: float,
    household: str | None = None,
    match: Names = (),
    risk: Names = (),
    seed: int | None = None,
) -> Protected:
    """Move the share `rate` of households, by exchanging the columns `places` within pairs.

    Partners have as many members as each other with each combination of `match`, so every place
    keeps its total and those counts. Households go first whose rarest member is rarest in their
    place, by the columns `risk` (default: all others with up to 200 values). Without a `household`
    key, each record is a household.

    The old order and keys would give the moves away. So the records come out sorted by place,
    and the households are shuffled within it and numbered anew.
    """
    job, randomness = Protection.start(data, out), RandomChoices(seed)
    records = job.records
    places, match = records.columns(places, "--places"), records.columns(match)
    household = None if household is None else records.column(household)
    swapped = swap_places(
        records, places, rate, randomness, household, match, records.columns(risk)
    )

    frame, households = swapped.frame, swapped.households
    place = np.zeros(len(swapped.moved), np.int64)
    place[households] = classify((Coded.of(frame[name]).codes for name in places), len(frame))[0]
    numbers = np.argsort(randomness.order(place))[households] + 1
    if household is not None:
        frame = frame.with_columns(pl.Series(household, numbers))
    summary = {
        "households": len(swapped.moved),
        "households_moved": int(swapped.moved.sum()),
        "records_moved": int(swapped.moved[households].sum()),
        "unique_households": int(swapped.rarest.sum()),
        "unique_households_moved": int((swapped.rarest & swapped.moved).sum()),
    }
    # The rate and the columns of risk stay out of the note: they tell an attacker whom to trust.
    settings = {"places": places, "match": match}
    return job.finish(frame[np.argsort(numbers, kind="stable")], "swap", settings, summary, seed)


def swap_places(
    records: Microdata,
    places: Sequence[str],
    rate: float,
    randomness: RandomChoices,
    household: str | None = None,
    match: Sequence[str] = (),
    risk: Sequence[str] = (),
) -> Swapped:
    check_share("--rate", rate)
    keys = [] if household is None else [household]
    check_apart(household=keys, places=places)
    check_apart(household=keys, match=match)
    frame, size = records.frame, len(records)
    place = records.classes(places)
    households, heads = _households(records, place, household)

    others = (column for column in frame if column.name not in (*places, *keys))
    risk = risk or [column.name for column in others if column.n_unique() <= _MAX_CATEGORIES]
    alike = classify((place, records.classes(risk)), size)[0]
    rarity = np.full(len(heads), size)
    np.minimum.at(rarity, households, np.bincount(alike)[alike])

    kinds = _compositions(households, records.classes(match), heads)
    pairs = round(rate * len(heads)) // 2
    partner = _partners(kinds, place[heads], randomness.order(rarity), pairs, randomness)
    moved = partner != np.arange(len(heads))
    if moved.sum() < 2 * pairs:
        _log.warning(
            "Only %s of the %s households to be moved found a partner in another place.",
            f"{moved.sum():,}",
            f"{2 * pairs:,}",
        )
    source = np.where(moved[households], heads[partner[households]], np.arange(size))
    frame = frame.with_columns(frame[name].gather(source) for name in places)
    return Swapped(frame, households, moved, rarity == 1)


def _households(records: Microdata, place: Ints, key: str | None) -> tuple[Ints, Ints]:
    """Each record's household, and each household's first record.

    A key need only be distinct within its place. A record without one lives alone.
    """
    rows = np.arange(len(records))
    if key is None:
        return rows, rows
    codes = records.coded(key).codes
    return classify((place, np.where(codes > 0, codes, -rows)), len(rows))


def _compositions(households: Ints, members: Ints, heads: Ints) -> Ints:
    """Equal for households with the same number of members of each kind."""
    if len(heads) == len(members):
        return members[heads]
    frame = pl.DataFrame({"household": households, "member": members}).sort("household", "member")
    lists = frame.group_by("household", maintain_order=True).agg(pl.col("member").cast(pl.String))
    return Coded.of(lists["member"].list.join(" ")).codes


def _partners(
    kinds: Ints, places: Ints, queue: Ints, pairs: int, randomness: RandomChoices
) -> Ints:
    """Each household's partner, or itself. Those early in the queue choose first.

    In each round, as many as are still needed propose to a free household of their kind in
    another place. A proposal stands unless an earlier one involves either side.
    """
    size = len(kinds)
    partner, is_free = np.arange(size), np.ones(size, bool)
    cells = classify((kinds, places), size)[0]  # numbered by kind, and then by place
    free = np.argsort(cells, kind="stable")
    while pairs:
        free = free[is_free[free]]
        in_kind = np.bincount(kinds[free], minlength=kinds.max() + 1)
        in_cell = np.bincount(cells[free], minlength=cells.max() + 1)
        choices = in_kind[kinds] - in_cell[cells]
        queue = queue[is_free[queue] & (choices[queue] > 0)]
        if not len(queue):
            break
        askers = queue[:pairs]
        drawn = running_starts(in_kind)[kinds[askers]] + randomness.below(choices[askers])
        own = cells[askers]
        asked = free[drawn + in_cell[own] * (drawn >= running_starts(in_cell)[own])]

        turns, earliest = np.arange(len(askers)), np.full(size, size)
        earliest[askers] = turns
        np.minimum.at(earliest, asked, turns)
        stands = (earliest[askers] == turns) & (earliest[asked] == turns)
        askers, asked = askers[stands], asked[stands]
        partner[askers], partner[asked] = asked, askers
        is_free[askers] = is_free[asked] = False
        pairs -= len(askers)
    return partner
