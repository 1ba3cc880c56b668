"""Boxes of states or actions, optionally on a lattice and cut by linear inequalities."""

import copy
import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from scipy import optimize
from torch import Generator, Tensor

from .._tensors import F64, accepts_arrays, as_tensor, draw_uniform, format_point, without_autograd


class Box:
    """The points with ``low <= x <= high`` and, if there are cuts, ``A @ x <= b``.

    Parameters
    ----------
    low, high : array-like of shape (dim,)
        The lower and upper bounds. They may be equal.
    integer : bool or array-like of bool
        Which coordinates take integer values only.
    cuts : (A, b), optional
        Linear inequalities, of shapes (n_cuts, dim) and (n_cuts,).
    names : sequence of str, optional
        Coordinate names, for plots and for matching pandas columns.

    Examples
    --------
    >>> Box([0, 0], [4, 4], cuts=([[1, 1]], [4])).project([4, 4])
    array([2., 2.])
    """

    @without_autograd
    def __init__(
        self,
        low: Any,
        high: Any,
        integer: Any = False,
        *,
        cuts: tuple[Any, Any] | None = None,
        names: Sequence[str] | None = None,
    ) -> None:
        low, high = (torch.atleast_1d(as_tensor(v, "low or high")).detach().cpu() for v in (low, high))
        if low.ndim != 1 or low.shape != high.shape or not len(low):
            raise ValueError(
                "low and high must be non-empty vectors of equal length, "
                f"not of shapes {tuple(low.shape)} and {tuple(high.shape)}."
            )
        self.dim = len(low)
        mask = as_tensor(integer, "integer").cpu()
        if mask.shape not in ((), low.shape) or not ((mask == 0) | (mask == 1)).all():
            raise ValueError(
                f"integer must be True, False or a mask of {self.dim} booleans, not {integer!r}."
            )
        self.integer = mask.bool().expand(self.dim).clone()
        self.n_integer = int(self.integer.sum())
        self.low = torch.where(self.integer, low.ceil(), low)
        self.high = torch.where(self.integer, high.floor(), high)
        if not (self.low <= self.high).all():
            raise ValueError(
                f"The Box is empty: no point between low {format_point(low)} and high {format_point(high)}."
            )
        self.width = self.high - self.low
        #: The width, with zeros replaced by 1 for use as a divisor.
        self.scale = torch.where(self.width > 0, self.width, 1.0)
        self.cut_matrix, self.cut_limits = _read_cuts(cuts, self.dim)
        self.names = None if names is None else tuple(str(name) for name in names)
        if self.names is not None and len(self.names) != self.dim:
            raise ValueError(f"names must have {self.dim} entries, not {len(self.names)}.")

    def __repr__(self) -> str:
        integer = f", integer={self.integer.tolist()}" if self.n_integer else ""
        cuts = f", cuts=({self.cut_matrix.tolist()}, {self.cut_limits.tolist()})" if self.is_cut else ""
        return f"Box({format_point(self.low)}, {format_point(self.high)}{integer}{cuts})"

    @property
    def is_cut(self) -> bool:
        return len(self.cut_limits) > 0

    @property
    def is_empty(self) -> bool:
        """Whether no point satisfies the cuts."""
        return self.is_cut and self._interior_point is None

    @cached_property
    def n_points(self) -> float:
        """The number of points in the uncut box; infinite unless it is a lattice."""
        if (~self.integer & (self.width > 0)).any():
            return math.inf
        return math.prod((self.width + 1).tolist())

    def to(self, device: torch.device | str) -> Box:
        """The same box with its tensors on ``device``."""
        moved = copy.copy(self)
        vars(moved).update({k: v.to(device) for k, v in vars(self).items() if isinstance(v, Tensor)})
        return moved

    def times(self, other: Box) -> Box:
        """The Cartesian product with ``other``, whose cuts are ignored."""
        matrix = torch.nn.functional.pad(self.cut_matrix, (0, other.dim))
        sides = (torch.cat([getattr(self, k), getattr(other, k)]) for k in ("low", "high", "integer"))
        return Box(*sides, cuts=(matrix, self.cut_limits)).to(self.low.device)

    def excess(self, x: Tensor) -> Tensor:
        """Each point's maximum constraint violation beyond rounding error, in widths; infinite for NaN."""
        low, high, scale = self.low.to(x), self.high.to(x), self.scale.to(x)
        distance = torch.maximum(low - x, x - high)
        if self.n_integer:
            distance = torch.maximum(distance, (x - x.round()).abs() * self.integer.to(x))
        rounding = 8 * torch.finfo(x.dtype).eps * torch.maximum(low.abs(), high.abs())
        violation = ((distance - rounding) / scale).amax(-1)
        if self.is_cut:
            matrix = self.cut_matrix.to(x)
            cut_violation = x @ matrix.T - self.cut_limits.to(x) - matrix.abs() @ rounding
            violation = torch.maximum(violation, (cut_violation / (matrix.abs() @ scale)).amax(-1))
        return violation.clamp(min=0).nan_to_num(math.inf)

    @accepts_arrays
    def contains(self, x: Tensor) -> Tensor:
        """Whether each point of ``x``, shaped (..., dim), lies in the box."""
        return self.excess(x) <= 1e-9

    @accepts_arrays
    def project(self, x: Tensor) -> Tensor:
        """The nearest point of the box, with each coordinate scaled by its width.

        With several cuts, or cuts on a lattice, it is a point of the box close to the nearest.
        """
        projected = self._clip_and_round(x)
        if not self.is_cut:
            return projected
        shape, x, projected = x.shape, x.reshape(-1, self.dim), projected.reshape(-1, self.dim)
        violates_cut = (projected @ self.cut_matrix.to(x).T > self.cut_limits.to(x)).any(1)
        if not x.is_cpu and x.numel() <= 2**19:  # Selecting rows needs a slower host synchronisation.
            on_cuts = self._project_on_cuts(x.to(F64)).to(x)
            return torch.where(violates_cut[:, None], on_cuts, projected).view(shape)
        rows = violates_cut.nonzero()[:, 0]
        if len(rows):
            projected[rows] = self._project_on_cuts(x[rows].to(F64)).to(x)
        return projected.view(shape)

    def from_unit(self, u: Tensor) -> Tensor:
        """Map the unit cube uniformly onto the uncut box."""
        integer = self.integer.to(u)
        return self._clip_and_round(self.low.to(u) - integer / 2 + u * (self.width.to(u) + integer))

    def sample(self, n: int, generator: Generator) -> Tensor:
        """``n`` uniform points."""
        x = self.from_unit(draw_uniform(generator, n, self.dim))
        if not x.isfinite().all():
            raise ValueError(f"An unbounded space has no uniform points: {self}.")
        if self.is_cut:
            for _ in range(8):
                resampled = self.from_unit(draw_uniform(generator, n, self.dim))
                x = torch.where(self.contains(x)[:, None], x, resampled)
            is_outside = ~self.contains(x)
            if is_outside.any():
                starts = self._feasible_point.to(x).repeat(int(is_outside.sum()), 1)
                x[is_outside] = self._sample_gibbs(starts, generator)
        return x

    def scatter(self, n: int, generator: Generator) -> Tensor:
        """``n`` random points of the box, many of them on faces and corners."""
        expansion = 1 + 3 * draw_uniform(generator, n, 1) ** 3
        # A shared shift reaches the corners where most coordinates are low, or most are high.
        shift = (draw_uniform(generator, n, 1) - 0.5) * draw_uniform(generator, n, 1)
        u = 0.5 + expansion * (draw_uniform(generator, n, self.dim) - 0.5 + shift)
        return self.project(self.from_unit(u))

    def lattice(self, *, cut: bool = True) -> Tensor:
        """All points of a finite box."""
        sides = [low + torch.arange(int(n) + 1).to(low) for low, n in zip(self.low, self.width, strict=True)]
        points = torch.cartesian_prod(*sides).view(-1, self.dim)
        return points[self.contains(points)] if cut else points

    def index(self, x: Tensor) -> Tensor:
        """Each point's row index in the :meth:`lattice` of the uncut box."""
        sizes = self.width + 1
        strides = sizes.flip(0).cumprod(0).flip(0) / sizes
        return ((x - self.low) @ strides).round().long().clamp(0, int(self.n_points) - 1)

    def _clip_and_round(self, x: Tensor) -> Tensor:
        x = x.clamp(self.low.to(x), self.high.to(x))
        return torch.where(self.integer.to(x.device), x.round(), x) if self.n_integer else x

    def _project_on_cuts(self, x: Tensor) -> Tensor:
        """Coordinate ascent on the multipliers of the cuts, which is exact for one cut."""
        low, high, matrix, limits = (v.to(x) for v in (self.low, self.high, self.cut_matrix, self.cut_limits))
        normals = matrix * self.scale.to(x) ** 2
        corrections = [torch.zeros_like(x) for _ in limits]
        for _ in range(1 if len(limits) == 1 else 8):
            for i, correction in enumerate(corrections):
                x = x + correction
                columns = self._cut_columns[i].to(x.device)
                sides = (v.index_select(-1, columns) for v in (x, low, high, matrix[i], normals[i]))
                corrections[i] = _solve_dual(limits[i], *sides) * normals[i]
                x = x - corrections[i]
        x = self._clip_and_round(x)
        if len(limits) == 1 and not self.n_integer:
            return x
        # Points that are still infeasible, from rounding or other cuts, backtrack towards an interior point.
        steps = torch.tensor([0, 1e-8, 1e-5, 1e-3, 0.01, 0.03, 0.1, 0.2, 0.35, 0.5, 0.75, 1]).to(x)
        candidates = self._clip_and_round(torch.lerp(x[:, None], self._feasible_point.to(x), steps[:, None]))
        first_feasible = (self.excess(candidates) <= 1e-13).byte().argmax(1)
        return candidates.take_along_dim(first_feasible[:, None, None], 1)[:, 0]

    def _sample_gibbs(self, x: Tensor, generator: Generator) -> Tensor:
        """Gibbs sampling from ``x``, for regions too small for rejection sampling."""
        matrix, limits = self.cut_matrix.to(x), self.cut_limits.to(x)
        for j in list(range(self.dim)) * 40:
            down, up = measure_step_limits(matrix[:, j], limits - x @ matrix.T)
            low = (x[:, j] - down).clamp(min=float(self.low[j]))
            high = (x[:, j] + up).clamp(max=float(self.high[j]))
            u = draw_uniform(generator, len(x))
            if self.integer[j]:
                x[:, j] = (low.ceil() + u * (high.floor() + 1 - low.ceil())).floor()
            else:
                x[:, j] = torch.lerp(low, high, u)
        return x

    @cached_property
    def _cut_columns(self) -> list[Tensor]:
        return [row.nonzero()[:, 0] for row in self.cut_matrix]

    @property
    def _feasible_point(self) -> Tensor:
        if self._interior_point is None:
            raise ValueError(f"No point satisfies the cuts of {self}.")
        return self._interior_point

    @cached_property
    def _interior_point(self) -> Tensor | None:
        """A point that maximises the minimum slack of the cuts, or None if they are infeasible."""
        unit = torch.where(self.integer, 1.0, self.scale)
        norms = (self.cut_matrix * self.scale).norm(dim=1, keepdim=True)
        rows = torch.cat([self.cut_matrix * unit / norms, torch.ones_like(norms)], 1).cpu().numpy()
        slacks = ((self.cut_limits - self.cut_matrix @ self.low) / norms[:, 0]).cpu().numpy()
        result = optimize.milp(
            np.append(np.zeros(self.dim), -1),
            integrality=np.append(self.integer.cpu().numpy(), False),
            bounds=optimize.Bounds(0, np.append((self.width / unit).cpu().numpy(), 0.25)),
            constraints=optimize.LinearConstraint(rows, ub=slacks),
        )
        if not result.success:
            return None
        return self._clip_and_round(self.low + unit * torch.from_numpy(result.x[:-1]).to(unit))


