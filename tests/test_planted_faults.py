"""Faults of different kinds, planted in the kernel. The replay harness must catch each one."""

import tempfile
from collections import deque
from dataclasses import replace
from fractions import Fraction
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import neighbours
from noisewall.privacy import statistics
from noisewall.privacy.budget import Budget, count_sensitivities
from noisewall.privacy.distributions import TwoSidedGeometric
from noisewall.privacy.guarantee import Guarantee
from noisewall.privacy.ledger import Ledger
from noisewall.privacy.mechanisms import aggregates, counts, marginals, streams, vectors
from noisewall.privacy.mechanisms.sparse_vector import AboveThreshold
from noisewall.privacy.noise import NoiseSource
from noisewall.privacy.records import amounts, coding, histograms, households, row_bounds
from noisewall.privacy.session import MeteredSession
from noisewall.privacy.statistics import Grid
from noisewall.privacy.vector_sums import VectorSums
from noisewall.streams.tracking import Tracker
from replay import BrokenGuaranteeError
from support import Study

RHO, EPSILON = ({unit: 2.0, "neighbors": "add-remove"} for unit in ("rho", "epsilon"))
FAULTS = []


def planted_in(case, caught_as):
    def register(plant):
        FAULTS.append(pytest.param(plant, case, caught_as, id=plant.__name__))
        return plant

    return register


def wrap(patch, owner, name, wrapper):
    """The wrapper gets the real function first."""
    real = getattr(owner, name)
    patch.setattr(owner, name, lambda *given, **named: wrapper(real, *given, **named))


def people():
    with tempfile.TemporaryDirectory() as folder:
        return neighbours.release(Study(Path(folder)), RHO, max_rows=3)


def whole_households():
    with tempfile.TemporaryDirectory() as folder:
        return neighbours.households(Study(Path(folder)), RHO, "household")


def people_in_households():
    with tempfile.TemporaryDirectory() as folder:
        return neighbours.households(Study(Path(folder)), RHO, "linked")


def one_column_in_two_types():
    sql = "SELECT shop, SUM(items), AVG(CAST(items AS DOUBLE)) FROM data GROUP BY shop"
    return neighbours.query(sql, RHO)


def capped_counts():
    sql = "SELECT shop, COUNT(*) FROM data GROUP BY shop"
    return neighbours.query(sql, EPSILON, {"max_rows": 1}, rows=20)


def selected_groups():
    sql = "SELECT town, COUNT(*) FROM data GROUP BY town"
    return neighbours.query(sql, EPSILON, {"max_rows": 6}, rows=6)


def median():
    return neighbours.query("SELECT MEDIAN(paid) FROM data", RHO)


def weighted_amounts():
    with tempfile.TemporaryDirectory() as folder:
        bounds = {"low": 0, "high": 1000}
        return neighbours.amounts(Study(Path(folder)), RHO, bounds, (1e9, 0), weights=(900, 1))


def synthesis():
    return neighbours.synthesis("mst", RHO, columns=2)


def model(name, **options):
    pytest.importorskip("sklearn")
    return neighbours.model(name, RHO, **options)


def regression():
    return model("LinearRegression")


def descent():
    return model("SGDRegressor", max_rows=4)


def sparse_vector():
    return neighbours.questions(False, EPSILON, [(1, False), (0, True), (0, True)], 2)


def holdout():
    return neighbours.questions(True, EPSILON, [(0, False), (0, True)], 2)


def running_totals():
    return neighbours.stream({"epsilon": 1}, periods=900)


def greedy_window():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Tracker, "wanted", lambda _: Fraction(1, 2))
        return neighbours.stream({"epsilon": 1}, window=6)


