"""A policy that is a lookup table."""

from dataclasses import dataclass
from typing import Any, Self

from torch import Tensor

from ..bellman import BellmanOperator
from ..mdp.model import Model
from ..tables.tabulation import unravel_points
from .base import Policy


@dataclass(frozen=True)
class TablePolicy(Policy):
    model: Model
    #: The index of each state's action. Both are in the C order of their uncut boxes.
    actions: Tensor
    file_tag = "table"

    def __call__(self, s: Tensor) -> Tensor:
        box = self.model.actions.box
        shape = tuple((box.width + 1).long().tolist())
        return unravel_points(self.actions[self.model.states.index(s)].long(), shape, box.low)

    @property
    def relative_call_cost(self) -> float:
        return 1

    def get_state(self) -> dict[str, Any]:
        return {"actions": self.actions}

    @classmethod
    def from_state(cls, state: dict[str, Any], bellman: BellmanOperator) -> Self:
        return cls(bellman.model, state["actions"])

    def get_action_table(self) -> Tensor:
        return self.actions
