"""Batched root finding for switching functions along lines."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

#: The bracket width at convergence, relative to the central quarter of the grid.
_TOLERANCE = 5e-14
_MAX_ITERATIONS = 60


class Roots(NamedTuple):
    """One entry for each crossing. The branch changes between ``left`` and ``right``."""

    line: Tensor
    left: Tensor
    right: Tensor
    #: The root by linear interpolation, which is exact for an affine switching function.
    estimate: Tensor
    #: Which switching functions cross, (root_count, c).
    has_crossed: Tensor


def get_branches(values: Tensor, is_staircase: Tensor) -> Tensor:
    """A label for the branch that each value selects: even on a level, and odd between two levels."""
    return torch.where(is_staircase, values.floor() + values.ceil(), values.sign())


def find_roots(
    evaluate: Callable[[Tensor, Tensor], Tensor],
    grid: Tensor,
    is_integer: Tensor,
    is_staircase: Tensor,
    rounding: Tensor,
    max_steps: int,
) -> Roots:
    """Bracket each change of branch between neighbours of the sorted ``grid`` (line_count, g).

    ``evaluate(line, t)`` gives the switching functions (n, c) at the positions ``t`` of those lines. On
    lines marked ``is_integer`` ``t`` is an integer. A staircase is resolved for ``max_steps`` on each side
    of the middle of the grid. Subdividing for one function exposes the others, so a narrow interval is
    found if any function crosses inside or beside it. A function that stays within ``rounding``
    (line_count, c) of zero over a wide bracket does not cross there.
    """
    line, center_index = torch.arange(len(grid), device=grid.device), grid.shape[1] // 2
    values = evaluate(line.repeat_interleave(grid.shape[1]), grid.flatten()).unflatten(0, grid.shape)
    middle = torch.where(is_staircase, values[:, center_index].nan_to_num(0, 0, 0).floor(), 0)
    window = torch.where(is_staircase, max_steps + 0.5, torch.inf)
    half_width = grid.shape[1] // 8
    points, scales = grid, grid[:, center_index + half_width] - grid[:, center_index - half_width]
    max_bracket_count = len(grid) * (4 * max_steps + 2 * len(is_staircase))
    converged = []
    for iteration in range(_MAX_ITERATIONS + 1):
        center = middle[line, None]
        branches = get_branches(values.clamp(center - window, center + window), is_staircase)
        is_zero = values.abs() < rounding[line, None]
        is_flat = (
            is_zero[:, 1:] & is_zero[:, :-1] & (points.diff(dim=1) > 1e-9 * scales[line, None])[..., None]
        )
        has_crossed = (branches.diff(dim=1).abs() > 0) & ~is_flat
        row, index = has_crossed.any(2).nonzero()[:max_bracket_count].unbind(1)
        ends = row[:, None], torch.stack([index, index + 1], 1)
        line, has_crossed = line[row], has_crossed[row, index]
        (left, right), values = points[ends].unbind(1), values[ends]

        # Later functions may be discontinuous at the root of the first, so the secant step uses the first.
        column = has_crossed.byte().argmax(1) if len(row) else row
        at_column = column[:, None, None].expand(-1, 2, 1)
        first, last = values.gather(2, at_column)[..., 0].unbind(1)
        level = (branches[ends].gather(2, at_column)[..., 0].mean(1) / 2).round() * is_staircase[column]
        fraction = ((level - first) / (last - first)).nan_to_num(0.5).clamp(0, 1)
        estimate = torch.lerp(left, right, fraction)

        tolerance = _TOLERANCE * scales[line] + 1e-15 * torch.maximum(left.abs(), right.abs())
        is_active = (right - left > torch.where(is_integer[line], 1, tolerance)) & (
            iteration < _MAX_ITERATIONS
        )
        converged.append([part[~is_active] for part in (line, left, right, estimate, has_crossed)])
        if not is_active.any():
            break
        # The nearest two points close the bracket of an affine function, the next two converge superlinearly
        # on a smooth one, and the midpoint on any.
        width, on_integers = right - left, is_integer[line, None]
        near = torch.where(is_integer[line], 0.51, 0.3 * tolerance)
        far = width * (width / scales[line]).sqrt().nan_to_num(1).clamp(max=1 / 8)
        inner = estimate[:, None] + torch.stack([-far, -near, near, far, (left + right) / 2 - estimate], 1)
        inner = (
            torch.where(on_integers, inner.round(), inner).clamp(left[:, None], right[:, None]).sort(1).values
        )
        line, values = line[is_active], values[is_active]
        points = torch.cat([left[:, None], inner, right[:, None]], 1)[is_active]
        inner_values = evaluate(line.repeat_interleave(5), points[:, 1:-1].flatten()).unflatten(0, (-1, 5))
        values = torch.cat([values[:, :1], inner_values, values[:, 1:]], 1)
    return Roots(*map(torch.cat, zip(*converged, strict=True)))


def group_by_line(line: Tensor, positions: Tensor, line_count: int) -> Tensor:
    """The ``positions`` of each line in a row, padded with infinity: (line_count, r)."""
    line, order = line.sort(stable=True)
    rank = torch.arange(len(line), device=line.device) - torch.searchsorted(line, line)
    table = positions.new_full((line_count, int(rank.max()) + 1 if len(line) else 0), torch.inf)
    return table.index_put((line, rank), positions[order])
