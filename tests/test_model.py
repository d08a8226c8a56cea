"""The model of counts: its posterior, its learning and its draws, against brute force."""

import itertools

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import noisewall
from benchmarks.datasets import rural
from noisewall.releases.estimation import hints, tuning
from noisewall.releases.estimation.conditioning import condition
from noisewall.releases.estimation.posterior import (
    DISPERSIONS,
    SIZES,
    Mixture,
    Noisy,
    likelihoods,
)
from noisewall.releases.estimation.prior import Counts, Prior

COUNTS = np.arange(20_000)
WEIGHTS = np.array([0.1, 0.2, 0.3, 0.2, 0.1, 0.06, 0.03, 0.01])


def component(mean, dispersion):
    """Return the distribution that docs/method.md states."""
    ratio = 1 + dispersion * (1 + mean) ** tuning.GROWTH
    return stats.nbinom(mean / (ratio - 1), 1 / ratio) if dispersion else stats.poisson(mean)


def joint(mean, measured, noise):
    return sum(
        weight * component(mean, own).pmf(COUNTS) * noise.pdf(measured - COUNTS)
        for weight, own in zip(WEIGHTS, DISPERSIONS, strict=True)
    )


def ours(mean, measured, deviation, heavy=False, lots=None):
    ones = np.ones(1 if lots is None else len(lots))
    noisy = Noisy(measured * ones, ones / deviation**2, heavy * ones)
    return Mixture(np.tile(WEIGHTS, (2 * SIZES, 1))).posterior(noisy, mean * ones, None, lots)


@settings(max_examples=100)
@given(st.floats(-3, 7), st.floats(-0.5, 3.5), st.floats(-3, 3), st.booleans())
def test_posteriors_equal_sums_over_every_count(log_mean, log_noise, surprise, heavy):
    mean, deviation = np.exp([log_mean, log_noise])
    measured = mean + surprise * np.sqrt(component(mean, 1 / 4).var() + deviation**2)
    noise = stats.laplace(0, deviation / 2**0.5) if heavy else stats.norm(0, deviation)
    mass = joint(mean, measured, noise)
    centre = mass @ COUNTS / mass.sum()
    spread = np.sqrt(mass @ (COUNTS - centre) ** 2 / mass.sum())

    found, slack = ours(mean, measured, deviation, heavy), 0.3 if heavy else 0.1
    assert found.mean[0] == pytest.approx(centre, abs=slack * spread + 0.02)
    assert found.variance[0] ** 0.5 == pytest.approx(spread, rel=slack, abs=0.15)
    if not heavy or max(mean, measured) + 12 * deviation < 90:  # Beyond, Laplace is approximated.
        noisy = Noisy(*np.array([[measured], [deviation**-2], [heavy]]))
        by_component, offset = likelihoods(noisy, np.array([mean]))
        evidence = np.log(mass.sum()) - noise.logpdf(measured)
        assert np.log(by_component[0] @ WEIGHTS) + offset[0] == pytest.approx(evidence, abs=0.15)


@pytest.mark.parametrize(
    ("mean", "measured", "deviation"), [(0.3, 2, 1.5), (9, 3, 4), (400, 440, 30)]
)
def test_draws_follow_the_posterior(mean, measured, deviation):
    lots = (np.arange(4000) + 0.5) / 4000
    drawn = np.sort(ours(mean, measured, deviation, lots=lots).point)
    found = np.searchsorted(drawn, COUNTS + 0.5) / len(lots)

    def distance(measured):
        mass = joint(mean, measured, stats.norm(0, deviation))
        return np.abs(found - mass.cumsum() / mass.sum()).max()

    assert distance(measured) < 0.03 < distance(measured + deviation)


@pytest.mark.parametrize("whole", [(0.7, 0.0), (0.2, 1.0)])
def test_posteriors_that_are_looked_up_equal_those_that_are_worked_out(whole):
    random = np.random.default_rng(0)
    weights, mean = random.dirichlet(WEIGHTS + 1, 2 * SIZES), random.lognormal(-1, 3, 5000)
    values = random.integers(-15, 30, 5000) + 0.5 * (random.random(5000) < 0.1)
    precision = whole[0] * random.choice([1, 1, 1, 2], 5000)
    arguments = Noisy(values, precision, 0 * mean + whole[1]), mean, random.random(5000) < 0.1
    quick, slow = (Mixture(weights, *own).posterior(*arguments) for own in ([whole], []))
    assert np.array(quick) == pytest.approx(np.array(slow), rel=0.02, abs=0.01)


@pytest.mark.parametrize("measured", [40, 700, 10**6])
def test_a_clear_measurement_wins_against_the_prior(measured):
    assert ours(0.01, measured, 3).point[0] == pytest.approx(measured, abs=1.5)


def learned(dispersion, deviation, size=8000):
    random = np.random.default_rng(0)
    base, features = np.exp(random.normal(1.5, 1, size)), random.normal(0, 0.5, (2, size))
    counts = component(base * np.exp(0.8 * features[0]), dispersion).rvs(random_state=random)
    noisy = Noisy(random.normal(counts, deviation), 0 * base + deviation**-2, 0 * base)
    return Prior.around(np.zeros(2)).learned_from([Counts.of(noisy, base, features, 1 + 0 * base)])


@pytest.mark.parametrize("dispersion", [1 / 16, 1 / 4, 1])
def test_a_prior_is_learned_from_noisy_counts(dispersion):
    prior = learned(dispersion, 2.0)
    assert prior.effects == pytest.approx([0.8, 0], abs=0.1)
    variance = prior.usual[:5] @ [component(10, own).var() for own in DISPERSIONS[:5]]
    assert variance == pytest.approx(component(10, dispersion).var(), rel=0.25)


