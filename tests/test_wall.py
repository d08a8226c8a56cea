"""A wrong claim that is made outside the kernel cannot raise the loss.

These tests call the kernel's mechanisms as a careless caller would. The kernel may refuse a call,
or charge for it. Where either will do, the replay harness judges by the real loss.
"""

import copy
import os
import pickle
import shutil
import subprocess
import sys
import threading
import tomllib
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from households import link
from neighbours import FEATURES, MODELS, NORTH, TARGETS, with_household
from noisewall import local, models, streams
from noisewall.compute.tiles import Tile
from noisewall.compute.workers import workers
from noisewall.errors import KernelError, NoisewallError, StorageError
from noisewall.io.places import read_facts
from noisewall.io.specs import load_spec
from noisewall.models.pricing import Schedule
from noisewall.privacy.budget import Budget
from noisewall.privacy.distributions import DiscreteGaussian
from noisewall.privacy.guarantee import Guarantee, Loss, PrivacyUnit
from noisewall.privacy.journal import Journal
from noisewall.privacy.ledger import Ledger
from noisewall.privacy.mechanisms import streams as stream_kernel
from noisewall.privacy.mechanisms.aggregates import PrivateAggregates, PrivateTables
from noisewall.privacy.mechanisms.counts import PrivateCounts
from noisewall.privacy.mechanisms.marginals import PrivateMarginals
from noisewall.privacy.mechanisms.sparse_vector import ONE, AboveThreshold
from noisewall.privacy.mechanisms.vectors import FINE, PrivateVectors
from noisewall.privacy.noise import NoiseSource
from noisewall.privacy.statistics import Grid, Statistic
from noisewall.releases.measurements.store import Measurements, Part
from noisewall.spec.base import Source
from noisewall.spec.column import Column
from noisewall.spec.fields import (
    ContributionBounds,
    Field,
    Join,
    Lookup,
    PrivateRelation,
    Relations,
    RowQuery,
    Rows,
    Scalar,
    Stage,
)
from noisewall.spec.geography import Geography
from noisewall.spec.questions import PEOPLE, Reading, Sparse
from noisewall.spec.streams import Periods
from replay import ledger_in, replay
from support import LEVELS, Study, accounts, charges, files

ROOT = Path(__file__).parents[1]
REFUSALS = KernelError, NoisewallError
RHO = Budget("rho", Fraction(1), "add-remove")
EPSILON = Budget("epsilon", Fraction(1), "add-remove")
X, COUNT = Column("x", (0, 1, 2)), Statistic("count")
RECORDS = pl.DataFrame({"who": [f"p{n}" for n in range(90)], "x": [0, 1] * 45})
WITH_OUTLIER = pl.concat([pl.DataFrame({"who": "new", "x": 2}), RECORDS])
PERSON = {"id": "who", "max_rows": 1}


def loaded(folder, budget=RHO, data=None, **privacy):
    privacy |= {budget.unit: float(budget.amount), "neighbors": budget.neighbors}
    spec = {"name": "wall", "attributes": {"x": [0, 1, 2]}, "data": data or {}, "privacy": privacy}
    spec["query"] = {"delta_limit": 0.01}
    return load_spec(spec, needs_tables=False).paid_by(ledger_in(folder))


def holds(misuse, data=WITH_OUTLIER, neighbour=RECORDS, unit="record"):
    """`misuse(data, folder, seen)` adds what it learns to `seen`. An error is news too."""

    def run(records, folder):
        try:
            misuse(records, folder, seen := [])
        except (*REFUSALS, LookupError, TypeError, ValueError, pl.exceptions.SchemaError) as error:
            seen.append(type(error))
        return seen, None

    replay(run, data, {"add-remove": neighbour}, unit)


def marginals(folder, records=RECORDS, charged=True, **terms):
    kernel = PrivateMarginals(loaded(folder, **terms), "name")
    kernel.read([X], [], records)
    if charged:
        kernel.charge("test")
    return kernel


def relations(own, records, *others):
    rules, field = own.spec.data, Field("t0_a0", X, "category", pl.Series([0.0, 1, 2]))
    first = PrivateRelation("t0", rules, rules.id, rules.count, (field,), records)
    return Relations(own.spec, own.folder, Geography.of(pl.DataFrame(), []), [first, *others])


def aggregates(folder, records=RECORDS, price=None, data=None, budget=RHO, **changes):
    """It counts by x, unless the `changes` to its query say otherwise."""
    own, x = loaded(folder, budget, data), (Scalar("t0_a0", "DOUBLE"),)
    groups, bounds = pl.DataFrame({"k0": [0.0, 1, 2]}), ContributionBounds(1, 1, 1)
    query = RowQuery(
        Rows(
            "t0",
            changes.pop("joins", ()),
            (changes.pop("where", "TRUE"),),
            changes.pop("lookups", ()),
        ),
        x,
        x,
        {},
        groups,
        bounds,
    )._replace(**changes)
    price = price or Guarantee.of(PrivacyUnit(), budget)
    return PrivateAggregates(PrivateTables(relations(own, records)), own.request, price, "q", query)


def totals(kernel, statistic=COUNT, budget=RHO, delta=0):
    with kernel:
        kernel.charge("test")
        groups, (values,) = kernel.totals([statistic], budget, Fraction(delta))
        return groups.rows(), values.tolist()


