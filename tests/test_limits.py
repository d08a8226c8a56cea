"""Limits that cross, the refusal of those that are too hard, Ctrl-C, and ties in rounding."""

import itertools
import os
import signal
import tempfile
import threading
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse, stats

from noisewall.compute.arrays import Histogram
from noisewall.compute.job import Job
from noisewall.compute.local import Local
from noisewall.compute.pieces import keep_counts
from noisewall.compute.solver import LinearProgram
from noisewall.compute.storage import ArrayStore
from noisewall.compute.tiles import Tile
from noisewall.compute.workers import Resources, Workers
from noisewall.releases.estimation import division, family, integer
from noisewall.releases.estimation.integer import IntegerProgram
from noisewall.releases.estimation.marginals.skeleton import within_limits
from noisewall.releases.measurements.store import Measurements
from noisewall.releases.strategy import crossing
from support import LEVELS, Study, files, tally

MEASURES = ["histogram", "tables"]
SIZES = {"x": 4, "y": 4, "z": 4}
WIDE = {"age": 100, "u": 60, "v": 60}


def meets(where):
    return pl.all_horizontal(
        pl.col(name).is_between(own["from"], own["to"])
        if isinstance(own, dict)
        else pl.col(name).is_in(own)
        for name, own in where.items()
    )


def fill(
    study, invariants, sizes=SIZES, fan=(2, 3, 4), people=300, impossible=(), bounds=(), seed=0
):
    """Make uniform records, with bounds that they only just keep.

    An invariant is a string of one-letter attributes, or a list of names, with a depth.
    """
    random, levels = np.random.default_rng(seed), LEVELS[: len(fan)]
    paths = itertools.product(*([f"u{number}" for number in range(size)] for size in fan))
    blocks = pl.DataFrame([*paths], levels, orient="row")
    records = blocks[random.integers(0, len(blocks), people)].with_columns(
        **{name: random.integers(0, size, people) for name, size in sizes.items()}
    )
    for where in impossible:
        records = records.filter(~meets(where))
    sections = []
    for number, where in enumerate(bounds):
        counts = tally(records.filter(meets(where)), levels)
        counts = np.array([counts[path] for path in blocks[levels].rows()])
        slack = random.integers(0, 2, (2, len(blocks)))
        columns = {
            f"least{number}": (counts - slack[0]).clip(0),
            f"most{number}": counts + slack[1],
        }
        blocks = blocks.with_columns(**columns)
        sections.append({"where": where} | dict(zip(("at_least", "at_most"), columns, strict=True)))
    study.records, study.blocks = records, blocks
    study.spec |= {
        "geography": {"path": "blocks.csv", "levels": levels},
        "attributes": {name: {"from": 0, "to": size - 1} for name, size in sizes.items()},
        "tables": {"total": [], "pair": [*sizes][:2]} | {f"by_{name}": [name] for name in sizes},
        "invariants": [{"table": [*by], "level": ["all", *levels][n]} for by, n in invariants],
        "bounds": sections,
        "impossible": [*impossible],
    }


def check(study, release):
    """The microdata has the tables and keeps the invariants, the rules and every bound."""
    microdata, spec = release.microdata(), study.spec
    levels = spec["geography"]["levels"]
    for name, by in spec["tables"].items():
        published = tally(release.table(levels[-1], name), levels + by, "count")
        assert published == tally(microdata, levels + by)
    for invariant in spec["invariants"]:
        keys = levels[: ["all", *levels].index(invariant["level"])] + invariant["table"]
        assert tally(microdata, keys) == tally(study.records, keys)
    for where in spec["impossible"]:
        assert microdata.filter(meets(where)).is_empty()
    for bound in spec["bounds"]:
        counts = tally(microdata.filter(meets(bound["where"])), levels)
        for *path, least, most in study.blocks[*levels, bound["at_least"], bound["at_most"]].rows():
            assert least <= counts[tuple(path)] <= most


CHAIN = [{"x": [0], "y": [1, 2]}, {"y": [0], "z": [3]}]
DECOMPOSABLE = {
    "three in the leaves": ([("x", 3), ("y", 3), ("z", 3)], []),
    "one at each level": ([("x", 3), ("y", 2), ("z", 0)], []),
    "pairs that share an attribute": ([("xy", 3), ("yz", 3)], []),
    "a pair above": ([("x", 3), ("y", 3), ("yz", 1)], []),
    "a chain of rules": ([("x", 3), ("y", 3), ("z", 3)], CHAIN),
    "a rule across levels": ([("x", 3), ("y", 3), ("z", 0)], CHAIN),
}


@pytest.mark.parametrize("measure", MEASURES)
@pytest.mark.parametrize(("invariants", "impossible"), DECOMPOSABLE.values(), ids=DECOMPOSABLE)
def test_decomposable_invariants_are_met_without_a_search(
    study, monkeypatch, measure, invariants, impossible
):
    monkeypatch.delattr(integer._Relaxation, "search")
    monkeypatch.setattr(division, "_COUNTS_AT_ONCE", 100)
    monkeypatch.setattr(crossing, "_MAX_IN_A_CYCLE", 0)
    monkeypatch.setattr(crossing, "_MAX_ACROSS_LEVELS", 0)
    fill(study, invariants, impossible=impossible)
    study.spec["budget"] = {"measure": measure}
    check(study, study.release(rho=0.05, seed=1, intervals=False))


