import numpy as np
import pytest
import torch
from torch.testing import assert_close

import skalp
from examples.benchmarks.other_fields import FixedCostShop
from skalp._tensors import create_generator
from skalp.policies.greedy import GreedyPolicy


def test_the_greedy_action_of_the_exact_value_function_is_riccatis(riccati_bellman):
    bellman, solution = riccati_bellman
    s = torch.randn(50, 3, generator=create_generator(0), dtype=torch.float64)
    np.testing.assert_allclose(GreedyPolicy(bellman, refinement_count=6)(s), solution.policy(s), atol=1e-4)


@pytest.mark.parametrize(
    "mdp",
    [skalp.PerishableInventory(3), FixedCostShop(), skalp.EnergyStorage()],
    ids=["stock", "shop", "energy"],
)
def test_no_action_on_a_fine_grid_has_a_lower_q_value_than_the_greedy_one(build_bellman, mdp):
    bellman = build_bellman(
        mdp, lambda s: 3 * (s.sum(-1) - 12) ** 2 if s.shape[-1] != 2 else (s[..., 0] - 9) ** 2
    )
    model = bellman.model
    s = model.states.sample(30, create_generator(0))
    actions = model.actions.box.from_unit(torch.linspace(0, 1, 401).double()[:, None])
    pairs = model.to_absolute(torch.cat([s.repeat_interleave(401, 0), actions.repeat(30, 1)], 1))
    grid_minimum = bellman.compute_q_values(pairs).view(30, -1).amin(1)
    assert (
        bellman.compute_q_values(torch.cat([s, GreedyPolicy(bellman, 8)(s)], 1)) < grid_minimum + 1e-3
    ).all()


@pytest.mark.parametrize(
    "mdp", [skalp.QueueingNetwork(), skalp.QueueingNetwork(8, n_servers=3), skalp.EnergyStorage()], ids=str
)
def test_actions_are_feasible_and_do_not_depend_on_the_batch(build_bellman, mdp):
    bellman = build_bellman(mdp, skalp.RandomFourierBasis(20))
    policy, s = GreedyPolicy(bellman), bellman.model.states.scatter(40, create_generator(0))
    batched, unbatched = policy(s), torch.cat([policy(row[None]) for row in s])
    assert bellman.model.actions.compute_violation(s, batched).max() < 1e-12
    assert_close(*(bellman.compute_q_values(torch.cat([s, a], 1)) for a in (batched, unbatched)))
