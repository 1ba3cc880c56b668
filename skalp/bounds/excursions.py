"""The states that a policy reaches too rarely for a simulation to visit, by importance splitting.

A pair is *atypical* if a coordinate of its state, its value or its slack lies in a tail of the simulated
ones, or if it is on a rare combination of the model's branches. Weighted particles enter the atypical set
from the simulated pairs, under noise that oversamples rare events. They are resampled towards the tails in
each period, and end when they leave the set. Their weights are an unbiased estimate of its occupancy.
"""

from typing import NamedTuple

import torch
from torch import Generator, Tensor

from .. import validity
from .._tensors import create_generator, draw_integers, draw_uniform
from ..bellman import BellmanOperator
from ..fitted_model import EvaluationBudget
from ..mdp.model import Model
from ..simulation.paths import Paths
from ..simulation.rollout import ActionFunction
from .options import OPTIONS


class Particles(NamedTuple):
    pairs: Tensor
    slack: Tensor
    #: Discounted probabilities.
    weights: Tensor
    #: Particles of one family share their entry, and those of different families are nearly independent.
    families: Tensor

    def select(self, rows: Tensor) -> Particles:
        return Particles(*(part[rows] for part in self))


class Excursions(NamedTuple):
    #: A sample of the typical pairs, and the particles of every period. Together they are the occupancy.
    typical: Particles
    atypical: Particles
    #: A limit on what the particles that had not ended could add to a sum of centred slacks.
    remainder: float


