"""Record and replay (Cebere et al. 2026), at the kernel's boundary with the noise.

A mechanism runs on a data set with a real ledger, and each draw is recorded. It then runs on a
neighbour, and gets the same noisy values back. It must make the same draws, and publish the same.
The real loss follows from the two exact inputs of each draw and from the noise that was used. No
sensitivity and no arithmetic of the kernel has a part in it.
"""

import math
import os
import re
import shutil
import tempfile
import threading
from collections import defaultdict
from contextlib import contextmanager
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import Phase, settings
from scipy import stats

import noisewall
from noisewall.privacy.distributions import DiscreteGaussian
from noisewall.privacy.ledger import Ledger
from noisewall.privacy.mechanisms import aggregates
from noisewall.privacy.noise import NoiseSource

_FLOATS = 1 + 1e-9  # for a figure that has been through floating point


def examples(number):
    """Return Hypothesis's settings. NOISEWALL_REPLAY_TIMES multiplies the number of examples."""
    times = int(os.environ.get("NOISEWALL_REPLAY_TIMES", "1"))
    return settings(max_examples=number * times, phases=[Phase.explicit, Phase.generate])


class BrokenGuaranteeError(AssertionError):
    pass


def require(condition, problem):
    if not condition:
        raise BrokenGuaranteeError(problem)


@dataclass(frozen=True)
class RealLoss:
    epsilon: Fraction | float = 0  # infinite once Gaussian noise has had to hide a difference
    rho: Fraction | float = 0
    delta: float = 0

    def __add__(self, other):
        return RealLoss(
            self.epsilon + other.epsilon, self.rho + other.rho, self.delta + other.delta
        )


def replay(run, data, neighbours, unit="record", window=None, shared=0):
    """Check a mechanism, and return for each relation the share of its charge that is really lost.

    `run(data, folder)` keeps its ledger at `ledger_in(folder)`. It returns all that it publishes,
    and its privacy statement or None. `neighbours` has a data set for each relation, and each one
    that the ledger claims is checked. They differ from `data` in one `unit`, whose rows follow
    the `shared` ones in an array. Under a `window`, they differ by an event in every period.
    """
    with tempfile.TemporaryDirectory() as above:
        folder = Path(above) / "run"  # the same for all, since a pickled model holds its path
        first, used = _Run(run, data, folder), {}
        require(first.protects in (None, unit), f"the ledger protects a {first.protects}")
        for relation in sorted(neighbours.keys() & first.claimed.keys()):
            second = _Run(run, neighbours[relation], folder, first)
            _require_alike(first, second)
            used[relation] = _used(first, second, relation, window)
            if any(draw.kind == "lots" and draw.terms > 1 for draw in first.draws.values()):
                both = data, neighbours[relation]
                again = [_Run(run, own, folder, first, other_lots=shared) for own in both]
                is_alone = _moves(first, second) == _moves(*again)
                require(is_alone, "whether a unit is taken depends on the lots of others")
    require(used, "the ledger claims none of these relations")
    return used


def ledger_in(folder):
    return folder / "ledger" / "ledger.sqlite"


@dataclass
class _Draw:
    kind: str  # noisy, at, choice, lots or groups
    terms: object  # all that fixes its distribution, besides the exact input
    exact: object
    output: object


