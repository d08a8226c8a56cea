"""Households: consistency, what people's tables lose, counts of counts, and a million people.

python -m benchmarks.households accuracy SHARED
python -m benchmarks.households sizes SHARED
python -m benchmarks.households speed SHARED
"""

import argparse
import logging
import tempfile
from fractions import Fraction
from pathlib import Path

import numpy as np
import polars as pl
import tomlkit

import noisewall
from benchmarks.datasets import US_LEVELS, shared_spec
from benchmarks.speed import release as timed_release
from noisewall.privacy.budget import Budget, Sensitivity
from noisewall.privacy.noise import NoiseSource

CHILE_LEVELS = ["region", "province", "commune"]


def rhode_island(shared, scratch):
    """People and housing units, with no key between them. Occupancy is protected."""
    spec = shared_spec(shared, "rhode-island")
    blocks = pl.read_csv(spec["geography"]["path"], infer_schema=False)
    occupied, all_units = (pl.col(name).cast(int) for name in ("occupied_units", "housing_units"))
    pl.concat(
        blocks.select(*US_LEVELS, status=pl.lit(status), units=units)
        for status, units in (("occupied", occupied), ("vacant", all_units - occupied))
    ).write_parquet(scratch / "units.parquet")
    spec["households"] = {
        "path": str(scratch / "units.parquet"),
        "count": "units",
        "residents": {"hhgq": 0},
        "occupied": {"status": "occupied"},
        "attributes": {"status": ["occupied", "vacant"]},
        "tables": {"H1": ["status"]},
        "invariants": [{"table": [], "level": "block"}],
    }
    return spec


def chile(shared, scratch):
    path = shared.resolve() / "data" / "chile-households-1990" / "persons.parquet"
    pl.read_parquet(path)[CHILE_LEVELS].unique().write_parquet(scratch / "communes.parquet")
    return {
        "name": "chile",
        "data": {"path": str(path)},
        "geography": {"path": str(scratch / "communes.parquet"), "levels": CHILE_LEVELS},
        "attributes": {
            "sex": [1, 2],
            "age": {"bins": [0, 6, 15, 30, 45, 65, 120]},
            "relationship": {"from": 1, "to": 9},
        },
        "groupings": {"child": {"of": "age", "groups": {"yes": [0, 6], "no": [15, 30, 45, 65]}}},
        "tables": {"total": [], "age": ["sex", "age"], "full": ["sex", "age", "relationship"]},
        "privacy": {"rho": 1.0},
        "households": {
            "key": "household",
            "max_size": 10,
            "attributes": {"zone": [1, 2]},
            "tables": {"households": [], "sizes": ["size"], "zone_by_size": ["zone", "size"]},
            "joined": {"people_by_zone": ["zone"], "children_by_zone": ["child", "zone"]},
            "averages": {"average_size": ["zone"]},
            "rules": [{"where": {"relationship": 1}, "exactly": 1}],
        },
    }


def inconsistent_units(release, spec):
    """Smallest units with residents and no household, or with more households than residents."""
    section, levels = spec["households"], spec["geography"]["levels"]
    people, homes = (
        frame.filter(True, **section.get(key, {})).group_by(levels).len(key)
        for frame, key in ((release.microdata(), "residents"), (release.households(), "occupied"))
    )
    both = people.join(homes, levels, "full").fill_null(0)
    return ((both["occupied"] > both["residents"]) | (both["occupied"] == 0)).sum()


def accuracy(shared, scratch, runs):
    by_person, by_household = chile(shared, scratch), chile(shared, scratch)
    by_household["households"] |= {"protect": "household", "max_size": 20}  # nobody is left out
    specs = {"Rhode Island": rhode_island(shared, scratch), "Chile": by_person}
    for name, spec in (specs | {"Chile, households protected": by_household}).items():
        joint, alone, inconsistent = [], [], 0
        for seed in range(runs):
            out = scratch / f"{name}-{seed}"
            release = noisewall.release(spec, out / "joint", seed=seed)
            inconsistent += inconsistent_units(release, spec)
            joint.append(noisewall.evaluate(spec, release.path))
            # The same noise on people: their share, and for a household the square of its cap.
            rho = release.privacy["rho"] * release.privacy["households"]["shares"]["people"]
            rho /= spec["households"]["max_size"] ** 2 if spec is by_household else 1
            plain = {key: section for key, section in spec.items() if key != "households"}
            plain["budget"] = {"measure": "histogram"}  # as with households
            noisewall.release(plain, out / "alone", rho=rho, seed=seed, intervals=False)
            alone.append(noisewall.evaluate(plain, out / "alone"))
        print(f"\n{name}: {inconsistent} inconsistent units in {runs} releases")
        for level in joint[0]["levels"]:
            ratios = {
                table: (_mean(joint, "levels", level, table) + 1e-9)
                / (_mean(alone, "levels", level, table) + 1e-9)
                for table in spec["tables"]
            }
            worst = max(ratios, key=ratios.get)
            print(f"{level}: people's error is at worst {ratios[worst]:.3f} times ({worst})")
            for table, errors in joint[0]["households"][level]["tables"].items():
                figures = (f"{k} {_mean(joint, 'households', level, table, k):.3g}" for k in errors)
                print(f"    {table}: {', '.join(figures)}")


def _mean(scores, section, level, table, key="l1_per_unit"):
    return np.mean([run[section][level]["tables"][table][key] for run in scores])


def groups(kind, shared):
    """Each group's region, province, commune and size. The long tail is made up: Chile's
    communes with firms whose sizes follow Zipf's law, as those of real firms do."""
    people = pl.read_parquet(shared / "data" / "chile-households-1990" / "persons.parquet")
    homes = people.group_by(*CHILE_LEVELS, "household").len("size").sort("household")
    if kind == "short":
        return homes, 20
    sizes = np.random.default_rng(0).pareto(1.0, homes.height) + 1
    return homes.with_columns(size=sizes.clip(max=10_000).astype(int)), 10_000


