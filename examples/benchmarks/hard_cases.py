"""Small problems with a discontinuity, a rare event or a local minimum, each with an independent optimum.

``CASES`` maps a name to a function that returns a :class:`Case`.
"""

import functools
from typing import NamedTuple

import numpy as np
import torch
from scipy import ndimage, stats

import skalp


class Case(NamedTuple):
    mdp: skalp.MDP
    optimum: float
    uncertainty: float = 0.0
    #: False if ``optimum`` is the cost of a feasible plan, which limits the lower bound only.
    is_attained: bool = True

    def is_enclosed_by(self, bounds):
        margin = self.uncertainty + 1e-11 * abs(self.optimum)
        return (
            bounds.lower - margin <= self.optimum <= (bounds.upper + margin if self.is_attained else np.inf)
        )


def iterate_values(costs, transitions, discount):
    """Optimal values, for costs (state_count, action_count) and transitions (..., state_count)."""
    values = np.zeros(len(costs))
    for _ in range(int(30 / (1 - discount))):
        values = (costs + discount * transitions @ values).min(1)
    return values


class Shop(skalp.MDP):
    """Order up to 10 units against the demand in the first noise coordinate; unmet demand is lost."""

    initial_state = [5]

    def __init__(self, noise, *, integer=True, discount=0.95, penalty=5):
        self.noise, self.discount, self.penalty = noise, discount, penalty
        self.state_space, self.action_space = (skalp.Box([0], [limit], integer) for limit in (20, 10))

    def get_demand(self, w):
        return w[..., :1]

    def get_extra_cost(self, net_stock, a, w):
        return a

    def transition(self, s, a, w):
        return (s + a - self.get_demand(w)).clamp(0, 20)

    def cost(self, s, a, w):
        net_stock = s + a - self.get_demand(w)
        extra = self.get_extra_cost(net_stock, a, w)
        return (torch.maximum(net_stock, -self.penalty * net_stock) + extra)[..., 0]

    def solve_on_grid(self, probabilities, get_extra_cost, step=1.0):
        """The optimum if stock, orders and demand are multiples of ``step``, with these probabilities."""
        stock, order = (np.arange(round(limit / step) + 1) for limit in (20, 10))
        net = np.arange(len(stock) + len(order) - 1)[:, None] - np.arange(len(probabilities))
        level = stock[:, None] + order
        holding = step * np.maximum(net, -self.penalty * net) @ probabilities
        costs = holding[level] + get_extra_cost(((net < 0) @ probabilities)[level], step * order)
        matrix = np.array([np.bincount(row.clip(0, stock[-1]), probabilities, len(stock)) for row in net])
        values = np.zeros(len(stock))
        for _ in range(int(30 / (1 - self.discount))):
            values = (costs + self.discount * (matrix @ values)[level]).min(1)
        return float(values[round(5 / step)])


def get_rounded_gamma(step):
    return np.diff(stats.gamma(4).cdf(step * (np.arange(round(50 / step)) - 0.5)))


class StockoutFee(Shop):
    def get_demand(self, w):
        return w.round()

    def get_extra_cost(self, net_stock, a, w):
        return a + 200 * (net_stock < 0)


def build_stockout_fee():
    mdp = StockoutFee(stats.gamma(4))
    return Case(mdp, mdp.solve_on_grid(get_rounded_gamma(1), lambda stockout, order: order + 200 * stockout))


class TruckLoad(Shop):
    def get_extra_cost(self, net_stock, a, w):
        return torch.where(a == 8, 1, 3) * a


def build_exact_quantity_discount():
    mdp = TruckLoad(stats.gamma(4), integer=False)
    coarse, fine = (
        mdp.solve_on_grid(get_rounded_gamma(step), lambda _, order: np.where(order == 8, 1, 3) * order, step)
        for step in (1 / 8, 1 / 16)
    )
    return Case(mdp, fine + (fine - coarse) / 3, abs(fine - coarse))


def build_fractional_loc():
    mdp = Shop(stats.poisson(3, loc=0.5), integer=False, discount=0.8, penalty=9)
    probabilities = np.kron(stats.poisson(3).pmf(np.arange(30)), [0, 1])
    return Case(mdp, mdp.solve_on_grid(probabilities, lambda _, order: order, 0.5))


