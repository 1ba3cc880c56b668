"""Quadrature rules: nodes and weights that approximate a distribution."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special, stats

Array = NDArray[np.float64]


class Rule(NamedTuple):
    nodes: Array
    weights: Array


def merge_equal(nodes: Array, weights: Array) -> Rule:
    """Sort the nodes, merge duplicates and drop those of weight zero."""
    nodes, index = np.unique(nodes, axis=0, return_inverse=True)
    totals = np.bincount(index.ravel(), weights)
    return Rule(nodes[totals > 0], totals[totals > 0] / totals.sum())


def sample_antithetic_sobol(node_count: int, dim: int, seed: int | None = None) -> Array:
    """At least ``node_count`` quasi-random points of the unit cube, in antithetic pairs."""
    exponent = int(np.ceil(np.log2(max(node_count / 2, 2 * dim))))
    engine = stats.qmc.Sobol(dim, rng=exponent if seed is None else seed)
    half = engine.random_base2(exponent).clip(1e-9, 1 - 1e-9)
    return np.concatenate([half, 1 - half])


def build_normal_rule(node_count: int, dim: int) -> Rule:
    """Quasi-random normal points, whitened so that they integrate every cubic exactly."""
    points = special.ndtri(sample_antithetic_sobol(node_count, dim))
    if node_count <= 2 * dim:  # The minimal rule: one antithetic pair per dimension.
        points = np.linalg.svd(points[:dim])[2]
        points = np.concatenate([points, -points])
    values, vectors = np.linalg.eigh(points.T @ points / len(points))
    return Rule(points @ (vectors / np.sqrt(values)) @ vectors.T, np.full(len(points), 1 / len(points)))


def match_moments(rule: Rule, mean: Array, covariance: Array) -> Rule:
    """Tilt the weights towards the true mean and, given enough nodes, the covariance."""
    std = np.sqrt(np.diag(covariance))
    mask = (std > 0) & np.isfinite(std)
    z = (rule.nodes - mean)[:, mask] / std[mask]
    i, j = np.triu_indices(z.shape[1])
    correlation = covariance[np.ix_(mask, mask)][i, j] / (std[mask][i] * std[mask][j])
    moments = np.hstack([z, z[:, i] * z[:, j] - correlation]) if len(z) >= 4 * len(i) else z
    weights = rule.weights
    for _ in range(12):
        error = weights @ moments
        if np.abs(error).max(initial=0) < 1e-10:
            break
        centered = moments - error
        hessian = (centered.T * weights) @ centered + 1e-9 * np.eye(len(error))
        tilt = np.clip(-centered @ np.linalg.solve(hessian, error), -1, 1)
        weights = np.clip(weights * np.exp(tilt), rule.weights / 20, rule.weights * 20)
        weights = weights / weights.sum()
    return Rule(rule.nodes, weights)
