"""The independent random variables that noise is assembled from, each with its own quadrature rules.

A rule partitions the support into cells, and gives each cell its two-point Gauss rule. The caller's
breakpoints are cell edges, so a function that is smooth between them is integrated to high order, and an
event between two of them gets its exact probability, even a tiny one. Tables stay on the host.
"""

import functools
import math
from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
import torch
from scipy import special
from torch import Tensor
from torch.nn.functional import pad

from .._tensors import F64, as_tensor
from . import rules
from .rules import Array, Rule

#: From this size up, a rule has cells in both tails, out to a probability of 3e-13.
TAIL_RULE_SIZE = 48
_TAIL_SCORES = (3.0, 7.2)


class MarginalRule(NamedTuple):
    """Each tensor has shape (..., q). Nodes of weight zero are padding."""

    nodes: Tensor
    weights: Tensor


class Factor(ABC):
    """A random variable. The latent value of a discrete one is the index of its atom."""

    #: The number of atoms; infinite for a continuous variable.
    size: float
    kurtosis: float

    @abstractmethod
    def get_quantiles(self, scores: Tensor) -> Tensor:
        """Latent values at the probabilities Φ(scores), which resolves both tails."""

    @abstractmethod
    def build_rule(
        self, node_count: int, breakpoints: Tensor, shift: float = 0.0, nodes_per_cell: int = 2
    ) -> MarginalRule:
        """About ``node_count`` nodes, plus two for each of ``breakpoints`` (..., r), padded with infinity.

        ``shift``, within ±1/2, moves the other cell edges by that fraction of a cell, and adds one between
        consecutive breakpoints. ``nodes_per_cell=1`` halves the rule, for a piecewise constant function.
        """

    def get_unsplit_rule(self, node_count: int) -> MarginalRule:
        """The rule (q,) with no breakpoints."""
        return self.build_rule(node_count, torch.zeros(0, dtype=F64))


