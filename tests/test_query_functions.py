"""Each function and each form of SQL, beside DuckDB's own answer."""

from datetime import date, datetime

import numpy as np
import polars as pl
import pytest

import noisewall
from noisewall import InputError
from order_world import plain, records, session, spec
from query_world import HUGE, nearly_exact

NUMBERS = """
x // 10.0; n // 2; n // 2.0; FLOOR(x) // 2; (n * 2) // 4; -n // 2; n % 2.5; CAST('22.5' AS INT)
CAST(22.5 AS INT); CAST(x AS INT); CAST(n * 0.5 AS SMALLINT); CAST(x / 7 AS DECIMAL(9, 2))
n * 0.1 = 0.3; 0.06 + 0.01 = 0.07; n * 1e-1 = 0.3; SIGN(x); TRUNC(x); TRUNC(x / 7, 1); CBRT(x)
LOG(ABS(x) + 1); LOG10(n + 9); LOG2(n + 9); LOG(3, n + 9); PI() * x; DEGREES(x); RADIANS(x); SIN(x)
COS(x); TAN(x); ASIN(n / 9); ACOS(n / 9); ATAN(x); ATAN2(x, n); TANH(x); MOD(n, 3); x ** 2
CEILING(x); IFNULL(x, 7); ROUND(n) // 2
"""
TEXTS = """
t || '-' || n; CONCAT(t, NULL, n); REPLACE(t, 'a', 'bb'); LEFT(t, 2); RIGHT(t, -1); LTRIM(t, 'a')
RTRIM(t, 'c'); TRIM(BOTH 'a' FROM t); POSITION('b' IN t); STRPOS(t, 'é'); CONTAINS(t, ',')
STARTS_WITH(t, 'a'); ENDS_WITH(t, 'c'); SPLIT_PART(t, ',', 2); REGEXP_MATCHES(t, 'b+'); t ~ 'b'
t SIMILAR TO 'a.*'; REGEXP_EXTRACT(t, '(.)b', 1); LPAD(t, 5, '0'); RPAD(t, 2, 'x'); LEN(t)
SUBSTRING(t FROM 2 FOR 2); SUBSTRING(t, LENGTH(t) - 1); SUBSTR(t, -2); GREATEST(t, 'b')
"""
DATES = """
YEAR(d); MONTH(d); DAY(d); QUARTER(d); WEEK(d); DAYOFWEEK(d); ISODOW(d); DAYOFYEAR(d); HOUR(s)
MINUTE(s); SECOND(s); EPOCH(s); EPOCH(d); EXTRACT(year FROM s); EXTRACT(dow FROM d); DAYNAME(s)
DATE_PART('month', d); MONTHNAME(d); LAST_DAY(s); DATE_TRUNC('week', d); DATE_TRUNC('hour', s)
DATE_TRUNC('quarter', s); d + 3; 3 + d; d - CAST(n AS INT); d - DATE '2000-01-01'
d + INTERVAL 1 MONTH
d - INTERVAL '1' YEAR; s + INTERVAL '1 year 2 days'; s + INTERVAL (n) HOUR; INTERVAL 2 WEEK + d
DATE_ADD(d, INTERVAL 3 DAY); DATE_DIFF('month', d, s); DATE_DIFF('year', s, d); EPOCH(s - d)
DATEDIFF('day', d, s); DATE_DIFF('hour', d, s); s - d > INTERVAL 36 HOUR; CAST(s AS DATE); DATE(s)
CAST(d AS TIMESTAMP); CAST(d AS TEXT); CAST(s AS TEXT); STRFTIME(s, '%d/%m/%Y %H'); LEAST(d, s)
MAKE_DATE(2020, 2, ABS(n) + 1); d >= '2020-02-29'; d < TIMESTAMP '2020-02-29 00:00:01'
s = d; d IN (DATE '2020-02-29', '1969-12-31'); COALESCE(d, DATE '2001-01-01'); TRY_CAST(t AS DATE)
"""
ELSEWHERE = {
    "SQUARE(x)": "x * x",
    "IIF(n > 0, 1, 2)": "IF(n > 0, 1, 2)",
    "ISNULL(x, 7)": "COALESCE(x, 7)",
    "NVL(x, 7)": "COALESCE(x, 7)",
    "CHOOSE(n, 'a', 'b')": "CASE n WHEN 1 THEN 'a' WHEN 2 THEN 'b' END",
    "CHARINDEX('b', t)": "STRPOS(t, 'b')",
    "DATEADD(month, n, d)": "d + INTERVAL (n) MONTH",
    "DATEPART(year, d)": "YEAR(d)",
    "DATEDIFF(day, d, s)": "DATE_DIFF('day', d, s)",
    "d - INTERVAL '90' DAY (3)": "d - INTERVAL 90 DAY",
}
ROWS = pl.DataFrame(
    {
        "id": range(5),
        "x": [22.5, -3.75, 0.0, 123.0, None],
        "n": [3, -7, 1, 2, None],
        "t": ["abc", "a,b,c", "ébb", "2020-02-03", None],
        "d": [date(2020, 2, 29), date(1969, 12, 31), date(2021, 1, 31), date(2021, 1, 3), None],
        "s": [
            datetime(2020, 3, 1, 23, 59, 59),
            datetime(1969, 12, 31, 1, 2, 3),
            None,
            *[datetime(2021, 1, 3)] * 2,
        ],
    }
)
COLUMNS = {"x": "number", "n": "whole", "t": "text", "d": "date", "s": "datetime"}


