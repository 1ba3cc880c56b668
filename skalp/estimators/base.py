"""What all estimators share: fitting, the policy, the value function and the bounds."""

import copy
import math
import os
import time
import warnings
from collections.abc import Callable
from dataclasses import replace
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
import torch
from sklearn.base import clone
from sklearn.callback import CallbackSupportMixin, with_callbacks
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted
from torch import Generator, Tensor
from tqdm.auto import tqdm

from .. import validity
from .._estimator import Configurable
from .._private_api import Interval
from .._tensors import (
    apply_in_batches,
    as_tensor,
    convert_like,
    create_generator,
    format_point,
    without_autograd,
)
from ..basis import Basis, RandomSoftplusBasis
from ..basis.base import MAX_FEATURES
from ..bounds import Bounds
from ..bounds.evaluator import BoundEvaluator
from ..clock import Deadline
from ..fitted_model import FittedModel
from ..fitting.driver import Driver, FitResult, Record
from ..fitting.stopping import StopReason, Target, get_solver_seconds
from ..mdp import MDP
from ..mdp.check import build_checked_model
from ..mdp.fingerprint import compute_fingerprint, find_branch_difference, find_mismatch
from ..mdp.model import Model
from ..saving import write_model_file
from ..solvers.base import Solver, SolverSettings, Task

POSITIVE = Interval(Real, 0, math.inf, closed="neither")


