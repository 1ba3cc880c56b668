"""The scikit-learn interface: parameters, input checks and fitted attributes."""

from .constraint_violation import ConstraintViolationALP
from .loading import load
from .sampled import SampledALP, SelfGuidedALP

__all__ = ["ConstraintViolationALP", "SampledALP", "SelfGuidedALP", "load"]
