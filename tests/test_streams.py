"""Streams: their guarantee, their error, and their state through kills and races."""

import itertools
import math
import shlex
import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import neighbours
from benchmarks import streams as benchmark
from noisewall import BudgetError, InputError, streams
from noisewall.privacy.accounts import Amount
from noisewall.privacy.ledger import Ledger
from noisewall.privacy.mechanisms import streams as kernel
from noisewall.privacy.noise import NoiseSource
from noisewall.streams import verbs
from noisewall.streams.tracking import Tracker
from noisewall.streams.tree import AggregationTree
from support import accounts
from test_docs import blocks

COUNTS = np.random.default_rng(0).poisson(50 + 40 * np.sin(np.arange(40) / 4)[:, None], (40, 2))
KINDS = pytest.mark.parametrize("kind", [{"periods": 400}, {"window": 6}], ids=["totals", "window"])


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def draws(monkeypatch):
    """The label, exact values, noise and noisy values of every draw."""
    real, calls = NoiseSource.noisy, []

    def spy(source, values, noise, label):
        noisy = real(source, values, noise, label)
        calls.append((label, values.copy(), noise, noisy.copy()))
        return noisy

    monkeypatch.setattr(NoiseSource, "noisy", spy)
    return calls


def frame(counts=COUNTS):
    periods = np.arange(1, len(counts) + 1).repeat(2)
    return pl.DataFrame(
        {"period": periods, "value": ["a", "b"] * len(counts), "count": counts.ravel()}
    )


def start(name="s", **terms):
    streams.start(name, values=["a", "b"], **{"epsilon": 1} | terms)


def spent():
    return [account["spent"] for account in accounts().values()]


@pytest.mark.parametrize("unit", ["epsilon", "rho"])
@pytest.mark.parametrize("window", [None, 6])
def test_the_worst_events_lose_all_that_is_charged(unit, window):
    assert neighbours.stream({unit: 1}, window=window) == {"add-remove": 1, "replace": 1}


@pytest.mark.parametrize(("periods", "branches"), [(1, 2), (8, 2), (26, 3), (27, 3), (30, 7)])
def test_an_event_moves_all_nodes_by_the_sensitivity_at_most(periods, branches, draws):
    benchmark.published(np.eye(periods, dtype=np.int64), branches=branches)  # an event a column
    moved = sum(exact.sum(axis=0) for _, exact, _, _ in draws)
    assert moved.max() == AggregationTree(periods, branches).sensitivity.l1
    assert all(exact.max() == 1 for _, exact, _, _ in draws)


@pytest.mark.parametrize(("periods", "branches"), [(8, 2), (26, 3), (30, 7)])
def test_totals_are_the_least_squares_fit_to_the_nodes_so_far(periods, branches):
    tree, random = AggregationTree(periods, branches), np.random.default_rng(0)
    ending = [[span for span in tree.spans if t % span == 0] for t in range(periods + 1)]
    nodes = [random.integers(99, size=(len(spans), 1)) for spans in ending[1:]]
    totals, variances = tree.totals(nodes, benchmark.BUDGET)
    noise = benchmark.BUDGET.noise_for(tree.sensitivity).variance
    for now in range(1, periods + 1):
        ends = [(t, span) for t in range(1, now + 1) for span in ending[t]]
        design = [[t - span <= period < t for period in range(now)] for t, span in ends]
        weights = np.linalg.pinv(np.array(design, float)).sum(axis=0)
        assert totals[now - 1] == pytest.approx(weights @ np.concatenate(nodes[:now]))
        assert variances[now - 1] == pytest.approx(noise * weights @ weights)


def test_the_error_of_totals_grows_polylogarithmically():
    def stated(periods):
        tree = AggregationTree.best(periods, benchmark.BUDGET)
        nodes = [np.zeros((len(tree.spans), 1), int)] * periods
        return math.sqrt(tree.totals(nodes, benchmark.BUDGET)[1].mean())

    error, coverage = benchmark.total_scores(500, 200)
    assert error == pytest.approx(stated(500), rel=0.05) and 0.88 < coverage < 0.93
    assert all(stated(periods) < 0.9 * math.log(periods) ** 1.5 for periods in (100, 1000, 10_000))


