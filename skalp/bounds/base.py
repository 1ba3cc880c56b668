"""The interface of a lower-bound method."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from torch import Generator, Tensor

from ..simulation.rollout import ActionFunction
from .analysis import SlackAnalysis
from .policy_cost import PolicyCost


class BoundInputs(NamedTuple):
    alp: SlackAnalysis
    #: Of the second value function that a tight ``tol`` fits for the hindsight bound; without one, ``alp``.
    penalty: SlackAnalysis
    policy: ActionFunction
    #: It continues the random numbers of ``penalty``.
    generator: Generator


@dataclass(frozen=True, kw_only=True)
class LowerBound:
    #: The value of ``Bounds.lower_method``.
    method: str
    #: The bound, with all error terms subtracted. The two below are only reported.
    value: float
    standard_error: float
    quadrature_error: float
    #: The bound charges ``analysis.minimum`` in periods whose weights sum to ``min_slack_weight``.
    analysis: SlackAnalysis
    min_slack_weight: float
    #: Pairs of low slack that the method evaluated. They can refute a search for the minimum.
    visited_pairs: Tensor

    def compute_correction(self, search_error: float, fitted_cost: PolicyCost) -> float:
        """How much to subtract from ``value`` now that the fitted policy has been simulated.

        ``search_error`` is the amount by which ``analysis.minimum`` turned out to be too high. A subclass
        may also compare its own sample with the simulation in ``fitted_cost``.
        """
        return self.min_slack_weight * search_error


#: Returns None where the method does not apply, or where its result fails a check.
LowerBoundMethod = Callable[[BoundInputs], LowerBound | None]
