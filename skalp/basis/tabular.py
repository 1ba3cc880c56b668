"""One indicator feature for each state, under which the ALP is the exact linear program."""

from typing import Self

import torch
from torch import Generator, Tensor

from .._tensors import F64, accepts_arrays
from ..mdp.space import Box
from .base import Basis


class TabularBasis(Basis):
    """The exact solver's basis: ``coef_`` holds the state values of the uncut box, in C order."""

    is_table = True

    def fit(self, space: Box, generator: Generator | None = None) -> Self:
        """Store the lattice."""
        self.space_ = Box(space.low, space.high, space.integer).to(space.low.device)
        return self

    @accepts_arrays
    def transform(self, s: Tensor) -> Tensor:
        """The features of states (..., d), shaped (..., B)."""
        index = self.space_.index(s.to(self.space_.low))
        return torch.nn.functional.one_hot(index, int(self.space_.n_points)).to(s)

    def values(self, states: Tensor, coef: Tensor, dtype: torch.dtype = F64) -> Tensor:
        return coef[self.space_.index(states)]

    def values_and_slopes(
        self, states: Tensor, weights: Tensor, coef: Tensor, dtype: torch.dtype = F64
    ) -> tuple[Tensor, Tensor]:
        return self.values(states, coef), torch.zeros_like(states)
