"""Optimal costs of small problems by value iteration, as independent references for tests and benchmarks.

Everything here uses only the public members of an MDP. It calls neither ``expected_cost`` nor
``quadrature``, and has its own quadrature rules, so it shares no error with skalp.
"""

import functools
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from scipy import sparse, stats

import skalp

_BATCH_SIZE = 2**18
_MAX_ITERATIONS = 200_000


@dataclass(frozen=True)
class Solution:
    #: The optimal cost from the initial state.
    optimum: float
    #: The optimal cost from states shaped (..., d).
    value: Callable[[np.ndarray], np.ndarray]
    #: Called without arguments, the mean cost per period of the optimal policy in the long run.
    long_run_cost: Callable[[], float] | None = None


def solve_on_lattice(mdp, n_nodes=200):
    """Solve a problem whose states and actions are integers; exact if the noise is discrete."""
    if not (mdp.state_space.integer.all() and mdp.action_space.integer.all()):
        raise ValueError(
            "state_space and action_space must be integer; use solve_by_interpolation otherwise."
        )
    return solve_by_interpolation(mdp, n_nodes=n_nodes)


def solve_by_interpolation(mdp, n_points=201, n_actions=101, n_nodes=200):
    """Solve a problem of one or two dimensions on a grid, interpolating linearly in each.

    ``n_points`` and ``n_actions`` count the grid points of a continuous coordinate, one number for all or
    one for each; integer coordinates keep every value. ``n_nodes`` is for each continuous noise.
    The error falls with the square of the spacing.
    """
    axes = _build_axes(mdp.state_space, n_points)
    states = _build_grid(axes)
    state_indices, actions = _enumerate_feasible_pairs(
        mdp, states, _build_grid(_build_axes(mdp.action_space, n_actions))
    )
    costs, transitions = _tabulate_outcomes(mdp, states[state_indices], actions, axes, n_nodes)
    first_pair_indices = np.searchsorted(state_indices, np.arange(len(states)))

    def compute_action_values(values):
        return costs + mdp.discount * (transitions @ values)

    values = _find_fixed_point(
        lambda v: np.minimum.reduceat(compute_action_values(v), first_pair_indices),
        np.zeros(len(states)),
        mdp.discount,
        1e-10,
    )
    initial_distribution = _compute_initial_distribution(mdp, axes)

    def compute_long_run_cost():
        best_indices = np.lexsort((compute_action_values(values), state_indices))[first_pair_indices]
        return float(
            _compute_stationary_distribution(transitions[best_indices], initial_distribution)
            @ costs[best_indices]
        )

    return Solution(
        float(initial_distribution @ values),
        functools.partial(_interpolate, axes, values),
        compute_long_run_cost,
    )


def solve_perishable(mdp, step=None, *, extrapolate=True, order_limit=20, n_nodes=1000):
    """Solve a ``PerishableInventory`` of lifetime 2, in three to five dimensions, on a grid of this step.

    Only the two stocks depend on the demand; the outstanding orders only shift. So the expectation is
    one small matrix, applied to every pipeline at once. With ``extrapolate``, a second grid of twice the
    step cancels the leading error, which is quadratic in the step. By default the step is 0.25 in three
    dimensions and 0.5 in more.

    Stocks, orders and the domain of ``value`` are limited to ``order_limit``. The default is exact for
    demand of at most 10 per period, since no more than 20 units can be sold within a lifetime.
    """
    if mdp.lifetime != 2 or not 3 <= mdp.dim <= 5:
        raise ValueError(
            f"Expected lifetime=2 and 3 <= dim <= 5, not lifetime={mdp.lifetime}, dim={mdp.dim}."
        )
    step, upper_limit = step or (0.25 if mdp.dim == 3 else 0.5), min(mdp.max_order, order_limit)
    axes, values = _solve_perishable_on_grid(mdp, step, upper_limit, n_nodes)
    grids = [(axes, values)]
    if extrapolate:
        coarse_axes, coarse = _solve_perishable_on_grid(mdp, 2 * step, upper_limit, n_nodes)
        at_coarse = values.reshape([len(axis) for axis in axes])[(slice(None, None, 2),) * mdp.dim]
        grids.append((coarse_axes, (at_coarse.ravel() - coarse) / 3))
    return Solution(
        float(sum(_compute_initial_distribution(mdp, axes) @ values for axes, values in grids)),
        lambda states: sum(_interpolate(*grid, states) for grid in grids),
    )


