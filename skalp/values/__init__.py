"""Value functions: ways to evaluate ``V(s) = φ(s) @ coef``."""

from torch import Tensor

from ..basis import Basis
from ..mdp import Box
from .base import ValueFunction
from .linear import LinearValueFunction
from .tabular import InterpolatedValueFunction, TabularValueFunction

__all__ = ["ValueFunction", "create_value_function"]


def create_value_function(basis: Basis, coef: Tensor, space: Box) -> ValueFunction:
    if basis.is_interpolated:
        return InterpolatedValueFunction(basis, coef, space)
    return (TabularValueFunction if basis.is_table else LinearValueFunction)(basis, coef, space)
