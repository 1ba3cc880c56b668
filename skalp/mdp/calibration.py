"""Calibration of sample weights, so that each factor's marginal matches its quadrature rule."""

from typing import NamedTuple

import torch
from torch import Tensor

from .._tensors import as_tensor
from . import rules


class SampledMarginal(NamedTuple):
    factor_index: int
    nodes: Tensor  # (n or 1, r)
    weights: Tensor  # (n or 1, r)
    #: The node index of each sample point, (n, q).
    node_indices: Tensor

    def sum_by_node(self, values: Tensor) -> Tensor:
        return values.new_zeros(len(values), self.nodes.shape[1]).scatter_add(1, self.node_indices, values)


def rake_weights(ratios: Tensor, marginals: list[SampledMarginal], min_count: int) -> Tensor:
    """Iterative proportional fitting of the nodes that have ``min_count`` points, and of the correlations."""
    weights = ratios / ratios.sum(1, keepdim=True)
    is_fitted = [marginal.sum_by_node(torch.ones_like(ratios)) >= min_count for marginal in marginals]
    for iteration in range(3):
        for marginal, mask in zip(marginals, is_fitted, strict=True):
            corrections = marginal.weights / marginal.sum_by_node(weights).clamp(min=1e-300)
            weights = weights * corrections.where(mask, 1).gather(1, marginal.node_indices)
        weights = weights / weights.sum(1, keepdim=True)
        if len(weights) == 1 and len(marginals) > 1 and iteration == 1 and not weights.requires_grad:
            weights = _remove_correlation(weights[0], marginals)[None]
    return weights


def append_corrections(
    latent: Tensor, weights: Tensor, marginals: list[SampledMarginal], median: Tensor
) -> tuple[Tensor, Tensor]:
    """Add every node of each factor, with the others at their ``median``, and its residual weight.

    These signed weights have mean zero. They make additively separable terms exact, even for rare events.
    """
    all_latent, all_weights = [latent], [weights]
    for marginal in marginals:
        rows = median.repeat(len(latent), marginal.nodes.shape[1], 1)
        rows[..., marginal.factor_index] = marginal.nodes
        all_latent.append(rows)
        all_weights.append(marginal.weights - marginal.sum_by_node(weights))
    return torch.cat(all_latent, 1), torch.cat(all_weights, 1)


def _remove_correlation(weights: Tensor, marginals: list[SampledMarginal]) -> Tensor:
    nodes = torch.stack([marginal.nodes[0, marginal.node_indices[0]] for marginal in marginals], 1)
    mean = weights @ nodes
    covariance = (weights @ (nodes - mean) ** 2).diag()
    sample = rules.Rule(nodes.numpy(force=True), weights.numpy(force=True))
    matched = rules.match_moments(sample, mean.numpy(force=True), covariance.numpy(force=True))
    return as_tensor(matched.weights).to(weights)
