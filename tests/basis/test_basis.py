import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.exceptions import NotFittedError
from torch.testing import assert_close

from skalp import Basis, Box, FunctionBasis, Guide, PolynomialBasis, RandomFourierBasis, RandomSoftplusBasis
from skalp._tensors import create_generator, draw_normal, draw_uniform

SPACE = Box([-3, 0, 100, 2, 0], [5, 1e-3, 400, 2, 9])
RIDGE_CLASSES = [RandomSoftplusBasis, RandomFourierBasis]


class SquaredFourierBasis(RandomFourierBasis):
    """Overrides ``transform`` of a base class that has fast paths."""

    def transform(self, s):
        return super().transform(s) ** 2


class LogBasis(Basis):
    def transform(self, s):
        return (s + 4).log()


@pytest.fixture(
    params=[
        RandomSoftplusBasis(30),
        RandomFourierBasis(30),
        RandomFourierBasis(7, bandwidth=[0.1, 3]),
        PolynomialBasis(3),
        FunctionBasis(lambda s: torch.cat([s, s.sin()], -1)),
        SquaredFourierBasis(12),
        LogBasis(),
    ],
    ids=lambda basis: type(basis).__name__,
)
def basis(request):
    return request.param.fit(SPACE, create_generator(0))


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32])
@pytest.mark.parametrize("varying", [[], [0], [1, 4], [0, 1, 2, 4]], ids=str)
def test_fast_paths_agree_with_transform_and_autograd(basis, varying, dtype):
    generator = create_generator(1)
    states = SPACE.sample(6, generator)[:, None].repeat(1, 4, 1)
    states[..., varying] = SPACE.sample(24, generator).view(6, 4, 5)[..., varying]
    original_states, leaf = states.clone(), states.clone().requires_grad_()
    features = basis.transform(leaf)
    weights, coef = draw_uniform(generator, 6, 4), draw_normal(generator, features.shape[-1])
    (gradients,) = torch.autograd.grad((features @ coef * weights).sum(), leaf)

    def assert_matches(actual, expected):
        tolerance = 1e-12 if dtype == torch.float64 else 1e-5
        assert_close(actual.double(), expected.detach(), rtol=0, atol=tolerance * expected.abs().max().item())

    assert_matches(basis.expect(states, weights, dtype), (features * weights[..., None]).sum(1))
    assert_matches(basis.values(states, coef, dtype), features @ coef)
    values, actual = basis.values_and_slopes(states, weights, coef, dtype)
    assert_matches(values, features @ coef)
    for j in range(SPACE.dim):
        # The gradient in a coordinate that the nodes share may be accumulated on one of them.
        assert_matches(*(g[..., j] if j in varying else g[..., j].sum(1) for g in (actual, gradients)))
    assert torch.equal(states, original_states)


@pytest.mark.parametrize(
    "basis",
    [RandomSoftplusBasis(9), RandomFourierBasis(9), PolynomialBasis(), FunctionBasis(torch.sin)],
    ids=lambda basis: type(basis).__name__,
)
def test_transform_preserves_the_input_type_and_gives_equal_features(basis):
    rows = [[1, 2], [0, 4], [3, 3]]
    expected = basis.fit(Box([0, 0], [4, 4]), create_generator(0)).transform(torch.tensor(rows).double())
    for states in (rows, np.array(rows), pd.DataFrame(rows)):
        assert isinstance(basis.transform(states), np.ndarray)
        np.testing.assert_array_equal(basis.transform(states), expected)
    np.testing.assert_allclose(basis.transform(pd.Series(rows[0])), expected[0], atol=1e-14)
    assert_close(basis.transform(torch.tensor(rows)), expected)
    assert_close(basis.transform(torch.tensor(rows).float()), expected.float())


@pytest.mark.parametrize("basis_class", RIDGE_CLASSES)
def test_seed_determines_the_features_regardless_of_units(basis_class):
    rng_state, unit = torch.get_rng_state(), draw_uniform(create_generator(2), 10, 2)

    def compute_features(space, seed):
        return basis_class(20).fit(space, create_generator(seed)).transform(space.from_unit(unit))

    assert_close(compute_features(Box([0, 0], [1, 1]), 0), compute_features(Box([1e6, -1e-6], [3e6, 0]), 0))
    assert not torch.allclose(
        compute_features(Box([0, 0], [1, 1]), 0), compute_features(Box([0, 0], [1, 1]), 1)
    )
    assert torch.equal(torch.get_rng_state(), rng_state)


@pytest.mark.parametrize("basis_class", RIDGE_CLASSES)
def test_growth_returns_new_bases_without_modifying_the_original(basis_class):
    generator = create_generator(0)
    basis, states = basis_class(12).fit(SPACE, generator), SPACE.sample(40, generator)
    features = basis.transform(states)
    # A cost with zero gradient gives directions of zero length.
    guide = Guide(states, torch.ones(12), torch.zeros_like(states), lambda directions: directions.flip(1))
    candidates = basis.propose(26, guide, generator)
    candidate_features = candidates.transform(states)
    assert candidate_features.shape == (40, 26) and candidate_features.isfinite().all()
    grown = basis.select(torch.tensor([7, 2])).join(candidates)
    assert_close(grown.transform(states), torch.cat([features[:, [7, 2]], candidate_features], 1))
    assert torch.equal(basis.transform(states), features)


def test_polynomial_basis_contains_each_monomial_once():
    features = PolynomialBasis(3).fit(Box([-1, -1], [1, 1])).transform([0.2, 0.3])
    expected = [0.2**i * 0.3**j for i in range(4) for j in range(4 - i) if i + j]
    np.testing.assert_allclose(np.sort(features), np.sort(expected))


@pytest.mark.parametrize(
    ("basis", "message"),
    [
        (RandomSoftplusBasis(0), "n_components"),
        (RandomFourierBasis(5, bandwidth=[1, -1]), "bandwidth"),
        (PolynomialBasis(30), "exceeds the limit"),
        (FunctionBasis(3), "fn"),
    ],
)
def test_error_names_the_invalid_parameter(basis, message):
    with pytest.raises(ValueError, match=message):
        basis.fit(SPACE, create_generator(0))


@pytest.mark.parametrize("basis_class", [*RIDGE_CLASSES, PolynomialBasis])
def test_transform_requires_a_fitted_basis_and_the_correct_state_length(basis_class):
    with pytest.raises(NotFittedError):
        basis_class().transform([[0.0]])
    with pytest.raises(ValueError, match="length 5"):
        basis_class().fit(SPACE, create_generator(0)).transform([[0.0]])
