"""Dates, decimal numbers, code lists and groupings, in every command and against closed forms."""

import math
from collections import Counter
from datetime import date, datetime, timedelta
from decimal import Decimal
from fractions import Fraction

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import formats
import noisewall
from noisewall import InputError
from noisewall.io.dates import read_dates
from noisewall.io.reading import read_table
from noisewall.io.values import as_text
from noisewall.spec.steps import Steps
from support import Study

CAUSES = pl.DataFrame(
    {
        "icd": ["A01", "A02", "B10", "C50"],
        "name": ["Typhoid", "Salmonella", "=Herpes", "Breast cancer"],
        "chapter": ["Infections", "Infections", "Infections", "Cancers"],
    }
)


@pytest.fixture
def deaths(tmp_path):
    study, random = Study(tmp_path), np.random.default_rng(0)
    start, size = datetime(2020, 12, 20), 1500
    seen = [start + timedelta(minutes=int(n)) for n in random.integers(0, 50 * 1440, size)]
    study.records = pl.DataFrame(
        {
            "died": [moment.date() for moment in seen],
            "years": random.integers(0, 13, size),
            "cause": random.choice(CAUSES["icd"], size),
            "dose": random.integers(0, 4, size) / 10,
            "seen": seen,
        }
    )
    CAUSES.write_csv(tmp_path / "causes.csv")
    cause = {"list": "causes.csv", "code": "icd", "label": "name"}
    study.spec = {
        "name": "deaths",
        "data": {"path": "records.csv"},
        "attributes": {
            "day": {"column": "died", "from": date(2020, 12, 20), "to": date(2021, 2, 7)},
            "age": {"column": "years", "from": 0, "to": 12},
            "cause": cause | {"groupings": {"chapter": "chapter"}},
            "dose": {"from": 0.0, "to": 0.3},
        },
        "groupings": {"month": {"of": "day", "by": "month"}, "age5": {"of": "age", "width": 5}},
        "tables": {"all": ["month", "age5", "chapter", "dose"]},
        "privacy": {"rho": 1e9},
    }
    return study


def exact(study, table="all"):
    counts = study.release(seed=1, method="topdown", intervals=False).table("all", table)
    return {row[:-1]: row[-1] for row in counts.rows() if row[-1]}


