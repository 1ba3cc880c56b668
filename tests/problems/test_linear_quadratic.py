import numpy as np
import pytest
import torch

from examples.benchmarks import exact
from skalp import LinearQuadratic

CART = {
    "A": [[1, 0.5], [0, 1]],
    "B": [[0], [1]],
    "Q": [[2, 1], [1, 1]],
    "R": 3,
    "noise_covariance": [[0, 0], [0, 0.1]],
    "initial_state": [[20, 0], [0, -1]],
}


def simulate_costs(mdp, n_paths=2000):
    policy, rng = mdp.riccati().policy, np.random.default_rng(0)
    s, total = torch.tensor(np.resize(mdp.initial_state, (n_paths, mdp.n_states)), dtype=torch.float64), 0
    for t in range(100):
        a, w = (
            torch.from_numpy(mdp.action_space.project(policy(s))),
            torch.from_numpy(mdp.noise.rvs(n_paths, rng)),
        )
        total, s = total + mdp.discount**t * mdp.cost(s, a, w), mdp.transition(s, a, w)
    return total.numpy().reshape(-1, 2).mean(1)


@pytest.mark.parametrize("parameters", [{}, {"n_states": 20, "n_actions": 4}, CART])
def test_riccati_cost_by_simulation_and_in_a_doubled_box(parameters):
    mdp = LinearQuadratic(**parameters, discount=0.9)
    costs, doubled = (
        simulate_costs(mdp),
        simulate_costs(LinearQuadratic(**parameters, discount=0.9, box_scale=2)),
    )
    assert costs.mean() == pytest.approx(mdp.riccati().optimum, abs=4 * costs.std() / len(costs) ** 0.5)
    assert costs.mean() == pytest.approx(doubled.mean(), rel=1e-5)


def test_clamping_does_not_change_the_optimal_value():
    mdp = LinearQuadratic(A=1.1, B=1)
    solution, states = exact.solve_by_interpolation(mdp, 401, 301, n_nodes=41), [[-2.0], [0.0], [1.0]]
    assert solution.value(states) == pytest.approx(mdp.riccati().value(states), rel=5e-4)


@pytest.mark.parametrize(("d", "k"), [(1, 1), (4, 2), (6, 1), (20, 4)])
def test_the_default_system_is_controllable(d, k):
    mdp = LinearQuadratic(n_states=d, n_actions=k)
    assert np.linalg.matrix_rank(np.hstack([np.linalg.matrix_power(mdp.A, i) @ mdp.B for i in range(d)])) == d


@pytest.mark.parametrize(("eigenvalue", "message"), [(2, "cannot stabilise"), (1.01, "unbounded")])
def test_an_unstabilizable_system_is_rejected(eigenvalue, message):
    with pytest.raises(ValueError, match=message):
        LinearQuadratic(A=np.diag([eigenvalue, 0.5]), B=[[0], [1]])
