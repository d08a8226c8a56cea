"""An account's total in plain words."""

from collections.abc import Iterator
from decimal import ROUND_CEILING, ROUND_FLOOR, Context
from typing import Any

from noisewall.errors import counted
from noisewall.privacy.accounts import Amount
from noisewall.privacy.budget import show

_PROTECTS = {
    "record": "one record, or one event of a stream. Someone with several loses more",
    "person": "one person, with all their records",
    "household": "one household, with all its members",
    "window": "one record and, in a stream, the events of one window. Someone who is counted for "
    "longer loses that stream's budget again in every window",
}


FIXED_WEIGHTS = (
    "The guarantee takes the survey weights as fixed. It does not cover what the weights of other "
    "respondents reveal of one, through calibration or adjustment for non-response."
)


def amount_text(amount: Amount) -> str:
    """Return a limit or an allowance with its unit."""
    text = f"{amount.unit} = {show(amount.value)}"
    return f"{text} at delta = {show(amount.delta)}" if amount.delta else text


def balance_text(total: dict[str, Any]) -> str:
    """Return what is spent and left, in the account's own unit."""
    digits = 4 if total["unit_delta"] else 12
    text = f"spent {total['unit']} = {_rounded(total['spent'], digits, ROUND_CEILING)}"
    if total["unit_delta"]:
        text += f" at delta = {total['delta']:g}"
    text += " for a contributor of one piece" * ("holds_up_to" in total)
    if total["limit"] is None:
        return f"{text}, no limit"
    text += f", limit {total['limit']:.12g}, left {_rounded(total['left'], digits, ROUND_FLOOR)}"
    return f"{text} ({total['used']:.0%} used)" if total["unit_delta"] and total["used"] else text


def total_sentences(total: dict[str, Any]) -> Iterator[str]:
    """Yield the sentences that say what an account guarantees, and what it leaves out."""
    change = "replacing" if total["neighbors"] == "replace" else "adding or removing"
    epsilon, delta = (_rounded(total[name], 4, ROUND_CEILING) for name in ("epsilon", "delta"))
    yield (
        f"In all, epsilon = {epsilon} and delta = {delta} hold for {change} "
        f"{_PROTECTS[total['protects']]}."
    )
    yield from size_sentences(total)
    for column, size in total.get("limit_up_to", {}).items():
        yield f"The limit allows {column} to be split into pieces of {size:,.15g}."
    if periods := total.get("periods"):
        dates = "old and its new date" if total["neighbors"] == "replace" else "date"
        yield (
            f"Releases were made for {counted(periods, 'period')}. A record pays only for those "
            f"that hold its {dates}, so someone with records in several periods loses more."
        )
    if total["same_owner"]:
        yield (
            "Some charges tie records to a person by a key, so a record is replaced by another of "
            "the same person. One that passes to someone else counts as two."
        )
    if (selection := total["selection"])["limit"] or selection["spent"]:
        yield f"Selected groups took delta = {selection['spent']:g} of {selection['limit']:g}."
    if total["sampled"] and not (total["limit"] and total["unit_delta"]):
        yield (
            "That epsilon gives credit for sampling, and so assumes that no budget was chosen in "
            "the light of earlier results. A limit in epsilon and delta needs no such assumption."
        )
    if earlier := total["unrecorded_charges"]:
        yield (
            f"An earlier noisewall made {counted(earlier, 'charge')} without recording the unit of "
            "privacy or any invariants. The total holds for a person only if each of them bounded "
            "a person's rows, and invariants are listed only where the release is still in place."
        )
    yield from map(invariant_sentence, total["invariants"])
    if total["invariants"] and total.get("periods"):
        yield "An invariant of a release for a period gives that period's counts."
    if len(total["invariants"]) > 1:
        yield "Together, invariants can reveal more than each one does."


def size_sentences(stated: dict[str, Any]) -> Iterator[str]:
    """Yield whom a guarantee is confined to if any amount is split, and what others lose."""
    if not (limits := stated.get("holds_up_to")):
        return
    sizes = " and whose ".join(f"{name} is at most {size:,.15g}" for name, size in limits.items())
    yield f"That holds ONLY for a contributor whose {sizes}."
    for column in limits:
        rows = [row for row in stated["loss_by_size"] if row["column"] == column][1:]
        unit = "rho" if "rho" in rows[0] else "epsilon"
        losses = (
            f"{_rounded(row[unit], 6, ROUND_CEILING)} up to {row['size']:,.15g}" for row in rows
        )
        yield f"With more {column}, it loses {unit} = {'; '.join(losses)}; and more beyond."
    yield (
        "A contributor's size is the sum of the absolute values of all records with its id. If one "
        "is replaced by another, the larger counts."
        + " One that is large in several columns has the greatest of those losses."
        * (len(limits) > 1)
    )


def joint_terms(stated: dict[str, Any]) -> dict[str, int] | None:
    """Return the holders and colluders of a release, or of an earlier one that it repeats."""
    earlier = stated.get("consistent_with")
    return stated.get("joint") or (joint_terms(earlier) if earlier else None)


def trust_sentences(stated: dict[str, Any]) -> Iterator[str]:
    """Yield what the guarantee of a joint release rests on."""
    if joint := joint_terms(stated):
        yield (
            f"{joint['holders']} holders each added a share of the noise. If all followed the "
            f"protocol, the guarantee holds against any {joint['colluders']} of them together."
        )
        yield "Someone whom k holders know is counted k times, and loses up to k² times the rho."


def invariant_sentence(invariant: dict[str, Any]) -> str:
    """Return the sentence that says what an invariant publishes."""
    what = f"counts by {' and '.join(invariant['table'])}" if invariant["table"] else "total"
    return (
        f"Published exactly, and outside the guarantee: the {what} of "
        f'{invariant.get("of", "records")} at level "{invariant["level"]}".'
    )


def _rounded(number: float, digits: int, rounding: str) -> str:
    return f"{float(Context(digits, rounding).create_decimal(str(number))):.{digits}g}"


def budget_text(privacy: dict[str, Any]) -> str:
    """Return a statement's budget as text."""
    return ", ".join(f"{k} = {privacy[k]:g}" for k in ("rho", "epsilon", "delta") if k in privacy)
