"""Every mechanism and unit of privacy under the replay harness, on generated specs and queries.

NOISEWALL_REPLAY_TIMES=30 runs thirty times as many examples.
"""

import math
import tempfile
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import neighbours
import noisewall
from neighbours import MODELS, NAME, NUMBER, ONE_SPELLING
from query_world import SHOPS
from replay import examples, ledger_in, replay
from support import LEVELS, Study

one_of = st.sampled_from
AMOUNTS = one_of([0.7, 0.05, 3.0, 40.0])
BUDGETS = st.builds(dict, rho=AMOUNTS) | st.builds(dict, epsilon=AMOUNTS)
PRIVACY = st.builds(
    lambda budget, neighbors, limit: budget | limit | {"neighbors": neighbors},
    BUDGETS | st.builds(dict, epsilon=AMOUNTS, delta=one_of([1e-6, 1e-3])),
    one_of(["add-remove", "replace"]),
    one_of([{}, {"limit": 500.0}]),
)
SPELLINGS = one_of([NUMBER, NAME, ONE_SPELLING])
# The arguments that give a mechanism its unit of privacy.
UNITS = st.just({}) | st.fixed_dictionaries(
    {"max_rows": st.integers(1, 7), "unit": one_of(["person", "household"]), "spellings": SPELLINGS}
)
PLACES = ["all", *LEVELS]


@contextmanager
def new_study():
    with tempfile.TemporaryDirectory() as folder:
        yield Study(Path(folder))


def shares(names, least=1):
    return st.dictionaries(one_of(names), st.integers(1, 9), min_size=least)


SPLITS = st.fixed_dictionaries(
    {},
    optional={
        "levels": st.builds(dict.__or__, shares(PLACES), shares(["ward"], least=0)),
        "queries": st.dictionaries(
            one_of(PLACES), shares(["detailed", "adult", "home*group", "group"]), max_size=2
        ),
    },
).filter(lambda own: {*own.get("queries", ())} <= {*own.get("levels", PLACES)})
PLANS = {
    "split": st.builds(dict, budget=SPLITS),
    "sparse": st.builds(dict, budget=st.builds(dict, sparse_from=one_of(LEVELS))),
    "workload": st.builds(
        dict,
        workload=st.fixed_dictionaries(
            {"age": st.integers(1, 30)}, optional={"full": st.just({"ranges": "group"})}
        ),
    ),
    "tables": st.builds(
        dict,
        budget=st.fixed_dictionaries(
            {"measure": st.just("tables")}, optional={"priorities": shares(["town", "ward"])}
        ),
    ),
    "wide": st.just({}),
    "earlier": st.just({"consistent_with": {"release": "earlier"}}),
}


@pytest.mark.parametrize("plan", PLANS)
@examples(3)
@given(st.data(), PRIVACY, one_of([None, 1, 3, 6]), SPELLINGS, st.booleans(), st.booleans())
def test_releases(plan, data, privacy, max_rows, spellings, spread, in_small_parts):
    with new_study() as study, pytest.MonkeyPatch.context() as patch:
        study.spec |= data.draw(PLANS[plan])
        if plan == "wide":
            study.of_kind(plan)
        if in_small_parts:
            patch.setattr("noisewall.releases.measurements.store._VALUES_IN_A_PART", 40)
            patch.setattr("noisewall.compute.tiles.LARGEST_TILE", 1)
            patch.setattr("noisewall.privacy.records.histograms.PEOPLE_IN_A_BUCKET", 10_000)
        verb = "measure" if in_small_parts else "release"
        used = neighbours.release(
            study, privacy, max_rows, spellings, verb, spread, data.draw(st.booleans())
        )
    assert len(used) == 1 + (privacy["neighbors"] == "add-remove")


@pytest.mark.parametrize("form", ["household", "linked", "unlinked"])
@examples(3)
@given(PRIVACY, one_of([10_000, 1, 2, 5, 6, 25]), one_of([5, 2, 3, 30]), SPELLINGS, st.data())
def test_households(form, privacy, size, cap, spellings, data):
    with new_study() as study:
        study.spec["budget"] = {"levels": {data.draw(one_of(LEVELS)): 1, "block": 2}}
        verb, listed = (
            "release" if size == 2 else "measure",
            form == "unlinked" or data.draw(st.booleans()),
        )
        used = neighbours.households(study, privacy, form, size, cap, spellings, verb, listed)
    assert min(used.values()) > 0


