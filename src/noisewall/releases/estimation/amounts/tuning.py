"""The numbers of the model of amounts that follow neither from theory nor from the measurements.

They bear only on accuracy, never on privacy. They were chosen together on the cases of
`benchmarks.amounts`, which is to judge any change.
"""

# Which knots have any records.
EMPTY_KNOT = 1.5  # the log odds against taking in one more knot that shows nothing
CERTAIN = 16.0  # the log odds at which a lone knot is taken in, however far it lies
TAIL_KNOTS = 8  # beyond the last that shows
TAIL_MASS = 1.5  # the most that the first of them is expected to hold, in deviations of the noise
TAIL_POWER = 1.7  # of the value, with which it falls at least

# The prior of a histogram: the variance of a knot over its mass, and the deviation of its log. Then
# those of the factors: a shift, a change of spread, of the tails, and of zeros and missing values.
USUAL = (1.5, 0.08, 0.25, 0.12, 0.6, 0.7)
LEAST = (1.4, 0.02, 0.05, 0.04, 0.3, 0.1)
DOUBT = 1.0  # the deviation of the log of each, before it is learned

# Intervals.
SHARED_ERRORS = 1.25  # neighbouring knots share records, and cells share their prior's mistakes
FEW_CELLS = 1.0  # the further share by which a lone cell's variance is widened
SHARED_BY_RANKS = 1.1  # the same again, for the rank of a quantile
BLUR = 0.4  # of the distance of the fine knots, by which any quantile is in doubt
BETWEEN_KNOTS = 0.18  # the variance of a rank between two knots, for each record there
# The deviation of that rank as a share of those records, and what each unit adds by which the log
# of the cell's density, over that of all records, differs between the two knots.
MISFIT, MISFIT_BY_SLOPE = 0.03, 0.04

FULL_CELL = 20  # records; from so many on, the microdata has exactly the estimated sum
