"""Inventory with partial backlogging and no lead time (Marcante 2023, section 5.1)."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ..mdp import Box
from ._base import ParametricMDP
from ._parameters import read_demand, validate_discount, validate_non_negative
from ._truncated_normal import TruncatedNormal, create_truncated_normal


@dataclass(eq=False, kw_only=True)
class BackloggedInventory(ParametricMDP):
    """Order a product that arrives immediately, before the period's demand.

    The state is the stock, negative when demand is backlogged. The defaults are the thesis's.

    Parameters
    ----------
    discount : float, default 0.95
    purchase_cost, holding_cost, backlog_cost : float, default 20, 2 and 10
        Per unit; the last two are charged on the end-of-period stock or backlog.
    disposal_cost, lost_sale_cost : float, default 10 and 100
        Per unit of stock above ``max_stock`` and of backlog above ``max_backlog``.
    max_order, max_stock, max_backlog : float, default 10
    demand : distribution or array-like, optional
        A frozen ``scipy.stats`` distribution, :class:`Scenarios`, or a history of sales. By default a
        normal of mean 5 and standard deviation 2, truncated to [0, 10].
    initial_state : array-like or "uniform", default "uniform"

    Examples
    --------
    >>> BackloggedInventory(max_backlog=4).state_space
    Box([-4], [10])
    """

    discount: float = 0.95
    purchase_cost: float = 20
    holding_cost: float = 2
    backlog_cost: float = 10
    disposal_cost: float = 10
    lost_sale_cost: float = 100
    max_order: float = 10
    max_stock: float = 10
    max_backlog: float = 10
    demand: Any = None
    initial_state: Any = "uniform"

    _noise_parameters = ("demand",)

    def _derive_attributes(self) -> None:
        validate_discount(self.discount)
        validate_non_negative(self, "purchase_cost", "holding_cost", "backlog_cost", "disposal_cost")
        validate_non_negative(self, "lost_sale_cost", "max_order", "max_stock", "max_backlog")
        demand = create_truncated_normal(5, 2, 0, 10) if self.demand is None else self.demand
        self.noise = self.demand = read_demand(demand)
        self.state_space = Box([-self.max_backlog], [self.max_stock], names=["stock"])
        self.action_space = Box([0], [self.max_order], names=["order"])

    def _derive_closed_forms(self) -> None:
        self._closed_forms = TruncatedNormal.from_distribution(self.noise)

    def transition(self, s: Tensor, a: Tensor, w: Tensor) -> Tensor:
        return (s + a - w).clamp(-self.max_backlog, self.max_stock)

    def _compute_thresholds(self, s: Tensor, a: Tensor) -> Tensor:
        """The demands at which the net stock equals ``max_stock``, ``-max_backlog`` and 0."""
        return s + a + s.new_tensor([-self.max_stock, self.max_backlog, 0])

    def _compute_cost(self, a: Tensor, thresholds: Tensor, excess: Tensor, demand: Tensor | float) -> Tensor:
        """The cost, which is linear in ``excess``, the demand above each of ``thresholds``."""
        holding, disposal, backlog = self.holding_cost, self.disposal_cost, self.backlog_cost
        unit_costs = excess.new_tensor([disposal - holding, self.lost_sale_cost - backlog, holding + backlog])
        threshold_coef = excess.new_tensor([disposal - holding, 0, holding])
        order_cost = self.purchase_cost * a[..., 0]
        return order_cost + excess @ unit_costs + thresholds @ threshold_coef - disposal * demand

    def cost(self, s: Tensor, a: Tensor, w: Tensor) -> Tensor:
        thresholds = self._compute_thresholds(s, a)
        return self._compute_cost(a, thresholds, torch.relu(w - thresholds), w[..., 0])

    def expected_cost(self, s: Tensor, a: Tensor) -> Tensor | None:
        if self._closed_forms is None:
            return None
        thresholds = self._compute_thresholds(s, a)
        excess = self._closed_forms.compute_expected_excess(thresholds)
        return self._compute_cost(a, thresholds, excess, self._closed_forms.mean)

    def quadrature(self, s: Tensor, a: Tensor, n_nodes: int) -> tuple[Tensor, Tensor] | None:
        if self._closed_forms is None:
            return None
        return self._closed_forms.build_quadrature(self._compute_thresholds(s, a)[..., :2], n_nodes)
