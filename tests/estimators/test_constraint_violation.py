import copy
import warnings

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats
from sklearn.exceptions import ConvergenceWarning

import skalp
from examples.benchmarks import exact
from examples.benchmarks.instances import REFERENCE_RESULTS, create_instance
from examples.benchmarks.other_fields import EconomicGrowth, Shop, compute_growth_optimum
from examples.benchmarks.perishable import simulate_discounted_costs
from skalp import ConstraintViolationALP


@pytest.fixture(scope="module")
def fitted():
    return ConstraintViolationALP(random_state=0).fit(create_instance("1"))


@pytest.fixture(scope="module")
def optimal_value():
    return exact.solve_perishable(create_instance("1")).value


def test_the_bounds_are_tight_around_the_optimum(fitted):
    bounds = fitted.score()
    assert bounds.lower <= REFERENCE_RESULTS["1"].cost <= bounds.upper and bounds.gap < 0.0005
    assert bounds.alp_bound <= bounds.lower
    assert bounds.alp_bound == pytest.approx(REFERENCE_RESULTS["1"].cost, rel=2e-3)
    # The call with another seed replaces the cached results, so the last call recomputes them.
    assert fitted.score(random_state=1) != bounds
    assert fitted.score([create_instance("1")]) == bounds


def test_the_readme_example_gives_tight_bounds():
    est = ConstraintViolationALP(sampler="langevin", basis=skalp.RandomFourierBasis(300), random_state=0)
    mdp = skalp.PerishableInventory(dim=5)
    bounds = est.fit(mdp).score()
    assert bounds.lower <= REFERENCE_RESULTS["13"].cost <= bounds.upper and bounds.gap < 0.0075
    costs = simulate_discounted_costs(mdp, est.policy, [[5] * 5] * 1000, 170, np.random.default_rng(0))
    assert abs(costs.mean() - bounds.policy_cost) < 3 * costs.std() / 1000**0.5


def test_the_policy_is_near_optimal_from_uniform_states(fitted, optimal_value):
    mdp = create_instance("1")
    states = mdp.state_space.sample(20, torch.Generator().manual_seed(0)).numpy()
    costs = simulate_discounted_costs(
        mdp, fitted.policy, states.repeat(100, 0), 150, np.random.default_rng(0)
    ).reshape(20, -1)
    assert (costs.mean(1) - 3 * costs.std(1) / 10 < 1.01 * optimal_value(states)).all()
    assert costs.mean() == pytest.approx(optimal_value(states).mean(), rel=0.01)


def test_value_lies_below_the_optimum_and_can_be_differentiated(fitted, optimal_value):
    states = fitted.mdp_.state_space.sample(500, torch.Generator())
    assert (fitted.value(states.numpy()) < optimal_value(states.numpy()) + 0.3).all()
    assert fitted.value([5, 5, 5]) == pytest.approx(REFERENCE_RESULTS["1"].cost, rel=1e-3)
    assert torch.autograd.gradcheck(fitted.value, states[:3].requires_grad_())


def test_policy_accepts_lists_arrays_frames_and_tensors(fitted):
    rows = [[5, 5, 5], [-3, 0, 10]]
    expected, table = (
        fitted.policy(np.array(rows, float)),
        pd.DataFrame(rows, columns=fitted.mdp_.state_space.names),
    )
    for given in (rows, np.array(rows), table, table.iloc[:, ::-1], torch.tensor(rows)):
        np.testing.assert_array_equal(fitted.policy(given), expected)
    assert fitted.predict(rows[0]).shape == (1,) and fitted.policy(np.zeros((0, 3))).shape == (0, 1)
    assert fitted.policy(torch.tensor(rows).float()).dtype == torch.float32


def test_evaluate_bounds_the_cost_of_a_user_policy(fitted):
    def get_base_stock_orders(s):
        return np.clip(14 - s.sum(1, keepdims=True), 0, 10)

    bounds = fitted.evaluate(get_base_stock_orders)
    costs = simulate_discounted_costs(
        fitted.mdp_, get_base_stock_orders, [[5] * 3] * 20_000, 250, np.random.default_rng(0)
    )
    assert bounds.lower == fitted.score().lower and bounds.upper > fitted.score().upper
    assert abs(bounds.policy_cost - costs.mean()) < 3 * np.hypot(costs.std() / 141, bounds.policy_cost_se)


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (lambda s: s[:, :1] + 6, r"infeasible: state \[5, 5, 5\] with action \[11\]"),
        (lambda s: s[:, :1] * np.nan, "infeasible"),
        (lambda s: s, "must return shape"),
    ],
)
def test_evaluate_rejects_an_invalid_policy(fitted, policy, message):
    with pytest.raises(ValueError, match=message):
        fitted.evaluate(policy)


