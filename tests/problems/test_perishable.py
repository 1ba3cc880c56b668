import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats

from examples.benchmarks import exact
from skalp import PerishableInventory, Scenarios, check_mdp
from skalp._tensors import create_generator
from skalp.mdp.model import Model


def simulate_period_by_unit(mdp, state, order, demand):
    """One period, with the stock as a list of each unit's remaining life."""
    lifetime = mdp.lifetime
    unit_lifetimes = [age for age in range(lifetime) for _ in range(max(state[age], 0))]
    unmet = 0
    for _ in range(demand + max(-state[0], 0)):
        if unit_lifetimes:
            unit_lifetimes.pop(0)
        else:
            unmet += 1
    expired, lost = unit_lifetimes.count(0), max(unmet - mdp.max_order, 0)
    cost = (
        mdp.discount**mdp.lead_time * mdp.purchase_cost * order
        + mdp.holding_cost * (len(unit_lifetimes) - expired)
        + mdp.disposal_cost * expired
        + mdp.backlog_cost * unmet
        + mdp.lost_sale_cost * lost
    )
    stock = [unit_lifetimes.count(age) for age in range(1, lifetime)]
    return [stock[0] - (unmet - lost), *stock[1:], *state[lifetime:], order], cost


def serve_backlog(state, lifetime):
    """The same state, with any backlog served from the available stock."""
    state = list(state)
    for age in range(1, lifetime):
        served = min(max(-state[0], 0), state[age])
        state[0], state[age] = state[0] + served, state[age] - served
    return state


@pytest.mark.parametrize(("lifetime", "lead_time"), [(2, 1), (2, 2), (2, 4), (3, 1), (5, 6)])
def test_dynamics_match_a_unit_level_simulation(lifetime, lead_time):
    mdp, rng = PerishableInventory(lifetime=lifetime, lead_time=lead_time), np.random.default_rng(0)
    expected_state, s = [5] * mdp.dim, torch.full((mdp.dim,), 5.0, dtype=torch.float64)
    for period in range(400):
        # Alternating phases of surplus and shortage, so that stock expires and sales are lost.
        order, demand = int(rng.integers(11 if period // 40 % 2 else 4)), int(rng.integers(11))
        a, w = s.new_tensor([order]), s.new_tensor([demand])
        expected_state, cost = simulate_period_by_unit(mdp, expected_state, order, demand)
        assert float(mdp.cost(s, a, w)) == pytest.approx(cost)
        s = mdp.transition(s, a, w)
        assert serve_backlog(s.tolist(), lifetime) == serve_backlog(expected_state, lifetime)
        assert mdp.state_space.contains(s)


# Tables II to IV of Marcante (2023).
HOLDING = [2, 2, 5, 5, 2, 2] * 2 + [1, 1, 1, 1, 2, 2] * 2
DISPOSAL = [5, 5, 10, 10, 10, 10] * 2 + [8, 8, 2, 2, 8, 8] * 2
BACKLOG = [10, 10, 8, 8, 10, 10] * 2 + [2, 2, 8, 8, 5, 5] * 2
MAX_ORDER = [10, 50, 10, 50, 10, 30] * 2 + [10] * 12
DEMAND_STD = [2] * 12 + [5, 2] * 6
DISCOUNT = [0.95] * 6 + [0.99] * 6 + [0.95] * 12
LOST_SALE = [100] * 12 + [1000] * 12
SHAPE = [(3, 2, 2)] * 12 + [(5, 2, 4)] * 6 + [(10, 5, 6)] * 6


@pytest.mark.parametrize("i", range(24))
def test_published_instances(i):
    mdp = PerishableInventory.instance(i + 1)
    assert (mdp.holding_cost, mdp.disposal_cost, mdp.backlog_cost) == (HOLDING[i], DISPOSAL[i], BACKLOG[i])
    assert (mdp.max_order, mdp.discount, mdp.lost_sale_cost) == (MAX_ORDER[i], DISCOUNT[i], LOST_SALE[i])
    assert (mdp.dim, mdp.lifetime, mdp.lead_time) == SHAPE[i]
    assert (mdp.purchase_cost, mdp.initial_state) == (20, [5] * mdp.dim)
    assert mdp.demand.support() == (0, 10)
    assert mdp.demand.pdf(7) / mdp.demand.pdf(5) == pytest.approx(np.exp(-2 / DEMAND_STD[i] ** 2))
    check_mdp(mdp)


@pytest.mark.parametrize("dim", [2, 4, 7, 20, 50])
def test_state_space_is_closed_in_any_dimension(dim):
    mdp = PerishableInventory(dim)
    assert (mdp.state_space.dim, mdp.lifetime) == (dim, max(2, dim // 2))
    check_mdp(mdp)


@pytest.mark.parametrize("dim", [3, 10])
def test_closed_forms_match_fine_quadrature(dim):
    mdp = PerishableInventory(dim)
    x = Model(mdp).sample_pairs(40, create_generator(0))
    outcomes = Model(mdp).compute_outcomes(x, 16)
    w, p = map(torch.from_numpy, exact.discretize_noise(mdp.noise, 4000))
    at_nodes = [v.expand(40, 4000, -1) for v in (x[:, None, :-1], x[:, None, -1:], w)]
    torch.testing.assert_close(outcomes.cost, mdp.cost(*at_nodes) @ p, rtol=1e-5, atol=1e-3)
    sine_mean = (outcomes.states[..., 0].sin() * outcomes.weights).sum(1)
    torch.testing.assert_close(sine_mean, mdp.transition(*at_nodes)[..., 0].sin() @ p, rtol=0, atol=1e-5)


@pytest.mark.parametrize("convert", [list, np.array, pd.Series, pd.DataFrame, torch.tensor, Scenarios])
def test_sales_history_is_converted_to_scenarios(convert):
    mdp = PerishableInventory(demand=convert([4, 0, 4, 7]))
    nodes, weights = mdp.noise.rule(8)
    assert (nodes.tolist(), weights.tolist()) == ([[0], [4], [7]], [0.25, 0.5, 0.25])
    check_mdp(mdp)


@pytest.mark.parametrize(
    ("sales", "location"),
    [
        ([3, 4, -1], "row 2"),
        ([3, None, 1], "row 1"),
        (["3", 1], "row 0"),
        (np.array([3, np.nan]), "row 1"),
        (np.array([3, np.inf]), "row 1"),
        (pd.Series([3, 4, None], dtype="Int64"), "row 2"),
        (pd.Series([3, -4], pd.date_range("2024-03-01", periods=2)), r"row 1 \(2024-03-02"),
        (Scenarios([1, -1]), "row 1"),
        ([], "one column"),
        ([[1, 2], [3, 4]], "one column"),
        (5, "one column"),
    ],
)
def test_error_locates_the_invalid_sale(sales, location):
    with pytest.raises(ValueError, match=f"demand.*{location}"):
        PerishableInventory(demand=sales)


@pytest.mark.parametrize(
    "demand", [stats.poisson(5), stats.lognorm(1), stats.truncnorm(-1, np.inf, loc=4, scale=4)]
)
def test_any_demand_distribution_is_accepted(demand):
    assert check_mdp(PerishableInventory(6, demand=demand)) is None
