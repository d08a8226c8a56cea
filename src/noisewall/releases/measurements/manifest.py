"""What a run measures and in which parts, with its public facts, as it is stored."""

import json
import re
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Any

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from noisewall.errors import InputError
from noisewall.io.locations import Location
from noisewall.io.storage import write_text
from noisewall.io.writing import write_table
from noisewall.privacy.budget import Budget
from noisewall.privacy.guarantee import NOT_PRIVATE, Guarantee
from noisewall.privacy.shares import Sharing
from noisewall.releases.measurements.prior import PriorLayout
from noisewall.releases.measurements.values import checksum, damaged, read_stored
from noisewall.releases.strategy.amounts import AmountPlan
from noisewall.releases.strategy.plan import Plan, Query
from noisewall.spec.amounts import amounts_of
from noisewall.spec.facts import Earlier, Facts, stated_unit
from noisewall.spec.geography import Geography, compact
from noisewall.spec.households import invariants_of
from noisewall.spec.loading import parse_spec
from noisewall.spec.model import Spec
from noisewall.spec.questions import PEOPLE
from noisewall.spec.rules import TOTAL
from noisewall.spec.schema import Schema

FORMAT_VERSION = 4
FIRST_WITH_CHECKSUMS = 4
FIRST_JOINT = 5  # only a joint release has it, so that older versions refuse those alone
GEOGRAPHY = "geography.parquet"

Edges = tuple[list[int], ...]  # by depth: where its parts start, and where the last one ends


@dataclass(frozen=True)
class Manifest:
    """The content of `manifest.json` and `geography.parquet`."""

    facts: Facts
    plans: dict[str, Plan]  # by part of the release, with the people's first
    edges: dict[str, Edges]  # by part that is a histogram
    sparse_edges: dict[int, list[int]]  # the same for the people's sparse levels, by parent
    run: str | None  # the charge in the ledger; None under a seed
    format: int  # a resumed run keeps the one that it began in
    prior_layout: PriorLayout | None = field(default=None, kw_only=True)
    amounts: dict[str, AmountPlan] = field(default_factory=dict, kw_only=True)

    @property
    def private(self) -> bool:
        return self.run is not None

    @property
    def budget(self) -> Budget:
        """The budget of all parts together, as it was charged."""
        budgets = [own.budget for plans in (self.plans, self.amounts) for own in plans.values()]
        amount = sum((own.amount for own in budgets), Fraction(0))
        return replace(self.plans[PEOPLE].budget, amount=amount, records=1)

    @property
    def own_guarantee(self) -> Guarantee:
        """The guarantee of the stored plans. The kernel draws no noise that would cost more."""
        spec = self.facts.spec
        own = Guarantee.of(stated_unit(spec.protected_unit), self.budget)
        own = replace(own, period=spec.period, splits=spec.splits)
        return replace(own, invariants=invariants_of(replace(self.facts, earlier=None)))

    @property
    def guarantee(self) -> Guarantee:
        """The guarantee of the whole folder, which repeats any earlier release."""
        earlier = self.facts.earlier
        return self.own_guarantee + earlier.guarantee if earlier else self.own_guarantee

    def as_json(self) -> dict[str, Any]:
        """Return the content of the manifest, without its checksums."""
        content: dict[str, Any] = {
            "format": self.format,
            "private": self.private,
            **({} if self.private else {"warning": NOT_PRIVATE}),
            "run": self.run,
            "spec": self.facts.spec.published(),
            "protected_unit": self.facts.spec.protected_unit,
            **self._describe(PEOPLE),
        }
        for depth, edges in self.sparse_edges.items():
            content["levels"][depth]["sparse_parts"] = edges
        if earlier := self.facts.earlier:
            content["earlier"] = vars(earlier) | {"attributes": [*earlier.attributes]}
        if prior := self.prior_layout:
            content["prior"] = {
                "attributes": [self.facts.schema.names[index] for index in prior.attributes],
                "level": self.facts.geography.levels[prior.depth],
                "parts": [*prior.parts],
                "entries": prior.entries,
                "digest": prior.digest,
            }
        if others := {name: self._describe(name) for name in self.plans if name != PEOPLE}:
            content["others"] = others
        if self.amounts:
            content["amounts"] = {name: plan.as_json() for name, plan in self.amounts.items()}
        return content

    def _describe(self, part: str) -> dict[str, Any]:
        plan, budget = self.plans[part], self.plans[part].budget

        def described(query: Query) -> dict[str, Any]:
            return {
                "name": query.name,
                "attributes": list(query.attributes),
                "share": str(query.share),
                "noise": plan.noise(query).name,
                "variance": plan.noise(query).variance,
            }

        edges = self.edges.get(part) or ([0],) * len(plan.queries)
        levels = zip(self.facts.geography.levels, edges, plan.queries, strict=True)
        return {
            "budget": {
                "unit": budget.unit,
                "amount": str(budget.amount),
                "neighbors": budget.neighbors,
                **({"records": budget.records} if budget.records > 1 else {}),
            },
            **({"by_tables": True} if plan.by_tables else {}),
            **({"joint": plan.sharing._asdict()} if plan.sharing else {}),
            "levels": [
                {"name": name, "parts": parts, "queries": list(map(described, queries))}
                for name, parts, queries in levels
            ],
            "areas": [described(query) | {"name": name} for name, query in plan.areas.items()],
        }

    def save(self, path: Location) -> None:
        """Write the geography, and then the manifest with the checksums of both."""
        content, has_checksums = self.as_json(), self.format >= FIRST_WITH_CHECKSUMS
        save_geography(self.facts, path.parent, self.private)
        if self.facts.spec.geography and has_checksums:
            content["geography_checksum"] = checksum(read_stored(path.parent / GEOGRAPHY))
        text = json.dumps(content, indent=1) + "\n"
        write_text(path, with_checksum(text) if has_checksums else text)


