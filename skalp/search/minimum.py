"""The minimum slack over all pairs, verified with the reference rules."""

from typing import NamedTuple

import torch
from torch import Generator, Tensor

from .. import validity
from ..bellman import BellmanOperator
from ..quadrature_error import evaluate_with_reference_rules
from .base import SlackSearch
from .multistart import select_distinct_minima
from .options import OPTIONS


class SlackMinimum(NamedTuple):
    value: float
    quadrature_error: float
    #: The lowest pairs found, lowest first.
    pairs: Tensor

    @property
    def lower_bound(self) -> float:
        return self.value - self.quadrature_error


def minimize_slack(
    bellman: BellmanOperator,
    search: SlackSearch,
    seed_pairs: list[Tensor],
    tolerance: float,
    check_count: int,
    generator: Generator,
) -> SlackMinimum:
    """Run ``search``, and evaluate about ``check_count`` of its lowest pairs with the reference rules.

    The rules are selected for an error of ``tolerance``. The error that remains is reported.
    """
    model, quarter = bellman.model, check_count // 4
    surveyed = model.switches.points[:, : model.pairs.dim]
    probes = torch.cat([surveyed[: check_count // 3], model.sample_pairs(quarter, generator)])
    coarse, probe_slack = _select_coarse_rule(bellman, seed_pairs[0][:quarter], probes, tolerance)
    bellman = bellman.with_quadrature(max(bellman.n_nodes, coarse.n_nodes), bellman.dtype)

    candidates = search.find_candidates(coarse, bellman, seed_pairs, generator)
    x = torch.cat([candidates[: OPTIONS.candidate_count], *seed_pairs, surveyed])
    slack = bellman.compute_finite_slack(x)
    x = x[select_distinct_minima(model, x, slack, check_count, OPTIONS.distinct_radius)]
    fine = bellman.select_quadrature(x[:quarter], tolerance, 1024, bellman.n_nodes)
    shortlist = torch.cat([probes[probe_slack.argsort()[:4]], x])
    runners_up = candidates if fine.n_nodes > coarse.n_nodes else candidates[:0]
    x = search.refine_candidates(fine, shortlist, runners_up, generator)

    slack = fine.compute_slack(x)
    reference = fine.with_reference_rule().compute_slack(x, checked=True)
    order = torch.minimum(slack, reference).argsort()
    lowest, others = order[:quarter], order[quarter:]
    mean, error = evaluate_with_reference_rules(
        fine, lambda rule: rule.compute_slack(x[lowest]), tolerance, reference[lowest]
    )
    # The search followed the fine rule, so the minimum may lie elsewhere by as much as that rule's error.
    if not (search.is_exhaustive and len(model.all_pairs) <= check_count):
        error = error + (slack[lowest] - mean).abs()
    value = torch.cat([mean, reference[others], probe_slack]).min()
    # An error is irrelevant at a pair whose slack exceeds the minimum by several times as much.
    is_near = mean - 3 * error <= mean.min()
    deviation = fine.with_reference_rule().measure_deviations(x[lowest[mean.argmin(0, keepdim=True)]])
    total_error = error[is_near].max() + model.expectation_error * deviation[0]
    return SlackMinimum(float(value), float(total_error), x[order])


def _select_coarse_rule(
    bellman: BellmanOperator, low_pairs: Tensor, probes: Tensor, tolerance: float
) -> tuple[BellmanOperator, Tensor]:
    """The cheapest rule that hides no minimum near ``probes``, and the reference slack there."""
    if bellman.model.is_lattice:
        max_error, max_size = tolerance, OPTIONS.lattice_node_count
    else:
        max_error, max_size = 10 * tolerance, OPTIONS.coarse_node_count
    size = bellman.select_quadrature(low_pairs, max_error, max(max_size, bellman.n_nodes // 4)).n_nodes
    size = max(size, validity.MIN_SEARCH_NODE_COUNT)
    reference = bellman.with_reference_rule().compute_finite_slack(probes)
    # The allowed error grows with the distance from the minimum slack.
    allowed = 40 * tolerance + (reference - bellman.compute_slack(low_pairs).min()).relu() / 2
    while size < 256 and (bellman.with_quadrature(size).compute_slack(probes) - reference > allowed).any():
        size = max(2 * size, 32)
    return bellman.with_quadrature(size).select_dtype(low_pairs, tolerance), reference
