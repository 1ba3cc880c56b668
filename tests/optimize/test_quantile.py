import numpy as np
import pytest
import torch
from sklearn.linear_model import QuantileRegressor
from sklearn.metrics import mean_pinball_loss

from skalp._tensors import create_generator, draw_normal
from skalp.optimize.proximal_qp import StepProblem
from skalp.optimize.quantile import solve_quantile_step


@pytest.mark.parametrize("quantile", [0.05, 0.3])
def test_small_smoothing_width_matches_scikit_learn_quantile_regression(quantile):
    generator, n = create_generator(0), 400
    inputs = draw_normal(generator, n, 4)
    targets = inputs @ draw_normal(generator, 4) + draw_normal(generator, n).exp()
    rows, zeros = torch.nn.functional.pad(inputs, (0, 1), value=1.0), torch.zeros(5).double()
    problem = StepProblem(rows, targets, rows.mean(0), zeros, zeros, 1e-4)
    x, duals, _ = solve_quantile_step(problem, torch.full_like(targets, 1 / (n * quantile)))

    expected = QuantileRegressor(quantile=quantile, alpha=0).fit(inputs, targets).predict(inputs)
    loss, min_loss = (mean_pinball_loss(targets, fitted, alpha=quantile) for fitted in (rows @ x, expected))
    assert min_loss <= loss <= min_loss + problem.tolerance
    np.testing.assert_allclose(duals @ rows, rows.mean(0), atol=0.02)
