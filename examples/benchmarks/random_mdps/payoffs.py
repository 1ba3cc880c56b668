"""Functions of the noise with closed-form means. Each maps `w` (..., m) to (..., 1)."""

from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from scipy import integrate, stats

import skalp
from examples.benchmarks.random_mdps.blocks import choose_item

EVENT_KINDS = ("threshold", "sum_threshold", "narrow_interval", "rare_atom", "joint_event")
DISTRIBUTION_KINDS = ("fractional_loc", "histogram", "scenarios", "heavy_tail")


class Payoff(NamedTuple):
    noise: list
    formula: str
    parameters: tuple
    mean: float

    def __call__(self, w):
        return FORMULAS[self.formula](w, *self.parameters)


# Looked up by name, because lambdas cannot be pickled.
FORMULAS = {
    "above": lambda w, limit: w > limit,
    "below": lambda w, limit: w < limit,
    "sum_above": lambda w, limit: w.sum(-1, keepdim=True) >= limit,
    "between": lambda w, center, radius: (w >= center - radius) & (w < center + radius),
    "near": lambda w, center, radius: (w - center).abs() < radius,
    "floor": lambda w, bin_count, index: (w * bin_count).floor() == index,
    "modulo": lambda w, period_count, width: (w * period_count) % 1 < width,
    "equal": lambda w, value: w == value,
    "table": lambda w, table: table.to(w)[w.long()] > 0,
    "both": lambda w, low, high: (w[..., :1] < low) & (w[..., 1:] > high),
    "excess": lambda w, deductible: (w - deductible).relu(),
    "shift": lambda w, offset: w - offset,
    "round_up": lambda w: w.ceil() - w,
    "product": lambda w: w[..., :1] * w[..., 1:],
}


def draw_event(rng, kind, probability):
    """Return an indicator whose `mean` is close to `probability`."""
    choose, variant = partial(choose_item, rng), rng.integers(4)
    match kind:
        case "threshold":
            noise = choose([stats.norm(100, 15), stats.gamma(3), stats.gumbel_r(2, 0.01), stats.uniform()])
            if variant == 0:
                return Payoff([noise], "below", (limit := float(noise.ppf(probability)),), noise.cdf(limit))
            return Payoff([noise], "above", (limit := float(noise.isf(probability)),), noise.sf(limit))
        case "sum_threshold" if variant < 2:
            noise, total = [stats.norm(10, 3), stats.norm(20, 4)], stats.norm(30, 5)
        case "sum_threshold":
            noise, total = [stats.expon(scale=50), stats.gamma(2, scale=50)], stats.gamma(3, scale=50)
        case "correlated_normals":
            noise = [draw_correlated_normals(rng)]
            total = stats.norm(0, noise[0].cov.sum() ** 0.5)
        case "narrow_interval" if variant < 2:
            noise = choose([stats.uniform(), stats.norm(5, 2)])
            center = float(noise.ppf(rng.uniform(0.3, 0.7)))
            # Rounded so that center + radius and center - radius are exact in float64.
            radius = float(center + probability / noise.pdf(center) / 2) - center
            # A difference of two cdf values would lose up to nine digits.
            mean = integrate.fixed_quad(lambda x: noise.pdf(center + x), -radius, radius, n=12)[0]
            return Payoff([noise], choose(["between", "near"]), (center, radius), mean)
        case "narrow_interval" if variant == 2:
            count = round(1 / probability)
            return Payoff([stats.uniform()], "floor", (count, int(rng.integers(count))), 1 / count)
        case "narrow_interval":
            return Payoff([stats.uniform()], "modulo", (choose([3, 7, 12]), probability), probability)
        case "rare_atom" if variant < 2:
            return Payoff([stats.bernoulli(probability)], "equal", (1,), probability)
        case "rare_atom" if variant == 2:
            table = torch.tensor([0, 0, 0, 1])
            return Payoff([stats.binom(3, probability ** (1 / 3))], "table", (table,), probability)
        case "rare_atom":
            index = int(rng.integers(300))
            probabilities = np.insert((1 - probability) * rng.dirichlet([5] * 299), index, probability)
            return Payoff([skalp.Scenarios(np.arange(300), probabilities)], "equal", (index,), probability)
        case "joint_event":
            marginal = probability**0.5
            second = choose([stats.norm(), stats.weibull_min(2, scale=8)])
            limits = (marginal, float(second.isf(marginal)))
            return Payoff([stats.uniform(), second], "both", limits, probability)
    return Payoff(noise, "sum_above", (limit := float(total.isf(probability)),), total.sf(limit))


def draw_payoff(rng, kind, probability):
    """Return a payoff of any kind. Only events and "tail_cost" depend on `probability`."""
    match kind:
        case "tail_cost" if rng.random() < 0.5:
            shape = rng.uniform(2.2, 4)
            deductible = probability ** (-1 / shape)
            mean = deductible * probability / (shape - 1)
            return Payoff([stats.pareto(shape)], "excess", (deductible,), mean)
        case "tail_cost":
            sigma, z = rng.uniform(0.3, 1.5), stats.norm.isf(probability)
            deductible = float(np.exp(sigma * z))
            mean = np.exp(sigma**2 / 2) * stats.norm.sf(z - sigma) - deductible * probability
            return Payoff([stats.lognorm(sigma)], "excess", (deductible,), mean)
        case "rounding":
            scale = rng.uniform(0.5, 20)
            return Payoff([stats.expon(scale=scale)], "round_up", (), -1 / np.expm1(-1 / scale) - scale)
        case "correlated_product":
            noise = draw_correlated_normals(rng)
            return Payoff([noise], "product", (), noise.cov[0, 1])
        case _ if kind in DISTRIBUTION_KINDS:
            noise, mean, _ = draw_distribution(rng, kind)
            offset = mean - noise.kwds["loc"] if kind == "fractional_loc" else 0.0
            return Payoff([noise], "shift", (offset,), mean - offset)
    return draw_event(rng, kind, probability)


def draw_distribution(rng, kind):
    """Return a positive distribution, its mean, and its sorted (values, probabilities) if it is discrete."""
    match kind:
        case "fractional_loc":
            rate, loc, counts = rng.uniform(1, 4), choose_item(rng, [0.25, 0.5, 0.8]), np.arange(50)
            return stats.poisson(rate, loc=loc), rate + loc, (counts + loc, stats.poisson.pmf(counts, rate))
        case "scenarios":
            values = rng.gamma(3, size=rng.integers(200, 900))
            atoms = np.sort(values), np.full(len(values), 1 / len(values))
            return skalp.Scenarios(values), values.mean(), atoms
        case "histogram":
            counts = np.r_[rng.integers(3, 20, 4), np.zeros(rng.integers(2, 30)), rng.integers(1, 4)]
            edges = np.arange(len(counts) + 1.0)
            mean = np.average(edges[:-1] + 0.5, weights=counts)
            return stats.rv_histogram((counts, edges), density=False), mean, None
        case "heavy_tail":
            noise = choose_item(rng, [stats.lognorm(rng.uniform(1, 1.8)), stats.lomax(rng.uniform(2.1, 3))])
            return noise, noise.mean(), None


def draw_correlated_normals(rng):
    covariance = 2 * rng.uniform(0.3, 0.9) * choose_item(rng, [-1, 1])
    return stats.multivariate_normal([0, 0], [[1, covariance], [covariance, 4]])
