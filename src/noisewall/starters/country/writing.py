"""Stream a country to the disk, one batch of tracts at a time."""

import shutil
from collections.abc import Iterator
from itertools import chain, islice
from numbers import Integral
from pathlib import Path
from typing import BinaryIO

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from noisewall.census.pl94_files import AREAS, LEVELS
from noisewall.compute.arrays import Array, split_runs
from noisewall.compute.workers import workers
from noisewall.errors import InputError, StorageError, quoted, suggestion
from noisewall.io.storage import refuse_to_overwrite, whole_file, write_text, writing_to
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
    """Write the records, geography and spec of a made-up country, and return the spec's path.

    The same `people` and `seed` give the same people and blocks under every `schema`. The spec is
    written last, so a folder that has one is complete.
    """
    _check_options(people, seed, schema)
    out, chosen = Path(out), SCHEMAS[schema]
    refuse_to_overwrite(out / _PARTS, out / GEOGRAPHY, out / SPEC)
    _check_room(out, int(people) * chosen.bytes_per_person)

    plan = make_plan(int(people), int(seed))
    atlas, batches = Atlas(plan), _batches(plan)
    with workers(progress) as pool, whole_file(out / GEOGRAPHY) as geography:
        tracked = enumerate(pool.track("Generating", batches, len(batches)))
        made = (_make_batch(plan, atlas, chosen, number, batch) for number, batch in tracked)
        _write(made, out / _PARTS, geography)
    name, records = f"generated-{plan.people}-{plan.seed}", f"{_PARTS}/*.parquet"
    spec = census_spec(name, records, AREAS, FACILITY_TYPES, chosen.attributes_and_tables)
    write_text(out / SPEC, _PREFACE + spec)
    return out / SPEC


def _check_options(people: object, seed: object, schema: str) -> None:
    if not isinstance(people, Integral) or not 1 <= int(people) <= _MAX_PEOPLE:
        raise InputError(
            f"cannot generate {quoted(people)} people.\n"
            f"Set --people to a whole number from 1 to {_MAX_PEOPLE:,}."
        )
    if not isinstance(seed, Integral) or int(seed) < 0:
        raise InputError(f"{quoted(seed)} is no seed.\nSet --seed to a whole number, 0 or more.")
    if schema not in SCHEMAS:
        raise InputError(f"{quoted(schema)} is no schema.\n{suggestion(str(schema), SCHEMAS)}")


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
    """Runs of block groups that make up whole tracts."""
    tract_edges = split_runs(plan.tracts.people, _BATCH_PEOPLE)
    edges = np.searchsorted(plan.block_groups.parent, tract_edges).tolist()
    return list(map(slice, edges, edges[1:]))


def _make_batch(
    plan: CountryPlan, atlas: Atlas, schema: CountrySchema, number: int, block_groups: slice
) -> tuple[pa.Table, pl.DataFrame]:
    """The records and the blocks."""
    people, counts = populate(plan, block_groups, stream(plan.seed, Purpose.PEOPLE, number))
    blocks = atlas.blocks(block_groups).with_columns(**counts)
    values: dict[str, Array] = {
        "hhgq": people.hhgq,
        "voting_age": people.adult,
        "hispanic": people.hispanic,
        "race": people.race,
    }
    if not set(schema.columns) <= set(values):
        values |= draw_details(people, stream(plan.seed, Purpose.DETAILS, number))
    levels = {name: blocks[name].to_arrow().cast(pa.string()) for name in LEVELS}
    records = {name: codes.dictionary_encode().take(people.block) for name, codes in levels.items()}
    records |= {name: values[name].astype(np.int8) for name in schema.columns}
    return pa.table(records), blocks


def _write(
    batches: Iterator[tuple[pa.Table, pl.DataFrame]], parts: Path, geography: BinaryIO
) -> None:
    # Without a stored Arrow schema, readers see plain text in place of dictionaries.
    options = {"compression": "zstd", "store_schema": False, "write_statistics": False}
    for part, first in enumerate(batches):
        with (
            whole_file(parts / f"part-{part:05}.parquet") as file,
            pq.ParquetWriter(file, first[0].schema, **options) as writer,
        ):
            for records, blocks in chain([first], islice(batches, _BATCHES_PER_PART - 1)):
                writer.write_table(records)
                geography.write(blocks.write_csv(include_header=not geography.tell()).encode())
