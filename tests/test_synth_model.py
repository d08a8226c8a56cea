"""The graphical model, its fit and its rounding, against the whole joint table."""

import itertools
from fractions import Fraction

import numpy as np
import pytest
import scipy.optimize
from hypothesis import given, settings
from hypothesis import strategies as st

from noisewall.synthesis.fitting import Fit
from noisewall.synthesis.inference import JunctionTree
from noisewall.synthesis.levels import Levels, denoised
from noisewall.synthesis.marginals import NoisyMarginal, cells_of, tally
from noisewall.synthesis.rounding import refine, round_to_rows
from noisewall.synthesis.tree import Graph


def all_rows(sizes):
    return list(np.indices(sizes).reshape(len(sizes), -1))


def summing(sizes, cliques):
    """The matrix from the joint table to the marginals."""
    rows = all_rows(sizes)
    return np.vstack(
        [
            np.all([rows[c] == value for c, value in zip(clique, cell, strict=True)], axis=0)
            for clique in cliques
            for cell in itertools.product(*(range(sizes[c]) for c in clique))
        ]
    ).astype(float)


def allowed(codes, rules):
    matches = [np.all([mask[codes[c]] for c, mask in rule.items()], axis=0) for rule in rules]
    return ~np.any([np.zeros(len(codes[0]), bool), *matches], axis=0)


def random_graph(seed):
    random = np.random.default_rng(seed)
    sizes = random.integers(1, 5, random.integers(1, 7)).tolist()

    def clique():
        return tuple(sorted(set(random.integers(len(sizes), size=random.integers(1, 4)).tolist())))

    cliques = list({clique() for _ in range(random.integers(1, 9))})
    rules = [
        {c: random.random(sizes[c]) < 0.5 for c in clique()} for _ in range(random.integers(3))
    ]
    return sizes, cliques, rules, random


@settings(max_examples=40)
@given(st.integers(0, 10**6), st.sampled_from([1, 1000]))
def test_marginals_and_rows_agree_with_the_joint_table(seed, spread):
    sizes, cliques, rules, random = random_graph(seed)
    network, sums = JunctionTree(sizes, cliques, rules), summing(sizes, cliques)
    possible = allowed(all_rows(sizes), rules)
    assert network.is_possible() == possible.any()
    if possible.any():
        potentials = spread * random.normal(size=len(sums))
        joint = scipy.special.softmax(np.where(possible, potentials @ sums, -np.inf))
        np.testing.assert_allclose(network.marginals(potentials), sums @ joint, atol=1e-9)
        rows = round_to_rows(network.model(potentials), 2000, random)
        assert allowed(rows, rules).all()
        counts = np.concatenate([tally(rows, clique, sizes) for clique in cliques])
        assert np.abs(counts - 2000 * sums @ joint).max() < 15  # drawing gives up to 22 on average


@settings(max_examples=20)
@given(st.integers(0, 10**6))
def test_the_size_of_a_tree_is_that_of_its_tables(seed):
    sizes, cliques, _, _ = random_graph(seed)
    graph, without = Graph(sizes, cliques), Graph(sizes, cliques[1:])
    assert graph.cells == sum(cells_of(node.axes, sizes) for node in graph.tree())
    assert without.admits(cliques[0], graph.cells)
    assert without.admits(cliques[0], graph.cells - 1) == (graph.cells <= without.cells)


def test_the_fit_reaches_the_least_squares_of_a_general_solver():
    random, sizes = np.random.default_rng(0), [3, 2, 4, 3]
    measured = [(0,), (0, 1), (1, 2), (2, 3), (0, 3), (0, 1), (1, 2, 3)]  # a loop, and a repeat
    rules = [{0: np.array([True, False, False]), 2: np.array([False, True, True, False])}]
    possible = allowed(all_rows(sizes), rules)
    truth = random.gamma(0.3, 100, len(possible)) * possible
    fit, weighted = Fit(sizes, rules), []
    for clique, deviation in zip(measured, itertools.cycle([10, 30]), strict=False):
        sums = summing(sizes, [clique])
        noisy = sums @ truth + random.normal(0, deviation, len(sums))
        fit.add(clique, noisy, deviation**2)
        weighted.append(np.column_stack([sums[:, possible], noisy]) / deviation)
    fit.solve(3000, 1e-7)
    system = np.vstack([*weighted, 1e3 * np.append(np.ones(possible.sum()), fit.total)])
    best = scipy.optimize.nnls(system[:, :-1], system[:, -1])[0]
    for clique in measured:
        expected = summing(sizes, [clique])[:, possible] @ best
        np.testing.assert_allclose(fit.fitted[clique], expected, atol=0.5)


def test_rounding_has_no_bias_and_far_less_variance_than_drawing():
    random, sizes, cliques = np.random.default_rng(0), [3, 4, 2], [(0, 1), (1, 2)]
    network, potentials = JunctionTree(sizes, cliques, []), random.normal(size=20)
    shares = scipy.special.softmax(potentials @ summing(sizes, cliques))
    model = network.model(potentials)
    counts = np.array(
        [tally(round_to_rows(model, 500, random), (0, 1, 2), sizes) for _ in range(200)]
    )

    def has_mean(expected):
        return (np.abs(counts.mean(axis=0) - expected) < 4 * counts.std(axis=0) / 200**0.5).all()

    assert has_mean(500 * shares)
    assert not has_mean(np.rint(500 * shares))
    assert counts.var(axis=0).sum() < (500 * shares * (1 - shares)).sum() / 15


def test_a_level_is_shared_out_among_its_cells():
    levels = Levels(np.array([1, 0, 1, 2, 1]), np.array([10.0, 5, 30, 1, 60]))
    codes = np.repeat([0, 1, 2], [7, 200, 3])
    cells = refine([codes], [levels], 0, np.random.default_rng(0))
    assert np.bincount(cells).tolist() == [20, 7, 60, 3, 120]
    assert (levels.of_cell[cells] == codes).all()


def test_empty_cells_gain_fewer_records_than_by_clipping():
    truth = np.repeat([0, 100, 5000], [180, 15, 5])
    noisy = truth + np.random.default_rng(0).normal(0, 20, 200).round().astype(int)
    counts = denoised(NoisyMarginal(("x",), noisy, 400.0, Fraction(1)))
    assert 0 < counts[:180].sum() < noisy[:180].clip(0).sum() / 2
    assert counts[180:195].mean() == pytest.approx(100, abs=15)
    assert (counts[195:] == noisy[195:]).all()
