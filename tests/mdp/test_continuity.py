import pytest
import torch
from scipy import stats

import skalp
from skalp.mdp.continuity import detect_continuity
from skalp.mdp.model import Model

# Extra costs, as functions of the stock and the order in plain units.
CONTINUOUS = {
    "nothing": lambda s, a: 0 * s,
    "kinks": lambda s, a: 50 * (s - 7).relu() + torch.minimum(s, 3 * a),
    "where": lambda s, a: torch.where(s > 10, 2 * s - 10, s),
    "curves": lambda s, a: (s / 4).exp() + 5 * a.sin(),
}
DISCONTINUOUS = {
    "step": lambda s, a: 2.0 * (s > 17),
    "fixed ordering cost": lambda s, a: 5.0 * (a > 0),
    "price at one quantity": lambda s, a: -5.0 * (a == 8),
    "narrow interval": lambda s, a: 5.0 * ((s - 17).abs() < 1e-3) * (a > 9),
    "rounding": lambda s, a: s.round(),
    "detached": lambda s, a: s.detach(),
}


def is_continuous(model):
    return detect_continuity(model).is_global


def add_cost(shop, units, extra):
    plain = shop(units)

    def cost(s, a, w):
        added = extra((s - plain.shift) / plain.unit, a / plain.unit)[..., 0].to(s)
        return plain.cost(s, a, w) + plain.cost_unit * added

    return Model(shop(units, cost=cost))


@pytest.mark.parametrize("kind", [*CONTINUOUS, *DISCONTINUOUS])
def test_costs_in_any_units(shop, units, kind):
    assert is_continuous(add_cost(shop, units, {**CONTINUOUS, **DISCONTINUOUS}[kind])) == (kind in CONTINUOUS)


def test_a_discontinuity_in_the_transition(shop, units):
    plain = shop(units)

    def spoil_when_full(s, a, w):
        return torch.where(s > plain.shift + 30 * plain.unit, plain.shift, plain.transition(s, a, w))

    assert not is_continuous(Model(shop(units, transition=spoil_when_full)))


def test_a_detached_transition(shop):
    assert not is_continuous(Model(shop(transition=lambda s, a, w: shop().transition(s, a.detach(), w))))


def test_a_fixed_cost_in_the_middle_of_the_actions(shop):
    def cost(s, a, w):
        return (s + 5 * (a != 0))[..., 0]

    assert not is_continuous(Model(shop(action_space=skalp.Box([-3], [7]), cost=cost)))


def test_integer_actions_are_not_continuous(shop):
    assert not is_continuous(Model(shop(action_space=skalp.Box([0], [10], integer=True))))


@pytest.mark.parametrize(
    "mdp",
    [
        skalp.PerishableInventory(3),
        skalp.PerishableInventory(10),
        skalp.BackloggedInventory(),
        skalp.LinearQuadratic(20, 4),
        skalp.EnergyStorage(),
        skalp.LostSalesInventory(3, demand=[0.5, 2.5, 4]),
    ],
    ids=lambda mdp: type(mdp).__name__,
)
def test_built_in_problems_without_integers_are_continuous(mdp):
    assert is_continuous(Model(mdp))


class Store(skalp.MDP):
    """The coordinates are the stock, an autoregressive price and the day."""

    discount, initial_state, noise = 0.9, [1, 0, 0], stats.uniform(-1, 2)
    state_space = skalp.Box([0, -2, 0], [4, 2, 364], integer=[False, False, True])
    action_space = skalp.Box([-1], [1])

    def __init__(self, extra_cost=lambda s, a: 0, price_impact=lambda s, a: 0, day_step=lambda s, a: 1):
        self.extra_cost, self.price_impact, self.day_step = extra_cost, price_impact, day_step

    def transition(self, s, a, w):
        price = (s[..., 1] / 2 + w[..., 0] + self.price_impact(s, a)).clamp(-2, 2)
        day = (s[..., 2] + self.day_step(s, a)) % 365
        return torch.stack([(s[..., 0] + a[..., 0]).clamp(0, 4), price, day], -1)

    def cost(self, s, a, w):
        return (3 + s[..., 1]) * a[..., 0] + self.extra_cost(s, a)


def charge_price_surcharge(s, a):
    return (s[..., 1] > 1) * a[..., 0] ** 2


@pytest.mark.parametrize(
    ("mdp", "expected"),
    [
        (Store(), (True, False, False, True)),
        (Store(charge_price_surcharge), (True, False, False, True)),
        (Store(lambda s, a: torch.where(a > 0, a, -a / 2)[..., 0]), (True, False, False, True)),
        (Store(price_impact=lambda s, a: s[..., 0] / 10), (True, True, False, True)),
        (Store(charge_price_surcharge, price_impact=lambda s, a: (s[..., 0] - 3.999).relu()), (False,) * 4),
        (Store(day_step=lambda s, a: 1 + (a[..., 0] > 0.999)), (False,) * 4),
        (Store(lambda s, a: (s[..., 2] == 200) * (s[..., 0] < 1)), (False,) * 4),
        (Store(lambda s, a: a[..., 0].detach()), (False,) * 4),
    ],
    ids=[
        "integer day",
        "threshold on the price",
        "continuous where",
        "controlled price",
        "threshold on a barely controlled price",
        "controlled day",
        "fee on one day",
        "detached",
    ],
)
def test_exogenous_coordinates_may_be_discontinuous(mdp, expected):
    continuity = detect_continuity(Model(mdp))
    assert continuity.is_continuous == expected
    assert continuity.covers_actions == any(expected) and not continuity.is_global


@pytest.mark.parametrize(("action_effect", "expected"), [(0, True), (0.01, False)])
def test_a_markov_regime_is_exogenous_unless_its_probabilities_depend_on_the_action(action_effect, expected):
    class Regime(skalp.MDP):
        discount, initial_state, noise = 0.9, [1, 0], skalp.Scenarios([0, 1])
        state_space, action_space = skalp.Box([0, 0], [4, 1], integer=[False, True]), skalp.Box([0], [1])

        def get_noise_probabilities(self, s, a):
            probability = 0.2 + 0.6 * s[..., 1:] + action_effect * a
            return torch.cat([1 - probability, probability], -1)

        def transition(self, s, a, w):
            return torch.cat([(s[..., :1] + a - s[..., 1:]).clamp(0, 4), w], -1)

        def cost(self, s, a, w):
            return (s[..., :1] + a)[..., 0] ** 2

    assert detect_continuity(Model(Regime())).covers_actions == expected
