"""The same attacks on each way of protecting a spec's tables."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from noisewall.assessment.comparison.chart import risk_chart
from noisewall.assessment.comparison.classical import Classical, Reading
from noisewall.assessment.findings import Findings, Report
from noisewall.assessment.planning.simulation import Scenario, Simulator, check_counts_alone
from noisewall.audit.linkage import Linker
from noisewall.audit.published import PublishedLevel
from noisewall.audit.rebuilding import rebuild
from noisewall.audit.reconstruction import Truth
from noisewall.compute.arrays import Histogram
from noisewall.compute.workers import Workers, workers
from noisewall.errors import InputError, listing
from noisewall.io.catalogue import read_catalogue
from noisewall.io.specs import SpecSource, load_spec
from noisewall.io.storage import write_text
from noisewall.protect.whole.verbs import coordinates_of
from noisewall.spec.options import either, number_within

_CHART = "comparison.svg"
_MULTIPLES = (0.1, 1, 10)  # of the spec's budget
_MAX_SETTINGS = 8
_SOLUTIONS = 1  # Only the best guess is scored.


def compare(
    spec: SpecSource,
    out: str | Path | None = None,
    *,
    data: Any = None,
    budgets: Sequence[float] | None = None,
    swap_rates: Sequence[float] = (0.01, 0.05),
    threshold: int = 3,
    quasi: Sequence[str] | None = None,
    sensitive: Sequence[str] | None = None,
    known: Sequence[str] | None = None,
    secret: Sequence[str] | None = None,
    progress: bool = False,
) -> Findings:
    """Score swapping, the methods of `protect release` and private releases for risk and accuracy.

    Each protects the whole spec. An attacker who knows the method estimates the lowest level that
    has tables, rebuilds its records and links all people to them. The releases are simulated and
    cost no budget, so the result is CONFIDENTIAL.

    Args:
        spec: The path of a spec, or a dict with the same content.
        out: A folder for `comparison.json`, `comparison.html` and `comparison.svg`.
        data: The records, as a table or a path, in place of the spec's.
        budgets: Up to 8 budgets of private releases, in the spec's unit. By default they are the
            spec's, or else 1, with a tenth of that and ten times that.
        swap_rates: Up to 8 shares of the records to swap.
        threshold: The classical methods protect the counts from 1 to under this.
        quasi: The attributes that the attacker knows, besides the unit. By default they are all
            that the attacked tables count by, but the secret ones.
        sensitive: The attributes that the attacker guesses. By default they are those that are
            not known, or else the last one.
        known, secret: Other names for `quasi` and `sensitive`.
        progress: Whether to show progress bars.

    Returns:
        A dict with a `summary` in words, and `points`. Each point has a protection's `name`, its
        `accuracy`, the share of the small counts that is `pinned`, and the scores of
        `reconstruction` and `linkage`.

    Raises:
        InputError: The spec, the records or an option is wrong, the spec has households, or `out`
            already has a comparison.
        StorageError: `out` cannot be written.

    Example:
        >>> import noisewall
        >>> import polars as pl
        >>> spec = {
        ...     "name": "staff",
        ...     "attributes": {"job": ["farm", "shop"], "age": ["young", "old"]},
        ...     "tables": {"both": ["job", "age"]},
        ...     "privacy": {"rho": 0.5},
        ... }
        >>> people = pl.DataFrame({"job": ["farm", "shop"] * 50, "age": ["young"] * 100})
        >>> found = noisewall.compare(spec, data=people, budgets=[], swap_rates=[])
        >>> [(point["name"], point["accuracy"]) for point in found["points"][:2]]
        [('no protection', 1.0), ('suppress under 3', 0.99)]
    """
    known, secret = either(quasi=quasi, known=known), either(sensitive=sensitive, secret=secret)
    _check(budgets or (), swap_rates, threshold)
    report, loaded = Report.planned("comparison", out, _CHART), load_spec(spec, needs_budget=False)
    check_counts_alone(loaded.spec)
    truth = Truth(loaded, data)
    scenario = Scenario(truth.facts)
    exact = truth.publication(None)
    shown = exact.shown(schema := truth.facts.schema)
    tabulated = sorted(exact.dimensions(schema), key=lambda name: schema.source(schema.index(name)))
    linker = Linker(truth, known, secret, among=tabulated)
    linker.check_shown(shown)
    if budgets is None:
        budgets = [float(f"{scenario.amount * multiple:.3g}") for multiple in _MULTIPLES]

    degrees = coordinates_of(loaded, truth.facts, read_catalogue(loaded, truth.facts, data))
    classical = Classical(truth.facts, truth.by_leaf, exact, threshold, degrees)

    def readings(pool: Workers) -> Iterator[Reading]:
        yield from classical.before_private(swap_rates)
        simulator = Simulator(truth.facts, truth.by_leaf, pool)
        for budget in sorted(budgets):
            counts = simulator.trial(scenario.at(budget), seed=0).counts(truth.place)
            tables = replace(PublishedLevel.exact(truth.facts, truth.place, counts), noisy=True)
            yield Reading("private", f"{scenario.unit} = {budget:g}", tables)
        yield from classical.others()

    with workers(progress) as pool:
        score = partial(_score, linker, exact)
        points = [pool.map(own.name, score, [own])[0] for own in readings(pool)]

    findings, rows, chart = linker.setting | {"points": points}, [*map(_row, points)], ""
    if report.folder is not None:
        chart = risk_chart(rows, [point["protection"] for point in points], truth.place.name)
        write_text(report.folder / _CHART, chart, confidential=True)
    title, summary = f"Protections for {loaded.spec.name}", _summary(findings, rows)
    return report.deliver(title, summary, findings, chart=chart, figures=rows)


def _check(budgets: Sequence[float], swap_rates: Sequence[float], threshold: int) -> None:
    if len(budgets) > _MAX_SETTINGS or not all(1e-15 <= budget <= 1e15 for budget in budgets):
        raise InputError(f"--budgets takes up to {_MAX_SETTINGS} numbers above 0.")
    if len(swap_rates) > _MAX_SETTINGS or not all(0 < rate <= 1 for rate in swap_rates):
        raise InputError(f"--swap-rates takes up to {_MAX_SETTINGS} shares above 0, up to 1.")
    number_within("--threshold", threshold, 2, 10**9)


def _score(linker: Linker, exact: PublishedLevel, reading: Reading) -> Findings:
    """Return the accuracy of one protection's tables, and the success of the attacks on them."""
    truth, errors = linker.truth, []
    for name, table in reading.tables.tables.items():
        unit, row, count = exact.tables[name].counts
        errors.append(np.abs(Histogram.merge([table.counts, (unit, row, -count)]).count).sum())
    rebuilt = rebuild(reading.tables, truth.facts.schema, _SOLUTIONS)
    scores = truth.score(rebuilt)
    del scores["units"], scores["by_confidence"]  # These need the solutions to be counted.
    return {
        "protection": reading.kind,
        "name": reading.name,
        "accuracy": float(1 - np.mean(errors) / 2 / truth.sizes.sum()),
        "hidden_counts": reading.hidden,
        "pinned": reading.pinned,
        "reconstruction": scores,
        "linkage": linker.score_rebuilt(rebuilt, were_swapped=reading.kind == "swapping"),
    }


