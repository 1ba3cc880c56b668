"""The generator's optima against value iteration on grids, which uses only `transition` and `cost`."""

import copy
import functools
import itertools
import math
import pickle

import numpy as np
import pytest
import torch
from scipy import sparse, stats

import skalp
from examples.benchmarks.random_mdps import generate_problem
from examples.benchmarks.random_mdps.blocks import count_noise
from examples.benchmarks.random_mdps.payoffs import FORMULAS

# For each block type: intervals per continuous state and action coordinate, and noise nodes.
RESOLUTIONS = {
    "Inventory": (32, 20, 2**10),
    "Replacement": (0, 0, 2**14),
    "Relocation": (160, 40, 1),
    "Newsvendor": (50, 100, 2**8),
    "Regulator": (280, 40, 2**5),
    "Pendulum": (48, 200, 2**3),
    "MovingThreshold": (20, 20, 2**13),
    "Setpoint": (800, 800, 1),
    "NoiseCost": (0, 0, 2**16),
    "AbsorbingState": (0, 0, 2**16),
    "TransientState": (0, 0, 2**16),
    "Deadline": (0, 0, 2**15),
}
SEEDS = range(150)


@functools.cache
def get_problem(seed, min_probability=1e-9):
    return generate_problem(seed, min_probability)


def build_noise_rule(distributions, node_count):
    """Return nodes and weights: the support of a discrete distribution, or else weighted normal scores."""
    match distributions:
        case []:
            return np.zeros((1, 1)), np.ones(1)
        case [skalp.Scenarios() as noise]:
            return np.asarray(noise.values), np.asarray(noise.probabilities)
        case [noise] if hasattr(noise, "pmf"):
            values = noise.support()[0] + np.arange(min(noise.isf(1e-15) - noise.support()[0] + 1, 100))
            return values[:, None], np.diff(noise.cdf(values + 0.1), prepend=0)
    dimension = sum(getattr(noise, "dim", 1) for noise in distributions)
    points = stats.qmc.Sobol(dimension, scramble=False).random(node_count) + 0.5 / node_count
    scores = 12 * points - 6
    weights = stats.norm.pdf(scores).prod(1)
    if hasattr(distributions[0], "cov"):
        nodes = distributions[0].mean + scores @ np.linalg.cholesky(distributions[0].cov).T
    else:
        nodes = np.stack(
            [noise.ppf(stats.norm.cdf(scores[:, i])) for i, noise in enumerate(distributions)], 1
        )
    return nodes, weights / weights.sum()


def build_interpolation(axes, points, weights):
    """Return the matrix that maps grid values to weighted sums over `points` (row, node, coordinate)."""
    shape, matrix = [len(axis) for axis in axes], 0
    positions = (points - [axis[0] for axis in axes]) / [axis[1] - axis[0] for axis in axes]
    cells = np.minimum(positions.astype(int), np.array(shape, int) - 2)
    rows = np.repeat(np.arange(len(points)), len(weights))
    for corner in itertools.product([0, 1], repeat=len(axes)):
        entries = weights * (1 - abs(positions - cells - corner)).prod(-1)
        columns = np.ravel_multi_index((cells + corner).reshape(len(rows), -1).T, shape)
        matrix += sparse.csr_array((entries.ravel(), (rows, columns)), (len(points), math.prod(shape)))
    return matrix


def run_value_iteration(block, discount, state_intervals, action_intervals, rule):
    def build_axes(coordinates, interval_count):
        counts = [high - low if is_integer else interval_count for low, high, is_integer in coordinates]
        return [np.linspace(x[0], x[1], count + 1) for x, count in zip(coordinates, counts, strict=True)]

    state_axes = build_axes(block.states, state_intervals)
    axes, (nodes, weights) = state_axes + build_axes(block.actions, action_intervals), rule
    pairs = torch.tensor(list(itertools.product(*axes)), dtype=torch.float64)
    pairs = pairs[:, None].expand(-1, len(nodes), -1)
    inputs = (*pairs.tensor_split([len(state_axes)], -1), torch.tensor(nodes).expand(len(pairs), -1, -1))
    costs = block.cost(*inputs)[..., 0].double().numpy() @ weights
    if not state_axes:
        return costs.item() / (1 - discount)
    matrix = build_interpolation(state_axes, block.transition(*inputs).numpy(), weights)
    values = np.zeros(matrix.shape[1])
    for _ in range(math.ceil(math.log(1e-13, discount))):
        values = (costs + discount * (matrix @ values)).reshape(len(values), -1).min(1)
    return (build_interpolation(state_axes, np.array([[block.initial_state]]), np.ones(1)) @ values).item()


