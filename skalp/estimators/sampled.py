"""The estimators that solve the ALP over a fixed sample of its constraints."""

from numbers import Integral
from typing import Any

from .._private_api import Interval, StrOptions
from ..basis import Basis
from ..mdp.model import Model
from ..solvers.base import Solver
from ..solvers.sampled import SampledSolver
from .base import BaseALP

_COUNT = Interval(Integral, 1, None, closed="left")


class SampledALP(BaseALP):
    """FALP (Pakiman et al. 2025): fixed features and uniformly sampled constraints, solved by HiGHS.

    The constraints reach HiGHS a few at a time, so a large sample is cheap. The methods, the attributes
    and the parameters not listed here are those of :class:`ConstraintViolationALP`.

    Parameters
    ----------
    basis : Basis, optional
        The features; by default a :class:`RandomSoftplusBasis`. The paper uses Fourier features.
    n_constraints : int
        How many state-action pairs to draw. A problem with no more than this many uses them all.
    state_relevance : {"uniform", "initial"} or array-like of shape (n, d)
        The states over which the LP maximises the mean of V.
    max_iter : int, optional
        The maximum number of iterations of adding constraints.
    tol, atol : float, optional
        The LP is solved once, so these only set the gap past which ``fit`` warns.
    warm_start : bool
        Keep the last fit's features, and begin with the constraints that were tightest under it.

    Attributes
    ----------
    history_ : list of dict
        One entry per iteration. ``objective`` is the LP's value and ``mcmc_estimate``, in the last entry, is
        equation 4.17 of Marcante (2023). Neither is a bound.

    Examples
    --------
    >>> from skalp import BackloggedInventory, PolynomialBasis
    >>> est = SampledALP(PolynomialBasis(2), n_constraints=5000, random_state=0).fit(BackloggedInventory())
    >>> lower, upper = est.score()
    >>> lower < 2152.2 < upper
    True
    """

    file_tag = "SampledALP"
    _parameter_constraints = {
        **BaseALP._parameter_constraints,
        "n_constraints": [_COUNT],
        "state_relevance": [StrOptions({"uniform", "initial"}), "array-like"],
    }

    def __init__(
        self,
        basis: Basis | None = None,
        *,
        n_constraints: int = 50_000,
        state_relevance: Any = "uniform",
        max_iter: int | None = None,
        tol: float | None = None,
        atol: float | None = None,
        max_time: float | None = None,
        warm_start: bool = False,
        device: Any = None,
        random_state: Any = None,
        verbose: int = False,
    ) -> None:
        self.basis = basis
        self.n_constraints = n_constraints
        self.state_relevance = state_relevance
        self.max_iter = max_iter
        self.tol = tol
        self.atol = atol
        self.max_time = max_time
        self.warm_start = warm_start
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    def _create_solver(self, model: Model) -> Solver:
        return SampledSolver(self.n_constraints, self.state_relevance)


class SelfGuidedALP(BaseALP):
    """FGLP (Pakiman et al. 2025): :class:`SampledALP` with its features admitted a batch at a time.

    Each batch's V must be at least the last batch's at every sampled state. The methods, the attributes
    and the parameters not listed here are those of :class:`SampledALP`.

    Parameters
    ----------
    batch_size : int
        How many features each batch adds. Those not reached have weight zero.
    max_iter : int, optional
        The maximum number of batches.
    tol, atol : float, optional
        Stop at the first batch whose gap is under ``tol`` or whose width is under ``atol``, or warn.

    Attributes
    ----------
    history_ : list of dict
        One entry per batch, each with ``objective`` and ``mcmc_estimate``.

    Examples
    --------
    >>> from skalp import BackloggedInventory, RandomFourierBasis
    >>> est = SelfGuidedALP(RandomFourierBasis(12), n_constraints=5000, batch_size=4, random_state=0)
    >>> [entry["n_features"] for entry in est.fit(BackloggedInventory()).history_]
    [4, 8, 12]
    """

    file_tag = "SelfGuidedALP"
    _parameter_constraints = {**SampledALP._parameter_constraints, "batch_size": [_COUNT]}

    def __init__(
        self,
        basis: Basis | None = None,
        *,
        n_constraints: int = 50_000,
        state_relevance: Any = "uniform",
        batch_size: int = 100,
        max_iter: int | None = None,
        tol: float | None = None,
        atol: float | None = None,
        max_time: float | None = None,
        warm_start: bool = False,
        device: Any = None,
        random_state: Any = None,
        verbose: int = False,
    ) -> None:
        self.basis = basis
        self.n_constraints = n_constraints
        self.state_relevance = state_relevance
        self.batch_size = batch_size
        self.max_iter = max_iter
        self.tol = tol
        self.atol = atol
        self.max_time = max_time
        self.warm_start = warm_start
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    def _create_solver(self, model: Model) -> Solver:
        return SampledSolver(self.n_constraints, self.state_relevance, self.batch_size)
