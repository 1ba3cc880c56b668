"""Whether a warm start has reached the quality of the fit that it started from."""

from dataclasses import replace

from ..._tensors import compute_weighted_std, create_generator, sample_rows
from ...bellman import DEFAULT_RELATIVE_TOLERANCE
from ...fitted_model import FittedModel
from ...policies import GreedyPolicy
from ...simulation.paths import simulate_paths
from ...simulation.pilot import get_pilot_horizon
from ..base import Solution
from .options import OPTIONS
from .schedule import Stage

_MIN_GAP = 2 * DEFAULT_RELATIVE_TOLERANCE


class RefitMonitor:
    """A small change of the problem needs a few iterations, and a large one as many as a first fit."""

    def __init__(self, warm_start: FittedModel | None) -> None:
        self.reference_gap = (warm_start.solver_state.reference_gap if warm_start else None) or _MIN_GAP
        self.exceeds_reference_gap = False

    def review(self, solution: Solution, stage: Stage) -> Solution:
        """A full stage sets the reference gap. An incremental one is complete only if it reaches that gap."""
        if solution.is_stage_complete:
            gap = _compute_normalized_gap(solution)
            if stage.is_incremental:  # It keeps the reference, or the gap could grow with every refit.
                self.exceeds_reference_gap = gap > OPTIONS.max_refit_gap_ratio * self.reference_gap
                solution = replace(solution, is_stage_complete=not self.exceeds_reference_gap)
            else:
                self.reference_gap = gap
            record = solution.record | {"usual_gap": self.reference_gap}
            solution = replace(solution, record=record, reference_gap=self.reference_gap)
        return replace(solution, requires_full_refit=self.exceeds_reference_gap)


def _compute_normalized_gap(solution: Solution) -> float:
    """The greedy policy's slack above that of the binding pairs, over the costs' standard deviation.

    It uses an upper quantile, since rare costly paths bias the mean and a poor policy's median can be small.
    """
    bellman, model = solution.bellman, solution.bellman.model
    coarse, generator = bellman.with_quadrature(min(bellman.n_nodes, 12)), create_generator(0, model.device)
    paths = simulate_paths(model, GreedyPolicy(coarse), 32, get_pilot_horizon(model), generator)
    binding_slack = bellman.compute_slack(sample_rows(solution.pairs, 512, generator, solution.weights))
    policy_slack = bellman.compute_slack(paths.sample_pairs(1024, generator))
    gap = float(policy_slack.quantile(0.8) - binding_slack.quantile(0.1))
    cost_std = compute_weighted_std(coarse.compute_costs(solution.pairs), solution.weights)
    return max(gap / cost_std if cost_std else 0.0, _MIN_GAP)