def test_no_window_overspends_whatever_is_wanted_and_across_restarts(draws, monkeypatch):
    thirds = itertools.cycle([1, 2, 1, -1, 3, 1, 4, 0, 1])
    monkeypatch.setattr(Tracker, "wanted", lambda _: Fraction(next(thirds), 3))
    start(window=5, epsilon=0.3)
    for through in (3, 4, 17, 40):
        streams.add("s", frame(), through=through)
    by_period = {int(label.split()[1]): 1 / noise.scale for label, _, noise, _ in draws}
    windows = [sum(by_period.get(t + n, 0) for n in range(5)) for t in range(40)]
    assert max(windows) == Fraction(3, 10) and len(by_period) == len(draws) > 8


def test_sampling_adapts_and_beats_the_wrong_fixed_schedule():
    for name, wrong, is_seldom in (("calm", 1, True), ("fast wave", benchmark.WINDOW, False)):
        counts = benchmark.series(250, 0)[name]
        table = benchmark.published(counts[:, None], benchmark.WINDOW)
        error, coverage = benchmark.scores(table, "count", counts[:, None])
        assert error < benchmark.fixed_schedule(counts, wrong) / 2 and coverage > 0.75
        assert (table["measured"].mean() < 0.3) == is_seldom


@KINDS
def test_published_rows_never_change_and_no_period_is_noised_twice(kind, draws):
    start("whole", seed=1, **kind), start(seed=1, **kind)
    assert streams.show("s").is_empty()
    whole = streams.add("whole", frame(), through=40)
    draws.clear()
    assert streams.add("s", frame(), through=7).equals(whole[:14])
    assert streams.add("s", frame(), through=3).equals(whole[:14])
    assert streams.add("s", frame()[14:].reverse(), through=40).equals(whole)
    assert len({label for label, *_ in draws}) == len(draws)
    assert "NOT PRIVATE" in whole and spent() == []
    with pytest.raises(InputError, match='"9" on row 17 was published with other counts'):
        streams.add("s", frame(COUNTS + (np.arange(40) == 8)[:, None]), through=41)
    assert streams.show("s").equals(whole)


class Killed(BaseException):
    pass


@pytest.mark.parametrize("after", [False, True])
@pytest.mark.parametrize(
    ("owner", "step"),
    [
        (kernel, "new_run_id"),
        (Ledger, "charge"),
        (kernel._Stream, "_noisy"),
        (kernel, "add"),
        (verbs, "write_table"),
    ],
)
def test_a_kill_at_any_step_costs_nothing_twice(owner, step, after, draws):
    real = getattr(owner, step)

    def killed(*arguments, **options):
        assert not draws or spent() == [1]
        if after:
            real(*arguments, **options)
        raise Killed

    with pytest.MonkeyPatch.context() as patch, pytest.raises(Killed):
        patch.setattr(owner, step, killed)
        start(window=3), streams.add("s", frame(), "killed.csv", through=9)
    start(window=3)
    assert streams.add("s", frame(), through=9).height == 18 and spent() == [1]
    distinct = {(label, noisy.tobytes()) for label, _, _, noisy in draws}
    assert len(distinct) == len(dict(distinct))


def test_other_counts_get_other_noise_after_a_restored_backup(draws):
    start(epsilon=0.1)
    state = next(Path().rglob("streams.sqlite"))
    backup = state.read_bytes()
    for counts in (COUNTS, COUNTS, COUNTS + 1):
        state.write_bytes(backup)
        streams.add("s", frame(counts), through=5)
    first, same, other = np.array([noisy - exact for _, exact, _, noisy in draws]).reshape(3, -1)
    assert (first == same).all() and (first != other).mean() > 0.6
    assert state.stat().st_mode & 0o077 == 0


