import numpy as np
import pytest
import torch
from scipy import stats
from scipy.optimize import linprog
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

import skalp
from examples.benchmarks import exact
from skalp import BackloggedInventory, PolynomialBasis, RandomFourierBasis, SampledALP, SelfGuidedALP
from skalp._tensors import create_generator
from skalp.mdp.check import build_checked_model
from skalp.solvers.base import Task
from skalp.solvers.sampled import _Program

#: By value iteration; tests/problems/test_backlogged.py checks it.
OPTIMUM = 2152.20


def create_program(mdp, basis, relevance="uniform", is_guided=False):
    model, generator = build_checked_model(mdp, torch.device("cpu")), create_generator(0)
    return _Program(Task(model, basis.fit(model.states, generator), generator), 3000, relevance, is_guided)


@pytest.mark.parametrize("relevance", ["initial", [[0.0, 1.0, 2.0], [5.0, 5.0, 9.0]]])
def test_constraint_generation_matches_the_full_lp_on_the_raw_features(relevance):
    program = create_program(skalp.PerishableInventory(3), RandomFourierBasis(20), relevance)
    *earlier, last = program.iterate_constraints()
    costs, rows = last.bellman.build_constraints(program.pairs)
    states = program.model.initial_states if relevance == "initial" else torch.tensor(relevance).double()
    objective_coefficients = last.bellman.compute_features(states).mean(0)
    full = linprog(
        -np.append(objective_coefficients, 1),
        np.column_stack([rows, np.full(3000, 0.05)]),
        costs.numpy(),
        bounds=(None, None),
    )

    assert earlier and last.is_stage_complete
    assert last.record["objective"] == pytest.approx(-full.fun, rel=1e-6)
    objective = (
        objective_coefficients @ last.bellman.coef + last.bellman.compute_slack(program.pairs).min() / 0.05
    )
    assert float(objective) == pytest.approx(-full.fun, rel=1e-5)


@pytest.mark.parametrize("estimator", [SampledALP(), SelfGuidedALP(batch_size=5)])
def test_a_complete_basis_gives_the_values_of_value_iteration(estimator):
    mdp = skalp.QueueingNetwork(n_queues=2, buffer=3, discount=0.9)
    states = mdp.state_space.lattice()
    indicators = skalp.FunctionBasis(lambda s: (s[..., None, :] == states).all(-1))
    est = clone(estimator).set_params(basis=indicators, random_state=0).fit(mdp)
    expected, bounds = exact.solve_on_lattice(mdp), est.score()
    np.testing.assert_allclose(est.value(states.numpy()), expected.value(states.numpy()), rtol=1e-6)
    assert bounds.lower <= expected.optimum * (1 + 1e-9) and expected.optimum * (1 - 1e-9) <= bounds.upper
    assert bounds.gap < 1e-4


def test_the_self_guided_value_never_decreases_at_its_guiding_states():
    program = create_program(skalp.PerishableInventory(3), RandomFourierBasis(40), "initial", is_guided=True)
    states = program.pairs[:, :3]

    def compute_lp_values(solution):
        shift = solution.record["objective"] - solution.bellman.compute_values(program.model.initial_states)
        return solution.bellman.compute_values(states) + shift

    guided = torch.stack([compute_lp_values(solution) for solution in program.iterate_batches(10)])
    assert len(guided) == 4
    assert guided.diff(dim=0).min() > -0.01
    assert guided.diff(dim=0).mean(1).min() > 1
    *_, unguided = program.iterate_constraints()
    assert (compute_lp_values(unguided) - guided[-2]).min() < -1


@pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("estimator", [SampledALP(), SelfGuidedALP(batch_size=1)])
def test_a_quadratic_basis_gives_tight_bounds_on_the_backlogged_problem(estimator):
    est = clone(estimator).set_params(basis=PolynomialBasis(2), n_constraints=20_000, random_state=0)
    bounds = est.fit(BackloggedInventory()).score()
    assert bounds.lower < OPTIMUM < bounds.upper
    assert bounds.gap < 0.02
    assert est.history_[-1]["mcmc_estimate"] == pytest.approx(bounds.alp_bound, rel=0.02)
    states = np.linspace(-10, 10, 5)[:, None]
    np.testing.assert_allclose(est.value(states), est.basis_.transform(states) @ est.coef_ + est.intercept_)


class PenalizedShop(skalp.MDP):
    """Orders that exceed the capacity cost ``penalty``. An optimal policy never places one."""

    noise = stats.poisson(4)
    initial_state = [5]

    def __init__(self, penalty, discount=0.8, max_order=10, integer=True):
        self.penalty, self.discount = penalty, discount
        self.state_space = skalp.Box([0], [20], integer)
        self.action_space = skalp.Box([0], [max_order], integer)

    def transition(self, s, a, w):
        return (s + a - w).clamp(0, 20)

    def cost(self, s, a, w):
        net_stock = s + a - w
        return torch.where(s + a > 20, self.penalty, a + torch.maximum(net_stock, -9 * net_stock))[..., 0]


def solve_shop_by_policy_iteration(discount):
    """Return the optimal orders and values, with the penalized orders excluded."""
    stock, order, demand = np.ogrid[:21, :11, :60]
    probabilities, net_stock = stats.poisson(4).pmf(demand.ravel()), stock + order - demand
    costs = (order + np.maximum(net_stock, -9 * net_stock)) @ probabilities
    costs[(stock + order)[..., 0] > 20] = np.inf
    transitions, orders = probabilities @ np.eye(21)[net_stock.clip(0, 20)], np.zeros(21, int)
    for _ in range(20):
        chosen = np.arange(21), orders
        values = np.linalg.solve(np.eye(21) - discount * transitions[chosen], costs[chosen])
        orders = (costs + discount * transitions @ values).argmin(1)
    return orders, values


