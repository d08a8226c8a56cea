"""GROUP BY, and the one SELECT of a query that aggregates over people."""

from dataclasses import replace
from itertools import chain, combinations, product

from sqlglot import exp

from noisewall.sql.aggregates import Aggregate, Arguments, has_aggregate, parse_aggregate
from noisewall.sql.compiler import with_value
from noisewall.sql.keys import Key, choices_of
from noisewall.sql.numbers import ADD, MULTIPLY
from noisewall.sql.parsing import arguments, shown, whole_number, written
from noisewall.sql.scope import FromClause
from noisewall.sql.terms import QueryError, SqlColumn, Term, literal

_MAX_AGGREGATES = 20
_MAX_KEYS = 10
_MAX_SETS = 64

Sets = list[list[exp.Expr]]


def grouping_sets(select: exp.Select, items: dict[str, exp.Expr], source: FromClause) -> Sets:
    """Return the lists of expressions to group by, with ALL, positions and aliases resolved."""
    group, listed = select.args.get("group"), [*items.values()]
    aliases = {name.casefold(): node for name, node in items.items()}
    if group is None:
        is_distinct = select.args.get("distinct") and not any(map(has_aggregate, listed))
        return [listed if is_distinct else []]
    nodes, by_all, *suffixes = arguments(
        group, "expressions", "all", "rollup", "cube", "grouping_sets"
    )
    if by_all:
        return [[item for item in listed if not has_aggregate(item) and not item.find(exp.Window)]]

    def resolved(node: exp.Expr) -> exp.Expr:
        if node.is_number:
            return listed[whole_number(node, node, 1, len(listed)) - 1]
        if isinstance(node, exp.Column) and not node.table and not source.knows(node):
            return aliases.get(node.name.casefold(), node)
        return node

    nodes = list(nodes or ())
    for suffix in chain.from_iterable(filter(None, suffixes)):  # as in GROUP BY a, b WITH ROLLUP
        nodes = [*nodes, suffix] if suffix.expressions else [type(suffix)(expressions=nodes)]
    sets: Sets = [[]]
    for node in nodes:
        sets = _few([one + other for one, other in product(sets, _sets(node))])
    return [[*map(resolved, own)] for own in sets]


def _sets(node: exp.Expr) -> Sets:
    if isinstance(node, exp.GroupingSets):
        return _few([own for part in node.expressions for own in _sets(part)])
    if not isinstance(node, exp.Rollup | exp.Cube):
        return [
            node.expressions
            if isinstance(node, exp.Tuple)
            else [node.unnest() if isinstance(node, exp.Paren) else node]
        ]
    parts = [_sets(part)[0] for part in node.expressions]
    sizes = range(len(parts), -1, -1)
    if isinstance(node, exp.Rollup):
        return [[*chain(*parts[:size])] for size in sizes]
    _few([[]] * 2 ** min(len(parts), _MAX_KEYS))
    return [[*chain(*chosen)] for size in sizes for chosen in combinations(parts, size)]


def _few(sets: Sets) -> Sets:
    if len(sets) > _MAX_SETS:
        raise QueryError(f"GROUP BY has more than {_MAX_SETS} grouping sets.\nRemove some keys.")
    return sets


class MeasuredGroups:
    """The groups and the aggregates that the kernel measures.

    Attributes:
        keys: Each distinct key, by its term on a row. They make the finest groups.
        sets: For each grouping set, the places of its keys. Its groups are sums of the finest.
        aggregates: Each distinct aggregate, with the column that will hold its estimates.
    """

    def __init__(self, source: FromClause, sets: Sets) -> None:
        if source.context.measured is not None:
            raise QueryError(
                "the query aggregates over people in two places.\n"
                "Ask two queries, or use FILTER (WHERE ...) or a window in one."
            )
        source.context.measured, self.source = self, source
        self._read = Arguments(source.term, self._likely)
        self.keys: dict[Term, Key] = {}
        self.aggregates: dict[Aggregate, SqlColumn] = {}
        self.sets = [frozenset(map(self._place, own)) for own in sets]
        self.has_totals = self.sets != [frozenset(range(len(self.keys)))]
        for key in self.keys.values():
            source.context.sort_keys[key.shown] = Term.of(key.column)

    @property
    def key_sql(self) -> dict[str, str]:
        """The keys as plain SQL, by column. Without GROUP BY, all rows have one key."""
        return {k.column.stored: k.term.finite().sql for k in self.keys.values()} or {"k0": "TRUE"}

    def term(self, node: exp.Expr) -> Term:
        """Return the column of an aggregate's estimates."""
        if isinstance(node, exp.Grouping):
            return self._grouping(node)
        found = parse_aggregate(node, self._read)
        column = self.aggregates.setdefault(found, found.column(f"a{len(self.aggregates)}"))
        if len(self.aggregates) > _MAX_AGGREGATES:
            raise QueryError(f"the query has more than {_MAX_AGGREGATES} aggregates.\nSplit it.")
        return Term.of(column)

    def _place(self, node: exp.Expr) -> int:
        if (asked := with_value(self.source.term.or_key(node), node)) not in self.keys:
            if len(self.keys) == _MAX_KEYS:
                raise QueryError(f"GROUP BY has more than {_MAX_KEYS} keys.\nRemove some.")
            self.keys[asked] = self._key(replace(asked, text=written(node)))
        return [*self.keys].index(asked)

    def _key(self, asked: Term) -> Key:
        term, bins = asked.as_kind("text") if asked.kind == "null" else asked, None
        if asked.column and (bins := asked.column.bins):
            term = Term.of(bins)
        choices = choices_of(term, self.source)
        if choices is None and term.whole and (likely := self._likely(term)) is not term:
            low, high = map(literal, likely.bounds)
            ends = f"WHEN {term.sql} < {low} THEN {low} WHEN {term.sql} > {high} THEN {high}"
            term = replace(likely, sql=f"(CASE {ends} ELSE {term.sql} END)", parts=())
        stored, labels = f"k{len(self.keys)}", bins.labels if bins else ()
        column = SqlColumn(asked.text, stored, term.kind, whole=term.whole, labels=labels)
        return Key(term, column, choices)

    def _likely(self, term: Term) -> Term:
        """Give a person's own count or sum the bounds that follow from the contribution bound."""
        if term.is_bounded or not term.is_numeric or not (likely := term.likely()).is_bounded:
            return term
        low, high = likely.bounds
        note = f"{term.text} is clipped to {low:g} to {high:g}, which follows from max_rows."
        self.source.context.notes[note] = None
        return likely

    def _grouping(self, node: exp.Expr) -> Term:
        """Return a number with a bit for each argument that a row of totals leaves out."""
        total = Term.constant(0)
        for part in node.expressions:
            if (key := self.keys.get(self.source.term(part))) is None:
                raise QueryError(f"{shown(part)} is no key.\nPut it in GROUP BY.")
            bit = Term.of(key.left_out) if self.has_totals else Term.constant(0)
            total = ADD.of(MULTIPLY.of(total, Term.constant(2)), bit)
        return total