@planted_in(one_column_in_two_types, r"rho = \S+e\+1\d is lost")
def summed_on_one_grid_and_noised_for_another(patch):
    """As in the first release, where the grid of a double served a sum of whole numbers."""
    meant = {}

    def totals(real, kernel, asked, *rest):
        fine = Grid(2.0**-26, -(2**27), 9 * 2**26)
        summed = [own._replace(grid=fine) if own.on_grid else own for own in asked]
        meant.update(zip(summed, asked, strict=True))
        return real(kernel, summed, *rest)

    def noisy(real, kernel, statistic, *rest):
        return real(kernel, meant[statistic], *rest)

    wrap(patch, aggregates.PrivateAggregates, "totals", totals)
    wrap(patch, aggregates.PrivateAggregates, "_noisy", noisy)


@planted_in(synthesis, "lost under replace")
def sensitivity_of_the_wrong_relation(patch):
    added = count_sensitivities(1)["add-remove"]
    patch.setattr(
        marginals, "count_sensitivities", lambda _: {"add-remove": added, "replace": added}
    )


@planted_in(people, "is lost")
def no_contribution_bounding(patch):
    patch.setattr(histograms, "kept_of_each", lambda one, two, values, counts, most: counts)


@planted_in(capped_counts, "is lost")
def bounding_that_depends_on_other_units(patch):
    def kept_counts(real, owners, columns, *rest):
        hashes = (columns[0].hash(len(owners)) // 2).cast(pl.Int64)
        return real(owners, [hashes, *columns[1:]], *rest)

    wrap(patch, row_bounds, "kept_counts", kept_counts)


@planted_in(people, "is lost")
def two_spellings_of_a_key_as_two_people(patch):
    patch.setattr(coding, "unit_keys", lambda values, exact: values.cast(pl.String))


@planted_in(regression, "is lost")
def no_clamping(patch):
    def weighted(real, sums, rows, weights, longest):
        return real(sums, rows, weights, 2**33)[0], sums.sensitivities(longest)

    wrap(patch, VectorSums, "weighted", weighted)


@planted_in(whole_households, "serves two draws")
def one_label_for_two_tables(patch):
    wrap(patch, counts, "Measurer", lambda real, *given: real(*given[:-1], prefix=""))


@planted_in(synthesis, "the same secret")
def a_secret_that_is_not_fresh(patch):
    patch.setattr(NoiseSource, "fresh", lambda: NoiseSource(bytes(32)))


@planted_in(capped_counts, "0 is charged")
def a_refund_of_what_was_drawn(patch):
    def finish(real, ledger, run, drawn):
        real(ledger, run, Guarantee.nothing(drawn.unit, drawn.neighbors))

    wrap(patch, Ledger, "finish", finish)


@planted_in(synthesis, "before the charge")
def noise_without_a_charge(patch):
    patch.setattr(Ledger, "charge", lambda *_: None)


@planted_in(capped_counts, "rho = . is lost")
def too_much_credit_for_a_pure_epsilon(patch):
    def of_noise(real, *given):
        cost = real(*given)
        halved = {n: replace(own, unsampled_rho=own.rho / 2) for n, own in cost.losses.items()}
        return replace(cost, losses=halved)

    wrap(patch, Guarantee, "of_noise", of_noise)


@planted_in(selected_groups, "delta = ")
def a_threshold_for_one_group_of_a_person(patch):
    patch.setattr(
        aggregates, "threshold", lambda noise, delta, _: statistics.threshold(noise, delta, 1)
    )


@planted_in(selected_groups, "not those above the threshold")
def groups_selected_by_their_exact_counts(patch):
    def above_threshold(source, groups, noise, least):
        return groups.filter(pl.col("people") >= least).drop("people")

    patch.setattr(aggregates, "above_threshold", above_threshold)


@planted_in(whole_households, "is lost")
def a_households_cap_ignored(patch):
    patch.setattr(households, "_within_cap", lambda population, cap: population.people)


@planted_in(people_in_households, "is lost")
def a_join_that_forgets_the_other_members(patch):
    def sensitivities(real, spec):
        return real(spec) | {"joined": count_sensitivities(1)}

    wrap(patch, households, "sensitivities", sensitivities)


@planted_in(greedy_window, "epsilon = 3 is lost")
def the_shares_of_a_window_not_enforced(patch):
    patch.setattr(streams, "deque", lambda shares: deque(shares[:1]))


@planted_in(running_totals, "is lost")
def a_trees_levels_forgotten(patch):
    patch.setattr(streams, "count_sensitivities", lambda rows, counts: count_sensitivities(rows))


@planted_in(median, "is lost")
def an_exponential_mechanism_without_its_factor_of_two(patch):
    wrap(patch, Budget, "rate_for", lambda real, *given: 2 * real(*given))


@planted_in(descent, "taken at the rate 1")
def unsampled_steps_priced_as_sampled(patch):
    def on_all_rows(real, kernel, weights, classifies, clip, rate, *rest):
        with patch.context() as inner:
            wrap(inner, vectors, "sampled_cost", lambda real, unit, step, _: real(unit, step, rate))
            return real(kernel, weights, classifies, clip, Fraction(1), *rest)

    wrap(patch, vectors.PrivateVectors, "sampled_gradient", on_all_rows)


@planted_in(descent, "taken at the rate")
def rows_sampled_in_place_of_people(patch):
    def owners_of(real, number, *rest):
        return np.where(real(number, *rest) < 0, -1, np.arange(number))

    wrap(patch, vectors, "owners_of", owners_of)


@planted_in(descent, "the lots of others")
def one_lot_for_everyone(patch):
    wrap(patch, vectors, "owners_of", lambda real, *given: np.minimum(real(*given), 0))


@planted_in(regression, "published differs")
def an_exact_value_in_the_output(patch):
    def total(real, kernel, of_targets, budget):
        noisy = real(kernel, of_targets, budget)
        return kernel._targets.sum() if of_targets else noisy

    wrap(patch, vectors.PrivateVectors, "total", total)


@planted_in(synthesis, "terms of")
def a_domain_that_is_read_from_the_records(patch):
    def noisy(real, session, label, exact, *rest):
        occupied = np.trim_zeros(exact, "b")
        return np.pad(real(session, label, occupied, *rest), (0, len(exact) - len(occupied)))

    wrap(patch, MeteredSession, "noisy", noisy)


@planted_in(sparse_vector, "is lost")
def noise_for_one_yes_and_a_cutoff_of_two(patch):
    def made(real, gate, *given):
        real(gate, *given)
        gate._of_value = TwoSidedGeometric(gate._of_value.scale / 2)

    wrap(patch, AboveThreshold, "__init__", made)


@planted_in(holdout, "published differs")
def the_draw_that_passed_the_threshold_shown(patch):
    drawn = []

    def source_for(real, session, label):
        source = real(session, label)

        class Remembering:
            def noisy(self, *given):
                drawn.append(source.noisy(*given))
                return drawn[-1]

        return Remembering()

    def noisy_sum(real, gate, label, budget, of_rows=False):
        return real(gate, label, budget, of_rows) if of_rows else int(drawn[-1][0])

    wrap(patch, MeteredSession, "source_for", source_for)
    wrap(patch, AboveThreshold, "noisy_sum", noisy_sum)


@planted_in(weighted_amounts, "is lost")
def a_weight_passes_its_cap(patch):
    def doubled(real, sums, groups, counts, masses, *rest):
        return real(sums, groups, counts, 2 * masses, *rest)

    wrap(patch, amounts, "add_records", doubled)


@cache
def without_a_fault(case):
    return case()


@pytest.mark.parametrize(("plant", "case", "caught_as"), FAULTS)
def test_the_harness_catches(plant, case, caught_as, monkeypatch):
    assert 0 < max(without_a_fault(case).values()) <= 1
    plant(monkeypatch)
    with pytest.raises(BrokenGuaranteeError, match=caught_as):
        case()
