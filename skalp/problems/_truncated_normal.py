"""Closed forms for truncated normal demand, on tensors."""

import functools
import math
from typing import Any

import numpy as np
import torch
from scipy import stats
from torch import Tensor


def create_truncated_normal(mean: float, std: float, low: float, high: float) -> Any:
    """The frozen distribution of a normal truncated to ``[low, high]``."""
    return stats.truncnorm((low - mean) / std, (high - mean) / std, mean, std)


class TruncatedNormal:
    def __init__(self, a: float, b: float, loc: float = 0.0, scale: float = 1.0) -> None:
        self.loc, self.scale = float(loc), float(scale)
        # The mass beyond 9 standard deviations is negligible, so Gauss nodes there would be wasted.
        a, b = max(float(a), -9.0), min(float(b), 9.0)
        self.low, self.high = self.loc + a * self.scale, self.loc + b * self.scale
        self._erf_high = math.erf(b / math.sqrt(2))
        self._erf_range = self._erf_high - math.erf(a / math.sqrt(2))
        self._density_high = math.exp(-b * b / 2)
        self.mean = float(stats.truncnorm.mean(a, b, loc, scale))

    @classmethod
    def from_distribution(cls, demand: Any) -> TruncatedNormal | None:
        """The closed forms of ``demand``, if it is a truncated normal that keeps over 0.05% of the mass."""
        if getattr(getattr(demand, "dist", None), "name", None) != "truncnorm" or np.ndim(
            demand.support()[0]
        ):
            return None
        closed_forms = cls(*demand.args, **demand.kwds)
        return closed_forms if closed_forms._erf_range > 1e-3 else None

    def _standardize(self, x: Tensor) -> Tensor:
        return (x - self.loc) * (1 / (self.scale * math.sqrt(2)))

    def _compute_survival(self, z: Tensor) -> Tensor:
        return (self._erf_high - z.erf()) * (1 / self._erf_range)

    def compute_expected_excess(self, x: Tensor) -> Tensor:
        """E (demand - x)+."""
        z = self._standardize(x.clamp(self.low, self.high))
        normalization = self.scale * math.sqrt(2 / math.pi) / self._erf_range
        density_term = ((-z * z).exp() - self._density_high) * normalization
        return torch.addcmul(density_term, self.loc - x, self._compute_survival(z))

    def build_quadrature(self, kinks: Tensor, n_nodes: int) -> tuple[Tensor, Tensor]:
        """A quadrature rule for functions constant outside ``kinks`` (..., 2) and smooth between them."""
        kinks = kinks.clamp(self.low, self.high)
        interpolation, gauss_weights = _build_legendre_rule(max(n_nodes - 2, 2), kinks.device)
        nodes = kinks @ interpolation
        z = self._standardize(nodes)
        above_first, above_last = self._compute_survival(z[..., :2]).split(1, -1)
        weights = gauss_weights * (-z[..., 2:].square()).exp()
        weights = weights * ((above_first - above_last) / weights.sum(-1, keepdim=True))
        return nodes[..., None], torch.cat([1 - above_first, above_last, weights], -1)


@functools.lru_cache(maxsize=64)
def _build_legendre_rule(n: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """The matrix that maps interval endpoints to themselves and the Gauss nodes, and the node weights."""
    nodes, weights = np.polynomial.legendre.leggauss(n)
    position = np.concatenate([[0, 1], (nodes + 1) / 2])
    interpolation = np.stack([1 - position, position])
    return torch.tensor(interpolation, device=device), torch.tensor(weights, device=device)
