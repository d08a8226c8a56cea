"""What an analyst first looks at: means, heaps, rhythms, distances and exact dependencies."""

from datetime import date, datetime
from fractions import Fraction

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import spearmanr

import noisewall
from noisewall.synthesis.dependencies import find_dependency, order_of_steps
from noisewall.synthesis.inference import JunctionTree
from noisewall.synthesis.marginals import cells_of, tally
from noisewall.synthesis.meter import Meter, Quantity
from noisewall.synthesis.rounding import round_to_rows
from noisewall.synthesis.roundness import Roundness, in_phase
from noisewall.synthesis.swapping import _swap, _tables
from synth_support import made_from, odd_case

JANUARY = {"from": datetime(2021, 1, 1), "to": datetime(2021, 1, 31, 23, 59, 59)}


@pytest.fixture
def random():
    return np.random.default_rng(0)


def moments(seconds):
    return pl.Series((1_609_459_200 + seconds.astype(np.int64)) * 10**6).cast(pl.Datetime("us"))


def shares(values, size):
    return np.bincount(values, minlength=size) / len(values)


@pytest.mark.parametrize("privacy", [{"rho": 0.002}, {"epsilon": 0.3}])
def test_noise_in_a_loose_range_stays_out_of_the_mean(tmp_path, random, privacy):
    pay = random.lognormal(10, 0.9, 20_000).astype(int)
    rows, _ = made_from(tmp_path, {"pay": {"from": -(10**6), "to": 10**12}}, {"pay": pay}, privacy)
    assert rows["pay"].mean() == pytest.approx(pay.mean(), rel=0.05)
    assert rows["pay"].max() < 10 * pay.max()


@pytest.mark.parametrize("unit", [1, 50, 1000])
def test_round_amounts_stay_round_and_others_do_not_become_so(tmp_path, random, unit):
    pay = np.rint(random.lognormal(9, 0.7, 4000) / unit).astype(int) * unit
    rows, _ = made_from(tmp_path, {"pay": {"from": 0, "to": 500_000}}, {"pay": pay}, {"rho": 5})
    assert rows["pay"].mean() == pytest.approx(pay.mean(), rel=0.01)
    for divisor in (10, 100, 1000):
        found, true = ((own % divisor == 0).mean() for own in (rows["pay"], pay))
        assert found == pytest.approx(true, abs=0.03)


def test_a_heap_at_any_value_and_a_far_cluster_are_found(tmp_path, random):
    values = np.concatenate([random.normal(300, 40, 6000), [371.25] * 3000, [9999.0] * 300])
    domain = {"from": 0, "to": 100_000, "step": 0.01}
    made = made_from(tmp_path, {"x": domain}, {"x": values}, {"rho": 1})[0]["x"]
    assert made.is_between(371, 371.5).sum() == pytest.approx(3000, rel=0.05)
    assert made.is_between(9900, 10_100).sum() == pytest.approx(300, rel=0.1)


@pytest.mark.parametrize("method", ["aim", "mst"])
def test_rhythms_and_durations_last(tmp_path, random, method):
    day = random.choice(31, 8000, p=(weights := 1 + 2 * (np.arange(31) % 7 == 1)) / weights.sum())
    hour = random.normal(np.where(day % 7 == 1, 20, 9), 1.5).clip(0, 23)  # Saturdays are late.
    start = day * 86_400 + hour * 3600
    records = pl.DataFrame(
        {"start": moments(start), "end": moments(start + random.gamma(4, 200, 8000))}
    )
    attributes = {"start": JANUARY, "end": JANUARY}
    rows, _ = made_from(tmp_path, attributes, records, {"rho": 1}, synth={"method": method})
    true, found = (
        shares(own["start"].dt.weekday().cast(int) * 24 + own["start"].dt.hour(), 192)
        for own in (records, rows)
    )
    assert np.abs(true - found).sum() / 2 < 0.06 < np.abs(true[24:] - 1 / 168).sum() / 2
    lengths = (rows["end"] - rows["start"]).dt.total_seconds()
    assert lengths.median() == pytest.approx(734, rel=0.05) and (lengths < 0).mean() < 0.005


