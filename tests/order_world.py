"""Made-up buyers with orders, lines and refunds, and a generator of queries on them."""

import random
from datetime import date, datetime, timedelta

import duckdb
import numpy as np
import polars as pl

import noisewall

FIRST_DAY = date(2019, 11, 1)
PUBLIC = {
    "products": pl.DataFrame(
        {
            "product": [1, 2, 3, 4],
            "kind": ["food", "tools", "food", None],
            "made_in": [1, 2, 3, 3],
            "mass": [0.5, 2.25, 1.0, 8.0],
        }
    ),
    "lands": pl.DataFrame({"land": [1, 2, 3], "name": ["Ayr", "Bath", "Cork"], "zone": [*"nns"]}),
    "holidays": pl.DataFrame({"holiday": [date(2019, 12, 25), date(2020, 1, 1)], "long": [1, 0]}),
}


def spec(max_rows=60, neighbors="add-remove", **query):
    days = {"low": FIRST_DAY, "high": date(2020, 3, 31)}
    order = {"column": "of_order", "table": "orders", "key": "order_id"}
    return {
        "name": "orders",
        "data": {"id": "person", "max_rows": max_rows},
        "attributes": {"home": {"from": 1, "to": 3}, "age": {"bins": [0, 18, 65, 120]}},
        "privacy": {"rho": 1.0, "neighbors": neighbors},
        "query": {
            "table": "buyers",
            "columns": {"born": "date"},
            "private": {
                "refunds": {
                    "foreign_key": {"column": "line_id", "table": "lines"},
                    "columns": {"amount": {"low": 0, "high": 50}},
                },
                "orders": {
                    "id": "buyer",
                    "columns": {
                        "day": days,
                        "sent": {"low": datetime(2019, 11, 1), "high": datetime(2020, 5, 1)},
                        "status": ["open", "paid"],
                        "note": "text",
                    },
                },
                "lines": {
                    "foreign_key": order,
                    "columns": {
                        "item": {"type": "whole", "low": 1, "high": 5},
                        "units": {"type": "whole", "low": 1, "high": 9, "missing": False},
                        "price": {"low": 0, "high": 100},
                    },
                },
            },
            "public": {name: {} for name in PUBLIC},
            **query,
        },
    }