def save_geography(facts: Facts, folder: Location, private: bool) -> None:
    if facts.spec.geography:
        groups = map(facts.geography.stored_leaves, facts.geography.runs_of_leaves())
        write_table(folder / GEOGRAPHY, groups, private)


def stored_facts(spec: Spec, folder: Location, manifest: dict[str, Any]) -> Facts:
    """Return the facts of a stored spec, with the geography that lies in a folder."""
    leaves = _read_leaves(folder / GEOGRAPHY, manifest) if spec.geography else pl.DataFrame()
    return Facts.of(spec, Schema.declared(spec), Geography.of(leaves, spec.level_columns))


def with_checksum(text: str) -> str:
    """Return a JSON object whose first line, "{", has gained the checksum of its other lines."""
    rest = text.partition("\n")[2]
    return f'{{"checksum": "{checksum(rest.encode())}",\n{rest}'


def load_manifest(path: Location) -> Manifest:
    """Read a manifest of any format, with its geography.

    Raises:
        InputError: If either file is damaged, or comes from a later version.
    """
    try:
        content = json.loads(text := read_stored(path).decode())
        # Either sign of a checksum is enough, since the damage may have hit the other.
        has_checksum = "checksum" in content or content["format"] in (
            FIRST_WITH_CHECKSUMS,
            FIRST_JOINT,
        )
        if has_checksum and text != with_checksum(text):
            raise damaged(path)
        if content["format"] > FIRST_JOINT:
            raise InputError(
                f"{path} has format {content['format']}, from a later noisewall.\n"
                "Upgrade noisewall to open it."
            )
        return _parse(content, path.parent)
    except (ValueError, LookupError, TypeError, pl.exceptions.PolarsError) as error:
        raise damaged(path, f"{type(error).__name__}: {error}") from None


def _parse(content: dict[str, Any], folder: Location) -> Manifest:
    spec, rows = parse_spec(content["spec"]), content["budget"].get("records", 1)
    if not spec.households and (rows > 1 or content.get("protected_unit") == "person"):
        # The name of the key is the steward's own, and is not stored.
        data = spec.data.model_copy(update={"id": "person", "max_rows": rows})
        spec = spec.model_copy(update={"data": data})
    facts = stored_facts(spec, folder, content)
    if earlier := content.get("earlier"):
        facts = replace(facts, earlier=Earlier(tuple(earlier["attributes"]), earlier["statement"]))
    sparse_edges = {
        depth: level["sparse_parts"]
        for depth, level in enumerate(content["levels"])
        if "sparse_parts" in level
    }
    if content["run"] is not None and not re.fullmatch("[0-9a-f]+", content["run"]):
        raise ValueError("the run's name is not hexadecimal")
    parts = {PEOPLE: content} | content.get("others", {})
    plans = {name: _read_plan(own) for name, own in parts.items()}
    plans[PEOPLE] = replace(plans[PEOPLE], sparse_from=min(sparse_edges, default=None))
    edges = {name: tuple(level["parts"] for level in own["levels"]) for name, own in parts.items()}
    prior = _read_prior(content["prior"], facts) if "prior" in content else None
    run, version = content["run"], content["format"]
    amounts = {
        name: AmountPlan.from_json(own, plans[PEOPLE].budget, content["amounts"][name])
        for name, own in amounts_of(spec).items()
    }
    return Manifest(
        facts, plans, edges, sparse_edges, run, version, prior_layout=prior, amounts=amounts
    )


def _read_prior(content: dict[str, Any], facts: Facts) -> PriorLayout:
    attributes = tuple(map(facts.schema.names.index, content["attributes"]))
    depth = facts.geography.depth_of(content["level"])
    return PriorLayout(
        attributes, depth, tuple(content["parts"]), content["entries"], content["digest"]
    )


def _read_plan(content: dict[str, Any]) -> Plan:
    def query(own: dict[str, Any]) -> Query:
        return Query(own["name"], tuple(own["attributes"]), Fraction(own["share"]))

    terms = content["budget"]
    amount, records = Fraction(terms["amount"]), terms.get("records", 1)
    queries = tuple(tuple(map(query, level["queries"])) for level in content["levels"])
    areas = {area["name"]: Query(TOTAL, (), Fraction(area["share"])) for area in content["areas"]}
    budget = Budget(terms["unit"], amount, terms["neighbors"], records)
    sharing = Sharing(**content["joint"]) if "joint" in content else None
    return Plan(budget, queries, areas, by_tables=content.get("by_tables", False), sharing=sharing)


def _read_leaves(path: Location, manifest: dict[str, Any]) -> pl.DataFrame:
    """Read one column at a time, and text as codes, to keep the peak of memory low."""
    content = read_stored(path)
    if "checksum" in manifest and checksum(content) != manifest["geography_checksum"]:
        raise damaged(path)
    try:
        names = pq.read_schema(pa.BufferReader(content)).names
        file = pq.ParquetFile(pa.BufferReader(content), read_dictionary=names)
        columns = (pl.DataFrame(file.read([name], use_threads=False)) for name in names)
        return pl.DataFrame(compact(column.to_series()) for column in columns)
    except (OSError, pa.ArrowException) as error:
        raise damaged(path, str(error)) from None
