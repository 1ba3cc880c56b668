"""Problems that trigger a failure mode of the bounds, for the tests of internals and of the public API."""

import math

import torch
from scipy import stats

import skalp
from examples.benchmarks import exact


class NarrowMinimum(skalp.MDP):
    """The action is the next state. The cost is 1, and decreases to 0 within ``radius`` of ``minimizer``."""

    discount, minimizer, optimum = 0.9, 0.7, 1

    def __init__(self, dim, radius):
        self.state_space = self.action_space = skalp.Box([0] * dim, [1] * dim)
        self.initial_state, self.radius = [0] * dim, radius

    def transition(self, s, a, w):
        return a

    def cost(self, s, a, w):
        return ((s - self.minimizer).square().sum(-1) / self.radius**2).clamp(max=1)


class IntegerNarrowMinimum(NarrowMinimum):
    """The same on a lattice that is too large to enumerate."""

    def __init__(self, dim, radius):
        super().__init__(dim, radius)
        self.state_space = self.action_space = skalp.Box([0] * dim, [1000] * dim, integer=True)

    def cost(self, s, a, w):
        return super().cost(s / 1000, a, w)


class SmoothNarrowMinimum(NarrowMinimum):
    """The same with no operand that is zero at the minimum, so that tracing the cost does not locate it."""

    def cost(self, s, a, w):
        # The Bregman divergence of exp, which is close to the squared distance near minimizer=0.7.
        divergence = (s.exp() - math.exp(self.minimizer) * (1 + s - self.minimizer)).sum(-1)
        return 1 - (self.radius**2 / (divergence + self.radius**2)) ** 5


class RareEvent(skalp.MDP):
    """Noise above 3 costs ``tail_cost`` per unit.

    The kink moves with the action, so a small quadrature rule is not split there.
    """

    discount = 0.9
    state_space = action_space = skalp.Box([0], [1])
    noise, initial_state = stats.norm(), [0]

    def __init__(self, tail_cost):
        self.tail_cost = tail_cost
        self.optimum = 10 * (1 + tail_cost * (stats.norm.pdf(3) - 3 * stats.norm.sf(3)))

    def transition(self, s, a, w):
        return s

    def cost(self, s, a, w):
        return (1 + a + self.tail_cost * (w - 3 - 1e-9 * a).relu())[..., 0]


class UnboundedGrowth(skalp.MDP):
    """The cost decreases with the state, which the transition takes beyond ``state_space``."""

    discount, optimum = 0.9, -5 * 0.9 / 0.1**2
    state_space, action_space = skalp.Box([0], [10]), skalp.Box([0], [5])
    initial_state = [0]

    def transition(self, s, a, w):
        return s + a

    def cost(self, s, a, w):
        return -s[..., 0]


class LateCost(skalp.MDP):
    """``late_cost`` is added from period 150 on, whose discount factor is 0.0005."""

    discount = 0.95
    state_space, action_space = skalp.Box([0], [150]), skalp.Box([0], [1])
    initial_state = [0]

    def __init__(self, late_cost):
        self.late_cost, self.optimum = late_cost, 20 * (1 + late_cost * 0.95**150)

    def transition(self, s, a, w):
        return (s + 1).clamp(max=150)

    def cost(self, s, a, w):
        return (1 + a + self.late_cost * (s - 149).relu())[..., 0]


class TwoBasins(skalp.MDP):
    """The initial state is a local minimum of the cost. The global one, at 0.9, lies behind a barrier."""

    discount = 0.9
    state_space, action_space = skalp.Box([0], [1]), skalp.Box([-0.25], [0.25])
    initial_state = [0.2]

    def transition(self, s, a, w):
        return (s + a).clamp(0, 1)

    def cost(self, s, a, w):
        return torch.minimum(1 + 5 * (s - 0.2) ** 2, 20 * (s - 0.9) ** 2)[..., 0]

    def compute_optimum(self):
        return exact.solve_by_interpolation(self, 201, 101, 1).optimum


class FixedActionCost(TwoBasins):
    """Any nonzero action costs ``fixed_cost``, which is a discontinuity."""

    fixed_cost = 1.0

    def cost(self, s, a, w):
        return (s - 0.9).abs()[..., 0] + self.fixed_cost * (a[..., 0] != 0)


class MinimumOnKink(skalp.MDP):
    """The minimum cost, 0, lies on the kink at a = 0."""

    discount = 0.9
    state_space, action_space = skalp.Box([0, 0], [1, 1]), skalp.Box([-1, -1], [2, 2])
    initial_state = [0, 0]

    def transition(self, s, a, w):
        return s

    def cost(self, s, a, w):
        return (50 * a.abs() + 30 * a * s + (s - 0.6) ** 2).sum(-1)


class IllConditionedMinimum(skalp.MDP):
    """Most descents converge at once to a local minimum of 0. A few converge slowly to the minimum of -1."""

    discount = 0.9
    state_space, action_space = skalp.Box([0] * 6, [1] * 6), skalp.Box([0], [1])
    initial_state = [0] * 6

    def transition(self, s, a, w):
        return s

    def cost(self, s, a, w):
        curvatures = torch.logspace(0, 3, 6, dtype=s.dtype)
        ill_conditioned_cost = 1e3 * (curvatures * (s - 0.6) ** 2).sum(-1) - 1
        return torch.where(a[..., 0] > 0.9, ill_conditioned_cost, (s[..., 0] - 0.5) ** 2)


class ReachableIllConditionedMinimum(IllConditionedMinimum):
    """The last six action coordinates are the next state, so the optimum is 0.25 - 0.9 / (1 - 0.9)."""

    action_space, optimum = skalp.Box([0] * 7, [1] * 7), -8.75

    def transition(self, s, a, w):
        return a[..., 1:]


def create_integrator(noise_variance):
    """Its initial state lies on a clamp, where positive noise zeroes the gradient of the first action."""
    return skalp.LinearQuadratic(1, 1, A=[[1]], discount=0.9, noise_covariance=[[noise_variance]])
