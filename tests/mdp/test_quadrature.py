"""Expectations over discontinuities and rare events, against closed forms."""

import numpy as np
import pytest
import torch
from scipy import special, stats
from skalp.bounds.reference import replicate_reference

import skalp
from skalp._tensors import compute_gradient, create_generator
from skalp.mdp.check import build_checked_model

UNIFORM, NORMAL, GAMMA = stats.uniform(), stats.norm(), stats.gamma(4)
STATES = np.array([0.0, 0.137, 0.5, 1.0])
HISTORY = np.random.default_rng(0).gamma(4, size=20_000)
ROWS = np.random.default_rng(0).normal(size=(3000, 2))
CORRELATED = stats.multivariate_normal([0, 0], [[1, 0.6], [0.6, 1]])


class OneCost(skalp.MDP):
    discount = 0.5
    state_space = action_space = skalp.Box([0], [1])
    initial_state = [0]

    def __init__(self, noise, function):
        self.noise, self.function = noise, function

    def transition(self, s, a, w):
        return s

    def cost(self, s, a, w):
        return self.function(s[..., 0], *w.unbind(-1)).to(s)


def apply_numpy_threshold(s, w):
    return torch.from_numpy(np.where(w.detach().numpy() > 4, 1.0, 0.0))


def apply_masked_threshold(s, w):
    costs, is_large = torch.zeros_like(w), w > 1
    costs[is_large] = ((w[is_large] - 1.5 - s[is_large]).abs() < 1e-5).to(w)
    return costs


def sum_rounded_gamma(s):
    counts = np.arange(100)
    return np.diff(GAMMA.cdf(np.arange(101) - 0.5)) @ (counts[:, None] * (counts[:, None] > 10 * s))


