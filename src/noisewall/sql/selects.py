"""Compiling a SELECT. What it reads decides what it is.

On private rows, one that only filters and joins is merged into the query around it, and one that
groups by a key stays within one person. Any other aggregates over people, and is measured with
noise. A SELECT on its answer is post-processing, and one on public tables is worked out at once.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace

from sqlglot import exp

from noisewall.errors import quoted
from noisewall.spec.spelling import column_key
from noisewall.sql.aggregates import has_aggregate, is_aggregate, is_grouped
from noisewall.sql.context import Context, Named, Result
from noisewall.sql.expressions import compiler
from noisewall.sql.groups import MeasuredGroups, Sets, grouping_sets
from noisewall.sql.joins import Condition
from noisewall.sql.parsing import (
    arguments,
    own_nodes,
    select_in,
    shown,
    whole_number,
    written,
)
from noisewall.sql.reductions import reduced, result_column
from noisewall.sql.relations import Relation
from noisewall.sql.scope import FromClause
from noisewall.sql.sheets import Keep, Reduce, Reduction, Step
from noisewall.sql.stages import StageBuilder, evaluated, first_step
from noisewall.sql.subqueries import is_subquery
from noisewall.sql.terms import SHEET, QueryError, Term
from noisewall.sql.windows import Windows

_MAX_COLUMNS = 50
_CLAUSES = (
    "with_ distinct expressions from_ joins where group having windows qualify order limit offset"
)
_NOISY = Relation("answer", SHEET, ())

Items = dict[str, exp.Expr | Term]  # a star gives terms


def compile_select(
    context: Context,
    node: exp.Expr,
    named: Mapping[str, Named],
    outer: FromClause | None,
    is_last: bool = False,
) -> Result:
    """`outer` is the query in one of whose expressions it stands."""
    select = select_in(node)
    arguments(select, *_CLAUSES.split())
    if distinct := select.args.get("distinct"):
        arguments(distinct)
    source = FromClause(context, named, outer).read(select)
    items = _items(select, source, is_last)
    nodes = {name: own for name, own in items.items() if isinstance(own, exp.Expr)}
    groups = is_grouped(select) or bool(distinct and source.is_private)
    if groups and len(nodes) < len(items):
        raise QueryError(
            "SELECT * stands beside GROUP BY, DISTINCT or an aggregate.\nName the columns."
        )
    sets = grouping_sets(select, nodes, source) if groups else None
    if not source.is_private:
        if is_last and not source.is_noisy:
            raise QueryError(
                f'the query starts from the public table "{source.items[0].relation.name}".\n'
                "Start from data, and join that table to it."
            )
        return _exact(select, source, items, sets)
    keys = [source.term.or_key(key) for key in sets[0]] if sets and len(sets) == 1 else []
    is_personal = any(key.column and key.column.identifies and not key.nullable for key in keys)
    if is_last or (sets and not is_personal):
        return _measured(select, source, items, sets or [[]])
    return _within_person(select, source, items, keys if sets else None)


class Outputs:
    """The items of a SELECT, and its clauses from HAVING on.

    `keys` has the term that shows each key once rows are grouped, and is None if they are not.
    """

    def __init__(
        self,
        select: exp.Select,
        source: FromClause,
        items: Items,
        keys: Mapping[Term, Term] | None,
        aggregate: Callable[[exp.Expr], Term],
    ) -> None:
        self._select, self._source, self._keys, self._aggregate = select, source, keys, aggregate
        self._compile = compiler(self._resolve)
        self._windows = Windows(select, source.context, self._compile, self._ordered)
        self.terms: dict[str, Term] = {}
        for name, own in items.items():
            self.terms[name] = own if isinstance(own, Term) else self._compile.or_key(own)

    def test(self, clause: str) -> Term:
        node = self._select.args.get(clause)
        return self._compile.of_kind("truth", node.this) if node else Term.constant(True)

    def steps(self) -> list[Step]:
        """Return what is done with the rows once they are grouped."""
        clauses, having = self._select.args, self.test("having")
        if clauses.get("having") and clauses["having"].find(exp.Window):
            raise QueryError("HAVING holds a window.\nUse QUALIFY for it.")
        qualify, order = self.test("qualify"), clauses.get("order")
        items = [*map(self._ordered, arguments(order, "expressions")[0] if order else ()), "place"]
        steps: list[Step] = []
        if self._windows.reductions or clauses.get("qualify"):
            steps.append(Keep(f"FROM {SHEET} WHERE TRY({having.sql}) ORDER BY place"))
            steps += [Reduce(tuple(self._windows.reductions))] * bool(self._windows.reductions)
            having = qualify
        sql = f"FROM {SHEET} WHERE TRY({having.sql})"
        if clauses.get("distinct"):
            values = ", ".join(f"TRY({term.finite().sql})" for term in self.terms.values())
            sql += f" QUALIFY row_number() OVER (PARTITION BY {values} ORDER BY place) = 1"
        return [*steps, Keep(f"{sql} ORDER BY {', '.join(items)}{_limits(self._select)}")]

    def _resolve(self, node: exp.Expr) -> Term | None:
        """Resolve a window, an aggregate, a key or an output's name."""
        source = self._source
        if isinstance(node, exp.Window):
            return self._windows.term(node)
        if is_aggregate(node):
            return self._aggregate(node)
        columns = [own for own in own_nodes(node) if isinstance(own, exp.Column)]
        is_known = all(map(source.knows, columns))
        if isinstance(node, exp.Column) and not is_known:
            return self._output(node) or source.term(node)
        if self._keys is None:
            return source.resolve(node)
        if has_aggregate(node) or any(isinstance(own, exp.Window) for own in own_nodes(node)):
            return None
        term = (
            source.term.or_key(node)
            if is_known and (columns or is_subquery(node) or self._keys)
            else None
        )
        if term and (term in self._keys or (is_subquery(node) and not term.columns)):
            return self._keys.get(term, term)
        output = self._output(node)
        if output is None and (isinstance(node, exp.Column) or is_subquery(node)):
            raise QueryError(
                f"{shown(node)} would show a single record's value.\n"
                "Put it in GROUP BY, or inside an aggregate."
            )
        return output

    def _ordered(self, item: exp.Expr) -> str:
        node, descending, nulls_first = arguments(item, "this", "desc", "nulls_first")
        is_own = item.parent is self._select.args.get("order")  # and not a window's
        if node.is_number and is_own:
            term = [*self.terms.values()][whole_number(node, item, 1, len(self.terms)) - 1]
        else:
            term = (self._output(node) if is_own else None) or self._compile(node)
        term = self._source.context.sort_keys.get(term, term)
        direction = "DESC" if descending else "ASC"
        return f"TRY({term.sql}) {direction} NULLS {'FIRST' if nulls_first else 'LAST'}"

    def _output(self, node: exp.Expr) -> Term | None:
        if not isinstance(node, exp.Column) or node.table:
            return None
        return {name.casefold(): t for name, t in self.terms.items()}.get(node.name.casefold())


