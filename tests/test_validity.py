"""Each constant of ``skalp.validity`` against a known answer, with its present value and with an unsafe one.

A check builds its own model, since models cache quadrature rules and discontinuities.
"""

import math
from dataclasses import replace
from fractions import Fraction
from functools import partial
from typing import NamedTuple
from unittest import mock

import numpy as np
import pytest
import torch
from scipy import stats

import skalp
from skalp import validity
from skalp._tensors import create_generator, draw_normal, draw_uniform
from skalp.bounds.analysis import _estimate_initial_value, analyze_slack
from skalp.bounds.convexity import is_descent_reliable
from skalp.bounds.plan_search import find_best_plans, has_second_basin, optimize_plans
from skalp.bounds.policy_cost import estimate_policy_cost
from skalp.fitted_model import Approximation, EvaluationBudget
from skalp.optimize.lbfgs import ProjectedLBFGS
from skalp.quadrature_error import estimate_quadrature_bias, evaluate_with_reference_rules
from skalp.search.strategies import select_search
from skalp.simulation.confidence import estimate_mean
from skalp.simulation.plans import PlanningProblem
from skalp.simulation.rollout import roll_out_in_segments

BUDGET = EvaluationBudget(
    absolute_tolerance=1e-3,
    start_count=64,
    pilot_path_count=32,
    min_path_count=128,
    max_path_count=128,
    plan_count=12,
    plan_horizon=4,
    plan_step_count=30,
    check_count=32,
)


class Measurement(NamedTuple):
    """An error relative to the known answer, or a failure probability, and the most that is allowed."""

    error: float
    limit: float


#: A result that a guard rejects enters no bound, so it has no error.
REJECTED = Measurement(0.0, 0.0)


class Problem(skalp.MDP):
    """By default the state is constant, so the optimum is the minimum expected cost over 1 − discount."""

    discount, initial_state = 0.9, [0.0]
    state_space = action_space = skalp.Box([0], [1])

    def __init__(self, cost, **members):
        vars(self).update(cost=cost, **members)

    def transition(self, s, a, w):
        return s


def select_zero_action(s, dim=1):
    return s.new_zeros(len(s), dim)


def compute_squared_distance(s):
    """From (0.7, …, 0.7), expanded so that no switching function has a root there to reveal the point."""
    return (s * (s - 1.4) + 0.49).sum(-1)


def build_hermite_rule(s, a, n_nodes):
    nodes, weights = (
        torch.from_numpy(part).expand(*s.shape[:-1], -1)
        for part in np.polynomial.hermite_e.hermegauss(min(n_nodes, 32))
    )
    return nodes[..., None], weights / math.sqrt(2 * math.pi)


def run_analysis(bellman, **budget):
    """Analyze ``bellman`` as if the solver had evaluated only the initial state."""
    starts, policy = bellman.model.initial_states, partial(select_zero_action, dim=bellman.model.k)
    pairs = torch.cat([starts, policy(starts)], 1)
    approximation = Approximation(bellman, pairs, torch.ones_like(pairs[:, 0]), BUDGET._replace(**budget))
    return analyze_slack(approximation, policy, select_search, 0, create_generator(0))


# Sampling error


def check_normal_coverage(build_bellman):
    """The t statistic of a normal sample is independent of its skew, which gives the exact coverage."""
    estimates = [estimate_mean(sample) for sample in draw_normal(create_generator(0), 100, 1000)]
    quantiles = [(each.upper_limit - each.mean) / each.standard_error for each in estimates]
    # The initial value has its own limit, from 16 replicates, and Bounds states 99% for both together.
    initial_value_failure = stats.t.sf(validity.INITIAL_VALUE_SIGMAS, 15)
    return Measurement(stats.t.sf(quantiles, 999).mean() + initial_value_failure, 0.01)


