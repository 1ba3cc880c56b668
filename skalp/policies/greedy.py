"""The greedy policy of a value function."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor

from .._tensors import F64, apply_in_batches, find_distinct
from ..bellman import BellmanOperator
from ..search.actions import ActionSearch
from .base import Policy

_MAX_CACHED_STATE_COUNT = 2**17
_MAX_REFINEMENT_COUNT = 10


@dataclass(frozen=True)
class GreedyPolicy(Policy):
    """The action that minimizes ``c + γ E V(s')``, by an :class:`ActionSearch`."""

    bellman: BellmanOperator
    refinement_count: int = 1
    file_tag = "greedy"

    def __call__(self, s: Tensor) -> Tensor:
        space = self.bellman.model.states
        if not s.is_cpu or space.n_points > _MAX_CACHED_STATE_COUNT:
            return apply_in_batches(self._search.find_actions, 2**12 if s.is_cpu else 2**17, s)
        index = space.index(s)
        is_missing = self._cache[index, 0].isnan()
        if is_missing.any():
            rows = is_missing.nonzero()[find_distinct(index[is_missing])[0], 0]
            self._cache[index[rows]] = apply_in_batches(
                self._search.find_actions, 2**12, space.project(s[rows])
            )
        return self._cache[index]

    @property
    def relative_call_cost(self) -> float:
        model = self.bellman.model
        return 5 * (min(model.k, 3) if model.continuity.covers_actions else 1)

    def get_state(self) -> dict[str, Any]:
        bellman = self.bellman
        return {"node_count": bellman.n_nodes, "dtype": bellman.dtype, "refinements": self.refinement_count}

    @classmethod
    def from_state(cls, state: dict[str, Any], bellman: BellmanOperator) -> Self:
        return cls(bellman.with_quadrature(state["node_count"], state["dtype"]), state["refinements"])

    def calibrate(self, s: Tensor, tolerance: float) -> GreedyPolicy:
        """The smallest rule and refinement count that lose at most ``tolerance`` per period at ``s``."""

        def compute_cost(policy: GreedyPolicy) -> float:
            return float(self.bellman.compute_q_values(torch.cat([s, policy(s)], 1)).mean())

        best = replace(self, refinement_count=0 if self._search.is_exhaustive else _MAX_REFINEMENT_COUNT)
        if self.bellman.value_function.is_tabular:  # It is accurate in rare states too, so it keeps its rule.
            return best
        limit = compute_cost(best) + tolerance
        by_count = (replace(best, refinement_count=count) for count in range(best.refinement_count))
        best = next((policy for policy in by_count if compute_cost(policy) <= limit - tolerance / 2), best)
        sizes = (n for n in (4, 6, 8, 12, 16, 32, 64, 128, 256) if n < self.bellman.n_nodes)
        by_size = (replace(best, bellman=self.bellman.with_quadrature(n)) for n in sizes)
        return next((policy for policy in by_size if compute_cost(policy) <= limit), best)

    @cached_property
    def _search(self) -> ActionSearch:
        return ActionSearch(self.bellman, self.refinement_count)

    @cached_property
    def _cache(self) -> Tensor:
        """The action of each state of a small lattice; NaN until it is first needed."""
        model = self.bellman.model
        return torch.full((int(model.states.n_points), model.k), torch.nan, dtype=F64)
