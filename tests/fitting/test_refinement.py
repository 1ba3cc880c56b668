"""A tight tolerance on few features, where the ALP alone stalls and penalty refinement runs."""

from dataclasses import replace

import numpy as np
import pytest

import skalp
from examples.benchmarks import exact
from skalp.bounds.evaluator import BoundEvaluator

MDP = skalp.PerishableInventory(dim=3, discount=0.8)


@pytest.fixture(scope="module")
def fitted():
    """With fewer features, the seed and the processor determine whether a penalty is needed or suffices."""
    return skalp.ConstraintViolationALP(skalp.RandomSoftplusBasis(16), tol=0.0009, random_state=3).fit(MDP)


def test_the_penalty_narrows_the_bounds_and_keeps_them_valid(fitted):
    fitted_model = fitted.fitted_model_
    alp = replace(fitted_model.alp, budget=fitted_model.penalty.budget)
    unrefined_bounds = BoundEvaluator(replace(fitted_model, alp=alp, penalty=None)).compute_bounds(0)
    lower, upper = bounds = fitted.score()
    assert bounds.lower_method == "hindsight"
    assert bounds.alp_bound < lower < exact.solve_perishable(MDP).optimum < upper
    assert bounds.gap < 0.0009 and bounds.width < unrefined_bounds.width


def test_the_value_function_is_still_the_alps(fitted):
    assert fitted.value(MDP.initial_state) == pytest.approx(fitted.score().alp_bound, rel=1e-3)
    assert len(fitted.coef_) <= 16 and len(fitted.fitted_model_.penalty.bellman.coef) <= 16


def test_another_policy_gets_the_same_lower_bound(fitted):
    bounds = fitted.evaluate(lambda s: np.zeros((len(s), 1)))
    assert bounds.lower == pytest.approx(fitted.score().lower, rel=1e-4)
    assert bounds.upper > 1.5 * bounds.lower


def test_the_penalty_is_saved(fitted, tmp_path):
    fitted.save(tmp_path / "model.skalp")
    assert skalp.load(tmp_path / "model.skalp").score() == fitted.score()
