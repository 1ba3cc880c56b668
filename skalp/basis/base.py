"""Base class for user-defined bases."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Generator, Tensor

from .._estimator import Configurable
from .._tensors import F64, compute_gradient
from ..mdp.space import Box

MAX_FEATURES = 5000


@dataclass(frozen=True)
class Guide:
    """The solver's context for proposing features. Directions are gradients with respect to the state."""

    #: States (n, d) drawn from the dual measure.
    states: Tensor
    #: The importance of each current feature, (B,).
    importance: Tensor
    #: Directions (n, d) in which the current or a later cost has a gradient or a kink.
    cost_directions: Tensor
    #: Maps directions (n, d) in the next state to directions in the current state.
    pull_back: Callable[[Tensor], Tensor]


class Basis(Configurable):
    """Features φ of the state; the value function is ``φ(s) @ coef`` plus a constant.

    A subclass implements :meth:`transform`, and :meth:`fit` if it needs the space or random draws. The
    other methods are derived from ``transform``, with gradients from autograd; override them for speed.

    The bundle solver grows a basis that has three more methods, each returning a new fitted basis:
    ``propose(n, guide, generator)`` draws about ``n`` candidate features, ``select(indices)`` keeps
    some features, and ``join(other)`` appends another's. If it also has ``nudge``, as the random bases
    do, the solver also updates the parameters of the features that it keeps.

    Examples
    --------
    >>> class Distance(Basis):
    ...     def fit(self, space, generator):
    ...         self.centre_ = (space.low + space.high) / 2
    ...         return self
    ...
    ...     def transform(self, s):
    ...         return (s - self.centre_).abs()
    >>> Distance().fit(Box([0], [4]), None).transform(torch.tensor([[1.0]])).tolist()
    [[1.0]]
    """

    # Whether `values` is a table lookup, whose cost is independent of the feature count.
    is_table = False
    # Whether it then interpolates between them.
    is_interpolated = False

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "transform" in vars(cls):  # Inherited fast paths would ignore the new features.
            for name in {"expect", "values", "values_and_slopes"} - set(vars(cls)):
                setattr(cls, name, getattr(Basis, name))

    def fit(self, space: Box, generator: Generator) -> Self:
        """Prepare for states in ``space``, drawing any randomness from ``generator``."""
        return self

    def transform(self, s: Tensor) -> Tensor:
        """The features of states (..., d), shaped (..., B)."""
        raise NotImplementedError(f"{type(self).__name__} must define transform(s).")

    def roughness(self) -> Tensor | float:
        """The regularization weight of each feature of a growing basis in the proximal step."""
        return 1.0

    def expect(self, states: Tensor, weights: Tensor, dtype: torch.dtype = F64) -> Tensor:
        """Weighted sums of features: states (n, q, d) and weights (n, q) give (n, B).

        Here and below, ``dtype`` is the minimum precision that the caller accepts.
        """
        return (self.transform(states) * weights[..., None]).sum(1)

    def values(self, states: Tensor, coef: Tensor, dtype: torch.dtype = F64) -> Tensor:
        """``φ @ coef`` at states (n, q, d), shaped (n, q)."""
        return self.transform(states).to(F64) @ coef

    def values_and_slopes(
        self, states: Tensor, weights: Tensor, coef: Tensor, dtype: torch.dtype = F64
    ) -> tuple[Tensor, Tensor]:
        """:meth:`values`, and the gradient of their weighted sum, shaped (n, q, d).

        The gradient in a coordinate that all ``q`` states share may be accumulated on any one of them.
        """
        with torch.enable_grad():
            states = states.detach().requires_grad_()
            values = Basis.values(self, states, coef)
            return values.detach(), compute_gradient(values * weights, states)