def create_modified_shop(**attributes):
    mdp = Shop()
    vars(mdp).update(attributes)
    return mdp


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda est: est.set_params(sampler="gibbs").fit(Shop()), "mala"),
        (lambda est: est.set_params(device="cuda:99").fit(Shop()), "cuda:99"),
        (lambda est: est.set_params(tol=-1).fit(Shop()), "tol"),
        (lambda est: est.set_params(basis=skalp.RandomFourierBasis(10**9)).fit(Shop()), "n_components"),
        (lambda est: est.set_params(basis=skalp.PolynomialBasis(), adapt_basis=True).fit(Shop()), "propose"),
        (lambda est: est.fit(create_modified_shop(discount=1)), "discount"),
        (lambda est: est.fit(create_modified_shop(cost=lambda s, a, w: s[..., 0].log())), "not finite"),
        (
            lambda est: est.fit(create_modified_shop(transition=lambda s, a, w: s + a)),
            "leaves state_space: state",
        ),
        (lambda est: est.policy([5, 5]), "length 3"),
        (lambda est: est.policy([[5, 5, 5], [5, np.nan, 5]]), "row 1 has NaN"),
        (lambda est: est.value([5, 5, 11]), "outside"),
        (lambda est: est.score(create_instance("3")), "not the MDP that was fitted"),
    ],
)
def test_invalid_input_is_named_and_the_fit_stays_usable(fitted, call, message):
    est = copy.deepcopy(fitted)
    with pytest.raises(ValueError, match=message):
        call(est)
    assert est.policy([5, 5, 5]) == fitted.policy([5, 5, 5])


@pytest.mark.parametrize("limit", [{"max_iter": 3}, {"max_time": 0.01}])
def test_stopping_early_warns_and_keeps_the_bounds_valid(limit, fitted):
    with pytest.warns(ConvergenceWarning, match=next(iter(limit))):
        est = ConstraintViolationALP(random_state=0, **limit).fit(create_instance("1"))
    lower, upper = est.score()
    assert lower <= REFERENCE_RESULTS["1"].cost <= upper and est.n_iter_ == len(est.history_) <= 3


@pytest.mark.parametrize("tolerance", [{"tol": 0.01}, {"atol": 20}])
def test_a_loose_tolerance_stops_early(fitted, tolerance, capsys):
    est = ConstraintViolationALP(random_state=0, verbose=True, **tolerance).fit(create_instance("1"))
    assert est.score().gap <= 0.01 and est.n_iter_ < fitted.n_iter_
    assert sum("lower" in entry for entry in est.history_) == 1  # Only the first stage was evaluated.
    assert "lower_estimate" in capsys.readouterr().err


def test_a_tight_tolerance_gives_a_smaller_gap_than_the_default():
    mdp = EconomicGrowth()
    with warnings.catch_warnings(action="error"):
        default, tight = (
            ConstraintViolationALP(tol=tol, random_state=0).fit(mdp).score() for tol in (None, 3e-6)
        )
    assert tight.gap <= 3e-6 < default.gap and tight.lower <= compute_growth_optimum(mdp) <= tight.upper


def test_an_unattainable_tolerance_warns():
    with pytest.warns(ConvergenceWarning, match="stalled"):
        ConstraintViolationALP(skalp.PolynomialBasis(1), tol=1e-4, random_state=0).fit(
            skalp.LostSalesInventory(1)
        )


def test_a_warm_start_converges_in_few_iterations_after_a_small_change(fitted):
    mdp = create_instance("1", holding_cost=2.2)
    est = copy.deepcopy(fitted).set_params(warm_start=True).fit(mdp)
    bounds = est.score()
    assert bounds.lower <= exact.solve_perishable(mdp).optimum <= bounds.upper
    assert bounds.gap < 0.0005 and est.n_iter_ < fitted.n_iter_ / 3


def test_a_warm_start_converges_after_a_large_change(fitted):
    mdp = create_instance("1", demand=stats.truncnorm(-1.5, 3.5, 3, 2))
    bounds = copy.deepcopy(fitted).set_params(warm_start=True).fit(mdp).score()
    assert bounds.lower <= exact.solve_perishable(mdp).optimum <= bounds.upper
    assert bounds.gap < 0.0005


def test_a_warm_start_completes_a_fit_that_stopped_early():
    est = ConstraintViolationALP(max_iter=4, warm_start=True, random_state=0)
    with pytest.warns(ConvergenceWarning):
        est.fit(create_instance("1"))
    assert est.set_params(max_iter=None).fit(create_instance("1")).score().gap < 0.0005