def vectors(folder, rows=FEATURES, budget=RHO, price=None):
    own = loaded(folder, budget)
    kernel = PrivateVectors(
        own.spec, own.request, price or Guarantee.of(PrivacyUnit(), budget), "v"
    )
    kernel.read(rows, -np.ones(2), np.ones(2), np.ones(len(rows)), (-1.0, 1.0), None)
    return kernel


# Every mechanism is metered.


def test_the_last_crumb_of_a_budget_can_be_drawn_and_no_more(tmp_path):
    with marginals(tmp_path) as kernel:
        kernel.measure((0,), RHO.share(Fraction(1, 10)))
        with pytest.raises(KernelError, match="overdraw"):
            kernel.measure((0,), RHO)
        kernel.select([((0,), np.zeros(3, np.int64), 0, 1)], RHO.share(Fraction(9, 10)))
        for budget in (RHO, EPSILON):
            with pytest.raises(KernelError, match="overdraw"):
                kernel.measure((0,), budget.share(Fraction(1, 10**12)))
        kernel.finish()
    assert [charge.cost for charge in charges(ledger_in(tmp_path))] == [1]


@pytest.mark.parametrize(
    ("paid", "drawn"),
    [
        (RHO.share(Fraction(999, 1000)), RHO),
        (EPSILON, RHO.share(Fraction(1, 1000))),  # Gaussian noise has no pure epsilon
        (replace(RHO, neighbors="replace"), RHO),
        (EPSILON, replace(EPSILON, amount=Fraction(2), records=9)),
    ],
)
def test_a_price_that_is_too_low_buys_nothing(tmp_path, paid, drawn):
    with pytest.raises(KernelError, match="overdraw"):
        totals(aggregates(tmp_path, budget=paid), budget=drawn)


def test_selecting_groups_needs_its_delta_paid(tmp_path):
    with pytest.raises(KernelError, match="overdraw"):
        totals(aggregates(tmp_path, groups=None), budget=RHO.share(Fraction(1, 2)), delta="1e-9")


def test_a_price_cannot_name_a_larger_unit_than_is_bounded(tmp_path):
    totals(aggregates(tmp_path, price=Guarantee.of(PrivacyUnit("household", "who"), RHO)))
    assert [charge.guarantee.unit for charge in charges(ledger_in(tmp_path))] == [PrivacyUnit()]


def test_a_negative_price_gives_no_budget_back(tmp_path):
    marginals(tmp_path, limit=1).__exit__()
    with suppress(*REFUSALS):
        losses = dict.fromkeys(("add-remove", "replace"), Loss(None, -RHO.amount))
        with aggregates(tmp_path, price=Guarantee(PrivacyUnit(), losses)) as kernel:
            kernel.charge("test")
    assert accounts(ledger_in(tmp_path))["wall"]["left"] == 0


def test_a_share_below_zero_pays_for_no_other_draw():
    def misuse(records, folder, seen):
        guesses = [((0,), np.array([45, 45, guess]), 0, 1) for guess in (0, 1)]
        with marginals(folder, records, budget=EPSILON) as kernel:
            for _ in range(20):
                seen.append(kernel.select(guesses, EPSILON.share(Fraction(-1, 10))))
                seen.append(kernel.measure((0,), EPSILON.share(Fraction(1, 10))))

    holds(misuse)


def test_threads_cannot_overdraw_together(tmp_path, monkeypatch):
    real, both, answers = NoiseSource.noisy, threading.Barrier(2), []

    def slow(*arguments):
        with suppress(threading.BrokenBarrierError):
            both.wait(0.5)
        return real(*arguments)

    def measure(_):
        with suppress(KernelError):
            answers.append(kernel.measure((0,), RHO))

    monkeypatch.setattr(NoiseSource, "noisy", slow)
    with marginals(tmp_path) as kernel, ThreadPoolExecutor(2) as pool:
        list(pool.map(measure, range(2)))
    assert len(answers) == 1


def test_a_label_or_a_statistic_serves_once(tmp_path):
    tenth = RHO.share(Fraction(1, 10))
    with aggregates(tmp_path) as kernel, vectors(tmp_path) as sums:
        kernel.charge("test"), sums.charge("test")
        sums.standardise(0, 1, FINE, shorten=False)
        for ask in (
            lambda: kernel.totals([COUNT], tenth, Fraction(0)),
            lambda: kernel.sizes(0, tenth),
            lambda: kernel.quantiles(Statistic("quantile", 0), np.arange(2), tenth),
            lambda: sums.total(False, tenth),
            lambda: sums.sampled_gradient(np.zeros((3, 1)), False, 1, Fraction(1), tenth, 0),
        ):
            ask()
            with pytest.raises(KernelError, match="has been used"):
                ask()


def test_nothing_is_drawn_before_the_charge_or_after_the_finish(tmp_path):
    own, tenth = loaded(tmp_path), RHO.share(Fraction(1, 10))
    for kernel, ask in (
        (marginals(tmp_path, charged=False), lambda k: k.measure((0,), tenth)),
        (aggregates(tmp_path), lambda k: k.totals([COUNT], tenth, Fraction(0))),
        (vectors(tmp_path), lambda k: k.column_sums(tenth)),
    ):
        with pytest.raises(KernelError, match="after the charge"):
            ask(kernel)
        kernel.charge("test"), kernel.finish()
        with pytest.raises(KernelError, match="after the charge"):
            ask(kernel)
        with pytest.raises(KernelError, match="charged once"):
            kernel.charge("test")
    gate = AboveThreshold(own.spec, own.request, 1, Fraction(1))
    gate.charge(TARGETS, None, "test"), gate.finish()
    with pytest.raises(KernelError, match="after the charge"):
        gate.exceeds(np.abs, 0)


