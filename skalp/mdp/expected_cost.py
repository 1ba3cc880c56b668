"""The mean of the cost over the noise, as a sum of integrals over few factors each.

Most costs are sums of terms that share no factor. With the other factors at their medians, each group of
factors then has a small quadrature rule. A term that does not involve the pair is integrated once.
"""

import math

import torch
from scipy.sparse import csgraph
from torch import Tensor

from .._tensors import create_generator, draw_integers
from .dependence import measure_dependence, select_lookups, trace_columns
from .planning import Control, RulePlanner
from .quadrature import Quadrature
from .switches import Switches

#: More factors than this stay in one group, since each group costs a call of the model.
_MAX_FACTOR_COUNT = 32
_PROBE_COUNT = 512
_MAX_ENTRY_COUNT = 2**16


class CostIntegrator:
    @torch.no_grad()
    def __init__(self, switches: Switches, control: Control | None) -> None:
        self.switches, dependence = switches, measure_dependence(switches)
        active = dependence.output_on_factor.nonzero()[:, 0].tolist()
        groups = [(active, True)] if active else []
        if 0 < len(active) <= _MAX_FACTOR_COUNT and not switches.tracer.is_opaque:
            groups = _find_additive_groups(switches, active, switches.points[:0])
        if len(groups) > 1 and (lookups := select_lookups(dependence, switches)).any():
            entries = _list_table_entries(switches, lookups)
            groups = [(active, True)] if entries is None else _find_additive_groups(switches, active, entries)
        self._variable: list[Quadrature] = []
        self._constant: list[Quadrature] = []
        # Probes can miss the one entry of a table that connects a term to the pair.
        has_lookup = bool((dependence.on_pair & switches.tracer.is_staircase).any())
        for group, involves_pair in groups:
            quadrature = Quadrature(RulePlanner(switches, dependence.restrict(group), control, is_cheap=True))
            is_variable = involves_pair or has_lookup or quadrature.planner.controlled_index in group
            (self._variable if is_variable else self._constant).append(quadrature)
        self._median = switches.domain.noise.assemble(switches.median_latent)[None, None]
        pairs = switches.points[:, : switches.domain.pairs.dim]
        # Cancellation error is lowest where the cost is smallest.
        self._base_pair = pairs[self._evaluate(pairs, self._median).abs().nan_to_num(torch.inf).argmin(0)]
        self._constants: dict[int | None, tuple[float, float]] = {}
        #: The node count from which the quadrature is exact.
        self.size = max((quadrature.planner.size for quadrature in self._variable), default=1)

    def estimate_memory(self, node_count: int, seed: int | None) -> int:
        return max((quadrature.estimate_memory(node_count, seed) for quadrature in self._variable), default=1)

    def compute_mean(self, x: Tensor, node_count: int, seed: int | None) -> Tensor:
        """The expected cost of each pair; see :meth:`Quadrature.build_rule`."""
        terms = [self._integrate(quadrature, x, node_count, seed)[0] for quadrature in self._variable]
        if len(terms) != 1:
            terms.append((1 - len(terms)) * self._evaluate(x, self._median)[:, 0])
        return sum(terms[1:], terms[0]) + self._get_constants(seed)[0]

    def compute_deviation(self, x: Tensor, node_count: int, seed: int | None) -> Tensor:
        """The sum of the mean absolute deviations of the cost's terms."""
        parts = (self._integrate(quadrature, x, node_count, seed) for quadrature in self._variable)
        deviations = (((costs - mean[:, None]) * weights).abs().sum(1) for mean, costs, weights in parts)
        return sum(deviations, torch.full_like(x[:, 0], self._get_constants(seed)[1]))

    def _evaluate(self, x: Tensor, w: Tensor) -> Tensor:
        return self.switches.domain.evaluate_at_nodes(self.switches.tracer.function, x, w).to(x)

    def _integrate(
        self, quadrature: Quadrature, x: Tensor, node_count: int, seed: int | None
    ) -> tuple[Tensor, ...]:
        """The means, and the costs and weights at the nodes."""
        w, weights = quadrature.build_rule(x, node_count, seed)
        costs = self._evaluate(x, w)
        return (costs * weights).sum(1), costs, weights

    @torch.no_grad()
    def _get_constants(self, seed: int | None) -> tuple[float, float]:
        """The contribution of the pair-independent terms to the mean and the mean absolute deviation."""
        if seed not in self._constants:
            mean = deviation = 0.0
            for quadrature in self._constant:
                node_count = (
                    1024 if seed is None else 2**12 if len(quadrature.planner.finder.order) == 1 else 2**16
                )
                _, costs, weights = self._integrate(quadrature, self._base_pair, node_count, seed)
                changes = costs - self._evaluate(self._base_pair, self._median)
                change = float((changes * weights).sum())
                mean, deviation = mean + change, deviation + float(((changes - change) * weights).abs().sum())
            self._constants[seed] = mean, deviation
        return self._constants[seed]


