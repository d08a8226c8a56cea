"""Generated populations with many attributes, and specs that publish overlapping tables of them."""

import numpy as np
import polars as pl


def geography(random, sizes):
    """Return uneven units, with about so many at each level, and each leaf's share of records."""
    columns, parents = {}, np.zeros(1, int)
    for depth, size in enumerate(sizes):
        spare = random.choice(len(parents), size - len(parents))
        parents = np.sort(np.append(np.arange(len(parents)), spare))
        columns = {name: own[parents] for name, own in columns.items()}
        columns[f"level{depth}"] = np.arange(size)
    weights = random.lognormal(0, 1, max(sizes, default=1))
    return pl.DataFrame(columns), weights / weights.sum()


def population(random, records, sizes, units, weights, contrast):
    """Return records of a few latent classes, whose mix differs between units.

    Each attribute also depends on the one before it. With no `contrast`, all cells are equal.
    """
    classes, leaf = 6, random.choice(len(weights), records, p=weights).astype(np.uint32)
    mixes = random.dirichlet(np.ones(classes), len(weights)).cumsum(axis=1)
    kind = _drawn(random, mixes, leaf)
    columns, before = {}, np.zeros(records, np.int64)
    for number, size in enumerate(sizes):
        logs = random.normal(size=size) + random.normal(size=(classes, 1, size)) * 0.7
        odds = np.exp(contrast * (logs + random.normal(size=(1, 3, size)) * 0.7)).reshape(-1, size)
        shares = (odds / odds.sum(axis=1, keepdims=True)).cumsum(axis=1)
        before = _drawn(random, shares, kind * 3 + before % 3)
        columns[f"a{number}"] = before.astype(np.int16)
    return pl.DataFrame(columns | {own.name: own[leaf] for own in units})


def _drawn(random, cumulative, rows):
    edges = (cumulative + np.arange(len(cumulative))[:, None]).ravel()
    found = np.searchsorted(edges, rows + random.random(len(rows)))
    return (found - rows * cumulative.shape[1]).clip(0, cumulative.shape[1] - 1)


def generated(folder, seed, records, attributes, tables, levels, rho, contrast=1.0):
    """Write a population into a folder, and return a spec with random tables of 1 to 3 ways."""
    random = np.random.default_rng(seed)
    sizes = random.choice([2, 2, 3, 4, 5, 7, 10, 16, 24], attributes).tolist()
    units, weights = geography(random, levels)
    population(random, records, sizes, units, weights, contrast).write_parquet(folder / "r.parquet")
    names, chosen = [f"a{number}" for number in range(attributes)], {}
    for number in range(tables):
        others = random.choice(names, random.integers(3), replace=False).tolist()
        chosen[tuple(sorted({names[number % attributes], *others}))] = None
    spec = {
        "name": "generated",
        "data": {"path": str(folder / "r.parquet")},
        "attributes": {
            name: {"from": 0, "to": size - 1} if number % 2 else {"values": [*range(size)]}
            for number, (name, size) in enumerate(zip(names, sizes, strict=True))
        },
        "tables": {"total": []} | {"_".join(by): [*by] for by in chosen},
        "privacy": {"rho": rho, "neighbors": "add-remove"},
    }
    if levels:
        units.write_parquet(folder / "g.parquet")
        spec["geography"] = {"path": str(folder / "g.parquet"), "levels": units.columns}
    return spec


def commuters(folder, seed, records, zones, rho):
    """Write flows that fall with distance, between zones in 50 regions, and return their spec."""
    random, modes = np.random.default_rng(seed), 8
    points = random.random((zones, 2)) * 5
    regions = (points[:, 0] * 2).astype(int) * 5 + points[:, 1].astype(int)
    units = pl.DataFrame({"region": regions, "zone": [f"z{n}" for n in range(zones)]})
    units.with_columns(lat=50 + points[:, 0], lon=points[:, 1]).write_parquet(folder / "g.parquet")
    jobs, homes = random.lognormal(0, 1.2, zones), random.multinomial(records, [1 / zones] * zones)
    pieces = []
    for zone, count in enumerate(homes):
        distance = np.hypot(*(points - points[zone]).T) * zones**0.5 / 5
        odds = jobs * random.gamma(4, size=zones) / (1 + distance) ** 3
        work = random.choice(zones, count, p=odds / odds.sum())
        mode = (random.exponential(1 + np.log1p(distance[work]))).astype(int) % modes
        pieces.append(np.array([np.full(count, zone), work, mode], np.int32))
    home, work, mode = np.hstack(pieces)
    flows = units[home].with_columns(work=units["zone"][work], mode=mode)
    flows.write_parquet(folder / "r.parquet")
    listed = {"list": str(folder / "g.parquet"), "code": "zone"}
    return {
        "name": "commuters",
        "data": {"path": str(folder / "r.parquet")},
        "geography": {"path": str(folder / "g.parquet"), "levels": ["region", "zone"]},
        "attributes": {
            "work": listed | {"groupings": {"work_region": "region"}},
            "mode": {"values": [*range(modes)]},
        },
        "tables": {
            "total": [],
            "mode": ["mode"],
            "regions": ["work_region"],
            "flows": ["work"],
            "flows_by_mode": ["work", "mode"],
        },
        "privacy": {"rho": rho, "neighbors": "add-remove"},
    }
