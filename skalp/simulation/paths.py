"""Simulated paths from the initial state, thinned as the weight of the periods decreases."""

import itertools
import math
from typing import NamedTuple

import torch
from torch import Generator, Tensor

from .. import validity
from .._tensors import sample_rows
from ..mdp.model import Model
from .confidence import Estimate, estimate_from_influence
from .rollout import ActionFunction, roll_out_in_segments, roll_out_policy

_MIN_PATH_COUNT = 4
#: The number of paths in a period follows its weight to this power. A power of 1 would minimize the variance
#: for slacks of constant size; less allows for slacks that grow.
_THINNING_EXPONENT = 0.8


class Paths(NamedTuple):
    """The visited pairs, period by period. The paths that continue in a period are the first ones."""

    pairs: Tensor
    counts: list[int]
    #: For each pair, the weight of its period divided by the period's count.
    weights: Tensor

    def sample_pairs(self, count: int, generator: Generator) -> Tensor:
        """Pairs drawn from the occupancy measure."""
        return sample_rows(self.pairs, count, generator, self.weights)

    def estimate_total(self, values: Tensor) -> Estimate:
        """``E Σ γᵗ values``, over the simulated periods."""
        influence = self.compute_influence(values)
        return estimate_from_influence(float(self.weights @ values), influence, self.counts[0] // 4)

    def compute_influence(self, values: Tensor) -> Tensor:
        """Each path's term in the error of :meth:`estimate_total`."""
        counts = torch.tensor(self.counts, device=values.device)
        period = torch.repeat_interleave(counts)
        path = torch.arange(len(values), device=values.device) - (counts.cumsum(0) - counts)[period]
        means = values.new_zeros(len(counts)).index_put_((period,), values, accumulate=True) / counts
        terms = self.weights * (values - means[period]) * (counts / (counts - 1)).sqrt()[period]
        return values.new_zeros(self.counts[0]).index_put_((path,), terms, accumulate=True)


def simulate_paths(
    model: Model, policy: ActionFunction, path_count: int, horizon: int, generator: Generator
) -> Paths:
    get_weight, min_count = model.criterion.get_weight, min(_MIN_PATH_COUNT, path_count)
    counts = [
        max(min_count, math.ceil(path_count * get_weight(_THINNING_EXPONENT * t))) for t in range(horizon)
    ]
    if model.device.type != "cpu":  # Each new batch size needs a new CUDA graph.
        counts = [min(path_count, 4 ** math.ceil(math.log(max(count, 256), 4))) for count in counts]
    starts = model.draw_initial_states(path_count, generator)
    noise = model.draw_noise(generator, sum(counts)).split(counts)
    tail_start = counts.index(counts[-1]) + 1
    visited = roll_out_policy(model, policy, starts, noise[:tail_start])
    if tail_start < horizon:
        s = model.step(*model.split(visited[-1]), noise[tail_start - 1])
        visited += roll_out_in_segments(model, policy, s, torch.stack(noise[tail_start:]))
    pairs = torch.cat(visited)
    if model.states.excess(pairs[:, : model.d]).max() > validity.FEASIBILITY_TOLERANCE:
        for before, after in itertools.pairwise(visited):
            model.require_inside(before[: len(after)], after[:, : model.d])
    sizes = pairs.new_tensor(counts)
    weights = get_weight(torch.arange(horizon).to(sizes)) / sizes
    return Paths(pairs, counts, weights.repeat_interleave(sizes.long()))