@pytest.mark.parametrize("estimator", [SampledALP(), SelfGuidedALP(batch_size=16)])
@pytest.mark.parametrize(
    ("penalty", "discount", "max_order"),
    [(1e3, 0.8, 10), (1e6, 0.8, 10), (1e10, 0.8, 10), (1e10, 0.99, 10), (1e10, 0.8, 60)],
)
def test_a_large_penalty_does_not_change_the_solution(estimator, penalty, discount, max_order):
    orders, values = solve_shop_by_policy_iteration(discount)
    est = clone(estimator).set_params(random_state=0).fit(PenalizedShop(penalty, discount, max_order))
    np.testing.assert_array_equal(est.policy(np.arange(21)[:, None])[:, 0], orders)
    assert est.history_[-1]["objective"] == pytest.approx(values.mean(), rel=1e-4)
    bounds = est.score()
    assert bounds.lower <= values[5] <= bounds.upper
    assert bounds.gap < 0.01


def test_a_large_penalty_on_continuous_actions_does_not_change_the_solution():
    # Demand and the initial stock are integers, so the optimum equals that of the integer problem.
    optimum = solve_shop_by_policy_iteration(0.8)[1][5]
    bounds = SampledALP(n_constraints=10_000, random_state=0).fit(PenalizedShop(1e10, integer=False)).score()
    assert bounds.lower <= optimum
    assert bounds.upper == pytest.approx(optimum, rel=0.01)


def test_the_cost_cap_keeps_a_large_cost_that_the_optimal_policy_pays():
    class Repair(skalp.MDP):
        discount = 0.9
        state_space = skalp.Box([0], [1], integer=True)
        action_space = skalp.Box([0], [2], integer=True)
        initial_state = [1]

        def transition(self, s, a, w):
            return s * (a == 0)

        def cost(self, s, a, w):  # Never repairing costs 1 / (1 - 0.9) = 10, and a repair costs 9.9.
            return torch.where(a == 0, s, torch.where(a == 1, 9.9 + 0 * s, 1e10))[..., 0]

    est = SampledALP(PolynomialBasis(1), random_state=0).fit(Repair())
    np.testing.assert_allclose(est.value([[0], [1]]), [0, 9.9], atol=1e-5)


def test_nearly_collinear_features_are_solved():
    est = SampledALP(RandomFourierBasis(30, bandwidth=0.05), n_constraints=5000, random_state=0)
    bounds = est.fit(BackloggedInventory()).score()
    assert bounds.lower < OPTIMUM < bounds.upper
    assert bounds.policy_cost == pytest.approx(OPTIMUM, rel=0.002)
    assert est.history_[-1]["objective"] == pytest.approx(OPTIMUM, rel=0.01)


def test_too_few_constraints_still_give_valid_bounds():
    lower, upper = (
        SampledALP(PolynomialBasis(4), n_constraints=3, random_state=0).fit(BackloggedInventory()).score()
    )
    assert lower < OPTIMUM < upper


def test_self_guided_stops_at_the_first_batch_that_meets_the_gap():
    est = SelfGuidedALP(RandomFourierBasis(40), n_constraints=5000, batch_size=8, tol=0.05, random_state=0)
    assert est.fit(BackloggedInventory()).score().gap < 0.05
    assert est.n_iter_ == 1
    assert est.coef_[:8].any() and not est.coef_[8:].any()


@pytest.mark.parametrize("estimator", [SampledALP, SelfGuidedALP])
@pytest.mark.parametrize("limit", [{"max_iter": 1}, {"max_time": 1e-6}])
def test_stopping_early_warns(estimator, limit):
    est = estimator(RandomFourierBasis(8), n_constraints=5000, random_state=0, **limit)
    if estimator is SelfGuidedALP:
        est.set_params(batch_size=4)
    with pytest.warns(ConvergenceWarning, match=next(iter(limit))):
        est.fit(BackloggedInventory())
    assert est.n_iter_ == 1


def test_a_warm_start_needs_fewer_iterations():
    est = SampledALP(PolynomialBasis(4), n_constraints=20_000, warm_start=True, random_state=0)
    cold = est.fit(BackloggedInventory()).history_
    warm = est.fit(BackloggedInventory()).history_
    assert len(warm) < len(cold)
    assert warm[-1]["objective"] == pytest.approx(cold[-1]["objective"])


@pytest.mark.parametrize("estimator", [SampledALP, SelfGuidedALP])
@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"n_constraints": 0}, "n_constraints"),
        ({"n_constraints": 10**12}, "would take over 4 GiB"),
        ({"state_relevance": "everywhere"}, "state_relevance"),
        ({"state_relevance": [[99.0]]}, "state_relevance.*outside"),
        ({"state_relevance": [[1.0, 2.0]]}, "state_relevance.*length 1"),
        ({"state_relevance": np.zeros((0, 1))}, "state_relevance has no rows"),
    ],
)
def test_invalid_parameters_are_named_in_the_error(estimator, params, message):
    with pytest.raises(ValueError, match=message):
        estimator(**params).fit(BackloggedInventory())
