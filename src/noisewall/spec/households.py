"""The public facts of a second table: households, or any groups that records belong to."""

from bisect import bisect_right
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, combinations, count, takewhile
from typing import Any, cast

import numpy as np

from noisewall.compute.arrays import Array, Ints, Mask
from noisewall.compute.packing import Lookup
from noisewall.errors import InputError
from noisewall.privacy.guarantee import Invariant
from noisewall.spec.base import Where
from noisewall.spec.column import Column
from noisewall.spec.domains import ColumnSection, GroupingSection
from noisewall.spec.facts import Facts
from noisewall.spec.household_rules import BAND, SIZE
from noisewall.spec.loading import blaming
from noisewall.spec.model import BudgetSection, DataSection, HouseholdsSection, Spec
from noisewall.spec.questions import HOUSEHOLDS, JOINED, PEOPLE
from noisewall.spec.rules import DETAILED, check_attributes, check_rules
from noisewall.spec.schema import Schema, check_cell_count

ANY_SIZE = 2**31  # above any number of records

# Part of the measurements' format: sizes up to this one are classes of their own.
_EXACT_SIZES = 16


@dataclass(frozen=True)
class Rule:
    """Every occupied household has `number` members in these cells, or more."""

    cells: Mask
    number: int
    exact: bool
    seats: int = 0  # the members that it asks for beyond those of the rules within it

    def lies_in(self, other: "Rule") -> bool:
        return self is not other and not (self.cells & ~other.cells).any()


