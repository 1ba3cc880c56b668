"""A search for a value function on a grid, whose slack can have a local minimum in every cell."""

from typing import cast

import torch
from torch import Generator, Tensor

from .._tensors import apply_in_batches, draw_uniform, find_distinct
from ..basis import GridBasis
from ..bellman import BellmanOperator
from ..mdp.model import Model
from .actions import ActionSearch
from .boundaries import select_lowest
from .options import OPTIONS

_BATCH_SIZE = 2**13


def find_greedy_pairs(bellman: BellmanOperator, states: Tensor) -> Tensor:
    search = ActionSearch(bellman, OPTIONS.cell_refinement_count)
    return torch.cat(
        [states, apply_in_batches(search.find_actions, _BATCH_SIZE if states.is_cpu else 2**17, states)], 1
    )


def search_cells(bellman: BellmanOperator, generator: Generator) -> Tensor:
    """A pair of low slack in each cell, and on each kink of the model that a line through a cell meets.

    A table can fit a narrow basin in one cell and miss it in the next, so no basin points to another.
    """
    model, basis = bellman.model, cast(GridBasis, bellman.basis)
    pairs = find_greedy_pairs(bellman, _sample_cells(basis, generator))
    # Most kinks do not move with the other coordinates, so many lines meet the same states.
    lines = pairs[draw_uniform(generator, len(pairs)).argsort()[: OPTIONS.max_cell_line_count]]
    roots = [_find_kinks(model, lines, axis)[0][:, : model.d] for axis in basis.continuous_axes_]
    if len(states := torch.cat([pairs[:0, : model.d], *roots])):
        keys = ((states - model.states.low) / model.states.scale * 2**30).round()
        states = states[find_distinct(keys.unique(dim=0, return_inverse=True)[1])[0]]
        pairs = torch.cat([pairs, find_greedy_pairs(bellman, states)])
    if ActionSearch(bellman, 0).is_exhaustive:
        return pairs
    costs = bellman.compute_q_values(pairs)
    for axis in range(model.d, model.pairs.dim):
        candidates, rows = _find_kinks(model, pairs, axis)
        if len(rows):
            pairs, costs = select_lowest(pairs, costs, candidates, bellman.compute_q_values(candidates), rows)
    return pairs


def _find_kinks(model: Model, x: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    """The pairs on a root along ``axis`` under the median noise, and the row of ``x`` for each."""
    switches, pairs, rows = model.switches, [x[:0]], [x.new_zeros(0, dtype=torch.long)]
    columns = switches.tracer.may_be_discontinuous | ~switches.tracer.is_staircase
    for start in range(0, len(x) * bool(columns.any()), _BATCH_SIZE):
        batch = x[start : start + _BATCH_SIZE]
        points = torch.cat([batch, switches.median_latent.expand(len(batch), -1)], 1)
        axes = torch.full((len(batch),), axis, device=x.device)
        roots = switches.find_roots(points, axes, columns, OPTIONS.max_root_step_count)
        pairs.append(switches.get_points_at_roots(points, axes, roots)[:, 1, : x.shape[1]])
        rows.append(start + roots.line)
    return torch.cat(pairs), torch.cat(rows)


def _sample_cells(basis: GridBasis, generator: Generator) -> Tensor:
    """A random state in each cell. A third of the coordinates lie on a knot, where the slack has a kink."""
    axes = basis.continuous_axes_
    ends = [(knots[:-1], knots[1:]) if j in axes else (knots, knots) for j, knots in enumerate(basis.knots_)]
    low, high = (torch.cartesian_prod(*side).view(-1, len(ends)) for side in zip(*ends, strict=True))
    return low.lerp(high, (1.5 * draw_uniform(generator, *low.shape) - 0.25).clamp(0, 1))
