"""A table of true answers to a file of reports."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import polars as pl

from noisewall.compute.arrays import Array, Floats, Ints
from noisewall.errors import InputError, counted, listing, log, quoted
from noisewall.io.categories import find_categories
from noisewall.io.formats.delimited import UNICODE
from noisewall.io.reading import read_batches
from noisewall.io.storage import refuse_to_overwrite, whole_file
from noisewall.io.table import Table
from noisewall.io.values import MISSING_MARKS, as_text, read_numbers
from noisewall.privacy.local.randomizers import Answers, reports_of
from noisewall.privacy.local.reports import as_lines, in_order
from noisewall.privacy.local.survey import SEEDED, Survey
from noisewall.privacy.noise import NoiseSource
from noisewall.spec.base import Source
from noisewall.spec.column import Column
from noisewall.spec.spelling import plain, value_key


def randomize(
    data: Any,
    survey: Survey,
    column: str | Sequence[str],
    out: str | Path,
    *,
    id: str | None = None,
    memory: str | Path | None = None,
    decimal: Literal[".", ","] | None = None,
    encoding: str | None = None,
    seed: int | None = None,
) -> Survey:
    """Randomise each row's answer, and write the reports in a random order.

    Args:
        data: The true answers, as a path or a data frame.
        survey: What was asked, and how it is randomised.
        column: The column of answers. Places take two: latitude and longitude.
        out: A new file for the reports.
        id: For RAPPOR, the column that tells people apart.
        memory: For RAPPOR, the file of its lasting secret.
        decimal: The file's decimal mark.
        encoding: The file's encoding. For a sketch or RAPPOR it is Unicode unless named.
        seed: Makes the reports repeatable, and NOT PRIVATE.

    Returns:
        The survey as the header of the reports states it.

    Raises:
        InputError: If an answer does not fit the survey, or `out` exists.

    Example:
        >>> survey = Survey(epsilon=1, values=["yes", "no"])
        >>> randomize(pl.DataFrame({"smokes": ["no"]}), survey, "smokes", "reports").protocol
        'response'
    """
    columns = [column] if isinstance(column, str) else list(column)
    if (
        not len(columns) == len(set(columns)) == (1 if survey.radius is None else 2)
        or id in columns
    ):
        raise InputError(
            f"the columns are {listing(map(quoted, columns))}.\n"
            "Name one column of answers, or for places two: latitude, then longitude."
        )
    if (id is None) == (survey.protocol == "rappor"):
        raise InputError(
            "RAPPOR needs an id, and no other protocol has one.\n"
            "For RAPPOR alone, name the column that tells people apart."
        )
    refuse_to_overwrite(Path(out))
    if memory is not None and Path(memory).resolve() == Path(out).resolve():
        raise InputError(f"{out} would hold both the memory and the reports.\nName two files.")
    if seed is None:
        source, lasting = NoiseSource.fresh(), survey._memory(memory)
    else:
        survey = replace(survey, name=SEEDED + survey.name)
        source = lasting = NoiseSource.from_seed(seed)
    if survey._takes_any_text or id is not None:
        encoding = encoding or UNICODE  # one row could tip a guess, and so change all answers
    wanted = columns if id is None else [*columns, id]
    tables = read_batches(data, wanted, Source(decimal=decimal, encoding=encoding))

    def batches() -> Iterator[Array]:
        rows = outside = 0
        for table in tables:
            answers = _answers(survey, table, columns, id)
            noise = source.bound_to(rows.to_bytes(8))
            for batch in reports_of(survey._protocol, answers, noise, lasting):
                yield survey._layout.pack(*batch)
            rows += table.frame.height
            if survey.bounds is not None:
                outside += int((np.clip(answers.given, *survey.bounds) != answers.given).sum())
        if not rows:
            raise InputError(f"{table.name} has no rows.\nCheck that it is the right table.")
        if outside:
            log.warning("%s outside the bounds counted as a bound.", counted(outside, "answer"))

    with whole_file(Path(out)) as file:
        file.write(f"{survey.header}\n".encode())
        file.writelines(map(as_lines, in_order(batches(), survey._layout.width)))
    return survey


def _answers(survey: Survey, table: Table, columns: list[str], id: str | None) -> Answers:
    if survey.bounds is not None:
        return Answers(_numbers(table, columns[0], np.inf, "a number"))
    if survey.radius is not None:
        latitude = _numbers(table, columns[0], 90, "a latitude from -90 to 90")
        longitude = _numbers(table, columns[1], 180, "a longitude from -180 to 180")
        return Answers(np.stack([latitude, longitude], axis=1))

    (column,), texts = columns, tuple(survey._codes)
    codes = _codes(table, column, texts)
    if survey._takes_any_text:
        unlisted = np.flatnonzero(codes < 0)
        codes[unlisted] = len(texts) + np.arange(len(unlisted))
        texts += tuple(map(plain, as_text(table[column].gather(unlisted)).fill_null("")))
    fix = "Correct it, or add it to them. The value NA takes empty answers."
    table.require(column, codes >= 0, f"is none of the values {listing(texts[:9], 8)}.\n{fix}")
    if id is None:
        return Answers(codes, texts)
    people = as_text(table[id])
    table.require(id, people.is_not_null().to_numpy(), "is no id.\nGive every row one.")
    return Answers(codes, texts, [value_key(person) for person in people])


def _codes(table: Table, column: str, texts: tuple[str, ...]) -> Ints:
    """Exact spellings are found first, which is far quicker when there are many values."""
    spelt = table[column].cast(pl.String).cast(pl.Enum(texts), strict=False)
    codes = spelt.to_physical().cast(pl.Int64).fill_null(-1).to_numpy().copy()
    if len(rest := np.flatnonzero(codes < 0)):
        marks = (code for code, text in enumerate(texts) if text.casefold() in MISSING_MARKS)
        attribute = Column(column, texts, missing=next(marks, None))
        codes[rest] = find_categories(table.rows(rest), attribute)
    return codes


def _numbers(table: Table, column: str, limit: float, kind: str) -> Floats:
    numbers = read_numbers(table, column).to_numpy()
    table.require(column, np.abs(numbers) <= limit, f"is not {kind}.\nCorrect it.")
    return numbers