#: The noise, a function of the state and of each noise coordinate, and its mean as a function of the state.
CASES = {
    "narrow interval": (UNIFORM, lambda s, u: (u >= 0.3) & (u < 0.3 + 1e-8), lambda s: 1e-8),
    "interval by abs": (NORMAL, lambda s, z: (z - s).abs() < 1e-5, lambda s: 2e-5 * NORMAL.pdf(s)),
    "interval by square": (UNIFORM, lambda s, u: (u - 0.3) ** 2 < 1e-10, lambda s: 2e-5),
    "interval by product": (UNIFORM, lambda s, u: (u - 0.3) * (u - 0.3001) < 0, lambda s: 1e-4),
    "interval by floor": (UNIFORM, lambda s, u: (1e4 * u).floor() == 7777, lambda s: 1e-4),
    "end of the support": (UNIFORM, lambda s, u: u < 1e-12 * (1 + s), lambda s: 1e-12 * (1 + s)),
    "probability by floor": (UNIFORM, lambda s, u: (u + 1e-6 * (1 + s)).floor(), lambda s: 1e-6 * (1 + s)),
    "probability by cast": (UNIFORM, lambda s, u: (u + 1e-6).long(), lambda s: 1e-6),
    "bins": (
        UNIFORM,
        lambda s, u: torch.bucketize(u.clone(), u.new_tensor([0.5, 0.5001])) == 1,
        lambda s: 1e-4,
    ),
    "normal tail": (NORMAL, lambda s, z: z > 6 + s, lambda s: NORMAL.sf(6 + s)),
    "nonlinear threshold": (GAMMA, lambda s, x: x.log() > 2 + s, lambda s: GAMMA.sf(np.exp(2 + s))),
    "rounding": (GAMMA, lambda s, x: x.round() * (x.round() > 10 * s), sum_rounded_gamma),
    "heavy tail": (stats.pareto(1.5), lambda s, x: (x - 1e6).relu(), lambda s: 2e-3),
    "threshold on a history": (
        skalp.Scenarios(HISTORY),
        lambda s, x: x > 12 + s,
        lambda s: (HISTORY[:, None] > 12 + s).mean(0),
    ),
    "fractional loc": (stats.poisson(3, loc=0.1), lambda s, x: x, lambda s: 3.1),
    "empty bins": (
        stats.rv_histogram(([30, 0, 1], [0, 1, 59, 60]), density=False),
        lambda s, x: x,
        lambda s: 74.5 / 31,
    ),
    "rare atom": (
        [GAMMA, stats.bernoulli(1e-9), NORMAL],
        lambda s, x, b, z: x * b + 1e-9 * z,
        lambda s: 4e-9,
    ),
    "joint event": (
        [UNIFORM, GAMMA, NORMAL, UNIFORM],
        lambda s, u, x, z, v: (u < 1e-4) * (z > 4) * x * v,
        lambda s: 2e-4 * NORMAL.sf(4),
    ),
    "one of many": (
        [UNIFORM] * 30,
        lambda s, *u: sum(u) + 1e9 * (u[17] < 1e-9 * (1 + s)),
        lambda s: 16 + s,
    ),
    "parabola": (UNIFORM, lambda s, u: u * (0.7 - u) > 0.12, lambda s: 0.1),
    "inverse cdf": (UNIFORM, lambda s, u: -(1 - u).log(), lambda s: 1),
    "NumPy": (NORMAL, apply_numpy_threshold, lambda s: NORMAL.sf(4)),
    "boolean mask": (NORMAL, apply_masked_threshold, lambda s: 2e-5 * NORMAL.pdf(1.5 + s)),
    "mixture": (
        stats.Mixture([stats.Normal(), stats.Normal(mu=50, sigma=0.01)], weights=[1 - 1e-7, 1e-7]),
        lambda s, x: x * (x > 20),
        lambda s: 5e-6,
    ),
}
#: The same, for cases in which only the reference rule is expected to be accurate.
HARD_CASES = {
    "corner of a sum": ([UNIFORM] * 2, lambda s, u, v: u + v > 1.999, lambda s: 5e-7),
    "tail of a sum": ([NORMAL] * 2, lambda s, y, z: y - z > 7 + s, lambda s: NORMAL.sf((7 + s) / 2**0.5)),
    "correlated tail": (CORRELATED, lambda s, y, z: z > 5, lambda s: NORMAL.sf(5)),
    "moving tail": (
        GAMMA,
        lambda s, x: (x - 20 - s).relu(),
        lambda s: 4 * stats.gamma.sf(20 + s, 5) - (20 + s) * GAMMA.sf(20 + s),
    ),
    "smooth spike": (UNIFORM, lambda s, u: (-(((u - 0.3) / 1e-5) ** 2)).exp(), lambda s: 1e-5 * np.pi**0.5),
    "sum of many": ([stats.expon()] * 6, lambda s, *x: sum(x) > 10, lambda s: special.gammaincc(6, 10)),
    "tail among many": (
        [GAMMA] * 12,
        lambda s, *x: sum(x) + 1e7 * (x[5] - 25).relu(),
        lambda s: 48 + 1e7 * (4 * stats.gamma.sf(25, 5) - 25 * GAMMA.sf(25)),
    ),
    "tail of four": ([GAMMA] * 4, lambda s, *x: sum(x) > 32, lambda s: special.gammaincc(16, 32)),
    "disc": (
        [NORMAL] * 2,
        lambda s, y, z: (y - 1) ** 2 + (z - 0.5) ** 2 < 1e-4,
        lambda s: stats.ncx2.cdf(1e-4, 2, 1.25),
    ),
    "one row": (skalp.Scenarios(ROWS), lambda s, x, y: x == ROWS[5, 0], lambda s: 1 / len(ROWS)),
    "discrete choice": (
        [stats.gumbel_r()] * 3,
        lambda s, *g: torch.stack([g[0] - 3 * s, g[1], g[2]], -1).argmax(-1) == 0,
        lambda s: 1 / (1 + 2 * np.exp(3 * s)),
    ),
}


def build_model(noise, function, kind=OneCost):
    pairs = torch.tensor(np.column_stack([STATES, 0 * STATES]))
    return build_checked_model(kind(noise, function)), pairs


@pytest.mark.filterwarnings("ignore:cost or transition takes data out of torch")
@pytest.mark.parametrize("name", CASES)
def test_small_and_reference_rules_give_the_closed_form(name):
    noise, function, compute_mean = CASES[name]
    model, pairs = build_model(noise, function)
    np.testing.assert_allclose(model.compute_outcomes(pairs, 16).cost, compute_mean(STATES), rtol=2e-3)
    np.testing.assert_allclose(
        model.compute_outcomes(pairs, 16, seed=0).cost, compute_mean(STATES), rtol=1e-4
    )


