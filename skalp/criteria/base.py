"""The interface of a criterion."""

from abc import ABC, abstractmethod

from torch import Tensor


class Criterion(ABC):
    """The weights of the periods. A *rate* is an amount per period; a *total* is its weighted sum."""

    @abstractmethod
    def get_weight[T: (float, Tensor)](self, period: T) -> T:
        """The weight of a cost ``period`` periods ahead."""

    @abstractmethod
    def compute_backup(self, cost: Tensor, next_value: Tensor) -> Tensor:
        """The value of paying ``cost`` now and ``next_value`` from the next period on."""

    @abstractmethod
    def compute_total[T](self, rate: T) -> T:
        """The total of ``rate`` in every period."""

    @abstractmethod
    def compute_rate[T](self, total: T) -> T:
        """The inverse of :meth:`compute_total`."""

    @abstractmethod
    def get_truncation_horizon(self, tail_fraction: float) -> int:
        """The number of periods after which at most ``tail_fraction`` of the total weight remains."""

    @abstractmethod
    def get_parameters(self) -> dict[str, float]:
        """The MDP's attributes that define the criterion, for its fingerprint."""

    @property
    def effective_horizon(self) -> float:
        """The sum of the weights of all periods."""
        return self.compute_total(1.0)
