"""Shared code of the Markov chain samplers: unit coordinates, the chain state and the step loop."""

import math
from numbers import Integral, Real
from typing import Any, NamedTuple

import torch
from torch import Generator, Tensor

from .._private_api import Interval, StrOptions
from .._tensors import as_tensor, convert_like, draw_normal, draw_uniform, without_autograd
from ..mdp.space import Box
from .base import Energy, EnergyWithGradient, Sampler, SamplerInfo

#: Approximate maximum length of an automatic step, as a fraction of the width of the space.
MAX_STEP_FRACTION = 0.15


class Chains(NamedTuple):
    """The state of the chains. Every field has a row for each chain."""

    position: Tensor  # in the unit cube
    point: Tensor  # in the space
    energy: Tensor  # (n, 1)
    gradient: Tensor  # of energy / temperature, in unit coordinates

    def merge(self, other: Chains, mask: Tensor) -> Chains:
        return Chains(*(torch.where(mask, new, old) for old, new in zip(self, other, strict=True)))

    def is_nan(self) -> Tensor:
        return self.energy.isnan() | ~self.gradient.sum(1, keepdim=True).isfinite()


class Step(NamedTuple):
    chains: Chains
    adapted_step_size: Tensor  # proposed for the next step
    accepted: Tensor
    is_nan: Tensor


class Target:
    """The energy on the unit cube. Each integer value maps to an interval of equal length."""

    def __init__(
        self, energy: Energy, space: Box, like: Tensor, temperature: float, generator: Generator, grad: bool
    ) -> None:
        self.energy, self.space, self.dtype = energy, space, like.dtype
        self.temperature, self.generator, self.uses_gradients = temperature, generator, grad
        self.integer = space.integer.to(like.device)
        self.origin = space.low.to(like.device) - self.integer / 2
        self.extent = space.width.to(like.device) + self.integer
        self.is_free = (space.width > 0).to(like.device)

    def draw_normal(self, n: int) -> Tensor:
        return draw_normal(self.generator, n, self.space.dim).to(self.is_free.device) * self.is_free

    def draw_uniform(self, *shape: int) -> Tensor:
        return draw_uniform(self.generator, *shape).to(self.is_free.device)

    def compute_position(self, point: Tensor) -> Tensor:
        jitter = (self.draw_uniform(*point.shape) - 0.5) * 0.999 * self.integer if self.space.n_integer else 0
        return ((point + jitter - self.origin) / self.extent).nan_to_num(0.0, 0.0, 0.0)

    def evaluate(self, position: Tensor, point: Tensor) -> Chains:
        x = point.to(self.dtype)
        if not self.uses_gradients:
            with torch.no_grad():
                return Chains(position, point, self.energy(x)[:, None], position[:, :0])
        if isinstance(self.energy, EnergyWithGradient):
            energy, gradient = self.energy.compute_with_gradient(x)
        else:
            with torch.enable_grad():
                x = x.detach().requires_grad_()
                energy = self.energy(x)
                gradient = torch.zeros_like(x)
                if energy.requires_grad:
                    (gradient,) = torch.autograd.grad(
                        energy.sum(), x, allow_unused=True, materialize_grads=True
                    )
        unit_gradient = gradient * self.is_free * (self.extent / self.temperature)
        return Chains(position, point, energy.detach()[:, None], unit_gradient)


class ChainSampler(Sampler):
    """Runs one Markov chain from each starting point."""

    _parameter_constraints = {
        "n_steps": [Interval(Integral, 1, None, closed="left")],
        "step_size": [Interval(Real, 0, None, closed="neither"), StrOptions({"auto"})],
    }
    _uses_gradients = True
    #: The fraction of the steps during which automatic step sizes adapt.
    _adaptation_fraction = 0.5
    n_steps: int
    step_size: float | str

    def _step(self, chains: Chains, step_size: Tensor, target: Target) -> Step:
        raise NotImplementedError

    @without_autograd
    def sample(
        self, energy: Energy, space: Box, x0: Any, *, temperature: float, generator: Generator
    ) -> tuple[Any, SamplerInfo]:
        """Run the chains for ``n_steps``; see :meth:`Sampler.sample`."""
        self._validate_params()
        start = read_initial_points(x0, space, temperature)
        like = x0 if isinstance(x0, Tensor) and x0.is_floating_point() else start
        target = Target(energy, space, like, temperature, generator, self._uses_gradients)
        chains = target.evaluate(target.compute_position(start), start)
        if isinstance(self.step_size, str):
            initial_step_size = torch.full_like(start[:, :1], MAX_STEP_FRACTION**2 / space.dim)
            step_size = clip_step_size(initial_step_size, chains)
            warmup_steps = math.ceil(self._adaptation_fraction * self.n_steps)
        else:
            step_size, warmup_steps = torch.full_like(start[:, :1], self.step_size), 0
        accepted_count, nan_count = (torch.zeros_like(step_size) for _ in range(2))
        for i in range(self.n_steps):
            step = self._step(chains, step_size, target)
            chains, step_size = step.chains, step.adapted_step_size if i < warmup_steps else step_size
            accepted_count += step.accepted
            nan_count += step.is_nan
        info = SamplerInfo(float(accepted_count.mean()) / self.n_steps, int(nan_count.sum()))
        return convert_like(chains.point, x0), info


def clip_step_size(step_size: Tensor, chains: Chains) -> Tensor:
    """Limit ``step_size`` so that neither the noise nor the drift exceeds ``MAX_STEP_FRACTION``."""
    drift_limit = 2 * MAX_STEP_FRACTION / chains.gradient.norm(dim=1, keepdim=True)
    return torch.fmin(step_size.clamp(max=MAX_STEP_FRACTION**2), drift_limit)


def read_initial_points(x0: Any, space: Box, temperature: float) -> Tensor:
    start = as_tensor(x0, "x0").detach().clone()
    if start.ndim != 2 or start.shape[1] != space.dim or start.isnan().any():
        raise ValueError(
            f"x0 must have shape (n, {space.dim}) and no NaN; its shape is {tuple(start.shape)}."
        )
    if not 0 < temperature < math.inf:
        raise ValueError(f"temperature must be positive and finite, not {temperature}.")
    return space.project(start)
