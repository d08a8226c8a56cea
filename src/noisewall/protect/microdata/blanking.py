"""Local suppression: emptying single values until every record looks like k - 1 others.

Finding the fewest is NP-hard. Records at risk try to lose one value, then two, and so on.
"""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from noisewall.compute.arrays import Ints, Mask, classify, running_starts
from noisewall.errors import InputError
from noisewall.protect.microdata.classes import Classes, quasi_codes
from noisewall.protect.microdata.output import Protected, Protection
from noisewall.protect.microdata.records import Names, check_k

_MAX_SETS_OF_A_SIZE = 130  # all of them, for up to 9 columns


def blank(
    data: Any,
    out: str | Path | None = None,
    *,
    quasi: Names,
    k: int,
    missing: str = "category",
    spare: Names = (),
) -> Protected:
    """Empty values of the columns `quasi` until every record matches `k` records.

    An empty value is a "category" of its own, or a "wildcard" that matches every value. Columns
    with many values are emptied first, and those in `spare` only when no others will do.
    """
    job = Protection.start(data, out)
    records = job.records
    quasi, spare = records.columns(quasi, "--quasi"), records.columns(spare)
    if strays := [name for name in spare if name not in quasi]:
        raise InputError(f'--spare names "{strays[0]}", which is not in --quasi.\nAdd it there.')
    check_k(k, records)
    codes = np.array(quasi_codes(records.frame, quasi, missing))
    by_variety = np.argsort(-codes.max(axis=1), kind="stable").tolist()
    rounds = _rounds(by_variety, [index for index in by_variety if quasi[index] in spare])
    left = (
        _as_wildcards(codes, k, rounds) if missing == "wildcard" else _as_values(codes, k, rounds)
    )

    emptied = dict(zip(quasi, left != codes, strict=True))
    frame = records.frame
    frame = frame.with_columns(
        frame[name].zip_with(pl.Series(~rows), frame[name].clear(len(frame)))
        for name, rows in emptied.items()
    )
    reached = int(Classes.of(quasi_codes(frame, quasi, missing), missing).sizes().min())
    if reached < k:
        raise RuntimeError("the records with emptied values are not k-anonymous")
    summary = {
        "k": reached,
        "records_changed": int((left != codes).any(axis=0).sum()),
        "values_emptied": {name: int(rows.sum()) for name, rows in emptied.items()},
    }
    return job.finish(frame, "blank", {"quasi": quasi, "k": k, "missing": missing}, summary)


_Rounds = Iterator[list[list[int]]]


def _rounds(columns: list[int], spared: list[int]) -> _Rounds:
    """Sets of columns to empty. Those of one round are equally large, and the last has all."""
    free = [column for column in columns if column not in spared]
    for size in range(1, len(free) + 1):
        yield _sets(free, size)
    for size in range(1, len(columns) + 1 if spared else 0):
        yield [own for own in _sets(spared + free, size) if own[0] in spared]


def _sets(columns: list[int], size: int) -> list[list[int]]:
    sets = itertools.islice(itertools.combinations(columns, size), _MAX_SETS_OF_A_SIZE)
    return [list(own) for own in sets]


def _without(codes: Ints, emptied: list[int]) -> Ints:
    """Classes of rows by the other columns."""
    return classify(np.delete(codes, emptied, axis=0), codes.shape[1])[0]


def _as_values(codes: Ints, k: int, rounds: _Rounds) -> Ints:
    """Records at risk lose the same values together, if they then make up a class of k."""
    classes = Classes.of(list(codes))
    rows, weights = codes[:, classes.firsts], classes.members()
    at_risk = weights < k
    for emptied in itertools.chain.from_iterable(rounds):
        if not at_risk.any():
            break
        near = np.flatnonzero(at_risk | ~rows[emptied].any(axis=0))
        groups = _without(rows[:, near], emptied)
        saved = near[np.bincount(groups, weights[near])[groups] >= k]
        rows[np.ix_(np.array(emptied), saved)], at_risk[saved] = 0, False
    left = rows[:, classes.of_record]
    return _with_company(left, at_risk[classes.of_record], k) if at_risk.any() else left


def _with_company(codes: Ints, at_risk: Mask, k: int) -> Ints:
    """The last few at risk lose all their values, and so do enough others to make up k."""
    classes = Classes.of(list(codes)).of_record
    sizes = np.bincount(classes)[classes]
    filled = (codes > 0).sum(axis=0)
    spare = np.flatnonzero(_place_in(classes) >= k)
    needed = k - int(at_risk.sum())
    if len(spare) >= needed:
        company = spare[np.argsort(filled[spare], kind="stable")[:needed]]
    else:  # a whole class, then
        cheapest = np.argmin(np.where(at_risk, np.inf, sizes * filled))
        company = np.flatnonzero(classes == classes[cheapest])
    codes[:, at_risk] = codes[:, company] = 0
    return codes


def _as_wildcards(codes: Ints, k: int, rounds: _Rounds) -> Ints:
    """Among k or more that agree on the other columns, k - 1 wildcards give everyone k matches.

    An emptied value still matches all that it did, so no step undoes an earlier one.
    """
    left, start = codes.copy(), Classes.of(list(codes))
    rows, weights = codes[:, start.firsts], start.members()
    for sets in rounds:
        classes = Classes.of(list(left), "wildcard")
        matches = classes.sizes()[classes.of_record]
        at_risk = np.argsort(matches, kind="stable")[: (matches < k).sum()]
        if not len(at_risk):
            break
        for emptied in sets:
            groups = _without(rows, emptied)
            own = groups[start.of_record[at_risk]]
            is_saved = np.bincount(groups, weights)[own] >= k
            left[np.ix_(np.array(emptied), at_risk[is_saved & (_place_in(own) < k - 1)])] = 0
            if not len(at_risk := at_risk[~is_saved]):
                break
    return left


def _place_in(groups: Ints) -> Ints:
    """How many earlier items are in the same group."""
    places = np.argsort(np.argsort(groups, kind="stable"))
    return places - running_starts(np.bincount(groups))[groups]
