"""The interface of a slack search."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from torch import Generator, Tensor

from ..bellman import BellmanOperator


@dataclass(frozen=True)
class SlackSearch(ABC):
    """Proposes pairs of low slack. ``minimize_slack`` selects the rules and verifies the result."""

    #: The budget, as a number of local searches.
    start_count: int
    #: Whether every feasible pair is evaluated.
    is_exhaustive: ClassVar[bool] = False

    @abstractmethod
    def find_candidates(
        self,
        coarse: BellmanOperator,
        bellman: BellmanOperator,
        seed_pairs: list[Tensor],
        generator: Generator,
    ) -> Tensor:
        """Pairs from all over the space and from near each set of ``seed_pairs``, the most promising first.

        ``coarse`` is ``bellman`` with the cheapest rule that hides no minimum.
        """

    @abstractmethod
    def refine_candidates(
        self, fine: BellmanOperator, shortlist: Tensor, runners_up: Tensor, generator: Generator
    ) -> Tensor:
        """The lowest pairs under a finer rule, given the lowest under the coarse one.

        ``runners_up`` is the result of :meth:`find_candidates`, or empty if the rule is no finer.
        """