class BaseALP(CallbackSupportMixin, Configurable):
    """A subclass supplies its parameters, ``file_tag`` and :meth:`_create_solver`."""

    _parameter_constraints = {
        "basis": [Basis, None],
        "max_iter": [Interval(Integral, 1, None, closed="left"), None],
        "tol": [POSITIVE, None],
        "atol": [POSITIVE, None],
        "max_time": [POSITIVE, None],
        "warm_start": ["boolean"],
        "device": [str, torch.device, None],
        "random_state": ["random_state"],
        "verbose": ["verbose"],
    }
    #: Identifies the class in a model file.
    file_tag: ClassVar[str]
    basis: Basis | None
    max_iter: int | None
    tol: float | None
    atol: float | None
    max_time: float | None
    warm_start: bool
    device: Any
    random_state: Any
    verbose: int

    def _create_solver(self, model: Model) -> Solver:
        raise NotImplementedError

    def _get_solver_settings(self, solver: Solver, basis: Basis) -> SolverSettings:
        return SolverSettings()

    def _resolve_param(self, name: str, value: Any) -> Any:
        """The object that None or a string stands for in the parameter ``name``."""
        return RandomSoftplusBasis() if name == "basis" and value is None else value

    def set_params(self, **params: Any) -> Self:
        """Set parameters. A nested one, such as ``sampler__step_size``, first turns a name into an object."""
        nested_names = {key.partition("__")[0] for key in params if "__" in key}
        for name in nested_names & set(self.get_params(deep=False)):
            params[name] = self._resolve_param(name, params.get(name, getattr(self, name)))
        return super().set_params(**params)

    def fit(self, mdp: MDP | list[MDP], y: None = None) -> Self:
        """Find a value function and a policy for ``mdp``.

        Stopping early, at a limit or by Ctrl-C, keeps the best model so far and gives a
        ``ConvergenceWarning``; its bounds are still valid. An error leaves a previous fit unchanged.
        """
        fitted, history, stop_reason, bounds = self._run_fit(mdp)
        assign_fitted_attributes(self, fitted, history)
        if stop_reason is not StopReason.CONVERGED:
            gap = f" at a gap of {bounds.gap:.3g} (width {bounds.width:.4g})" if bounds else ""
            message = (
                f"The fit stopped early: {stop_reason.value}{gap}. Its bounds are valid, but may be wide."
            )
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return self

    @with_callbacks
    @without_autograd
    def _run_fit(self, mdp: MDP | list[MDP]) -> FitResult:
        start_time, seconds = time.perf_counter(), self.max_time
        self._validate_params()
        model = build_checked_model(copy.deepcopy(unwrap_problem(mdp)), read_device(self.device))
        fit_seed, score_seed = _draw_seeds(self.random_state)
        generator, solver = create_generator(fit_seed, model.device), self._create_solver(model)
        basis = solver.create_basis(model)
        basis = self._fit_basis(model, generator) if basis is None else basis
        target = Target(self.tol, self.atol, Deadline(start_time + (seconds or math.inf)))
        task = Task(
            model,
            basis,
            generator,
            self._get_solver_settings(solver, basis),
            has_gap_target=target.has_gap,
            max_iter=self.max_iter,
            deadline=Deadline(start_time + get_solver_seconds(seconds or math.inf)),
            warm_start=self._get_warm_start(model, basis),
        )
        fingerprint = compute_fingerprint(model)
        context = self._init_callback_context(max_subtasks=None).call_on_fit_task_begin(estimator=self)

        def report(record: Record) -> bool:
            bar.set_postfix(
                {k: f"{v:.6g}" for k, v in record.items() if k.endswith("estimate")}, refresh=False
            )
            bar.update()
            iteration = context.subcontext(task_name="iteration").call_on_fit_task_begin(estimator=self)
            return iteration.call_on_fit_task_end(estimator=self)

        with tqdm(desc="fit", disable=not self.verbose) as bar:
            result = Driver(solver, task, target, start_time, report).run()
        context.call_on_fit_task_end(estimator=self)
        return result._replace(fitted=replace(result.fitted, fingerprint=fingerprint, score_seed=score_seed))

    def _fit_basis(self, model: Model, generator: Generator) -> Basis:
        basis = clone(self._resolve_param("basis", self.basis))
        basis.fit(model.states, generator)
        states = model.states.scatter(6 * 35, create_generator(0, model.device)).view(6, 35, model.d)
        features = basis.transform(states)
        if not isinstance(features, Tensor) or features.ndim != 3 or features.shape[:2] != states.shape[:2]:
            raise ValueError(f"The basis must map a tensor of states (..., {model.d}) to features (..., B).")
        if not 1 <= features.shape[2] <= MAX_FEATURES:
            raise ValueError(
                f"The basis has {features.shape[2]:,} features; the limit is 1 to {MAX_FEATURES:,}."
            )
        if not features.isfinite().all():
            raise ValueError(
                f"The basis is not finite at state {format_point(states[~features.isfinite().all(2)][0])}."
            )
        return basis

    def _get_warm_start(self, model: Model, basis: Basis) -> FittedModel | None:
        """The previous fit, if ``warm_start`` is set and it suits this problem and basis."""
        if not (self.warm_start and hasattr(self, "fitted_model_")):
            return None
        fitted = get_fitted_model(self)
        previous, max_size = fitted.alp.bellman, getattr(basis, "n_components", None) or MAX_FEATURES
        shapes = [(m.d, m.k, m.device) for m in (previous.model, model)]
        bases = [(type(b), repr(b.get_params() | {"n_components": None})) for b in (previous.basis, basis)]
        is_within_size = basis.is_table or len(previous.coef) <= max_size
        return fitted if shapes[0] == shapes[1] and bases[0] == bases[1] and is_within_size else None

    @without_autograd
    def policy(self, s: Any) -> Any:
        """The action for a state (d,), shaped (k,); or for a batch (n, d), shaped (n, k).

        It is always feasible, and it is exactly the policy whose cost :meth:`score` reports.
        """
        fitted = get_fitted_model(self)
        model, states = fitted.model, fitted.model.read_states(s)

        def compute_actions(batch: Tensor) -> Tensor:
            return fitted.policy(model.states.project(batch)) if len(batch) else batch.new_zeros(0, model.k)

        actions = apply_in_batches(compute_actions, 2**16, states.reshape(-1, model.d))
        return convert_like(actions.view(*states.shape[:-1], model.k), s)

    def predict(self, s: Any) -> Any:
        """The same as :meth:`policy`."""
        return self.policy(s)

    def value(self, s: Any) -> Any:
        """V at a state (d,) or a batch (n, d), shifted so that the minimum slack found is zero.

        It estimates the optimal cost from below. For a tensor, autograd can differentiate it.
        """
        fitted = get_fitted_model(self)
        states = fitted.model.read_states(s)
        values = apply_in_batches(
            fitted.alp.bellman.value_function, 2**12, states.reshape(-1, fitted.model.d)
        )
        result = convert_like((values + self.intercept_).view(states.shape[:-1]), s)
        return result[()] if isinstance(result, np.ndarray) else result

    @without_autograd
    def score(
        self, mdp: MDP | list[MDP] | None = None, y: None = None, *, random_state: Any = None
    ) -> Bounds:
        """:class:`Bounds` on the optimal cost from the initial state.

        ``mdp``, if given, must be the fitted problem. The result is repeatable: the default seed is
        stored by ``fit``. Pass ``random_state`` for other random numbers.
        """
        self._require_fitted_problem(mdp)
        return self._compute_bounds(random_state)

    @without_autograd
    def evaluate(self, policy: Callable[[np.ndarray], Any], *, random_state: Any = None) -> Bounds:
        """:class:`Bounds` whose upper end is the cost of ``policy``, to show how far it is from optimal.

        ``policy`` maps NumPy states (n, d) to actions (n, k). An infeasible action is an error.
        """
        model = get_fitted_model(self).model
        self._require_fitted_problem(None)
        if not callable(policy):
            raise TypeError(
                f"policy must be a function from states (n, d) to actions (n, k), not {policy!r}."
            )

        def compute_actions(s: Tensor) -> Tensor:
            a = as_tensor(policy(s.cpu().numpy().copy()), "The policy's actions").to(s.device)
            a = a[:, None] if a.shape == (len(s),) and model.k == 1 else a
            if a.shape != (len(s), model.k):
                raise ValueError(
                    f"policy must return shape ({len(s)}, {model.k}) here, not {tuple(a.shape)}."
                )
            is_infeasible = model.actions.compute_violation(s, a) > validity.FEASIBILITY_TOLERANCE
            if is_infeasible.any():
                raise ValueError(
                    f"policy is infeasible: {model.format_pair(torch.cat([s, a], 1)[is_infeasible][0])}."
                )
            return model.actions.clamp(s, a)

        return self._compute_bounds(random_state, compute_actions)

    @without_autograd
    def save(self, path: str | os.PathLike) -> None:
        """Write the fitted model to one file with no pickle inside, for :func:`load` to open.

        A file already at ``path`` is replaced atomically.
        """
        fitted, params = get_fitted_model(self), self.get_params(deep=False)
        if "file_tag" not in vars(type(self)):
            raise TypeError(
                f"Only skalp's own estimators can be saved, not {type(self).__name__}; use pickle."
            )
        del params["device"]
        write_model_file(path, self.file_tag, params, fitted, self.history_)

    def _compute_bounds(self, random_state: Any, policy: Callable[[Tensor], Tensor] | None = None) -> Bounds:
        fitted = get_fitted_model(self)
        if not hasattr(self, "_evaluator") or self._evaluator.fitted is not fitted:
            self._evaluator: BoundEvaluator = BoundEvaluator(fitted)
        seed = fitted.score_seed if random_state is None else _draw_seeds(random_state)[1]
        return self._evaluator.compute_bounds(seed, policy)

    def _require_fitted_problem(self, mdp: MDP | list[MDP] | None) -> None:
        """Bounds are cached, so they must not be returned for a problem that has changed since the fit."""
        fitted = get_fitted_model(self)
        # The model's own copy changes too if the user's class or its global variables do.
        problems = {
            "mdp_ has changed since the fit": self.mdp_,
            "The MDP's class or data has changed": fitted.model.mdp,
        }
        if mdp is not None:
            problems["This is not the MDP that was fitted"] = unwrap_problem(mdp)
        for message, problem in problems.items():
            other = Model(problem, fitted.model.device)
            if member := find_mismatch(fitted.fingerprint, other) or find_branch_difference(
                fitted.model, other
            ):
                raise ValueError(f"{message}: its {member} differs. Call fit on it first.")


