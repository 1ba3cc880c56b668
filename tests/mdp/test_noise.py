import numpy as np
import pytest
from scipy import stats

from skalp import Scenarios
from skalp.mdp.noise import parse_noise

CONTINUOUS = [
    stats.norm(3, 2),
    stats.norm(1e6, 1),
    stats.uniform(-1, 3),
    stats.expon(scale=1e-6),
    stats.gamma(4, scale=1e6),
    stats.gamma(0.3),
    stats.beta(0.5, 0.5),
    stats.lognorm(1),
    stats.t(5),
    stats.pareto(4),
    stats.weibull_min(1.5),
    stats.triang(0.2),
    stats.laplace(),
    stats.gumbel_r(),
    stats.truncnorm(-1, 1, 5, 5),
    stats.rv_histogram(([1, 0, 3], [0, 1, 2, 3])),
]
DISCRETE = [
    stats.poisson(5),
    stats.poisson(0.01),
    stats.poisson(1e4),
    stats.poisson(3, loc=-2),
    stats.bernoulli(0.3),
    stats.binom(20, 0.3),
    stats.geom(0.05),
    stats.nbinom(3, 0.2),
    stats.randint(-3, 4),
    stats.skellam(3, 2),
    stats.dlaplace(0.5),
    stats.rv_discrete(values=([0, 2, 7], [0.2, 0.5, 0.3])),
]


def format_distribution(distribution):
    return f"{getattr(distribution, 'dist', distribution).name}{getattr(distribution, 'args', '')}"


def compute_moments(rule):
    mean = rule.weights @ rule.nodes
    return mean, ((rule.nodes - mean).T * rule.weights) @ (rule.nodes - mean)


@pytest.mark.parametrize("distribution", CONTINUOUS + DISCRETE, ids=format_distribution)
def test_quadrature_matches_the_support_mean_and_variance(distribution):
    noise, (low, high) = parse_noise(distribution), distribution.support()
    for n_nodes, tolerance in ((8, 0.25 if distribution in DISCRETE else 2e-3), (256, 2e-3)):
        rule = noise.rule(n_nodes)
        assert len(rule.weights) <= n_nodes and (rule.weights > 0).all()
        assert rule.weights.sum() == pytest.approx(1, abs=1e-12)
        assert low <= rule.nodes.min() and rule.nodes.max() <= high
        assert distribution not in DISCRETE or (rule.nodes % 1 == 0).all()
        mean, variance = compute_moments(rule)
        assert mean.item() == pytest.approx(distribution.mean(), abs=3e-4 * distribution.std())
        assert variance.item() == pytest.approx(distribution.var(), rel=tolerance, abs=0)


@pytest.mark.parametrize(
    ("distribution", "expected_excess"),
    [
        (stats.norm(), lambda x: stats.norm.pdf(x) - x * stats.norm.sf(x)),
        (stats.expon(), lambda x: np.exp(-x)),
        (stats.uniform(), lambda x: (1 - x) ** 2 / 2),
        (stats.pareto(1.5), lambda x: 2 / np.sqrt(x)),
        (stats.gamma(4), lambda x: 4 * stats.gamma.sf(x, 5) - x * stats.gamma.sf(x, 4)),
        (stats.geom(0.01), lambda x: 0.99**x / 0.01),
    ],
)
def test_quadrature_converges_at_a_kink(distribution, expected_excess):
    levels, noise = distribution.ppf(np.linspace(0.02, 0.98, 49)), parse_noise(distribution)
    interdecile_range = distribution.ppf(0.9) - distribution.ppf(0.1)
    for n_nodes, tolerance in ((32, 2e-2), (512, 1e-4)):
        nodes, weights = noise.rule(n_nodes)
        assert weights @ (nodes - levels).clip(0) == pytest.approx(
            expected_excess(levels), abs=tolerance * interdecile_range
        )


def test_exact_quadrature_of_discrete_noise_equals_the_pmf():
    noise = parse_noise([stats.poisson(2), stats.binom(3, 0.4)])
    nodes, weights = noise.rule(int(noise.size))
    assert weights == pytest.approx(stats.poisson.pmf(nodes[:, 0], 2) * stats.binom.pmf(nodes[:, 1], 3, 0.4))


@pytest.mark.parametrize(
    "parts",
    [
        [stats.gamma(4), stats.bernoulli(0.3)],
        [stats.norm(1, 1e-6), stats.norm(0, 1e6)],
        [stats.uniform(), stats.poisson(4), stats.expon(), stats.norm(2, 3)],
        [stats.poisson(3)] * 6,
    ],
)
def test_list_entries_are_independent(parts):
    std = np.array([part.std() for part in parts])
    mean, covariance = compute_moments(parse_noise(parts).rule(256))
    assert (mean - [part.mean() for part in parts]) / std == pytest.approx(0, abs=1e-4)
    assert covariance / np.outer(std, std) == pytest.approx(np.eye(len(parts)), abs=2e-3)