# One column comes in several types, and with bounds that are declared, implied or estimated.
NUMBERS = [
    "items",
    "CAST(items AS DOUBLE)",
    "items + 1",
    "CAST(items AS FLOAT) + 1",
    "CAST(paid AS INT)",
    "paid",
    "-paid",
    "tip",
    "GREATEST(tip, 0)",
    "FLOOR(age)",
    "age * items",
    "paid / items",
    "LEAST(GREATEST(tip, -3), 8)",
    "CASE WHEN items > 3 THEN 1 ELSE 0 END",
    "COALESCE(paid, 1000)",
    "LENGTH(town)",
]
FUNCTIONS = [
    "SUM({})",
    "AVG({})",
    "COUNT({})",
    "COUNT(DISTINCT {})",
    "VAR_SAMP({})",
    "STDDEV_POP({})",
    "MEDIAN({})",
    "QUANTILE({}, 0.9)",
    "QUANTILE({}, 0.0001)",
    "SUM({}) FILTER (WHERE age > 18)",
]
CAPS = st.fixed_dictionaries(
    {"max_rows": st.integers(1, 7)},
    optional={"max_groups": st.integers(1, 3), "max_rows_per_group": st.integers(1, 4)},
)


@st.composite
def queries(draw, has_people):
    numbers, counts = [*NUMBERS], ["COUNT(*)", "COUNT(DISTINCT town)"]
    keys, tables = ["shop", "town", "age", "items > 3", "tip"], "data"
    if has_people:
        counts.append("COUNT(DISTINCT data.person)")
    if has_people and (
        join := draw(
            one_of(["", "data JOIN calls", "data LEFT JOIN calls", "calls LEFT JOIN data"])
        )
    ):
        tables = f"{join} ON data.person = calls.KEY"
        keys.append("topic"), numbers.append("LENGTH(topic)"), counts.append("COUNT(calls.KEY)")
    if join := draw(one_of(["", "JOIN", "LEFT JOIN"])):
        tables += f" {join} shops USING (shop)"
        keys.append("sector"), numbers.append("paid * tax")
    start = draw(st.integers(0, len(numbers) - 1))  # those that stand together share a column
    aggregate = st.builds(str.format, one_of(FUNCTIONS), one_of(numbers[start : start + 3]))
    chosen = draw(st.lists(aggregate | one_of(counts), min_size=1, max_size=4))
    keys = draw(st.lists(one_of(keys), max_size=2, unique=True))
    where = draw(
        one_of(
            ["", "items <> 0", "tip > 1 OR age < 5", "shop = 'bakery'", "town IN ('Ayr', 'high 0')"]
        )
    )
    columns = (f"{own} AS c{n}" for n, own in enumerate(chosen))
    sql = f"SELECT {', '.join([*keys, *columns])} FROM {tables}" + f" WHERE {where}" * bool(where)
    return sql + f" GROUP BY {', '.join(keys)}" * bool(keys)


@pytest.mark.parametrize("unit", ["record", "person", "household"])
@examples(12)
@given(st.data(), PRIVACY, CAPS, st.booleans(), SPELLINGS, st.booleans(), one_of([10_000, 6]))
def test_queries(unit, data, privacy, caps, counted, spellings, moves, rows):
    sql = data.draw(queries(unit != "record")).replace(
        "KEY", "caller" if unit == "person" else "person"
    )
    shops = (SHOPS[:2], SHOPS[2:]) if moves else (SHOPS[:1], SHOPS[:1])
    caps = caps if unit != "record" else None
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("noisewall.privacy.records.row_bounds._MAX_JOINED", 2500)
        used = neighbours.query(
            sql, privacy, caps, unit, counted, shops, spellings=spellings, rows=rows
        )
    assert len(used) == 1 + (privacy["neighbors"] == "add-remove")