def get_fitted_model(estimator: BaseALP) -> FittedModel:
    check_is_fitted(estimator, "fitted_model_")
    return estimator.fitted_model_


def assign_fitted_attributes(estimator: BaseALP, fitted: FittedModel, history: list[Record]) -> None:
    """Set ``fitted_model_``, and the attributes that users read."""
    bellman = fitted.alp.bellman
    estimator.fitted_model_, estimator.solver_ = fitted, fitted.solver_state.name
    estimator.mdp_, estimator.basis_ = copy.deepcopy(fitted.model.mdp), bellman.basis
    estimator.coef_ = bellman.coef.cpu().numpy().copy()
    estimator.intercept_ = fitted.model.criterion.compute_total(fitted.min_slack)
    estimator.history_, estimator.n_iter_ = history, len(history)


def unwrap_problem(mdp: Any) -> MDP:
    """scikit-learn's searches pass the problem as a list of one."""
    if isinstance(mdp, list | tuple) or (isinstance(mdp, np.ndarray) and mdp.dtype == object):
        if len(mdp) != 1:
            raise ValueError(f"Expected one MDP, or a list of one, not a list of {len(mdp)}.")
        return mdp[0]
    return mdp


def read_device(device: Any) -> torch.device:
    try:
        return torch.ones(1, dtype=torch.float64, device=device or "cpu").cpu().to(device or "cpu").device
    except (AssertionError, ImportError, RuntimeError, TypeError) as error:
        raise ValueError(f"device {device!r} is not available for float64 work: {error}") from error


def _draw_seeds(random_state: Any) -> list[int]:
    """Separate streams for the fit and for the bounds."""
    return check_random_state(random_state).randint(2**31 - 2, size=2).tolist()
