import math

import pytest
import torch
from scipy.special import gamma

import skalp
from skalp._tensors import create_generator
from skalp.bellman import create_operator
from skalp.mdp.check import build_checked_model
from skalp.solvers.diagnostic import compute_correction, compute_mcmc_estimate


@pytest.mark.parametrize("n", [1, 2, 11])
def test_the_correction_is_equations_4_16_and_4_17(n):
    radius, diameter, lam = 0.5, math.sqrt(n), 0.01
    lipschitz = 1 / (radius + diameter)
    constant = -1 + n * math.log(radius) - math.log(gamma(n / 2 + 1) / math.pi ** (n / 2))
    expected = lam * constant + n * lam * math.log(lam)
    assert compute_correction(lam, lipschitz, n) == pytest.approx(expected)
    assert compute_correction(1000 * lam, 1000 * lipschitz, n) == pytest.approx(1000 * expected)


def test_the_estimate_of_mixed_chains_approaches_the_minimum_from_below():
    model, generator = build_checked_model(skalp.BackloggedInventory(initial_state=[0])), create_generator(0)
    bellman = create_operator(model, skalp.PolynomialBasis(1).fit(model.states), torch.zeros(1).double(), 8)
    grid = torch.cartesian_prod(torch.linspace(-10, 10, 401), torch.linspace(0, 10, 11)).double()
    minimum = float(bellman.compute_slack(grid).min()) / (1 - model.mdp.discount)
    starts = model.pairs.sample(64, generator)
    high_lam_estimate, low_lam_estimate = (
        compute_mcmc_estimate(bellman, starts, 200, lam, generator) for lam in (1.0, 0.02)
    )
    assert high_lam_estimate < low_lam_estimate < minimum < low_lam_estimate + 0.1 * minimum
