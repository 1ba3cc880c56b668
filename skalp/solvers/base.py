"""The interface of a solver."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Generator, Tensor

from .._estimator import Configurable
from .._tensors import as_tensor
from ..basis import Basis
from ..bellman import BellmanOperator
from ..clock import Deadline
from ..fitted_model import FittedModel
from ..mdp import Box
from ..mdp.model import Model
from ..samplers import Sampler
from ..samplers.base import Energy


@dataclass(frozen=True)
class Solution:
    """The result of one iteration."""

    bellman: BellmanOperator
    #: Pairs (n, d + k) of low slack, and their dual probabilities. Later searches start near them.
    pairs: Tensor
    weights: Tensor
    #: This iteration's entry in ``history_``.
    record: dict[str, float] = field(default_factory=dict)
    #: Whether it ends a stage, so that its bounds are worth computing. The last one does unless time ran out.
    is_stage_complete: bool = False
    #: Whether a warm start found the problem so changed that the previous policy is of no use.
    requires_full_refit: bool = False
    #: See :class:`SolverState`.
    reference_gap: float | None = None
    #: A limit on the bounds' absolute tolerance, from a solver that can predict a narrower gap.
    max_tolerance: float = math.inf
    #: Set by a solver that has its own policy. It replaces ``build_fitted_model``.
    build_model: Callable[[], FittedModel] | None = None


class SolverSettings(NamedTuple):
    """The estimator's parameters that it passes on to a solver."""

    sampler: Sampler | None = None
    lam: Any = "auto"
    eta: Any = "auto"
    adapt_basis: bool = False


@dataclass(frozen=True)
class Task:
    model: Model
    #: Already fitted to the state space.
    basis: Basis
    generator: Generator
    settings: SolverSettings = field(default_factory=SolverSettings)
    #: If true, the solver offers ever larger stages. Otherwise it ends after its default one.
    has_gap_target: bool = False
    #: The driver enforces these two limits. A solver reads them only to fit its schedule within them.
    max_iter: int | None = None
    deadline: Deadline = field(default_factory=Deadline)
    warm_start: FittedModel | None = None

    @property
    def is_refit(self) -> bool:
        """Whether the warm start is from a fit that converged."""
        return self.warm_start is not None and self.warm_start.solver_state.is_complete

    @property
    def uses_reduced_first_stage(self) -> bool:
        """Whether a stage smaller than the default comes first. On a GPU it would take as long."""
        return self.has_gap_target and not self.is_refit and self.model.device.type == "cpu"


class Solver(Configurable):
    #: The value of the estimator's ``solver_``.
    name: ClassVar[str] = ""
    #: Whether it reads the estimator's ``basis`` and :class:`SolverSettings`.
    uses_settings: ClassVar[bool] = True
    can_adapt_basis: ClassVar[bool] = False
    #: Whether a network may replace the greedy policy. The published methods keep theirs.
    allows_network_policy: ClassVar[bool] = False

    def create_basis(self, model: Model) -> Basis | None:
        """The solver's own fitted basis, or None to use the estimator's."""
        return None

    def iterate(self, task: Task) -> Iterator[Solution]:
        """Yield a solution after each iteration."""
        raise NotImplementedError


def run_sampler(
    sampler: Sampler, energy: Energy, space: Box, starts: Tensor, temperature: float, generator: Generator
) -> Tensor:
    """Call a sampler, which may be a user's, and return its points inside ``space``."""
    with torch.enable_grad():
        points, _ = sampler.sample(energy, space, starts, temperature=temperature, generator=generator)
    points = as_tensor(points).detach().to(starts)
    if points.ndim != 2 or points.shape[1] != space.dim or not len(points) or points.isnan().any():
        raise ValueError(
            f"The sampler must return points of shape (n, {space.dim}), with no NaN. It returned shape "
            f"{tuple(points.shape)} with {int(points.isnan().sum())} NaN."
        )
    return space.project(points)
