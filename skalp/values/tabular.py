"""Value functions that look their weights up, at a cost that does not grow with their number."""

import torch
from torch import Tensor

from .._tensors import apply_in_batches
from .base import ValueFunction


class InterpolatedValueFunction(ValueFunction):
    def __call__(self, s: Tensor) -> Tensor:
        return self.basis.values(s[:, None], self.coef)[:, 0]

    def compute_values(self, states: Tensor, dtype: torch.dtype) -> Tensor:
        batch_size = self._get_batch_size(states, dtype)
        return apply_in_batches(lambda s: self.basis.values(s, self.coef), batch_size, states)

    def _get_batch_size(self, states: Tensor, dtype: torch.dtype) -> int:
        return max(1, (2**16 if states.is_cpu else 2**24) // states.shape[1])


class TabularValueFunction(InterpolatedValueFunction):
    is_tabular = True
