import pytest
import torch

from skalp import Box
from skalp._tensors import create_generator, draw_normal
from skalp.mdp.model import Model

LIMITS = {
    "none": {},
    "limits": {"action_limits": lambda s: (s / 20, s / 4 + 1)},
    "budget": {"action_sums": lambda s: ([1, 2, 0.5], s / 4)},
    "quota": {"action_sums": lambda s: ([[-1, -1, 0]], -s / 5)},
    "two sums and limits": {
        "action_sums": lambda s: ([[1, 1, 0], [0, 1, 1]], [5, 6]),
        "action_limits": lambda s: (0, s / 8),
    },
}


@pytest.fixture(params=[False, True, [True, False, True]], ids=["continuous", "integer", "mixed"])
def integer(request):
    return request.param


@pytest.fixture(params=[*LIMITS, "cut"])
def model(request, shop, integer):
    cuts = ([1, 1, 1], 7) if request.param == "cut" else None
    return Model(
        shop(action_space=Box([0] * 3, [6] * 3, integer, cuts=cuts), **LIMITS.get(request.param, {}))
    )


def is_feasible(mdp, s, a):
    mask = mdp.action_space.contains(a)
    if limits := mdp.action_limits(s):
        mask &= ((limits[0] - 1e-9 <= a) & (a <= limits[1] + 1e-9)).all(1)
    if sums := mdp.action_sums(s):
        matrix, upper_limits = (torch.as_tensor(part).to(s) for part in sums)
        mask &= (a @ torch.atleast_2d(matrix).T <= upper_limits + 1e-9).all(1)
    return mask


def test_clamping_gives_feasible_actions(model):
    s, unconstrained = (
        model.states.scatter(500, create_generator(0)),
        3 + 5 * draw_normal(create_generator(1), 500, 3),
    )
    assert is_feasible(model.mdp, s, model.actions.clamp(s, unconstrained)).all()


def test_every_relative_action_is_feasible(model):
    assert is_feasible(model.mdp, *model.split(model.sample_pairs(500, create_generator(0)))).all()


def test_feasible_actions_have_no_violation_and_round_trip(model):
    s, a = model.split(model.pairs.scatter(2000, create_generator(0)))
    mask = is_feasible(model.mdp, s, a)
    assert mask.any() and torch.equal(model.actions.compute_violation(s, a) <= 1e-9, mask)
    s, a = s[mask], a[mask]
    torch.testing.assert_close(model.actions.clamp(s, a), a)
    torch.testing.assert_close(model.actions.to_absolute(s, model.actions.to_relative(s, a)), a)


def test_gradients_propagate_through_an_active_constraint(shop):
    model = Model(shop(action_sums=lambda s: ([[2]], s)))
    s = torch.tensor([[4.0], [30.0]], dtype=torch.float64, requires_grad=True)
    model.actions.to_absolute(s, torch.full_like(s, 10)).sum().backward()
    assert s.grad.tolist() == [[0.5], [0]]
