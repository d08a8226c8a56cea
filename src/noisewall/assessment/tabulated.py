"""Records tabulated as a release publishes them."""

from noisewall.compute.arrays import Histogram
from noisewall.releases.publishing.tables import Place, places_of
from noisewall.spec.facts import Facts
from noisewall.spec.schema import Marginal


class Tabulated:
    """Counts by leaf and cell, which are sorted only once for each table."""

    def __init__(self, by_leaf: Histogram) -> None:
        self.by_leaf = by_leaf
        self._tables: dict[tuple[int, ...], Histogram] = {}

    def table(self, place: Place, table: Marginal) -> Histogram:
        """Return the counts by the place's units and the table's rows."""
        if table.attributes not in self._tables:
            self._tables[table.attributes] = self.by_leaf.regroup(new_cell=table.row_of_cell)
        return self._tables[table.attributes].regroup(place.unit_of_leaf)


def published_at(facts: Facts, place: Place) -> dict[str, Marginal]:
    """Return the tables that a level or a column of areas publishes, by name."""
    return {name: facts.schema.marginal(by) for name, by in facts.tables_at(place.depth).items()}


def places_with_tables(facts: Facts) -> list[Place]:
    """Return the levels and areas, without those that every table stops short of."""
    return [place for place in places_of(facts) if facts.tables_at(place.depth)]


def difference(released: Histogram, true: Histogram) -> Histogram:
    """Return the errors that are not zero."""
    return Histogram.merge([released, (true.unit, true.cell, -true.count)])