def _measured(select: exp.Select, source: FromClause, items: Items, sets: Sets) -> Result:
    groups = MeasuredGroups(source, sets)
    keys = {term: key.shown for term, key in groups.keys.items()}
    outputs, answer = Outputs(select, source, items, keys, groups.term), source.of(_NOISY)
    answer.steps = outputs.steps()
    return Result(answer, outputs.terms)


def _within_person(
    select: exp.Select, source: FromClause, items: Items, keys: list[Term] | None
) -> Result:
    for word in ("limit", "offset", "qualify", *["having"] * (keys is None)):
        if select.args.get(word):
            raise QueryError(
                f"{word.upper()} in a subquery of records would let one person push out another.\n"
                "Move it to the query that aggregates."
            )
    for window in (
        own for item in select.expressions for own in own_nodes(item) if isinstance(own, exp.Window)
    ):
        raise QueryError(
            f"{shown(window)} is a window over records.\n"
            "Use windows on aggregates. For a person's own figures, group a subquery by their key."
        )
    if keys is None:
        return Result(source, Outputs(select, source, items, None, source.term).terms)
    if select.args.get("distinct") and is_grouped(select):
        raise QueryError("a subquery has both DISTINCT and GROUP BY.\nPut DISTINCT in another.")
    stage = StageBuilder("subquery", source)
    shown_keys = {term: stage.key(term) for term in dict.fromkeys(keys)}
    outputs = Outputs(
        select, source, items, shown_keys, lambda node: reduced(node, source.term, stage.aggregate)
    )
    having = Condition(outputs.test("having"), None)
    rows = source.of(stage.finished(is_grouped=True))
    rows.conditions.append(having)
    return Result(rows, outputs.terms)


