"""Revenue of businesses that are split or clamped, and death rates that are standardised by age.

python -m benchmarks.rates_and_businesses SHARED [--runs 10]

The specs are those of docs/amounts.md and docs/rates.md. The truth is worked out with Polars alone.
"""

import argparse
import logging
import math
import re
import tempfile
import tomllib
from pathlib import Path

import numpy as np
import polars as pl

import noisewall

DOCS = Path(__file__).parents[1] / "docs"


def documented(page, name):
    blocks = re.findall(r"```toml\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)
    return tomllib.loads(next(own for own in blocks if f'name = "{name}"' in own))


def releases(spec, runs, scratch):
    return [noisewall.release(spec, tempfile.mkdtemp(dir=scratch), seed=n) for n in range(runs)]


def revenue_spec(shared, scratch):
    spec, path = documented("amounts.md", "eia-1996"), shared / "data/casc/eia.csv"
    pl.read_csv(path)["STATE"].unique().to_frame().write_csv(scratch / "states.csv")
    spec["data"]["path"], spec["geography"]["path"] = str(path), str(scratch / "states.csv")
    return spec


def revenue(shared, runs, scratch):
    """Each row is protected, and then each utility with its twelve rows in a state."""
    spec = revenue_spec(shared, scratch)
    rows, amount = pl.read_csv(spec["data"]["path"]), spec["amounts"]["revenue"]
    true = rows.group_by("STATE").agg(true=pl.sum("TOTREVENUE"))
    rho, random = spec["privacy"]["rho"], np.random.default_rng(0)
    rows = rows.with_row_index("row").with_columns(utility=pl.concat_str("STATE", "UTILITYID"))
    rows.write_parquet(path := scratch / "keyed.parquet")
    print("| unit | | median error | covered | units at rho | loss of the median | largest |")
    print("|---" * 7 + "|")
    for key, splits in (
        ("row", (200_000, 50_000, 10_000)),
        ("utility", (500_000, 200_000, 50_000)),
    ):
        sizes = rows.group_by(key).agg(pl.sum("TOTREVENUE"))["TOTREVENUE"].to_numpy()
        most = 1 if key == "row" else 12
        spec["data"] |= {} if key == "row" else {"path": str(path), "id": key, "max_rows": most}
        for high in (10**6, 10**5):
            cut = true.join(
                rows.group_by("STATE").agg(pl.col("TOTREVENUE").clip(0, high).sum()), "STATE"
            )
            noise = random.normal(0, most * high / (2 * rho) ** 0.5, (1000, len(cut)))
            errors = (cut["TOTREVENUE"].to_numpy() + noise) / cut["true"].to_numpy() - 1
            print(f"| {key} | plain sum, clamped at {high:,} | {np.median(np.abs(errors)):.1%} |")
        for split in (None, *splits):
            spec["amounts"]["revenue"] = amount | {"split": split}
            found = (own.table("STATE", "revenue") for own in releases(spec, runs, scratch))
            tables = pl.concat(true.join(own, "STATE", "left") for own in found)
            error = (tables["sum"].fill_null(0) / tables["true"] - 1).abs().median()
            covered = tables["true"].is_between(tables["sum_low"], tables["sum_high"]).mean()
            losses = rho * np.ceil(sizes / (split or math.inf)).clip(1) ** 2
            loss = f"{(losses == rho).mean():.0%} | {np.median(losses):g} | {losses.max():,g}"
            name = f"split at {split:,}" if split else "not split"
            print(f"| {key} | {name} | {error:.1%} | {covered:.0%} | {loss} |")


def rates_spec(shared):
    spec, folder = documented("rates.md", "deaths-2019"), shared / "data/brazil-deaths-2019"
    for source in (spec["data"], spec["geography"], spec["tables"]["deaths"]["per"]):
        source["path"] = str(folder / source["path"])
    return spec


def standardised(deaths, spec):
    """Deaths per 100,000 by municipality, directly standardised to the spec's standard."""
    per, keys = spec["tables"]["deaths"]["per"], ["municipality", "age_from"]
    people = pl.read_csv(per["path"]).group_by(keys).agg(pl.sum("population"))
    standard = pl.DataFrame(
        {"age_from": range(0, 85, 5), "share": np.array(per["standard"]) / sum(per["standard"])}
    )
    deaths = deaths.select(
        pl.col("municipality").cast(int), age_from=(pl.col("age") // 5 * 5).clip(0, 80)
    )
    strata = people.join(deaths.group_by(keys).len(), keys, "left").join(standard, "age_from")
    factor = pl.when(pl.col("population") > 0).then(1e5 * pl.col("share") / pl.col("population"))
    return strata.group_by(pl.col("municipality").cast(str)).agg(
        true=(factor * pl.col("len")).sum(), deaths=pl.sum("len"), variance=(factor**2).sum()
    )


def rates(shared, runs, scratch):
    spec = rates_spec(shared)
    true = standardised(pl.read_csv(spec["data"]["path"]), spec)
    tables = pl.concat(own.table("municipality", "deaths") for own in releases(spec, runs, scratch))
    both = tables.join(true, "municipality")
    print(
        "| deaths | municipalities | median error | of plain noise | covered |\n" + "|---" * 5 + "|"
    )
    for least, most in ((1, 9), (10, 99), (100, 10_000)):
        own = both.filter(pl.col("deaths").is_between(least, most))
        error = (own["standardised_rate"] / own["true"] - 1).abs().median()
        noise = np.random.default_rng(0).normal(
            0, (own["variance"] / 2 / spec["privacy"]["rho"]).sqrt()
        )
        plain = np.median(np.abs(np.maximum(noise / own["true"].to_numpy(), -1)))
        covered = (
            own["true"]
            .is_between(own["standardised_rate_low"], own["standardised_rate_high"])
            .mean()
        )
        figures = f"{error:.1%} | {plain:.1%} | {covered:.0%}"
        print(f"| {least} to {most} | {own['municipality'].n_unique()} | {figures} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path)
    parser.add_argument("--runs", type=int, default=10)
    arguments = parser.parse_args()
    logging.getLogger("noisewall").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as scratch:
        for job in (revenue, rates):
            job(arguments.shared.resolve(), arguments.runs, Path(scratch))


if __name__ == "__main__":
    main()
