"""An attack on a spec's own mechanism, by someone who knows every record but one."""

import math
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from noisewall.assessment.planning.simulation import check_one_table
from noisewall.assessment.truth import count_in_memory
from noisewall.audit.epsilon import epsilon_lower_bound
from noisewall.audit.neighbours import plainest_change
from noisewall.audit.recording import Difference, differences
from noisewall.audit.report import Findings, Listing, Report
from noisewall.compute.arrays import Floats
from noisewall.compute.workers import Resources, Workers
from noisewall.errors import InputError
from noisewall.io.places import read_facts
from noisewall.io.specs import SpecSource, load_spec
from noisewall.privacy.budget import Budget, exact
from noisewall.privacy.conversion import epsilon_for
from noisewall.privacy.noise import NoiseSource
from noisewall.releases.strategy.plan import make_plan

_RISK = 0.01  # that any bound of one audit is too high
_MIN_RUNS, _MAX_RUNS = 1000, 10_000_000


def check_epsilon(
    spec: SpecSource, out: str | Path | None = None, *, data: Any = None, runs: int = 200_000
) -> Findings:
    """Bound the epsilon of a spec's measurements from below, and compare it with the claim.

    The spec's mechanism counts the records and a neighbour of them. The counts that differ get
    their noise `runs` times. It is a simulation, and costs no budget.
    """
    if not _MIN_RUNS <= runs <= _MAX_RUNS:
        raise InputError(f"--runs must lie from {_MIN_RUNS:,} to {_MAX_RUNS:,}, not {runs:,}.")
    report, loaded = Report.planned("epsilon", out), load_spec(spec)
    check_one_table(loaded.spec)
    facts = read_facts(loaded)
    plan = make_plan(facts, loaded.request.budget)
    records = count_in_memory(facts, loaded.folder, data, Workers(Resources()))
    calls, leaks = differences(facts, plan, records, plainest_change(facts, plan, records))

    by_query = [(key, [*own]) for key, own in groupby(sorted(calls, key=_name), _name)]
    risk, queries = _RISK / (len(by_query) + 1), []
    certain = np.repeat([[0.0], [1.0]], runs, axis=1)  # the scores of an attacker who never errs
    scores = certain * leaks
    for (place, name), own in by_query:
        own_scores = np.sum([_scores(call, runs) for call in own], axis=0)
        scores += own_scores
        verdict = _verdict(own_scores, plan.budget_of(own[0].query), risk)
        queries.append({"place": place, "query": name} | verdict)
    whole = _verdict(scores, plan.budget, risk)
    whole["within_claim"] &= not leaks and all(query["within_claim"] for query in queries)
    reach = _verdict(certain, plan.budget, risk)["lower_bound"]

    claim = str(plan.budget)
    if whole["delta"]:
        claim += f", which implies epsilon = {whole['claimed']:.3g} at delta = {whole['delta']:g}"
    summary = [
        f"The claim is {claim}. The attack shows that epsilon is at least "
        f"{whole['lower_bound']:.3g}, with {1 - _RISK:.0%} confidence.",
        "Neither the whole nor any query exceeds its claim. An attack can refute a guarantee, "
        "but never prove one."
        if whole["within_claim"]
        else "THE CLAIM IS REFUTED. Do not publish with this spec, and report the fault.",
    ]
    if reach <= whole["claimed"]:
        summary.append(
            f"{runs:,} runs can show no epsilon above {reach:.3g}, which is too little to test "
            "the whole. Raise --runs, or lower the budget."
        )
    findings = whole | {"confidence": 1 - _RISK, "runs": runs, "reach": reach, "queries": queries}
    note = "Each query that sees the changed record, against its own share of the budget."
    title = f"Membership inference on {facts.spec.name}"
    return report.deliver(title, summary, findings, [Listing("By query", note, queries)])


def _name(call: Difference) -> tuple[str, str]:
    return call.place, call.query.name


def _scores(call: Difference, runs: int) -> Floats:
    """[neighbour, run]: the log of the likelihood ratio of the second neighbour to the first."""
    linear, square = map(float, call.noise.decay)
    scores = np.zeros((2, runs))
    for neighbour, counts in enumerate(call.counts):
        source, repeated = NoiseSource.from_seed(neighbour), np.tile(counts, runs)
        if call.is_sparse:
            places = np.arange(len(repeated))
            noisy = source.noisy_at(repeated, places, call.noise, call.label)
        else:
            noisy = source.noisy(repeated, call.noise, call.label)
        for sign, centre in zip((1, -1), call.counts, strict=True):
            distance = np.abs(noisy.reshape(runs, -1) - centre).astype(float)
            scores[neighbour] += sign * (distance * (linear + square * (distance - 1) / 2)).sum(1)
    return scores.round(9)  # equal ratios must tie


def _verdict(scores: Floats, budget: Budget, risk: float) -> Findings:
    claimed, delta = float(budget.amount), 0.0
    if budget.unit == "rho":  # it claims an epsilon at every delta, and a large one tests best
        delta = float(f"{min(math.sqrt(budget.amount) / 10, 0.1):.1g}")
        claimed = float(epsilon_for(budget.amount, exact(delta)))
    found = epsilon_lower_bound(scores[0], scores[1], delta=delta, confidence=1 - risk).epsilon
    return {
        "claimed": claimed,
        "delta": delta,
        "lower_bound": found,
        "within_claim": found <= claimed,
    }
