"""From a solver's value function to a fitted model: its policy, and the budget of its bounds."""

from dataclasses import replace

import torch
from torch import Tensor

from .._tensors import compute_weighted_std, sample_rows
from ..bellman import BellmanOperator, compute_gap_tolerance
from ..fitted_model import Approximation, FittedModel
from ..policies import GreedyPolicy, NetworkPolicy, Policy
from ..policies.network import initialize_by_regression
from ..policies.training import is_significantly_worse, train_policy
from ..search.minimum import SlackMinimum, minimize_slack
from ..search.strategies import select_search
from ..simulation.pilot import Pilot, get_pilot_horizon, measure_typical_gap, run_pilot
from ..solvers.base import Solution, Task
from .budget import get_default_budget, measure_call_cost, scale_budget_to_time
from .options import OPTIONS
from .stopping import Target


def build_fitted_model(
    solution: Solution,
    task: Task,
    target: Target,
    budget_factor: float,
    trains_policy: bool,
    previous_policy: Policy | None,
) -> FittedModel:
    """The bounds get ``budget_factor`` times the default budget, or less if the deadline requires it."""
    bellman, model, generator = solution.bellman, task.model, task.generator
    is_tabular = bellman.value_function.is_tabular
    greedy = GreedyPolicy(bellman if is_tabular else bellman.with_quadrature(min(bellman.n_nodes, 12)))
    pilot, remaining_pilots = _run_timed_pilot(solution, greedy, task, target)
    has_time = remaining_pilots > OPTIONS.min_optional_pilots

    dual_pairs = sample_rows(solution.pairs, 512, generator, solution.weights)
    cost_std = compute_weighted_std(
        bellman.with_quadrature(8).compute_costs(solution.pairs), solution.weights
    )
    tolerance = _compute_absolute_tolerance(bellman, pilot.pairs, target, cost_std)
    tolerance = max(min(tolerance, solution.max_tolerance), 1e-100)
    min_gap = model.criterion.compute_rate(tolerance)
    gap = max(measure_typical_gap(bellman, pilot, dual_pairs), min_gap)
    policy: Policy = greedy if has_time else replace(greedy, refinement_count=0)
    if remaining_pilots > OPTIONS.min_calibration_pilots:
        states = torch.cat([pilot.pairs[:112], dual_pairs[:16]])[:, : model.d]
        policy = GreedyPolicy(bellman).calibrate(states, max(0.01 * gap, 0.08 * min_gap))

    network_state = previous_policy.get_network_state() if previous_policy else None
    is_improvable = gap > (2 * min_gap if target.has_gap else OPTIONS.min_training_gap * cost_std)
    if model.continuity.covers_actions and trains_policy and has_time and (network_state or is_improvable):
        network = _train_network(solution, pilot.pairs, network_state, task, target, budget_factor)
        path_count = max(32, round(min(256 * budget_factor / model.k, 2 * remaining_pilots)))
        # A tie goes to the network, which is far faster to call and so to bound.
        if not is_significantly_worse(network, policy, greedy.bellman, path_count, generator):
            policy = network

    # This search only shifts `value` and gives `score` more starting pairs, so it is optional.
    if has_time or is_tabular:
        seeds = [dual_pairs, pilot.pairs, solution.pairs]
        minimum = minimize_slack(bellman, select_search(bellman, 256), seeds, 0.05 * gap, 64, generator)
    else:
        minimum = SlackMinimum(float(bellman.compute_slack(dual_pairs).min()), 0.0, dual_pairs)
    pairs = torch.cat([solution.pairs, minimum.pairs[:64]])
    weights = torch.nn.functional.pad(solution.weights, (0, len(pairs) - len(solution.pairs)))
    budget = get_default_budget(model, policy, tolerance, budget_factor)
    if target.deadline.is_set:  # With a gap target, the fit computes the bounds once itself.
        deadline = target.deadline.take_fraction(1 / (2.2 if target.has_gap else 1.1))
        budget = scale_budget_to_time(bellman, policy, pilot.pairs[:512], tolerance, budget_factor, deadline)
    return FittedModel(Approximation(bellman, pairs, weights, budget), policy, minimum.value)


def _run_timed_pilot(solution: Solution, policy: Policy, task: Task, target: Target) -> tuple[Pilot, float]:
    """A pilot run, and how many more of full length would fit before the deadline."""
    model, deadline, start_time = task.model, target.deadline, target.deadline.clock()
    horizon = full_horizon = get_pilot_horizon(model)
    if deadline.is_set:
        seconds = max(deadline.remaining_seconds, 0) / 8
        call_cost = measure_call_cost(policy, solution.pairs[:, : model.d], seconds, deadline.clock)
        horizon = min(horizon, int(seconds / call_cost.predict_seconds(32, 1)) + 1)
    pilot = run_pilot(solution.bellman, policy, 48, task.generator, max_horizon=horizon)
    return pilot, deadline.remaining_seconds / (deadline.clock() - start_time) * horizon / full_horizon


def _compute_absolute_tolerance(
    bellman: BellmanOperator, visited: Tensor, target: Target, cost_std: float
) -> float:
    """The width that needs no further narrowing: from ``tol`` and ``atol``, or else from the costs."""
    criterion, costs = bellman.model.criterion, bellman.with_quadrature(8).compute_costs(visited)
    mean_cost = abs(float(costs.mean()))
    magnitude = criterion.compute_total(mean_cost)
    # States that the policy almost never reaches may have any cost, which says nothing of the optimum.
    cost_std = min(cost_std, 4 * float(costs.square().mean().sqrt()) or cost_std)
    if target.has_gap:
        tolerance = 0.25 * max((target.tol or 0) * magnitude, target.atol or 0)
    else:
        tolerance = criterion.compute_total(compute_gap_tolerance(cost_std, mean_cost))
    return max(tolerance, 1e-11 * magnitude, 1e-100)


def _train_network(
    solution: Solution,
    visited: Tensor,
    network_state: dict[str, Tensor] | None,
    task: Task,
    target: Target,
    budget_factor: float,
) -> NetworkPolicy:
    """Training resumes from ``network_state`` at a lower rate, unless the problem has changed too much."""
    step_count = budget_factor * min(max(1.1 * task.model.d**2, 130), 600)
    is_plain_refit = task.is_refit and not target.has_gap
    if network_state and not (is_plain_refit and solution.requires_full_refit):
        policy = NetworkPolicy.from_state(network_state, solution.bellman)
        step_count, rate_scale = (step_count / 4, 0.2) if is_plain_refit else (step_count, 0.3)
    else:
        policy, rate_scale = initialize_by_regression(task.model, visited, task.generator), 1.0
    deadline = target.deadline.take_fraction(OPTIONS.training_time_fraction)
    return train_policy(policy, solution.bellman, round(step_count), rate_scale, deadline, task.generator)
