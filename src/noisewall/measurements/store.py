"""The `measurements` folder. docs/output.md describes its format."""

import io
import json
import re
from bisect import bisect_right
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from polars.exceptions import PolarsError

from noisewall.arrays import Array, Floats, Ints, split_runs
from noisewall.errors import InputError
from noisewall.measurements.layout import Layout
from noisewall.measurements.marking import NOT_PRIVATE, write_parquet
from noisewall.measurements.plan import Plan, Query
from noisewall.privacy.budget import Budget
from noisewall.spec.facts import Facts
from noisewall.spec.geography import Geography
from noisewall.spec.loading import parse_spec
from noisewall.spec.rules import TOTAL
from noisewall.spec.schema import Schema
from noisewall.storage import UNFINISHED_SUFFIX, sync_folder, whole_file, write_text, writing_to

FORMAT_VERSION = 1
FOLDER = "measurements"

_COMPLETE, _PENDING, _GEOGRAPHY = "manifest.json", "pending.json", "geography.parquet"
WRITTEN_FIRST = {_GEOGRAPHY, _GEOGRAPHY + UNFINISHED_SUFFIX, _PENDING + UNFINISHED_SUFFIX}
_VALUES_IN_A_PART = 1_000_000


@dataclass(frozen=True)
class Part:
    """A run of units of one level, whose values are drawn and stored together."""

    depth: int
    first: int
    stop: int


