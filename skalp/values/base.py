"""The interface of a value function."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from .._tensors import F64, apply_in_batches
from ..basis import Basis
from ..mdp import Box


@dataclass(frozen=True, eq=False)
class ValueFunction(ABC):
    """V on ``space``. ``basis`` and ``coef`` are what the estimator reports and the model file stores.

    ``states`` has shape (n, q, d), and ``dtype`` is the minimum precision of the features.
    """

    basis: Basis
    coef: Tensor
    space: Box
    #: Whether V is a lookup table. It then has no gradient, so searches must enumerate.
    is_tabular: ClassVar[bool] = False

    @abstractmethod
    def __call__(self, s: Tensor) -> Tensor:
        """V at states (n, d), in their dtype and differentiable by autograd."""

    @abstractmethod
    def compute_values(self, states: Tensor, dtype: torch.dtype) -> Tensor:
        """V, shaped (n, q)."""

    def compute_values_and_gradients(
        self, states: Tensor, weights: Tensor, dtype: torch.dtype
    ) -> tuple[Tensor, Tensor]:
        """V, and the gradient of its sum under ``weights`` (n, q)."""

        def compute_batch(states: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
            return self.basis.values_and_slopes(states, weights, self.coef, dtype)

        return apply_in_batches(compute_batch, self._get_batch_size(states, dtype), states, weights)

    def compute_mean_features(self, states: Tensor, weights: Tensor, dtype: torch.dtype) -> Tensor:
        """The sum of φ under ``weights`` (n, q), shaped (n, B)."""

        def compute_batch(states: Tensor, weights: Tensor) -> Tensor:
            return self.basis.expect(states, weights, dtype).to(F64)

        return apply_in_batches(compute_batch, self._get_batch_size(states, dtype), states, weights)

    def _get_batch_size(self, states: Tensor, dtype: torch.dtype) -> int:
        element_count = 2**22 // dtype.itemsize if states.is_cpu else 2**26
        return max(1, element_count // (states.shape[1] * max(len(self.coef), 16)))
