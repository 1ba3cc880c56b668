"""Controlled blocks that policy iteration on the integers solves exactly.

This also holds with continuous coordinates. The dynamics are clamped sums, and the costs are lower
semicontinuous and concave between integers, so randomized rounding never increases a policy's cost.
"""

import numpy as np
import torch
from scipy import stats

from examples.benchmarks.random_mdps.blocks import Block, choose_item, draw_log_uniform


def run_policy_iteration(costs, next_states, probabilities, discount):
    """Return each state's optimal cost. The arrays broadcast to (state, action, outcome)."""
    costs, next_states, probabilities = np.broadcast_arrays(costs, next_states, probabilities)
    states, mean_costs = np.arange(len(costs)), (costs * probabilities).sum(-1)
    matrix = np.einsum("saw,sawn->san", probabilities, next_states[..., None] == states)
    policy = mean_costs.argmin(1)
    while True:
        system = np.eye(len(states)) - discount * matrix[states, policy]
        values = np.linalg.solve(system, mean_costs[states, policy])
        action_values = mean_costs + discount * matrix @ values
        if (values - action_values.min(1)).max() <= 1e-13 * np.abs(values).max():
            return values
        policy = action_values.argmin(1)


class Inventory(Block):
    """Lost sales with integer demand, and one or two discontinuities in the cost."""

    def __init__(self, rng, discount, probability, is_integer):
        self.states = [(0, 16, is_integer)]
        self.actions = [(0, 10, is_integer or rng.random() < 0.25)]
        self.initial_state, self.quantity = [int(rng.integers(6))], int(rng.integers(5, 10))
        self.holding, self.shortage = rng.uniform(0.05, 0.3), rng.uniform(2, 5)
        limits = {"fixed_charge": 6, "price_break": 0.6, "exact_quantity": 0.6, "stockout_fee": 40}
        names = rng.choice(list(limits), rng.integers(1, 3), replace=False).tolist()
        self.rates = {name: (name in names) * rng.uniform(0.2, 1) * limit for name, limit in limits.items()}
        self.is_floor, counts = rng.random() < 0.5, np.arange(80)
        self.noise = [choose_item(rng, [stats.gamma, stats.poisson])(rng.uniform(2, 5))]
        self.kinds = (*names, *["rounding"] * (self.noise[0].dist.name == "gamma"))
        # The 1e-14 keeps the Poisson atom at count + 1 out of the cell of count.
        masses = np.diff(self.noise[0].cdf(counts + (1 - 1e-14 if self.is_floor else 0.5)), prepend=0)

        def compute_optimum(fixed_charge, price_break, exact_quantity, stockout_fee):
            s, a, demand = np.ogrid[:17, :11, :80]
            net = s + a - demand
            price = 1 - price_break * (a >= self.quantity + 1) - exact_quantity * (a == self.quantity)
            costs = price * a + fixed_charge * (a > 0) + self.holding * net.clip(0)
            costs = costs + (stockout_fee - self.shortage * net) * (net < 0)
            return run_policy_iteration(costs, net.clip(0, 16), masses, discount)[self.initial_state[0]]

        self.optimum = compute_optimum(**self.rates)
        self.effects = [self.optimum - compute_optimum(**self.rates | {name: 0}) for name in names]

    def compute_net_stock(self, s, a, w):
        return s + a - (w.floor() if self.is_floor else w.round())

    def transition(self, s, a, w):
        return self.compute_net_stock(s, a, w).clamp(0, 16)

    def cost(self, s, a, w):
        net, rates = self.compute_net_stock(s, a, w), self.rates
        total = a + torch.maximum(self.holding * net, -self.shortage * net)
        if rates["fixed_charge"]:
            total = torch.where(a > 0, total + rates["fixed_charge"], total)
        if rates["price_break"]:
            total = total - rates["price_break"] * a * (a >= self.quantity + 1)
        if rates["exact_quantity"]:
            total = total - torch.where(a == self.quantity, rates["exact_quantity"] * a, 0)
        if rates["stockout_fee"]:
            total = total + rates["stockout_fee"] * (net < 0).to(s)
        return total


class Replacement(Block):
    """A machine has a rare cost or reward, with a probability that increases with its age."""

    def __init__(self, rng, discount, probability, is_integer):
        self.states, self.actions, self.initial_state = [(0, 11, True)], [(0, 1, True)], [0]
        self.noise, self.price = [stats.uniform()], rng.uniform(1, 5)
        running_costs = 1 + rng.uniform(0, 0.2, 12).cumsum()
        hazards = probability * (1 + np.arange(12)) ** rng.uniform(0.5, 1) / 3
        self.running_costs, self.hazards = torch.from_numpy(running_costs), torch.from_numpy(hazards)
        self.loss = choose_item(rng, [-1, 1]) * draw_log_uniform(rng, 0.1, 2) / probability
        self.kinds = ("state_dependent_probability", "rare_cost" if self.loss > 0 else "rare_reward")

        def compute_optimum(loss):
            s, a, has_event = np.ogrid[:12, :2, :2]
            age = s * (1 - a)
            costs = running_costs[age] + self.price * a + loss * has_event
            masses = np.where(has_event, hazards[age], 1 - hazards[age])
            return run_policy_iteration(costs, (age + 1).clip(0, 11) * (1 - has_event), masses, discount)[0]

        self.optimum = compute_optimum(self.loss)
        self.effects = [self.optimum - compute_optimum(0)]

    def transition(self, s, a, w):
        age = s * (1 - a)
        return torch.where(w < self.hazards.to(s)[age.long()], 0, (age + 1).clamp(max=11))

    def cost(self, s, a, w):
        age = (s * (1 - a)).long()
        has_event = (w < self.hazards.to(s)[age]).to(s)
        return self.running_costs.to(s)[age] + self.price * a + self.loss * has_event


class Relocation(Block):
    """Staying at the initial state is locally optimal. The global minimum is several periods away."""

    def __init__(self, rng, discount, probability, is_integer):
        self.start, self.speed = int(rng.integers(1, 10)), choose_item(rng, [1, 2, 5, 10])
        self.target = self.start + int(rng.integers(self.speed + 1, min(6 * self.speed, 30) + 1))
        self.states, self.actions = [(0, 40, is_integer)], [(-self.speed, self.speed, is_integer)]
        self.barrier, self.slope = rng.uniform(1.05, 1.4), draw_log_uniform(rng, 0.5, 50)
        self.minimum, self.move_cost = rng.uniform(0.1, 0.8), rng.uniform(0.01, 0.1) / self.speed
        self.initial_state, self.kinds = [self.start], () if is_integer else ("nonconvex",)
        s, a, _ = np.ogrid[:41, -self.speed : self.speed + 1, :1]
        rent = np.minimum(1 + 0.2 * abs(s - self.start), self.minimum + self.slope * abs(s - self.target))
        costs = rent.clip(max=self.barrier) + self.move_cost * abs(a)
        self.optimum = run_policy_iteration(costs, (s + a).clip(0, 40), 1.0, discount)[self.start]
        self.effects = [self.optimum - 1 / (1 - discount)]

    def transition(self, s, a, w):
        return (s + a).clamp(0, 40)

    def cost(self, s, a, w):
        local_rent = (1 + 0.2 * (s - self.start).abs()).clamp(max=self.barrier)
        target_rent = self.minimum + self.slope * (s - self.target).abs()
        return torch.minimum(local_rent, target_rent) + self.move_cost * a.abs()
