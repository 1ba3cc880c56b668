"""Scaling that gives invariance to the unit of cost, and to a fixed basis's units and collinearity."""

import torch
from torch import Tensor


def compute_mean_absolute_deviation(costs: Tensor) -> float:
    """The mean distance from the median, which is more robust to rare large costs than the variance."""
    return float((costs - costs.median()).abs().mean()) or 1.0


def compute_whitening(columns: Tensor, ridge: float) -> Tensor:
    """An invertible W (B, B) under which ``columns @ W`` are uncorrelated, with variances of 1 at most.

    A direction whose relative variance is below ``ridge`` is not scaled to unit variance. W is upper
    triangular, so its first m columns involve only the first m features.
    """
    magnitude = columns.abs().amax(0)
    std = columns.std(0, correction=0)
    std = torch.where(std > 1e-12 * magnitude, std, torch.where(magnitude > 0, magnitude, 1.0))
    standardized = (columns - columns.mean(0)) / std
    identity = torch.eye(len(std)).to(columns)
    correlation = standardized.T @ standardized / len(standardized)
    factor = torch.linalg.cholesky(correlation + ridge * identity, upper=True)
    return torch.linalg.solve_triangular(factor, identity, upper=True) / std[:, None]
