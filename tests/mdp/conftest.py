import pytest
import scipy.stats

import skalp


class Shop(skalp.MDP):
    """A valid, smooth problem. Its states are ``unit * x + shift``, and its costs likewise."""

    discount = 0.95

    def __init__(self, unit=1.0, shift=0.0, cost_unit=1.0, cost_shift=0.0):
        self.unit, self.shift, self.cost_unit, self.cost_shift = unit, shift, cost_unit, cost_shift
        self.state_space = skalp.Box([shift], [40 * unit + shift])
        self.action_space = skalp.Box([0], [10 * unit])
        self.noise = scipy.stats.gamma(4, scale=unit)
        self.initial_state = [5 * unit + shift]

    def transition(self, s, a, w):
        return (s + a - w).clamp(self.shift, 40 * self.unit + self.shift)

    def cost(self, s, a, w):
        unscaled = (3 * a + (s - self.shift + a - w).abs())[..., 0] / self.unit
        return self.cost_unit * unscaled + self.cost_shift


@pytest.fixture
def shop():
    """A factory of ``Shop`` with any attribute replaced; a method is given as a function without ``self``."""

    def build_shop(units=(), **overrides):
        mdp = Shop(*units)
        vars(mdp).update(overrides)
        return mdp

    return build_shop


@pytest.fixture(
    params=[
        (1, 0, 1, 0),
        (1e-6, 0, 1e6, 0),
        (1e6, 0, 1e-6, 0),
        (1e-6, 0, 1e-6, 0),
        (1, 1e6, 1, 0),
        (1, 0, 1, -1e6),
        (1e-3, -1e3, 1e-3, 1e3),
        (1e6, 1e6, 1e6, 1e6),
    ],
    ids=str,
)
def units(request):
    return request.param
