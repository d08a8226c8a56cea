"""Microaggregation, against a plain MDAV, the exact optimum in one dimension, and references."""

from contextlib import suppress

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from microdata import few_records
from noisewall import InputError, protect
from noisewall.protect.microdata.annealing import anneal, squared_errors
from noisewall.protect.microdata.mdav import mdav
from support import SHARED, needs_shared


def plain_mdav(points, k):
    groups, left = np.zeros(len(points), int), list(range(len(points)))

    def by_distance(origin):
        return sorted(left, key=lambda point: ((points[point] - origin) ** 2).sum())

    for group in range(len(points) // k - 1):
        if group % 2 == 0:
            origin = points[left].mean(axis=0)
        origin = points[by_distance(origin)[-1]]
        groups[by_distance(origin)[:k]], left = group, by_distance(origin)[k:]
    groups[left] = len(points) // k - 1
    return groups


@pytest.mark.parametrize(("size", "k"), [(5, 5), (9, 5), (14, 5), (60, 3), (61, 2), (100, 7)])
def test_mdav_equals_its_plain_twin_and_the_search_improves_it(size, k):
    points = np.random.default_rng(size).normal(size=(size, 3))
    start = mdav(points, k)
    assert (start == plain_mdav(points, k)).all()
    better = anneal(points, start, k, 500)
    assert k <= np.bincount(better).min() <= np.bincount(better).max() < 2 * k
    gain = 1 - squared_errors(points, better).sum() / squared_errors(points, start).sum()
    assert gain > 0.02 if size > 50 else gain >= 0


def test_one_column_comes_near_the_exact_optimum():
    values = np.sort(np.random.default_rng(1).lognormal(size=200))
    least = [0] + [np.inf] * len(values)
    for end in range(4, len(values) + 1):
        starts = range(max(end - 7, 0), end - 3)
        least[end] = min(least[at] + values[at:end].var() * (end - at) for at in starts)
    means = protect.microaggregate(pl.DataFrame({"x": values}), k=4).records["x"].to_numpy()
    assert least[-1] * (1 - 1e-9) <= ((values - means) ** 2).sum() <= 1.02 * least[-1]


@needs_shared
def test_the_reference_losses_on_tarragona():
    frame = pl.read_csv(SHARED / "data" / "casc" / "tarragona.csv")

    def loss(k, method):
        means = protect.microaggregate(frame, k=k, method=method).records.to_numpy()
        return 100 * ((frame.to_numpy() - means) ** 2 / frame.to_numpy().var(axis=0)).mean()

    assert [round(loss(k, "mdav"), 3) for k in (3, 5, 10)] == [16.933, 22.462, 33.193]
    assert loss(5, "anneal") <= 1.02 * 20.54


@settings(max_examples=12)
@given(few_records(4), st.integers(1, 4))
def test_ties_and_missing_values_leave_no_group_below_k(frame, k):
    result = protect.microaggregate(frame, k=k)
    means = result.records
    assert result.summary["columns"] == ["a", "s"] or frame["a"].is_null().all()
    assert means.group_by("a", "s").len()["len"].min() >= k
    assert means["b", "c"].equals(frame["b", "c"])
    assert means["s"].sum() == pytest.approx(frame["s"].sum())
    assert means["a"].filter(frame["a"].is_null()).is_null().all()
    if k <= frame["a"].null_count() <= len(frame) - k:
        assert result.summary["values_emptied"] == 0


def test_a_large_file_is_cut_into_blocks_at_little_cost(monkeypatch):
    frame = pl.DataFrame(np.random.default_rng(2).normal(size=(3001, 2)))
    whole = protect.microaggregate(frame, k=3, method="mdav")
    monkeypatch.setattr("noisewall.protect.microdata.microaggregation._PAIRS", 0)
    cut = protect.microaggregate(frame, k=3, method="mdav")
    assert cut.records.group_by(frame.columns).len()["len"].min() == 3
    assert not cut.records.equals(whole.records)
    assert cut.summary["loss_percent"] < 1.2 * whole.summary["loss_percent"]


def test_groups_stay_within_their_unit():
    frame = pl.DataFrame({"town": [1, 2, 1, 2, 2], "pay": [10, 11, 30, 31, 33], "rate": [0.1] * 5})
    means = protect.microaggregate(frame, k=2, by="town").records
    assert means.equals(frame.with_columns(pl.col("pay").mean().over("town")))
    with pytest.raises(InputError, match='"1" on row 1 has 2 records with the same town'):
        protect.microaggregate(frame, k=3, by="town")


def test_the_command_keeps_rows_columns_and_other_text(tmp_path, command):
    path, out = tmp_path / "firms.csv", tmp_path / "safe.csv"
    path.write_text('zip,pay,name\n007,-10,"A, B"\n010,50,-\n020,-21,+441\n030,70,\n')
    code, printed, notes = command("protect", "microaggregate", path, "--k", 2, "--out", out)
    assert code == 0 and "no formal privacy guarantee" in printed and "zip, name" in notes
    assert out.read_text() == 'zip,pay,name\n007,-15.5,"A, B"\n010,60,-\n020,-15.5,+441\n030,60,\n'


def test_decimal_commas_stay_and_unclear_numbers_are_refused(tmp_path):
    path, out = tmp_path / "firms.csv", tmp_path / "safe.csv"
    path.write_text("id;pay;tax\na;1,5;1,250\nb;2;2,125\n")
    protect.microaggregate(path, out, k=2, columns="pay")
    assert out.read_text() == "id;pay;tax\na;1,75;1,250\nb;1,75;2,125\n"
    with pytest.raises(InputError, match='"1,250" on line 2 could have a decimal mark'):
        protect.microaggregate(path, k=2)
    path.write_text("pay;tax\n1,5;2,5\n3,5;4,5\n")
    with suppress(InputError):  # but never is a record taken for the header
        assert protect.microaggregate(path, k=1).records.columns == ["pay", "tax"]
    for slip in ("12O", "inf"):
        path.write_text("id,pay\n" + "a,1\n" * 2 + f"b,{slip}\n")
        with pytest.raises(InputError, match=f'"pay": "{slip}" on line 4 is not a number'):
            protect.microaggregate(path, k=2)
