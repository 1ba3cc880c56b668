"""Uniform sampling, independent of the energy."""

from typing import Any

import torch
from torch import Generator, Tensor

from .._tensors import convert_like
from ..mdp.space import Box
from .base import Energy, Sampler, SamplerInfo
from .chain import read_initial_points


class UniformSampler(Sampler):
    """Independent uniform points: the target at infinite temperature, and a baseline for the others."""

    def sample(
        self, energy: Energy, space: Box, x0: Any, *, temperature: float, generator: Generator
    ) -> tuple[Any, SamplerInfo]:
        """Replace each point of ``x0`` by a uniform point, unless the energy there is NaN."""
        start = read_initial_points(x0, space, temperature)
        proposal = space.sample(len(start), generator).to(start)
        with torch.no_grad():
            is_nan = energy(convert_like(proposal, x0) if isinstance(x0, Tensor) else proposal).isnan()
        info = SamplerInfo(1 - float(is_nan.double().mean()), int(is_nan.sum()))
        return convert_like(torch.where(is_nan[:, None], start, proposal), x0), info
