"""The fit and the rounding, against general solvers and brute force."""

import itertools
from unittest.mock import Mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from noisewall import InputError
from noisewall.compute.solver import LinearProgram, Status, cp_sat
from noisewall.releases.estimation import topdown
from noisewall.releases.estimation.flow import GRID, FlowNetwork, cheapest_flow
from noisewall.releases.estimation.groups import restrict, satisfies
from noisewall.releases.estimation.rounding import round_table

pytest.importorskip("ortools")
general_solvers = pytest.importorskip("benchmarks.general_solvers")

seeds = st.integers(0, 10**6)

QUERIES = {
    "detailed alone": {"detailed": 1},
    "marginals": {"total": 9, "adult": 1, "group": 3, "home*group": 5, "detailed": 2},
    "faint detail": {"total": 500, "adult*group": 300, "detailed": 1},
}


@pytest.mark.parametrize("queries", QUERIES.values(), ids=QUERIES)
@pytest.mark.parametrize("rho", [0.02, 3])
@pytest.mark.parametrize(
    "invariant", [{"table": [], "level": "all"}, {"table": ["adult"], "level": "block"}]
)
def test_fits_equal_those_of_clarabel(study, monkeypatch, queries, rho, invariant):
    monkeypatch.setattr(general_solvers, "TOLERANCE", 1e-13)
    gaps = []

    def compared(ours, oracle):
        def fit(*problem):
            fitted = ours(*problem)
            gaps.append(np.abs(fitted - oracle(*problem)).max())
            return fitted

        return fit

    for name in ("fit_cells", "fit_totals"):
        both = compared(getattr(topdown, name), getattr(general_solvers, name))
        monkeypatch.setattr(topdown, name, both)
    study.spec["invariants"] = [invariant]
    study.spec["budget"] = {"queries": dict.fromkeys(["all", "region", "town", "block"], queries)}
    study.release(rho=rho, seed=1, method="topdown", intervals=False)
    assert len(gaps) >= 14
    # Faintly measured cells have noise of 30 or more, and the fit stops once they barely move.
    is_faint = queries is QUERIES["faint detail"] or (queries is QUERIES["marginals"] and rho < 1)
    assert max(gaps) < (0.5 if is_faint else 0.05)


def cost(network, flow):
    return network.weight @ (GRID * flow - network.target) ** 2


@settings(max_examples=300)
@given(seeds)
def test_flows_cost_the_same_as_those_of_or_tools(seed):
    random = np.random.default_rng(seed)
    nodes, arcs = random.integers(2, 9), random.integers(1, 30)
    tail = random.integers(0, nodes, arcs)
    head = (tail + random.integers(1, nodes, arcs)) % nodes
    low = random.integers(0, 3, arcs)
    high = low + random.integers(0, 7, arcs)
    target = random.integers(0, 8 * GRID, arcs)
    weight = random.choice([0, GRID] if seed % 3 else [0, 1, 7, GRID], arcs)
    some_flow = random.integers(low, high + 1 + 3 * (seed % 2))  # too much, at times
    supply = (np.bincount(tail, some_flow, nodes) - np.bincount(head, some_flow, nodes)).astype(int)
    network = FlowNetwork(tail, head, low, high, target, weight, supply)

    ours, oracle = cheapest_flow(network), general_solvers.cheapest_flow(network, reach=8)
    assert (ours is None) == (oracle is None)
    if ours is not None:
        assert ((low <= ours) & (ours <= high)).all()
        assert (np.bincount(tail, ours, nodes) - np.bincount(head, ours, nodes) == supply).all()
        # Costs are rounded to the grid, which is exact only for the full weight.
        slack = GRID * np.abs(ours - oracle) @ (weight % GRID > 0) * GRID
        assert 0 <= cost(network, ours) - cost(network, oracle) <= slack


@settings(max_examples=100)
@given(seeds, st.booleans())
def test_rounding_is_the_best_of_all_tables(seed, totals_only):
    random = np.random.default_rng(seed)
    layers = np.array([[0, 0, 0], [1, 1, -1]], np.int32)
    groups = restrict(layers, np.arange(3))
    table = random.integers(0, 2 * GRID, (2, 3)) / GRID
    usable, sums = random.random((2, 3)) < 0.9, random.integers(0, 5, 3)
    low = random.integers(0, 3, (2, 2)).astype(float)
    high = low + random.integers(1, 7, (2, 2))

    def group_sums(x):
        return np.stack((x.sum(axis=1), x[:, :2].sum(axis=1)), axis=1)

    def distance(x):
        gaps = group_sums(x - table) ** 2
        return gaps[:, 0].sum() if totals_only else gaps.sum() + ((x - table) ** 2).sum()

    allowed = []
    for top in itertools.product(*(range(total + 1) for total in sums)):
        x = np.array([top, sums - top])
        within = bool(((low <= group_sums(x)) & (group_sums(x) <= high)).all())
        assert satisfies(x, groups, low, high) == within
        if within and not x[~usable].any():
            allowed.append(x)
    rounded = round_table(table, usable, sums, groups, low, high, totals_only)
    assert (rounded is None) == (not allowed)
    if allowed:
        assert any(np.array_equal(rounded, x) for x in allowed)
        assert distance(rounded) == min(map(distance, allowed))


@settings(max_examples=40)
@given(seeds)
def test_an_integer_program_finds_the_best_of_all_points(seed):
    random = np.random.default_rng(seed)
    matrix, low = random.integers(-3, 4, (2, 3)), random.integers(-4, 5, 2)
    program = LinearProgram(sparse.csr_array(matrix), low, low + 1)
    program.require_integers(np.arange(3))
    for _ in range(3):  # each solve starts from the last
        cost, high = random.normal(size=3), random.integers(1, 4, 3)
        points = np.array(list(itertools.product(*map(range, high + 1))))
        allowed = points[np.isin(points @ matrix.T - low, (0, 1)).all(axis=1)]
        status = program.solve(cost, np.zeros(3), high.astype(float))
        assert status == (Status.OPTIMAL if len(allowed) else Status.INFEASIBLE)
        if len(allowed):
            assert program.solution() @ cost == pytest.approx((allowed @ cost).min(), abs=1e-3)


@pytest.mark.parametrize("load", [cp_sat, lambda: LinearProgram(sparse.eye_array(1))])
@pytest.mark.parametrize(
    ("error", "advice"),
    [
        (ImportError("_core.so: undefined symbol: _ZN5Highs13releaseMemoryEv"), "highspy>=1.16"),
        (ModuleNotFoundError("No module named 'solver'"), "pip install --upgrade"),
    ],
)
def test_a_solver_that_does_not_load_is_given_its_true_cause(monkeypatch, load, error, advice):
    monkeypatch.setattr("noisewall.compute.solver.import_module", Mock(side_effect=error))
    with pytest.raises(InputError, match=advice):
        load()
