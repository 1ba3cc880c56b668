"""The lower-bound estimate of Marcante (2023), equation 4.17.

With ``f = E V(s₀) + slack / (1 − γ)`` and ``y ∝ exp(−f / λ)`` on a space of n dimensions,

    min f ≥ E_y f + λ C + n λ log λ,    C = log p − L (R + Q) + n log R − log(Γ(n/2 + 1) / π^(n/2)),

where p is the uniform density, L the Lipschitz constant of f, R the inner radius and Q the diameter.
Markov chains stand in for y, so the result is a bound only if they have mixed. It is a diagnostic, and
``score`` never returns it.
"""

import math

from torch import Generator, Tensor

from ..bellman import BellmanOperator
from ..samplers import MALASampler
from .base import run_sampler


def compute_mcmc_estimate(
    bellman: BellmanOperator, starts: Tensor, n_steps: int, temperature: float, generator: Generator
) -> float:
    """Equation 4.17, from MALA chains on the slack that begin at ``starts``, points of ``model.pairs``."""
    model, space = bellman.model, bellman.model.pairs
    points = run_sampler(MALASampler(n_steps), bellman.compute_energy, space, starts, temperature, generator)
    slack, gradients = bellman.compute_slack_and_gradient(points)
    lipschitz_constant = float((gradients * space.width).norm(dim=1).max())
    min_slack = float(slack.mean()) + compute_correction(
        temperature, lipschitz_constant, max(int((space.width > 0).sum()), 1)
    )
    return float(
        bellman.compute_values(model.get_initial_points(1024, generator)).mean()
    ) + model.criterion.compute_total(min_slack)


def compute_correction(temperature: float, lipschitz_constant: float, n: int) -> float:
    """``λ C + n λ log λ`` on the unit cube, where p = 1, R = 1/2 and Q = √n.

    The formula depends on the unit of cost and needs λ ≤ 1, so costs are counted in units of L (R + Q).
    """
    max_increase = lipschitz_constant * (0.5 + math.sqrt(n))
    unit = max(max_increase, temperature)
    log_ball = n * math.log(0.5) + n / 2 * math.log(math.pi) - math.lgamma(n / 2 + 1)
    return temperature * (log_ball - max_increase / unit + n * math.log(temperature / unit))
