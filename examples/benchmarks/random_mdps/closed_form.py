"""Controlled blocks with continuous coordinates and closed-form optima."""

import math

import numpy as np
import torch
from scipy import integrate, linalg, stats

from examples.benchmarks.random_mdps.blocks import Block, choose_item, draw_log_uniform
from examples.benchmarks.random_mdps.payoffs import DISTRIBUTION_KINDS, draw_distribution


class Newsvendor(Block):
    """Convex lost sales with unit price 1. Ordering up to a critical fractile is optimal."""

    def __init__(self, rng, discount, probability, is_integer):
        kind = choose_item(rng, DISTRIBUTION_KINDS)
        demand, mean, atoms = draw_distribution(rng, kind)
        self.holding, self.shortage = rng.uniform(0.1, 0.5), rng.uniform(1.5, 5)
        fractile = (self.shortage - 1) / (self.shortage + self.holding - discount)
        if atoms:
            values, masses = atoms
            level = values[np.searchsorted(masses.cumsum(), fractile)]
            surplus = masses @ (level - values).clip(0)
        else:
            level = float(demand.ppf(fractile))
            kinks = np.arange(1, level)  # the histogram's bin edges
            surplus = integrate.quad(demand.cdf, 0, level, points=kinks, epsabs=1e-12, epsrel=1e-12)[0]
        self.capacity, self.initial_state = math.ceil(2 * level), [rng.uniform(0, level)]
        self.states = self.actions = [(0, self.capacity, False)]
        self.noise, self.kinds = [demand], ("convex", kind)
        mean_cost = level + (self.holding - discount) * surplus + self.shortage * (mean - level + surplus)
        self.optimum = mean_cost / (1 - discount) - self.initial_state[0]
        self.effects = [(mean_cost - mean) / (1 - discount)]  # relative to constant demand

    def transition(self, s, a, w):
        return (s + a - w).clamp(0, self.capacity)

    def cost(self, s, a, w):
        return a + self.holding * (s + a - w).relu() + self.shortage * (w - s - a).relu()


class Regulator(Block):
    """Linear-quadratic control. With |w| <= 1, the Riccati policy never leaves the action space."""

    def __init__(self, rng, discount, probability, is_integer):
        self.decay, self.action_cost = rng.uniform(0.4, 0.7), draw_log_uniform(rng, 0.1, 3)
        self.states, self.actions, self.kinds = [(-7, 7, False)], [(-1, 1, False)], ("convex",)
        self.noise, self.initial_state = [stats.beta(*[rng.uniform(1, 2)] * 2, -1, 2)], [rng.uniform(-1, 1)]
        root = discount**0.5
        curvature = linalg.solve_discrete_are(root * self.decay, root, 1, self.action_cost).item()
        self.optimum = curvature * (self.initial_state[0] ** 2 + self.noise[0].var() / (1 / discount - 1))

    def transition(self, s, a, w):
        return self.decay * s + a + w

    def cost(self, s, a, w):
        return s**2 + self.action_cost * a**2


