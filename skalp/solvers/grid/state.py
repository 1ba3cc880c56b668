"""The iterations of the grid solver."""

import math
from typing import cast

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from ..._tensors import sample_rows
from ...basis import GridBasis
from ...bellman import BellmanOperator, create_operator
from ...search.cells import find_greedy_pairs, search_cells
from ...search.multistart import run_multistart
from ...tables import iterate_values
from ...tables.tables import Kernel, Tables
from ..base import Solution, Task
from .options import OPTIONS


class GridState:
    """``values``, ``margins`` and ``occupancy`` have an entry for each vertex. Errors are per period."""

    def __init__(self, task: Task) -> None:
        self.task, self.model, self.criterion = task, task.model, task.model.criterion
        self.basis, self.node_count, self.iteration_count = cast(GridBasis, task.basis), 8, 0
        self.initial_states = self.model.get_initial_points(1024, task.generator)
        self.vertices = self.basis.get_vertices()
        self.values, self.margins = (
            torch.zeros_like(self.vertices[:, 0]),
            torch.zeros_like(self.vertices[:, 0]),
        )
        if task.warm_start and (previous := task.warm_start.alp.bellman).basis.is_interpolated:
            self.values = previous.value_function(task.warm_start.model.states.project(self.vertices))
        #: The estimated width of the bounds.
        self.gap = math.inf

    @property
    def bellman(self) -> BellmanOperator:
        return create_operator(self.model, self.basis, self.values, self.node_count)

    @property
    def relative_gap(self) -> float:
        return self.gap / max(abs(float(self.bellman.compute_values(self.initial_states).mean())), 1e-100)

    @property
    def evaluations_per_vertex(self) -> float:
        """Of the model, in one pass over the bisected grid."""
        model = self.model
        action_count = model.actions.box.n_points if model.actions.box.n_points <= 64 else 25 * model.k
        node_count = model.estimate_rule_memory(self.node_count, None) + 2
        return 2 ** len(self.basis.continuous_axes_) * action_count * node_count

    def fit_margins(self) -> Solution:
        """Solve on the current grid, measure its errors at the midpoints, and solve with margins for them."""
        self._iterate_policies()
        bellman, bisected, axes = self.bellman, self.basis.bisect(), self.basis.continuous_axes_
        pairs = find_greedy_pairs(bellman, bisected.get_vertices())
        backups = bellman.compute_q_values(pairs, checked=True).view(bisected.shape)
        at_vertices = tuple(slice(None, None, 2 if j in axes else 1) for j in range(self.model.d))
        interpolated = self.basis.values(pairs[:, None, : self.model.d], backups[at_vertices].flatten())
        errors = interpolated.view(bisected.shape) - backups
        required = OPTIONS.overshoot_factor * errors.relu() + OPTIONS.undershoot_factor * errors.abs()
        self.interpolation_errors = required + (-errors).relu() * (2 / 3)

        self.pairs = pairs.view(*bisected.shape, -1)[at_vertices].flatten(0, -2)
        finer = bellman.with_quadrature(4 * self.node_count)
        quadrature_errors = (finer.compute_q_values(self.pairs) - backups[at_vertices].flatten()).abs()
        quadrature_margins = _dilate(quadrature_errors.view(self.basis.shape), axes).flatten()
        self.margins = _dilate(required, axes)[at_vertices].flatten() + quadrature_margins
        self._evaluate_policy()
        interpolation_gap = float(
            self.occupancy @ _dilate(self.interpolation_errors, axes)[at_vertices].flatten()
        )
        self.quadrature_gap = float(self.occupancy @ quadrature_margins)
        self.gap = interpolation_gap + self.quadrature_gap
        return self._build_solution(pairs[:0], 0.0)

    @property
    def can_improve(self) -> bool:
        """Whether :meth:`refine` can narrow the gap."""
        has_errors = any(errors.any() for errors in self._measure_intervals().values())
        return self._needs_finer_rule or (has_errors and self.quadrature_gap < 0.95 * self.gap)

    @property
    def _needs_finer_rule(self) -> bool:
        is_significant = self.quadrature_gap > OPTIONS.quadrature_fraction * self.gap
        return is_significant and self.node_count < OPTIONS.max_node_count

    def _measure_intervals(self) -> dict[int, Tensor]:
        """For each continuous axis, the weighted error of each interval that can be bisected."""
        axes, shape, indicators = self.basis.continuous_axes_, self.basis.shape, {}
        weights = (self.occupancy + OPTIONS.uniform_weight * self.occupancy.mean()).view(shape)
        for j in axes:
            midpoints = tuple(slice(int(i == j), None, 2 if i in axes else 1) for i in range(self.model.d))
            edge_weights = weights.narrow(j, 0, shape[j] - 1) + weights.narrow(j, 1, shape[j] - 1)
            errors = (self.interpolation_errors[midpoints] * edge_weights).movedim(j, 0)
            knots = self.basis.knots_[j]
            is_wide = knots.diff() > OPTIONS.min_interval * (knots[-1] - knots[0]) + 1e-13 * knots.abs().max()
            indicators[j] = errors.reshape(shape[j] - 1, -1).sum(1) * is_wide
        return indicators

    def refine(self, max_vertex_count: float) -> None:
        """Bisect the intervals of largest error per added vertex, or enlarge the quadrature rule."""
        axes, shape, vertex_count = self.basis.continuous_axes_, self.basis.shape, len(self.values)
        if self._needs_finer_rule:
            self.node_count, max_vertex_count = 2 * self.node_count, max_vertex_count / 2
        errors = torch.cat(list(self._measure_intervals().values()))
        growth = torch.cat(
            [torch.full_like(errors[: shape[j] - 1], math.log1p(0.7 / shape[j])) for j in axes]
        )
        order = (errors / growth).argsort(descending=True)
        is_marked = growth[order].cumsum(0) <= math.log(
            min(OPTIONS.growth_factor, max(max_vertex_count / vertex_count, 1.1))
        )
        is_marked &= errors[order].cumsum(0) - errors[order] < OPTIONS.marked_fraction * errors.sum()
        is_marked[0] = errors.any()
        marks = is_marked[order.argsort()].split([shape[j] - 1 for j in axes])
        previous, self.basis = self.basis, self.basis.bisect(dict(zip(axes, marks, strict=True)))
        self.vertices = self.basis.get_vertices()
        self.values, self.margins = (
            previous.values(self.vertices[:, None], v)[:, 0] for v in (self.values, self.margins / 2)
        )

    def eliminate_violations(self) -> tuple[Solution, bool]:
        """Solve, search for violated constraints, and raise the margins of their cells."""
        self._iterate_policies()
        bellman, generator = self.bellman, self.task.generator
        finer = bellman.with_quadrature(4 * self.node_count)
        pairs = search_cells(bellman, generator)
        pairs = pairs[bellman.compute_slack(pairs).argsort()]
        found = run_multistart(
            bellman.with_quadrature(min(self.node_count, 32)),
            [pairs[:256]] * 2,
            OPTIONS.search_start_count,
            generator,
        )
        pairs = torch.cat([found, pairs[: max(len(pairs) // 4, 256)]])
        violations = -finer.compute_finite_slack(pairs)
        violation = max(float(violations.max()), 0)
        solution = self._build_solution(pairs[violations.argsort(descending=True)[:512]], violation)

        indices, weights = self.basis.locate(pairs[:, : self.model.d])
        increases = OPTIONS.violation_factor * violations.relu()[:, None] * (weights > 0)
        self.margins += torch.zeros_like(self.margins).scatter_reduce_(
            0, indices.flatten(), increases.flatten(), "amax"
        )
        negligible_gap = (
            OPTIONS.negligible_gap * abs(solution.record["objective"]) * (not self.task.has_gap_target)
        )
        tolerance = OPTIONS.violation_fraction * max(self.gap, negligible_gap)
        return solution, self.criterion.compute_total(violation) <= tolerance

    def _iterate_policies(self) -> None:
        """Policy iteration on the costs less the margins, until the margins cover what it leaves."""
        for iteration in range(OPTIONS.max_policy_iteration_count):
            bellman = self.bellman
            self.pairs = find_greedy_pairs(bellman, self.vertices)
            shortfall = float((self.margins / 2 - bellman.compute_slack(self.pairs)).max())
            if iteration and self.criterion.compute_total(shortfall) <= 0.05 * min(
                self.gap, float(self.values.std(correction=0))
            ):
                return
            self._evaluate_policy()
            if self.task.deadline.has_expired:
                return

    def _evaluate_policy(self) -> None:
        """The values of ``pairs`` under the costs less the margins, and their occupancy."""
        model, bellman, size, costs, blocks = self.model, self.bellman, len(self.values), [], []
        for x in self.pairs.split(max(bellman.batch_size // 2, 1)):
            outcomes = bellman.compute_outcomes(x, checked=True)
            indices, weights = self.basis.locate(outcomes.states)
            entries = (
                part.flatten().cpu().numpy() for part in (weights * outcomes.weights[..., None], indices)
            )
            blocks.append(
                sparse.csr_array((*entries, indices[0].numel() * np.arange(len(x) + 1)), (len(x), size))
            )
            blocks[-1].sum_duplicates()
            blocks[-1].eliminate_zeros()
            costs.append(outcomes.cost)
        matrix = sparse.vstack(blocks, format="csr")
        indices, weights = self.basis.locate(self.initial_states)
        initial = torch.zeros_like(self.values).index_put_(
            (indices.flatten(),), weights.flatten() / len(weights), accumulate=True
        )
        tables = Tables.from_chain(
            self.criterion, Kernel(matrix, model.device), torch.cat(costs) - self.margins, initial
        )
        for iterate in iterate_values(tables, self.values, self.task.deadline):
            self.values = iterate.values + self.criterion.compute_total(iterate.min_slack)
            if self.task.deadline.has_expired:
                break

        distribution, occupancy, transposed = initial.cpu().numpy(), np.zeros(size), matrix.T
        for period in range(horizon := min(self.criterion.get_truncation_horizon(0.05), 128)):
            occupancy, distribution = (
                occupancy + self.criterion.get_weight(period) * distribution,
                transposed @ distribution,
            )
        occupancy += self.criterion.compute_total(self.criterion.get_weight(horizon)) * distribution
        self.occupancy = self.values.new_tensor(occupancy).clamp(min=0)

    def _build_solution(self, low_pairs: Tensor, violation: float) -> Solution:
        bellman, self.iteration_count = self.bellman, self.iteration_count + 1
        objective = float(bellman.compute_values(self.initial_states).mean())
        record = {
            "n_features": len(self.values),
            "objective": objective,
            "lower_estimate": objective - self.criterion.compute_total(violation),
            "upper_estimate": objective + self.gap,
        }
        visited = sample_rows(self.pairs, 1024, self.task.generator, self.occupancy)
        weights = torch.nn.functional.pad(
            torch.full_like(visited[:, 0], 1 / len(visited)), (0, len(low_pairs))
        )
        max_tolerance = max(self.gap, OPTIONS.min_gap * abs(objective)) / 4
        return Solution(
            bellman, torch.cat([visited, low_pairs]), weights, record, max_tolerance=max_tolerance
        )


def _dilate(table: Tensor, axes: list[int]) -> Tensor:
    """The maximum over each entry and its neighbours along ``axes``, diagonal ones included."""
    for j in axes:
        index = torch.arange(table.shape[j], device=table.device)
        before, after = (table.index_select(j, (index + step).clamp(0, len(index) - 1)) for step in (-1, 1))
        table = torch.maximum(table, torch.maximum(before, after))
    return table
