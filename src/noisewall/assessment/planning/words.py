"""The results of `explain` and `plan` in plain words."""

import math
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import tomlkit

from noisewall.accounting.words import (
    balance_text,
    invariant_sentence,
    size_sentences,
    total_sentences,
    trust_sentences,
)
from noisewall.assessment.figure_scores import score_cells
from noisewall.assessment.plain_noise import plain_noise_sentence

_PLACES_IN_A_ROW = 4


def explanation_text(found: dict[str, Any]) -> str:
    """Return a result of `explain` as paragraphs and tables."""
    return _paragraphs(_account(found) if "protects" in found else _explanation(found))


def plan_text(found: dict[str, Any]) -> str:
    """Return a result of `plan` as paragraphs and tables."""
    return _paragraphs(_plan(found))


def _explanation(found: dict[str, Any]) -> Iterator[str]:
    is_pure = "rho" not in found
    if is_pure:
        yield f"The budget is epsilon = {found['epsilon']:g} of pure differential privacy."
    else:
        yield (
            f"The budget is rho = {found['rho']:g} of zero-concentrated differential privacy. At "
            f"delta = {found['delta']:g} that is epsilon = {found['epsilon']:.4g}, or "
            f"{found['epsilon_simple']:.4g} by the simpler conversion of the Census Bureau."
        )
    if "holds_up_to" in found:
        yield " ".join([*size_sentences(found), "All below is for a contributor of one piece."])
    yield from trust_sentences(found)
    if "weights" in found:
        yield found["weights"]["note"]
    if "period" in found:
        is_shared = found["protected_unit"] == "record"
        yield "It uses only the records from {from} to {to}. ".format_map(found["period"]) + (
            "Releases for other days share its budget, as far as each person has one record."
            if is_shared
            else "A person can be in other periods too, so their releases add up."
        )
    if "charged" in found:
        yield (
            f"That is the sum of its own, {_loss(found['charged'])}, and that of the earlier "
            "release, whose counts and invariants it repeats."
        )
    if (unit := found.get("protected_unit", "record")) != "record":
        yield f"It protects a whole {unit}, so below a record stands for all that concerns one."
    if "epsilon_tightest" in found:
        yield f"By its exact distribution, the noise has epsilon = {found['epsilon_tightest']:.4g}."
    yield from _attacker(found)
    if is_pure:
        yield f"Their odds never move by more than a factor of {factor_text(found['odds'][0])}."
    else:
        limits = (
            f"{factor_text(row)} except with probability {row['except_with_chance']:g}"
            for row in found["odds"]
        )
        yield (
            "No limit on how far that attacker's odds move holds always. They move by at most a "
            f"factor of {'; '.join(limits)}."
        )
    yield (
        "Whatever anyone knew before, their belief in any claim about you is within a factor of "
        f"{factor_text(found['semantic'])}, e^(2 epsilon), of what it would be had your record "
        f"been another{'' if is_pure else ', except with a small probability'}. What the release "
        "shows about people like you can still be learned."
    )
    if found["groups"]:
        yield "Several records together, such as a household's, are protected less:"
        rows = [[f"{row['records']:,}", _loss(row)] for row in found["groups"]]
        yield _table(["records", "loss"], rows)
    if "by_level" not in found:
        return
    by_level = found["by_level"].items()
    rows = [[f"its {name}, given the unit above", _loss(row)] for name, row in by_level]
    rows += [[f"its {name}", _loss(row)] for name, row in found["by_attribute"].items()]
    if rows:
        yield "A single secret of a record loses only through the measurements that count by it:"
        yield _table(["secret", "loss"], rows)
    for invariant in found["invariants"]:
        values = " and with which values" if invariant["table"] else ""
        yield (
            f"{invariant_sentence(invariant)} Someone who knows all other records of such a unit "
            f"learns whether you are in it{values}."
        )
    if not found["invariants"]:
        yield "There are no invariants, so no count is published exactly."
    if found["public_columns"]:
        yield f"These columns of the geography are published: {', '.join(found['public_columns'])}."
    if "public_denominators" in found:
        yield "The denominators of rates are taken as public, and published without noise."
    if found.get("has_prior"):
        yield "The estimator has a prior, which is taken as public and published without noise."


def _attacker(found: dict[str, Any]) -> Iterator[str]:
    yield (
        "Take an attacker who knows every record but yours, and must decide between two guesses "
        "about it. Each rate of wrong accusations allows at most this rate of right ones. With no "
        "release at all, the two would be equal."
    )
    shown = [row for row in found["attacker"] if row["false_positive"] in (0.001, 0.01, 0.05, 0.2)]
    rows = [[f"{row['false_positive']:.1%}", percent_up(row["true_positive"])] for row in shown]
    yield _table(["wrong", "right"], rows)