def _list_table_entries(switches: Switches, lookups: Tensor) -> Tensor | None:
    """Points at all values of the integer coordinates that ``lookups`` read, or None if there are too many.

    A single entry of a table may be the only one in which two factors interact.
    """
    pairs, read = (
        switches.domain.pairs,
        {j for scope in trace_columns(switches, lookups) for j in scope.coordinates},
    )
    axes = [j for j in sorted(read) if pairs.integer[j]]
    if not axes:
        return switches.points[:0]
    if math.prod(int(pairs.width[j]) + 1 for j in axes) > _MAX_ENTRY_COUNT or pairs.is_cut:
        return None
    sides = [pairs.low[j] + torch.arange(int(pairs.width[j]) + 1).to(pairs.low) for j in axes]
    lattice = torch.cartesian_prod(*sides).view(-1, len(axes))
    x = switches.points[torch.arange(len(lattice)) % len(switches.points), : pairs.dim]
    x[:, axes] = lattice
    return torch.cat([switches.domain.clamp_actions(x), switches.grids[:, 1].expand(len(x), -1)], 1)


def _find_additive_groups(
    switches: Switches, active: list[int], entries: Tensor
) -> list[tuple[list[int], bool]]:
    """The connected groups of factors, by mixed differences, and whether each is connected to the pair."""
    pair_dim, generator = switches.domain.pairs.dim, create_generator(2, switches.domain.device)
    # The points are sorted rarest first, and an interaction may show only on a rare branch.
    count = len(switches.points) if len(active) <= 8 else _PROBE_COUNT // 2
    points = switches.points[:count].repeat(-(-_PROBE_COUNT // 2 // len(switches.points)), 1)
    others = switches.points[draw_integers(generator, len(switches.points), len(points))]
    others[:, pair_dim:] = switches.draw_latent(len(points), generator)
    points, others = points.repeat(2, 1), others.repeat(2, 1)
    others[::2, pair_dim:] = switches.median_latent
    # ``entries`` have every factor low, and are compared with every factor high.
    points = torch.cat([points, entries])
    others = torch.cat([others, entries])
    others[len(others) - len(entries) :, pair_dim:] = switches.grids[:, -2]
    variables = [list(range(pair_dim)), *([pair_dim + j] for j in active)]

    def evaluate(columns: list[int]) -> Tensor:
        changed = points.clone()
        changed[:, columns] = others[:, columns]
        return switches.tracer.function(*switches.get_inputs(changed)).to(points)

    unchanged, singles = evaluate([]), list(map(evaluate, variables))
    interacts = torch.zeros(len(variables), len(variables), dtype=torch.bool)
    for i, k in torch.triu_indices(len(variables), len(variables), 1).T.tolist():
        corners = torch.stack([unchanged, -singles[i], -singles[k], evaluate(variables[i] + variables[k])])
        interacts[i, k] = not (corners.sum(0).abs() <= 1e-13 * corners.abs().amax(0)).all()
    # A factor with no effect at any probe point is assumed to interact with all others.
    is_unknown = torch.stack([single == unchanged for single in singles]).all(1).cpu()
    is_unknown[0] = False
    interacts |= is_unknown[:, None] | is_unknown
    group_count, labels = csgraph.connected_components(interacts[1:, 1:].numpy(), directed=False)
    members = [[i for i, label in enumerate(labels) if label == group] for group in range(group_count)]
    return [([active[i] for i in group], bool(interacts[0, 1:][group].any())) for group in members]
