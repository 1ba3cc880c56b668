"""A fitted estimator under external changes: its problem, torch's mode, column labels and interrupts."""

import copy

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats
from sklearn.exceptions import ConvergenceWarning

import skalp
from examples.benchmarks.hard_cases import StockoutFee
from skalp.fitting import driver


@pytest.fixture(scope="module")
def fitted():
    return skalp.ConstraintViolationALP(random_state=0).fit(skalp.LostSalesInventory(2))


def test_score_and_evaluate_reject_a_changed_mdp_attribute(fitted):
    estimator = copy.deepcopy(fitted)
    bounds, action = estimator.score(), estimator.policy([2, 3])
    estimator.mdp_.holding_cost = 1.01
    for call in (estimator.score, lambda: estimator.evaluate(lambda s: 0 * s[:, 0])):
        with pytest.raises(ValueError, match="mdp_ has changed since the fit"):
            call()
    assert estimator.policy([2, 3]) == action
    estimator.mdp_.holding_cost = 1
    assert estimator.score() == bounds


def test_score_rejects_a_class_that_changed_on_a_rare_branch():
    class Shop(StockoutFee):
        claim = 1e6

        def get_extra_cost(self, net_stock, a, w):
            return a + self.claim * (w > 25)

    estimator = skalp.ConstraintViolationALP(random_state=0).fit(Shop(stats.gamma(4), discount=0.5))
    Shop.claim = -1e9
    with pytest.raises(ValueError, match="its cost differs"):
        estimator.score()


@pytest.mark.parametrize(
    "columns",
    [["due_1", "stock"], ["Due_1", "Stock"], ["due 1", "stock "], ["DUE-1", "stock", "product"]],
    ids=str,
)
def test_columns_match_by_name_in_any_spelling(fitted, columns):
    frame = pd.DataFrame([[2, 8, "bread"][: len(columns)]], columns=columns)
    assert fitted.policy([8, 2]) != fitted.policy([2, 8])
    assert fitted.policy(frame)[0] == fitted.policy(frame.iloc[0]) == fitted.policy([8, 2])


@pytest.mark.parametrize(
    "columns", [["due", "stock"], ["due_2", "stocks"], ["Stock", "STOCK", "due_1"]], ids=str
)
def test_columns_that_nearly_match_are_rejected(fitted, columns):
    with pytest.raises(ValueError, match="do not match the state's names"):
        fitted.policy(pd.DataFrame([[2, 8, 1][: len(columns)]], columns=columns))


@pytest.mark.parametrize("columns", [None, ["x", "y"]], ids=str)
def test_unrelated_columns_are_read_by_position(fitted, columns):
    assert fitted.policy(pd.DataFrame([[8, 2]], columns=columns))[0] == fitted.policy([8, 2])


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_inference_mode_changes_no_result():
    def fit_and_score():
        mdp = skalp.LinearQuadratic(1, 2, discount=0.3)
        estimator = skalp.SampledALP(skalp.PolynomialBasis(2), n_constraints=2000, random_state=0).fit(mdp)
        return estimator.policy(torch.tensor([[1.0]], dtype=torch.float64)).numpy(), estimator.score(), mdp

    action, bounds, mdp = fit_and_score()
    with torch.inference_mode():
        inferred_action, inferred_bounds, _ = fit_and_score()
    np.testing.assert_allclose(action, mdp.riccati().policy([[1.0]]), atol=0.01)
    assert (inferred_action == action).all() and inferred_bounds == bounds


def test_an_interrupt_after_the_last_iteration_keeps_the_fit(fitted, monkeypatch):
    build_model = driver.Driver.build_model

    def interrupt_once(*arguments):
        monkeypatch.setattr(driver.Driver, "build_model", build_model)
        raise KeyboardInterrupt

    monkeypatch.setattr(driver.Driver, "build_model", interrupt_once)
    with pytest.warns(ConvergenceWarning, match="interrupted") as caught:
        estimator = skalp.ConstraintViolationALP(random_state=0).fit(skalp.LostSalesInventory(2))
    assert caught[0].filename == __file__
    assert estimator.score().gap < 1e-4 and (estimator.coef_ == fitted.coef_).all()
