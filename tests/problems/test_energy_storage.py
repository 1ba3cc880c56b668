import numpy as np
import pytest
import torch
from scipy import stats

from examples.benchmarks import exact
from skalp import EnergyStorage


def test_efficiency_applies_to_charging_and_discharging():
    s, a = torch.tensor([[1.0, 40], [1, 40], [1, -40]]), torch.tensor([[1.0], [-1], [1]])
    assert EnergyStorage(efficiency=0.8).cost(s, a, 0 * a).tolist() == pytest.approx([50, -32, -50])


def test_independent_prices_have_a_closed_form():
    """A lossless unit is held if its discounted mean price exceeds the current one: a call option."""
    mdp = EnergyStorage(capacity=1, efficiency=1, persistence=0, initial_state=[0, 50])
    z = (mdp.discount - 1) * 50 / 7
    option = 7 * (z * stats.norm.cdf(z) + stats.norm.pdf(z))
    optimum = -option * mdp.discount / (1 - mdp.discount)
    assert exact.solve_by_interpolation(mdp, (2, 401), 3, n_nodes=1000).optimum == pytest.approx(
        optimum, rel=3e-4
    )


def test_optimum_matches_a_discretized_price_chain():
    """Value iteration on integer storage levels, with prices binned as by Tauchen."""
    mdp = EnergyStorage()
    prices = np.linspace(float(mdp.state_space.low[1]), float(mdp.state_space.high[1]), 201)
    edges = np.concatenate([[-np.inf], (prices[1:] + prices[:-1]) / 2, [np.inf]])
    transitions, values = np.diff(stats.norm.cdf(edges, 10 + 0.8 * prices[:, None], 7)), np.zeros((5, 201))
    for _ in range(700):
        next_values = np.pad(mdp.discount * values @ transitions.T, [(1, 1), (0, 0)], constant_values=np.inf)
        values = np.minimum.reduce(
            [next_values[:-2] - 0.9 * prices, next_values[1:-1], next_values[2:] + prices / 0.9]
        )
    assert values[2, 100] < 0
    assert exact.solve_by_interpolation(mdp, (9, 201), 5).optimum == pytest.approx(values[2, 100], rel=5e-4)
