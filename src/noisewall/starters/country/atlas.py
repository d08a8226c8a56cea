"""Where each block lies, what it is called, and which areas it is in.

A county is a nearly square grid of blocks, which snake through it in narrow vertical lanes. The
counties of a state stand side by side, with their top rows in line. Each kind of area is a series
of stretches of another route, with wider lanes, that enters each county at its top left corner and
leaves at its top right. So every area is contiguous, and its edges ignore those of the tracts.
"""

import numpy as np
import polars as pl

from noisewall.compute.arrays import Array, Floats, Ints, owners, ranks, running_starts
from noisewall.starters.country import draws
from noisewall.starters.country.draws import Random, running_shares, varied
from noisewall.starters.country.plan import CountryPlan, in_proportion

_LANE = 5  # blocks across
_ROUTE_LANE = _LANE + 1  # at least, so that it holds together beside a half-filled last lane
_BLOCK_DEGREES = 0.002
_NORTH, _WEST, _MAX_DEGREES = 49, -125, 60

# One kind of area: where each of its stretches ends, and their names, which are null between
# places. A position on a route is a county's number plus a fraction of that county.
_Route = tuple[Floats, pl.Series]


class Atlas:
    """The map of a country, from which any run of blocks can be read."""

    def __init__(self, plan: CountryPlan) -> None:
        self._plan = plan
        blocks = plan.county_blocks()
        self._first_block = running_starts(blocks)
        self._height = np.ceil(np.sqrt(blocks)).astype(np.int64)
        self._last_lane, in_last_lane = np.divmod(blocks - 1, _LANE * self._height)
        self._width = self._last_lane * _LANE + np.minimum(in_last_lane + 1, _LANE)
        self._divisible = self._width >= 2 * _ROUTE_LANE

        state, first_county = plan.counties.parent, np.flatnonzero(plan.counties.rank == 0)
        lefts = running_starts(self._width)[:-1]
        tops = running_starts(np.maximum.reduceat(self._height, first_county))
        self._left, self._top = lefts - lefts[first_county][state], tops[state]
        extent = max(tops[-1], (self._left + self._width).max())
        self._degrees = min(_BLOCK_DEGREES, _MAX_DEGREES / extent)

        random = draws.stream(plan.seed, draws.Purpose.AREAS)
        room = np.where(self._divisible, blocks**0.7, 1e-6)
        self._routes = {
            "town": _towns(random, _areas_in_each(plan, 35_000, room)),
            "place": _places(random, _areas_in_each(plan, 30_000, room)),
            "senate_district": _districts(plan, 2_000),
            "house_district": _districts(plan, 4_800),
        }

    def blocks(self, block_groups: slice) -> pl.DataFrame:
        """Return the levels, areas and coordinates of the blocks of consecutive block groups."""
        plan = self._plan
        edges = plan.first_block[block_groups.start : block_groups.stop + 1]
        block_group = block_groups.start + owners(np.diff(edges))
        tract = plan.block_groups.parent[block_group]
        county = plan.tracts.parent[tract]
        digit = plan.block_groups.rank[block_group] + 1
        x, y = self._cells(county, np.arange(edges[0], edges[-1]))
        return pl.DataFrame(
            {
                "state": zero_padded(plan.counties.parent[county] + 1, 2, len(plan.states)),
                "county": zero_padded(plan.counties.rank[county] + 1, 3),
                "tract": zero_padded(plan.tracts.rank[tract] + 1, 6),
                "block_group": zero_padded(digit, 1),
                "block": zero_padded(digit * 1000 + ranks(np.diff(edges)), 4),
                **{name: self._areas(route, county, x, y) for name, route in self._routes.items()},
                "lat": np.round(_NORTH - (self._top[county] + y) * self._degrees, 5),
                "lon": np.round(_WEST + (self._left[county] + x) * self._degrees, 5),
            }
        )

    def _cells(self, county: Ints, block: Ints) -> tuple[Ints, Ints]:
        height = self._height[county]
        lane, along = np.divmod(block - self._first_block[county], _LANE * height)
        row, across = np.divmod(along, _LANE)
        # The last lane runs downwards, so that the top row has no gap.
        upwards = (self._last_lane[county] - lane) % 2 == 1
        return lane * _LANE + across, np.where(upwards, height - 1 - row, row)

    def _areas(self, route: _Route, county: Ints, x: Ints, y: Ints) -> pl.Series:
        (ends, names), width, height = route, self._width[county], self._height[county]
        stretches = np.searchsorted(ends, county + 1) - np.searchsorted(ends, county)
        # Lanes come in pairs, down and back up, and in a number that makes areas about square.
        pairs = np.minimum(np.rint(np.sqrt(stretches) / 2), width // (2 * _ROUTE_LANE))
        lanes = 2 * np.maximum(pairs, 1).astype(np.int64)
        lane = x * lanes // width
        along = (np.where(lane % 2, height - 1 - y, y) + 0.5) / height
        fraction = np.where(self._divisible[county], (lane + along) / lanes, 0.5)
        return names.gather(np.searchsorted(ends, county + fraction))


def _areas_in_each(plan: CountryPlan, us_count: int, weights: Array) -> Ints:
    return draws.deal(max(in_proportion(plan.people, us_count), len(weights)), weights)


def _towns(random: Random, by_county: Ints) -> _Route:
    sizes = varied(random, int(by_county.sum()), 0.8)
    return owners(by_county) + running_shares(sizes, by_county), _names(len(sizes))


def _places(random: Random, by_county: Ints) -> _Route:
    """Return a route on which places alternate with stretches of open country."""
    count = int(by_county.sum())
    sizes = np.column_stack((varied(random, count, 1.0), varied(random, count, 0.8))).ravel()
    ends = owners(2 * by_county) + running_shares(sizes, 2 * by_county)
    names = _names(count).gather(np.arange(2 * count) // 2)
    return ends, names.scatter(np.arange(1, 2 * count, 2), None)


def _districts(plan: CountryPlan, us_count: int) -> _Route:
    """Return a route on which the districts of a state have roughly equal numbers of people."""
    by_state = _areas_in_each(plan, us_count, plan.states.people**0.3)
    people = (plan.states.people / by_state)[owners(by_state)] * (ranks(by_state) + 1)
    people += running_starts(plan.states.people)[owners(by_state)]
    before_county = running_starts(plan.counties.people)
    ends = np.interp(people, before_county, np.arange(len(before_county)))
    return ends, _names(len(ends))


def _names(count: int) -> pl.Series:
    return zero_padded(np.arange(count) + 1, 5, count)


def zero_padded(numbers: Ints, digits: int, largest: int = 0) -> pl.Series:
    """Return numbers as codes of so many digits, or of as many as `largest` has."""
    return pl.Series(numbers).cast(pl.String).str.zfill(max(digits, len(str(largest))))