def test_a_copy_or_a_fork_has_no_budget_of_its_own(tmp_path, monkeypatch):
    with vectors(tmp_path) as kernel:
        kernel.charge("test")
        for duplicate in (copy.deepcopy, pickle.dumps):
            with pytest.raises(KernelError, match="again"):
                duplicate(kernel)
        with monkeypatch.context() as patch, pytest.raises(KernelError, match="its process"):
            patch.setattr("os.getpid", lambda: 0)
            kernel.column_sums(RHO)
        copy.copy(kernel).column_sums(RHO)
        with pytest.raises(KernelError, match="overdraw"):
            kernel.total(False, RHO)


def test_a_resumed_run_gets_old_answers_and_what_is_left_of_its_charge():
    def misuse(records, folder, seen):
        for where in ("TRUE", "t0_a0 > 0", "t0_a0 > 1"):
            seen.append(totals(aggregates(folder, records, where=where)))
        assert seen[0] == seen[1] == seen[2] and len(charges(ledger_in(folder))) == 1
        higher = Guarantee.of(PrivacyUnit(), RHO.share(Fraction(9)))
        with pytest.raises(KernelError, match="overdraw"):
            totals(aggregates(folder, records, higher), Statistic("count", 0))

    holds(misuse)


def test_a_run_is_not_resumed_for_a_smaller_unit_than_was_charged():
    def misuse(records, folder, seen):
        own = loaded(folder, data=PERSON, limit=1)
        Ledger.at(own.request.ledger).open(own.request)
        with aggregates(folder, records, data=PERSON) as kernel:
            kernel.charge("test")
        seen.append(totals(aggregates(folder, records)))

    holds(misuse, pl.concat([WITH_OUTLIER[[0] * 100], RECORDS]), unit="person")


def test_a_step_is_priced_for_the_sampling_that_it_does(tmp_path):
    step = (np.zeros((3, 1)), False, 1.0)
    price = Schedule(Fraction(1, 100), 2).price(RHO)
    with vectors(tmp_path, price=price) as kernel:
        kernel.charge("test"), kernel.standardise(0, 1, FINE, shorten=False)
        kernel.sampled_gradient(*step, Fraction(1, 100), RHO, 0)
        for number, rate in enumerate((Fraction(1), Fraction(1, 50), Fraction(2)), 1):
            with pytest.raises(KernelError, match="overdraw"):
                kernel.sampled_gradient(*step, rate, RHO, number)
        with pytest.raises(KernelError, match="another unit"):
            kernel.column_sums(EPSILON)


# SQL's compiler is not believed.


@pytest.mark.parametrize(
    "fragment",
    [
        "(SELECT max(t0_a0) FROM t0)",
        "t0_a0 IN (FROM t0)",
        "sum(t0_a0) OVER ()",
        "row_number() OVER ()",
        "lag(t0_a0) OVER ()",
        "max(t0_a0)",
        "t0_person",
        "t0_own",
        "t0.weight",
        "rowid",
        "t0",
        "#1",
        '"t0_person"',
        "random()",
        "error('x')",
        "repeat('x', t0_a0)",
        "1 AS DOUBLE)), (t0_a0",
        "1) + (1",
        "1 -- '\n + t0_person -- '",
        "1 /* ' */ + t0_person /* ' */",
        "E'\\'' = t0_person OR ''''",
        "$$'$$ = t0_person OR $$'$$",
        "1; SELECT 1",
    ],
)
def test_only_an_expression_on_one_row_is_taken(tmp_path, fragment):
    scalars, public = (Scalar(fragment, "DOUBLE"),), {"t1": pl.DataFrame({"t1_c0": [1.0]})}
    for changes in (
        {"where": fragment},
        {"keys": scalars},
        {"values": scalars},
        {"values": (Scalar("1", f"DOUBLE)) + ({fragment}"),)},
        {"joins": (Join("t1", False, (("t1_c0", "t0_a0"),), fragment),), "public": public},
        {"joins": (Join("t1", False, (("t1_c0", fragment),), "TRUE"),), "public": public},
    ):
        with pytest.raises(KernelError, match="no expression on one row"):
            aggregates(tmp_path, data=PERSON, **changes)
    assert not charges(ledger_in(tmp_path))


def test_a_subquery_or_a_stage_cannot_leave_its_owner(tmp_path):
    one, x = Scalar("1", "DOUBLE"), {"t5_c0": Scalar("t0_a0", "DOUBLE")}
    public = {"t1": pl.DataFrame({"t1_c0": [1.0]})}
    through_public = Rows("t1", (Join("t5", False, (), "TRUE"),))
    for changes in (
        {"lookups": (Lookup("t9_e0", Rows("t0"), "count", one),)},  # It would be tied to itself.
        {"lookups": (Lookup("t9_e0", through_public, "count", one),), "copies": {"t5": "t0"}},
        {"lookups": (Lookup("t0_person", Rows("t1"), "count", one),)},
        {"stages": (Stage("t0", Rows("t0"), x, {}),)},
        {"stages": (Stage("t1", Rows("t0"), x, {}),)},
        {"stages": (Stage("t5", Rows("t1"), {"t5_c0": one}, {}),)},
        {"stages": (Stage("t5", Rows("t0"), {"person": one}, {}),)},
    ):
        with pytest.raises(KernelError):
            aggregates(tmp_path, data=PERSON, public=public, **changes)

    def misuse(records, folder, seen):
        """Nothing ties this subquery to the outer row, so the kernel must."""
        others = Lookup("t9_e0", Rows("t5", where=("t5_a0 = 2",)), "count", one)
        tables = {"lookups": (others,), "copies": {"t5": "t0"}}
        seen.append(totals(aggregates(folder, records, data=PERSON, where="t9_e0 > 0", **tables)))

    holds(misuse, unit="person")


