"""The default estimator keeps its accuracy. Only the public interface is used here.

`python tests/test_accuracy_floor.py` measures the figures that the ceilings rest on.
"""

import math
import tempfile
import tomllib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import noisewall

SEEDS = range(2)

# For each data set and budget, and then each level and table: the mean absolute error of commit
# 96430e6 over 40 seeds, and its standard deviation from seed to seed as a share of that.
RECORDED = {
    ("country", "rho", 0.1): {
        ("tract", "cells"): (0.8144, 0.037),
        ("block_group", "cells"): (0.45, 0.027),
        ("block", "total"): (3.389, 0.024),
        ("block", "cells"): (0.0551, 0.007),
    },
    ("country", "rho", 2): {
        ("tract", "cells"): (0.3516, 0.031),
        ("block_group", "cells"): (0.2069, 0.022),
        ("block", "total"): (0.9258, 0.022),
        ("block", "cells"): (0.02403, 0.010),
    },
    ("schools", "epsilon", 0.5): {
        ("district", "total"): (25.64, 0.056),
        ("district", "cells"): (7.068, 0.015),
        ("school", "total"): (9.84, 0.028),
        ("school", "cells"): (1.992, 0.008),
    },
    ("schools", "epsilon", 3): {
        ("district", "total"): (3.168, 0.061),
        ("district", "cells"): (0.8492, 0.021),
        ("school", "total"): (1.235, 0.026),
        ("school", "cells"): (0.204, 0.019),
    },
}
# Under pure epsilon the default split gives districts next to nothing, so plain noise wins here.
PLAIN_NOISE_WINS = {("schools", "district", "total")}


@dataclass(frozen=True)
class World:
    spec: dict
    records: pl.DataFrame
    places: pl.DataFrame
    cells: int  # The table "cells" has so many in each unit.
    scored: list[tuple[str, str]]  # These levels and tables have enough counts for a steady mean.

    def truth(self, level, table):
        """Return a table's true counts above zero, and how many counts it has in all."""
        levels = self.spec["geography"]["levels"]
        unit = levels[: levels.index(level) + 1]
        counts = self.records.group_by(*unit, *self.spec["tables"][table]).len("true")
        return counts, self.places.n_unique(unit) * (self.cells if table == "cells" else 1)


def country(folder):
    """Make small blocks and mostly empty cells, with bounds, an invariant and a size hint."""
    spec = tomllib.loads(noisewall.generate(60_000, folder).read_text())
    levels = ["state", "tract", "block_group", "block"]  # There is only one county.
    spec["geography"] = {"path": str(folder / "blocks.csv"), "levels": levels}
    spec["tables"] = {"total": [], "cells": ["voting_age", "hispanic", "race"]}
    records = pl.read_parquet(folder / "persons" / "*.parquet")
    places = pl.read_csv(folder / "blocks.csv")
    scored = [("tract", "cells"), ("block_group", "cells"), ("block", "total"), ("block", "cells")]
    return World(spec, records, places, 2 * 2 * 63, scored)


