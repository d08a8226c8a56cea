"""Controlled rounding: every cell to a multiple of a base next to it, so that all sums hold."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
from scipy import sparse

from noisewall.compute.arrays import Floats
from noisewall.compute.solver import LinearProgram, Status
from noisewall.errors import InputError
from noisewall.protect.tables.cells import Cells
from noisewall.protect.tables.layout import Tables, parse_tables
from noisewall.protect.tables.outputs import Place, check_outputs, write
from noisewall.protect.tables.reading import number_column, source_of
from noisewall.protect.tables.records import Roles, read_records

_GAP = 0.05  # of the least distance, beyond that of rounding each cell on its own
_DUST = 1e-9  # of the base


def round_table(
    data: Any,
    tables: Tables,
    *,
    base: int,
    out: Place | None = None,
    steps: int = 0,
    seconds: float = 60,
    value: str | None = None,
    weight: str | None = None,
    count: str | None = None,
    hierarchies: Sequence[Any] = (),
    encoding: str | None = None,
    decimal: str | None = None,
) -> pl.DataFrame:
    """Tabulate records, and round the tables so that they still add up. No formal guarantee.

    A multiple of `base` stays as it is, and any other cell goes to one of the two next to it.
    With `steps`, a cell that is not zero may go so many multiples further.
    """
    if not (1 <= base <= 1e15 and base % 1 == 0):
        raise InputError(f"the base is {base}.\nGive a whole number from 1 up, such as 5.")
    if not (0 <= steps <= 1000 and steps % 1 == 0):
        raise InputError(f"the number of steps is {steps}.\nGive a whole number from 0 to 1,000.")
    if not seconds > 0:
        raise InputError(f"the time limit is {seconds:g} seconds.\nGive a number above 0.")
    shapes, roles = parse_tables(tables), Roles(value, weight, count)
    check_outputs(shapes, [roles.heading], out)
    records = read_records(data, shapes, roles, hierarchies, source_of(encoding, decimal))
    rounded = base * _round(records.cells, records.totals(records.amount) / base, steps, seconds)
    values = number_column(roles.heading, records.cells.by_row(rounded), whole=True)
    table = records.layout.labels().with_columns(values)
    write(table, out, "controlled rounding", shapes, {"base": base, "steps": steps})
    return table


def _round(cells: Cells, exact: Floats, steps: int, seconds: float) -> Floats:
    """Whole numbers that add up. An atom that is not listed only links the tables, and is free.

    A cell's variables are its rise from the whole number below to the one above, its further
    rise, and its fall.
    """
    below = np.floor(exact + _DUST)
    rest = np.where(exact - below > _DUST, exact - below, 0)
    is_listed, none = cells.listings > 0, np.zeros(len(cells))
    further = np.where(exact > 0, steps, 0)
    high = np.array([rest > 0, further, np.minimum(further, below)], float)
    high[1:, ~is_listed] = np.inf
    cost = np.array([1 - 2 * rest, none + 1, none + 1]) * cells.listings
    columns = np.flatnonzero(high)
    if len(columns) == 0:
        return below
    equations, target = cells.equations, -(cells.equations @ below)
    matrix = sparse.hstack([equations, equations, -equations], "csc")[:, columns]
    program = LinearProgram(matrix, target, target)
    program.require_integers(np.flatnonzero(np.tile(is_listed, 3)[columns]))
    program.set_constant_cost(float(rest @ cells.listings))
    program.set(presolve="on", time_limit=float(seconds), mip_rel_gap=_GAP)
    status = program.solve(cost.ravel()[columns], np.zeros(len(columns)), high.ravel()[columns])
    if status == Status.INFEASIBLE:
        raise InputError(
            "these tables have no controlled rounding: they cannot add up if every cell stays "
            f"{'within the steps allowed' if steps else 'next to its true value'}.\n"
            f"Allow {steps + 1} for steps, or choose another base."
        )
    if status not in (Status.OPTIMAL, Status.FEASIBLE):
        raise InputError(
            f"no controlled rounding was found in {seconds:g} seconds, though one may exist.\n"
            "Allow more seconds or more steps, or round fewer dimensions together."
        )
    changes = np.zeros(high.shape)
    changes.flat[columns] = program.solution().round()
    return below + changes[0] + changes[1] - changes[2]