@pytest.mark.parametrize(
    "test",
    [
        "CAST(t0_a0 AS DOUBLE) = 'x'",
        "CAST(CAST(t0_a0 AS DOUBLE) * 3000000000 * 3000000000 AS BIGINT) > 0",
        "(CAST(t0_a0 AS DOUBLE) = CAST('2.0' AS DOUBLE)) AND CAST('x' AS DOUBLE) IS NULL",
    ],
)
def test_an_error_for_one_record_stays_null(test):
    holds(
        lambda records, folder, seen: seen.append(totals(aggregates(folder, records, where=test)))
    )


def test_no_expression_sees_a_persons_number():
    """People are numbered as they come. This sum overflows for all but the first forty."""
    fragment = f"{2**63 - 40} + t0_person IS NOT NULL"

    def misuse(records, folder, seen):
        seen.append(totals(aggregates(folder, records, data=PERSON, where=fragment)))

    holds(misuse, unit="person")


@pytest.mark.parametrize(
    "keys",
    [[2.0, 2.0], [0.0, -0.0], [None, None], [2**53, 2**53 + 1]],
    ids=str,
)
def test_a_row_counts_in_one_of_the_listed_groups(keys):
    def misuse(records, folder, seen):
        groups = pl.DataFrame({"k0": pl.Series(keys, dtype=None if keys[0] else pl.Float64)})
        key = Scalar(f"CASE WHEN t0_a0 = 2 THEN {int(keys[0] or 0)} ELSE 5 END", "DOUBLE")
        key = Scalar("nullif(t0_a0, 2)", "DOUBLE") if keys[0] is None else key
        seen.append(totals(aggregates(folder, records, keys=(key,), groups=groups)))

    holds(misuse)


@pytest.mark.parametrize(
    ("column", "equal"),
    [
        ([2.0, 2.0], "t0_a0"),
        ([0.0, -0.0], "t0_a0 - 2"),
        ([np.nan, -np.nan], "CASE WHEN t0_a0 = 2 THEN 'nan' END"),
        ([1.0, 2.0], None),
    ],
    ids=str,
)
def test_a_record_matches_one_row_of_a_public_table(tmp_path, column, equal):
    join = Join("t1", False, (("t1_c0", equal),) if equal else (), "TRUE")
    with pytest.raises(KernelError, match="several rows"):
        aggregates(tmp_path, joins=(join,), public={"t1": pl.DataFrame({"t1_c0": column})})


def test_a_public_table_cannot_name_the_kernels_columns(tmp_path):
    join = Join("t1", False, (("t1_c0", "t0_a0"),), "TRUE")
    for name in ("weight", "t1_person", "t1_own"):
        public = {"t1": pl.DataFrame({"t1_c0": [2.0], name: [1000]})}
        with pytest.raises(KernelError):
            aggregates(tmp_path, joins=(join,), public=public)


def test_a_statistic_is_clamped_to_the_grid_that_it_names():
    def misuse(records, folder, seen):
        kernel = aggregates(folder, records, values=(Scalar("pow(t0_a0, 900)", "DOUBLE"),))
        seen.append(totals(kernel, Statistic("sum", 0, Grid(2.0**-30, 0, 1))))

    holds(misuse)
    for grid in ((1, 0, 2**40), (1, 5, 5), (0, 0, 1), (np.nan, 0, 1)):
        with pytest.raises(KernelError):
            Grid(*grid)


@pytest.mark.parametrize("kind", ["sum", "sizes"])
def test_the_count_of_a_row_is_no_value_of_its_records(kind):
    """A row that stands for 512 records has another weight once one more joins them."""

    def misuse(records, folder, seen):
        with aggregates(folder, records, data={"count": "n"}) as kernel:
            kernel.charge("test")
            if kind == "sum":
                seen.append(kernel.totals([Statistic("sum", None, Grid(1025.0))], RHO, Fraction(0)))
            else:
                seen.append(kernel.sizes(None, RHO))

    holds(misuse, *(pl.DataFrame({"x": [0], "n": [n]}) for n in (513, 512)))


def test_records_are_read_by_the_specs_own_key_and_count(tmp_path):
    declared = relations(loaded(tmp_path, data=PERSON), RECORDS)
    for change in ({"key": None}, {"key": "x"}, {"count_column": "x"}):
        with pytest.raises(KernelError, match="own key"):
            PrivateTables(
                declared._replace(private=[declared.private[0]._replace(**change)])
            ).read()
    with pytest.raises(KernelError, match="not valid"):
        aggregates(tmp_path, data=PERSON, bounds=ContributionBounds(1, 0, 1))


