"""Stream a country to the disk, one batch of tracts at a time."""

import shutil
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import BinaryIO

import numpy as np
import polars as pl
import pyarrow as pa

from noisewall.census.pl94_files import AREAS, LEVELS
from noisewall.compute.arrays import Array, split_runs
from noisewall.compute.workers import workers
from noisewall.errors import InputError, StorageError, check_among, quoted
from noisewall.io.storage import refuse_to_overwrite, whole_file, write_text, writing_to
from noisewall.io.writing import parquet_writer
from noisewall.spec.options import whole_within
from noisewall.starters.census_spec import census_spec
from noisewall.starters.country.atlas import Atlas
from noisewall.starters.country.details import draw_details
from noisewall.starters.country.draws import Purpose, stream
from noisewall.starters.country.people import FACILITY_TYPES, populate
from noisewall.starters.country.plan import CountryPlan, make_plan
from noisewall.starters.country.schemas import SCHEMAS, CountrySchema
from noisewall.starters.inputs import GEOGRAPHY, SPEC

_MAX_PEOPLE = 2_000_000_000
_PARTS = "persons"
_BATCH_PEOPLE = 250_000  # a batch is a row group
_BATCHES_PER_PART = 8
_PREFACE = "# A made-up country from `noisewall generate`. No record describes a real person.\n"


def generate(
    people: int,
    out: str | Path,
    *,
    seed: int = 0,
    schema: str = "redistricting",
    progress: bool = False,
) -> Path:
    """Write the records, geography and spec of a made-up country of any size.

    The country has the proportions of the United States. The same `people` and `seed` give the
    same people and blocks under every `schema`. The spec is written last, so a folder that has one
    is complete.

    Args:
        people: The number of people, from 1 to 2,000,000,000.
        out: The folder for `persons/`, `blocks.csv` and `spec.toml`.
        seed: Chooses the country. It has no bearing on the noise of a release.
        schema: "redistricting" (2,016 cells), "age-sex" (46,368) or "detailed" (1,227,744).
        progress: Whether to show a progress bar.

    Returns:
        The path of the spec, which is ready for `release`.

    Raises:
        InputError: If an argument is out of range, or one of the files exists.
        StorageError: If the disk has too little room, or a file cannot be written.

    Example:
        >>> import noisewall
        >>> noisewall.generate(1000, "made-up").name
        'spec.toml'
    """
    people = whole_within("--people", people, 1, _MAX_PEOPLE)
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise InputError(f"{quoted(seed)} is no seed.\nSet --seed to a whole number, 0 or more.")
    check_among(schema, SCHEMAS, f"{quoted(schema)} is no schema")
    out, chosen = Path(out), SCHEMAS[schema]
    refuse_to_overwrite(out / _PARTS, out / GEOGRAPHY, out / SPEC)
    _check_room(out, people * chosen.bytes_per_person)

    plan = make_plan(people, int(seed))
    atlas, batches = Atlas(plan), _batches(plan)
    with workers(progress) as pool, whole_file(out / GEOGRAPHY) as geography:
        tracked = enumerate(pool.track("Generating", batches, len(batches)))
        made = (_make_batch(plan, atlas, chosen, number, batch) for number, batch in tracked)
        _write(made, out / _PARTS, geography)
    name, records = f"generated-{plan.people}-{plan.seed}", f"{_PARTS}/*.parquet"
    spec = census_spec(name, records, AREAS, FACILITY_TYPES, chosen.attributes_and_tables)
    write_text(out / SPEC, _PREFACE + spec)
    return out / SPEC


def _check_room(out: Path, needed: float) -> None:
    with writing_to(out):
        nearest = next(place for place in (out, *out.absolute().parents) if place.exists())
        free = shutil.disk_usage(nearest).free
    if free < needed:
        raise StorageError(
            f"{out} needs about {needed / 1e6:,.0f} MB, and its disk has {free / 1e6:,.0f} MB free."
            "\nFree some space, choose another place, or lower --people."
        )


def _batches(plan: CountryPlan) -> list[slice]:
    """Return runs of block groups that make up whole tracts."""
    tract_edges = split_runs(plan.tracts.people, _BATCH_PEOPLE)
    edges = np.searchsorted(plan.block_groups.parent, tract_edges).tolist()
    return list(map(slice, edges, edges[1:]))


def _make_batch(
    plan: CountryPlan, atlas: Atlas, schema: CountrySchema, number: int, block_groups: slice
) -> tuple[pa.Table, pl.DataFrame]:
    """Return the records and the blocks of a run of block groups."""
    people, counts = populate(plan, block_groups, stream(plan.seed, Purpose.PEOPLE, number))
    blocks = atlas.blocks(block_groups).with_columns(**counts)
    values: dict[str, Array] = vars(people) | {"voting_age": people.adult}
    if not set(schema.columns) <= set(values):
        values |= draw_details(people, stream(plan.seed, Purpose.DETAILS, number))
    levels = {name: blocks[name].to_arrow().cast(pa.string()) for name in LEVELS}
    records = {name: codes.dictionary_encode().take(people.block) for name, codes in levels.items()}
    records |= {name: values[name].astype(np.int8) for name in schema.columns}
    return pa.table(records), blocks


def _write(
    batches: Iterator[tuple[pa.Table, pl.DataFrame]], parts: Path, geography: BinaryIO
) -> None:
    for part, first in enumerate(batches):
        with (
            whole_file(parts / f"part-{part:05}.parquet") as file,
            parquet_writer(file, first[0].schema) as writer,
        ):
            for records, blocks in chain([first], islice(batches, _BATCHES_PER_PART - 1)):
                writer.write_table(records)
                geography.write(blocks.write_csv(include_header=not geography.tell()).encode())