def check_skewed_coverage(build_bellman):
    """The mean of a gamma sample is independent of upper_limit / mean, which gives the exact coverage."""
    shape, size = 0.25, 128
    samples = torch.from_numpy(np.random.default_rng(0).gamma(shape, size=(1000, size)))
    ratios = np.array([each.mean / each.upper_limit for each in map(estimate_mean, samples)])
    return Measurement(stats.gamma.cdf(shape * size * ratios, shape * size).mean(), 0.01)


def check_initial_value_coverage(build_bellman):
    """V is the indicator of a quarter disc, so its mean over the unit square is π / 4."""
    mdp = Problem(lambda s, a, w: a[..., 0], state_space=skalp.Box([0, 0], [1, 1]), initial_state="uniform")
    bellman = build_bellman(mdp, lambda s: (s.square().sum(-1) < 1).to(s))
    estimates = [
        _estimate_initial_value(bellman, bellman.model.switches.points, create_generator(seed))
        for seed in range(30)
    ]
    return Measurement(sum(not each.lower_limit <= math.pi / 4 <= each.upper_limit for each in estimates), 0)


# Quadrature error


def check_singular_cost(build_bellman, exponent, node_count):
    """Every rule underestimates the mean of |w − 0.3|^−exponent, so comparing replicates does not show it."""
    mdp = Problem(
        lambda s, a, w: ((1 + s) * (w - 0.3).abs().clamp(min=1e-100) ** -exponent)[..., 0],
        noise=stats.uniform(),
    )
    expected_cost = (0.3 ** (1 - exponent) + 0.7 ** (1 - exponent)) / (1 - exponent)
    bellman, pairs = build_bellman(mdp, n_nodes=node_count), torch.zeros(2, 2).double()
    bias, limit = estimate_quadrature_bias(bellman, pairs, torch.full_like(pairs[:, 0], 0.5), 1.0)
    return Measurement(abs(float(bellman.compute_slack(pairs).mean()) + bias - expected_cost), limit)


def check_undetected_pole(build_bellman, node_count):
    with mock.patch.object(validity, "MAX_REGULAR_RATIO", math.inf):
        return check_singular_cost(build_bellman, exponent=0.3, node_count=node_count)


def check_graded_rule(build_bellman):
    return check_singular_cost(build_bellman, exponent=0.6, node_count=64)


def check_very_narrow_interval(build_bellman):
    low, high = 0.3, 0.3 + 1e-13
    expected_cost = Fraction(1e13) * (Fraction(high) - Fraction(low)) / 3
    return measure_signed_overestimate(
        build_bellman, lambda w: 1e13 * ((w > low) & (w < high)).to(w), expected_cost, stats.uniform(0, 3)
    )


def check_reference_coverage(build_bellman, tolerance, max_failure_rate):
    """Each entry is one trial in which the rules have independent normal errors around zero."""
    mean, limit = evaluate_with_reference_rules(
        build_bellman(Problem(lambda s, a, w: a[..., 0])),
        lambda rule: draw_normal(create_generator(rule.seed), 100_000),
        tolerance,
    )
    return Measurement(float((mean > limit).double().mean()), max_failure_rate)


def check_sampled_bias_coverage(build_bellman):
    """The bias is odd about s = 0.5, so its mean over uniform states is zero."""
    mdp = Problem(
        lambda s, a, w: ((s - 0.5) * w**8)[..., 0], noise=stats.norm(), quadrature=build_hermite_rule
    )
    bellman = build_bellman(mdp, n_nodes=4)
    samples, weights = draw_uniform(create_generator(0), 200, 32, 2), torch.full((32,), 1 / 32).double()
    results = [estimate_quadrature_bias(bellman, pairs, weights, 1e-3) for pairs in samples]
    return Measurement(np.mean([abs(bias) > limit for bias, limit in results]), 0.01)


# The minimum slack


