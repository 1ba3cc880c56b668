import copy
import dataclasses
import pickle

import numpy as np
import pytest
import torch
from scipy import stats

import skalp
from skalp import (
    BackloggedInventory,
    EnergyStorage,
    LinearQuadratic,
    LostSalesInventory,
    PerishableInventory,
    QueueingNetwork,
)
from skalp._tensors import create_generator
from skalp.mdp.fingerprint import compute_fingerprint, find_mismatch
from skalp.mdp.model import Model
from skalp.saving.codec import Decoder, Encoder

TRUNCATED_NORMAL = stats.truncnorm(-1, 2, 3, 2)
INVENTORY_VALUES = {"discount": 0.7, "holding_cost": 3, "max_order": 4, "demand": TRUNCATED_NORMAL}
COST_VALUES = {"purchase_cost": 7, "backlog_cost": 6, "disposal_cost": 1, "lost_sale_cost": 50}
#: A non-default value for every constructor parameter.
VALUES = {
    BackloggedInventory: INVENTORY_VALUES
    | COST_VALUES
    | {"max_stock": 6, "max_backlog": 3, "initial_state": [1]},
    PerishableInventory: INVENTORY_VALUES
    | COST_VALUES
    | {"dim": 5, "lifetime": 3, "lead_time": 3, "initial_state": "uniform"},
    LostSalesInventory: INVENTORY_VALUES
    | {"lead_time": 3, "penalty": 99, "demand": [1, 0, 3], "max_stock": 7, "initial_state": "uniform"},
    EnergyStorage: {
        "capacity": 9,
        "max_rate": 2,
        "efficiency": 0.5,
        "mean_price": 20,
        "persistence": 0.3,
        "volatility": 2,
        "discount": 0.7,
        "initial_state": "uniform",
    },
    QueueingNetwork: {
        "n_queues": 3,
        "buffer": 2,
        "n_stations": 1,
        "n_servers": 3,
        "arrival_rate": 2,
        "service_rates": 3,
        "holding_costs": 5,
        "rejection_cost": 9,
        "discount": 0.7,
        "initial_state": "uniform",
    },
    LinearQuadratic: {
        "n_states": 4,
        "n_actions": 3,
        "A": 0.5 * np.eye(4),
        "B": np.eye(4, 3),
        "Q": 2 * np.eye(4),
        "R": 3 * np.eye(3),
        "noise_covariance": 4 * np.eye(4),
        "discount": 0.7,
        "box_scale": 2,
        "initial_state": [30, 0, 0, 0],
    },
}
PARAMETERS = [(problem, field.name) for problem in VALUES for field in dataclasses.fields(problem)]


def assert_same_problem(actual, expected):
    models = Model(actual), Model(expected)
    assert find_mismatch(compute_fingerprint(models[1]), models[0]) is None
    pairs = models[1].sample_pairs(32, create_generator(0))
    torch.testing.assert_close(*(tuple(model.compute_outcomes(pairs, 8)) for model in models))


@pytest.mark.parametrize(("problem", "name"), PARAMETERS)
def test_assignment_equals_construction(problem, name):
    mdp = problem()
    setattr(mdp, name, VALUES[problem][name])
    assert_same_problem(mdp, problem(**{name: VALUES[problem][name]}))


@pytest.mark.parametrize("problem", VALUES)
@pytest.mark.parametrize("order", [1, -1])
def test_a_sequence_of_assignments_keeps_the_explicit_arguments(problem, order):
    first, *others = list(VALUES[problem].items())[::order]
    arguments = dict([first])
    mdp = problem(**arguments)
    for name, value in others:
        setattr(mdp, name, value)
        arguments[name] = value
        assert_same_problem(mdp, problem(**arguments))


def test_default_limits_follow_demand_and_none_restores_a_default():
    mdp = LostSalesInventory(2, max_order=3)
    mdp.demand = stats.poisson(2)
    assert (mdp.max_order, mdp.max_stock) == (3, stats.poisson(6).ppf(0.9))
    mdp.max_order = None
    assert mdp.max_order == stats.poisson(2).ppf(0.9)


def test_default_matrices_follow_the_dimension():
    mdp = LinearQuadratic(discount=0.5)
    mdp.n_states = 1
    mdp.A = 1
    assert mdp.riccati().optimum == pytest.approx(2 * np.sqrt(2))


