"""What a release asks of the kernel, and where the answers go. The kernel believes none of it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from noisewall.compute.arrays import Ints
from noisewall.io.locations import Location
from noisewall.privacy.distributions import Distribution
from noisewall.spec.prior import CodedPrior

PEOPLE, HOUSEHOLDS, SIZES, JOINED = "people", "households", "sizes", "joined"

DigestPart = bytes | Callable[[], Iterable[bytes]]  # a large part comes in slices


class Questions(NamedTuple):
    """These give the noise of each query on one histogram. The kernel works out the cost."""

    dense: Sequence[Sequence[Distribution]]  # by depth and query
    layouts: Sequence[Any]  # by depth, of which the kernel reads only names and arrays
    edges: Sequence[list[int]]  # by depth: where its parts start, and where the last one ends
    sparse: Mapping[int, Distribution]  # by depth
    areas: Mapping[str, Distribution]


class AmountQuery(NamedTuple):
    """An amount's histogram, or without knots its sum, by unit of a level and row of a table."""

    amount: str
    depth: int
    by: tuple[str, ...]
    knots: tuple[int, ...]
    divisor: int  # of the exact totals, so that the noise is drawn in numbers of a handy size
    noise: Distribution


class ReleaseQuestions(NamedTuple):
    run: str | None  # None under a seed
    parts: Mapping[str, Questions]
    sizes: Mapping[int, tuple[int, Distribution]]  # by depth: a unit's counts, and their noise
    cumulative: int  # how many of those are of households with at least 1, 2, ... members
    amounts: Sequence[AmountQuery] = ()


class Reading(NamedTuple):
    folder: Path  # that the spec's paths are relative to
    data: Any  # a table or a path, in place of the spec's
    prepare: Callable[[int], Any]  # from the size of the input, to a factor of 2, to the workers
    spill: Location | None  # where a large run keeps exact counts; by default beside the ledger
    release: Location
    prior: CodedPrior | None = None  # that would be published, and so must differ from the records


class MeasurementStore(Protocol):
    def missing_parts(self) -> list[Any]:
        """Return the parts that are still to be drawn, each with a `depth` and a run of `units`."""

    def write_part(self, part: Any, values: Ints) -> None: ...

    def write_area(self, area: str, totals: Ints) -> None: ...

    def write_invariant(self, index: int, counts: Ints) -> None: ...

    def write_sizes(self, depth: int, values: Ints) -> None: ...

    def write_amounts(self, index: int, values: Ints) -> None: ...


class Sparse(NamedTuple):
    choose: Callable[[Any], tuple[Ints, Ints]]  # from a tile to its units and their cells
    write: Callable[[Any, Ints], None]
