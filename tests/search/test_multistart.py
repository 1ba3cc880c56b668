import numpy as np
import pytest
import torch
from scipy import optimize

import skalp
from skalp._tensors import create_generator
from skalp.optimize.lbfgs import ProjectedLBFGS
from skalp.search import local
from skalp.search.multistart import run_multistart, select_distinct_minima
from tests.bounds.failure_problems import IllConditionedMinimum, MinimumOnKink


def test_descent_solves_bounded_least_squares():
    rng = np.random.default_rng(0)
    matrix, target = rng.normal(size=(12, 6)), 3 * rng.normal(size=12)
    expected = optimize.lsq_linear(matrix, target, (0, 1), tol=1e-12)
    assert expected.active_mask.any() and not expected.active_mask.all()

    def compute_objective(x):
        residual = x @ torch.from_numpy(matrix).T - torch.from_numpy(target)
        return residual.square().sum(1) / 2, residual @ torch.from_numpy(matrix)

    starts = torch.from_numpy(rng.uniform(size=(20, 6)))
    found = ProjectedLBFGS(compute_objective, lambda x: x.clamp(0, 1), starts, torch.ones(6).double()).run(60)
    np.testing.assert_allclose(found.value, expected.cost, rtol=1e-7)


@pytest.mark.parametrize(
    "mdp", [skalp.LostSalesInventory(3), skalp.QueueingNetwork(3)], ids=["stock", "queues"]
)
def test_multistart_on_a_lattice_finds_the_same_minimum_as_enumeration(build_bellman, mdp):
    bellman = build_bellman(mdp, skalp.RandomFourierBasis(30))
    model, generator = bellman.model, create_generator(0)
    found = run_multistart(bellman, [model.sample_pairs(16, generator)], 512, generator)
    assert torch.equal(found, model.project(found))
    assert float(bellman.compute_slack(found).min()) == pytest.approx(
        float(bellman.compute_slack(model.all_pairs).min())
    )


def test_a_minimum_on_a_kink_is_found(build_bellman):
    bellman, generator = build_bellman(MinimumOnKink()), create_generator(0)
    found = run_multistart(bellman, [bellman.model.sample_pairs(16, generator)], 256, generator)
    assert bellman.compute_slack(found).min() < 1e-3


def test_successive_halving_keeps_pairs_that_are_still_descending(build_bellman, monkeypatch):
    bellman = build_bellman(IllConditionedMinimum())
    starts = bellman.model.pairs.sample(2000, create_generator(0))
    assert local._descend(bellman, starts, [64])[1].min() == pytest.approx(-1, abs=0.01)

    monkeypatch.setattr(local, "_select_promising", lambda previous, slack, count: slack.argsort()[:count])
    assert local._descend(bellman, starts, [64])[1].min() > -0.5


def test_duplicates_of_the_lowest_pair_do_not_displace_the_others(build_bellman):
    model = build_bellman(MinimumOnKink()).model
    x = torch.cat([torch.zeros(5000, 4), torch.eye(4)]).double()
    indices = select_distinct_minima(model, x, torch.arange(len(x)), 10)
    assert indices.tolist() == [0, 5000, 5001, 5002, 5003]