@pytest.mark.parametrize("name", ["records.csv", "given.csv", "calls.csv"])
def test_no_private_file_is_read_as_a_published_one(tmp_path, name):
    for own in ("records.csv", "given.csv", "calls.csv"):
        RECORDS.write_csv(tmp_path / own)
    own = loaded(tmp_path, data=PERSON | {"path": str(tmp_path / "records.csv")})
    calls = PrivateRelation("t1", Source(path=str(tmp_path / "calls.csv")), "who", None, ())
    declared = relations(own, tmp_path / "given.csv", calls)
    with pytest.raises(REFUSALS):
        PrivateTables(declared).read_published(declared.private[0]._replace(given=tmp_path / name))


# Nor is a release's plan.


class Seen(list):
    """A store that keeps whatever the kernel writes to it."""

    def __init__(self, parts):
        self.missing_parts = lambda: parts

    def __getattr__(self, _):
        return lambda name, values: self.append((name, values.tolist()))


@contextmanager
def release(folder, tables, change=None, asking=lambda asked: asked):
    """Yield a charged release. `change` alters its study, and `asking` its questions."""
    study = Study(folder)
    study.spec |= {
        "privacy": {"rho": 1.0, "neighbors": "add-remove"},
        "invariants": [],
        "bounds": [],
    }
    levels = dict.fromkeys(["all", *LEVELS, "ward"], 1)
    study.spec["budget"] = {
        "levels": levels,
        "queries": {n: {"detailed": 1} for n in ["all", *LEVELS]},
    }
    if change:
        change(study)
    study.records, study.homes = tables if isinstance(tables, tuple) else (tables, None)
    own = load_spec(study.write()).paid_by(study.ledger)
    facts, out = read_facts(own), folder / "out"
    plan = Measurements.within_budget(out, facts, own.request.budget, "run")
    with (
        PrivateCounts(facts, own.request, asking(plan.all_questions)) as kernel,
        workers(False) as pool,
    ):
        kernel.read(Reading(folder, None, lambda _: pool, None, out))
        kernel.charge("test", [])
        yield kernel, plan


def measured(kernel, plan, parts=None):
    stores = {name: Seen(parts or own.parts) for name, own in plan.histograms.items()}
    kernel.measure_dense(stores)
    return {name: sorted(own, key=repr) for name, own in stores.items()}


def of_people(**changes):
    return lambda asked: asked._replace(parts={PEOPLE: asked.parts[PEOPLE]._replace(**changes)})


def sparse(study):
    study.spec["budget"] = {"sparse_from": "town"}


CENSUS = Study(Path()).records
WITH_ONE_MORE = pl.concat([CENSUS, CENSUS[:1]])


def test_noise_that_is_too_narrow_is_refused_for_free(tmp_path):
    def for_one_row(study):
        study.spec["data"] |= {"id": "who", "max_rows": 3}

    narrow = [[DiscreteGaussian(Fraction(2))]] * 4  # enough for one record
    with release(tmp_path / "one", CENSUS, None, of_people(dense=narrow, areas={})):
        assert len(charges(ledger_in(tmp_path / "one"))) == 1
    for change, asking in (
        (for_one_row, of_people(dense=narrow, areas={})),
        (None, of_people(dense=narrow, areas={"ward": DiscreteGaussian(Fraction(10**9))})),
        (None, of_people(sparse={3: DiscreteGaussian(Fraction(10**9))})),
    ):
        with pytest.raises(KernelError, match="narrow"), release(tmp_path, CENSUS, change, asking):
            pass
    assert not charges(ledger_in(tmp_path))


def test_noise_of_a_negative_variance_pays_for_nothing():
    def misuse(records, folder, seen):
        narrow, unused = DiscreteGaussian(Fraction(1, 100)), DiscreteGaussian(Fraction(-1, 99))
        asking = of_people(dense=[[], [], [], [narrow]], areas={}, sparse={2: unused})
        with release(folder, records, None, asking) as (kernel, plan):
            seen.append(measured(kernel, plan, plan.parts[-1:]))

    holds(misuse, WITH_ONE_MORE, CENSUS)


@pytest.mark.parametrize(
    ("edges", "parts"),
    [
        (None, [Part(3, range(24)), Part(3, range(1, 24))]),
        (None, [Part(3, range(12))]),
        ([0, 24, 1, 24], [Part(3, range(24)), Part(3, range(1, 24))]),
    ],
)
def test_the_parts_of_a_level_cannot_overlap(tmp_path, edges, parts):
    asking = of_people(edges=[[0, 1], [0, 2], [0, 6], edges or [0, 24]])
    with (
        release(tmp_path, CENSUS, None, asking) as own,
        pytest.raises(KernelError, match="overlap"),
    ):
        measured(*own, parts)


@pytest.mark.parametrize("shift", [0, -4], ids=["by the same name", "counted from the end"])
def test_a_part_that_is_asked_for_twice_has_the_same_noise(shift):
    def misuse(records, folder, seen):
        with release(folder, records) as (kernel, plan):
            again = [replace(part, depth=part.depth + shift) for part in plan.parts]
            seen.append(measured(kernel, plan, plan.parts + again))

    holds(misuse, WITH_ONE_MORE, CENSUS)


def cells_of(kernel, units, chosen, kind=np.int64):
    found, choice = [], tuple(np.array(chosen, kind).T)
    level = Sparse(lambda _: choice, lambda _, values: found.append(values.tolist()))
    kernel.measure_cells("", [Tile(3, range(6), units)], level)
    return found


