"""The statistics of a group of rows: the SQL that makes each one, beside its sensitivity."""

from dataclasses import dataclass
from fractions import Fraction
from typing import Literal, NamedTuple, assert_never

from noisewall.errors import KernelError
from noisewall.privacy.budget import Sensitivities, Sensitivity, count_sensitivities
from noisewall.privacy.distributions import Distribution, beyond

STEP_BITS = 30  # so that twice a value can be squared in 64 bits
SMALLEST_POWER, LARGEST_POWER = -20, 100  # of two, by which values are counted for their bounds
SIZES = LARGEST_POWER - SMALLEST_POWER + 1  # on each side of zero

Kind = Literal[
    "people",
    "count",
    "distinct",
    "sum",
    "centred",  # the sum of distances from the middle of the grid, in half steps
    "squares",  # the same of the squares of those distances
    "quantile",
    "ranks",  # rows by their distance from a public place
    "bounds",  # units by the size of their least and their greatest value
]


@dataclass(frozen=True)
class Grid:
    """The multiples of `step` from `low` times it to `high` times it."""

    step: float = 1.0
    low: int = 0
    high: int = 1

    def __post_init__(self) -> None:
        if not -(2**STEP_BITS) - 1 <= self.low < self.high <= 2**STEP_BITS + 1 or not self.step > 0:
            raise KernelError("sums on this grid could overflow")

    @property
    def width(self) -> int:
        return self.high - self.low

    @property
    def square_step(self) -> int:
        return max(self.width**2 >> STEP_BITS, 1)

    @property
    def square_width(self) -> int:
        return self.width**2 // self.square_step


class Statistic(NamedTuple):
    """Of the rows where a value is not NULL. The one grid both clamps it and scales the noise."""

    kind: Kind
    value: int | None = None  # its place among those of the query; None for the rows themselves
    grid: Grid = Grid()
    rank: Fraction = Fraction(1, 2)

    @property
    def column(self) -> str:
        if self.value is None and self.kind not in ("people", "count"):
            raise KernelError("the weight of a row is no value of its records")
        return "w" if self.value is None else f"x{self.value:d}"

    @property
    def on_grid(self) -> bool:
        return self.kind in ("sum", "centred", "squares")

    @property
    def place_sql(self) -> str:
        """SQL for the value's place on the grid, from 0 to its width."""
        steps = f"{self.column} / CAST('{float(self.grid.step)!r}' AS DOUBLE)"
        low, high = f"{self.grid.low:d}", f"{self.grid.high:d}"
        ends = f"WHEN {steps} < {low} THEN {low} WHEN {steps} > {high} THEN {high}"
        return f"CAST(CASE {ends} ELSE {steps} END AS BIGINT) - ({low})"

    def total_sql(self, place: str, has_people: bool) -> str:
        """A weight and a row's amount are about 2^31 at most, and DuckDB adds in 128 bits.
        Clipping a sum to 2^62 then moves no two further apart."""
        grid, centred = self.grid, f"(2 * {place} - {self.grid.width})"
        squared = f"2 * ({centred} * {centred} // {grid.square_step}) - {grid.square_width}"
        rows = f"sum(CASE WHEN {self.column} IS NOT NULL THEN w END)"
        people = f"count(DISTINCT CASE WHEN {self.column} IS NOT NULL THEN person END)"
        total = {
            "people": people if has_people else rows,
            "count": rows,
            "distinct": f"count(DISTINCT {self.column})",
            "sum": f"sum(w * ({place} + ({grid.low})))",
            "centred": f"sum(w * {centred})",
            "squares": f"sum(w * ({squared}))",
        }[self.kind]
        return f"CAST(least(greatest(coalesce({total}, 0), -{2**62}), {2**62}) AS BIGINT)"

    def sensitivities(self, bounds: tuple[int, int, int], one_group: bool) -> Sensitivities:
        """Return those over all groups, given a unit's most rows, groups and rows in each."""
        grid, (rows, groups, each) = self.grid, bounds
        match self.kind:
            case "bounds":
                return count_sensitivities(1, counts=2)
            case "people":
                return _of_sums(0, 1, groups, 1, one_group)
            case "count" | "distinct":
                return _of_sums(0, 1, rows, each, one_group)
            case "ranks":
                return _of_sums(0, 1, rows, each, one_group=False)
            case "sum":
                return _of_sums(grid.low, grid.high, rows, each, one_group)
            case "centred":
                return _of_sums(-grid.width, grid.width, rows, each, one_group)
            case "squares":
                return _of_sums(-grid.square_width, grid.square_width, rows, each, one_group)
            case "quantile":  # a row adds one of two amounts to each side of a candidate's score
                part, whole = self.rank.as_integer_ratio()
                return _of_sums(-part, whole - part, rows, each, one_group)
            case _:
                assert_never(self.kind)


def size_sql(value: str) -> str:
    """Return SQL for a value's sign and power of two, as a place from 0 to twice `SIZES`."""
    power = f"ceil(log2(greatest(abs({value}), 1e-300))) - ({SMALLEST_POWER - 1})"
    return f"CAST(sign({value}) * least(greatest({power}, 1), {SIZES}) AS BIGINT) + {SIZES}"


def threshold(noise: Distribution, delta: Fraction, groups: int) -> int:
    """Return the noisy number of units that a group needs to be shown.

    A group that only one of two neighbours has holds one unit, which has at most so many `groups`.
    Short of a probability `delta` that any is shown, both give noisy counts of the same groups,
    and those counts may be shown.
    """
    return 1 + beyond(noise, float(delta / groups))


def _of_sums(low: int, high: int, rows: int, each: int, one_group: bool) -> Sensitivities:
    """Of each group's sum, when a kept row adds from `low` to `high`, or else nothing.

    A unit with k rows in a group adds from -k * small to k * large to it, or the reverse. The k add
    up to at most `rows`, and their squares to most when groups are filled in turn. A replacement
    with k' rows there moves the sum by at most k * large + k' * small, or the reverse, whose square
    is at most (k² + k'²) * large * (large + small).
    """
    (small, large), (full, rest) = sorted((max(-low, 0), max(high, 0))), divmod(rows, each)
    squares = full * each**2 + rest**2
    replaced = Sensitivity(2 * rows * large, 2 * squares * large * (large + small))
    if one_group:
        replaced = Sensitivity.of_one(min(rows, each) * (large + small))
    return {"add-remove": Sensitivity(rows * large, squares * large**2), "replace": replaced}
