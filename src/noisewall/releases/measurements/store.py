"""The `measurements` folder. docs/output.md describes its format."""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np
import pyarrow as pa
from polars.exceptions import PolarsError

from noisewall.compute.arrays import Array, Floats, Histogram, Ints, split_runs
from noisewall.compute.pieces import within
from noisewall.compute.tiles import cut_into_tiles, family_costs
from noisewall.errors import InputError
from noisewall.io.locations import Location, remove_folder
from noisewall.io.storage import (
    UNFINISHED_SUFFIX,
    rename,
    sync_folder,
    whole_file,
    writing_to,
)
from noisewall.privacy.budget import Budget
from noisewall.releases.measurements.chosen import SparseLevel
from noisewall.releases.measurements.manifest import GEOGRAPHY, Edges, Manifest, load_manifest
from noisewall.releases.measurements.values import damaged, read_values, write_values
from noisewall.releases.strategy.layout import LevelLayout
from noisewall.releases.strategy.parts import SizeCounts, plan_parts
from noisewall.releases.strategy.plan import Plan, make_plan
from noisewall.spec.facts import Facts
from noisewall.spec.households import Households
from noisewall.spec.questions import HOUSEHOLDS, JOINED, PEOPLE, SIZES, Questions, ReleaseQuestions

FOLDER = "measurements"

_COMPLETE, _PENDING = "manifest.json", "pending.json"
WRITTEN_FIRST = {GEOGRAPHY, GEOGRAPHY + UNFINISHED_SUFFIX, _PENDING + UNFINISHED_SUFFIX}
_VALUES_IN_A_PART = 1_000_000
_LEAVES_IN_AN_EARLIER_PART = 1 << 15  # a part of the format
CHOSEN_CELLS = 2048  # what a unit of a sparse level is assumed to have, at most


@dataclass(frozen=True)
class Part:
    """A run of units of one level, whose values are drawn and stored together."""

    depth: int
    units: range