@dataclass(frozen=True)
class Measurements:
    folder: Path
    facts: Facts
    plan: Plan
    layouts: tuple[Layout, ...]  # by depth
    edges: tuple[list[int], ...]  # by depth: where its parts start, and where the last one ends
    run: str | None  # the charge in the ledger; None under a seed

    @classmethod
    def planned(cls, release: Path, facts: Facts, plan: Plan, run: str | None) -> "Measurements":
        layouts = _layouts(facts, plan)
        edges = tuple(
            split_runs(layout.unit_sizes(), _VALUES_IN_A_PART) if queries else [0]
            for layout, queries in zip(layouts, plan.queries, strict=True)
        )
        return cls(release / FOLDER, facts, plan, layouts, edges, run)

    @classmethod
    def find(cls, release: Path) -> "Measurements | None":
        """The measurements of a release folder, complete or not."""
        for path in (release / FOLDER / _COMPLETE, release / FOLDER / _PENDING):
            if path.exists():
                try:
                    return cls._load(path)
                except (OSError, ValueError, LookupError, TypeError, PolarsError) as error:
                    raise _damaged(path.parent, f"{type(error).__name__}: {error}") from None
        return None

    @staticmethod
    def lies_in(release: Path) -> bool:
        return any((release / FOLDER / name).exists() for name in (_COMPLETE, _PENDING))

    @classmethod
    def completed(cls, release: Path) -> "Measurements":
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

    @classmethod
    def _load(cls, path: Path) -> "Measurements":
        manifest = json.loads(path.read_bytes())
        if manifest["format"] > FORMAT_VERSION:
            raise InputError(
                f"{path} has format {manifest['format']}, from a later noisewall.\n"
                "Upgrade noisewall to open it."
            )
        spec = parse_spec(manifest["spec"])
        leaves = pl.DataFrame()
        if spec.geography:
            leaves = pl.read_parquet(path.with_name(_GEOGRAPHY).read_bytes())
        facts = Facts.of(spec, Schema.declared(spec), Geography.of(leaves, spec.level_columns))
        budget, levels = manifest["budget"], manifest["levels"]
        plan = Plan(
            Budget(budget["unit"], Fraction(budget["amount"]), budget["neighbors"]),
            tuple(
                tuple(
                    Query(query["name"], tuple(query["attributes"]), Fraction(query["share"]))
                    for query in level["queries"]
                )
                for level in levels
            ),
            {area["name"]: Query(TOTAL, (), Fraction(area["share"])) for area in manifest["areas"]},
        )
        if manifest["run"] is not None and not re.fullmatch("[0-9a-f]+", manifest["run"]):
            raise ValueError("the run's name is not hexadecimal")
        edges = tuple(level["parts"] for level in levels)
        return cls(path.parent, facts, plan, _layouts(facts, plan), edges, manifest["run"])

    @property
    def private(self) -> bool:
        return self.run is not None

    @property
    def complete(self) -> bool:
        return (self.folder / _COMPLETE).exists()

    @cached_property
    def parts(self) -> list[Part]:
        return [
            Part(depth, first, stop)
            for depth, edges in enumerate(self.edges)
            for first, stop in pairwise(edges)
        ]

    @property
    def has_values(self) -> bool:
        return any(self.folder.glob("*.npy*"))

    def queries_by_place(self) -> dict[str, tuple[Query, ...]]:
        """The queries of each level and area that is measured."""
        levels = zip(self.facts.geography.levels, self.plan.queries, strict=True)
        areas = {area: (query,) for area, query in self.plan.areas.items()}
        return {level: queries for level, queries in levels if queries} | areas

    def missing_parts(self) -> list[Part]:
        return [part for part in self.parts if not self._path(part).exists()]

    def manifest(self) -> dict[str, Any]:
        budget = self.plan.budget
        return {
            "format": FORMAT_VERSION,
            "private": self.private,
            **({} if self.private else {"warning": NOT_PRIVATE}),
            "run": self.run,
            "spec": self.facts.spec.published(),
            "budget": {
                "unit": budget.unit,
                "amount": str(budget.amount),
                "neighbors": budget.neighbors,
            },
            "levels": [
                {"name": name, "parts": edges, "queries": list(map(self._describe, queries))}
                for name, edges, queries in zip(
                    self.facts.geography.levels, self.edges, self.plan.queries, strict=True
                )
            ],
            "areas": [self._describe(q) | {"name": name} for name, q in self.plan.areas.items()],
        }

    def _describe(self, query: Query) -> dict[str, Any]:
        noise = self.plan.budget_of(query).noise
        return {
            "name": query.name,
            "attributes": list(query.attributes),
            "share": str(query.share),
            "noise": noise.name,
            "variance": noise.variance,
        }

    def begin(self) -> None:
        """Store the public facts and the plan. No value is stored without them."""
        if self.facts.spec.geography:
            write_parquet(
                self.folder / _GEOGRAPHY, self.facts.geography.plain_leaves(), self.private
            )
        write_text(self.folder / _PENDING, json.dumps(self.manifest(), indent=1) + "\n")

    def finish(self) -> None:
        with writing_to(self.folder):
            (self.folder / _PENDING).replace(self.folder / _COMPLETE)
            sync_folder(self.folder)

    def remove(self) -> None:
        """The manifest goes after the values, so that a kill leaves none unexplained."""
        with writing_to(self.folder):
            for path in sorted(self.folder.glob("*"), key=lambda path: ".npy" not in path.name):
                path.unlink()
            if self.folder.exists():
                self.folder.rmdir()

    def is_same_run(self, other: "Measurements | None") -> bool:
        return other is not None and other.manifest() == self.manifest()

    def copy_to(self, release: Path) -> None:
        copy = replace(self, folder=release / FOLDER)
        copy.begin()
        for path in self.folder.glob("*.npy"):
            with whole_file(copy.folder / path.name) as file:
                file.write(path.read_bytes())
        copy.finish()

    def write_part(self, part: Part, values: Ints) -> None:
        _write_narrow(self._path(part), values)

    def write_invariant(self, index: int, counts: Ints) -> None:
        _write_narrow(self._invariant_path(index), counts)

    def write_area(self, area: str, totals: Ints) -> None:
        _write_narrow(self._area_path(area), totals)

    def read_area(self, area: str) -> Ints:
        """The noisy total of each of the column's areas, in the order of their names."""
        names, _ = self.facts.geography.area(area)
        return np.array(_read(self._area_path(area), (len(names),)), np.int64)

    def read(self, depth: int, first: int, stop: int) -> Floats:
        """The noisy values of a run of units, in the order of their layout."""
        layout, edges = self.layouts[depth], self.edges[depth]
        pieces: list[list[Array]] = [[] for _ in layout.rows]
        for begin, end in pairwise(edges[bisect_right(edges, first) - 1 :]):
            if begin >= stop:
                break
            offsets = layout.offsets(begin, end)
            values = _read(self._path(Part(depth, begin, end)), (offsets[-1, -1],))
            wanted = offsets[:, [max(first, begin) - begin, min(stop, end) - begin]]
            for piece, (low, high) in zip(pieces, wanted, strict=True):
                piece.append(values[low:high])
        return np.concatenate([values for piece in pieces for values in piece], dtype=float)

    def read_invariant(self, index: int) -> Ints:
        """[unit, row] at the invariant's level."""
        invariant = self.facts.invariants[index]
        shape = (self.facts.geography.size(invariant.depth), len(invariant.marginal))
        return np.array(_read(self._invariant_path(index), shape), np.int64)

    def _path(self, part: Part) -> Path:
        return self.folder / f"level-{part.depth}-from-{part.first}.npy"

    def _area_path(self, area: str) -> Path:
        return self.folder / f"area-{self.facts.spec.areas.index(area)}.npy"

    def _invariant_path(self, index: int) -> Path:
        return self.folder / f"invariant-{index}.npy"


def _layouts(facts: Facts, plan: Plan) -> tuple[Layout, ...]:
    return tuple(Layout.of(facts, depth, queries) for depth, queries in enumerate(plan.queries))


def _write_narrow(path: Path, values: Ints) -> None:
    largest = max(int(values.max(initial=0)), -int(values.min(initial=0)))
    narrow = values.astype(np.min_scalar_type(-largest - 1))
    buffer = io.BytesIO()  # NumPy's own writing hides why a write failed
    np.save(buffer, narrow)
    with whole_file(path) as file:
        file.write(buffer.getbuffer())


def _read(path: Path, shape: tuple[int, ...]) -> Array:
    try:
        values: Array = np.load(path, mmap_mode="r")
    except (OSError, ValueError, EOFError):
        raise _damaged(path, "it is missing or cut short") from None
    if values.shape != shape or values.dtype.kind != "i":
        raise _damaged(path, "it does not match the manifest")
    return np.asarray(values)


def _damaged(path: Path, reason: str) -> InputError:
    return InputError(f"{path} is damaged: {reason}.\nRestore it from a copy.")
