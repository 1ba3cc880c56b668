"""The values of one factor of the noise at which a function changes branch."""

from enum import Enum, auto

import torch
from torch import Tensor

from .dependence import Dependence
from .roots import group_by_line
from .switches import Switches


class Scope(Enum):
    """What a factor's breakpoints depend on, which determines how often they are recomputed."""

    CONSTANT = auto()
    PAIR = auto()
    #: The pair and the nodes of earlier factors, as for a threshold on a sum.
    NODE = auto()


class BreakpointFinder:
    """Factors are integrated in ``order``. A switching function is split along its last factor."""

    def __init__(self, switches: Switches, dependence: Dependence) -> None:
        self.switches, self.dependence, self.pair_dim = switches, dependence, switches.domain.pairs.dim
        on_factor, factors = dependence.on_factor, switches.factors
        #: Which switching functions depend on several factors.
        self.is_coupled = on_factor.sum(0) > 1
        crosses_coupled = (dependence.on_factor_locally & self.is_coupled).any(1).tolist()
        self.order = sorted(
            dependence.output_on_factor.nonzero()[:, 0].tolist(),
            key=lambda j: (factors[j].size == torch.inf and crosses_coupled[j], factors[j].size),
        )
        #: For each factor, the switching functions that depend on no later one.
        self.is_last, has_later = {}, torch.zeros_like(self.is_coupled)
        for j in reversed(self.order):
            self.is_last[j], has_later = on_factor[j] & ~has_later, has_later | on_factor[j]

    def get_scope(self, j: int, is_required: Tensor, can_search_nodes: bool = True) -> Scope:
        """The narrowest scope in which the switching functions ``is_required`` (c,) are all split."""
        is_required = is_required & self.dependence.on_factor[j]
        if can_search_nodes and (is_required & self.is_last[j] & self.is_coupled).any():
            return Scope.NODE
        return (
            Scope.PAIR
            if (is_required & (self.dependence.on_pair | self.is_coupled)).any()
            else Scope.CONSTANT
        )

    def select_affine(self, j: int, is_required: Tensor) -> Tensor | None:
        """The switching functions in ``is_required`` with non-constant roots, if all are affine."""
        dependence = self.dependence
        columns = is_required & dependence.on_factor_locally[j] & (dependence.on_pair | self.is_coupled)
        return columns if (dependence.is_affine[j] & self.is_last[j])[columns].all() else None

    def solve_affine(self, j: int, x: Tensor, latent: Tensor, columns: Tensor) -> Tensor:
        """The roots (n, q, r) of affine switching functions, at the pairs ``x`` and the nodes ``latent``."""
        (n, q), ends = (len(x), latent.shape[1]), self.switches.grids[j, [3, -4]]
        latent = latent.expand(2, n, q, -1).clone()
        latent[..., j] = ends[:, None, None]
        points = torch.cat([x[:, None].expand(2, n, q, -1), latent], 3).flatten(0, 2)
        first, last = self.switches.evaluate(points, columns)[1].view(2, n, q, -1)
        has_slope = (first - last).abs() > 0
        roots = torch.lerp(ends[0], ends[1], first / (first - last).where(has_slope, 1)).where(
            has_slope, torch.inf
        )
        # Moving a discontinuity changes the mean to first order; moving a kink, only to second order.
        return roots.where(self.switches.is_discontinuous_in_noise[columns], roots.detach())

    def find_constant(self, j: int, max_steps: int, include_smooth: bool) -> Tensor:
        """The breakpoints (r,) that depend on neither the pair nor another factor."""
        tracer, dependence = self.switches.tracer, self.dependence
        columns = dependence.on_factor[j] & ~dependence.on_pair & ~self.is_coupled
        columns = columns & (tracer.may_be_discontinuous | ~tracer.is_staircase | include_smooth)
        point = torch.cat([self.switches.points[0, : self.pair_dim], self.switches.median_latent])
        return self._find_breakpoints(j, point[None], columns, max_steps)[0]

    def find_for_pairs(self, j: int, x: Tensor, max_steps: int, include_tails: bool) -> Tensor:
        """The breakpoints (n, r) at the pairs ``x``.

        A threshold that other factors share is smoothed by them, but only within their range, and it may
        lie in a tail. So it is also located with the others at their extremes and at intermediate quantiles.
        """
        switches, on_factor, grids = self.switches, self.dependence.on_factor[j], self.switches.grids
        points = torch.cat([x, switches.median_latent.expand(len(x), -1)], 1)
        breakpoints = [self._find_breakpoints(j, points, on_factor & ~self.is_coupled, max_steps)]
        shared = on_factor & self.is_coupled & ~switches.tracer.is_staircase
        shared = shared & (switches.is_discontinuous_in_noise | include_tails)
        if shared.any():
            levels = grids.T if include_tails else grids.T[:: grids.shape[1] // 2]
            level_count = len(levels)
            if include_tails and self.dependence.has_turning_point[j]:  # A bounded region, such as a disc.
                levels = torch.cat([levels, switches.points[:8, self.pair_dim :]])
            points = torch.cat([x.repeat_interleave(len(levels), 0), levels.repeat(len(x), 1)], 1)
            roots = self._find_breakpoints(j, points, shared, max_steps).unflatten(0, (len(x), -1))
            is_central = (roots > grids[j, 3]) & (roots < grids[j, -4])
            is_central[:, : level_count : level_count // 2] = is_central[:, level_count:] = False
            roots = roots.masked_fill(is_central, torch.inf).flatten(1).sort(1).values
            breakpoints.append(roots[:, : int(roots.isfinite().sum(1).max())])
        return torch.cat(breakpoints, 1)

    def find_for_nodes(self, j: int, x: Tensor, latent: Tensor, max_steps: int) -> Tensor:
        """The breakpoints (n, q, r) at the pairs ``x`` and the nodes ``latent`` of the earlier factors."""
        n, q = len(x), latent.shape[1]
        points = torch.cat([x[:, None].expand(n, q, -1), latent.expand(n, q, -1)], 2).flatten(0, 1)
        return self._find_breakpoints(j, points, self.is_last[j], max_steps).unflatten(0, (n, q))

    def _find_breakpoints(self, j: int, points: Tensor, columns: Tensor, max_steps: int) -> Tensor:
        switches, axis = self.switches, self.pair_dim + j
        if not columns.any():
            return points.new_zeros(len(points), 0)
        with torch.no_grad():
            axes = torch.full((len(points),), axis, device=points.device)
            is_dense = bool(self.dependence.has_turning_point[j])
            roots = switches.find_roots(points.detach(), axes, columns, max_steps, is_dense=is_dense)
        if switches.factors[j].size < torch.inf:
            return group_by_line(roots.line, roots.left + 0.5, len(points))
        positions, is_discontinuity = (
            roots.estimate,
            roots.has_crossed & switches.is_discontinuous_in_noise[columns],
        )
        if points.requires_grad and is_discontinuity.any():
            starts = points[roots.line]
            positions = self._attach_derivative(axis, starts, positions, columns, is_discontinuity)
        return group_by_line(roots.line, positions, len(points))

    def _attach_derivative(
        self, axis: int, points: Tensor, roots: Tensor, columns: Tensor, is_discontinuity: Tensor
    ) -> Tensor:
        """Attach each discontinuity's derivative in the pair, by the implicit function theorem."""
        grid = self.switches.grids[axis - self.pair_dim]
        column = is_discontinuity.byte().argmax(1, keepdim=True)
        step = 1e-7 * (grid[5] - grid[3]) * torch.where(roots < grid[4], 1, -1)

        def evaluate(t: Tensor) -> Tensor:
            moved = torch.cat([points[:, :axis], t[:, None], points[:, axis + 1 :]], 1)
            return self.switches.evaluate(moved, columns)[1].gather(1, column)[:, 0]

        near, far = evaluate(roots + step), evaluate(roots + 2 * step).detach()
        inverse_slope = (step / (far - near.detach())).nan_to_num(0, 0, 0) * is_discontinuity.any(1)
        return roots - (near - near.detach()).nan_to_num(0, 0, 0) * inverse_slope
