import pytest
import torch

import skalp
from skalp._tensors import create_generator
from skalp.search.lattice import anneal, search_best_first


@pytest.fixture
def bellman(build_bellman):
    return build_bellman(skalp.LostSalesInventory(4), skalp.RandomFourierBasis(30))


def test_best_first_search_finds_the_same_lowest_pairs_as_enumeration(bellman):
    model, generator = bellman.model, create_generator(0)
    lowest = bellman.compute_slack(model.all_pairs).sort().values[:20]
    found = search_best_first(bellman, model.sample_pairs(500, generator), 12_000, 20, generator)
    torch.testing.assert_close(bellman.compute_slack(found), lowest)


def test_annealing_reaches_the_minimum_slack_and_stays_on_the_lattice(bellman):
    model, generator = bellman.model, create_generator(0)
    starts = model.sample_pairs(64, generator)
    x, slack = anneal(bellman, starts, bellman.compute_slack(starts), generator)
    assert torch.equal(x, model.project(x))
    torch.testing.assert_close(slack, bellman.compute_slack(x))
    assert float(slack.min()) == pytest.approx(float(bellman.compute_slack(model.all_pairs).min()))
