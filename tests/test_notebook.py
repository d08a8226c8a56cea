"""Work from a data frame: declared columns, drafts, and how results are shown."""

import copy
import json
import pickle
import re
import sys
import tomllib
from datetime import date, datetime, timedelta
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import noisewall
from noisewall import BudgetError, InputError, local, protect
from noisewall.spec.column import Column
from noisewall.spec.domains import ColumnSection
from noisewall.starters.draft.ranges import ranged
from support import SHARED, accounts, charges, needs_shared
from test_docs import blocks

EVIL = "<script>alert('$x$')</script>"
COLUMNS = {"job": ["farm", "shop", None], "age": range(100), "pay": (0, 5000)}
EXACT = {"rho": 1e9, "seed": 0}


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def staff(size=400):
    random = np.random.default_rng(0)
    start = datetime(2024, 3, 1)
    return pl.DataFrame(
        {
            "job": ["farm", "shop", "shop", None] * (size // 4),
            "age": random.integers(18, 68, size),
            "pay": random.lognormal(7, 0.4, size).round(2),
            "hired": [
                start + timedelta(minutes=int(n)) for n in random.integers(80_000, size=size)
            ],
            "latitude": np.r_[0, 0, random.uniform(51.2, 51.7, size - 2)],
            "bonus": ["N", *map(str, random.lognormal(6, 1, size - 1).round())],
        }
    )


STAFF = staff()
FRAMES = {
    "polars": STAFF,
    "lazy": STAFF.lazy(),
    "pandas": STAFF.to_pandas(),
    "arrow": STAFF.to_arrow(),
}


@pytest.mark.parametrize("kind", FRAMES)
def test_a_session_on_a_frame_agrees_with_plain_sums(kind):
    session = noisewall.Session(FRAMES[kind], account="staff", columns=COLUMNS, rho=1)
    sql = "SELECT job, COUNT(*) AS n, SUM(pay) AS total FROM data WHERE age > 30 GROUP BY job"
    found = session.query(sql, **EXACT).table
    true = STAFF.filter(pl.col("age") > 30).group_by("job").agg(n=pl.len(), total=pl.sum("pay"))
    for column in ("n", "total"):
        expected = dict(true.select("job", column).rows())
        assert dict(found.select("job", column).rows()) == pytest.approx(expected, abs=1)
    assert noisewall.init(FRAMES[kind], purpose="synth") == noisewall.init(STAFF, purpose="synth")


@pytest.mark.parametrize("call", ["Session(frame)", "query(frame, sql)", "synth(frame)"])
def test_a_bare_frame_is_told_what_to_type_and_that_works(call):
    frame = pd.DataFrame({"sex": ["F", "M"] * 50, "age": [30, 41, 52, 63] * 25})
    names = {"noisewall": noisewall, "frame": frame, "sql": "SELECT AVG(age) FROM data"}
    with pytest.raises(InputError, match="No budget was spent") as refused:
        eval(f"noisewall.{call}", names)
    assert not charges()
    steps = re.findall("(?m)^    (.*)", str(refused.value))
    exec("\n".join(steps), names)
    assert len(steps) == 5 and [*accounts()] == ([] if "Session" in call else ["my data"])


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"account": None}, "has no name"),
        ({"rho": None}, "Give rho or epsilon"),
        ({"columns": ["job"]}, "must be a dict"),
        ({"columns": {"job": STAFF["job"].unique()}}, "without the records"),
        ({"columns": {"job": STAFF.to_pandas()["job"].unique()}}, "without the records"),
        ({"columns": {"pay": (5, 1)}}, "low must lie below high"),
        ({"columns": {"job": ["farm", "shop"]}}, "empty"),
        ({"columns": {"wage": (0, 1)}}, "wage"),
        ({"data": STAFF}, "given twice"),
        ({"spec": {"name": "x"}}, "only a data frame takes account, columns"),
        ({"spec": [1], "account": None, "columns": None}, "the spec is a list"),
    ],
)
def test_wrong_keywords_are_refused_for_free(change, words):
    given = {"spec": STAFF, "account": "staff", "columns": COLUMNS, "rho": 1} | change
    with pytest.raises(InputError, match=f"(?s){words}.*No budget was spent"):
        noisewall.Session(**given).query("SELECT COUNT(*) FROM data")
    assert not charges()