def test_of_rival_writers_one_wins(draws):
    def rival(extra):
        start()
        try:
            return streams.add("s", frame(COUNTS + extra), through=40)
        except InputError:
            return None

    with ThreadPoolExecutor(4) as pool:  # each has its own connection, as a process would
        tables = [table for table in pool.map(rival, range(4)) if table is not None]
    assert len(tables) == 1 and len(draws) == 40 and spent() == [1]


def test_the_limit_holds_and_terms_are_fixed():
    start(account="clinic")
    Ledger.at(None).set_limit("clinic", Amount("epsilon", Fraction(3, 2)), "policy")
    with pytest.raises(BudgetError):
        start("second", account="clinic")
    with pytest.raises(InputError, match="no stream"):
        streams.show("second")
    with pytest.raises(InputError, match="other terms"):
        start(account="clinic", epsilon=0.5)
    assert spent() == [1]


def test_which_periods_have_rows_does_not_show(caplog):
    for name, rows in (("sparse", ["2024-02-28 00:00:00"]), ("late", ["2024-03-01", "2024-03-09"])):
        streams.start(name, epsilon=1e3, first="2024-02-28")
        table = streams.add(name, pl.DataFrame({"period": rows, "count": 5}), through="2024-03-01")
        assert table["period"].to_list() == ["2024-02-28", "2024-02-29", "2024-03-01"]
        assert table["total"][-1] == 5
    assert "2 periods without rows" in caplog.text and "1 row of later periods" in caplog.text


@pytest.mark.parametrize(
    ("rows", "through", "message"),
    [
        ("2024-01-01,a,1\n2024-01-01,A,1", "2024-01-01", "on line 3 has a second count"),
        ("2024-01-01,c,1", "2024-01-01", '"c" on line 2 is no value'),
        ("01/02/2024,a,1", "2024-01-01", "like its first, 2024-01-01"),
        ("2023-12-31,a,1", "2024-01-01", "is no period"),
        ("2024-01-01T12,a,1", "2024-01-01", "is no period"),
        ("2024-02,a,1", "2024-01-01", "is no period"),
        (",a,1", "2024-01-01", "the empty value"),
        ("2024-01-01,a,-1", "2024-01-01", "not a whole number"),
        ("2024-01-01,a,1", "7", "none of the stream's periods"),
        ("2024-01-01,a,1", "2024-02-30", "none of the stream's periods"),
        ("2024-01-01,a,1", "2200-01-01", "has not begun"),
    ],
)
def test_bad_input_noises_nothing(rows, through, message, command, draws):
    start(first="2024-01-01", periods=100_000)
    Path("counts.csv").write_text(f"period,value,count\n{rows}\n")
    code, _, error = command("stream", "add", "s", "counts.csv", "--through", through)
    assert code == 2 and message in error and not draws


@pytest.mark.parametrize(
    "terms",
    [{"rho": 1}, {"epsilon": math.nan}, {"window": 0}, {"periods": 10**9}, {"first": "May"}],
)
def test_bad_terms_cost_nothing(terms):
    with pytest.raises(InputError):
        start(**terms)
    assert spent() == []


@pytest.mark.parametrize("name", ["totals", "window"])
def test_stored_streams_go_on(name):
    shutil.copytree(Path(__file__).parent / "stored" / "streams-1", "old")
    table = streams.add(name, frame(), through=12, ledger="old/ledger.sqlite")
    assert table.equals(pl.read_csv(f"old/{name}.csv"))
    assert [len(charges) for _, charges in Ledger.at("old/ledger.sqlite").accounts()] == [1, 1]
    sqlite3.connect("old/ledger.sqlite.keys/streams.sqlite").execute("PRAGMA user_version = 2")
    with pytest.raises(InputError, match="later noisewall"):
        streams.show(name, ledger="old/ledger.sqlite")


def test_the_examples_in_the_docs(command):
    Path("visits.csv").write_text(blocks("docs/streams.md", "csv")[0])
    for line in "".join(blocks("docs/streams.md", "sh")).splitlines():
        assert command(*shlex.split(line)[1:])[0] == 0, line
    assert pl.read_csv("totals.csv").columns == ["period", "value", "total", "low", "high"]
    exec(blocks("docs/streams.md", "python")[0])
