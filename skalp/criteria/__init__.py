"""Optimality criteria: how the costs of all periods combine into one number."""

from .base import Criterion
from .discounted import Discounted

__all__ = ["Criterion", "Discounted"]
