"""Integer inventory problems by QuantEcon's ``DiscreteDP``, from a vectorized NumPy table.

It runs in an environment of its own, without skalp: ``python quantecon_script.py NAME`` prints the optimum
and the seconds to build the table and solve it. ``discrete_dp.py`` gives skalp the same functions.
"""

import sys
import time

import numpy as np
from scipy import sparse, stats

DISCOUNT, MAX_ORDER, DEMAND = 0.95, 10, np.arange(20)
PROBABILITIES = stats.poisson(5).pmf(DEMAND) / stats.poisson(5).cdf(DEMAND[-1])
#: The lifetime and the lead time of each problem. Every coordinate of the state runs from 0 to 10.
PROBLEMS = {
    "lifetime 3, lead time 2": (3, 2),
    "lifetime 4, lead time 2": (4, 2),
}


def compute_next_state(xp, lifetime, s, a, w):
    """Demand takes the oldest stock first. ``xp`` is NumPy or torch."""
    remaining = (s[..., :lifetime].cumsum(-1) - w).clip(0)
    return xp.concatenate([remaining[..., 1:] - remaining[..., :-1], s[..., lifetime:], a], -1)


def compute_cost(lifetime, s, a, w):
    net_stock = s[..., :lifetime].sum(-1) - w[..., 0]
    return 3 * a[..., 0] + net_stock.clip(0) + 20 * (-net_stock).clip(0) + 5 * (s - w)[..., 0].clip(0)


def solve(lifetime, lead_time):
    from quantecon.markov import DiscreteDP

    size, dim = MAX_ORDER + 1, lifetime + lead_time - 1
    s = np.indices((size,) * dim, np.int32).reshape(dim, -1).T
    zeros, orders, strides = (
        np.zeros_like(s[:, :1]),
        np.arange(size, dtype=np.int32),
        size ** np.arange(dim)[::-1],
    )
    # The order is the last coordinate of the next state and is additive in the cost, so it is broadcast.
    demands = [zeros + np.int32(w) for w in DEMAND]
    columns = np.stack([compute_next_state(np, lifetime, s, zeros, w) @ strides for w in demands], 1)
    costs = np.stack([compute_cost(lifetime, s, zeros, w) for w in demands], 1) @ PROBABILITIES
    columns = (columns.astype(np.int32)[:, None] + orders[:, None]).ravel()
    pair_count = len(s) * size
    rows = np.arange(0, len(columns) + 1, len(DEMAND), dtype=np.int32)
    matrix = sparse.csr_matrix((np.tile(PROBABILITIES, pair_count), columns, rows), (pair_count, len(s)))
    indices = np.repeat(np.arange(len(s)), size), np.tile(orders, len(s))
    problem = DiscreteDP(-(costs[:, None] + 3 * orders).ravel(), matrix, DISCOUNT, *indices)
    return -problem.solve("modified_policy_iteration", epsilon=1e-6).v[5 * strides.sum()]


if __name__ == "__main__":
    solve(2, 1)  # Numba's compilation is not timed.
    start_time = time.perf_counter()
    print(solve(*PROBLEMS[sys.argv[1]]), time.perf_counter() - start_time)