class InsuredShop(Shop):
    def __init__(self, claim, deductible, rate):
        super().__init__([stats.poisson(4), claim, stats.norm()])
        self.deductible, self.rate = deductible, rate

    def get_extra_cost(self, net_stock, a, w):
        return a + self.rate * (w[..., 1:2] - self.deductible).relu() + w[..., 2:]


def build_noise_tail(is_lognormal):
    z = np.log(300) / 1.5
    excess = np.exp(1.5**2 / 2) * stats.norm.sf(z - 1.5) - 300 * stats.norm.sf(z)
    mdp = (
        InsuredShop(stats.lognorm(1.5), 300, 100)
        if is_lognormal
        else InsuredShop(stats.bernoulli(2e-4), 0, 5e4)
    )
    claim = 100 * excess if is_lognormal else 10
    return Case(mdp, mdp.solve_on_grid(stats.poisson(4).pmf(np.arange(40)), lambda _, order: order + claim))


class NoiseCost(skalp.MDP):
    """Doing nothing is optimal, and costs the noise, or a loss of mean 1 within an interval of it."""

    discount = 0.8
    state_space = action_space = skalp.Box([0], [1], integer=True)
    initial_state = [0]

    def __init__(self, noise, interval=None):
        self.noise, self.interval = noise, interval

    def transition(self, s, a, w):
        return a.clone()

    def cost(self, s, a, w):
        if self.interval:
            start, width = self.interval
            w = 1 + ((w >= start) & (w < start + width)).to(s) / width
        return (s + a + w)[..., 0]


def build_histogram(observations, bin_count):
    counts, edges = np.histogram(observations, bin_count)
    mean = counts @ (edges[1:] + edges[:-1]) / (2 * counts.sum())
    return Case(NoiseCost(stats.rv_histogram((counts, edges), density=False)), 5 * mean)


def build_narrow_interval(start, width):
    return Case(NoiseCost(stats.uniform(), (start, width)), 10)


class Contract(skalp.MDP):
    """At the deadline, a defect costs 10,000."""

    discount = 0.95
    action_space = skalp.Box([0], [1], integer=True)
    initial_state = [0, 0]

    def __init__(self, deadline, probability):
        self.deadline, self.noise = deadline, stats.bernoulli(probability)
        self.state_space = skalp.Box([0, 0], [deadline + 1, 1], integer=True)

    def transition(self, s, a, w):
        return torch.cat([(s[..., :1] + 1).clamp(max=self.deadline + 1), w], -1)

    def cost(self, s, a, w):
        return 1 + a[..., 0] + 1e4 * s[..., 1] * (s[..., 0] == self.deadline)


def build_late_cost(deadline, probability):
    return Case(Contract(deadline, probability), 20 + 1e4 * probability * 0.95**deadline)


class Plant(skalp.MDP):
    """After a rare failure, the mean extra cost is the reciprocal of its probability in every period."""

    discount = 0.95
    state_space, action_space = skalp.Box([0, 0], [20, 1], integer=True), skalp.Box([0], [1], integer=True)
    initial_state = [10, 0]

    def __init__(self, probability):
        self.probability, self.noise = probability, [stats.randint(0, 21), stats.bernoulli(probability)]

    def transition(self, s, a, w):
        return torch.stack([w[..., 0], torch.maximum(s[..., 1], w[..., 1])], -1)

    def cost(self, s, a, w):
        return 1 + a[..., 0] + s[..., 1] * s[..., 0] / (10 * self.probability)


def build_rare_absorbing_state(probability):
    return Case(Plant(probability), 20 + (20 - 1 / (1 - 0.95 * (1 - probability))) / probability)


class Replacement(skalp.MDP):
    """A machine fails with a probability that rises with its age, by comparison with a uniform number."""

    discount = 0.95
    state_space, action_space = skalp.Box([0], [15], integer=True), skalp.Box([0], [1], integer=True)
    noise = [stats.uniform(), stats.norm()]
    initial_state = [0]

    def __init__(self, slope):
        self.slope = slope

    def get_failure_probability(self, s, a):
        return self.slope * (1 + s * (1 - a))

    def has_failed(self, s, a, w):
        return w[..., :1] < self.get_failure_probability(s, a)

    def transition(self, s, a, w):
        return torch.where(self.has_failed(s, a, w), 0.0, (s * (1 - a) + 1).clamp(max=15))

    def cost(self, s, a, w):
        return (10 * a + self.has_failed(s, a, w).to(s) / self.slope)[..., 0] + w[..., 1]


