"""Refusing, before the charge, a release that could not be finished."""

import math
import os
import shutil

import numpy as np

from noisewall.errors import InputError, StorageError
from noisewall.measurements.store import Measurements

MOST_VALUES = 20_000_000_000
MOST_IN_A_FAMILY = 100_000_000
WIDEST_DEVIATION = 1e7

_BYTES_A_FAMILY_VALUE = 60
_BYTES_A_FILE = 4096


def check_size(measurements: Measurements) -> None:
    """The limits that follow from public facts."""
    facts, plan = measurements.facts, measurements.plan
    geography = facts.geography
    values = sum(int(layout.unit_sizes().sum()) for layout in measurements.layouts)
    if values > MOST_VALUES:
        raise _too_large(f"It needs {values:,} noisy values, and the limit is {MOST_VALUES:,}")
    most = min(MOST_IN_A_FAMILY, _memory() // _BYTES_A_FAMILY_VALUE)
    for depth in geography.depths[1:]:
        children = int(np.diff(geography.starts(depth - 1, depth)).max())
        if children * len(facts.schema) > most:
            raise _too_large(
                f'One "{geography.levels[depth - 1]}" has {children:,} units of '
                f"{len(facts.schema):,} cells in it, and their product may be at most {most:,}"
            )
    for invariant in facts.invariants:
        if geography.size(invariant.depth) * len(invariant.marginal) > most:
            raise _too_large(f"An invariant has more than {most:,} counts")
    for level, queries in measurements.queries_by_place().items():
        for query in queries:
            if plan.budget_of(query).noise.nominal_variance > WIDEST_DEVIATION**2:
                raise InputError(
                    f'the budget of query "{query.name}" at level "{level}" is so small that its '
                    f"noise would exceed {WIDEST_DEVIATION:,.0f}.\nRaise the budget, or its share."
                )


def check_disk(measurements: Measurements, occupied_cells: int) -> None:
    """Compare the free space with a generous estimate of the whole release."""
    spec, plan = measurements.facts.spec, measurements.plan
    needed = 100_000 + 40 * measurements.facts.geography.leaves.height
    for layout, queries in zip(measurements.layouts, plan.queries, strict=True):
        widest = max((plan.budget_of(q).noise.nominal_variance for q in queries), default=0)
        needed += int(layout.unit_sizes().sum()) * (2 if math.sqrt(widest) < 2000 else 4)
    needed += 4 * occupied_cells * (len(spec.tables) + 4)
    needed += _BYTES_A_FILE * len(spec.tables) * (len(plan.queries) + len(spec.areas))
    release = measurements.folder.parent
    if (free := shutil.disk_usage(release).free) < needed:
        raise StorageError(
            f"the disk of {release} is too full: the release needs about {needed / 1e6:,.1f} MB, "
            f"and {free / 1e6:,.1f} MB are free.\nFree some space, or choose another --out."
        )


def _memory() -> int:
    if not hasattr(os, "sysconf"):
        return MOST_IN_A_FAMILY * _BYTES_A_FAMILY_VALUE
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


def _too_large(reason: str) -> InputError:
    return InputError(
        f"the histogram is too large to measure. {reason}.\n"
        "Remove an attribute, group its values into bins, or change the levels of the geography."
    )
