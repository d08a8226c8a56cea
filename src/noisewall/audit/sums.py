"""Reconstruction of a yes-or-no secret from noisy sums over known groups of people."""

from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from noisewall.audit.fitting import least_absolute_errors
from noisewall.audit.reading import read_any
from noisewall.audit.report import Findings, Listing, Report
from noisewall.compute.arrays import Floats
from noisewall.errors import InputError, counted, quoted, suggestion
from noisewall.io.table import ROW, Table
from noisewall.io.values import read_numbers
from noisewall.spec.spelling import column_key

_ANSWER = "answer"
_MAX_ENTRIES, _LARGEST_ANSWER = 500_000, 1e9
_REFITS, _SHARE_IN_A_REFIT = 10, 0.8


def solve_sums(sums: Any, out: str | Path | None = None) -> Findings:
    """Guess each person's secret, 0 or 1, by linear programming (Dinur and Nissim 2003).

    `sums` is a file or a data frame. Each row has a noisy `answer`, and in each person's column a
    1 if the sum includes them. Confidence is how often refits on most of the rows agree.
    """
    report = Report.planned("sums", out)
    people, included, answers = _read(read_any(sums, None))
    guess, random = least_absolute_errors(included, answers, 1) > 0.5, np.random.default_rng(0)
    agreed = np.zeros(len(people))
    for _ in range(_REFITS):
        rows = random.permutation(len(answers))[: max(round(len(answers) * _SHARE_IN_A_REFIT), 1)]
        # The solver leaves at 0 what the sums leave open. Turning secrets round at random shows it.
        turned = random.random(len(people)) < 0.5
        matrix = included[rows]
        fit = least_absolute_errors(matrix * (1 - 2 * turned), answers[rows] - matrix @ turned, 1)
        agreed += ((fit > 0.5) ^ turned) == guess
    secrets = [
        {"person": people[i], "secret": int(guess[i]), "confidence": agreed[i] / _REFITS}
        for i in np.argsort(-agreed, kind="stable")
    ]
    stable, error = int((agreed == _REFITS).sum()), float(np.abs(included @ guess - answers).mean())
    summary = [
        f"From {counted(len(answers), 'sum')}, every refit gives the same guess for {stable:,} of "
        f"the {counted(len(people), 'secret')}.",
        f"The guesses miss the answers by {error:.3g} on average.",
    ]
    findings = {"sums": len(answers), "stable": stable, "mean_error": error, "secrets": secrets}
    listing = Listing("Secrets", "The surest come first.", secrets, ["confidence"])
    return report.deliver("Reconstruction from noisy sums", summary, findings, [listing])


def _read(table: Table) -> tuple[list[str], Floats, Floats]:
    """The people, [sum, person]: whether it includes them, and the answers."""
    # A separator at the end of each line makes an empty column.
    columns = [column.name for column in table.frame.drop(ROW) if column.count()]
    people = [name for name in columns if column_key(name) != _ANSWER]
    if len(people) != len(columns) - 1 or not people:
        advice = suggestion(_ANSWER, columns) if people == columns else "Correct its header."
        raise InputError(
            f'{table.name} needs one column "{_ANSWER}", and one for each person.\n{advice}'
        )
    if len(people) * table.frame.height > _MAX_ENTRIES:
        raise InputError(
            f"{table.name}: people times sums is above {_MAX_ENTRIES:,}, which is the limit.\n"
            "Keep fewer sums: a few for each person are enough."
        )

    def numbers(column: str) -> Floats:
        values, is_person = read_numbers(table, column).to_numpy(), column in people
        good = np.isin(values, (0, 1)) if is_person else np.abs(values) <= _LARGEST_ANSWER
        if not good.all():
            first = table.first(pl.Series(~good))
            raise InputError(
                f'{table.name}, column "{column}": {quoted(first[column] or "")} on '
                f"{table.place(first[ROW])} is not {'0 or 1' if is_person else 'a usable number'}."
                "\nCorrect it."
            )
        return values

    (answer,) = set(columns) - set(people)
    return people, np.column_stack([*map(numbers, people)]), numbers(answer)