def records(people=40, orders=120, lines=300, seed=0, start=0):
    """Return the private tables. All keys count from `start`."""
    draw = np.random.default_rng(seed)

    def sometimes(values):
        return pl.Series(values).scatter(np.flatnonzero(draw.random(len(values)) < 0.15), None)

    days = [FIRST_DAY + timedelta(int(n)) for n in draw.integers(150, size=orders)]
    waits = draw.integers(20 * 86_400, size=orders)
    notes = ["gift wrap", "Rush", "call first", "12", "2020-02-29", "a,b,c"]
    return {
        "data": pl.DataFrame(
            {
                "person": start + np.arange(people),
                "home": draw.integers(1, 4, people),
                "age": draw.integers(10, 90, people).astype(float),
                "born": sometimes(
                    [
                        date(1950, 1, 31) + timedelta(int(n))
                        for n in draw.integers(20_000, size=people)
                    ]
                ),
            }
        ),
        "orders": pl.DataFrame(
            {
                "order_id": start + np.arange(orders),
                "buyer": start + draw.integers(max(people * 9 // 10, 1), size=orders),
                "day": days,
                "sent": sometimes(
                    [
                        datetime(*d.timetuple()[:3]) + timedelta(0, int(n))
                        for d, n in zip(days, waits, strict=True)
                    ]
                ),
                "status": draw.choice(["open", "paid"], orders),
                "note": sometimes(draw.choice(notes, orders)),
            }
        ),
        "lines": pl.DataFrame(
            {
                "line_id": start + np.arange(lines),
                "of_order": start + draw.integers(orders, size=lines),
                "item": sometimes(draw.integers(1, 6, lines)),
                "units": draw.integers(1, 10, lines),
                "price": sometimes(draw.integers(401, size=lines) / 4),
            }
        ),
        "refunds": pl.DataFrame(
            {
                "line_id": start + draw.integers(lines, size=lines // 4),
                "amount": draw.integers(101, size=lines // 4) / 2,
            }
        ),
    }


def session(content=None, tables=None, ledger=None):
    tables = dict(tables or records())
    data = tables.pop("data")
    return noisewall.Session(content or spec(), data=data, tables=PUBLIC | tables, ledger=ledger)


def plain(tables=None):
    """Return DuckDB with the same tables."""
    database, tables = duckdb.connect(), tables or records()
    for name, frame in (PUBLIC | tables | {"buyers": tables["data"]}).items():
        database.from_arrow(frame.to_arrow()).create(name)
    return database


# What each table adds to a query: numbers, keys and conditions.
PARTS = {
    "buyers": (
        ["age", "home", "age // 10.0", "LOG(age + 1)", "SIGN(age - 40)", "COS(age)", "MONTH(born)"],
        ["home", "age >= 40", "QUARTER(born)", "FLOOR(age / 30) * 30"],
        [
            "born < DATE '1980-01-31' + INTERVAL 1 MONTH",
            "EXISTS (SELECT * FROM orders o WHERE o.buyer = person AND o.status = 'open')",
            (
                "NOT EXISTS (SELECT 1 FROM orders o, lines l WHERE o.buyer = person AND "
                "l.of_order = o.order_id AND l.units > age / 10)"
            ),
            "person IN (SELECT buyer FROM orders GROUP BY buyer HAVING COUNT(*) > 2)",
            "person NOT IN (SELECT buyer FROM orders WHERE note LIKE '%r%')",
            "(SELECT COUNT(*) FROM orders o WHERE o.buyer = person) < home + 2",
            "home IN (SELECT land FROM lands WHERE zone = 'n')",
            "age > (SELECT AVG(mass) * 10 FROM products)",
            (
                "home NOT IN (SELECT item FROM lines l JOIN orders o ON o.order_id = l.of_order "
                "WHERE o.buyer = person)"
            ),
        ],
    ),
    "orders": (
        [
            "day - DATE '2019-11-01'",
            "HOUR(sent)",
            "DATE_DIFF('day', day, sent)",
            "EPOCH(sent - day) / 3600",
            "LEAST(STRPOS(note, 'r'), 9)",
        ],
        [
            "status",
            "YEAR(day)",
            "DATE_TRUNC('month', day)",
            "DAYNAME(day)",
            "STRFTIME(sent, '%Y-%m')",
            "status || '!'",
            "EXTRACT(isodow FROM sent)",
            "note",
            "LAST_DAY(day)",
        ],
        [
            "day BETWEEN '2019-12-01' AND DATE '2020-03-01' - INTERVAL '10' DAY",
            "sent > day + INTERVAL 5 DAY",
            "sent - day < INTERVAL 200 HOUR",
            "REPLACE(UPPER(note), 'A', 'x') LIKE '%x%'",
            "REGEXP_MATCHES(note, '^[a-z]')",
            "TRY_CAST(note AS DATE) > day",
            "EXISTS (SELECT 1 FROM lines l WHERE l.of_order = orders.order_id AND l.price > 50)",
            "EXISTS (SELECT 1 FROM orders o WHERE o.buyer = orders.buyer AND o.day < orders.day)",
            "day = (SELECT MAX(o.day) FROM orders o WHERE o.buyer = orders.buyer)",
            "(SELECT SUM(l.price) FROM lines l WHERE l.of_order = orders.order_id) > 100.25",
            "NOT EXISTS (SELECT 1 FROM holidays WHERE holiday BETWEEN day AND day + 7)",
        ],
    ),
    "lines": (
        [
            "units",
            "price",
            "units * price",
            "CAST(units * 0.5 AS INT)",
            "units * 0.1",
            "TRUNC(price)",
        ],
        ["item", "units % 3", "units * 0.1 = 0.3"],
        [
            "price BETWEEN 10.5 AND 80",
            "units IN (1, 2, 3)",
            "price IS NOT NULL",
            "price > (SELECT AVG(l.price) FROM lines l WHERE l.of_order = lines.of_order)",
            "lines.line_id IN (SELECT r.line_id FROM refunds r)",
        ],
    ),
    "refunds": (["amount"], ["amount > 20"], ["amount < 40", "refunds.line_id IS NULL"]),
    "products": (["mass"], ["kind"], ["kind <> 'tools'"]),
    "lands a": ([], ["a.name", "a.zone"], ["a.zone = 'n'"]),
    "lands b": ([], ["b.name"], ["b.name IN ('Ayr', 'Cork')"]),
}
LINKS = {
    ("buyers", "orders"): "person = orders.buyer",
    ("orders", "lines"): "orders.order_id = lines.of_order",
    ("lines", "orders"): "lines.of_order = orders.order_id",
    ("orders", "buyers"): "orders.buyer = person",
    ("lines", "refunds"): "refunds.line_id = lines.line_id",
    ("refunds", "lines"): "refunds.line_id = lines.line_id",
    ("lines", "products"): "item = product",
    ("buyers", "lands a"): "home = a.land",
    ("products", "lands b"): "b.land = made_in",
}
OWNERS = {"buyers": "person", "orders": "orders.buyer", "lines": "lines.of_order"}
ADDITIVE = [
    *("COUNT(*)", "COUNT({x})", "COALESCE(SUM({x}), 0)", "AVG({x})", "VAR_POP({x})"),
    *("COALESCE(COUNT_IF({x} > 2), 0)", "AVG({x}) FILTER (WHERE {y} < 5)", "COVAR_POP({x}, {y})"),
    *("COALESCE(SUM({x}), 0) + AVG({x}) * 0", "CORR({x}, {y})", "COVAR_SAMP({y}, {x})"),
]
OTHERS = ["COUNT(DISTINCT {x})", "MEDIAN({x})"]
WINDOWS = [
    "COUNT(*) / SUM(COUNT(*)) OVER ()",
    "RANK() OVER (ORDER BY COUNT(*) DESC)",
    "SUM(COUNT(*)) OVER (ORDER BY {keys} ROWS BETWEEN 1 PRECEDING AND CURRENT ROW)",
    "COUNT(*) - LAG(COUNT(*), 1, 0) OVER (ORDER BY {keys})",
    "MAX(COUNT(*)) OVER (PARTITION BY {key})",
]


def generated(seed):
    """Return a query that DuckDB can run too, with the keys k0... and the values v0..."""
    draw = random.Random(seed)
    source, numbers, keys, owner = _rows(draw)
    before, shape = "", draw.choice(["plain", "plain", "merged", "person", "person"])
    if shape == "merged" or not owner:
        numbers, keys = draw.choices(numbers, k=2), draw.sample([*keys, "1 + 1"], 2)
        inner = (
            f"SELECT {numbers[0]} AS x, {numbers[1]} AS y, {keys[0]} AS p, {keys[1]} AS q {source}"
        )
        before, source = _nested(draw, inner)
        numbers, keys = ["x", "y"], ["p", "q"]
    elif shape == "person":
        x, key = draw.choice(numbers), draw.choice([*keys, "1 + 1"])
        own = draw.choice(["SUM({})", "MAX({})", "AVG({})", "COUNT(DISTINCT {})"]).format(x)
        having = draw.choice(["", "", " HAVING COUNT(*) > 1"])
        inner = (
            f"SELECT {owner} AS who, {key} AS p, COUNT(*) AS n, {own} AS x {source} GROUP BY "
            f"{owner}{', 2' * (key in keys)}{having}"
        )
        before, source = _nested(draw, inner)
        numbers, keys = ["n", "x"], ["n", "p", "n > 2"]
        if owner != "lines.of_order" and draw.random() < 0.4:
            source = source.replace("FROM", "FROM buyers LEFT JOIN", 1) + " ON who = person"
            numbers, keys = [*numbers, "COALESCE(n, 0)"], [*keys, "home"]
    return before + _aggregated(
        draw, source, numbers, draw.sample(sorted({*keys}), draw.randint(0, min(2, len({*keys}))))
    )


def _rows(draw):
    tables, joins = [draw.choice(["buyers", "orders", "lines", "refunds"])], []
    for _ in range(draw.randint(0, 4)):
        if ways := [pair for pair in LINKS if pair[0] in tables and pair[1] not in tables]:
            tables.append((pair := draw.choice(ways))[1])
            joins.append((pair[1], LINKS[pair]))
    numbers, keys, tests = ([own for table in tables for own in PARTS[table][n]] for n in range(3))
    tests = draw.sample(tests, draw.randint(0, 2))
    if len(tests) == 2 and draw.random() < 0.5:
        tests = [f"({tests[0]} OR {tests[1]})"]
    if draw.random() < 0.4:
        source, tests = ", ".join(draw.sample(tables, len(tables))), tests + [on for _, on in joins]
    else:
        source = tables[0] + "".join(
            f" {draw.choice(['', 'LEFT '])}JOIN {t} ON {on}" for t, on in joins
        )
    where = f" WHERE {' AND '.join(tests)}" * bool(tests)
    return f"FROM {source}{where}", numbers, keys, OWNERS.get(tables[0])


def _nested(draw, inner):
    if draw.random() < 0.5:
        return f"WITH own AS ({inner}) ", "FROM own"
    return "", f"FROM ({inner}) AS own"


def _aggregated(draw, source, numbers, keys):
    named = [f"{key} AS k{n}" for n, key in enumerate(keys)]
    form = draw.choice(["flat", "flat", "totals", "window", "outer", "keys"]) if keys else "flat"
    if form == "keys":
        return f"SELECT DISTINCT {', '.join(named)} {source}"
    functions = draw.choices(ADDITIVE + OTHERS * (form != "totals"), k=draw.randint(1, 3))
    values = [own.format(x=draw.choice(numbers), y=draw.choice(numbers)) for own in functions]
    if form == "outer":  # Where noisewall has NULL, DuckDB has NaN, which spoils a sum.
        values[0] = values[0].replace("CORR", "COVAR_POP")
    group = ", ".join(keys)
    if form == "window":
        values.append(draw.choice(WINDOWS).format(keys=group, key=keys[0]))
    if form == "totals":
        group = f"({'), ('.join(keys)})"  # SQLGlot takes no bare comparison here.
        named.append(f"GROUPING({group}) AS k{len(keys)}")
        group = draw.choice(["ROLLUP ({})", "CUBE ({})", "GROUPING SETS (({}), ())"]).format(group)
    items = ", ".join([*named, *(f"{value} AS v{n}" for n, value in enumerate(values))])
    sql = f"SELECT {items} {source}" + f" GROUP BY {group} HAVING COUNT(*) > 0" * bool(keys)
    if form != "outer":
        return sql
    return draw.choice(
        [
            f"SELECT * FROM ({sql}) AS found WHERE k0 IS NOT NULL",
            (
                f"SELECT k0, SUM(v0) AS v0, MAX(v0) AS v1, COUNT(*) AS v2 FROM ({sql}) AS found "
                "GROUP BY k0"
            ),
        ]
    )