def test_frames_of_one_account_share_its_limit_and_its_stored_answers():
    terms, sql = {"columns": COLUMNS, "rho": 0.4, "limit": 1}, "SELECT COUNT(*) AS n FROM data"
    first = noisewall.query(STAFF, sql, account="staff", **terms)
    fewer = noisewall.Session(STAFF.head(9), account="staff", **terms)
    again = fewer.query(sql)
    assert again.table.equals(first.table)
    assert "stored" in repr(again).lower() and "stored" not in repr(first).lower()
    assert fewer.query(sql, fresh=True).table["n"][0] < 100
    with pytest.raises(BudgetError):
        fewer.query(sql, fresh=True)
    assert "left 0.2" in repr(fewer)
    assert not noisewall.query(STAFF, sql, account="others", **terms).privacy["repeat"]


def test_keywords_bound_each_person_and_declare_dates():
    visits = pl.DataFrame({"who": [1] * 50 + [2], "day": [date(2024, 1, 2)] * 51})
    days = {"day": (date(2024, 1, 1), date(2024, 1, 3))}
    session = noisewall.Session(visits, account="v", columns=days, id="who", max_rows=3, rho=1)
    answer = session.query("SELECT day, COUNT(*) AS n FROM data GROUP BY day", **EXACT)
    assert answer.table["n"].to_list() == [0, 4, 0] and answer.privacy["protects"] == "who"


@pytest.mark.parametrize("purpose", ["release", "query", "synth"])
def test_no_drafted_domain_is_used_until_it_is_named(purpose):
    draft = noisewall.init(STAFF, purpose=purpose)
    assert set(draft.columns) == set(STAFF.columns)
    with pytest.raises(InputError, match=r"draft\.confirm"):
        noisewall.Session(draft, data=STAFF)
    for name in draft.columns:
        others = re.sub(f"(?m)^(?!{name}\\b)(.*confirmed = )false", r"\1true", draft)
        if "confirmed = false" in others.partition("[data]")[2]:
            with pytest.raises(InputError, match=f"\\] {name}: read from the records"):
                noisewall.Session(tomllib.loads(others), data=STAFF)
        else:  # Its entry runs over several lines.
            assert re.search(f"(?ms)^{name} = .*?^\\].*?confirmed = false", draft)
    for call, words in (((), "no column is named"), (["jb"], 'mean "job"'), (["job"], "no name")):
        with pytest.raises(InputError, match=words):
            draft.confirm(call)
    spec = draft.confirm(["age"], changes={"job": ["farm", "shop", "mill", None]}, account="s")
    assert not re.search("pay|hired|bonus|latitude|confirmed", repr(spec))
    if purpose == "release":
        assert set(noisewall.release(spec, "out", data=STAFF).microdata().columns) == {"job", "age"}
    else:
        answer = noisewall.query(spec, "SELECT job, COUNT(*) FROM data GROUP BY job", data=STAFF)
        assert "mill" in answer.table["job"]


def test_a_draft_for_synthesis_has_round_ranges_and_gives_rows_like_the_records():
    draft = noisewall.init(STAFF, purpose="synth")
    spec = draft.confirm(draft.columns, account="staff")
    assert not spec.get("tables") and not spec["groupings"]
    assert spec["attributes"] == {
        "job": {"values": ["farm", "shop"], "missing": True},
        "age": {"from": 15, "to": 69},
        "pay": {"from": 0, "to": 5000, "step": 0.01},
        "hired": {
            "from": datetime(2024, 3, 1),
            "to": datetime(2024, 4, 30, 23, 59),
            "step": "minute",
        },
        "latitude": {"from": 51, "to": 52, "step": 0.0001, "missing": 0},
        "bonus": {"from": 0, "to": 10_000, "missing": "N"},
    }
    rows = noisewall.synth(spec, "out", data=STAFF, method="mst", rho=1e4, seed=0).microdata()
    assert rows["pay"].mean() == pytest.approx(STAFF["pay"].mean(), rel=0.05)
    assert rows["latitude"].median() == pytest.approx(STAFF["latitude"].median(), abs=0.03)
    assert rows["hired"].dt.hour().n_unique() == 24


