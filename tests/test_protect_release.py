"""Whole specs under the classical methods, against an integer program and brute force."""

import itertools
import json
import shlex
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import noisewall
from benchmarks.whole_solver import Folder, Program, matching, not_freed, small_counts
from noisewall import audit, protect
from support import KEY, LEVELS, SHARED, Study, files, needs_shared, small_world
from test_docs import blocks

METHODS = ["coarsening", "suppression", "rounding", "cell-key"]
HIDING = METHODS[:2]
STORED = Path(__file__).parent / "stored" / "protection-1"


def sparse_study(folder, seed=0, people=150):
    """It has small blocks, linked tables and a grouping, and its wards cross its towns."""
    study = Study(folder)
    study.records, study.blocks = small_world(seed, people)
    study.spec["groupings"] = {"half": {"of": "group", "width": 2}}
    study.spec["tables"] |= {"groups": ["group"], "pairs": ["adult", "half"]}
    del study.spec["privacy"]
    return study


def protected(study, by="coarsening", **options):
    out = study.new_out()
    return out, protect.release(study.write(), out, by=by, **{"site": False} | options)


def true_table(study, place, table):
    keys = ["ward"] if place == "ward" else LEVELS[: ["all", *LEVELS].index(place)]
    records = study.records.join(study.blocks[[*LEVELS, "ward"]], LEVELS).drop_nulls(keys)
    keys = keys + study.spec["tables"][table]
    return records.group_by(keys).agg(true=pl.len()) if keys else records.select(true=pl.len())


def beside_truth(study, out, place, table):
    """Every count that is listed or above zero. One without a row is 0, and a hidden one null."""
    shown, true = (
        pl.read_parquet(out / f"tables/{place}/{table}.parquet"),
        true_table(study, place, table),
    )
    keys = true.columns[:-1]
    both = (
        shown.with_columns(listed=True).join(true, keys, how="full", coalesce=True)
        if keys
        else shown.hstack(true).with_columns(listed=True)
    )
    count = pl.when(pl.col("listed").is_null()).then(0).otherwise("count")
    return both.with_columns(pl.col("true").fill_null(0).cast(int), count=count)


def by_an_office(study, hide):
    """Write the true tables as CSV, with an x wherever `hide` says."""
    out = study.new_out()
    for place, table in itertools.product(["all", *LEVELS, "ward"], study.spec["tables"]):
        frame = true_table(study, place, table).rename({"true": "count"})
        frame = frame.with_columns(count=pl.when(~hide(place, table)).then("count"))
        (out / "tables" / place).mkdir(parents=True, exist_ok=True)
        frame.write_parquet(out / f"tables/{place}/{table}.parquet")
    return out


@settings(max_examples=4)
@given(seed=st.integers(0, 1000), by=st.sampled_from(HIDING), threshold=st.integers(2, 4))
def test_a_solver_pins_no_small_count_and_no_small_sum(tmp_path_factory, seed, by, threshold):
    study = sparse_study(tmp_path_factory.mktemp("study"), seed)
    out, found = protected(study, by, threshold=threshold)
    folder, random = Folder(study.write(), out), np.random.default_rng(seed)
    program = Program(folder, folder.every_atom())
    places = {place for place, _ in folder.files}
    small = [own for place in sorted(places) for own in small_counts(folder, place, threshold)]
    assert found["small_counts"] == found["free"] == len(small) > 20
    assert (found["pinned"], found["remainders"], found["records_not_proved_safe"]) == (0, 0, 0)
    for at in random.permutation(len(small))[:25]:
        assert program.can_change(matching(small[at][1]))

    # The largest small sets are the likeliest to leak: one small cell, and all that are empty.
    for table, cell, _ in [*small_counts(folder, "block", threshold)][::8]:
        unit, row = (
            matching({k: v for k, v in cell.items() if (k in LEVELS) == own})
            for own in (True, False)
        )
        by_table = study.spec["tables"][table]
        for line, across in ((row, LEVELS), (unit, by_table or LEVELS)):
            counts = program.described.with_columns(n=program.now).select(
                (pl.col("n") * line).sum().over(across)
            )
            is_empty = pl.lit(counts.to_series() == 0)
            assert program.can_change(line & (is_empty | matching(cell)))