def test_a_chosen_cell_lies_in_its_table(tmp_path):
    with release(tmp_path, CENSUS, sparse) as (kernel, plan):
        measured(kernel, plan)
        assert cells_of(kernel, range(24), [(5, 3)]) == cells_of(kernel, range(4, 8), [(1, 3)])
        for chosen in ((0, 12), (0, -1), (-1, 0), (4, 0)):
            with pytest.raises(KernelError, match="outside"):
                cells_of(kernel, range(4), [chosen])


def test_cells_in_a_narrow_type_do_not_share_their_noise():
    """Past 256 places, the place of a cell would wrap around to that of another."""

    def misuse(records, folder, seen):
        with release(folder, records, sparse) as (kernel, plan):
            measured(kernel, plan)
            for units in (range(4), range(20, 24)):
                seen.append(cells_of(kernel, units, [*np.ndindex(4, 12)], np.uint8))

    holds(misuse, WITH_ONE_MORE, CENSUS)


def test_a_release_is_drawn_once_and_only_when_it_is_paid_for(tmp_path):
    with release(tmp_path, CENSUS) as (kernel, plan):
        first = measured(kernel, plan)
        with pytest.raises(KernelError, match="has been used"):
            measured(kernel, plan)
    with release(tmp_path, CENSUS) as (kernel, plan):
        assert measured(kernel, plan) == first
        kernel.finish()
    with pytest.raises(REFUSALS), release(tmp_path, CENSUS) as own:
        measured(*own)
    assert len(charges(ledger_in(tmp_path))) == 1


def other_queries(study):
    study.spec["budget"]["queries"]["block"] = {"group": 1}


def other_wards(study):
    study.blocks = study.blocks.with_columns(pl.col("ward").reverse())


def other_towns(study):
    """A block moves to the next town, and keeps its place among all blocks."""
    study.blocks[3, "town"], study.blocks[3, "block"] = "02", "000"


@pytest.mark.parametrize("change", [other_queries, other_wards, other_towns])
def test_a_resumed_release_never_puts_its_noise_on_other_counts(change):
    def misuse(records, folder, seen):
        with release(folder, records) as own:
            seen.append(measured(*own))
        if change is other_towns:
            is_moved = (pl.col("region") + pl.col("town") + pl.col("block")) == "North01004"
            records = records.with_columns(
                town=pl.when(is_moved).then(pl.lit("02")).otherwise("town"),
                block=pl.when(is_moved).then(pl.lit("000")).otherwise("block"),
            )
        with release(folder, records, change) as own:
            seen.append(measured(*own))

    holds(misuse, WITH_ONE_MORE, CENSUS)


def test_a_release_without_a_run_does_not_draw_afresh_for_free():
    def misuse(records, folder, seen):
        for _ in range(2):
            with release(folder, records, None, lambda asked: asked._replace(run=None)) as own:
                seen.append(measured(*own))

    holds(misuse, WITH_ONE_MORE, CENSUS)


def test_a_resumed_release_publishes_no_invariant_that_the_ledger_lacks(tmp_path):
    def with_invariants(*tables):
        def change(study):
            study.spec["privacy"]["neighbors"] = "replace"
            study.spec["invariants"] = [{"table": own, "level": "block"} for own in tables]

        return change

    with release(tmp_path, CENSUS, with_invariants()):
        pass
    published = []
    with suppress(*REFUSALS), release(tmp_path, CENSUS, with_invariants(["group"])) as own:
        published = [name for name, _ in measured(*own)[PEOPLE] if name == 0]
    assert len(published) <= len(accounts(ledger_in(tmp_path))["study"]["invariants"])


@pytest.mark.parametrize("cumulative", [0, -9])
def test_a_person_is_in_one_count_of_sizes_however_they_are_laid_out(tmp_path, cumulative):
    def linked(study):
        link(study).spec["households"] |= {"shares": {"sizes": 1000}}

    def misuse(tables, folder, seen):
        with release(folder, tables, linked, lambda q: q._replace(cumulative=cumulative)) as own:
            seen.append(measured(*own))

    study = link(Study(tmp_path))
    others = study.records, study.homes
    holds(misuse, with_household(others, ["alone"], NORTH, 1), others)


# Questions and streams.


@pytest.mark.parametrize("threshold", [-1e6, 1e6])
def test_a_full_disk_does_not_tell_a_yes_from_a_no(monkeypatch, threshold):
    """Otherwise an error for each yes, and none for a no, would answer questions without end."""
    vector = models.SparseVector(TARGETS, cutoff=1, epsilon=9, account="wall")
    assert not vector.above(np.abs, 1e6)

    def full(*_):
        raise StorageError("the disk is full")

    with monkeypatch.context() as patch, pytest.raises(StorageError):
        patch.setattr(Journal, "add", full)
        vector.above(np.abs, threshold)
    assert vector.above(np.abs, -1e6) and not vector.left


def test_killed_questions_go_on_only_with_the_same_contribution_bound():
    """The threshold of the first attempt has noise for one row, and the second has fifty."""

    def misuse(rows, folder, seen):
        ids = np.minimum(np.arange(len(rows)), 60)
        for most in (1, 50):
            own = loaded(folder, EPSILON, {"id": "who", "max_rows": most})
            with AboveThreshold(own.spec, own.request, 1, Fraction(1)) as gate:
                gate.charge(rows, ids, "test")
                seen.append(gate.exceeds(np.abs, 10**6 * ONE))

    holds(misuse, np.ones(110), np.ones(60), "person")


