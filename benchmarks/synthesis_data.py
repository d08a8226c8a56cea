"""Specs for the synthesis benchmark, with domains from each data set's own documentation."""

import json
import tomllib

import polars as pl

PRIVACY = {"epsilon": 1.0, "delta": 1e-9, "neighbors": "add-remove"}
DEMOGRAPHIC = "SEX MSP RAC1P OWN_RENT PINCP_DECILE EDU AGEP HOUSING_TYPE DVET DEYE"

_NORTH = pl.col("dropoff_latitude") - pl.col("pickup_latitude")
_EAST = pl.col("dropoff_longitude") - pl.col("pickup_longitude")
DISTANCE = ((111.2 * _NORTH) ** 2 + (84.3 * _EAST) ** 2).sqrt().alias("distance")  # km, New York


def adult(shared):
    folder = shared.resolve() / "data" / "adult"
    attributes = {
        name: pl.read_csv(folder / f"hierarchy_{name}.csv")["level0"].to_list()
        for name in pl.read_csv(folder / "adult.csv", n_rows=1).columns
    }
    return _spec("adult", folder / "adult.csv", attributes | {"age": {"from": 17, "to": 90}})


def acs(shared):
    """All columns but the two weights, and INDP, for which the dictionary lists no values."""
    folder = shared.resolve() / "data" / "acs-2019"
    dictionary = json.loads((folder / "data_dictionary.json").read_text())
    incomes = [-9000, 0, 1, *(1000 * k for k in (5, 10, 15, 20, 30, 40, 50, 75, 100, 150, 250))]
    numeric = {
        "PUMA": [code for code in dictionary["PUMA"]["values"] if code[:2] not in ("25", "48")],
        "AGEP": {"from": 0, "to": 99},
        "NOC": {"from": 0, "to": 19, "missing": "N"},
        "NPF": {"from": 2, "to": 20, "missing": "N"},
        "DENSITY": {"bins": [0, 100, 1000, 3000, 5000, 10_000, 20_000, 60_000]},
        "PINCP": {"bins": [*incomes, 1_400_000], "missing": "N"},
        "POVPIP": {"bins": [*range(0, 501, 50), 502], "missing": "N"},
    }
    attributes = {
        name: numeric.get(name) or list(entry["values"])
        for name, entry in dictionary.items()
        if name not in ("INDP", "WGTP", "PWGTP")
    }
    return _spec("acs", folder / "national2019.csv", attributes)


def _spec(name, path, attributes):
    return {"name": name, "data": {"path": str(path)}, "attributes": attributes, "privacy": PRIVACY}


def wide(shared, file="acs-2019/national2019.csv"):
    """All 24 columns, with amounts as ranges."""
    attributes = tomllib.loads((shared / "faults/synth-wide/s.toml").read_text())["attributes"]
    return attributes, pl.read_csv(shared / "data" / file, infer_schema=False)


def demographic(shared):
    attributes, records = wide(shared)
    return {name: attributes[name] for name in DEMOGRAPHIC.split()}, records


def massachusetts(shared):
    attributes, records = wide(shared, "acs-massachusetts/ma2019.csv")
    records = records.with_columns(pl.col("DENSITY").cast(float))
    return attributes | _listed(records, "PUMA", "DENSITY", "INDP"), records


def taxi(shared):
    """The bounds are as loose as they can be."""
    latitude, longitude = ({"from": -end, "to": end, "step": 0.00001} for end in (90, 180))
    attributes = {
        "fleet": ["yellow", "green"],
        "pickup_datetime": {"from": "2016-01-01 00:00:00", "to": "2016-01-31 23:59:59"},
        "pickup_latitude": latitude,
        "pickup_longitude": longitude,
        "dropoff_latitude": latitude,
        "dropoff_longitude": longitude,
        "passenger_count": {"from": 0, "to": 9},
        "total_amount": {"from": -100, "to": 1000, "step": 0.01},
    }
    return attributes, pl.read_csv(shared / "data/taxi-2016/trips.csv", try_parse_dates=True)


def taxi_with_distance(shared):
    """The distance is a column, in place of the coordinates, and misplaced trips are left out."""
    attributes, records = taxi(shared)
    attributes = {name: own for name, own in attributes.items() if not name.endswith("itude")}
    records = records.with_columns(DISTANCE).filter(pl.col("distance") < 100)
    return attributes | {"distance": {"from": 0, "to": 100, "step": 0.01}}, records


def chile(shared):
    records = pl.read_parquet(shared / "data/chile-households-1990/persons.parquet")
    ends = {"age": 120, "household_income": 100_000_000, "weight": 1000}
    attributes = {name: {"from": 0, "to": end} for name, end in ends.items()}
    others = [name for name in records.columns if name not in (*ends, "household", "person")]
    return _listed(records, *others) | attributes, records


def utilities(shared):
    records = pl.read_csv(shared / "data/casc/eia.csv")
    amounts = [name for name in records.columns if name.endswith(("REVENUE", "SALES"))]
    domain = {"from": -1_000_000, "to": 100_000_000}
    return _listed(records, "STATE", "MONTH") | dict.fromkeys(amounts, domain), records


def taxpayers(shared):
    records = pl.read_csv(shared / "data/casc/casc_census.csv")
    return {name: {"from": 0, "to": 1_000_000} for name in records.columns}, records


def adults(shared):
    spec = adult(shared)
    return spec["attributes"], pl.read_csv(spec["data"]["path"])


def _listed(records, *names):
    """These stand in for public code lists."""
    return {
        name: {"values": records[name].drop_nulls().unique().sort().to_list()}
        | {"missing": records[name].has_nulls()}
        for name in names
    }


# The source and epsilon of each case. Constants were chosen on the ACS excerpt, taxis and Adult.
CASES = {
    "acs-1": (wide, 1),
    "acs-10": (wide, 10),
    "demographic-1": (demographic, 1),
    "taxi-3": (taxi, 3),
    "taxi-distance-3": (taxi_with_distance, 3),
    "massachusetts-3": (massachusetts, 3),
    "chile-1": (chile, 1),
    "utilities-3": (utilities, 3),
    "taxpayers-10": (taxpayers, 10),
    "adult-1": (adults, 1),
}


def case(name, shared):
    """Return the spec and the records."""
    source, epsilon = CASES[name]
    attributes, records = source(shared)
    spec = {"name": "case", "attributes": attributes, "privacy": PRIVACY | {"epsilon": epsilon}}
    return spec, records.select(*attributes)
