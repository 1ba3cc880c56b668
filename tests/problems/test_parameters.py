import dataclasses
import pickle

import numpy as np
import pytest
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
from skalp.mdp.fingerprint import compute_fingerprint, find_mismatch
from skalp.mdp.model import Model


@pytest.mark.parametrize(
    "mdp",
    [
        BackloggedInventory(),
        BackloggedInventory(demand=[1, 5, 9]),
        PerishableInventory(6),
        LostSalesInventory(1),
        LostSalesInventory(12),
        LostSalesInventory(3, demand=stats.gamma(3)),
        LinearQuadratic(1),
        LinearQuadratic(20, 4),
        EnergyStorage(),
        QueueingNetwork(),
        QueueingNetwork(1),
        QueueingNetwork(9, n_stations=3, n_servers=1),
    ],
    ids=lambda mdp: f"{type(mdp).__name__}{mdp.state_space.dim}",
)
def test_problems_are_valid_named_and_rebuilt_from_their_fields(mdp):
    skalp.check_mdp(mdp)
    assert mdp.state_space.names and mdp.action_space.names
    stored = compute_fingerprint(Model(mdp))
    for copy in (dataclasses.replace(mdp), pickle.loads(pickle.dumps(mdp))):
        assert find_mismatch(stored, Model(copy)) is None


@pytest.mark.parametrize(
    ("problem", "name", "value"),
    [
        (PerishableInventory, "dim", 1),
        (PerishableInventory, "lifetime", 2.5),
        (PerishableInventory, "holding_cost", -1),
        (PerishableInventory, "discount", "high"),
        (BackloggedInventory, "max_backlog", np.inf),
        (BackloggedInventory, "discount", 1),
        (LostSalesInventory, "lead_time", 0),
        (LostSalesInventory, "holding_cost", 0),
        (LostSalesInventory, "max_order", -1),
        (LostSalesInventory, "demand", [1, -1]),
        (LostSalesInventory, "demand", stats.poisson(-1)),
        (LostSalesInventory, "demand", stats.poisson([1, 2])),
        (LinearQuadratic, "n_states", 0),
        (LinearQuadratic, "A", [[1, 2]]),
        (LinearQuadratic, "B", [[np.nan]]),
        (LinearQuadratic, "Q", [[1, 1], [0, 1]]),
        (LinearQuadratic, "R", [[0]]),
        (LinearQuadratic, "noise_covariance", [[1, 2], [2, 1]]),
        (LinearQuadratic, "initial_state", "uniform"),
        (LinearQuadratic, "initial_state", [1]),
        (EnergyStorage, "efficiency", 1.1),
        (EnergyStorage, "persistence", 1),
        (EnergyStorage, "capacity", np.nan),
        (QueueingNetwork, "buffer", 0),
        (QueueingNetwork, "service_rates", [1, 2]),
        (QueueingNetwork, "holding_costs", -1),
    ],
)
def test_error_names_the_invalid_parameter(problem, name, value):
    with pytest.raises((ValueError, TypeError), match=f"^{name}"):
        problem(**{name: value})
