"""A spec with too many cells for a histogram, and records for it."""

import numpy as np
import polars as pl

TOWNS = 40


def wide_spec(folder):
    towns = pl.DataFrame({"town": np.arange(TOWNS), "ward": np.arange(TOWNS) // 3, "homes": 30})
    towns.with_columns(population=50_000).write_csv(folder / "towns.csv")
    return {
        "name": "wide",
        "geography": {"path": str(folder / "towns.csv"), "levels": ["town"], "areas": ["ward"]},
        "attributes": {
            "sex": ["f", "m"],
            "age": {"from": 0, "to": 79},
            "job": {"from": 0, "to": 7},
            "cause": {"from": 1, "to": 400},
            "month": {"from": 1, "to": 12},
        },
        "groupings": {"age10": {"of": "age", "width": 10}},
        "impossible": [{"age": {"from": 0, "to": 14}, "job": {"from": 1, "to": 7}}],
        "tables": {
            "total": [],
            "job": ["job"],
            "age_sex": ["age10", "sex"],
            "cause": {"by": ["cause"], "down_to": "all"},
        },
        "privacy": {"rho": 0.5, "neighbors": "add-remove"},
    }


def wide_records(seed, size=3000):
    random = np.random.default_rng(seed)
    age = random.integers(0, 80, size)
    return pl.DataFrame(
        {
            "town": random.integers(0, TOWNS, size),
            "sex": random.choice(["f", "m"], size),
            "age": age,
            "job": random.binomial(7, 0.4, size) * (age >= 15),
            "cause": random.geometric(0.01, size).clip(1, 400),
            "month": random.integers(1, 13, size),
        }
    )
