"""The local protocols against closed forms, enumeration and an audit."""

import math
from collections import Counter
from fractions import Fraction

import mpmath
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks import local_accuracy as accuracy
from noisewall.accounting.shuffling import central_epsilon
from noisewall.local import Survey, estimators
from noisewall.privacy.local import coins as tossing
from noisewall.privacy.local import places
from noisewall.privacy.local.protocols import Hashing, Mean, Rappor, Response, Sketch, Unary
from noisewall.privacy.noise import NoiseSource
from noisewall.privacy.noise.stream import Stream


@pytest.mark.parametrize(
    "probability", [Fraction(1, 3), Fraction(3, 4), Fraction(1, 700), Fraction(0)]
)
def test_coins_have_their_chance_and_no_other(probability):
    coins = np.unpackbits(tossing.coins(NoiseSource(b"secret"), probability, 1_000_001, "coins"))
    heads, deviation = (
        np.count_nonzero(coins),
        math.sqrt(len(coins) * probability * (1 - probability)),
    )
    assert abs(heads - len(coins) * probability) <= 4 * deviation
    assert not probability or abs(heads - len(coins) * probability * 1.05) > 4 * deviation
    pairs = np.count_nonzero(coins[::2] & coins[1::2])
    assert abs(pairs - len(coins) / 2 * probability**2) <= 4 * deviation


def test_a_coin_follows_the_digits_of_its_chance_to_any_depth(monkeypatch):
    class Late(Stream):
        def next_bytes(self, size):
            self.rounds -= 1
            return bytes([255 * (self.rounds == 0)]) * size

    monkeypatch.setattr(tossing, "Stream", Late)
    for rounds in (1, 2, 8, 9, 200, 201):
        Late.rounds = rounds
        tossed = tossing.coins(NoiseSource(b""), Fraction(1, 3), 1, "")
        assert tossed == [255 * (rounds % 2 == 0)]  # 0.010101...


def test_two_coins_give_ln_3():
    survey = Survey(epsilon=math.log(3), values=["no", "yes"])
    assert survey._protocol.support == (Fraction(3, 4), Fraction(1, 4))


@settings(max_examples=12)
@given(st.decimals("0.001", 100, places=3).map(Fraction), st.integers(2, 100_000))
def test_chances_are_rounded_towards_privacy(epsilon, size):
    def odds(probability):
        return (1 - probability) / probability

    hashing, mean = Hashing.at(epsilon, size), Mean.at(epsilon, 0, 1)
    responses = [Response(hashing.buckets, hashing.keep), Response(mean.levels, mean.keep)]
    ratios = [Fraction(*r.support) for r in [Response.at(epsilon, size), *responses]]
    ratios += [odds(Unary.at(epsilon, size).flip), odds(Sketch.at(epsilon, "").flip) ** 2]
    ratios.append(odds(Rappor.at(epsilon, "").flip) ** 4)
    with mpmath.workdps(80):
        for ratio in ratios:
            loss = mpmath.log(mpmath.mpf(ratio.numerator) / ratio.denominator)
            assert 0.97 * min(epsilon, 15) < loss <= mpmath.mpf(int(epsilon * 1000)) / 1000


@pytest.mark.parametrize(
    ("epsilon", "size", "best"),
    [(1, 2, "response"), (1, 30, "unary"), (2, 1000, "hashing"), (8, 1000, "response")],
)
def test_the_best_protocol_is_chosen(epsilon, size, best):
    assert Survey(epsilon=epsilon, values=range(size)).protocol == best