def test_the_audit_and_the_solver_agree_on_tables_that_hide_only_small_counts(study, tmp_path):
    study.records, study.blocks = small_world(1, 150)
    out = by_an_office(study, lambda *_: pl.col("count") < 3)
    found = audit.publication(study.write(), out, tmp_path / "audit")
    folder = Folder(study.write(), out)
    program, ranges = (
        Program(folder, folder.every_atom()),
        pl.read_parquet(tmp_path / "audit/ranges.parquet"),
    )
    assert found["pinned"] > 10 and found["free"] > 0 and "LEAK" in found["summary"][1]
    assert found["records_not_proved_safe"] >= found["records_pinned"] > 0
    cells = {
        (
            table,
            " ".join(cell[own] for own in LEVELS),
            " ".join(f"{k}={v}" for k, v in [*cell.items()][3:]),
        ): cell
        for table, cell, _ in small_counts(folder, "block")
    }
    for row in ranges.filter(level="block").iter_rows(named=True):
        where = matching(cells.pop((row["table"], row["unit"], row["row"])))
        low, high = (row["count"] + sign * program.extreme(where, sign, 50) for sign in (-1, 1))
        assert row["low"] <= low <= high <= row["high"]
        assert row["status"] == "undecided" or (low == high) == (row["status"] == "pinned")
    assert not cells


def with_a_sliver(study):
    """Ward A is North 01 with two more blocks, of which one has a single resident."""
    north, town, block = pl.col("region") == "North", pl.col("town"), pl.col("block")
    sliver = north & (town == "02") & (block <= "002")
    ward = pl.when(north & (town == "01") | sliver).then(pl.lit("A")).otherwise(pl.lit("B"))
    study.blocks = study.blocks.with_columns(ward=ward)
    study.records = pl.concat([study.records.filter(~sliver), study.records.filter(sliver).head(1)])
    study.spec |= {"bounds": [], "tables": {"total": [], "age": ["adult"]}}
    return sliver


def test_a_sliver_between_a_ward_and_a_town_is_caught(study):
    with_a_sliver(study)
    out = by_an_office(study, lambda *_: pl.lit(False))
    shutil.rmtree(out / "tables/block")
    found = audit.publication(study.write(), out)
    total = next(own for own in found["slivers"] if own["table"] == "total")
    assert (total["count"], total["follows_from"]) == (1, "ward A - town North 01")
    assert total["lies_in"].count("North 02") == 2
    assert "ward A - town North 01 leaves 1 record" in " ".join(found["summary"])


@pytest.mark.parametrize("by", HIDING)
def test_a_sliver_is_closed_and_opening_it_again_is_caught(study, by):
    sliver = with_a_sliver(study)
    out, found = protected(study, by)
    folder = Folder(study.write(), out)
    assert Program(folder, folder.every_atom()).can_change(sliver)
    assert (found["slivers"], found["records_not_proved_safe"]) == ([], 0)
    for place in ("town", "ward"):
        whole = true_table(study, place, "total").rename({"true": "count"}).sort(pl.all())
        whole.write_parquet(out / f"tables/{place}/total.parquet")
    found = audit.publication(study.write(), out)
    assert "LEAK" in found["summary"][1] and found["records_not_proved_safe"] == 1


@pytest.mark.parametrize("by", HIDING)
def test_what_is_shown_is_true_and_the_same_every_time(study, by):
    study.records, study.blocks = small_world(2, 250)
    out, found = protected(study, by, site=True)
    for place, table in itertools.product(["all", *LEVELS, "ward"], study.spec["tables"]):
        shown = beside_truth(study, out, place, table).drop_nulls("count")
        assert shown.height and (shown["count"] == shown["true"]).all()
        assert not shown["count"].is_between(1, 2).any()
    assert 0.5 < np.mean([own["shown"] for own in found["by_level"]]) < 1
    study.records = study.records.reverse()
    assert [*files(protected(study, by, site=True)[0]).values()] == [*files(out).values()]