@pytest.mark.parametrize("method", ["aim", "mst"])
@examples(8)
@given(PRIVACY, UNITS, one_of([3, 2, 1]))
def test_synthesis(method, privacy, unit, columns):
    assert min(neighbours.synthesis(method, privacy, columns=columns, **unit).values()) > 0.1


VALUES = one_of([math.inf, -1e308, -1, 1, 0, 0.3, math.nan, 5e-324])
ROWS = st.tuples(st.lists(VALUES, min_size=2, max_size=2), one_of([2, 0, math.nan]))
DESCENTS = st.fixed_dictionaries(
    {
        "sampling_rate": one_of([0.25, 1, 0.5, 0.8]),
        "steps": st.integers(5, 9),
        "clip": one_of([0.1, None, 64]),
    }
)


@pytest.mark.skipif(not find_spec("sklearn"), reason="needs scikit-learn")
@pytest.mark.parametrize("name", MODELS)
@examples(8)
@given(PRIVACY, UNITS, st.just(neighbours.EXTREMES) | st.tuples(ROWS, ROWS), DESCENTS)
def test_models(name, privacy, unit, rows, descent):
    options = descent if name.startswith("SGD") else {}
    used = neighbours.model(name, privacy, rows=rows, **unit, **options)
    assert len(used) == 1 + (privacy["neighbors"] == "add-remove")


@pytest.mark.parametrize("holds_out", [False, True], ids=["SparseVector", "ReusableHoldout"])
@examples(12)
@given(
    PRIVACY,
    UNITS,
    st.lists(st.tuples(st.integers(0, 2), st.booleans()), min_size=3),
    st.integers(1, 4),
)
def test_questions(holds_out, privacy, unit, asked, cutoff):
    used = neighbours.questions(holds_out, privacy, asked, cutoff, **unit)
    assert len(used) == 1 + (privacy["neighbors"] == "add-remove")


@examples(8)
@given(BUDGETS, st.data(), st.integers(1, 40), one_of([0, 1, 60, 9000]))
def test_running_totals(budget, data, last, later):
    event, stop = data.draw(st.integers(0, last - 1)), data.draw(st.integers(1, last))
    assert neighbours.stream(budget, last + later, None, event, (stop, last))["add-remove"] > 0


@examples(8)
@given(BUDGETS, st.integers(1, 12), st.integers(1, 40), one_of([40, 0, 4000]))
def test_windows(budget, window, stop, wave):
    assert neighbours.stream(budget, 40, window, stops=(stop, 40), wave=wave)["add-remove"] > 0.4


BY_RECORD = {"name": "mixed", "attributes": {"x": [0, 1]}, "privacy": {"rho": 1.0}}
BY_PERSON = BY_RECORD | {"data": {"id": "who", "max_rows": 1}}
BY_X = "SELECT x, COUNT(*) FROM data GROUP BY x"


def test_an_account_of_mixed_units_holds_for_a_record():
    """A record that is replaced by another of the same person can change which ones are kept.
    Which of a person's rows is kept depends on their key, so several are tried."""

    def run(data, folder):
        terms = {"data": data, "ledger": ledger_in(folder)}
        answers = [
            noisewall.query(BY_RECORD, BY_X, rho=0.001, **terms),
            noisewall.query(BY_PERSON, BY_X, **terms),
        ]
        return [answer.table.rows() for answer in answers], None

    used = []
    for key in range(0, 16, 2):
        data, other = (pl.DataFrame({"who": [key, key + 1, key], "x": [1, 0, x]}) for x in (0, 1))
        used.append(replay(run, data, {"replace": other})["replace"])
    assert max(used) > 0.9


@pytest.mark.parametrize(
    "spellings",
    [NUMBER, NAME, ["straße", "STRAẞE"], ["\u0390", "\u0390".upper()], ["ＡＢ１", "ab1"]],
    ids=ascii,
)
def test_keys_that_differ_in_case_alone_are_one_person(spellings):
    privacy, sql = {"rho": 1.0, "neighbors": "add-remove"}, "SELECT COUNT(*) FROM data"
    assert (
        neighbours.query(sql, privacy, {"max_rows": 2}, spellings=spellings, rows=20)["add-remove"]
        == 1
    )