def schools(folder):
    """Make larger units and a few well-filled cells, with no public facts about them."""
    random = np.random.default_rng(0)
    school = np.arange(1200)
    places = pl.DataFrame({"region": school // 120, "district": school // 6, "school": school})
    places = places.cast(pl.String)
    places.write_csv(folder / "schools.csv")
    # A school's mix of pupils resembles its district's.
    districts = random.dirichlet(np.full(12, 3), 200)
    shares = [random.dirichlet(100 * districts[each // 6]) for each in school]
    counts = random.multinomial(random.lognormal(4, 0.8, len(school)).astype(int), shares)
    where, cell = np.divmod(np.repeat(np.arange(counts.size), counts.ravel()), 12)
    records = places[where].with_columns(year=cell // 3, travel=cell % 3)
    spec = {
        "name": "schools",
        "geography": {"path": str(folder / "schools.csv"), "levels": places.columns},
        "attributes": {"year": [0, 1, 2, 3], "travel": [0, 1, 2]},
        "tables": {"total": [], "cells": ["year", "travel"]},
        "privacy": {"epsilon": 1, "neighbors": "add-remove"},
    }
    scored = [(level, table) for level in ("district", "school") for table in spec["tables"]]
    return World(spec, records, places, 12, scored)


def made(folder):
    return {"country": country(folder / "country"), "schools": schools(folder)}


@pytest.fixture(scope="module")
def worlds(tmp_path_factory):
    return made(tmp_path_factory.mktemp("worlds"))


def errors(world, out, seed, **options):
    """Return the mean absolute error of each scored table of one release, zeros included."""
    release = noisewall.release(
        world.spec, out / str(seed), data=world.records, seed=seed, intervals=False, **options
    )
    found = {}
    for level, table in world.scored:
        truth, size = world.truth(level, table)
        both = release.table(level, table).join(truth, truth.columns[:-1], "full", coalesce=True)
        counts = both.select("count", "true").fill_null(0).cast(pl.Int64)
        found[level, table] = (counts["count"] - counts["true"]).abs().sum() / size
    return found


def plain_error(world, level, table, unit, amount):
    """Return the error of noise on each table, rounded and kept from going below zero.

    Two tables at four levels, the top one included, share the budget evenly. Replacing a record
    changes two counts of a table by one, and adding a record changes one.
    """
    random, share = np.random.default_rng(0), amount / 8
    changed = 2 if world.spec["privacy"]["neighbors"] == "replace" else 1
    truth, size = world.truth(level, table)
    counts = np.pad(truth["true"].sort().to_numpy(), (0, size - truth.height))
    exact = np.tile(counts, 100_000 // size + 1)
    if unit == "rho":
        noise = random.normal(0, math.sqrt(changed / (2 * share)), len(exact))
    else:
        noise = random.laplace(0, changed / share, len(exact))
    return np.abs(np.maximum(np.rint(exact + noise), 0) - exact).mean()


def failures(worlds, case, runs):
    """Return each figure whose mean over `runs` is above its ceiling or its baseline."""
    (name, unit, amount), found = case, {}
    for level, table in worlds[name].scored:
        error = np.mean([run[level, table] for run in runs])
        recorded, spread = RECORDED[case][level, table]
        # With four standard errors to spare, other noise hardly ever trips a ceiling.
        limits = {"ceiling": recorded * (1 + max(0.03, 4 * spread / math.sqrt(len(runs))))}
        if (name, level, table) not in PLAIN_NOISE_WINS:
            limits["baseline"] = plain_error(worlds[name], level, table, unit, amount)
        for kind, limit in limits.items():
            if not error <= limit:
                found[kind, level, table] = f"{error:.4g} is above {limit:.4g}"
    return found


@pytest.mark.parametrize("case", RECORDED, ids=lambda case: "-".join(map(str, case)))
def test_errors_stay_below_their_ceilings_and_below_plain_noise(worlds, tmp_path, case):
    name, unit, amount = case
    runs = [errors(worlds[name], tmp_path, seed, **{unit: amount}) for seed in SEEDS]
    assert failures(worlds, case, runs) == {}


@pytest.mark.parametrize(
    ("case", "options", "kinds"),
    [
        (("country", "rho", 0.1), {"rho": 0.1, "method": "topdown"}, {"ceiling"}),
        (("schools", "epsilon", 0.5), {"epsilon": 0.125}, {"ceiling", "baseline"}),
    ],
    ids=["a simpler estimator", "a quarter of the budget"],
)
def test_a_degraded_release_is_rejected(worlds, tmp_path, case, options, kinds):
    found = failures(worlds, case, [errors(worlds[case[0]], tmp_path, 0, **options)])
    assert {kind for kind, _, _ in found} >= kinds


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        built = made(Path(scratch))
        for name, unit, amount in RECORDED:
            out = Path(scratch) / f"{name}-{amount}"
            runs = [errors(built[name], out, seed, **{unit: amount}) for seed in range(100, 140)]
            print(f"{name, unit, amount}: {{")
            for figure in built[name].scored:
                values = np.array([run[figure] for run in runs])
                mean = values.mean()
                print(f"    {figure}: ({mean:.4g}, {values.std(ddof=1) / mean:.3f}),")
            print("},")