class _Run:
    """One run, whose draws are known by their label and by which of its secrets they used."""

    def __init__(self, run, data, folder, recorded=None, other_lots=0):
        self.draws, self.secrets, self._recorded = {}, defaultdict(list), recorded
        self._ledger, self._lock = Ledger.at(ledger_in(folder)), threading.RLock()
        self._real = SimpleNamespace(**vars(NoiseSource), groups=aggregates.above_threshold)
        self._steps, self._threshold, self._other_lots = 0, None, other_lots
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        with self._listening():
            published, self.stated = run(data, folder)
        ((account, charges),) = self._ledger.accounts() or [(None, [])]
        self.published = _without([charge.run for charge in charges], published)
        self.charges = [charge.guarantee for charge in charges]
        self.protects = account.terms.protects.kind if charges else None
        self.total = noisewall.ledger(self._ledger.path)["accounts"][0] if charges else None
        claims = [own.for_unit(account.terms.protects).losses for own in self.charges]
        self.claimed = {
            relation: [losses[relation] for losses in claims]
            for relation in ("add-remove", "replace")
            if all(relation in losses for losses in claims)
        }

    @contextmanager
    def _listening(self):
        def heard(listener):
            def method(*arguments):
                with self._lock:
                    return listener(*arguments)

            return method

        with pytest.MonkeyPatch.context() as patch:
            for name in ("noisy", "noisy_at", "choose", "below"):
                patch.setattr(NoiseSource, name, heard(getattr(self, f"_{name}")))
            patch.setattr(aggregates, "above_threshold", heard(self._groups))
            yield

    def _key(self, source, label):
        require(self.draws or self._ledger.accounts(), "noise is drawn before the charge")
        if source.secret not in (known := self.secrets[label]):
            known.append(source.secret)
        return label, known.index(source.secret)

    def _draw(self, source, label, kind, terms, exact, sample):
        """The noise is real, but its secret is fixed, so that a test always sees the same."""
        if (key := self._key(source, label)) in self.draws:
            earlier = self.draws[key]
            is_repeat = (earlier.kind, earlier.terms, earlier.exact) == (kind, terms, exact)
            require(is_repeat and kind != "lots", f'the noise of "{label}" serves two draws')
            return earlier.output
        if self._recorded is None:
            output = sample(NoiseSource.from_seed(key[1]))
        else:
            output = self._twin(key, kind, terms).output
        self.draws[key] = _Draw(kind, terms, exact, output)
        return output

    def _twin(self, key, kind, terms):
        twin = self._recorded.draws.get(key)
        require(twin is not None, f'only one neighbour draws "{key[0]}"')
        require((twin.kind, twin.terms) == (kind, terms), f'the terms of "{key[0]}" differ')
        return twin

    def _noisy(self, source, exact, noise, label):
        def sample(fixed):
            return self._real.noisy(fixed, exact, noise, label)

        whole = exact.astype(np.int64, casting="safe").ravel().tolist()
        output = self._draw(source, label, "noisy", (noise, exact.shape), whole, sample).copy()
        # The sparse vector has paid only for its comparisons, so only those are replayed.
        if label.startswith("threshold"):
            self._threshold = output.item()
            return output + 7 * (self._recorded is not None)
        if label.startswith("question") and self._recorded is not None:
            return np.array([self._threshold + 7 - (output.item() < self._threshold)])
        return output

    def _noisy_at(self, source, exact, places, noise, label):
        key, places = self._key(source, label), places.tolist()
        draw = self.draws.setdefault(key, _Draw("at", noise, {}, {}))
        if self._recorded is None:
            fixed, at = NoiseSource.from_seed(key[1]), np.array(places, np.int64)
            outputs = self._real.noisy_at(fixed, exact, at, noise, label).tolist()
            draw.output.update(zip(places, outputs, strict=True))
        else:
            draw.output = self._twin(key, "at", noise).output
        for place, count in zip(places, exact.tolist(), strict=True):
            is_alone = draw.terms == noise and draw.exact.setdefault(place, count) == count
            require(is_alone, f'the noise of "{label}" serves two draws')
            require(place in draw.output, f'only one neighbour draws a cell of "{label}"')
        return np.array([draw.output[place] for place in places], np.int64)

    def _choose(self, source, scores, rate, label):
        def sample(fixed):
            return self._real.choose(fixed, scores, rate, label)

        return self._draw(source, label, "choice", (rate, len(scores)), scores.tolist(), sample)

    def _below(self, source, limit, size, label):
        """Each place gets every lot in turn, which shows under how many a unit is taken."""
        self._draw(source, label, "lots", limit, None, lambda _: None)
        self._steps += 1
        lots = np.random.default_rng(0).integers(limit, size=size) + self._steps
        lots[: self._other_lots] += 1
        return lots % limit

    def _groups(self, source, groups, noise, least):
        keys = groups.drop("people")
        people = dict(zip(keys.rows(), groups["people"], strict=True))

        def sample(fixed):
            seen = []

            def noisy(exact, used, label):
                require(
                    (exact.tolist(), used) == ([*people.values()], noise), "other noise selects"
                )
                seen.append(self._real.noisy(fixed, exact, used, label))
                return seen[-1].copy()

            shown = self._real.groups(SimpleNamespace(noisy=noisy), groups, noise, least)
            is_noisy = len(seen) == 1 and shown.equals(
                keys.with_columns(people=seen[0]).filter(seen[0] >= least)
            )
            require(is_noisy, "the groups that are shown are not those above the threshold")
            return shown

        return self._draw(source, "groups", "groups", (noise, least, keys.schema), people, sample)


def _without(runs, published):
    """Return what is published as comparable values, with no identifier of a run."""
    if isinstance(published, dict):
        return {name: _without(runs, own) for name, own in published.items()}
    if not isinstance(published, bytes):
        with np.printoptions(threshold=10**9, precision=17):
            published = repr(published).encode()
    for run in runs:
        published = published.replace(run.encode(), b"")
    # These two checksums cover the identifier.
    published = re.sub(rb"[0-9a-f]{64}(?=  measurements/manifest.json)", b"", published)
    return re.sub(rb'^{"checksum": "[0-9a-f]{8}",', b"{", published)