def forms(text):
    return {own: own for line in text.strip().splitlines() for own in line.split("; ")}


@pytest.mark.parametrize(
    "pairs",
    [*map(forms, (NUMBERS, TEXTS, DATES)), ELSEWHERE],
    ids=["numbers", "texts", "dates", "other dialects"],
)
def test_functions_agree_with_duckdb(pairs):
    """Each value is seen as the key of a group, which three copies of its row make show."""
    content = {"name": "rows", "attributes": {"id": {"from": 0, "to": 4}}}
    content["query"] = {"columns": COLUMNS, "delta_limit": 0.1}
    asking = noisewall.Session(content, data=pl.concat([ROWS] * 3), epsilon=HUGE)
    database, wrong = plain({"data": ROWS}), []
    for start in range(0, len(pairs), 8):
        ours = [*pairs][start : start + 8]
        items = ", ".join(f"{own} AS c{n}" for n, own in enumerate(ours))
        sql = f"SELECT id, {items}, x AS last, COUNT(*) AS rows FROM data GROUP BY ALL ORDER BY id"
        table = asking.query(sql, seed=0).table
        for own, found in zip(ours, table[:, 1:], strict=False):
            expected = [
                v for (v,) in database.sql(f"SELECT {pairs[own]} FROM data ORDER BY id").fetchall()
            ]
            if found.dtype.is_numeric():
                expected = pytest.approx([v if v is None else float(v) for v in expected])
            wrong += [(own, found.to_list(), expected)] * (found.to_list() != expected)
    assert not wrong