class Pendulum(Block):
    """The cost is 1 + V(s) - discount * V(s') + advantage, so the optimal cost is V plus a constant.

    The advantage is 0 at a state-dependent torque, and has a local minimum of `penalty` at zero torque.
    """

    def __init__(self, rng, discount, probability, is_integer):
        self.states, self.actions = [(-4, 4, False), (-6, 6, False)], [(-2, 2, False)]
        self.initial_state, self.discount, self.kinds = rng.uniform(-1, 1, 2), discount, ("nonconvex",)
        self.noise = [stats.norm(0, rng.uniform(0.1, 1))] * int(rng.integers(2))
        self.stiffness, self.penalty = draw_log_uniform(rng, 1, 100), rng.uniform(0.08, 0.35)
        self.height, (angle, speed) = rng.uniform(0.2, 1), self.initial_state
        self.optimum = 1 / (1 - discount) + self.height * (1 + math.cos(angle) + 0.02 * speed**2)
        self.effects = [-self.penalty / (1 - discount)]

    def compute_potential(self, s):
        return self.height * (1 + s[..., :1].cos() + 0.02 * s[..., 1:] ** 2)

    def transition(self, s, a, w):
        torque = a + w if self.noise else a
        speed = (s[..., 1:] + 0.15 * (torque - 10 * s[..., :1].sin())).clamp(-6, 6)
        return torch.cat([(s[..., :1] + 0.15 * speed).clamp(-4, 4), speed], -1)

    def cost(self, s, a, w):
        error = a - 1.2 - 0.6 * s[..., :1].sin()
        advantage = torch.minimum(self.stiffness * error**2, self.penalty + 0.05 * a**2)
        next_potential = self.compute_potential(self.transition(s, a, w))
        return 1 + advantage + self.compute_potential(s) - self.discount * next_potential


class MovingThreshold(Block):
    """An event has probability `probability * exp(-x)`, where x is the action or the previous action.

    Either x is a protection level and the event is a loss, or x is a price and the event is a sale.
    """

    def __init__(self, rng, discount, probability, is_integer):
        self.states = self.actions = [(0, 4, False)]
        self.initial_state, self.is_lagged, self.is_sale = [1.0], rng.random() < 0.5, rng.random() < 0.5
        self.noise = [choose_item(rng, [stats.uniform(), stats.expon(), stats.pareto(3)])]
        self.family, self.probability = self.noise[0].dist.name, probability
        self.amount = rng.uniform(0.2, 0.9) if self.is_sale else rng.uniform(2, 12)
        present_amount = self.amount * (discount if self.is_lagged else 1)
        # The minima of 1 - present_amount * x * exp(-x) and 1 + x + present_amount * exp(-x).
        mean_cost = 1 - present_amount / math.e if self.is_sale else 2 + math.log(present_amount)
        initial_cost = self.is_lagged * self.amount / math.e * (-1 if self.is_sale else 1)
        self.optimum = mean_cost / (1 - discount) + initial_cost
        self.effects = [self.optimum - 1 / (1 - discount)]
        kind = "state_dependent_probability" if self.family == "uniform" else "moving_threshold"
        self.kinds = (kind, "rare_reward" if self.is_sale else "rare_cost")

    def transition(self, s, a, w):
        return a

    def cost(self, s, a, w):
        x = s if self.is_lagged else a
        if self.family == "uniform":
            has_event = w < self.probability * (-x).exp()
        else:
            has_event = (w if self.family == "expon" else 3 * w.log()) > x - math.log(self.probability)
        amount = self.amount / self.probability * has_event.to(s)
        return 1 - x * amount if self.is_sale else 1 + a + amount


class Setpoint(Block):
    """A quadratic cost, minus a bonus on a narrow interval of the action or of the previous action."""

    def __init__(self, rng, discount, probability, is_integer):
        self.states = self.actions = [(0, 1, False)]
        self.nominal, self.center = rng.uniform(0.1, 0.3), rng.uniform(0.5, 0.9)
        self.radius, self.bonus = probability**0.5 / 10, rng.uniform(0.2, 0.7)
        self.initial_state, self.is_lagged = [self.nominal], rng.random() < 0.3
        self.kinds = ("narrow_state_interval" if self.is_lagged else "narrow_action_interval",)
        deviation = self.center - self.radius - self.nominal
        saving = max(self.bonus * (discount if self.is_lagged else 1) - deviation**2, 0)
        self.optimum, self.effects = (1 - saving) / (1 - discount), [-saving / (1 - discount)]

    def transition(self, s, a, w):
        return a

    def cost(self, s, a, w):
        is_inside = ((s if self.is_lagged else a) - self.center).abs() <= self.radius
        return 1 + (a - self.nominal) ** 2 - self.bonus * is_inside.to(s)
