"""Where a function of the state, the action and the noise changes branch, and where it is discontinuous.

A *point* is a pair followed by the latent values of the noise's factors. The search moves along one
coordinate at a time to the roots of the switching functions, and continues from points on a new combination
of branches. So it reaches a branch that needs several narrow conditions at once.
"""

from collections.abc import Callable
from typing import Protocol

import torch
from torch import Generator, Tensor

from .. import validity
from .._tensors import F64, create_generator, draw_integers, draw_normal, draw_uniform
from .noise import Noise
from .roots import Roots, find_roots, get_branches
from .space import Box
from .tracing import LAYOUT_BATCH_SIZE, Tracer

#: The normal scores at which a root search first evaluates a factor; the ends are those of its table.
_GRID_SCORES = (-40.0, -5.0, -2.5, -0.9, 0.01, 0.9, 2.5, 5.0, 40.0)
_MAX_GENERATIONS = 8
_LINE_COUNT = 256
_MAX_POINT_COUNT = 1024
_MAX_STEPS = 32


class Domain(Protocol):
    pairs: Box
    noise: Noise
    device: torch.device

    def clamp_actions(self, x: Tensor) -> Tensor: ...
    def evaluate_at_nodes(self, function: Callable[..., Tensor], x: Tensor, w: Tensor) -> Tensor: ...
    def get_interval(self, x: Tensor, axes: Tensor) -> tuple[Tensor, Tensor]: ...
    def sample_pairs(self, n: int, generator: Generator) -> Tensor: ...
    def split(self, x: Tensor) -> tuple[Tensor, Tensor]: ...


