import pytest
import torch

import skalp
from examples.benchmarks.hard_cases import Pendulum
from examples.benchmarks.other_fields import EconomicGrowth
from skalp._tensors import create_generator
from skalp.bounds.convexity import is_descent_reliable
from skalp.mdp.check import build_checked_model


class PiecewiseLinearPendulum(Pendulum):
    def transition(self, s, a, w):
        gravity = torch.maximum(torch.minimum(s[..., 0], torch.pi - s[..., 0]), -torch.pi - s[..., 0])
        speed = (s[..., 1] + 0.15 * (a[..., 0] - 7 * gravity)).clamp(-8, 8)
        return torch.stack([(s[..., 0] + 0.15 * speed).clamp(-4, 4), speed], -1)


class ShallowLake(skalp.MDP):
    """Phosphorus recycles from the sediment, so the lake has a clear and a turbid equilibrium."""

    discount, initial_state = 0.9, [0.75]
    state_space, action_space = skalp.Box([0], [3]), skalp.Box([0.01], [0.5])

    def transition(self, s, a, w):
        return 0.48 * s + s * s / (1 + s * s) + a

    def cost(self, s, a, w):
        return (s * s - a.log())[..., 0]


@pytest.mark.parametrize(
    ("mdp", "expected"),
    [
        (skalp.LinearQuadratic(6, 2), True),
        (skalp.EnergyStorage(), True),
        (EconomicGrowth(), True),
        (ShallowLake(), False),
        (skalp.PerishableInventory(3), True),
        (skalp.PerishableInventory(10), True),
        (skalp.PerishableInventory(5, disposal_cost=0), True),
        (Pendulum(2, 0.95), False),
        (Pendulum(0.5, 0.99), False),
        (PiecewiseLinearPendulum(2, 0.95), False),
    ],
    ids=lambda value: type(value).__name__,
)
def test_descent_is_used_only_without_barriers(mdp, expected):
    model = build_checked_model(mdp)
    assert [is_descent_reliable(model, create_generator(seed)) for seed in range(3)] == [expected] * 3


def test_a_narrow_basin_in_a_plateau_is_not_classified_as_convex():
    class Plateau(skalp.MDP):
        discount, initial_state = 0.7, [5]
        state_space, action_space = skalp.Box([0], [40]), skalp.Box([-10], [10])

        def transition(self, s, a, w):
            return (s + a).clamp(0, 40)

        def cost(self, s, a, w):
            return ((20 * (s - 28).abs()).clamp(max=1) + 0.002 * a.abs())[..., 0]

    model = build_checked_model(Plateau())
    assert not any(is_descent_reliable(model, create_generator(seed)) for seed in range(8))
