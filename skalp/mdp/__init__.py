"""Definition, validation and evaluation of an MDP."""

from .base import MDP
from .check import check_mdp
from .noise import Scenarios
from .space import Box

__all__ = ["MDP", "Box", "Scenarios", "check_mdp"]
