"""Training a network policy by differentiating through the simulator, and comparing two policies.

In many dimensions the ALP's value function can give a good lower bound and still a poor greedy action.
"""

import math
from dataclasses import dataclass

import torch
from torch import Generator, Tensor

from .._cuda_graph import GraphedFunction
from .._tensors import F64, create_generator, draw_integers, draw_seed, sample_rows
from ..bellman import BellmanOperator
from ..clock import Deadline
from ..simulation.paths import simulate_paths
from ..simulation.pilot import get_pilot_horizon
from ..simulation.rollout import ActionFunction, roll_out
from .network import NetworkPolicy, PolicyNetwork


@dataclass(frozen=True)
class TrainingOptions:
    learning_rate: float = 0.03
    betas: tuple[float, float] = (0.9, 0.97)
    warmup_step_count: int = 10
    #: Gradients are clipped at this multiple of their running norm, or rare costly paths would dominate.
    max_norm_ratio: float = 3
    norm_smoothing: float = 0.05
    #: The weight of paths from uniform states, which train the policy away from the initial state.
    uniform_state_weight: float = 0.1
    #: Paths end where this fraction of the total weight remains.
    tail_fraction: float = 0.4


OPTIONS = TrainingOptions()


def is_significantly_worse(
    policy: ActionFunction,
    baseline_policy: ActionFunction,
    bellman: BellmanOperator,
    path_count: int,
    generator: Generator,
    horizon: int = 0,
) -> bool:
    """Whether ``policy`` costs more by two standard errors, on common random numbers."""
    model, seed, horizon = bellman.model, draw_seed(generator), horizon or get_pilot_horizon(bellman.model)
    paths, baseline_paths = (
        simulate_paths(model, simulated, path_count, horizon, create_generator(seed, model.device))
        for simulated in (policy, baseline_policy)
    )
    differences = bellman.compute_slack(paths.pairs) - bellman.compute_slack(baseline_paths.pairs)
    excess = paths.estimate_total(differences)
    return not excess.mean <= 2 * excess.standard_error


def train_policy(
    policy: NetworkPolicy,
    bellman: BellmanOperator,
    step_count: int,
    learning_rate_scale: float,
    deadline: Deadline,
    generator: Generator,
    *,
    by_slack: bool = False,
) -> NetworkPolicy:
    """Adam on the cost of short paths, with V as their terminal cost.

    With ``by_slack`` a path is charged its slacks. They have the same mean and, under a good V, far less
    variance, but take longer to compute.
    """
    model, network = bellman.model, policy.network.copy_as(torch.float32).requires_grad_()
    weights = list(network.parameters())
    optimizer = torch.optim.Adam(weights, betas=OPTIONS.betas, fused=True)
    path_count = 256 if model.device.type == "cpu" else 1024 if by_slack else 4096
    horizon = min(model.criterion.get_truncation_horizon(OPTIONS.tail_fraction), 60) + min(model.d, 100)
    # An action may take effect only after a lead time, so the last periods use weights without gradients.
    delay = min(max(model.d - (10 if by_slack else 5), 0), 100)
    trained, detached = (NetworkPolicy(model, net) for net in (network, PolicyNetwork(network.state_dict())))
    policies = [trained] * horizon + [detached] * delay
    start_time = deadline.clock()
    # Drawn once, since draws are made on the host.
    noise_pool = model.draw_noise(generator, min(step_count * path_count * horizon, 2**18))
    uniform_pool = model.states.sample(min(step_count * path_count // 4, 2**13), generator)

    @GraphedFunction
    def compute_gradients(starts: Tensor, noise: Tensor) -> tuple[Tensor, ...]:
        with torch.enable_grad():
            costs = _compute_path_costs(policies, bellman, starts, noise, by_slack)
            loss = costs[:path_count].mean() + OPTIONS.uniform_state_weight * costs[path_count:].mean()
            gradients = torch.autograd.grad(loss, weights, materialize_grads=True)
        return tuple(gradient.nan_to_num(0, 0, 0).contiguous() for gradient in gradients)

    running_norm, peak_rate = None, learning_rate_scale * OPTIONS.learning_rate
    for step in range(step_count):
        elapsed_fraction = (deadline.clock() - start_time) / max(deadline.end - start_time, 1e-9)
        if (progress := max(step / step_count, elapsed_fraction)) >= 1:
            break
        starts = model.draw_initial_states(path_count, generator)
        starts = torch.cat([starts, sample_rows(uniform_pool, path_count // 4, generator)])
        noise = noise_pool[draw_integers(generator, len(noise_pool), len(policies), len(starts))]
        gradients = compute_gradients(starts, noise)
        norm = torch.nn.utils.get_total_norm(gradients).clamp(min=1e-30)
        running_norm = norm if running_norm is None else running_norm
        clipped_norm = torch.minimum(norm, OPTIONS.max_norm_ratio * running_norm)
        running_norm = torch.lerp(running_norm, clipped_norm, OPTIONS.norm_smoothing)
        divisor = torch.maximum(norm / OPTIONS.max_norm_ratio, running_norm)
        for weight, gradient in zip(weights, gradients, strict=True):
            weight.grad = gradient / divisor
        warmup = min(1, (step + 1) / OPTIONS.warmup_step_count)
        optimizer.param_groups[0]["lr"] = peak_rate * warmup * math.cos(progress * math.pi / 2) ** 2
        optimizer.step()
    return NetworkPolicy(model, network.copy_as(F64))


def _compute_path_costs(
    policies: list[NetworkPolicy], bellman: BellmanOperator, starts: Tensor, noise: Tensor, by_slack: bool
) -> Tensor:
    model = bellman.model
    states, actions, next_states = zip(
        *roll_out(model, lambda s, t: policies[t](s), starts, noise), strict=True
    )
    visited = torch.stack(states), torch.stack(actions)
    weights = model.criterion.get_weight(torch.arange(len(noise) + 1).to(starts))
    if by_slack:
        points = model.to_relative(torch.cat(visited, 2).flatten(0, 1))
        return weights[:-1] @ bellman.compute_energy(points).view(len(noise), -1)
    costs = model.mdp.expected_cost(*visited)
    if costs is None:
        costs = model.compute_cost(*visited, noise)
    return weights[:-1] @ costs.to(starts) + weights[-1] * bellman.value_function(next_states[-1])
