"""Problems solved end to end, against closed forms, value iteration and published optima."""

import numpy as np
import pytest
import torch
from scipy import stats

import skalp
from examples.benchmarks import exact, other_fields
from examples.benchmarks.user_problems import ZIPKIN, compute_long_run_cost


def fit_estimator(mdp, **params):
    return skalp.ConstraintViolationALP(random_state=0, **params).fit(mdp)


def assert_tight(bounds, optimum, relative_error=1e-4):
    assert (
        bounds.lower - relative_error * abs(optimum)
        <= optimum
        <= bounds.upper + relative_error * abs(optimum)
    )
    assert bounds.gap <= 0.01


@pytest.mark.parametrize("name", ["shop", "fixed_cost_shop", "growth", "maintenance", "fishery"])
def test_user_defined_problems_have_tight_bounds(name):
    assert_tight(
        fit_estimator(other_fields.PROBLEMS[name](), tol=0.01).score(),
        other_fields.compute_reference_optimum(name),
    )


def test_energy_storage_has_tight_bounds():
    mdp = skalp.EnergyStorage(capacity=2, discount=0.9)
    assert_tight(fit_estimator(mdp).score(), exact.solve_by_interpolation(mdp, [3, 401], 3).optimum, 3e-4)


def test_a_queueing_network_has_tight_bounds():
    mdp = skalp.QueueingNetwork(3, buffer=4)
    assert_tight(fit_estimator(mdp).score(), exact.solve_on_lattice(mdp).optimum, 0)


@pytest.mark.parametrize("lead_time", [1, 2, 3])
def test_the_lost_sales_policy_attains_zipkins_cost(lead_time):
    mdp = skalp.LostSalesInventory(lead_time, discount=0.99)
    assert compute_long_run_cost(mdp, fit_estimator(mdp).policy) == pytest.approx(
        ZIPKIN[lead_time], rel=0.005
    )


def test_doubling_the_linear_quadratic_box_keeps_the_bounds_tight():
    for box_scale in (1, 2):
        mdp = skalp.LinearQuadratic(2, 1, box_scale=box_scale)
        assert_tight(fit_estimator(mdp).score(), mdp.riccati().optimum, 1e-6)


@pytest.mark.parametrize("discount", [0.5, 0.999])
def test_short_and_long_horizons_have_tight_bounds(discount):
    mdp = other_fields.EconomicGrowth()
    mdp.discount = discount
    assert_tight(fit_estimator(mdp).score(), other_fields.compute_growth_optimum(mdp), 0)


class RescaledGrowth(other_fields.EconomicGrowth):
    """The same economy in other units."""

    def __init__(self, unit, shift, cost_unit, cost_shift):
        self.unit, self.shift, self.cost_unit, self.cost_shift = unit, shift, cost_unit, cost_shift
        self.state_space = skalp.Box([0.1 * unit + shift], [1.5 * unit + shift])
        self.action_space = skalp.Box([0.1 / unit], [0.9 / unit])
        self.initial_state = [unit + shift]

    def transition(self, s, a, w):
        return super().transition((s - self.shift) / self.unit, a * self.unit, w) * self.unit + self.shift

    def cost(self, s, a, w):
        return super().cost((s - self.shift) / self.unit, a * self.unit, w) * self.cost_unit + self.cost_shift


@pytest.mark.parametrize(
    "units",
    [(1e6, 0, 1e-6, 0), (1e-6, 0, 1e6, 0), (1, 1e6, 1, 0), (1, 0, 1, -1e6), (1, 0, 1, -1.081411)],
    ids=str,
)
def test_the_bounds_are_invariant_to_units_and_shifts(units):
    unscaled = other_fields.EconomicGrowth()
    lower, upper = (np.array(fit_estimator(RescaledGrowth(*units)).score()) - 20 * units[3]) / units[2]
    assert lower <= other_fields.compute_growth_optimum(unscaled) <= upper
    assert upper - lower < 3 * fit_estimator(unscaled).score().width


class Workshop(skalp.MDP):
    """Mixed actions under a budget: an integer machine count with a cost table, and continuous overtime."""

    discount = 0.9
    state_space = skalp.Box([0], [12])
    action_space = skalp.Box([0, 0], [3, 2], integer=[True, False])
    noise, initial_state = stats.uniform(0, 4), "uniform"

    def action_sums(self, s):
        return [[1, 1]], 2 + s / 6

    def transition(self, s, a, w):
        return (s + w - a.sum(-1, keepdim=True)).clamp(0, 12)

    def cost(self, s, a, w):
        fees = s.new_tensor([0, 2, 3, 4.5])[a[..., 0].round().long()]
        return s[..., 0] + fees + a[..., 1] ** 2 + torch.where(s[..., 0] > 8.05, 5.0, 0.0)


def test_mixed_actions_under_a_budget_have_tight_bounds():
    assert_tight(
        fit_estimator(Workshop()).score(), exact.solve_by_interpolation(Workshop(), 121, 121).optimum, 1e-3
    )
