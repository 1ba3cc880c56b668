"""Quadrature rules for the expectation of one function of the state, the action and the noise.

Each factor that the function depends on gets a rule that is split at the function's breakpoints. Few
factors are combined by a tensor product. Many are combined by quasi-Monte Carlo points that oversample the
rare nodes of each, and whose weights are then calibrated to each factor's marginal rule.
"""

from collections.abc import Hashable

import torch
from torch import Generator, Tensor

from .._tensors import as_tensor, create_generator, draw_uniform
from . import rules
from .breakpoints import Scope
from .calibration import SampledMarginal, append_corrections, rake_weights
from .factors import build_proposal
from .planning import Level, Plan, RulePlanner

#: With more factors, a reference rule has correction nodes only for those with rare events or heavy tails.
_MAX_CORRECTED_COUNT = 128


class Quadrature:
    def __init__(self, planner: RulePlanner) -> None:
        self.planner, self.switches, self.noise = planner, planner.switches, planner.noise
        self._rules: dict[tuple[Hashable, int | None], tuple[Tensor, Tensor]] = {}
        self._memory_sizes: dict[tuple[int, bool], int] = {}

    def build_rule(self, x: Tensor, node_count: int, seed: int | None = None) -> tuple[Tensor, Tensor]:
        """Noise (n or 1, q, m) and weights (n or 1, q) for the pairs ``x``.

        A ``seed`` gives a reference rule: it is randomised, and split at every possible breakpoint.
        """
        plan = self.planner.get_plan(node_count, is_reference=seed is not None)
        # Reference rules of many sizes share one plan.
        key = (node_count if seed is None or plan is None else (*plan.levels, plan.point_count)), seed
        if key in self._rules:
            return self._rules[key]
        if plan is None:
            noise, weights = (as_tensor(part).to(x)[None] for part in self.noise.rule(node_count))
        else:
            latent, weights = self._combine_factors(x, plan, seed)
            noise = self.noise.assemble(latent)
        if plan is None or all(self.planner.is_constant(level) for level in plan.levels):
            self._rules = {old: rule for old, rule in self._rules.items() if not _is_stale(old[1], seed)}
            self._rules[key] = noise, weights
        return noise, weights

    def estimate_memory(self, node_count: int, seed: int | None) -> int:
        """The approximate peak number of function values in memory, per pair."""
        key = node_count, seed is not None
        if key not in self._memory_sizes:
            with torch.no_grad():
                probes = self.switches.points[:8, : self.planner.finder.pair_dim]
                weights = self.build_rule(probes, node_count, seed)[1]
            scopes = {level.scope for level in (self.planner.get_plan(*key) or Plan([])).levels}
            search_count = weights.shape[1] // 4 if Scope.NODE in scopes else int(Scope.PAIR in scopes)
            density = 8 if self.planner.dependence.has_turning_point.any() else 1
            self._memory_sizes[key] = (
                weights.shape[1] + search_count * density * len(self.switches.is_discontinuous_in_noise) // 2
            )
        return self._memory_sizes[key]

    def sample_noise(self, x: Tensor, count: int, generator: Generator) -> tuple[Tensor, Tensor]:
        """Importance samples (n, count, m) that favour rare events, and their likelihood ratios."""
        is_required, order = self.switches.is_discontinuous_in_noise, self.planner.finder.order
        levels = [
            self.planner.make_level(j, 128, self.planner.finder.get_scope(j, is_required)) for j in order
        ]
        points = draw_uniform(generator, len(x), count, len(levels))
        latent, ratios, _ = self._sample_factors(x, levels, points, None)
        return self.noise.assemble(latent), ratios

    def _draw_shifts(self, count: int, seed: int | None) -> list[float]:
        return [0.0] * count if seed is None else (draw_uniform(create_generator(seed), count) - 0.5).tolist()

    def _combine_factors(self, x: Tensor, plan: Plan, seed: int | None) -> tuple[Tensor, Tensor]:
        """Latent nodes (n or 1, q, factor_count) and their weights."""
        latent, weights = self.switches.median_latent[None, None], x.new_ones(1, 1)
        if plan.sampled_count:
            sobol = rules.sample_antithetic_sobol(plan.point_count, plan.sampled_count, seed)
            points, levels = as_tensor(sobol).to(x), plan.levels[: plan.sampled_count]
            latent, ratios, marginals = self._sample_factors(x, levels, points[None], seed)
            weights = rake_weights(ratios, marginals, 1 if seed is None else 8)
            if seed is not None:  # A solver could exploit a negative weight.
                if len(marginals) > _MAX_CORRECTED_COUNT:
                    marginals = [each for each in marginals if each.factor_index in self.planner.rare_factors]
                latent, weights = append_corrections(latent, weights, marginals, self.switches.median_latent)
        shifts = self._draw_shifts(len(plan.levels), seed)
        for level, shift in list(zip(plan.levels, shifts, strict=True))[plan.sampled_count :]:
            breakpoints = self.planner.find_breakpoints(x, latent, level)
            marginal = self.planner.build_marginal(x, breakpoints, level, shift)
            weights = weights[..., None] * marginal.weights
            latent = latent[:, :, None].expand(*weights.shape, -1).clone()
            latent[..., level.factor_index] = marginal.nodes
            latent, weights = latent.flatten(1, 2), weights.flatten(1, 2)
        return latent, weights

    def _sample_factors(
        self, x: Tensor, levels: list[Level], points: Tensor, seed: int | None
    ) -> tuple[Tensor, Tensor, list[SampledMarginal]]:
        """Choose a node of each factor for each of ``points`` (n or 1, q, level_count) in the unit cube.

        Returns the latent values, their likelihood ratios, and each factor's rule with the nodes chosen.
        """
        row_count = len(points) if all(map(self.planner.is_constant, levels)) else len(x)
        points = points.expand(row_count, -1, -1)
        latent = self.switches.median_latent.repeat(*points.shape[:2], 1)
        ratios, marginals = points.new_ones(points.shape[:2]), []
        # With this fraction from the proposal, the product of the ratios stays under e.
        proposal_fraction = 1 / (len(levels) + 1)
        for level, u, shift in zip(
            levels, points.unbind(2), self._draw_shifts(len(levels), seed), strict=True
        ):
            breakpoints = self.planner.find_breakpoints(x, latent, level)
            marginal, proposal = build_proposal(
                self.planner.build_marginal(x, breakpoints, level, shift), breakpoints
            )
            mixture = marginal.weights.detach().lerp(proposal, proposal_fraction)
            cumulative = mixture.cumsum(2)
            rows = (u * cumulative[..., -1]).reshape(*cumulative.shape[:2], -1)
            index = torch.searchsorted(cumulative, rows).clamp(max=cumulative.shape[2] - 1)
            latent[..., level.factor_index] = marginal.nodes.gather(2, index).view_as(u)
            ratios = ratios * (marginal.weights.gather(2, index) / mixture.gather(2, index)).view_as(u)
            if level.scope is not Scope.NODE:
                nodes, weights = marginal.nodes[:, 0], marginal.weights[:, 0]
                marginals.append(SampledMarginal(level.factor_index, nodes, weights, index.view_as(u)))
        return latent, ratios, marginals


def _is_stale(cached_seed: int | None, seed: int | None) -> bool:
    """One computation of the bounds uses a few consecutive seeds."""
    return cached_seed is not None and seed is not None and abs(cached_seed - seed) >= 8
