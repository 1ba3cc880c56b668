import math

import numpy as np
import pytest
import torch
from scipy import stats

import skalp
from skalp import Box, check_mdp
from skalp.mdp.model import Model


def modify_state_in_place(s, a, w):
    s += a - w
    return s.clamp(0, 40)


def modify_noise_in_place(s, a, w):
    return (s + w.neg_())[..., 0]


def branch_with_python_if(s, a, w):
    return s[..., 0] if a > 0 else w[..., 0]


def reset_with_low_probability(s, a, w):
    return torch.where(torch.rand_like(s) < 0.003, 0, s)


INVALID_ATTRIBUTES = [
    ("cost", lambda s, a, w: s + a, "returned shape"),
    ("cost", lambda s, a, w: s.sum(), "returned shape"),
    ("cost", lambda s, a, w: s[:, 0], "returned shape"),
    ("cost", lambda s, a, w: 1.0, "must return a tensor"),
    ("cost", lambda s, a, w: (s - s.mean())[..., 0], "mixes the rows"),
    ("cost", lambda s, a, w: np.abs(s - w)[..., 0], "not NumPy"),
    ("cost", lambda s, a, w: s @ torch.ones(1), "float64"),
    ("cost", branch_with_python_if, "torch.where"),
    ("cost", modify_noise_in_place, "input w in place"),
    ("cost", lambda s, a, w: s[..., 0] + np.random.rand(), "hidden randomness"),
    ("cost", lambda s, a, w: -s.log()[..., 0], r"not finite at state \[0\]"),
    ("cost", lambda s, a, w: (s - w).sqrt()[..., 0], "not finite"),
    ("transition", lambda s, a, w: s[..., 0], "returned shape"),
    ("transition", lambda s, a, w: np.maximum(s - w, 0), "not NumPy"),
    ("transition", lambda s, a, w: s.detach().numpy(), "not NumPy"),
    ("transition", modify_state_in_place, "input s in place"),
    ("transition", lambda s, a, w: s * torch.rand_like(s), "hidden randomness"),
    ("transition", reset_with_low_probability, "hidden randomness"),
    ("transition", lambda s, a, w: (s + a - w).clamp(0, 43), r"leaves state_space.*\[43\].*by \[3\]"),
    ("transition", lambda s, a, w: (s + 30 - w).clamp(max=40), "leaves state_space"),
    ("transition", lambda s, a, w: s * math.nan, "nan"),
    ("discount", 1, "between 0 and 1"),
    ("discount", 0, "between 0 and 1"),
    ("discount", math.nan, "between 0 and 1"),
    ("discount", "0.9", "between 0 and 1"),
    ("state_space", Box([0], [math.inf]), "unbounded"),
    ("state_space", Box([0], [40], cuts=([1], -1)), "empty"),
    ("state_space", Box([0], [40], cuts=([[1], [-1]], [3, -4])), "empty"),
    ("state_space", (0, 40), "skalp.Box"),
    ("action_space", Box([-math.inf], [0]), "unbounded"),
    ("action_space", Box([0], [9], True, cuts=([[2], [-2]], [3, -3])), "empty"),
    ("initial_state", [41], "outside state_space"),
    ("initial_state", [[1], [-1]], "row 1"),
    ("initial_state", [math.nan], "NaN"),
    ("initial_state", [1, 2], "length 1"),
    ("initial_state", np.zeros((0, 1)), "no rows"),
    ("initial_state", "random", "uniform"),
    ("noise", stats.cauchy(), "no finite mean"),
    ("noise", stats.pareto(1), "no finite mean"),
    ("noise", [stats.norm(), stats.zipf(1.5)], "no finite mean"),
    ("noise", stats.norm(0, -1), "check its parameters"),
    ("noise", stats.gamma, "frozen"),
    ("noise", [1, 2, 3], "Scenarios"),
    ("action_limits", lambda s: (s, 10), "no feasible action"),
    ("action_limits", lambda s: (0, np.minimum(s.numpy(), 5)), "not NumPy"),
    ("action_limits", lambda s: (0, s[..., 0]), "failed"),
    ("action_limits", lambda s: (0, s.mul_(0.5)), "in place"),
    ("action_limits", lambda s: (0, 10 * torch.rand_like(s)), "hidden randomness"),
    ("action_limits", lambda s: s, "failed"),
    ("action_sums", lambda s: ([[1]], s - 1), "no feasible action"),
    ("action_sums", lambda s: ([[1], [-1]], [5, -1]), "one sign"),
    ("action_sums", lambda s: ([[1, 1]], [5]), "failed"),
    ("expected_cost", lambda s, a: (3 * a + (s + a - 4).abs())[..., 0], "disagrees with the mean of cost"),
    ("expected_cost", lambda s, a: s, "returned shape"),
    ("discount", 1, "put the period t in the state"),
    ("cost", lambda s, a, w: list(range(41))[s[..., 0]], "To look up a table"),
    ("cost", lambda s, a, w: torch.arange(41.0)[s[..., 0]], "To look up a table"),
    (
        "cost",
        lambda s, a, w: torch.tensor(np.arange(41.0)[s[..., 0].long()]) + np.ones(1) * s[..., 0],
        "table",
    ),
    ("cost", lambda s, a, w: 1 / a[..., 0], "narrow action_space"),
    ("noise", stats.multinomial(1, [0.5, 0.5]), "List its outcomes as skalp.Scenarios"),
    ("action_sums", lambda s: ([[1], [-1]], [5, -5]), "For an equality, remove one action"),
    ("action_sums", lambda s: (s[..., None], [5]), "A must be a constant"),
    ("get_noise_probabilities", lambda s, a: torch.ones_like(s), "exactly one Scenarios"),
    ("quadrature", lambda s, a, n: (torch.full((1, 1), 4.0).to(s), s.new_ones(1)), "disagrees"),
    ("quadrature", lambda s, a, n: (s.new_ones(2, 1), s.new_ones(2)), "do not sum to one"),
    ("quadrature", lambda s, a, n: (s.new_ones(2), s.new_ones(2) / 2), "shape"),
]


