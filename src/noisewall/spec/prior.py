"""Public counts that hint at the records, such as the last census."""

from dataclasses import dataclass

from noisewall.compute.arrays import Histogram
from noisewall.compute.packing import Packing
from noisewall.spec.schema import Schema


@dataclass(frozen=True)
class CodedPrior:
    """What `[estimate] prior` names, in the spec's units and categories."""

    attributes: tuple[int, ...]  # places among the schema's attributes
    depth: int
    counts: Histogram  # by unit of that depth; a cell is a row of words from `packing_of`
    is_release: bool = False  # whether it is the microdata of one, and so surely public


def packing_of(schema: Schema, attributes: tuple[int, ...]) -> Packing:
    """Return the packing whose fields are the categories of these attributes, in their order."""
    return Packing.of([len(schema.attributes[index]) for index in attributes])
