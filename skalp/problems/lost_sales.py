"""Inventory with lost sales and a lead time (Zipkin 2008)."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import torch
from scipy import stats
from torch import Tensor

from ..mdp import Box
from ._base import ParametricMDP
from ._demand import compute_quantile, compute_total_quantile, is_integer_valued
from ._parameters import read_demand, validate_discount, validate_integer, validate_non_negative


@dataclass(eq=False)
class LostSalesInventory(ParametricMDP):
    """Order a product that arrives after ``lead_time`` periods; unmet demand is lost.

    The state is the stock on hand, this period's delivery included, and then the outstanding orders.
    States and orders are integers if demand is.

    The default limits are the quantiles, at level ``penalty / (penalty + holding_cost)``, of the demand
    of one period and of ``lead_time + 1`` periods. Without limits, an optimal policy never orders more
    than the first, and never lets stock and orders together exceed the second.

    Parameters
    ----------
    lead_time : int, default 2
        At least 1; also the length of the state.
    holding_cost : float, default 1
        Per unit in stock at the end of a period.
    penalty : float, default 9
        Per unit of demand lost.
    demand : distribution or array-like, optional
        A frozen ``scipy.stats`` distribution, :class:`Scenarios`, or a history of sales. By default
        Poisson with mean 5.
    discount : float, default 0.95
    max_order, max_stock : float, optional
        A delivery that would take the stock above ``max_stock`` is truncated.
    initial_state : array-like or "uniform", optional
        By default the median demand in every coordinate, or the limit if that is less.

    Examples
    --------
    >>> LostSalesInventory(lead_time=3).state_space
    Box([0, 0, 0], [26, 8, 8], integer=[True, True, True])
    >>> LostSalesInventory(demand=[3, 0, 4, 7, 2]).max_order
    7.0
    """

    lead_time: int = 2
    _: KW_ONLY
    holding_cost: float = 1
    penalty: float = 9
    demand: Any = None
    discount: float = 0.95
    max_order: Any = None
    max_stock: Any = None
    initial_state: Any = None

    _noise_parameters = ("demand",)

    def _derive_attributes(self) -> None:
        validate_integer(self.lead_time, "lead_time", 1, 1000)
        validate_discount(self.discount)
        validate_non_negative(self, "holding_cost", "penalty", positive=True)
        self.noise = self.demand = read_demand(stats.poisson(5) if self.demand is None else self.demand)
        critical_fractile = self.penalty / (self.penalty + self.holding_cost)
        if self.max_order is None:
            self.max_order = compute_quantile(self.demand, critical_fractile)
        if self.max_stock is None:
            self.max_stock = compute_total_quantile(self.demand, critical_fractile, self.lead_time + 1)
        validate_non_negative(self, "max_order", "max_stock")

        is_integer = is_integer_valued(self.demand)
        self.state_space = Box(
            [0] * self.lead_time,
            [self.max_stock] + [self.max_order] * (self.lead_time - 1),
            is_integer,
            names=["stock"] + [f"due_{j}" for j in range(1, self.lead_time)],
        )
        self.action_space = Box([0], [self.max_order], is_integer, names=["order"])
        self._shelf = float(self.state_space.high[0])
        if self.initial_state is None:
            self.initial_state = self.state_space.high.clamp(max=compute_quantile(self.demand, 0.5)).tolist()

    def transition(self, s: Tensor, a: Tensor, w: Tensor) -> Tensor:
        if self.lead_time == 1:
            return ((s - w).relu() + a).clamp(max=self._shelf)
        stock, delivery, due = s.split([1, 1, self.lead_time - 2], -1)
        return torch.cat([((stock - w).relu() + delivery).clamp(max=self._shelf), due, a], -1)

    def cost(self, s: Tensor, a: Tensor, w: Tensor) -> Tensor:
        net_stock = s[..., 0] - w[..., 0]
        return torch.maximum(self.holding_cost * net_stock, -self.penalty * net_stock)
