"""The classes of records that no invariant or bound tells apart, as a small histogram."""

import math
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from noisewall.compute.arrays import Array, Ints, classify
from noisewall.errors import InputError
from noisewall.spec.column import Column
from noisewall.spec.facts import ExactTable, Facts
from noisewall.spec.grouping import Grouping
from noisewall.spec.possible import representatives
from noisewall.spec.schema import MAX_CELLS, Schema

MAX_ATOMS = MAX_CELLS


@dataclass(frozen=True)
class Atoms:
    """An atom is a possible combination of classes of the attributes that the limits concern.

    Attributes:
        facts: Those of a histogram whose cells are the atoms, with the same limits.
        classes: For each of those attributes, each category's class.
        examples: For each of them, a category of each atom's class.
    """

    facts: Facts
    whole: Schema
    classes: dict[int, Ints]
    examples: dict[int, Ints]

    @classmethod
    def of(cls, facts: Facts) -> "Atoms":
        """Return the atoms of a release, or refuse limits that make too many."""
        whole, labellings = facts.schema, dict[int, list[Array]]()
        exact = [*dict.fromkeys(whole.index(n) for own in facts.invariants for n in own.attributes)]
        for index in exact:
            labellings.setdefault(whole.source(index), []).append(whole.groups(index))
        conditions = [whole.condition(own.section.where, own.place) for own in facts.bounds]
        for index, mask in (pair for condition in conditions for pair in condition.items()):
            labellings.setdefault(index, []).append(mask)
        for linked in [own for own in whole.linked if own.classes.keys() & labellings.keys()]:
            for index, own in linked.classes.items():
                labellings.setdefault(index, []).append(own)
        kinds = {index: classify(own, len(own[0])) for index, own in sorted(labellings.items())}
        if (count := math.prod(len(firsts) for _, firsts in kinds.values())) > MAX_ATOMS:
            raise InputError(
                f"[[invariants]] and [[bounds]]: together they tell {count:,} kinds of record "
                f"apart, and the limit is {MAX_ATOMS:,}.\nState them for fewer attributes, or for "
                "coarser groupings."
            )
        classes = {index: own for index, (own, _) in kinds.items()}
        examples = representatives({index: [own] for index, own in classes.items()}, whole.linked)
        positions = np.zeros(max(map(len, examples.values()), default=1), np.int64)
        for index, (own, firsts) in kinds.items():
            positions = positions * len(firsts) + own[examples[index]]
        order = np.argsort(positions)
        examples = {index: own[order] for index, own in examples.items()}
        columns = tuple(Column(f"\0{i}", tuple(range(len(own[1])))) for i, own in kinds.items())
        groupings = tuple(
            Grouping(
                whole.dimensions[index],
                [*kinds].index(source),
                whole.groups(index)[kinds[source][1]],
            )
            for index in exact
            for source in [whole.source(index)]
        )
        schema = Schema(columns, positions[order], groupings)

        def matched(condition: dict[int, Array]) -> Array:
            masks = [mask[examples[index]] for index, mask in condition.items()]
            return np.all([np.ones(len(schema), bool), *masks], axis=0)

        pairs = zip(facts.bounds, conditions, strict=True)
        bounds = tuple(replace(bound, cells=matched(condition)) for bound, condition in pairs)
        invariants = tuple(
            ExactTable(own.attributes, own.depth, schema.marginal(own.attributes))
            for own in facts.invariants
        )
        return cls(
            Facts(facts.spec, schema, facts.geography, bounds, invariants), whole, classes, examples
        )

    @property
    def atom_of_cell(self) -> Ints:
        """Return a stand-in for the array of each cell's atom, which can only be indexed."""
        return cast(Ints, self)

    def __getitem__(self, cells: Ints) -> Ints:
        codes = [own[self.whole.codes(index, cells)] for index, own in self.classes.items()]
        return self.facts.schema.cells_of(codes, len(cells))[0]
