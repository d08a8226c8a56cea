"""The numbers of the default estimator and its intervals that do not follow from theory.

They bear only on accuracy, never on privacy. A change alters seeded releases, and is to be judged
by tests/test_accuracy_floor.py and by the benchmarks of accuracy and coverage.
"""

# Learning a prior.
SAMPLE = 20_000  # counts; enough for a dozen parameters
MAX_FAMILIES = 300  # that the sample is drawn from
CELLS_PER_CATEGORY = 3  # a root with no more cells than this gets no prior
GROWTH = 0.7  # in most populations, variance grows as size to a power from 1.5 to 2
TYPICAL_COUNT = 10.0  # at which the first dispersion parameter applies
WEIGHT_PRECISION = 4.0  # with which a feature's weight is held near its start
DISPERSION_PRECISIONS = (2.0, 25.0, 0.5)  # the same for the three parameters of dispersion
SMALL_COUNT, LEAST_SIGNAL = 3, 0.2  # a count teaches if (guess + small)² / noise exceeds the least
DOMINANT_SHARE = 0.4  # a cell with this share of its unit mostly repeats the unit's total
DAMPING_LIMIT = 1.05  # less a count's share of a fixed sum, it gives the dispersion that shows
COMMON_SHARES = (0.1, 0.002)  # of the root, at which cells are told from rarer ones

# What the cells say of a total.
SHARP, FAINT = 0.7, 0.85  # parts of the prior's variance that clear and faint measurements leave
FAINT_TRUST = 0.7  # the weight of faint measurements
TOTAL_SUFFICES = 20  # a total with less than this times a cell's noise variance needs one round

# The best guess of a cell.
HALF_SIZE = 30  # a unit of so many records gets half of the widening of its prior
WIDENING = 3  # the most that is added to the excess variance, as a multiple of it
HALF_PRECISION = 0.1  # a measurement of this precision gets half of the widening
MEDIAN_VARIANCE = 100  # under far more noise than this and the prior's, the mean is taken

# Intervals.
SHARED_ERRORS = 1.3  # counts share a learned prior's mistakes, which adds to areas and the root
LEAST_EXPLAINED = 0.05  # a marginal that removes less of the variance is ignored
UNSEEN_BIAS, UNSEEN_NOISE = 0.15, 1 / 8  # parts of variance and noise that bias the root unseen
HALF_CELLS = 30  # a row of so many cells gets half of that bias