FORMS = [
    "SELECT AVG(units), VAR_POP(CAST(units AS DOUBLE)), SUM(units * 1.0) FROM lines",
    # The forms of the TPC-H queries.
    (
        "SELECT status, SUM(price * (1 - units * 0.01)), AVG(units), COUNT(*) FROM "
        "lines, orders WHERE of_order = order_id AND day <= DATE '2020-03-01' - INTERVAL "
        "'30' DAY GROUP BY status ORDER BY 1"
    ),
    (
        "SELECT sold, made, y, SUM(v) FROM (SELECT a.name AS sold, b.name AS made, "
        "EXTRACT(year FROM day) AS y, price AS v FROM products, lines, orders, buyers, "
        "lands a, lands b WHERE product = item AND order_id = of_order AND person = "
        "buyer AND made_in = b.land AND home = a.land AND ((a.name = 'Ayr' AND b.name = "
        "'Cork') OR (a.name = 'Cork' AND b.name = 'Ayr')) AND day IS NOT NULL) AS trade "
        "GROUP BY sold, made, y ORDER BY 1, 2, 3"
    ),
    (
        "SELECT name, SUM(units) AS sold FROM buyers, orders, lines, products, lands "
        "WHERE person = buyer AND of_order = order_id AND item = product AND home = "
        "made_in AND made_in = land AND zone = 'n' GROUP BY name ORDER BY sold DESC"
    ),
    (
        "SELECT n, COUNT(*) AS people FROM (SELECT person, COUNT(order_id) FROM buyers "
        "LEFT OUTER JOIN orders ON person = buyer AND note NOT LIKE '%gift%wrap%' GROUP "
        "BY person) AS own (who, n) GROUP BY n HAVING COUNT(*) > 0 ORDER BY people DESC, "
        "n DESC"
    ),
    (
        "SELECT SUM(price) FROM lines, products WHERE (product = item AND kind = 'food' "
        "AND units <= 1 + 2) OR (product = item AND kind IN ('tools', 'toys') AND units "
        "> 5)"
    ),
    (
        "SELECT COUNT(DISTINCT of_order), COUNT(DISTINCT buyer) FROM lines JOIN orders "
        "ON order_id = of_order WHERE units > 7"
    ),
    "SELECT COUNT(*) FROM buyers LEFT JOIN orders ON buyer = person WHERE order_id IS NULL",
    "SELECT COUNT(*) FROM orders a JOIN orders b USING (buyer) WHERE a.day < b.day",
    "SELECT COUNT(*) FROM orders JOIN holidays ON holiday = day",
    "SELECT COUNT(*) FROM (SELECT DISTINCT buyer, status FROM orders)",
    "SELECT AVG(age) FROM (SELECT * FROM buyers, orders WHERE buyer = person AND status = 'open')",
    "SELECT SUM((SELECT age FROM buyers WHERE person = buyer)) FROM orders",
    "SELECT SUM((SELECT mass FROM products WHERE product = item)) FROM lines",
    (
        "SELECT SUM(n) FROM lines JOIN products ON product = item JOIN (SELECT kind, "
        "COUNT(*) AS n FROM products GROUP BY kind) USING (kind)"
    ),
    (
        "WITH big AS (SELECT of_order FROM lines GROUP BY of_order HAVING SUM(units) > "
        "15), late AS (SELECT * FROM orders WHERE YEAR(day) = 2020) SELECT COUNT(*) FROM "
        "late WHERE order_id IN (SELECT * FROM big)"
    ),
    (
        "WITH first AS (SELECT buyer, MIN(day) AS day, BOOL_OR(status = 'open') AS owes "
        "FROM orders GROUP BY buyer) SELECT MONTH(day), owes, COUNT(*) FROM first GROUP "
        "BY ALL HAVING COUNT(*) > 0 ORDER BY 1, 2"
    ),
    (
        "SELECT AVG(most) FROM (SELECT buyer, MAX(n) AS most FROM (SELECT buyer, day, "
        "COUNT(*) AS n FROM orders GROUP BY ALL) GROUP BY buyer)"
    ),
    "SELECT QUANTILE_DISC(day, 0.31) FROM orders",
    (
        "SELECT name, n, 100.0 * n / SUM(n) OVER (PARTITION BY zone) FROM lands JOIN "
        "(SELECT home, COUNT(*) AS n FROM buyers GROUP BY home) ON home = land WHERE n > "
        "1 ORDER BY name"
    ),
    (
        "SELECT units, ROW_NUMBER() OVER w, NTILE(2) OVER w, LEAD(COUNT(*)) OVER w, "
        "FIRST_VALUE(COUNT(*)) OVER w, AVG(COUNT(*)) OVER (ORDER BY units ROWS 2 "
        "PRECEDING), PERCENT_RANK() OVER w FROM lines GROUP BY units WINDOW w AS (ORDER "
        "BY units DESC) ORDER BY units"
    ),
    (
        "SELECT status, MONTH(day) AS m, COUNT(*) AS n FROM orders GROUP BY ALL QUALIFY "
        "RANK() OVER (PARTITION BY status ORDER BY n DESC) = 1 ORDER BY 1, 2"
    ).replace("ALL", "1, 2"),
    "SELECT DISTINCT COUNT(*) > 30 AS many FROM lines GROUP BY units ORDER BY many",
    (
        "SELECT units, COUNT(*) FROM lines GROUP BY units HAVING COUNT(*) > (SELECT "
        "SUM(mass) FROM products) ORDER BY 1 FETCH FIRST 3 ROWS ONLY"
    ),
    "SELECT DISTINCT note FROM orders ORDER BY note",
    "SELECT units + 1 AS u, COUNT(*) FROM lines WHERE u > 7 GROUP BY u ORDER BY u",
    "SELECT COUNT(*) FROM orders JOIN holidays ON holiday = DATE_TRUNC('month', day)",
    "WITH c AS (SELECT DATE '2020-1-5' AS cut) SELECT COUNT(*) FROM orders, c WHERE day > cut",
    "SELECT SUM(units / m) FROM lines CROSS JOIN (SELECT SUM(mass) AS m FROM products)",
    "SELECT COUNT(*) FROM orders a JOIN orders b ON a.buyer = b.buyer AND a.order_id <> b.order_id",
    "SELECT COUNT(*) FROM buyers WHERE EXISTS (SELECT 1 FROM orders WHERE buyer = person LIMIT 1)",
]