def _account(found: dict[str, Any]) -> Iterator[str]:
    yield f'Account "{found["name"]}" has {balance_text(found)}.'
    yield from total_sentences(found)
    if not (found["invariants"] or found["unrecorded_charges"]):
        yield "No count has been published exactly."
    yield from _attacker(found)


def _plan(found: dict[str, Any]) -> Iterator[str]:
    budget = f"{found['unit']} = {found['budget']:g}"
    if found["stand_in"] is None:
        yield (
            f"With no --stand-in, {found['records']:,} records are made up from the spec, so all "
            "errors are rough. If that number is far off, state a better one as [estimate] records."
        )
    if "targets" in found:
        yield f"The targets need {budget}. Put this in place of the spec's own:"
        yield textwrap.indent(tomlkit.dumps(found["spec"]).strip(), "    ")
        rows = [
            [row["target"], f"{row['share']:.1%}", f"{row['expected_share']:.1%}"]
            for row in found["targets"]
        ]
        yield _table(["target", "asked", "expected"], rows)
    yield (
        f"Predicted mean absolute error of a count at {budget}, zeros included. In brackets is "
        "that of plain noise on each table at the same budget, whose tables would not add up."
    )
    yield _errors(found)
    yield plain_noise_sentence(found["plain_noise"])
    if "figures" in found:
        yield (
            f"The counts have {found['counts_share']:.0%} of the budget, and so has their plain "
            "noise. These are the median relative errors of the other figures in one simulated "
            "release, beside those of a plain noisy count and sum at the whole budget."
        )
        yield figures_table(found["figures"])
    for warning in found["warnings"]:
        yield from warning.splitlines()
    for name, points in found.get("frontier", {}).items():
        yield f"Accuracy of simulated releases, {name}:"
        places = points[0]["accuracy"]
        rows = [[place, *(f"{p['accuracy'][place]:.4f}" for p in points)] for place in places]
        yield _table(["level", *(f"{point['budget']:g}" for point in points)], rows)
    for name, reason in found.get("left_out", {}).items():
        yield f"The rival {name} is left out: {reason}"
    if "optimum" in found:
        yield f"Where one more unit of {found['unit']} buys {found['willingness']:g} of accuracy:"
        rows = []
        for place, best in found["optimum"].items():
            note = " (the end of the range)" if best["at_edge"] else ""
            rows.append([place, f"{best['budget']:.3g}{note}", f"{best['accuracy']:.4f}"])
        yield _table(["level", found["unit"], "accuracy"], rows)


def figures_table(rows: list[dict[str, Any]]) -> str:
    """Return the scores of amounts, rates and shares as a table."""
    return _table(["table", "level", "figure", "error", "plain", "covered"], map(score_cells, rows))


def _errors(found: dict[str, Any]) -> str:
    """Return a row for each table, with a column for each level and area, a few at a time."""
    mae, plain, blocks = found["mae"], found["plain_mae"], []
    for first in range(0, len(mae), _PLACES_IN_A_ROW):
        places = [*mae][first : first + _PLACES_IN_A_ROW]
        rows = [
            [
                name,
                *(
                    f"{_error(mae[p][name])} ({_error(plain[p][name])})" if name in mae[p] else "-"
                    for p in places
                ),
            ]
            for name in dict.fromkeys(name for place in places for name in mae[place])
        ]
        rows.append(["accuracy", *(f"{found['accuracy'][place]:.4f}" for place in places)])
        rows.append(["budget share", *(f"{found['shares'].get(p, 0):.1%}" for p in places)])
        blocks.append(_table(["table", *places], rows))
    return "\n\n".join(blocks)


def _error(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _loss(row: dict[str, Any]) -> str:
    if row.get("exposed"):
        return "exposed by an invariant"
    return ", ".join(f"{unit} = {row[unit]:.3g}" for unit in ("rho", "epsilon") if unit in row)


def factor_text(row: dict[str, Any]) -> str:
    """Return a factor on the odds, as a power of ten if it is huge."""
    if row["log_factor"] > 20:
        return f"10^{math.ceil(row['log_factor'] / math.log(10)):,}"
    return f"{row['factor']:,.0f}" if row["factor"] >= 1000 else f"{row['factor']:.3g}"


def percent_up(rate: float) -> str:
    """Return a rate as a percentage that is rounded up."""
    return f"{math.ceil(rate * 1000) / 1000:.1%}"


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, *rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("    " + "  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def _paragraphs(parts: Iterable[str]) -> str:
    """Join paragraphs, wrapping all but the indented ones."""
    return "\n\n".join(part if part.startswith(" ") else textwrap.fill(part, 88) for part in parts)
