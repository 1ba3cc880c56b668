import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import skalp
from examples.benchmarks import coverage
from skalp._tensors import create_generator
from skalp.simulation.confidence import estimate_mean
from skalp.simulation.paths import simulate_paths
from skalp.simulation.pilot import run_pilot


def test_a_subset_of_the_coverage_benchmark_has_at_most_one_miss_per_side():
    limited_settings = [coverage.SETTINGS[name] for name in ("4 features", "max_iter=1", "max_time=1")]
    runs = [
        coverage.detect_bound_violations(*case, limited_settings[seed % 3], seed)
        for seed, case in enumerate(2 * coverage.get_reference_problems())
    ]
    assert np.sum(runs, 0).max() <= 1


@settings(max_examples=5, derandomize=True, deadline=None, database=None)
@given(st.integers(0, 499))
def test_the_bounds_of_a_random_problem_enclose_its_optimum(seed):
    _, *errors = coverage.score_random_problem(seed, max_time=2)  # Any budget must give valid bounds.
    assert max(errors) < 0.01


@pytest.mark.parametrize("sign", [1, -1])
def test_confidence_limits_hold_for_skewed_samples(sign):
    samples = sign * torch.from_numpy(np.random.default_rng(0).exponential(size=(3000, 64)))
    limits = np.array([estimate_mean(row)[2:] for row in samples])
    assert (limits[:, 0] > sign).mean() < 0.0125 and (limits[:, 1] < sign).mean() < 0.0125


def test_thinned_paths_cover_the_policys_true_cost(build_bellman):
    mdp = skalp.LinearQuadratic(1, 1, discount=0.8)
    bellman, solution = build_bellman(mdp), mdp.riccati()
    estimates = []
    for seed in range(300):
        paths = simulate_paths(
            bellman.model, lambda s: torch.from_numpy(solution.policy(s)), 128, 50, create_generator(seed)
        )
        estimates.append(paths.estimate_total(bellman.compute_slack(paths.pairs)))
    mean, error, _, upper_limit = np.array(estimates).T
    assert (upper_limit < solution.optimum).sum() <= 7
    assert mean.std() == pytest.approx(error.mean(), rel=0.15)


def test_a_value_function_that_adds_noise_is_shrunk(riccati_bellman, build_bellman):
    exact_bellman, solution = riccati_bellman
    inexact_bellman = build_bellman(exact_bellman.model.mdp, lambda s: 20 * s.square().sum(-1))

    def get_optimal_actions(s):
        return torch.from_numpy(solution.policy(s))

    states = exact_bellman.model.states.scatter(256, create_generator(0)) / 3
    probes = torch.cat([states, get_optimal_actions(states)], 1)
    assert run_pilot(
        exact_bellman, get_optimal_actions, 64, create_generator(0), probes
    ).shrinkage == pytest.approx(1)
    assert run_pilot(inexact_bellman, get_optimal_actions, 64, create_generator(0), probes).shrinkage < 0.2
