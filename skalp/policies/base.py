"""The interface of a fitted policy."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, Self

from torch import Tensor

from ..bellman import BellmanOperator


class Policy(ABC):
    """A deterministic function of each state alone."""

    #: Identifies the class in a model file.
    file_tag: ClassVar[str]

    @abstractmethod
    def __call__(self, s: Tensor) -> Tensor:
        """Feasible actions (n, k) for states (n, d)."""

    @property
    @abstractmethod
    def relative_call_cost(self) -> float:
        """The time to simulate a period with it, relative to a network policy."""

    @abstractmethod
    def get_state(self) -> dict[str, Any]:
        """What a model file stores. Its keys are part of the file format."""

    @classmethod
    @abstractmethod
    def from_state(cls, state: dict[str, Any], bellman: BellmanOperator) -> Self:
        """The inverse of :meth:`get_state`, given the fitted value function."""

    def get_network_state(self) -> dict[str, Tensor] | None:
        """The weights from which training can resume, if it has any."""
        return None

    def get_action_table(self) -> Tensor | None:
        """The index of the action in every state, if it is stored."""
        return None
