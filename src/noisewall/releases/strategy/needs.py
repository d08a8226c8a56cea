"""The time, memory and disk that a release will take, roughly, from public facts alone."""

import numpy as np

from noisewall.compute.arrays import Floats
from noisewall.compute.tiles import LARGEST_TILE, family_costs
from noisewall.compute.workers import GIGABYTE, Workers
from noisewall.errors import InputError
from noisewall.releases.measurements.store import CHOSEN_CELLS, Measurements

# Beyond either of these, a job is worth the start of processes, and too large for memory.
_MAX_LEAVES_OF_A_SMALL_JOB = 50_000
_MAX_VALUES_OF_A_SMALL_JOB = 60_000_000

# The same for a plan of tables, in published counts, and how many of those a worker holds.
_MAX_COUNTS_OF_A_SMALL_JOB, _COUNTS_AT_ONCE = 20_000_000, 3_000_000

_BYTES_A_COUNT = 200
_BYTES_A_PROCESS = 450_000_000
_BYTES_A_VALUE = 20
_BYTES_AN_ENTRY = 150  # of a family's table
_BYTES_A_CELL = 600  # of the root's table, which has them all
# Each attribute adds two features of the prior and a layer of rounding, and each table a map.
_BYTES_AN_ATTRIBUTE, _BYTES_A_TABLE = 48, 16
_UNHINTED_LEAF = 40.0  # records


class Needs:
    """What one histogram needs.

    Attributes:
        large: Whether it is run by processes, and keeps its progress on the disk.
        memory: The bytes of each worker.
        values: The number of noisy values.
        working_bytes: What it has on the disk only until the release is finished.
        core_seconds: For the default method with intervals, on the machine of docs/benchmarks.md.
    """

    def __init__(self, measurements: Measurements) -> None:
        facts = measurements.facts
        leaves = facts.geography.size(facts.geography.lowest)
        records = _UNHINTED_LEAF * leaves
        if facts.spec.estimate.size_hint:
            records = max(2 * facts.size_hints(0)[0], leaves)
        (self._of_tables if measurements.plan.by_tables else self._of_cells)(measurements, records)

    def _of_tables(self, measurements: Measurements, records: float) -> None:
        facts, layouts = measurements.facts, measurements.layouts
        geography, schema = facts.geography, facts.schema
        widths = [
            sum(len(schema.wide.marginal(by)) for by in facts.tables_at(depth).values())
            for depth in geography.depths
        ]
        counts = sum(width * geography.size(depth) for depth, width in enumerate(widths))
        self.values = sum(int(layout.unit_sizes().sum()) for layout in layouts)
        self.large = counts > _MAX_COUNTS_OF_A_SMALL_JOB
        self.memory = _BYTES_A_PROCESS + (widths[0] + min(counts, _COUNTS_AT_ONCE)) * _BYTES_A_COUNT
        self.memory += 2 * int(geography.leaves.estimated_size())
        self.memory += (
            0 if schema.is_wide else len(schema) * len(facts.spec.tables) * _BYTES_A_TABLE
        )
        self.working_bytes = int(24 * counts + 30 * records)
        self.core_seconds = 5 + 1.5e-6 * counts + 2e-6 * records * len(schema.attributes)

    def _of_cells(self, measurements: Measurements, records: float) -> None:
        facts = measurements.facts
        geography, cells = facts.geography, len(facts.schema)
        leaves = geography.size(geography.lowest)
        features = _BYTES_AN_ATTRIBUTE * len(facts.schema.attributes)
        values, entries, largest = 0, cells, cells * (_BYTES_A_CELL + features)
        for depth, layout in enumerate(measurements.layouts):
            stored = family_costs(geography, depth, 0, layout.unit_sizes())
            children = family_costs(geography, depth, 1)
            table = children * occupied_cells(children * records / geography.size(depth), cells)
            if depth in measurements.sparse_edges:
                stored += children * min(cells, CHOSEN_CELLS)
            values, entries = values + int(stored.sum()), entries + int(table.sum())
            by_family = stored * _BYTES_A_VALUE + table * (_BYTES_AN_ENTRY + features)
            largest = max(largest, int(by_family.max()))
        largest += cells * len(facts.spec.tables) * _BYTES_A_TABLE
        largest += min(values, LARGEST_TILE) * _BYTES_A_VALUE
        public = int(geography.leaves.estimated_size()) + sum(
            layout.place.nbytes + 4 * cells * len(layout.attributes)
            for layout in measurements.layouts
        )
        pooled = sum(int(layout.unit_sizes().sum()) for layout in measurements.layouts[:-1])
        self.large = leaves > _MAX_LEAVES_OF_A_SMALL_JOB or values > _MAX_VALUES_OF_A_SMALL_JOB
        self.large |= facts.earlier is not None and leaves * cells > _MAX_VALUES_OF_A_SMALL_JOB
        self.memory, self.values = _BYTES_A_PROCESS + 2 * public + largest, values
        self.working_bytes = 8 * pooled + 30 * entries
        self.core_seconds = 5 + 3e-8 * values + 6e-6 * entries + 5e-7 * records


def prepare_workers(workers: Workers, measurements: Measurements, large: bool = False) -> None:
    """Start as many workers as the memory allows, or refuse a job that does not fit."""
    needs, resources = [*map(Needs, measurements.histograms.values())], workers.resources
    if (memory := max(own.memory for own in needs)) > resources.memory_bytes:
        allowed = "this machine allows" if resources.memory is None else "--memory allows"
        raise InputError(
            f"this release needs about {memory / GIGABYTE:.2f} GB of memory, and {allowed} "
            f"{resources.memory_bytes / GIGABYTE:.2f} GB.\nAllow more with --memory, remove an "
            "attribute, or add a level to the geography, so that a unit has fewer children."
        )
    facts = measurements.facts
    workers.prepare(large or needs[0].large, memory)
    workers.share(facts.geography, facts.schema, facts, *measurements.layouts, measurements)


def occupied_cells(records: Floats, cells: int) -> Floats:
    """Return a guess of how many cells so many records fill. They find new ones ever more
    slowly."""
    return np.minimum(np.minimum(records, cells), 0.025 * np.sqrt(cells * records) + 5)
