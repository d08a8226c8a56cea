"""The measures of anonymity, against their definitions and worked cases."""

import itertools
import json
import math
from collections import Counter

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from microdata import few_records, matching, measures
from noisewall import InputError
from noisewall.protect.microdata.anonymity import anonymity
from noisewall.protect.microdata.labels import covered
from support import SHARED, needs_shared


@settings(max_examples=20)
@given(few_records(), st.sampled_from(["category", "wildcard"]))
def test_measures_equal_their_definitions(frame, missing):
    report = anonymity(frame, quasi=["a", "b", "c"], sensitive="s", missing=missing)
    found, expected = report["sensitive"]["s"], measures(frame, "abc", missing)
    crowds = matching(frame, "abc", missing)
    assert report["k"] == expected["k"]
    assert report["uniques"] == sum(len(crowd) == 1 for crowd in crowds)
    assert report["mean_risk"] == pytest.approx(np.mean([1 / len(crowd) for crowd in crowds]))
    for name in ("distinct_l", "entropy_l", "t_equal", "t_ordered"):
        assert found[name] == pytest.approx(expected[name], abs=1e-9), name
    assert found["recursive_c"].get("2", math.inf) == pytest.approx(expected["c"])
    alike = [row + 1 for row, crowd in enumerate(crowds) if frame["s"][crowd].n_unique() == 1]
    assert found["homogeneous"] == alike


def test_the_ordered_distance_sees_that_three_low_salaries_are_alike():
    def closeness(groups):
        frame = pl.DataFrame({"group": list(groups), "salary": range(3, 12)})
        return anonymity(frame, quasi="group", sensitive="salary")["sensitive"]["salary"]

    assert closeness("aaabbbccc")["t_ordered"] == pytest.approx(3 / 8)
    assert closeness("abcabcabc")["t_ordered"] == pytest.approx(1 / 8)
    assert closeness("abcabcabc")["t_equal"] == pytest.approx(2 / 3)


def test_spellings_of_one_value_are_no_diversity():
    frame = pl.DataFrame(
        {"q": list("aabb"), "ill": ["Flu", "flu", "NA", None], "pay": ["1", "1.0", "2", "3"]}
    )
    found = anonymity(frame, quasi="q", sensitive=["ill", "pay"])["sensitive"]
    assert found["ill"]["homogeneous"] == found["pay"]["homogeneous"] == [1, 2]


def test_a_slip_among_numbers_is_pointed_out(caplog):
    frame = pl.DataFrame({"q": list("aabb"), "pay": ["1", "2", "3", "4O"]})
    assert anonymity(frame, quasi="q", sensitive="pay")["sensitive"]["pay"]["t_ordered"] is None
    assert '"4O" on row 4 is not a number' in caplog.text


@needs_shared
def test_the_hospital_of_the_textbook(tmp_path, command):
    case = json.loads((SHARED / "reference" / "textbook.json").read_text())["hospital"]
    pl.DataFrame(case["people"]).write_csv(tmp_path / "people.csv")
    reports = {}
    for name in ("release_1", "release_2"):
        rows = [{key: str(value) for key, value in row.items()} for row in case[name]]
        frame = pl.DataFrame(rows).with_columns(zip=pl.col("zip_prefix") + "*").drop("zip_prefix")
        frame.reverse().write_csv(tmp_path / f"{name}.csv")
        reports[name] = anonymity(frame, quasi=frame.drop("disease").columns, sensitive="disease")
        assert reports[name]["k"] == case["k"][name]
        assert reports[name]["sensitive"]["disease"]["distinct_l"] == case["distinct_l"][name]
    exposed = reports["release_1"]["sensitive"]["disease"]["homogeneous"]
    assert exposed == case["homogeneous_ids_release_1"]

    _, printed, _ = command(
        *("audit", "anonymity", tmp_path / "release_1.csv", "--quasi", "age,sex,weight,zip"),
        *("--sensitive", "disease", "--second", tmp_path / "release_2.csv"),
        *("--people", tmp_path / "people.csv", "--json"),
    )
    (both,) = json.loads(printed)["together"]
    assert both["assignments"] == case["joint_disease_assignments"]
    for ours, theirs in (("intersection", "intersection"), ("one_to_one", "one_to_one_matching")):
        named = [person["record"] for person in both[ours]["people"]]
        assert named == case[f"disclosed_by_{theirs}_ids"]
        assert both[ours]["correct"] == len(named)


