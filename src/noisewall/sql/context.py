"""What the SELECTs of one query share, and what each hands to the one around it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import polars as pl
from sqlglot import exp

from noisewall.spec.fields import Stage
from noisewall.sql.catalog import Catalog
from noisewall.sql.relations import Relation
from noisewall.sql.terms import QueryError, Term

if TYPE_CHECKING:
    from noisewall.sql.groups import MeasuredGroups
    from noisewall.sql.scope import FromClause

_MAX_TABLES = 40
_MAX_USES = 8  # of one private table


class Named(NamedTuple):
    """A SELECT under WITH, and the others that it may name."""

    node: exp.Expr
    earlier: Mapping[str, "Named"]


class Result(NamedTuple):
    """A compiled SELECT: its outputs by name, as terms on the rows of `source`."""

    source: "FromClause"
    outputs: dict[str, Term]


@dataclass
class Context:
    """The tables that a query uses or makes, and what it has to say before it is paid for.

    Attributes:
        max_rows: The contribution bound, if the spec or the query states one.
        select: Compiles a subquery, given the names under WITH and any query around it.
        copies: Further names of private tables.
        sort_keys: What to sort by in place of a term: a bin's place for its label.
        mistakes: Messages for which the query is refused, unless its answer is stored.
        measured: The one SELECT that aggregates over people.
    """

    catalog: Catalog
    max_rows: int | None
    select: Callable[["Context", exp.Expr, Mapping[str, Named], "FromClause | None"], Result]
    public_frames: dict[str, pl.DataFrame] = field(default_factory=dict)
    copies: dict[str, str] = field(default_factory=dict)
    stages: list[Stage] = field(default_factory=list)
    sort_keys: dict[Term, Term] = field(default_factory=dict)
    notes: dict[str, None] = field(default_factory=dict)
    mistakes: list[str] = field(default_factory=list)
    measured: "MeasuredGroups | None" = None
    used: list[Relation] = field(default_factory=list)
    _tables: int = 0
    _columns: int = 0

    def use(self, relation: Relation) -> Relation:
        """Return a table of the catalog, under a new name if the query has it already."""
        if relation.is_private and self.used.count(relation) == _MAX_USES:
            raise QueryError(f'the query uses "{relation.name}" over {_MAX_USES} times.\nSplit it.')
        own = relation.copied(self.table_name()) if relation in self.used else relation
        self.used.append(relation)
        if own.public is not None:
            self.public_frames[own.stored] = own.public
        elif own is not relation:
            self.copies[own.stored] = relation.stored
        return own

    def table_name(self) -> str:
        self._tables += 1
        if self._tables > _MAX_TABLES:
            raise QueryError(
                f"the query has more than {_MAX_TABLES} tables and subqueries.\nSplit it."
            )
        return f"t{len(self.catalog.relations) + self._tables}"

    def column_name(self) -> str:
        """Return a name for a column that is made from noisy or public values."""
        self._columns += 1
        return f"s{self._columns}"
