"""Column generation: price random candidate features against the dual measure, and keep the best."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Generator, Tensor

from .._tensors import compute_gradient, draw_integers, draw_normal, draw_uniform, sample_rows
from ..basis import Guide
from ..bellman import BellmanOperator, count_features, create_operator
from ..mdp.model import Model
from ..simulation.rollout import roll_out
from .step_model import StepModel


def build_guide(
    model: Model, pairs: Tensor, weights: Tensor, importance: Tensor, generator: Generator
) -> Guide:
    """Directions that the model suggests, at pairs drawn by ``weights``."""

    def draw_pairs(count: int) -> Tensor:
        return sample_rows(pairs, count, generator, weights)

    def pull_back(directions: Tensor) -> Tensor:
        s, a = model.split(draw_pairs(len(directions)))
        with torch.enable_grad():
            s = s.clone().requires_grad_()
            return compute_gradient(model.step(s, a, model.draw_noise(generator, len(s))) * directions, s)

    n, horizon = 128, min(model.d // 2 + 4, 40)
    x = draw_pairs(n)
    nearby = model.project(x + (x.std(0) + 0.03 * model.pairs.width) * draw_normal(generator, *x.shape))
    actions = draw_pairs(horizon * n)[:, model.d :].view(horizon, n, -1).repeat(1, 2, 1)
    # Some gradients are of the cost several periods ahead, for actions with a lead time.
    delays = (draw_integers(generator, horizon, n) * (draw_uniform(generator, n) < 0.3)).repeat(2)
    noise = model.draw_noise(generator, horizon, n).repeat(1, 2, 1)
    with torch.enable_grad():
        starts = torch.cat([x, nearby])[:, : model.d].clone().requires_grad_()
        steps = roll_out(model, lambda s, t: model.actions.clamp(s, actions[t]), starts, noise)
        reached = torch.stack([step.pairs for step in steps])[delays, torch.arange(2 * n, device=x.device)]
        gradients, nearby_gradients = compute_gradient(model.compute_outcomes(reached, 8).cost, starts).split(
            n
        )
    directions = torch.cat([gradients, gradients - nearby_gradients])
    norms = (directions * model.states.scale).norm(dim=1)
    is_nonzero = norms > 1e-9 * norms.max()
    directions = directions[is_nonzero] if is_nonzero.any() else directions
    return Guide(draw_pairs(512)[:, : model.d], importance, directions, pull_back)


def compute_net_flow(
    bellman: BellmanOperator, pairs: Tensor, weights: Tensor, initial_states: Tensor
) -> tuple[Tensor, Tensor]:
    """States, and the signed masses by which the dual measure enters and leaves them.

    A function's mean under these masses is its price as a feature.
    """
    model, criterion = bellman.model, bellman.model.criterion
    _, next_states, probabilities = model.compute_outcomes(pairs, bellman.n_nodes)
    arrivals = (criterion.get_weight(1) * probabilities * weights[:, None]).flatten()
    inflow = torch.full_like(initial_states[:, 0], criterion.compute_rate(1.0) / len(initial_states))
    states = torch.cat([next_states.flatten(0, 1), pairs[:, : model.d], initial_states])
    return states, torch.cat([arrivals, -weights, inflow])


def compute_importance(rows: Tensor, duals: Tensor, coef: Tensor) -> Tensor:
    """Each feature's effect on the slack under the dual measure; ``coef`` is in the step's unit."""
    return (coef.abs() * (duals @ (rows - duals @ rows) ** 2).sqrt()).sqrt() + 1e-9


def replace_features(
    bellman: BellmanOperator,
    candidates: Any,
    pairs: Tensor,
    get_objective: Callable[[BellmanOperator, Tensor], Tensor],
    step_model: StepModel,
    new_count: int,
    max_count: int,
) -> BellmanOperator:
    """Add the ``new_count`` best ``candidates``, and prune the current features to ``max_count`` in all.

    ``get_objective`` gives the objective's coefficients from the candidates and their rows at ``pairs``.
    """
    basis: Any = bellman.basis
    zeros = bellman.coef.new_zeros(count_features(candidates, bellman.model))
    priced = create_operator(bellman.model, candidates, zeros, bellman.n_nodes, torch.float32)
    columns = priced.build_constraints(pairs, checked=False)[1]
    ridge = zeros + step_model.ridge * candidates.roughness()
    selected = step_model.select_columns(columns, get_objective(priced, columns), ridge, new_count)
    kept, coef = step_model.prune_features(max(len(bellman.coef) + len(selected) - max_count, 0))
    coef = torch.cat([coef, zeros[: len(selected)]])
    return bellman.with_coef(coef, basis.select(kept).join(candidates.select(selected)))
