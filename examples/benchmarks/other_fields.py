"""Problems written as a user would write them, from ``transition`` and ``cost``, with their true optima.

``PROBLEMS`` maps a name to its class, and ``compute_reference_optimum(name)`` computes the optimal cost.
"""

import math

import scipy.stats
import torch

import skalp
from examples.benchmarks import exact


class Shop(skalp.MDP):
    """Integer orders against continuous demand."""

    discount = 0.95
    state_space = skalp.Box([0], [40])
    action_space = skalp.Box([0], [10], integer=True)
    noise = scipy.stats.gamma(4)
    initial_state = [5.0]

    def transition(self, s, a, w):
        return (s + a - w).clamp(0, 40)

    def cost(self, s, a, w):
        return (3 * a + (s + a - w).abs())[..., 0]


class FixedCostShop(skalp.MDP):
    """Any positive order has a fixed cost, so the cost is discontinuous at zero."""

    discount = 0.95
    state_space = skalp.Box([0], [40])
    action_space = skalp.Box([0], [25])
    noise = scipy.stats.gamma(4)
    initial_state = [5.0]

    def transition(self, s, a, w):
        return (s + a - w).clamp(0, 40)

    def cost(self, s, a, w):
        net_stock = s + a - w
        return (20 * (a > 0) + 2 * a + net_stock.relu() + 12 * (-net_stock).relu())[..., 0]


class PlainPerishable(skalp.MDP):
    """``PerishableInventory.instance(13)`` without its closed forms."""

    discount = 0.95
    state_space = skalp.Box([-10, 0, 0, 0, 0], [10] * 5)
    action_space = skalp.Box([0], [10])
    noise = scipy.stats.truncnorm(-1, 1, 5, 5)
    initial_state = [5.0] * 5

    def transition(self, s, a, w):
        net_stock = s[..., 1:2] - (w - s[..., :1]).relu()
        return torch.cat([net_stock.clamp(min=-10), s[..., 2:], a], -1)

    def cost(self, s, a, w):
        old, fresh, demand = s[..., 0], s[..., 1], w[..., 0]
        net_stock = fresh - (demand - old).relu()
        shortage = 2 * (-net_stock).relu() + 1000 * (-10 - net_stock).relu()
        return 20 * 0.95**4 * a[..., 0] + net_stock.relu() + 8 * (old - demand).relu() + shortage


class EconomicGrowth(skalp.MDP):
    """Brock and Mirman's economy: save a fraction of output as capital; utility is the log of the rest."""

    discount = 0.95
    capital_share = 0.4
    state_space = skalp.Box([0.1], [1.5], names=["output"])
    action_space = skalp.Box([0.1], [0.9], names=["saving_rate"])
    noise = scipy.stats.uniform(0.8, 0.4)
    initial_state = [1.0]

    def transition(self, s, a, w):
        return w * (a * s) ** self.capital_share

    def cost(self, s, a, w):
        return -((1 - a) * s).log()[..., 0]


class Maintenance(skalp.MDP):
    """Three parts wear until they fail and stop the machine; joint replacements share a setup cost."""

    discount = 0.95
    state_space = skalp.Box([0] * 3, [8] * 3, integer=True)
    action_space = skalp.Box([0] * 3, [1] * 3, integer=True)
    noise = [scipy.stats.binom(2, 0.25), scipy.stats.binom(2, 0.4), scipy.stats.binom(3, 0.35)]
    initial_state = [0, 0, 0]

    def transition(self, s, a, w):
        return (torch.where(a > 0.5, 0.0, s) + w).clamp(max=8)

    def cost(self, s, a, w):
        wear = self.transition(s, a, w)
        setup_cost = torch.where(a.sum(-1) > 0.5, 15.0, 0.0)
        breakdown = torch.where(wear.amax(-1) >= 8, 80.0, 0.0)
        return setup_cost + a @ a.new_tensor([12, 8, 6]) + 0.3 * wear.sum(-1) + breakdown


class Fishery(skalp.MDP):
    """The uncaught biomass grows by the Beverton-Holt model; a large catch lowers its own price."""

    discount = 0.95
    state_space = skalp.Box([0], [200], names=["biomass"])
    action_space = skalp.Box([0], [80], names=["catch"])
    noise = scipy.stats.lognorm(0.2)
    initial_state = [60.0]

    def action_limits(self, s):
        return 0, s

    def transition(self, s, a, w):
        escapement = s - a
        return (w * 1.8 * escapement / (1 + 0.008 * escapement)).clamp(0, 200)

    def cost(self, s, a, w):
        return (a * (40 / (s + 10) - (3 - 0.02 * a)))[..., 0]


def compute_growth_optimum(mdp):
    """The best saving rate is always ``discount * capital_share``, and the value is linear in logs."""
    rate = mdp.discount * mdp.capital_share
    growth = (rate * math.log(rate) + mdp.discount * mdp.noise.expect(math.log)) / (1 - rate)
    return -(math.log(1 - rate) + growth) / (1 - mdp.discount) - math.log(mdp.initial_state[0]) / (1 - rate)


PROBLEMS = {
    "shop": Shop,
    "fixed_cost_shop": FixedCostShop,
    "plain_perishable": PlainPerishable,
    "growth": EconomicGrowth,
    "maintenance": Maintenance,
    "fishery": Fishery,
}

_REFERENCE_SOLVERS = {
    "shop": lambda mdp: exact.solve_by_interpolation(mdp, 1601, n_nodes=400).optimum,
    "fixed_cost_shop": lambda mdp: exact.solve_by_interpolation(mdp, 401, 251).optimum,
    "plain_perishable": lambda mdp: exact.solve_perishable(skalp.PerishableInventory.instance(13)).optimum,
    "growth": compute_growth_optimum,
    "maintenance": lambda mdp: exact.solve_on_lattice(mdp).optimum,
    "fishery": lambda mdp: exact.solve_by_interpolation(mdp, 801, 321, n_nodes=60).optimum,
}


def compute_reference_optimum(name):
    """The optimal cost of ``PROBLEMS[name]()``; one computed on a grid has a relative error below 1e-4."""
    return _REFERENCE_SOLVERS[name](PROBLEMS[name]())
