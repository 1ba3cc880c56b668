"""Projected Langevin dynamics."""

import torch
from torch import Tensor

from .chain import Chains, ChainSampler, Step, Target, clip_step_size


class LangevinSampler(ChainSampler):
    """Projected Langevin dynamics: ``z <- project(z - ε/2 ∇E/T + √ε ξ)``, with no accept step.

    It converges to the target distribution as ε tends to 0.

    Parameters
    ----------
    n_steps : int
    step_size : float or "auto"
        ε, with each side of the space scaled to 1. With "auto" each chain adapts ε to the local
        curvature, which finds low energies quickly but samples the target only approximately.

    Examples
    --------
    >>> from skalp import Box
    >>> def energy(x):
    ...     return (x[:, 0] - 2) ** 2
    >>> points, info = LangevinSampler(n_steps=50).sample(
    ...     energy, Box([0], [5]), [[4.0]], temperature=1e-6, generator=torch.Generator()
    ... )
    >>> points.round(1)
    array([[2.]])
    """

    _adaptation_fraction = 1.0

    def __init__(self, n_steps: int = 4, step_size: float | str = "auto") -> None:
        self.n_steps = n_steps
        self.step_size = step_size

    def _step(self, chains: Chains, step_size: Tensor, target: Target) -> Step:
        drift = (step_size / 2 * chains.gradient).nan_to_num(0.0, 0.0, 0.0)
        unprojected = chains.position - drift + step_size.sqrt() * target.draw_normal(len(step_size))
        position, point = unprojected.clamp(0, 1), target.space.from_unit(unprojected)
        if target.space.is_cut:
            point, box_point = target.space.project(target.origin + unprojected * target.extent), point
            position = torch.where(point == box_point, position, target.compute_position(point))
        proposal = target.evaluate(position, point)
        is_nan = proposal.is_nan()

        distance = (position - chains.position).norm(dim=1, keepdim=True)
        curvature = (proposal.gradient - chains.gradient).norm(dim=1, keepdim=True) / distance
        adapted_step_size = torch.fmin(3 * step_size, 1.5 / curvature)
        chains = chains.merge(proposal, ~is_nan)
        return Step(chains, clip_step_size(adapted_step_size, chains), ~is_nan, is_nan)