@pytest.mark.parametrize(
    ("attribute", "value", "cause"), INVALID_ATTRIBUTES, ids=[f"{m}: {c}" for m, _, c in INVALID_ATTRIBUTES]
)
def test_error_message_names_the_attribute_and_the_cause(shop, attribute, value, cause):
    with pytest.raises((ValueError, TypeError), match=cause) as error:
        check_mdp(shop(**{attribute: value}))
    assert attribute in str(error.value)


@pytest.mark.parametrize(
    "attribute", ["discount", "state_space", "action_space", "initial_state", "transition", "cost"]
)
def test_missing_attribute_raises(shop, attribute):
    complete, partial = shop(), skalp.MDP()
    for name in {"discount", "state_space", "action_space", "initial_state", "transition", "cost"} - {
        attribute
    }:
        setattr(partial, name, getattr(complete, name))
    with pytest.raises((ValueError, NotImplementedError), match=f"must (set|define) {attribute}"):
        check_mdp(partial)


def test_class_instead_of_instance_raises(shop):
    with pytest.raises(TypeError, match="instance"):
        check_mdp(type(shop()))


def test_non_integer_next_state_raises(shop):
    with pytest.raises(ValueError, match="transition leaves state_space"):
        check_mdp(shop(state_space=Box([0], [40], integer=True)))


def test_next_state_that_violates_a_cut_raises(shop):
    with pytest.raises(ValueError, match=r"transition leaves state_space.*by \[10\]"):
        check_mdp(shop(state_space=Box([0], [40], cuts=([1], 30)), transition=lambda s, a, w: s + a))


def test_small_state_space_violation_is_detected_in_any_units(shop, units):
    unit, shift = units[:2]
    with pytest.raises(ValueError, match="transition leaves state_space"):
        check_mdp(shop(units, transition=lambda s, a, w: (s + a - w).clamp(shift, shift + 40.01 * unit)))


def make_shop_with_expected_cost(shop, units, error=0.0):
    mdp = shop(units, noise=stats.uniform(0, 8 * units[0]))

    def expected_cost(s, a):
        level, order = ((s - mdp.shift + a) / mdp.unit)[..., 0], a[..., 0] / mdp.unit
        distance = level - 4 + (8 - level).relu() ** 2 / 8
        return mdp.cost_unit * (3 * order + distance + error) + mdp.cost_shift

    mdp.expected_cost = expected_cost
    return mdp


def test_valid_problems_pass_in_any_units(shop, units):
    assert check_mdp(shop(units)) is None
    assert check_mdp(make_shop_with_expected_cost(shop, units)) is None


def test_wrong_expected_cost_is_detected_in_any_units(shop, units):
    with pytest.raises(ValueError, match="expected_cost disagrees"):
        check_mdp(make_shop_with_expected_cost(shop, units, error=0.02))


@pytest.mark.parametrize(
    "overrides",
    [
        {"noise": None},
        {"noise": stats.pareto(1.5)},
        {"cost": lambda s, a, w: (s > 3)[..., 0] * 2},
        {"cost": lambda s, a, w: torch.zeros(s.shape[:-1])},
        {"cost": lambda s, a, w: torch.arange(41.0)[s[..., 0].long()]},
        {"cost": lambda s, a, w: s.sqrt()[..., 0]},
        {"cost": lambda s, a, w: (s + a).mul_(2)[..., 0]},
        {"transition": lambda s, a, w: s},
        {"transition": lambda s, a, w: (s + a - w).clamp(0, 40).float()},
        {"action_space": Box([3], [3])},
        {"action_limits": lambda s: ([0], np.array([4.0]))},
        {"initial_state": "uniform"},
        {"initial_state": 5},
        {"discount": np.float32(0.5)},
    ],
    ids=lambda overrides: next(iter(overrides)),
)
def test_unusual_but_valid_problems_pass(shop, overrides):
    assert check_mdp(shop(**overrides)) is None


def test_global_random_state_is_unchanged(shop):
    before = torch.get_rng_state(), np.random.get_state()[1:3]
    check_mdp(shop())
    assert torch.equal(before[0], torch.get_rng_state())
    np.testing.assert_equal(np.random.get_state()[1:3], before[1])


@pytest.mark.parametrize(
    ("probabilities", "message"),
    [
        (lambda s, a: torch.cat([s, 1 - s], -1), "non-negative numbers that sum to one"),
        (lambda s, a: torch.ones_like(s), "returned shape"),
    ],
)
def test_invalid_noise_probabilities_raise(shop, probabilities, message):
    with pytest.raises(ValueError, match=f"get_noise_probabilities .*{message}"):
        check_mdp(shop(noise=skalp.Scenarios([0, 1]), get_noise_probabilities=probabilities))


def test_unused_horizon_attribute_warns(shop):
    with pytest.warns(UserWarning, match="does not read horizon"):
        check_mdp(shop(horizon=6))


def test_action_limits_accepts_a_list_with_one_limit_per_coordinate(shop):
    mdp = shop(action_space=Box([0, 0], [10, 10]), action_limits=lambda s: ([0, 0], [s[..., 0], 3]))
    assert Model(mdp).actions.get_limits(torch.tensor([[1.0], [7.0]]).double())[1].tolist() == [
        [1, 3],
        [7, 3],
    ]
