"""Bias, variance, coverage and audited epsilon of each local protocol.

python -m benchmarks.local_accuracy
"""

import math
from dataclasses import dataclass

import numpy as np

from noisewall.audit.epsilon import epsilon_lower_bound
from noisewall.local import Survey, estimators
from noisewall.privacy.local.places import EARTH_RADIUS
from noisewall.privacy.local.protocols import Reports
from noisewall.privacy.local.randomizers import Answers, reports_of
from noisewall.privacy.noise import NoiseSource

COUNTING = ("response", "unary", "hashing", "sketch", "rappor")
RADIUS = 500


@dataclass
class Errors:
    errors: np.ndarray  # by trial and estimate
    closed_form: np.ndarray  # of the variance of each estimate
    stated: np.ndarray | None = None  # the variances that the intervals use

    @property
    def bias(self):
        """In standard errors, of the first estimate: the commonest value, the mean, or north."""
        return self.errors[:, 0].mean() / math.sqrt(self.closed_form[0] / len(self.errors))

    @property
    def ratio(self):
        return np.mean(self.errors**2 / self.closed_form)

    @property
    def coverage(self):
        return math.nan if self.stated is None else np.mean(self.errors**2 < 1.645**2 * self.stated)


def survey_of(protocol, epsilon, size=8, name=""):
    asked = {"mean": {"bounds": (-1, 1)}, "places": {"radius": RADIUS}}
    question = asked.get(protocol, {"values": range(size)})
    return Survey(epsilon=epsilon, protocol=protocol, name=name, **question)