@pytest.mark.parametrize("measure", MEASURES)
@pytest.mark.parametrize(
    "invariants", [[("xy", 3), ("yz", 3), ("xz", 3)], [("x", 3), ("y", 3), ("xy", 0)]]
)
def test_small_cycles_are_met_within_bounds_and_alike_by_any_workers(study, measure, invariants):
    fill(study, invariants, people=150, bounds=[{"z": [0]}, {"x": [1], "z": [1, 2]}])
    study.spec["budget"] = {"measure": measure}
    one, two = (study.release(rho=0.05, seed=1, workers=workers) for workers in (1, 2))
    check(study, one)
    assert files(one.path) == files(two.path)


def test_ten_times_the_units_take_ten_times_as_many_programs_of_the_same_size(study, monkeypatch):
    widths, make = [], LinearProgram.__init__

    def counted(program, matrix, *limits, **options):
        widths[-1].append(matrix.shape[1])
        make(program, matrix, *limits, **options)

    monkeypatch.setattr(LinearProgram, "__init__", counted)
    study.spec["budget"] = {"measure": "histogram"}
    for units in (30, 300):
        widths.append([])
        fill(study, [("x", 1), ("y", 1), ("z", 1)], fan=[units], people=30 * units)
        check(study, study.release(rho=0.05, seed=1, method="topdown", intervals=False))
    assert len(widths[1]) <= 10 * len(widths[0])
    assert max(widths[1]) < 1.2 * max(widths[0])


@pytest.mark.parametrize("measure", MEASURES)
@pytest.mark.parametrize(
    ("invariants", "impossible", "numbers"),
    [
        ([("xy", 0), ("", 1), ("yz", 0), ("xz", 0)], [], "1, 3 and 4"),
        ([("x", 3), ("y", 3), ("xy", 0)], [], "1, 2 and 3"),
        ([("x", 3), ("y", 3), ("z", 3)], [*CHAIN, {"x": [5], "z": [7]}], "1, 2 and 3"),
    ],
)
def test_large_cycles_are_refused_before_the_charge(
    study, measure, invariants, impossible, numbers
):
    fill(study, invariants, dict.fromkeys("xyz", 20) | {"w": 2}, impossible=impossible)
    study.spec["budget"] = {"measure": measure}
    message = study.refusal()
    assert f"[[invariants]] numbers {numbers}: they are tied in a cycle" in message
    assert "Drop one of them" in message


@pytest.mark.parametrize(
    ("invariants", "fan", "advice"),
    [
        ([("x", 1), ("y", 1), ("z", 1)], [2], "too many to meet in good time"),
        ([("xy", 0), ("zw", 0)], [2], "100,000,000 kinds of record apart, and the limit is"),
        ([("xyz", 0)], [101], "add a level to the geography"),
    ],
)
def test_limits_with_too_many_kinds_are_refused_before_the_charge(study, invariants, fan, advice):
    fill(study, invariants, dict.fromkeys("xyzw", 100), fan)
    assert advice in study.refusal()


@settings(max_examples=15)
@given(st.integers(0, 10**9), st.sampled_from([0.01, 3]))
def test_a_wide_release_keeps_any_limits_that_its_records_keep(seed, rho):
    random = np.random.default_rng(seed)
    sizes = {"x": 3, "y": 3, "z": 2} | WIDE

    def where(count):
        first = int(random.integers(0, 80))
        ages = {"age": {"from": first, "to": first + int(random.integers(0, 20))}}
        options = [ages, *({name: [int(random.integers(sizes[name]))]} for name in "xyz")]
        return {k: v for n in random.permutation(4)[:count] for k, v in options[n].items()}

    def table():
        return random.permutation(["x", "y", "z"])[: random.integers(0, 3)].tolist()

    with tempfile.TemporaryDirectory() as folder:
        study = Study(Path(folder))
        fill(
            study,
            [(table(), int(random.integers(0, 3))) for _ in range(random.integers(0, 4))],
            sizes,
            fan=random.integers(2, 4, 2),
            people=int(random.integers(20, 200)),
            impossible=[where(2) for _ in range(random.integers(0, 3))],
            bounds=[where(random.integers(1, 3)) for _ in range(random.integers(0, 4))],
            seed=seed,
        )
        check(study, study.release(rho=rho, seed=seed, intervals=False))