@dataclass(frozen=True)
class Households:
    """These are the public facts about households.

    Three histograms describe them. `own` has the declared attributes, `sized` has those and a class
    of sizes, and `joined` counts people by their own and their household's attributes.
    """

    section: HouseholdsSection
    people: Facts
    own: Facts
    residents: Mask  # by cell of the people
    rules: tuple[Rule, ...]  # each before those that it lies in
    smallest: Ints  # by own cell: the sizes that a household can have
    largest: Ints
    _narrow: "Households | None" = None

    @classmethod
    def of(cls, people: Facts) -> "Households | None":
        """Return the households of a spec, or None if it has none."""
        if (section := people.spec.households) is None:
            return None
        with blaming("[households]"):
            found = cls._declared(_narrowed(people, section), section)
            found.check()
        if not people.schema.is_wide:
            return found
        wide = replace(found, people=people, _narrow=found)
        return replace(wide, residents=wide._by_wide_cell(found.residents))  # noqa: SLF001

    @property
    def narrow(self) -> "Households":
        """Return the same facts for people who have numbered cells.

        In a wide schema, they have only the attributes that housing concerns.
        """
        return self._narrow or self

    @property
    def narrow_cell(self) -> Ints:
        return self.people.schema.marginal(self.narrow.people.schema.names).row_of_cell

    def _by_wide_cell(self, by_narrow_cell: Array) -> Any:
        lookup = cast(Lookup, self.narrow_cell)
        return replace(lookup, values=by_narrow_cell[lookup.values])

    @classmethod
    def _declared(cls, people: Facts, section: HouseholdsSection) -> "Households":
        shared = ("attributes", "groupings", "invariants", "bounds", "impossible")
        spec = _derived(people.spec, **{name: getattr(section, name) for name in shared})
        sized = _with_sizes(spec, section, [1])
        check_rules(sized.with_tables(section.tables, budget=section.budget))
        if not (sized.attributes or sized.geography):
            raise InputError("[attributes]: there is nothing to tabulate by.\nAdd an attribute.")
        spec = spec.with_tables(section.tables)
        own = Facts.of(spec, Schema.declared(spec), people.geography)
        residents = _matching(people, section.residents, "residents")
        rules = _rules(people, section, residents)
        occupied = _matching(own, section.occupied, "occupied")
        smallest = np.full(len(own.schema), max(sum(rule.seats for rule in rules), 1))
        # Only where whole households are protected, or nobody is linked, does no one exceed it.
        capped = section.protect == "household" or not section.key
        largest = np.full(len(own.schema), (capped and section.max_size) or ANY_SIZE)
        for number, sizes in enumerate(section.sizes, 1):
            cells = _matching(own, sizes.where, f"[[sizes]] number {number}")
            smallest[cells] = np.maximum(smallest[cells], sizes.at_least or 0)
            largest[cells] = np.minimum(largest[cells], sizes.at_most or ANY_SIZE)
        if (smallest > largest)[occupied].any():
            raise InputError(
                "[[sizes]]: with max_size and the rules, some households can have no size at all.\n"
                "Loosen one of them."
            )
        return cls(section, people, own, residents, rules, smallest * occupied, largest * occupied)

    def check(self) -> None:
        """Refuse joined tables and averages with unknown attributes, or too many cells."""
        section, sized = self.section, self.sized.spec
        attributes = self.people.spec.attributes | sized.attributes
        both = sized.model_copy(update={"attributes": attributes})
        for name, names in section.joined.items():
            others = (name for name in names if name not in self.people.spec.groupings)
            check_attributes(both, f"[joined] {name}", others)
        for name, names in section.averages.items():
            check_attributes(self.own.spec, f"[averages] {name}", names)
        check_cell_count({own.name: len(own) for own in self._joined_dimensions}, "[joined]")

    @property
    def linked(self) -> bool:
        """Return whether a key says who lives in which household."""
        return bool(self.section.key)

    @property
    def split(self) -> BudgetSection:
        """Return how the parts share their budgets among levels: by default, as the people do."""
        keys = {"levels", "priorities", "caps"}
        own, people = (
            budget.model_dump(include=keys, exclude_defaults=True)
            for budget in (self.section.budget, self.people.spec.budget)
        )
        return BudgetSection(**own or people)

    def _dense(self, queries: dict[str, dict[str, float]]) -> BudgetSection:
        """Return the budget of a part other than the people, which is a dense histogram."""
        own = {"queries": queries, "sparse_from": False, "measure": "histogram"}
        return self.split.model_copy(update=own)

    @property
    def occupied(self) -> Mask:
        """Return, for each own cell, whether such a household has members."""
        return self.largest > 0

    @cached_property
    def classes(self) -> Ints:
        """Return the least size of each class. Beyond the exact ones, each is about 40% larger."""
        most = self.section.max_size or 1
        grown = (round(_EXACT_SIZES * 2 ** (step / 2)) + 1 for step in count())
        edges = {*range(min(most, _EXACT_SIZES) + 1), *takewhile(lambda e: e <= most, grown)}
        return np.array(sorted(edges | set(self.section.size_bands)))

    @cached_property
    def class_ends(self) -> Ints:
        """Return the greatest size of each class."""
        return np.append(self.classes[1:] - 1, max(self.largest.max(), self.classes[-1]))

    def class_of(self, sizes: Ints) -> Ints:
        return np.searchsorted(self.classes, sizes, "right") - 1

    @cached_property
    def sized(self) -> Facts:
        """Return the facts of the histogram of households that is measured."""
        section, classes = self.section, self.classes
        spec = _with_sizes(self.own.spec, section, classes.tolist())
        # These follow from the households' sizes, with no join.
        summed = {n: t for n, t in section.joined.items() if n not in self.joined_tables}
        tables = section.tables | {
            f"by size {number}": [*dict.fromkeys([*names, SIZE])]
            for number, names in enumerate((summed | section.averages).values())
        }
        queries = section.budget.queries
        if self.linked and len(self.own.schema) > 1:
            # Summed over the sizes, the detailed counts would say little of the attributes alone.
            both = {"*".join(section.attributes): 1.0, DETAILED: 1.0}
            depth_of, levels = self.people.geography.depth_of, self.people.geography.levels
            given = {depth_of(name) for name in queries if name not in spec.areas}
            own = self.own.schema.marginal(section.attributes)
            queries = queries | {
                level: both
                for depth, level in enumerate(levels)
                if depth not in given and not self.own.is_invariant(own, depth)
            }
        spec = spec.with_tables(tables or {"total": []}, budget=self._dense(queries))
        schema = Schema.declared(spec)
        if self.linked:
            fits = classes <= self.largest[:, None]
            fits &= self.class_ends >= self.smallest[:, None]
            schema = Schema(schema.attributes, schema.positions[fits.ravel()], schema.groupings)
        return Facts.of(spec, schema, self.people.geography)

    @property
    def joined_tables(self) -> dict[str, list[str]]:
        """Return the tables of residents that count by some attribute of people."""
        of_people = set(self.people.spec.dimensions)
        return {name: t for name, t in self.section.joined.items() if of_people & set(t)}

    @property
    def _joined_dimensions(self) -> tuple[Column, ...]:
        """Return the dimensions that any joined table counts by, with the people's first."""
        used = {name for table in self.joined_tables.values() for name in table}
        return tuple(
            facts.schema.dimensions[facts.schema.index(name)]
            for facts in (self.people, self.sized)
            for name in facts.spec.dimensions
            if name in used
        )

    @cached_property
    def joined(self) -> Facts | None:
        """Return the facts of the joined histogram, if one is needed. It has every combination."""
        if not self.joined_tables:
            return None
        attributes = self._joined_dimensions
        # The people's own part gives the totals, with far less noise.
        queries = {level: {DETAILED: 1.0} for level in self.people.geography.levels}
        spec = _derived(
            self.people.spec,
            attributes={own.name: ColumnSection.model_validate([0]) for own in attributes},
            budget=self._dense(queries),
        ).with_tables(self.joined_tables)
        cells = np.arange(np.prod([len(attribute) for attribute in attributes]))
        return Facts.of(spec, Schema(attributes, cells), self.people.geography)

    @property
    def parts(self) -> dict[str, Facts]:
        """Return the facts of each histogram that the release has."""
        joined = {JOINED: self.joined} if self.joined else {}
        return {PEOPLE: self.people, HOUSEHOLDS: self.sized} | joined

    @cached_property
    def own_cell(self) -> Ints:
        """Return the own cell of each sized cell."""
        positions = self.sized.schema.positions // (len(self.classes) if self.linked else 1)
        return np.searchsorted(self.own.schema.positions, positions)

    @cached_property
    def class_of_cell(self) -> Ints:
        return self.sized.schema.positions % len(self.classes)

    def sized_cells(self, own_cells: Ints, sizes: Ints) -> Ints:
        """Return the sized cells. A size that a cell cannot have counts as the nearest it can."""
        sizes = sizes.clip(self.smallest[own_cells], self.largest[own_cells])
        positions = self.own.schema.positions[own_cells] * len(self.classes) + self.class_of(sizes)
        return np.searchsorted(self.sized.schema.positions, positions)

    @cached_property
    def joined_parts(self) -> tuple[Ints, Ints]:
        """Return what each person's cell and each sized cell add to the joined cell's number."""
        if self._narrow:
            return self._by_wide_cell(self._narrow.joined_parts[0]), self._narrow.joined_parts[1]
        parts = np.zeros(len(self.people.schema), np.int64), np.zeros_like(self.own_cell)
        joined = self.joined.schema if self.joined else Schema((), np.zeros(1, np.int64))
        for index, name in enumerate(joined.names):
            side = name not in self.people.spec.dimensions
            schema = (self.people, self.sized)[side].schema
            parts[side][:] += schema.codes(schema.index(name)) * joined.stride(index)
        return parts