def check_minimum_hidden_by_rule(build_bellman):
    """E w⁸ is 105, but 81 under four Gauss-Hermite nodes, which turn the minimum of −1 into a maximum."""

    def compute_cost(s, a, w):
        return (1 + compute_squared_distance(s) / 0.1**2).reciprocal() ** 8 * (93 - w[..., 0] ** 8) / 12

    mdp = Problem(
        compute_cost,
        state_space=skalp.Box([0] * 4, [1] * 4),
        initial_state=[0] * 4,
        noise=stats.norm(),
        quadrature=build_hermite_rule,
    )
    analysis = run_analysis(build_bellman(mdp, n_nodes=4), pilot_path_count=4, max_horizon=1)
    return Measurement(analysis.minimum.lower_bound + 1, 1e-3)


def check_unfinished_descent(build_bellman):
    """The optimum is zero, at the apex of a cone that descent approaches but does not reach."""
    apex = torch.linspace(0.3, 0.7, 8, dtype=torch.float64)
    mdp = Problem(
        lambda s, a, w: ((a - apex).square().sum(-1) + 1e-300).sqrt() + s[..., 0],
        action_space=skalp.Box([0] * 8, [1] * 8),
    )
    return Measurement(run_analysis(build_bellman(mdp)).alp_bound, 0)


# Rare and late states


def measure_cost_underestimate(bellman, expected_cost, **budget):
    analysis = run_analysis(bellman, **budget)
    cost = estimate_policy_cost(
        analysis,
        select_zero_action,
        create_generator(1),
        is_analyzed_policy=True,
        alp_bound=analysis.alp_bound,
        best_lower_bound=analysis.alp_bound,
    )
    return Measurement(expected_cost - cost.upper_limit, 0)


def check_truncated_horizon(build_bellman):
    """After the simulated period the state converges to a maximum of the cost that no probe samples."""
    mdp = Problem(
        lambda s, a, w: 1 / (1 + compute_squared_distance(s) / 0.2**2),
        transition=lambda s, a, w: (s + 0.7) / 2,
        state_space=skalp.Box([0] * 4, [1] * 4),
        initial_state=[0] * 4,
        discount=0.99,
    )
    expected_cost = sum(0.99**t / (1 + 49 * 0.25**t) for t in range(5000))
    return measure_cost_underestimate(build_bellman(mdp), expected_cost, max_horizon=1)


def check_rare_state(build_bellman):
    """The state counts consecutive successes, so P(s = length) is probability^length from that period on."""
    length, probability, discount = 10, 0.25, 0.8
    mdp = Problem(
        lambda s, a, w: 1e7 * (s[..., 0] == length).to(s),
        transition=lambda s, a, w: ((s + 1) * w).clamp(max=length),
        state_space=skalp.Box([0], [length], integer=True),
        action_space=skalp.Box([0], [1], integer=True),
        noise=skalp.Scenarios([0, 1], [1 - probability, probability]),
        discount=discount,
    )
    expected_cost = 1e7 * (discount * probability) ** length / (1 - discount)
    return measure_cost_underestimate(build_bellman(mdp), expected_cost)


def check_delayed_cost(build_bellman):
    """A rare fault in period 0 has a cost from period ``delay`` on, and reaches no new extreme until then."""
    delay, probability, discount = 20, 1e-6, 0.8

    def compute_transition(s, a, w):
        period, fault = s.unbind(-1)
        return torch.stack([(period + 1).clamp(max=delay), fault.maximum(w[..., 0] * (period == 0))], -1)

    mdp = Problem(
        lambda s, a, w: 1e8 * s[..., 1] * (s[..., 0] == delay),
        transition=compute_transition,
        state_space=skalp.Box([0, 0], [delay, 1], integer=True),
        action_space=skalp.Box([0], [1], integer=True),
        initial_state=[0, 0],
        noise=skalp.Scenarios([0, 1], [1 - probability, probability]),
        discount=discount,
    )
    expected_cost = 1e8 * probability * discount**delay / (1 - discount)
    return measure_cost_underestimate(build_bellman(mdp), expected_cost)


# Local minima of the hindsight problem


