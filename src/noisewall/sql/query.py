"""A whole query, checked against the catalog and compiled."""

from sqlglot import exp

from noisewall.errors import quoted
from noisewall.sql.catalog import Catalog
from noisewall.sql.context import Context
from noisewall.sql.parsing import parse
from noisewall.sql.selects import compile_select
from noisewall.sql.sheets import Keep
from noisewall.sql.terms import SHEET, QueryError

_NESTED = (exp.Subquery, exp.Exists, exp.With, exp.Window, exp.Qualify)


class Query:
    """What the kernel is to measure, and how the answer is made from that.

    Attributes:
        text: The query in a standard spelling, for people to read.
        groups: The keys and the aggregates that are measured.
        rows: The rows that they are measured on.
        steps: What is done with the noisy groups.
        outputs: The answer's columns by name, as terms on the result of those steps.
        estimates: The names of the outputs that have an interval.
        is_flat: Whether it is one SELECT, which uses each table once and shows plain groups.
    """

    def __init__(self, sql: str, catalog: Catalog, max_rows: int | None = None) -> None:
        tree, self.text = parse(sql)
        self.context = context = Context(
            catalog, max_rows or catalog.spec.data.max_rows, compile_select
        )
        answer, self.outputs = compile_select(context, tree, {}, None, is_last=True)
        if context.measured is None:
            raise QueryError("the query has no aggregate.\nAsk for one, such as COUNT(*).")
        self.groups, self.steps = context.measured, answer.steps
        self.source, self.aggregates = self.groups.source, self.groups.aggregates
        self.keys = [*self.groups.keys.values()]
        self.rows, self.rows_sql = self.source.arranged()
        self.estimates = [
            name for name, term in self.outputs.items() if term.is_numeric and term.is_noisy
        ]
        self.is_flat = len({*context.used}) == len(context.used) and not (
            tree.find(*_NESTED) or tree.args.get("distinct") or self.groups.has_totals
        )
        for name in self.estimates:
            ends = {f"{name}_low".casefold(), f"{name}_high".casefold()}
            if ends & {*map(str.casefold, self.outputs)}:
                raise QueryError(f"a column has the name of {quoted(name)}'s interval.\nRename it.")
        if catalog.spec.data.count and catalog.data in context.used:
            self._check_counted()

    @property
    def ending(self) -> str:
        """The last HAVING, ORDER BY and LIMIT, as the digests of stored answers have them."""
        return next(s.sql for s in self.steps[::-1] if isinstance(s, Keep)).removeprefix(
            f"FROM {SHEET} "
        )

    def _check_counted(self) -> None:
        data = self.context.catalog.data
        if self.context.used.count(data) > 1 or data.stored not in self.rows.tables:
            raise QueryError(
                "each row of data stands for several records, so a subquery cannot group it or "
                "look into it.\nUse it once, in the SELECT that aggregates."
            )
