"""Minimizing ``c + γ E V(s')`` over the actions of each state."""

import torch
from torch import Tensor

from .._tensors import F64
from ..bellman import BellmanOperator
from ..optimize.lbfgs import ProjectedLBFGS
from .boundaries import find_boundary_pairs, get_boundary_axes, select_lowest

_MAX_ENUMERATED_ACTION_COUNT = 64
_INITIAL_GRID_SIZE = 9


class ActionSearch:
    """A few integer actions are enumerated. Otherwise a coarse grid is refined ``refinement_count`` times."""

    def __init__(self, bellman: BellmanOperator, refinement_count: int) -> None:
        self.bellman, self.model, self.refinement_count = bellman, bellman.model, refinement_count
        self.feasible, box = self.model.actions, self.model.mdp.action_space
        # Sum constraints exclude most of a lattice, so it may then be larger.
        limit = _MAX_ENUMERATED_ACTION_COUNT * (16 if self.feasible.has_sums else 1)
        self.is_exhaustive = box.n_points <= limit or bellman.value_function.is_tabular
        self._is_binary = (box.integer & (box.width == 1)).tolist()
        self._grid = self.feasible.box.lattice() if self.is_exhaustive else self._build_initial_grid()

    def find_actions(self, s: Tensor) -> Tensor:
        states, grid = s[:, None].expand(-1, len(self._grid), -1), self._grid.expand(len(s), -1, -1)
        if self.is_exhaustive:
            return self._enumerate(states, grid)
        grid = self.feasible.to_absolute(states, grid)
        # An interpolated V puts minima on kinks, which a parabola or a gradient misses.
        if self.bellman.basis.is_interpolated or not self.model.continuity.covers_actions:
            return self._search_without_gradients(s, grid)
        costs = self._compute_costs(s, grid)
        if self.model.k == 1:
            return self._refine_grid(s, grid[..., 0], costs)
        return self._descend(s, _select_best(grid, costs)[0])

    def _build_initial_grid(self) -> Tensor:
        """The relative actions that are tried first."""
        box, k = self.feasible.box, self.model.k
        if k <= 2:
            side = torch.linspace(0, 1, _INITIAL_GRID_SIZE if k == 1 else 4, dtype=F64)
            fractions = torch.cartesian_prod(*[side] * k).view(-1, k)
        else:
            fractions = torch.cat([torch.quasirandom.SobolEngine(k).draw(8, dtype=F64), torch.ones(1, k)])
        grid = box.low + fractions.to(box.low) * box.width
        return torch.where(box.integer, grid.round(), grid)

    def _compute_costs(self, s: Tensor, actions: Tensor) -> Tensor:
        pairs = torch.cat([s[:, None].expand(-1, actions.shape[1], -1), actions], 2)
        return self.bellman.compute_q_values(pairs.flatten(0, 1)).view(actions.shape[:2])

    def _enumerate(self, states: Tensor, actions: Tensor) -> Tensor:
        if not self.feasible.is_limited:
            return _select_best(actions, self._compute_costs(states[:, 0], actions))[0]
        is_feasible = self.feasible.contains(states, actions)
        costs = self.bellman.compute_q_values(torch.cat([states, actions], 2)[is_feasible])
        costs = torch.full_like(actions[..., 0], torch.inf).masked_scatter(is_feasible, costs)
        return _select_best(actions, costs)[0]

    def _refine_grid(self, s: Tensor, grid: Tensor, costs: Tensor) -> Tensor:
        """One continuous action: successive grids, each centred on the vertex of a parabola fit."""
        low, high = grid[:, :1], grid[:, -1:]
        spacing, offsets = (high - low) / (_INITIAL_GRID_SIZE - 1), torch.arange(-2, 3, device=s.device)
        a = _find_vertex(grid, costs, spacing)
        for _ in range(self.refinement_count):
            spacing = spacing / 4
            grid = (a.clamp(low + 2 * spacing, high - 2 * spacing) + spacing * offsets).clamp(low, high)
            a = _find_vertex(grid, self._compute_costs(s, grid[..., None]), spacing)
        return a.clamp(low, high)

    def _descend(self, s: Tensor, a: Tensor) -> Tensor:
        box = self.feasible.box

        def evaluate(relative: Tensor) -> tuple[Tensor, Tensor]:
            slack, gradient = self.bellman.compute_slack_and_gradient(torch.cat([s, relative], 1))
            return slack, gradient[:, self.model.d :]

        start = self.feasible.to_relative(s, a)
        optimizer = ProjectedLBFGS(evaluate, lambda a: a.clamp(box.low, box.high), start, box.width)
        return self.feasible.to_absolute(s, optimizer.run(4 + 3 * self.refinement_count).x)

    def _search_without_gradients(self, s: Tensor, grid: Tensor) -> Tensor:
        # A fixed charge makes the zero action an isolated minimum.
        grid = torch.cat([grid, self.feasible.clamp(s, torch.zeros_like(grid[:, 0]))[:, None]], 1)
        costs = self._compute_costs(s, grid)
        best = _select_best(grid, costs)
        if self.model.continuity.covers_actions:
            return self._search_pattern(s, *best)[0]
        # A discontinuity can hide the best basin behind the second-best grid point.
        second = _select_best(grid, costs.masked_fill((grid == best[0][:, None]).all(2), torch.inf))
        a, cost = self._search_pattern(s.repeat(2, 1), *map(torch.cat, zip(best, second, strict=True)))
        a, cost = _select_best(a.view(2, len(s), -1).transpose(0, 1), cost.view(2, -1).T)

        model, x = self.model, torch.cat([s, a], 1)
        for axis in (axis for axis in get_boundary_axes(model) if axis >= model.d):  # such as price breaks
            axes = torch.full((len(s),), axis, device=s.device)
            pairs, rows = find_boundary_pairs(model, x, axes, model.switches.median_latent)
            if len(rows):
                x, cost = select_lowest(x, cost, pairs, self.bellman.compute_q_values(pairs), rows)
        return x[:, model.d :]

    def _search_pattern(self, s: Tensor, a: Tensor, cost: Tensor) -> tuple[Tensor, Tensor]:
        """Pattern search along one coordinate at a time."""
        k, box, (low, high) = self.model.k, self.feasible.box, self.feasible.get_limits(s)
        spacing = (high - low) / (_INITIAL_GRID_SIZE - 1 if k == 1 else 2)
        a, cost, rows = a.clone(), cost.clone(), torch.arange(len(s), device=s.device)
        for _ in range((self.refinement_count + 1) * min(k, 2)):
            spacing = spacing / (3 if k == 1 else 2)
            step = torch.where(box.integer, spacing.round().clamp(min=1), spacing)[rows]
            previous = cost[rows]
            a[rows], cost[rows] = self._sweep_coordinates(s[rows], a[rows], previous, step[:, None])
            if s.is_cpu and box.n_integer == k:  # A sweep of unit steps that gains nothing is the last.
                rows = rows[(cost[rows] < previous) | (step > 1).any(1)]
                if not len(rows):
                    break
        return a, cost

    def _sweep_coordinates(self, s: Tensor, a: Tensor, cost: Tensor, step: Tensor) -> tuple[Tensor, Tensor]:
        box = self.feasible.box
        offsets, axes = s.new_tensor([-2, -1, 1, 2])[:, None], torch.eye(box.dim).to(s)
        for j, axis in enumerate(axes):
            # A binary coordinate has one other value, which saves three evaluations in four.
            directions = [(1 - 2 * (a - box.low))[:, None] * axis if self._is_binary[j] else offsets * axis]
            if self.feasible.has_sums:  # Exchanges with earlier coordinates move along an active constraint.
                directions += [axis - axes[:j], axes[:j] - axis]
            moved = a[:, None] + step * torch.cat([part.expand(len(s), -1, -1) for part in directions], 1)
            moved = self.feasible.clamp(s[:, None].expand(-1, moved.shape[1], -1), moved)
            costs = torch.cat([cost[:, None], self._compute_costs(s, moved)], 1)
            a, cost = _select_best(torch.cat([a[:, None], moved], 1), costs)
        return a, cost


def _select_best(actions: Tensor, costs: Tensor) -> tuple[Tensor, Tensor]:
    cost, index = costs.min(1)
    return actions.take_along_dim(index[:, None, None], 1)[:, 0], cost


def _find_vertex(grid: Tensor, costs: Tensor, spacing: Tensor) -> Tensor:
    """The minimum of the parabola through the lowest of evenly spaced costs and its neighbours."""
    lowest = costs.argmin(1, keepdim=True)
    middle = lowest.clamp(1, grid.shape[1] - 2)
    left, center, right = costs.gather(1, middle + torch.arange(-1, 2, device=grid.device)).split(1, 1)
    curvature = left + right - 2 * center
    shift = ((left - right) / (2 * curvature)).clamp(-1, 1)
    return torch.where(curvature > 0, grid.gather(1, middle) + spacing * shift, grid.gather(1, lowest))
