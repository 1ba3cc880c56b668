"""The feasible actions of each state."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .._tensors import as_tensor
from .base import MDP
from .space import Box

_ROUNDING_TOLERANCE = 1e-9


class FeasibleActions:
    """``action_space`` restricted by its cuts, ``action_limits`` and ``action_sums``.

    Coordinates are assigned one at a time, each within the interval that keeps the remaining ones
    feasible. A *relative* action is a point of the uncut box, read as a position within those intervals.
    Relative actions are feasible in every state, so a search can treat them as a plain box.
    """

    def __init__(self, mdp: MDP, box: Box, example_state: Tensor) -> None:
        self.mdp, self.box = mdp, box
        self.has_sums = box.is_cut or mdp.action_sums(example_state) is not None
        self.is_limited = self.has_sums or mdp.action_limits(example_state) is not None

    def get_limits(self, s: Tensor) -> tuple[Tensor, Tensor]:
        """The lower and upper bound of each coordinate, shaped (..., k)."""
        shape = (*s.shape[:-1], self.box.dim)
        low, high = self.box.low.expand(shape), self.box.high.expand(shape)
        user_limits = self.mdp.action_limits(s)
        if user_limits is None:
            return low, high
        user_low, user_high = (_read_limit(limit, s, self.box.dim, "action_limits") for limit in user_limits)
        return self._round_inward(user_low.clamp(min=low), user_high.clamp(max=high), self.box.integer)

    def get_sum_constraints(self, s: Tensor) -> tuple[Tensor, Tensor]:
        """``(A, b)`` of all constraints ``A @ a <= b``, shaped (r, k) and (..., r)."""
        matrix, limit = self.box.cut_matrix, self.box.cut_limits.expand(*s.shape[:-1], -1)
        user_limits = self.mdp.action_sums(s)
        if user_limits is None:
            return matrix, limit
        rows = torch.atleast_2d(as_tensor(user_limits[0], "action_sums").to(s))
        if rows.ndim != 2 or rows.shape[1] != self.box.dim:
            raise ValueError(
                f"action_sums failed: A must be a constant of shape (r, {self.box.dim}), "
                f"not {tuple(rows.shape)}. If its coefficients depend on the state, "
                "use the products as the actions, such as spending instead of quantity."
            )
        limit = torch.cat([limit, _read_limit(user_limits[1], s, len(rows), "action_sums")], -1)
        return torch.cat([matrix, rows]), limit

    def compute_violation(self, s: Tensor, a: Tensor) -> Tensor:
        """The maximum constraint violation of each action, relative to the box's widths."""
        low, high = self.get_limits(s)
        violation = torch.maximum(
            self.box.excess(a), (torch.maximum(low - a, a - high) / self.box.scale).amax(-1)
        )
        if self.has_sums:
            matrix, limit = self.get_sum_constraints(s)
            sum_violations = (a @ matrix.T - limit) / (matrix.abs() @ self.box.scale)
            violation = torch.maximum(violation, sum_violations.amax(-1))
        return violation.nan_to_num(math.inf)

    def contains(self, s: Tensor, a: Tensor) -> Tensor:
        """Whether each enumerated action is feasible. The tolerance covers float64 rounding alone."""
        return self.compute_violation(s, a) <= 1e-12

    def clamp(self, s: Tensor, a: Tensor) -> Tensor:
        """A feasible action near ``a``, and ``a`` itself if it is feasible."""
        if not self.is_limited:
            return self.box.project(a)
        return self._assign_coordinates(s, lambda j, low, high: a[..., j].clamp(low, high))

    def to_absolute(self, s: Tensor, relative: Tensor) -> Tensor:
        """The feasible action that corresponds to ``relative``."""
        if not self.is_limited:
            return relative
        fraction = (relative - self.box.low) / self.box.scale
        return self._assign_coordinates(s, lambda j, low, high: torch.lerp(low, high, fraction[..., j]))

    def to_relative(self, s: Tensor, a: Tensor) -> Tensor:
        """The inverse of :meth:`to_absolute`."""
        if not self.is_limited:
            return a
        fractions = []

        def record_fraction(j: slice, low: Tensor, high: Tensor) -> Tensor:
            width = torch.where(high > low, high - low, torch.inf)  # 0 / 0 would give a NaN gradient
            fractions.append(((a[..., j] - low) / width).clamp(0, 1))
            return a[..., j]

        self._assign_coordinates(s, record_fraction)
        relative = self.box.low + self.box.width * torch.cat(fractions, -1)
        return torch.where(self.box.integer, relative.round(), relative)

    def _assign_coordinates(self, s: Tensor, select: Callable[[slice, Tensor, Tensor], Tensor]) -> Tensor:
        def assign_value(j: slice, low: Tensor, high: Tensor) -> Tensor:
            a = select(j, low, high)
            return torch.where(self.box.integer[j], a.round(), a) if self.box.n_integer else a

        low, high = self.get_limits(s)
        if not self.has_sums:
            return assign_value(slice(None), low, high)
        matrix, limit = self.get_sum_constraints(s)
        min_usage = torch.where((matrix < 0).any(0), high, low)
        capacity, assigned = limit - min_usage @ matrix.T, []
        for i, column in enumerate(matrix.T):
            j = slice(i, i + 1)
            steps = torch.where(column != 0, capacity / torch.where(column != 0, column.abs(), 1.0), math.inf)
            max_step = steps.amin(-1, keepdim=True).clamp(min=0)
            interval = (
                (min_usage[..., j] - max_step).clamp(min=low[..., j]),
                (min_usage[..., j] + max_step).clamp(max=high[..., j]),
            )
            assigned.append(assign_value(j, *self._round_inward(*interval, self.box.integer[j])))
            capacity = capacity - (assigned[-1] - min_usage[..., j]) * column
        return torch.cat(assigned, -1)

    def _round_inward(self, low: Tensor, high: Tensor, integer: Tensor) -> tuple[Tensor, Tensor]:
        if not self.box.n_integer:
            return low, high
        return (
            torch.where(integer, (low - _ROUNDING_TOLERANCE).ceil(), low),
            torch.where(integer, (high + _ROUNDING_TOLERANCE).floor(), high),
        )


def _read_limit(limit: Any, s: Tensor, count: int, name: str) -> Tensor:
    """A limit as a tensor (..., count). A list may hold a number or a tensor (...) per entry."""
    batch_shape = s.shape[:-1]
    if isinstance(limit, list | tuple) and any(isinstance(entry, Tensor) for entry in limit):
        entries = (as_tensor(entry, name).to(s) for entry in limit)
        limit = torch.stack(
            [(v.squeeze(-1) if v.ndim == s.ndim else v).expand(batch_shape) for v in entries], -1
        )
    limit = as_tensor(limit, name).to(s)
    try:
        return limit.expand(*batch_shape, count)
    except RuntimeError as error:
        raise ValueError(
            f"{name} failed: a limit of shape {tuple(limit.shape)} does not broadcast "
            f"to {(*batch_shape, count)}. Keep the last axis, as s[..., :1] does."
        ) from error
