"""Refusing, before the charge, a release that could not be finished."""

import math
import shutil
from contextlib import nullcontext
from pathlib import Path

import numpy as np

from noisewall.compute.workers import GIGABYTE, Workers
from noisewall.errors import InputError, StorageError, log
from noisewall.releases.measurements.store import Measurements
from noisewall.releases.strategy.atoms import Atoms
from noisewall.releases.strategy.crossing import check_crossing
from noisewall.releases.strategy.needs import Needs, occupied_cells
from noisewall.spec.facts import Facts
from noisewall.spec.loading import blaming
from noisewall.spec.questions import PEOPLE

MAX_VALUES = 200_000_000_000
MAX_IN_A_FAMILY = 100_000_000
WIDEST_DEVIATION = 1e7

_WIDEST_WITH_HOUSEHOLDS = 1e6  # the people whom noise invents must fit in memory too
_WIDEST_OF_AMOUNTS = 1e12  # in the whole numbers that are drawn
_BYTES_A_FILE = 4096


def check_size(measurements: Measurements) -> None:
    """Refuse a release that public facts show to be too large, too hard or too noisy."""
    for name, histogram in measurements.histograms.items():
        with nullcontext() if name == PEOPLE else blaming("[households]"):
            _check_histogram(histogram)
    widest = _WIDEST_WITH_HOUSEHOLDS if len(measurements.plans) > 1 else WIDEST_DEVIATION
    for plan in measurements.plans.values():
        for level, queries in plan.by_place(measurements.facts.geography.levels).items():
            for query in queries:
                if plan.variance(query) > widest**2:
                    raise InputError(
                        f'the budget of query "{query.name}" at level "{level}" is so small that '
                        f"its noise would exceed {widest:,.0f}.\nRaise the budget, or its share."
                    )
    for name, of_amount in measurements.amounts.items():
        if any(own.noise.nominal_variance > _WIDEST_OF_AMOUNTS**2 for own in of_amount.queries):
            raise InputError(
                f'the budget of "{name}" is so small that its noise would drown any records.\n'
                "Raise the budget, or its share."
            )


def _check_histogram(measurements: Measurements) -> None:
    facts, geography, most = measurements.facts, measurements.facts.geography, MAX_IN_A_FAMILY
    values = sum(int(layout.unit_sizes().sum()) for layout in measurements.layouts)
    if values > MAX_VALUES:
        raise _too_large(f"It needs {values:,} noisy values, and the limit is {MAX_VALUES:,}")
    whole_families = geography.depths[1 : measurements.plan.sparse_from]
    for depth in () if measurements.plan.by_tables else whole_families:
        children = int(np.diff(geography.starts(depth - 1, depth)).max())
        if children * len(facts.schema) > most:
            raise _too_large(
                f'One "{geography.levels[depth - 1]}" has {children:,} units of '
                f"{len(facts.schema):,} cells in it, and their product may be at most {most:,}"
            )
    for invariant in facts.invariants:
        if geography.size(invariant.depth) * len(invariant.marginal) > most:
            raise _too_large(f"An invariant has more than {most:,} counts")
    if not measurements.plan.by_tables:
        check_crossing(facts)
    elif facts.invariants or facts.bounds:
        _check_atoms(Atoms.of(facts).facts)


def _check_atoms(atoms: Facts) -> None:
    """Refuse the limits of a plan of tables if their own histogram is too large or too hard."""
    check_crossing(atoms)
    geography, kinds = atoms.geography, len(atoms.schema)
    for depth in geography.depths[1:]:
        children = int(np.diff(geography.starts(depth - 1, depth)).max())
        if children * kinds > MAX_IN_A_FAMILY:
            raise InputError(
                f"[[invariants]] and [[bounds]]: together they tell {kinds:,} kinds of record "
                f'apart, and one "{geography.levels[depth - 1]}" has {children:,} units. Their '
                f"product may be at most {MAX_IN_A_FAMILY:,}.\nState them for fewer attributes or "
                "coarser groupings, or add a level to the geography."
            )


def check_disk(measurements: Measurements, rows: int, workers: Workers) -> None:
    """Refuse a release that may not fit on its disk, and say what a large one will take.

    The estimate is generous. `rows` is the rough size of the input.
    """
    spec, plan, needs = measurements.facts.spec, measurements.plan, Needs(measurements)
    _, *others = measurements.histograms.values()
    leaves, cells = len(measurements.layouts[-1].pattern), measurements.facts.schema.combinations
    needed = 100_000 + 40 * leaves
    widest = max(plan.variance(q) for level in plan.queries for q in level)
    needed += needs.values * (2 if math.sqrt(widest) < 2000 else 4)
    needed += 4 * sum(Needs(other).values for other in others)
    if prior := measurements.prior_layout:
        needed += prior.rough_bytes
    occupied = occupied_cells(np.array(rows / leaves), min(cells, 2**60))
    needed += 4 * int(leaves * occupied) * (len(spec.tables) + 4)
    needed += _BYTES_A_FILE * len(spec.tables) * (len(plan.queries) + len(spec.areas))
    if not workers.shares_memory:
        needed += needs.working_bytes
        log.info(
            "This takes about %d min on one core, %.1f GB of memory a worker and %.1f GB of disk.",
            *(math.ceil(needs.core_seconds / 60), needs.memory / GIGABYTE, needed / GIGABYTE),
        )
    release = measurements.folder.parent
    if isinstance(release, Path) and (free := shutil.disk_usage(release).free) < needed:
        raise StorageError(
            f"the disk of {release} is too full: the release needs about {needed / 1e6:,.1f} MB, "
            f"and {free / 1e6:,.1f} MB are free.\nFree some space, or choose another --out."
        )


def _too_large(reason: str) -> InputError:
    return InputError(
        f"the histogram is too large to measure. {reason}.\n"
        "Remove an attribute, group its values into bins, or change the levels of the geography."
    )
