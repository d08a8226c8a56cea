"""Reconstruction from statements, against brute force and the textbook's answers."""

import json
import statistics
import sys
from collections import Counter
from fractions import Fraction
from functools import reduce
from itertools import combinations_with_replacement, permutations, product
from operator import and_
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.textbook_cases import all_cases, of_numbers
from noisewall import InputError, audit
from support import SHARED, needs_shared

pytest.importorskip("ortools")

STORED = Path(__file__).parent / "stored" / "statements-1" / "family.toml"
KINDS = list(product(range(-1, 3), "FM"))
FILTERS = [
    ({}, lambda age, sex: True),
    ({"sex": "F"}, lambda age, sex: sex == "F"),
    ({"age": {"from": 1}}, lambda age, sex: age >= 1),
    ({"age": [-1, {"from": 1, "to": 2}], "sex": ["M"]}, lambda a, s: a in (-1, 1, 2) and s == "M"),
]


def figure(records, matches, key):
    ages = [age for age, sex in records if matches(age, sex)]
    if key == "count" or not ages:
        return len(ages) if key == "count" else None
    mean = (Fraction(sum(ages), len(ages)) + Fraction(1, 2)) // 1
    return {"age": mean if key == "mean" else statistics.median(ages)}


@settings(max_examples=25)
@given(
    st.lists(st.sampled_from(KINDS), min_size=1, max_size=4),
    st.lists(
        st.tuples(st.sampled_from(FILTERS), st.sampled_from(["count", "mean", "median"])),
        min_size=1,
        max_size=5,
    ),
)
def test_solutions_are_those_of_brute_force(records, asked):
    asked = [(*pair, key) for pair, key in asked if figure(records, pair[1], key) is not None]
    fitting = [
        candidate
        for candidate in combinations_with_replacement(KINDS, len(records))
        if all(figure(candidate, m, key) == figure(records, m, key) for _, m, key in asked)
    ]
    case = {
        "records": len(records),
        "attributes": {"sex": ["F", "M"], "age": {"from": -1, "to": 2}},
        "statements": [{"where": where, key: figure(records, m, key)} for where, m, key in asked],
    }
    found, cut_short = audit.solve_statements(case), audit.solve_statements(case, most=1)
    assert (found["solutions"], found["complete"]) == (len(fitting), True)
    assert found["ordered_solutions"] == sum(len(set(permutations(each))) for each in fitting)
    assert cut_short["complete"] == (len(fitting) == 1)
    for result in (found, cut_short):
        common = Counter((record["age"], record["sex"]) for record in result["common"])
        assert common == reduce(and_, map(Counter, fitting))
    likeliest = max(sum(kind in each for each in fitting) for kind in KINDS)
    assert found["records"][0]["confidence"] == likeliest / len(fitting)


@needs_shared
def test_the_textbook_cases_with_few_solutions():
    """benchmarks/audit.py runs them all."""
    slow = ("unconstrained", "class_grades: sorted_count", "class_grades: l", "married", "as_1")
    quick = ("grade 100", "grade 101", "grade 102")
    book = json.loads((SHARED / "reference" / "textbook.json").read_text())
    for name, case, read_off, answer in all_cases(book):
        if name.endswith(quick) or not any(part in name for part in slow):
            assert read_off(audit.solve_statements(case)) == answer, name


def test_the_stored_file_opens_and_pins_its_suppressed_count():
    found = audit.solve_statements(STORED)
    ages = [sorted(record["age"] for record in solution) for solution in found["examples"]]
    assert ages == [[9, 12, 37, 45]]
    assert found["hidden_counts"] == [{"statement": "children", "low": 2, "high": 2}]


def test_a_contradiction_is_reported():
    found = audit.solve_statements(of_numbers(2, 0, 9, {"median": {"x": 2}, "mean": {"x": 5}}))
    assert (found["solutions"], found["complete"], found["common"]) == (0, True, [])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("records = 4", "records = 4000", "from 1 to 200"),
        ("format = 1", "format = 2", "reads only format = 1"),
        ("count = 3", "cuont = 3", 'number 2: there is no key "cuont".\nDid you mean "count"'),
        ("count = 3", "count = 5", "number 2, count: give a whole number from 0 to 4"),
        ('{ sex = "F" }', '{ sex = "f" }', 'Did you mean "F"'),
        ("mean = { age = 19.3 }", "mean = 19.3", "must be a table"),
        ("mean = { age = 19.3 }", "mean = { age = nan }", "give a number from 0 to 99"),
        ("mean = { age = 19.3 }", 'mean = { age = "19,3" }', "give a number from 0 to 99"),
        ("mean = { age = 19.3 }", "mean = { sex = 1 }", '"sex" has no mean'),
        ("19.3", "19.333333333", "round it"),
        ("[[impossible]]", "[impossible]", "can be repeated"),
        ('["F", "M"]', '["F", "F"]', "listed twice"),
        ('["F", "M"]', "[F, M]", "not valid TOML"),
    ],
)
def test_a_wrong_file_is_explained(tmp_path, command, old, new, message):
    (file := tmp_path / "wrong.toml").write_text(STORED.read_text().replace(old, new))
    code, _, error = command("audit", "statements", file)
    assert code == 2
    assert "wrong.toml" in error
    assert message in error


def test_a_missing_solver_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "ortools.sat.python.cp_model", None)
    with pytest.raises(InputError, match=r"noisewall\[audit\]"):
        audit.solve_statements(STORED)