class ControlledReplacement(Replacement):
    """The same problem, with its probabilities stated."""

    noise = [skalp.Scenarios([0, 1]), stats.norm()]

    def get_noise_probabilities(self, s, a):
        probability = self.get_failure_probability(s, a)
        return torch.cat([1 - probability, probability], -1)

    def has_failed(self, s, a, w):
        return w[..., :1] == 1


def build_replacement(mdp_class, slope):
    age = np.arange(16)[:, None] * np.array([1, 0])
    probability = slope * (1 + age[..., None])
    transitions = probability * np.eye(16)[0] + (1 - probability) * np.eye(16)[np.minimum(age + 1, 15)]
    return Case(mdp_class(slope), iterate_values(np.array([0, 10]) + 1 + age, transitions, 0.95)[0])


class Pendulum(skalp.MDP):
    """The torque is too weak to lift it directly, so plans have many local minima."""

    state_space = skalp.Box([-4, -8], [4, 8])
    initial_state = [0.0, 0.0]

    def __init__(self, torque, discount):
        self.action_space, self.discount = skalp.Box([-torque], [torque]), discount

    def transition(self, s, a, w):
        speed = (s[..., 1] + 0.15 * (a[..., 0] - 10 * torch.sin(s[..., 0]))).clamp(-8, 8)
        return torch.stack([(s[..., 0] + 0.15 * speed).clamp(-4, 4), speed], -1)

    def cost(self, s, a, w):
        return 1 + torch.cos(s[..., 0]) + 0.05 * a[..., 0] ** 2


def build_pendulum(mdp, grid_size=121):
    """The exact cost of the plan that value iteration on a grid suggests."""
    low, high = mdp.state_space.low, mdp.state_space.high
    actions = mdp.action_space.from_unit(torch.linspace(0, 1, 11).double()[:, None])

    def expand_actions(s):
        s, a = s[:, None].expand(-1, len(actions), -1), actions.expand(len(s), -1, -1)
        next_states = mdp.transition(s, a, None)
        return (
            mdp.cost(s, a, None).numpy(),
            next_states,
            ((next_states - low) / (high - low) * (grid_size - 1)).movedim(2, 0),
        )

    def compute_action_values(costs, index, values):
        return costs + mdp.discount * ndimage.map_coordinates(values, index.numpy(), order=1, mode="nearest")

    grid = torch.cartesian_prod(*[torch.linspace(0, 1, grid_size).double()] * 2)
    (costs, _, index), values = (
        expand_actions(mdp.state_space.from_unit(grid)),
        np.zeros((grid_size, grid_size)),
    )
    for _ in range(int(4 / (1 - mdp.discount))):
        values = compute_action_values(costs, index, values).min(1).reshape(grid_size, grid_size)
    s, total = torch.zeros(1, 2).double(), 0.0
    for period in range(int(25 / (1 - mdp.discount))):
        costs, next_states, index = expand_actions(s)
        best = compute_action_values(costs, index, values).argmin()
        total, s = total + mdp.discount**period * costs[0, best], next_states[:, best]
    return Case(mdp, float(total), is_attained=False)


CASES = {
    name: functools.partial(*builder)
    for name, builder in {
        "stockout_fee": [build_stockout_fee],
        "exact_quantity_discount": [build_exact_quantity_discount],
        "fractional_loc": [build_fractional_loc],
        "lognormal_tail": [build_noise_tail, True],
        "rare_atom": [build_noise_tail, False],
        "histogram": [build_histogram, [1, 2, 2, 3, 3, 3, 9, 9], 8],
        "histogram_outlier": [build_histogram, [1, 2, 3] * 10 + [60], 30],
        "narrow_interval": [build_narrow_interval, 0.3, 0.002],
        "probability_1e-11": [build_narrow_interval, 0, 1e-11],
        "late_cost": [build_late_cost, 100, 0.02],
        "rare_absorbing_state": [build_rare_absorbing_state, 1e-5],
        "compared_probability": [build_replacement, Replacement, 0.01],
        "stated_probability": [build_replacement, ControlledReplacement, 0.01],
        "pendulum": [build_pendulum, Pendulum(2, 0.95)],
    }.items()
}