def count_by_size(homes, level, largest):
    """[unit, size - 1], over all units of the level."""
    units = np.zeros(homes.height, int)
    if level != "all":
        units = np.unique(homes[level], return_inverse=True)[1]
    counts = np.zeros((units.max() + 1, largest), np.int64)
    np.add.at(counts, (units, homes["size"].to_numpy() - 1), 1)
    return counts


def baseline_distance(counts, budget, protect):
    """Noise on each size's count, then the nearest counts that are not negative and have the true
    number of groups, which it is given for free. A person who moves changes four counts."""
    counts = np.tile(counts, (-(-100 // len(counts)), 1))
    sensitivity = Sensitivity(4, 6) if protect == "person" else Sensitivity(2, 2)
    noisy = NoiseSource.from_seed(0).noisy(counts, budget.noise_for(sensitivity), "sizes")
    surplus = -np.sort(-noisy, axis=1).cumsum(axis=1) - counts.sum(axis=1)[:, None]
    shifts = (surplus / np.arange(1, counts.shape[1] + 1)).max(axis=1)
    errors = (noisy - shifts[:, None]).clip(0) - counts
    return np.abs(errors.cumsum(axis=1)).sum(axis=1).mean()


def sizes(shared, scratch, runs):
    for kind in ("long", "short"):
        homes, largest = groups(kind, shared)
        spec = chile(shared, scratch) | {"attributes": {}, "groupings": {}, "tables": {"total": []}}
        spec["data"] = {"path": str(scratch / "members.parquet"), "count": "members"}
        homes.rename({"size": "members"}).write_parquet(spec["data"]["path"])
        spec["households"] = {"key": "household", "max_size": largest, "tables": {"s": ["size"]}}
        budgets = [{"rho": 0.1}, {"rho": 1.0}, {"epsilon": 1.0}]
        for privacy, protect in [*((own, "person") for own in budgets), (budgets[1], "household")]:
            ours, spec["privacy"], spec["households"]["protect"] = [], privacy, protect
            for seed in range(runs):
                out = scratch / f"{kind}-{privacy}-{protect}-{seed}".replace(":", "")
                shares = noisewall.release(spec, out, seed=seed, intervals=False).privacy[
                    "households"
                ]["shares"]
                ours.append(noisewall.evaluate(spec, out)["households"])
            # The baseline has all that is not spent on people, evenly over the four levels.
            ((unit, amount),) = privacy.items()
            budget = Budget(unit, Fraction(amount * (1 - shares["people"]) / 4), "replace")
            for level in ours[0]:
                own = np.mean([scores[level]["size_distance"] for scores in ours])
                other = baseline_distance(count_by_size(homes, level, largest), budget, protect)
                print(
                    kind, privacy, protect, level, f"{own:,.1f} / {other:,.1f}: {other / own:.1f}"
                )


def in_households(shared, scratch):
    """Rhode Island's people, dealt at random into each block's occupied units."""
    spec, random = shared_spec(shared, "rhode-island"), np.random.default_rng(0)
    blocks = pl.read_csv(spec["geography"]["path"], infer_schema=False)
    blocks = blocks.select(*US_LEVELS, homes=pl.col("occupied_units").cast(int))
    people = pl.read_parquet(spec["data"]["path"]).cast(dict.fromkeys(US_LEVELS, pl.String))
    people = people.join(blocks.with_columns(first=pl.col("homes").cum_sum()), US_LEVELS)
    people = people.sort("voting_age", descending=True, maintain_order=True)
    people = people.with_columns(place=pl.int_range(pl.len()).over(US_LEVELS))
    place, homes = people["place"].to_numpy(), people["homes"].to_numpy()
    chosen = np.where(place < homes, place, (random.random(len(place)) * homes).astype(int))
    household = people["first"].to_numpy() - chosen
    tenure = random.choice(3, household.max() + 1, p=[0.42, 0.18, 0.4])[household]
    people.with_columns(household=household, tenure=tenure).write_parquet(
        scratch / "linked.parquet"
    )
    spec["data"]["path"] = str(scratch / "linked.parquet")
    spec["households"] = {
        "key": "household",
        "max_size": 10,
        "residents": {"hhgq": 0},
        "attributes": {"tenure": [0, 1, 2]},
        "tables": {"sizes": ["size"], "tenure": ["tenure"]},
        "joined": {"people_by_tenure": ["tenure"], "age_by_tenure": ["voting_age", "tenure"]},
        "averages": {"average_size": []},
        "rules": [{"where": {"voting_age": 1}, "at_least": 1}],
    }
    return spec


def speed(shared, scratch, runs):
    linked = in_households(shared, scratch)
    plain = {key: section for key, section in linked.items() if key != "households"}
    for _ in range(runs):
        seconds = []
        for name, spec in (("people alone", plain), ("in households", linked)):
            (scratch / "spec.toml").write_text(tomlkit.dumps(spec))
            cpu, wall, megabytes = timed_release("noisewall", scratch / "spec.toml")
            seconds.append(wall)
            print(f"{name}: {wall:.1f} s, {cpu:.1f} CPU s, {megabytes:,.0f} MB")
        print(f"ratio {seconds[1] / seconds[0]:.2f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    jobs = {job.__name__: job for job in (accuracy, sizes, speed)}
    parser.add_argument("job", choices=jobs)
    parser.add_argument("shared", type=Path)
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    logging.getLogger("noisewall").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as scratch:
        jobs[arguments.job](arguments.shared, Path(scratch), arguments.runs)


if __name__ == "__main__":
    main()
