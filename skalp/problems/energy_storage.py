"""A battery that trades against a mean-reverting price."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from scipy import stats
from torch import Tensor

from ..mdp import Box
from ._base import ParametricMDP
from ._parameters import validate_discount, validate_non_negative

_PRICE_STD_COUNT = 4


@dataclass(eq=False, kw_only=True)
class EnergyStorage(ParametricMDP):
    """Charge a battery when energy is cheap and discharge it when it is expensive.

    The state is the stored energy and the price. The action is the change in stored energy, which must
    stay between 0 and ``capacity``. Income is a negative cost, so the optimum is negative.

    The next price is ``mean_price + persistence * (price - mean_price)`` plus normal noise, clamped to
    within four stationary standard deviations of the mean. It may be negative.

    Parameters
    ----------
    capacity : float, default 4
    max_rate : float, default 1
        The maximum change in stored energy per period.
    efficiency : float, default 0.9
        In each direction: storing a unit buys ``1 / efficiency``, and releasing one sells ``efficiency``.
    mean_price : float, default 50
    persistence : float, default 0.8
        In [0, 1).
    volatility : float, default 7
        The standard deviation of the price noise.
    discount : float, default 0.98
    initial_state : array-like or "uniform", optional
        By default half full, at the mean price.

    Examples
    --------
    >>> EnergyStorage(persistence=0.6, volatility=8).state_space
    Box([0, 10], [4, 90])
    """

    capacity: float = 4
    max_rate: float = 1
    efficiency: float = 0.9
    mean_price: float = 50
    persistence: float = 0.8
    volatility: float = 7
    discount: float = 0.98
    initial_state: Any = None

    _noise_parameters = ("volatility",)

    def _derive_attributes(self) -> None:
        validate_discount(self.discount)
        validate_non_negative(self, "capacity", "max_rate", "efficiency", "volatility", positive=True)
        validate_non_negative(self, "mean_price", "persistence")
        if self.efficiency > 1:
            raise ValueError(f"efficiency must be at most 1, not {self.efficiency!r}.")
        if self.persistence >= 1:
            raise ValueError(f"persistence must be less than 1, not {self.persistence!r}.")
        half_width = _PRICE_STD_COUNT * self.volatility / math.sqrt(1 - self.persistence**2)
        self._prices = min_price, max_price = self.mean_price - half_width, self.mean_price + half_width
        self.noise = stats.norm((1 - self.persistence) * self.mean_price, self.volatility)
        self.state_space = Box([0, min_price], [self.capacity, max_price], names=["stored", "price"])
        self.action_space = Box([-self.max_rate], [self.max_rate], names=["charge"])
        if self.initial_state is None:
            self.initial_state = [self.capacity / 2, self.mean_price]

    def action_limits(self, s: Tensor) -> tuple[Tensor, Tensor]:
        stored = s[..., :1]
        return -stored, self.capacity - stored

    def transition(self, s: Tensor, a: Tensor, w: Tensor) -> Tensor:
        stored, price = s.split(1, -1)
        return torch.cat([stored + a, w.add(price, alpha=self.persistence).clamp(*self._prices)], -1)

    def cost(self, s: Tensor, a: Tensor, w: Tensor) -> Tensor:
        return self.expected_cost(s, a)

    def expected_cost(self, s: Tensor, a: Tensor) -> Tensor:
        charge = a[..., 0]
        return s[..., 1] * torch.maximum(charge / self.efficiency, charge * self.efficiency)
