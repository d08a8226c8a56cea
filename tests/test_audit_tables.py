"""Reconstruction from tables and linkage, against brute force and counts made by hand."""

import json
from collections import Counter
from itertools import product
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from noisewall import InputError, audit
from noisewall.audit.published import PublishedLevel, PublishedTable
from noisewall.audit.rebuilding import rebuild
from noisewall.compute.arrays import Histogram
from noisewall.releases.publishing.tables import Place
from noisewall.spec.loading import parse_spec
from noisewall.spec.schema import Schema
from support import CODES, LEVELS, tally

pytest.importorskip("ortools")

SCHEMA = Schema.declared(parse_spec({"name": "x", "attributes": dict.fromkeys("abc", (0, 1))}))
MARGINALS = ["a", "b", "c", "ab", "bc", "ac"]
UNITS, MOST = 6, 4
EVERY_UNIT = np.array(
    [counts for counts in product(range(MOST + 1), repeat=7) if sum(counts) <= MOST]
)
EVERY_UNIT = np.vstack(
    [np.column_stack([EVERY_UNIT, size - EVERY_UNIT.sum(axis=1)]) for size in range(MOST + 1)]
)
EVERY_UNIT = EVERY_UNIT[EVERY_UNIT[:, -1] >= 0]


def summed(counts, names):
    return counts @ np.eye(2 ** len(names), dtype=int)[SCHEMA.marginal(names).row_of_cell]


def sparse(table):
    return Histogram(*np.nonzero(table), table[np.nonzero(table)].astype(np.int64))


def publication(counts, hidden):
    tables = {
        names: PublishedTable(SCHEMA.marginal(names), sparse(table * ~mask), sparse(mask))
        for (names, table), mask in zip(counts.items(), hidden, strict=True)
    }
    return PublishedLevel(Place("unit", [pl.Series(range(UNITS))], np.arange(UNITS)), tables)


def claimed(rebuilt, lowest=0.0):
    claims = rebuilt.claims
    counts = claims.count * (claims.confidence >= lowest)
    return Histogram.tally(claims.unit, claims.kind, counts).dense(UNITS, 8)


@settings(max_examples=10)
@given(st.sets(st.sampled_from(MARGINALS), max_size=3), st.integers(0, 1000))
def test_solutions_and_common_records_are_those_of_brute_force(more, seed):
    random, names = np.random.default_rng(seed), ["", "ab", "c", *sorted(more - {"ab", "c"})]
    truth = EVERY_UNIT[random.integers(len(EVERY_UNIT), size=UNITS)]
    counts = {name: summed(truth, name) for name in names}
    hidden = [random.random(table.shape) < 0.3 * bool(name) for name, table in counts.items()]
    whole, cut_short = (rebuild(publication(counts, hidden), SCHEMA, most) for most in (1000, 1))
    for unit in range(UNITS):
        fits = np.ones(len(EVERY_UNIT), bool)
        for name, mask in zip(names, hidden, strict=True):
            fits &= ((summed(EVERY_UNIT, name) == counts[name][unit]) | mask[unit]).all(axis=1)
        solutions = EVERY_UNIT[fits]
        assert (whole.solutions[unit], whole.complete[unit]) == (len(solutions), True)
        assert cut_short.complete[unit] == (len(solutions) == 1)
        for rebuilt in (whole, cut_short):
            assert claimed(rebuilt)[unit].tolist() in solutions.tolist()
            assert claimed(rebuilt, 1)[unit].tolist() == solutions.min(axis=0).tolist()
        claims = whole.claims
        for index in np.flatnonzero(claims.unit == unit):
            holds = solutions[:, claims.kind[index]] >= claims.reached[index]
            assert claims.confidence[index] == pytest.approx(holds.mean())


def test_tables_that_contradict_each_other_get_the_nearest_fit():
    truth = np.random.default_rng(0).integers(1, 9, size=(UNITS, 8))
    counts = {name: summed(truth, name) for name in ("", "a", "ab", "abc")}
    counts["a"][0, 0] += 5
    counts["ab"][1, 2] = -1
    counts[""][2] = 0
    rebuilt = rebuild(publication(counts, [table > 999 for table in counts.values()]), SCHEMA)
    assert rebuilt.solutions.tolist() == [0, 0, 0, 1, 1, 1]
    assert (claimed(rebuilt) == truth).all()
    assert not claimed(rebuilt, 1)[:3].any()


def test_a_wrong_total_does_not_change_the_guess_from_the_margins():
    truth = np.outer(np.arange(1, UNITS + 1), np.kron([3, 1], np.kron([2, 1], [1, 1])))
    counts = {name: summed(truth, name) for name in ("", "a", "b", "c")}
    counts[""] += 1
    rebuilt = rebuild(publication(counts, [table < 0 for table in counts.values()]), SCHEMA)
    assert not rebuilt.solutions.any()
    assert (claimed(rebuilt) == truth).all()  # The attributes are independent.