def test_weekdays_last_among_years_of_dates(tmp_path, random):
    days = pl.date_range(date(2015, 1, 1), date(2020, 12, 31), eager=True)
    seen = days.filter(days.dt.weekday() < 6).sample(5000, with_replacement=True, seed=0)
    domain = {"from": date(2000, 1, 1), "to": date(2030, 1, 1), "missing": True}
    records = {"seen": seen.scatter(range(500), None)}
    made = made_from(tmp_path, {"seen": domain}, records, {"rho": 0.5})[0]["seen"]
    assert (made.dt.weekday() > 5).mean() < 0.01 and made.null_count() == pytest.approx(500, abs=15)
    assert made.dt.year().is_between(2015, 2020).mean() > 0.98


def test_a_price_follows_the_distance_between_two_places(tmp_path, random):
    start = random.normal(48.2, 0.03, 6000)
    end = 48.2 + 0.6 * (start - 48.2) + random.normal(0, 0.024, 6000)
    price = (3 + 400 * np.abs(end - start)) * random.lognormal(0, 0.1, 6000)
    place = {"from": -90, "to": 90, "step": 0.00001}
    attributes = {"start": place, "end": place, "price": {"from": 0, "to": 1000, "step": 0.01}}
    records = {"start": start, "end": end, "price": price}
    rows, _ = made_from(tmp_path, attributes, records, {"rho": 0.5})
    distance = (rows["end"] - rows["start"]).abs()
    assert spearmanr(distance, rows["price"])[0] > 0.8
    assert np.corrcoef(distance, rows["price"])[0, 1] > 0.8
    assert rows["end"].std() == pytest.approx(end.std(), rel=0.05)
    apart = {"tables": {"a": ["start"], "b": ["end", "price"]}, "synth": {"workload": "tables"}}
    rows, privacy = made_from(tmp_path, attributes, records, {"rho": 0.5}, **apart)
    assert abs(np.corrcoef(rows["start"], rows["end"])[0, 1]) < 0.1
    assert "end - start" not in privacy["queries"]


def test_a_code_keeps_its_category(tmp_path, random):
    """The table has more cells than there are records."""
    kind_of, weights = random.integers(30, size=300), random.lognormal(0, 0.7, 300)
    code = random.choice(300, 8000, p=weights / weights.sum())
    attributes = {"code": [*range(300)], "kind": [*range(30)], "coin": [0, 1]}
    records = {"code": code, "kind": kind_of[code], "coin": random.integers(2, size=8000)}
    rows, _ = made_from(tmp_path, attributes, records, {"rho": 0.5})
    assert (rows["kind"].to_numpy() != kind_of[rows["code"]]).mean() < 0.02


def test_a_bracket_follows_its_amount(tmp_path, random):
    pay, names = random.lognormal(10, 0.7, 8000).astype(int), np.array(["low", "top", "mid"])

    def bracket(values):
        return names[[0, 2, 1]][np.searchsorted([17_300, 61_000], values)]

    attributes = {"pay": {"from": 0, "to": 10**7}, "bracket": names.tolist()}
    rows, _ = made_from(tmp_path, attributes, {"pay": pay, "bracket": bracket(pay)}, {"rho": 0.1})
    assert (rows["bracket"].to_numpy() != bracket(rows["pay"])).mean() < 0.01
    assert rows.sort("pay")["bracket"].rle().len() == 3


