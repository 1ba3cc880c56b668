"""Searches for the minimum slack when every coordinate is an integer.

The slack then has many shallow local minima, at which local descent stops. Simulated annealing locates the
basins; best-first neighbourhood search finds the minimum in each.
"""

import numpy as np
import torch
from torch import Generator, Tensor

from .._tensors import draw_integers, draw_uniform
from ..bellman import BellmanOperator
from ..mdp.model import Model
from .options import OPTIONS

#: The target acceptance rate of uphill moves at each step.
_ANNEALING_SCHEDULE = np.geomspace(0.4, 0.04, 160).tolist()


def has_short_sides(model: Model) -> bool:
    """Whether the pairs form a lattice that annealing can cross."""
    return model.pairs.n_points ** (1 / model.pairs.dim) <= OPTIONS.max_annealed_side


def anneal(bellman: BellmanOperator, x: Tensor, slack: Tensor, generator: Generator) -> tuple[Tensor, Tensor]:
    """The lowest pair that each of these independent chains visits, and its slack.

    Each chain adapts its own temperature, since the scale of the slack varies over the space.
    """
    model, best, min_slack = bellman.model, x, slack
    changes = (bellman.compute_slack(_draw_neighbours(model, x, generator)) - slack).abs()
    temperature = 0.3 * changes.nanmedian().expand(len(x))
    for target_rate in _ANNEALING_SCHEDULE:
        moved = _draw_neighbours(model, x, generator)
        proposed = bellman.compute_slack(moved)
        is_accepted = proposed <= slack - temperature * draw_uniform(generator, len(x)).log()
        temperature = temperature * (0.4 * (proposed > slack) * (target_rate - is_accepted.to(x))).exp()
        x, slack = torch.where(is_accepted[:, None], moved, x), torch.where(is_accepted, proposed, slack)
        best, min_slack = torch.where((slack < min_slack)[:, None], x, best), torch.minimum(slack, min_slack)
    return best, min_slack


def search_best_first(
    bellman: BellmanOperator, x: Tensor, move_count: int, result_count: int, generator: Generator
) -> Tensor:
    """The lowest pairs found by expanding neighbours of the lowest so far. None is evaluated twice."""
    model, iteration_count = bellman.model, OPTIONS.best_first_iteration_count
    hash_weights = draw_uniform(generator, model.pairs.dim)  # A large lattice would overflow an index.
    visited, keys, slack = x[:0], x[:0, 0], x[:0, 0]
    for iteration in range(iteration_count + 1):
        if iteration:
            lowest = slack.topk(min(len(slack), 100 + len(slack) // 8), largest=False).indices
            ranks = (len(lowest) * draw_uniform(generator, move_count // iteration_count) ** 2).long()
            x = _draw_neighbours(model, visited[lowest[ranks]], generator)
        key, order = (x * hash_weights).sum(1).sort()
        is_new = (key.diff(prepend=key[:1] - 1) > 0) & ~torch.isin(key, keys)
        if is_new.any():
            x = x[order[is_new]]
            visited, keys = torch.cat([visited, x]), torch.cat([keys, key[is_new]])
            slack = torch.cat([slack, bellman.compute_slack(x)])
    model.require_finite(visited, slack)
    return visited[slack.topk(min(result_count, len(visited)), largest=False).indices]


def _draw_neighbours(model: Model, x: Tensor, generator: Generator) -> Tensor:
    """Move up to three coordinates, by one each or, on a long side, by more."""
    n, space = len(x), model.pairs
    axes = draw_integers(generator, space.dim, n, 3)
    signs = 2 * draw_integers(generator, 2, n, 3) - 1
    signs = signs * (draw_uniform(generator, n, 3) < x.new_tensor([1, 0.8, 0.3]))
    steps = ((space.width[axes] / 32).clamp(min=1) ** draw_uniform(generator, n, 1) ** 2).round()
    return model.project(x.scatter_add(1, axes, signs * steps))