def test_forms_agree_with_duckdb():
    asking, database = session(spec(delta_limit=0.01)), plain()
    for sql in FORMS:
        expected = [
            tuple(v if isinstance(v, str | date | None) else pytest.approx(float(v)) for v in row)
            for row in database.sql(sql).fetchall()
        ]
        assert nearly_exact(asking, sql) == expected, sql


def test_top_and_a_table_with_its_schema():
    content = spec() | {"query": spec()["query"] | {"table": "shop.buyers"}}
    sql = "home, COUNT(*) AS top FROM {} GROUP BY buyers.home ORDER BY top DESC, home"
    expected = plain().sql(f"SELECT {sql.format('buyers')} LIMIT 2").fetchall()
    for top in ("TOP 2", "TOP (2)"):
        assert (
            nearly_exact(session(content), f"SELECT {top} {sql.format('shop.buyers')}") == expected
        )


def test_totals_add_up_under_noise():
    sql = (
        "SELECT status, YEAR(day) AS y, COUNT(*) AS n, SUM(units) AS s, AVG(units) AS m "
        "FROM lines JOIN orders ON order_id = of_order WHERE day IS NOT NULL GROUP BY "
    )
    for group in ("CUBE (status, y)", "status, y WITH CUBE"):
        answer = session(spec(6)).query(sql + group, rho=0.1, seed=0)
        table, (no_status, no_year) = answer.table, (pl.col(n).is_null() for n in ("status", "y"))
        cells = table.filter(~no_status, ~no_year)
        assert (table.height, cells.height, len(answer.privacy["measurements"])) == (9, 4, 2)
        for totals in (table.filter(no_status, ~no_year), table.filter(no_year, ~no_status)):
            assert totals["n", "s"].sum().equals(cells["n", "s"].sum())


