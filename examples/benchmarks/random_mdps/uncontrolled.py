"""Blocks with no action. The cost is one unit, so `optimum` is a discounted mean or occupancy."""

import math

import torch

from examples.benchmarks.random_mdps.blocks import Block, choose_item, draw_log_uniform
from examples.benchmarks.random_mdps.payoffs import draw_event, draw_payoff


class NoiseCost(Block):
    """A cost that depends on the noise only."""

    def __init__(self, rng, discount, probability, kind):
        self.payoff = draw_payoff(rng, kind, probability)
        self.noise, self.kinds = self.payoff.noise, (kind,)
        self.optimum = self.payoff.mean / (1 - discount)

    def cost(self, s, a, w):
        return self.payoff(w)


class AbsorbingState(Block):
    """One event causes a permanent failure, which has a cost in every later period."""

    def __init__(self, rng, discount, probability, kind):
        self.event = draw_event(rng, kind, probability)
        self.states, self.initial_state = [(0, 1, True)], [0]
        self.noise, self.kinds = self.event.noise, ("absorbing_state", kind)
        rate = discount * self.event.mean
        self.optimum = rate / (1 - discount) / (1 - discount + rate)

    def transition(self, s, a, w):
        return torch.maximum(s, self.event(w).to(s))

    def cost(self, s, a, w):
        return s


class TransientState(Block):
    """The state counts consecutive events, and has a cost at `step_count`."""

    def __init__(self, rng, discount, probability, kind):
        self.step_count = choose_item(rng, [1, 1, 1, 2, 3, 4])
        self.event = draw_event(rng, kind, probability ** (1 / self.step_count))
        self.states, self.initial_state, self.noise = [(0, self.step_count, True)], [0], self.event.noise
        self.kinds = ("transient_state" if self.step_count == 1 else "multistep_state", kind)
        self.optimum = (discount * self.event.mean) ** self.step_count / (1 - discount)

    def transition(self, s, a, w):
        return (s + 1).clamp(max=self.step_count) * self.event(w)

    def cost(self, s, a, w):
        return s == self.step_count


class Deadline(Block):
    """A clock skips the costly state `deadline` unless an event occurs in the period before."""

    def __init__(self, rng, discount, probability, kind):
        self.deadline = math.ceil(math.log(draw_log_uniform(rng, 1e-5, 0.05), discount))
        self.event = draw_event(rng, kind, draw_log_uniform(rng, max(probability, 0.01), 0.4))
        self.states, self.initial_state = [(0, self.deadline + 1, True)], [0]
        self.noise, self.kinds = self.event.noise, ("deadline", kind)
        self.optimum = self.event.mean * discount**self.deadline

    def transition(self, s, a, w):
        is_skipped = (s == self.deadline - 1) & ~self.event(w)
        return torch.where(is_skipped, s + 2, s + 1).clamp(max=self.deadline + 1)

    def cost(self, s, a, w):
        return s == self.deadline
