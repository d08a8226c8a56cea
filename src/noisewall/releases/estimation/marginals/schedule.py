"""How hard the search for records tries. These settings trade time for closeness to the posterior.

They are no part of the model: a better search would only come nearer to the same targets.
"""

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