class _OrderedFactor(Factor):
    """A scalar variable, tabulated by the moments of order 0 to 3 of many small intervals."""

    def _accumulate_moments(self, moments: Tensor, median_index: int) -> None:
        # Sums from the left end, the median and the right end: each avoids cancellation somewhere.
        def accumulate_from(index: int) -> Tensor:
            before, after = moments[:index], moments[index:]
            return torch.cat([-before.flip(0).cumsum(0).flip(0), pad(after.cumsum(0), (0, 0, 1, 0))])

        self._cumulative = torch.stack([accumulate_from(i) for i in (0, median_index, len(moments))])
        self._cumulative = self._cumulative.mT.contiguous()
        self._base_rules: dict[tuple[int, float, int], tuple[Tensor, MarginalRule]] = {}
        _, first, second, _ = moments.sum(0).tolist()
        means = moments[:, 1] / moments[:, 0].clamp(min=1e-300) - first
        self.kurtosis = float(moments[:, 0] @ means**4) / max(second - first**2, 1e-150) ** 2

    @abstractmethod
    def _get_cumulative(self, edges: Tensor, moment_count: int) -> Tensor:
        """The cumulative moments at latent values, by origin and order: (3, moment_count, ...)."""

    @abstractmethod
    def _get_edges(self, scores: Tensor) -> Tensor:
        """Cell edges near the probabilities Φ(scores)."""

    @abstractmethod
    def _fit_nodes(self, low: Tensor, high: Tensor, mean: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """Latent and standardised nodes inside each cell, near the standardised ``targets`` (..., 2)."""

    def build_rule(
        self, node_count: int, breakpoints: Tensor, shift: float = 0.0, nodes_per_cell: int = 2
    ) -> MarginalRule:
        if (key := (node_count, shift, nodes_per_cell)) not in self._base_rules:
            edges = self._get_edges(_get_edge_scores(node_count, shift)).sort().values
            edges = pad(pad(edges, (1, 0), value=-math.inf), (0, 1), value=math.inf)
            self._base_rules = {old: rule for old, rule in self._base_rules.items() if not old[1] * shift}
            self._base_rules[key] = edges, self._build_cells(edges[:-1], edges[1:], nodes_per_cell)
        edges, (nodes, weights) = self._base_rules[key]
        if not breakpoints.shape[-1]:
            return _drop_padding(nodes.flatten(), weights.flatten())

        # Only the cells that contain a breakpoint are rebuilt, as the subcells on either side of it.
        points = breakpoints.sort(-1).values
        if shift and nodes_per_cell > 1 and 1 < points.shape[-1] <= node_count:
            between = torch.lerp(points[..., :-1], points[..., 1:], 0.5 + shift / 2).detach()
            points = torch.cat([points, between.nan_to_num(math.inf, math.inf)], -1).sort(-1).values
        cell = (torch.searchsorted(edges, points.detach()) - 1).clamp(min=0)
        previous = torch.maximum(pad(points[..., :-1], (1, 0), value=-math.inf), edges[cell])
        is_last = pad(cell.diff() > 0, (0, 1), value=True)
        low = torch.cat([previous, points], -1)
        high = torch.cat([points, edges[cell + 1].where(is_last, points)], -1)
        split_nodes, split_weights = self._build_cells(low, high, nodes_per_cell)
        weights = weights.expand(*cell.shape[:-1], -1, -1).scatter(
            -2, cell[..., None].expand(*cell.shape, 2), 0
        )
        nodes = torch.cat([nodes.expand_as(weights), split_nodes], -2)
        return _drop_padding(nodes.flatten(-2), torch.cat([weights, split_weights], -2).flatten(-2))

    def _build_cells(self, low: Tensor, high: Tensor, nodes_per_cell: int) -> MarginalRule:
        """Two nodes and weights (..., 2) for each of the cells from ``low`` to ``high``."""
        left, right = self._get_cumulative(torch.stack([low, high]), 2 * nodes_per_cell).unbind(2)
        magnitudes, differences = left.abs() + right.abs(), right - left
        moments = differences[0].where(magnitudes[0] <= magnitudes[1], differences[1])
        moments = moments.where(torch.minimum(magnitudes[0], magnitudes[1]) <= magnitudes[2], differences[2])
        mass = moments[0].clamp(min=0)

        raw_moments = (moments[1:] / mass.clamp(min=1e-300)).detach()
        mean = raw_moments[0]
        targets = _get_gauss_nodes(*raw_moments) if nodes_per_cell > 1 else torch.stack([mean, mean], -1)
        nodes, positions = self._fit_nodes(low.detach(), high.detach(), mean, targets.nan_to_num(0))

        # The weights match the mass and the mean, and carry the derivative in the edges.
        distance = positions[..., 1] - positions[..., 0]
        is_pair = (distance > 1e-9) & (nodes_per_cell > 1)
        upper = (moments[1] - positions[..., 0] * mass) / distance.where(is_pair, math.inf)
        upper = torch.minimum(upper.clamp(min=0), mass)
        return MarginalRule(nodes, torch.stack([mass - upper, upper], -1))


class ContinuousFactor(_OrderedFactor):
    """A density that is linear between ``knots``: ``1 + slope · (t − 1/2)`` over t in [0, 1]."""

    size = math.inf

    def __init__(self, knots: Array, masses: Array, slopes: Array, error: float) -> None:
        #: A bound on the table's relative error in the probability of an event.
        self.error = error
        self.knots, self.masses, self.slopes = map(as_tensor, (knots, masses / masses.sum(), slopes))
        # An end of the support has probability zero, and a model may be infinite there, as -log(1 - u) is.
        margins = np.maximum(
            np.spacing(np.abs(knots[[0, -1]])), 1e-3 * np.diff(knots)[[0, -1]] * (knots[[0, -1]] == 0)
        )
        self._limits = float(knots[0] + margins[0]), float(knots[-1] - margins[1])
        self._lower_tail = pad(self.masses.cumsum(0), (1, 0))
        self._upper_tail = pad(self.masses.flip(0).cumsum(0), (1, 0))
        first, self.center, third = self.get_quantiles(as_tensor([-0.7, 0, 0.7])).tolist()
        self.scale = third - first or 1.0
        moments = self._integrate(torch.arange(len(masses)), torch.ones_like(self.masses)).T
        self._accumulate_moments(moments, int((self._lower_tail < 0.5).sum()) - 1)
        self.mean = self.center + self.scale * float(moments[:, 1].sum())
        self.mean_deviation = self.scale * float(moments[:, 1].abs().sum())

    def get_quantiles(self, scores: Tensor) -> Tensor:
        return self.invert_tail(torch.special.erfc(scores.abs() / 2**0.5) / 2, scores > 0)

    def invert_tail(self, probabilities: Tensor, is_upper: Tensor) -> Tensor:
        """The values that have these ``probabilities`` below them, or above them where ``is_upper``."""
        last = len(self.masses) - 1
        lower, upper = (
            (torch.searchsorted(side, probabilities.contiguous(), right=True) - 1).clamp(max=last)
            for side in (self._lower_tail, self._upper_tail)
        )
        index = torch.where(is_upper, last - upper, lower)
        fraction = probabilities - torch.where(is_upper, self._upper_tail[upper], self._lower_tail[lower])
        fraction = (fraction / self.masses[index]).nan_to_num(0).clamp(0, 1)
        slope = torch.where(is_upper, -1, 1) * self.slopes[index]
        initial = 1 - slope / 2
        t = (2 * fraction / (initial + (initial**2 + 2 * slope * fraction).clamp(min=0).sqrt())).nan_to_num(0)
        values = torch.lerp(self.knots[index], self.knots[index + 1], torch.where(is_upper, 1 - t, t))
        return values.clamp(*self._limits)

    _get_edges = get_quantiles

    def _integrate(self, index: Tensor, fraction: Tensor, moment_count: int = 4) -> Tensor:
        """The moments (moment_count, ...) of the first ``fraction`` of the intervals ``index``."""
        nodes, weights = (part.view(3, *[1] * index.ndim) for part in _get_legendre_rule())
        t, start = fraction * nodes, self.knots[index]
        y = (start - self.center + t * (self.knots[index + 1] - start)) / self.scale
        terms = [self.masses[index] * fraction * weights * (1 + self.slopes[index] * (t - 0.5))]
        for _ in range(moment_count - 1):
            terms.append(terms[-1] * y)
        return torch.stack([term[0] + term[1] + term[2] for term in terms])

    def _get_cumulative(self, edges: Tensor, moment_count: int) -> Tensor:
        edges = edges.clamp(self.knots[0], self.knots[-1])
        index = torch.searchsorted(self.knots, edges.detach(), right=True) - 1
        interval = index.clamp(max=len(self.masses) - 1)
        fraction = (edges - self.knots[index]) / (self.knots[interval + 1] - self.knots[interval])
        return self._cumulative[:, :moment_count, index] + self._integrate(interval, fraction, moment_count)

    def _fit_nodes(self, low: Tensor, high: Tensor, mean: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        low, high = (edge.clamp(self.knots[0], self.knots[-1])[..., None] for edge in (low, high))
        # Rounding dominates the moments of a narrow cell, so it gets the nodes of a constant density.
        width, clearance = high - low, torch.minimum(low - self.knots[0], self.knots[-1] - high)
        is_narrow = width < clearance.clamp(max=self.scale / 30) / 100
        uniform = low + width * low.new_tensor([0.5 - 12**-0.5, 0.5 + 12**-0.5])
        nodes, margin = (
            uniform.where(is_narrow, self.center + self.scale * targets),
            (width / 8).clamp(max=1e-9 * self.scale),
        )
        nodes = nodes.clamp(low + margin, high - margin).clamp(*self._limits)
        return nodes, (nodes - self.center) / self.scale


class _FiniteFactor(Factor):
    _boundaries: Tensor

    def get_quantiles(self, scores: Tensor) -> Tensor:
        return torch.searchsorted(self._boundaries, scores.contiguous()).to(F64)


class DiscreteFactor(_FiniteFactor, _OrderedFactor):
    """Finitely many real ``values``, in increasing order."""

    def __init__(self, values: Array, probabilities: Array) -> None:
        self.size, self._probabilities = len(values), as_tensor(probabilities)
        below = np.cumsum(probabilities) - probabilities / 2
        above = np.cumsum(probabilities[::-1])[::-1] - probabilities / 2
        self._scores = as_tensor(np.where(below < 0.5, 1, -1) * special.ndtri(np.minimum(below, above)))
        self._boundaries = _get_boundary_scores(probabilities)
        median_index = min(int((below < 0.5).sum()), self.size - 1)
        deviations = values - values[median_index]
        self._positions = as_tensor(deviations / (probabilities @ np.abs(deviations) or 1.0))
        self._midpoints = (self._positions[1:] + self._positions[:-1]) / 2
        powers = self._positions[:, None] ** torch.arange(4)
        self._accumulate_moments(self._probabilities[:, None] * powers, median_index)

    def build_rule(
        self, node_count: int, breakpoints: Tensor, shift: float = 0.0, nodes_per_cell: int = 2
    ) -> MarginalRule:
        if node_count >= self.size:
            return enumerate_atoms(self._probabilities)
        return super().build_rule(node_count, breakpoints, shift, nodes_per_cell)

    def _get_edges(self, scores: Tensor) -> Tensor:
        return torch.searchsorted(self._scores, scores.contiguous()).to(F64) - 0.5

    def _count_atoms(self, edges: Tensor) -> Tensor:
        return (edges.clamp(-0.5, self.size - 0.5).floor() + 1).long()

    def _get_cumulative(self, edges: Tensor, moment_count: int) -> Tensor:
        return self._cumulative[:, :moment_count, self._count_atoms(edges)]

    def _fit_nodes(self, low: Tensor, high: Tensor, mean: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        first, positions = self._count_atoms(low).clamp(max=self.size - 1), self._positions
        last = torch.maximum(self._count_atoms(high) - 1, first)
        middle = torch.searchsorted(positions, mean.contiguous()).clamp(first, last)
        left, right = torch.searchsorted(self._midpoints, targets).unbind(-1)
        index = torch.stack(
            [left.clamp(first, torch.maximum(middle - 1, first)), right.clamp(middle, last)], -1
        )
        return index.to(F64), positions[index]


class RowFactor(_FiniteFactor):
    """Finitely many vectors, ``rows``. They have no order, so breakpoints do not apply."""

    def __init__(self, rows: Array, probabilities: Array) -> None:
        self.size, self._rows, self._probabilities = len(rows), rows, probabilities
        self._boundaries = _get_boundary_scores(probabilities)
        self._mean = probabilities @ rows
        self._covariance = ((rows - self._mean).T * probabilities) @ (rows - self._mean)
        squares = (rows - self._mean) ** 2 / np.maximum(np.diag(self._covariance), 1e-300)
        self.kurtosis, self._importance = float((probabilities @ squares**2).max()), 1 + squares.mean(1)

    def build_rule(
        self, node_count: int, breakpoints: Tensor, shift: float = 0.0, nodes_per_cell: int = 2
    ) -> MarginalRule:
        if node_count >= self.size:
            return enumerate_atoms(as_tensor(self._probabilities))
        # Systematic sampling that favours outlying rows, where the large costs tend to be.
        cumulative = np.cumsum(self._probabilities * self._importance)
        levels = (np.arange(node_count) + 0.5 + shift) / node_count
        sampled = np.searchsorted(cumulative, levels * cumulative[-1]).clip(max=self.size - 1)
        index, weights = rules.merge_equal(sampled, 1 / self._importance[sampled])
        sample = Rule(self._rows[index.astype(int)], weights)
        weights = rules.match_moments(sample, self._mean, self._covariance).weights
        return MarginalRule(as_tensor(index), as_tensor(weights))


def _get_gauss_nodes(mean: Tensor, second: Tensor, third: Tensor) -> Tensor:
    """The two nodes (..., 2) that match these raw moments."""
    variance = (second - mean * mean).clamp(min=0)
    std = variance.sqrt()
    third_central = third - mean * (3 * variance + mean * mean)
    half_skew = (third_central / (2 * variance * std)).nan_to_num(0, 0, 0)
    root = (1 + half_skew * half_skew).sqrt()
    return torch.stack([mean + std * (half_skew - root), mean + std * (half_skew + root)], -1)


def enumerate_atoms(probabilities: Tensor) -> MarginalRule:
    """The exact rule of a discrete variable with these ``probabilities`` (..., n)."""
    return MarginalRule(
        torch.arange(probabilities.shape[-1]).to(probabilities).expand_as(probabilities), probabilities
    )


def _get_boundary_scores(probabilities: Array) -> Tensor:
    """The normal scores that separate consecutive atoms."""
    below, above = np.cumsum(probabilities)[:-1], np.cumsum(probabilities[::-1])[-2::-1]
    return as_tensor(np.where(below < 0.5, 1, -1) * special.ndtri(np.minimum(below, above[: len(below)])))


@functools.cache
def _get_legendre_rule() -> tuple[Tensor, Tensor]:
    nodes, weights = np.polynomial.legendre.leggauss(3)
    return as_tensor((nodes + 1) / 2), as_tensor(weights / 2)


def _get_edge_scores(node_count: int, shift: float) -> Tensor:
    """The normal scores of the cell edges of a rule."""
    tail_count = (node_count >= TAIL_RULE_SIZE) * (node_count // 16 + 1)
    cell_count = max(1, node_count // 2 - 2 * tail_count)
    # Halfway between cells of equal probability and cells that are optimal for a normal density.
    grid = np.linspace(-7, 7, 2801)
    levels = (special.ndtr(grid) + special.ndtr(grid / 3**0.5)) / 2
    central = np.interp((np.arange(1, cell_count) + shift) / cell_count, levels, grid)
    tail = np.linspace(*_TAIL_SCORES, tail_count) + shift * np.ptp(_TAIL_SCORES) / max(tail_count, 1)
    return as_tensor(np.concatenate([-tail, central, tail], -1))


def build_proposal(rule: MarginalRule, breakpoints: Tensor) -> tuple[MarginalRule, Tensor]:
    """``rule`` sorted by node, and an importance-sampling proposal that oversamples the rare nodes.

    The proposal is an equal mixture: uniform on the nodes, and on the segments between ``breakpoints``.
    """
    # A rule that no breakpoint splits is shared by all pairs.
    shape = *torch.broadcast_shapes(rule.nodes.shape[:-1], breakpoints.shape[:-1]), -1
    nodes, order = rule.nodes.expand(shape).contiguous().sort(-1)
    weights = rule.weights.expand(shape).gather(-1, order)
    is_used, breakpoints = (weights > 0).to(F64), breakpoints.detach().expand(shape)
    segments = torch.searchsorted(breakpoints.sort(-1).values.contiguous(), nodes)
    counts = is_used.new_zeros(*nodes.shape[:-1], breakpoints.shape[-1] + 1).scatter_add(
        -1, segments, is_used
    )
    parts = torch.stack([is_used, is_used / counts.gather(-1, segments).clamp(min=1)])
    return MarginalRule(nodes, weights), (parts / parts.sum(-1, keepdim=True)).mean(0)


def _drop_padding(nodes: Tensor, weights: Tensor) -> MarginalRule:
    is_used = weights > 0
    count = int(is_used.sum(-1).max())
    if count < 0.8 * weights.shape[-1] or weights.ndim == 1:
        order = (~is_used).argsort(dim=-1, stable=True)[..., :count]
        nodes, weights = nodes.gather(-1, order), weights.gather(-1, order)
    # Padding repeats a real node, since a model may be undefined where the density is zero.
    return MarginalRule(nodes.where(weights > 0, nodes.gather(-1, weights.argmax(-1, keepdim=True))), weights)
