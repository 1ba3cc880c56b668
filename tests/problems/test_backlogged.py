import pytest
import torch

from examples.benchmarks import exact
from skalp import BackloggedInventory
from skalp._tensors import create_generator, draw_uniform
from skalp.mdp.model import Model


def test_cost_follows_the_published_formula():
    mdp = BackloggedInventory()
    x = Model(mdp).sample_pairs(500, create_generator(0))
    s, a, w = x[:, :1], x[:, 1:], 10 * draw_uniform(create_generator(1), 500, 1)
    net_stock, next_stock = s + a - w, mdp.transition(s, a, w)
    cost = (
        20 * a
        + 2 * next_stock.relu()
        + 10 * (-next_stock).relu()
        + 10 * (net_stock - 10).relu()
        + 100 * (-10 - net_stock).relu()
    )
    torch.testing.assert_close(mdp.cost(s, a, w), cost[:, 0])


def test_closed_forms_match_fine_quadrature():
    model = Model(BackloggedInventory())
    x = model.sample_pairs(100, create_generator(0))
    closed_form, reference = model.compute_outcomes(x, 16), model.compute_outcomes(x, 4096, seed=0)
    reference_cost = model.cost_integrator.compute_mean(x, 4096, 0)
    torch.testing.assert_close(closed_form.cost, reference_cost, rtol=0, atol=1e-3)
    sine_means = ((o.states[..., 0].sin() * o.weights).sum(1) for o in (closed_form, reference))
    torch.testing.assert_close(*sine_means, rtol=0, atol=1e-4)


def test_grid_optimum_matches_the_reference_value():
    assert exact.solve_by_interpolation(BackloggedInventory(), 401, 201).optimum == pytest.approx(
        2152.20, abs=0.03
    )
