"""Base class for user-defined samplers."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from torch import Generator, Tensor

from .._estimator import Configurable
from ..mdp.space import Box

Energy = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class EnergyWithGradient:
    """An energy that can also return its values and gradient together, which avoids an autograd pass."""

    energy: Energy
    compute_with_gradient: Callable[[Tensor], tuple[Tensor, Tensor]]

    def __call__(self, x: Tensor) -> Tensor:
        return self.energy(x)


class SamplerInfo(NamedTuple):
    """Diagnostics of one call of :meth:`Sampler.sample`."""

    #: The fraction of proposals that were accepted.
    acceptance_rate: float
    #: Proposals rejected because the energy or its gradient was NaN.
    n_nan: int


class Sampler(Configurable):
    """Draws points from ``exp(-energy / temperature)`` on a box. It has no access to the MDP.

    Examples
    --------
    >>> class BestOfTwo(Sampler):
    ...     def sample(self, energy, space, x0, *, temperature, generator):
    ...         x1 = space.sample(len(x0), generator)
    ...         return x0.where((energy(x0) < energy(x1))[:, None], x1), {}
    """

    def sample(
        self, energy: Energy, space: Box, x0: Any, *, temperature: float, generator: Generator
    ) -> tuple[Any, Any]:
        """Move the points ``x0`` (n, dim), and return the new points and a record of diagnostics.

        ``energy`` maps a tensor (n, dim) to (n,), and autograd can differentiate it. All randomness
        must come from ``generator``, and the points returned must lie in ``space``.
        """
        raise NotImplementedError(f"{type(self).__name__} must define sample.")
