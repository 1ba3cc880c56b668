"""The main estimator."""

from typing import Any

from sklearn.base import clone

from .._private_api import StrOptions
from ..basis import Basis
from ..mdp.model import Model
from ..samplers import SAMPLERS, Sampler
from ..solvers import SOLVERS, BundleSolver, Solver, select_solver
from ..solvers.base import SolverSettings
from .base import POSITIVE, BaseALP

_NAMED_TYPES: dict[str, dict[str, Any]] = {"sampler": SAMPLERS, "solver": {"auto": BundleSolver, **SOLVERS}}


class ConstraintViolationALP(BaseALP):
    """Solve an MDP by learning where the constraints of its approximate linear program are violated.

    With none of ``tol``, ``atol`` and ``max_time``, it uses a default budget for the problem's size.

    Parameters
    ----------
    basis : Basis, optional
        The features; by default a :class:`RandomSoftplusBasis`.
    sampler : {"auto", "langevin", "mala", "metropolis", "uniform"} or Sampler
        What draws the state-action pairs; "auto" is Langevin sampling wherever a sampler is needed.
    solver : {"auto", "bundle", "exact", "grid", "psmd"}, BundleSolver or PSMDSolver
        "auto" is "exact" for an integer problem whose tables fit in memory, and "grid" for one that mixes
        integers with up to two continuous state coordinates. It is "bundle" for any other, and if
        ``basis``, ``sampler``, ``lam``, ``eta`` or ``adapt_basis`` is set.
    lam, eta : float or "auto"
        The temperature λ and the step length η. Both are unit-free; each solver says what they set.
    adapt_basis : bool or "auto"
        Whether to grow the basis, by selecting features from random draws. "auto" does so under the
        bundle solver for a basis that has ``propose``.
    max_iter : int, optional
        The maximum number of iterations.
    tol, atol : float, optional
        Work until the gap is under ``tol`` or the width is under ``atol``, or warn.
    max_time : float, optional
        Seconds for ``fit`` and ``score`` together. Valid bounds need a second or a few, whatever it is.
    warm_start : bool
        Resume from the last fit, if its dimensions and basis agree. A small change in the problem
        takes a few iterations; after a large one the default solver does up to a first fit's work.
    device : str or torch.device, optional
        By default the CPU.
    random_state : int or RandomState, optional
    verbose : bool
        Show a progress bar.

    Attributes
    ----------
    basis_ : Basis
    coef_ : ndarray of shape (B,)
    intercept_ : float
        ``value(s)`` is ``basis_.transform(s) @ coef_ + intercept_``.
    solver_ : str
        The name of the solver that ran. Under "exact" and "grid", ``coef_`` is a table of values.
    mdp_ : MDP
        A copy of the fitted problem. After a change to it, ``score`` needs a new ``fit``.
    n_iter_ : int
    history_ : list of dict
        One entry an iteration. Keys that end in ``_estimate`` come from the solver's own quick
        searches and are not bounds; ``lower`` and ``upper`` appear where the gap was checked, and
        ``stopped_early`` ends a fit that did not converge. ``usual_gap`` is what a warm start must reach.

    Examples
    --------
    >>> from skalp import PerishableInventory
    >>> est = ConstraintViolationALP(tol=0.01, random_state=0).fit(PerishableInventory(dim=3))
    >>> est.policy([5, 5, 5]).shape
    (1,)
    >>> lower, upper = est.score()
    >>> lower < 2048.71 < upper
    True
    """

    file_tag = "ConstraintViolationALP"
    _parameter_constraints = {
        **BaseALP._parameter_constraints,
        "sampler": [StrOptions(set(SAMPLERS)), Sampler],
        "solver": [StrOptions(set(_NAMED_TYPES["solver"])), Solver],
        "lam": [POSITIVE, StrOptions({"auto"}), callable],
        "eta": [POSITIVE, StrOptions({"auto"}), callable],
        "adapt_basis": ["boolean", StrOptions({"auto"})],
    }

    def __init__(
        self,
        basis: Basis | None = None,
        *,
        sampler: str | Sampler = "auto",
        solver: str | Solver = "auto",
        lam: Any = "auto",
        eta: Any = "auto",
        adapt_basis: bool | str = "auto",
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
        self.sampler = sampler
        self.solver = solver
        self.lam = lam
        self.eta = eta
        self.adapt_basis = adapt_basis
        self.max_iter = max_iter
        self.tol = tol
        self.atol = atol
        self.max_time = max_time
        self.warm_start = warm_start
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    def _resolve_param(self, name: str, value: Any) -> Any:
        if name not in _NAMED_TYPES or not isinstance(value, str):
            return super()._resolve_param(name, value)
        if value not in _NAMED_TYPES[name]:
            raise ValueError(f"Unknown {name} {value!r}; the choices are {sorted(_NAMED_TYPES[name])}.")
        return _NAMED_TYPES[name][value]()

    def _create_solver(self, model: Model) -> Solver:
        settings = {name: getattr(self, name) for name in ("basis", "sampler", "lam", "eta", "adapt_basis")}
        given = [name for name, value in settings.items() if value is not None and value != "auto"]
        if self.solver == "auto" and not given:
            return select_solver(model, self.max_time)
        solver = clone(self._resolve_param("solver", self.solver))
        if given and not solver.uses_settings:
            raise ValueError(f'solver="{solver.name}" does not use {given[0]}; leave it at its default.')
        return solver

    def _get_solver_settings(self, solver: Solver, basis: Basis) -> SolverSettings:
        can_adapt = solver.can_adapt_basis and hasattr(basis, "propose")
        adapts = can_adapt if self.adapt_basis == "auto" else bool(self.adapt_basis)
        if adapts and not can_adapt:
            raise ValueError("adapt_basis=True needs the bundle solver, and a basis that has propose.")
        if adapts and not (hasattr(basis, "select") and hasattr(basis, "join")):
            raise ValueError("A basis that has propose must have select and join too.")
        return SolverSettings(clone(self._resolve_param("sampler", self.sampler)), self.lam, self.eta, adapts)
