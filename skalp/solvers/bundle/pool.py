"""The constraints that the bundle solver keeps between iterations."""

import torch
from torch import Generator, Tensor

from ..._tensors import draw_uniform
from ...bellman import BellmanOperator
from .options import OPTIONS

_COLUMN_NAMES = ("pairs", "costs", "rows", "decayed_leverage", "sampling_key")


class Pool:
    def __init__(self, bellman: BellmanOperator, pairs: Tensor, generator: Generator) -> None:
        self.pairs = pairs
        self.costs, self.rows = bellman.build_constraints(pairs)
        self.decayed_leverage = torch.zeros_like(self.costs)
        #: Key for priority sampling. It is fixed per constraint, so ``trim`` does not resample it.
        self.sampling_key = 1 - draw_uniform(generator, len(pairs))

    def compute_slacks(self, coef: Tensor) -> Tensor:
        return self.costs - self.rows @ coef

    def add(self, bellman: BellmanOperator, pairs: Tensor, generator: Generator) -> None:
        if len(pairs):
            added = Pool(bellman, pairs, generator)
            for name in _COLUMN_NAMES:
                setattr(self, name, torch.cat([getattr(self, name), getattr(added, name)]))

    def recompute(self, bellman: BellmanOperator) -> None:
        self.costs, self.rows = bellman.build_constraints(self.pairs, checked=False)

    def trim(self, leverage: Tensor, size: int) -> None:
        """Keep ``size`` rows, by priority sampling on their recent maximum leverage.

        Similar rows share their leverage, so a ranking would drop a whole region at once, and the next step
        would violate it. Dropping by slack or age cycles in the same way.
        """
        self.decayed_leverage = torch.maximum(OPTIONS.leverage_decay * self.decayed_leverage, leverage)
        if len(leverage) > size:
            kept = (self.decayed_leverage / self.sampling_key).topk(size, sorted=False).indices
            for name in _COLUMN_NAMES:
                setattr(self, name, getattr(self, name)[kept])