def _narrowed(people: Facts, section: HouseholdsSection) -> Facts:
    """Return wide facts without the attributes that no household, invariant or bound concerns."""
    spec, schema = people.spec, people.schema
    if not schema.is_wide:
        return people
    named = [section.residents, *(r.where for r in section.rules), *(b.where for b in spec.bounds)]
    names = chain(*named, *section.joined.values(), *(own.attributes for own in people.invariants))
    kept = {schema.source(schema.index(name)) for name in names if name in spec.dimensions}
    kept = kept.union(*(own.classes for own in schema.linked if kept & own.classes.keys()))
    attributes = {
        name: spec.attributes[name] for name in map(schema.names.__getitem__, sorted(kept))
    }
    groupings = {name: own for name, own in spec.groupings.items() if own.of in attributes}
    rules = [where for where in spec.impossible if where.keys() <= {*attributes, *groupings}]
    spec = spec.model_copy(
        update={"attributes": attributes, "groupings": groupings, "impossible": rules}
    )
    check_cell_count(
        {name: len(schema.attributes[schema.index(name)]) for name in attributes},
        "[rules] and [joined]",
        "the histogram of their attributes",
    )
    return Facts.of(spec, Schema.declared(spec), people.geography)


def _derived(spec: Spec, **sections: Any) -> Spec:
    """Return a spec for another histogram on the same geography."""
    kept = {name: getattr(spec, name) for name in ("name", "geography", "privacy", "estimate")}
    return Spec.model_construct(**kept, **sections, data=DataSection())


