"""Exact draws a second on one core, beside OpenDP's exact samplers.

python -m benchmarks.noise
"""

import os
import time
from fractions import Fraction

import numpy as np
import opendp.prelude as dp

from noisewall.privacy.distributions import DiscreteGaussian, TwoSidedGeometric
from noisewall.privacy.noise import NoiseSource

OURS, THEIRS = 2_000_000, 50_000  # draws in one call


def rate(draw, size, calls):
    started = time.process_time()
    for call in range(calls):
        draw(call)
    return size * calls / (time.process_time() - started)


def compare(source, noise, peer):
    """Our time includes building the distribution's table."""
    counts = np.zeros(OURS, np.int64)
    ours = rate(lambda call: source.noisy(counts, noise, str(call)), OURS, 50)
    theirs = rate(lambda _: peer([0] * THEIRS), THEIRS, 1)
    figures = (f"{figure:,.0f}" for figure in (noise.variance, ours, theirs, ours / theirs))
    print(f"| {noise.name} | {' | '.join(figures)} |")


def main():
    dp.enable_features("contrib")
    source, integers = NoiseSource(os.urandom(32)), dp.vector_domain(dp.atom_domain(T=int))
    source.noisy(np.zeros(1, np.int64), DiscreteGaussian(Fraction(2)), "loads the kernel")
    print("| noise | variance | noisewall | OpenDP | ratio |\n|---|---|---|---|---|")
    for sigma in (1, 10, 90):
        peer = dp.m.make_gaussian(integers, dp.l2_distance(T=int), float(sigma))
        compare(source, DiscreteGaussian(Fraction(sigma**2)), peer)
    for scale in (1, 50):
        peer = dp.m.make_laplace(integers, dp.l1_distance(T=int), float(scale))
        compare(source, TwoSidedGeometric(Fraction(scale)), peer)


if __name__ == "__main__":
    main()