def test_small_units_join_their_nearest_neighbour_and_remainders_complete_each_total(tmp_path):
    study = sparse_study(tmp_path, people=400)
    first = pl.all_horizontal(pl.col(own) == study.blocks[own][0] for own in LEVELS)
    study.records = pl.concat([study.records.filter(~first), study.records.filter(first).head(1)])
    study.blocks = study.blocks.with_columns(
        ward=pl.lit("A"), lat=50.0, lon=pl.Series([0.0, 0.3, 0.2, 0.01] * 6)
    )
    out, _ = protected(study)
    leaves = pl.read_parquet(out / "facts/geography.parquet")
    assert leaves["merged_block"][:4].to_list() == [
        "North/01: 001 + 004",
        None,
        None,
        "North/01: 001 + 004",
    ]
    assert pl.read_parquet(out / "tables/block/total.parquet")["count"][0] is None
    seen = set()
    for place, table in itertools.product([*LEVELS, "merged_block"], ["groups", "full", "pairs"]):
        keys = [place] if place == "merged_block" else LEVELS[: LEVELS.index(place) + 1]
        parts = [pl.read_parquet(path) for path in out.glob(f"*/{place}/{table}.parquet")]
        assert not any(own["count"].is_between(1, 2).any() for own in parts)
        sums = pl.concat(own[[*keys, "count"]] for own in parts).group_by(keys).sum()
        both = (
            pl.read_parquet(out / f"tables/{place}/total.parquet")
            .drop_nulls()
            .join(sums, keys, how="left")
        )
        assert both.height and (both["count"] == both["count_right"]).all()
        seen |= {str(text) for own in parts if table == "groups" for text in own["group"]}
    assert "other" in seen and any(own.startswith("other in half") for own in seen)


