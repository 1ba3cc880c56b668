"""Narrowing a gap that rests on the hindsight bound, with a penalty and a policy trained against it."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from ..basis import RandomSoftplusBasis
from ..basis.ridge import get_default_feature_count
from ..bounds import Bounds
from ..fitted_model import Approximation, FittedModel
from ..policies import NetworkPolicy
from ..policies.network import initialize_by_regression
from ..policies.training import is_significantly_worse, train_policy
from ..solvers.base import Solution, Task
from .budget import scale_budget_to_time
from .options import OPTIONS
from .penalty import PenaltyRegression
from .stopping import Step, Target


def can_refine_penalty(bounds: Bounds, task: Task) -> bool:
    """Whether the hindsight bound is so far above the ALP bound that a better ALP would add little."""
    can_grow = task.settings.adapt_basis and type(task.basis) is RandomSoftplusBasis
    return can_grow and bounds.lower - bounds.alp_bound > 0.5 * bounds.width


class PenaltyRefinement:
    """Successive models that share the ALP's value function with ``fitted``."""

    def __init__(self, fitted: FittedModel, task: Task, target: Target) -> None:
        self.fitted, self.policy, self.task, self.target = fitted, fitted.policy, task, target
        alp, previous = fitted.alp, task.warm_start.penalty if task.warm_start else None
        self.regression = PenaltyRegression(
            Solution(alp.bellman, alp.pairs, alp.weights),
            previous.bellman if previous else None,
            task.generator,
        )
        #: A penalty has deep minima, and only past this horizon is their weight negligible.
        self.horizon = min(task.model.criterion.get_truncation_horizon(5e-5), 1200)

    def iterate(self, bounds: Bounds, evaluate: Callable[[FittedModel], Bounds]) -> Iterator[Step]:
        """Yield after each stage, until a full one gains too little. ``bounds`` are those of ``fitted``."""
        deadline, level, fraction = self.target.deadline, 0.0, 1.0
        while level < OPTIONS.max_refinement_level:
            start_time, previous_width = deadline.clock(), bounds.width
            level += fraction
            bounds = evaluate(self._run_stage(level, fraction))
            seconds = deadline.clock() - start_time
            yield Step(seconds, is_refinement=True, bounds=bounds)
            has_gained = bounds.width < (1 - OPTIONS.min_refinement_gain * fraction) * previous_width
            if fraction == 1 and not has_gained:
                return
            is_near_target = has_gained and self.target.is_satisfied(bounds, 1.2 * OPTIONS.safety_factor)
            is_short = is_near_target or deadline.remaining_seconds < 1.3 * seconds
            fraction = OPTIONS.short_stage_fraction if is_short else 1.0

    def _run_stage(self, level: float, fraction: float) -> FittedModel:
        """``level`` counts the stages so far, and ``fraction`` is the size of this one."""
        feature_count = round(1.6 * 1.26**level * get_default_feature_count(self.task.model.d))
        budget_factor = 1.25 * 1.6**level
        self._fit_penalty(feature_count, round(OPTIONS.penalty_iteration_count * fraction))
        solution = self.regression.solution
        self._train_policy(solution, round(OPTIONS.penalty_training_step_count * budget_factor))

        alp_budget = self.fitted.alp.budget
        deadline = self.target.deadline.take_fraction(0.5)  # The fit computes the bounds once itself.
        budget = scale_budget_to_time(
            solution.bellman,
            self.policy,
            solution.pairs[:512],
            alp_budget.absolute_tolerance,
            budget_factor,
            deadline,
            self.horizon,
        )
        # A penalty's slack is large on rare paths, which a pilot misses, so it gets the maximum path count.
        budget = budget._replace(
            start_count=min(budget.start_count, alp_budget.start_count), min_path_count=budget.max_path_count
        )
        penalty = Approximation(solution.bellman, solution.pairs, solution.weights, budget)
        return replace(self.fitted, policy=self.policy, penalty=penalty)

    def _fit_penalty(self, feature_count: int, iteration_count: int) -> None:
        regression, current_count = self.regression, len(self.regression.bellman.coef)
        limit = getattr(self.task.basis, "n_components", None)
        limit = limit or max(OPTIONS.max_penalty_feature_count, current_count)
        feature_count = min(max(feature_count, current_count), limit)
        growth_deadline, deadline = (self.target.deadline.take_fraction(part) for part in (0.25, 0.475))
        for _ in range(iteration_count):
            regression.iterate(self.policy, -(-feature_count // 10), feature_count)
            if growth_deadline.has_expired:
                break
        regression.iterate(self.policy, 0, feature_count)
        if not deadline.has_expired:
            regression.iterate(self.policy, 0, feature_count)

    def _train_policy(self, solution: Solution, step_count: int) -> None:
        generator, coarse = self.task.generator, self.regression.coarse
        if state := self.policy.get_network_state():
            network = NetworkPolicy.from_state(state, coarse)
        else:
            network = initialize_by_regression(
                self.task.model, solution.pairs[solution.weights > 0], generator
            )
        coarse = coarse.with_quadrature(min(coarse.n_nodes, 6), coarse.dtype)
        deadline = self.target.deadline.take_fraction(0.2)
        network = train_policy(network, coarse, step_count, 0.3, deadline, generator, by_slack=True)
        # Short paths would reward a policy for ending in the penalty's deep minima.
        if not is_significantly_worse(network, self.policy, solution.bellman, 256, generator, self.horizon):
            self.policy = network