def write_tables(study, records=None, level="block", edit=lambda name, table: table):
    folder = study.folder / "published" / "tables" / level
    folder.mkdir(parents=True, exist_ok=True)
    records = study.records if records is None else records
    for name, attributes in study.spec["tables"].items():
        columns = LEVELS[: LEVELS.index(level) + 1] + attributes
        table = records.group_by(columns).len("count").sort(columns).cast({"count": pl.String})
        edit(name, table).write_csv(folder / f"{name}.csv")
    return study.folder / "published"


def test_exact_tables_give_back_every_record(study, command):
    out = study.new_out()
    code, printed, _ = command("audit", "reconstruct", study.write(), "--out", out, "--json")
    found = json.loads((out / "reconstruction.json").read_text())
    assert (code, json.loads(printed)) == (0, found)
    assert (found["matched"], found["proved"], found["confidential"]) == (1, 618, True)
    assert 0.6 < found["baseline"] < 0.9
    columns, ranked = study.records.columns, pl.read_parquet(out / "reconstructed.parquet")
    assert tally(ranked, columns, "count") == tally(study.records, columns)
    assert audit.reconstruct(study.write(), write_tables(study)) == found
    by_town = audit.reconstruct(study.write(), write_tables(study, level="town"), level="town")
    assert (by_town["matched"], by_town["units"]["one_solution"]) == (1, 6)
    assert "exists already" in command("audit", "reconstruct", study.write(), "--out", out)[2]


def test_suppressed_cells_and_a_missing_table(study):
    def hide(name, table):
        is_small = pl.col("count").cast(int) < 3
        return table.with_columns(count=pl.when(is_small).then(pl.lit("x")).otherwise("count"))

    folder = write_tables(study, edit=hide)
    (folder / "tables" / "block" / "age.csv").unlink()
    unsure = audit.reconstruct(study.write(), folder, out := study.new_out())
    surer = audit.reconstruct(study.write(), folder, hidden_at_least=1)
    assert unsure["tables"] == ["total", "full"]
    assert unsure["proved"] < surer["proved"] < surer["records"]
    assert unsure["by_confidence"][0]["right"] == surer["by_confidence"][0]["right"] == 1
    assert surer["unique"]["matched"] == 1
    assert pl.read_parquet(out / "reconstructed.parquet")["confidence"].is_sorted(descending=True)


def test_swapped_tables_prove_false_records_and_noisy_ones_none(study):
    swapped = study.records.with_columns(pl.col("group").shuffle(seed=0))
    found = audit.reconstruct(study.write(), folder := write_tables(study, swapped))
    shared = tally(swapped, swapped.columns) & tally(study.records, swapped.columns)
    assert found["matched"] == found["by_confidence"][0]["right"] == shared.total() / 618 < 1
    (folder / "privacy.json").write_text("{}")
    noisy = audit.reconstruct(study.write(), folder)
    assert (noisy["matched"], noisy["proved"]) == (found["matched"], 0)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda t: t.with_columns(count=pl.lit("2.5")), 'line 2: count "2.5" is no whole number'),
        (lambda t: pl.concat([t, t[:1]]), "comes twice"),
        (lambda t: t.with_columns(town=pl.lit("Total")), "is not in the geography"),
        (lambda t: t.with_columns(adult=7), 'adult "7" lies outside'),
        (lambda t: t.drop("count"), 'no column "count"'),
        (lambda t: t.with_columns(count=pl.lit("900000000")), "which is the limit"),
    ],
)
def test_wrong_tables_are_explained(study, edit, message):
    folder = write_tables(study, edit=lambda name, table: edit(table) if name == "age" else table)
    with pytest.raises(InputError, match=message):
        audit.reconstruct(study.write(), folder)


def test_nothing_is_written_into_a_release(study):
    (inside := study.folder / "release" / "measurements").mkdir(parents=True)
    (inside / "manifest.json").touch()
    with pytest.raises(InputError, match="is published"):
        audit.reconstruct(study.write(), out=inside.parent / "audit")


def test_a_copy_of_the_records_has_a_risk_near_one_with_a_finite_interval(study):
    study.records = study.records.with_columns(group=np.random.default_rng(0).integers(1, 5, 618))
    found = audit.link(study.write(), study.folder / "records.csv")
    assert found == audit.link(study.write())
    groups = study.records.group_by(*LEVELS, "home", "adult").agg("group")["group"]
    assert found["confirmed"] == sum(max(Counter(group).values()) for group in groups)
    assert found["putative"] == sum(row["people"] for row in found["by_size"]) == 618
    assert 0 < found["low"] < found["risk"] == found["high"] == 1


def test_records_that_add_nothing_to_the_baseline_have_no_risk_to_measure(study):
    study.records = study.records.with_columns(group=1)
    found = audit.link(study.write())
    assert [found[key] for key in ("baseline", "risk", "low", "high")] == [618, None, 0, 1]