@pytest.mark.parametrize(
    ("mdp", "name", "value", "message"),
    [
        *((problem(), "discount", 1, "discount") for problem in VALUES),
        (LostSalesInventory(), "demand", [1, -1], "demand"),
        (QueueingNetwork(service_rates=[1, 2, 3, 4]), "n_queues", 3, "service_rates"),
        (LinearQuadratic(A=[[2]]), "B", [[0]], "stabilise|unbounded"),
        (PerishableInventory.instance(1), "dim", 5, "dim=5 conflicts"),
    ],
)
def test_an_invalid_assignment_leaves_the_problem_unchanged(mdp, name, value, message):
    before = dict(vars(mdp))
    with pytest.raises(ValueError, match=message):
        setattr(mdp, name, value)
    assert vars(mdp).keys() == before.keys()
    assert all(vars(mdp)[key] is before[key] for key in before)


def test_overrides_persist_until_the_noise_is_specified_again():
    mdp, space, noise = BackloggedInventory(), skalp.Box([-20], [20]), stats.gamma(3)
    mdp.state_space, mdp.noise = space, noise
    mdp.holding_cost = 3
    assert mdp.state_space is space and mdp.noise is noise
    mdp.demand = TRUNCATED_NORMAL
    assert mdp.state_space is space and mdp.noise is TRUNCATED_NORMAL


@pytest.mark.parametrize("problem", [BackloggedInventory, PerishableInventory])
@pytest.mark.parametrize("noise", [TRUNCATED_NORMAL, stats.gamma(3)])
def test_inventory_closed_forms_follow_assigned_noise(problem, noise):
    mdp = problem()
    mdp.noise = noise
    assert_same_problem(mdp, problem(demand=noise))


def test_the_expected_rejection_cost_follows_assigned_noise():
    mdp, expected = QueueingNetwork(), QueueingNetwork(arrival_rate=3)
    mdp.noise = expected.noise
    assert_same_problem(mdp, expected)


def test_the_riccati_solution_follows_assigned_noise_or_raises():
    mdp = LinearQuadratic(A=1, B=1, discount=0.5)
    mdp.noise = stats.multivariate_normal([0], [[4]])
    assert mdp.riccati().constant == pytest.approx(4 * np.sqrt(2))
    for noise in (stats.multivariate_normal([1]), stats.uniform(), None):
        mdp.noise = noise
        with pytest.raises(ValueError, match="noise_covariance"):
            mdp.riccati()


class CustomConstructor(LostSalesInventory):
    def __init__(self, mean):
        self.mean = mean
        super().__init__(1, demand=stats.poisson(mean))
        self.discount = 0.8


@dataclasses.dataclass(eq=False)
class ExtraField(LostSalesInventory):
    mean: float = 1

    def __post_init__(self):
        self.lead_time, self.demand = 1, stats.poisson(self.mean)
        super().__post_init__()
        self.discount = 0.8


@dataclasses.dataclass(eq=False, slots=True)
class SlotFields(ExtraField):
    pass


def encode_and_decode(mdp):
    encode = Encoder()
    return Decoder(encode.arrays)(encode(mdp))


def pickle_and_unpickle(mdp):
    return pickle.loads(pickle.dumps(mdp))


@pytest.mark.parametrize("subclass", [CustomConstructor, ExtraField, SlotFields])
@pytest.mark.parametrize("duplicate", [copy.deepcopy, pickle_and_unpickle])
def test_subclasses_support_assignment(subclass, duplicate):
    mdp = duplicate(subclass(mean=2))
    mdp.penalty = 99
    assert mdp.mean == 2
    assert_same_problem(mdp, LostSalesInventory(1, demand=stats.poisson(2), discount=0.8, penalty=99))


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, pickle_and_unpickle, encode_and_decode])
def test_a_copy_is_independent_and_distinguishes_arguments_from_defaults(duplicate):
    original = LostSalesInventory(max_order=3)
    original.holding_cost = 2
    mdp = duplicate(original)
    mdp.demand = stats.poisson(2)
    assert_same_problem(mdp, LostSalesInventory(max_order=3, holding_cost=2, demand=stats.poisson(2)))
    assert_same_problem(original, LostSalesInventory(max_order=3, holding_cost=2))
