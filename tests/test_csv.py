"""The CSV reader against the standard library's, and its header against records."""

import csv
import io
import subprocess
import sys
from unittest import mock

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from noisewall import InputError
from noisewall.io.formats import delimited, grid, read_file
from noisewall.io.formats.delimited import UNICODE
from noisewall.io.formats.request import Request
from noisewall.io.table import ROW, joined
from noisewall.spec.base import Source


def frame_of(content, columns=None, block=1 << 21, head=60, named=(), **source):
    content = content if isinstance(content, bytes) else content.encode()
    request = Request("file", Source(**source), columns and {n: [n] for n in columns}, named)
    limits = {"_CHUNK_LENGTH": block, "_LONGEST_ROW": 100 if block < 1000 else 1 << 22}
    with mock.patch.multiple(delimited, **limits), mock.patch.object(grid, "HEADER_WITHIN", head):
        return joined(read_file(io.BytesIO(content), request)).frame


def refusal(*args, **options):
    with pytest.raises(InputError) as caught:
        frame_of(*args, **options)
    return str(caught.value)


@settings(deadline=None)
@given(
    rows=st.lists(st.lists(st.text('a1é ,"\n', max_size=3), min_size=3, max_size=3), max_size=12),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    line_end=st.sampled_from(["\n", "\r\n", "\n\n", "\n \n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    junk=st.sampled_from(["", "\n\n", "\x1a", "```\n"]),
    block=st.integers(1, 60),
)
def test_rows_read_as_the_csv_module_reads(rows, quoting, line_end, encoding, junk, block):
    assume(not any(value.startswith(' "') for row in rows for value in row))
    text = io.StringIO()
    csv.writer(text, quoting=quoting, lineterminator=line_end).writerows([list("xyz"), *rows])
    expected = []
    for line, row in enumerate(csv.reader(io.StringIO(text.getvalue())), 1):
        values = [value.strip() or None for value in row]
        if line > 1 and any(values):
            expected.append((line, values[2], values[0]))
    content = (text.getvalue() + junk).encode(encoding)
    assert frame_of(content, ["z", "x"], block, 1, encoding=UNICODE).rows() == expected


def test_quotes_after_a_space_are_quotes():
    frame = frame_of('x, y\n1, "a, b"\n2, "c ""d""" \n3,e\n')
    assert frame.rows() == [(2, "1", "a, b"), (3, "2", 'c "d"'), (4, "3", "e")]


@pytest.mark.parametrize("rest", ["2,b\n3,c\n", '2,b\n3,"c\n4,d\n'])
def test_a_quote_that_is_never_closed_swallows_no_rows(rest):
    assert "line 3:" in refusal('x,y\n0,z\n1,"a\n' + rest, ["x"])


@pytest.mark.parametrize("body", ["a" * 999, '"a\n",' * 999, '"' + "a\n" * 999], ids=len)
def test_an_endless_row_is_refused(body):
    message = refusal("x,y\n" + "1,2\n" * 70 + body, ["x"], 100)
    assert "over 100 characters" in message or "line 72: a quote is never closed" in message


def test_a_file_whose_line_ends_lie_in_quotes_is_read_in_small_chunks():
    frame = frame_of("x,y\n" + '1,"a\nb\nc\nd\ne\nf"\n' * 200, ["y"], 7, 1)
    assert frame.rows() == [(line, "a\nb\nc\nd\ne\nf") for line in range(2, 202)]


def test_an_encoding_is_guessed_only_where_none_is_given():
    content = ("x,y\n" + "North,1\n" * 500 + "Niña Región,2\n" * 3).encode("cp1252")
    assert frame_of(content).row(-1) == (504, "Niña Región", "2")
    for encoding in ("utf-8", UNICODE):
        assert 'set encoding = "cp1252"' in refusal(content, encoding=encoding)


RECORDS = "Quillon,987,f\nAshby,200,m\nAshby,310,f\n"


@pytest.mark.parametrize(
    "top",
    [
        "town,income,sex,\n",
        "Incomes\ntown,income,sex\n",
        "Incomes,,\n,,\ntown,income,sex\n",
        "Incomes, final\n\ntown,income,sex\n\n",
    ],
)
def test_a_header_is_found_without_its_names(top):
    frame = frame_of(top + RECORDS)
    assert frame.columns[:4] == [ROW, "town", "income", "sex"]
    assert frame["town"].to_list() == ["Quillon", "Ashby", "Ashby"]


@pytest.mark.parametrize(
    "text",
    [
        RECORDS,
        "Quillon,f\nAshby,m\nElm,f\n",
        "Incomes\n" + RECORDS,
        "income,sex\n" + RECORDS,
        "town,,\n" + RECORDS,
        "town;income;sex\n" + RECORDS,
    ],
)
def test_a_record_is_never_the_header(text):
    assert "#header=" in refusal(text)


@settings(deadline=None)
@given(
    titles=st.lists(st.text("tu ,;", max_size=6), max_size=3),
    header=st.lists(st.sampled_from(["", "a", "b", "c", "d"]), max_size=5),
    rows=st.lists(st.lists(st.sampled_from(["", "secret"]), min_size=2, max_size=2), max_size=5),
    separator=st.sampled_from(",;\t"),
)
def test_no_layout_turns_a_record_with_a_number_into_names(titles, header, rows, separator):
    lines = [header, *([str(number), *row] for number, row in enumerate(rows, 70))]
    try:
        names = frame_of("\n".join([*titles, *map(separator.join, lines)])).columns
    except InputError:
        names = []
    assert not any("secret" in name or "7" in name for name in names)


def test_a_header_of_numbers_is_taken_once_it_is_named():
    text = "town,2019,2020\nAshby,1,2\n"
    assert frame_of(text, header=1).equals(frame_of(text, named=["Town"]))
    assert frame_of(text, header=1).columns == [ROW, "town", "2019", "2020"]


def test_any_separator_can_be_named():
    assert frame_of("x:y\n1,5:b\n", separator=":").rows() == [(2, "1,5", "b")]
    assert frame_of("x;y\n1,5;2,5\n3,5;4,5\n")["y"].to_list() == ["2,5", "4,5"]


def test_a_closing_total_is_refused_skipped_or_kept():
    text = "town,income,sex\n" + RECORDS + "Total,1497,\n,,\n"
    assert 'line 5 begins with "Total"' in refusal(text, ["income"])
    assert frame_of(text, ["income"], total_row="skip").height == 3
    assert frame_of(text, ["income"], total_row="keep").height == 4
    assert frame_of("hip,age\ntotal,70\npartial,60\ntotal,81\n").height == 3


def test_a_program_that_stops_reading_early_ends_cleanly(tmp_path):
    (tmp_path / "long.csv").write_text("x,y\n" + "1,abcdefghijklmnop\n" * 2_000_000)
    code = "from noisewall.io.reading import read_batches as r; next(held := r('long.csv'))"
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, timeout=60
    )
    assert (done.returncode, done.stderr) == (0, b"")