REFUSED = {
    (
        "SELECT COUNT(*) FROM orders WHERE EXISTS (SELECT 1 FROM orders o WHERE o.day = orders.day)"
    ): "one person's rows to another",
    "SELECT COUNT(*) FROM orders WHERE day IN (SELECT born FROM buyers)": "rows to another",
    (
        "SELECT COUNT(*) FROM buyers WHERE EXISTS (SELECT 1 FROM orders WHERE buyer = "
        "person OR TRUE)"
    ): "to another",
    "SELECT COUNT(*) FROM lines JOIN orders ON buyer = of_order": "names a",
    "SELECT COUNT(*) FROM lines, buyers": "two people",
    "SELECT COUNT(*) FROM (SELECT * FROM orders ORDER BY day LIMIT 5)": "push out another",
    "SELECT SUM(r) FROM (SELECT RANK() OVER (ORDER BY age) AS r FROM buyers)": "over records",
    (
        "SELECT COUNT(*) FROM orders JOIN (SELECT status, COUNT(*) FROM orders GROUP BY "
        "1) USING (status)"
    ): "joins records to figures",
    "WITH a AS (SELECT COUNT(*) AS n FROM orders) SELECT x.n / y.n FROM a x, a y": "two places",
    "SELECT COUNT(*) FROM buyers WHERE home IN (SELECT home FROM buyers GROUP BY home)": (
        "answer of its own"
    ),
    "SELECT COUNT(*) FROM lands WHERE EXISTS (SELECT 1 FROM buyers WHERE home = land)": (
        "to another"
    ),
    "SELECT COUNT(*) FROM lands LEFT JOIN buyers ON home = land": "starts from the public table",
    "SELECT * FROM (SELECT person, COUNT(*) FROM buyers GROUP BY person)": "would show records",
    "SELECT n FROM (SELECT person, COUNT(*) AS n FROM buyers GROUP BY person)": "single record",
    "SELECT of_order, COUNT(*) FROM lines GROUP BY 1": "names a table's rows",
    (
        "SELECT COUNT(*) FROM (SELECT buyer, COUNT(*) FROM buyers LEFT JOIN orders ON "
        "buyer = person GROUP BY buyer)"
    ): "names a person",
    "WITH RECURSIVE a AS (SELECT * FROM a) SELECT COUNT(*) FROM a": "known to be safe",
    "WITH a AS (SELECT * FROM a) SELECT COUNT(*) FROM a": "no table",
    "SELECT COUNT(DISTINCT buyer) FROM orders GROUP BY ROLLUP (status)": "do not add up",
    "SELECT COUNT(*) FROM orders WHERE status IN ()": "known to be safe",
    "SELECT COUNT(*) FROM orders GROUP BY DATETIME(day)": "not valid SQL",
    "SELECT QUANTILE(, 0.9) FROM orders": "lacks an argument",
    "SELECT x + 1 AS x, COUNT(*) FROM orders WHERE x > 1 GROUP BY 1": 'no column "x"',
    "SELECT AVG(day) FROM orders": "Use EPOCH",
    "SELECT AVG(CAST(day AS DOUBLE)) FROM orders": "give numbers",
    "SELECT AVG(note - note) FROM orders": 'the type "date"',
    "SELECT COUNT(*) FROM orders WHERE YEAR(note) = 2020": 'the type "date"',
    "SELECT COUNT(*) FROM orders WHERE day > 2020": "DATE '2019-12-31'",
    "SELECT COUNT(*) FROM orders WHERE day > '2020-02-30'": "is no date",
    "SELECT COUNT(*) FROM orders WHERE day > CURRENT_DATE": "changes",
    "SELECT COUNT(*) FROM orders WHERE sent - day > INTERVAL 1 MONTH": "no fixed length",
    "SELECT COUNT(*) FROM orders WHERE note ~ '('": "not valid",
    "SELECT COUNT(*) FROM orders WHERE note = 9007199254740993": "too large",
    "SELECT COUNT(*) FROM orders WHERE status = 'PAID'": 'would count.\nDid you mean "paid"',
    "SELECT COUNT(*) FROM orders WHERE status <> 'Open'": "letter case",
    "SELECT COUNT_IF(status IN ('open', 'Paid')) FROM orders": "letter case",
    "WITH a0 AS (FROM orders SELECT *), "
    + ", ".join(
        f"a{n + 1} AS (SELECT x.* FROM a{n} x JOIN a{n} y USING (buyer))" for n in range(30)
    )
    + " SELECT COUNT(*) FROM a30": "over 8 times",
}


@pytest.mark.parametrize("dry_run", [False, True])
def test_what_could_mix_people_or_is_a_mistake_is_refused_before_the_charge(tmp_path, dry_run):
    asking, wrong = session(ledger=tmp_path / "ledger"), {}
    for sql, reason in REFUSED.items():
        with pytest.raises(InputError, match="No budget was spent") as refused:
            asking.query(sql, dry_run=dry_run)
        wrong |= {} if reason in str(refused.value) else {sql: str(refused.value)}
    assert not wrong and not noisewall.ledger(tmp_path / "ledger")["accounts"]