def test_a_threshold_at_the_end_of_the_integers_does_not_show_the_sum():
    def misuse(rows, folder, seen):
        own = loaded(folder, EPSILON)
        with AboveThreshold(own.spec, own.request, 9, Fraction(1)) as gate:
            gate.charge(rows, None, "test")
            seen.append(gate.exceeds(np.abs, 61 * ONE - 2**63))

    holds(misuse, np.ones(61), np.ones(60))


def test_a_schedule_sees_no_noise_that_is_then_forgotten():
    """It fails once it has seen a period, and is tried again with another share."""

    def misuse(count, folder, seen):
        streams.start("s", epsilon=1, window=1, periods=2, ledger=ledger_in(folder))
        given = Periods(pl.DataFrame({"period": [1], "count": [count]}), Source(), 2)
        for attempt in range(5):

            def schedule(last, share=1 - Fraction(attempt, 100)):
                if last is not None:
                    seen.append(last.noisy)
                    raise ZeroDivisionError
                return share

            with suppress(ZeroDivisionError):
                stream_kernel.add(Ledger.at(ledger_in(folder)), "s", given, lambda _: schedule)

    def run(count, folder):
        misuse(count, folder, seen := [])
        return seen, None

    replay(run, 5, {"add-remove": 4}, "window")


# No exact value can be had.

CANARY = 7_654_321


def reachable(value, depth=4):
    """Yield all that public attributes, containers and the bases of arrays lead to."""
    yield value
    if (
        not depth
        or callable(value)
        or isinstance(value, str | bytes | int | float | Fraction | Path)
    ):
        return
    if isinstance(value, np.ndarray):
        inner = [value.base]
    elif isinstance(value, pl.DataFrame):
        inner = [column.to_numpy() for column in value]
    elif isinstance(value, dict):
        inner = [*value.items()]
    elif isinstance(value, tuple | list):
        inner = value
    else:
        inner = [getattr(value, name) for name in dir(value) if not name.startswith("_")]
    for own in inner:
        yield from reachable(own, depth - 1)


def every_answer(records, folder):
    """Return each mechanism, with what each of its public methods gives."""
    share, rows = RHO.share(Fraction(1, 20)), records.select("x", y="x").to_numpy().astype(float)
    own, weights = loaded(folder), np.zeros((3, 1))
    price = Guarantee.of(PrivacyUnit(), RHO)
    price = replace(
        price, losses={n: loss + Loss(delta=Fraction(1, 10**6)) for n, loss in price.losses.items()}
    )
    census = CENSUS if len(records) == len(RECORDS) else WITH_ONE_MORE
    with release(folder, census, lambda study: (sparse(study), study.spec.update(name="wall"))) as (
        counts,
        plan,
    ):
        found = {
            counts: {
                "measure_dense": measured(counts, plan),
                "measure_cells": cells_of(counts, range(24), [(0, 0)]),
            }
        }
    calls = {
        marginals(folder, records, charged=False): {
            "charge": ("test",),
            "derive": ({0: 1}, np.array([1]), np.arange(2)),
            "measure": ((0,), share),
            "select": ([((0,), np.zeros(3, np.int64), 0, 1)] * 2, share),
        },
        aggregates(folder, records, price, groups=None): {
            "charge": ("test",),
            "totals": ([COUNT], share, Fraction(1, 10**6)),
            "sizes": (0, share),
            "quantiles": (Statistic("quantile", 0), np.arange(2), share),
        },
        vectors(folder, rows): {
            "weigh": (np.full(len(rows), 0.5),),
            "charge": ("test",),
            "total": (True, share),
            "column_sums": (share,),
            "choose_norm": (np.zeros(2), np.ones(2), np.array([FINE, 2 * FINE]), 1, share),
            "standardise": (0, 1, FINE, False),
            "products": (share,),
            "target_products": (0, 1, (share, share)),
            "balanced_gradient": (weights, 0.5, share, 0),
            "curvature": (weights, 0.5, True, share),
        },
        AboveThreshold(own.spec, own.request, 1, Fraction(1, 2)): {
            "charge": (rows[:, 0], None, "test"),
            "exceeds": (np.abs, 0),
            "noisy_sum": ("sum", share),
        },
    }
    for kernel, methods in calls.items():
        found[kernel] = {name: getattr(kernel, name)(*given) for name, given in methods.items()}
    return found


def test_whatever_a_mechanism_shows_is_the_same_for_a_neighbour():
    def run(records, folder):
        found = every_answer(records, folder)
        for kernel, answers in found.items():
            answers |= {"guarantee": kernel.guarantee(), "finish": kernel.finish()}
        public = {name for kernel in found for name in dir(kernel) if not name.startswith("_")}
        # Other tests call these. A new method must be added to one of them, or above.
        elsewhere = {"read", "sampled_gradient", "forget", "count_earlier", "has_invariant"}
        assert public - {n for own in found.values() for n in own} == elsewhere | {
            "check",
            "left",
            "price",
            "resumes",
        }
        values = (own for pair in found.items() for part in pair for own in reachable(part))
        return [
            own for own in values if isinstance(own, np.ndarray | int | float | Fraction | str)
        ], None

    assert replay(run, WITH_OUTLIER, {"add-remove": RECORDS})["add-remove"] > 0


