"""Features that occur on one date, in one table entry or at one value of the noise."""

import numpy as np
import pytest
import torch
from scipy import stats

import skalp
from skalp._tensors import create_generator
from skalp.bounds.convexity import has_barrier
from skalp.mdp.check import build_checked_model

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def compute_bounds(mdp, random_state=0):
    basis = skalp.FunctionBasis(lambda s: s[..., :1])
    return skalp.ConstraintViolationALP(basis, max_iter=1, random_state=random_state).fit(mdp).score()


class Calendar(skalp.MDP):
    """The cost is convex in the action on every day but day 10, which has a second minimum of this depth."""

    discount, initial_state, noise = 0.9, [0.5, 0], stats.uniform()
    state_space, action_space = skalp.Box([0, 0], [1, 364], integer=[False, True]), skalp.Box([0], [1])

    def __init__(self, depth):
        self.depths = depth * (torch.arange(365) == 10)
        self.optimum = 5 + 0.9**10 * min(0.6**2 - depth, 0)

    def transition(self, s, a, w):
        return torch.cat([w, (s[..., 1:] + 1) % 365], -1)

    def cost(self, s, a, w):
        depth = self.depths.to(s)[s[..., 1].long()]
        return s[..., 0] + (a[..., 0] - 0.2) ** 2 - depth * (1 - 20 * (a[..., 0] - 0.8).abs()).relu()


def test_an_integer_date_leaves_the_hindsight_bound_available():
    bounds = compute_bounds(Calendar(0))
    assert bounds.lower <= 5 <= bounds.upper and bounds.lower_method == "hindsight"


@pytest.mark.parametrize("random_state", range(2))
def test_a_second_minimum_on_one_date(random_state):
    mdp = Calendar(0.7)
    assert compute_bounds(mdp, random_state).lower <= mdp.optimum


@pytest.mark.parametrize(("depth", "expected"), [(0, False), (0.7, True)])
def test_a_barrier_on_a_visited_date_is_detected(depth, expected):
    model, days = build_checked_model(Calendar(depth)), torch.arange(80).double()
    pairs = torch.stack([0.5 + 0 * days, days, 0.2 + 0 * days], 1)
    results = [has_barrier(model, pairs, 0.95**days, create_generator(seed)) for seed in range(5)]
    assert results == [expected] * 5


class IsolatedEntry(skalp.MDP):
    """The state is constant. One of 160,000 pairs has a reward, which is proportional to the noise."""

    discount, initial_state, noise = 0.8, [123], stats.lognorm(1)
    state_space = action_space = skalp.Box([0], [399], integer=True)
    rewards = torch.zeros(400, 400).index_put_((torch.tensor(123), torch.tensor(321)), torch.tensor(1.0))
    optimum = 5 * (1 - 2 * np.exp(0.5))

    def transition(self, s, a, w):
        return s.clone()

    def cost(self, s, a, w):
        return 1 - 2 * w[..., 0] * self.rewards.to(s)[s[..., 0].long(), a[..., 0].long()]


def test_the_bundle_solver_finds_an_isolated_entry_that_multiplies_the_noise():
    assert compute_bounds(IsolatedEntry()).lower <= IsolatedEntry.optimum


class Pole(skalp.MDP):
    discount, initial_state, noise = 0.9, [0], stats.uniform()
    state_space = action_space = skalp.Box([0], [1])

    def __init__(self, sign):
        self.sign, self.optimum = sign, 20 * sign * (0.3**0.5 + 0.7**0.5)

    def transition(self, s, a, w):
        return s.clone()

    def cost(self, s, a, w):
        return (a + self.sign * (1 + s) * (w - 0.3).abs().clamp(min=1e-100) ** -0.5)[..., 0]


@pytest.mark.parametrize("sign", [-1, 1])
def test_an_integrable_pole_in_the_noise(sign):
    mdp = Pole(sign)
    bounds = (
        skalp.ConstraintViolationALP(skalp.PolynomialBasis(1), max_iter=3, random_state=0).fit(mdp).score()
    )
    assert bounds.lower <= mdp.optimum <= bounds.upper and bounds.gap < 0.01
