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


def rural(scratch: Path, hinted, seed=0, blocks=3000):
    """A county of farms and a few towns, in the redistricting tables. Most blocks hold a few
    households, and the small minorities live in whole households, some of them side by side."""
    random = np.random.default_rng(seed)
    lat, lon = random.random((2, blocks))

    def near(places, reach):
        squares = (lat - random.random((places, 1))) ** 2 + (lon - random.random((places, 1))) ** 2
        return np.exp(-squares / reach**2).sum(axis=0)

    towns = near(5, 0.06)
    homes = random.poisson(random.lognormal(0.9, 0.9, blocks) * (1 + 4 * towns))
    homes *= random.random(blocks) < 0.7
    block = np.repeat(np.arange(blocks), random.binomial(homes, 0.87))
    groups = np.array([(0, 1), (0, 2), (0, 3), (0, 4), (0, 7), (0, 8), (1, 1), (1, 6)])
    odds = np.array([1, 0.012, 0.006, 0.004, 0.004, 0.005, 0.014, 0.012])[:, None] * np.ones(blocks)
    odds[1:] *= 0.4 + towns + np.array([8 * near(2, 0.07) for _ in groups[1:]])
    edges = (odds / odds.sum(axis=0)).cumsum(axis=0)[:-1, block]
    adults = 1 + random.binomial(3, 0.3, len(block))
    sizes = adults + (random.random(len(block)) < 0.32) * (1 + random.poisson(0.9, len(block)))
    home = np.repeat(np.arange(len(block)), sizes)
    member = np.arange(len(home)) - (sizes.cumsum() - sizes)[home]
    group = (random.random(len(block)) > edges).sum(axis=0)[home]
    is_apart = (member > 0) & (random.random(len(home)) < 0.15)  # from the rest of the household
    group[is_apart] = (random.random(len(home)) > edges[:, home]).sum(axis=0)[is_apart]
    row, column = (lat * 6).astype(int), (lon * 4).astype(int)
    geography = pl.DataFrame(
        {
            "tract": row // 3 * 4 + column,
            "block_group": row % 3,
            "block": np.arange(blocks) + 10_000,
            "district": ((lat + lon) * 2.5).astype(int),
            "lat": 40 + lat / 2,
            "lon": lon / 2 - 95,
            "housing_units": homes,
        }
    )
    levels = ["tract", "block_group", "block"]
    records = geography[levels][block[home]].with_columns(
        voting_age=(member < adults[home]).astype(int),
        hispanic=groups[group, 0],
        race=groups[group, 1],
    )
    files = scratch / f"rural-{seed}.parquet", scratch / f"rural-{seed}-blocks.parquet"
    records.write_parquet(files[0])
    geography.write_parquet(files[1])
    attributes = {"voting_age": [0, 1], "hispanic": [0, 1], "race": {"from": 1, "to": 63}}
    tables = {"P1": ["race"], "P2": ["hispanic", "race"], "P3": ["voting_age", "race"]}
    spec = _spec("rural", *files, levels, attributes, tables | {"P4": [*attributes]}, 2.56)
    if hinted:
        spec |= {"estimate": {"size_hint": "housing_units"}}
        spec |= {"bounds": [{"where": {"voting_age": [0, 1]}, "zero_unless": "housing_units"}]}
    return spec
