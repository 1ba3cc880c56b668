"""Which factors of the noise a function and its switching functions depend on."""

from typing import NamedTuple

import torch
from torch import Tensor

from .._tensors import create_generator, draw_integers
from .scopes import Scope, trace_scopes
from .switches import Switches
from .tracing import LAYOUT_BATCH_SIZE

_MAX_EVALUATION_COUNT = 2**15


class Dependence(NamedTuple):
    """Masks, by factor and by switching function. *Local* dependence shows in a small perturbation."""

    output_on_factor: Tensor  # (factor_count,)
    output_on_factor_locally: Tensor  # (factor_count,)
    on_factor: Tensor  # (factor_count, c)
    on_factor_locally: Tensor  # (factor_count, c)
    is_affine: Tensor  # (factor_count, c)
    on_pair: Tensor  # (c,)
    #: Whether some comparison is non-monotonic in the factor, or cannot be traced.
    has_turning_point: Tensor  # (factor_count,)

    def restrict(self, factor_indices: list[int]) -> Dependence:
        """The dependence that remains when the other factors are held fixed."""
        is_free = torch.zeros_like(self.output_on_factor)
        is_free[factor_indices] = True
        return self._replace(output_on_factor=is_free, on_factor=self.on_factor & is_free[:, None])


@torch.no_grad()
def measure_dependence(switches: Switches) -> Dependence:
    """Perturb one factor at a time, at ``switches.points``, which cover the known branch combinations."""
    factors, pair_dim = switches.factors, switches.domain.pairs.dim
    generator = create_generator(1, switches.domain.device)
    count = max(_MAX_EVALUATION_COUNT // (4 * len(factors)), 16)
    points = switches.points[:count]
    points = points.repeat(-(-min(count, 256) // len(points)), 1)
    outputs, values = switches.evaluate(points)
    baseline, output_count = torch.cat([outputs, values], 1), outputs.shape[1]

    def evaluate(columns: slice, replacement: Tensor) -> Tensor:
        changed = points.clone()
        changed[:, columns] = replacement
        return torch.cat(switches.evaluate(changed), 1)

    def find_changes(columns: slice, replacement: Tensor) -> Tensor:
        return (evaluate(columns, replacement) - baseline).abs() > 0

    resampled = switches.draw_latent(len(points), generator)
    global_masks, local_masks, affine_masks = [], [], []
    for index, factor in enumerate(factors):
        column, grid = slice(pair_dim + index, pair_dim + index + 1), switches.grids[index]
        step = 1.0 if factor.size < torch.inf else 1e-7 * (grid[5] - grid[3])
        nearby = [(points[:, column] + side * step).clamp(grid[0], grid[-1]) for side in (-1, 1)]
        lower, higher = (find_changes(column, latent) for latent in nearby)
        # A point at a discontinuity changes on one side only. Between two atoms, any change is local.
        local_masks.append((lower | higher if factor.size < torch.inf else lower & higher).any(0))
        on_grid = grid[draw_integers(generator, len(grid), len(points), 1)]
        first, last = evaluate(column, grid[1]), evaluate(column, grid[-2])
        predicted = torch.lerp(first, last, (points[:, column] - grid[1]) / (grid[-2] - grid[1]))
        is_collinear = (predicted - baseline).abs() <= 1e-11 * (first.abs() + last.abs() + baseline.abs())
        affine_masks.append(is_collinear.all(0) & (factor.size == torch.inf))
        changes = (
            lower | higher | find_changes(column, resampled[:, index, None]) | find_changes(column, on_grid)
        )
        global_masks.append(changes.any(0))
    on_factor, on_factor_locally, is_affine = map(torch.stack, (global_masks, local_masks, affine_masks))
    is_compared = (on_factor[:, output_count:] & switches.tracer.may_be_discontinuous).any(1)
    is_nonlinear = (on_factor_locally & ~is_affine)[:, output_count:] & switches.tracer.may_be_discontinuous
    shuffled = points[draw_integers(generator, len(points), len(points)), :pair_dim]
    on_pair = find_changes(slice(pair_dim), shuffled).any(0)[output_count:]
    # Code that compares a factor uses it, even if no point showed the effect.
    is_read = on_factor[:, :output_count].any(1) | is_compared | switches.tracer.is_opaque
    dependence = Dependence(
        is_read,
        on_factor_locally[:, :output_count].any(1) | switches.tracer.is_opaque,
        on_factor[:, output_count:],
        on_factor_locally[:, output_count:],
        is_affine[:, output_count:] & ~switches.tracer.is_staircase,
        on_pair,
        _find_turning_points(switches, is_nonlinear) | switches.tracer.is_opaque,
    )
    if (on_pair & switches.tracer.is_staircase).any():
        _add_traced_dependence(dependence, switches)
    return dependence


def trace_columns(switches: Switches, columns: Tensor | None) -> list[Scope]:
    """The scopes of the switching functions ``columns``, or of the outputs if that is None."""
    rows = torch.arange(LAYOUT_BATCH_SIZE, device=switches.points.device) % len(switches.points)
    tracer, inputs = switches.tracer, switches.get_inputs(switches.points[rows])
    function = tracer.function if columns is None else lambda *x: tracer.select(columns)(*x)[1]
    return trace_scopes(function, inputs[0], inputs[1], inputs[2], switches.domain.noise)


def select_lookups(dependence: Dependence, switches: Switches) -> Tensor:
    """The switching functions that round the pair, as indexing a table does."""
    return dependence.on_pair & switches.tracer.is_staircase & switches.tracer.may_be_discontinuous


def _add_traced_dependence(dependence: Dependence, switches: Switches) -> None:
    """In a table that the pair indexes, a single entry may scale a factor or move a threshold."""
    if not dependence.output_on_factor.all():
        for j in {j for scope in trace_columns(switches, None) for j in scope.factors}:
            dependence.output_on_factor_locally[j] |= ~dependence.output_on_factor[j]
            dependence.output_on_factor[j] = True
    if not select_lookups(dependence, switches).any():
        return
    columns = switches.tracer.may_be_discontinuous
    for column, scope in zip(columns.nonzero()[:, 0].tolist(), trace_columns(switches, columns), strict=True):
        if scope.coordinates:
            missed = [j for j in scope.factors if not dependence.on_factor[j, column]]
            dependence.on_factor[missed, column] = dependence.on_factor_locally[missed, column] = True
            dependence.on_pair[column], dependence.is_affine[missed, column] = True, False


def _find_turning_points(switches: Switches, is_nonlinear: Tensor) -> Tensor:
    """For each factor, whether a switching function in ``is_nonlinear`` (factor_count, c) has an extremum."""
    has_turning_point, pair_dim = is_nonlinear.new_zeros(len(is_nonlinear)), switches.domain.pairs.dim
    for index in is_nonlinear.any(1).nonzero()[:, 0].tolist():
        points = switches.points[:16, None].repeat(1, switches.dense_grids.shape[1], 1)
        points[..., pair_dim + index] = switches.dense_grids[index]
        values = switches.evaluate(points.flatten(0, 1), is_nonlinear[index])[1]
        changes = values.unflatten(0, points.shape[:2]).diff(dim=1)
        has_turning_point[index] = ((changes > 0).any(1) & (changes < 0).any(1)).any()
    return has_turning_point
