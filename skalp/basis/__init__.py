"""Features from which the value function is built."""

from .base import Basis, Guide
from .fixed import FunctionBasis, PolynomialBasis
from .grid import GridBasis
from .ridge import RandomFourierBasis, RandomSoftplusBasis
from .tabular import TabularBasis

__all__ = [
    "Basis",
    "FunctionBasis",
    "GridBasis",
    "Guide",
    "PolynomialBasis",
    "RandomFourierBasis",
    "RandomSoftplusBasis",
    "TabularBasis",
]
