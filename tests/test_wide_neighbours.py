"""Records that fill several words, on neighbouring data sets and against a plain count."""

from collections import Counter
from itertools import product

import numpy as np
import polars as pl
import pytest

import noisewall
from neighbours import NAME, around, keys
from noisewall.privacy.noise import NoiseSource
from noisewall.releases.measurements.manifest import with_checksum
from noisewall.releases.measurements.store import Measurements
from replay import ledger_in, replay
from support import Study, files, tally

# At three bits each, the first five lie in one word and the others fill a second.
ANSWERS = [f"q{number}" for number in range(25)]
TOWNS = pl.DataFrame(
    {"region": [*"NNSS"], "town": [*"abcd"], "ward": ["x", None, "y", "y"], "beds": [99, 99, 99, 0]}
)
TABLES = {
    "across": ["q4", "q5"],
    "ends": ["half", "q24"],
    "high": {"by": ["q0", "q12"], "down_to": "region"},
}


def survey(folder, **sections):
    study = Study(folder)
    study.blocks, study.records = TOWNS, answers(0, 60)
    study.spec = {
        "name": "survey",
        "data": {"path": "records.csv"},
        "geography": {"path": "blocks.csv", "levels": ["region", "town"], "areas": ["ward"]},
        "attributes": {name: {"from": 0, "to": 6} for name in ANSWERS},
        "groupings": {"half": {"of": "q0", "width": 4}},
        "impossible": [{"q4": {"to": 1}, "q5": {"from": 5}}],
        "tables": TABLES,
        "privacy": {"rho": 0.7, "neighbors": "add-remove"},
    } | sections
    return study


def answers(seed, rows, towns="abc", low=0, high=6):
    random = np.random.default_rng(seed)
    drawn = pl.DataFrame(
        random.integers(low, high + 1, (rows, len(ANSWERS))), ANSWERS, orient="row"
    )
    q5 = pl.when(pl.col("q4") > 1).then("q5").otherwise(pl.col("q5") % 5)
    drawn = drawn.with_columns(town=random.choice([*towns], rows), q5=q5)
    return drawn.join(TOWNS["region", "town"], "town", maintain_order="left")