def test_coarsening_rounds_last(study):
    exact, rounded = (protected(study, base=base)[0] for base in (1, 10))
    true, shown = (
        beside_truth(study, out, "town", "full").sort(pl.exclude("count", "low", "high", "listed"))
        for out in (exact, rounded)
    )
    assert shown["count"].equals((true["count"] + 5) // 10 * 10)
    assert shown.select(pl.col("true").is_between("low", "high").all()).item()
    assert audit.publication(study.write(), rounded)["pinned"] == 0


@pytest.mark.parametrize("base", [3, 10])
def test_rounding_adds_up_across_levels_and_moves_no_count_a_whole_base(study, base):
    study.spec["invariants"] = []
    out, _ = protected(study, "rounding", base=base)
    for table in study.spec["tables"]:
        for depth, place in enumerate(["all", *LEVELS, "ward"]):
            shown = beside_truth(study, out, place, table)
            assert (shown["count"] % base == 0).all()
            assert (shown["count"] - shown["true"]).abs().max() < base
            if depth < len(LEVELS):
                keys = [*LEVELS[:depth], *study.spec["tables"][table], pl.lit(0)]
                below = beside_truth(study, out, LEVELS[depth], table)
                sums = (
                    own.group_by(keys).agg(pl.sum("count")).sort(pl.all()) for own in (shown, below)
                )
                assert next(sums).equals(next(sums))


def test_the_audit_of_rounding_agrees_with_brute_force(tmp_path):
    spec = {"name": "x", "attributes": {"job": [0, 1, 2]}, "tables": {"total": [], "job": ["job"]}}
    spec["invariants"] = [{"table": [], "level": "all"}]
    every, pinned = np.array([*itertools.product(range(12), repeat=3)]), []
    for number, true in enumerate(([1, 1, 4], [2, 2, 5], [1, 2, 3], [1, 0, 4])):
        jobs = pl.DataFrame({"job": np.repeat([0, 1, 2], true)})
        found = protect.release(spec, tmp_path / str(number), by="rounding", data=jobs, site=False)
        same = ((every + 1) // 3 == (np.array(true) + 1) // 3).all(axis=1) & (
            every.sum(axis=1) == sum(true)
        )
        is_small, is_fixed = np.isin(true, (1, 2)), np.ptp(every[same], axis=0) == 0
        assert (found["pinned"], found["free"]) == (
            (is_small & is_fixed).sum(),
            (is_small & ~is_fixed).sum(),
        )
        pinned.append(found["pinned"])
    assert pinned == [2, 2, 0, 0]


def test_cell_keys_give_the_same_records_the_same_noise(study, tmp_path):
    (tmp_path / "user-data").mkdir()
    shutil.copy(KEY, tmp_path / "user-data" / "cell.key")
    study.spec["tables"]["again"] = ["group", "adult", "home"]
    out, found = protected(study, "cell-key")
    full, again = (beside_truth(study, out, "block", own) for own in ("full", "again"))
    assert full.sort(pl.all()).equals(again[full.columns].sort(full.columns))
    noise = full["count"] - full["true"]
    assert (
        noise.abs().max() <= 5 and 1 < noise.var() < 3 and not full["count"].is_between(1, 2).any()
    )
    assert beside_truth(study, out, "all", "total")["count"].item() == len(study.records)
    assert found["pinned"] == 0

    study.spec["attributes"]["group"]["to"] = 9
    for key_file, is_same in ((None, True), (tmp_path / "other.key", False)):
        later = beside_truth(
            study, protected(study, "cell-key", key_file=key_file)[0], "block", "full"
        )
        assert later.sort(pl.all()).equals(full.sort(pl.all())) == is_same


def test_swapping_keeps_the_matched_tables_and_its_rate_secret(study):
    plain, swapped = (
        protected(study, "cell-key", **own)[0]
        for own in ({}, {"swap_rate": 0.375, "match": "adult"})
    )
    errors = {
        (out, table): beside_truth(study, out, "block", table).select(
            (pl.col("count") - pl.col("true")).abs()
        )
        for out, table in itertools.product((plain, swapped), ("age", "full"))
    }
    assert errors[swapped, "age"].max().item() <= 5
    assert errors[swapped, "full"].sum().item() > 1.2 * errors[plain, "full"].sum().item()
    assert "375" not in (swapped / "protection.json").read_text()
    assert audit.publication(study.write(), swapped)["pinned"] == 0


@pytest.mark.parametrize("by", METHODS)
def test_a_folder_is_marked_exported_verified_and_audited_again(tmp_path, command, by):
    spec, out = sparse_study(tmp_path).of_kind("wide").write(), tmp_path / "out"
    code, printed, _ = command("protect", "release", spec, "--by", by, "--out", out, "--json")
    assert code == 0
    assert audit.publication(spec, out) == json.loads(printed)
    assert not (tmp_path / "user-data" / "ledger.sqlite").exists()
    assert json.loads((out / "protection.json").read_text())["formal_guarantee"] is False
    noisewall.export_tables(out, tmp_path / "csv", levels=["town"])
    noisewall.export_sdmx(out, tmp_path / "sdmx", levels=["region"])
    for path in (
        out / "report.html",
        noisewall.export_site(out, tmp_path / "www", spec=spec),
        tmp_path / "csv/notes.csv",
    ):
        text = path.read_text("utf-8")
        assert "no formal privacy guarantee" in text and "nine times in ten" not in text
    exported = pl.read_csv(tmp_path / "csv/tables/town/groups.csv", infer_schema=False)
    stored = pl.concat(
        pl.read_parquet(path)[["count"]] for path in out.glob("*/town/groups.parquet")
    )
    assert exported["count"].cast(int).sum() == stored["count"].sum()
    assert (exported["flag"] == "withheld").sum() == stored["count"].null_count()

    assert noisewall.verify(out)["passed"]
    path = out / "tables/town/age.parquet"
    pl.read_parquet(path).with_columns(count=1).write_parquet(path)
    assert [own["result"] for own in noisewall.verify(out)["checks"]] == ["failed"] * 2
    code, _, error = command("audit", "publication", spec, out)
    assert code == 2 and "do not fit the records" in error


def test_no_private_release_builds_on_such_a_folder(study, command):
    out, _ = protected(study)
    for arguments in (("explain", out), ("tabulate", out, "--areas", study.folder / "blocks.csv")):
        assert command(*arguments)[0] == 2
    assert (
        "is published" in command("audit", "publication", study.write(), out, "--out", out / "a")[2]
    )
    for section in (
        {"consistent_with": {"release": str(out)}},
        {"estimate": {"prior": {"path": str(out)}}},
    ):
        other = Study(study.folder)
        other.spec |= section
        other.new_out()
        assert "classical" in other.refusal()


@pytest.mark.parametrize(
    ("options", "change", "words"),
    [
        (["--by", "noise"], {}, "--method"),
        (["--threshold", "1"], {}, "--threshold"),
        (["--by", "suppression", "--base", "5"], {}, "--base"),
        (["--swap-rate", "0.1"], {}, "cell-key"),
        (["--by", "cell-key", "--match", "adult"], {}, "--swap-rate"),
        (["--by", "cell-key", "--swap-rate", "0.1", "--match", "age"], {}, "--match"),
        (["--by", "cell-key", "--key-file", "out/k.key"], {}, "confidential"),
        (["--audit", "out/audit"], {}, "confidential"),
        ([], {"invariants": [{"table": ["group"], "level": "block"}]}, "under the threshold"),
        (
            [],
            {"weights": {"column": "adult", "cap": 2}, "invariants": [], "bounds": []},
            "[weights]",
        ),
        ([], {"data": {"path": "none.csv"}}, "none.csv"),
        (
            [],
            {
                "attributes": {
                    "home": ["house", "hostel"],
                    "adult": [0, 1],
                    "group": {"from": 1, "to": 999_000},
                },
                "tables": {name: ["home", "adult", "group"] for name in "ab"},
            },
            "down_to",
        ),
    ],
)
def test_bad_input_is_refused_and_leaves_nothing(
    study, command, monkeypatch, options, change, words
):
    study.spec |= change
    monkeypatch.chdir(study.write().parent)
    before = {*study.folder.iterdir()}
    code, _, error = command(
        "protect", "release", "spec.toml", "--by", "coarsening", "--out", "out", *options
    )
    assert (code, words in error, {*study.folder.iterdir()}) == (2, True, before)


@pytest.mark.parametrize("by", METHODS)
def test_a_single_record(study, by):
    study.records, study.spec = (
        study.records.head(1),
        study.spec | {"bounds": [], "invariants": []},
    )
    out, found = protected(study, by, site=True)
    assert (found["records"], noisewall.verify(out)["passed"]) == (1, True)
    assert by not in HIDING or found["free"] == found["small_counts"]


def test_a_stored_folder_opens_whole(tmp_path):
    assert noisewall.verify(STORED / "folder")["passed"]
    noisewall.export_tables(STORED / "folder", tmp_path / "csv")
    merged = pl.read_csv(tmp_path / "csv/tables/merged_block/groups.csv", infer_schema=False)
    assert merged["group"].str.starts_with("other").any() and (merged["flag"] == "withheld").any()
    assert audit.publication(STORED / "spec.toml", STORED / "folder")["pinned"] == 0


def test_the_examples(study, monkeypatch, command):
    monkeypatch.chdir(study.write().parent)
    for line in "".join(blocks("docs/protect-release.md", "sh")).splitlines():
        assert command(*shlex.split(line)[1:])[0] == 0, line
    assert "CONFIDENTIAL" in Path("coarse-audit/publication.html").read_text("utf-8")


@needs_shared
def test_deaths_against_the_solver(tmp_path):
    found = protect.release(
        spec := SHARED / "specs/deaths.toml", tmp_path / "out", by="coarsening", site=False
    )
    assert found["free"] == found["small_counts"]
    tried, left = not_freed(Folder(spec, tmp_path / "out"), [0, 1])
    assert tried > 5 and not left


def of_units(study, records, **sections):
    units = pl.DataFrame({"unit": sorted({*records["unit"]})})
    study.records, study.blocks = records, units
    study.spec = {
        "name": "units",
        "data": {"path": "records.csv", "count": "n"},
        "geography": {"path": "blocks.csv", "levels": ["unit"]},
        "attributes": {"home": ["care", "house"]},
        "tables": {"total": [], "home": ["home"]},
    } | sections
    return study


@pytest.mark.parametrize("by", HIDING)
def test_a_record_that_a_bound_holds_in_place_is_hidden_or_else_nothing_is_written(study, by):
    records = pl.DataFrame({"unit": [*"AABBCC"], "home": ["care", "house"] * 3, "n": [1, 20] * 3})
    bound = {"where": {"home": "care"}, "at_least": 1}
    of_units(study, records, bounds=[bound], invariants=[{"table": [], "level": "all"}])
    out, found = protected(study, by)
    folder = Folder(study.write(), out)
    assert found["free"] == 3
    assert Program(folder, folder.every_atom()).can_change(matching({"unit": "A", "home": "care"}))
    bound["at_most"] = 1
    with pytest.raises(noisewall.InputError, match="small count of table home, unit A, home=care"):
        protect.release(study.write(), study.folder / "refused", by=by)
    assert not (study.folder / "refused").exists()


def test_the_attacker_knows_that_a_unit_which_stands_alone_is_not_small(study, tmp_path):
    """A is merged with B. With C's total hidden as well, only that rule limits A."""
    records = pl.DataFrame({"unit": [*"ABC"], "home": "house", "n": [1, 3, 3]})
    out, _ = protected(of_units(study, records, tables={"total": []}))
    for place in ("unit", "merged_unit"):
        path = out / f"tables/{place}/total.parquet"
        pl.read_parquet(path).with_columns(count=pl.lit(None, pl.Int64)).write_parquet(path)
    pl.DataFrame({"count": [7]}).write_parquet(out / "tables/all/total.parquet")
    audit.publication(study.write(), out, tmp_path / "audit")
    assert pl.read_parquet(tmp_path / "audit/ranges.parquet")["low", "high"].rows() == [(0, 1)]


def test_a_hidden_remainder_is_not_exported_as_zero_and_a_changed_one_is_noticed(tmp_path, command):
    study = sparse_study(tmp_path)
    out, _ = protected(study)
    noisewall.export_tables(out, tmp_path / "csv", tables=["groups"], levels=["block"])
    rows = pl.read_csv(tmp_path / "csv/tables/block/groups.csv", infer_schema=False)
    is_open = pl.col("count").is_null().all().over(LEVELS)
    blind = rows.filter(~pl.col("group").str.starts_with("other")).filter(is_open)
    others = rows.join(blind, LEVELS, how="semi").filter(
        pl.col("group").str.starts_with("other in")
    )
    assert others.height and not (others["count"] == "0").any()
    path = out / "remainders/town/groups.parquet"
    pl.read_parquet(path).with_columns(pl.col("count") + 50).write_parquet(path)
    assert (
        "remainders of groups at level town"
        in command("audit", "publication", study.write(), out)[2]
    )


def test_lost_remainders_are_not_read_as_zeros(tmp_path, command):
    out = shutil.copytree(STORED / "folder", tmp_path / "folder")
    (out / "remainders/town/groups.parquet").unlink()
    for words in (
        ("export", "tables", out, "--out", tmp_path / "csv"),
        ("audit", "publication", STORED / "spec.toml", out),
    ):
        code, _, error = command(*words)
        assert code == 2 and "groups.parquet" in error and "missing" in error


def test_confidential_files_stay_out_of_the_folder_and_are_their_owners(tmp_path):
    study = sparse_study(tmp_path)
    out, _ = protected(study, audit=tmp_path / "audit")
    assert {path.stat().st_mode & 0o777 for path in (tmp_path / "audit").iterdir()} == {0o600}
    before, options = files(out), {"data": study.records, "tables": "group", "threshold": 3}
    table = protect.suppress_table(**options, jj=tmp_path / "a.jj").table
    for write in (
        lambda: protect.suppress_table(**options, report=out / "a.csv"),
        lambda: protect.suppress_table(**options, jj=out / "a.jj"),
        lambda: protect.suppress_jj(tmp_path / "a.jj", out / "a.jj"),
        lambda: protect.audit_table(table, "group", out=out / "a.csv"),
    ):
        with pytest.raises(noisewall.InputError, match="lies in the release folder"):
            write()
    assert files(out) == before


def test_an_audit_skips_no_file(study):
    out = by_an_office(study, lambda *_: pl.col("count") < 3)
    (out / "tables/ward").rename(out / "tables/district")
    for folder, words in ((out, "district"), (out / "none", "missing")):
        with pytest.raises(noisewall.InputError, match=words):
            audit.publication(study.write(), folder)


def test_names_that_coarsening_would_add_may_be_taken(study, tmp_path):
    records = pl.DataFrame(
        {"unit": [*"ABBB"], "merged_unit": ["x", "x", "y", "Other"], "n": [1, 1, 4, 9]}
    )
    sections = {
        "attributes": {"merged_unit": ["x", "y", "Other"]},
        "tables": {"t": ["merged_unit"]},
    }
    out, _ = protected(of_units(study, records, **sections))
    noisewall.export_tables(out, tmp_path / "csv")
    rows = pl.read_csv(tmp_path / "csv/tables/merged_unit_group/t.csv")
    assert rows["merged_unit"].to_list() == ["x", "y", "Other", "all other"]
