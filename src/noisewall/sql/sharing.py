"""Statistics that follow from those that were drawn, and so need no budget of their own."""

from collections.abc import Mapping

import numpy as np
import polars as pl
from scipy.special import log_ndtr

from noisewall.compute.arrays import Floats
from noisewall.privacy.distributions import DiscreteGaussian
from noisewall.sql.estimates import ALPHA, margin
from noisewall.sql.measurements import NoisyResult, NoisyStatistic, QueryMeasurement
from noisewall.sql.plan import QueryPlan
from noisewall.sql.query import Query

Statistics = Mapping[QueryMeasurement, NoisyStatistic]


def shared(plan: QueryPlan, drawn: Statistics) -> dict[QueryMeasurement, NoisyStatistic]:
    """Return each statistic that an aggregate needs, unless its bounds could not be found."""
    found = {m: drawn[own] for m in plan.needed if (own := plan.measured_as(m)) in drawn}
    for needed, noisy in found.items():
        if (needed.statistic, noisy.measurement.statistic) == ("sum", "centred"):
            term = noisy.measurement.argument
            counts = (QueryMeasurement("count", own) for own in (term, None))
            count = next(found[own] for own in counts if own in found)
            found[needed] = _sum(needed, count, noisy)
    return found


def _sum(
    needed: QueryMeasurement, count: NoisyStatistic, centred: NoisyStatistic
) -> NoisyStatistic:
    """Return the count times the middle of the bounds, and the distances from that middle."""
    middle = (centred.grid.low + centred.grid.high) / 2
    values = np.rint(centred.values / 2 + count.values * middle)
    variance = centred.variances / 4 + count.variances * middle**2
    if count.excess is not None and middle < 0:  # The sum may then be too low instead.
        variance, count = (variance**0.5 - count.excess * middle) ** 2, count._replace(excess=None)
    excess = None if count.excess is None else count.excess * middle
    return NoisyStatistic(needed, values, centred.grid, centred.noise, variance, excess)


def selection_excess(people: NoisyStatistic, threshold: int) -> Floats:
    """Return how much further down the interval of a count must reach, given that it was shown.

    A group that has only just passed the threshold was probably lucky. The lower end is the count
    from which, among the draws that pass, one so high is as rare as an interval allows.
    """
    tail, deviation = ALPHA / 2, max(float(people.noise.variance) ** 0.5, 1e-3)

    def log_survival(distance: Floats) -> Floats:
        if isinstance(people.noise, DiscreteGaussian):
            return log_ndtr(-distance / deviation)
        scaled = distance * 2**0.5 / deviation
        return np.where(
            scaled > 0, -scaled - np.log(2), np.log1p(-np.exp(np.minimum(scaled, 0)) / 2)
        )

    usual = people.values - margin(people.noise, ALPHA)
    low, high = np.minimum(2.0, usual), usual  # Only delta lets a group of one person through.
    for _ in range(40):
        middle = (low + high) / 2
        odds = log_survival(people.values - 0.5 - middle) - log_survival(threshold - 0.5 - middle)
        is_plausible = odds > np.log(tail)
        low, high = np.where(is_plausible, low, middle), np.where(is_plausible, middle, high)
    return np.floor(usual - high + 0.5)


def with_totals(query: Query, noisy: NoisyResult) -> NoisyResult:
    """Return the groups of every grouping set. A total is the sum of its groups, so all add up."""
    keys, frames, members = query.keys, [], []
    for kept in query.groups.sets:
        names = [key.column.stored for place, key in enumerate(keys) if place in kept]
        groups, member = pl.DataFrame(height=1), np.zeros(noisy.keys.height, int)
        if names:
            groups = noisy.keys.select(names).unique().sort(names, nulls_last=True)
            numbered = noisy.keys.join(
                groups.with_row_index(), names, "left", nulls_equal=True, maintain_order="left"
            )
            member = numbered["index"].to_numpy()
        flags = {key.left_out.stored: pl.lit(float(n not in kept)) for n, key in enumerate(keys)}
        frames.append(groups.with_columns(**flags))
        members.append((member, groups.height))

    def added(values: Floats) -> Floats:
        return np.concatenate(
            [np.bincount(member, values, size) for member, size in members]
        ).astype(float)

    statistics = {
        name: own._replace(
            values=added(own.values),
            variance=added(own.variances),
            excess=None if own.excess is None else added(own.excess),
        )
        for name, own in noisy.statistics.items()
    }
    return NoisyResult(
        pl.concat([noisy.keys.clear(), *frames], how="diagonal"), statistics, noisy.bounds
    )