def test_a_draft_for_sql_sums_amounts_and_filters_by_time(command):
    STAFF.write_csv("staff.csv")
    assert command("init", "staff.csv", "--purpose", "query", "--out", "staff.toml")[0] == 0
    draft = noisewall.init("staff.csv", purpose="query")
    session = noisewall.Session(draft.confirm(draft.columns))
    sql = "SELECT SUM(pay), SUM(bonus) FROM data WHERE hired >= '2024-04-01 08:30:00'"
    late = STAFF.filter(pl.col("hired") >= datetime(2024, 4, 1, 8, 30))
    expected = late["pay"].sum(), late["bonus"].cast(float, strict=False).sum()
    assert session.query(sql, **EXACT).table.row(0)[:2] == pytest.approx(expected, abs=2)
    code, _, said = command("query", "staff.toml", sql)
    assert code == 2 and "[query.columns] pay" in said
    for options, words in (
        (["--purpose", "sql"], "no purpose"),
        (["--purpose", "synth", "--levels", "job"], "no levels"),
    ):
        code, _, said = command("init", "staff.csv", *options)
        assert code == 2 and words in said


def test_a_confirmed_draft_finds_its_files_from_any_folder(tmp_path, monkeypatch):
    codes = pl.DataFrame({"code": [f"{a}{b}x" for a in "abcdefghij" for b in "klmnopqr"] * 3})
    draft = noisewall.init(codes, "drafts/codes.toml", purpose="query")
    monkeypatch.chdir(tmp_path / "drafts")
    session = noisewall.Session(draft.confirm("code", account="codes"), data=codes)
    assert session.query("SELECT code, COUNT(*) FROM data GROUP BY code").table.height == 80


@settings(max_examples=60)
@given(
    st.lists(st.floats(-1, 1), min_size=3, max_size=20, unique=True),
    st.sampled_from([1e-9, 1e-3, 1, 1e3, 1e13]),
    st.sampled_from([0, 3, -70, 1.6e9]),
    st.sampled_from([0, 2, 15]),
)
def test_a_drafted_range_is_valid_and_holds_every_value(values, scale, centre, decimals):
    numbers = (np.array(values) * scale + centre).round(decimals)
    section = ColumnSection.model_validate(ranged(pl.Series(numbers), clamps=False).domain)
    assert (Column.declared("x", section).codes_of_numbers(numbers) >= 0).all()


@needs_shared
@pytest.mark.parametrize("file", ["taxi-2016/trips.csv", "acs-2019/national2019.csv"])
def test_real_files_are_drafted_whole_for_synthesis(file):
    records = pd.read_csv(SHARED / "data" / file, nrows=3000)
    draft = noisewall.init(records, purpose="synth")
    spec = draft.confirm(draft.columns, account="real")
    rows = noisewall.synth(spec, "out", data=records, method="mst", seed=0).to_pandas()
    assert list(rows) == list(records)


class Page(HTMLParser):
    def __init__(self, result):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(result._repr_html_())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, text):
        self.text += text


