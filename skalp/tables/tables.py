"""The Bellman operator of a finite problem, in post-decision form.

A *post-decision state* is what the distribution of the next state depends on: the deterministic coordinates
of the next state, and a row of each random component's transition matrix. Expectations of V are taken for
all of them at once, one component at a time, and each pair then looks its own up.
"""

import itertools
import math
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from .. import validity
from ..criteria import Criterion
from ..quadrature_error import combine_replicates

_BLOCK_SIZE = 2**18
#: From this fraction of nonzero entries, a dense product is faster.
_MIN_DENSITY = 0.1


class Kernel:
    """The transition matrix of one random component."""

    def __init__(self, matrix: sparse.csr_array, device: torch.device) -> None:
        self.matrix = matrix
        if matrix.nnz >= _MIN_DENSITY * math.prod(matrix.shape) and math.prod(matrix.shape) <= 2**24:
            self._tensor = torch.from_numpy(matrix.toarray()).to(device)
            return
        pointers, columns, data = (
            torch.from_numpy(part).to(device) for part in (matrix.indptr, matrix.indices, matrix.data)
        )
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sparse")
            self._tensor = torch.sparse_csr_tensor(
                pointers, columns, data, size=matrix.shape, check_invariants=False
            )

    def contract(self, values: Tensor) -> Tensor:
        """Replace the last axis of the flattened ``values`` by a new first one, the matrix's rows."""
        columns = values.view(-1, self.matrix.shape[1]).T
        return (self._tensor @ (columns[:, 0] if columns.shape[1] == 1 else columns.contiguous())).view(-1)


