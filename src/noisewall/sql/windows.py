"""Window functions, which see only noisy or public rows."""

from collections.abc import Callable
from dataclasses import replace

from sqlglot import exp

from noisewall.errors import quoted
from noisewall.sql.compiler import Compiler
from noisewall.sql.context import Context
from noisewall.sql.parsing import arguments, not_allowed, shown, whole_number
from noisewall.sql.ranges import EVERYTHING
from noisewall.sql.reductions import reduced, result_column
from noisewall.sql.sheets import Reduction
from noisewall.sql.terms import QueryError, SqlColumn, Term, alike

_MAX_WINDOWS = 20
_RANKS: dict[type[exp.Expr], str] = {
    exp.Rank: "rank",
    exp.DenseRank: "dense_rank",
    exp.PercentRank: "percent_rank",
    exp.CumeDist: "cume_dist",
}
_PICKS: dict[type[exp.Expr], str] = {
    exp.Lag: "lag",
    exp.Lead: "lead",
    exp.FirstValue: "first_value",
    exp.LastValue: "last_value",
    exp.NthValue: "nth_value",
}


class Windows:
    """The windows of one SELECT. `ordered` gives the SQL for an item of ORDER BY."""

    def __init__(
        self,
        select: exp.Select,
        context: Context,
        read: Compiler,
        ordered: Callable[[exp.Expr], str],
    ) -> None:
        self._context, self._read, self._ordered = context, read, ordered
        self._named = {own.name.casefold(): own for own in select.args.get("windows") or ()}
        self.reductions: list[Reduction] = []

    def term(self, node: exp.Window) -> Term:
        call = node.this
        if any(isinstance(own, exp.Window) for own in node.walk() if own is not node):
            raise QueryError(f"{shown(node)} holds another window.\nPut that one in a subquery.")
        with_ties, in_turn = self._over(node)
        if type(call) in _RANKS and not arguments(call):
            whole = isinstance(call, exp.Rank | exp.DenseRank)
            return self._add(Reduction(self._number(whole), _RANKS[type(call)], over=with_ties))
        if isinstance(call, exp.RowNumber) and not arguments(call):
            return self._add(Reduction(self._number(True), "row_number", over=in_turn))
        if isinstance(call, exp.Ntile):
            tiles = str(whole_number(arguments(call, "this")[0], call, 1, 10**6))
            return self._add(Reduction(self._number(True), "ntile", None, (tiles,), in_turn))
        if type(call) in _PICKS:
            return self._pick(call, in_turn if isinstance(call, exp.Lag | exp.Lead) else with_ties)

        def reducer(function: str, term: Term) -> Term:
            column = result_column(self._context.column_name(), function, term)
            return self._add(Reduction(column, function, term, over=with_ties))

        return reduced(call, self._read, reducer)

    def _pick(self, call: exp.Expr, over: str) -> Term:
        inner, offset, default = arguments(call, "this", "offset", "default")
        term, fallback = alike(self._read(inner), self._read(default or exp.Null()))
        if fallback.columns or (offset is None and isinstance(call, exp.NthValue)):
            raise not_allowed(call)
        least = int(isinstance(call, exp.NthValue))
        further = [str(whole_number(offset, call, least, 10**6))] if offset else []
        column = replace(result_column(self._context.column_name(), "max", term), range=EVERYTHING)
        column = replace(column, whole=term.whole and fallback.whole)
        further += [fallback.sql] * bool(default)
        return self._add(Reduction(column, _PICKS[type(call)], term, tuple(further), over))

    def _number(self, whole: bool) -> SqlColumn:
        name = self._context.column_name()
        return SqlColumn(name, name, "number", whole=whole, nullable=False)

    def _add(self, reduction: Reduction) -> Term:
        self.reductions.append(reduction)
        if len(self.reductions) > _MAX_WINDOWS:
            raise QueryError(f"a SELECT has more than {_MAX_WINDOWS} windows.\nRemove some.")
        return Term.of(reduction.column)

    def _over(self, node: exp.Expr) -> tuple[str, str]:
        """Return the OVER clause in which ties are peers, and the one in which they take turns."""
        names = ("this", "alias", "over", "partition_by", "order", "spec")
        _, name, _, *parts = arguments(node, *names)
        if name is not None:
            if name.name.casefold() not in self._named:
                raise QueryError(f"there is no window {quoted(name.name)}.\nDefine it with WINDOW.")
            base = arguments(self._named[name.name.casefold()], "this", *names[3:])[1:]
            parts = [own or other for own, other in zip(parts, base, strict=True)]
        keys, order, frame = parts
        terms = (f"TRY({self._read(key).finite().sql})" for key in keys or ())
        partition = f"PARTITION BY {', '.join(terms)} " * bool(keys)
        items = [*map(self._ordered, arguments(order, "expressions")[0] if order else ())]
        rows = _frame(frame) if frame else ""
        in_turn = f" OVER ({partition}ORDER BY {', '.join([*items, 'place'])}{rows})"
        if rows.startswith(" ROWS"):
            return in_turn, in_turn
        by = f"ORDER BY {', '.join(items)}" * bool(items)
        return f" OVER ({partition}{by}{rows})", in_turn


def _frame(node: exp.Expr) -> str:
    kind, *ends = arguments(node, "kind", "start", "start_side", "end", "end_side")
    sides = []
    for end, side in (ends[:2], ends[2:]):
        if isinstance(end, exp.Expr):
            if kind.upper() != "ROWS":
                raise not_allowed(node, "Count the frame in ROWS.")
            end = whole_number(end, node, 0, 10**6)
        sides.append(f"{'CURRENT ROW' if end is None else end} {side or ''}".strip().upper())
    if kind.upper() not in ("ROWS", "RANGE"):
        raise not_allowed(node, "Count the frame in ROWS.")
    return f" {kind.upper()} BETWEEN {sides[0]} AND {sides[1]}"