@dataclass(frozen=True)
class Measurements(Manifest):
    folder: Location
    layouts: tuple[LevelLayout, ...]  # by depth, of the dense queries
    prefix: str = ""  # of the names of files, in a part other than the people

    @classmethod
    def within_budget(
        cls, release: Location, facts: Facts, budget: Budget, run: str | None
    ) -> "Measurements":
        """Planned as the spec asks, with the households if it has any."""
        if (households := Households.of(facts)) is None:
            return cls.planned(release, facts, make_plan(facts, budget), run)
        plans, others = plan_parts(households, budget), {}
        people = cls.planned(release, facts, plans.pop(PEOPLE), run)
        for name, plan in plans.items():
            own = _facts_of(households, name)
            others[name] = plan, _edges(_layouts(own, plan)) if own else ([0],) * len(plan.queries)
        return replace(people, others=others)

    @classmethod
    def planned(
        cls, release: Location, facts: Facts, plan: Plan, run: str | None
    ) -> "Measurements":
        geography, layouts, sparse_edges = facts.geography, _layouts(facts, plan), {}
        for depth in filter(plan.sparse_query, geography.depths):
            costs = family_costs(geography, depth, min(len(facts.schema), CHOSEN_CELLS))
            tiles = cut_into_tiles(geography, depth, costs)
            sparse_edges[depth] = [0, *(tile.parents.stop for tile in tiles)]
        return cls(facts, plan, _edges(layouts), sparse_edges, run, {}, release / FOLDER, layouts)

    @classmethod
    def find(cls, release: Location) -> "Measurements | None":
        """The measurements of a release folder, complete or not."""
        for path in (release / FOLDER / _COMPLETE, release / FOLDER / _PENDING):
            if path.exists():
                try:
                    manifest = load_manifest(path)
                    layouts = _layouts(manifest.facts, manifest.plan)
                    return cls(**vars(manifest), folder=path.parent, layouts=layouts)
                except (
                    OSError,
                    ValueError,
                    LookupError,
                    TypeError,
                    PolarsError,
                    pa.ArrowException,
                ) as error:
                    raise damaged(path.parent, f"{type(error).__name__}: {error}") from None
        return None

    @staticmethod
    def lies_in(release: Location) -> bool:
        return any((release / FOLDER / name).exists() for name in (_COMPLETE, _PENDING))

    @classmethod
    def completed(cls, release: Location) -> "Measurements":
        measurements = cls.find(release)
        if measurements is None:
            raise InputError(
                f"{release} holds no measurements.\n"
                "Name a folder that `noisewall measure` or `noisewall release` wrote."
            )
        if not measurements.complete:
            raise InputError(
                f"measuring {release} was interrupted.\nRun the same `measure` or `release` "
                "command again: it resumes, with no second charge."
            )
        return measurements

    @property
    def complete(self) -> bool:
        return (self.folder / _COMPLETE).exists()

    @cached_property
    def parts(self) -> list[Part]:
        return [
            Part(depth, range(first, stop))
            for depth, edges in enumerate(self.edges)
            for first, stop in pairwise(edges)
        ]

    @property
    def sparse_levels(self) -> dict[int, SparseLevel]:
        return {
            depth: SparseLevel(
                self.folder, self.facts.geography, len(self.facts.schema), depth, edges
            )
            for depth, edges in self.sparse_edges.items()
        }

    @property
    def has_values(self) -> bool:
        return any(self.folder.glob("*.npy*"))

    @cached_property
    def households(self) -> Households | None:
        return Households.of(self.facts)

    @cached_property
    def companions(self) -> dict[str, "Measurements"]:
        """The histograms of the households, and of the people joined to them."""
        return {
            name: Measurements(
                facts, plan, edges, {}, self.run, {}, self.folder, _layouts(facts, plan), f"{name}-"
            )
            for name, (plan, edges) in self.others.items()
            if self.households and (facts := _facts_of(self.households, name))
        }

    @property
    def sizes(self) -> SizeCounts | None:
        if self.households is None or SIZES not in self.others:
            return None
        return SizeCounts.of(self.plans[SIZES], self.folder, self.households)

    @property
    def questions(self) -> Questions:
        plan = self.plan
        dense = [
            [plan.budget_of(q).noise for q in plan.dense_queries(d)]
            for d in self.facts.geography.depths
        ]
        sparse = {
            d: plan.budget_of(q).noise for d in self.sparse_edges if (q := plan.sparse_query(d))
        }
        areas = {area: plan.budget_of(query).noise for area, query in plan.areas.items()}
        return Questions(dense, self.layouts, self.edges, sparse, areas)

    @property
    def stores(self) -> dict[str, "Measurements"]:
        return {PEOPLE: self} | self.companions

    @property
    def all_questions(self) -> ReleaseQuestions:
        parts, sizes = {name: own.questions for name, own in self.stores.items()}, self.sizes
        if sizes is None:
            return ReleaseQuestions(self.run, parts, {}, 0)
        return ReleaseQuestions(self.run, parts, sizes.questions, sizes.cumulative)

    def missing_parts(self) -> list[Part]:
        return [part for part in self.parts if not self._path(part).exists()]

    def lacks_values(self) -> bool:
        sparse = self.sparse_levels.values()
        return bool(self.missing_parts()) or any(level.missing_parts() for level in sparse)

    def begin(self) -> None:
        """Store the public facts and the plan. No value is stored without them."""
        self.save(self.folder / _PENDING)

    def finish(self) -> None:
        with writing_to(self.folder):
            rename(self.folder / _PENDING, self.folder / _COMPLETE)
            sync_folder(self.folder)

    def remove(self) -> None:
        """The manifest goes after the values, so that a kill leaves none unexplained."""
        with writing_to(self.folder):
            for path in [*self.folder.glob("*.npy*")]:
                path.unlink()
            for name in (_COMPLETE, _PENDING):
                (self.folder / name).unlink(missing_ok=True)
            remove_folder(self.folder)

    def is_same_run(self, other: "Measurements | None") -> bool:
        return other is not None and other.as_json() == self.as_json()

    def copy_to(self, release: Location) -> None:
        copy = replace(self, folder=release / FOLDER)
        copy.begin()
        for path in self.folder.glob("*.npy"):
            with whole_file(copy.folder / path.name) as file:
                file.write(path.read_bytes())
        copy.finish()

    def write_part(self, part: Part, values: Ints) -> None:
        write_values(self._path(part), values)

    def write_invariant(self, index: int, counts: Ints) -> None:
        write_values(self._invariant_path(index), counts)

    def write_sizes(self, depth: int, values: Ints) -> None:
        if self.sizes:
            self.sizes.write(depth, values)

    def write_area(self, area: str, totals: Ints) -> None:
        write_values(self._area_path(area), totals)

    def read_area(self, area: str) -> Ints:
        """The noisy total of each of the column's areas, in the order of their names."""
        names = self.facts.geography.area_names(area)
        return np.array(read_values(self._area_path(area), (len(names),)), np.int64)

    def read(self, depth: int, units: range) -> Floats:
        """The noisy values of a run of units, in the order of their layout."""
        layout, edges = self.layouts[depth], self.edges[depth]

        def parts() -> Iterator[tuple[range, Array]]:
            for index in range(bisect_right(edges, units.start) - 1, len(edges) - 1):
                if (run := range(edges[index], edges[index + 1])).start >= units.stop:
                    break
                size = int(layout.unit_sizes(run).sum())
                yield run, read_values(self._path(Part(depth, run)), (size,))

        return layout.gather(units, parts())

    def read_invariant(self, index: int, units: range | None = None) -> Ints:
        """[unit, row] at the invariant's level."""
        invariant = self.facts.invariants[index]
        shape = (self.facts.geography.size(invariant.depth), len(invariant.marginal))
        counts = read_values(self._invariant_path(index), shape)
        return np.array(counts if units is None else counts[units.start : units.stop], np.int64)

    def earlier_parts(self, leaves: range) -> list[range]:
        """The runs that hold any of the leaves."""
        step, count = (
            _LEAVES_IN_AN_EARLIER_PART,
            self.facts.geography.size(self.facts.geography.lowest),
        )
        firsts = range(leaves.start // step * step, leaves.stop, step)
        return [range(first, min(first + step, count)) for first in firsts]

    def write_earlier(self, part: range, counts: Histogram) -> None:
        write_values(self._earlier_path(part), np.array([*counts]))

    def read_earlier(self, leaves: range) -> Histogram:
        """The earlier release's counts, by leaf from zero and by row of its table."""
        pieces = []
        for part in self.earlier_parts(leaves):
            stored = Histogram(*read_values(self._earlier_path(part), (3, None)).astype(np.int64))
            pieces.append(
                stored.between(*within(leaves, part)).shifted(max(part.start - leaves.start, 0))
            )
        return Histogram.merge(pieces)

    def _path(self, part: Part) -> Location:
        return self.folder / f"{self.prefix}level-{part.depth}-from-{part.units.start}.npy"

    def _area_path(self, area: str) -> Location:
        return self.folder / f"{self.prefix}area-{self.facts.spec.areas.index(area)}.npy"

    def _invariant_path(self, index: int) -> Location:
        return self.folder / f"{self.prefix}invariant-{index}.npy"

    def _earlier_path(self, part: range) -> Location:
        return self.folder / f"earlier-from-{part.start}.npy"


def _facts_of(households: Households, part: str) -> Facts | None:
    return {HOUSEHOLDS: households.sized, JOINED: households.joined}.get(part)


def _edges(layouts: tuple[LevelLayout, ...]) -> Edges:
    return tuple(
        split_runs(layout.unit_sizes(), _VALUES_IN_A_PART) if len(layout.rows) else [0]
        for layout in layouts
    )


def _layouts(facts: Facts, plan: Plan) -> tuple[LevelLayout, ...]:
    return tuple(LevelLayout.of(facts, d, plan.dense_queries(d)) for d in facts.geography.depths)