@pytest.mark.parametrize(("strays", "is_found"), [(0, True), (0.2, False), (1, False)])
def test_only_a_true_dependency_is_imposed(random, strays, is_found):
    exact = np.eye(8)[np.arange(40) // 5]
    table = 400 * ((1 - strays) * exact + strays / 8)
    noisy = table + random.normal(0, 10, table.shape)
    for turn in (lambda own: own, np.transpose):
        found = find_dependency(turn(noisy), 100, turn(table).sum(axis=1), turn(table).sum(axis=0))
        assert (found is not None) == is_found
        assert not is_found or (found.possible == turn(exact)).all()
    order = order_of_steps(table[:, ::-1], 10)
    assert order.tolist() == [*range(7, -1, -1)] if is_found else order is None


def test_rounding_invents_no_relation_among_many_columns(random):
    sizes, cliques = [20] * 16, [(column,) for column in range(16)]
    rows = round_to_rows(JunctionTree(sizes, cliques, []).model(np.zeros(320)), 8000, random)
    for column in range(15):  # Independent draws give about 0.09.
        pairs = shares(rows[column] * 20 + rows[column + 1], 400)
        assert np.abs(pairs - 1 / 400).sum() / 2 < 0.12


@settings(max_examples=30)
@given(st.integers(-300, 300), st.integers(1, 60), st.integers(1, 9), st.integers(0, 8))
def test_draws_in_a_phase_are_those_of_a_list(low, span, period, start):
    start, ones = start % period, np.ones(2000, np.int64)
    stop = min(start + 3, period)
    drawn = in_phase(
        low * ones, (low + span) * ones, period, start * ones, stop * ones, np.random.default_rng(0)
    )
    everything = range(low, low + span)
    assert {*drawn} == ({n for n in everything if start <= n % period < stop} or {*everything})


def test_ticks_are_drawn_by_the_weight_of_their_class(random):
    roundness = Roundness(np.array([1, 5, 10]), np.array([1.0, 4, 9]))
    ticks = np.arange(-12, 13)
    weights = np.where(ticks % 10 == 0, 9, np.where(ticks % 5 == 0, 4, 1))
    drawn = roundness.ticks(np.array([-12, 13]), np.zeros(40_000, int), random)
    assert shares(drawn + 12, 25) == pytest.approx(weights / weights.sum(), abs=0.007)
    assert shares(drawn + 12, 25) != pytest.approx(np.full(25, 1 / 25), abs=0.007)


@settings(max_examples=30)
@given(st.integers(-1000, 1000), st.sets(st.integers(1, 23), max_size=5))
def test_a_cycle_in_the_kernel_is_that_of_the_values(offset, cuts):
    codes, starts = np.arange(100), np.array(sorted({0, *cuts}))

    class Kernel:
        def derive(self, weights, edges, cells, period):
            self.cells = cells[np.searchsorted(edges, codes % period, "right")]
            return 1

    budget = type("Budget", (), {"unit": "rho", "amount": Fraction(1)})
    Meter(kernel := Kernel(), budget).cycled(Quantity({0: 1}, offset), 24, starts, starts)
    assert (
        kernel.cells == starts[np.searchsorted(starts, (codes + offset) % 24, "right") - 1]
    ).all()


@pytest.mark.parametrize("seed", range(8))
def test_any_range_gives_rows_in_its_domain_for_the_whole_budget(tmp_path, seed):
    spec, records = odd_case(seed)
    made = noisewall.synth(spec, tmp_path / "out", data=pl.DataFrame(records), seed=seed)
    assert made.privacy["selection"] + sum(made.privacy["queries"].values()) == pytest.approx(1)
    # Synthesis refuses records that lie outside the domain, or that break a rule.
    assert noisewall.evaluate(spec, made.path, data=made.microdata())["records"] > 0


def test_swaps_are_those_that_lower_a_recounted_loss(random):
    edges, sizes = np.array([-20, -2, 3, 20]), [3, 3, 2]
    values, others, side = *random.integers(12, size=(2, 60)), random.integers(2, size=60)
    wanted = {c: random.dirichlet([1] * cells_of(c, sizes)) for c in [(1, 2), (0, 2)]}

    def codes(own):
        return [own // 4, np.searchsorted(edges, own - others, "right") - 1, side.copy()]

    def losses(own):
        return np.array(
            [((tally(codes(own), c, sizes) - 60 * wanted[c]) ** 2).sum() for c in wanted]
        )

    pairs, slow = random.integers(60, size=(300, 2)), values.copy()
    for pair in pairs:
        tried = slow.copy()
        tried[pair] = slow[pair[::-1]]
        own, other = losses(tried) - losses(slow)
        slow = tried if own < -1e-9 and 3 * own + other < -1e-9 else slow
    assert losses(slow)[0] < losses(values)[0] / 2
    some = codes(values)
    _swap(
        pairs, values, others, *some[:2], edges, np.arange(3), *_tables(some, (0, 1), wanted, sizes)
    )
    assert (values == slow).all()
