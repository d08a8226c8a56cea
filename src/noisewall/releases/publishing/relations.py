"""Which relations in the microdata rest on measurements, and which on the estimator alone."""

from dataclasses import dataclass
from itertools import combinations
from typing import Any, NamedTuple

from noisewall.releases.strategy.choice import BLOCK_BY_BLOCK
from noisewall.releases.strategy.lattice import Lattice, Node, finest
from noisewall.releases.strategy.plan import Plan
from noisewall.spec.facts import Facts

_UNMEASURED, _COARSE, _FULL = range(3)
_LONGEST_LIST = 4  # A longer one is put as its exceptions, if those are fewer.


class Gap(NamedTuple):
    """What the report says that one attribute was not measured with."""

    attribute: str
    coarse: str
    unmeasured: str


@dataclass(frozen=True)
class Relations:
    """What was measured of the records' attributes.

    Attributes:
        together: By level, the largest sets of attributes that a query or an invariant counts by,
            there or further down.
        with_attributes: How well each attribute was measured with each other one, at any level.
        with_levels: How well it was measured in the units of each level.
    """

    together: dict[str, list[list[str]]]
    with_attributes: dict[str, dict[str, int]]
    with_levels: dict[str, dict[str, int]]

    @classmethod
    def of(cls, facts: Facts, plan: Plan, method: str) -> "Relations":
        """Return the relations of the measurements that the method uses."""
        schema, lattice = facts.schema, Lattice(facts.schema, ())
        measured = [(depth, own) for depth, own in enumerate(plan.queries) if own]
        measured = measured[-1:] if method == BLOCK_BY_BLOCK else measured
        tables = [(depth, query.attributes) for depth, own in measured for query in own]
        tables += [(own.depth, own.attributes) for own in facts.invariants]
        nodes = [(depth, lattice.node(names)) for depth, names in tables]
        by_level = {
            level: finest([*dict.fromkeys(node for below, node in nodes if below >= depth)])
            for depth, level in enumerate(facts.geography.levels)
        }

        def grade(among: list[Node], *attributes: int) -> int:
            def in_table(node: Node) -> int:
                if node.issuperset(attributes):
                    return _FULL
                return _COARSE if {*map(schema.source, node)} >= {*attributes} else _UNMEASURED

            return max(map(in_table, among), default=_UNMEASURED)

        # An attribute with a single category has no relations.
        names = {index: own.name for index, own in enumerate(schema.attributes) if len(own) > 1}
        anywhere = by_level[facts.geography.levels[0]]
        with_attributes: dict[str, dict[str, int]] = {name: {} for name in names.values()}
        for pair in combinations(names, 2):
            one, other = (names[index] for index in pair)
            with_attributes[one][other] = with_attributes[other][one] = grade(anywhere, *pair)
        return cls(
            {level: [[*lattice.names(node)] for node in own] for level, own in by_level.items()},
            with_attributes,
            {
                name: {level: grade(own, index) for level, own in by_level.items()}
                for index, name in names.items()
            },
        )

    def as_json(self) -> dict[str, Any]:
        """Return them for `privacy.json`, with each pair once, under its earlier attribute."""
        order = [*self.with_attributes]

        def pairs(wanted: int) -> dict[str, list[str]]:
            found = {
                name: [own for own in order[at + 1 :] if self.with_attributes[name][own] == wanted]
                + _graded(self.with_levels[name], wanted)
                for at, name in enumerate(order)
            }
            return {name: others for name, others in found.items() if others}

        return {
            "measured": self.together,
            "coarse": pairs(_COARSE),
            "unmeasured": pairs(_UNMEASURED),
        }

    @property
    def gaps(self) -> list[Gap]:
        """Return a row for each attribute that was not measured in full with everything."""

        def words(name: str, wanted: int) -> str:
            others = self.with_attributes[name]
            listed = _graded(others, wanted)
            rest = [own for own in others if own not in listed]
            attributes = ", ".join(listed)
            if len(listed) > max(len(rest), _LONGEST_LIST):
                attributes = "any other attribute" + (f" but {', '.join(rest)}" if rest else "")
            levels = _graded(self.with_levels[name], wanted)
            places = f"level{'s' * (len(levels) > 1)} {', '.join(levels)}" if levels else ""
            return "; ".join(filter(None, (attributes, places)))

        rows = (Gap(n, words(n, _COARSE), words(n, _UNMEASURED)) for n in self.with_attributes)
        return [row for row in rows if row.coarse or row.unmeasured]


def _graded(grades: dict[str, int], wanted: int) -> list[str]:
    return [name for name, grade in grades.items() if grade == wanted]
