"""Selects the blocks of a problem, and weights them so that each feature changes the optimum."""

import math
from typing import NamedTuple

import numpy as np

from examples.benchmarks.random_mdps.blocks import BlockSum, choose_item, count_noise, draw_log_uniform
from examples.benchmarks.random_mdps.closed_form import (
    MovingThreshold,
    Newsvendor,
    Pendulum,
    Regulator,
    Setpoint,
)
from examples.benchmarks.random_mdps.lattice import Inventory, Relocation, Replacement
from examples.benchmarks.random_mdps.payoffs import DISTRIBUTION_KINDS, EVENT_KINDS
from examples.benchmarks.random_mdps.uncontrolled import AbsorbingState, Deadline, NoiseCost, TransientState

MIN_EFFECT, MAX_EFFECT = 0.02, 0.5
SMOOTH_TYPES = (Newsvendor, Regulator, Relocation, Pendulum)
# Repeated entries are drawn more often.
CONTROLLED_TYPES = {
    "smooth": SMOOTH_TYPES,
    "integer": (Inventory, Inventory, Replacement, Replacement, Relocation),
    "mixed": (*SMOOTH_TYPES, *[Inventory] * 4, *[MovingThreshold] * 3, Setpoint, Setpoint, Replacement),
}


class Problem(NamedTuple):
    mdp: BlockSum
    optimum: float
    kinds: tuple
    is_enumerable: bool


def generate_problem(seed, min_probability=1e-9):
    """Return a random problem. Rare probabilities are log-uniform from `min_probability` to 0.01.

    A `min_probability` from 0.01 to 0.05 is used for all of them, so that brute force can verify `optimum`.
    The kind "smooth" marks a problem with continuous coordinates only and no discontinuity.
    """
    rng = np.random.default_rng(seed)
    discount = choose_item(rng, [0.7, 0.8, 0.85, 0.9, 0.95])
    category = str(rng.choice(list(CONTROLLED_TYPES), p=[0.15, 0.3, 0.55]))
    controlled, uncontrolled = draw_blocks(rng, discount, category, min_probability)
    blocks, cost_unit = controlled + uncontrolled, draw_log_uniform(rng, 1e-2, 1e5)
    signs = rng.choice([-1, 1], len(uncontrolled))
    weights = [float(cost_unit * weight) for weight in draw_weights(rng, controlled, uncontrolled, signs)]
    mdp = BlockSum(blocks, weights, discount, unit=choose_item(rng, [1, 1, 2**-7, 100, 1000]))
    optimum = sum(weight * block.optimum for weight, block in zip(weights, blocks, strict=True))

    kinds = {kind for block in blocks for kind in block.kinds}
    for sign, block in zip(signs, uncontrolled, strict=True):
        if block.kinds[-1] in (*EVENT_KINDS, "correlated_normals", "tail_cost"):
            kinds.add("rare_cost" if sign > 0 else "rare_reward")
    if category == "smooth":
        kinds.add("smooth")
    if category != "smooth" or "nonconvex" in kinds:
        kinds.discard("convex")
    coordinates = [x for block in blocks for x in (*block.states, *block.actions)]
    pair_count = math.prod(
        high - low + 1 if is_integer else math.inf for low, high, is_integer in coordinates
    )
    return Problem(mdp, float(optimum), tuple(sorted(kinds)), pair_count <= 10**6)


def draw_blocks(rng, discount, category, min_probability):
    """Return the controlled blocks and the uncontrolled blocks."""
    is_smooth = category == "smooth"

    def build_block(block_type, option):
        probability = draw_log_uniform(rng, min_probability, max(min_probability, 0.01))
        return block_type(rng, discount, probability, option)

    def draw_controlled(block_type):
        while True:
            block = build_block(block_type, category == "integer")
            # The margins leave a feasible range for the weights of the other blocks.
            if all(0.06 < abs(effect / block.optimum) < 0.42 for effect in block.effects):
                return block

    def draw_uncontrolled(event_kinds, payoff_kinds):
        if is_smooth:
            return build_block(NoiseCost, choose_item(rng, payoff_kinds))
        block_type = choose_item(rng, [*[NoiseCost] * 5, AbsorbingState, *[TransientState] * 2, Deadline])
        is_event = block_type is not NoiseCost or rng.random() < 0.55
        if is_event or len(payoff_kinds) == 1:
            return build_block(block_type, choose_item(rng, event_kinds))
        return build_block(NoiseCost, choose_item(rng, [*payoff_kinds, "rounding"]))

    def is_within_limits(blocks):
        return sum(len(block.states) for block in blocks) <= 3 and sum(map(count_noise, blocks)) <= 4

    # A multivariate normal is drawn only as the entire noise.
    is_correlated, controlled_count = rng.random() < 0.08, choose_item(rng, [1, 1, 2])
    while True:
        types = [choose_item(rng, CONTROLLED_TYPES[category]) for _ in range(controlled_count)]
        if is_correlated and not {*types} <= {Relocation, Pendulum, Setpoint}:
            continue
        controlled = [draw_controlled(block_type) for block_type in types]
        if is_correlated:
            uncontrolled = [draw_uncontrolled(["correlated_normals"], ["correlated_product"])]
            if is_within_limits(controlled + uncontrolled) and not any(b.noise for b in controlled):
                return controlled, uncontrolled
        elif is_within_limits(controlled):
            uncontrolled, count = [], rng.integers(1, 4) - is_smooth
            for _ in range(3 * count):
                block = draw_uncontrolled(EVENT_KINDS, [*DISTRIBUTION_KINDS, "tail_cost", "tail_cost"])
                if len(uncontrolled) < count and is_within_limits([*controlled, *uncontrolled, block]):
                    uncontrolled.append(block)
            return controlled, uncontrolled


def draw_weights(rng, controlled, uncontrolled, signs):
    """Return weights for which each effect is from MIN_EFFECT to MAX_EFFECT of a positive optimum."""
    weights = [1 / len(controlled) / block.optimum for block in controlled]
    effects = [w * effect for w, block in zip(weights, controlled, strict=True) for effect in block.effects]
    while True:
        fractions = signs * [draw_log_uniform(rng, 0.01, 0.7) for _ in uncontrolled]
        optimum = 1 + fractions.sum()
        if all(MIN_EFFECT * optimum <= abs(x) <= MAX_EFFECT * optimum for x in (*effects, *fractions)):
            return weights + [x / block.optimum for x, block in zip(fractions, uncontrolled, strict=True)]
