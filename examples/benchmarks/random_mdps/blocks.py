"""The block interface, and the MDP that sums blocks."""

import itertools

import numpy as np
import torch

import skalp


class Block:
    """A subproblem with `transition` and `cost` on its own coordinates, and an exact `optimum`."""

    states = actions = ()  # (low, high, is_integer) for each coordinate
    initial_state = noise = kinds = ()
    effects = ()  # the change in `optimum` that each feature causes


class BlockSum(skalp.MDP):
    """Independent blocks with weighted costs. Continuous coordinates are multiplied by `unit`."""

    def __init__(self, blocks, weights, discount, unit):
        self.blocks, self.weights, self.discount = blocks, weights, discount
        self.state_space, self.state_units = build_box([x for b in blocks for x in b.states], unit)
        self.action_space, self.action_units = build_box([x for b in blocks for x in b.actions], unit)
        self.initial_state = (
            self.state_units.numpy() * [x for b in blocks for x in b.initial_state]
        ).tolist()
        noise = [distribution for block in blocks for distribution in block.noise]
        self.noise = noise[0] if len(noise) == 1 else noise or None
        sizes = [(len(block.states), len(block.actions), count_noise(block)) for block in blocks]
        offsets = np.cumsum([(0, 0, 0), *sizes], axis=0).tolist()
        self.slices = [list(map(slice, *limits, strict=True)) for limits in itertools.pairwise(offsets)]

    def split_inputs(self, s, a, w):
        s, a = s / self.state_units.to(s), a / self.action_units.to(s)
        return [(s[..., i], a[..., j], w[..., k]) for i, j, k in self.slices]

    def transition(self, s, a, w):
        pairs = zip(self.blocks, self.split_inputs(s, a, w), strict=True)
        parts = [block.transition(*inputs) for block, inputs in pairs if block.states]
        return torch.cat(parts, -1) * self.state_units.to(s)

    def cost(self, s, a, w):
        terms = zip(self.weights, self.blocks, self.split_inputs(s, a, w), strict=True)
        return sum(weight * block.cost(*inputs)[..., 0].to(s) for weight, block, inputs in terms)


def build_box(coordinates, unit):
    low, high, is_integer = map(np.array, zip(*coordinates, strict=True))
    units = np.where(is_integer, 1.0, unit)
    return skalp.Box(low * units, high * units, integer=is_integer.tolist()), torch.from_numpy(units)


def count_noise(block):
    return sum(getattr(distribution, "dim", 1) for distribution in block.noise)


def choose_item(rng, items):
    """Like `rng.choice`, but keeps the item's Python type."""
    return items[rng.integers(len(items))]


def draw_log_uniform(rng, low, high):
    return float(low * (high / low) ** rng.random())
