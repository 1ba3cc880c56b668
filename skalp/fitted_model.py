"""The result of ``fit``, as data. Scoring, saving, plots and warm starts read nothing else."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from torch import Tensor

from .bellman import BellmanOperator
from .mdp.model import Model
from .policies import Policy


class EvaluationBudget(NamedTuple):
    """The sample sizes of ``score``. ``fit`` fixes them, so that ``score`` is repeatable."""

    #: A width that needs no further narrowing.
    absolute_tolerance: float
    #: Local searches for the minimum slack.
    start_count: int
    pilot_path_count: int
    min_path_count: int
    max_path_count: int
    #: The plans of the hindsight bound: their number, their periods and their L-BFGS steps.
    plan_count: int
    plan_horizon: int
    plan_step_count: int
    #: The maximum number of simulated periods. Later ones are charged the worst slack.
    max_horizon: int = 2**30
    #: The pairs in each comparison with the reference rules.
    check_count: int = 256

    @property
    def max_excursion_periods(self) -> int:
        return max(self.max_horizon // 4, min(self.max_horizon, 8))


@dataclass(frozen=True)
class Approximation:
    """A value function, with what is needed to compute bounds from it."""

    bellman: BellmanOperator
    #: Pairs (n, d + k) of low slack that the solver found, and their dual probabilities.
    pairs: Tensor
    weights: Tensor
    budget: EvaluationBudget


class SolverState(NamedTuple):
    name: str = ""
    #: Whether the fit converged, so that a warm start may begin with a few iterations.
    is_complete: bool = False
    #: The normalized gap of the last full fit, which a warm start must reach again.
    reference_gap: float | None = None


@dataclass(frozen=True)
class FittedModel:
    #: The solver's value function, which gives the ALP bound.
    alp: Approximation
    policy: Policy
    #: The minimum slack that the fit found. It shifts ``value``, and enters no bound.
    min_slack: float
    #: If set, it replaces ``alp`` in the hindsight bound and as the control variate of the policy's cost.
    penalty: Approximation | None = None
    solver_state: SolverState = field(default_factory=SolverState)
    #: Identifies the problem; see ``mdp.fingerprint``.
    fingerprint: dict[str, Tensor] = field(default_factory=dict)
    score_seed: int = 0
    #: The ``Bounds`` that the exact solver proved with its tables. A loaded model proves them again.
    exact_bounds: Any = None

    @property
    def model(self) -> Model:
        return self.alp.bellman.model
