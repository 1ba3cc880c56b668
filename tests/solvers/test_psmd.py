import math

import numpy as np
import pytest
import torch
from sklearn.exceptions import ConvergenceWarning

import skalp
from examples.benchmarks import exact
from skalp import BackloggedInventory, Box, ConstraintViolationALP, PolynomialBasis, PSMDSolver
from skalp._tensors import create_generator, draw_normal
from skalp.bellman import create_operator
from skalp.fitted_model import Approximation, FittedModel
from skalp.fitting.budget import get_default_budget
from skalp.mdp.check import build_checked_model
from skalp.policies import GreedyPolicy
from skalp.solvers.base import SolverSettings, Task
from skalp.solvers.psmd import Density, _SampledBellmanOperator, _State

#: By value iteration; tests/problems/test_backlogged.py checks it.
OPTIMUM = 2152.20


def create_estimator(solver="psmd", **params):
    return ConstraintViolationALP(PolynomialBasis(2), solver=solver, random_state=0, **params)


def create_task(mdp=None, basis=None, lam="auto", eta="auto", **fields):
    model, generator = (
        build_checked_model(mdp or BackloggedInventory(), torch.device("cpu")),
        create_generator(0),
    )
    basis = (basis or PolynomialBasis(2)).fit(model.states, generator)
    return Task(model, basis, generator, SolverSettings(skalp.LangevinSampler(2), lam, eta), **fields)


def run_solver(solver=None, **fields):
    with torch.no_grad():
        return list((solver or PSMDSolver(n_pairs=16)).iterate(create_task(**fields)))


def test_the_running_density_matches_the_full_history():
    task = create_task()
    pairs = task.model.pairs.sample(50, task.generator)

    def compute_saddle_objective(theta):
        bellman = create_operator(task.model, task.basis, theta)
        return (
            bellman.compute_slack(pairs) / (1 - task.model.mdp.discount)
            + bellman.compute_values(pairs[:, :1]).mean()
        )

    density, log_y = Density(0.0, torch.zeros(2).double()), torch.zeros(50).double()
    for t, theta in enumerate(100 * draw_normal(task.generator, 30, 2)):
        eta, lam = 0.1 / math.sqrt(t + 1), 2 / math.sqrt(t + 1)
        log_y = (log_y - eta * compute_saddle_objective(theta)) / (1 + eta * lam)
        density = density.update(theta, eta, lam)
        torch.testing.assert_close(-density.weight * compute_saddle_objective(density.theta), log_y)


def test_the_solution_is_the_mean_of_the_iterates_weighted_by_eta():
    state = _State(PSMDSolver(n_pairs=8), create_task(eta=50.0, lam=2.0))
    iterates = [state.theta]
    for _ in range(6):
        state.take_step()
        iterates.append(state.theta)
    weights = torch.arange(1, 8).double() ** -0.5
    torch.testing.assert_close(state.mean_theta, weights @ torch.stack(iterates) / weights.sum())
    assert state.mean_lam == pytest.approx(float(weights @ (2 * weights) / weights.sum()))


def test_sampled_rows_are_redrawn_and_unbiased():
    task = create_task()
    pairs, coef = task.model.pairs.sample(5, task.generator), torch.zeros(2).double()
    bellman = create_operator(task.model, task.basis, coef)
    sampled = _SampledBellmanOperator(task.model, bellman.value_function, 20_000, generator=task.generator)
    first, second = (sampled.build_constraints(pairs)[1] for _ in range(2))
    assert not torch.equal(first, second)
    torch.testing.assert_close(first, bellman.build_constraints(pairs)[1], atol=0.01, rtol=0)


def test_a_number_starts_the_schedule_and_a_callable_replaces_it():
    records = [solution.record for solution in run_solver(lam=3.0, eta=lambda t: 7 + t, max_iter=4)]
    assert [record["lam"] for record in records] == pytest.approx(3 / np.sqrt([1, 2, 3, 4]))
    assert [record["eta"] for record in records] == [7, 8, 9, 10]


@pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("sampler", ["langevin", "metropolis"])
def test_the_fit_stops_when_the_gap_of_the_bounds_reaches_tol(sampler):
    est = create_estimator(sampler=sampler, tol=0.0175).fit(BackloggedInventory())
    bounds = est.score()
    assert bounds.lower < OPTIMUM < bounds.upper
    assert bounds.gap <= 0.0175
    assert {"lower", "upper", "mcmc_estimate"} <= set(est.history_[-1])
    assert est.n_iter_ in (250, 500, 1000)


@pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("sampler", ["mala", "uniform"])
def test_reaching_max_iter_gives_valid_bounds_and_no_warning(sampler):
    est = create_estimator(sampler=sampler, max_iter=10).fit(BackloggedInventory())
    lower, upper = est.score()
    assert est.n_iter_ == 10
    assert lower < OPTIMUM < upper


def test_reaching_max_time_warns():
    with pytest.warns(ConvergenceWarning, match="max_time"):
        est = create_estimator(max_time=1e-6).fit(BackloggedInventory())
    assert est.n_iter_ == 1


def test_the_bounds_are_valid_with_integers_and_action_limits():
    mdp = skalp.QueueingNetwork(n_queues=2, buffer=3, discount=0.9)
    lower, upper = create_estimator(sampler="metropolis", max_iter=100).fit(mdp).score()
    assert 0 < lower <= exact.solve_on_lattice(mdp).optimum <= upper


def test_the_solution_scales_with_the_unit_of_cost():
    names = ("purchase_cost", "holding_cost", "backlog_cost", "disposal_cost", "lost_sale_cost")
    scaled_mdp = BackloggedInventory(**{name: 1024 * getattr(BackloggedInventory(), name) for name in names})
    plain, scaled = (run_solver(mdp=mdp, max_iter=5)[-1] for mdp in (BackloggedInventory(), scaled_mdp))
    torch.testing.assert_close(scaled.bellman.coef, 1024 * plain.bellman.coef)
    assert scaled.record["mcmc_estimate"] == pytest.approx(1024 * plain.record["mcmc_estimate"])


def test_the_weights_satisfy_an_active_theta_set():
    theta_set = Box([-50, 5], [50, np.inf], cuts=([[-1, 1]], [40]))
    unconstrained, constrained = (
        run_solver(PSMDSolver(given, 16), max_iter=40) for given in ("auto", theta_set)
    )
    assert not theta_set.contains(unconstrained[-1].bellman.coef)
    coefs = torch.stack([solution.bellman.coef for solution in constrained])
    assert (coefs[:, 1] - coefs[:, 0]).max() <= 40 + 1e-6
    assert coefs[:, 1].min() >= 5 - 1e-6


def test_a_numeric_theta_set_scales_the_box():
    small, large = (run_solver(PSMDSolver(size, 16), max_iter=3)[-1].bellman.coef for size in (1e-4, 2e-4))
    torch.testing.assert_close(large, 2 * small)


def test_a_warm_start_resumes_from_the_last_weights():
    last = run_solver(max_iter=100)[-1]
    policy = GreedyPolicy(last.bellman)
    budget = get_default_budget(last.bellman.model, policy, 1e-4)
    fitted = FittedModel(Approximation(last.bellman, last.pairs, last.weights, budget), policy, min_slack=0.0)
    cold, warm = (run_solver(max_iter=2, warm_start=start)[-1].bellman.coef for start in (None, fitted))
    assert (warm - last.bellman.coef).norm() < 0.1 * (cold - last.bellman.coef).norm()


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"solver": PSMDSolver(Box([0, 0], [1, 1], cuts=([[1, 1]], [-1])))}, "theta_set is empty"),
        ({"solver": PSMDSolver(Box([0], [1]))}, "has 1 dimensions, but the basis has 2"),
        ({"solver": PSMDSolver(Box([0, 0], [1, 1], integer=True))}, "integer"),
        ({"solver": PSMDSolver(n_pairs=0)}, "n_pairs"),
        ({"solver": PSMDSolver(n_pairs=2**16, n_next_states=2**16)}, "past the limit"),
        ({"lam": lambda t: 1 - t}, r"lam\(1\) is 0"),
        ({"eta": lambda t: None}, r"eta\(0\) is None"),
        ({"adapt_basis": True}, "needs the bundle solver"),
    ],
)
def test_invalid_parameters_are_named_in_the_error(params, message):
    with pytest.raises(ValueError, match=message):
        create_estimator(**params).fit(BackloggedInventory())
