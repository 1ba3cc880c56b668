"""Bounds from tables of the whole problem. They need no search and no simulation.

For any V, the optimum is at least ``E V(s₀) + min (T V − V) / (1 − γ)``. A policy costs at most the same
with its own operator in place of T and the maximum in place of the minimum.
"""

import numpy as np
import torch
from torch import Tensor

from ..clock import Deadline
from ..mdp.model import Model
from ..simulation.rollout import ActionFunction
from ..tables import Tables, iterate_values
from ..tables.tabulation import unravel_points
from .result import Bounds


def certify_table_policy(tables: Tables, values: Tensor, actions: Tensor) -> Bounds:
    """Bounds from ``values`` alone, which are narrow if ``actions`` are greedy for the optimal values."""
    return _build_bounds(_bound_value(tables, values, -1), tables.restrict(actions), values)


def certify_policy(tables: Tables, model: Model, values: Tensor, policy: ActionFunction) -> Bounds | None:
    """Bounds whose upper end is the exact cost of ``policy``, or None if its actions are random."""
    if (policy_tables := _restrict_to_reachable(tables, model, policy)) is None:
        return None
    for iterate in iterate_values(policy_tables, values, Deadline()):
        policy_values = iterate.values
    return _build_bounds(_bound_value(tables, values, -1), policy_tables, policy_values)


def _bound_value(tables: Tables, values: Tensor, sign: int) -> float:
    initial_value = float(tables.initial_probabilities @ values)
    return initial_value + tables.criterion.compute_total(tables.measure_residual(values, sign))


def _build_bounds(lower: float, policy_tables: Tables, policy_values: Tensor) -> Bounds:
    min_cost, upper = (_bound_value(policy_tables, policy_values, sign) for sign in (-1, 1))
    residuals = (policy_tables.apply_bellman(policy_values) - policy_values)[policy_tables.is_valid]
    span = policy_tables.criterion.compute_total(float(residuals.max() - residuals.min()))
    return Bounds(
        lower,
        upper,
        policy_cost=(min_cost + upper) / 2,
        policy_cost_se=(upper - min_cost) / 6,
        lower_method="exact",
        alp_bound=lower,
        quadrature_error=max(upper - min_cost - span, 0) / 2,
    )


def _restrict_to_reachable(tables: Tables, model: Model, policy: ActionFunction) -> Tables | None:
    """Breadth-first search from the initial states, since ``policy`` may be undefined in any others."""
    actions = np.full(len(tables.is_valid), -1)
    frontier = tables.initial_probabilities.nonzero()[:, 0].cpu().numpy()
    shape, box = tuple(tables.post_decision.shape[:-1]), model.actions.box

    def query_policy(states: np.ndarray) -> np.ndarray:
        batches = torch.from_numpy(states).to(model.device).split(2**16)
        points = (unravel_points(batch, shape, model.states.low) for batch in batches)
        return torch.cat([box.index(policy(s)) for s in points]).cpu().numpy()

    while len(frontier):
        actions[frontier] = query_policy(frontier)
        frontier = tables.find_successors(frontier, actions[frontier])
        frontier = frontier[actions[frontier] < 0]
    repeated = np.resize(reached := np.flatnonzero(actions >= 0), max(len(reached), 2**16))
    if (query_policy(repeated) != actions[repeated]).any():
        return None
    table = torch.from_numpy(actions).to(model.device)
    return tables.restrict(table.clamp(min=0), table >= 0)
