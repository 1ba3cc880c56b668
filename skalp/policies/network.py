"""A policy that is a linear function plus a small neural network."""

from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Generator, Tensor
from torch.nn.functional import linear, silu

from .._tensors import apply_in_batches, draw_normal
from ..bellman import BellmanOperator
from ..mdp.model import Model
from .base import Policy

_HIDDEN_SIZE = 48


class PolicyNetwork(torch.nn.Module):
    """Maps states to relative actions. It shares the storage of ``state``, and starts without gradients."""

    # Not torch.nn.Linear, whose constructor draws from the global generator.
    def __init__(self, state: dict[str, Tensor]) -> None:
        super().__init__()
        for name, tensor in state.items():
            if name.endswith(("_weight", "_bias")):
                self.register_parameter(name, torch.nn.Parameter(tensor, requires_grad=False))
            else:
                self.register_buffer(name, tensor)

    def forward(self: Any, s: Tensor) -> Tensor:
        z = ((s - self.input_mean) / self.input_scale).to(self.linear_weight.dtype)
        hidden = silu(linear(z, self.hidden_1_weight, self.hidden_1_bias))
        hidden = silu(linear(hidden, self.hidden_2_weight, self.hidden_2_bias))
        output = linear(z, self.linear_weight, self.linear_bias) + linear(hidden, self.output_weight)
        return self.output_mean + self.output_scale * output

    def copy_as(self, dtype: torch.dtype) -> PolicyNetwork:
        """A copy with weights of ``dtype``. The standardization stays in float64."""
        weights = {name: weight.detach().to(dtype, copy=True) for name, weight in self.named_parameters()}
        return PolicyNetwork(weights | dict(self.named_buffers()))


@dataclass(frozen=True)
class NetworkPolicy(Policy):
    model: Model
    network: PolicyNetwork
    file_tag = "network"

    def __call__(self, s: Tensor) -> Tensor:
        return apply_in_batches(self._compute_actions, 2**14, s)

    @property
    def relative_call_cost(self) -> float:
        return 1

    def get_state(self) -> dict[str, Any]:
        return dict(self.network.state_dict())

    @classmethod
    def from_state(cls, state: dict[str, Any], bellman: BellmanOperator) -> Self:
        return cls(bellman.model, PolicyNetwork(state))

    def get_network_state(self) -> dict[str, Tensor]:
        return self.get_state()

    def _compute_actions(self, s: Tensor) -> Tensor:
        actions = self.model.actions
        return actions.to_absolute(s, self.network(s).clamp(actions.box.low, actions.box.high))


def initialize_by_regression(model: Model, pairs: Tensor, generator: Generator) -> NetworkPolicy:
    """A network whose linear part is the least-squares fit to ``pairs``, and whose other output is zero."""
    s, a = model.split(model.to_relative(pairs))
    input_scale = torch.hypot(s.std(0), 0.03 * model.states.scale)
    output_scale = torch.hypot(a.std(0), 0.03 * model.actions.box.scale)
    z, target = (s - s.mean(0)) / input_scale, (a - a.mean(0)) / output_scale
    gram = z.T @ z / len(z) + 1e-3 * torch.eye(model.d).to(z)
    state = {
        "linear_weight": torch.linalg.solve(gram, z.T @ target / len(z)).T.contiguous(),
        "linear_bias": z.new_zeros(model.k),
        "hidden_1_weight": draw_normal(generator, _HIDDEN_SIZE, model.d) / model.d**0.5,
        "hidden_1_bias": 0.5 * draw_normal(generator, _HIDDEN_SIZE),
        "hidden_2_weight": draw_normal(generator, _HIDDEN_SIZE, _HIDDEN_SIZE) / _HIDDEN_SIZE**0.5,
        "hidden_2_bias": z.new_zeros(_HIDDEN_SIZE),
        "output_weight": z.new_zeros(model.k, _HIDDEN_SIZE),
        "input_mean": s.mean(0),
        "input_scale": input_scale,
        "output_mean": a.mean(0),
        "output_scale": output_scale,
    }
    return NetworkPolicy(model, PolicyNetwork(state))