@pytest.mark.parametrize(
    ("where", "note"),
    [
        ("status IN ('open', 'lost')", 'never "lost"'),
        ("day > '2021-01-01'", 'No value of "day"'),
        *(
            (own, "never holds")
            for own in ("DAYNAME(day) = 'monday'", "note = NULL", "MONTH(day) = 13")
        ),
    ],
)
def test_a_doubtful_condition_has_a_note_in_the_dry_run(where, note):
    sql = f"SELECT COUNT(*) FROM orders WHERE {where}"
    assert note in session().query(sql, dry_run=True).notes[0]


def test_keys_of_one_date_time_are_listed_together():
    sql = "SELECT DAYNAME(sent) AS w, DATE(sent) AS d, HOUR(sent) AS h, COUNT(*) AS n FROM orders "
    sql += "WHERE HOUR(sent) < 6 AND DAYOFWEEK(sent) = 0 AND YEAR(sent) = 2019 GROUP BY ALL"
    answer = session().query(f"SELECT w, COUNT(*), MAX(n) FROM ({sql}) GROUP BY w", seed=0)
    sundays = 9  # in November and December
    assert answer.table.row(0)[:2] == ("Sunday", sundays * 6) and answer.table.height == 1
    assert "all 54 public groups" in answer.notes[1]


def test_a_foreign_key_to_the_key_of_people_is_checked_too():
    content, tables = spec(), records()
    orders = content["query"]["private"]["orders"]
    orders["foreign_key"] = {"column": orders.pop("id"), "table": "buyers", "key": "person"}
    sql = "SELECT COUNT(*) FROM lines, orders, buyers WHERE of_order = order_id AND buyer = person"
    assert nearly_exact(session(content), sql) == [(tables["lines"].height,)]
    with pytest.raises(InputError, match='"buyer" is no "person"'):
        session(content, tables | {"data": tables["data"][9:]}).query(sql)


def test_public_keys_alone_cost_nothing(tmp_path):
    asking = session(ledger=tmp_path / "ledger")
    answer = asking.query("SELECT DISTINCT status FROM orders")
    assert answer.table["status"].to_list() == ["open", "paid"] and answer.privacy["epsilon"] == 0
    assert (
        not noisewall.ledger(tmp_path / "ledger")["accounts"] and "cost nothing" in answer.notes[0]
    )


def test_aggregates_share_measurements():
    def measured(sql, **bounds):
        answer = session(spec(1, delta_limit=1e-5)).query(sql, dry_run=True, **bounds)
        return [entry["of"] for entry in answer.privacy["measurements"]]

    sql = (
        "SELECT note, COUNT(*), SUM({0}), AVG({0}) FROM lines, orders WHERE of_order = "
        "order_id {1} GROUP BY note"
    )
    people = "people, to select groups"
    assert measured(sql.format("units", "")) == [people, "centred sum of units"]
    assert measured(sql.format("price", "AND price IS NOT NULL")) == [
        people,
        "centred sum of price",
    ]
    assert measured(sql.format("price", "")) == [people, "centred sum of price", "count of price"]
    assert "count of rows" in measured(sql.format("units", ""), max_rows=2)


def test_a_query_may_set_its_own_contribution_bounds(tmp_path, command):
    asking, sql = session(spec(1), ledger=tmp_path / "ledger"), "SELECT COUNT(*) FROM orders"
    each = records()["orders"]["buyer"].value_counts()["count"]
    for most in (None, 3, np.int64(50)):
        answer = asking.query(sql, epsilon=HUGE, max_rows=most)
        assert answer.table[0, 0] == each.clip(0, most or 1).sum() and not answer.privacy["repeat"]
    grouped = asking.query(
        f"{sql} GROUP BY status", max_groups=2, max_rows_per_group=3, dry_run=True
    )
    assert grouped.privacy["max_rows"] == 6
    for wrong in (0, 2.5, True, 10**7):
        with pytest.raises(InputError, match="whole number from 1"):
            asking.query(sql, max_rows=wrong)


