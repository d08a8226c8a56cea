"""A small survey with incomes, weights and dates, and its figures worked out with Polars alone."""

from datetime import date, timedelta

import numpy as np
import polars as pl

from support import LEVELS

SHOW = ["sum", "mean", "median", "p90"]
PLACES = {"all": [], "ward": ["ward"]} | {name: LEVELS[: n + 1] for n, name in enumerate(LEVELS)}


def with_incomes(study, copies=1, seed=0):
    """Incomes are skewed, often zero or round, and missing for children."""
    records, random = pl.concat([study.records] * copies), np.random.default_rng(seed)
    size = len(records)
    income = np.exp(random.normal(9.5 + 0.3 * records["group"].to_numpy(), 0.9)).round()
    income = np.where(random.random(size) < 0.4, (income / 5000).round() * 5000, income)
    study.records = records.with_columns(
        income=pl.when(pl.col("adult") == 1).then(pl.Series(income).clip(0, 10**6).cast(int)),
        factor=random.integers(20, 200, size),
        day=pl.Series(
            [date(2019, 1, 1) + timedelta(int(n)) for n in random.integers(365, size=size)]
        ),
    )
    study.spec |= {
        "amounts": {"income": {"low": 0, "high": 10**6}},
        "tables": {
            "total": [],
            "pay": {"by": [], "of": "income", "show": SHOW},
            "pay_by_group": {"by": ["group", "adult"], "of": "income", "show": SHOW},
        },
        "invariants": [],
    }
    return study


def weighted(study, cap=200):
    study.spec["weights"] = {"column": "factor", "cap": cap}
    return study


def figures_of(rows, blocks, keys, amount="income", weight=None):
    """Quantiles lie between two records, or with weights on the first that reaches the share."""
    x, w = pl.col(amount), pl.col(weight) if weight else pl.col("one") + 1
    rows = rows.join(blocks.select(*LEVELS, "ward"), LEVELS).with_columns(one=0).sort(amount)
    known = w.filter(x.is_not_null())

    def quantile(share):
        if weight:
            return x.drop_nulls().filter(known.cum_sum() >= share * known.sum()).first()
        return x.quantile(share, "linear")

    return (
        (rows.drop_nulls("ward") if "ward" in keys else rows)
        .group_by("one", *keys)
        .agg(
            count=w.sum(),
            with_value=known.sum(),
            sum=(w * x).sum(),
            mean=pl.when(known.sum() > 0).then((w * x).sum() / known.sum()),
            median=quantile(0.5),
            p90=quantile(0.9),
        )
    )


def beside(release, study, rows, name, **options):
    """A table at all its places, with the figures of `rows` beside it as `NAME_right`."""
    by, found = study.spec["tables"][name]["by"], []
    for place, keys in PLACES.items():
        own = figures_of(rows, study.blocks, keys + by, **options)
        published = release.table(place, name).with_columns(one=0, place=pl.lit(place))
        found.append(published.join(own, ["one", *keys, *by], "full", coalesce=True))
    return pl.concat(found, how="diagonal_relaxed")


def covered(both, figure, scale=1):
    """The share of the intervals, with their widths times `scale`, that hold the right figure."""
    ends = ("low", "high") if figure == "count" else (f"{figure}_low", f"{figure}_high")
    low, high = (both[figure] + scale * (both[end] - both[figure]) for end in ends)
    return both[f"{figure}_right"].is_between(low, high).mean()
