"""Multilinear interpolation on a grid: one tent feature for each vertex."""

import copy
import math
from typing import Self

import torch
from torch import Generator, Tensor

from .._tensors import F64, accepts_arrays, compute_gradient
from ..mdp.space import Box
from .base import Basis

_INITIAL_KNOT_COUNT = 5


class GridBasis(Basis):
    """The grid solver's basis: ``coef_`` holds the values at the vertices of ``knots_``, in C order.

    An integer coordinate has a knot at each of its values, and is not interpolated.
    """

    is_table = is_interpolated = True

    def fit(self, space: Box, generator: Generator | None = None) -> Self:
        """Start from a few equally spaced knots."""
        self.continuous_axes_ = (~space.integer & (space.width > 0)).nonzero()[:, 0].tolist()
        counts = [
            _INITIAL_KNOT_COUNT if j in self.continuous_axes_ else int(w) + 1
            for j, w in enumerate(space.width)
        ]
        self.knots_ = [
            torch.linspace(low, high, count, dtype=F64, device=low.device)
            for low, high, count in zip(space.low, space.high, counts, strict=True)
        ]
        return self

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.knots_))

    def get_vertices(self) -> Tensor:
        return torch.cartesian_prod(*self.knots_).view(-1, len(self.knots_))

    def bisect(self, intervals: dict[int, Tensor] | None = None) -> Self:
        """The basis with a knot in the middle of the selected intervals of each axis; by default, of all."""
        refined = copy.copy(self)
        refined.knots_ = list(self.knots_)
        for j in self.continuous_axes_:
            middles = (self.knots_[j][1:] + self.knots_[j][:-1]) / 2
            refined.knots_[j] = torch.cat(
                [self.knots_[j], middles[intervals[j]] if intervals else middles]
            ).unique()
        return refined

    def locate(self, s: Tensor) -> tuple[Tensor, Tensor]:
        """The indices of the vertices around states (..., d) and their weights, both (..., 2ᶜ)."""
        first, offsets, fractions = self._find_cells(s)
        weights = torch.ones_like(s[..., :1])
        for fraction in fractions:
            weights = torch.cat([weights * (1 - fraction[..., None]), weights * fraction[..., None]], -1)
        return first[..., None] + first.new_tensor(offsets), weights

    @accepts_arrays
    def transform(self, s: Tensor) -> Tensor:
        """The features of states (..., d), shaped (..., B)."""
        indices, weights = self.locate(s.to(self.knots_[0]))
        return weights.new_zeros(*s.shape[:-1], math.prod(self.shape)).scatter_add(-1, indices, weights).to(s)

    def values(self, states: Tensor, coef: Tensor, dtype: torch.dtype = F64) -> Tensor:
        first, offsets, fractions = self._find_cells(states)
        corners = [coef[offset:].take(first) for offset in offsets]
        for fraction in fractions:
            corners = [
                low.lerp(high, fraction) for low, high in zip(corners[::2], corners[1::2], strict=True)
            ]
        return corners[0]

    def values_and_slopes(
        self, states: Tensor, weights: Tensor, coef: Tensor, dtype: torch.dtype = F64
    ) -> tuple[Tensor, Tensor]:
        with torch.enable_grad():
            states = states.detach().requires_grad_()
            values = self.values(states, coef)
            return values.detach(), compute_gradient(values * weights, states)

    def _find_cells(self, s: Tensor) -> tuple[Tensor, list[int], list[Tensor]]:
        """Each cell's first vertex, the offsets to all of its vertices, and the position along each axis."""
        first, offsets, fractions = torch.zeros_like(s[..., 0], dtype=torch.long), [0], []
        for j, knots in enumerate(self.knots_):
            stride, x = math.prod(self.shape[j + 1 :]), s[..., j].contiguous()
            if j in self.continuous_axes_:
                index = torch.bucketize(x.detach(), knots[1:-1], right=True)
                fractions.append((x - knots.take(index)) / knots.diff().take(index))
                offsets += [offset + stride for offset in offsets]
            else:
                index = (x.detach() - knots[0]).round().long().clamp(0, len(knots) - 1)
            first.add_(index, alpha=stride)
        return first, offsets, fractions
