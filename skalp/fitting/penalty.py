"""The penalty: a second value function, fitted for the hindsight bound alone.

That bound holds for any V, and is tight if the slack is constant wherever plans can cheaply go. The ALP must
bound the slack everywhere, which spends its features on unreachable states. This regression penalizes each
violation by how often it is visited, and adds features where the slack varies most.
"""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Generator, Tensor
from torch.nn.functional import pad

from .._tensors import compute_gradient, draw_normal, draw_uniform, sample_rows
from ..bellman import BellmanOperator
from ..optimize.quantile import solve_quantile_step
from ..policies import GreedyPolicy
from ..search.local import minimize_locally
from ..search.multistart import sample_starting_pairs, select_distinct_minima
from ..simulation.plans import PlanningProblem
from ..simulation.rollout import ActionFunction, roll_out
from ..solvers.base import Solution
from ..solvers.growth import build_guide, compute_importance, replace_features
from ..solvers.step_model import StepModel, build_step_problem


@dataclass(frozen=True)
class PenaltyOptions:
    #: The total penalty on violations along paths: one pair in this many may be violated.
    path_violation_penalty: float = 40
    #: The same at the deepest local minima anywhere, which only must not attract the plans.
    minimum_violation_penalty: float = 0.05
    #: The fraction of the sample on the policy's paths. The rest is on hindsight plans.
    path_fraction: float = 0.7
    plan_count: int = 128
    #: Early iterations need rare states to grow features for them. Later ones weigh them as the bound does.
    exploration_decay: float = 0.9
    min_exploration_scale: float = 0.35
    ridge: float = 0.6
    center_decay: float = 0.97
    #: The weight of the residuals, against the duals, in choosing the states for new features.
    residual_weight: float = 0.85
    retained_pair_count: int = 2000


OPTIONS = PenaltyOptions()


