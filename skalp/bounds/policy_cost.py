"""An upper limit on a policy's cost, ``E V(s₀) + E Σ γᵗ slack(sₜ, aₜ)``, with V as the control variate."""

import math
from typing import NamedTuple

import torch
from torch import Generator, Tensor

from .. import validity
from .._tensors import apply_in_batches
from ..bellman import BellmanOperator
from ..quadrature_error import estimate_quadrature_bias
from ..simulation.confidence import bound_unseen_probability, estimate_from_influence
from ..simulation.paths import Paths, simulate_paths
from ..simulation.pilot import Pilot, run_pilot
from ..simulation.rollout import ActionFunction
from .analysis import SlackAnalysis, draw_probes
from .excursions import Excursions, Particles, resample, simulate_excursions
from .options import OPTIONS


class PolicyCost(NamedTuple):
    mean: float
    #: Of sampling, quadrature, truncation and rounding together.
    standard_error: float
    #: The confidence limit, with all error terms added.
    upper_limit: float
    quadrature_error: float
    #: An upper limit from the range of the slack, which needs no simulation.
    worst_case: float
    #: The simulated pairs of lowest slack, and those in rare states.
    visited_pairs: Tensor
    #: Weighted pairs that represent the occupancy measure, rare states included.
    occupancy: Particles