@pytest.mark.parametrize(("size", "base"), [(2, 2), (11, 2), (10, 3), (27, 3), (4, 7), (26, 5)])
def test_hashed_supports_match_hashing_each_value(size, base):
    protocol = Hashing(size, base, Fraction(1, 2))
    keys, powers = base**protocol.digits, base ** np.arange(protocol.digits)
    digits = np.arange(keys)[:, None] // powers % base
    hashes = digits @ digits[:size].T % base
    reports = np.random.default_rng(0).integers(9, size=(base, keys))
    expected = reports[hashes, np.arange(keys)[:, None]].sum(axis=0)
    assert (estimators._hashed_supports(protocol, reports.ravel()) == expected).all()
    collisions = (hashes[:, :, None] == hashes[:, None, :]).sum(axis=0)
    assert (collisions[~np.eye(size, dtype=bool)] == keys // base).all()


@pytest.mark.parametrize("protocol", [*accuracy.COUNTING, "mean", "places"])
def test_estimates_are_unbiased_and_have_the_variance_of_the_closed_form(protocol):
    tolerance = 0.05
    if protocol == "mean":
        errors, tolerance = accuracy.mean_errors(3, 100, 3000), 0.08
    elif protocol == "places":
        errors = accuracy.place_errors(3, 20_000)
    elif protocol == "rappor":  # decoding is slow, so the benchmark has the finer figure
        errors, tolerance = accuracy.count_errors(protocol, 6, 100, 3000, 5), 0.2
    else:
        errors = accuracy.count_errors(protocol, 3, 600, 3000, 6)
    assert abs(errors.bias) < 3.5
    assert errors.ratio == pytest.approx(1, abs=tolerance)
    assert protocol == "places" or 0.87 < errors.coverage < 0.95


@pytest.mark.parametrize("protocol", [*accuracy.COUNTING, "mean", "places"])
def test_the_audit_confirms_each_claim_and_refutes_it_for_weaker_noise(protocol):
    epsilon, runs = (4, 15_000) if protocol == "rappor" else (1, 30_000)
    honest, weak = (accuracy.survey_of(protocol, epsilon * factor) for factor in (1, 1.6))
    claim = honest._protocol.one_time_epsilon if protocol == "rappor" else epsilon
    assert 0.6 * claim < accuracy.audited(honest, runs) <= claim < accuracy.audited(weak, runs)


def test_rappor_has_the_epsilons_of_its_paper_and_repeats_tell_no_more_than_the_lifetime_one():
    survey = accuracy.survey_of("rappor", 4 * math.log(3))  # f = 1/2
    assert "epsilon = 1.074286. All" in survey.guarantee
    assert "lifetime epsilon = 4.3944" in survey.guarantee
    sent = accuracy.reports(survey, np.zeros(4000, int), 0, repeats=2000)
    rates = np.unpackbits(sent.bits, axis=1).reshape(2, 2000, 128).mean(axis=1)
    assert np.allclose(np.abs(rates - 5 / 8), 1 / 8, atol=0.05)
    assert 0.15 < (rates > 5 / 8).mean() < 0.35 and ((rates[0] > 5 / 8) != (rates[1] > 5 / 8)).any()
    assert len(set(sent.numbers[:2000])) == 1


@given(st.lists(st.floats(-1e6, 1e6), min_size=1, max_size=8), st.integers(1, 10**6))
@settings(max_examples=40)
def test_consistent_counts_are_the_projection_on_the_simplex(estimate, total):
    estimate, low, high = np.array(estimate), -3e6, 3e6
    for _ in range(60):
        shift = (low + high) / 2
        low, high = (shift, high) if np.maximum(estimate - shift, 0).sum() > total else (low, shift)
    whole, part = (estimators.consistent(estimate, total, is_all) for is_all in (True, False))
    assert whole.sum() == total >= part.sum() and min(whole.min(), part.min()) >= 0
    assert np.abs(whole - np.maximum(estimate - shift, 0)).max() < 1
    assert np.abs(part - np.maximum(estimate - max(shift, 0), 0)).max() < 1


@pytest.mark.parametrize("place", [(90, 0), (-90, 77), (0, 180), (0, -180), (89.999, 179.999)])
def test_noise_is_planar_laplace_at_the_poles_and_the_date_line(place):
    noisy = accuracy.noisy_vectors(accuracy.survey_of("places", 1), place, 20_000, 0)
    moves = (noisy - accuracy.vectors(*place)) / accuracy.RADIUS
    distances = np.sort(np.linalg.norm(moves, axis=1))

    def misfit(radii):
        return np.abs(1 - (1 + radii) * np.exp(-radii) - np.linspace(0, 1, len(radii))).max()

    assert misfit(distances) < 0.03 < misfit(distances * 1.1)  # at a pole, rings make steps
    assert np.abs(moves.mean(axis=0)).max() < 0.05


@given(
    st.sampled_from([90, -90, 89.9999999]) | st.floats(-90, 90),
    st.floats(-180, 180),
    st.floats(0, 8.9e6),
    st.floats(0, 1),
)
@settings(max_examples=40)
def test_floats_move_a_place_to_within_a_tenth_of_a_micrometre(latitude, longitude, chord, turn):
    def vector(north, east):
        across = mpmath.cos(north)
        return mpmath.matrix(
            [across * mpmath.cos(east), across * mpmath.sin(east), mpmath.sin(north)]
        )

    found = places.moved(*np.radians([latitude, longitude]), chord, 2 * np.pi * turn)
    with mpmath.workdps(40):
        north, east = mpmath.radians(latitude), mpmath.radians(longitude)
        angle = 2 * mpmath.asin(mpmath.mpf(chord) / 2 / places.EARTH_RADIUS)
        way = mpmath.cospi(2 * turn) * vector(north + mpmath.pi / 2, east)
        way += mpmath.sinpi(2 * turn) * vector(0, east + mpmath.pi / 2)
        ideal = mpmath.cos(angle) * vector(north, east) + mpmath.sin(angle) * way
        assert mpmath.norm(vector(*map(mpmath.mpf, found)) - ideal) * places.EARTH_RADIUS < 1e-7


@pytest.mark.parametrize("scale", places.SCALES)
def test_cells_are_about_square_and_hold_their_centres(scale):
    grid = places.Places.at(scale)
    rings = np.array([0, 1, 2, grid.rings // 2, grid.rings - 2, grid.rings - 1])
    widths = 2 * grid.rings * np.sin(np.pi * (rings + 0.5) / grid.rings) / grid.cells_in(rings)
    assert np.allclose(widths, 1, atol=0.05)
    cells = np.append(grid.cell(rings, 0 * rings), grid.cell(rings, 0 * rings - 1))
    assert (grid.cell_at(*np.radians(grid.centres(cells))) == cells).all()


def shuffled_law(randomiser, answers):
    law = Counter({(): 1.0})
    for answer in answers:
        before, law = law, Counter()
        for reports, probability in before.items():
            for report, share in enumerate(randomiser[answer]):
                law[tuple(sorted((*reports, report)))] += probability * share
    return np.array([law[reports] for reports in sorted(law)])


@pytest.mark.parametrize("seed", range(3))
def test_the_shuffling_bound_holds_against_enumeration(seed):
    random = np.random.default_rng(seed)
    randomiser = random.dirichlet([6] * 3, 3) if seed else np.eye(3) * 0.25 + 0.25
    local = Fraction(np.log(randomiser.max(axis=0) / randomiser.min(axis=0)).max())
    deltas = np.array([1e-2, 1e-4, 1e-9])
    odds = np.exp([[central_epsilon(local, 12, Fraction(delta))] for delta in deltas])
    worst, overstated = 0 * deltas, 0
    for others in ([0] * 11, [1] * 11, [2] * 11, random.integers(3, size=11)):
        laws = [shuffled_law(randomiser, [own, *others]) for own in range(3)]
        for first, second in ((a, b) for a in laws for b in laws):
            worst = np.maximum(worst, np.maximum(first - odds * second, 0).sum(axis=1))
            overstated = max(overstated, np.maximum(first - odds[0] ** 0.1 * second, 0).sum())
    assert (worst <= deltas).all() and odds[0] < math.exp(local)
    assert overstated > deltas[0]  # a tenth of the bound fails the same check


def test_the_shuffling_bound_is_the_clones_delta():
    odds = math.e
    tosses = [[1 - 1 / odds, 0.5 / odds, 0.5 / odds]]
    hers = np.array([[0, odds, 1], [0, 1, odds]]) / (odds + 1)
    first, second = (shuffled_law([*tosses, own], [0] * 24 + [1]) for own in hers)
    for delta in (1e-2, 1e-3):
        epsilon = central_epsilon(Fraction(1), 25, Fraction(delta))
        exact = np.maximum(first - math.exp(epsilon) * second, 0).sum()
        assert 0.999 * delta < exact <= delta
    assert central_epsilon(Fraction(4), 1, Fraction(1, 10**6)) == pytest.approx(4)
