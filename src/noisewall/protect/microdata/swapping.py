"""Geographic swapping: pairs of like households in different places exchange their places."""

from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from noisewall.compute.arrays import Ints, classify, running_starts
from noisewall.errors import log
from noisewall.privacy.records.keys import unit_keys
from noisewall.protect.arguments import Names, check_apart
from noisewall.protect.microdata.output import Protected, Protection
from noisewall.protect.microdata.randomness import RandomChoices
from noisewall.protect.microdata.records import Microdata
from noisewall.protect.values import Coded
from noisewall.spec.options import either, number_within

_MAX_CATEGORIES = 200  # by serial numbers or amounts, everyone would be unique


def swap(
    data: Any,
    out: str | Path | None = None,
    *,
    places: Names,
    swap_rate: float | None = None,
    rate: float | None = None,
    household: str | None = None,
    match: Names = (),
    risk: Names = (),
    seed: int | None = None,
) -> Protected:
    """Exchange the places of like households.

    The old order and keys would give the moves away. So the records come out sorted by place, and
    the households are shuffled within it and numbered anew.

    Args:
        data: The records, as a path, a data frame, or the result of another method.
        out: A new file for the result, such as a .csv or a .parquet. A note goes with it.
        places: Every column that says where a household lives.
        swap_rate: The share of the households to move.
        rate: Another name for `swap_rate`.
        household: The column of the households' keys. Without it, each record is a household.
        match: Partners have as many members as each other with each combination of these columns,
            so every place keeps its total and those counts.
        risk: Households go first whose rarest member is rarest in their place by these columns. By
            default they are all others with up to 200 values.
        seed: A number that makes the result repeatable, and NOT PRIVATE.

    Returns:
        A `Protected`, whose summary has the numbers of `households`, `households_moved`,
        `records_moved`, `unique_households` and `unique_households_moved`.

    Raises:
        InputError: The data or an option is wrong, or `out` exists.
        StorageError: A file cannot be written.

    Example:
        >>> import polars as pl
        >>> from noisewall import protect
        >>> people = pl.DataFrame({"town": ["Ash", "Elm"], "age": [21, 64]})
        >>> protect.swap(people, places="town", rate=1).records.rows()
        [('Ash', 64), ('Elm', 21)]
    """
    rate = either(swap_rate=swap_rate, rate=rate, required=True)
    number_within("--swap-rate", rate, 0, 1)
    records, randomness = Protection(data, out, places, household, match, risk), RandomChoices(seed)
    places, match = records.columns(places, "--places"), records.columns(match)
    keys = records.columns(() if household is None else household)
    check_apart(household=keys, places=places)
    check_apart(household=keys, match=match)
    place = records.classes(places)
    households, heads = _households(records, place, keys)

    others = (name for name in records.header if name not in (*places, *keys))
    risk = records.columns(risk) or [n for n in others if records[n].n_unique() <= _MAX_CATEGORIES]
    alike = classify((place, records.classes(risk)), len(place))[0]
    rarity = np.full(len(heads), len(place))  # how many in its place are like its rarest member
    np.minimum.at(rarity, households, np.bincount(alike)[alike])

    kinds = _compositions(households, records.classes(match), heads)
    pairs = round(rate * len(heads)) // 2
    partner = _partners(kinds, place[heads], randomness.order(rarity), pairs, randomness)
    moved = partner != np.arange(len(heads))
    if moved.sum() < 2 * pairs:
        found = f"{moved.sum():,} of the {2 * pairs:,} households"
        log.warning("Only %s to be moved found a partner in another place.", found)

    # All members take their place from one record, so that no spelling of it shows who moved.
    source = classify([place], len(place))[1][place[heads[partner]]]
    numbers = np.argsort(randomness.order(place[source]))[households] + 1
    new = {name: records[name].gather(source[households]) for name in places}
    frame = records.frame(new | dict.fromkeys(keys, pl.Series(numbers)))
    summary = {
        "households": len(moved),
        "households_moved": int(moved.sum()),
        "records_moved": int(moved[households].sum()),
        "unique_households": int((rarity == 1).sum()),
        "unique_households_moved": int((moved & (rarity == 1)).sum()),
    }
    # The rate and the columns of risk stay out of the note: they tell an attacker whom to trust.
    settings = {"places": places, "match": match}
    return records.finish(frame[numbers.argsort(kind="stable")], "swap", settings, summary, seed)


def _households(records: Microdata, place: Ints, keys: list[str]) -> tuple[Ints, Ints]:
    """Return each record's household, and each household's first record.

    A key need only be distinct within its place. A record without one lives alone.
    """
    rows = np.arange(len(records))
    if not keys:
        return rows, rows
    codes = Coded.by_meaning(unit_keys(records[keys[0]], exact=False)).codes
    return classify((place, np.where(codes > 0, codes, -rows)), len(rows))


def _compositions(households: Ints, members: Ints, heads: Ints) -> Ints:
    """Return labels that are equal for households with as many members of each kind."""
    if len(heads) == len(members):
        return members[heads]
    frame = pl.DataFrame({"household": households, "member": members}).sort("household", "member")
    lists = frame.group_by("household", maintain_order=True).agg(pl.col("member").cast(pl.String))
    return Coded.of(lists["member"].list.join(" ")).codes


def _partners(
    kinds: Ints, places: Ints, queue: Ints, pairs: int, randomness: RandomChoices
) -> Ints:
    """Return each household's partner, or itself. Those early in the queue choose first.

    In each round, as many as are still needed propose to a free household of their kind in another
    place. A proposal stands unless an earlier one involves either side.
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