def _exact(select: exp.Select, source: FromClause, items: Items, sets: Sets | None) -> Result:
    """Compile a SELECT on public or noisy rows."""
    context, reductions = source.context, list[Reduction]()
    if sets and len(sets) > 1:
        raise QueryError(
            "ROLLUP or CUBE stands outside the SELECT that reads the records.\nMove it."
        )
    terms = dict.fromkeys(source.term(node) for node in sets[0]) if sets else {}
    keys = {
        replace(result_column(context.column_name(), "max", term), is_noisy=False): term
        for term in terms
    }

    def reducer(function: str, term: Term) -> Term:
        reductions.append(
            Reduction(result_column(context.column_name(), function, term), function, term)
        )
        return Term.of(reductions[-1].column)

    shown_keys = {term: Term.of(column) for column, term in keys.items()} if sets else None
    outputs = Outputs(
        select, source, items, shown_keys, lambda node: reduced(node, source.term, reducer)
    )
    ending = outputs.steps()
    if sets and not reductions:
        reducer("count", Term.constant(0))
    steps = [
        *source.steps,
        first_step(source),
        *[Reduce(tuple(reductions), keys)] * bool(sets),
        *ending,
    ]
    if not source.is_noisy:
        relation, columns = evaluated("subquery", source, steps, outputs.terms)
        return Result(source.of(relation), columns)
    answer = source.of(_NOISY)
    answer.steps = steps
    return Result(answer, outputs.terms)


def _items(select: exp.Select, source: FromClause, is_last: bool) -> Items:
    """Return the items of SELECT by the names of their columns."""
    items: Items = {}
    if not 0 < len(select.expressions) <= _MAX_COLUMNS:
        raise QueryError(f"SELECT must list from 1 to {_MAX_COLUMNS} columns.\nCorrect it.")
    for item in select.expressions:
        if isinstance(star := item.this if isinstance(item, exp.Column) else item, exp.Star):
            if is_last and source.is_private:
                raise QueryError(
                    "SELECT * would show records.\nAsk for aggregates, such as COUNT(*)."
                )
            arguments(star)
            for name, term in source.all_columns(item.text("table")):
                if column_key(name) not in map(column_key, items):
                    items[name] = term
            continue
        name = (isinstance(item, exp.Alias | exp.Column) and item.output_name) or written(item)
        if name.casefold() in map(str.casefold, items):
            raise QueryError(f"two columns are named {quoted(name)}.\nRename one with AS.")
        items[name] = item.unalias()
    return items


def _limits(select: exp.Select) -> str:
    sql = ""
    for word in ("limit", "offset"):
        if (node := select.args.get(word)) is None:
            continue
        if isinstance(node, exp.Fetch):
            count, _, options = arguments(node, "count", "direction", "limit_options")
            arguments(options or exp.LimitOptions(), "rows")
        else:
            [count] = arguments(node, "expression")
        sql += f" {word.upper()} {whole_number(count and count.unnest(), node, 0, 10**9)}"
    return sql