def _with_sizes(spec: Spec, section: HouseholdsSection, classes: list[int]) -> Spec:
    if not section.key:
        return spec
    groupings = dict(spec.groupings)
    if section.size_bands:
        bands = sorted({0, *section.size_bands})
        labels = [
            f"{low}" if high == low + 1 else f"{low}-{high - 1}" if high else f"{low}+"
            for low, high in zip(bands, [*bands[1:], 0], strict=True)
        ]
        groups: dict[str, list[int]] = {}
        for size in classes:
            groups.setdefault(labels[bisect_right(bands, size) - 1], []).append(size)
        groupings[BAND] = GroupingSection.model_validate({"of": SIZE, "groups": groups})
    attributes = spec.attributes | {SIZE: ColumnSection.model_validate(classes)}
    return spec.model_copy(update={"attributes": attributes, "groupings": groupings})


def _matching(facts: Facts, where: Where, place: str) -> Mask:
    check_attributes(facts.spec, place, where)
    if not (cells := facts.schema.matching(where, place)).any():
        raise InputError(f"{place}: [[impossible]] rules out all that it matches.\nCorrect either.")
    return cells


def _rules(people: Facts, section: HouseholdsSection, residents: Mask) -> tuple[Rule, ...]:
    rules = [
        Rule(
            _matching(people, rule.where, f"[[rules]] number {number}") & residents,
            rule.exactly or rule.at_least or 0,
            rule.exactly is not None,
        )
        for number, rule in enumerate(section.rules, 1)
    ]
    for (first, one), (second, other) in combinations(enumerate(rules, 1), 2):
        if (one.cells & other.cells).any() and one.lies_in(other) == other.lies_in(one):
            raise InputError(
                f"[[rules]] numbers {first} and {second}: their members are the same, or overlap "
                "in part.\nMake one lie within the other, for example by declaring under "
                "[[impossible]] that a head is never a child."
            )
    rules.sort(key=lambda rule: rule.cells.sum())
    for index, rule in enumerate(rules):
        within = sum(inner.seats for inner in rules[:index] if inner.lies_in(rule))
        if not rule.cells.any() or (rule.exact and within > rule.number):
            raise InputError("[[rules]]: no household can keep them all.\nLoosen or remove one.")
        number = max(rule.number, within)
        rules[index] = replace(rule, number=number, seats=number - within)
    return tuple(rules)


def parts_of(people: Facts) -> dict[str, Facts]:
    """Return the facts of each histogram that a release has."""
    return households.parts if (households := Households.of(people)) else {PEOPLE: people}


def invariants_of(people: Facts) -> tuple[Invariant, ...]:
    """Return all that a release publishes exactly, with what it repeats of an earlier one."""
    levels = people.geography.levels
    own = (
        Invariant(found.attributes, levels[found.depth], "records" if part == PEOPLE else part)
        for part, facts in parts_of(people).items()
        for found in facts.invariants
    )
    inherited = people.earlier.guarantee.invariants if people.earlier else ()
    return tuple(dict.fromkeys((*own, *inherited)))
