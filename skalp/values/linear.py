"""A value function that evaluates its features."""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from .._tensors import apply_in_batches
from .base import ValueFunction

_MAX_CACHED_STATE_COUNT = 2**15


@dataclass(frozen=True, eq=False)
class LinearValueFunction(ValueFunction):
    _tables: dict[torch.dtype, Tensor] = field(default_factory=dict, init=False, repr=False)

    def __call__(self, s: Tensor) -> Tensor:
        return self.basis.transform(s).to(s) @ self.coef

    def compute_values(self, states: Tensor, dtype: torch.dtype) -> Tensor:
        """A small lattice is tabulated, once that costs about as much as evaluating ``states``."""
        space = self.space
        if space.n_points > min(_MAX_CACHED_STATE_COUNT, 4 * states.numel() // space.dim):
            return self._evaluate(states, dtype)
        if dtype not in self._tables:
            points = space.lattice(cut=False)
            is_inside = space.contains(points)
            values = self._evaluate(points[is_inside, None], dtype)
            self._tables[dtype] = torch.zeros_like(points[:, 0]).masked_scatter(is_inside, values)
        return self._tables[dtype][space.index(states)]

    def _evaluate(self, states: Tensor, dtype: torch.dtype) -> Tensor:
        batch_size = self._get_batch_size(states, dtype)
        return apply_in_batches(lambda s: self.basis.values(s, self.coef, dtype), batch_size, states)
