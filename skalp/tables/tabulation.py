"""Evaluating each component of a model once on every point of its scope.

Tables here have one axis for each coordinate of the pair, of length one outside their scope.
"""

import math
from collections.abc import Callable, Iterator

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from .. import validity
from .._tensors import format_point
from ..mdp.model import Outcomes
from ..quadrature_error import REPLICATE_COUNT, combine_replicates
from .factorization import Component, Factorization
from .tables import Kernel, Tables

_BATCH_ELEMENT_COUNT = 2**20


def tabulate(factorization: Factorization) -> Tables:
    return _Tabulator(factorization).build_tables()


def unravel_points(indices: Tensor, shape: tuple[int, ...], low: Tensor) -> Tensor:
    """The points of a lattice of ``shape`` that starts at ``low``, from their indices in C order."""
    sizes = indices.new_tensor(shape)
    return low + indices[:, None] // (sizes.flip(0).cumprod(0).flip(0) // sizes) % sizes


def _average_kernels(kernels: list[Kernel], device: torch.device) -> Kernel:
    if len(kernels) == 1:
        return kernels[0]
    return Kernel(sum((kernel.matrix for kernel in kernels[1:]), kernels[0].matrix) / len(kernels), device)


class _Tabulator:
    def __init__(self, factorization: Factorization) -> None:
        self.factorization, self.model, self.shape = factorization, factorization.model, factorization.shape
        model = self.model
        self.is_feasible = torch.ones([1] * len(self.shape), dtype=torch.bool, device=model.device)
        if model.states.is_cut:
            self._require(frozenset(range(model.d)), lambda x: model.states.contains(x[:, : model.d]))
        self.is_valid = self.is_feasible.expand(*self.shape[: model.d], *[1] * model.k).reshape(-1)
        if model.actions.is_limited:
            scope = factorization.constraint_scope.coordinates
            self._require(scope, lambda x: model.actions.contains(*model.split(x)))

    def build_tables(self) -> Tables:
        model, factorization, state_shape = self.model, self.factorization, self.shape[: self.model.d]
        random = factorization.random_components
        deterministic = [component for component in factorization.components if component not in random]
        # Post-decision states are ordered by the last random component first, and the first output last.
        post_decision, stride = torch.zeros(self.shape, dtype=torch.int32, device=model.device), 1
        for component in reversed(deterministic):
            post_decision += stride * self._tabulate_deterministic(component)
            stride *= factorization.count_points(component.outputs)
        for _, scope in random:
            shape = self._get_shape(scope.coordinates)
            post_decision += stride * torch.arange(
                math.prod(shape), dtype=torch.int32, device=model.device
            ).view(shape)
            stride *= math.prod(shape)
        axes = [j for component in (*deterministic, *reversed(random)) for j in component.outputs]
        state_order = torch.arange(len(self.is_valid), dtype=torch.int32, device=model.device)

        by_component = [self._build_kernels(component) for component in random]
        kernels = [_average_kernels(replicates, model.device) for replicates in by_component]
        is_exact = all(factorization.is_enumerated(scope) for _, scope in random)
        replicates = [
            [each[index % len(each)] for each in by_component]
            for index in range(REPLICATE_COUNT * (not is_exact))
        ]
        rounding = validity.EXPECTATION_ROUNDING if is_exact else validity.INTERVAL_ROUNDING
        tables = Tables(
            model.criterion,
            post_decision.view(*state_shape, -1),
            *self._tabulate_costs(),
            self.is_valid,
            self._get_initial_probabilities(),
            state_order.view(state_shape).permute(axes).reshape(-1),
            kernels,
            replicates,
            max(model.noise.table_error, rounding),
        )
        self._validate(tables)
        return tables

    def _get_shape(self, coordinates: frozenset[int]) -> tuple[int, ...]:
        return tuple(size if j in coordinates else 1 for j, size in enumerate(self.shape))

    def _iterate_pairs(self, coordinates: frozenset[int], node_count: int) -> Iterator[tuple[Tensor, Tensor]]:
        """Batches of indices into the scope's table, each with a feasible pair: the model may need one."""
        model, is_feasible, device = self.model, self.is_feasible, self.model.device
        shape = np.broadcast_shapes(self._get_shape(coordinates), is_feasible.shape)
        indices = (
            torch.arange(math.prod(shape), dtype=torch.int32, device=device)
            .view(shape)
            .where(is_feasible, -1)
        )
        for j in set(range(len(shape))) - coordinates:
            indices = indices.amax(j, keepdim=True)
        batch_size = _BATCH_ELEMENT_COUNT * (1 if indices.is_cpu else 64) // (node_count * model.pairs.dim)
        for start in range(0, indices.numel(), max(batch_size, 1)):
            batch = indices.view(-1)[start : start + max(batch_size, 1)]
            if len(rows := (batch >= 0).nonzero()[:, 0]):
                yield start + rows, unravel_points(batch[rows].long(), shape, model.pairs.low)

    def _require(self, coordinates: frozenset[int], is_satisfied: Callable[[Tensor], Tensor]) -> None:
        table = self.is_feasible.new_zeros(self._get_shape(coordinates))
        for rows, x in self._iterate_pairs(coordinates, 1):
            table.view(-1)[rows] = is_satisfied(x)
        self.is_feasible = self.is_feasible & table

    def _compute_next_indices(self, component: Component, x: Tensor, seed: int) -> tuple[Tensor, Tensor]:
        """Indices (n, q) into the lattice of the component's outputs, and their probabilities."""
        model, strides = self.model, [0] * self.model.d
        w, weights = self.factorization.build_rule(component.scope, x, seed)
        states = model.evaluate_at_nodes(model.apply_transition, x, w)
        weights = weights.expand(states.shape[:2])
        model.validate_outcomes(x, Outcomes(torch.zeros_like(x[:, 0]), states, weights))
        for i, j in enumerate(component.outputs):
            strides[j] = self.factorization.count_points(component.outputs[i + 1 :])
        indices = (states - model.states.low).round() @ x.new_tensor(strides)
        return indices.where(weights != 0, 0).int(), weights

    def _tabulate_deterministic(self, component: Component) -> Tensor:
        table = self.is_feasible.new_zeros(self._get_shape(component.scope.coordinates), dtype=torch.int32)
        for rows, x in self._iterate_pairs(component.scope.coordinates, 1):
            table.view(-1)[rows] = self._compute_next_indices(component, x, 0)[0][:, 0]
        return table

    def _build_kernels(self, component: Component) -> list[Kernel]:
        count = 1 if self.factorization.is_enumerated(component.scope) else REPLICATE_COUNT
        return [self._build_kernel(component, seed) for seed in range(count)]

    def _build_kernel(self, component: Component, seed: int) -> Kernel:
        outputs, scope = component
        row_count, column_count = map(self.factorization.count_points, (scope.coordinates, outputs))
        counts, blocks = np.zeros(row_count + 1, np.int32), []
        node_count = self.factorization.count_nodes(scope)
        node_count //= 1 if self.factorization.is_enumerated(scope) else REPLICATE_COUNT
        for rows, x in self._iterate_pairs(scope.coordinates, node_count):
            columns, weights = self._compute_next_indices(component, x, seed)
            entries = (part.flatten().cpu().numpy().copy() for part in (weights, columns))
            block = sparse.csr_array(
                (*entries, columns.shape[1] * np.arange(len(x) + 1)), (len(x), column_count)
            )
            block.sum_duplicates()
            block.eliminate_zeros()
            counts[rows.cpu().numpy() + 1] = np.diff(block.indptr)
            blocks.append((block.data.copy(), block.indices.astype(np.int32)))
        data, indices = map(np.concatenate, zip(*blocks, strict=True))
        matrix = sparse.csr_array((data, indices, counts.cumsum(dtype=np.int32)), (row_count, column_count))
        return Kernel(matrix, self.model.device)

    def _tabulate_costs(self) -> tuple[Tensor, Tensor]:
        model, scope = self.model, self.factorization.cost_scope
        costs, errors = (model.pairs.low.new_zeros(self._get_shape(scope.coordinates)) for _ in range(2))
        for rows, x in self._iterate_pairs(scope.coordinates, self.factorization.cost_node_count):
            mean, error = self._compute_costs(x)
            model.require_finite(x, mean)
            costs.view(-1)[rows], errors.view(-1)[rows] = mean, error + validity.SLACK_ROUNDING * mean.abs()
        return self._flatten_actions(costs.where(self.is_feasible, torch.inf)), self._flatten_actions(errors)

    def _compute_costs(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The expected costs, and limits on their error."""
        model, scope = self.model, self.factorization.cost_scope
        if (mean := model.mdp.expected_cost(*model.split(x))) is not None:
            return mean.to(x), torch.zeros_like(x[:, 0])
        if self.factorization.is_enumerated(scope):
            w, weights = self.factorization.build_rule(scope, x, 0)
            costs = model.evaluate_at_nodes(model.apply_cost, x, w)
            mean = (costs * weights).sum(1)
            deviation = ((costs - mean[:, None]).abs() * weights).sum(1)
            return mean, max(model.noise.table_error, validity.EXPECTATION_ROUNDING) * deviation
        integrator, size = model.cost_integrator, self.factorization.select_rule_size(scope)
        mean, error = combine_replicates(
            integrator.compute_mean(x, size, seed) for seed in range(REPLICATE_COUNT)
        )
        error += model.expectation_error * integrator.compute_deviation(x, size, 0)
        return mean, error + validity.PROBABILITY_ROUNDING * model.switches.max_noise_step

    def _flatten_actions(self, table: Tensor) -> Tensor:
        state_shape, action_shape = table.shape[: self.model.d], tuple(table.shape[self.model.d :])
        action_shape = self.shape[self.model.d :] if math.prod(action_shape) > 1 else action_shape
        return table.expand(*state_shape, *action_shape).reshape(*state_shape, -1)

    def _get_initial_probabilities(self) -> Tensor:
        states, counts = self.model.initial_states, self.is_valid
        if states is not None:
            counts = torch.bincount(self.model.states.index(states), minlength=len(counts))
        return counts.double() / counts.sum()

    def _validate(self, tables: Tables) -> None:
        """The checks of the model sample the pairs. Here all of them are known."""
        model, zeros = self.model, tables.initial_probabilities * 0
        if model.actions.is_limited and (is_stuck := tables.apply_bellman(zeros).isinf()).any():
            state = unravel_points(is_stuck.nonzero()[0], self.shape[: model.d], model.states.low)
            raise ValueError(
                f"action_limits or action_sums leaves no feasible action in state {format_point(state)}."
            )
        if model.states.is_cut:  # Components that each stay in the box may together cross a cut.
            is_leaving = tables.compute_expectations((~self.is_valid).double()) != 0
            is_leaving = is_leaving[tables.post_decision] & tables.costs.isfinite()
            if is_leaving.any():
                pair = unravel_points(is_leaving.view(-1).nonzero()[0], self.shape, model.pairs.low)[0]
                raise ValueError(
                    f"transition leaves state_space: {model.format_pair(pair)} can lead across a cut."
                )
