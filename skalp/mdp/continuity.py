"""Along which coordinates an MDP is continuous, with gradients that autograd gets right."""

import itertools
from typing import Any

import torch
from torch import Generator, Tensor

from .._tensors import compute_gradient, create_generator, draw_integers, draw_normal, draw_uniform
from .model import Continuity, Model

_SEGMENT_COUNT = 512
_BISECTION_COUNT = 30
#: The maximum number of random points, and of their entries, at which dependence is measured.
_MAX_POINT_COUNT, _MAX_ELEMENT_COUNT = 4096, 2**17
_MAX_LINE_COUNT, _MAX_ROOT_STEP_COUNT = 2**15, 32


def detect_continuity(model: Model) -> Continuity:
    """Flag every coordinate, or only the controlled ones, or none.

    An exogenous coordinate, such as a date or a Markov regime, may be an integer or have discontinuities.
    Once the noise is fixed so is its path, and the cost stays continuous in the actions.
    """
    switches, is_integer = model.switches, model.pairs.integer & (model.pairs.width > 0)
    is_controlled = torch.ones_like(is_integer)
    is_continuous = not (
        is_integer.any() or model.has_controlled_noise or switches.is_discontinuous_in_pair.any()
    )
    is_continuous = is_continuous and _has_valid_gradients(model, is_controlled)
    if not (is_continuous or is_integer[model.d :].any() or switches.tracer.is_opaque):
        generator = create_generator(1, model.device)
        pairs = model.sample_pairs(min(_MAX_POINT_COUNT, _MAX_ELEMENT_COUNT // model.pairs.dim), generator)
        is_controlled, is_continuous = _check_controlled_coordinates(model, pairs, generator)
        is_continuous = is_continuous and _has_valid_gradients(model, is_controlled)
    return Continuity(tuple((is_controlled & is_continuous).tolist()), tuple(is_controlled.tolist()))


def confirm_continuity(model: Model, pairs: Tensor, generator: Generator) -> bool:
    """Whether ``model.continuity`` holds at the exogenous values of ``pairs``, which detection may miss."""
    is_controlled, is_continuous = _check_controlled_coordinates(model, pairs, generator)
    return is_continuous and all(itertools.compress(model.continuity.is_controlled, is_controlled.tolist()))


def _check_controlled_coordinates(model: Model, pairs: Tensor, generator: Generator) -> tuple[Tensor, bool]:
    """The coordinates that actions reach, and whether they are continuous and leave out some others."""
    is_controlled, has_dependent_switch = _find_controlled_coordinates(model, pairs, generator)
    is_integer = model.pairs.integer & (model.pairs.width > 0)
    if is_controlled.all() or is_integer[is_controlled].any() or has_dependent_switch:
        return is_controlled, False
    return is_controlled, not _has_discontinuity(model, pairs, is_controlled, generator)


def _has_discontinuity(model: Model, pairs: Tensor, is_varied: Tensor, generator: Generator) -> bool:
    """Whether the model is discontinuous on a line through one of ``pairs``, along a varied coordinate."""
    switches, varied_axes = model.switches, is_varied.nonzero()[:, 0]
    columns = switches.tracer.may_be_discontinuous
    if not columns.any():
        return False
    # Every pair gets every axis if that is affordable, and otherwise as many as are.
    repeat_count = min(len(varied_axes), max(_MAX_LINE_COUNT // len(pairs), 1))
    offsets = draw_integers(generator, len(varied_axes), len(pairs))
    for repeat in range(repeat_count):
        points = torch.cat([pairs, switches.draw_latent(len(pairs), generator)], 1)
        axes = varied_axes[(offsets + repeat) % len(varied_axes)]
        roots = switches.find_roots(points, axes, columns, _MAX_ROOT_STEP_COUNT)
        if len(roots.line):
            outputs = switches.evaluate(switches.get_points_at_roots(points, axes, roots).flatten(0, 1))[0]
            if switches.find_discontinuities(outputs.unflatten(0, (-1, 3))).any():
                return True
    return False


def replace_coordinates(model: Model, z: Tensor, other: Tensor, is_replaced: Any) -> Tensor:
    """``z`` with some coordinates of ``other``, except in rows where the state would leave its space."""
    mixed = torch.where(torch.as_tensor(is_replaced, device=z.device), other, z)
    return torch.where(model.states.contains(mixed[:, : model.d])[:, None], mixed, z)


def _find_controlled_coordinates(model: Model, pairs: Tensor, generator: Generator) -> tuple[Tensor, bool]:
    """The coordinates that actions reach, and whether a discontinuity or a probability depends on them."""
    switches, d, dim = model.switches, model.d, model.pairs.dim
    points = torch.cat([switches.points, torch.cat([pairs, switches.draw_latent(len(pairs), generator)], 1)])

    def evaluate(x: Tensor) -> Tensor:
        """The next state, followed by what must not depend on a controlled coordinate."""
        outputs, values = switches.evaluate(torch.cat([x, points[:, dim:]], 1))
        parts = [outputs[:, 1 : 1 + d], values[:, switches.is_discontinuous_in_pair]]
        parts += [model.get_noise_probabilities(x)] if model.has_controlled_noise else []
        return torch.cat(parts, 1).nan_to_num()

    baseline, is_controlled = evaluate(points[:, :dim]), torch.arange(dim, device=model.device) >= d
    while True:
        moved = replace_coordinates(
            model, points[:, :dim], model.sample_pairs(len(points), generator), is_controlled
        )
        has_changed = (evaluate(model.clamp_actions(moved)) != baseline).any(0)
        if not (has_changed[:d] & ~is_controlled[:d]).any():
            return is_controlled, bool(has_changed[d:].any())
        is_controlled[:d] |= has_changed[:d]


def _has_valid_gradients(model: Model, is_varied: Tensor) -> bool:
    """Whether the change along random segments matches the gradients at their ends.

    This covers detached tensors and code outside torch, which tracing cannot see. Bisecting a segment
    towards the larger mismatch shrinks that of a kink to zero, and leaves that of a discontinuity.
    """
    generator = create_generator(0, model.device)
    start, end = (model.pairs.scatter(_SEGMENT_COUNT, generator) for _ in range(2))
    # A fixed charge is discontinuous at an action of exactly zero, which no random segment would touch.
    zeroed = start[::4].clone()
    zeroed[:, model.d :] *= draw_uniform(generator, len(zeroed), model.k) < 0.3
    start[::4] = model.to_relative(model.project(zeroed))
    end = replace_coordinates(model, start, end, is_varied)
    noise = model.draw_noise(generator, _SEGMENT_COUNT)
    direction = draw_normal(generator, _SEGMENT_COUNT, model.d) / model.states.scale

    def compute_outputs(t: Tensor) -> tuple[Tensor, Tensor]:
        s, a = model.split(model.to_absolute(torch.lerp(start, end, t[:, None])))
        projection = ((model.step(s, a, noise) - model.states.low) * direction).sum(1)
        return model.compute_cost(s, a, noise), projection

    zeros = start.new_zeros(_SEGMENT_COUNT)
    costs = compute_outputs(zeros)[0]
    unit = (costs - costs.median()).abs().quantile(0.5).clamp(min=1e-3 * costs.std() + 1e-300)

    def evaluate(t: Tensor) -> Tensor:
        """Rows: position, value, derivative."""
        with torch.enable_grad():
            t = t.detach().requires_grad_()
            cost, projection = compute_outputs(t)
            value = cost / unit + projection
            return torch.stack([t.detach(), value.detach(), compute_gradient(value, t)])

    def measure_mismatch(left: Tensor, right: Tensor) -> Tensor:
        return (right[1] - left[1] - (right[0] - left[0]) * (left[2] + right[2]) / 2).abs()

    left, right = evaluate(zeros), evaluate(zeros + 1)
    rounding = 1e-14 * (left[1].abs() + right[1].abs())
    near, far = evaluate(zeros + 0.37), evaluate(zeros + 0.3701)
    if (measure_mismatch(near, far) > 1e-6 * (1 + near[2].abs()) + rounding).double().mean() > 0.03:
        return False
    mismatches = []
    for _ in range(_BISECTION_COUNT):
        middle = evaluate((left[0] + right[0]) / 2)
        is_left = measure_mismatch(left, middle) > measure_mismatch(middle, right)
        left, right = torch.where(is_left, left, middle), torch.where(is_left, middle, right)
        mismatches.append(measure_mismatch(left, right))
    return not (mismatches[-1] > 0.3 * mismatches[_BISECTION_COUNT // 2] + 1e-7 + rounding).any()
