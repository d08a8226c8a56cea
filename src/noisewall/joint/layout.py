"""What a message of measurements holds, in the order in which the kernel makes it."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from noisewall.compute.arrays import Ints
from noisewall.privacy.mechanisms.joint import scale_of
from noisewall.privacy.shares import Sharing
from noisewall.releases.measurements.store import Measurements
from noisewall.spec.questions import PEOPLE, ReleaseQuestions


def questions(planned: Measurements) -> ReleaseQuestions:
    """Return them with a curator's noise, from which the kernel works out a holder's share."""
    return replace(planned, plans={PEOPLE: replace(planned.plan, sharing=None)}).all_questions


def scale(planned: Measurements, sharing: Sharing) -> int:
    """Return the number by which the counts in a message are multiplied."""
    return scale_of(questions(planned), sharing)


def pieces(planned: Measurements) -> list[tuple[Callable[[Ints], None], int]]:
    """Return a function that stores each run of values, and the length of that run."""
    geography, found = planned.facts.geography, list[tuple[Callable[[Ints], None], int]]()
    for index, own in enumerate(planned.facts.invariants):
        write = partial(_write_invariant, planned, index, len(own.marginal))
        found.append((write, geography.size(own.depth) * len(own.marginal)))
    for area in planned.plan.areas:
        found.append((partial(planned.write_area, area), len(geography.area_names(area))))
    for part in planned.parts:
        size = int(planned.layouts[part.depth].unit_sizes(part.units).sum())
        found.append((partial(planned.write_part, part), size))
    return found


def _write_invariant(planned: Measurements, index: int, width: int, counts: Ints) -> None:
    planned.write_invariant(index, counts.reshape(-1, width))