def test_a_persons_own_count_is_clipped_at_the_contribution_bound():
    sql = "SELECT n, COUNT(*) FROM (SELECT buyer, COUNT(*) AS n FROM orders GROUP BY 1) GROUP BY n"
    answer, each = (
        session(spec(3)).query(sql, epsilon=HUGE, seed=0),
        records()["orders"]["buyer"].value_counts(),
    )
    assert answer.table[:, 1].to_list() == np.bincount(each["count"].clip(0, 3)).tolist()
    assert answer.privacy["max_rows"] == 1 and "n is clipped to 0 to 3" in answer.notes[1]


def test_a_repeat_says_that_it_is_the_stored_answer(tmp_path):
    sql = (
        "SELECT LAST_DAY(day) AS d, DATE_TRUNC('month', day) AS m, COUNT(*) FROM orders "
        "GROUP BY 1, 2"
    )
    first = session(ledger=tmp_path / "ledger").query(sql)
    again = session(tables=records(seed=1), ledger=tmp_path / "ledger").query(sql)
    assert again.table.equals(first.table) and again.table.schema == first.table.schema
    assert again.notes[:-1] == first.notes and "stored answer from" in again.notes[-1]


def test_foreign_keys_that_lead_to_no_owner_or_to_two(tmp_path):
    tables, sql = records(), "SELECT COUNT(*) FROM refunds"
    orders, lines = tables["orders"], tables["lines"]
    twice = tables | {
        "orders": pl.concat([orders, orders.head(1).with_columns(buyer=39)], how="vertical_relaxed")
    }
    misfit = pl.concat([orders, orders.head(1).with_columns(status=pl.lit("lost"))])
    for part in (1, 2):
        orders.write_parquet(tmp_path / f"orders-{part}.parquet")
    orphans = tables | {"orders": orders.filter(pl.col("order_id") > 9)}
    dropping = spec() | {"data": spec()["data"] | {"unknown": "drop"}}
    for content, wrong, message in (
        (spec(), twice, '"order_id".* stands in several rows'),
        (dropping, twice, "in several rows"),
        (spec(), tables | {"orders": tmp_path / "orders-*.parquet"}, "in several rows"),
        (dropping, tables | {"orders": misfit}, "in several rows"),
        (spec(), orphans, '"of_order" is no "order_id" in'),
    ):
        with pytest.raises(InputError, match=message):
            session(content, wrong).query(sql)
    kept = tables["refunds"].join(lines, "line_id").filter(pl.col("of_order") > 9).height
    assert nearly_exact(session(dropping, orphans), sql) == [(kept,)]
    respelt = tables | {"lines": lines.with_columns(of_order=pl.format("00{}.0", "of_order"))}
    assert nearly_exact(session(tables=respelt), sql) == [(tables["refunds"].height,)]


@pytest.mark.parametrize(
    ("table", "change", "message"),
    [
        ("orders", {"id": None, "foreign_key": {"column": "x", "table": "refunds"}}, "in a circle"),
        ("lines", {"foreign_key": {"column": "x", "table": "order"}}, 'Did you mean "orders"'),
        ("lines", {"id": "x"}, "not both"),
        (
            "lines",
            {"columns": {"x": {"type": "whole", "low": date(2020, 1, 1)}}},
            "must both be dates",
        ),
    ],
)
def test_a_wrong_table_is_explained(table, change, message):
    content = spec()
    content["query"]["private"][table] |= change
    with pytest.raises(InputError, match=message):
        session(content)


def test_dates_are_read_as_people_write_them():
    def years(born, **column):
        content = spec(columns={"born": {"type": "date", **column}})
        data = records()["data"].head(len(born)).with_columns(born=pl.Series(born))
        sql = "SELECT SUM(MONTH(born)), COUNT(born) FROM buyers"
        return nearly_exact(session(content, records() | {"data": data}), sql)

    assert years(["2020-02-01 10:00", "3 March 1999", "NA", None]) == [(5, 2)]
    assert years(["01/02/2020"], format="%d/%m/%Y") == [(2, 1)]
    assert years(["2020-12-01"], high=date(2020, 3, 1)) == [(3, 1)]
    for born, message in (
        ("01/02/2020", "day or the month first"),
        ("soon", "no date"),
        ("0019-01-01", "no date"),
    ):
        with pytest.raises(InputError, match=message):
            years([born])