def test_results_show_text_as_text_and_say_what_must_not_be_published():
    frame = pl.DataFrame({EVIL: [EVIL, "b"] * 20})
    spec = {"name": EVIL, "attributes": {EVIL[:8]: {"values": [EVIL, "b"], "column": EVIL}}}
    spec |= {"tables": {"t": [EVIL[:8]]}, "privacy": {"rho": 1}}
    session, sql = (
        noisewall.Session(spec, data=frame),
        'SELECT "<script>", COUNT(*) FROM data GROUP BY 1',
    )
    seeded = noisewall.release(spec, "seeded", data=frame, seed=1)
    local.randomize(frame, local.Survey(epsilon=3, values=[EVIL, "b"]), EVIL, "reports", seed=1)
    noisewall.draw(seeded, "draws", n=19)
    # Each result, what it must warn of, and whether it shows the user's text.
    for result, warning, has_text in (
        (session, None, True),
        (session.query(sql), None, True),
        (session.query(sql, seed=1), "NOT PRIVATE", True),
        (session.remaining(), None, True),
        (noisewall.ledger(), None, True),
        (noisewall.release(spec, "real", data=frame), None, True),
        (seeded, "NOT PRIVATE", True),
        (noisewall.synth(spec, "rows", data=frame, seed=1), "NOT PRIVATE", True),
        (noisewall.infer("draws", len), "NOT PRIVATE", False),
        (noisewall.verify("seeded"), "NOT PRIVATE", False),
        (noisewall.evaluate(spec, "real", data=frame), "CONFIDENTIAL", True),
        (noisewall.explain(spec), None, False),
        (noisewall.init(frame), "CONFIDENTIAL", True),
        (noisewall.audit.count_uniques(frame, [EVIL]), "CONFIDENTIAL", True),
        (noisewall.audit.anonymity(frame, quasi=[EVIL]), "CONFIDENTIAL", True),
        (local.aggregate("reports"), "NOT PRIVATE", True),
        (protect.shuffle(frame), "CONFIDENTIAL", False),
        (protect.suppress_table(frame.rename({EVIL: "a"}), "a", threshold=3), "CONFIDENTIAL", True),
    ):
        page = Page(result)
        assert "script" not in page.tags and (EVIL in page.text or not has_text), page.text
        assert set(re.findall("NOT PRIVATE|CONFIDENTIAL", page.text)) == {warning} - {None}
        if not isinstance(result, str | dict):
            assert set(re.findall("NOT PRIVATE|CONFIDENTIAL", repr(result))) == {warning} - {None}
        if not isinstance(result, str | noisewall.Session):
            assert isinstance(result.to_pandas(), pd.DataFrame) and len(result.to_pandas())
    assert seeded.to_pandas("all", "t").equals(seeded.table("all", "t").to_pandas())
    assert "no readable" in repr(noisewall.Release("nowhere"))


def test_a_long_answer_is_cut_short_on_the_page_alone():
    sql = "SELECT age, COUNT(*) FROM data GROUP BY age"
    answer = noisewall.query(STAFF, sql, account="staff", columns=COLUMNS, rho=1)
    assert (
        answer._repr_html_().count("<tr>") == 31 and len(answer.to_pandas()) == answer.table.height
    )
    assert f"and {answer.table.height - 30} more" in Page(answer).text


def test_dicts_and_drafts_are_still_plain_to_programs(monkeypatch):
    answer = noisewall.query(STAFF, "SELECT COUNT(*) FROM data", account="a", columns={}, rho=0.25)
    book, draft = noisewall.ledger(), noisewall.init(STAFF)
    assert json.loads(json.dumps(book)) == book == eval(repr(book))
    assert [type(pickle.loads(pickle.dumps(own))) for own in (book, draft)] == [dict, str]
    assert copy.deepcopy(draft).columns == draft.columns
    assert book.to_pandas()[["name", "spent"]].to_numpy().tolist() == [["a", 0.25]]
    assert len(book.to_pandas("accounts", 0, "charges")) == 1
    with pytest.raises(InputError, match="ledger, accounts"):
        book.to_pandas("acounts")
    monkeypatch.setitem(sys.modules, "pandas", None)
    assert "COUNT" in repr(answer) and "COUNT" in answer._repr_html_()
    for result in (answer, book):
        with pytest.raises(InputError, match=r"noisewall\[pandas\]"):
            result.to_pandas()


def test_the_examples_of_the_doc():
    exec("".join(blocks("docs/notebooks.md", "python")).replace("5000", "500"), names := {})
    assert list(names["made"].to_pandas()) == ["job", "age", "pay"]
    assert accounts()["staff"]["spent"] == pytest.approx(0.6)
