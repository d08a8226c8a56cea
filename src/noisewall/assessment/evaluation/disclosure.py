"""Whether synthetic rows lie nearer to the records that were used than to held-out ones.

If the rows say nothing of particular records, a row's nearest record is used or held out by the
chance of the split alone. That gives the mean and the variance of the count exactly.
"""

import math
from typing import Any

import numpy as np
from scipy.stats import rankdata

from noisewall.assessment.evaluation.synthetic_rows import CodedRows
from noisewall.compute.arrays import Floats, Ints, Mask
from noisewall.compute.compiled import kernel

_MAX_ROWS = 4000
_MAX_RECORDS = 50_000  # of each kind
_APART = 2**20  # the distance of two categories, and of the lowest number from the highest
_Z = 1.959964  # for 95%
_ALARM = 3.1  # standard deviations, which chance exceeds once in 1,000 times


def disclosure(
    used: CodedRows, held_out: CodedRows, made: CodedRows, random: np.random.Generator
) -> dict[str, Any]:
    """Return the share of rows whose `nearest` record was used, and the same for exact `copies`."""
    sides = [(used, _MAX_RECORDS), (held_out, _MAX_RECORDS), (made, _MAX_ROWS)]
    picked = [(rows, rows.pick(most, random)) for rows, most in sides]
    columns = []
    for place in range(len(used.codes)):
        own = np.concatenate([rows.codes[place][chosen] for rows, chosen in picked])
        own = -_APART * (1 + own.astype(np.int64))
        if place in used.numbers:
            numbers = np.concatenate([rows.numbers[place][chosen] for rows, chosen in picked])
            present = ~np.isnan(numbers)
            own[present] = rankdata(numbers[present]) * (_APART / max(present.sum(), 1))
        columns.append(own)
    first, second, rows = (len(chosen) for _, chosen in picked)
    points, is_used = np.column_stack(columns), np.arange(first + second) < first
    nearest, copies = _credits(points[-rows:], points[:-rows])
    found = {"nearest": _tested(nearest, is_used, rows), "copies": _tested(copies, is_used, rows)}
    return {
        "rows": rows,
        "used": first,
        "held_out": second,
        "leaks": any(own["deviations"] > _ALARM for own in found.values()),
    } | found


def _tested(credits: Floats, is_used: Mask, rows: int) -> dict[str, float]:
    """Compare the used records' credits with those of a random split.

    `excess` is the share of the rows that would have to be copies of used records to explain it.
    """
    share, records = float(is_used.mean()), len(credits)
    found, expected = float(credits[is_used].sum()), share * float(credits.sum())
    deviation = math.sqrt(share * (1 - share) * records * float(credits.var(ddof=1)))
    scale = rows * (1 - share)
    gap = round(found - expected, 9)
    return {
        "share": found / rows,
        "expected": expected / rows,
        "excess": gap / scale,
        "low": (gap - _Z * deviation) / scale,
        "high": (gap + _Z * deviation) / scale,
        "deviations": gap / deviation if deviation else 0.0,
    }


@kernel
def _credits(rows: Ints, records: Ints) -> tuple[Floats, Floats]:
    """Return for each record how many rows it is nearest to, and how many equal it.

    Records that tie share the row. The distance is Gower's, on the ranks of numbers.
    """
    nearest, copies = np.zeros(len(records)), np.zeros(len(records))
    tied = np.empty(len(records), np.int64)
    for row in rows:
        least, ties = _APART * (len(row) + 1), 0
        for record in range(len(records)):
            distance = 0
            for column in range(len(row)):
                distance += min(abs(row[column] - records[record, column]), _APART)
            if distance < least:
                least, ties = distance, 0
            if distance == least:
                tied[ties] = record
                ties += 1
        for record in tied[:ties]:
            nearest[record] += 1 / ties
            copies[record] += (least == 0) / ties
    return nearest, copies