def solve_on_grid(block, discount):
    state_intervals, action_intervals, node_count = RESOLUTIONS[type(block).__name__]
    rule = build_noise_rule(block.noise, node_count)
    return run_value_iteration(block, discount, state_intervals, action_intervals, rule)


@functools.cache
def select_variants():
    """Return one (block, discount) for each code path that SEEDS reach, with moderate probabilities."""
    variants = {}
    for mdp in (get_problem(seed, 0.05).mdp for seed in SEEDS):
        for block in mdp.blocks:
            payoff = getattr(block, "payoff", None) or getattr(block, "event", None)
            flags = [(key, value) for key, value in vars(block).items() if key.startswith("is_")]
            keys = [
                (type(block), item) for item in (*block.kinds, *flags, block.states and block.states[0][2])
            ]
            if payoff:
                family = getattr(payoff.noise[-1], "dist", payoff.noise[-1])
                keys.append((payoff.formula, type(family)))
            for key in keys:
                variants.setdefault(key, (block, mdp.discount))
    return list(dict.fromkeys(variants.values()))


@pytest.mark.parametrize("type_name", RESOLUTIONS)
def test_block_optimum_matches_value_iteration(type_name):
    variants = [variant for variant in select_variants() if type(variant[0]).__name__ == type_name]
    assert variants
    for block, discount in variants:
        assert solve_on_grid(block, discount) == pytest.approx(block.optimum, rel=0.01), vars(block)


def test_variants_cover_every_formula():
    payoffs = [vars(block).get("payoff") or vars(block).get("event") for block, _ in select_variants()]
    assert {payoff.formula for payoff in payoffs if payoff} == set(FORMULAS)


@pytest.mark.parametrize("seed", range(30))
def test_problem_is_valid_and_is_the_weighted_sum_of_its_blocks(seed):
    problem = get_problem(seed, 0.05)
    mdp = pickle.loads(pickle.dumps(copy.deepcopy(problem.mdp)))
    skalp.check_mdp(mdp)
    rng, inputs = np.random.default_rng(seed), []
    for block in problem.mdp.blocks:
        nodes = build_noise_rule(block.noise, 64)[0][:, : count_noise(block)]
        actions = [rng.integers(low, high + 1) for low, high, _ in block.actions]
        arrays = (np.tile(block.initial_state, (50, 1)), np.tile(actions, (50, 1)), rng.choice(nodes, 50))
        inputs.append([torch.tensor(array, dtype=torch.float64) for array in arrays])
    s, a, w = (torch.cat(parts, -1) for parts in zip(*inputs, strict=True))
    s, a = s * mdp.state_units, a * mdp.action_units
    terms = list(zip(mdp.weights, problem.mdp.blocks, inputs, strict=True))
    expected_cost = sum(weight * block.cost(*x)[:, 0].double() for weight, block, x in terms)
    expected_state = torch.cat([block.transition(*x) for _, block, x in terms if block.states], -1)
    assert s[0].tolist() == pytest.approx(mdp.initial_state)
    torch.testing.assert_close(mdp.cost(s, a, w), expected_cost)
    torch.testing.assert_close(mdp.transition(s, a, w), expected_state * mdp.state_units)
    assert problem.optimum == pytest.approx(sum(weight * block.optimum for weight, block, _ in terms))


def test_seed_determines_problem():
    assert generate_problem(0)[1:] == generate_problem(0)[1:] != generate_problem(1)[1:]


def test_problems_have_the_documented_mix():
    problems = [get_problem(seed, 0.05) for seed in SEEDS]
    assert 0.1 < np.mean(["smooth" in problem.kinds for problem in problems]) < 0.22
    assert 0.2 < np.mean([problem.is_enumerable for problem in problems]) < 0.5
    for mdp, optimum, _, is_enumerable in problems:
        assert mdp.state_space.dim <= 3 and mdp.action_space.dim <= 2
        assert sum(map(count_noise, mdp.blocks)) <= 4
        assert not is_enumerable or (all(mdp.state_space.integer) and all(mdp.action_space.integer))
        for weight, block in zip(mdp.weights, mdp.blocks, strict=True):
            effects = block.effects if block.actions else [block.optimum]
            assert all(0.02 <= abs(weight * effect) / optimum <= 0.5 for effect in effects)