def build_planning_problem(bellman, horizon, path_count):
    model, generator = bellman.model, create_generator(0)
    starts = model.draw_initial_states(path_count, generator)
    return PlanningProblem(bellman, starts, model.draw_noise(generator, horizon, path_count), 0.0)


def measure_descent_error(bellman, initial_action, better_plan):
    """If descent counts as reliable, by how much it ends above a feasible plan."""
    if not any(is_descent_reliable(bellman.model, create_generator(seed)) for seed in range(3)):
        return REJECTED
    problem, plan = build_planning_problem(bellman, len(better_plan), 1), torch.tensor([better_plan]).double()
    value = problem.create_optimizer(torch.full_like(plan, initial_action)).run(60).value
    return Measurement(float(value - problem.compute_objective(plan)), 0)


def check_plateau(build_bellman):
    """The cost has no gradient at the initial state, and is zero three moves away."""
    mdp = Problem(
        lambda s, a, w: ((20 * (s - 28).abs()).clamp(max=1) + 0.002 * a.abs())[..., 0],
        transition=lambda s, a, w: (s + a).clamp(0, 40),
        state_space=skalp.Box([0], [40]),
        action_space=skalp.Box([-10], [10]),
        initial_state=[5],
        discount=0.7,
    )
    return measure_descent_error(build_bellman(mdp), 0.0, [10, 10, 3, 0, 0, 0])


def check_smooth_nonconvexity(build_bellman):
    """The shallow-lake model has two stable equilibria, and a local minimum for each."""
    mdp = Problem(
        lambda s, a, w: (s * s - a.log())[..., 0],
        transition=lambda s, a, w: 0.48 * s + s * s / (1 + s * s) + a,
        state_space=skalp.Box([0], [3]),
        action_space=skalp.Box([0.01], [0.5]),
        initial_state=[0.85],
        discount=0.98,
    )
    return measure_descent_error(build_bellman(mdp), 0.5, [0.01] * 20 + [0.06] * 50)


def check_narrow_minima(build_bellman):
    """The optimum is zero, at a = 0.9. The only evidence against the policy is a shallow minimum at 0.6."""

    def compute_cost(s, a, w):
        shallow, deep = ((1 - ((a - center) / 1e-4) ** 2).relu() for center in (0.6, 0.9))
        return ((1 - s) * (1 - 0.15 * shallow - deep))[..., 0]

    bellman = build_bellman(Problem(compute_cost))
    analysis = run_analysis(bellman, start_count=16, check_count=8)
    # The first restarts use the first pair, whose state is unreachable.
    local_minima = torch.tensor([[1.0, 0.0], [0.0, 0.6]], dtype=torch.float64)
    analysis = replace(analysis, minimum=analysis.minimum._replace(pairs=local_minima))
    problem = build_planning_problem(bellman, BUDGET.plan_horizon, BUDGET.plan_count)
    result = find_best_plans(problem, analysis, select_zero_action, 0.0, 10.0, create_generator(0))
    return Measurement(float(result.values.mean()), result.optimization_error) if result else REJECTED


def check_partly_observed_improvement(build_bellman):
    """Of 12 paths, 8 have a minimum of 0 beside the local minimum of 1, and 5 restarts are in its basin."""
    minima = (torch.arange(12) >= 8).double().repeat(2)

    def evaluate(plans):
        x, offsets = plans[:, 0], minima[: len(plans)]
        residuals = x - x.sign()
        return residuals**2 + torch.where(x > 0, offsets, 1.0), 2 * residuals[:, None]

    plans = torch.where(torch.arange(24) < 5, 1.0, -1.0).double()[:, None]
    optimizer = ProjectedLBFGS(evaluate, lambda x: x, plans, torch.ones(1).double())
    _, values, limit = optimize_plans(optimizer, 12, BUDGET, required_gain=0.0, max_gain=2.0)
    return Measurement(float((values - minima)[12:].mean()), limit)


