"""The bundle solver's search for violated constraints."""

import torch
from torch import Tensor

from ... import validity
from ..._tensors import draw_uniform, sample_rows
from ...bellman import BellmanOperator
from ...policies import GreedyPolicy
from ...samplers.base import EnergyWithGradient
from ...search import options as search
from ...search.local import minimize_locally
from ...search.multistart import run_multistart, sample_starting_pairs
from ...search.strategies import is_enumerable, sort_by_slack
from ...simulation.rollout import roll_out
from ..base import Task, run_sampler
from .options import OPTIONS


class SeparationOracle:
    """Keeps trajectories of the greedy policy and the last iteration's minima, and searches from them."""

    def __init__(self, task: Task, pairs: Tensor) -> None:
        assert task.settings.sampler is not None
        self.model, self.generator, self.sampler = task.model, task.generator, task.settings.sampler
        self.deadline = task.deadline
        self.trajectory_states = self.model.draw_initial_states(OPTIONS.trajectory_count, self.generator)
        self.visited, self._minima = pairs, pairs[:0]

    def retain_minima(self, pairs: Tensor) -> None:
        """Start the next search from ``pairs`` too."""
        self._minima = pairs

    def advance_trajectories(self, bellman: BellmanOperator) -> None:
        """Continue the trajectories. Random restarts make them sample the occupancy measure."""
        model, generator, states, policy = (
            self.model,
            self.generator,
            self.trajectory_states,
            GreedyPolicy(bellman),
        )
        period_count, deadline = min(6 + model.d, 40), self.deadline.take_fraction(0.15)
        restart_rate = max(model.criterion.compute_rate(1.0), 0.02)
        is_restarted = draw_uniform(generator, period_count, len(states), 1) < restart_rate
        initial_states = model.draw_initial_states(len(states), generator)
        noise, visited = model.draw_noise(generator, period_count, len(states)), []

        def restart(s: Tensor, period: int) -> Tensor:
            return torch.where(is_restarted[period], initial_states, s)

        for step in roll_out(
            model, lambda s, _: policy(s), states, noise, restart=restart, is_stationary=True
        ):
            visited.append(step.pairs)
            if deadline.has_expired:
                break
        self.trajectory_states, self.visited = restart(step.next_states, len(visited) - 1), torch.cat(visited)

    def find_minima(
        self,
        bellman: BellmanOperator,
        pooled_pairs: Tensor,
        duals: Tensor,
        temperature: float,
        chain_count: int,
        global_start_count: int,
        is_growing: bool,
    ) -> Tensor:
        """Run the sampler and minimize from its points; then search globally, unless that has no starts."""
        model, generator = self.model, self.generator
        seeds = [sample_rows(pooled_pairs, chain_count, generator, duals), self.visited, pooled_pairs]
        starts = sample_starting_pairs(model, max(chain_count - len(self._minima), 8), seeds, generator)
        energy = EnergyWithGradient(bellman.compute_energy, bellman.compute_slack_and_gradient)
        points = run_sampler(
            self.sampler, energy, model.pairs, model.to_relative(starts), temperature, generator
        )
        found = torch.cat([model.to_absolute(points), self._minima])
        if not is_enumerable(model, chain_count):
            # While V is inaccurate, long descents end in corners whose constraints say little about the rest.
            step_counts = [5, 7] if model.continuity.is_global and is_growing else [7, 9]
            found = minimize_locally(bellman, found, step_counts, generator)[0]
        bellman = bellman.with_quadrature(max(bellman.n_nodes, validity.MIN_SEARCH_NODE_COUNT), bellman.dtype)
        if is_enumerable(model, max(chain_count, global_start_count)):
            return torch.cat(
                [found, sort_by_slack(bellman, model.all_pairs)[: search.OPTIONS.candidate_count]]
            )
        if global_start_count:
            return torch.cat([found, run_multistart(bellman, seeds, global_start_count, generator)])
        return found