@pytest.mark.parametrize("seed", range(4))
def test_two_releases_against_every_seating(seed):
    random = np.random.default_rng(seed)
    people = pl.DataFrame({"age": random.integers(0, 9, 6), "ill": random.choice(list("xyz"), 6)})
    releases, allowed = [], []
    for _ in range(2):
        low, high = (people["age"] + sign * random.integers(0, 3, 6) for sign in (-1, 1))
        releases.append(people.with_columns(age="[" + low.cast(str) + ", " + high.cast(str) + "]"))
        fits = [[a <= age <= b for a, b in zip(low, high, strict=True)] for age in people["age"]]
        ills = people["ill"].to_list()
        seatings = itertools.permutations(range(6))
        possible = (s for s in seatings if all(fits[who][seat] for who, seat in enumerate(s)))
        allowed.append({tuple(ills[seat] for seat in seating) for seating in possible})
    joint = allowed[0] & allowed[1]
    known = people.drop("ill")
    report = anonymity(releases[0], quasi="age", sensitive="ill", second=releases[1], people=known)
    (both,) = report["together"]
    certain = [who + 1 for who in range(6) if len({each[who] for each in joint}) == 1]
    assert both["assignments"] == len(joint)
    assert [person["record"] for person in both["one_to_one"]["people"]] == certain


def test_people_who_cannot_all_be_seated_get_no_one_to_one_claim():
    release = pl.DataFrame({"age": ["20-29"] * 2, "ill": ["x", "y"]})
    options = {"quasi": "age", "sensitive": "ill", "second": release}
    (both,) = anonymity(release, people=pl.DataFrame({"age": [21, 22, 23]}), **options)["together"]
    assert both["one_to_one"] is None
    with pytest.raises(InputError, match="nobody in the data frame fits"):
        anonymity(release, people=pl.DataFrame({"age": [50]}), **options)


@pytest.mark.parametrize(
    ("label", "values"),
    [
        ("*", "-5 20 25 30 120 x None"),
        ("[20, 30)", "20 25"),
        ("(20, 30]", "25 30"),
        ("-5-20", "-5 20"),
        (">=30", "30 120"),
        ("30+", "30 120"),
        ("2*", "20 25"),
        ("25.0", "25"),
        ("x | [20, 20] | (missing)", "20 x None"),
        (None, "None"),
    ],
)
def test_what_a_label_covers(label, values):
    texts = pl.Series(["-5", "20", "25", "30", "120", "x", None])
    fits = covered(label, texts, texts.cast(pl.Float64, strict=False).to_numpy())
    assert Counter(map(str, texts.filter(fits))) == Counter(values.split())


def test_the_command_and_its_confidential_files(tmp_path, command):
    path, out = tmp_path / "people.csv", tmp_path / "audit"
    path.write_text("Zip Code,sex,ill\n01,F,x\n01,F,y\n1,<script>,x\n,F,x\n")
    asked = ["audit", "anonymity", path, "--quasi", "zip_code,sex", "--sensitive", "ill"]
    assert "Unique: 2 of 4 records" in command(*asked, "--out", out)[1]
    assert "Unique: 1 of 4 records" in command(*asked, "--missing", "wildcard")[1]
    report = json.loads(command(*asked, "--json")[1])
    assert report == json.loads((out / "anonymity.json").read_text())
    assert (report["k"], report["confidential"]) == (1, True)
    page = (out / "anonymity.html").read_text()
    assert "CONFIDENTIAL" in page and "&lt;script&gt;" in page and "<script" not in page

    (tmp_path / "release" / "measurements").mkdir(parents=True)
    (tmp_path / "release" / "measurements" / "manifest.json").touch()
    for wrong, words in (
        (["--out", out], "exists already"),
        (["--out", tmp_path / "release" / "audit.json"], "which is published"),
        (["--missing", "wild"], 'Did you mean "wildcard"'),
        (["--second", path], "--people"),
        (["--quasi", "sexx"], 'Did you mean "sex"'),
        (["--quasi", "ill"], "both --quasi and --sensitive"),
    ):
        code, _, error = command(*asked, *wrong)
        assert code == 2 and words in error
