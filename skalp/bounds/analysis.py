"""The measurements of one value function that all bounds share."""

from dataclasses import dataclass, replace

import torch
from torch import Generator, Tensor

from .. import validity
from .._tensors import sample_rows
from ..bellman import BellmanOperator
from ..fitted_model import Approximation, EvaluationBudget
from ..search.minimum import SlackMinimum, minimize_slack
from ..search.strategies import SearchSelector
from ..simulation.confidence import Estimate, bound_unseen_probability, estimate_mean
from ..simulation.pilot import Pilot, measure_typical_gap, run_pilot
from ..simulation.rollout import ActionFunction
from .options import OPTIONS


@dataclass(frozen=True, eq=False)
class SlackAnalysis:
    approximation: Approximation
    #: E V(s₀).
    initial_value: Estimate
    minimum: SlackMinimum
    #: Of the fitted policy: a short simulation, and its actions at states from all over the space.
    pilot: Pilot
    probes: Tensor
    #: The expected gap per period, which scales the tolerances.
    typical_gap: float
    #: The amount by which rounding errors widen each end of the bounds.
    rounding_margin: float

    @property
    def bellman(self) -> BellmanOperator:
        return self.approximation.bellman

    @property
    def budget(self) -> EvaluationBudget:
        return self.approximation.budget

    @property
    def alp_bound(self) -> float:
        """``E V(s₀) + min slack / (1 − γ)``, less its error terms."""
        total_slack = self.bellman.model.criterion.compute_total(self.minimum.lower_bound)
        return self.initial_value.lower_limit + total_slack - self.rounding_margin


def analyze_slack(
    approximation: Approximation,
    policy: ActionFunction,
    select_search: SearchSelector,
    reference_seed: int,
    generator: Generator,
) -> SlackAnalysis:
    """``reference_seed`` gives the reference rules random numbers that the fit has not used."""
    bellman, budget = replace(approximation.bellman, base_seed=reference_seed), approximation.budget
    approximation, model = replace(approximation, bellman=bellman), bellman.model
    initial_value = _estimate_initial_value(bellman, approximation.pairs, generator)
    states = draw_probes(approximation, generator)[:, : model.d]
    probes = torch.cat([states, policy(states)], 1)
    pilot = run_pilot(bellman, policy, budget.pilot_path_count, generator, probes, budget.max_horizon)
    dual_pairs = sample_rows(approximation.pairs, 1024, generator, approximation.weights)
    min_gap = model.criterion.compute_rate(budget.absolute_tolerance)
    typical_gap = max(measure_typical_gap(bellman, pilot, dual_pairs), min_gap)
    seed_pairs = [dual_pairs, pilot.pairs, approximation.pairs]
    if model.states.n_integer:  # A minimum may exist at one visited integer value alone, such as a date.
        states = pilot.pairs[:, : model.d].repeat(2, 1)
        actions = model.actions.to_absolute(states, model.pairs.sample(len(states), generator)[:, model.d :])
        seed_pairs.append(torch.cat([states, actions], 1))
    minimum = minimize_slack(
        bellman,
        select_search(bellman, budget.start_count),
        seed_pairs,
        OPTIONS.quadrature_fraction * typical_gap,
        budget.check_count,
        generator,
    )
    sample = torch.cat([pairs[: budget.check_count // 8] for pairs in (dual_pairs, pilot.pairs)])
    margin = _compute_rounding_margin(approximation, abs(initial_value.mean) + abs(minimum.value), sample)
    return SlackAnalysis(approximation, initial_value, minimum, pilot, probes, typical_gap, margin)


def draw_probes(approximation: Approximation, generator: Generator) -> Tensor:
    """Pairs from all over the space, from the solver's own, and on each branch of the model."""
    model, count = approximation.bellman.model, approximation.budget.check_count
    surveyed = model.switches.points[: 4 * count, : model.pairs.dim]
    uniform = model.sample_pairs(3 * count, generator)
    return torch.cat([uniform, sample_rows(approximation.pairs, count, generator), surveyed])


def measure_search_error(
    analysis: SlackAnalysis, visited_pairs: Tensor, select_search: SearchSelector, generator: Generator
) -> float:
    """By how much ``analysis.minimum`` is too high, per period, given pairs that were visited afterwards.

    A lower slack at one of them shows that the search missed a minimum, so it resumes from there.
    """
    bellman, budget, criterion = analysis.bellman, analysis.budget, analysis.bellman.model.criterion
    lowest = visited_pairs[bellman.compute_slack(visited_pairs).argsort()[: budget.check_count // 8]]
    claimed = analysis.minimum.lower_bound
    found = float(bellman.with_reference_rule().compute_slack(lowest).min())
    if found < claimed - criterion.compute_rate(analysis.rounding_margin):
        search = select_search(bellman, OPTIONS.resumed_start_count)
        tolerance = criterion.compute_rate(OPTIONS.quadrature_fraction * budget.absolute_tolerance)
        found = min(found, minimize_slack(bellman, search, [lowest], tolerance, 32, generator).lower_bound)
    return max(claimed - found, 0)


def _estimate_initial_value(bellman: BellmanOperator, solver_pairs: Tensor, generator: Generator) -> Estimate:
    """Exact for a list of initial states; otherwise from independent quasi-random samples."""
    model = bellman.model
    if model.initial_states is not None:
        mean = float(bellman.compute_values(model.initial_states).mean())
        return Estimate(mean, 0.0, mean, mean)
    samples = [bellman.compute_values(model.get_initial_points(2**13, generator)) for _ in range(16)]
    mean, error, _, _ = estimate_mean(torch.stack([values.mean() for values in samples]))
    margin, sampled = validity.INITIAL_VALUE_SIGMAS * error, torch.cat(samples)
    # V may have a peak that is too narrow for the samples, where the solver or the model's branches point.
    known = bellman.compute_values(
        torch.cat([solver_pairs[:, : model.d], model.switches.points[:, : model.d]])
    )
    below, above = (
        bound_unseen_probability(len(sampled)) * max(float(excess), 0)
        for excess in (sampled.min() - known.min(), known.max() - sampled.max())
    )
    return Estimate(mean, error, mean - margin - below, mean + margin + above)


def _compute_rounding_margin(approximation: Approximation, magnitude: float, pairs: Tensor) -> float:
    """The total error from floating point, tabulated distributions and an unfinished local descent."""
    bellman, model = approximation.bellman, approximation.bellman.model
    magnitude += float(bellman.coef.abs().sum()) / 50  # Terms of V may cancel.
    deviation = float(bellman.with_reference_rule().measure_deviations(pairs).mean())
    error = validity.SLACK_ROUNDING * magnitude + model.expectation_error * deviation
    error += validity.PROBABILITY_ROUNDING * model.switches.max_noise_step
    descent_error = validity.DESCENT_MARGIN * approximation.budget.absolute_tolerance
    return model.criterion.compute_total(error) + descent_error
