"""A schema that does not number its cells, against one that does, and against brute force."""

import itertools

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from noisewall.compute.arrays import Histogram
from noisewall.compute.packing import Packing
from noisewall.errors import InputError
from noisewall.spec.loading import parse_spec
from noisewall.spec.schema import Schema

SIZES = {"a": 6, "b": 3, "c": 4, "d": 2}
GROUPS = {"pairs": ("a", 2), "triples": ("a", 3), "halves": ("c", 2)}

ranges = st.dictionaries(
    st.sampled_from([*SIZES]),
    st.tuples(st.integers(0, 5), st.integers(0, 5)),
    min_size=1,
    max_size=3,
).map(lambda own: {name: sorted(end % SIZES[name] for end in ends) for name, ends in own.items()})
tables = st.lists(st.sampled_from([*SIZES, *GROUPS]), unique=True, max_size=4)


def as_where(rule):
    return {name: [{"from": low, "to": high}] for name, (low, high) in rule.items()}


def declared(rules=(), **sections):
    spec = {
        "name": "t",
        "attributes": {name: {"from": 0, "to": size - 1} for name, size in SIZES.items()},
        "groupings": {name: {"of": of, "width": width} for name, (of, width) in GROUPS.items()},
        "impossible": [*map(as_where, rules)],
    }
    return Schema.declared(parse_spec(spec | sections))


def matches(record, rule):
    return all(low <= record[name] <= high for name, (low, high) in rule.items())


@given(st.lists(ranges, max_size=3), tables, tables, ranges)
def test_both_forms_have_the_rows_of_brute_force(rules, table, other, where):
    every = [
        dict(zip(SIZES, own, strict=True)) for own in itertools.product(*map(range, SIZES.values()))
    ]
    allowed = [not any(matches(record, rule) for rule in rules) for record in every]
    assume(any(allowed))
    records = [
        record | {name: record[of] // width for name, (of, width) in GROUPS.items()}
        for record in itertools.compress(every, allowed)
    ]
    keys = [tuple(record[name] for name in table) for record in records]
    rows, codes = sorted(set(keys)), [np.array([own[name] for own in every]) for name in SIZES]
    for schema in (narrow := declared(rules), narrow.wide):
        cells, possible = schema.cells_of(codes, len(every))
        marginal, cells = schema.marginal(table), cells[possible]
        assert possible.tolist() == allowed
        assert [rows[row] for row in marginal.row_of_cell[cells]] == keys
        found = [schema.codes(index, marginal.first_cell) for index in marginal.attributes]
        assert [tuple(own[row] for own in found) for row in range(len(marginal))] == rows
        matched = schema.matching(as_where(where), "")[cells]
        assert matched.tolist() == [matches(record, where) for record in records]
    if narrow.wide.marginal(table).refines(narrow.wide.marginal(other)):
        assert narrow.marginal(table).refines(narrow.marginal(other))


@given(st.lists(st.integers(1, 4_000_000), min_size=1, max_size=12), st.integers(0, 99))
def test_packed_records_unpack_and_tally_in_the_order_of_their_codes(sizes, seed):
    random, packing = np.random.default_rng(seed), Packing.of(sizes)
    codes = random.integers(0, 2, (40, len(sizes))) * (np.array(sizes) - 1)
    units = random.integers(0, 3, 40)
    found = Histogram.tally(units, packing.pack(dict(enumerate(codes.T)), 40), np.ones(40, int))
    distinct, counts = np.unique(np.column_stack((units, codes)), axis=0, return_counts=True)
    unpacked = [packing.field(found.cell, index) for index in range(len(sizes))]
    assert np.array_equal(np.column_stack((found.unit, *unpacked)), distinct)
    assert np.array_equal(found.count, counts)


def test_an_open_range_stops_before_the_missing_value():
    attributes = {
        "a": {"from": 0, "to": 5, "missing": True},
        "c": {"values": [1, 2, 3], "missing": True},
    }
    schema = declared(attributes=attributes, groupings={})
    assert schema.condition({"a": [{"from": 4}], "c": [{"from": 2}]}, "")[0].nonzero()[
        0
    ].tolist() == [4, 5]
    assert schema.condition({"c": [{"from": 2}]}, "")[1].nonzero()[0].tolist() == [1, 2]
    assert schema.condition({"a": [{"to": 1}, 3]}, "")[0].nonzero()[0].tolist() == [0, 1, 3]


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"impossible": [{"a": {"from": 4, "to": 2}}]}, "ends before it starts"),
        ({"impossible": [{"a": {"from": 9}}]}, "is no category"),
        ({"impossible": [{"a": {"until": 3}}]}, "a range has the keys from and to"),
        ({"impossible": [{"a": {"to": 2}}, {"a": {"from": 3}}]}, "every combination is ruled out"),
        ({"tables": {"t": {"by": ["a"], "down_to": "town"}}}, '"town" is not a level'),
        ({"tables": {"t": {"by": ["a"], "downto": "all"}}}, 'Did you mean "down_to"'),
    ],
)
def test_a_bad_range_or_level_is_refused(sections, message):
    with pytest.raises(InputError, match=message):
        declared(**sections)
