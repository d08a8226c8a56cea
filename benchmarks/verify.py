"""Checks a release of a generated country against its inputs, with none of noisewall's code.

    python -m benchmarks.verify SPEC RELEASE

Files are streamed. A table is compared with the microdata by a checksum: the sum of each count
times a 64-bit hash of its unit and one of its categories.
"""

import argparse
import tomllib
from collections import Counter
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow.parquet as pq


def batches(paths, rows=1_000_000):
    for path in paths:
        for batch in pq.ParquetFile(path).iter_batches(rows):
            yield pl.DataFrame(batch)


def hashed(frame, columns):
    if not columns:
        return np.ones(frame.height, np.uint64)
    plain = frame.select(columns).cast({pl.selectors.integer(): pl.Int64})
    return plain.hash_rows().to_numpy() | np.uint64(1)


def with_groupings(frame, spec):
    for name, grouping in spec.get("groupings", {}).items():
        labels = {
            value: int(label)
            for label, group in grouping["groups"].items()
            for value in (
                group if isinstance(group, list) else range(group["from"], group["to"] + 1)
            )
        }
        frame = frame.with_columns(pl.col(grouping["of"]).replace_strict(labels).alias(name))
    return frame


def require(holds, what):
    if not holds:
        raise SystemExit(f"FAILED: {what}")


def verify(spec_path, release):
    """Returns the mean error of block totals, and how often their intervals hold the truth."""
    spec = tomllib.loads(spec_path.read_text())
    levels, areas = spec["geography"]["levels"], spec["geography"]["areas"]
    text = dict.fromkeys(levels + areas, pl.String)
    blocks = pl.read_csv(spec_path.parent / spec["geography"]["path"], schema_overrides=text)
    places = {level: levels[: depth + 1] for depth, level in enumerate(levels)}
    places |= {area: [area] for area in areas}
    if blocks[levels[0]].n_unique() > 1:
        places["all"] = []
    of_block = {
        place: hashed(blocks, keys) * (blocks[place].is_not_null().to_numpy() if keys else True)
        for place, keys in places.items()
    }
    order = np.argsort(of_block[levels[-1]])
    known = of_block[levels[-1]][order]

    def block_of(frame):
        keys = hashed(frame, levels)
        found = np.searchsorted(known, keys).clip(0, len(known) - 1)
        require((known[found] == keys).all(), "every row lies in a block of the geography")
        return order[found]

    true, released = np.zeros((2, blocks.height), np.int64)
    for frame in batches(spec_path.parent.glob(spec["data"]["path"])):
        counts = frame.group_by(levels).len()
        np.add.at(true, block_of(counts), counts["len"].to_numpy())

    checksums, bounded = Counter(), np.zeros((len(spec["bounds"]), blocks.height), np.int32)
    for frame in batches([release / "microdata.parquet"]):
        cells = with_groupings(frame.group_by(pl.all()).len(), spec)
        block, count = block_of(cells), cells["len"].to_numpy()
        np.add.at(released, block, count)
        for sums, bound in zip(bounded, spec["bounds"], strict=True):
            ((column, value),) = bound["where"].items()
            np.add.at(sums, block, count * (cells[column] == value).to_numpy())
        for table, attributes in spec["tables"].items():
            weights = hashed(cells, attributes) * count
            for place, units in of_block.items():
                checksums[place, table] += int(weights @ units[block])

    by_state = blocks.select(levels[0], gap=released - true).group_by(levels[0]).sum()
    require((by_state["gap"] == 0).all(), "state totals are exact")
    for sums, bound in zip(bounded, spec["bounds"], strict=True):
        require(not sums[blocks[bound["zero_unless"]].to_numpy() == 0].any(), f"{bound} holds")
        require(
            "at_least" not in bound or (sums >= blocks[bound["at_least"]].to_numpy()).all(),
            f"{bound} holds",
        )

    covered = published = 0
    for (place, table), expected in checksums.items():
        for frame in batches([release / "tables" / place / f"{table}.parquet"]):
            count = frame["count"].to_numpy()
            require((count > 0).all(), f"{place}/{table} has only counts above zero")
            weights = hashed(frame, spec["tables"][table]) * count.astype(np.uint64)
            expected -= int(weights @ hashed(frame, places[place]))
            if "low" in frame.columns:
                low, high = frame["low"].to_numpy(), frame["high"].to_numpy()
                require(
                    ((low >= 0) & (low <= count) & (count <= high)).all(),
                    "intervals hold their counts",
                )
                if (place, table) == (levels[-1], "total"):
                    truth = true[block_of(frame)]
                    covered += ((low <= truth) & (truth <= high)).sum()
                    published += len(truth)
        require(expected % 2**64 == 0, f"{place}/{table} is a tabulation of the microdata")
    return np.abs(released - true).mean(), covered / published if published else None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("spec", type=Path)
    parser.add_argument("release", type=Path)
    arguments = parser.parse_args()
    error, coverage = verify(arguments.spec, arguments.release)
    print(f"Verified. Block totals: mean error {error:.2f}, coverage {coverage or np.nan:.1%}")


if __name__ == "__main__":
    main()