def measure_step_limits(coefficients: Tensor, slacks: Tensor) -> tuple[Tensor, Tensor]:
    """A coordinate's maximum decrease and increase, given its ``coefficients`` and ``slacks`` (n, r)."""
    steps = torch.nn.functional.pad(slacks.clamp(min=0) / coefficients.abs(), (0, 1))
    coefficients = torch.nn.functional.pad(coefficients, (0, 1))
    down, up = (torch.where(side * coefficients > 0, steps, math.inf).amin(-1) for side in (-1, 1))
    return down, up


def _read_cuts(cuts: tuple[Any, Any] | None, dim: int) -> tuple[Tensor, Tensor]:
    if cuts is None:
        return torch.zeros(0, dim, dtype=F64), torch.zeros(0, dtype=F64)
    matrix, limits = (as_tensor(part, "cuts").detach().cpu().clone() for part in cuts)
    matrix, limits = torch.atleast_2d(matrix), torch.atleast_1d(limits)
    if limits.ndim != 1 or matrix.shape != (len(limits), dim):
        raise ValueError(
            f"cuts must be (A, b) with shapes (n_cuts, {dim}) and (n_cuts,), "
            f"not {tuple(matrix.shape)} and {tuple(limits.shape)}."
        )
    if not (is_valid := matrix.isfinite().all(1) & limits.isfinite() & (matrix != 0).any(1)).all():
        row = int(is_valid.byte().argmin())
        raise ValueError(
            f"cuts must be finite, and no row of A may be all zero; row {row} has "
            f"A = {format_point(matrix[row])} and b = {float(limits[row]):g}."
        )
    return matrix, limits


