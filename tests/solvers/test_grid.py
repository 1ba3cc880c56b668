import copy

import numpy as np
import pytest
import torch
from scipy import interpolate, stats
from sklearn.exceptions import ConvergenceWarning

import skalp
from skalp.basis import GridBasis


class CruiseControl(skalp.MDP):
    """A linear-quadratic problem whose road surface is a Markov chain. Coupled Riccati equations solve it."""

    discount, initial_state = 0.7, [2.0, 0]
    state_space, action_space = skalp.Box([-12, 0], [12, 1], integer=[False, True]), skalp.Box([-10], [10])
    noise = [skalp.Scenarios([0, 1]), stats.uniform(-1, 2)]
    chain, inertia, traction = np.array([[0.9, 0.1], [0.3, 0.7]]), np.array([0.95, 1.05]), np.array([1, 0.4])

    def get_noise_probabilities(self, s, a):
        return s.new_tensor(self.chain)[s[..., 1].long()]

    def transition(self, s, a, w):
        inertia, traction = (s.new_tensor(table)[s[..., 1].long()] for table in (self.inertia, self.traction))
        return torch.stack(
            [(inertia * s[..., 0] + traction * a[..., 0] + w[..., 1]).clamp(-12, 12), w[..., 0]], -1
        )

    def cost(self, s, a, w):
        return s[..., 0] ** 2 + a[..., 0] ** 2

    def compute_optimum(self):
        weights, constants = np.zeros(2), np.zeros(2)
        for _ in range(200):
            q = self.discount * self.chain @ weights
            weights = 1 + q * self.inertia**2 / (1 + q * self.traction**2)
            constants = self.discount * self.chain @ constants + q / 3
        return 4 * weights[0] + constants[0]


class HouseSale(skalp.MDP):
    """The state is the current offer and the number of offers so far. The fifth offer is the last."""

    discount, initial_state, noise = 0.9, [0, 0], stats.uniform()
    state_space = skalp.Box([0, 0], [1, 6], integer=[False, True])
    action_space = skalp.Box([0], [1], integer=True)

    def transition(self, s, a, w):
        return torch.cat([w, torch.where(a > 0, 6, (s[..., 1:] + 1).clamp(max=6))], -1)

    def cost(self, s, a, w):
        return -a[..., 0] * s[..., 0] * (s[..., 1] < 6)

    def compute_optimum(self):
        threshold = 0
        for _ in range(5):
            threshold = self.discount * (1 + threshold**2) / 2
        return -threshold


class RepairEffort(skalp.MDP):
    """Integer states and a continuous action: the probability of a repair, at a quadratic cost."""

    discount, initial_state, noise = 0.8, [1], skalp.Scenarios([0, 1])
    state_space, action_space = skalp.Box([0], [1], integer=True), skalp.Box([0], [1])

    def get_noise_probabilities(self, s, a):
        return torch.cat([a, 1 - a], -1)

    def transition(self, s, a, w):
        return s * w

    def cost(self, s, a, w):
        return (s + 4 * a**2)[..., 0]

    def compute_optimum(self):
        """V = min 1 + 4a² + γ(1 − a)V, at a = γV / 8."""
        return np.roots([self.discount**2 / 16, 1 - self.discount, -1]).max()


@pytest.fixture(scope="module")
def fitted():
    return skalp.ConstraintViolationALP(random_state=0).fit(HouseSale())


@pytest.mark.parametrize(
    "mdp", [CruiseControl(), HouseSale(), RepairEffort()], ids=lambda mdp: type(mdp).__name__
)
def test_a_mixed_problem_gets_tight_bounds(mdp):
    estimator = skalp.ConstraintViolationALP(random_state=0).fit(mdp)
    bounds = estimator.score()
    assert estimator.solver_ == "grid"
    assert bounds.lower <= mdp.compute_optimum() <= bounds.upper and bounds.gap < 1e-3


def test_the_basis_interpolates_as_scipy_does():
    space, generator = skalp.Box([0, 2, -1], [1, 4, 5], integer=[False, True, False]), torch.Generator()
    basis = GridBasis().fit(space).bisect({0: torch.tensor([0]), 2: torch.tensor([1, 3])})
    coef, states = torch.rand(basis.shape, generator=generator).double(), space.scatter(200, generator)
    expected = interpolate.interpn([knots.numpy() for knots in basis.knots_], coef.numpy(), states.numpy())
    assert basis.shape == (6, 3, 7)
    np.testing.assert_allclose(basis.values(states[:, None], coef.flatten())[:, 0], expected)
    np.testing.assert_allclose(basis.transform(states) @ coef.flatten(), expected)


def test_a_grid_fit_is_saved_and_warm_started(fitted, tmp_path):
    fitted.save(tmp_path / "model.skalp")
    loaded, states = (
        skalp.load(tmp_path / "model.skalp", HouseSale(), warm_start=True),
        [[0.3, 1], [0.9, 1], [0.3, 5]],
    )
    assert loaded.solver_ == "grid" and loaded.score() == fitted.score()
    assert loaded.policy(states).tolist() == [[0], [1], [1]]
    mdp = HouseSale()
    mdp.discount = 0.85
    bounds = loaded.fit(mdp).score()
    assert bounds.lower <= mdp.compute_optimum() <= bounds.upper and bounds.gap < 1e-3


@pytest.mark.parametrize("limit", [{"max_iter": 1}, {"max_time": 0.01}], ids=str)
def test_stopping_early_keeps_the_bounds_valid(fitted, limit):
    with pytest.warns(ConvergenceWarning, match=next(iter(limit))):
        bounds = copy.deepcopy(fitted).set_params(**limit).fit(HouseSale()).score()
    assert bounds.lower <= HouseSale().compute_optimum() <= bounds.upper


def test_the_grid_solver_refuses_many_continuous_coordinates():
    with pytest.raises(ValueError, match="at most 3 continuous"):
        skalp.ConstraintViolationALP(solver="grid").fit(skalp.LinearQuadratic(4, 1))
