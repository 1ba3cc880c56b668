"""Properties of the demand distribution that determine an inventory problem's spaces."""

import math
from typing import Any

import numpy as np
from scipy import stats
lazy from scipy import signal

from ..mdp import Scenarios

_CELL_COUNT = 2**14


def is_integer_valued(demand: Any) -> bool:
    """Whether demand takes only integer values."""
    if isinstance(demand, Scenarios):
        return not (demand.values % 1).any()
    family = getattr(demand, "dist", demand)
    on_lattice = isinstance(family, stats.rv_discrete) and not np.any(np.diff(getattr(family, "xk", [0])) % 1)
    return on_lattice and not demand.ppf(0.5) % 1


def compute_quantile(demand: Any, level: float) -> float:
    """The minimum non-negative amount that covers one period's demand with probability ``level``."""
    if isinstance(demand, Scenarios):
        amount = np.quantile(demand.values[:, 0], level, weights=demand.probabilities, method="inverted_cdf")
    else:
        amount = demand.ppf(level)
    if np.ndim(amount) or not math.isfinite(amount):
        raise ValueError(f"demand must be a univariate distribution; its {level:.6g} quantile is {amount}.")
    return max(float(amount), 0.0)


def compute_total_quantile(demand: Any, level: float, period_count: int) -> float:
    """As :func:`compute_quantile`, for total demand over ``period_count`` periods, rounded up."""
    upper_bound = period_count * compute_quantile(demand, 1 - (1 - level) / period_count)  # union bound
    if not upper_bound:
        return 0.0
    step = math.ceil(upper_bound / _CELL_COUNT) if is_integer_valued(demand) else upper_bound / _CELL_COUNT
    amounts = step * np.arange(math.ceil(upper_bound / step) + 1)
    if isinstance(demand, Scenarios):
        cells = np.searchsorted(amounts, demand.values[:, 0])
        period_pmf = np.bincount(cells, demand.probabilities, len(amounts))[: len(amounts)]
    else:
        period_pmf = np.diff(demand.cdf(amounts), prepend=0)
    total_pmf = period_pmf
    for _ in range(period_count - 1):
        total_pmf = signal.convolve(total_pmf, period_pmf)[: len(amounts)]
    return min(float(step * (total_pmf.cumsum() < level).sum()), upper_bound)
