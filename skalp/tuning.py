"""Parameter search that ranks estimators by their bounds."""

import contextlib
import copy
import warnings
from collections.abc import Iterator, Mapping
from numbers import Integral
from typing import Any, Self

import numpy as np
import torch
from scipy.stats import rankdata
from sklearn.base import BaseEstimator, clone
from sklearn.model_selection import GridSearchCV, ParameterGrid
from sklearn.utils import check_random_state
from threadpoolctl import threadpool_limits

from ._estimator import Configurable
from .bounds import Bounds
from .estimators.base import BaseALP, unwrap_problem
from .mdp import MDP, check_mdp

_PREFIX = "estimator__"


def gap_scorer(estimator: BaseALP, mdp: Any, y: None = None) -> float:
    """Minus the gap, as ``scoring`` for scikit-learn's searches."""
    return -estimator.score(mdp).gap


def lower_bound_scorer(estimator: BaseALP, mdp: Any, y: None = None) -> float:
    """The lower bound, as ``scoring`` for scikit-learn's searches."""
    return estimator.score(mdp).lower


def policy_cost_scorer(estimator: BaseALP, mdp: Any, y: None = None) -> float:
    """Minus the policy's simulated cost, as ``scoring`` for scikit-learn's searches."""
    return -estimator.score(mdp).policy_cost


class GridSearch(Configurable):
    """Fit every combination of parameters, and keep the one whose bounds are narrowest.

    It wraps scikit-learn's ``GridSearchCV``. All candidates get the same random numbers and
    one thread each, so results do not depend on ``n_jobs`` unless ``max_time`` is set. A candidate that
    fails gives a ``FitFailedWarning`` with its error, has NaN for its results, and ranks last.

    Parameters
    ----------
    estimator : ConstraintViolationALP, SampledALP or SelfGuidedALP
    grid : dict or list of dict
        Parameter names, such as ``"lam"`` or ``"basis__n_components"``, and the values to try.
    n_jobs : int, optional
        The number of candidates that joblib fits in parallel; -1 for one per core.
    verbose : int
        As in ``GridSearchCV``.

    Attributes
    ----------
    best_estimator_ : estimator
        The best candidate, fitted.
    best_params_ : dict
    best_index_ : int
        The best candidate's row in ``cv_results_``.
    best_bounds_ : Bounds
        The best candidate's bounds on independent random numbers. Report these: its row in
        ``cv_results_`` and its default ``score()`` have selection bias.
    cv_results_ : dict of arrays
        A row for each candidate, ready for ``pandas.DataFrame``: ``params``, ``param_<name>``, ``lower``,
        ``upper``, ``width``, ``gap``, ``policy_cost``, ``failed``, ``mean_fit_time`` (seconds to fit and
        score), ``mean_test_score`` (minus the width) and ``rank_test_score``.

    Examples
    --------
    >>> from skalp import ConstraintViolationALP, LostSalesInventory, PolynomialBasis
    >>> est = ConstraintViolationALP(PolynomialBasis(), random_state=0)
    >>> search = GridSearch(est, {"basis__degree": [1, 4]}).fit(LostSalesInventory(1, discount=0.8))
    >>> search.best_params_
    {'basis__degree': 4}
    """

    _parameter_constraints = {
        "estimator": [BaseALP],
        "grid": [Mapping, list],
        "n_jobs": [Integral, None],
        "verbose": ["verbose"],
    }

    def __init__(self, estimator: BaseALP, grid: Any, *, n_jobs: int | None = None, verbose: int = 0) -> None:
        self.estimator = estimator
        self.grid = grid
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(self, mdp: MDP | list[MDP], y: None = None) -> Self:
        """Evaluate every candidate on ``mdp``, and refit the best one."""
        self._validate_params()
        problem, grid = unwrap_problem(mdp), ParameterGrid(self.grid)
        check_mdp(problem)
        for params in grid:  # Reject an invalid parameter name before any candidate is fitted.
            clone(self.estimator).set_params(**clone(params, safe=False))

        seed = copy.deepcopy(self.estimator.random_state)
        shared_seed, evaluation_seed = check_random_state(seed).randint(2**31 - 1, size=2).tolist()
        base_estimator = clone(self.estimator).set_params(random_state=shared_seed if seed is None else seed)
        search = GridSearchCV(
            _Candidate(base_estimator),
            [{_PREFIX + name: values for name, values in subgrid.items()} for subgrid in grid.param_grid],
            scoring=_get_metrics,
            refit=False,
            cv=[([0], [0])],
            n_jobs=self.n_jobs,
            verbose=self.verbose,
        )
        # Limited here too, or candidates that share this process would restore each other's thread count.
        with _limit_to_one_thread():
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "One or more of the test scores are non-finite")
                results = _build_results(search.fit([problem]).cv_results_)
            best_index = int(results["rank_test_score"].argmin())
            best_params = results["params"][best_index]
            best_estimator = base_estimator.set_params(**clone(best_params, safe=False)).fit(problem)
            self.best_bounds_ = best_estimator.score(random_state=evaluation_seed)
        self.cv_results_, self.best_index_ = results, best_index
        self.best_estimator_, self.best_params_ = best_estimator, best_params
        return self


@contextlib.contextmanager
def _limit_to_one_thread() -> Iterator[None]:
    """The thread count changes the rounding error of sums, which a fit amplifies."""
    thread_count = torch.get_num_threads()
    try:
        with threadpool_limits(1):
            torch.set_num_threads(1)
            yield
    finally:
        torch.set_num_threads(thread_count)


class _Candidate(BaseEstimator):
    """Scores as part of ``fit``, so that scikit-learn records a failure of either in the same way."""

    def __init__(self, estimator: BaseALP) -> None:
        self.estimator = estimator

    def fit(self, mdp: list[MDP]) -> Self:
        with _limit_to_one_thread():
            self.bounds_ = self.estimator.fit(mdp).score()
        return self


def _get_metrics(candidate: _Candidate, mdp: list[MDP]) -> dict[str, float]:
    return {name: getattr(candidate.bounds_, name) for name in ("lower", "upper", "policy_cost")}


def _build_results(results: dict[str, Any]) -> dict[str, Any]:
    lower, upper = results["mean_test_lower"], results["mean_test_upper"]
    width = upper - lower
    failed = np.isnan(width)
    return {
        "params": [{k.removeprefix(_PREFIX): v for k, v in params.items()} for params in results["params"]],
        **{
            key.replace(_PREFIX, "", 1): column for key, column in results.items() if key.startswith("param_")
        },
        "lower": lower,
        "upper": upper,
        "width": width,
        "gap": np.where(failed, np.nan, [Bounds(*pair).gap for pair in zip(lower, upper, strict=True)]),
        "policy_cost": results["mean_test_policy_cost"],
        "failed": failed,
        "mean_fit_time": results["mean_fit_time"],
        "mean_test_score": -width,
        "rank_test_score": rankdata(np.where(failed, np.inf, width), method="min").astype(int),
    }
