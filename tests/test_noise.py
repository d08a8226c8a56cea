import hmac
import os
from fractions import Fraction

import mpmath
import numpy as np
import pytest
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from noisewall.privacy.distributions import DiscreteGaussian, TwoSidedGeometric
from noisewall.privacy.noise import NoiseSource, inversion, rejection
from noisewall.privacy.noise.stream import Stream
from noisewall.privacy.noise.thresholds import thresholds

SOURCE = NoiseSource.from_seed(1)


def gaussian(sigma):
    return DiscreteGaussian(Fraction(str(sigma)) ** 2)


def geometric(scale):
    return TwoSidedGeometric(Fraction(str(scale)))


def draw(noise, size, label, source=SOURCE):
    return source.noisy(np.zeros(size, np.int64), noise, label)


def log_mass(family, scale, x):
    return -((x / scale) ** 2) / 2 if family is gaussian else -abs(x) / scale


def fit(draws, family, scale):
    """The p-value of a chi-squared test against the exact mass function."""
    support = np.arange(-int(30 * scale) - 5, int(30 * scale) + 6)
    mass = np.exp(log_mass(family, scale, support))
    mass /= mass.sum()
    quantile = np.minimum((np.cumsum(mass) - mass / 2) * 40, 39).astype(int)
    expected = np.bincount(quantile, mass) * len(draws)
    observed = np.bincount(quantile[draws - support[0]], minlength=len(expected))
    return stats.chisquare(observed[expected > 0], expected[expected > 0]).pvalue


@pytest.mark.parametrize("family", [gaussian, geometric])
@pytest.mark.parametrize("scale", [0.45, 1, 7.3, 90, 2500])
def test_table_sampler_fits_its_mass_function_and_no_other(family, scale):
    draws = draw(family(scale), 400_000, "fit")
    assert draws.dtype == np.int64
    assert fit(draws, family, scale) > 1e-3
    assert fit(draws, family, scale * 1.05) < 1e-9
    assert fit(draws, family, scale / 1.05) < 1e-9


@pytest.mark.parametrize("family", [gaussian, geometric])
@pytest.mark.parametrize("scale", [1.3, 20_000])
def test_rejection_sampler_fits_its_mass_function_and_no_other(family, scale):
    draws = rejection.draw(family(scale), 40_000, Stream(b"secret", "fit"))
    assert fit(draws, family, scale) > 1e-3
    assert fit(draws, family, scale * 1.05) < 1e-4


def test_noise_too_wide_for_a_table_is_still_drawn():
    assert draw(gaussian(10**6), 3000, "wide").std() == pytest.approx(10**6, rel=0.05)


def exact_threshold(family, scale, magnitude, bits):
    with mpmath.workprec(bits + 200):
        scale = mpmath.mpf(str(scale))
        reach = int(scale * (bits + 200 if family is geometric else 30)) + magnitude + 5
        masses = [mpmath.exp(log_mass(family, scale, mpmath.mpf(x))) for x in range(reach)]
        return (2 * sum(masses[: magnitude + 1]) - 1) / (2 * sum(masses) - 1) * 2**bits


@settings(max_examples=25)
@given(st.sampled_from([gaussian, geometric]), st.integers(1, 500), st.sampled_from([62, 126]))
def test_thresholds_enclose_the_true_values_tightly(family, hundredths, bits):
    lower, upper = thresholds(family(hundredths / 100), bits)
    for magnitude in (0, len(lower) // 2, len(lower) - 1):
        true = exact_threshold(family, hundredths / 100, magnitude, bits)
        assert lower[magnitude] <= true <= upper[magnitude] <= lower[magnitude] + 2


class Scripted:
    """A stream whose one draw is positive, with the given bits as its uniform number."""

    def __init__(self, uniform, bits):
        self.digits = format(uniform, f"0{bits}b") + "01" * 500

    def next_bytes(self, size):
        return (int(self.digits[:15], 2) << 1).to_bytes(size, "little")

    def words_at(self, lane, positions):
        start = 15 if lane == 1 else 62 + 64 * (lane - 2)
        return np.array([int(self.digits[start : start + 64], 2)], np.uint64)


@pytest.mark.parametrize(
    ("family", "magnitude"), [(gaussian, 0), (gaussian, 3), (gaussian, 30), (geometric, 200)]
)
def test_draws_are_exact_at_a_threshold_and_beyond_the_table(family, magnitude):
    edge = int(exact_threshold(family, 2, magnitude, 300))
    assert inversion.draw(family(2), 1, Scripted(edge - 1, 300)) == [magnitude]
    assert inversion.draw(family(2), 1, Scripted(edge + 1, 300)) == [magnitude + 1]


@pytest.mark.parametrize("noise", [gaussian(0.3), gaussian(3), geometric(0.4), geometric(12)])
def test_stated_variance_is_that_of_the_draws(noise):
    assert draw(noise, 2_000_000, "variance").var() == pytest.approx(noise.variance, rel=0.03)


@pytest.mark.parametrize("family", [gaussian, geometric])
def test_a_vanishing_scale_adds_nothing(family):
    assert not draw(family(1e-8), 300_000, "none").any()


def test_noise_is_fixed_by_secret_and_label_and_otherwise_unrelated():
    def noise(source, label):
        return draw(gaussian(500), 200_000, label, source)

    first = noise(SOURCE, "a")
    assert np.array_equal(first, noise(SOURCE, "a"))
    others = [noise(SOURCE, "b"), noise(NoiseSource(os.urandom(32)), "a")]
    for other in others + [np.roll(first, lag) for lag in (1, 1 << 16)]:
        assert abs(np.corrcoef(first, other)[0, 1]) < 0.015


def test_lanes_are_distinct_blocks_of_one_cipher():
    stream = Stream(b"secret", "label")
    cipher = Cipher(algorithms.AES(hmac.digest(b"secret", b"label", "sha256")), modes.ECB())

    def block(lane, position):
        return cipher.encryptor().update(lane.to_bytes(8) + position.to_bytes(8))

    assert stream.next_bytes(32) == block(0, 0) + block(0, 1)
    assert stream.words_at(2, np.array([7])).tobytes() == block(2, 7)[:8]


def test_the_secret_is_not_printed():
    assert "hush" not in repr(NoiseSource(b"hush"))