def _require_alike(first, second):
    missing = first.draws.keys() - second.draws.keys()
    require(not missing, f"only one neighbour draws {missing}")
    ours, theirs = ({s for own in run.secrets.values() for s in own} for run in (first, second))
    require(not ours & theirs, "two runs have the same secret")
    require(first.published == second.published, "what is published differs")
    require(first.charges == second.charges, "what is charged differs")
    require(first.stated == second.stated, "what is stated differs")


def _moves(first, second):
    noised = (key for key, draw in first.draws.items() if draw.kind == "noisy")
    return [np.subtract(first.draws[key].exact, second.draws[key].exact).tolist() for key in noised]


def _used(first, second, relation, window):
    """Compare the real loss with the charges, the account's total and the statement."""
    pairs = [(key[0], draw, second.draws[key]) for key, draw in first.draws.items()]
    claimed, steps = first.claimed[relation], None
    if window:
        by_period = {int(label.split()[1]): _of_draw(*pair) for label, *pair in pairs}
        windows = (range(start, start + window) for start in by_period)
        sums = [sum((by_period.get(n, RealLoss()) for n in own), RealLoss()) for own in windows]
        real = RealLoss(max(own.epsilon for own in sums), max(own.rho for own in sums))
    elif any(draw.kind == "lots" for _, draw, _ in pairs):
        real, steps = _of_descent(pairs, relation)
    else:
        others = (_of_draw(*pair) for label, *pair in pairs if not _SPARSE.match(label))
        real = sum(others, _of_sparse_vector(pairs))
    share = _require_within(real, claimed, f"under {relation}")
    if window:
        lifetime = claimed * first.charges[0].unit.windows
        _require_within(sum(by_period.values(), RealLoss()), lifetime, "in the stream's life")
    for step, number in (item for loss in claimed for item in loss.sampled.items()):
        require(steps is not None and steps.number <= number, "other steps are charged than taken")
        require(steps.rate <= step.rate, f"a unit is taken at the rate {steps.rate}")
        require(step.replaces == (relation == "replace"), "a step is priced for another relation")
    is_sampled = any(loss.sampled for loss in claimed)
    for name, stated in (("total", first.total), ("statement", first.stated)):
        if stated and stated["neighbors"] == relation:
            _require_stated(real, stated, name, is_sampled)
    return share


def _require_within(real, claimed, when):
    """Return the share of the claimed losses that is really lost, in their own unit."""
    rho = sum(loss.unsampled_rho for loss in claimed)
    for step, number in (item for loss in claimed for item in loss.sampled.items()):
        rho += number * step.rho * (4 if step.replaces else 1)
    delta = sum(loss.delta for loss in claimed)
    is_pure = all(loss.epsilon is not None for loss in claimed)
    epsilon = sum(loss.epsilon for loss in claimed) if is_pure else math.inf
    for name, charged in (("epsilon", epsilon), ("rho", rho), ("delta", delta)):
        lost = getattr(real, name)
        problem = f"{name} = {float(lost):.6g} is lost {when}, and {float(charged):.6g} is charged"
        require(lost <= charged, problem)
    return (real.epsilon / epsilon if is_pure else real.rho / rho) if rho else 0


def _require_stated(real, stated, name, is_sampled):
    """An epsilon with a delta must hold for Gaussian noise of the real rho (Balle, Wang 2018)."""
    problem = f"the {name} says {stated}, and the loss is {real}"
    require(real.rho <= stated.get("rho", math.inf) * _FLOATS, problem)
    for pair in (stated, stated.get("implies", {})):
        epsilon, delta = pair.get("epsilon"), real.delta
        if epsilon is not None and real.epsilon > epsilon * _FLOATS and not is_sampled:
            require(pair.get("delta"), problem)
            shift = math.sqrt(2 * real.rho)
            above, below = stats.norm.logcdf(np.array([shift, -shift]) / 2 - epsilon / shift)
            delta += math.exp(above) - math.exp(epsilon + below)
        require(delta <= pair.get("delta", 0) * _FLOATS or not pair, problem)


