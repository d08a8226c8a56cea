"""Whether a release is good enough: by its targets, beside plain noise, and by its intervals."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import polars as pl

from noisewall.assessment.evaluation.scores import Comparison
from noisewall.assessment.plain_noise import beside_plain_noise, plain_noise_sentence
from noisewall.assessment.tabulated import places_with_tables, published_at
from noisewall.assessment.targets import Target
from noisewall.errors import listing
from noisewall.releases.publishing.tables import places_of
from noisewall.spec.spelling import as_text

_WORST_COUNTS = 10
_LEAST_COVERED = 0.87  # of intervals that aim at 90%


def verdict(
    comparison: Comparison,
    levels: dict[str, dict[str, Any]],
    figures: Sequence[dict[str, Any]] = (),
) -> dict[str, Any]:
    """Return the verdict on a release, given the scores of its levels, areas and other figures."""
    mae, plain = (
        {place: {n: own[key] for n, own in of["tables"].items()} for place, of in levels.items()}
        for key in ("mae", "plain_mae")
    )
    found: dict[str, Any] = {
        "targets": [*_targets(comparison)],
        "plain_noise": beside_plain_noise(comparison.facts, mae, plain),
        "intervals": {
            place: {"covered": own["covered"], "too_few": _covers_too_few(own)}
            for place, scores in levels.items()
            if (own := scores["coverage"])
        },
        "worst_counts": _worst_counts(comparison),
    }
    if figures:
        found["figures_too_few"] = [
            "{figure} of {table} at {level}".format_map(row)
            for row in figures
            # There are many rows, and cells share their errors, so each gets more room for chance.
            if row["cells"]
            and _covers_too_few({"covered": row["covered"], "counts": row["cells"] / 3})
        ]
    return {"passed": not _faults(found)} | found


def verdict_sentences(found: dict[str, Any]) -> list[str]:
    """Return a verdict in words, without its worst counts. The first sentence sums it up."""
    if faults := _faults(found):
        sentences = [f"The release fails: {'; '.join(faults)}."]
    else:
        merits = ["it meets its targets"] * any(row["met"] for row in found["targets"])
        merits += ["it is not clearly worse than plain noise anywhere"]
        merits += ["its intervals cover"] * bool(found["intervals"])
        sentences = [f"The release passes: {'; '.join(merits)}."]
    for row in found["targets"]:
        if row["met"] is None:
            sentences.append(f'The target "{row["target"]}" is not judged, as {row["reason"]}.')
        else:
            sentences.append(
                f'The target "{row["target"]}" is {"met" if row["met"] else "MISSED"}: it holds in '
                f"{row['achieved_share']:.1%} of the units, and asks for {row['share']:.1%}."
            )
    sentences.append(plain_noise_sentence(found["plain_noise"]))
    if covered := [
        f"{row['covered']:.1%} at {place}{' (TOO FEW)' * row['too_few']}"
        for place, row in found["intervals"].items()
    ]:
        sentences.append(f"The 90% intervals hold the true count in {', '.join(covered)}.")
    if missed := found.get("figures_too_few"):
        sentences.append(f"TOO FEW intervals hold the {listing(missed)}.")
    return sentences


def count_name(row: dict[str, Any]) -> str:
    """Return the unit and the categories of one of the worst counts."""
    named = (row["unit"] | row["categories"]).items()
    words = (f"{name} = {'missing' if own is None else as_text(own)}" for name, own in named)
    return ", ".join(words) or "all records"


def _faults(found: dict[str, Any]) -> list[str]:
    ratios = found["plain_noise"]
    tests = {
        "a target is missed": (row["met"] is False for row in found["targets"]),
        "plain noise would do better": (
            row and row["worse"] for row in [*ratios["levels"].values(), ratios["worst_table"]]
        ),
        "too few intervals cover": [row["too_few"] for row in found["intervals"].values()]
        + found.get("figures_too_few", []),
    }
    return [fault for fault, applies in tests.items() if any(applies)]


def _targets(comparison: Comparison) -> Iterator[dict[str, Any]]:
    facts, places = comparison.facts, places_of(comparison.facts)
    for number, section in enumerate(facts.spec.targets):
        target = Target(number, facts, places, comparison.truth)
        row = {"target": target.describe(), "units": len(target.units), "share": section.share}
        unjudged = row | {"achieved_share": None, "met": None}
        if target.withheld:
            yield unjudged | {"reason": f"{target.withheld} is not published at that level"}
        elif len(target.units) == 0:
            yield unjudged | {"reason": f"no unit has over {target.over:,} records"}
        else:
            errors = target.errors(comparison.released.table(target.place, target.table))
            share = float(np.mean(errors <= section.within + 1e-9))
            yield row | {"achieved_share": share, "met": share >= section.share}


def _covers_too_few(coverage: dict[str, Any]) -> bool:
    """Return whether the share that cover falls short by more than two standard errors."""
    chance = 2 * math.sqrt(_LEAST_COVERED * (1 - _LEAST_COVERED) / coverage["counts"])
    return coverage["covered"] < _LEAST_COVERED - chance


def _worst_counts(comparison: Comparison) -> list[dict[str, Any]]:
    """Return the published counts with the largest absolute errors."""
    facts, found = comparison.facts, list[dict[str, Any]]()
    for place in places_with_tables(facts):
        for name, table in published_at(facts, place).items():
            gaps, labels = comparison.gaps(place, table), facts.schema.labels(table)
            worst = np.argsort(-np.abs(gaps.count), kind="stable")[:_WORST_COUNTS]
            units, rows = gaps.unit[worst], gaps.cell[worst]
            true = comparison.truth.table(place, table).at(units, rows)
            entries = np.column_stack((units, rows, true, true + gaps.count[worst])).tolist()
            found += [
                {"table": name, "level": place.name, "unit": _named(place.columns, unit)}
                | {"categories": _named(labels, row), "true": count, "published": published}
                for unit, row, count, published in entries
            ]
    return sorted(found, key=lambda row: -abs(row["published"] - row["true"]))[:_WORST_COUNTS]


def _named(columns: list[pl.Series], index: int) -> dict[str, Any]:
    """Return one row of some columns, with text for the values that JSON lacks, such as dates."""
    row = {column.name: column[index] for column in columns}
    return {k: v if isinstance(v, str | int | float | None) else as_text(v) for k, v in row.items()}