def reports(survey, given, seed, repeats=1):
    """In the order of the answers. Each person gives `repeats` of them in a row."""
    people = (np.arange(len(given)) // repeats).astype(str) if survey.protocol == "rappor" else ()
    source, answers = NoiseSource.from_seed(seed), Answers(given, survey.values, people)
    batches = [batch for _, batch in reports_of(survey._protocol, answers, source, source)]
    return Reports(*(np.concatenate([vars(b)[key] for b in batches]) for key in vars(batches[0])))


def closed_form(protocol, epsilon, truth):
    """The variance of each count, from epsilon alone."""
    odds, size, people = math.exp(epsilon), len(truth), truth.sum()
    if protocol == "response":
        return people * (odds + size - 2) / (odds - 1) ** 2 + truth * (size - 2) / (odds - 1)
    if protocol == "sketch":
        collisions = (truth @ truth - truth**2) / (4096 * 256)
        flips = math.sqrt(odds) / (math.sqrt(odds) - 1) ** 2
        return (256 / 255) ** 2 * (people * flips + (people - truth) / 256 + collisions)
    if protocol == "rappor":
        flip = 1 / (odds**0.25 + 1)
        other, gap = 1 / 2 + flip / 4, (1 - 2 * flip) / 4
        regression = 1 / (1 - 2 / 128) / (1 - size / (64 * 128))
        return np.full(size, regression * people * other * (1 - other) / (2 * gap**2))
    return people * 4 * odds / (odds - 1) ** 2 + truth  # unary, and hashing at its ideal


def count_errors(protocol, epsilon, size, people, trials):
    codes = np.minimum(np.random.default_rng(0).zipf(1.5, people), size) - 1
    truth, found = np.bincount(codes, minlength=size), []
    for trial in range(trials):
        survey = survey_of(protocol, epsilon, size, name=str(trial))
        tally = estimators.Tally.of(survey._protocol, [reports(survey, codes, trial)])
        found.append(estimators.counts(survey._protocol, tally, survey.values))
    estimates, variances = np.array(found).transpose(1, 0, 2)
    return Errors(estimates - truth, closed_form(protocol, epsilon, truth), variances)


def mean_errors(epsilon, people, trials):
    survey, numbers = (
        survey_of("mean", epsilon),
        np.random.default_rng(0).beta(2, 5, people) * 2 - 1,
    )
    protocol = survey._protocol
    sent = reports(survey, np.tile(numbers, trials), 0).numbers.reshape(trials, people)
    tallies = (estimators.Tally.of(protocol, [Reports.of(row)]) for row in sent)
    found = np.array([estimators.mean(protocol, tally) for tally in tallies])
    levels = np.linspace(-1, 1, protocol.levels)
    keep = math.expm1(epsilon) / (math.expm1(epsilon) + len(levels))
    squares = np.interp(numbers, levels, levels**2) / keep + (1 - keep) * levels.var() / keep**2
    variance = np.mean(squares - numbers**2) / people
    return Errors(found[:, :1] - numbers.mean(), np.array([variance]), found[:, 1:])


def vectors(latitude, longitude):
    north, east = np.radians(latitude), np.radians(longitude)
    unit = [np.cos(north) * np.cos(east), np.cos(north) * np.sin(east), np.sin(north)]
    return EARTH_RADIUS * np.stack(unit, axis=-1)


def noisy_vectors(survey, place, trials, seed):
    cells = reports(survey, np.tile(np.array(place, float), (trials, 1)), seed).numbers
    return vectors(*survey._protocol.centres(cells))


def place_errors(epsilon, trials, place=(40.75, -73.98)):
    """Metres to the north and east."""
    noisy = noisy_vectors(survey_of("places", epsilon), place, trials, 0)
    axes = np.array([vectors(place[0] + 90, place[1]), vectors(0, place[1] + 90)]) / EARTH_RADIUS
    return Errors(noisy @ axes.T, np.full(2, 3 * (RADIUS / epsilon) ** 2))


def evidence(survey, answer, runs, repeats):
    """How much more each run's reports speak for the answer 0 than for the answer 1."""
    protocol = survey._protocol
    if survey.protocol == "places":  # two places that are a radius apart, across the date line
        places = [(0, side * (180 - math.degrees(RADIUS / EARTH_RADIUS) / 2)) for side in (1, -1)]
        noisy = noisy_vectors(survey, places[answer], runs, answer)
        first, second = (np.linalg.norm(noisy - vectors(*place), axis=1) for place in places)
        return second - first
    given = np.full(runs * repeats, 2.0 * answer - 1 if survey.protocol == "mean" else answer)
    sent = reports(survey, given, answer, repeats)

    def support(value):
        if survey.protocol == "hashing":
            bucket, key = np.divmod(sent.numbers, protocol.buckets**protocol.digits)
            return bucket == key * value % protocol.buckets
        if not protocol.bits:
            return sent.numbers == (value * (protocol.levels - 1) if survey.bounds else value)
        unary = survey.protocol == "unary"
        places = np.array([value]) if unary else protocol.places(str(value))
        places = places[sent.numbers].reshape(len(given), -1)
        bits = np.take_along_axis(sent.bits, places >> 3, axis=1) >> (7 - places % 8) & 1
        if repeats > 1:  # guess the permanent bits
            bits = bits.reshape(runs, repeats, -1).mean(axis=1) > 5 / 8
        return bits.sum(axis=1)

    return 1.0 * support(0) - support(1)


def audited(survey, runs, repeats=1):
    scores = (evidence(survey, answer, runs, repeats) for answer in (0, 1))
    return epsilon_lower_bound(*scores, confidence=0.99).epsilon


def main():
    print("| protocol | ε | bias / its standard error | variance / closed form | coverage |")
    for epsilon in (1, 3):
        found = {name: count_errors(name, epsilon, 200, 4000, 100) for name in COUNTING}
        found["mean"] = mean_errors(epsilon, 500, 20_000)
        found["places"] = place_errors(epsilon, 200_000)
        for name, errors in found.items():
            figures = f"{errors.bias:+.1f} | {errors.ratio:.3f} | {errors.coverage:.3f}"
            print(f"| {name} | {epsilon} | {figures} |")
    print("\n| protocol | claim | audit | audit of noise for 1.25 times that epsilon |")
    for name in (*COUNTING, "mean", "places"):
        epsilon = 4 if name == "rappor" else 1
        honest, weak = (survey_of(name, epsilon * factor) for factor in (1, 1.25))
        claim = honest._protocol.one_time_epsilon if name == "rappor" else epsilon
        print(f"| {name} | {claim:.2f} | {audited(honest, 400_000):.2f} | ", end="")
        print(f"{audited(weak, 400_000):.2f} |")
    honest, weak = (audited(survey_of("rappor", epsilon), 15_000, 80) for epsilon in (2, 2.5))
    print(f"| rappor, 80 reports each | 2.00 | {honest:.2f} | {weak:.2f} |")


if __name__ == "__main__":
    main()