class Switches:
    """The branches of ``function(s, a, w)``. The search is deterministic and uses no value function."""

    @torch.no_grad()
    def __init__(self, function: Callable[[Tensor, Tensor, Tensor], Tensor], domain: Domain) -> None:
        self.domain, self.factors, device = domain, domain.noise.factors, domain.device
        pairs, generator = domain.pairs, create_generator(0, device)
        scores = torch.tensor(_GRID_SCORES, dtype=F64)
        #: For each factor, the latent values at which a root search starts.
        self.grids = torch.stack([factor.get_quantiles(scores) for factor in self.factors]).to(pairs.low)
        is_discrete = torch.tensor([factor.size < torch.inf for factor in self.factors], device=device)
        self.is_integer = torch.cat([pairs.integer, is_discrete])
        #: The same for a switching function that is not monotonic, whose roots may come in close pairs.
        self.dense_grids = torch.stack(
            [factor.get_quantiles(_get_dense_scores()) for factor in self.factors]
        ).to(pairs.low)
        self.median_latent = self.grids[:, len(_GRID_SCORES) // 2]

        points = domain.sample_pairs(LAYOUT_BATCH_SIZE, generator)
        points = torch.cat([points, self.draw_latent(len(points), generator)], 1)
        self.tracer = Tracer(function, *self.get_inputs(points))
        #: For each switching function, whether the output is discontinuous at its roots along a continuous
        #: coordinate of the pair; and whether it is or may be along any coordinate of the noise.
        self.is_discontinuous_in_pair = torch.zeros_like(self.tracer.may_be_discontinuous)
        self.is_discontinuous_in_noise = torch.zeros_like(self.tracer.may_be_discontinuous)
        #: For each coordinate of the pair, whether the output is discontinuous at a root along it.
        self.is_discontinuous_along = torch.zeros_like(pairs.integer)
        #: The kinks whose roots lie on a rare branch, as that of |a − 8| lies on |a − 8| < 0.001.
        self.exposes_branch = torch.zeros_like(self.tracer.may_be_discontinuous)
        #: The largest discontinuity of the first output along continuous noise.
        self.max_noise_step = 0.0
        #: The factors along which an output has a pole or a sharp peak at some root.
        self.singular_factors: set[int] = set()
        #: Points on distinct combinations of branches, and on both sides of roots.
        self.points = self._search_branches(points, generator)
        self.outputs = self.evaluate(self.points)[0]

    def evaluate(self, points: Tensor, columns: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The outputs and the switching functions ``columns``, or all, at points whose pairs are feasible."""
        return self.tracer.select(columns)(*self.get_inputs(points))

    def draw_latent(self, count: int, generator: Generator) -> Tensor:
        """Latent values (count, factor_count) with many in the far tails."""
        std = torch.where(draw_uniform(generator, count, len(self.factors)) < 0.4, 4.0, 1.0)
        scores = (std * draw_normal(generator, *std.shape)).cpu()
        columns = [factor.get_quantiles(z) for factor, z in zip(self.factors, scores.T, strict=True)]
        return torch.stack(columns, 1).to(std.device)

    def find_roots(
        self, points: Tensor, axes: Tensor, columns: Tensor, max_steps: int, *, is_dense: bool = False
    ) -> Roots:
        """The roots of the switching functions ``columns`` as each point moves along its coordinate."""
        pair_dim, is_integer = self.domain.pairs.dim, self.is_integer[axes]
        grid = (self.dense_grids if is_dense else self.grids)[(axes - pair_dim).clamp(min=0)]
        is_pair = axes < pair_dim
        if moves_pair := bool(is_pair.any()):
            low, high = self.domain.get_interval(points[:, :pair_dim], axes.clamp(max=pair_dim - 1))
            sides = torch.lerp(low[:, None], high[:, None], torch.linspace(0, 1, grid.shape[1]).to(low))
            grid = torch.where(is_pair[:, None], torch.where(is_integer[:, None], sides.round(), sides), grid)

        trace = self.tracer.select(columns)

        def evaluate(line: Tensor, t: Tensor) -> Tensor:
            moved = points[line].scatter_(1, axes[line, None], t[:, None])
            return trace(*self.get_inputs(self._clamp_actions(moved) if moves_pair else moved))[1]

        # On a face of the space a switching function may be zero up to rounding error. In a tail of the
        # noise tiny values are significant, so the tolerance is zero.
        rounding = 1e-13 * self.tracer.magnitudes[columns] * is_pair[:, None]
        return find_roots(evaluate, grid, is_integer, self.tracer.is_staircase[columns], rounding, max_steps)

    def get_points_at_roots(self, points: Tensor, axes: Tensor, roots: Roots) -> Tensor:
        """Feasible points before, on and after each root, shaped (root_count, 3, dim)."""
        axes = axes[roots.line]
        exact = torch.where(self.is_integer[axes], roots.estimate.round(), roots.estimate)
        positions = torch.stack([roots.left, exact, roots.right], 1)
        moved = points[roots.line, None].repeat(1, 3, 1)
        return self._clamp_actions(
            moved.scatter_(2, axes[:, None, None].expand(-1, 3, 1), positions[..., None])
        )

    def get_inputs(self, points: Tensor) -> tuple[Tensor, ...]:
        """The states, the actions and the noise that ``points`` represent."""
        x, latent = points.tensor_split([self.domain.pairs.dim], 1)
        return *self.domain.split(x), self.domain.noise.assemble(latent)

    def _clamp_actions(self, points: Tensor) -> Tensor:
        x, latent = points.tensor_split([self.domain.pairs.dim], -1)
        return torch.cat([self.domain.clamp_actions(x), latent], -1)

    def _search_branches(self, points: Tensor, generator: Generator) -> Tensor:
        outputs, values = self.evaluate(points)
        finite = outputs.nan_to_num(0, 0, 0)
        variation = self._variation = (finite - finite.median(0).values).abs().quantile(0.75, 0)
        branches = self._compute_labels(outputs, values, variation)
        free_axes = torch.cat([self.domain.pairs.width, self.grids[:, -1] - self.grids[:, 0]]).nonzero()[:, 0]
        if not values.shape[1] or not len(free_axes):
            return points[:64]
        common = branches[:, :-1].quantile(branches.new_tensor([0.05, 0.95]), 0, interpolation="nearest")
        hash_weights = draw_uniform(generator, branches.shape[1])
        columns = torch.ones_like(self.tracer.may_be_discontinuous)
        line_count, previous_count = max(_LINE_COUNT, 2 * len(free_axes)), 0
        for generation in range(_MAX_GENERATIONS + 1):
            kept, rarity = _select_distinct(branches, hash_weights, generator)
            points, branches = points[kept], branches[kept]
            if generation == _MAX_GENERATIONS or (generation > 1 and len(kept) <= 1.05 * previous_count):
                break
            previous_count = len(kept)
            rank = rarity.argsort(descending=True).argsort()
            rows = torch.multinomial(1 / (rank + 8.0), line_count, replacement=True, generator=generator)
            starts = points[rows]
            offset = draw_integers(generator, len(free_axes))
            axes = free_axes[(torch.arange(line_count, device=points.device) + offset) % len(free_axes)]
            roots = self.find_roots(
                starts, axes, columns, _MAX_STEPS, is_dense=generation == 0 and len(free_axes) <= 12
            )
            if len(roots.line):
                root_points = self.get_points_at_roots(starts, axes, roots).flatten(0, 1)
                outputs, values = self.evaluate(root_points)
                self._mark_discontinuities(outputs.unflatten(0, (-1, 3)), axes[roots.line], roots)
                self._mark_singularities(root_points[1::3], axes[roots.line])
                labels = self._compute_labels(outputs, values, variation)
                self._mark_exposing(labels[1::3, :-1], branches[rows[roots.line], :-1], common, roots)
                points = torch.cat([points, root_points])
                branches = torch.cat([branches, labels])
        return points

    def _compute_labels(self, outputs: Tensor, values: Tensor, variation: Tensor) -> Tensor:
        """The branch of each switching function, and the order of magnitude of the outputs."""
        exponents = (outputs.abs() / (variation + 1e-100)).amax(1, keepdim=True).clamp(min=10).log10().floor()
        return torch.cat([get_branches(values, self.tracer.is_staircase), exponents], 1)

    def find_discontinuities(self, outputs: Tensor) -> Tensor:
        """Whether each root is one, given the outputs (root_count, 3, c) before, on and after it."""
        threshold = validity.MIN_DISCONTINUITY * self._variation + 1e-11 * outputs.abs().amax(1) + 1e-100
        return (outputs.amax(1) - outputs.amin(1) > threshold).any(1)

    def _mark_discontinuities(self, outputs: Tensor, axes: Tensor, roots: Roots) -> None:
        is_discontinuity = self.find_discontinuities(outputs)
        causes = roots.has_crossed & self.tracer.may_be_discontinuous & is_discontinuity[:, None]
        is_noise = axes >= self.domain.pairs.dim
        self.is_discontinuous_in_noise |= causes[is_noise].any(0)
        self.is_discontinuous_in_pair |= causes[~is_noise & ~self.is_integer[axes]].any(0)
        self.is_discontinuous_along[axes[causes.any(1) & ~is_noise]] = True
        steps = (outputs[:, 2, 0] - outputs[:, 0, 0]).abs()[causes.any(1) & is_noise & ~self.is_integer[axes]]
        self.max_noise_step = max([self.max_noise_step, *steps.nan_to_num(0, 0, 0).tolist()])

    def _mark_singularities(self, points: Tensor, axes: Tensor) -> None:
        """Approach roots in continuous noise from both sides, by distances that shrink by a factor of 4."""
        is_selected = (axes >= self.domain.pairs.dim) & ~self.is_integer[axes]
        if not is_selected.any():
            return
        points, axes = points[is_selected][:_LINE_COUNT], axes[is_selected][:_LINE_COUNT]
        factor_indices = axes - self.domain.pairs.dim
        grids, offsets = self.grids[factor_indices], points.new_tensor([1, 1 / 4, 1 / 16, 1 / 64]) / 32
        offsets = torch.cat([offsets, -offsets]) * (grids[:, 5:6] - grids[:, 3:4])
        positions = (points.gather(1, axes[:, None]) + offsets).clamp(grids[:, :1], grids[:, -1:])
        moved = (
            points[:, None]
            .repeat(1, 8, 1)
            .scatter_(2, axes[:, None, None].expand(-1, 8, 1), positions[..., None])
        )
        changes = self.evaluate(moved.flatten(0, 1))[0].view(len(points), 2, 4, -1).diff(dim=2)
        is_growing = (changes[:, :, 1:] / changes[:, :, :-1] > validity.MAX_REGULAR_RATIO).all(2)
        is_singular = (is_growing & (changes.abs().amin(2) > 1e-6 * self._variation)).flatten(1).any(1)
        self.singular_factors.update(factor_indices[is_singular].tolist())

    def _mark_exposing(self, at_roots: Tensor, at_starts: Tensor, common: Tensor, roots: Roots) -> None:
        """``common`` is the range (2, c) of the labels that most random points have."""
        is_exposed = ((at_roots < common[0]) | (at_roots > common[1])) & (at_roots != at_starts)
        is_exposed &= self.tracer.may_be_discontinuous & ~self.tracer.is_staircase & ~roots.has_crossed
        self.exposes_branch |= roots.has_crossed[is_exposed.any(1)].any(0) & ~self.tracer.is_staircase


def _get_dense_scores() -> Tensor:
    tail = torch.tensor([2.8, 3.2, 3.6, 4, 4.5, 5, 6, 7, 40], dtype=F64)
    return torch.cat([-tail.flip(0), torch.special.ndtri(torch.linspace(0.007, 0.995, 101, dtype=F64)), tail])


def _select_distinct(branches: Tensor, hash_weights: Tensor, generator: Generator) -> tuple[Tensor, Tensor]:
    """Up to two random rows for each combination of branches, the rarest first, and their rarity."""
    labels = branches.nan_to_num(0.5, 0.5, 0.5).remainder(4099)
    shuffled = draw_uniform(generator, len(labels)).argsort()
    keys, order = (labels[shuffled] * hash_weights).sum(1).sort(stable=True)
    is_kept = torch.arange(len(keys), device=keys.device) - torch.searchsorted(keys, keys) < 2
    rows = shuffled[order[is_kept]]
    by_column = labels[rows].T.contiguous()
    ordered = by_column.sort(1).values
    counts = torch.searchsorted(ordered, by_column, right=True) - torch.searchsorted(ordered, by_column)
    # Normalise per switching function, or the many steps of a staircase would dominate the rarity.
    weights = 1 / counts.to(F64)
    rarity, best = (weights / weights.sum(1, keepdim=True)).sum(0).topk(min(len(rows), _MAX_POINT_COUNT))
    return rows[best], rarity
