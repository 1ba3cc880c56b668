import itertools

import numpy as np
import pytest

from examples.benchmarks import exact
from skalp import QueueingNetwork


def test_single_queue_cost_matches_the_birth_death_formula():
    mdp = QueueingNetwork(1, buffer=5, n_servers=2, arrival_rate=1.5, rejection_cost=30)
    weights = np.cumprod([1] + [1.5 / min(jobs, 2) for jobs in range(1, 6)])
    cost = (weights @ np.arange(6) + weights[-1] * 30 * 1.5 / 3.5) / weights.sum()
    assert exact.solve_on_lattice(mdp).long_run_cost() == pytest.approx(cost)


def test_values_satisfy_the_bellman_equation_derived_from_the_rates():
    rates, holding = [1.0, 0.6, 2.0], [1, 3, 2]
    mdp = QueueingNetwork(3, buffer=2, service_rates=rates, holding_costs=holding, discount=0.9)
    total_rate, states = 0.7 + 2 * sum(rates), list(itertools.product(range(3), repeat=3))
    actions = [a for a in states if a[0] + a[2] <= 2]

    def compute_drift(values, s, a):
        total = 0.7 * (values[min(s[0] + 1, 2), s[1], s[2]] - values[s])
        for i in range(3):
            next_state = tuple(jobs - (j == i) + (j == i + 1) for j, jobs in enumerate(s))
            if next_state in values:
                total += rates[i] * min(s[i], a[i]) * (values[next_state] - values[s])
        return total / total_rate

    values = dict(zip(states, exact.solve_on_lattice(mdp).value(states), strict=True))
    for s in states:
        cost = np.dot(holding, s) + 200 * 0.7 / total_rate * (s[0] == 2)
        assert values[s] == pytest.approx(
            cost + 0.9 * (values[s] + min(compute_drift(values, s, a) for a in actions))
        )
