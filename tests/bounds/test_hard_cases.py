"""Discontinuities, rare events and local minima, through fit, score and evaluate alone."""

import numpy as np
import pytest
import torch
from scipy import stats

import skalp
from examples.benchmarks import hard_cases
from examples.benchmarks.hard_cases import CASES

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@pytest.mark.parametrize("name", CASES)
def test_default_bounds_are_valid_and_narrow(name):
    case = CASES[name]()
    bounds = skalp.ConstraintViolationALP(random_state=0).fit(case.mdp).score()
    assert case.is_enclosed_by(bounds)
    assert bounds.gap <= 0.02 or not case.is_attained


@pytest.mark.parametrize(
    "case",
    [
        hard_cases.build_rare_absorbing_state(1e-5),
        hard_cases.build_rare_absorbing_state(1e-9),
        hard_cases.build_late_cost(100, 0.02),
        hard_cases.build_late_cost(40, 1e-5),
    ],
    ids=["failure 1e-5", "failure 1e-9", "deadline 100", "deadline 40"],
)
def test_the_policy_cost_counts_rare_states_that_the_value_function_ignores(case):
    constant = skalp.FunctionBasis(torch.ones_like)
    estimator = skalp.ConstraintViolationALP(constant, max_iter=1, random_state=0).fit(case.mdp)
    bounds = estimator.evaluate(lambda s: np.zeros(len(s)))
    assert case.is_enclosed_by(bounds)
    assert abs(bounds.policy_cost - case.optimum) < 4 * bounds.policy_cost_se + 1e-9
    assert bounds.policy_cost_se < case.optimum


class NarrowCostInterval(skalp.MDP):
    """The next state is uniform, and one narrow interval of states has a cost of mean 1."""

    discount = 0.8
    state_space = action_space = skalp.Box([0], [1])
    noise, initial_state = stats.uniform(), [0]

    def transition(self, s, a, w):
        return w.clone()

    def cost(self, s, a, w):
        return (1 + a + 1e7 * ((s - 0.3).abs() < 5e-8))[..., 0]


def test_the_upper_bound_counts_a_narrow_interval_of_states():
    estimator = skalp.ConstraintViolationALP(skalp.PolynomialBasis(1), max_iter=1, random_state=0)
    bounds = estimator.fit(NarrowCostInterval()).evaluate(lambda s: 0 * s)
    assert bounds.lower <= 9 <= bounds.upper < 12
    assert bounds.policy_cost == pytest.approx(9, abs=0.5)


class DelayLine(skalp.MDP):
    """The state holds the last three uniform draws, and a rare condition on them costs a million."""

    discount, noise = 0.8, stats.uniform()
    state_space, action_space, initial_state = skalp.Box([0] * 3, [1] * 3), skalp.Box([0], [1]), [0, 0, 0]

    def __init__(self, condition):
        self.condition = condition

    def transition(self, s, a, w):
        return torch.cat([w, s[..., :2]], -1)

    def cost(self, s, a, w):
        return 1 + a[..., 0] + 1e6 * self.condition(s)


@pytest.mark.parametrize(
    "condition",
    [lambda s: (s > 0.99).all(-1), lambda s: (s[..., 2] - 0.4).abs() < 5e-7],
    ids=["run", "interval"],
)
def test_the_upper_bound_counts_a_condition_that_takes_several_periods(condition):
    estimator = skalp.ConstraintViolationALP(skalp.FunctionBasis(torch.ones_like), max_iter=1, random_state=0)
    bounds, expected = estimator.fit(DelayLine(condition)).evaluate(lambda s: 0 * s[:, 0]), 5 + 5 * 0.8**3
    assert bounds.lower <= expected <= bounds.upper
    assert abs(bounds.policy_cost - expected) < 4 * bounds.policy_cost_se < expected


class Overflow(skalp.MDP):
    """A queue of load 1/3 reaches its limit only after many unlikely steps."""

    discount = 0.9
    state_space, action_space = skalp.Box([0], [12], integer=True), skalp.Box([0], [0], integer=True)
    noise, initial_state = skalp.Scenarios([-1, 1], [0.75, 0.25]), [0]

    def transition(self, s, a, w):
        return (s + w).clamp(0, 12)

    def cost(self, s, a, w):
        return 1 + 1e7 * (s[..., 0] == 12)


def test_the_upper_bound_counts_a_state_at_the_end_of_many_unlikely_steps():
    states = np.arange(13)
    matrix = 0.75 * np.eye(13)[(states - 1).clip(0)] + 0.25 * np.eye(13)[(states + 1).clip(max=12)]
    expected = np.linalg.solve(np.eye(13) - 0.9 * matrix, 1 + 1e7 * (states == 12))[0]
    estimator = skalp.ConstraintViolationALP(skalp.FunctionBasis(torch.ones_like), max_iter=1, random_state=0)
    bounds = estimator.fit(Overflow()).score()
    assert expected > 15 and bounds.lower <= expected <= bounds.upper
    assert abs(bounds.policy_cost - expected) < 4 * bounds.policy_cost_se


@pytest.mark.parametrize("cost", [0.0, 3.0])
def test_a_constant_cost_has_narrow_bounds(cost):
    class ConstantCost(hard_cases.Shop):
        def cost(self, s, a, w):
            return torch.full_like(s[..., 0], cost)

    mdp = ConstantCost(stats.gamma(4), integer=False, discount=0.8)
    bounds = skalp.ConstraintViolationALP(random_state=0).fit(mdp).score()
    assert bounds.lower <= 5 * cost <= bounds.upper and bounds.width < 1e-6