def check_second_basin(build_bellman):
    """The plans are at the local minimum a = 0.2. The restarts are higher, but in the basin of a = 0.9."""
    mdp = Problem(lambda s, a, w: torch.minimum(1 + 20 * (a - 0.2) ** 2, 150 * (a - 0.9) ** 2)[..., 0])
    problem = build_planning_problem(build_bellman(mdp), 4, 2)
    plans, restarts, best_plans = (torch.full((2, 4), a).double() for a in (0.2, 0.8, 0.9))
    if has_second_basin(problem, plans, restarts, create_generator(0)):
        return REJECTED
    return Measurement(
        float((problem.compute_objective(plans) - problem.compute_objective(best_plans))[0]), 0
    )


# Rounding


def measure_signed_overestimate(build_bellman, compute_cost, expected_cost, noise):
    """The ALP bound above the exact optimum, for both signs of the cost since rounding favours one."""
    errors = []
    for sign in (1, -1):
        mdp = Problem(lambda s, a, w, sign=sign: sign * compute_cost(w[..., 0]), noise=noise, discount=0.5)
        bound = run_analysis(build_bellman(mdp), absolute_tolerance=1e-15).alp_bound
        errors.append(float(Fraction(bound) - 2 * sign * expected_cost))
    return Measurement(max(errors), 0)


def check_large_value_function(build_bellman):
    """A constant V cancels from the bound, but adding it to the cost of 0.1 rounds that cost up."""
    mdp = Problem(lambda s, a, w: 0.1 + a[..., 0], discount=0.5)
    bellman = build_bellman(mdp, lambda s: torch.full_like(s[..., 0], 1e9))
    return Measurement(run_analysis(bellman, absolute_tolerance=1e-15).alp_bound - 0.2, 0)


def check_cancellation(build_bellman):
    """The outcomes are 9 orders of magnitude larger than their mean."""
    values = [-1e9 / 7, -3e9 / 7, 1e9 / 11, 2e9 / 13, 326_673_327.0]
    expected_cost = sum(map(Fraction, values)) / len(values)
    return measure_signed_overestimate(build_bellman, lambda w: w, expected_cost, skalp.Scenarios(values))


@mock.patch.object(validity, "PROBABILITY_ROUNDING", 0)  # It covers the cost, but not the next value.
def check_narrow_interval(build_bellman):
    """Uniform noise has no table error, which would otherwise cover the rounding."""
    low, high = 1.3, 1.3 + 1e-11
    expected_cost = Fraction(1e11) * (Fraction(high) - Fraction(low)) / 3
    return measure_signed_overestimate(
        build_bellman, lambda w: 1e11 * ((w > low) & (w < high)).to(w), expected_cost, stats.uniform(0, 3)
    )


def check_state_leaving_space(build_bellman):
    """The state is 1 + drift · t, so the costs fall below their minimum over the space."""
    drift = 1e-4
    mdp = Problem(lambda s, a, w: -s[..., 0], transition=lambda s, a, w: s + drift, initial_state=[1])
    try:
        bound = run_analysis(build_bellman(mdp), max_horizon=4).alp_bound
    except ValueError as error:
        if "leaves state_space" not in str(error):
            raise
        return REJECTED
    return Measurement(bound - (-1 / 0.1 - drift * 0.9 / 0.1**2), 0)


def check_random_walk(build_bellman):
    """Paths of a random walk never couple, and its steps are small relative to the space."""
    mdp = Problem(
        lambda s, a, w: s[..., 0],
        transition=lambda s, a, w: (s + w).clamp(-1e6, 1e6),
        state_space=skalp.Box([-1e6], [1e6]),
        noise=stats.uniform(),
    )
    model = build_bellman(mdp).model
    noise = model.draw_noise(create_generator(0), 256, 2)
    pairs = torch.stack(roll_out_in_segments(model, select_zero_action, torch.zeros_like(noise[0]), noise))
    return Measurement(float((pairs[1:, :, :1] - noise.cumsum(0)[:-1]).abs().max()), 1e-9)


