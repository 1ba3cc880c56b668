"""Whether descent can be expected to find the best plan for a known path of noise.

The test needs no value function. It takes two nearby plans of actions from one state, and compares their
costs with the cost of the plan halfway between them.
"""

import torch
from torch import Generator, Tensor

from .. import validity
from .._tensors import draw_integers, draw_normal, draw_uniform, sample_rows
from ..mdp.continuity import replace_coordinates
from ..mdp.model import Model
from ..simulation.rollout import roll_out

_SEGMENT_COUNT, _VISITED_SEGMENT_COUNT, _PERIOD_COUNT = 1536, 8192, 24
#: Concavity up to this is rounding error.
_CONCAVITY_ROUNDING = 1e-7
#: The length, in widths, of segments that seldom cross a kink.
_SHORT_RADIUS = 1e-4


def is_descent_reliable(model: Model, generator: Generator) -> bool:
    """True if the cost of plans is convex; or, under piecewise affine dynamics, convex but for shallow kinks.

    Stock that must be issued oldest first has such kinks. They must form no plateau or barrier.
    """
    count = _SEGMENT_COUNT // 3
    surveyed = sample_rows(model.switches.points[:, : model.pairs.dim], count, generator)
    on_faces = model.sample_pairs(count, generator)
    x = torch.cat([surveyed, on_faces, model.to_absolute(model.pairs.sample(2 * count, generator))])
    x[2 * count :: 2, : model.d] = model.draw_initial_states(count, generator)
    radii = 0.4 * 0.01 ** draw_uniform(generator, len(x), 1)
    radii[-count:] = _SHORT_RADIUS
    concavity = _measure_concavity(model, x, radii, generator)
    if concavity.max() <= _CONCAVITY_ROUNDING:
        return True
    is_curved = (concavity[-count:] > _SHORT_RADIUS / 100).double().mean() > validity.MAX_KINK_FRACTION
    is_shallow = concavity.max() < validity.MAX_CONCAVITY
    return bool(is_shallow and not is_curved) and _is_piecewise_affine(model, generator)


def has_barrier(model: Model, pairs: Tensor, weights: Tensor, generator: Generator) -> bool:
    """The test for a plateau or a barrier again, from the exogenous values of the weighted ``pairs``."""
    z = model.to_relative(sample_rows(pairs, _VISITED_SEGMENT_COUNT, generator, weights))
    is_redrawn = z.new_tensor(model.continuity.is_controlled).bool() & (
        draw_uniform(generator, *z.shape) < 0.7
    )
    x = model.to_absolute(replace_coordinates(model, z, model.pairs.sample(len(z), generator), is_redrawn))
    radii = 0.4 * 0.05 ** draw_uniform(generator, len(x), 1)
    return bool(_measure_concavity(model, x, radii, generator).max() >= validity.MAX_CONCAVITY)


def _measure_concavity(model: Model, x: Tensor, radii: Tensor, generator: Generator) -> Tensor:
    """For each segment, the middle plan's cost above the mean of the ends' costs, over their difference."""
    n, box = len(x), model.actions.box
    starts, base = model.split(model.to_relative(x))
    direction, radius = draw_normal(generator, n, model.k), radii * box.width
    variation = 0.3 * box.width * (draw_uniform(generator, n, 1) < 0.5)
    # A constant offset moves the state furthest for a given convex cost of the actions.
    has_jitter = draw_uniform(generator, n, 1) < 0.5
    last_change = draw_integers(generator, _PERIOD_COUNT, n, 1) * (draw_uniform(generator, n, 1) < 0.7)
    noise = model.draw_noise(generator, _PERIOD_COUNT, n).repeat(1, 3, 1)

    def get_actions(s: Tensor, period: int) -> Tensor:
        center = base + variation * draw_normal(generator, n, model.k) * (period > 0)
        offset = (
            radius * (direction + has_jitter * draw_normal(generator, n, model.k)) * (period <= last_change)
        )
        relative = torch.cat([center + offset, center - offset]).clamp(box.low, box.high)
        ends = model.actions.to_absolute(s[: 2 * n], relative)
        return torch.cat([ends, model.actions.clamp(s[2 * n :], (ends[:n] + ends[n:]) / 2)])

    excess, difference, magnitude, concavity = (x.new_zeros(n) for _ in range(4))
    is_valid = torch.ones_like(concavity, dtype=torch.bool)
    for period, (s, a, next_states) in enumerate(roll_out(model, get_actions, starts.repeat(3, 1), noise)):
        is_valid &= ((a[2 * n :] - (a[:n] + a[n : 2 * n]) / 2).abs() <= 1e-9 * box.scale).all(1)
        costs = model.compute_cost(s, a, noise[period]).view(3, n)
        first, second, middle = costs * model.criterion.get_weight(period)
        excess += middle - (first + second) / 2
        difference += (first - second).abs()
        magnitude += middle.abs()
        # Early periods alone may be concave in a convex problem, so each sum must extend past the changes.
        is_complete = is_valid & (period > last_change[:, 0])
        ratio = is_complete * (excess - 1e-12 * magnitude) / (difference + 1e-9 * magnitude + 1e-300)
        concavity = torch.maximum(concavity, ratio)
        # Nearly every model clamps its state to the space, which is concave and is left to the restarts.
        is_clamped = ((next_states <= model.states.low) | (next_states >= model.states.high)).view(3, n, -1)
        is_valid &= (is_clamped.any(0) == is_clamped.all(0)).all(1)
    return concavity.nan_to_num(0)


def _is_piecewise_affine(model: Model, generator: Generator) -> bool:
    """Short segments seldom cross a kink, and have a second difference wherever there is curvature."""
    z, other = (model.pairs.sample(512, generator) for _ in range(2))
    other = replace_coordinates(model, z, other, model.continuity.is_controlled)
    x, other = model.to_absolute(z), model.to_absolute(other)
    w = model.draw_noise(generator, 512)
    first, middle, last = (model.step(*model.split(x.lerp(other, t)), w) for t in (0.4999, 0.5, 0.5001))
    is_curved = (first + last - 2 * middle).abs() > 1e-13 * (middle.abs() + model.states.scale)
    return float(is_curved.any(1).double().mean()) < validity.MAX_KINK_FRACTION
