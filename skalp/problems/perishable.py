"""Perishable inventory with partial backlogging and a lead time (Marcante 2023, section 5.2)."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import torch
from torch import Tensor

from ..mdp import Box
from ._base import ParametricMDP
from ._parameters import read_demand, validate_discount, validate_integer, validate_non_negative
from ._truncated_normal import TruncatedNormal, create_truncated_normal

_COST_NAMES = ("holding_cost", "disposal_cost", "backlog_cost")
_ROWS_3D = [(2, 5, 10, 10), (2, 5, 10, 50), (5, 10, 8, 10), (5, 10, 8, 50), (2, 10, 10, 10), (2, 10, 10, 30)]
_ROWS_5D_10D = [(1, 8, 2), (1, 2, 8), (2, 8, 5)]


def _get_published_parameters(k: int) -> dict[str, Any]:
    """Instance ``k`` of the thesis's Tables II to IV."""
    parameters: dict[str, Any]
    if k <= 12:
        parameters = dict(zip((*_COST_NAMES, "max_order"), _ROWS_3D[(k - 1) % 6], strict=True))
        parameters.update(lifetime=2, lead_time=2, lost_sale_cost=100, discount=0.95 if k <= 6 else 0.99)
    else:
        parameters = dict(zip(_COST_NAMES, _ROWS_5D_10D[(k - 13) % 6 // 2], strict=True))
        parameters.update(max_order=10, lost_sale_cost=1000, discount=0.95)
        parameters["lifetime"], parameters["lead_time"] = (2, 4) if k <= 18 else (5, 6)
    demand_std = 5 if k > 12 and k % 2 else 2
    return {**parameters, "purchase_cost": 20, "demand": create_truncated_normal(5, demand_std, 0, 10)}


@dataclass(eq=False)
class PerishableInventory(ParametricMDP):
    """Order a product that arrives after ``lead_time`` periods and expires after ``lifetime``.

    The state lists the stock by remaining life, oldest first, and then the outstanding orders. Its
    first coordinate is negative when demand is backlogged. Demand takes the oldest stock first, and a
    backlog above ``max_order`` is lost.

    Omitted parameters take the values of the thesis's instance 1 when the dimension is 3, instance 13
    when it is 5, and instance 19 otherwise.

    Parameters
    ----------
    dim : int, default 3
        The length of the state, ``lifetime + lead_time - 1``, at least 2.
    lifetime, lead_time : int
        At least 2 and 1. Given both, they set ``dim``. By default ``lifetime`` is ``max(2, dim // 2)``.
    discount : float
    purchase_cost : float
        Paid on delivery, so an order costs ``discount**lead_time * purchase_cost`` per unit.
    holding_cost, backlog_cost, disposal_cost, lost_sale_cost : float
        Per unit and period.
    max_order : float
        The maximum order, and the maximum backlog.
    demand : distribution or array-like
        A frozen ``scipy.stats`` distribution, :class:`Scenarios`, or a history of sales.
    initial_state : array-like or "uniform"
        By default 5 in every coordinate, or ``max_order`` if that is less.

    Examples
    --------
    >>> PerishableInventory(dim=10).lead_time
    6
    >>> PerishableInventory.instance(8).max_order
    50
    """

    dim: Any = None
    _: KW_ONLY
    lifetime: Any = None
    lead_time: Any = None
    discount: Any = None
    purchase_cost: Any = None
    holding_cost: Any = None
    backlog_cost: Any = None
    disposal_cost: Any = None
    lost_sale_cost: Any = None
    max_order: Any = None
    demand: Any = None
    initial_state: Any = None

    _noise_parameters = ("demand",)

    def _derive_attributes(self) -> None:
        self._resolve_dimension()
        for name, value in _get_published_parameters({3: 1, 5: 13}.get(self.dim, 19)).items():
            if getattr(self, name) is None:
                setattr(self, name, value)
        validate_non_negative(self, *_COST_NAMES, "purchase_cost", "lost_sale_cost", "max_order")
        validate_discount(self.discount)
        if self.initial_state is None:
            self.initial_state = [min(5, self.max_order)] * self.dim
        self.noise = self.demand = read_demand(self.demand)

        # A backlog is recorded in the oldest stock, so the backlog limit constrains only this sum.
        cut_row = [-1.0] * (self.lifetime - 1) + [0.0] * self.lead_time
        self.state_space = Box(
            [-self.max_order * (self.lifetime - 1)] + [0] * (self.dim - 1),
            [self.max_order] * self.dim,
            cuts=([cut_row], [self.max_order]) if self.lifetime > 2 else None,
            names=[f"stock_{i}" for i in range(self.lifetime)]
            + [f"due_{j}" for j in range(1, self.lead_time)],
        )
        self.action_space = Box([0], [self.max_order], names=["order"])

    def _derive_closed_forms(self) -> None:
        self._closed_forms = TruncatedNormal.from_distribution(self.noise)

    def _resolve_dimension(self) -> None:
        for name, min_value in (("dim", 2), ("lifetime", 2), ("lead_time", 1)):
            if getattr(self, name) is not None:
                validate_integer(getattr(self, name), name, min_value, 1000)
        if self.dim is None:
            self.lifetime, self.lead_time = self.lifetime or 2, self.lead_time or 2
        elif self.lifetime is None:
            self.lifetime = self.dim + 1 - self.lead_time if self.lead_time else max(2, self.dim // 2)
        if self.lead_time is None:
            self.lead_time = self.dim + 1 - self.lifetime
        if self.lifetime < 2 or self.lead_time < 1:
            raise ValueError(
                f"dim={self.dim} is too small: it gives lifetime={self.lifetime}, lead_time={self.lead_time}."
            )
        self.dim = self.lifetime + self.lead_time - 1

    @classmethod
    def instance(cls, k: int, **overrides: Any) -> PerishableInventory:
        """Instance ``k``, from 1 to 24, of Marcante (2023), with any parameter overridden."""
        validate_integer(k, "The instance number", 1, 24)
        parameters = _get_published_parameters(k)
        if "dim" in overrides:
            del parameters["lifetime"], parameters["lead_time"]
        return cls(**{**parameters, **overrides})

    def _compute_min_net_stock(self, s: Tensor) -> Tensor:
        return -self.max_order - s[..., 2 : self.lifetime].sum(-1, keepdim=True)

    def transition(self, s: Tensor, a: Tensor, w: Tensor) -> Tensor:
        oldest, next_oldest, rest = s.split([1, 1, self.dim - 2], -1)
        net_stock = torch.maximum(next_oldest - (w - oldest).relu(), self._compute_min_net_stock(s))
        return torch.cat([net_stock, rest, a], -1)

    def _compute_cost(self, a: Tensor, thresholds: Tensor, excess: Tensor, demand: Tensor | float) -> Tensor:
        """The cost, which is linear in ``excess``, the demand above each of ``thresholds``."""
        holding, disposal = self.holding_cost, self.disposal_cost
        unit_costs = excess.new_tensor([disposal - holding, holding + self.backlog_cost, self.lost_sale_cost])
        threshold_coef = excess.new_tensor([disposal - holding, holding, 0])
        price = self.discount**self.lead_time * self.purchase_cost
        return price * a[..., 0] + excess @ unit_costs + thresholds @ threshold_coef - disposal * demand

    def _compute_thresholds(self, s: Tensor) -> Tensor:
        """The demands at which the oldest stock, all stock, and the backlog capacity are exhausted."""
        on_hand = s[..., : self.lifetime].sum(-1, keepdim=True)
        return torch.cat([s[..., :1], on_hand, on_hand + self.max_order], -1)

    def cost(self, s: Tensor, a: Tensor, w: Tensor) -> Tensor:
        thresholds = self._compute_thresholds(s)
        return self._compute_cost(a, thresholds, (w - thresholds).relu(), w[..., 0])

    def expected_cost(self, s: Tensor, a: Tensor) -> Tensor | None:
        if self._closed_forms is None:
            return None
        thresholds = self._compute_thresholds(s)
        excess = self._closed_forms.compute_expected_excess(thresholds)
        return self._compute_cost(a, thresholds, excess, self._closed_forms.mean)

    def quadrature(self, s: Tensor, a: Tensor, n_nodes: int) -> tuple[Tensor, Tensor] | None:
        if self._closed_forms is None:
            return None
        lost_sale_threshold = s[..., : self.lifetime].sum(-1, keepdim=True) + self.max_order
        return self._closed_forms.build_quadrature(torch.cat([s[..., :1], lost_sale_threshold], -1), n_nodes)