def simulate_excursions(
    bellman: BellmanOperator,
    policy: ActionFunction,
    paths: Paths,
    slack: Tensor,
    budget: EvaluationBudget,
    max_deviation_sum: float,
    tolerance: float,
    generator: Generator,
) -> Excursions:
    """Simulate the excursions from ``paths`` until what is left of them could add less than ``tolerance``.

    ``max_deviation_sum`` limits the discounted sum of centred slacks from any state.
    """
    model, particle_count, entry_count = (
        bellman.model,
        2 * budget.pilot_path_count,
        16 * budget.pilot_path_count,
    )
    # Late periods have little weight, but each is to have parents for its own rare events.
    rows, weights = resample(paths.weights, paths.weights.sqrt(), 8 * entry_count, generator)
    visited = Particles(paths.pairs[rows], slack[rows], weights, rows)
    is_integer = torch.cat([model.states.integer, torch.tensor([True, False, False], device=rows.device)])

    def get_features(pairs: Tensor, last: Tensor) -> Tensor:
        s = pairs[:, : model.d]
        return torch.cat(
            [s, torch.stack([_identify_branches(model, pairs), bellman.compute_values(s), last], 1)], 1
        )

    def evaluate_states(s: Tensor, weights: Tensor, families: Tensor) -> Particles:
        pairs = torch.cat([s, policy(s)], 1)
        return Particles(pairs, bellman.compute_finite_slack(pairs), weights, families)

    def advance(parents: Particles, child_count: int, kept_count: int) -> Particles:
        noise, ratios = model.lookahead_quadrature.sample_noise(parents.pairs, child_count, generator)
        pairs = parents.pairs.repeat_interleave(child_count, 0)
        s = model.apply_transition(*model.split(pairs), noise.flatten(0, 1))
        weights = (model.criterion.get_weight(1) * parents.weights[:, None] * ratios).flatten() / child_count
        model.require_inside(pairs, s)
        # The cost of repeating the action stands in for the slack, which would need a call of the policy.
        pairs = model.clamp_actions(torch.cat([s, pairs[:, model.d :]], 1))
        typical_noise = model.noise.assemble(model.switches.median_latent).expand(len(s), -1)
        features = get_features(pairs, model.apply_cost(*model.split(pairs), typical_noise).nan_to_num())
        rows, weights = resample(
            weights, _compute_priorities(features, weights, is_integer), kept_count, generator
        )
        return evaluate_states(s[rows], weights, parents.families[rows // child_count])

    features = get_features(visited.pairs, visited.slack)
    measure_rarity = _TailMeasure(features, visited.weights, is_integer)
    is_typical = measure_rarity(features).amin(1) >= validity.RARE_STATE_PROBABILITY
    typical = visited.select(is_typical)
    starts = model.draw_initial_states(particle_count, generator)
    entries = [
        evaluate_states(
            starts, torch.full_like(starts[:, 0], 1 / len(starts)), rows[:0].new_zeros(len(starts))
        )
    ]
    if len(typical.pairs):
        priorities = _compute_priorities(features[is_typical], typical.weights, is_integer)
        rows, weights = resample(typical.weights, priorities, entry_count, generator)
        entries.append(
            advance(typical.select(rows)._replace(weights=weights), OPTIONS.entry_child_count, entry_count)
        )
    active = Particles(*map(torch.cat, zip(*entries, strict=True)))
    active = active._replace(families=torch.arange(len(active.pairs), device=rows.device))

    mean, periods = float(paths.weights @ slack / paths.weights.sum()), model.criterion.effective_horizon
    history, extremes, last_extreme_period, max_deviation = (
        [],
        torch.cat([features, -features], 1).amax(0),
        0,
        0.0,
    )
    for period in range(min(len(paths.counts), budget.max_excursion_periods)):
        features = get_features(active.pairs, active.slack)
        active = active.select(measure_rarity(features).amin(1) < validity.RARE_STATE_PROBABILITY)
        history.append(active)
        reached = torch.cat([features, -features], 1).amax(0)
        last_extreme_period = period if (reached > extremes).any() else last_extreme_period
        extremes = torch.maximum(extremes, reached)
        max_deviation = max(max_deviation, float((features[:, -1] - mean).abs().max()))
        is_stationary = period >= max(validity.MIN_STATIONARY_PERIODS, 2 * last_extreme_period)
        limit = max_deviation * periods if is_stationary else max(max_deviation_sum, max_deviation * periods)
        remainder = model.criterion.get_weight(1) * float(active.weights.sum()) * limit
        if remainder <= tolerance or is_stationary:
            break
        active = advance(
            active, min(max(OPTIONS.child_count * particle_count // len(active.pairs), 2), 64), particle_count
        )
    return Excursions(typical, Particles(*map(torch.cat, zip(*history, strict=True))), remainder)


def _identify_branches(model: Model, x: Tensor) -> Tensor:
    """One integer for each combination of branches that the pairs are on, or are about to reach."""
    switches = model.switches
    columns = switches.is_discontinuous_in_pair & ~switches.tracer.is_staircase
    if not columns.any():
        return torch.zeros_like(x[:, 0])
    latent = switches.median_latent.expand(len(x), -1)
    sequence = (torch.cat([pairs, latent], 1) for pairs in model.extrapolate_pairs(x))
    signs = torch.cat([switches.evaluate(points, columns)[1] for points in sequence], 1).nan_to_num(0).sign()
    return signs @ draw_integers(create_generator(0, x.device), 2**30, signs.shape[1]).to(signs)


def resample(weights: Tensor, priorities: Tensor, count: int, generator: Generator) -> tuple[Tensor, Tensor]:
    """Systematic sampling of up to ``count`` distinct rows by priority, and new weights that are unbiased."""
    cumulative = (priorities * (count / priorities.sum())).cumsum(0)
    hits = (cumulative + draw_uniform(generator)).floor().diff(prepend=cumulative.new_zeros(1))
    rows = hits.nonzero()[:, 0]
    return rows, weights[rows] / (priorities[rows] * (count / priorities.sum())).clamp(max=1)


def _compute_priorities(features: Tensor, weights: Tensor, is_integer: Tensor) -> Tensor:
    """For each feature, equal priority for every order of magnitude of its tails, or every integer."""
    fractions = weights[:, None] / _TailMeasure(features, weights, is_integer)(features).clamp(min=1e-300)
    return (fractions / fractions.sum(0)).mean(1) + weights / (4 * weights.sum())


class _TailMeasure:
    """The probability of each value's tail under a weighted sample; for an integer, of the value."""

    def __init__(self, features: Tensor, weights: Tensor, is_integer: Tensor) -> None:
        self.sorted, order = features.T.contiguous().sort(1)
        probabilities, pad = (weights / weights.sum())[order], torch.nn.functional.pad
        self.below = pad(probabilities.cumsum(1), (1, 0))
        self.above = pad(probabilities.flip(1).cumsum(1).flip(1), (0, 1))
        self.is_integer = is_integer[:, None]

    def __call__(self, features: Tensor) -> Tensor:
        values = features.T.contiguous()
        first, after = (torch.searchsorted(self.sorted, values, right=right) for right in (False, True))
        below, above = self.below.gather(1, after), self.above.gather(1, first)
        equal = torch.where(
            below < above, below - self.below.gather(1, first), above - self.above.gather(1, after)
        )
        tail = torch.minimum(below, above)
        return torch.where(self.is_integer, torch.maximum(equal, 1e-12 * tail), tail).T
