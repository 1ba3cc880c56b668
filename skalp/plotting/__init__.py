"""Plots in the style of scikit-learn's displays. matplotlib is imported only when one is drawn."""

from .convergence import ConvergenceDisplay
from .paths import PathsDisplay
from .search import SearchDisplay
from .state_functions import PolicyDisplay, ValueDisplay
from .violation import ViolationDisplay

__all__ = [
    "ConvergenceDisplay",
    "PathsDisplay",
    "PolicyDisplay",
    "SearchDisplay",
    "ValueDisplay",
    "ViolationDisplay",
]
