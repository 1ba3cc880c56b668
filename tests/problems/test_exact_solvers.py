import numpy as np
import pytest

from examples.benchmarks import exact, other_fields
from skalp import LostSalesInventory, PerishableInventory, check_mdp
from skalp.mdp.fingerprint import compute_fingerprint, find_mismatch
from skalp.mdp.model import Model


# These come from a separate program, by value iteration on two finer grids.
@pytest.mark.parametrize(("instance", "optimum"), [(1, 2048.71), (5, 2069.67), (9, 11621.15)])
def test_perishable_optima(instance, optimum):
    solution = exact.solve_perishable(PerishableInventory.instance(instance))
    assert solution.optimum == pytest.approx(optimum, rel=2e-5)
    assert solution.value([5, 5, 5]) == pytest.approx(solution.optimum)


@pytest.mark.parametrize(("dim", "step"), [(3, 2), (5, 5)])
def test_the_perishable_solver_agrees_with_the_general_one(dim, step):
    mdp = PerishableInventory(dim)
    specialized = exact.solve_perishable(mdp, step, extrapolate=False, n_nodes=50)
    points = [20 // step + 1] + [10 // step + 1] * (dim - 1)
    general = exact.solve_by_interpolation(mdp, points, points[-1], n_nodes=50)
    states = mdp.state_space.project(np.random.default_rng(0).uniform(-5, 10, (50, dim)))
    assert specialized.value(states) == pytest.approx(general.value(states), rel=1e-5)


def test_grid_optimum_matches_the_growth_closed_form():
    solution = exact.solve_by_interpolation(other_fields.EconomicGrowth(), 281, 41, n_nodes=41)
    assert solution.optimum == pytest.approx(other_fields.compute_reference_optimum("growth"), rel=1e-4)


def test_value_rejects_a_state_outside_the_grid():
    with pytest.raises(ValueError, match="outside the grid"):
        exact.solve_on_lattice(other_fields.Maintenance()).value([0, 0, 9])


@pytest.mark.parametrize("name", other_fields.PROBLEMS)
def test_other_fields_problems_pass_check_mdp(name):
    assert check_mdp(other_fields.PROBLEMS[name]()) is None


def test_the_plain_perishable_problem_is_instance_13():
    stored = compute_fingerprint(Model(PerishableInventory.instance(13)))
    assert find_mismatch(stored, Model(other_fields.PlainPerishable())) is None


@pytest.mark.parametrize("lead_time", [2, 3])
def test_the_lost_sales_solver_agrees_with_the_general_one(lead_time):
    mdp = LostSalesInventory(lead_time)
    assert exact.solve_lost_sales(mdp).optimum == pytest.approx(exact.solve_on_lattice(mdp).optimum, rel=1e-5)