def _row(point: Findings) -> Findings:
    """Return the figures of a protection that the table and the chart show."""
    rebuilt, linked = point["reconstruction"], point["linkage"]
    return {
        "protection": point["name"],
        "accuracy": point["accuracy"],
        "pinned": point["pinned"],
        "rebuilt": rebuilt["matched"],
        "rebuilt_baseline": rebuilt["baseline"],
        "unique_rebuilt": rebuilt["unique"]["matched"],
        "unique_rebuilt_baseline": rebuilt["unique"]["baseline"],
        "risk_for_all": linked["risk"],
        "risk_if_unique": linked["unique"]["risk"],
    }


def _summary(found: Findings, rows: list[Findings]) -> list[str]:
    def scores(row: Findings) -> Iterator[str]:
        yield f"accuracy {row['accuracy']:.1%}"
        if row["pinned"] is not None:
            yield f"{row['pinned']:.1%} of the small counts pinned"
        yield f"{row['rebuilt']:.1%} of records rebuilt (baseline {row['rebuilt_baseline']:.1%})"
        if row["unique_rebuilt"] is not None:
            yield f"{row['unique_rebuilt']:.1%} of the unique ones"
        if row["risk_for_all"] is not None:
            yield f"linkage risk {row['risk_for_all']:.2f}"

    return [
        f"Tables by {found['level']}, attacked for all people by someone who knows each method. To "
        f"link, the attacker knows {listing(['the unit', *found['known']])}, and guesses "
        f"{listing(found['secret'])}.",
        *(f"{row['protection']}: {'; '.join(scores(row))}." for row in rows),
        "These are a few attacks of many. Only the private releases are sure to limit all others.",
    ]
