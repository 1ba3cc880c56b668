"""Samplers with a Metropolis-Hastings accept step, which makes their target exact."""

import torch
from torch import Tensor

from .chain import Chains, ChainSampler, Step, Target, clip_step_size


class _AdjustedSampler(ChainSampler):
    """Gaussian proposals that reflect once off each face; those still outside are rejected."""

    _target_acceptance_rate: float

    def _compute_proposal_mean(self, chains: Chains, step_size: Tensor) -> Tensor:
        if not self._uses_gradients:
            return chains.position
        return (chains.position - step_size / 2 * chains.gradient).clamp(0, 1)

    def _compute_log_density(self, destination: Chains, source: Chains, step_size: Tensor) -> Tensor:
        reflections = torch.stack([destination.position, -destination.position, 2 - destination.position])
        mean = self._compute_proposal_mean(source, step_size)
        return (-((reflections - mean) ** 2) / (2 * step_size)).logsumexp(0).sum(1, keepdim=True)

    def _step(self, chains: Chains, step_size: Tensor, target: Target) -> Step:
        mean = self._compute_proposal_mean(chains, step_size).nan_to_num(0.5)
        unreflected = mean + step_size.sqrt() * target.draw_normal(len(step_size))
        position = 1 - (1 - unreflected.abs()).abs()
        point = target.space.from_unit(position)
        is_inside = ((unreflected > -1) & (unreflected < 2)).all(1, keepdim=True)
        if target.space.is_cut:
            is_inside &= target.space.contains(point)[:, None]
            point = torch.where(is_inside, point, chains.point)
        proposal = target.evaluate(position, point)
        is_nan = proposal.is_nan() & is_inside

        log_ratio = (chains.energy - proposal.energy) / target.temperature
        if self._uses_gradients:
            log_ratio = log_ratio + self._compute_log_density(chains, proposal, step_size)
            log_ratio = log_ratio - self._compute_log_density(proposal, chains, step_size)
        log_uniform = target.draw_uniform(len(step_size), 1).log()
        accepted = is_inside & ~is_nan & ((log_uniform < log_ratio) | chains.is_nan())
        chains = chains.merge(proposal, accepted)
        adapted_step_size = step_size * (2 * (accepted.to(step_size) - self._target_acceptance_rate)).exp()
        return Step(chains, clip_step_size(adapted_step_size, chains), accepted, is_nan)


class MALASampler(_AdjustedSampler):
    """The Metropolis-adjusted Langevin algorithm.

    Parameters
    ----------
    n_steps : int
    step_size : float or "auto"
        The variance of a proposal, with each side of the space scaled to 1. With "auto" each chain
        adapts it during the first half of the steps.
    """

    _target_acceptance_rate = 0.57

    def __init__(self, n_steps: int = 10, step_size: float | str = "auto") -> None:
        self.n_steps = n_steps
        self.step_size = step_size


class MetropolisSampler(_AdjustedSampler):
    """Random-walk Metropolis, which needs no gradients.

    Parameters
    ----------
    n_steps : int
    step_size : float or "auto"
        The variance of a proposal, with each side of the space scaled to 1. With "auto" each chain
        adapts it during the first half of the steps.
    """

    _uses_gradients = False
    _target_acceptance_rate = 0.3

    def __init__(self, n_steps: int = 20, step_size: float | str = "auto") -> None:
        self.n_steps = n_steps
        self.step_size = step_size
