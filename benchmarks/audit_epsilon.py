"""Lower bounds on the epsilon of each mechanism, as it is and with half its noise.

python -m benchmarks.audit_epsilon SHARED
"""

import sys
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from unittest.mock import patch

import numpy as np

from noisewall import audit
from noisewall.privacy.budget import Budget, Sensitivity
from noisewall.privacy.conversion import epsilon_for
from noisewall.privacy.noise import NoiseSource

DELTA = Fraction(1, 10)  # for Gaussian noise


@contextmanager
def halved_noise():
    """A fault in calibration, which no budget or plan shows."""
    noise_for, rate_for = Budget.noise_for, Budget.rate_for

    def narrower(budget, sensitivity):
        return noise_for(budget.share(4 if budget.unit == "rho" else 2), sensitivity)

    def sharper(budget, sensitivity):
        return 2 * rate_for(budget, sensitivity)

    with patch.multiple(Budget, noise_for=narrower, rate_for=sharper):
        yield


def noise_bound(budget, runs):
    """The bound and the claim, for a count of 0 or 1."""
    source, noise = NoiseSource.from_seed(0), budget.noise_for(Sensitivity.of_one(1))
    outputs = [source.noisy(np.full(runs, n), noise, str(n)) for n in (0, 1)]
    if budget.unit == "epsilon":
        return audit.epsilon_lower_bound(*outputs).epsilon, float(budget.amount)
    found = audit.epsilon_lower_bound(*outputs, delta=float(DELTA))
    return found.epsilon, float(epsilon_for(budget.amount, DELTA))


def selection_bound(budget, runs):
    """One candidate's score falls while those of nine others rise."""
    source, rate = NoiseSource.from_seed(0), budget.rate_for(Sensitivity.of_one(1))
    outputs = [
        [source.choose(np.repeat(scores, [1, 9]), rate, f"{scores}/{n}") > 0 for n in range(runs)]
        for scores in ([1, 0], [0, 1])
    ]
    return audit.epsilon_lower_bound(*outputs).epsilon, float(budget.amount)


def release_bound(spec):
    found = audit.check_epsilon(spec)
    return found["lower_bound"], found["claimed"]


def main():
    pure, concentrated = (Budget(unit, Fraction(1), "add-remove") for unit in ("epsilon", "rho"))
    specs = Path(sys.argv[1], "specs")
    jobs = {
        "geometric": (noise_bound, pure, 1_000_000),
        "discrete Gaussian": (noise_bound, concentrated, 1_000_000),
        "exponential mechanism": (selection_bound, pure, 20_000),
        "rhode-island.toml": (release_bound, specs / "rhode-island.toml"),
        "rhode-island-epsilon-0.25.toml": (release_bound, specs / "rhode-island-epsilon-0.25.toml"),
    }
    print("| mechanism | claimed | bound | with half the noise |\n|---|---|---|---|")
    missed = False
    for name, (bound, *arguments) in jobs.items():
        found, claimed = bound(*arguments)
        with halved_noise():
            broken = bound(*arguments)[0]
        print(f"| {name} | {claimed:.3g} | {found:.3g} | {broken:.3g} |")
        missed |= not found <= claimed < broken
    sys.exit(missed)


if __name__ == "__main__":
    main()