def test_only_the_declared_invariants_can_be_compared_with_a_guess(tmp_path):
    def with_total(study):
        study.spec["privacy"]["neighbors"] = "replace"
        study.spec["invariants"] = [{"table": [], "level": "all"}]

    with release(tmp_path, CENSUS, with_total) as (kernel, _):
        for total in (len(CENSUS), len(CENSUS) + 1):
            guess = lambda _, total=total: ([0], [0], [total])  # noqa: E731
            assert kernel.has_invariant(0, guess) == (total == len(CENSUS))
        with pytest.raises(IndexError):
            kernel.has_invariant(1, guess)
        with pytest.raises(KernelError, match="finished release"):
            kernel.count_earlier(None, tmp_path)


def spellings_of_the_canary():
    whole, number = np.int64(CANARY), np.float64(CANARY)
    return str(CANARY).encode(), b"tweety", whole.tobytes(), number.tobytes()


def assert_no_canary(published):
    assert published
    for name, content in published.items():
        if name.endswith(".parquet"):
            content += pl.read_parquet(content).write_csv().encode()
        assert not any(
            own in content.lower() or own in content for own in spellings_of_the_canary()
        ), name


@pytest.mark.parametrize("name", MODELS)
def test_no_canary_is_in_a_model_or_its_ledger(tmp_path, name):
    features, ids = np.vstack((FEATURES, [CANARY, 0])), [*range(60), "tweety"]
    terms = {"account": "wall", "rho": 1e-3, "ledger": tmp_path / "ledger.sqlite"}
    model = getattr(models, name.split()[0])(bounds=(-1e7, 1e7), **MODELS[name], **terms)
    model.fit(features, np.r_[TARGETS, 2], ids)
    assert_no_canary(
        {"model": pickle.dumps(model), "text": repr(vars(model)).encode(), **files(tmp_path)}
    )


@pytest.mark.parametrize("window", [None, 3])
def test_no_canary_is_in_a_streams_output_or_its_ledger(tmp_path, window):
    ledger = tmp_path / "ledger.sqlite"
    streams.start("s", epsilon=1e-6, periods=4, window=window, ledger=ledger)
    counts = pl.DataFrame({"period": [1], "count": [CANARY], "note": "tweety"})
    streams.add("s", counts, tmp_path / "out.csv", through=4, ledger=ledger)
    streams.show("s", tmp_path / "out.parquet", ledger=ledger)
    assert_no_canary({n: own for n, own in files(tmp_path).items() if ".keys" not in n})


@pytest.mark.parametrize("question", [{"values": ["yes", "no"]}, {"bounds": (0, 1e7)}])
def test_no_canary_is_in_a_file_of_local_reports(tmp_path, question):
    answers = ["yes", "no"] if "values" in question else [CANARY, 0]
    pl.DataFrame({"tweety": CANARY, "who": "tweety", "answer": answers}).write_csv(
        tmp_path / "tweety.csv"
    )
    (out := tmp_path / "out").mkdir()
    local.randomize(
        tmp_path / "tweety.csv", local.Survey(epsilon=1, **question), "answer", out / "reports"
    )
    assert_no_canary(files(out))


# Nothing outside the kernel reaches records or noise.


def tool(name, *arguments, folder):
    if not (program := shutil.which(name, path=Path(sys.executable).parent) or shutil.which(name)):
        pytest.skip(f"needs {name}")
    environment = os.environ | {"PYTHONPATH": str(folder / "src"), "COLUMNS": "999"}
    return subprocess.run(
        [program, *arguments], cwd=folder, env=environment, capture_output=True, text=True
    )


@pytest.fixture
def project(tmp_path):
    shutil.copytree(ROOT / "src", tmp_path / "src", ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    return tmp_path


def test_a_new_module_cannot_import_records_or_noise(project):
    contracts = tomllib.loads((project / "pyproject.toml").read_text())["tool"]["importlinter"][
        "contracts"
    ]
    protected = {name for own in contracts for name in own.get("protected_modules", ())}
    kernel = ("noise", "noise.stream", "records.tables", "session", "vault", "journal", "measurer")
    protected |= {
        "secrets",
        "noisewall.io.table",
        *(f"noisewall.privacy.{name}" for name in kernel),
    }
    expected = []
    for number, name in enumerate(sorted(protected)):
        for package in ("noisewall", "noisewall.sql"):
            (project / "src" / package.replace(".", "/") / f"new{number}.py").write_text(
                f"import {name}\n"
            )
            expected.append(f"{package}.new{number} -> {name} ")
    checked = tool("lint-imports", "--no-cache", folder=project)
    assert checked.returncode == 1
    assert [line for line in expected if line not in checked.stdout] == []


@pytest.mark.parametrize(
    ("line", "rule"),
    [
        ("import random", "TID251"),
        ("from os import urandom", "TID251"),
        ("from polars import read_csv", "TID251"),
        ("def peek(kernel):\n    return kernel._frames", "SLF001"),
    ],
)
def test_a_new_module_cannot_reach_around_the_kernel(tmp_path, line, rule):
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    (path := tmp_path / "src" / "noisewall" / "sql" / "new.py").parent.mkdir(parents=True)
    path.write_text(f"{line}\n")
    checked = tool("ruff", "check", "--no-cache", "src", folder=tmp_path)
    assert checked.returncode == 1 and rule in checked.stdout