def test_ordinary_inference_is_no_leak(study):
    """The secret follows the town and the age, but for a few whom only a copy gives away."""
    usual = study.records.with_columns(group=pl.col("town").cast(int) + pl.col("adult"))
    is_alone = pl.len().over(*LEVELS, "home", "adult") == 1
    study.records = usual.with_columns(
        group=pl.when(is_alone).then(5 - pl.col("group")).otherwise("group")
    )
    usual.write_csv(lookalike := study.write().parent / "lookalike.csv")
    found, copy = audit.link(study.write(), lookalike), audit.link(study.write())
    assert found["confirmed"] > 0.98 * found["people"]
    assert found["risk"] == 0
    assert copy["unique"]["confirmed"] == copy["unique"]["people"] > copy["unique"]["baseline"] == 0


def test_an_outside_file_is_confirmed_by_its_keys(study):
    spec = {
        "name": "street",
        "data": {"id": "person"},
        "attributes": {"age": {"from": 0, "to": 99}, "ill": [0, 1]},
        "groupings": {
            "old": {
                "of": "age",
                "groups": {"no": {"from": 0, "to": 59}, "yes": {"from": 60, "to": 99}},
            }
        },
        "tables": {"both": ["age", "ill"]},
        "privacy": {"rho": 1.0},
    }
    data = pl.DataFrame(
        {"person": range(1, 7), "age": [30, 30, 30, 40, 50, 60], "ill": [0, 0, 0, 1, 0, 0]}
    )
    # Right, right, taken for the one who is 40, no such age, no such person, and no age at all.
    outside = pl.DataFrame(
        {"person": ["01", "04", "05", "06", "99", "02"], "age": [30, 40, 40, 61, 50, None]}
    )
    found = audit.link(spec, data=data, outside=outside)
    figures = [found[key] for key in ("people", "putative", "confirmed", "unusable_rows")]
    assert figures == [5, 4, 2, 1]
    coarse = pl.DataFrame({"person": [4, 6], "old": ["no", "yes"]})
    assert audit.link(spec, data=data, outside=coarse, known=["old"])["confirmed"] == 1
    with pytest.raises(InputError, match="on row 3 is listed already"):
        audit.link(spec, data=data, outside=pl.concat([coarse, coarse]), known=["old"])
    with pytest.raises(InputError, match="Set id"):
        audit.link(study.write(), outside=outside)


def test_only_the_tables_of_a_level_are_attacked(study):
    study.spec["tables"]["full"] = {"by": ["home", "adult", "group"], "down_to": "town"}
    assert audit.reconstruct(study.write())["tables"] == ["total", "age"]
    assert audit.reconstruct(study.write(), level="town")["tables"] == ["total", "age", "full"]
    study.spec["tables"] = {"full": study.spec["tables"]["full"]}
    assert audit.reconstruct(study.write())["level"] == "town"
    with pytest.raises(InputError, match='leaves level "block" without a table'):
        audit.reconstruct(study.write(), level="block")


def test_a_wide_schema_gives_the_findings_of_its_narrow_part(study):
    named = {"known": ["home", "adult"], "secret": ["group"]}
    study.records = study.records.with_row_index("person")
    study.spec["data"]["id"] = "person"

    def findings():
        spec, records = study.write(), study.folder / "records.csv"
        by_file = audit.link(spec, records, outside=study.records[::2], **named)
        return audit.link(spec, **named), by_file, audit.reconstruct(spec)

    narrow = findings()
    study.of_kind("wide")
    assert findings() == narrow

    study.spec["tables"] |= {name: [name, "group"] for name in CODES}
    by_margins = audit.link(study.write(), **named)
    assert "only their sums" in by_margins["summary"].pop()
    assert by_margins == narrow[0]
    with pytest.raises(InputError, match="8,064,000 kinds of record"):
        audit.reconstruct(study.write())
    with pytest.raises(InputError, match=r"--sensitive: .* have 8,064,000 combinations"):
        audit.link(study.write(), known=[])


def test_a_sum_with_a_hidden_part_is_hidden():
    counts = np.arange(1, 4 * UNITS + 1).reshape(UNITS, 4)
    hidden = counts % 5 == 0
    margin = publication({"ab": counts}, [hidden]).summed_to(SCHEMA, ["a"]).tables["ab"]
    is_hidden = hidden.reshape(UNITS, 2, 2).any(axis=2)
    assert (margin.hidden.dense(UNITS, 2) == is_hidden).all()
    assert (margin.counts.dense(UNITS, 2) == counts.reshape(UNITS, 2, 2).sum(2) * ~is_hidden).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--known", "adlt"], 'Did you mean "adult"'),
        (["--known", "home,adult,group"], "a secret that is not known"),
        (["--level", "street"], "--level: there is no"),
        (["--secret", "adult"], 'no table shows "home"'),
        ([Path(__file__).parent], "holds none of the spec's tables"),
    ],
)
def test_wrong_options_are_explained(study, command, options, message):
    del study.spec["tables"]["full"]
    code, _, error = command("audit", "link", study.write(), *options)
    assert code == 2
    assert message in error