class PenaltyRegression:
    """Each iteration draws a new sample of pairs, regresses on it, and may replace some features."""

    def __init__(self, alp: Solution, previous: BellmanOperator | None, generator: Generator) -> None:
        self.model, self.generator = model, _ = alp.bellman.model, generator
        #: The current features, and a cheaper operator for the last solution.
        self.bellman = self.coarse = (previous or alp.bellman).with_model(model)
        self.solution, self.coef_norm = replace(alp, bellman=self.bellman), float(alp.bellman.coef.norm())
        self.horizon = min(model.criterion.get_truncation_horizon(0.2), 60) + min(model.d, 100)
        self.exploration_scale = 1.0 if previous is None else OPTIONS.min_exploration_scale
        self.local_minima = sample_rows(alp.pairs, 1000, generator, alp.weights)
        self.planned_pairs = self.local_minima[:0]
        self.pair_std = self.local_minima.std(0) + 0.01 * model.pairs.width

    def iterate(self, policy: ActionFunction, new_count: int, max_count: int) -> None:
        """Without new features the sample is larger, which leaves fewer violations between its pairs."""
        bellman, last, generator = self.bellman, self.solution.bellman, self.generator
        n = min((25 if new_count else 100) * max(len(bellman.coef), 200), 4 * 10**7 // len(bellman.coef))
        probes = sample_rows(self.solution.pairs, 64, generator, self.solution.weights)
        coarse = last.with_quadrature(min(last.n_nodes, 8 if self.model.noise.dim == 1 else 32))
        self.coarse = coarse.select_dtype(probes, 0.01 * float(last.compute_slack(probes).std()))
        visited = self._sample_paths(policy, round(OPTIONS.path_fraction * n))
        decayed_scale = OPTIONS.exploration_decay * self.exploration_scale
        self.exploration_scale = max(decayed_scale, OPTIONS.min_exploration_scale)
        self._update_local_minima(visited)
        pairs = torch.cat([visited, self._sample_plans(policy, n - len(visited)), self.local_minima])
        penalties = torch.full_like(pairs[:, 0], OPTIONS.path_violation_penalty / n)
        penalties[n:] = OPTIONS.minimum_violation_penalty / len(self.local_minima)

        def get_objective(_: BellmanOperator, rows: Tensor) -> Tensor:
            return rows[: len(visited)].mean(0)

        slack = last.compute_finite_slack(visited[:1000])
        unit = max(float(slack.quantile(0.7) - slack.quantile(0.1)), 1e-12 * float(slack.abs().max()), 1e-100)
        costs, rows = bellman.build_constraints(pairs)
        center = OPTIONS.center_decay * (bellman.coef / unit)
        ridge = OPTIONS.ridge / max(self.coef_norm / unit, 1.0) ** 2
        ridges = ridge * bellman.basis.roughness() * torch.ones_like(center)
        problem = build_step_problem(rows, costs, unit, get_objective(bellman, rows), ridges, center, 0.05)
        result = solve_quantile_step(problem, penalties)
        self.bellman = bellman = bellman.with_coef(unit * result.x[:-1])
        kept = torch.multinomial(result.duals[:n] + 1e-30, OPTIONS.retained_pair_count, generator=generator)
        weights = pad(torch.full_like(costs[: len(kept)], 1 / len(kept)), (0, len(self.local_minima)))
        self.solution = Solution(bellman, torch.cat([pairs[kept], self.local_minima]), weights)
        if new_count:
            slack = (costs - rows @ bellman.coef)[: len(visited)] / unit
            residuals = pad((slack - slack.median()).abs().clamp(1e-9, 500), (0, len(pairs) - len(visited)))
            weights = torch.lerp(result.duals, residuals / residuals.sum(), OPTIONS.residual_weight)
            importance = compute_importance(rows, result.duals, result.x[:-1])
            candidates = self._propose_features(pairs, weights, importance)
            step_model = StepModel(problem, result, unit, ridge)
            self.bellman = replace_features(
                bellman, candidates, pairs, get_objective, step_model, new_count, max_count
            )

    def _propose_features(self, pairs: Tensor, weights: Tensor, importance: Tensor) -> Any:
        """The basis's own candidates, and some with knots at these pairs, along the Q-value's gradient."""
        bellman, model, generator = self.bellman, self.model, self.generator
        basis: Any = bellman.basis
        guide = build_guide(model, pairs, weights, importance, generator)
        x = sample_rows(pairs, 300, generator, weights)
        both = torch.cat([x, model.project(x + 0.3 * self.pair_std * draw_normal(generator, *x.shape))])
        with torch.enable_grad():
            s = both[:, : model.d].clone().requires_grad_()
            value_gradients = compute_gradient(bellman.value_function(s), s)
        slack_gradients = bellman.compute_slack_and_gradient(model.to_relative(both))[1][:, : model.d]
        gradients, nearby_gradients = (value_gradients + slack_gradients).chunk(2)
        directions = gradients.where(draw_uniform(generator, len(x), 1) < 0.5, gradients - nearby_gradients)
        at_knots = basis.bent_at(x[:, : model.d], directions, guide, generator)
        return basis.propose(400, guide, generator).join(at_knots)

    def _sample_paths(self, policy: ActionFunction, count: int) -> Tensor:
        """Greedy pairs on paths with action noise. Costly states are rare, so they are oversampled."""
        model, generator, scale = self.model, self.generator, self.exploration_scale
        starts = model.draw_initial_states(-(-4 * count // self.horizon), generator)
        action_noise = 1.3 * scale * draw_uniform(generator, len(starts), 1) * self.pair_std[model.d :]

        def get_actions(s: Tensor, _: int) -> Tensor:
            return model.actions.clamp(s, policy(s) + action_noise * draw_normal(generator, len(s), model.k))

        noise = model.draw_noise(generator, self.horizon, len(starts))
        s = torch.cat([step.states for step in roll_out(model, get_actions, starts, noise)])
        periods = torch.arange(self.horizon).to(s).repeat_interleave(len(starts))
        values = self.coarse.compute_values(s)
        excess = values - values.median()
        priorities = 1 + scale * (excess.relu() / excess.abs().median()).nan_to_num(0.0, 1.0)
        s = s[
            torch.multinomial(
                model.criterion.get_weight(periods / 2) * priorities, count, generator=generator
            )
        ]
        return torch.cat([s, GreedyPolicy(self.coarse, 0)(s)], 1)

    def _update_local_minima(self, visited: Tensor) -> None:
        model, generator = self.model, self.generator
        starts = sample_starting_pairs(model, 512, [self.local_minima, visited], generator)
        x = torch.cat([minimize_locally(self.coarse, starts, [7, 9], generator)[0], self.local_minima])
        self.local_minima = x[
            select_distinct_minima(model, x, self.coarse.compute_finite_slack(x), 1500, 0.05)
        ]

    def _sample_plans(self, policy: ActionFunction, count: int) -> Tensor:
        """Pairs on the hindsight plans of the last four iterations, which visit any reachable minimum."""
        model, generator, split = self.model, self.generator, OPTIONS.plan_count * 13 // 16
        starts = model.draw_initial_states(OPTIONS.plan_count, generator)
        problem = PlanningProblem(
            self.coarse, starts, model.draw_noise(generator, self.horizon, len(starts)), 0.0
        )
        policy_plans = problem.select_paths(slice(split)).build_policy_plans(policy)
        restarts = problem.select_paths(slice(split, None)).build_restart_plans(self.local_minima, generator)
        pairs = problem.compute_pairs(problem.create_optimizer(torch.cat([policy_plans, restarts])).run(15).x)
        self.planned_pairs = pairs = torch.cat([pairs, self.planned_pairs])[: 4 * len(pairs)]
        order = torch.randperm(max(count, len(pairs)), generator=generator, device=generator.device)
        return pairs[order[:count] % len(pairs)]
