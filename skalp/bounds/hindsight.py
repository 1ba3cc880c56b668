"""The hindsight, or information-relaxation, bound (Brown, Smith and Sun 2010).

    optimum ≥ E V(s₀) + E min Σ γᵗ slack(sₜ, aₜ),

where the minimum is over plans of actions, with the whole path of noise known. It is computed as the ALP
bound plus a *gain*, ``E min Σ γᵗ (slack − min slack)`` over a finite horizon. The inner minimum comes from
local descent, and any suboptimality would raise the bound, so ``plan_search`` measures and limits it.
"""

import math
from dataclasses import dataclass

import torch

from .. import validity
from .._tensors import sample_rows
from ..bellman import BellmanOperator
from ..quadrature_error import estimate_quadrature_bias
from ..simulation.confidence import estimate_mean
from ..simulation.plans import PlanningProblem
from .analysis import SlackAnalysis
from .base import BoundInputs, LowerBound
from .convexity import is_descent_reliable
from .options import OPTIONS
from .plan_search import find_best_plans
from .policy_cost import PolicyCost


@dataclass(frozen=True, kw_only=True)
class HindsightBound(LowerBound):
    #: The plans' mean slack per period.
    mean_slack: float
    #: The total by which the policy's slack fell below ``mean_slack``, on the plans' own paths of noise.
    sampled_shortfall: float

    def compute_correction(self, search_error: float, fitted_cost: PolicyCost) -> float:
        """Also subtract the low slacks on rare paths, which the policy's far larger sample contains."""
        occupancy = fitted_cost.occupancy
        slack = self.analysis.bellman.compute_slack(occupancy.pairs)
        shortfall = float(occupancy.weights @ (self.mean_slack - slack).relu())
        missed_shortfall = max(shortfall - self.sampled_shortfall, 0)
        return super().compute_correction(search_error, fitted_cost) + missed_shortfall


def compute_hindsight_bound(inputs: BoundInputs) -> HindsightBound | None:
    analysis, generator = inputs.penalty, inputs.generator
    model, budget, min_slack = analysis.bellman.model, analysis.budget, analysis.minimum.lower_bound
    criterion = model.criterion
    max_gain = criterion.compute_total(analysis.pilot.mean_slack - min_slack)
    # An interpolated V has a kink at every knot, on which a descent can stall.
    is_applicable = model.continuity.covers_actions and not analysis.bellman.basis.is_interpolated
    is_applicable = is_applicable and budget.plan_count > 0
    if not (is_applicable and max_gain > budget.absolute_tolerance and is_descent_reliable(model, generator)):
        return None

    # A penalty's own ALP bound is far lower. That part of the gain is no improvement.
    required_gain = max(inputs.alp.alp_bound - analysis.alp_bound, 0)
    coarse, fine = _select_rules(analysis, has_deep_minima=required_gain > 0)
    starts = model.draw_initial_states(budget.plan_count, generator)
    noise = model.draw_noise(generator, _select_horizon(analysis, max_gain), budget.plan_count)
    problem = PlanningProblem(coarse, starts, noise, min_slack)
    result = find_best_plans(problem, analysis, inputs.policy, required_gain, max_gain, generator)
    if result is None:
        return None

    slack = fine.compute_slack(result.pairs)
    gains = problem.sum_periods(slack - min_slack)[-budget.plan_count :]
    # The fine rule's minimizer differs from the coarse rule's, by no more than the rules' discrepancy.
    optimization_error = result.optimization_error + float((gains - result.values).std())
    planned_weight = float(problem.period_weights.sum())
    sample = sample_rows(
        result.pairs, 256, generator, problem.period_weights.repeat(len(slack) // problem.horizon)
    )
    bias, quadrature_error = estimate_quadrature_bias(
        fine, sample, torch.full_like(sample[:, 0], planned_weight / len(sample)), budget.absolute_tolerance
    )
    gain, mean_slack = estimate_mean(gains + bias), min_slack + float(gains.mean()) / planned_weight
    shortfalls = (mean_slack - fine.compute_slack(result.policy_pairs)).relu()
    return HindsightBound(
        method="hindsight",
        value=analysis.alp_bound + gain.lower_limit - optimization_error - quadrature_error,
        standard_error=math.hypot(analysis.initial_value.standard_error, gain.standard_error),
        quadrature_error=quadrature_error,
        analysis=analysis,
        min_slack_weight=criterion.compute_total(criterion.get_weight(problem.horizon)),
        visited_pairs=result.pairs[slack.argsort()[:4096]],
        mean_slack=mean_slack,
        sampled_shortfall=float(problem.sum_periods(shortfalls).mean()),
    )


def _select_rules(analysis: SlackAnalysis, has_deep_minima: bool) -> tuple[BellmanOperator, BellmanOperator]:
    """A coarse rule to optimize the plans, and a fine one to evaluate them."""
    bellman, probes = analysis.bellman, analysis.pilot.pairs[:64]
    tolerance = OPTIONS.quadrature_fraction * analysis.typical_gap
    min_size = validity.MIN_SEARCH_NODE_COUNT if has_deep_minima else 0
    coarse = bellman.select_quadrature(probes, 1.5 * tolerance, 64, min_size)
    fine = bellman.select_quadrature(probes, tolerance / 4, 512, coarse.n_nodes)
    return coarse.select_dtype(probes, tolerance / 2), fine


def _select_horizon(analysis: SlackAnalysis, max_gain: float) -> int:
    """Later periods are charged the minimum slack, so a deep minimum justifies exceeding the budget."""
    criterion, budget, typical_gap = analysis.bellman.model.criterion, analysis.budget, analysis.typical_gap
    negligible_gain = max(
        criterion.compute_total(OPTIONS.quadrature_fraction * typical_gap), 0.2 * budget.absolute_tolerance
    )
    sufficient = criterion.get_truncation_horizon(negligible_gain / max_gain)
    depth = max(criterion.compute_rate(max_gain) - typical_gap, 0.3 * typical_gap)
    extended = criterion.get_truncation_horizon(0.3 * typical_gap / depth)
    return min(sufficient, max(extended, budget.plan_horizon), 4 * budget.plan_horizon)