def _solve_perishable_on_grid(mdp, step, upper_limit, n_nodes):
    oldest, amounts = _build_axis(-mdp.max_order, upper_limit, step), _build_axis(0, upper_limit, step)
    axes = [oldest] + [amounts] * (mdp.dim - 1)
    stocks = np.pad(_build_grid(axes[:2]), [(0, 0), (0, mdp.dim - 2)])
    stock_costs, transitions = _tabulate_outcomes(mdp, stocks, np.zeros((len(stocks), 1)), [oldest], n_nodes)
    order_costs, _ = _tabulate_outcomes(mdp, stocks[[0] * len(amounts)], amounts[:, None], [oldest], n_nodes)
    order_costs = torch.from_numpy(order_costs - order_costs[0])
    # Under a backlog only the total stock matters, so nearly half of the rows repeat.
    transitions = transitions.toarray()
    _, unique_indices, inverse_indices = np.unique(
        transitions.round(11), axis=0, return_index=True, return_inverse=True
    )
    transitions = torch.from_numpy(mdp.discount * transitions[unique_indices])
    pipelines_per_batch = max(1, _BATCH_SIZE // (len(transitions) * len(amounts)))

    def apply_bellman(values):
        next_values = (
            torch.from_numpy(values).view(len(oldest), -1, len(amounts)) + order_costs / mdp.discount
        )
        min_values = torch.empty(next_values.shape[1], len(transitions), dtype=next_values.dtype)
        for batch, out in zip(
            next_values.split(pipelines_per_batch, 1), min_values.split(pipelines_per_batch), strict=True
        ):
            torch.amin(batch.permute(1, 2, 0).contiguous() @ transitions.T, 1, out=out)
        return (min_values.T.contiguous().numpy()[inverse_indices] + stock_costs[:, None]).ravel()

    return axes, _find_fixed_point(apply_bellman, np.zeros(math.prod(map(len, axes))), mdp.discount, 1e-6)


def solve_lost_sales(mdp):
    """Solve a ``LostSalesInventory`` with integer demand and ``lead_time >= 2``, up to millions of states.

    Only the stock and the next delivery depend on the demand, so one small matrix serves every pipeline.
    """
    axes = _build_axes(mdp.state_space, 0)
    shape, leading_coordinates = [len(axis) for axis in axes], _build_grid(axes[:2])
    states = np.pad(leading_coordinates, ((0, 0), (0, len(axes) - 2)))
    costs, transitions = _tabulate_outcomes(mdp, states, np.zeros((len(states), 1)), axes[:1], 0)
    transitions = transitions.toarray()

    def apply_bellman(values):
        next_values = (transitions @ values.reshape(shape[0], -1)).reshape(len(states), -1, shape[-1])
        return (costs[:, None] + mdp.discount * next_values.min(2)).ravel()

    values = _find_fixed_point(apply_bellman, np.zeros(math.prod(shape)), mdp.discount, 1e-6)
    return Solution(
        float(_compute_initial_distribution(mdp, axes) @ values),
        functools.partial(_interpolate, axes, values),
    )


def discretize_noise(noise, n_nodes=200):
    """Outcomes (q, m) and their probabilities (q,); for continuous noise, evenly spaced in normal score."""
    if noise is None:
        return np.zeros((1, 1)), np.ones(1)
    if isinstance(noise, skalp.Scenarios):
        return noise.values, noise.probabilities
    if isinstance(noise, list | tuple):
        nodes, weights = zip(*(discretize_noise(part, n_nodes) for part in noise), strict=True)
        return _build_grid([x[:, 0] for x in nodes]), _build_grid(weights).prod(1)
    if hasattr(noise, "cov"):
        nodes, weights = discretize_noise([stats.norm()] * noise.dim, n_nodes)
        variances, directions = np.linalg.eigh(noise.cov)
        return noise.mean + nodes * np.sqrt(variances.clip(0)) @ directions.T, weights
    if hasattr(noise, "pmf"):
        nodes = np.arange(noise.ppf(1e-13), noise.isf(1e-13) + 1)
        weights = noise.pmf(nodes)
    else:
        scores = np.linspace(-6, 6, n_nodes)
        nodes, weights = noise.ppf(stats.norm.cdf(scores)), stats.norm.pdf(scores)
    return nodes[:, None], weights / weights.sum()


def _find_fixed_point(apply_bellman, values, discount, tolerance):
    """Iterate until MacQueen's bounds on the fixed point are ``tolerance`` apart, relative to its size."""
    horizon = discount / (1 - discount)
    for _ in range(_MAX_ITERATIONS):
        improved = apply_bellman(values)
        change = improved - values
        min_offset, max_offset = horizon * change.min(), horizon * change.max()
        values = improved + (min_offset + max_offset) / 2
        if max_offset - min_offset <= tolerance * np.abs(values).max():
            return values
    raise RuntimeError(f"Value iteration did not converge in {_MAX_ITERATIONS} iterations.")


def _compute_stationary_distribution(transitions, weights):
    transposed = transitions.T.tocsr()
    for _ in range(_MAX_ITERATIONS):
        # Damped by one half, so that a periodic chain also converges.
        previous, weights = weights, (weights + transposed @ weights) / 2
        if np.abs(weights - previous).sum() < 1e-11:
            return weights
    raise RuntimeError(f"The state distribution did not converge in {_MAX_ITERATIONS} iterations.")


def _enumerate_feasible_pairs(mdp, states, candidates):
    """The actions of every state, state by state, and the index of the state that each belongs to."""
    s = torch.from_numpy(states)
    shape = (len(states), *candidates.shape)
    actions = torch.from_numpy(candidates).expand(shape)
    if (limits := mdp.action_limits(s)) is not None:
        low, high = (torch.as_tensor(v, dtype=s.dtype).expand(shape[0], shape[2])[:, None] for v in limits)
        is_integer = mdp.action_space.integer
        actions = actions.clamp(
            torch.where(is_integer, low.ceil(), low), torch.where(is_integer, high.floor(), high)
        )
    is_feasible = mdp.action_space.contains(actions)
    if (sums := mdp.action_sums(s)) is not None:
        matrix, capacity = (torch.as_tensor(part, dtype=s.dtype) for part in sums)
        matrix = torch.atleast_2d(matrix)
        is_feasible &= (actions @ matrix.T <= capacity.expand(len(s), len(matrix))[:, None] + 1e-9).all(-1)
    if not is_feasible.any(1).all():
        raise ValueError("Some state of the grid has no feasible action on the grid.")
    return is_feasible.nonzero()[:, 0].numpy(), actions[is_feasible].numpy()


def _tabulate_outcomes(mdp, states, actions, axes, n_nodes):
    """Each pair's expected cost, and the weight that its next state puts on each point of the grid."""
    nodes, weights = discretize_noise(mdp.noise, n_nodes)
    costs, transitions, batch_size = [], [], max(1, _BATCH_SIZE // len(nodes))
    for start in range(0, len(states), batch_size):
        s, a = (torch.from_numpy(rows[start : start + batch_size, None]) for rows in (states, actions))
        s, a, w = (x.expand(len(s), len(nodes), -1) for x in (s, a, torch.from_numpy(nodes)))
        costs.append(mdp.cost(s, a, w).numpy() @ weights)
        next_states = mdp.transition(s, a, w).flatten(0, 1).numpy()[:, : len(axes)]
        mean = sparse.kron(sparse.eye_array(len(s)), weights[None], format="csr")
        transitions.append(mean @ _build_interpolation_matrix(axes, next_states))
    return np.concatenate(costs), sparse.vstack(transitions, format="csr")


def _build_interpolation_matrix(axes, points):
    """The sparse matrix that maps values on the grid to values at ``points``."""
    sides = []
    for axis, x in zip(axes, points.T, strict=True):
        position = (x - axis[0]) / (axis[1] - axis[0] if len(axis) > 1 else 1)
        if not (np.abs(position - position.clip(0, len(axis) - 1)) < 1e-6).all():
            raise ValueError(f"A state lies outside the grid's range from {axis[0]} to {axis[-1]}.")
        position = position.clip(0, len(axis) - 1)
        below = position.astype(int)
        fraction = position - below
        above = [(np.minimum(below + 1, len(axis) - 1), fraction)] if fraction.any() else []
        sides.append([(below, 1 - fraction), *above])
    shape = [len(axis) for axis in axes]
    corners = list(itertools.product(*sides))
    columns = np.stack([np.ravel_multi_index([index for index, _ in corner], shape) for corner in corners], 1)
    corner_weights = np.stack([math.prod(fraction for _, fraction in corner) for corner in corners], 1)
    row_starts = np.arange(len(points) + 1) * len(corners)
    return sparse.csr_array(
        (corner_weights.ravel(), columns.ravel(), row_starts), (len(points), math.prod(shape))
    )


def _interpolate(axes, values, states):
    states = np.asarray(states, dtype=float)
    return (_build_interpolation_matrix(axes, states.reshape(-1, len(axes))) @ values).reshape(
        states.shape[:-1]
    )


def _compute_initial_distribution(mdp, axes):
    if not isinstance(mdp.initial_state, str):
        starts = np.asarray(mdp.initial_state, dtype=float).reshape(-1, len(axes))
        return _build_interpolation_matrix(axes, starts).mean(0)
    points, box = _build_grid(axes), mdp.state_space
    on_face = ((points == box.low.numpy()) | (points == box.high.numpy())) & ~box.integer.numpy()
    weights = 0.5 ** on_face.sum(1) * box.contains(points)
    return weights / weights.sum()


def _build_axes(box, counts):
    sides = zip(
        box.low.tolist(), box.high.tolist(), box.integer, np.broadcast_to(counts, box.dim), strict=True
    )
    return [
        _build_axis(low, high, 1) if is_integer or low == high else np.linspace(low, high, count)
        for low, high, is_integer, count in sides
    ]


def _build_axis(low, high, step):
    intervals = (high - low) / step
    if abs(intervals - round(intervals)) > 1e-9:
        raise ValueError(f"A step of {step} does not divide the range from {low} to {high}.")
    return np.linspace(low, high, round(intervals) + 1)


def _build_grid(axes):
    return np.stack([grid.ravel() for grid in np.meshgrid(*axes, indexing="ij")], 1)
