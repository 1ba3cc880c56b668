"""Samplers that draw low-energy points."""

from .base import Sampler, SamplerInfo
from .langevin import LangevinSampler
from .metropolis import MALASampler, MetropolisSampler
from .uniform import UniformSampler

SAMPLERS: dict[str, type[Sampler]] = {
    "auto": LangevinSampler,
    "langevin": LangevinSampler,
    "mala": MALASampler,
    "metropolis": MetropolisSampler,
    "uniform": UniformSampler,
}

__all__ = ["LangevinSampler", "MALASampler", "MetropolisSampler", "Sampler", "SamplerInfo", "UniformSampler"]
