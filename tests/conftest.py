import pytest
import torch

import skalp
from skalp._tensors import create_generator
from skalp.bellman import count_features, create_operator
from skalp.mdp.check import build_checked_model


@pytest.fixture
def build_bellman():
    """A factory for the Bellman operator of a function of states, or of a basis with random weights."""

    def build_operator(mdp, value=lambda s: 0 * s[..., 0], n_nodes=16):
        model, generator = build_checked_model(mdp, torch.device("cpu")), create_generator(0)
        is_basis = isinstance(value, skalp.Basis)
        basis = value if is_basis else skalp.FunctionBasis(lambda s: value(s)[..., None])
        basis.fit(model.states, generator)
        coef = torch.randn(count_features(basis, model), generator=generator, dtype=torch.float64)
        return create_operator(model, basis, 10 * coef if is_basis else torch.ones_like(coef), n_nodes)

    return build_operator


@pytest.fixture
def riccati_bellman(build_bellman):
    """A linear-quadratic problem's exact value function, and its Riccati solution."""
    mdp = skalp.LinearQuadratic(3, 2, box_scale=3)
    solution = mdp.riccati()
    matrix = torch.from_numpy(solution.matrix)
    return build_bellman(mdp, lambda s: (s @ matrix * s).sum(-1) + solution.constant), solution