def exact_counts(study):
    """Return the input of each of the people's queries, by level and attributes."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(NoiseSource, "noisy", lambda _, exact, *__: exact)
        stored = Measurements.completed(study.measure(seed=1))
    schema, geography, found = stored.facts.schema, stored.facts.geography, {}
    for depth, layout in enumerate(stored.layouts):
        levels = ["region", "town"][:depth]
        units = TOWNS.select(levels).unique(maintain_order=True).rows() or [()]
        values = iter(stored.read(depth, range(geography.size(depth))) if layout.attributes else ())
        for by in layout.attributes:
            rows = [*zip(*schema.labels(schema.marginal(by)), strict=True)] or [()]
            counts = {(*unit, *row): next(values) for unit, row in product(units, rows)}
            found[*levels, *by] = +Counter(counts)
    return found


def replayed(study, data, neighbours, unit, verb="measure"):
    def run(records, folder):
        own = Study(folder)
        own.spec, own.blocks, own.records = study.spec, study.blocks, records
        getattr(own, verb)(out := own.new_out())
        return files(out), noisewall.Release(out).privacy if verb == "release" else None

    return replay(run, data, neighbours, unit)


def with_unit(study, unit, cap=3):
    """Give the records a key, which at most `cap` rows of a person or a household may share."""
    if unit == "person":
        study.spec["data"] |= {"id": "key", "max_rows": cap}
    elif unit == "household":
        study.spec["households"] = {"key": "key", "protect": unit, "max_size": cap}
    study.records = study.records.with_columns(
        key=pl.col("town") + (pl.int_range(pl.len()).over("town") // cap).cast(str)
    )
    return study


@pytest.mark.parametrize("unit", ["record", "person"])
def test_a_dropped_record_changes_no_other_count(tmp_path, monkeypatch, unit):
    """One town has a tile of its own with no records, and another has only dropped ones."""
    monkeypatch.setattr("noisewall.compute.tiles.LARGEST_TILE", 1)
    study = with_unit(
        survey(tmp_path, tables={"across": ["q4", "q5"], "ends": ["q0", "q24"]}), unit
    )
    study.spec["data"] |= {"unknown": "drop", "count": "n"}
    good = study.records.filter(pl.col("town") != "c").with_columns(n=1).cast(pl.String)
    # With a zero in the place of a bad q4, the record would be an impossible one.
    misfits = [
        good.head(3)
        .with_columns(q4=pl.lit("6"), q5=pl.lit("6"), n=pl.lit("50"))
        .with_columns(pl.lit(value, pl.String).alias(column))
        for column, value in product(["q4", "q5", "q0", "q24", "town"], ["7", "-1", "?", None])
    ]
    study.records = pl.concat([good, *misfits]).sample(fraction=1, shuffle=True, seed=0)
    good = good.cast(dict.fromkeys(ANSWERS, pl.Int64))
    found = exact_counts(study)
    assert any({"town", "q4", "q5"} <= {*by} for by in found)
    assert found == {by: tally(good, by) for by in found}


@pytest.mark.parametrize(
    ("unit", "privacy"),
    [
        ("record", {"epsilon": 0.7, "neighbors": "add-remove"}),
        ("person", {"rho": 0.7, "neighbors": "add-remove"}),
        ("household", {"epsilon": 0.7, "neighbors": "replace"}),
    ],
)
def test_a_unit_at_the_top_of_every_field_costs_what_is_charged(tmp_path, unit, privacy):
    bounds = [{"where": {"q5": {"from": 3}}, "zero_unless": "beds"}]
    study = with_unit(survey(tmp_path, privacy=privacy, bounds=bounds), unit)
    rows = 1 if unit == "record" else 40
    one = answers(1, rows, "a", low=6).with_columns(
        key=keys(NAME, rows), q20=pl.int_range(rows) % 7
    )
    other = answers(2, min(rows, 9), "d", high=0).with_columns(key=keys(NAME, min(rows, 9)))
    used = replayed(study, *around(study.records, one, other), unit)
    assert min(used.values()) > 0.5


@pytest.mark.parametrize("unit", ["person", "household"])
def test_the_rows_that_a_unit_keeps_depend_on_its_own_alone(tmp_path, monkeypatch, unit):
    study = with_unit(survey(tmp_path), unit)
    # Its rows agree in the first word, so only the second can put them in order.
    own = answers(1, 30, "d").with_columns(key=pl.lit("7777"), **dict.fromkeys(ANSWERS[:5], 6))
    others = answers(2, 200).with_columns(key=pl.col("town") + pl.col("q9").cast(str))

    def kept(records):
        study.records = records
        found = exact_counts(study).items()
        return {
            by: {k: n for k, n in at.items() if k[1] == "d"} for by, at in found if "town" in by
        }

    alone = kept(own)
    assert {sum(counts.values()) for counts in alone.values()} == {3}
    monkeypatch.setattr("noisewall.privacy.records.histograms.PEOPLE_IN_A_BUCKET", 70)
    together = pl.concat([own, others], how="diagonal_relaxed")
    assert kept(together.sample(fraction=1, shuffle=True, seed=0)) == alone


def test_an_edited_run_does_not_resume(tmp_path, monkeypatch):
    study = survey(tmp_path)
    out, spec, records = study.new_out(), study.spec, study.records
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(NoiseSource, "noisy", lambda *_: 1 / 0)
        study.measure(out)
    manifest = (pending := out / "measurements" / "pending.json").read_text()
    edits = [
        (spec | {"attributes": dict(reversed(spec["attributes"].items()))}, records, manifest),
        (spec | {"impossible": []}, records, manifest),
        (spec | {"tables": TABLES | {"high": ["q0", "q12"]}}, records, manifest),
        (
            spec | {"groupings": {"half": {"of": "q1", "width": 4}}},
            records,
            with_checksum(manifest.replace('"of": "q0"', '"of": "q1"')),
        ),
        (spec, records.with_columns(q0=6 - pl.col("q0")), manifest),
        (spec, records.with_columns(q24=6 - pl.col("q24")), manifest),
    ]
    for study.spec, study.records, text in edits:
        pending.write_text(text)
        with pytest.raises(noisewall.InputError, match="have changed"):
            study.measure(out)
    study.spec, study.records = spec, records.reverse()
    study.measure(out)
    assert len(study.charges()) == 1


def test_a_byte_order_mark_means_the_same_on_every_line():
    """One more person moves all others down, out of the lines that could be the header."""
    spec = {
        "name": "marks",
        "data": {"id": "key", "max_rows": 1},
        "attributes": {"x": [0, 1]},
        "tables": {"x": ["x"]},
        "privacy": {"epsilon": 1.0, "neighbors": "add-remove"},
    }

    def run(rows, folder):
        (path := folder / "records.csv").write_text("key,x\n" + rows, "utf-8")
        out = noisewall.measure(spec, folder / "out", data=path, ledger=ledger_in(folder))
        return files(out), None

    others = "".join(f"{key},0\n\ufeff{key},0\n" for key in range(29))
    assert replay(run, "99,1\n" * 60 + others, {"add-remove": others}, "person")["add-remove"] == 1
