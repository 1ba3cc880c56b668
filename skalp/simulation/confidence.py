"""One-sided confidence limits for a mean."""

from typing import NamedTuple

from scipy import stats
from torch import Tensor

from .. import validity


class Estimate(NamedTuple):
    mean: float
    standard_error: float
    lower_limit: float
    upper_limit: float


def estimate_from_influence(mean: float, influence: Tensor, degrees_of_freedom: int = 0) -> Estimate:
    """Limits for an estimate whose error is the sum of the independent terms ``influence``.

    Slack sums are skewed, so the first Edgeworth term widens the limit on the side of the long tail.
    """
    n = len(influence)
    error = float(influence.square().sum() * n / (n - 1)) ** 0.5
    if error == 0:
        return Estimate(mean, 0.0, mean, mean)
    t = float(stats.t.ppf(validity.CONFIDENCE_LEVEL, degrees_of_freedom or n - 1))
    skew = validity.SKEW_FACTOR * float((influence / error).pow(3).sum()) * (2 * t * t + 1) / 6
    return Estimate(mean, error, mean - (t - min(skew, 0)) * error, mean + (t + max(skew, 0)) * error)


def bound_unseen_probability(sample_size: int) -> float:
    """An upper limit on the probability of an event that occurs in none of the samples."""
    return 1 - (1 - validity.CONFIDENCE_LEVEL) ** (1 / sample_size)


def estimate_mean(samples: Tensor) -> Estimate:
    return estimate_from_influence(float(samples.mean()), (samples - samples.mean()) / len(samples))
