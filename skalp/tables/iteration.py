"""Solving the Bellman equation on tables: value iteration while it contracts fast, then policy iteration.

With the residual ``r = T V − V``, the solution lies between ``V + min r / (1 − γ)`` and
``V + max r / (1 − γ)`` (Puterman 1994, section 6.6), so the iterations end when those two meet.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from scipy.sparse import linalg
from torch import Tensor

from ..clock import Deadline
from .tables import Tables


@dataclass(frozen=True)
class IterationOptions:
    #: The relative width at which to stop, and the relative span of the residual that rounding can leave.
    tolerance: float = 1e-9
    rounding: float = 1e-14
    max_iteration_count: int = 500
    #: An iteration applies T until the span falls by this factor. If that takes more than the second number
    #: of sweeps, the chain mixes slowly, and the later iterations solve each policy's linear system.
    span_reduction: float = 1e-3
    max_sweep_count: int = 128
    #: The memory for the Krylov basis, in entries.
    max_krylov_size: int = 2**26


OPTIONS = IterationOptions()


class Iterate(NamedTuple):
    values: Tensor
    #: The span bounds at the initial state, without their error terms.
    lower: float
    upper: float
    #: The minimum residual.
    min_slack: float
    is_converged: bool


def iterate_values(tables: Tables, values: Tensor, deadline: Deadline) -> Iterator[Iterate]:
    """Iterates from ``values``, up to one that has converged. ``deadline`` only shortens each iteration."""
    iterate, residuals = _evaluate(tables, values)
    is_mixing_fast = True
    for iteration in range(1, OPTIONS.max_iteration_count + 1):
        if is_mixing_fast:
            target_width = OPTIONS.span_reduction * (iterate.upper - iterate.lower)
            for _ in range(OPTIONS.max_sweep_count):
                if (
                    iterate.is_converged
                    or iterate.upper - iterate.lower <= target_width
                    or deadline.has_expired
                ):
                    break
                iterate, residuals = _evaluate(tables, iterate.values + residuals)
            else:
                is_mixing_fast = False
        else:
            policy_tables = tables.restrict(tables.find_greedy_actions(iterate.values))
            iterate, residuals = _evaluate(
                tables, iterate.values + _solve_policy_system(policy_tables, residuals)
            )
        yield iterate._replace(is_converged=iterate.is_converged or iteration == OPTIONS.max_iteration_count)
        if iterate.is_converged:
            return


def _evaluate(tables: Tables, values: Tensor) -> tuple[Iterate, Tensor]:
    residuals = tables.apply_bellman(values) - values
    # An invalid state takes the residual of a valid one, which leaves the extremes unchanged.
    substitute = residuals[tables.initial_probabilities.argmax()]
    low, high = map(float, residuals.where(tables.is_valid, substitute).aminmax())
    initial_value = float(tables.initial_probabilities @ values)
    lower, upper = (initial_value + tables.criterion.compute_total(rate) for rate in (low, high))
    is_converged = upper - lower <= OPTIONS.tolerance * min(abs(lower), abs(upper))
    is_converged = is_converged or high - low <= OPTIONS.rounding * float(values.abs().max())
    return Iterate(values, lower, upper, low, is_converged), residuals


def _solve_policy_system(tables: Tables, residuals: Tensor) -> Tensor:
    """About ``(I − γP)⁻¹ residuals``. The next iteration refines it, so it need not converge."""
    size, criterion, post_decision = len(residuals), tables.criterion, tables.post_decision.view(-1)
    weight = criterion.get_weight(1)
    mask = tables.is_valid.double()
    scaled_mask, mean_weights = weight * mask, mask / mask.sum()

    def apply_transition(x: Tensor) -> Tensor:
        return tables.compute_expectations(x).index_select(0, post_decision).mul_(scaled_mask)

    def apply_system(vector: np.ndarray) -> np.ndarray:
        # The constant vector has the eigenvalue 1 − γ, so it is deflated and solved for separately.
        x = torch.from_numpy(vector).to(residuals)
        return (x - apply_transition(x) + (x @ mean_weights) * scaled_mask).cpu().numpy()

    solution, status = linalg.lgmres(
        linalg.LinearOperator((size, size), apply_system, dtype=float),
        residuals.cpu().numpy(),
        rtol=OPTIONS.span_reduction,
        atol=0,
        maxiter=20,
        inner_m=min(max(OPTIONS.max_krylov_size // size, 4), 30),
    )
    if status < 0:
        raise RuntimeError(f"LGMRES failed on a policy's linear system, with status {status}.")
    x = torch.from_numpy(solution).to(residuals)
    x += criterion.compute_total(x @ mean_weights) * scaled_mask
    for _ in range(64 if status else 1):  # Value iteration contracts even where a Krylov method stagnates.
        x = residuals + apply_transition(x)
    return x
