"""Local searches for the minimum slack from many starting pairs."""

import torch
from torch import Generator, Tensor

from .._tensors import apply_in_batches, draw_normal, draw_uniform, sample_rows
from ..bellman import BellmanOperator
from ..mdp.model import Model
from .lattice import anneal, has_short_sides
from .local import minimize_locally, search_randomly
from .options import OPTIONS


def run_multistart(
    bellman: BellmanOperator, seed_pairs: list[Tensor], start_count: int, generator: Generator
) -> Tensor:
    """Distinct local minima, lowest first: a first pass, and then annealing or a pass near its best."""
    model, is_continuous = bellman.model, bellman.model.continuity.is_global
    dim = model.pairs.dim
    phase_count = 2 if start_count < OPTIONS.thorough_start_count else 3 if is_continuous and dim <= 4 else 4
    step_counts = [min(5 + dim // 2, 12), 12, 16, 24][:phase_count]
    batch_size = 2**18 if not seed_pairs[0].is_cpu else 2**18 // dim if is_continuous else 2**12

    def minimize_batch(starts: Tensor) -> tuple[Tensor, Tensor]:
        x, slack = minimize_locally(bellman, starts, step_counts, generator)
        model.require_finite(x, slack)
        return x, slack

    def run_pass(count: int, seeds: list[Tensor]) -> tuple[Tensor, Tensor]:
        starts = sample_starting_pairs(model, count, seeds, generator)
        return apply_in_batches(minimize_batch, batch_size, starts)

    if has_short_sides(model):
        x, slack = anneal(bellman, *run_pass(start_count // 2, seed_pairs), generator)
    else:
        first = x, slack = run_pass(start_count, seed_pairs)
        best = x[select_distinct_minima(model, x, slack, 128, radius=0.05)]
        x, slack = map(torch.cat, zip(first, run_pass(start_count // 4, [best] * 7), strict=True))
        if is_continuous:
            on_kinks = _search_kinks(bellman, x[slack.argsort()], max(32, start_count // 16), generator)
            x, slack = map(torch.cat, zip((x, slack), on_kinks, strict=True))
    return x[select_distinct_minima(model, x, slack, OPTIONS.minimum_count)]


def _search_kinks(
    bellman: BellmanOperator, x: Tensor, count: int, generator: Generator
) -> tuple[Tensor, Tensor]:
    """Random search from the first ``count`` pairs, since gradient descent stalls on a kink.

    An action that may take either sign, such as a trade, often has a kink at zero, so pairs start there too.
    """
    model = bellman.model
    is_signed = (model.pairs.low < 0) & (model.pairs.high > 0)
    is_signed[: model.d] = False
    starts = x[:count]
    if is_signed.any():
        is_zeroed = is_signed & (draw_uniform(generator, *x.shape) < 0.5 + draw_uniform(generator, len(x), 1))
        zeroed = model.project(x.masked_fill(is_zeroed, 0))
        lowest = select_distinct_minima(model, zeroed, bellman.compute_slack(zeroed), 3 * count, 0.03)
        starts = torch.cat([starts, zeroed[lowest]])
    return search_randomly(bellman, starts, bellman.compute_slack(starts), 12, generator)


def sample_starting_pairs(model: Model, count: int, seed_pairs: list[Tensor], generator: Generator) -> Tensor:
    """Pairs at every distance from each set of ``seed_pairs``, and an equal number all over the space."""
    near = torch.cat([sample_rows(x, count // (len(seed_pairs) + 1), generator) for x in seed_pairs])
    # Distances also scale with the seeds' standard deviation, since the space may be far wider.
    scale = torch.lerp(
        0.1 * model.pairs.width, seed_pairs[0].std(0, correction=0), draw_uniform(generator, len(near), 1)
    )
    radius = 2 * draw_uniform(generator, len(near), 1) ** 1.5 * scale
    near = near + radius * draw_normal(generator, *near.shape)
    # No gradient points towards a narrow branch of the model, so some pairs start on each.
    surveyed = model.switches.points[:, : model.pairs.dim]
    surveyed = surveyed[draw_uniform(generator, len(surveyed)).argsort()[: (count - len(near)) // 3]]
    uniform = model.sample_pairs(count - len(near) - len(surveyed), generator)
    return torch.cat([model.project(near), surveyed, uniform])


def select_distinct_minima(
    model: Model, x: Tensor, slack: Tensor, count: int, radius: float = 0.01
) -> Tensor:
    """Indices of up to ``count`` pairs, lowest slack first, none within ``radius`` widths of a lower one."""
    space = model.pairs
    unit = ((x - space.low) / space.scale).float()
    if space.n_integer:  # Different integers are always distinct.
        unit = unit * torch.where(space.integer, (2 * radius * space.scale).clamp(min=1), 1).float()
    order = slack.argsort()
    kept = order[:0]
    # Many searches end at one minimum, so any number of the lowest pairs may be duplicates.
    while len(order) and len(kept) < count:
        batch, order = order[:1024], order[1024:]
        batch = batch[~(_measure_distances(unit[batch], unit[batch]) < radius).tril_(-1).any(1)]
        kept = torch.cat([kept, batch])
        if len(kept) < count:
            order = order[(_measure_distances(unit[order], unit[batch]) >= radius).all(1)]
    return kept[:count]


def _measure_distances(first: Tensor, second: Tensor) -> Tensor:
    # cdist subtracts squared norms, which is accurate only near the origin.
    return torch.cdist(first - second[:1], second - second[:1])
