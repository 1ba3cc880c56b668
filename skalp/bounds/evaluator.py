"""Computing ``Bounds`` for a fitted model, on random numbers that the fit has not used.

1. Analyze each value function: its initial value and its minimum slack.
2. Run each lower-bound method.
3. Simulate the policy, with enough paths for the gap that those bounds leave.
4. Correct the lower bounds for any lower slack that steps 2 and 3 visited.
5. Combine the results.

Every sample size is fixed before its sample is drawn, so the confidence limits keep their level. A model
from the exact solver needs none of these steps; see ``exact.py``.
"""

import copy
from collections.abc import Sequence
from dataclasses import replace
from enum import IntEnum
from typing import Any, NamedTuple

import torch
from torch import Generator

from .._tensors import create_generator
from ..fitted_model import FittedModel
from ..search.strategies import SearchSelector, select_search
from ..simulation.rollout import ActionFunction
from ..tables import Factorization, tabulate
from .alp import compute_alp_bound
from .analysis import SlackAnalysis, analyze_slack, measure_search_error
from .base import BoundInputs, LowerBound, LowerBoundMethod
from .combine import combine_bounds
from .exact import certify_policy, certify_table_policy
from .hindsight import compute_hindsight_bound
from .policy_cost import PolicyCost, estimate_policy_cost
from .result import Bounds

#: The methods that may improve on the ALP bound, which is always computed.
ALTERNATIVE_METHODS: tuple[LowerBoundMethod, ...] = (compute_hindsight_bound,)


class _Stream(IntEnum):
    """Offsets from the seed to separate streams. Seeds are random 31-bit numbers, unrelated to the fit's."""

    ALP = 0
    SIMULATION = 1
    PENALTY = 2
    RESUMED_SEARCH = 3


class _Evidence(NamedTuple):
    """The results of steps 1 to 3 for the fitted policy."""

    #: The analysis of the value function that is the control variate of every simulation.
    control: SlackAnalysis
    #: The ALP bound, followed by the alternatives.
    lower_bounds: list[LowerBound]
    fitted_cost: PolicyCost


class BoundEvaluator:
    """It caches the evidence of the last seed, so that bounding another policy needs only its simulation."""

    def __init__(
        self,
        fitted: FittedModel,
        methods: Sequence[LowerBoundMethod] = ALTERNATIVE_METHODS,
        select_search: SearchSelector = select_search,
    ) -> None:
        self.fitted, self.methods, self.select_search = fitted, methods, select_search
        self._cache: dict[int, _Evidence] = {}
        self._exact_bounds: Bounds | None = fitted.exact_bounds

    def compute_bounds(self, seed: int, policy: ActionFunction | None = None) -> Bounds:
        """Bounds whose upper end is the cost of ``policy``; by default, of the fitted policy."""
        actions = self.fitted.policy.get_action_table()
        if actions is None:
            return self._estimate_bounds(seed, policy)
        model, values = self.fitted.model, self.fitted.alp.bellman.coef
        if policy is not None and (
            bounds := certify_policy(tabulate(Factorization(model)), model, values, policy)
        ):
            return bounds
        if self._exact_bounds is None:
            self._exact_bounds = certify_table_policy(tabulate(Factorization(model)), values, actions)
        exact = self._exact_bounds
        if policy is None:
            return copy.copy(exact)
        simulated = self._estimate_bounds(seed, policy)  # The policy is random.
        details: dict[str, Any] = {
            "policy_cost": simulated.policy_cost,
            "policy_cost_se": simulated.policy_cost_se,
        }
        return Bounds(exact.lower, max(simulated.upper, exact.upper), **vars(exact) | details)

    def _estimate_bounds(self, seed: int, policy: ActionFunction | None) -> Bounds:
        if seed not in self._cache:
            self._cache = {seed: self._collect_evidence(seed)}
        control, lower_bounds, fitted_cost = self._cache[seed]
        costs = [fitted_cost]
        if policy is not None:
            costs.append(self._estimate_cost(control, lower_bounds, seed, policy))
        alp, *alternatives = self._correct_lower_bounds(lower_bounds, costs, seed)
        return combine_bounds(alp, alternatives, costs[-1], fitted_cost)

    def _collect_evidence(self, seed: int) -> _Evidence:
        fitted, generator = self.fitted, self._create_generator(seed, _Stream.ALP)
        alp = penalty = analyze_slack(fitted.alp, fitted.policy, self.select_search, seed, generator)
        if fitted.penalty is not None:
            generator = self._create_generator(seed, _Stream.PENALTY)
            penalty = analyze_slack(fitted.penalty, fitted.policy, self.select_search, seed, generator)
        inputs = BoundInputs(alp, penalty, fitted.policy, generator)
        results = (method(inputs) for method in (compute_alp_bound, *self.methods))
        lower_bounds = [bound for bound in results if bound is not None]
        return _Evidence(penalty, lower_bounds, self._estimate_cost(penalty, lower_bounds, seed))

    def _estimate_cost(
        self,
        control: SlackAnalysis,
        lower_bounds: list[LowerBound],
        seed: int,
        other_policy: ActionFunction | None = None,
    ) -> PolicyCost:
        return estimate_policy_cost(
            control,
            other_policy or self.fitted.policy,
            self._create_generator(seed, _Stream.SIMULATION),
            is_analyzed_policy=other_policy is None,
            alp_bound=lower_bounds[0].value,
            best_lower_bound=max(bound.value for bound in lower_bounds),
        )

    def _correct_lower_bounds(
        self, lower_bounds: list[LowerBound], costs: list[PolicyCost], seed: int
    ) -> list[LowerBound]:
        """``costs`` has every simulation, that of the fitted policy first."""
        visited = torch.cat(
            [bound.visited_pairs for bound in lower_bounds] + [cost.visited_pairs for cost in costs]
        )
        search_errors = {
            analysis: measure_search_error(
                analysis, visited, self.select_search, self._create_generator(seed, _Stream.RESUMED_SEARCH)
            )
            for analysis in {bound.analysis for bound in lower_bounds}
        }
        return [
            replace(
                bound, value=bound.value - bound.compute_correction(search_errors[bound.analysis], costs[0])
            )
            for bound in lower_bounds
        ]

    def _create_generator(self, seed: int, stream: _Stream) -> Generator:
        return create_generator(seed + stream, self.fitted.model.device)
