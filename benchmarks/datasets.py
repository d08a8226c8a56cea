"""Specs and records for the accuracy benchmarks: real data, and data made to defeat the priors."""

import tomllib
from pathlib import Path

import numpy as np
import polars as pl

US_LEVELS = ["state", "county", "tract", "block_group", "block"]


def shared_spec(shared, name):
    """One of the shared specs, with absolute paths."""
    spec = tomllib.loads((shared / "specs" / f"{name}.toml").read_text())
    for section in ("data", "geography"):
        spec[section]["path"] = str(shared.resolve() / "specs" / spec[section]["path"])
    return spec


def _spec(name, records, geography, levels, attributes, tables, rho):
    return {
        "name": name,
        "data": {"path": str(records)},
        "geography": {"path": str(geography), "levels": levels},
        "attributes": attributes,
        "tables": {"total": [], **tables},
        "privacy": {"rho": rho},
        "invariants": [{"table": [], "level": "all"}],
    }


def franklin(shared):
    folder = shared / "data" / "franklin-2010"
    attributes = {
        "sex": [1, 2],
        "age_group": {"from": 0, "to": 22},
        "hispanic": [0, 1],
        "race": {"from": 1, "to": 7},
    }
    tables = {"race": ["hispanic", "race"], "age": ["sex", "age_group"], "full": list(attributes)}
    files = folder / "persons.parquet", folder / "blocks.csv"
    return _spec("franklin", *files, US_LEVELS, attributes, tables, 2.56)


def franklin_redistricting(shared, scratch, bureau_split):
    """Franklin County in the Rhode Island tables. It has seven races and no size hint."""
    folder = shared / "data" / "franklin-2010"
    records = pl.read_parquet(folder / "persons.parquet")
    records = records.with_columns(hhgq=0, voting_age=(pl.col("age_group") > 3).cast(int))
    records.write_parquet(scratch / "franklin.parquet")
    spec = shared_spec(shared, "rhode-island-2020-budget" if bureau_split else "rhode-island")
    spec["data"]["path"] = str(scratch / "franklin.parquet")
    spec["geography"] = {"path": str(folder / "blocks.csv"), "levels": US_LEVELS}
    return spec | {"bounds": [], "estimate": {}, "impossible": [{"hhgq": list(range(1, 8))}]}


def chile(shared, scratch):
    path = shared / "data" / "chile-census-2017" / "zones.csv"
    zones = pl.read_csv(path, infer_schema=False)
    levels = ["region", "province", "commune", "district", "zone"]
    zones = zones.with_columns(zone=pl.col("area") + pl.col("zone"))
    zones.write_parquet(scratch / "chile.parquet")
    zones.select(levels).unique().write_parquet(scratch / "zones.parquet")
    attributes = {"age_group": sorted(zones["age_group"].unique())}
    files = scratch / "chile.parquet", scratch / "zones.parquet"
    spec = _spec("chile", *files, levels, attributes, {"age": ["age_group"]}, 0.1)
    spec["data"]["count"] = "count"
    return spec


def hostile(kind, scratch: Path, counties=6, rho=0.5):
    """Neighbours that share no group ("segregated"), a hint that is large where units are small
    ("misleading"), or cells that are all large and unrelated ("dense")."""
    random = np.random.default_rng(1)
    blocks, groups, ages = counties * 25 * 20, 12, 4
    index = np.arange(blocks)
    sizes = random.lognormal(3.3, 1, blocks) * (random.random(blocks) < 0.8)
    hints = sizes / 2.5
    mix = np.tile(np.outer(np.arange(1, groups + 1) ** -1.5, np.ones(ages)), (blocks, 1, 1))
    if kind == "segregated":
        mix = np.eye(groups)[index % groups][:, :, None] * random.dirichlet(
            [0.3] * ages, (blocks, 1)
        )
    elif kind == "misleading":
        hints = np.where(random.random(blocks) < 0.3, hints, 400 / (1 + sizes))
    else:
        sizes, mix = sizes * 20 + 300, random.gamma(0.7, size=mix.shape)
    counts = random.poisson(sizes[:, None, None] * mix / mix.sum(axis=(1, 2), keepdims=True))
    geography = pl.DataFrame(
        {
            "county": index // 500,
            "tract": index // 20,
            "block": index + 10_000,
            "district": (index + 17 * (index % 3)) // 130,
            "hint": hints.round(),
        }
    )
    levels = ["county", "tract", "block"]
    block, group, age = np.nonzero(counts)
    records = geography[levels][block].with_columns(
        group=group, age=age, n=counts[block, group, age]
    )
    files = scratch / f"{kind}.parquet", scratch / f"{kind}-blocks.parquet"
    records.write_parquet(files[0])
    geography.write_parquet(files[1])
    attributes = {"group": list(range(groups)), "age": list(range(ages))}
    tables = {"group": ["group"], "age": ["age"], "full": ["group", "age"]}
    spec = _spec(kind, *files, levels, attributes, tables, rho)
    spec["data"]["count"] = "n"
    spec["geography"]["areas"] = ["district"]
    return spec | {"estimate": {"size_hint": "hint"}}