def test_vector_parameters_are_equivalent_to_a_list():
    assert parse_noise(stats.gamma([1, 2], scale=[3, 4])).mean.tolist() == [3, 8]


@pytest.mark.parametrize(("dim", "rank"), [(1, 1), (2, 2), (3, 1), (5, 3), (20, 20)])
def test_multivariate_normal(dim, rank):
    factor = np.random.default_rng(0).normal(size=(dim, rank))
    noise = parse_noise(stats.multivariate_normal(np.arange(dim), factor @ factor.T, allow_singular=True))
    mean, covariance = compute_moments(noise.rule(64))
    assert mean == pytest.approx(np.arange(dim), abs=1e-9)
    assert covariance == pytest.approx(factor @ factor.T, abs=1e-3)
    draws = noise.draw(20_000, np.random.default_rng(0))
    assert np.cov(draws.T) == pytest.approx(covariance.squeeze(), abs=0.05 * covariance.max())


@pytest.mark.parametrize(
    "noise", [stats.gamma(4), [stats.poisson(3), stats.norm()], Scenarios([0, 9], [0.9, 0.1])]
)
def test_draws_match_the_mean_and_are_reproducible(noise):
    noise = parse_noise(noise)
    draws = noise.draw(20_000, np.random.default_rng(0))
    assert draws.mean(0) == pytest.approx(noise.mean, abs=0.08)
    assert np.array_equal(draws, noise.draw(20_000, np.random.default_rng(0)))


def test_no_noise_is_zero():
    nodes, weights = parse_noise(None).rule(16)
    assert (nodes.tolist(), weights.tolist()) == ([[0]], [1])


def test_scenarios_merge_duplicates_and_drop_zero_probabilities():
    nodes, weights = Scenarios([3, 1, 3, 8], [0.25, 0.5, 0.25, 0]).rule(16)
    assert (nodes.tolist(), weights.tolist()) == ([[1], [3]], [0.5, 0.5])


@pytest.mark.parametrize("dim", [1, 3])
def test_quadrature_of_many_scenarios_uses_a_subset_of_rows(dim):
    rows = np.random.default_rng(0).gamma(2, size=(5000, dim))
    rule = Scenarios(rows).rule(128)
    assert len(rule.nodes) <= 128 and set(map(tuple, rule.nodes)) <= set(map(tuple, rows))
    mean, covariance = compute_moments(rule)
    assert mean == pytest.approx(rows.mean(0), abs=1e-6)
    assert covariance.squeeze() == pytest.approx(np.cov(rows.T, bias=True), abs=0.01)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([1, 2], [0.5, 0.6]), "sum to 1.1"),
        (([1, 2], [1.5, -0.5]), "minimum is -0.5"),
        (([1, 2], [1, np.nan]), "probabilities"),
        (([1, 2], [1]), r"shape \(2,\)"),
        (([1, np.nan],), "row 1"),
        (([],), "shape"),
    ],
)
def test_invalid_scenarios_raise(arguments, message):
    with pytest.raises(ValueError, match=message):
        Scenarios(*arguments)


@pytest.mark.parametrize(
    ("noise", "mean", "variance"),
    [
        (stats.Normal(mu=5, sigma=2), [5], [4]),
        (stats.Binomial(n=9, p=0.3), [2.7], [1.89]),
        (stats.Mixture([stats.Normal(), stats.Normal(mu=4)]), [2], [5]),
        (stats.truncate(stats.Normal(), 0), [(2 / np.pi) ** 0.5], [1 - 2 / np.pi]),
        (stats.make_distribution(stats.gamma)(a=4.0), [4], [4]),
        (stats.make_distribution(stats.poisson)(mu=4.0), [4], [4]),
        (stats.Uniform(a=[0, 1], b=[6, 7]), [3, 4], [3, 3]),
        (stats.poisson(3, loc=0.1), [3.1], [3]),
        ([stats.multivariate_normal([1, 2], [[1, 0.5], [0.5, 2]]), stats.poisson(1)], [1, 2, 1], [1, 2, 1]),
        ([Scenarios([[0, 0], [2, 4]]), stats.expon()], [1, 2, 1], [1, 4, 1]),
    ],
    ids=lambda value: type(value).__name__,
)
def test_quadrature_and_draws_agree_with_the_distribution(noise, mean, variance):
    noise = parse_noise(noise)
    rule_mean, covariance = compute_moments(noise.rule(256))
    assert rule_mean == pytest.approx(mean, abs=1e-5)
    assert covariance.diagonal() == pytest.approx(variance, rel=1e-3)
    assert noise.draw(100_000, np.random.default_rng(0)).mean(0) == pytest.approx(mean, abs=0.03)
