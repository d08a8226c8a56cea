"""k-anonymity, with l-diversity or t-closeness, by making values less exact."""

import math
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from noisewall.errors import InputError
from noisewall.protect.arguments import Names, check_apart, check_choice
from noisewall.protect.microdata.classes import Classes
from noisewall.protect.microdata.diversity import Sensitive
from noisewall.protect.microdata.hierarchies import Hierarchies, Hierarchy, read_hierarchies
from noisewall.protect.microdata.lattice import best_levels
from noisewall.protect.microdata.mondrian import mondrian
from noisewall.protect.microdata.output import Protected, Protection
from noisewall.protect.microdata.requirement import Requirement
from noisewall.protect.values import Coded
from noisewall.spec.options import number_within, whole_within


def generalise(
    data: Any,
    out: str | Path | None = None,
    *,
    quasi: Names,
    k: int,
    method: str = "optimal",
    hierarchies: Hierarchies = None,
    suppress: float = 0,
    sensitive: Names = (),
    l: float | None = None,  # noqa: E741
    entropy: bool = False,
    c: float | None = None,
    t: float | None = None,
    distance: str | None = None,
) -> Protected:
    """Make values less exact, until every record looks like `k` - 1 others.

    Each class can also be made l-diverse or t-close. The result is measured again before it is
    returned.

    Args:
        data: The records, as a path, a data frame, or the result of another method.
        out: A new file for the result, such as a .csv or a .parquet. A note goes with it.
        quasi: The quasi-identifiers, which are the columns that an outsider could know.
        k: The fewest records that may look alike.
        method: "optimal" takes one level of each column's hierarchy, and no other choice has less
            discernibility. Numbers and dates without a hierarchy get round bands. "mondrian"
            describes each small group by its own ranges and lists.
        hierarchies: A folder with a COLUMN.csv for each hierarchy, or a dict of paths or tables by
            column. Each has a row for each value, and a column for each level.
        suppress: The largest share of the records that "optimal" may leave out.
        sensitive: The columns that an outsider must not learn.
        l: The fewest distinct values of each sensitive column in a class.
        entropy: Whether `l` is measured by entropy.
        c: The constant of recursive (c, l)-diversity.
        t: How far a class's distribution of a sensitive column may be from the published file's.
        distance: For `t`, "equal" or "ordered". Numbers and dates can be ordered, and numbers are
            so by default.

    Returns:
        A `Protected`, whose summary has the `k` that was reached, the number of `classes` and the
        `discernibility`. That of "optimal" also has the `levels` and the `records_left_out`.

    Raises:
        InputError: The data or an option is wrong, a hierarchy lacks a value, the diversity cannot
            be reached, or `out` exists.
        StorageError: A file cannot be written.

    Example:
        >>> import polars as pl
        >>> from noisewall import protect
        >>> people = pl.DataFrame({"age": [21, 23, 60, 64], "job": ["vet", "vet", "vet", "cook"]})
        >>> protect.generalise(people, quasi="age", k=2, method="mondrian").records["age"].to_list()
        ['[21, 23]', '[21, 23]', '[60, 64]', '[60, 64]']
    """
    check_choice("--method", method, ("optimal", "mondrian"))
    number_within("--suppress", suppress, 0, 1)
    if suppress and method == "mondrian":
        raise InputError("Mondrian leaves no record out.\nUse --suppress with --method optimal.")
    records = Protection(data, out, quasi, sensitive)
    quasi, sensitive = records.columns(quasi, "--quasi"), records.columns(sensitive)
    check_apart(quasi=quasi, sensitive=sensitive)
    whole_within("--k", k, 1, size := len(records))
    columns = [Sensitive.read(records, name) for name in sensitive]
    requirement = Requirement(k, columns, l, entropy, c, t, distance)
    given = read_hierarchies(records, quasi, hierarchies)

    if method == "mondrian":
        new, rows, summary = mondrian(records, quasi, given, requirement), np.arange(size), {}
    else:
        trees = {name: given.get(name) or Hierarchy.automatic(records, name) for name in quasi}
        max_left_out = min(math.floor(Fraction(str(suppress)) * size), size - 1)
        levels, kept = best_levels(list(trees.values()), requirement, max_left_out)
        chosen, rows = dict(zip(quasi, levels, strict=True)), np.flatnonzero(kept)
        new = {name: tree.levels[chosen[name]][tree.codes] for name, tree in trees.items()}
        new |= {n: records.spelt_alike(n, trees[n].codes) for n in quasi if not chosen[n]}
        summary = {"records_left_out": size - len(rows), "levels": chosen}

    # The published values are measured again. Wildcards only join classes, which harms none of
    # k, l and t, so this covers both meanings of a missing value.
    classes = Classes([Coded.of(column.gather(rows)).codes for column in new.values()])
    sizes, ones = classes.sizes, np.ones_like(rows)
    if not requirement.met(classes.of_record, rows, ones, requirement.overall(rows, ones)).all():
        raise RuntimeError("the generalised records do not meet the requirement")
    loss = int(sizes @ sizes) + (size - len(rows)) * size
    summary = {"k": int(sizes.min()), "classes": len(sizes), "discernibility": loss} | summary
    settings = {"quasi": quasi, "method": method} | requirement.settings()
    return records.finish(records.frame(new)[rows], "generalise", settings, summary)
