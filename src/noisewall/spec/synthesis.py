"""The section [synth]: how synthetic microdata is made."""

from typing import Annotated, Literal

from pydantic import Field

from noisewall.spec.base import Name, Names, Section

MAX_ROWS = 20_000_000
MAX_MODEL_CELLS = 5_000_000


class DerivedSection(Section):
    """A sum of attributes. `unit` is that of the numbers that meet times, and of a duration."""

    add: Annotated[Names, Field(min_length=1)]
    subtract: Names = []
    unit: Literal["second", "minute", "hour", "day"] | None = None


class SynthSection(Section):
    method: Literal["aim", "mst"] = "aim"
    workload: Literal["all", "tables"] = "all"
    rows: Annotated[int, Field(strict=True, ge=1, le=MAX_ROWS)] | None = None
    bins: Literal["numbers", "labels"] = "numbers"
    max_cells: Annotated[int, Field(strict=True, ge=1, le=MAX_MODEL_CELLS)] = 200_000
    predict: Name | None = None
    groupings: Names = []
    derived: dict[Name, DerivedSection] = {}
