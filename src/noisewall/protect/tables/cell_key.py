"""The cell-key method: noise that depends only on which records a cell holds.

How the noise follows from the key file must never change. If it did, a table that is made again
would get new noise, and the two could be averaged.
"""

import hashlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from noisewall.compute.arrays import Array, Floats, Ints
from noisewall.privacy.local.key_file import key_from
from noisewall.protect.tables.layout import Tables, parse_tables
from noisewall.protect.tables.outputs import Place, check_outputs, write
from noisewall.protect.tables.perturbation_table import perturbation_table
from noisewall.protect.tables.reading import number_column, source_of
from noisewall.protect.tables.records import Contributions, Roles, read_records


def perturb_table(
    data: Any,
    tables: Tables,
    *,
    id: str,
    key_file: Place,
    out: Place | None = None,
    max_noise: int = 5,
    variance: float = 2,
    threshold: int = 1,
    weight: str | None = None,
    hierarchies: Sequence[Any] = (),
    encoding: str | None = None,
    decimal: str | None = None,
) -> pl.DataFrame:
    """Count records, with the same noise for the same records in any table. No formal guarantee.

    With weights, a cell is its noisy count times its mean weight.
    """
    probabilities = perturbation_table(max_noise, variance, threshold)
    shapes, roles = parse_tables(tables), Roles(weight=weight, id=id)
    check_outputs(shapes, [roles.heading], out, key_file=key_file)
    records = read_records(data, shapes, roles, hierarchies, source_of(encoding, decimal))
    counts = records.totals(records.count)
    noisy = counts + look_up(probabilities, counts, _cell_keys(records, Path(key_file)))
    noisy *= records.totals(records.amount) / counts
    values = number_column(roles.heading, records.cells.by_row(noisy), whole=True)
    table = records.layout.labels().with_columns(values)
    write(table, out, "cell-key perturbation", shapes, {"variance": variance})
    return table


def look_up(probabilities: Floats, counts: Floats, keys: Floats) -> Ints:
    """The noise for counts whose keys lie evenly from 0 up to 1."""
    noise, rows = np.zeros(len(counts), np.int64), np.minimum(counts, len(probabilities) - 1)
    for count, row in enumerate(probabilities):
        possible, chosen = np.flatnonzero(row), rows == count
        edges = np.cumsum(row[possible])[:-1]
        noise[chosen] = possible[np.searchsorted(edges, keys[chosen], "right")] - len(row) // 2
    return noise


def _cell_keys(records: Contributions, key_file: Path) -> Floats:
    """The sum of the records' keys, hashed to make a total's key unrelated to its parts'."""
    ids = (name.encode() for name in records.keys)
    members = records.cells.members
    by_atom = np.zeros(members.shape[1], np.uint64)
    np.add.at(by_atom, records.atom, _hashed(ids, key_from(key_file, "record keys")))
    sums = np.add.reduceat(by_atom[members.indices], members.indptr[:-1])
    keys = _hashed((total.to_bytes(8) for total in sums.tolist()), key_from(key_file, "cell keys"))
    return (keys >> 32) / 2**32


def _hashed(messages: Iterable[bytes], key: bytes) -> Array:
    digests = (hashlib.blake2b(message, digest_size=8, key=key).digest() for message in messages)
    return np.frombuffer(b"".join(digests), "<u8")