def by_hand(records):
    bands, chapters = ["0-4", "5-9", "10-12"], dict(CAUSES.select("icd", "chapter").rows())
    return Counter(
        (f"{day:%Y-%m}", bands[age // 5], chapters[cause], dose)
        for day, age, cause, dose, _ in records.rows()
    )


@pytest.mark.parametrize("kind", ["histogram", "tables"])
def test_a_release_has_real_dates_and_needs_no_code_list_later(deaths, kind):
    assert exact(deaths) == by_hand(deaths.records)
    deaths.of_kind(kind).measure(out := deaths.new_out(), seed=1)
    (deaths.folder / "causes.csv").unlink()
    microdata = noisewall.estimate(out).microdata()
    labels = pl.read_parquet(out / "labels.parquet")
    assert labels.rows() == [("cause", *row) for row in CAUSES.select("icd", "name").rows()]
    true = deaths.records.drop("seen").rename({"died": "day", "years": "age"})
    assert microdata.schema == true.schema
    assert by_hand(microdata.with_columns(seen=None)) == by_hand(deaths.records)
    # Only the histogram tells of the days within a month.
    assert microdata.sort(pl.all()).equals(true.sort(pl.all())) == (kind == "histogram")


@pytest.mark.parametrize("kind", [name for name in formats.WRITERS if "SAS" not in name])
def test_dates_and_decimals_mean_the_same_in_every_format(deaths, kind):
    expected = by_hand(deaths.records)
    deaths.spec["data"] = formats.WRITERS[kind](deaths.folder, deaths.records[:, ::-1].drop("seen"))
    deaths.spec["attributes"]["day"]["column"], deaths.records = "Died", None
    assert exact(deaths) == expected


@pytest.mark.parametrize("kind", [pl.Float32, pl.Decimal(9, 3), pl.String])
def test_a_decimal_number_means_the_same_in_every_type(deaths, kind):
    expected = by_hand(deaths.records)
    data = deaths.records.cast({"dose": kind})
    counts = deaths.release(data=data, seed=1, intervals=False).table("all", "all")
    assert {row[:-1]: row[-1] for row in counts.rows() if row[-1]} == expected


PERIODS = {
    "hour": lambda moment: moment.hour,
    "day": lambda moment: str(moment.date()),
    "weekday": lambda moment: f"{moment:%A}",
    "week": lambda moment: "{}-W{:02}".format(*moment.isocalendar()),
    "quarter": lambda moment: f"{moment.year}-Q{(moment.month + 2) // 3}",
    "year": lambda moment: moment.year,
}


def test_date_times_are_grouped_by_the_calendar(deaths):
    ends = {"from": datetime(2020, 12, 20), "to": datetime(2021, 2, 7, 23, 30)}
    deaths.spec["attributes"] = {"seen": ends | {"step": "30 minutes"}}
    deaths.spec["groupings"] = {period: {"of": "seen", "by": period} for period in PERIODS}
    deaths.spec["tables"] = {period: [period] for period in PERIODS}
    release = deaths.release(seed=1, method="topdown", intervals=False)
    for period, label in PERIODS.items():
        expected = Counter(map(label, deaths.records["seen"]))
        assert dict(release.table("all", period).rows()) == expected
    assert release.table("all", "weekday")["weekday"][0] == "Monday"
    floors = deaths.records["seen"].dt.truncate("30m").sort()
    assert release.microdata()["seen"].equals(floors)


def test_queries_and_synthetic_rows_have_the_same_columns(deaths):
    deaths.spec["attributes"]["seen"] = {"from": "2020-12-20 00:00", "to": "2021-02-07 23:59:59"}
    deaths.spec["impossible"] = [
        {"day": date(2020, 12, 25), "age": 12, "dose": 0.3, "cause": "B10"}
    ]
    deaths.records = deaths.records.filter(pl.col("died") != date(2020, 12, 25))
    spec = deaths.write()
    sql = "SELECT month, age5, chapter, dose, COUNT(*) AS n FROM data GROUP BY 1, 2, 3, 4"
    answer = noisewall.query(spec, sql, rho=1e9, seed=1).table
    assert {row[:4]: row[4] for row in answer.rows() if row[4]} == by_hand(deaths.records)
    sql = "SELECT COUNT(*) FROM data WHERE day >= '2021-01-01' AND seen < '2021-01-05T12:00'"
    early = deaths.records["seen"].is_between(
        datetime(2021, 1, 1), datetime(2021, 1, 5, 12), "left"
    )
    assert noisewall.query(spec, sql, rho=1e9, seed=1).table[0, 0] == early.sum()

    with pytest.raises(InputError, match='"1/2/2021" is no date'):
        noisewall.query(spec, "SELECT COUNT(*) FROM data WHERE day >= '1/2/2021'", dry_run=True)

    noisewall.synth(spec, out := deaths.new_out(), rho=100, seed=1)
    rows = pl.read_parquet(out / "microdata.parquet")
    assert rows.dtypes == [pl.Date, pl.Int64, pl.String, pl.Float64, pl.Datetime("us")]
    assert (rows["seen"].dt.date() - rows["day"]).dt.total_days().abs().median() <= 2
    assert set(rows["dose"]) == {0, 0.1, 0.2, 0.3}
    assert noisewall.evaluate(spec, out)


def test_the_cells_of_synthesis_respect_even_groupings(deaths):
    deaths.spec["attributes"] = {"died": {"from": date(2020, 1, 1), "to": date(2021, 12, 31)}}
    deaths.spec["groupings"] = {"month": {"of": "died", "by": "month"}}
    deaths.spec["tables"] = {"month": ["month"]}
    noisewall.synth(deaths.write(), out := deaths.new_out(), seed=1)
    made, true = (
        Counter(frame["died"].dt.month())
        for frame in (pl.read_parquet(out / "microdata.parquet"), deaths.records)
    )
    assert made == true


def dates_of(texts, spelling=None):
    return read_dates(read_table(pl.DataFrame({"x": texts})), "x", spelling).to_list()


SPELLINGS = ["%F", "%Y/%m/%d", "%Y%m%d", "%d.%m.%Y", "%d %b %Y", "%d%b%Y", "%B %d, %Y", "%d-%b-%Y"]
TIMES = ["T%T", " %T.000", "T%T+05:30", " %T UTC", " %I:%M:%S %p", ":%T"]


@given(
    st.datetimes(datetime(1800, 1, 1), datetime(2200, 1, 1)),
    st.sampled_from(SPELLINGS),
    st.sampled_from(TIMES),
)
def test_unambiguous_dates_are_read_in_any_spelling(moment, spelling, time):
    texts = [moment.strftime(spelling), moment.strftime(spelling + time).lower(), "never", None]
    midnight = datetime(moment.year, moment.month, moment.day)
    assert dates_of(texts) == [midnight, moment.replace(microsecond=0), None, None]


def test_one_date_never_settles_what_another_means():
    assert dates_of(["13/01/2019", "1/13/2019", "2/2/2019", "30/02/2019", "01/02/19"]) == [
        *[datetime(2019, 1, 13)] * 2,
        datetime(2019, 2, 2),
        None,
        None,
    ]
    with pytest.raises(InputError, match=r'"01/02/2019" on row 2.*\n.*format = "%d/%m/%Y"'):
        dates_of(["13/01/2019", "01/02/2019"])
    assert dates_of(["01/02/2019 8:30", "2019-03-04", "1/13/2019"], "%d/%m/%Y") == [
        datetime(2019, 2, 1, 8, 30),
        datetime(2019, 3, 4),
        None,
    ]
    assert dates_of(["2/1/19 08.30"], "%m/%d/%y %H.%M") == [datetime(2019, 2, 1, 8, 30)]


@given(
    first=st.integers(-5000, 5000),
    step=st.sampled_from([1, 5, 10, 25, 70, 1000]),
    values=st.lists(st.integers(-6000, 16_000), max_size=20),
)
def test_decimal_steps_are_those_of_exact_arithmetic(first, step, values):
    steps = Steps.between(first / 1000, (first + 9999) / 1000, step / 1000)
    expected = [math.floor(Fraction(value - first, step)) for value in values]
    expected = [place if 0 <= place <= 9999 // step else -1 for place in expected]
    assert steps.places(np.array(values) / 1000).tolist() == expected
    assert steps.series(np.array(steps.ticks[:3])).to_list() == [
        (first + n * step) / 1000 for n in range(3)
    ]


def test_a_value_has_one_text_in_every_type():
    spelt = {
        "20": [20, 20.0, Decimal("20.00"), " 20"],
        "100.5": [100.5, Decimal("100.50")],
        "2019-01-10": [date(2019, 1, 10), datetime(2019, 1, 10)],
        "2019-01-10 08:30:00": [datetime(2019, 1, 10, 8, 30)],
    }
    for text, values in spelt.items():
        assert {as_text(pl.Series([value]))[0] for value in values} == {text}


@pytest.mark.parametrize("kind", ["sav", "dta"])
@pytest.mark.parametrize("by", ["labels", "codes"])
def test_a_spec_may_list_value_labels_or_their_codes(study, kind, by):
    study.spec |= {"privacy": {"rho": 1e9}, "bounds": [], "impossible": []}
    study.spec["attributes"]["group"]["missing"] = True
    homes = ["house", "hostel"] if by == "labels" else [1, 2]
    study.spec["attributes"]["home"] = homes
    coded = study.records.with_columns(
        pl.col("home").replace_strict({"house": 1, "hostel": 2}),
        pl.col("region").replace_strict({"North": 1, "South": 2}),
        pl.col("town").cast(int),
        pl.col("group").replace(4, 9),
    ).to_pandas()
    labels = {"home": {1: "house", 2: "hostel"}, "region": {1: "North", 2: "South"}}
    labels |= {"group": {1: "the first"}, "town": {1: "Ashby", 2: "Elm"}}
    missing = {"missing_ranges": {"group": [9]}}
    if kind == "dta":
        values = ["a" if group == 4 else group for group in study.records["group"]]
        coded = coded.assign(group=values)
        missing = {"missing_user_values": {"group": ["a"]}}
    path = study.folder / f"a.{kind}"
    study.spec["data"] = formats.labelled(
        kind, path, coded, variable_value_labels=labels, **missing
    )
    made = study.release(seed=1, method="topdown", intervals=False).microdata()
    true = study.records.with_columns(
        pl.col("group").replace(4, None), pl.col("home").replace_strict(["house", "hostel"], homes)
    )
    assert Counter(made.rows()) == Counter(true.rows())


def test_records_may_hold_the_labels_of_a_code_list(deaths):
    expected = by_hand(deaths.records)
    deaths.records = deaths.records.with_columns(pl.col("cause").replace("A01", "TYPHOID"))
    assert exact(deaths) == expected


def test_any_name_can_be_an_attribute_s(deaths):
    deaths.spec["attributes"]["^d$"] = deaths.spec["attributes"].pop("cause") | {"column": "^c$"}
    deaths.spec["tables"]["own"], expected = ["^d$"], by_hand(deaths.records)
    deaths.records = deaths.records.rename({"cause": "^c$"})
    assert exact(deaths) == expected
    answer = noisewall.query(deaths.write(), 'SELECT "^d$", COUNT(*) FROM data GROUP BY 1', rho=1)
    assert answer.table["^d$"].to_list() == CAUSES["icd"].to_list()


@pytest.mark.parametrize(
    ("section", "entry", "message"),
    [
        ("attributes", {"day": {"from": date(2021, 1, 1), "to": 5}}, "both be dates"),
        ("attributes", {"day": {"from": "1/1/21", "to": "2/1/21"}}, "or a date"),
        ("attributes", {"dose": {"from": 0.0, "to": 0.3, "format": "%F"}}, "format goes with"),
        ("attributes", {"dose": {"from": 0.05, "to": 0.35, "step": "hour"}}, "a number above 0"),
        ("attributes", {"dose": {"from": 0.0, "to": 0.2}}, "outside 0..0.2 in steps of 0.1"),
        ("attributes", {"cause": {"list": "causes.csv", "code": "chapter"}}, "listed again"),
        ("attributes", {"cause": {"list": "causes.csv", "code": "icd", "label": "nam"}}, '"name"'),
        ("attributes", {"cause": {"list": {"path": "causes.csv", "shet": 1}}}, '"sheet"'),
        ("attributes", {"age": {"from": 0, "to": 12, "column": "year"}}, '"years"'),
        ("groupings", {"chapter": {"of": "age", "width": 2}}, 'grouping "chapter" already'),
        ("groupings", {"month": {"of": "age", "by": "month"}}, "by groups dates"),
        ("groupings", {"month": {"of": "cause", "width": 2}}, "width groups numbers"),
        ("groupings", {"month": {"of": "day"}}, "one of groups, width and by"),
    ],
)
def test_a_wrong_declaration_is_explained(deaths, section, entry, message):
    deaths.spec[section] |= entry
    deaths.spec["tables"] = {"total": []}
    assert message in deaths.refusal()


def test_a_level_named_like_a_pattern_is_refused_before_the_charge(study):
    study.spec["geography"]["areas"] = ["^w$"]
    assert "cannot name places" in study.refusal()
