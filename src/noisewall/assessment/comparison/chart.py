"""Coordinates for the chart of risk against accuracy, which its template draws as SVG."""

import math
from dataclasses import dataclass

import numpy as np

from noisewall.audit.report import Findings
from noisewall.compute.arrays import Floats
from noisewall.io.pages import render

_WIDTH, _HEIGHT = 340, 320  # of one panel
_LINE, _LETTER = 14, 7  # the room that a label takes
_ATTACKS = {
    "rebuilt": "Reconstruction: unique records given back",
    "linked": "Linkage: unique people whose secret is found",
}


@dataclass(frozen=True)
class Mark:
    kind: str
    name: str
    x: float
    y: float
    baseline_y: float
    label_side: int  # -1 for the left of the dot, and 1 for its right
    label_y: float


def draw(rows: list[Findings], kinds: list[str], level: str) -> str:
    worst = min(row["accuracy"] for row in rows)
    step = next((s for s in (0.01, 0.02, 0.05, 0.1, 0.2) if worst > 1 - 5.5 * s), (1 - worst) / 5)
    steps = math.ceil((1 - worst) / step + 0.5)
    ticks = {f"{1 - n * step:.0%}": _WIDTH * (1 - n / steps) for n in range(steps + 1)}
    panels = {
        title: _marks(rows, kinds, attack, steps * step) for attack, title in _ATTACKS.items()
    }
    sizes = {"width": _WIDTH, "height": _HEIGHT}
    return render(
        "noisewall.assessment.comparison",
        "chart.svg",
        panels=panels,
        ticks=ticks,
        level=level,
        **sizes,
    )


def _marks(rows: list[Findings], kinds: list[str], attack: str, span: float) -> list[Mark]:
    shown = [(kind, row) for kind, row in zip(kinds, rows, strict=True) if row[attack] is not None]
    shares = [
        (1 - (1 - r["accuracy"]) / span, r[attack], r[f"{attack}_baseline"]) for _, r in shown
    ]
    dots = [(x * _WIDTH, (1 - y) * _HEIGHT, (1 - usual) * _HEIGHT) for x, y, usual in shares]
    taken = [[x - 5, x + 5, y - 5, y + 5] for x, *heights in dots for y in heights]
    marks = []
    for (kind, row), (x, y, baseline_y) in zip(shown, dots, strict=True):
        taken.append(box := _free_box(x, y, len(row["protection"]) * _LETTER, np.array(taken).T))
        x, y, baseline_y, label_y = (round(value, 1) for value in (x, y, baseline_y, box[3] - 3))
        marks.append(
            Mark(kind, row["protection"], x, y, baseline_y, 1 if box[0] > x else -1, label_y)
        )
    return marks


def _free_box(x: float, y: float, width: float, taken: Floats) -> list[float]:
    """The left, right, top and bottom of the nearest place beside a dot that covers nothing."""
    boxes = [
        [left, left + width, y + (lines - 0.5) * _LINE, y + (lines + 0.5) * _LINE]
        for shifts in ((0, -0.4, 0.4), (-1, 1), (-2, 2), (-3, 3))
        for left in (x - 8 - width, x + 8)
        for lines in shifts
        if 0 <= left <= _WIDTH + 20 - width
    ]

    def covers(box: list[float]) -> bool:
        across, down = ((taken[i] < box[i + 1]) & (box[i] < taken[i + 1]) for i in (0, 2))
        return bool((across & down).any()) or box[2] < -_LINE

    return min(boxes, key=covers)
