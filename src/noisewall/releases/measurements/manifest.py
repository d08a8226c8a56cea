"""What a run measures and in which parts, with its public facts, as it is stored."""

import json
import re
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import polars as pl
import pyarrow.parquet as pq

from noisewall.errors import InputError
from noisewall.io.locations import Location
from noisewall.io.storage import write_text
from noisewall.privacy.budget import Budget
from noisewall.privacy.guarantee import NOT_PRIVATE, Guarantee
from noisewall.releases.measurements.marking import write_row_groups
from noisewall.releases.strategy.plan import Plan, Query
from noisewall.spec.facts import Earlier, Facts, stated_unit
from noisewall.spec.geography import Geography, compact
from noisewall.spec.households import invariants_of
from noisewall.spec.loading import parse_spec
from noisewall.spec.model import DataSection
from noisewall.spec.questions import PEOPLE
from noisewall.spec.rules import TOTAL
from noisewall.spec.schema import Schema

FORMAT_VERSION = 3
GEOGRAPHY = "geography.parquet"

Edges = tuple[list[int], ...]  # by depth: where its parts start, and where the last one ends


@dataclass(frozen=True)
class Manifest:
    facts: Facts
    plan: Plan
    edges: Edges
    sparse_edges: dict[int, list[int]]  # the same for the sparse levels, by parent
    run: str | None  # the charge in the ledger; None under a seed
    # With households: the plans of the other parts, and their edges.
    others: dict[str, tuple[Plan, Edges]]

    @property
    def private(self) -> bool:
        return self.run is not None

    @property
    def format(self) -> int:
        """The oldest format that can hold this run."""
        spec = self.facts.spec
        if self.others or self.plan.budget.records > 1:
            return 3
        is_plain = not (self.sparse_edges or self.facts.earlier or spec.groupings or spec.workload)
        return 1 if is_plain and spec.budget.sparse_from is None else 2

    @property
    def plans(self) -> dict[str, Plan]:
        return {PEOPLE: self.plan} | {name: plan for name, (plan, _) in self.others.items()}

    @property
    def budget(self) -> Budget:
        """Of all parts together, as it was charged."""
        amount = sum((plan.budget.amount for plan in self.plans.values()), Fraction(0))
        return Budget(self.plan.budget.unit, amount, self.plan.budget.neighbors)

    @property
    def own_guarantee(self) -> Guarantee:
        """That of the stored plans, whose noise the kernel draws only if it costs no more."""
        own = Guarantee.of(stated_unit(self.facts.spec.protected_unit), self.budget)
        return replace(own, invariants=invariants_of(replace(self.facts, earlier=None)))

    @property
    def guarantee(self) -> Guarantee:
        """That of the whole folder, which repeats any earlier release."""
        earlier = self.facts.earlier
        return self.own_guarantee + earlier.guarantee if earlier else self.own_guarantee

    def as_json(self) -> dict[str, Any]:
        content: dict[str, Any] = {
            "format": self.format,
            "private": self.private,
            **({} if self.private else {"warning": NOT_PRIVATE}),
            "run": self.run,
            "spec": self.facts.spec.published(),
            "protected_unit": self.facts.spec.protected_unit,
            **self._describe(self.plan, self.edges),
        }
        for depth, edges in self.sparse_edges.items():
            content["levels"][depth]["sparse_parts"] = edges
        if earlier := self.facts.earlier:
            content["earlier"] = {
                "attributes": [*earlier.attributes],
                "statement": earlier.statement,
            }
        if self.others:
            content["others"] = {name: self._describe(*own) for name, own in self.others.items()}
        return content

    def _describe(self, plan: Plan, edges: Edges) -> dict[str, Any]:
        def described(query: Query) -> dict[str, Any]:
            noise = plan.budget_of(query).noise
            return {
                "name": query.name,
                "attributes": list(query.attributes),
                "share": str(query.share),
                "noise": noise.name,
                "variance": noise.variance,
            }

        budget = plan.budget
        levels = zip(self.facts.geography.levels, edges, plan.queries, strict=True)
        return {
            "budget": {
                "unit": budget.unit,
                "amount": str(budget.amount),
                "neighbors": budget.neighbors,
                **({"records": budget.records} if budget.records > 1 else {}),
            },
            "levels": [
                {"name": name, "parts": parts, "queries": list(map(described, queries))}
                for name, parts, queries in levels
            ],
            "areas": [described(query) | {"name": name} for name, query in plan.areas.items()],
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
    spec, rows = parse_spec(content["spec"]), content["budget"].get("records", 1)
    if not spec.households and (rows > 1 or content.get("protected_unit") == "person"):
        # The name of the key is the steward's own, and is not stored.
        spec = spec.model_copy(update={"data": DataSection(id="person", max_rows=rows)})
    leaves = _read_leaves(path.parent / GEOGRAPHY) if spec.geography else pl.DataFrame()
    facts = Facts.of(spec, Schema.declared(spec), Geography.of(leaves, spec.level_columns))
    if earlier := content.get("earlier"):
        facts = replace(facts, earlier=Earlier(tuple(earlier["attributes"]), earlier["statement"]))
    sparse_edges = {
        depth: level["sparse_parts"]
        for depth, level in enumerate(content["levels"])
        if "sparse_parts" in level
    }
    if content["run"] is not None and not re.fullmatch("[0-9a-f]+", content["run"]):
        raise ValueError("the run's name is not hexadecimal")
    plan, edges = _read_plan(content)
    plan = replace(plan, sparse_from=min(sparse_edges, default=None))
    others = {name: _read_plan(own) for name, own in content.get("others", {}).items()}
    return Manifest(facts, plan, edges, sparse_edges, content["run"], others)


def _read_plan(content: dict[str, Any]) -> tuple[Plan, Edges]:
    terms, levels = content["budget"], content["levels"]
    budget = Budget(
        terms["unit"], Fraction(terms["amount"]), terms["neighbors"], terms.get("records", 1)
    )
    queries = tuple(
        tuple(
            Query(query["name"], tuple(query["attributes"]), Fraction(query["share"]))
            for query in level["queries"]
        )
        for level in levels
    )
    areas = {area["name"]: Query(TOTAL, (), Fraction(area["share"])) for area in content["areas"]}
    return Plan(budget, queries, areas), tuple(level["parts"] for level in levels)


def _read_leaves(path: Location) -> pl.DataFrame:
    """Column by column, and text as codes, so that only one column at a time is wide."""
    with path.open("rb") as opened:
        names = pq.read_schema(opened).names
        file = pq.ParquetFile(opened, read_dictionary=names)
        columns = (pl.DataFrame(file.read([name], use_threads=False)) for name in names)
        return pl.DataFrame(compact(column.to_series()) for column in columns)
