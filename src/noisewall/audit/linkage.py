"""What an attacker learns about people by finding them in a publication."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from noisewall.assessment.findings import Findings, Report, percent
from noisewall.assessment.truth import count_microdata
from noisewall.audit.inference import KnownPeople, guess_secrets, trusted_after_swapping
from noisewall.audit.outside import read_outside
from noisewall.audit.published import combinations
from noisewall.audit.rebuilding import Rebuilt, rebuild
from noisewall.audit.reconstruction import Truth
from noisewall.compute.arrays import Histogram, Ints, Mask, add_by, classify, rank
from noisewall.errors import InputError, check_among, counted, listing, quoted
from noisewall.io.specs import SpecSource, load_spec
from noisewall.spec.base import as_list
from noisewall.spec.facts import Facts
from noisewall.spec.grouping import MAX_GROUPED
from noisewall.spec.loading import LoadedSpec
from noisewall.spec.options import either
from noisewall.spec.schema import MAX_CELLS, Marginal

_DEVIATIONS = 1.96  # of a 95% interval
_ONLY_MARGINS = (
    "The tables tell too many kinds of record apart to be rebuilt, so the attack used only their "
    "sums by the known and secret attributes. An attacker who uses them in full may learn more."
)


def link(
    spec: SpecSource,
    release: str | Path | None = None,
    out: str | Path | None = None,
    *,
    data: Any = None,
    outside: Any = None,
    quasi: Sequence[str] | None = None,
    sensitive: Sequence[str] | None = None,
    known: Sequence[str] | None = None,
    secret: Sequence[str] | None = None,
    level: str | None = None,
    hidden_at_least: int = 0,
    progress: bool = False,
) -> Findings:
    """Match people to a release by their unit and known attributes, and guess their secrets.

    It costs no budget, so the result is CONFIDENTIAL.

    Args:
        spec: The path of the records' spec, or a dict with the same content.
        release: A microdata file, or a folder of microdata or tables. By default the spec's tables
            are taken to be published exactly.
        out: A folder for `linkage.json` and `linkage.html`, outside any release.
        data: The records, as a table or a path, in place of the spec's.
        outside: The attacker's list of people, as a table or a path. It has the unit's columns,
            the known attributes and the key `[data] id`. By default it is everyone, without error.
        quasi: The attributes that the attacker knows. By default they are all but the secret ones.
        sensitive: The attributes that the attacker guesses. By default they are those that are
            not known, or else the last one.
        known, secret: Other names for `quasi` and `sensitive`.
        level: The level at which the attacker knows a person's unit. By default it is the lowest
            that has a table.
        hidden_at_least: What the attacker knows a suppressed count to be at least.
        progress: Whether to show progress bars.

    Returns:
        A dict with a `summary` in words, the numbers of `people`, of `putative` and `confirmed`
        matches, and of those that a `baseline` gets without the person's own record. The `risk`,
        with its interval from `low` to `high`, is the gain over that baseline: 1 for a copy of the
        records, and None if even a copy gains nothing. `unique` and `by_size` have the same keys.

    Raises:
        InputError: The spec, a file or an option is wrong, or `out` has such an audit or lies in a
            release.
        StorageError: `out` cannot be written.

    Example:
        >>> import polars as pl
        >>> from noisewall import audit
        >>> spec = {
        ...     "name": "staff",
        ...     "attributes": {"job": ["farm", "shop"], "ill": ["no", "yes"]},
        ...     "tables": {"both": ["job", "ill"]},
        ...     "privacy": {"rho": 0.5},
        ... }
        >>> people = pl.DataFrame({"job": ["farm", "farm", "shop"], "ill": ["no", "no", "yes"]})
        >>> found = audit.link(spec, data=people, known=["job"], secret=["ill"])
        >>> found["confirmed"], found["baseline"], found["risk"]
        (3, 2, 1.0)
    """
    known, secret = either(quasi=quasi, known=known), either(sensitive=sensitive, secret=secret)
    report = Report.planned("linkage", out)
    if release is not None and Path(release, "microdata.parquet").exists():
        release = Path(release, "microdata.parquet")  # An attacker then needs no tables.
    is_microdata = release is not None and not Path(release).is_dir()
    loaded = _for_microdata(spec, known, secret) if is_microdata else None
    truth = Truth(loaded or load_spec(spec, needs_budget=False), data, level)
    linker, notes = Linker(truth, known, secret, outside, rows_only=is_microdata), []
    if release is not None and is_microdata:
        by_leaf = count_microdata(truth.facts, release)
        scores = linker.score(by_leaf.regroup(truth.place.unit_of_leaf))
    else:
        publication, schema = truth.publication(release, hidden_at_least), truth.facts.schema
        if combinations(schema, publication.dimensions(schema)) > MAX_CELLS:
            publication = publication.summed_to(schema, linker.known + linker.secret)
            notes.append(_ONLY_MARGINS)
        scores = linker.score_rebuilt(rebuild(publication, schema, 1, progress))
    findings = linker.setting | {"unusable_rows": linker.unusable_rows} | scores
    title = f"Linkage to {truth.facts.spec.name}"
    return report.deliver(title, _summary(findings) + notes, findings)


def _for_microdata(
    source: SpecSource, known: Sequence[str] | None, secret: Sequence[str] | None
) -> LoadedSpec:
    """Return a spec that may be one for synthesis: it needs no tables, and its ranges with too many
    steps to number are left out, unless the attacker uses them."""
    loaded = load_spec(source, needs_tables=False, needs_budget=False)
    spec = load_spec(source, needs_budget=False).spec if loaded.spec.tables else loaded.spec
    named = {*as_list(known), *as_list(secret)}
    named |= {own.of for name, own in spec.groupings.items() if name in named}
    long = {name for name, own in spec.attributes.items() if len(own.steps or ()) > MAX_GROUPED}
    if gone := long - named if known is not None and secret is not None else set():
        gone |= {name for name, own in spec.groupings.items() if own.of in gone}
        kept = {
            section: {name: own for name, own in getattr(spec, section).items() if name not in gone}
            for section in ("attributes", "groupings")
        }
        rules = [where for where in spec.impossible if gone.isdisjoint(where)]
        spec = spec.with_tables(
            {"all": []}, **kept, impossible=rules, invariants=[], bounds=[], workload={}
        )
    return replace(loaded, spec=spec if spec.tables else spec.with_tables({"all": []}))


def _chosen_attributes(
    facts: Facts, names: Sequence[str], known: Sequence[str] | None, secret: Sequence[str] | None
) -> tuple[list[str], list[str]]:
    """Return the known and the secret attributes, each by default what the other leaves of `names`.

    If neither is given, the last of them is the secret.
    """
    source_of, choices = facts.schema.source_of, facts.spec.dimensions
    given = [[side] if isinstance(side, str) else side for side in (known, secret)]
    for option, side in zip(("--quasi", "--sensitive"), given, strict=True):
        for name in side or ():
            check_among(name, choices, f"{option}: there is no attribute {quoted(name)}")

    def rest(side: Sequence[str]) -> list[str]:
        return [name for name in names if source_of(name) not in map(source_of, side)]

    known, secret = given
    if secret is None:
        secret = names[-1:] if known is None else rest(known)
    known = rest(secret) if known is None else known
    if not secret or set(known) & set(secret):
        raise InputError(
            "there must be a secret that is not known.\nLeave an attribute out of --quasi."
        )
    return [*dict.fromkeys(known)], [*dict.fromkeys(secret)]


class Linker:
    """An attacker who knows the people of an `outside` file, or else everyone without error.

    The attributes that are not named come from `among`, or else from the whole schema. If it
    is to score `rows_only`, and no tables, they may have any number of combinations.
    """

    def __init__(
        self,
        truth: Truth,
        known: Sequence[str] | None,
        secret: Sequence[str] | None,
        outside: Any = None,
        among: Sequence[str] = (),
        rows_only: bool = False,
    ) -> None:
        self.truth, self.unusable_rows = truth, 0
        among = among or truth.facts.schema.names
        self.known, self.secret = _chosen_attributes(truth.facts, among, known, secret)
        for option, side in (("--quasi", self.known), ("--sensitive", self.secret)):
            kinds = combinations(truth.facts.schema, side)
            if kinds > MAX_CELLS and not (rows_only and outside is None):
                raise InputError(
                    f"{option}: {listing(side, 5)} have {kinds:,} combinations, and the limit is "
                    f"{MAX_CELLS:,}.\nName a few attributes in both --quasi and --sensitive."
                )
        self.setting = {"level": truth.place.name, "known": self.known, "secret": self.secret}
        asked = own = everyone = self._people(truth.by_unit)
        if outside is not None:
            asked, own, self.unusable_rows = read_outside(truth, outside, self.known, self.secret)
        self.asked = asked
        self._parents = truth.ancestors[-1] if truth.ancestors else np.zeros(1, np.int64)
        # The attacker cannot tell the people of one group apart.
        self._groups = classify([asked.unit, asked.known], len(asked.unit))[0]
        self._baseline = guess_secrets(asked, everyone, self._parents, own)[0] == asked.secret
        self._max_gain = self._attack(everyone)[-1]

    def score_rebuilt(self, rebuilt: Rebuilt, were_swapped: bool = False) -> Findings:
        """Return the success of an attack on records that were rebuilt from tables."""
        self.check_shown(rebuilt.shown)
        return self.score(rebuilt.records, were_swapped)

    def check_shown(self, shown: Marginal) -> None:
        for name in self.known + self.secret:
            if not shown.refines(self.truth.facts.schema.marginal([name])):
                raise InputError(
                    f'no table shows "{name}".\nName other attributes with --quasi and --sensitive.'
                )

    def score(self, released: Histogram, were_swapped: bool = False) -> Findings:
        """Return the success of an attack on released records, which are counted by unit."""
        seen = self._people(released)
        choices = [seen, *(trusted_after_swapping(self.asked, seen) if were_swapped else ())]
        people, attacks = self.asked.count, map(self._attack, choices)
        putative, confirmed, baseline, gain = max(attacks, key=lambda own: int(own[-1] @ people))

        def rates(chosen: Mask) -> Findings:
            counts = {"putative": putative, "confirmed": confirmed, "baseline": baseline}
            found = {key: int(people[chosen & rows].sum()) for key, rows in counts.items()}
            weights = people * chosen
            risk = _risk(gain * weights, self._max_gain * weights, self._groups)
            return {"people": int(weights.sum())} | found | risk

        by_size = self.truth.size_classes(self.asked.unit)
        return rates(people > 0) | {
            "unique": rates(add_by(self._groups, people)[self._groups] == 1),
            "by_size": [{"size": size} | rates(chosen) for size, chosen in by_size],
        }

    def _attack(self, released: KnownPeople) -> tuple[Mask, Mask, Mask, Ints]:
        """Return who is matched, who is confirmed, who is so by the baseline, and the gain."""
        guesses, putative = guess_secrets(self.asked, released, self._parents)
        confirmed, baseline = putative & (guesses == self.asked.secret), putative & self._baseline
        return putative, confirmed, baseline, confirmed.astype(np.int64) - baseline

    def _people(self, records: Histogram) -> KnownPeople:
        known, secret = (self._kinds(names, records) for names in (self.known, self.secret))
        secrets = int(secret.max(initial=0)) + 1
        pairs = Histogram.tally(records.unit, known * secrets + secret, records.count)
        return KnownPeople(pairs.unit, *np.divmod(pairs.cell, secrets), pairs.count)

    def _kinds(self, names: list[str], records: Histogram) -> Ints:
        """Return a number for each entry's combination of these attributes.

        If they are too many to list, those of the true records are numbered first.
        """
        schema, true = self.truth.facts.schema, self.truth.by_unit.cell
        if combinations(schema, names) <= MAX_CELLS:
            return schema.marginal(names).row_of_cell[records.cell]
        cells = np.concatenate([true, records.cell])
        kinds, firsts = classify((schema.codes(schema.index(n), cells) for n in names), len(cells))
        return rank(firsts)[0][kinds[len(true) :]]


def _risk(gain: Ints, max_gain: Ints, groups: Ints) -> Findings:
    """Return the gain as a share of that from the records themselves, with a 95% interval.

    The interval takes the groups to be a sample. As in Wilson's, an added term keeps it from
    closing where every group agrees.
    """
    if (whole := int(max_gain.sum())) <= 0:
        return {"risk": None, "low": 0.0, "high": 1.0}
    risk = int(gain.sum()) / whole
    residuals = add_by(groups, gain - risk * max_gain)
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
