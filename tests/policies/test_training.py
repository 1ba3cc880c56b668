import torch
from scipy import stats

import skalp
from skalp._tensors import create_generator
from skalp.clock import Deadline
from skalp.policies.greedy import GreedyPolicy
from skalp.policies.network import initialize_by_regression
from skalp.policies.training import is_significantly_worse, train_policy
from skalp.simulation.pilot import run_pilot


@torch.no_grad()
def test_training_takes_a_low_gain_policy_to_the_optimum(riccati_bellman):
    bellman, solution = riccati_bellman
    generator, greedy = create_generator(0), GreedyPolicy(bellman)
    visited = run_pilot(bellman, greedy, 32, generator).pairs
    low_gain = initialize_by_regression(bellman.model, visited * torch.tensor([1, 1, 1, 0.3, 0.3]), generator)
    trained = train_policy(low_gain, bellman, 100, 1.0, Deadline(), generator)
    # Under the exact value function, slack is the excess over the optimal cost.
    before, after = (
        run_pilot(bellman, p, 64, generator).mean_slack / 0.05 / solution.optimum for p in (low_gain, trained)
    )
    assert before > 0.1 and after < 0.005
    assert is_significantly_worse(low_gain, greedy, bellman, 32, generator)
    assert not is_significantly_worse(greedy, low_gain, bellman, 32, generator)


class StockSale(skalp.MDP):
    """Sell from a stock that is often empty, so that the feasible actions form an interval of width zero."""

    discount, initial_state = 0.5, [0.0]
    state_space, action_space, noise = skalp.Box([0], [2]), skalp.Box([0], [2]), stats.uniform(0, 1)

    def action_limits(self, s):
        return torch.zeros_like(s), s

    def transition(self, s, a, w):
        return (s - a + w).clamp(0, 2)

    def cost(self, s, a, w):
        return -a[..., 0]


@torch.no_grad()
def test_training_by_slack_handles_a_feasible_interval_of_zero_width(build_bellman):
    bellman, generator = build_bellman(StockSale(), lambda s: -s[..., 0]), create_generator(0)
    stock = bellman.model.states.sample(100, generator)
    sell_half = initialize_by_regression(bellman.model, torch.cat([stock, stock / 2], 1), generator)
    trained = train_policy(sell_half, bellman, 100, 3.0, Deadline(), generator, by_slack=True)
    # Revenue is discounted, so the optimal policy sells the whole stock.
    assert (trained(stock) / stock).mean() > 0.9


def test_a_late_cost_is_detected_only_with_a_long_horizon(build_bellman):
    class LateActionCost(skalp.MDP):
        discount, initial_state = 0.95, [0]
        state_space, action_space = skalp.Box([0], [100]), skalp.Box([0], [1])

        def transition(self, s, a, w):
            return (s + 1).clamp(max=100)

        def cost(self, s, a, w):
            return (a * ((s - 80).relu() - 0.01))[..., 0]

    arguments = torch.ones_like, torch.zeros_like, build_bellman(LateActionCost()), 16, create_generator(0)
    assert not is_significantly_worse(*arguments)
    assert is_significantly_worse(*arguments, horizon=200)
