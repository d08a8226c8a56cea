"""The numbers of the estimator of tables that do not follow from theory.

They bear only on accuracy and time, never on privacy. They were checked on real and generated data
at many budgets, and accuracy depends little on those of the priors. A change
alters seeded releases, and is to be judged by `benchmarks.tables`.
"""

# In a sum, the variance of a count's ratio to its parent's, and the deviations that make it clear.
SHARPENING = 0.5, 3.0

# Learning a prior.
SAMPLE = 6000  # counts of one table and level
PSEUDO_COUNTS = 2.0  # that hold a mixture's weights near even ones
COUNTS_IN_A_CLASS, MOST_CLASSES = 100, 5  # of expected values, each with its own weights
LEAST_FREE = 0.1  # of a count's variance, that its margins are taken to leave
LEAST_HINT, LEAST_INHERITED = 0.1, 0.01  # added to a size hint and to a parent's count

# Neighbours and distances.
FEWEST_ORDERED, FARTHEST_NEIGHBOUR = 5, 3  # categories
NEIGHBOUR_SPREAD = 0.05  # the variance of a neighbour's own ratio to what is expected
NEIGHBOUR_PRIOR = 2.0  # the precision of the ratio that neighbours share
FEATURE_PRECISION = 2.0  # with which a feature's weight is held near zero
FEATURE_SPREAD = 0.1  # the variance of a count's ratio, while the weights are fitted
OUTLIER_SQUARE = 9.0  # the squared residual, in variances, that halves a count's say

# Fitting records.
WORK, SWEEPS = 5e8, (10, 200)  # terms to evaluate in all sweeps, and the fewest and most sweeps
OVERHEAD = 12  # what an attribute's turn costs besides its terms
ROUGH_SWEEPS, PLACING = 2, 3  # a new attribute gets so many alone, then one in so many of the rest
PLACING_HEAT, HEAT, COLD = 0.1, 0.15, 0.008  # temperatures
LOOSEST = 0.1  # the weight of the higher levels in the first sweep
FINES = 0.1, 3.0  # for breaking a rule, in the first sweep and near the last
TRIES = 6  # categories for each record and sweep
FLATTENING = 0.7  # a category is tried in proportion to this power of its count
RECORDS_A_COUNT, ENOUGH_RECORDS = 10, 100_000  # beyond both, a record may stand for many
BULK = 0.9  # the part of those many that is kept

# Intervals.
INTERVAL_WIDENING = 1.1  # for the variance, since the priors are learned and not known
FEW_COUNTS = 15  # a table of twice as many gets a quarter more, and a smaller one up to half
INTERVAL_SLACK = 0.15  # by which an end may be rounded outwards
SHARED_ERRORS = 1.3  # an area's leaves share their priors' mistakes
