"""Whether a release's noise fits its budget: as it is stated, and as far as it can be seen."""

import json
import math
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from noisewall.accounting.statement import listed, stated_loss
from noisewall.compute.arrays import Floats
from noisewall.errors import counted
from noisewall.publication.noisy import NoisyPublication
from noisewall.publication.verification.outcome import CheckError, NotCheckableError
from noisewall.releases.measurements.store import Measurements
from noisewall.releases.measurements.values import read_stored
from noisewall.releases.publishing.statement import privacy_statement

FALSE_ALARM = 1e-6  # the most often that rightly drawn noise fails the test

_CLOSE = 1e-6


def check_budget(publication: NoisyPublication) -> str:
    """Check that the shares fit the stated loss, and that each variance is the one they buy."""
    measurements, stated = publication.measurements, publication.statement
    shares = {
        name: [query.share for own in (*plan.queries, plan.areas.values()) for query in own]
        for name, plan in measurements.plans.items()
    } | {name: [own.share for own in plan.asked] for name, plan in measurements.amounts.items()}
    for name, parts in shares.items():
        if sum(parts) > 1 or min(parts, default=1) <= 0:
            raise CheckError(f"the queries of {name} take {float(sum(parts)):g} times their budget")

    # A statement of format 1 gives the loss of its own release, without an earlier one's.
    guarantee = measurements.guarantee if "charged" in stated else measurements.own_guarantee
    for key, spent in stated_loss(guarantee.loss, stated.get("delta")).items():
        if key in ("rho", "epsilon") and not stated.get(key, 0) >= spent * (1 - _CLOSE):
            raise CheckError(f"the noise costs {key} = {spent:g}, and {stated.get(key)} is stated")
    due = privacy_statement(measurements)
    # Earlier versions named the unit of privacy in other ways.
    for key in (
        "private",
        "neighbors",
        "delta",
        "joint",
        *["protected_unit"] * ("layout" in stated),
    ):
        if stated.get(key) != due.get(key):
            raise CheckError(f"privacy.json and the measurements differ in {key}")
    if "implies" in stated:
        least = stated_loss(guarantee.loss, stated["implies"]["delta"])["epsilon"]
        if not stated["implies"]["epsilon"] >= least * (1 - _CLOSE):
            raise CheckError(f"the noise implies epsilon = {least:g}, which is more than is stated")
    exact = [*stated["invariants"], *stated.get("households", {}).get("invariants", [])]
    for own in listed(own._replace(of="records") for own in measurements.own_guarantee.invariants):
        if own not in exact:
            raise CheckError(f"privacy.json does not state the invariant {json.dumps(own)}")

    manifest = json.loads(read_stored(measurements.folder / "manifest.json"))
    bought = dict(_variances(measurements.as_json()))
    _compare("measurements/manifest.json", dict(_variances(manifest)), bought)
    _compare("privacy.json", dict(_variances(stated["levels"])), dict(_variances(due["levels"])))
    return (
        f"the variances of {counted(len(bought), 'query', 'queries')} cost no more than is stated"
    )


def _variances(content: Any, place: tuple[str, ...] = ()) -> Iterator[tuple[str, float]]:
    """Yield each variance in some JSON, with its place."""
    if isinstance(content, dict):
        for key, own in content.items():
            if (*place, key) not in (("spec",), ("earlier",)):
                yield from _variances(own, (*place, key))
    elif isinstance(content, list):
        for number, own in enumerate(content):
            yield from _variances(own, (*place, str(number)))
    elif place[-1:] == ("variance",) or place[1:2] == ("variances",):
        yield "/".join(place), content


def _compare(file: str, stated: dict[str, float], bought: dict[str, float]) -> None:
    for place, variance in stated.items():
        if not math.isclose(variance, due := bought.get(place, math.nan), rel_tol=_CLOSE):
            raise CheckError(f"{file} has {variance:g} at {place}, where the budget buys {due:g}")


class _Totals(NamedTuple):
    """One query's noisy values, added up in each unit of its level."""

    depth: int
    name: str
    values: Floats
    variances: Floats


def check_noise(publication: NoisyPublication) -> str:
    """Test that the stored values have as much noise as is stated.

    Two queries that count the same units differ by their noise alone. A squared difference over
    its variance has the mean 1 and is never negative, so the sum of n of them falls t short of n
    with probability at most exp(-t² / 2s), where s is the sum of their second moments (Maurer
    2003). Those are bounded by the fourth moment of the noise.
    """
    pairs = [pair for own in publication.measurements.histograms.values() for pair in _pairs(own)]
    kurtosis = 3 if publication.measurements.budget.unit == "rho" else 6
    tested = []
    for names, differences, variances in pairs:
        if not (count := (is_noisy := variances > 1e-9).sum()):
            continue
        total = (differences[is_noisy] ** 2 / variances[is_noisy]).sum()
        moments = (kurtosis + 1 / variances[is_noisy]).sum()
        least = count - math.sqrt(2 * moments * math.log(len(pairs) / FALSE_ALARM))
        if total < least:
            raise CheckError(f"{names} differ by {total / count:.2f} of their stated variance")
        tested.append((least / count, count, total / count))
    if not tested or max(tested)[0] <= 0:
        raise NotCheckableError("too few counts were measured twice to show their noise")
    least, count, ratio = max(tested)
    return (
        f"{count:,} totals that were measured twice differ by {ratio:.2f} of their stated "
        f"variance, and under {math.floor(100 * least) / 100:.2f} would fail"
    )


def _pairs(measurements: Measurements) -> Iterator[tuple[str, Floats, Floats]]:
    """Yield pairs of queries, with the differences of their totals and the variances of those."""
    geography, above = measurements.facts.geography, None
    for depth in geography.depths:
        queries = sorted(_totals(measurements, depth), key=lambda own: own.variances.mean())
        for upper, lower in pairwise([*filter(None, [above]), *queries]):
            values, variances = (
                geography.add_up(own, upper.depth, depth) for own in (lower.values, lower.variances)
            )
            names = f"the queries {upper.name} and {lower.name}"
            yield names, upper.values - values, upper.variances + variances
        above = queries[0] if queries else above


def _totals(measurements: Measurements, depth: int) -> Iterator[_Totals]:
    layout, plan = measurements.layouts[depth], measurements.plan
    geography, queries = measurements.facts.geography, plan.dense_queries(depth)
    totals = np.zeros((len(queries), geography.size(depth)))
    for units in (part.units for part in measurements.parts if part.depth == depth):
        running = np.append(0, np.cumsum(measurements.read(depth, units)))
        totals[:, units.start : units.stop] = np.diff(running[layout.offsets(units)])
    for query, own, widths in zip(queries, totals, layout.width, strict=True):
        name = f"{query.name} of {geography.levels[depth]}"
        yield _Totals(depth, name, own, widths[layout.pattern] * plan.noise(query).variance)