def estimate_policy_cost(
    analysis: SlackAnalysis,
    policy: ActionFunction,
    generator: Generator,
    *,
    is_analyzed_policy: bool,
    alp_bound: float,
    best_lower_bound: float,
) -> PolicyCost:
    """The two lower bounds only set the accuracy. ``analysis`` has a pilot of the policy that it analyzed."""
    bellman, budget, pilot, probes = analysis.bellman, analysis.budget, analysis.pilot, analysis.probes
    criterion, initial_value, margin = (
        bellman.model.criterion,
        analysis.initial_value,
        analysis.rounding_margin,
    )
    if not is_analyzed_policy:  # It may be undefined in states that it never reaches, so any action counts.
        probes = draw_probes(analysis.approximation, generator)
        pilot = run_pilot(bellman, policy, budget.pilot_path_count, generator, probes, budget.max_horizon)
    gap = _predict_gap(analysis, pilot, alp_bound, best_lower_bound)
    probes = torch.cat([probes, pilot.pairs])
    worst_case = initial_value.upper_limit + criterion.compute_total(pilot.mean_slack)
    worst_case += _bound_total_deviation(bellman, probes, pilot.mean_slack)

    shrinkage, center = pilot.shrinkage, pilot.shrunk_mean_slack
    sample, tolerance = pilot.pairs[: budget.check_count // 2], OPTIONS.quadrature_fraction * gap
    bellman = bellman.with_coef(shrinkage * bellman.coef)
    bellman = bellman.select_quadrature(sample, criterion.compute_rate(tolerance), 1024)
    bellman = bellman.select_dtype(sample, criterion.compute_rate(tolerance) / 20)
    max_deviation = _bound_total_deviation(bellman, probes, center) + 1e-300
    tail_tolerance = OPTIONS.truncation_fraction * gap
    horizon = min(
        criterion.get_truncation_horizon(min(tail_tolerance / max_deviation, 1e-3)), budget.max_horizon
    )
    required_count = (2.5 * pilot.path_std / (OPTIONS.sampling_fraction * gap)) ** 2
    path_count = int(min(max(required_count, budget.min_path_count), budget.max_path_count))

    paths = simulate_paths(bellman.model, policy, path_count, horizon, generator)
    slack = bellman.compute_finite_slack(paths.pairs)
    excursions = simulate_excursions(
        bellman, policy, paths, slack, budget, max_deviation, tail_tolerance, generator
    )
    by_family = _sum_unobserved(excursions.atypical, paths, slack, bellman.model.d)
    total = float(paths.weights @ (slack - center) + by_family.sum()) + criterion.compute_total(center)
    influence = torch.cat([paths.compute_influence(slack - center), by_family])
    sampled = estimate_from_influence(total, influence, path_count // 4)
    bias, quadrature_error = estimate_quadrature_bias(
        bellman, *_sample_occupancy(excursions, budget.check_count, generator), tolerance
    )
    truncation_error = criterion.get_weight(horizon) * max_deviation + excursions.remainder

    error_limit = quadrature_error + truncation_error
    error_limit += _bound_rare_initial_states(bellman, policy, probes, slack, path_count, generator)
    lowest = slack.topk(min(2**14, len(slack)), largest=False).indices
    return PolicyCost(
        mean=shrinkage * initial_value.mean + sampled.mean + bias,
        standard_error=math.hypot(
            shrinkage * initial_value.standard_error, sampled.standard_error, error_limit / 3, margin / 3
        ),
        upper_limit=shrinkage * initial_value.upper_limit + sampled.upper_limit + bias + error_limit + margin,
        quadrature_error=quadrature_error,
        worst_case=worst_case + abs(bias) + quadrature_error + margin,
        visited_pairs=torch.cat([paths.pairs[lowest], excursions.atypical.pairs]),
        occupancy=Particles(*map(torch.cat, zip(excursions.typical, excursions.atypical, strict=True))),
    )


def _predict_gap(analysis: SlackAnalysis, pilot: Pilot, alp_bound: float, best_lower_bound: float) -> float:
    """The expected width of the bounds. A noisy pilot may put the cost below the best lower bound."""
    excess_slack = pilot.mean_slack - analysis.minimum.lower_bound
    cost = analysis.alp_bound + analysis.bellman.model.criterion.compute_total(excess_slack)
    min_gap = max(min(0.02 * (cost - alp_bound), pilot.path_std), 3 * analysis.budget.absolute_tolerance)
    return max(cost - best_lower_bound, min_gap)


def _bound_total_deviation(bellman: BellmanOperator, probes: Tensor, center: float) -> float:
    """A limit on ``|Σ γᵗ (slack − center)|`` from any state."""
    deviation = float((bellman.compute_slack(probes) - center).abs().max())
    return bellman.model.criterion.compute_total(validity.TAIL_DEVIATION_FACTOR * deviation)


def _bound_rare_initial_states(
    bellman: BellmanOperator,
    policy: ActionFunction,
    probes: Tensor,
    slack: Tensor,
    path_count: int,
    generator: Generator,
) -> float:
    """A limit on the cost from initial states whose slack exceeds all of the simulated ``slack``."""
    model = bellman.model

    def measure_excess(states: Tensor) -> Tensor:
        pairs = torch.cat([states, apply_in_batches(policy, 2**12, states)], 1)
        return (bellman.compute_slack(pairs) - slack.max()).relu()

    listed, count = model.initial_states, max(len(slack) // 4, path_count)
    if listed is not None and len(listed) <= path_count // 16:  # The paths start from each of them.
        return 0.0
    if listed is not None and len(listed) <= count:
        return model.criterion.compute_total(float(measure_excess(listed).mean()))
    excess = measure_excess(model.draw_initial_states(count, generator))
    # A given policy is defined in every state only if each of them is an initial one.
    extremes = probes[:, : model.d] if listed is None else listed[: 16 * count]
    max_excess = max(float(excess.max()), float(measure_excess(extremes).max()))
    return model.criterion.compute_total(float(excess.mean()) + bound_unseen_probability(count) * max_excess)


def _sum_unobserved(particles: Particles, paths: Paths, slack: Tensor, state_dim: int) -> Tensor:
    """For each family, the part of its particles' slack that ``paths`` cannot have included.

    In a state beyond the range of the paths, that is the whole deviation from the mean. Elsewhere it is
    the part beyond their range of slacks.
    """
    visited, s = paths.pairs[:, :state_dim], particles.pairs[:, :state_dim]
    is_beyond = ((s < visited.amin(0)) | (s > visited.amax(0))).any(1)
    mean = paths.weights @ slack / paths.weights.sum()
    observed = torch.where(is_beyond, mean, particles.slack.clamp(slack.min(), slack.max()))
    terms = particles.weights * (particles.slack - observed)
    family_count = int(particles.families.max()) + 1 if len(terms) else 0
    return terms.new_zeros(family_count).index_put_((particles.families,), terms, accumulate=True)


def _sample_occupancy(excursions: Excursions, count: int, generator: Generator) -> tuple[Tensor, Tensor]:
    """About ``count`` weighted pairs. A quarter are atypical, where the quadrature error may be largest."""
    typical, atypical = excursions.typical, excursions.atypical
    weights = torch.cat([typical.weights, atypical.weights])
    priorities = 3 * weights / weights.sum()
    priorities[len(typical.pairs) :] += 1 / max(len(atypical.pairs), 1)
    rows, weights = resample(weights, priorities, count, generator)
    return torch.cat([typical.pairs, atypical.pairs])[rows], weights
