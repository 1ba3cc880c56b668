"""Bases with no random draws."""

import itertools
import math
from collections.abc import Callable
from numbers import Integral
from typing import Self

import torch
from sklearn.utils.validation import check_is_fitted
from torch import Generator, Tensor

from .._private_api import Interval
from .._tensors import accepts_arrays
from ..mdp.space import Box
from .base import MAX_FEATURES, Basis


class PolynomialBasis(Basis):
    """Every monomial up to ``degree`` in the state scaled to [-1, 1], except the constant.

    Solvers always fit a constant of their own, so ``PolynomialBasis(2)`` in one dimension spans 1, s, s².

    Examples
    --------
    >>> PolynomialBasis(2).fit(Box([-1], [1]), None).transform([[0.5]])
    array([[0.5 , 0.25]])
    """

    _parameter_constraints = {"degree": [Interval(Integral, 1, 100, closed="both")]}

    def __init__(self, degree: int = 2) -> None:
        self.degree = degree

    def fit(self, space: Box, generator: Generator | None = None) -> Self:
        """Enumerate the monomials."""
        self._validate_params()
        feature_count = math.comb(space.dim + self.degree, self.degree) - 1
        if feature_count > MAX_FEATURES:
            raise ValueError(
                f"degree {self.degree} in {space.dim} dimensions gives {feature_count:,} features, "
                f"which exceeds the limit of {MAX_FEATURES:,}."
            )
        self.centre_, self.radius_ = (space.low + space.high) / 2, space.scale / 2
        # Each monomial is a product of `degree` factors, where factor 0 is the constant 1.
        factors = list(itertools.combinations_with_replacement(range(space.dim + 1), self.degree))[1:]
        self.factors_ = torch.tensor(factors, device=space.low.device).T.contiguous()
        return self

    @accepts_arrays
    def transform(self, s: Tensor) -> Tensor:
        """The features of states (..., d), shaped (..., B)."""
        check_is_fitted(self)
        if s.shape[-1:] != self.centre_.shape:
            raise ValueError(f"Each state must have length {len(self.centre_)}, not shape {tuple(s.shape)}.")
        z = ((s - self.centre_.to(s.device)) / self.radius_.to(s.device)).to(s.dtype)
        z = torch.nn.functional.pad(z, (1, 0), value=1.0)
        # Selecting columns by a matrix product is much faster than indexing, especially in the backward pass.
        first, *rest = torch.eye(z.shape[-1]).to(z)[:, self.factors_.to(z.device)].unbind(1)
        return math.prod((z @ columns for columns in rest), start=z @ first)


class FunctionBasis(Basis):
    """Features given by a function from state tensors (..., d) to (..., B), written in torch.

    Examples
    --------
    >>> FunctionBasis(lambda s: torch.cat([s, s.abs()], -1)).transform([[-2.0]])
    array([[-2.,  2.]])
    """

    _parameter_constraints = {"fn": [callable]}

    def __init__(self, fn: Callable[[Tensor], Tensor]) -> None:
        self.fn = fn

    def fit(self, space: Box, generator: Generator | None = None) -> Self:
        """Check that ``fn`` is callable."""
        self._validate_params()
        return self

    @accepts_arrays
    def transform(self, s: Tensor) -> Tensor:
        """The features of states (..., d), shaped (..., B)."""
        features = self.fn(s)
        if not isinstance(features, Tensor):
            raise TypeError(f"FunctionBasis's fn must return a tensor, not {type(features).__name__}.")
        return features.to(s.dtype)
