"""The slack searches, and the choice among them."""

from collections.abc import Callable

import torch
from torch import Generator, Tensor

from ..bellman import BellmanOperator
from ..mdp.model import Model
from .base import SlackSearch
from .cells import search_cells
from .lattice import search_best_first
from .local import minimize_locally
from .multistart import run_multistart
from .options import OPTIONS

SearchSelector = Callable[[BellmanOperator, int], SlackSearch]


def select_search(bellman: BellmanOperator, start_count: int) -> SlackSearch:
    model = bellman.model
    if bellman.value_function.is_tabular and model.pairs.n_points <= OPTIONS.max_tabular_pair_count:
        return EnumerationSearch(max(start_count, int(model.pairs.n_points)))
    if bellman.basis.is_interpolated:
        return CellSearch(start_count)
    if is_enumerable(model, start_count):
        return EnumerationSearch(start_count)
    return (LatticeSearch if model.is_lattice else MultistartSearch)(start_count)


def is_enumerable(model: Model, start_count: int) -> bool:
    """Whether evaluating every pair costs about as little as ``start_count`` local searches."""
    is_cheap = model.has_rule_override or model.exact_rule_size < torch.inf
    is_cheap = is_cheap or (model.is_lattice and model.estimate_rule_memory(16, None) <= 32)
    pairs_per_start = OPTIONS.pairs_per_start if is_cheap else OPTIONS.integrals_per_start
    return model.pairs.n_points <= min(OPTIONS.max_enumerated_pair_count, pairs_per_start * start_count)


def sort_by_slack(bellman: BellmanOperator, pairs: Tensor) -> Tensor:
    return pairs[bellman.compute_finite_slack(pairs).argsort()]


class EnumerationSearch(SlackSearch):
    is_exhaustive = True

    def find_candidates(
        self,
        coarse: BellmanOperator,
        bellman: BellmanOperator,
        seed_pairs: list[Tensor],
        generator: Generator,
    ) -> Tensor:
        return sort_by_slack(coarse, coarse.model.all_pairs)

    def refine_candidates(
        self, fine: BellmanOperator, shortlist: Tensor, runners_up: Tensor, generator: Generator
    ) -> Tensor:
        if not len(runners_up):
            return shortlist
        # Near-ties may outnumber the shortlist, so the finer rule ranks the runners-up too.
        pairs = torch.cat([shortlist, runners_up[: OPTIONS.reranked_pairs_per_start * self.start_count]])
        return sort_by_slack(fine, pairs.unique(dim=0))[: len(shortlist)]


class MultistartSearch(SlackSearch):
    def find_candidates(
        self,
        coarse: BellmanOperator,
        bellman: BellmanOperator,
        seed_pairs: list[Tensor],
        generator: Generator,
    ) -> Tensor:
        return run_multistart(coarse, seed_pairs, self.start_count, generator)

    def refine_candidates(
        self, fine: BellmanOperator, shortlist: Tensor, runners_up: Tensor, generator: Generator
    ) -> Tensor:
        step_counts = [12] if self.start_count < OPTIONS.thorough_start_count else [15, 25]
        starts = shortlist[: max(24, min(96, self.start_count // 64))]
        return torch.cat([minimize_locally(fine, starts, step_counts, generator)[0], shortlist])


class LatticeSearch(MultistartSearch):
    def find_candidates(
        self,
        coarse: BellmanOperator,
        bellman: BellmanOperator,
        seed_pairs: list[Tensor],
        generator: Generator,
    ) -> Tensor:
        # The two sets are searched separately, or the basins of the seeds would take every move.
        sets = super().find_candidates(coarse, bellman, seed_pairs, generator), torch.cat(seed_pairs)
        return torch.cat([search_best_first(bellman, x, 8 * self.start_count, 512, generator) for x in sets])


class CellSearch(MultistartSearch):
    def find_candidates(
        self,
        coarse: BellmanOperator,
        bellman: BellmanOperator,
        seed_pairs: list[Tensor],
        generator: Generator,
    ) -> Tensor:
        pairs = search_cells(coarse, generator)
        lowest = sort_by_slack(bellman, pairs)[: max(self.start_count // 8, 1)]
        minima = minimize_locally(bellman, lowest, [7, 9], generator)[0]
        # Every cell has been tried, so these starts only look for actions that the greedy search missed.
        others = run_multistart(coarse, [*seed_pairs, lowest], max(self.start_count // 8, 128), generator)
        return torch.cat([minima, others])
