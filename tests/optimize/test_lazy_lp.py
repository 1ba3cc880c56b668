import math

import numpy as np
import pytest
from scipy.optimize import linprog

from skalp.optimize.lazy_lp import Constraints, solve_lazily


def make_random_program(seed):
    rng = np.random.default_rng(seed)
    blocks = [Constraints(rng.normal(size=(m, 15)), 1 + rng.random(m)) for m in (3000, 1000)]
    return rng.normal(size=15), np.full(15, 10.0), blocks, np.arange(4000)


@pytest.mark.parametrize("seed", range(3))
def test_solves_the_full_lp_with_a_small_working_set(seed):
    objective, bounds, blocks, initial_order = make_random_program(seed)
    *earlier, last = solve_lazily(objective, bounds, blocks, initial_order, lambda: math.inf)
    rows, limits = (np.concatenate(parts) for parts in zip(*blocks, strict=True))
    np.testing.assert_allclose(last.x, linprog(-objective, rows, limits, bounds=(-10, 10)).x, atol=1e-6)
    np.testing.assert_allclose(last.duals @ rows[last.working_set], objective, atol=1e-6)
    assert last.is_optimal and earlier and not any(vertex.is_optimal for vertex in earlier)
    assert max(len(vertex.working_set) for vertex in earlier) < 200


def test_timeout_yields_one_non_optimal_vertex():
    (vertex,) = solve_lazily(*make_random_program(0), lambda: -1.0)
    assert not vertex.is_optimal


def test_infeasible_lp_raises():
    blocks = [Constraints(np.array([[1.0], [-1.0]]), np.array([-1.0, -1.0]))]
    with pytest.raises(RuntimeError, match="Infeasible"):
        list(solve_lazily(np.ones(1), np.full(1, 5.0), blocks, np.arange(2), lambda: math.inf))
