"""Policies, and the training of a network policy."""

from .base import Policy
from .greedy import GreedyPolicy
from .network import NetworkPolicy
from .table import TablePolicy

POLICY_TYPES: tuple[type[Policy], ...] = (GreedyPolicy, NetworkPolicy, TablePolicy)

__all__ = ["POLICY_TYPES", "GreedyPolicy", "NetworkPolicy", "Policy", "TablePolicy"]
