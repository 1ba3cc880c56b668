"""Local minimization of the slack from a batch of pairs."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Generator, Tensor

from .._tensors import draw_integers, draw_uniform, sample_rows
from ..bellman import BellmanOperator
from ..mdp.model import Model
from ..optimize.lbfgs import ProjectedLBFGS
from .boundaries import find_boundary_pairs, get_boundary_axes, select_lowest


def minimize_locally(
    bellman: BellmanOperator, x: Tensor, step_counts: Sequence[int], generator: Generator
) -> tuple[Tensor, Tensor]:
    """Local minima near ``x`` and their slacks, by whichever moves the model allows.

    ``step_counts`` has the length of each phase; only the lowest third of the pairs enter the next one. A
    continuous model gets one gradient descent of the total length.
    """
    model = bellman.model
    if model.continuity.is_global:
        return _descend(bellman, x, step_counts)
    x, slack = x.clone(), bellman.compute_slack(x)
    rows = torch.arange(len(x), device=x.device)

    def accept_if_lower(moved: Tensor, moved_slack: Tensor) -> None:
        is_lower = moved_slack < slack[rows]
        x[rows[is_lower]], slack[rows[is_lower]] = moved[is_lower], moved_slack[is_lower]

    # A minimum that converges slowly needs one long descent, before random moves can leave its branch.
    if not model.is_lattice:
        accept_if_lower(*_descend(bellman, x, step_counts))
    for count in step_counts:
        if model.pairs.n_integer:
            accept_if_lower(*_descend_across_lattice(bellman, x[rows], count))
        accept_if_lower(*search_randomly(bellman, x[rows], slack[rows], count // 2 + 1, generator))
        if get_boundary_axes(model):
            accept_if_lower(*_search_boundaries(bellman, x[rows], slack[rows], count // 4 + 1, generator))
        if not model.is_lattice:
            accept_if_lower(*_descend(bellman, x[rows], [count // 2 + 1]))
        rows = rows[slack[rows].topk(-(-len(rows) // 3), largest=False, sorted=False).indices]
    return x, slack


def search_randomly(
    bellman: BellmanOperator, x: Tensor, slack: Tensor, step_count: int, generator: Generator
) -> tuple[Tensor, Tensor]:
    """Search without gradients: each step accepts the best of three random moves, if it is lower."""
    move_count, rows = 3, torch.arange(len(x), device=x.device)
    for _ in range(step_count):
        moved = _draw_moves(bellman.model, x.repeat(move_count, 1), generator)
        lowest, index = bellman.compute_slack(moved).nan_to_num(torch.inf).view(move_count, -1).min(0)
        is_lower = lowest < slack
        x = torch.where(is_lower[:, None], moved.view(move_count, *x.shape)[index, rows], x)
        slack = torch.where(is_lower, lowest, slack)
    return x, slack


def _draw_moves(model: Model, x: Tensor, generator: Generator) -> Tensor:
    """Change one or two coordinates, by any amount or to a value where discontinuities are common."""
    space, n = model.pairs, len(x)
    first, second = (draw_integers(generator, space.dim, n, 1) for _ in range(2))
    kind, size = draw_uniform(generator, n, 1), draw_uniform(generator, n, 1) ** 2
    sign = 2 * draw_integers(generator, 2, n, 2) - 1

    def get_step_size(axis: Tensor) -> Tensor:
        integer_step = (0.4 * space.width[axis] * size**3).round().clamp(min=1)
        return torch.where(space.integer[axis], integer_step, 0.5 * space.width[axis] * 1e-4**size)

    value = x.gather(1, first) + sign[:, :1] * get_step_size(first)
    value = torch.where(kind < 0.08, torch.where(sign[:, :1] > 0, space.high[first], space.low[first]), value)
    value = torch.where(kind < 0.03, 0.0, value)
    value = torch.where(kind < 0.01, x.gather(1, second), value)
    x = x.scatter(1, first, value)
    return model.project(x.scatter_add(1, second, (kind > 0.55) * sign[:, 1:] * get_step_size(second)))


def _search_boundaries(
    bellman: BellmanOperator, x: Tensor, slack: Tensor, step_count: int, generator: Generator
) -> tuple[Tensor, Tensor]:
    """Try each discontinuity along a random coordinate. A random move first lets it follow an oblique one."""
    model = bellman.model
    boundary_axes = torch.tensor(get_boundary_axes(model), device=x.device)
    for _ in range(step_count):
        moved = torch.where(draw_uniform(generator, len(x), 1) < 0.5, x, _draw_moves(model, x, generator))
        axes = sample_rows(boundary_axes, len(x), generator)
        pairs, rows = find_boundary_pairs(model, moved, axes, model.switches.draw_latent(len(x), generator))
        # A step function has many discontinuities, of which a sample is enough.
        chosen = draw_uniform(generator, len(rows) // 3).argsort()[: 2 * len(x) + 256]
        pairs, rows = (part.unflatten(0, (-1, 3))[chosen].flatten(0, 1) for part in (pairs, rows))
        if len(rows):
            x, slack = select_lowest(x, slack, pairs, bellman.compute_slack(pairs), rows)
    return x, slack


def _descend(bellman: BellmanOperator, x: Tensor, step_counts: Sequence[int]) -> tuple[Tensor, Tensor]:
    """L-BFGS on the continuous coordinates, with successive halving of the batch."""
    model, space = bellman.model, bellman.model.pairs
    optimizer = ProjectedLBFGS(
        bellman.compute_slack_and_gradient, space.project, model.to_relative(x), space.width * ~space.integer
    )
    z, slack, rows = optimizer.x.clone(), optimizer.value.clone(), torch.arange(len(x), device=x.device)
    min_batch_size = 48 if x.is_cpu else 2**13  # A smaller batch takes as long.
    total_count, interval = sum(step_counts), min(4 + space.dim // 3, 10, step_counts[0])
    for completed_count in range(0, total_count, interval):
        previous = optimizer.value
        optimizer.run(min(interval, total_count - completed_count))
        z[rows], slack[rows] = optimizer.x, optimizer.value
        if len(rows) > min_batch_size:
            kept = _select_promising(previous, optimizer.value, max(len(rows) // 2, min_batch_size))
            rows, optimizer = rows[kept], optimizer.select_rows(kept)
    return model.to_absolute(z), slack


def _select_promising(previous: Tensor, slack: Tensor, count: int) -> Tensor:
    """Indices of the lowest slacks, and of the lowest when extrapolated over three more intervals.

    The slack alone would favour the many pairs that have converged in the policy's own wide basin over those
    that are still descending into a deeper one.
    """
    best_indices = slack.topk(count // 8, largest=False, sorted=False).indices
    forecast = (slack - 3 * (previous - slack)).index_fill_(0, best_indices, -torch.inf)
    return forecast.topk(count, largest=False, sorted=False).indices


def _descend_across_lattice(bellman: BellmanOperator, x: Tensor, step_count: int) -> tuple[Tensor, Tensor]:
    """L-BFGS on the continuous relaxation, using the tangent plane at the nearest lattice point.

    It follows directions that no move along one or two coordinates can, and the model sees only integers.
    """
    model, space = bellman.model, bellman.model.pairs
    best, min_slack = model.to_relative(x).clone(), torch.full_like(x[:, 0], torch.inf)

    def evaluate(z: Tensor) -> tuple[Tensor, Tensor]:
        rounded = space.project(z)
        slack, gradient = bellman.compute_slack_and_gradient(rounded)
        # In place, so that a CUDA graph replays these updates too.
        best.copy_(torch.where((slack < min_slack)[:, None], rounded, best))
        min_slack.copy_(torch.fmin(slack, min_slack))
        return slack + ((z - rounded) * gradient).sum(1) / 2, gradient

    clamp = partial(torch.clamp, min=space.low, max=space.high)
    ProjectedLBFGS(evaluate, clamp, best, space.width, initial_step_size=0.2).run(step_count)
    return model.to_absolute(best), min_slack
