import torch

from skalp._tensors import create_generator, draw_normal
from skalp.optimize.whitening import compute_whitening


def test_columns_of_any_scale_become_uncorrelated():
    columns = draw_normal(create_generator(0), 500, 4).cumsum(1) * torch.tensor([1e-8, 1, 1e8, 1]) + 1e-7
    matrix = compute_whitening(columns, 1e-12)
    torch.testing.assert_close((columns @ matrix).T.cov(correction=0), torch.eye(4).double())
    assert not matrix.tril(-1).any()


def test_duplicate_constant_and_zero_columns_are_not_amplified():
    x = draw_normal(create_generator(0), 500, 1)
    columns = torch.cat([x, 3 * x, 0 * x + 0.1, 0 * x], 1)
    stds = (columns @ compute_whitening(columns, 1e-10)).std(0)
    assert stds[0] > 0.99
    assert stds[1:].max() < 1e-3
