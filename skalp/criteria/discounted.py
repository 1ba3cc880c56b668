"""The expected discounted cost over an infinite horizon, ``E Σ γᵗ cost``."""

import math
import numbers
from typing import Any

import torch
from torch import Tensor

from .base import Criterion

MAX_DISCOUNT = 0.9999


class Discounted(Criterion):
    def __init__(self, discount: Any) -> None:
        if not isinstance(discount, numbers.Real | Tensor) or not 0 < float(discount) < 1:
            remedy = (
                " For an undiscounted finite horizon, put the period t in the state, end in a cost-free"
                " absorbing period, and divide the cost by discount**t. For a long-run average, use a"
                " discount such as 0.999."
            )
            is_undiscounted = isinstance(discount, numbers.Real) and discount == 1
            raise ValueError(
                f"discount must lie strictly between 0 and 1, not {discount!r}.{remedy * is_undiscounted}"
            )
        if float(discount) > MAX_DISCOUNT:
            raise ValueError(f"discount {discount} is past the limit of {MAX_DISCOUNT}; use a longer period.")
        self._discount = float(discount)

    def get_weight(self, period: Any) -> Any:
        return self._discount**period

    def compute_backup(self, cost: Tensor, next_value: Tensor) -> Tensor:
        return torch.add(cost, next_value, alpha=self._discount)

    def compute_total(self, rate: Any) -> Any:
        return rate / (1 - self._discount)

    def compute_rate(self, total: Any) -> Any:
        return (1 - self._discount) * total

    def get_truncation_horizon(self, tail_fraction: float) -> int:
        return max(1, math.ceil(math.log(min(max(tail_fraction, 1e-14), 0.5)) / math.log(self._discount)))

    def get_parameters(self) -> dict[str, float]:
        return {"discount": self._discount}