def _of_draw(ours, theirs):
    if ours.kind == "choice":
        # The log of the odds varies within this range, which costs an eighth of its square in rho
        # (Cesar and Rogers 2021).
        moves = [one - other for one, other in zip(ours.exact, theirs.exact, strict=True)]
        spread = abs(ours.terms[0]) * (max(moves) - min(moves))
        return RealLoss(spread, spread**2 / 8)
    if ours.kind == "noisy":
        return _of_noise(ours.terms[0], zip(ours.exact, theirs.exact, strict=True))
    shared = [key for key in ours.exact if key in theirs.exact]
    pairs = [(ours.exact[key], theirs.exact[key]) for key in shared]
    if ours.kind == "at":
        require(ours.exact.keys() == theirs.exact.keys(), "only one neighbour draws a cell")
        return _of_noise(ours.terms, pairs)
    require(
        shared == [key for key in theirs.exact if key in ours.exact], "the order of groups differs"
    )
    (noise, least, _), deltas = ours.terms, []
    for own, other in ((ours.exact, theirs.exact), (theirs.exact, ours.exact)):
        shown = np.array([_reaches(noise, least - own[key]) for key in own.keys() - other.keys()])
        deltas.append(1.0 if (shown >= 1).any() else -math.expm1(np.log1p(-shown).sum()))
    return _of_noise(noise, pairs) + RealLoss(delta=max(deltas))


def _of_noise(noise, pairs):
    moves = [abs(one - other) for one, other in pairs if one != other]
    squares = sum(move**2 for move in moves)
    if isinstance(noise, DiscreteGaussian):
        return RealLoss(math.inf if moves else 0, squares / (2 * abs(noise.sigma_squared)))
    return RealLoss(sum(moves) / abs(noise.scale), squares / (2 * noise.scale**2))


def _reaches(noise, least):
    """Return the probability that the noise is at least so large."""
    if not isinstance(noise, DiscreteGaussian):
        ratio = math.exp(-1 / noise.scale)
        return ratio**least / (1 + ratio) if least > 0 else 1 - ratio ** (1 - least) / (1 + ratio)
    reach = 40 * math.isqrt(math.ceil(noise.sigma_squared)) + 80
    points = np.arange(-reach, reach + 1)
    masses = np.exp(-(points**2) / float(2 * noise.sigma_squared))
    return masses[points >= least].sum() / masses.sum()


_SPARSE = re.compile("threshold|question")


def _of_sparse_vector(pairs):
    """Return what it costs to shift the noise until the neighbour gives the same answers.

    In each round, raising the threshold by the most that a "no" has grown keeps every "no". Each
    "yes" then needs its own noise raised by that, and by however much it has shrunk.
    """
    rounds = []
    for label, ours, theirs in pairs:
        if label.startswith("threshold"):
            rounds.append((ours, theirs.exact[0] - ours.exact[0], []))
        elif label.startswith("question"):
            require(rounds, "the threshold has no noise")
            is_yes = ours.output[0] >= rounds[-1][0].output[0]
            grown = theirs.exact[0] - ours.exact[0] - rounds[-1][1]
            rounds[-1][2].append((is_yes, grown, ours.terms[0].scale))

    def cost(threshold, answers, sign):
        shift = max([0, *(sign * grown for is_yes, grown, _ in answers if not is_yes)])
        yeses = (max(shift - sign * grown, 0) / scale for is_yes, grown, scale in answers if is_yes)
        return shift / threshold.terms[0].scale + sum(yeses)

    costs = [[cost(first, answers, sign) for first, _, answers in rounds] for sign in (1, -1)]
    return RealLoss(max(map(sum, costs)), max(sum(one**2 / 2 for one in own) for own in costs))


def _of_descent(pairs, relation):
    """Return the loss of noisy steps, and how they were sampled.

    A step in which the unit was not taken has the same exact input on both sides. So the rate is
    the share of a whole turn of lots in which it differs. Any step might have been the worst.
    """
    (limit,) = {draw.terms for _, draw, _ in pairs if draw.kind == "lots"}
    losses = [_of_draw(*pair) for _, *pair in pairs if pair[0].kind != "lots"]
    assert len(losses) >= limit, "too few steps to show the rate"
    turns = (losses[start : start + limit] for start in range(len(losses) - limit + 1))
    rate = Fraction(max(sum(loss.rho > 0 for loss in turn) for turn in turns), limit)
    epsilon, rho = max(loss.epsilon for loss in losses), max(loss.rho for loss in losses)
    if epsilon < math.inf and 0 < rate < 1:

        def mixed(shift):
            return float(np.logaddexp(math.log1p(-rate), math.log(rate) + float(shift)))

        # A replacement loses least if the two units pull equally hard in opposite directions.
        epsilon = (
            mixed(epsilon / 2) - mixed(-epsilon / 2) if relation == "replace" else mixed(epsilon)
        )
        epsilon, rho = epsilon / _FLOATS, (epsilon / _FLOATS) ** 2 / 2
    steps = SimpleNamespace(rate=rate, number=len(losses))
    return RealLoss(epsilon * len(losses), rho * len(losses)), steps
