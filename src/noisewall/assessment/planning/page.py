"""One page for a policy meeting. Every figure is worked out here; its script only shows them."""

from typing import Any

import numpy as np

from noisewall.assessment.planning.explain import QUOTED_DELTA, guarantee
from noisewall.assessment.planning.frontier import AS_PLANNED
from noisewall.assessment.planning.simulation import Scenario
from noisewall.io.pages import render

_STOPS = 33  # of the slider


def render_page(found: dict[str, Any], scenario: Scenario) -> str:
    curve, privacy = found["frontier"][AS_PLANNED], scenario.facts.spec.privacy
    known = [point["budget"] for point in curve]
    between = (float(f"{budget:.2g}") for budget in np.geomspace(known[0], known[-1], _STOPS))
    budgets = sorted({b for b in (*between, *known, found["budget"]) if known[0] <= b <= known[-1]})

    def interpolated(budget: float, place: str, table: str) -> float:
        """Errors fall roughly as a power of the budget."""
        errors = np.array([point["mae"][place][table] for point in curve])
        return float(
            np.exp(np.interp(np.log(budget), np.log(known), np.log(errors + 1e-9))) * errors.any()
        )

    stops: list[dict[str, Any]] = [
        {
            "budget": budget,
            "risk": guarantee(privacy.in_own_terms(budget), privacy.delta or QUOTED_DELTA),
            "mae": [
                [interpolated(budget, place, table) for table in tables]
                for place, tables in found["mae"].items()
            ],
        }
        for budget in budgets
    ]
    places = list(found["mae"])
    data = {
        "stops": stops,
        "unit": found["unit"],
        "falseRates": [row["false_positive"] for row in stops[0]["risk"]["attacker"]],
        "curves": [
            {
                "name": name,
                "points": [
                    [p["budget"], [p["accuracy"][place] for place in places]] for p in points
                ],
            }
            for name, points in found["frontier"].items()
        ],
        "optimum": [found.get("optimum", {}).get(place) for place in places],
    }
    return render(
        "noisewall.assessment.planning",
        "plan.html",
        plan=found,
        data=data,
        start=int(np.abs(np.log(np.array(budgets) / found["budget"])).argmin()),
        lowest=scenario.facts.geography.lowest,
        tables=list(scenario.facts.spec.tables),
        invariants=scenario.facts.spec.invariants,
    )
