"""The constants on which the validity of a bound depends.

Relaxing one can produce a false bound, and ``tests/test_validity.py`` shows how for each. Constants that
affect only speed or tightness are fields of each algorithm's options.
"""

# Sampling error

#: The level of each one-sided limit. The excess over 99% covers the error of the initial value.
CONFIDENCE_LEVEL = 0.992
#: The multiple of the first Edgeworth term. A sample that underestimates the mean underestimates the skew.
SKEW_FACTOR = 2
#: Standard errors of E V(s₀) under a uniform initial state. Both lower bounds and the upper bound use it.
INITIAL_VALUE_SIGMAS = 4

# Quadrature error

#: The minimum size of a reference rule, and its minimum ratio to the rule that it checks.
MIN_REFERENCE_NODE_COUNT = 256
REFERENCE_NODE_RATIO = 4
#: The confidence level for the mean of independent reference rules.
REFERENCE_CONFIDENCE_LEVEL = 0.999
#: Two reference rules give no usable variance, so their error is this multiple of their difference.
#: That alone covers 96% of normal errors, and is used only where it is a small fraction of the gap.
REFERENCE_DIFFERENCE_FACTOR = 4
#: The fraction of a measured bias that is charged for an error common to all reference rules.
SHARED_BIAS_FRACTION = 0.5
#: Standard errors of a bias that is measured on a sample of pairs.
QUADRATURE_BIAS_SIGMAS = 3
#: Towards a root, successive changes over a quarter of the distance fall by 1/4 at a kink, and not at all at
#: a pole. Above this ratio the rules are graded, since all uniform rules would share a large error.
MAX_REGULAR_RATIO = 0.6

# The minimum slack

#: A smaller rule can be accurate on the policy's paths and still hide a minimum where V is steep.
MIN_SEARCH_NODE_COUNT = 12
#: The fraction of the absolute tolerance that is charged for a local descent that has not fully converged.
DESCENT_MARGIN = 2e-3

# Rare and late states

#: Periods that are not simulated are charged this multiple of the largest sampled deviation of the slack.
TAIL_DEVIATION_FACTOR = 4
#: A tail or an integer value with less of the simulated occupancy is explored by importance splitting.
RARE_STATE_PROBABILITY = 1e-3
#: The minimum length of an excursion before the absence of new extremes counts as stationarity.
MIN_STATIONARY_PERIODS = 256

# Local minima of the hindsight problem

#: The concavity that rejects the bound, in multiples of the cost difference between two plans. A plateau
#: beside a local minimum measures just under 0.5, and a barrier measures more.
MAX_CONCAVITY = 0.25
#: If a larger fraction of very short segments is not linear, the cause is curvature and not kinks.
MAX_KINK_FRACTION = 0.05
#: The minimum number of plans that start far from the policy's.
MIN_RESTART_COUNT = 12
#: An improvement that is observed on a subset of the plans is charged this many times to all of them.
OBSERVED_IMPROVEMENT_FACTOR = 2
#: The optimization error that rejects the bound, as a fraction of its gain over the ALP bound.
MAX_OPTIMIZATION_ERROR = 0.25
#: The decrease along a ray from the best plan that shows a second basin, as a fraction of the prior increase.
MIN_BASIN_DEPTH = 0.25

# Rounding

#: The relative rounding error of one evaluation of the slack in float64.
SLACK_ROUNDING = 1e-13
#: The relative error of an expectation, and of one with a discontinuity in the noise: the probability of an
#: interval of width 1e-11 is a difference that keeps five digits.
EXPECTATION_ROUNDING = 1e-12
INTERVAL_ROUNDING = 1e-5
#: The absolute error in the probability of an interval, which the size of a discontinuity multiplies.
PROBABILITY_ROUNDING = 4e-16
#: The distance in widths by which a point may lie outside a space. It covers rounding in float32 data.
FEASIBILITY_TOLERANCE = 1e-6
#: The distance in widths within which consecutive segments of a simulated path count as connected.
SEGMENT_TOLERANCE = 1e-9
#: A change across a root of a switching function is a discontinuity above this fraction of its variation.
MIN_DISCONTINUITY = 1e-8
