"""Moves onto and along the discontinuities of a model, where descents and random steps never land."""

import torch
from torch import Tensor

from ..mdp.model import Model
from ..mdp.roots import Roots
from .options import OPTIONS


def get_boundary_axes(model: Model) -> list[int]:
    """The coordinates with a discontinuity, except short integer ones, which any search covers."""
    is_long = ~model.pairs.integer | (model.pairs.width > OPTIONS.max_searched_width)
    return (model.switches.is_discontinuous_along & is_long).nonzero()[:, 0].tolist()


def find_boundary_pairs(model: Model, x: Tensor, axes: Tensor, latent: Tensor) -> tuple[Tensor, Tensor]:
    """Pairs before, on and after each discontinuity along ``axes``, and the row of ``x`` for each.

    ``latent`` fixes the noise, with which a discontinuity may move.
    """
    switches, points = model.switches, torch.cat([x, latent.expand(len(x), -1)], 1)
    columns = switches.tracer.may_be_discontinuous | switches.exposes_branch
    roots = switches.find_roots(points, axes, columns, OPTIONS.max_root_step_count)
    is_discontinuity = torch.where(
        switches.is_integer[axes[roots.line], None],
        switches.tracer.may_be_discontinuous,
        switches.is_discontinuous_in_pair,
    )
    is_kept = (roots.has_crossed & is_discontinuity[:, columns]).any(1)
    roots = Roots(*(part[is_kept] for part in roots))
    pairs = switches.get_points_at_roots(points, axes, roots)[..., : x.shape[1]]
    return pairs.flatten(0, 1), roots.line.repeat_interleave(3)


def select_lowest(
    x: Tensor, values: Tensor, candidates: Tensor, scores: Tensor, rows: Tensor
) -> tuple[Tensor, Tensor]:
    """Replace each row of ``x`` by the first of its lowest ``candidates``, if that lowers its value."""
    lowest = values.scatter_reduce(0, rows, scores.nan_to_num(torch.inf), "amin")
    index = torch.arange(len(rows), device=rows.device).where(scores == lowest[rows], len(rows))
    first = torch.full_like(values, len(rows), dtype=torch.long).scatter_reduce(0, rows, index, "amin")
    is_better = lowest < values
    x = x.clone()
    x[is_better] = candidates[first[is_better]]
    return x, lowest