def test_a_wide_release_keeps_invariants_on_groupings_that_a_rule_cuts_through(study):
    children = {"age": {"from": 0, "to": 14}, "x": [1, 2]}
    invariants = [(["x"], 3), (["y"], 2)]
    fill(study, invariants, SIZES | WIDE, impossible=[children], bounds=[{"age": children["age"]}])
    study.spec["groupings"] = {"decade": {"of": "age", "width": 10}}
    study.spec["invariants"].append({"table": ["decade"], "level": "region"})
    microdata = study.release(rho=0.1, seed=1).microdata()
    for frame in (microdata, study.records):
        frame.insert_column(0, (frame["age"] // 10).alias("tens"))
    for keys in (["region", "tens"], [*LEVELS, "x"], ["region", "town", "y"]):
        assert tally(microdata, keys) == tally(study.records, keys)
    assert microdata.filter(meets(children)).is_empty()


@pytest.mark.parametrize("moved", [0, 10])
def test_a_draft_changes_at_every_level_by_little_more_than_it_must(study, moved):
    """The draft is the truth, with some records changed. So undoing that would keep the limits."""
    fill(study, [("x", 3), ("y", 2), ("z", 0)], people=3000, bounds=[{"z": [0]}])
    study.spec["budget"] = {"measure": "tables"}
    study.measure(out := study.new_out(), seed=1)
    measurements = Measurements.completed(out)
    schema, geography = measurements.facts.schema, measurements.facts.geography
    leaves = study.records.join(study.blocks.with_row_index(), LEVELS, maintain_order="left")
    codes = np.array(study.records[[*SIZES]].to_numpy().T)
    codes[:, :moved] = np.random.default_rng(0).integers(0, 4, (3, moved))
    cells, ones = schema.cells_of(codes, 3000)[0], np.ones(3000, int)
    draft = Histogram.tally(leaves["index"].to_numpy(), cells, ones)
    job = Job(Workers(Resources(workers=1)), ArrayStore())
    stored = keep_counts(job.array_store, "draft", (Tile.under(geography, 3, range(6)),), draft)
    skeleton, _ = within_limits(measurements, stored, job)
    assert (skeleton is None) == (moved == 0)
    for units in (1, 2, 6, 24) if skeleton else ():
        before, after = (own.dense(24, 64) for own in (draft, skeleton.counts))  # cells are atoms
        change = np.abs((after - before).reshape(units, -1, 64).sum(axis=1)).sum()
        assert change <= 2 * 2 * moved  # undoing it would change up to two counts a record


@settings(max_examples=60)
@given(st.integers(0, 10**6))
def test_an_exhaustive_program_finds_a_solution_if_and_only_if_there_is_one(seed):
    random = np.random.default_rng(seed)
    members, totals = random.random((4, 6)) < 0.5, random.integers(0, 3, 4)
    program = IntegerProgram(seed)
    counts = program.counts(2 * random.random((2, 3)), 1, high=2)
    sums, (rows, columns) = program.sums(totals, totals), np.nonzero(members)
    program.add(sums[rows], counts.ravel()[columns])
    points = np.array([*itertools.product(range(3), repeat=6)])
    allowed = points[(points @ members.T == totals).all(axis=1)]
    found = program.solve([counts], exhaustive=True)
    assert (found is None) == (len(allowed) == 0)
    assert found is None or np.isclose(allowed, found, atol=1e-4).all(axis=1).any()


def endless_search(started):
    """Run branch and bound on a market split problem, which would take it days."""
    matrix = np.random.default_rng(0).integers(0, 100, (7, 60))
    halves = matrix.sum(axis=1) // 2
    program = LinearProgram(sparse.csr_array(matrix), halves, halves)
    program.require_integers(np.arange(60))
    started.set()
    program.solve(np.zeros(60), np.zeros(60), np.ones(60))


@pytest.mark.skipif(os.name != "posix", reason="sends a signal")
@pytest.mark.parametrize("workers", [1, 2])
def test_ctrl_c_ends_a_search_on_any_thread(workers):
    started, threads = threading.Event(), threading.active_count()

    def press():
        started.wait()
        threading.Event().wait(0.2)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    (presser := threading.Thread(target=press)).start()
    try:
        with pytest.raises(KeyboardInterrupt):
            [*Local(workers, processes=False).run(endless_search, [started] * 2, [])]
    finally:
        presser.join()
        signal.signal(signal.SIGINT, before)
    assert threading.active_count() <= threads


def order_bias(study, method):
    """Return the p-value of the two halves of 1,000 equally common codes getting equal counts."""
    gaps = []
    for seed in range(8):
        release = study.release(rho=0.1, seed=seed, method=method, intervals=False)
        gaps.append((499.5 - release.microdata()["code"]).sign().sum())
    return stats.ttest_1samp(gaps, 0).pvalue


@pytest.mark.parametrize("method", [None, "topdown", "bottomup"])
def test_categories_that_are_listed_first_get_no_more_records(study, monkeypatch, method):
    fill(study, [("", 0)], {"x": 16, "y": 10, "code": 1000}, fan=[1], people=10_000)
    study.records = study.records.with_columns(code=np.arange(10_000) % 1000)
    study.spec["budget"] = {"measure": "histogram"}
    assert order_bias(study, method) > 0.01
    if method:  # The default's weighted costs leave hardly any ties.
        monkeypatch.setattr(family, "lots", lambda cells, _: cells)  # ties go by order
        assert order_bias(study, method) < 0.01