@dataclass(frozen=True)
class Tables:
    """States are indexed in the C order of the uncut box, and so are actions.

    The tables over pairs broadcast to the shape of ``post_decision``, (*state_shape, action_count).
    """

    criterion: Criterion
    post_decision: Tensor
    #: Infinite for an infeasible pair; and a limit on their error.
    costs: Tensor
    cost_errors: Tensor
    #: The states that count, and the probability of starting in each.
    is_valid: Tensor
    initial_probabilities: Tensor
    #: The order of the states that the kernels expect.
    state_order: Tensor
    kernels: list[Kernel]
    #: The kernels of each reference rule, whose mean is ``kernels``. Empty if those are exact sums.
    replicates: list[list[Kernel]]
    #: The error of an expectation, in mean absolute deviations.
    relative_error: float

    @classmethod
    def from_chain(cls, criterion: Criterion, kernel: Kernel, costs: Tensor, initial: Tensor) -> Tables:
        """The tables of a Markov chain with these ``costs`` and ``initial`` probabilities."""
        states, is_valid = (
            torch.arange(len(costs), device=costs.device),
            torch.ones_like(costs, dtype=torch.bool),
        )
        kernels, costs = [kernel], costs[:, None]
        return cls(criterion, states[:, None], costs, 0 * costs, is_valid, initial, states, kernels, [], 0.0)

    def compute_expectations(self, values: Tensor, kernels: list[Kernel] | None = None) -> Tensor:
        """``E values(s')`` for each post-decision state."""
        values = values.index_select(0, self.state_order)
        for kernel in kernels or self.kernels:
            values = kernel.contract(values)
        return values

    def apply_bellman(self, values: Tensor) -> Tensor:
        """The minimum over the actions of ``c + γ E values(s')``; ``values`` itself in invalid states."""
        expectations = self.compute_expectations(values)
        minima = torch.cat([q.amin(1) for q in self._iterate_q_values(self.costs, expectations)])
        return minima.where(self.is_valid, values)

    def find_greedy_actions(self, values: Tensor) -> Tensor:
        expectations = self.compute_expectations(values)
        return torch.cat([q.argmin(1) for q in self._iterate_q_values(self.costs, expectations)])

    def restrict(self, actions: Tensor, is_valid: Tensor | None = None) -> Tables:
        """The tables of the policy that takes ``actions``, on a set of states that it never leaves."""
        shape = self.post_decision.shape
        post_decision, costs, errors = (
            table.expand(shape).gather(-1, actions.long().view(*shape[:-1], 1))
            for table in (self.post_decision, self.costs, self.cost_errors)
        )
        is_valid = self.is_valid if is_valid is None else is_valid
        return replace(self, post_decision=post_decision, costs=costs, cost_errors=errors, is_valid=is_valid)

    def measure_residual(self, values: Tensor, sign: int) -> float:
        """For ``sign=-1`` a lower bound on ``apply_bellman(values) − values``, and for 1 an upper bound.

        It holds in every valid state, and includes rounding and the errors of the noise's tables.
        """
        valid_values = values[self.is_valid]
        # Twice the mean excess over the minimum bounds the mean absolute deviation.
        excess, rounding = values - valid_values.min(), validity.SLACK_ROUNDING
        perturbed = values + sign * rounding * values.abs()
        if not self.replicates:
            expectations = self.compute_expectations(perturbed + sign * 2 * self.relative_error * excess)
        else:
            mean, errors = combine_replicates(self.compute_expectations(excess, k) for k in self.replicates)
            std = (self.compute_expectations(excess.square()) * (1 + rounding) - mean.square()).relu().sqrt()
            errors += self.relative_error * torch.fmin(2 * mean.abs(), std)  # The square may overflow.
            expectations = self.compute_expectations(perturbed) + sign * errors
        costs = torch.add(self.costs, self.cost_errors, alpha=sign)
        minima = torch.cat([q.amin(1) for q in self._iterate_q_values(costs, expectations)])
        residuals = minima[self.is_valid] - valid_values + sign * rounding * valid_values.abs()
        return float(residuals.max() if sign > 0 else residuals.min())

    def find_successors(self, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """The states that can follow any of these pairs. It retraces :meth:`compute_expectations`."""
        pairs = torch.from_numpy(states * self.post_decision.shape[-1] + actions).to(self.costs.device)
        index = np.unique(self.post_decision.view(-1)[pairs].cpu().numpy()).astype(np.int64)
        sizes = [len(self.state_order)]
        for kernel in self.kernels:
            sizes.append(sizes[-1] // kernel.matrix.shape[1] * kernel.matrix.shape[0])
        for size, kernel in reversed(list(zip(sizes[1:], self.kernels, strict=True))):
            row_count, column_count = kernel.matrix.shape
            rows, rest = np.divmod(index, size // row_count)
            selected = kernel.matrix[rows]
            index = np.unique(rest.repeat(np.diff(selected.indptr)) * column_count + selected.indices)
        return self.state_order[torch.from_numpy(index).to(self.costs.device)].long().cpu().numpy()

    def _iterate_q_values(self, costs: Tensor, expectations: Tensor) -> Iterator[Tensor]:
        """Blocks (state_count, action_count) of ``c + γ E V(s')`` that fit in the cache, in order."""
        shape = self.post_decision.shape
        for block in _iterate_blocks(shape, _BLOCK_SIZE if costs.is_cpu else 2**26):
            index = self.post_decision[block]
            next_values = expectations.index_select(0, index.reshape(-1)).view(index.shape)
            yield self.criterion.compute_backup(costs.expand(shape)[block], next_values).reshape(
                -1, shape[-1]
            )


def _iterate_blocks(shape: torch.Size, max_size: int) -> Iterator[tuple]:
    """Indices of consecutive blocks that do not split the last axis."""
    axis = next((i for i in range(len(shape) - 1) if math.prod(shape[i + 1 :]) <= max_size), len(shape) - 2)
    step = max(max_size // math.prod(shape[axis + 1 :]), 1)
    for *leading, start in itertools.product(*map(range, shape[:axis]), range(0, shape[axis], step)):
        yield *leading, slice(start, start + step)
