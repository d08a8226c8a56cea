"""Records with an amount: real ones, and made-up ones on which a histogram has no advantage."""

from dataclasses import dataclass, field

import numpy as np
import polars as pl

SHOW = ["sum", "mean", "median", "p90"]


@dataclass
class Case:
    """The records have the amount as `x`, and any weight as `w`."""

    records: pl.DataFrame
    levels: list
    tables: dict
    amount: dict
    privacy: dict = field(default_factory=lambda: {"rho": 0.5, "neighbors": "add-remove"})
    cap: int | None = None

    def spec(self, folder):
        names = dict.fromkeys(name for by in self.tables.values() for name in by)
        spec = {
            "name": "amounts",
            "attributes": {
                name: {
                    "values": self.records[name].drop_nulls().unique().sort().to_list(),
                    "missing": self.records[name].has_nulls(),
                }
                for name in names
            },
            "amounts": {"x": self.amount},
            "tables": {n: {"by": by, "of": "x", "show": SHOW} for n, by in self.tables.items()},
            "privacy": self.privacy,
        }
        if self.levels:
            self.records[self.levels].unique().write_csv(folder / "places.csv")
            spec["geography"] = {"path": str(folder / "places.csv"), "levels": self.levels}
        return spec | ({"weights": {"column": "w", "cap": self.cap}} if self.cap else {})


def real(shared):
    data = shared / "data"
    chile = pl.read_parquet(data / "chile-households-1990/persons.parquet").with_columns(
        x="household_income", w="weight"
    )
    places, tables = ["region", "province", "commune"], {"all": [], "by": ["zone", "activity"]}
    acs = pl.read_csv(data / "acs-2019/national2019.csv", null_values="N")
    acs = acs.with_columns(x="PINCP", w="PWGTP")
    of_acs, incomes = (
        {"all": [], "sex": ["SEX"], "by": ["EDU"]},
        {"low": -10_000, "high": 1_500_000},
    )
    taxi = pl.read_csv(data / "taxi-2016/trips.csv").with_columns(
        x="total_amount", hour=pl.col("pickup_datetime").str.slice(11, 2)
    )
    firms = pl.read_csv(data / "casc/tarragona.csv").with_columns(
        x="NET.PROFIT", band=pl.col("SALES").qcut(4, labels=[*"abcd"]).cast(pl.String)
    )
    chilean = {"low": 0, "high": 10_000_000}
    return {
        "Chile, income": Case(chile, places, tables, chilean),
        "Chile, bound 10¹²": Case(chile, places, tables, {"low": 0, "high": 10**12}),
        "Chile, ε = 1, replace": Case(chile, places, tables, chilean, {"epsilon": 1.0}),
        "Chile, age": Case(chile.with_columns(x="age"), places, tables, {"low": 0, "high": 100}),
        "ACS, income": Case(acs, ["PUMA"], of_acs, incomes),
        "ACS, rho = 20": Case(acs, ["PUMA"], of_acs, incomes, {"rho": 20.0}),
        "ACS, weighted": Case(acs, ["PUMA"], of_acs, incomes, cap=500),
        "Taxi fares": Case(
            taxi, ["hour"], {"all": [], "by": ["passenger_count"]}, {"low": -100, "high": 1000}
        ),
        "Firms' profits": Case(
            firms, [], {"all": [], "by": ["band"]}, {"low": -(10**6), "high": 10**6}
        ),
    }


def made_up(seed=0, size=60_000):
    random = np.random.default_rng(seed)
    town = random.choice(120, size, p=random.dirichlet(np.full(120, 2)))
    group = random.choice(4, size, p=[0.5, 0.3, 0.15, 0.05])
    frame = pl.DataFrame({"region": town // 12, "town": town, "group": group})
    effect = random.normal(size=120)[town] * 0.4 + random.normal(size=(120, 4))[town, group] * 0.3
    even = random.beta(np.exp(effect / 2), np.exp(-effect / 2))
    heaped = np.exp(random.normal(10 + effect, 0.8))
    heaped = np.where(random.random(size) < 0.7, (heaped / 5000).round() * 5000, heaped)
    heaped[random.random(size) < 0.2] = np.nan

    def case(values, low, high, **options):
        records = frame.with_columns(x=pl.Series(values, nan_to_null=True))
        tables = {"all": [], "by": ["group"]}
        return Case(records, ["region", "town"], tables, {"low": low, "high": high}, **options)

    return {
        "Even": case(100 * even, 0, 100),
        "Even, large numbers": case(5e6 * even, 0, 5_000_000),
        "Even, loose bounds": case(100 * even, 0, 10_000),
        "Even around zero": case(200 * even - 100, -100, 100),
        "Zero or the bound": case(1000.0 * (even > 0.8), 0, 1000),
        "Skewed, tight bounds": case(random.exponential(12 * np.exp(effect / 2)), 0, 100),
        "Narrow, loose bounds": case(random.normal(170 + 5 * effect, 9), 0, 100_000),
        "Test scores": case(random.normal(470 + 20 * group + 15 * effect, 45), 0, 2000),
        "Heaped, a fifth missing": case(heaped, 0, 2_000_000),
        "Pareto": case(100 * np.exp(effect) * (1 + random.pareto(1.5, size)), 0, 10**6),
    }