@pytest.mark.parametrize("name", HARD_CASES)
def test_the_error_limit_of_the_reference_covers_the_closed_form(build_bellman, name):
    noise, function, compute_mean = HARD_CASES[name]
    bellman, expected = build_bellman(OneCost(noise, function)), compute_mean(STATES)
    pairs = torch.tensor(np.column_stack([STATES, 0 * STATES]))
    mean, error = replicate_reference(bellman, lambda rule: rule.compute_slack(pairs), 0.0)
    error = error + (bellman.with_quadrature(64).compute_slack(pairs) - mean).abs()
    np.testing.assert_allclose(mean, expected, rtol=0.15)
    assert (np.abs(mean.numpy() - expected) <= error.numpy() + 1e-5 * expected).all()


def test_the_gradient_includes_the_probability_that_crosses_a_moving_threshold():
    model, pairs = build_model(GAMMA, lambda s, x: x * (x > 2 + 3 * s))
    slope = compute_gradient(model.compute_outcomes(pairs.requires_grad_(), 32).cost, pairs)[:, 0]
    np.testing.assert_allclose(slope, -3 * (2 + 3 * STATES) * GAMMA.pdf(2 + 3 * STATES), rtol=1e-3)


def test_importance_samples_reach_a_rare_event_with_its_probability():
    class Breakdown(OneCost):
        def transition(self, s, a, w):
            return torch.where(w[..., :1] < 1e-9 * (1 + s), 1, w[..., 1:].sigmoid() / 2)

    model, pairs = build_model([UNIFORM, NORMAL], lambda s, u, z: s, Breakdown)
    noise, ratios = model.transition_quadrature.sample_noise(pairs, 20_000, create_generator(0))
    is_event = noise[..., 0] < 1e-9 * (1 + pairs[:, :1])
    np.testing.assert_allclose((ratios * is_event).mean(1), 1e-9 * (1 + STATES), rtol=0.1)


def test_importance_samples_at_pairs_whose_threshold_lies_outside_the_support():
    class Overflow(skalp.MDP):
        discount, initial_state, noise = 0.9, [0], stats.uniform()
        state_space, action_space = skalp.Box([0], [5]), skalp.Box([0], [1])

        def transition(self, s, a, w):
            return torch.where(w > s, 1.0, 0.0).to(s)

        def cost(self, s, a, w):
            return a[..., 0]

    model, pairs = (
        build_checked_model(Overflow(), torch.device("cpu")),
        torch.tensor([[3.0, 0], [4, 0]]).double(),
    )
    noise, ratios = model.transition_quadrature.sample_noise(pairs, 4096, create_generator(0))
    assert (noise[..., 0] * ratios).mean(1).tolist() == pytest.approx([0.5, 0.5], abs=0.03)


def test_a_scenario_of_probability_zero_is_never_evaluated():
    class Queue(skalp.MDP):
        discount, noise, initial_state = 0.5, skalp.Scenarios([-1, 1]), [0]
        state_space, action_space = skalp.Box([0], [2], integer=True), skalp.Box([0], [0], integer=True)

        def get_noise_probabilities(self, s, a):
            return torch.cat([s / 2, 1 - s / 2], -1)

        def transition(self, s, a, w):
            return s + w

        def cost(self, s, a, w):
            return s.new_tensor([3, 5, 11])[(s + w)[..., 0].long()]

    model = build_checked_model(Queue())
    assert model.compute_outcomes(model.all_pairs, 16).cost.tolist() == [5, 7, 5]


def test_the_reference_for_the_tail_of_a_sum_is_unbiased():
    model, pairs = build_model([GAMMA] * 4, lambda s, *x: sum(x) > 36 + s)
    means = np.array([float(model.compute_outcomes(pairs[:1], 16, seed).cost) for seed in range(0, 60, 2)])
    assert abs(means.mean() - special.gammaincc(16, 36)) < 3 * stats.sem(means) < 0.25 * means.mean()
