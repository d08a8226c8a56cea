"""The numbers of the model that follow neither from theory nor from the measurements.

They bear only on accuracy, never on privacy. docs/method.md says where each stands in the model.
They were chosen together on real and generated data, at budgets from small to large. A change
alters seeded releases, and is to be judged by `benchmarks.budgets` and `benchmarks.tables`.
"""

# The prior of a count.
GROWTH = 0.55  # its variance over its mean grows as the mean to this power
FIRST_DISPERSION = 0.5  # that is assumed where none has been learned yet
PADDING = 0.2  # is added to counts that must not be zero, such as both sides of a ratio
NEIGHBOURS = 6  # of a unit among its siblings, or of a category in its order

# Learning it.
PSEUDO_COUNTS = 6.0  # with which a mixture's weights are held near those of related counts
EFFECT_PRECISION = 10.0  # with which a feature's effect is held near that in related counts
CLEAR = 3.0  # the deviations by which a count stands out of its noise
LEAST_FREE = 0.1  # of a count's variance, that its margins must leave for it to teach

# Guesses, intervals and draws.
LEAN = 0.5  # a guess lies beyond the median by this part of the median's distance from the mean
SHARED_ERRORS = 1.3  # counts share their prior's mistakes, so the variance of a sum is larger
INTERVAL_SLACK = 0.15  # by which the end of a skewed interval may be rounded outwards
MODEL_ERROR = 0.5  # the deviation of a draw's log dispersion; its dependence scales with it
