"""k-anonymity, with l-diversity or t-closeness, by making values less exact."""

import math
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from noisewall.compute.arrays import Ints
from noisewall.errors import InputError
from noisewall.protect.microdata.classes import Classes, quasi_codes
from noisewall.protect.microdata.diversity import Sensitive
from noisewall.protect.microdata.hierarchies import Hierarchies, Hierarchy, find_hierarchies
from noisewall.protect.microdata.lattice import best_levels
from noisewall.protect.microdata.mondrian import axis_of, partition
from noisewall.protect.microdata.output import Protected, Protection
from noisewall.protect.microdata.records import (
    Microdata,
    Names,
    check_apart,
    check_choice,
    check_k,
    check_share,
)
from noisewall.protect.microdata.requirement import Requirement


def generalise(
    data: Any,
    out: str | Path | None = None,
    *,
    quasi: Names,
    k: int,
    method: str = "optimal",
    hierarchies: Hierarchies = None,
    suppress: float = 0,
    sensitive: Names = (),
    l: float | None = None,  # noqa: E741
    entropy: bool = False,
    c: float | None = None,
    t: float | None = None,
    distance: str | None = None,
) -> Protected:
    """Make every record look like `k` - 1 others on the columns `quasi`.

    The method "optimal" takes one level of each column's hierarchy, and may leave out the share
    `suppress` of the records. No other choice has less discernibility. "mondrian" describes each
    small group by its own ranges and lists, and keeps every record.

    In each class, each `sensitive` column also has `l` values: distinct ones, by `entropy`, or
    recursively with the constant `c`. Or its mix is within `t` of the published file's, by the
    `distance` "equal" or "ordered" (the default for numbers).
    """
    check_choice("--method", method, ("optimal", "mondrian"))
    check_share("--suppress", suppress)
    if suppress and method == "mondrian":
        raise InputError("Mondrian leaves no record out.\nUse --suppress with --method optimal.")
    job = Protection.start(data, out)
    records = job.records
    quasi, sensitive = records.columns(quasi, "--quasi"), records.columns(sensitive)
    check_apart(quasi=quasi, sensitive=sensitive)
    check_k(k, records)
    columns = [Sensitive.read(records, name) for name in sensitive]
    requirement = Requirement(k, columns, l, entropy, c, t, distance)
    sources = find_hierarchies(records, quasi, hierarchies)
    given = {
        name: Hierarchy.read(records, name, sources[name]) for name in quasi if name in sources
    }

    settings = {"quasi": quasi, "method": method} | requirement.settings()
    if method == "mondrian":
        frame, rows, summary = _by_mondrian(records, quasi, given, requirement)
    else:
        frame, rows, summary = _by_levels(records, quasi, given, requirement, suppress)
    summary = _verified(frame, rows, quasi, requirement, len(records)) | summary
    return job.finish(frame, "generalise", settings, summary)


_Result = tuple[pl.DataFrame, Ints, dict[str, Any]]  # the records, their old rows, and a summary


def _by_levels(
    records: Microdata,
    quasi: list[str],
    given: dict[str, Hierarchy],
    requirement: Requirement,
    suppress: float,
) -> _Result:
    ladders = [given.get(name) or Hierarchy.made_up(records, name) for name in quasi]
    max_left_out = min(math.floor(Fraction(str(suppress)) * len(records)), len(records) - 1)
    solution = best_levels(ladders, requirement, max_left_out)
    frame = records.frame.with_columns(
        ladder.levels[level].gather(ladder.codes).alias(name)
        for name, ladder, level in zip(quasi, ladders, solution.levels, strict=True)
        if level
    )
    summary = {
        "records_left_out": int((~solution.kept).sum()),
        "levels": dict(zip(quasi, solution.levels, strict=True)),
    }
    return frame.filter(solution.kept), np.flatnonzero(solution.kept), summary


def _by_mondrian(
    records: Microdata, quasi: list[str], given: dict[str, Hierarchy], requirement: Requirement
) -> _Result:
    axes = {name: axis_of(records, name, given.get(name)) for name in quasi}
    parts = partition(list(axes.values()), requirement)
    labels = (axis.labels(parts).gather(parts).alias(name) for name, axis in axes.items())
    return records.frame.with_columns(labels), np.arange(len(records)), {}


def _verified(
    frame: pl.DataFrame, rows: Ints, quasi: list[str], requirement: Requirement, size: int
) -> dict[str, Any]:
    """Measured again on the values that will be published.

    Wildcards only join classes, which harms none of k, l and t. So this covers both meanings.
    """
    classes, ones = Classes.of(quasi_codes(frame, quasi, "category")), np.ones_like(rows)
    if not requirement.met(classes.of_record, rows, ones, requirement.overall(rows, ones)).all():
        raise RuntimeError("the generalised records do not meet the requirement")
    sizes = classes.sizes()
    loss = int(sizes @ sizes) + (size - len(rows)) * size
    return {"k": int(sizes.min()), "classes": len(sizes), "discernibility": loss}
