"""One page for a policy meeting.

It holds the figures and the lines of every budget on its slider. Its script only shows the
elements whose ids end in the chosen "-budget-N" and "-place-N", and hides the others.
"""

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from noisewall.assessment.figure_scores import score_cells
from noisewall.assessment.planning.explain import guarantee
from noisewall.assessment.planning.frontier import AS_PLANNED, Curve
from noisewall.assessment.planning.simulation import Scenario
from noisewall.assessment.planning.words import factor_text, percent_up
from noisewall.io.charts import add_legend, percent_tick, svg_chart
from noisewall.io.pages import render

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_STOPS = 33  # of the slider


def render_page(plan: dict[str, Any], scenario: Scenario) -> str:
    """Return the page for a result of `plan` that has a frontier."""
    curve, privacy = plan["frontier"][AS_PLANNED], scenario.facts.spec.privacy
    known = [point["budget"] for point in curve]
    between = (float(f"{budget:.2g}") for budget in np.geomspace(known[0], known[-1], _STOPS))
    budgets = sorted({b for b in (*between, *known, plan["budget"]) if known[0] <= b <= known[-1]})
    risks = [guarantee(privacy.in_own_terms(b), privacy.delta) for b in budgets]
    return render(
        "noisewall.assessment.planning",
        "plan.html",
        plan=plan,
        facts=scenario.facts,
        lowest=[level for level in scenario.facts.geography.levels if level in plan["mae"]][-1],
        budgets=budgets,
        start=np.abs(np.log(np.array(budgets) / plan["budget"])).argmin(),
        risks=risks,
        error_at=partial(_error_at, curve),
        factor_text=factor_text,
        percent_up=percent_up,
        score_cells=score_cells,
        attacker=svg_chart("Right against wrong accusations", partial(_plot_attacker, risks)),
        frontiers=[
            svg_chart(f"Accuracy at {place}", partial(_plot_frontier, plan, place, budgets))
            for place in plan["mae"]
        ],
    )


def _error_at(curve: Curve, key: str, budget: float, place: str, table: str) -> float:
    """Interpolate a table's mean absolute error, which falls roughly as a power of the budget."""
    known, errors = np.array([(p["budget"], p[key][place][table]) for p in curve]).T
    if not errors.any():
        return 0
    return np.exp(np.interp(np.log(budget), np.log(known), np.log(errors + 1e-9)))


def _plot_attacker(risks: list[dict[str, Any]], axes: "Axes") -> None:
    axes.plot([0, 1], [0, 1], "--", color="grey")
    for stop, risk in enumerate(risks):
        rates = [(row["false_positive"], row["true_positive"]) for row in risk["attacker"]]
        axes.plot(*np.transpose([(0, 0), *rates, (1, 1)]), "C1-", gid=f"attacker-budget-{stop}")
    axes.set(xlabel="wrong accusations", ylabel="right accusations")
    axes.xaxis.set_major_formatter(percent_tick)
    axes.yaxis.set_major_formatter(percent_tick)


def _plot_frontier(plan: dict[str, Any], place: str, budgets: list[float], axes: "Axes") -> None:
    legend, number = {}, list(plan["mae"]).index(place)
    for name, curve in plan["frontier"].items():
        if place not in curve[0]["accuracy"]:  # Its tables stop above this place.
            continue
        points = [(point["budget"], point["accuracy"][place]) for point in curve]
        (legend[name],) = axes.plot(*np.transpose(points), marker=".")
    for stop, budget in enumerate(budgets):
        axes.axvline(budget, linestyle="--", color="grey", gid=f"line{number}-budget-{stop}")
    axes.set(xlabel=plan["unit"], ylabel="accuracy", xlim=(0, None))
    axes.yaxis.set_major_formatter(percent_tick)
    add_legend(axes, legend)
