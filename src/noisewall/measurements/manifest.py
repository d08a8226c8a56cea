"""What a run measures and in which parts, with its public facts, as it is stored."""

import json
import re
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import polars as pl
import pyarrow.parquet as pq

from noisewall.errors import InputError
from noisewall.locations import Location
from noisewall.measurements.marking import NOT_PRIVATE, write_row_groups
from noisewall.measurements.plan import Plan, Query
from noisewall.privacy.budget import Budget
from noisewall.spec.facts import Earlier, Facts
from noisewall.spec.geography import Geography, compact
from noisewall.spec.loading import parse_spec
from noisewall.spec.rules import TOTAL
from noisewall.spec.schema import Schema
from noisewall.storage import write_text

FORMAT_VERSION = 2
GEOGRAPHY = "geography.parquet"


@dataclass(frozen=True)
class Manifest:
    facts: Facts
    plan: Plan
    edges: tuple[list[int], ...]  # by depth: where its parts start, and where the last one ends
    sparse_edges: dict[int, list[int]]  # the same for the sparse levels, by parent
    run: str | None  # the charge in the ledger; None under a seed

    @property
    def private(self) -> bool:
        return self.run is not None

    @property
    def format(self) -> int:
        """The oldest format that can hold this run."""
        spec = self.facts.spec
        is_plain = not (self.sparse_edges or self.facts.earlier or spec.groupings or spec.workload)
        return 1 if is_plain and spec.budget.sparse_from is None else FORMAT_VERSION

    def as_json(self) -> dict[str, Any]:
        budget, earlier = self.plan.budget, self.facts.earlier
        levels = zip(self.facts.geography.levels, self.edges, self.plan.queries, strict=True)
        content: dict[str, Any] = {
            "format": self.format,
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
                for name, edges, queries in levels
            ],
            "areas": [self._describe(q) | {"name": name} for name, q in self.plan.areas.items()],
        }
        for depth, edges in self.sparse_edges.items():
            content["levels"][depth]["sparse_parts"] = edges
        if earlier:
            content["earlier"] = {
                "attributes": [*earlier.attributes],
                "statement": earlier.statement,
            }
        return content

    def _describe(self, query: Query) -> dict[str, Any]:
        noise = self.plan.budget_of(query).noise
        return {
            "name": query.name,
            "attributes": list(query.attributes),
            "share": str(query.share),
            "noise": noise.name,
            "variance": noise.variance,
        }

    def save(self, path: Location) -> None:
        if self.facts.spec.geography:
            geography = self.facts.geography
            groups = map(geography.stored_leaves, geography.runs_of_leaves())
            write_row_groups(path.parent / GEOGRAPHY, groups, self.private)
        write_text(path, json.dumps(self.as_json(), indent=1) + "\n")


def load_manifest(path: Location) -> Manifest:
    content = json.loads(path.read_bytes())
    if content["format"] > FORMAT_VERSION:
        raise InputError(
            f"{path} has format {content['format']}, from a later noisewall.\n"
            "Upgrade noisewall to open it."
        )
    spec = parse_spec(content["spec"])
    leaves = _read_leaves(path.parent / GEOGRAPHY) if spec.geography else pl.DataFrame()
    facts = Facts.of(spec, Schema.declared(spec), Geography.of(leaves, spec.level_columns))
    if earlier := content.get("earlier"):
        facts = replace(facts, earlier=Earlier(tuple(earlier["attributes"]), earlier["statement"]))
    budget, levels = content["budget"], content["levels"]
    sparse_edges = {
        depth: level["sparse_parts"]
        for depth, level in enumerate(levels)
        if "sparse_parts" in level
    }
    plan = Plan(
        Budget(budget["unit"], Fraction(budget["amount"]), budget["neighbors"]),
        tuple(
            tuple(
                Query(query["name"], tuple(query["attributes"]), Fraction(query["share"]))
                for query in level["queries"]
            )
            for level in levels
        ),
        {area["name"]: Query(TOTAL, (), Fraction(area["share"])) for area in content["areas"]},
        min(sparse_edges, default=None),
    )
    if content["run"] is not None and not re.fullmatch("[0-9a-f]+", content["run"]):
        raise ValueError("the run's name is not hexadecimal")
    edges = tuple(level["parts"] for level in levels)
    return Manifest(facts, plan, edges, sparse_edges, content["run"])


def _read_leaves(path: Location) -> pl.DataFrame:
    """Column by column, and text as codes, so that only one column at a time is wide."""
    with path.open("rb") as opened:
        names = pq.read_schema(opened).names
        file = pq.ParquetFile(opened, read_dictionary=names)
        columns = (pl.DataFrame(file.read([name], use_threads=False)) for name in names)
        return pl.DataFrame(compact(column.to_series()) for column in columns)
