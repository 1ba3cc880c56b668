"""The tuning of the bounds. An error that exceeds its fraction of the gap is still added in full."""

from dataclasses import dataclass


@dataclass(frozen=True)
class BoundOptions:
    #: The fractions of the expected gap that the errors of quadrature, sampling and truncation aim for.
    quadrature_fraction: float = 0.025
    sampling_fraction: float = 0.06
    truncation_fraction: float = 0.005
    #: Local searches from a visited pair that refutes the minimum slack.
    resumed_start_count: int = 256
    #: L-BFGS steps between two convergence checks of the hindsight plans.
    plan_check_interval: int = 5
    #: The plans have converged when their error is below these fractions of the gain and of the gap left.
    plan_gain_fraction: float = 0.15
    plan_gap_fraction: float = 0.08
    #: The children of each particle of importance splitting, on entry and in later periods.
    entry_child_count: int = 16
    child_count: int = 4


OPTIONS = BoundOptions()
