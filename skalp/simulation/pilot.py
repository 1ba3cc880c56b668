"""A short simulation of a policy. It sizes the samples that follow, and enters no bound."""

from typing import NamedTuple

from torch import Generator, Tensor

from ..bellman import BellmanOperator
from ..mdp.model import Model
from .paths import simulate_paths
from .rollout import ActionFunction

#: A pilot can miss the rare costly paths that V accounts for, so shrinking V must cut the error to this.
_MAX_SHRUNK_ERROR_RATIO = 0.7


class Pilot(NamedTuple):
    pairs: Tensor
    mean_slack: float
    #: The multiple of V that is the best control variate. A poor V adds variance.
    shrinkage: float
    #: With that multiple: the mean slack, and the standard deviation of one path's total.
    shrunk_mean_slack: float
    path_std: float


def get_pilot_horizon(model: Model) -> int:
    return min(model.criterion.get_truncation_horizon(0.04), 100 + model.d)


def run_pilot(
    bellman: BellmanOperator,
    policy: ActionFunction,
    path_count: int,
    generator: Generator,
    probes: Tensor | None = None,
    max_horizon: int = 2**30,
) -> Pilot:
    """V is shrunk only if that does not widen the range of the slack at ``probes``, pairs from all over."""
    model = bellman.model
    paths = simulate_paths(model, policy, path_count, min(get_pilot_horizon(model), max_horizon), generator)
    slack, cost = bellman.compute_finite_slack(paths.pairs), bellman.compute_costs(paths.pairs)
    plain, control = paths.compute_influence(cost), paths.compute_influence(slack - cost)
    shrinkage = float((-(plain @ control) / (control @ control)).nan_to_num(1.0).clamp(0, 1))
    max_error = _MAX_SHRUNK_ERROR_RATIO * (plain + control).norm()
    if probes is None or (plain + shrinkage * control).norm() >= max_error:
        shrinkage = 1.0
    else:
        full = bellman.compute_slack(probes)
        shrunk = bellman.compute_costs(probes).lerp(full, shrinkage)
        shrinkage = shrinkage if shrunk.max() - shrunk.min() <= full.max() - full.min() else 1.0
    total, weight = paths.estimate_total(cost.lerp(slack, shrinkage)), float(paths.weights.sum())
    path_std = total.standard_error * (path_count / model.criterion.compute_rate(weight)) ** 0.5
    mean_slack = float(paths.weights @ slack) / weight
    return Pilot(paths.sample_pairs(2048, generator), mean_slack, shrinkage, total.mean / weight, path_std)


def measure_typical_gap(bellman: BellmanOperator, pilot: Pilot, dual_pairs: Tensor) -> float:
    """The policy's mean slack above a low quantile, per period. The hindsight bound ignores deeper minima."""
    return pilot.mean_slack - float(bellman.compute_slack(dual_pairs).quantile(0.1))
