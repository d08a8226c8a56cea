"""What an attacker learns about people by finding them in a publication."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from noisewall.assessment.truth import count_microdata
from noisewall.audit.inference import KnownPeople, baseline_guesses, linked_guesses
from noisewall.audit.outside import read_outside
from noisewall.audit.rebuilding import Rebuilt, rebuild
from noisewall.audit.reconstruction import Truth
from noisewall.audit.report import Findings, Listing, Report, percent
from noisewall.compute.arrays import Histogram, Ints, Mask, add_by, classify
from noisewall.compute.workers import Resources, Workers
from noisewall.errors import InputError, counted, listing, quoted, suggestion
from noisewall.io.specs import SpecSource
from noisewall.spec.facts import Facts

_DEVIATIONS = 1.96  # of a 95% interval


def link(
    spec: SpecSource,
    release: str | Path | None = None,
    out: str | Path | None = None,
    *,
    data: Any = None,
    outside: Any = None,
    known: Sequence[str] | None = None,
    secret: Sequence[str] | None = None,
    level: str | None = None,
    hidden_at_least: int = 0,
    progress: bool = False,
) -> Findings:
    """Match people to a release by their unit and `known` attributes, and guess their `secret`.

    The release is a microdata file, a folder, or by default the spec's exact tables. The people
    are those of the table `outside`, or by default everyone, known without error.
    """
    report, truth = Report.planned("linkage", out), Truth.read(spec, data, level)
    known, secret = chosen_attributes(truth.facts, known, secret)
    linker, unusable = Linker.of_everyone(truth, known, secret), 0
    if outside is not None:
        asked, own, unusable = read_outside(truth, outside, data, known, secret)
        linker = Linker(truth, known, secret, asked, own)
    if microdata := _microdata_of(release):
        by_leaf = count_microdata(truth.facts, microdata, Workers(Resources()))
        scores = linker.score(by_leaf.regroup(truth.place.unit_of_leaf))
    else:
        publication = truth.publication(release, hidden_at_least)
        scores = linker.score_rebuilt(rebuild(publication, truth.facts.schema, 1, progress))
    findings: Findings = {"level": truth.place.name, "known": known, "secret": secret}
    findings |= {"unusable_rows": unusable} | scores
    title = f"Linkage to {truth.facts.spec.name}"
    return report.deliver(title, _summary(findings), findings, _listings(findings))


def chosen_attributes(
    facts: Facts, known: Sequence[str] | None, secret: Sequence[str] | None
) -> tuple[list[str], list[str]]:
    """Each is by default what the other leaves. With neither, the last attribute is the secret."""
    names, choices = facts.schema.names, facts.spec.dimensions
    given = [[side] if isinstance(side, str) else side for side in (known, secret)]
    for option, side in zip(("--known", "--secret"), given, strict=True):
        for name in side or ():
            if name not in choices:
                raise InputError(
                    f"{option}: there is no attribute {quoted(name)}.\n{suggestion(name, choices)}"
                )

    def rest(side: Sequence[str]) -> list[str]:
        return [name for name in names if name not in map(facts.schema.source_of, side)]

    known, secret = given
    if secret is None:
        secret = names[-1:] if known is None else rest(known)
    known = rest(secret) if known is None else known
    if not secret or set(known) & set(secret):
        raise InputError(
            "there must be a secret that is not known.\nLeave an attribute out of --known."
        )
    return [*dict.fromkeys(known)], [*dict.fromkeys(secret)]


@dataclass(frozen=True)
class Linker:
    truth: Truth
    known: list[str]
    secret: list[str]
    asked: KnownPeople  # as the attacker knows them, with their true secrets
    own: KnownPeople  # the same rows, as the records have them

    @classmethod
    def of_everyone(cls, truth: Truth, known: list[str], secret: list[str]) -> "Linker":
        everyone = _people(truth.facts, truth.by_unit, known, secret)
        return cls(truth, known, secret, everyone, everyone)

    def score_rebuilt(self, rebuilt: Rebuilt) -> Findings:
        for name in self.known + self.secret:
            if not rebuilt.shown.refines(self.truth.facts.schema.marginal([name])):
                raise InputError(
                    f'no table shows "{name}".\nName other attributes with --known and --secret.'
                )
        return self.score(rebuilt.records)

    def score(self, released: Histogram) -> Findings:
        """`released` is by unit of the level."""
        putative, confirmed = self._attack(released)
        people, usual = self.asked.count, self._baseline
        gain = confirmed.astype(int) - (putative & usual)

        def rates(chosen: Mask) -> Findings:
            counts = {"people": chosen, "putative": putative, "confirmed": confirmed}
            counts["baseline"] = putative & usual
            found = {key: int(people[chosen & rows].sum()) for key, rows in counts.items()}
            weights = people * chosen
            return found | _risk(gain * weights, self._most_gain * weights, self._groups)

        by_size = self.truth.size_classes(self.asked.unit)
        return rates(people > 0) | {
            "unique": rates(add_by(self._groups, people)[self._groups] == 1),
            "by_size": [{"size": size} | rates(chosen) for size, chosen in by_size],
        }

    def _attack(self, released: Histogram) -> tuple[Mask, Mask]:
        source = _people(self.truth.facts, released, self.known, self.secret)
        guesses, putative = linked_guesses(self.asked, source, self._parents)
        return putative, putative & (guesses == self.asked.secret)

    @cached_property
    def _parents(self) -> Ints:
        return [np.zeros(1, np.int64), *self.truth.ancestors][-1]

    @cached_property
    def _groups(self) -> Ints:
        """People whom the attacker cannot tell apart."""
        return classify([self.asked.unit, self.asked.known], len(self.asked.unit))[0]

    @cached_property
    def _baseline(self) -> Mask:
        records = _people(self.truth.facts, self.truth.by_unit, self.known, self.secret)
        return baseline_guesses(self.asked, self.own, records, self._parents) == self.asked.secret

    @cached_property
    def _most_gain(self) -> Ints:
        """Over the baseline, were the records themselves published."""
        putative, confirmed = self._attack(self.truth.by_unit)
        return confirmed.astype(np.int64) - (putative & self._baseline)


def _microdata_of(release: str | Path | None) -> Path | None:
    """Where there is microdata, an attacker needs no tables."""
    if release is None:
        return None
    if not Path(release).is_dir():
        return Path(release)
    return path if (path := Path(release, "microdata.parquet")).exists() else None


def _people(facts: Facts, records: Histogram, known: list[str], secret: list[str]) -> KnownPeople:
    knowns, secrets = (facts.schema.marginal(names) for names in (known, secret))
    pairs = records.regroup(new_cell=knowns.row_of_cell * len(secrets) + secrets.row_of_cell)
    return KnownPeople(pairs.unit, *np.divmod(pairs.cell, len(secrets)), pairs.count)


def _risk(gain: Ints, most_gain: Ints, groups: Ints) -> Findings:
    """A ratio of sums, with an interval that takes the groups to be a sample.

    As in Wilson's interval, an added term keeps it from closing where every group agrees.
    """
    if (whole := int(most_gain.sum())) <= 0:
        return {"risk": None, "low": 0.0, "high": 1.0}
    risk = int(gain.sum()) / whole
    residuals = add_by(groups, gain - risk * most_gain)
    margin = _DEVIATIONS * math.sqrt(residuals @ residuals + _DEVIATIONS**2) / whole
    limits = {"risk": risk, "low": risk - margin, "high": risk + margin}
    return {key: min(max(value, 0.0), 1.0) for key, value in limits.items()}


def _summary(found: Findings) -> list[str]:
    def sentence(who: str, row: Findings) -> str:
        risk = "Even the records themselves would add nothing to that."
        if row["risk"] is not None:
            risk = f"The risk is {row['risk']:.2f} ({row['low']:.2f} to {row['high']:.2f})."
        putative, confirmed, baseline = (
            percent(row[key], row["people"]) for key in ("putative", "confirmed", "baseline")
        )
        return (
            f"{who} ({row['people']:,}): {putative} are matched, and {confirmed} are matched and "
            f"their secret is right. The baseline gets {baseline}. {risk}"
        )

    summary = [
        f"The attacker knows {listing(['the unit', *found['known']])}, and guesses "
        f"{listing(found['secret'])}. A risk of 0 is no better than inference from other people, "
        "and 1 is as good as having the records.",
        sentence("All people", found),
    ]
    if found["unique"]["people"]:
        summary.append(sentence("People who are unique by what is known", found["unique"]))
    if found["unusable_rows"]:
        rows = counted(found["unusable_rows"], "row")
        summary.append(f"Left out: {rows} with a unit or a value that the spec does not declare.")
    return summary


def _listings(found: Findings) -> list[Listing]:
    note = (
        "A match is putative if a released record has the person's unit and known values, and "
        "confirmed if the commonest secret of such records is the person's. The baseline counts "
        "the matched people whose secret is guessed without their own record."
    )
    return [Listing("By unit size", note, found["by_size"])]
