"""Noisy sums, uniques and hashes."""

import hashlib
import hmac

import numpy as np
import polars as pl
import pytest

from noisewall import InputError, audit


def noisy_sums(deviation, people=40, sums=160):
    random = np.random.default_rng(0)
    secrets, included = random.integers(2, size=people), random.integers(2, size=(sums, people))
    frame = pl.DataFrame(included, [str(person) for person in range(people)], orient="row")
    return secrets, frame.with_columns(
        answer=included @ secrets + random.normal(0, deviation, sums)
    )


def test_slightly_noisy_sums_give_every_secret_and_very_noisy_ones_do_not():
    right = []
    for deviation in (0.7, 40):
        secrets, frame = noisy_sums(deviation)
        found = audit.solve_sums(frame.with_columns(unasked=0))["secrets"]
        assert next(row for row in found if row["person"] == "unasked")["confidence"] < 1
        asked = [row for row in found if row["person"] != "unasked"]
        right.append(np.mean([secrets[int(row["person"])] == row["secret"] for row in asked]))
    assert right[0] == 1
    assert right[1] < 0.8


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"ann": [1], "answr": [1]}, 'Did you mean "answr"'),
        ({"ann": [1, 2], "answer": [1, 1]}, '"2" on row 2 is not 0 or 1'),
        ({"ann": [1], "answer": ["many"]}, "is not a usable number"),
        ({"ann": [], "answer": []}, "has no rows"),
        ({"ann": np.ones(500_001), "answer": 1}, "which is the limit"),
    ],
)
def test_wrong_sums_are_explained(columns, message):
    with pytest.raises(InputError, match=message):
        audit.solve_sums(pl.DataFrame(columns))


def test_population_uniques_are_estimated_from_a_sample():
    population = pl.DataFrame({"kind": np.random.default_rng(0).zipf(1.4, 200_000)})
    population = population.with_columns(size=pl.len().over("kind"))
    sample = population[:20_000]
    found = audit.count_uniques(sample, ["kind"], population=population.height)
    unique = sample.filter(pl.col("kind").is_unique())
    assert found["sample_uniques"] == unique.height
    assert found["population"] == pytest.approx(
        {
            "size": 200_000,
            "uniques": (population["size"] == 1).sum(),
            "uniques_in_sample": (unique["size"] == 1).sum(),
            "correct_match": unique.height / unique["size"].sum(),
        },
        rel=0.1,
    )


@pytest.mark.parametrize(
    ("values", "uniques"), [(["a", None, None, "b", " b"], 1), ([1, 2, 3], 3), ([7, 7], 0)]
)
def test_a_sample_of_everyone_estimates_its_own_uniques(values, uniques):
    frame = pl.DataFrame({"len": values})
    found = audit.count_uniques(frame, "len", population=len(values))
    assert found["sample_uniques"] == uniques
    assert found["population"]["uniques"] == pytest.approx(uniques)
    with pytest.raises(InputError, match="--population"):
        audit.count_uniques(frame, "len", population=1)


IDENTIFIERS = [f"{letter}.{number:03}".encode() for letter in "ABX" for number in range(0, 999, 9)]


@pytest.mark.parametrize("algorithm", ["md5", "sha256"])
def test_plain_hashes_are_recovered_and_keyed_ones_are_not(algorithm):
    plain = [hashlib.new(algorithm, each).hexdigest().upper() for each in IDENTIFIERS]
    keyed = [hmac.new(b"key", each, algorithm).hexdigest() for each in IDENTIFIERS]
    frame, pattern = pl.DataFrame({"plain": [None, *plain], "keyed": [*keyed, ""]}), r"[A-CX].\d{3}"
    found = audit.reverse_hashes(frame, "plain", pattern)
    assert (found["space"], found["recovered"], found["hashes"]) == (4000, 333, 333)
    assert audit.reverse_hashes(frame, "keyed", pattern)["recovered"] == 0
    part = audit.reverse_hashes(frame, "plain", pattern, most=2000)
    assert (part["tried"], part["recovered"]) == (2000, 111)


@pytest.mark.parametrize(
    ("values", "pattern", "message"),
    [
        (["0" * 32], "[0-9]+", "--pattern"),
        (["0" * 32], "[9-0]", "--pattern"),
        (["0" * 32], "", "--pattern"),
        ([None, "Ann"], "a", '"Ann" on row 2 is no hash'),
        (["0" * 32, "0" * 40], "a", "on row 2"),
        ([None], "a", "on row 1"),
    ],
)
def test_wrong_hashes_and_patterns_are_explained(values, pattern, message):
    with pytest.raises(InputError, match=message):
        audit.reverse_hashes(pl.DataFrame({"id": values}), "id", pattern)


def test_users_text_stays_text_in_the_page(tmp_path):
    audit.solve_sums(pl.DataFrame({"<script>": [1], "answer": [1]}), tmp_path)
    page = (tmp_path / "sums.html").read_text("utf-8")
    assert "<script>" not in page
    assert "&lt;script&gt;" in page
    assert "CONFIDENTIAL" in page


def test_each_page_has_its_audits_own_tables(study):
    pytest.importorskip("ortools")
    spec, out = study.write(), study.new_out()
    pair = {
        "records": 2,
        "attributes": {"age": {"from": 0, "to": 9}},
        "statements": [{"median": {"age": 8}}],
    }
    audit.reconstruct(spec, out=out)
    audit.link(spec, out=out)
    audit.check_epsilon(spec, out, runs=1000)
    audit.count_uniques(study.records, ["home"], out)
    audit.solve_statements(pair, out)
    expected = {
        "reconstruction": "<td>proved</td><td>618</td><td>100.0%</td>",
        "linkage": "<th>putative</th>",
        "epsilon": "<td>block</td><td>detailed</td>",
        "uniques": "<td>18</td><td>1</td>",
        "statements": "the largest: 7 to 8, 8 to 9.",
    }
    for name, text in expected.items():
        assert text in (out / f"{name}.html").read_text("utf-8"), name