def test_faint_measurements_leave_more_doubt_about_the_prior():
    def spread(prior):
        random = np.random.default_rng(0)
        return np.std([prior.drawn(random, 0).effects[0] for _ in range(200)])

    assert spread(learned(1 / 4, 2.0)) < 0.03 < 0.15 < spread(learned(1 / 4, 60.0, 300))


@given(st.integers(0, 10**6), st.integers(1, 6), st.integers(1, 6))
def test_conditioning_meets_the_sums_and_leaves_closed_cells_empty(seed, rows, columns):
    random = np.random.default_rng(seed)
    mean = np.exp(random.normal(1, 2, (rows, columns)))
    mean[1:] *= random.random((rows - 1, columns)) < 0.8
    true, table = random.poisson(mean), random.poisson(mean)
    if condition(table, mean, 2 * mean, true.sum(axis=1), true.sum(axis=0), seed):
        assert [*table.sum(axis=1), *table.sum(axis=0)] == [*true.sum(axis=1), *true.sum(axis=0)]
    else:
        assert (mean == 0).any()
    assert (table >= 0).all()
    assert not table[mean == 0].any()


def test_poisson_counts_with_a_given_sum_are_multinomial():
    mean, random, firsts = np.array([[1.0, 3.0, 4.0]]), np.random.default_rng(0), []
    for seed in range(3000):
        table = random.poisson(mean)
        condition(table, mean, mean, np.array([10]), np.zeros(0, int), seed)
        firsts.append(min(table[0, 0], 4))

    def p_value(share):
        chances = np.diff([0, *stats.binom(10, share).cdf(range(4)), 1])
        return stats.chisquare(np.bincount(firsts), 3000 * chances).pvalue

    assert p_value(1 / 7) < 0.001 < p_value(1 / 8)


@given(st.integers(0, 10**6), st.integers(2, 40))
def test_neighbours_are_the_nearest_units(seed, units):
    north, east = np.random.default_rng(seed).random((2, units))
    squares = (north - north[:, None]) ** 2 + (east - east[:, None]) ** 2
    count = min(6, units - 1)
    found = hints._nearest(north, east, np.argsort(north), count)
    assert (found == np.argsort(squares)[:, 1 : count + 1]).all()


def block_error(spec, out, **options):
    done = noisewall.release(spec, out, seed=0, intervals=False, **options)
    return 1 - noisewall.evaluate(spec, done.path)["levels"]["block"]["accuracy"]


def town(folder, seed, moved=False):
    """Return blocks whose mix changes from west to east, in an order that does not show it."""
    east, north = np.random.default_rng(0).random((2, 600))
    random = np.random.default_rng(seed)
    share = 0.5 + 0.48 * np.sign(np.sin(12 * east))
    own = np.random.default_rng(1).gamma(1, size=(600, 3)) * 4
    mean = np.stack([own * share[:, None], own * (1 - share[:, None])], axis=1)
    counts = random.poisson(random.permutation(mean) if moved else mean)
    blocks = pl.DataFrame({"tract": np.arange(600) // 200, "block": np.arange(600)})
    rows = pl.DataFrame(itertools.product(range(600), range(2), range(3)), orient="row")
    records = blocks[rows[:, 0]].with_columns(group=rows[:, 1], age=rows[:, 2], n=counts.ravel())
    blocks.with_columns(lat=north / 10, lon=east / 10).write_csv(folder / "blocks.csv")
    records.write_csv(path := folder / f"records-{seed}.csv")
    return {
        "name": "town",
        "data": {"path": str(path), "count": "n"},
        "geography": {"path": str(folder / "blocks.csv"), "levels": ["tract", "block"]},
        "attributes": {"group": [0, 1], "age": [0, 1, 2]},
        "tables": {"total": [], "group": ["group"], "both": ["group", "age"]},
        "privacy": {"rho": 0.05},
    }


def test_coordinates_tell_which_units_are_alike(tmp_path):
    spec = town(tmp_path, 2) | {"budget": {"measure": "histogram"}}
    located = block_error(spec, tmp_path / "located")
    pl.read_csv(tmp_path / "blocks.csv").drop("lat", "lon").write_csv(tmp_path / "blocks.csv")
    assert located < 0.98 * block_error(spec, tmp_path / "unlocated")


@pytest.mark.parametrize("measure", ["histogram", "tables"])
def test_a_true_prior_helps_and_a_shuffled_one_costs_little(tmp_path, measure):
    spec, errors = town(tmp_path, 2) | {"budget": {"measure": measure}}, {}
    for name, seed in (("true", 3), ("shuffled", 4)):
        prior = town(tmp_path, seed, moved=name == "shuffled")["data"]["path"]
        errors[name] = block_error(spec | {"estimate": {"prior": prior}}, tmp_path / name)
    without = block_error(spec, tmp_path / "without")
    assert errors["true"] < 0.85 * without
    assert errors["shuffled"] < 1.03 * without


def test_accuracy_rises_with_a_pure_budget(tmp_path):
    spec = rural(tmp_path, hinted=True, blocks=1500)
    errors = [block_error(spec, tmp_path / str(own), epsilon=own) for own in (0.25, 0.75, 2)]
    assert errors == sorted(errors, reverse=True)
    assert errors[1] < block_error(spec, tmp_path / "plain", epsilon=0.75, method="bottomup")
