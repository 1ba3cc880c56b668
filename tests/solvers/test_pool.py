import pytest
import torch

import skalp
from skalp._tensors import create_generator
from skalp.solvers.bundle.pool import Pool


def test_trim_keeps_rows_of_low_leverage_in_proportion_to_their_total(build_bellman):
    bellman, generator = build_bellman(skalp.BackloggedInventory()), create_generator(0)
    pairs = bellman.model.pairs.sample(4000, generator)
    pool = Pool(bellman, pairs, generator)
    leverage = torch.tensor([1e4] * 10 + [1.0] * 1990 + [0.25] * 2000).double()
    pool.trim(leverage, 510)

    assert len(pool.pairs) == 510
    assert (pool.decayed_leverage == 1e4).sum() == 10
    # The rows of leverage 0.25 have a fifth of the remaining total. A ranking would keep none of them.
    assert int((pool.decayed_leverage == 0.25).sum()) == pytest.approx(100, abs=30)
    torch.testing.assert_close(pool.rows, bellman.build_constraints(pool.pairs)[1])
