"""A line of finite queues that share servers, uniformised to one event a period."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..mdp import Box, Scenarios
from ._base import ParametricMDP
from ._parameters import read_array, validate_discount, validate_integer, validate_non_negative


@dataclass(eq=False)
class QueueingNetwork(ParametricMDP):
    """Assign servers in a re-entrant line: jobs pass through every queue in turn, and then leave.

    The state counts the jobs in each queue, and the action the servers at each. Queue ``i`` belongs to
    station ``i % n_stations``, whose queues share ``n_servers``. A server idles if it has no job or the
    next queue is full. A job that finds the first queue full is rejected.

    A period is one tick of a clock that runs at the sum of the arrival rate and all possible service
    rates. Its event is one arrival, one service completion, or no change.

    Parameters
    ----------
    n_queues : int, default 4
    buffer : int, default 6
        The maximum number of jobs in a queue, those in service included.
    n_stations, n_servers : int, default 2
        ``n_servers`` is per station.
    arrival_rate : float, default 0.7
    service_rates : float or array-like of shape (n_queues,), default 1
        Per server.
    holding_costs : float or array-like of shape (n_queues,), optional
        Per job and period. By default they increase linearly from 1 to 2 along the line.
    rejection_cost : float, default 200
        Per rejected job, charged in expectation.
    discount : float, default 0.99
    initial_state : array-like or "uniform", optional
        By default one job in every queue.

    Examples
    --------
    >>> QueueingNetwork(n_queues=3, buffer=4).state_space.n_points
    125.0
    """

    n_queues: int = 4
    _: KW_ONLY
    buffer: int = 6
    n_stations: int = 2
    n_servers: int = 2
    arrival_rate: float = 0.7
    service_rates: Any = 1.0
    holding_costs: Any = None
    rejection_cost: float = 200
    discount: float = 0.99
    initial_state: Any = None

    _noise_parameters = ("arrival_rate", "service_rates")

    def _derive_attributes(self) -> None:
        validate_integer(self.n_queues, "n_queues", 1, 1000)
        for name in ("buffer", "n_stations", "n_servers"):
            validate_integer(getattr(self, name), name, 1)
        validate_discount(self.discount)
        validate_non_negative(self, "arrival_rate", positive=True)
        validate_non_negative(self, "rejection_cost")
        n = self.n_queues
        if self.holding_costs is None:
            self.holding_costs = np.linspace(1, 2, n).tolist()
        if self.initial_state is None:
            self.initial_state = [1] * n
        self.state_space = Box([0] * n, [self.buffer] * n, True, names=[f"queue_{i}" for i in range(n)])
        self.action_space = Box([0] * n, [self.n_servers] * n, True, names=[f"servers_{i}" for i in range(n)])
        self.noise = self._build_events()
        self._holding = torch.tensor(self._broadcast_to_queues("holding_costs"))
        self._stations = (
            torch.arange(n) % self.n_stations == torch.arange(min(n, self.n_stations))[:, None]
        ).double()

    def _derive_closed_forms(self) -> None:
        events = self.noise if isinstance(self.noise, Scenarios) else self._build_events()
        self._while_full = self.rejection_cost * float(events.probabilities[events.values[:, 0] > 0].sum())

    def _broadcast_to_queues(self, name: str) -> NDArray[np.float64]:
        values = read_array(getattr(self, name), name)
        if values.shape not in ((), (self.n_queues,)) or (values < 0).any():
            raise ValueError(f"{name} must be a number >= 0, or {self.n_queues} of them, not {values}.")
        return values * np.ones(self.n_queues)

    def _build_events(self) -> Scenarios:
        """Each row is a change in the queue lengths, then the busy servers required at its source."""
        n, servers = self.n_queues, self.n_servers
        services = np.repeat(np.eye(n, k=1) - np.eye(n), servers, axis=0)
        required_servers = np.tile(np.arange(1, servers + 1), n)
        events = np.vstack([np.eye(1, n + 1), np.column_stack([services, required_servers])])
        rates = np.append(self.arrival_rate, np.repeat(self._broadcast_to_queues("service_rates"), servers))
        return Scenarios(events, rates / rates.sum())

    def action_sums(self, s: Tensor) -> tuple[Tensor, int]:
        return self._stations, self.n_servers

    def transition(self, s: Tensor, a: Tensor, w: Tensor) -> Tensor:
        change, required_servers = w.split([self.n_queues, 1], -1)
        busy_servers = (torch.minimum(s, a) * (change < 0)).sum(-1, keepdim=True)
        next_state = s + change
        is_feasible = (busy_servers >= required_servers) & (next_state.amax(-1, keepdim=True) <= self.buffer)
        return torch.where(is_feasible, next_state, s)

    def cost(self, s: Tensor, a: Tensor, w: Tensor) -> Tensor:
        return self.expected_cost(s, a)

    def expected_cost(self, s: Tensor, a: Tensor) -> Tensor:
        return s @ self._holding.to(s) + self._while_full * (s[..., 0] - (self.buffer - 1)).relu()
