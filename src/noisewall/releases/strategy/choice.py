"""Whether a release measures its tables, or the histogram of all its attributes."""

from dataclasses import replace
from fractions import Fraction

from noisewall.errors import InputError
from noisewall.spec.facts import Facts

BLOCK_BY_BLOCK = "bottomup"  # the method that uses the lowest level alone
ON_CELLS = ("topdown", BLOCK_BY_BLOCK)

# A histogram is compact if it has no more cells than this, nor so many times the published counts.
_MOST_CELLS, _MOST_CELLS_A_COUNT = 10_000, 16
_MANY_LEAVES = 50_000
_NEGLIGIBLE_NOISE, _MOST_EXACT_COUNTS = 1e-4, 50_000_000


def measures_tables(facts: Facts) -> bool:
    """Return the spec's choice, or else the one that suits its tables and public facts.

    A compact histogram suits a census of blocks. It leaves out the cells that bounds close, fits
    the lowest level to areas, and is the quicker for millions of units. It also suits
    a pure budget, whose noise grows in step with the number of queries. Any histogram
    suits a budget so large that hardly a count gets noise.
    """
    spec, schema, geography = facts.spec, facts.schema, facts.geography
    if need := _need_of_cells(facts):
        if schema.is_wide or spec.budget.measure == "tables":
            other = "Remove an attribute" if schema.is_wide else 'Remove measure = "tables"'
            raise InputError(
                f"{need} needs the histogram of all attributes, which has {schema.combinations:,} "
                f"cells and is not measured.\n{other}, or do without it."
            )
        return False
    if spec.budget.measure == "histogram":
        return not len(schema)  # This refuses one that is too large.
    is_even_workload = "workload" in spec.model_fields_set and not spec.workload
    if spec.budget.measure == "tables" or schema.is_wide or is_even_workload:
        return True
    budget = replace(spec.privacy.budget, records=spec.data.max_rows or 1)
    noise = budget.share(Fraction(1, 4 * len(geography.levels))).noise
    leaves = geography.size(geography.lowest)
    if noise.variance < _NEGLIGIBLE_NOISE and len(schema) * leaves <= _MOST_EXACT_COUNTS:
        return False
    published = sum(len(schema.wide.marginal(by)) for by in facts.tables_at(None).values())
    is_compact = len(schema) <= min(_MOST_CELLS, _MOST_CELLS_A_COUNT * published)
    is_census = spec.bounds or spec.areas or leaves > _MANY_LEAVES
    is_pure = budget.unit == "epsilon" and geography.lowest > 0
    if is_compact and (is_census or is_pure or spec.households or spec.workload):
        return False
    # A split may pay only for levels whose tables are all invariant.
    paid = [name for name, share in (spec.budget.levels or {}).items() if share]
    depths = [geography.depth_of(name) for name in paid if name not in spec.areas]
    return not (spec.budget.levels and spec.invariants) or any(
        not facts.is_invariant(schema.marginal(by), depth)
        for depth in depths
        for by in facts.tables_at(depth).values()
    )


def _need_of_cells(facts: Facts) -> str | None:
    """Return the first thing in a spec that works only on the histogram."""
    spec = facts.spec
    needs = {
        f'[estimate] method: "{spec.estimate.method}"': spec.estimate.method in ON_CELLS,
        "[budget] sparse_from: it": spec.budget.sparse_from is not None,
        "[budget.queries]: it": spec.budget.queries,
        "[workload]: ranges": any(section.ranges for section in spec.workload.values()),
        "[consistent_with]: it": spec.consistent_with,
    }
    return next((place for place, applies in needs.items() if applies), None)
