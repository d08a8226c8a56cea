"""The models beside diffprivlib, at the same pure epsilon, neighbours and bounds.

python -m benchmarks.models --shared SHARED --peer PYTHON_WITH_DIFFPRIVLIB
"""

import argparse
import logging
import pickle
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from sklearn import linear_model

from benchmarks.model_data import problems
from noisewall import models

EPSILONS = (0.1, 0.3, 1, 3, 10)
NARROW, COMPONENTS = 5, 2  # the peer's PCA does not finish on many more columns


def task_of(problem, runs):
    """Four rows in five, and for PCA the columns that vary most."""
    train = np.arange(len(problem.labels)) % 5 > 0
    widest = np.argsort(-problem.features.var(axis=0))[:NARROW]
    return {
        **{name: getattr(problem, name)[train] for name in ("features", "labels", "amounts")},
        "narrow": problem.features[train][:, widest],
        "narrow norm": NARROW**0.5 * (1 if problem.bounds[0] < 0 else 0.5),
        "bounds": problem.bounds,
        "norm": problem.norm,
        "components": COMPONENTS,
        "epsilons": EPSILONS,
        "runs": runs,
    }


def line(model):
    return model.coef_.ravel(), model.intercept_


def ours(task, epsilon):
    found = {"linear": [], "logistic": [], "PCA": []}
    for seed in range(task["runs"]):
        terms = {"epsilon": epsilon, "neighbors": "replace", "bounds": task["bounds"], "seed": seed}
        linear = models.LinearRegression(target_bounds=(-1, 1), **terms)
        logistic = models.LogisticRegression(classes=[0, 1], **terms)
        pca = models.PCA(n_components=COMPONENTS, **terms)
        found["linear"].append(line(linear.fit(task["features"], task["amounts"])))
        found["logistic"].append(line(logistic.fit(task["features"], task["labels"])))
        found["PCA"].append(pca.fit(task["narrow"]).components_)
    return found


def theirs(task, python):
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch) / "task.pickle"
        path.write_bytes(pickle.dumps(task))
        subprocess.run([python, Path(__file__).with_name("model_peer.py"), path], check=True)
        return pickle.loads(path.read_bytes())


class Judge:
    """Medians over the runs, on the fifth of the rows that was held out."""

    def __init__(self, problem, task):
        self.features, self.labels = problem.features[::5], problem.labels[::5]
        self.amounts, self.covariance = problem.amounts[::5], np.cov(task["narrow"].T)

    def scores(self, lines):
        return np.array([self.features @ slopes + intercept for slopes, intercept in lines])

    def r_squared(self, lines):
        errors = ((self.scores(lines) - self.amounts) ** 2).mean(axis=1)
        found = np.median(1 - errors / self.amounts.var())
        return f"{found:.3f}" if found > -10 else "< -10"

    def log_loss(self, lines):
        scores = self.scores(lines)
        return f"{np.median((np.logaddexp(0, scores) - scores * self.labels).mean(axis=1)):.4f}"

    def accuracy(self, lines):
        return f"{np.median(((self.scores(lines) > 0) == self.labels).mean(axis=1)):.3f}"

    def variance_kept(self, runs):
        best = np.linalg.eigvalsh(self.covariance)[-COMPONENTS:].sum()
        kept = [np.trace(axes @ self.covariance @ axes.T) / best for axes in runs]
        return f"{np.median(kept):.4f}" if kept else "stalls"


def compare(name, problem, options):
    task = task_of(problem, options.runs)
    judge, peer = Judge(problem, task), theirs(task, options.peer)
    linear = [line(linear_model.LinearRegression().fit(task["features"], task["amounts"]))]
    logistic = [line(linear_model.LogisticRegression().fit(task["features"], task["labels"]))]
    print(
        f"| {name} | no noise | {judge.r_squared(linear)} | {judge.log_loss(logistic)} "
        f"| {judge.accuracy(logistic)} | 1 |"
    )
    for epsilon in EPSILONS:
        own, other = ours(task, epsilon), peer[epsilon]
        tuned = min(map(judge.log_loss, other["logistic"]), key=float)
        cells = (
            f"{judge.r_squared(own['linear'])} / {judge.r_squared(other['linear'])}",
            f"{judge.log_loss(own['logistic'])} / {judge.log_loss(other['logistic'][0])} ({tuned})",
            f"{judge.accuracy(own['logistic'])} / {judge.accuracy(other['logistic'][0])}",
            f"{judge.variance_kept(own['PCA'])} / {judge.variance_kept(other['PCA'])}",
        )
        print(f"| | {epsilon} | {' | '.join(cells)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shared", type=Path, required=True)
    parser.add_argument("--peer", required=True)
    parser.add_argument("--runs", type=int, default=9)
    options = parser.parse_args()
    logging.getLogger("noisewall").setLevel(logging.ERROR)
    print("| data | ε | linear: R² | logistic: log loss | accuracy | PCA: variance kept |")
    print("|---|---|---|---|---|---|")
    for name, problem in problems(options.shared).items():
        compare(name, problem, options)


if __name__ == "__main__":
    main()
