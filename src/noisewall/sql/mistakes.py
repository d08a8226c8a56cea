"""Conditions that public facts show to be mistakes, which are reported before the charge."""

from collections.abc import Callable

from sqlglot import exp

from noisewall.errors import quoted, suggestion
from noisewall.sql import ranges
from noisewall.sql.context import Context
from noisewall.sql.parsing import conjuncts, shown
from noisewall.sql.terms import Known, SqlColumn, Term


def check_literals(
    context: Context, test: exp.Expr, column_of: Callable[[exp.Expr], Term | None]
) -> None:
    """Look for texts that a column with a public list never has.

    One is a mistake if it is a listed value in another letter case, or if no row is then left.
    Otherwise it only gets a note, since a general query may well name a value that is absent here.
    """
    subject, values = test.this, test.expressions or [test.expression]
    if None in values:
        return
    if subject.is_string and len(values) == 1:
        subject, values = values[0], [subject]
    if not (term := column_of(subject)) or not (column := term.column) or not column.texts:
        return
    unknown = [own.name for own in values if own.is_string and own.name not in column.texts]
    where = test.find_ancestor(exp.Where)
    is_outermost = where is not None and where.parent is test.root()
    is_required = is_outermost and any(test is own for own in conjuncts(where and where.this))
    leaves_none = is_required and len(unknown) == len(values) and not isinstance(test, exp.NEQ)
    listed = {own.casefold().strip() for own in column.texts} if unknown else set()
    for text in unknown:
        problem = f"{quoted(column.name)} is never {quoted(text)}"
        hint = suggestion(text.strip(), sorted(column.texts)[:1000])
        if leaves_none:
            context.mistakes.append(f"{problem}, so no row would count.\n{hint}")
        elif text.casefold().strip() in listed and not _is_listed_too(text, values, column.texts):
            context.mistakes.append(f"{problem}: letter case and spaces count.\n{hint}")
        else:
            context.notes[f"{problem}. {hint}"] = None


def _is_listed_too(text: str, values: list[exp.Expr], known: frozenset[str]) -> bool:
    """Whoever writes IN ('f', 'F') has thought of the letter case."""
    spellings = {
        own.name for own in values if own.name.casefold().strip() == text.casefold().strip()
    }
    return bool(spellings & known)


def check_possible(context: Context, test: Term, node: exp.Expr) -> None:
    """Note an = or an IN whose subject can have none of the constants beside it."""
    subject, *values = test.parts
    if any(value.columns for value in values) or (
        subject.column and subject.column.domain is not None
    ):
        return
    for value in values:
        low, high = ranges.common(subject.range(), value.range())
        is_listed = subject.choices is None or value.sql in subject.choices
        if is_listed and value.choices != () and (low <= high or not subject.is_numeric):
            return
    context.notes[f"{shown(node)} never holds. Check its values, or write IS NULL."] = None


def impossible(context: Context, known: Known) -> list[SqlColumn]:
    """Return the columns that no value is left for, each with a note."""
    columns = sorted((c for c, (low, high) in known.items() if low > high), key=lambda c: c.stored)
    for column in columns:
        context.notes[f"No value of {quoted(column.name)} can meet the conditions on it."] = None
    return columns
