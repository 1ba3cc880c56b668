"""Minimizing the hindsight problem by local descent, and testing whether the minima are global.

Each path has a plan that starts from the policy's actions. The first few paths also have a *restart*, which
starts far away. A batch of plans holds the restarts first.
"""

from typing import NamedTuple

import torch
from torch import Generator, Tensor

from .. import validity
from .._tensors import draw_uniform
from ..fitted_model import EvaluationBudget
from ..mdp.continuity import confirm_continuity
from ..optimize.lbfgs import ProjectedLBFGS
from ..simulation.plans import ImpulseResponsePreconditioner, PlanningProblem
from ..simulation.rollout import ActionFunction
from .analysis import SlackAnalysis
from .convexity import has_barrier
from .options import OPTIONS

#: The positions at which a segment from the best plan to a distant one is evaluated.
_RAY_POSITIONS = (0.0, 0.1, 0.25, 0.5, 0.75, 1.0)


class BestPlans(NamedTuple):
    #: The pairs on all plans, restarts included, and on the policy's own paths.
    pairs: Tensor
    policy_pairs: Tensor
    #: The objective on each path, and how far its mean may lie above the minimum.
    values: Tensor
    optimization_error: float


def find_best_plans(
    problem: PlanningProblem,
    analysis: SlackAnalysis,
    policy: ActionFunction,
    required_gain: float,
    max_gain: float,
    generator: Generator,
) -> BestPlans | None:
    """The optimized plans, or None if they may not be the global minima.

    The mean objective is useful above ``required_gain``, and the policy itself reaches about ``max_gain``.
    """
    path_indices = torch.arange(len(problem.starts), device=problem.starts.device)
    restart_count = max(validity.MIN_RESTART_COUNT, len(path_indices) // 6)
    restarts = problem.select_paths(slice(restart_count)).build_restart_plans(
        analysis.minimum.pairs, generator
    )
    policy_plans = problem.build_policy_plans(policy)
    batch = problem.select_paths(torch.cat([path_indices[:restart_count], path_indices]))
    preconditioner = ImpulseResponsePreconditioner(problem.model, policy, analysis.pilot.pairs, generator)
    optimizer = batch.create_optimizer(torch.cat([restarts, policy_plans]), preconditioner)
    plans, values, error = optimize_plans(optimizer, restart_count, analysis.budget, required_gain, max_gain)

    best_plans, values = plans[values.argsort()[:3]], values[restart_count:]
    error += validity.OBSERVED_IMPROVEMENT_FACTOR * measure_exchange_gain(problem, values, best_plans)
    if not error <= validity.MAX_OPTIMIZATION_ERROR * (float(values.mean()) - required_gain):
        return None
    if has_second_basin(problem, plans[restart_count:], plans[:restart_count], generator):
        return None
    model, pairs = problem.model, batch.compute_pairs(plans)
    # The earlier checks sampled the exogenous coordinates. These pairs have the values that the bound uses.
    if not model.continuity.is_global:
        weights = problem.period_weights.sqrt().repeat(len(plans))
        if not confirm_continuity(model, pairs, generator) or has_barrier(model, pairs, weights, generator):
            return None
    return BestPlans(pairs, problem.compute_pairs(policy_plans), values, error)


def optimize_plans(
    optimizer: ProjectedLBFGS,
    restart_count: int,
    budget: EvaluationBudget,
    required_gain: float,
    max_gain: float,
) -> tuple[Tensor, Tensor, float]:
    """All plans, their values, and the optimization error of the mean of those that started from the policy.

    Restarts converge more slowly. After the other plans have converged, only the restarts and the plans
    paired with them, on the same paths, continue. The further decrease of the paired plans is charged to all.
    """
    restarts, paired = slice(restart_count), slice(restart_count, 2 * restart_count)
    from_policy, factor = slice(restart_count, None), validity.OBSERVED_IMPROVEMENT_FACTOR
    plans, values = optimizer.x.clone(), optimizer.value.clone()
    net_gains, later_decrease, is_full_batch = [float(values[from_policy].mean()) - required_gain], 0.0, True
    for _ in range(0, budget.plan_step_count, OPTIONS.plan_check_interval):
        previous, count = values.clone(), len(optimizer.run(OPTIONS.plan_check_interval).x)
        plans[:count], values[:count] = optimizer.x, optimizer.value
        paired_decrease, restart_decrease = (float((previous - values)[i].mean()) for i in (paired, restarts))
        if is_full_batch:
            net_gains.append(float(values[from_policy].mean()) - required_gain)
        else:
            later_decrease += paired_decrease
        # Even if the error fell only as 1 / steps, the residual would equal the last half's decrease.
        residual = net_gains[(len(net_gains) - 1) // 2] - net_gains[-1] + factor * later_decrease
        # A lower restart shows a missed minimum; a majority of higher ones shows that there are many minima.
        difference = values[paired] - values[restarts]
        error = residual + float(factor * difference.relu().mean() + difference.abs().median())
        if len(net_gains) < 3:
            continue
        max_net_gain = max_gain - required_gain
        gap = max(max_net_gain - net_gains[-1], min(0.03 * max_net_gain, net_gains[0] - net_gains[-1]))
        tolerance = min(
            OPTIONS.plan_gain_fraction * net_gains[-1],
            OPTIONS.plan_gap_fraction * max(gap, 2 * budget.absolute_tolerance),
        )
        # Once the restarts have converged too, more steps would not reduce the error.
        reducible_error = (residual if is_full_batch else 8 * paired_decrease) + 8 * restart_decrease
        if error < tolerance or reducible_error < 0.1 * error:
            break
        if is_full_batch and residual < 0.3 * tolerance:
            optimizer.select_rows(torch.arange(2 * restart_count, device=plans.device))
            is_full_batch = False
    return plans, values, error


def measure_exchange_gain(problem: PlanningProblem, values: Tensor, other_plans: Tensor) -> float:
    """The mean decrease of ``values`` if each path may use one of ``other_plans``.

    Any plan is feasible on any path. With little noise, where the bound is nearly tight, this detects a
    descent that ended on a plateau behind a clamp even if its restart did too.
    """
    exchanged = [problem.compute_objective(plan.repeat(len(values), 1)) for plan in other_plans]
    return float((values - torch.stack([values, *exchanged]).amin(0)).mean())


def has_second_basin(problem: PlanningProblem, plans: Tensor, restarts: Tensor, generator: Generator) -> bool:
    """Whether the objective decreases again on the segments from ``plans`` to distant plans.

    The distant plans are the ``restarts`` on the first paths, and random sinusoids on the others. This needs
    no descent to converge, and it detects a basin whose own minimum was not reached.
    """
    model, count = problem.model, min(len(plans), 3 * len(restarts))
    shape, periods = (count - len(restarts), 1, model.k), torch.arange(problem.horizon).to(plans)[:, None]
    phase = torch.pi * (
        0.02 ** draw_uniform(generator, *shape) * periods + 2 * draw_uniform(generator, *shape)
    )
    sinusoids = model.actions.box.from_unit(0.5 + 2 * draw_uniform(generator, *shape) * phase.sin())
    ends = torch.cat([restarts, sinusoids.flatten(1)])
    values = torch.stack([problem.compute_objective(plans[:count].lerp(ends, t)) for t in _RAY_POSITIONS])
    peaks = values.cummax(0).values
    # Shallow minima near the restarts are small relative to the gain, and count as optimization error.
    return bool((peaks - values > validity.MIN_BASIN_DEPTH * (peaks - values[0] + values[0].mean())).any())
