"""Who is protected, and how much of them a query may use."""

from noisewall.spec.fields import ContributionBounds
from noisewall.spec.model import Spec


def person_key(spec: Spec) -> tuple[str | None, int]:
    """The column that names a person, and the most rows of one person that count.

    Without a column, each record is a person.
    """
    return (spec.data.id, spec.data.max_rows or 1) if spec.data.id else (None, 1)


def declared_caps(spec: Spec, grouped: bool, keys: int | None) -> ContributionBounds:
    """Return what is kept of one person, after joins and WHERE. `keys` is the number of groups, if
    it is public."""
    rows, section = person_key(spec)[1], spec.query
    groups = min(rows, section.max_groups or rows, keys or rows)
    each = min(rows, section.max_rows_per_group or rows) if grouped else rows
    return ContributionBounds(min(rows, groups * each), groups, each)