def _solve_dual(limit: Tensor, x: Tensor, low: Tensor, high: Tensor, row: Tensor, normal: Tensor) -> Tensor:
    """The smallest m >= 0 with ``row @ clamp(x - m * normal) <= limit``, which is piecewise linear in m."""
    ends = torch.stack([(x - low) / normal, (x - high) / normal]).clamp(0, 1e150).sort(0).values
    kinks, order = torch.cat([torch.zeros_like(x[:, :1]), *ends], 1).sort(1)
    # Each coordinate adds to the slope between its two kinks. Running sums keep the memory linear.
    slopes = torch.cat([row.new_zeros(1), -row * normal, row * normal])[order].cumsum(1)
    changes = torch.nn.functional.pad(slopes[:, :-1] * kinks.diff(dim=1), (1, 0))
    violation = (x.clamp(low, high) @ row - limit)[:, None] + changes.cumsum(1)
    after = (violation > 0).sum(1, keepdim=True).clamp(max=kinks.shape[1] - 1)
    before = (after - 1).clamp(min=0)
    decrease = violation.gather(1, before) - violation.gather(1, after)
    fraction = torch.where(decrease > 0, violation.gather(1, before) / decrease, 0.0).clamp(0, 1)
    return torch.lerp(kinks.gather(1, before), kinks.gather(1, after), fraction)
