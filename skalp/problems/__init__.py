"""Built-in MDPs, which use only the public interface."""

from .backlogged import BackloggedInventory
from .energy_storage import EnergyStorage
from .linear_quadratic import LinearQuadratic
from .lost_sales import LostSalesInventory
from .perishable import PerishableInventory
from .queueing import QueueingNetwork

__all__ = [
    "BackloggedInventory",
    "EnergyStorage",
    "LinearQuadratic",
    "LostSalesInventory",
    "PerishableInventory",
    "QueueingNetwork",
]