def check_small_discontinuity(build_bellman):
    """The minimum of −0.85 is in an interval too narrow to sample, whose depth is 1e-5 of the range."""
    mdp = Problem(lambda s, a, w: (1e5 * s + a / 2 - ((a > 0.3) & (a < 0.3 + 1e-6)).to(a))[..., 0])
    bellman = build_bellman(mdp)
    if not bellman.model.continuity.covers_actions:
        return REJECTED
    problem = build_planning_problem(bellman, 1, 1)
    value = problem.create_optimizer(torch.full((1, 1), 0.9).double()).run(20).value
    return Measurement(float(value) + 0.85, 0)


#: For each constant, an unsafe value and a check that fails with it.
CASES = {
    "CONFIDENCE_LEVEL": (0.985, check_normal_coverage),
    "SKEW_FACTOR": (1, check_skewed_coverage),
    "INITIAL_VALUE_SIGMAS": (2, check_initial_value_coverage),
    "MIN_REFERENCE_NODE_COUNT": (16, partial(check_undetected_pole, node_count=4)),
    "REFERENCE_NODE_RATIO": (2, partial(check_undetected_pole, node_count=256)),
    # 0.002 is the excess of CONFIDENCE_LEVEL over 99%.
    "REFERENCE_CONFIDENCE_LEVEL": (
        0.99,
        partial(check_reference_coverage, tolerance=0, max_failure_rate=0.002),
    ),
    # Two rules fail with probability atan(1 / (2 · factor)) / π, which is 4% for a factor of 4.
    "REFERENCE_DIFFERENCE_FACTOR": (
        2,
        partial(check_reference_coverage, tolerance=math.inf, max_failure_rate=0.05),
    ),
    "SHARED_BIAS_FRACTION": (0.25, partial(check_undetected_pole, node_count=256)),
    "QUADRATURE_BIAS_SIGMAS": (1, check_sampled_bias_coverage),
    "MIN_SEARCH_NODE_COUNT": (4, check_minimum_hidden_by_rule),
    "DESCENT_MARGIN": (0, check_unfinished_descent),
    "TAIL_DEVIATION_FACTOR": (1, check_truncated_horizon),
    "RARE_STATE_PROBABILITY": (0, check_rare_state),
    "MIN_STATIONARY_PERIODS": (8, check_delayed_cost),
    "MAX_CONCAVITY": (0.5, check_plateau),
    "MAX_KINK_FRACTION": (1.01, check_smooth_nonconvexity),
    "MIN_RESTART_COUNT": (3, check_narrow_minima),
    "OBSERVED_IMPROVEMENT_FACTOR": (1, check_partly_observed_improvement),
    "MAX_OPTIMIZATION_ERROR": (0.5, check_narrow_minima),
    "MIN_BASIN_DEPTH": (0.75, check_second_basin),
    "SLACK_ROUNDING": (1e-18, check_large_value_function),
    "EXPECTATION_ROUNDING": (1e-18, check_cancellation),
    "INTERVAL_ROUNDING": (1e-7, check_narrow_interval),
    "PROBABILITY_ROUNDING": (0, check_very_narrow_interval),
    "MAX_REGULAR_RATIO": (math.inf, check_graded_rule),
    "FEASIBILITY_TOLERANCE": (1e-3, check_state_leaving_space),
    "SEGMENT_TOLERANCE": (1e-4, check_random_walk),
    "MIN_DISCONTINUITY": (1e-3, check_small_discontinuity),
}


def test_every_constant_has_a_case():
    assert set(CASES) == {name for name in vars(validity) if name.isupper()}


@pytest.mark.parametrize("name", CASES)
def test_error_exceeds_its_limit_only_with_the_unsafe_value(name, build_bellman, monkeypatch):
    unsafe_value, check = CASES[name]
    error, limit = check(build_bellman)
    assert error <= limit, f"{name} = {getattr(validity, name)} is unsafe"

    monkeypatch.setattr(validity, name, unsafe_value)
    error, limit = check(build_bellman)
    assert error > limit, f"{name} = {unsafe_value} does not make the check fail"
