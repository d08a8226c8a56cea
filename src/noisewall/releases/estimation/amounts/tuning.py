"""The numbers of the model of amounts that follow neither from theory nor from the measurements.

They bear only on accuracy, never on privacy. They were chosen together on the cases of
`benchmarks.amounts`, which is to judge any change.
"""

# Which knots have any records.
EMPTY_KNOT = 1.5  # the log odds against taking in one more knot that shows nothing
CERTAIN = 6.0  # the deviations by which a lone knot must stand out of its noise
TAIL_KNOTS, TAIL_MASS = 6, 0.5  # beyond the last that shows; the mass in deviations of the noise

# The prior of a histogram: the variance of a knot over its mass, the deviation of its log, and the
# deviations of a shift, of a change of spread, and of the log odds of zeros and of missing values.
USUAL = (1.5, 0.08, 0.25, 0.12, 0.7)
LEAST = (0.6, 0.02, 0.03, 0.02, 0.1)
DOUBT = 1.2  # the deviation of the log of each, before it is learned

# Intervals.
SHARED_ERRORS = 1.3  # neighbouring knots share records, and cells share their prior's mistakes
BETWEEN_KNOTS = 0.1  # the variance of a rank between two knots, for each record there
MISFIT = 0.03  # the deviation of that rank as a share of those records, as cells differ in shape

FULL_CELL = 20  # records; from so many on, the microdata has exactly the estimated sum
