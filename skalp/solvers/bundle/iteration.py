"""One iteration of the bundle solver."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..._tensors import compute_weighted_std, sample_rows
from ...bellman import BellmanOperator, compute_gap_tolerance, count_features, create_operator
from ...mdp.model import Model
from ...optimize.proximal_qp import StepProblem, StepResult
from ...optimize.whitening import compute_whitening
from ...search import options as search
from ...search.lattice import search_best_first
from ...search.multistart import select_distinct_minima
from ...search.strategies import is_enumerable
from ..base import Solution, Task
from ..growth import build_guide, compute_importance, compute_net_flow, replace_features
from ..step_model import StepModel, build_step_problem
from .options import OPTIONS
from .pool import Pool
from .schedule import Stage
from .separation import SeparationOracle


class BundleState:
    """The state that passes between iterations. Costs and gaps are per period, in the user's units."""

    def __init__(self, task: Task, solve_step: Callable[[StepProblem], StepResult]) -> None:
        self.task, self.solve_step, settings = task, solve_step, task.settings
        self.model, self.generator = model, generator = task.model, task.generator
        self.lam = OPTIONS.default_lam if settings.lam == "auto" else settings.lam
        self.eta = OPTIONS.default_eta if settings.eta == "auto" else settings.eta
        self.initial_states = model.get_initial_points(1024, generator)
        self.uniform_states = model.states.sample(1024, generator)
        self.iteration_count = 0

        pairs = model.sample_pairs(600 + min(40 * model.pairs.dim, 4000), generator)
        self.cost_range = _measure_cost_range(model, pairs[:512])
        if task.warm_start is None:
            basis: Any = task.basis
            if settings.adapt_basis:
                basis = basis.select(torch.arange(min(count_features(basis, model), model.d + 16)))
            coef = pairs.new_zeros(count_features(basis, model))
            self.duals, dtype = torch.full_like(pairs[:, 0], 1 / len(pairs)), coef.dtype
        else:
            previous = task.warm_start.alp
            basis, coef, dtype = previous.bellman.basis, previous.bellman.coef, previous.bellman.dtype
            pairs, self.duals = model.project(previous.pairs), previous.weights
        #: Constraints use a fine rule, whose error the step cannot exploit. Searches use a coarse one.
        self.bellman = self.coarse = create_operator(model, basis, coef, 12, dtype)
        self.pool, self.oracle = Pool(self.bellman, pairs, generator), SeparationOracle(task, pairs)
        self.whitening = None
        if not settings.adapt_basis:
            self.whitening = compute_whitening(self.bellman.compute_features(pairs[:, : model.d]), 1e-6)

        self._measure_costs()
        #: How far the greedy policy's mean slack lies above the minimum pooled slack, and how far the last
        #: search's lowest slack lies below it.
        self.policy_gap = self.violation = self.cost_std * (1.0 if task.warm_start is None else 0.1)
        #: The tolerance of the step, which also scales the temperature and the quadrature error.
        self.tolerance = 0.05 * self.violation

    @property
    def gap_tolerance(self) -> float:
        return 0.0 if self.task.has_gap_target else compute_gap_tolerance(self.cost_std, self.mean_cost)

    def grow(self, stage: Stage, new_feature_count: int) -> Solution:
        return self._iterate(stage, new_feature_count, 1, 0, is_growing=True)

    def generate_constraints(
        self, stage: Stage, multiplier: float = OPTIONS.proximal_multiplier, is_global_search: bool = False
    ) -> Solution:
        """An iteration on a fixed basis. ``multiplier`` scales the proximal penalty."""
        start_count = stage.global_start_count if is_global_search else 0
        return self._iterate(stage, 0, multiplier, start_count, is_growing=False)

    def estimate_lower_bound(self, solution: Solution) -> float:
        """The ALP bound of an earlier solution on the current basis, given the violations found since."""
        min_slack = float(self.pool.compute_slacks(solution.bellman.coef).min())
        return min(solution.record["lower_estimate"], self._compute_objective(solution.bellman, min_slack))

    def _iterate(
        self, stage: Stage, new_feature_count: int, multiplier: float, start_count: int, is_growing: bool
    ) -> Solution:
        pool, start_time, criterion = self.pool, self.task.deadline.clock(), self.model.criterion
        step_model = self._take_step(multiplier, is_growing)
        if self.iteration_count % 4 == 0:
            self._select_rules()
        bellman, pairs = self.bellman, pool.pairs
        min_slack = float(pool.compute_slacks(bellman.coef).min())
        self.coarse = self.coarse.with_coef(bellman.coef, bellman.basis)
        new_pairs = self._find_violations(stage, min_slack, start_count, is_growing, start_time)
        self._update_tolerance(is_growing)

        if new_feature_count:
            self.bellman = self._replace_features(step_model, new_feature_count, stage.feature_count)
        pool.trim(step_model.compute_leverage(), int((1 if is_growing else 1.5) * stage.pool_size))
        if new_feature_count:
            pool.recompute(self.bellman)
        pool.add(self.bellman, new_pairs, self.generator)
        self.iteration_count += 1

        objective = self._compute_objective(bellman, min_slack)
        record = {
            "n_features": len(bellman.coef),
            "n_constraints": len(pairs),
            "objective": objective,
            "lower_estimate": objective - criterion.compute_total(self.violation),
            "upper_estimate": objective + criterion.compute_total(self.policy_gap),
        }
        return Solution(bellman, pairs, self.duals, record)

    def _find_violations(
        self, stage: Stage, min_slack: float, start_count: int, is_growing: bool, start_time: float
    ) -> Tensor:
        """The pairs to add to the pool. This also updates ``violation`` and ``policy_gap``."""
        model, oracle, deadline, is_early = (
            self.model,
            self.oracle,
            self.task.deadline,
            self.iteration_count < 12,
        )
        if measures_policy := self.iteration_count % (2 if is_early else 3) == 0:
            oracle.advance_trajectories(self.coarse)
            gap = float((self.bellman.compute_slack(oracle.visited, checked=True) - min_slack).relu().mean())
            self.policy_gap = min(gap, 2 * self.policy_gap + self.tolerance)

        temperature = self.lam * self.tolerance
        found = oracle.find_minima(
            self.coarse, self.pool.pairs, self.duals, temperature, stage.chain_count, start_count, is_growing
        )
        # Best-first search takes several times as long as the rest of an iteration. Its pairs lie in a few
        # basins, whereas growth needs them from everywhere.
        has_time = deadline.remaining_seconds > 4 * (deadline.clock() - start_time)
        if not is_growing and has_time and model.is_lattice and not is_enumerable(model, stage.chain_count):
            # The coarse rule's error is as large as the violations that remain.
            fine = self.bellman.with_quadrature(self.bellman.n_nodes, self.coarse.dtype)
            starts, move_count = torch.cat([found, self.pool.pairs]), 200 * stage.chain_count
            lowest = search_best_first(fine, starts, move_count, stage.feature_count, self.generator)
            found = torch.cat([found, lowest])
        slack = self.bellman.compute_finite_slack(found)
        self.violation = max(min_slack - float(slack.min()), 0)

        is_low = slack < min_slack + 2.0 * self.tolerance
        found, radius = found[is_low], min(0.03, max((self.tolerance / self.cost_range) ** 0.5, 1e-4))
        found = found[
            select_distinct_minima(model, found, slack[is_low], 3 * stage.feature_count + 100, radius)
        ]
        oracle.retain_minima(found[: stage.chain_count // 6])
        if measures_policy and is_early:
            return torch.cat([found, sample_rows(oracle.visited, 200, self.generator)])
        return found

    def _compute_objective(self, bellman: BellmanOperator, min_slack: float) -> float:
        initial_value = float(bellman.compute_values(self.initial_states).mean())
        return initial_value + self.model.criterion.compute_total(min_slack)

    def _compute_objective_coefficients(self, bellman: BellmanOperator) -> Tensor:
        initial, uniform = (
            bellman.compute_features(s).mean(0) for s in (self.initial_states, self.uniform_states)
        )
        return self.model.criterion.compute_rate(torch.lerp(initial, uniform, OPTIONS.uniform_state_weight))

    def _measure_costs(self) -> None:
        self.cost_std = max(compute_weighted_std(self.pool.costs, self.duals), 1e-9 * self.cost_range)
        self.mean_cost = float(self.duals @ self.pool.costs)

    def _update_tolerance(self, is_growing: bool) -> None:
        """Track the violation slowly: a suddenly accurate step would land far outside the constraints."""
        minimum = max(0.02 * min(self.policy_gap, self.cost_std), 1e-6 * self.cost_std)
        target = min(0.1 * self.violation, (1.3 if is_growing else 0.8) * self.tolerance)
        self.tolerance = min(max(target, 0.7 * self.tolerance, minimum), 0.05 * self.cost_std)

    def _take_step(self, multiplier: float, is_growing: bool) -> StepModel:
        unit, rows, center = self.cost_std, self.pool.rows, self.bellman.coef / self.cost_std
        objective = self._compute_objective_coefficients(self.bellman)
        if self.whitening is not None:
            objective, rows = objective @ self.whitening, rows @ self.whitening
            center = torch.linalg.solve(self.whitening, center)
        # A penalty relative to the weights' norm alone would let them diverge; the costs' range anchors it.
        min_norm = max(self.cost_range / unit, 1.0)
        penalty = min(0.02, 2 * (self.policy_gap + self.tolerance) / unit)
        ridge = 2 * penalty / (self.eta * min_norm * max(float(center.norm()), min_norm)) * multiplier
        factors = self.bellman.basis.roughness() if self.task.settings.adapt_basis else 1.0
        center = (OPTIONS.center_decay if is_growing else 1.0) * center
        costs, ridges = self.pool.costs, torch.full_like(center, ridge) * factors
        problem = build_step_problem(rows, costs, unit, objective, ridges, center, self.tolerance / unit)
        result = self.solve_step(problem)
        coef = unit * result.x[:-1]
        self.bellman = self.bellman.with_coef(coef if self.whitening is None else self.whitening @ coef)
        self.duals = result.duals
        self._measure_costs()
        return StepModel(problem, result, unit, ridge)

    def _select_rules(self) -> None:
        probes = sample_rows(self.pool.pairs, 64, self.generator, self.duals)
        bellman, tolerance = self.bellman, max(self.tolerance, self.gap_tolerance / 4)
        self.bellman = bellman.select_quadrature(probes, 0.1 * tolerance, 128, bellman.n_nodes)
        if self.bellman.n_nodes > bellman.n_nodes:
            self.pool.recompute(self.bellman)
        max_size = (
            search.OPTIONS.lattice_node_count if self.model.is_lattice else max(12, self.bellman.n_nodes // 4)
        )
        coarse = bellman.select_quadrature(
            probes, 0.5 * tolerance, 32 if self.model.noise.dim > 1 else max_size
        )
        self.coarse = coarse.select_dtype(probes, 0.1 * tolerance)

    def _replace_features(self, step_model: StepModel, new_count: int, max_count: int) -> BellmanOperator:
        """Add the best of some random candidates, prune to ``max_count``, and update the others."""
        pool, bellman, generator = self.pool, self.bellman, self.generator
        basis: Any = bellman.basis
        importance = compute_importance(pool.rows, self.duals, bellman.coef / step_model.unit)
        guide = build_guide(self.model, pool.pairs, self.duals, importance, generator)
        candidates = basis.propose(max(400, min(10 * new_count, 2000 + new_count)), guide, generator)
        if hasattr(basis, "nudge"):
            flow = compute_net_flow(bellman, pool.pairs, self.duals, self.initial_states)
            bellman = bellman.with_coef(bellman.coef, basis.nudge(*flow, bellman.coef, guide))
        return replace_features(
            bellman,
            candidates,
            pool.pairs,
            lambda priced, _: self._compute_objective_coefficients(priced),
            step_model,
            new_count,
            max_count,
        )


def _measure_cost_range(model: Model, pairs: Tensor) -> float:
    """The scale to which the weights may grow. A cost that is constant but for rounding needs none."""
    for sample in (pairs, model.switches.points[:, : model.pairs.dim]):
        costs = model.compute_outcomes(sample, 8).cost
        if costs.std() > 1e-12 * costs.abs().mean():
            return float(costs.std())
    return 1e-6 * float(costs.abs().mean()) or 1e-30
